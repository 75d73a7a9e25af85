/* The SSA graph: pure tensor primitives, in blocks that are in execution order. A node is its one value. */
#ifndef FXC_IR_GRAPH_GRAPH_H
#define FXC_IR_GRAPH_GRAPH_H

#include "ir/core/op.h"
#include "ir/source/custom.h"
#include "ir/source/source.h"

typedef struct Node *Value;
typedef LIST(Value) ValueList;

/* A block sees the nodes that come before its owner in the blocks around it. */
typedef struct Block {
    struct Block *parent;
    ValueList nodes;
    ValueList yields;
} Block;

/* From the indices of a domain to the coordinates of a tensor. Dimension d of the domain is
 * sym_index(d, its size); the value of index operand k is sym_index(domain rank + k, data_extents[k]). Index
 * operands are i64, have the domain's shape, and are within their extents. */
typedef struct {
    const Sym *coordinates;
    const Sym *data_extents;
    Sym valid; /* OP_PAD only */
} IndexMap;

/* These two are in the order of the public header's enums. */
typedef enum {
    COLLECTIVE_ALL_REDUCE,
    COLLECTIVE_ALL_GATHER,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_BROADCAST
} CollectiveKind;
typedef enum { COMBINE_SUM, COMBINE_AVERAGE, COMBINE_PRODUCT, COMBINE_MINIMUM, COMBINE_MAXIMUM } CollectiveCombine;

/* What a call that only starts gives may be read by nothing but the call that waits for it. */
typedef struct {
    CollectiveKind kind;
    CollectiveCombine reduction;
    const char *group;
    int group_size; /* 0 where the shapes do not depend on it */
    int root;
    bool starts, waits;
} Collective;

/* What an OP_CALL passes to an external op beside its operands, and what it gets back. */
typedef struct {
    const CustomOp *op; /* NULL for a collective */
    const Collective *collective;
    SymList integers;
    LIST(double) reals;
    ValueList results;   /* in no block; only their types and shapes count */
    IntList overwritten; /* for each result, the operand whose new value it is, or -1 for an output */
} ExternalCall;

/* MATMUL(a[batch..., M..., K...], b[batch..., N, K...]) sums a * b over K, giving [batch..., M..., N]. The node's type
 * is the accumulator's: f32 for the half types, and the operands' own or i32 for integers, whose types may then differ.
 *
 * With blocks it is MATMUL(a, b, a_scales, b_scales, starts), in f32, and sums a_scales * b_scales * (starts + the i32
 * sum of a * b) over the blocks. `starts` has a's shape, and all three are the same within a block. */
typedef struct {
    int batch_rank, k_rank;
    /* Its result stays in the tile kernel of a later matmul, whose `a` is elementwise in it, or a softmax of that. */
    bool chained;
    bool recomputed; /* in attention's backward: the attention pass chains it to every matmul that it can */
    /* Otherwise the kernel only loads that operand, and may widen it. */
    bool computes[2];
    bool rounds_a;  /* --quantize allows a back end to quantize `a` as it runs */
    bool keeps_f32; /* --tf32 leaves it alone: it is a step of a transform or a factorization, not the user's matmul */
    bool a_is_i8;   /* each element of `a` is, so a back end may multiply them as integers */
    int block_rank; /* the last dimensions of K that make one block; 0 without blocks */
    int depth;      /* if not 0, the size of K's last dimension, which one dot instruction sums */
} MatmulForm;
enum { MOST_CHAINED = 2 }; /* in one tile kernel, which also has at most so many matmuls that read them */

enum { BLOCK_A_SCALES = 2, BLOCK_B_SCALES, BLOCK_STARTS, BLOCK_OPERANDS };

static inline bool may_multiply_codes(MatmulForm form)
{
    return form.rounds_a || form.a_is_i8;
}

enum { SORT_LENGTH_BITS = 30 };

