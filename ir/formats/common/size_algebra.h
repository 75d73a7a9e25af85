/* What the operators and functions of a size expression mean. */
#ifndef FXC_IR_FORMATS_COMMON_SIZE_ALGEBRA_H
#define FXC_IR_FORMATS_COMMON_SIZE_ALGEBRA_H

#include "ir/formats/common/size_parser.h"

/* Floats occur only on the way to a rounding, so the few forms that round exactly are enough. */
typedef enum {
    QUANTITY_INTEGER,  /* value */
    QUANTITY_REAL,     /* factor */
    QUANTITY_SCALED,   /* value * factor */
    QUANTITY_QUOTIENT, /* value / divisor */
} QuantityKind;

typedef struct {
    QuantityKind kind;
    Sym value, divisor;
    double factor;
    int64_t complexity; /* bounds the terms that it expands to */
    Sym test;           /* of `a and b` or `a or b`: whether it is true, more simply than from its value */
} Quantity;

Quantity quantity_of(Sym value);
/* For a place where only its truth matters. */
Quantity quantity_as_test(Quantity a);

/* Whether `name` is an operator ("+", "and") or a function ("min", "math.floor", "FloorDiv"). */
bool size_function_exists(const char *name);

/* Sets parser->problem when the result cannot be represented exactly, and does nothing once that is set. */
Quantity size_function_apply(SizeParser *parser, const char *name, const Quantity *operands, int count);

#endif
