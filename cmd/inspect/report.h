/* A library's description of itself, for people. */
#ifndef FXC_CMD_INSPECT_REPORT_H
#define FXC_CMD_INSPECT_REPORT_H

#include "cmd/library/library.h"

bool report_library(Text *text, const Library *library, Diagnostics *diagnostics);

#endif
