/* Buffers, and the fused kernels that read and write them.
 *
 * A kernel says what to compute at each point of its axes, and nothing of how: views have become the offsets of
 * loads, and a schedule is free to split, merge and reorder the axes by substituting for them. */
#ifndef FXC_IR_PROGRAM_KERNEL_H
#define FXC_IR_PROGRAM_KERNEL_H

#include "ir/core/target.h"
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
    int slot; /* of a temporary, or -1; those in one slot are never live together. Prepare and run number apart. */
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
    EXPRESSION_PRODUCT,   /* FORM_CONTRACTION: the sum of operands[0] * operands[1] along the inner axes */
    EXPRESSION_ATTENTION, /* FORM_ATTENTION: the sum of softmax(operands[0]) * operands[1] along the inner axis */
} ExpressionKind;

/* Equal expressions in a kernel are one object. Operands, and the values of lookups, have lower ids. */
typedef struct Expression {
    ExpressionKind kind;
    int id; /* its place in the kernel's list */
    DType dtype;
    Op op;
    int count;
    struct Expression *operands[MAXIMUM_ELEMENT_ARGUMENTS];
    const CustomOp *applied; /* of OP_APPLY, which is called only where `valid` */
    Scalar constant;
    Pointer *pointer;
    Sym index, valid;
    SymList axes;
    bool fused;        /* FOLD, REDUCE: a sum of the products of its own ATen op, which need no rounding */
    int message;       /* from 1: one more than its place in the program's messages */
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
    Op combine;
    bool per_row; /* FORM_ROW: once for each point of the outer axes, not for each of the inner ones too */
} Store;

typedef enum {
    /* Outer axes only. A point may read the very element that it stores, so no point may be computed twice. */
    FORM_POINTWISE,
    /* Reductions along the inner axes, which may depend on each other, and stores that use them. Memory may run along
     * the inner axes or, as in a column sum, along the outer ones. An empty row gives the op's identity. */
    FORM_ROW,
    /* One inner axis and one EXPRESSION_SCAN. */
    FORM_SCAN,
    /* One store. Points of the outer axes are independent; those of the inner axes take effect in order. */
    FORM_SCATTER,
    /* One EXPRESSION_PRODUCT; the stores are its epilogue. The outer axes are batch_rank batch axes, then the rows,
     * then one column axis, and may include the constant 0. Each operand of the product is a load, maybe masked,
     * under at most a cast; the first does not depend on the column, nor the second on a row. */
    FORM_CONTRACTION,
    /* One EXPRESSION_ATTENTION; the stores are its epilogue. The outer axes are batch_rank batch axes, one row axis
     * and one column axis, and may include the constant 0. The one inner axis runs over the keys. The score is any
     * expression of the EXPRESSION_PRODUCT of a query and a key, which here sums along `depth`. Those two and the
     * value are loads, as in a contraction, except that on CUDA the query may be any expression. */
    FORM_ATTENTION,
} KernelForm;

typedef struct {
    KernelForm form;
    /* Index variables, with the one that runs along memory last. An extent may be 0 when the kernel runs. Outside
     * contractions, axes that can be merged are, axes that are divided by a factor of their extent are split, and
     * none has the extent 1, so a list may be empty. */
    SymList outer, inner;
    int batch_rank, panel_width; /* as in the contraction's node */
    LIST(Pointer *) pointers;
    LIST(Expression *) expressions;
    LIST(Lookup) lookups;
    LIST(Store) stores;
    Expression *product, *attention;
    Expression *twin; /* FORM_CONTRACTION, on CUDA: a second product of the same first operand, or NULL */
    Sym depth;        /* FORM_ATTENTION: an axis in neither list */
    Sym key_limit;    /* FORM_ATTENTION: scores are -inf from this key on, as under a causal mask; grows with the row,
                       * may lie outside the axis, and is NULL when unknown */
    bool masked;      /* FORM_ATTENTION: as in the node */
    Sym fails_before_writing; /* if it holds, a failed check leaves state and inputs as they were; NULL for never */
    LIST(const SourceNode *) origins; /* the FX nodes that it fuses */
    const char *boundary;             /* why it is not part of the kernel that made its latest operand */
} Kernel;

bool kernel_has_checks(const Kernel *kernel);
bool expression_depends_on(const Expression *expression, Sym axis);
bool expression_uses_lookup(const Expression *expression, const Lookup *lookup);
/* FORM_ROW: by expression, the first pass over a row that can compute it, which is the one after its last reduction.
 * `store_pass` gets the greatest. */
int *number_passes(Arena *arena, const Kernel *kernel, int *store_pass);
/* The product of the extents. */
Sym axes_size(SymTable *table, SymList axes);

const char *kernel_form_name(KernelForm form);
#endif
