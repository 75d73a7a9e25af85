/* The back end for CPUs. docs/internals/cpu.md describes it. */
#ifndef FXC_CODEGEN_CPU_BACKEND_H
#define FXC_CODEGEN_CPU_BACKEND_H

#include "ir/core/target.h"

extern const Backend cpu_backend;

/* A level such as "x86-64-v3", or "native" for the best that this machine runs. NULL after a usage error. */
const Target *cpu_target(const char *name, Diagnostics *diagnostics);
/* A level of another architecture than this machine's, which only a cross compiler can link. */
bool target_is_foreign(const Target *target);
/* The levels that together serve every machine of this architecture. Ends with NULL. */
extern const char *const portable_levels[];
/* For a model with integer products, `portable` has these too, and `native` may be one of them. */
extern const char *const dot_levels[];
const Target *cpu_target_with_dots(const char *name, Diagnostics *diagnostics);

#endif
