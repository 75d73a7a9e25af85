/* What decomposition learns of a model that the graph of primitives no longer shows. */
#ifndef FXC_PASSES_DECOMPOSE_NOTES_H
#define FXC_PASSES_DECOMPOSE_NOTES_H

#include "ir/source/source.h"
#include "lib/base/map.h"

typedef struct {
    enum { RESULT_TENSOR, RESULT_NUMBER, RESULT_OTHER } kind;
    const char *text; /* "f32[batch, 768]" */
    DType dtype;      /* these two of a tensor */
    Shape shape;
} ResultNote;

typedef struct {
    const SourceNode *node;
    Sym trips; /* NULL for no limit */
    const char *reason;
} KeptLoop;

/* Start from a zeroed one. */
typedef struct DecomposeNotes {
    Map results;
    LIST(KeptLoop) loops;
} DecomposeNotes;

/* `name` points into a node's list of names. NULL for a node that was not reached, or was rolled up into a loop. */
static inline const ResultNote *find_result_note(const DecomposeNotes *notes, const char *const *name)
{
    return map_find(&notes->results, &name, sizeof name);
}

#endif