typedef struct Node {
    Op op;
    int id; /* below the graph's node_count */
    DType dtype;
    bool is_shared; /* the builder gave it to several FX nodes, of which `origin` is only the first */
    Shape shape;
    ValueList operands;
    Block *block;
    const SourceNode *origin; /* may be NULL */
    const int *order;         /* if it is stored: its dimensions from the outermost in; NULL for row-major */
    union {
        /* INPUT, WEIGHT: its place in the graph's list. CARRIED, RESULT: which one of the loop's or the branch's. */
        int position;
        /* CONSTANT: every element. */
        Scalar constant;
        /* INDEX: each element, an i64 or a bool, as an expression of sym_index(d, size).
         * READ(x): the late symbol that takes the value of the one-element i64 tensor x. */
        Sym expression;
        /* VIEW(x): x[map].  PAD(x, fill): x[map] where valid, and elsewhere fill, which has the result's shape.
         * GATHER(x, indices...): x[map]. The domain is the result. */
        IndexMap map;
        /* REDUCE(x): over the last `rank` dimensions.  SCAN(x): inclusive, along the last. No half types. */
        struct {
            Op combine;
            int rank;
        } reduction;
        /* SOFTMAX(x, empty): along the last dimension, and `empty` in a row that is all -inf. Only a matmul reads it.
         * A third operand, as of dropout, multiplies the result.
         * LOG_SUM_EXP(matmul): of each row of the x whose softmax that matmul reads. It lacks the dimension of N.
         * SORT(x): the i64 of each row of the matrix x in ascending order. A row has at most 2^SORT_LENGTH_BITS.
         * A second operand is a 0-d bool, which if true promises that x is sorted already.
         * PACK(x): x, stored row-major. Its last dimension is a panel of N, which a matmul may read past N's end.
         * SPLIT(x): x. Each reader takes its own range of the last dimension, and may run where x is computed. */
        MatmulForm matmul;

        /* SCATTER(base, values, indices...): base, with base[map] = combine(base[map], values) for each element of
         * values in row-major order; OP_NONE replaces. The domain is values. */
        struct {
            IndexMap map;
            Op combine;
            bool distinct; /* no two elements land on one place */
        } scatter;
        /* IF: its results are the yields of one block. */
        struct {
            Sym condition;
            Block *when_true, *when_false;
        } branch;
        /* LOOP(initial values...): while counter < trips, runs `test` and, if `condition` then holds, `body`, whose
         * yields are the next carried values. Its results are the last of those. Both blocks see `carried`, which
         * are in no block's list of nodes. */
        struct {
            Sym counter, trips; /* trips is NULL for no limit */
            ValueList carried;
            Block *test, *body; /* test is NULL when there is none */
            Sym condition;
        } loop;
        /* ASSERT: the run fails unless the condition holds.
         * CHECK(x, ok): x; the run fails with the message if an element of ok is false, whether it is read or not.
         * KEEP(x) has x computed at this place, for the checks in it. */
        struct {
            Sym condition;
            const char *message;
            bool at_load; /* CHECK: of frozen values, it fails the load and not a run */
        } check;
        /* PRINT(values...): one piece of text more than values, printed in turn. */
        const char *const *pieces;
        /* APPLY(operands...): an elementwise C function, whose parameters have the operands' types. */
        const CustomOp *applied;
        /* CALL(tensors...): an external C function. */
        const ExternalCall *call;
    };
} Node;

typedef struct {
    const char *name;
    Value value;
    Sym scalar;   /* as in SourceInput */
    Value update; /* what the caller's tensor holds afterwards; NULL if the graph does not write it */
    /* When the results depend on its strides: its dimensions from the outermost in, with ~d for one that may have a gap
     * or repeat its elements. */
    const int *order;
    bool is_complex; /* the caller sees the value's last dimension, of size 2, as one complex element */
} GraphInput;

typedef struct {
    const SourceWeight *source;
    Value value;
    Value update;       /* not NULL makes the weight state: each instance has its own, which ends each run as this */
    const void *shared; /* of state: the same object in each entry point that shares it, or NULL */
} GraphWeight;

typedef struct {
    const char *name;
    Value value;
    const char *label; /* as in FxcTensorInfo */
    bool is_complex;   /* as in GraphInput */
} GraphOutput;

/* The type and the shape of an input or an output, as the caller sees them. */
#define INTERFACE_DTYPE(port) ((port)->is_complex ? dtype_complex_of((port)->value->dtype) : (port)->value->dtype)
#define INTERFACE_SHAPE(port) ((Shape){(port)->value->shape.rank - (port)->is_complex, (port)->value->shape.sizes})

