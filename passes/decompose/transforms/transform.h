/* The transforms of torch.func, which an export leaves as calls that open and close a level.
 *
 * Both work on primitives, so no op needs a rule of its own: vmap translates an op for one example and then adds a
 * dimension to its primitives, and jvp differentiates the primitives that were built within its level. */
#ifndef FXC_PASSES_DECOMPOSE_TRANSFORMS_TRANSFORM_H
#define FXC_PASSES_DECOMPOSE_TRANSFORMS_TRANSFORM_H

#include "passes/decompose/decomposer.h"

enum { DEEPEST_LEVEL = 63 };

typedef struct Transform {
    struct Transform *outer;
    int level; /* as PyTorch numbers it, from 1 */

    Sym size;         /* of a vmap's batch; NULL for a jvp */
    bool draws_apart; /* each example has random numbers of its own */

    Block *block;       /* of a jvp: where it was opened, */
    int differentiated; /* and how many of that block's nodes have their entry in */
    Map tangents;
} Transform;

/* A value as it enters a jvp, or as it loses its tangent. */
typedef struct Mark {
    const Transform *jvp; /* NULL for all of them */
    Value tangent;        /* may be NULL */
} Mark;

static inline uint64_t level_bit(int level)
{
    return UINT64_C(1) << level;
}

/* vmap.c */
Transform *open_transform(Builder *b, bool takes_level);
/* The tensor's dimension `axis`, of those that one example has, becomes the batch; and the way back. */
Tensor *with_batch_level(Builder *b, const Tensor *tensor, const Transform *vmap, int axis);
Tensor *without_batch_level(Builder *b, const Tensor *tensor, const Transform *vmap, int axis);
int example_rank(const Tensor *tensor);

/* batching.c. Builds a block's nodes again in the current one, for all the examples at once. */
typedef struct Batching Batching;
/* The block's nodes are those made since `first_id`. */
Batching *batching_create(Builder *b, Sym size, int first_id);
void batching_bind(Batching *batching, Value placeholder, Value batch);
/* False if a primitive cannot take a batch. Builds nothing. */
bool batching_analyse(Batching *batching, const Block *block);
void batching_build(Batching *batching, const Block *block);
bool differs_by_example(const Batching *batching, Value value);
Value for_all_examples(Batching *batching, Value value);      /* with the batch first */
Value for_any_example(const Batching *batching, Value value); /* of one that does not differ */

/* tangents.c */
/* A value that equals x, and that no fold or reuse confuses with it. */
Value marked(Builder *b, Value x, Mark mark);
const Mark *mark_of(Builder *b, Value value); /* or NULL */
/* NULL if x does not depend on the level's duals. */
Value tangent_of(Builder *b, Transform *jvp, Value x);

/* derivatives.c. `tangents` has one for each operand, NULL for zero. Sets `known` unless there is no rule. */
Value primitive_tangent(Builder *b, Value node, const Value *tangents, bool *known);

#endif
