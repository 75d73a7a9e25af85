/* Builds nodes: infers types, folds constants, composes views and reuses equal values.
 *
 * The first error is reported against the current origin. From then on every call returns a harmless value, so a
 * caller checks once, with builder_failed. Folds are exact: none changes a NaN, a rounding or the sign of a zero. */
#ifndef FXC_IR_BUILDER_BUILDER_H
#define FXC_IR_BUILDER_BUILDER_H

#include <setjmp.h>

#include "ir/graph/graph.h"
#include "lib/base/map.h"

typedef struct {
    uint64_t hash;
    Value node;
} KnownNode;

/* The nodes that may be reused, in a table with linear probing. */
typedef struct {
    KnownNode *places;
    size_t count, capacity;
} KnownNodes;

typedef struct {
    Graph *graph;
    Arena *arena;
    SymTable *table;
    Diagnostics *diagnostics;
    Block *block;             /* where nodes go */
    const SourceNode *origin; /* the FX node being translated; may be NULL */
    bool copies_shared;       /* new nodes stand for one that is shared */
    KnownNodes known;
    Value harmless;  /* what stands for every result after an error */
    jmp_buf *escape; /* when not NULL, the first error jumps here, before its origin is explained */
} Builder;

Builder *builder_create(Graph *graph, Diagnostics *diagnostics);
bool builder_failed(const Builder *b);
/* Refuses the model with "node 'NAME' (TARGET): MESSAGE", unless it has already failed. Returns the harmless value. */
Value ir_error(Builder *b, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A condition on sizes. Proved: nothing. Proved false: an error, and false is returned. Otherwise it becomes a
 * guard, or an OP_ASSERT inside a region or when it holds a late symbol. The message says what is wrong if it fails. */
bool ir_require(Builder *b, Sym condition, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* The same, for a condition that is known to be open and has its whole text. */
void ir_guard(Builder *b, Guard guard);
bool ir_is_guarded(const Builder *b, Sym condition);

Sym ir_size(Builder *b, int64_t value);
Shape ir_shape(Builder *b, const Sym *sizes, int rank);
#define SCALAR_SHAPE ((Shape){0, NULL})

Value ir_input(Builder *b, const SourceInput *input);
Value ir_weight(Builder *b, const SourceWeight *weight);
Value ir_undefined(Builder *b, DType dtype, Shape shape);
Value ir_constant(Builder *b, DType dtype, Shape shape, Scalar value);
/* 0-d constants, converted to the type. */
Value ir_real(Builder *b, DType dtype, double value);
Value ir_integer(Builder *b, DType dtype, int64_t value);
/* The expression is of sym_index(d, shape.sizes[d]). The dtype is i64, or bool for a condition. */
Value ir_index(Builder *b, DType dtype, Shape shape, Sym expression);
Value ir_iota(Builder *b, Shape shape, int axis);
Value ir_symbolic(Builder *b, DType dtype, Sym value); /* 0-d */

/* Elementwise. Operands have one type and broadcast as in NumPy; two sizes that differ, neither the constant 1,
 * are required to be equal. Half types are widened, and the result is rounded back. */
Value ir_unary(Builder *b, Op op, Value x);
Value ir_binary(Builder *b, Op op, Value x, Value y);
Value ir_multiply_add(Builder *b, Value x, Value y, Value addend);
Value ir_select(Builder *b, Value condition, Value when_true, Value when_false);
Value ir_cast(Builder *b, Value x, DType dtype);
Value ir_bitcast(Builder *b, Value x, DType dtype);
Value ir_widen(Builder *b, Value x); /* half types to f32 */
Value ir_copy(Builder *b, Value x);
/* The message gains the origin's name. */
Value ir_check(Builder *b, Value x, Value ok, const char *message);
/* For what the compiler has seen in the weights and relies on. Another weights file, in which an element of `ok` is
 * false, fails to load with the message. */
void ir_assume(Builder *b, Value ok, const char *message);
/* An i64 in [0, size): `index`, checked and clamped. With `wraps`, -size to -1 count from the end. */
Value ir_checked_index(Builder *b, Value index, Sym size, bool wraps);

Value ir_add(Builder *b, Value x, Value y);
Value ir_subtract(Builder *b, Value x, Value y);
Value ir_multiply(Builder *b, Value x, Value y);
Value ir_divide(Builder *b, Value x, Value y);

/* Movement. `coordinates` has one entry for each dimension of x, as in IndexMap. An identity is no node. A view of a
 * view is one view, and a view of a generator is a generator, unless the expressions grow too long: then x is stored.
 */
Value ir_view(Builder *b, Value x, Shape shape, const Sym *coordinates);
Value ir_reshape(Builder *b, Value x, Shape shape);
Value ir_permute(Builder *b, Value x, const int *order); /* dimension d of the result is order[d] of x */
Value ir_broadcast(Builder *b, Value x, Shape shape);
Value ir_slice(Builder *b, Value x, int axis, Sym start, Sym length, Sym step);
Shape ir_broadcast_shape(Builder *b, Shape x, Shape y);
/* `fill` is broadcast to the shape. */
Value ir_masked_view(Builder *b, Value x, Shape shape, const Sym *coordinates, Sym valid, Value fill);
/* One amount for each dimension; a negative one cuts. */
Value ir_pad(Builder *b, Value x, const Sym *before, const Sym *after, Value fill);
/* A few pieces become pads, which fuse into their readers; many become scatters into one buffer. */
Value ir_concat(Builder *b, const Value *pieces, int count, int axis);
/* The indices are broadcast to the shape. */
Value ir_gather(Builder *b, Value x, Shape shape, IndexMap map, const Value *indices, int count);

/* The indices are broadcast to the shape of `values`. Replacing all of `base` through a permutation or a reshape
 * gives a view of `values`, and writing back a view of `base` to where it came from gives `base`. A sum or a
 * product into a half type is carried in f32 and rounded once, and its values may be f32. */
Value ir_scatter(Builder *b, Value base, Value values, IndexMap map, const Value *indices, int count, Op combine,
                 bool distinct);

typedef uint64_t Axes; /* bit d is dimension d */

/* Half types are widened, and the result is rounded back. */
Value ir_reduce(Builder *b, Op combine, Value x, Axes axes, bool keep_dimensions);
Value ir_scan(Builder *b, Op combine, Value x, int axis);
/* Sorts each row of an i64 matrix. `is_sorted` is NULL, or a 0-d bool that saves the work where it is true. */
Value ir_sort(Builder *b, Value x, Value is_sorted);
Value ir_matmul(Builder *b, Value x, Value y, int batch_rank, int k_rank);
Value ir_matmul_as(Builder *b, Value x, Value y, MatmulForm form, DType accumulator);
/* The five operands of a matmul with blocks, which already agree. */
Value ir_block_matmul(Builder *b, const Value *operands, MatmulForm form);
/* With `masked`, a row that is all -inf gives zeros and not NaN. */
Value ir_softmax(Builder *b, Value x, Axes axes, bool masked);
/* Along the last dimension, which stays, with size 1. It shares the reductions of a masked softmax. */
Value ir_log_sum_exp(Builder *b, Value x);
/* OP_SOFTMAX and OP_LOG_SUM_EXP. `factors` may be NULL. */
Value ir_online_softmax(Builder *b, Value x, double empty, Value factors);
Value ir_online_log_sum_exp(Builder *b, Value matmul);

/* Regions. Open a block, build in it, close it with its yields, then build the node that owns it. */
Block *ir_open_block(Builder *b);
void ir_close_block(Builder *b, const Value *yields, int count);
Value ir_if(Builder *b, Sym condition, Block *when_true, Block *when_false);
Value ir_carried(Builder *b, Value initial, int position);
typedef struct {
    Sym counter, trips, condition;
    const Value *initial, *carried;
    int count;
    Block *test, *body;
} LoopParts;
Value ir_loop(Builder *b, const LoopParts *parts);
Value ir_result(Builder *b, Value region, int position);

/* Waits for a one-element integer or bool tensor. The run fails if its value is outside the range. What the host
 * can compute from sizes is returned without a read. */
Sym ir_read(Builder *b, Value x, const char *name, SymRange range, int64_t typical);
void ir_keep(Builder *b, Value x);
void ir_print(Builder *b, const char *const *pieces, const Value *values, int count);

/* The user's C functions. The operands of an elementwise one broadcast. An external one's results are declared first,
 * outputs before overwritten operands, and are then taken with ir_result. */
Value ir_apply(Builder *b, const CustomOp *op, const Value *operands, int count);
void ir_declare_result(Builder *b, ExternalCall *call, DType dtype, Shape shape, int overwritten);
Value ir_call(Builder *b, const ExternalCall *call, const Value *operands, int count);
/* Gives the result, which has this shape. */
Value ir_collective(Builder *b, Collective collective, Value x, Shape shape);

/* Builds, in `b`, a node like `node` with other operands, which have the same types and shapes. Not for leaves or
 * regions. */
Value ir_rebuild(Builder *b, Value node, const Value *operands);

/* Passes are written as copies. `rewrite` sees each node but leaves and regions in order, with its operands already
 * copied, and returns a value of the same type and shape, or NULL to have the node rebuilt as it is. Dead nodes are
 * removed from the copy. `rewrite` may be NULL. The copy is NULL after an error, and
 * otherwise has an arena of its own. A node that is built anew keeps the layout of the one that it stands for. */
typedef Value (*Rewrite)(Builder *b, Value node, const Value *operands, void *context);
Graph *graph_rewrite(const Graph *graph, Rewrite rewrite, void *context, Diagnostics *diagnostics);

#endif