typedef struct {
    Arena *arena;
    Arena **owner; /* where the table's arena keeps that one; NULL if they are the same */
    SymTable *table;
    int node_count;
    Block *body;
    LIST(GraphInput) inputs;
    LIST(GraphWeight) weights; /* every target's copy of a graph has the same list */
    LIST(GraphOutput) outputs;
    SymList symbols;    /* those that the inputs' sizes decide, with or without a definition */
    LIST(Guard) guards; /* checked in this order before anything runs; no late symbols */
} Graph;

/* In the table's arena. */
Graph *graph_create(SymTable *table);
/* In an arena of its own, which graph_release may give back before the table's is destroyed. */
Graph *graph_create_apart(SymTable *table);
void graph_release(Graph *graph);
/* The same graph over a clone of its table. It leaves the original alone, so several threads may call it at once. */
Graph *graph_clone(const Graph *original, SymTable *clone);

/* The graph without its nodes, in the table's arena. Its values have only their types, and an update only says that
 * there is one. */
Graph *graph_interface(const Graph *original);

static inline OpClass value_class(Value value)
{
    return op_table[value->op].op_class;
}

/* A constant whose bits are all zero, so not -0.0. */
bool value_is_zero(Value value);

/* Whether a matmul without blocks may have these types. */
bool matmul_accumulates(DType a, DType b, DType accumulator);

/* The blocks that a node owns, in the order in which they run. Returns how many. */
int node_blocks(Value node, Block *blocks[2]);
/* Values with the types and shapes of the results of a branch, a loop or a call; none for another node. */
ValueList node_results(Value node);
/* The map of a movement or a scatter, or else NULL; and how many index operands end the node's list. */
const IndexMap *node_map(Value node);
int node_index_count(Value node);

/* Whether later nodes may rely on it without naming it: it sets a symbol, checks a condition or is a region. */
bool node_is_barrier(Value node);
/* The host prints a size without a kernel, and without waiting. */
bool is_printed_size(Value reader, Value node);
const char *call_name(Arena *arena, const ExternalCall *call);

/* Those of all the blocks, in the order in which they are computed: a region comes after the nodes inside it. */
ValueList graph_nodes(const Graph *graph);
/* What outlives a run: the outputs, and the updates of inputs and weights. */
ValueList graph_results(const Graph *graph);
/* By id: the nodes that read a value, once for each operand. NULL stands for a yield, or one of those results. */
ValueList *graph_readers(const Graph *graph);

bool graph_has_op(const Graph *graph, Op op);

/* These give an entry for each node id. */

/* Whether its value depends on frozen weights and constants alone, and has a constant shape. */
bool *find_frozen(const Graph *graph);
/* Whether it must be stored row-major, whoever reads it. */
bool *find_pinned(const Graph *graph);
/* For a matmul, an earlier one of the same `a` with which it meets in an elementwise op, as in a gated layer. The
 * earlier one has the later one. */
Value *find_gate_partners(const Graph *graph);

/* How many elements apart x's neighbours along a dimension lie, at the typical sizes. Views, pads and widening casts
 * are part of a load, so they lie as what they read does. 0 if the dimension makes no difference. */
double value_stride(Value x, int dimension);
/* The same for any expression of index variables. */
double index_stride(Sym offset, Sym index);
/* Sorts the items by falling stride. One whose stride is 0 keeps its place. */
void sort_by_stride(int *items, double *strides, int count);
bool value_widens(Value node);

/* Removes what no output, update or effect needs. */
void graph_remove_dead(Graph *graph);
/* Only before the variants have their copies, whose lists must agree. */
void graph_remove_unused_weights(Graph *graph);

/* What each guard says, once: an op may ask for one thing of a symbol and of another that stands for it. */
StringList graph_guard_texts(Arena *arena, const Graph *graph);

/* Reports the first broken rule with STATUS_FAULT. */
bool graph_verify(const Graph *graph, Diagnostics *diagnostics);

/* `remark`, which may be NULL, adds to the line of a node. */
typedef void (*NodeRemark)(Text *text, Value node, const void *context);
void graph_print(Text *text, const Graph *graph, NodeRemark remark, const void *context);

#endif
