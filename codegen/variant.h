/* A program with its compiled code. */
#ifndef FXC_CODEGEN_VARIANT_H
#define FXC_CODEGEN_VARIANT_H

#include "ir/program/program.h"
#include "lib/base/cache.h"

/* What form a back end's code takes in a library. */
typedef struct CodeRules {
    bool is_one_module;        /* text that a driver loads, as PTX is; otherwise an object file for each function */
    const char *device_type;   /* in the C API */
    const char *clang_flags;   /* for an elementwise custom op */
    int slot_alignment;        /* in the arenas */
    int bytes_per_instruction; /* of the kernel IR, generously */
    int most_arguments;
} CodeRules;

/* What the cache said about one code. */
typedef struct {
    Digest key;
    CacheResult result;
} CodeHistory;

typedef struct {
    const Program *program;
    LIST(Bytes) objects;  /* one for each code. The first variant also has the external ops. */
    Bytes text;           /* the one module with every kernel; or, as LLVM IR, the modules in turn */
    CodeHistory *history; /* for each code, when there was a cache */
} Variant;

/* Where the cache keeps what this build of fxc makes of something for the target. */
Digest cache_key(const Target *target, Digest made_from);

#endif
