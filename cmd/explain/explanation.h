/* What the passes made of a model, in the model's own names, and three ways to print it. */
#ifndef FXC_CMD_EXPLAIN_EXPLANATION_H
#define FXC_CMD_EXPLAIN_EXPLANATION_H

#include "cmd/driver/pipeline.h"
#include "cmd/totals/table.h"
#include "cmd/totals/totals.h"

/* A row of the graph's table. Every text is printable, and is "" where there is none. */
typedef struct {
    const char *opcode, *name, *target, *arguments, *keywords, *type, *source;
    const char *within; /* of a node in a nested graph: "loop.body" */
    int depth;
} NodeRow;

/* With every symbol at its typical value, and for one execution. */
typedef struct {
    double bytes_read, bytes_written, flops, integer_operations;
} TypicalCost;

typedef struct {
    KernelReport report;
    int depth;           /* of the branches and loops around it */
    LIST(NodeRow) nodes; /* those of the report */
    TypicalCost cost;
    Work work;
    double executions; /* in a run at the typical sizes */
    bool is_late;      /* its work is known only when it runs */
    IntList producers; /* the kernels of the same variant whose results it reads */
    StringList inputs, outputs;
} KernelRow;

typedef struct {
    const Target *target;
    LIST(KernelRow) kernels;
} VariantRows;

typedef struct {
    NodeRow node;
    const char *trips, *reason; /* trips is NULL for no limit */
} LoopRow;

typedef struct {
    const char *model;
    LIST(NodeRow) nodes;
    StringList guards;
    LIST(LoopRow) loops;
    LIST(VariantRows) variants;
} Explanation;

Explanation explanation_create(Arena *arena, const Analysis *analysis);

/* Unless it `lists_all`, a large model is abridged. */
void explanation_print_text(Text *text, const Explanation *explanation, bool lists_all);
void explanation_print_json(Text *text, const Explanation *explanation);
void explanation_print_dot(Text *text, const Explanation *explanation);

#endif
