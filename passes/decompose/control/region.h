/* Branches and loops over Python values. A region may write tensors from outside it: those writes become further
 * results of the branch, or further values that the loop carries. Results never alias anything. */
#ifndef FXC_PASSES_DECOMPOSE_CONTROL_REGION_H
#define FXC_PASSES_DECOMPOSE_CONTROL_REGION_H

#include "passes/decompose/aten.h"

/* A bool, an integer or a tensor of one element, as a condition. Waits for a tensor. */
Sym truth_of(Builder *b, Datum predicate);

/* Call before an op shows how the tensor lies in memory. */
void rely_on_layout(Builder *b, const Tensor *tensor);
/* What `unsqueeze_` and `resize_` do: the tensor changes under all its names. That cannot leave a branch or a loop. */
void tensor_replace(Builder *b, Tensor *tensor, const Tensor *replacement);

/* Gives the list of the outputs of one of the graphs. */
Datum run_branch(const Call *call, Sym condition, const SourceGraph *when_true, const SourceGraph *when_false,
                 const Datum *inputs, int count);

/* The same, where `run` builds a side and gives the list of its outputs. It may be called twice for each. */
Datum run_sides(Builder *b, Sym condition, Datum (*run)(void *context, bool holds), void *context);

/* Whether the size is 1 in the branch that is being built. Where no branch decides that, it is required not to be. */
bool squeezes_away(Builder *b, Sym size, int dimension);
/* Whether a dimension that the trace kept is gone in the branch that is being built. */
bool has_squeezed_away(Builder *b);

typedef struct Loop {
    Sym trips;   /* NULL for no limit */
    Sym counter; /* may be NULL, to have one made */
    const Datum *initial;
    int carried_count;
    int final_count;
    /* One trip. Gives a list: the next carried values, then `final_count` of which only the last trip's are kept,
     * then any number that are stacked over the trips. */
    Datum (*body)(const struct Loop *loop, Sym counter, const Datum *carried);
    Datum (*test)(const struct Loop *loop, const Datum *carried); /* may be NULL */
    const void *context;
    int64_t nodes; /* in a trip, for the unroll cap; 0 keeps it a loop */
    /* The loop stands for straight code, in which its values may alias. Whatever would show the difference fails. */
    bool must_be_transparent;
} Loop;

/* Gives a list like the body's. */
Datum run_loop(Builder *b, const Loop *loop);

Sym loop_counter(Sym trips);
Sym counter_from_end(const Loop *loop, Sym counter); /* trips - 1 down to 0 */

#endif
