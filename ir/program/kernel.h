/* Buffers, and the fused kernels that read and write them.
 *
 * A kernel says what to compute at each point of its axes, and nothing of how: views have become the offsets of
 * loads, and a schedule is free to split, merge and reorder the axes by substituting for them. */
#ifndef FXC_IR_PROGRAM_KERNEL_H
#define FXC_IR_PROGRAM_KERNEL_H

#include "ir/graph/graph.h"

/* Every buffer starts on a multiple of this many bytes, except a caller's on the CPU, which has its element's
 * alignment. No access may go past a buffer's end. */
enum { BUFFER_ALIGNMENT = 16 };

typedef enum {
    BUFFER_INPUT,     /* the caller's; written only if the graph's input has an update */
    BUFFER_OUTPUT,    /* the caller's */
    BUFFER_WEIGHT,    /* dense, row-major and read-only */
    BUFFER_STATE,     /* a weight that has an update */
    BUFFER_PREPARED,  /* written by the prepare steps, then read-only and shared by all instances */
    BUFFER_TEMPORARY, /* lives within one run, or within the prepare steps */
} BufferKind;

typedef struct Buffer {
    BufferKind kind;
    int id;       /* its place in the program's list */
    int position; /* in the graph's inputs, outputs or weights */
    DType dtype;
    Sym elements; /* when this is late, a STEP_ALLOCATE comes before the first write and there is no slot */
    const char *name;
    int panel; /* not 0 if it is packed: then a matmul may read that many of N together, also past N's end */
    int slot;  /* of a temporary, or -1; those in one slot are never live together. Prepare and run number apart. */
} Buffer;

/* A kernel's pointer argument: `base` elements into a buffer, so that kernels on different slices are equal.
 * A kernel has one pointer for each buffer that it touches, and different buffers never overlap. */
typedef struct {
    Buffer *buffer;
    Sym base;
    bool read, written;
    bool gated; /* a store through it is skipped once the error word is set, also by a check of the same point */
} Pointer;

typedef enum {
    EXPRESSION_CONSTANT,  /* constant */
    EXPRESSION_INDEX,     /* index, as an i64 or a bool */
    EXPRESSION_LOAD,      /* pointer[index] where `valid`; elsewhere zero, and memory is not touched */
    EXPRESSION_OPERATION, /* op(operands), elementwise */
    EXPRESSION_CHECK,     /* operands[0]; where `valid` and not operands[1], sets the error word to `message` */
    EXPRESSION_FOLD,      /* op over operands[0] along its own `axes`: a serial loop at the place of use */
    EXPRESSION_REDUCE,    /* FORM_ROW: op over operands[0] along the kernel's inner axes */
    EXPRESSION_SCAN,      /* FORM_SCAN: op over operands[0] up to this point of the inner axis */
    EXPRESSION_SORT,      /* FORM_SORT: the element of the row operands[0] that has this point's rank */
    EXPRESSION_MATMUL,    /* FORM_TILE: the sum of operands[0] * operands[1] along `axes`, in its own type */
    /* FORM_TILE: of operands[0] along K; operands[1] in a row that is all -inf. If there is an operands[2], as of
     * dropout, it multiplies each weight, and has no part in the row's total. */
    EXPRESSION_SOFTMAX,
    /* FORM_TILE: log(sum(exp(x))) along K, for the softmax of x in operands[0]; -inf in a row that is all -inf. Only
     * the stores that are per_row read it, and they read no matmul. */
    EXPRESSION_LOG_SUM_EXP,
} ExpressionKind;

/* Equal expressions in a kernel are one object. Operands, and the values of lookups, have lower ids. */
typedef struct Expression {
    ExpressionKind kind;
    int id; /* its place in the kernel's list */
    DType dtype;
    Op op;
    int count;
    struct Expression **operands;
    const CustomOp *applied; /* of OP_APPLY, which is called only where `valid` */
    Scalar constant;
    Pointer *pointer;
    Sym index, valid;
    SymList axes;
    bool fused;        /* FOLD, REDUCE: a sum of the products of its own ATen op, which need no rounding */
    Sym message;       /* from 1: one more than its place in the program's messages */
    SymList variables; /* the axes that its value depends on, also through lookups */
} Expression;

/* An index variable that is not an axis: it takes the value of an i64 expression. This is how gathers index. */
typedef struct {
    Sym variable;
    Expression *value;
} Lookup;

/* pointer[index] = value; with `combine`, combine(pointer[index], value), in f32 for the half types. */
typedef struct {
    Pointer *pointer;
    Sym index;
    Expression *value;
    Sym valid; /* where it happens; NULL for everywhere */
    Op combine;
    /* FORM_ROW: once for each point of the outer axes, not for each of the inner ones too.
     * FORM_TILE: once for each point of the batch and M. */
    bool per_row;
} Store;

