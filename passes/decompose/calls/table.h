/* Which ops fxc supports, from the rows that the compiler itself uses. */
#ifndef FXC_PASSES_DECOMPOSE_CALLS_TABLE_H
#define FXC_PASSES_DECOMPOSE_CALLS_TABLE_H

#include "ir/source/source.h"

typedef struct {
    const char *target;     /* "aten.add.Tensor" */
    const char *parameters; /* "(Tensor self, ...)" */
    const char *family;
} SupportedOp;
typedef LIST(SupportedOp) SupportedOpList;

/* One entry for each overload, by family. The in-place, `out` and dunder forms of these are supported too. */
SupportedOpList supported_ops(Arena *arena);

typedef struct {
    const SourceNode *first; /* has the target */
    int uses;
    bool supported;
} UsedOp;
typedef LIST(UsedOp) UsedOpList;

/* Each target of the model once, nested graphs included, in order of first use. */
UsedOpList used_ops(Arena *arena, const SourceModel *model);

#endif
