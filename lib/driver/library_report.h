/* A library's description of itself, for people. */
#ifndef FXC_DRIVER_LIBRARY_REPORT_H
#define FXC_DRIVER_LIBRARY_REPORT_H

#include "lib/driver/library.h"

bool report_library(Text *text, const Library *library, Diagnostics *diagnostics);

#endif