typedef enum {
    /* Outer axes only. A point may read the very element that it stores, so no point may be computed twice. */
    FORM_POINTWISE,
    /* Reductions along the inner axes, which may depend on each other, and stores that use them. Memory may run along
     * the inner axes or, as in a column sum, along the outer ones. An empty row gives the op's identity. */
    FORM_ROW,
    /* One inner axis and one EXPRESSION_SCAN. */
    FORM_SCAN,
    /* One inner axis, and the store of an EXPRESSION_SORT, whose operands are loads. The matrices are row-major. */
    FORM_SORT,
    /* One store. Points of the outer axes are independent; those of the inner axes take effect in order. */
    FORM_SCATTER,
    /* Matmuls, with the stores as their epilogue. The outer axes are batch_rank batch axes, then those of M, then one
     * for N, and may include the constant 0. The inner axes are K. */
    FORM_TILE,
} KernelForm;

/* One matmul of a tile kernel. Its operands are any expressions: `a` of the batch, M and K, and `b` of the batch, N and
 * K. With blocks it has the five operands of the graph's node, and a block is the axes that the last three lack.
 *
 * Those that the epilogue reads have the kernel's K and N, and the same `a`. Before them may come some that are
 * chained: their N is the kernel's K, and they stay in registers or in the scratch. Then M and K are one axis each, and
 * either
 * - there are just two matmuls, and the second's `a` is an online softmax of something elementwise in the first; or
 * - each later matmul has its own `a`, which is elementwise in the chained ones, as in attention's backward. */
typedef struct {
    Expression *result; /* its axes are its K */
    Sym n;
    /* The bounds of K are on a kernel's last matmul, and hold for all of them. Terms before this position may be
     * skipped, as a mask hides them; NULL if that is not known. It may lie outside K, and never falls as the row grows.
     */
    Sym k_begin;
    /* A mask hides the keys from this position of K on, so their terms may be skipped; NULL if that is not known. It
     * may lie outside K, and may come from data through a lookup. */
    Sym k_end;
    bool k_end_grows; /* it never falls as the row grows */
    /* -inf, unless the mask's scores are finite. Then a row whose peak before k_end is below this needs all of K. */
    double least_peak;
    /* Read from memory along K, and without a matmul in it. A term may be skipped where it is `hiding`, and all else
     * is finite. May be NULL. */
    Expression *mask;
    Scalar hiding;
    bool is_recomputed; /* as in MatmulForm */
    int depth;          /* as in MatmulForm. That axis stays the last, and b's panels hold it beside each column. */
} Matmul;

/* How a kernel shares the launches of another, its host. */
typedef enum {
    GUEST_ONCE,     /* it is independent, and has one point */
    GUEST_SIBLING,  /* an independent scatter with as many outer points, which follows the host in each thread */
    GUEST_PRODUCER, /* a row kernel that comes first, and whose first store is the first operand of the host's matmuls
                     */
} GuestRole;

typedef struct Kernel {
    KernelForm form;
    /* Index variables, with the one that runs along memory last. An extent may be 0 when the kernel runs. Once the
     * loops are ordered, and outside tile kernels, axes that can be merged are, axes that are divided by a factor of
     * their extent are split, and none has the extent 1, so a list may be empty. */
    SymList outer, inner;
    int index_count; /* the fresh positions that its index variables have taken */
    LIST(Pointer *) pointers;
    LIST(Expression *) expressions;
    LIST(Lookup) lookups;
    LIST(Store) stores;
    int batch_rank;
    LIST(Matmul) matmuls;
    bool keeps_f32;           /* as in the MatmulForm of one of them */
    Sym fails_before_writing; /* if it holds, a failed check leaves state and inputs as they were; NULL for never */
    struct Kernel *guest;     /* the next of the host's guests, or NULL */
    GuestRole role;           /* of a guest; a host has at most one of each */

    LIST(const SourceNode *) origins; /* the FX nodes that it fuses */
    const SourceNode *main_origin;    /* that of its first matmul, reduction, scan or scatter; may be NULL */
    const char *boundary;             /* why it is not part of the kernel that made its latest operand */
} Kernel;

/* Gives each expression its `variables`, which the passes leave empty. */
void kernel_find_variables(Arena *arena, Kernel *kernel);
/* The first chained matmul, or NULL. */
const Matmul *chained_matmul(const Kernel *kernel);
int count_chained(const Kernel *kernel);
/* The online softmax, or NULL. */
const Expression *kernel_softmax(const Kernel *kernel);
/* Its log-sum-exp, if a store needs that; otherwise NULL. The schedule defines it at a point that binds the batch and
 * M, and runs the stores that are per_row there. */
const Expression *kernel_log_sum_exp(const Kernel *kernel);
/* Whether it is part of a matmul's operands, and differs along K. */
bool feeds_matmul(const Kernel *kernel, const Expression *expression);
/* NULL if it has none in that role. */
Kernel *kernel_guest(const Kernel *host, GuestRole role);
bool kernel_has_checks(const Kernel *kernel);
bool expression_depends_on(const Expression *expression, Sym axis);
bool expression_uses_lookup(const Expression *expression, const Lookup *lookup);
/* FORM_ROW: by expression, the first pass over a row that can compute it, which is the one after its last reduction.
 * `store_pass` gets the greatest. */
int *number_passes(Arena *arena, const Kernel *kernel, int *store_pass);
/* The product of the extents. */
Sym axes_size(SymTable *table, SymList axes);
/* The same as a number, with sym_typical or sym_likely. */
double count_points(SymList axes, int64_t (*value_of)(Sym extent));
const char *kernel_kind(const Kernel *kernel);
#endif
