/* Writes compiled variants as a library or a stub. */
#ifndef FXC_CODEGEN_ARTIFACT_WRITE_H
#define FXC_CODEGEN_ARTIFACT_WRITE_H

#include "codegen/artifact/architecture.h"
#include "codegen/variant.h"
#include "lib/base/cache.h"
#include "lib/base/tasks.h"

typedef struct {
    const char *name;
    const Program *const *programs; /* by variant; their codes are among the variant's */
    const char *python_call;
    const SourceWeight *weights; /* all that the model declares, read or not */
    int weight_count;
} ArtifactEntry;

typedef struct {
    const char *path;
    const ArtifactEntry *entries;
    int entry_count;
    const Variant *variants; /* with the code of all entry points; in order of preference within a device */
    int variant_count;
    bool external_weights;
    bool cubins;                /* CUDA variants hold what ptxas makes of their PTX too */
    StringList libraries;       /* for the linker, such as -lcublas */
    const char *graph_digest;   /* as in SourceModel; may be NULL */
    int threads;                /* for writing the tables; 0 counts as 1 */
    const CrossCompiler *cross; /* NULL if it is for this machine's architecture */
    Cache *cache;               /* for what that compiles; may be NULL */
} Artifact;

/* "model.weights" for the library "model.so" and the stub "model.c". Any other name stays whole, so that "libm.so.1"
 * and "libm.so.2" get a file each. runtime/weights.c has the same rule. */
const char *weights_path_of(Arena *arena, const char *output, bool is_stub);

typedef struct Linking Linking;

/* Writes the library, which is static if its name ends in ".a", the header beside it and, if they are external, the
 * weights. Beginning needs only the variants' programs, unless there are cubins, and adds the tasks that can run beside
 * LLVM's. NULL after an error. */
Linking *linking_begin(Arena *arena, const Artifact *artifact, TaskList *tasks, Diagnostics *diagnostics);
bool linking_end(Linking *linking);
/* Both at once. */
bool write_library(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics);
/* Writes the plan as C, and beside it the header, kernels and weights that the C file includes. */
bool write_stub(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics);

#endif
