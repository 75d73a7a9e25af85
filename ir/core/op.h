/* The table of primitives, made from ops.def. Ask an op for its class or properties; do not list ops in a pass. */
#ifndef FXC_IR_CORE_OP_H
#define FXC_IR_CORE_OP_H

#include "ir/core/dtype.h"

typedef enum {
    OP_NONE,
#define OP(name, ...) OP_##name,
#include "ir/core/ops.def"
#undef OP
    OP_COUNT
} Op;

typedef enum {
    CLASS_LEAF,        /* already in memory */
    CLASS_GENERATOR,   /* computed from nothing */
    CLASS_ELEMENTWISE, /* every operand has the result's shape */
    CLASS_MOVEMENT,    /* reads its first operand through an index map */
    CLASS_STRUCTURED,  /* gives a kernel its form */
    CLASS_CONTROL,     /* a step of the plan; has no value of its own */
} OpClass;

typedef enum { TYPES_ANY, TYPES_NUMERIC, TYPES_FLOAT, TYPES_INTEGER, TYPES_BITS /* integers and bool */ } OpTypes;

enum {
    COMMUTATIVE = 1,
    COMBINES = 2, /* may drive a reduction, a scan or a scatter */
    COMPARES = 4, /* the result is bool */
    CONVERTS = 8, /* the result's type is given */
    EFFECT = 16,  /* never removed, shared or reordered */
};

typedef struct {
    const char *text;
    int arity;
    OpClass op_class;
    OpTypes types;
    unsigned properties;
    int cost;
} OpRow;

extern const OpRow op_table[OP_COUNT];

/* What a reduction of nothing gives, for an op that COMBINES. */
Scalar op_identity(Op op, DType dtype);

/* Whether the type is one of those in the op's row. */
bool op_accepts(Op op, DType dtype);
/* On bools, sums and maxima are "or", products and minima "and". */
Op op_for_dtype(Op op, DType dtype);

/* The elementwise op of constants, where `y` is ignored if it takes one operand. False if a target might round it
 * otherwise, or if it is a NaN, whose bits a Scalar does not keep. */
bool op_evaluate(Op op, DType from, DType to, Scalar x, Scalar y, Scalar *result);
/* Whether op(x, y) == x for every x, signed zeros and NaN included. */
bool op_is_neutral(Op op, DType dtype, Scalar y);

#endif
