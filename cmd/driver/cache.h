/* The user's cache of compiled kernels, and why a build could not take a kernel from it. */
#ifndef FXC_CMD_DRIVER_CACHE_H
#define FXC_CMD_DRIVER_CACHE_H

#include "cmd/options/options.h"
#include "codegen/variant.h"

/* The options' --cache-dir, or else the user's folder for caches. NULL when the user has no home. */
const char *reuse_folder(Arena *arena, const Options *options);

/* NULL when the options say so, or there can be none. */
Cache *reuse_open(Arena *arena, const Options *options);

/* Remembers this build of the output. With -v, first says how it differs from the one before. `cache` may be NULL. */
void reuse_report(Arena *arena, const Options *options, Cache *cache, const Variant *variants, int count);

#endif
