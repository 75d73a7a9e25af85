/* A library's description of itself, for people. */
#ifndef FXC_CMD_INSPECT_REPORT_H
#define FXC_CMD_INSPECT_REPORT_H

#include "cmd/library/library.h"

/* Of the library's present entry point, or else of all. */
bool report_library(Text *text, const Library *library, bool is_whole, Diagnostics *diagnostics);

#endif
