/* From a partitioned program to files. */
#ifndef FXC_CODEGEN_CODEGEN_H
#define FXC_CODEGEN_CODEGEN_H

#include "ir/program/program.h"
#include "lib/base/cache.h"
#include "lib/base/tasks.h"

/* A target by name: an architecture such as "sm_80", a CPU level such as "x86-64-v3", or "native" for the best level
 * that this machine runs. NULL after a usage error that lists the choices. */
const Target *target_find(Device device, const char *name, Diagnostics *diagnostics);
/* A CPU level of another architecture than this machine's, which only a cross compiler can link. */
bool target_is_foreign(const Target *target);
/* The levels that together serve every machine of this architecture. Ends with NULL. */
extern const char *const portable_levels[];

typedef enum { CODE_MACHINE /* PTX text, or an object file */, CODE_LLVM /* text */ } CodeForm;

/* What the cache said about one code. */
typedef struct {
    Digest key;
    CacheResult result;
} CodeHistory;

typedef struct {
    const Program *program;
    LIST(Bytes) objects;  /* CPU: one for each code. The first variant also has the external ops. */
    Bytes text;           /* CUDA: one PTX module with every kernel. CODE_LLVM: the modules in turn. */
    CodeHistory *history; /* for each code, when there was a cache */
} Variant;

typedef struct Compilation Compilation;

/* Adds a task for each of the program's codes, which runs LLVM unless `cache`, which may be NULL, has the result.
 * End it once they have run. The result depends on neither the cache nor the threads. NULL after an error. */
Compilation *compilation_begin(const Program *program, CodeForm form, Cache *cache, TaskList *tasks,
                               Diagnostics *diagnostics);
bool compilation_end(const Compilation *compilation, Variant *variant, Diagnostics *diagnostics);
/* Both at once, on `jobs` threads and with no cache. */
bool compile_program(const Program *program, CodeForm form, int jobs, Variant *variant, Diagnostics *diagnostics);

typedef struct {
    const char *path;
    const Variant *variants; /* in order of preference within a device */
    int variant_count;
    bool external_weights;
    bool cubins;          /* CUDA variants hold what ptxas makes of their PTX too */
    StringList libraries; /* for the linker, such as -lcublas */
    const char *python_call;
    const char *graph_digest; /* as in SourceModel; may be NULL */
    int threads;              /* for writing the tables; 0 counts as 1 */
} Artifact;

/* "model.weights" for the library "model.so" and the stub "model.c". Any other name stays whole, so that "libm.so.1"
 * and "libm.so.2" get a file each. runtime/weights.c has the same rule. */
const char *weights_path_of(Arena *arena, const char *output, bool is_stub);

typedef struct Linking Linking;

/* Writes the shared library, the header beside it and, if they are external, the weights. Beginning needs only the
 * variants' programs, unless there are cubins, and adds the tasks that can run beside LLVM's. NULL after an error. */
Linking *linking_begin(Arena *arena, const Artifact *artifact, TaskList *tasks, Diagnostics *diagnostics);
bool linking_end(Linking *linking);
/* Both at once. */
bool write_library(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics);
/* Writes the plan as C, and beside it the header, kernels and weights that the C file includes. */
bool write_stub(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics);

#endif
