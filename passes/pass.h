/* What every pass is given, and the row that describes one. */
#ifndef FXC_PASSES_PASS_H
#define FXC_PASSES_PASS_H

#include "ir/program/program.h"
#include "lib/base/cache.h"

typedef struct {
    int64_t max_unroll_nodes; /* a counted loop, or a run of repeated nodes, that is longer than this stays a loop */
    int64_t bucket_bytes;
    bool drop_prints, fuse;
    bool tf32;                    /* in place of f32, as the operands of a matmul on tensor cores */
    struct DecomposeNotes *notes; /* may be NULL */
    Cache *cache;                 /* may be NULL. With one, a function that it holds is not built. */
    struct Quantizer *quantizer;  /* NULL without --quantize */
} PassOptions;

/* The model, or one variant of it, in whatever form the passes so far have left. Variants are built side by side, so a
 * pass for one changes nothing but that variant's own graph and program. */
typedef struct {
    const PassOptions *options;
    Diagnostics *diagnostics;
    SourceModel *model;
    Graph *graph; /* the one that a pass replaces is released */
    const Target *target;
    const struct Tuning *tuning; /* the back end's own */
    struct Partition *partition;
    Program *program;
    struct Build *build; /* the driver's own */
} Unit;

/* FOR_ENTRY comes once all models are graphs, and share their state. */
typedef enum { FOR_MODEL, FOR_ENTRY, FOR_VARIANT, FOR_LIBRARY } PassScope;
typedef enum { LEAVES_NOTHING, LEAVES_SOURCE, LEAVES_GRAPH, LEAVES_GROUPS, LEAVES_PROGRAM, LEAVES_KERNEL_IR } Form;
typedef enum { PASS_REQUIRED, PASS_OPTIONAL } PassNeed;

typedef struct Pass {
    const char *name;
    bool (*run)(Unit *unit); /* false after an error */
    PassScope scope;
    Form leaves; /* what is verified and dumped afterwards */
    PassNeed need;
    const char *summary;
} Pass;

/* What the PASS of a table stands for. */
#define PASS_DECLARATION(function, ...) bool pass_##function(Unit *unit);
#define PASS_ROW(function, name, scope, form, need, summary)                                                           \
    {name, pass_##function, FOR_##scope, LEAVES_##form, PASS_##need, summary},

#define PASS PASS_DECLARATION
#define BACKEND(form)
#include "passes/pipeline.def"
#undef BACKEND
#undef PASS

#endif
