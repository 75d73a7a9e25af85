/* The machine that a library is for, and the C compiler for one that is not this machine's. */
#ifndef FXC_CODEGEN_ARTIFACT_ARCHITECTURE_H
#define FXC_CODEGEN_ARTIFACT_ARCHITECTURE_H

#include "lib/base/diagnostics.h"
#include "lib/base/digest.h"
#include "lib/base/list.h"

typedef struct {
    const char *name;
    const char *triple_start;     /* of LLVM's name for it */
    const char *level;            /* the --cpu that all such machines run */
    const char *compiler;         /* that compiles for it on another */
    const char *packages;         /* Debian's, of that compiler and its libc */
    int machine;                  /* in ELF */
    int first_glibc;              /* the minor number of the release that brought it */
    uint64_t most_archived_bytes; /* of weights in a static library */
} Architecture;

typedef struct {
    const Architecture *architecture;
    StringList command;
    Digest digest; /* of the command, and of the releases of the compiler and its libc */
} CrossCompiler;

const Architecture *host_architecture(void);
/* NULL for one that fxc has no kernels for. */
const Architecture *architecture_with_machine(int machine);

/* $CC if that compiles for the triple, and otherwise the usual GCC. NULL after an error, which is about `path`. */
const CrossCompiler *cross_compiler_find(Arena *arena, const char *triple, bool needs_libc, const char *path,
                                         Diagnostics *diagnostics);

#endif
