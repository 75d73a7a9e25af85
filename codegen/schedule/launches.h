/* The launches of all kernels with one key, in terms of that key's arguments. */
#ifndef FXC_CODEGEN_SCHEDULE_LAUNCHES_H
#define FXC_CODEGEN_SCHEDULE_LAUNCHES_H

#include "codegen/schedule/schedule.h"

typedef struct {
    Bytes encoded;
    LIST(KernelCode *) codes; /* one for each launch */
} LaunchPattern;

/* `scheduler` has what the unit asks for. False if a size overflows. */
bool pattern_build(Scheduler scheduler, Bytes key, KeyArguments first, LaunchPattern *pattern);
void pattern_apply(const LaunchPattern *pattern, KeyArguments arguments, Program *program, Step *step);

/* A pattern is found only together with the compiled form of all its codes. */
bool pattern_find(Arena *arena, Cache *cache, const Target *target, Digest key, LaunchPattern *pattern);
void pattern_store(Cache *cache, const Target *target, Digest key, const LaunchPattern *pattern);

#endif
