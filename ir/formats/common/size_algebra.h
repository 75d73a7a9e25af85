/* What the operators and functions of a size expression mean. */
#ifndef FXC_IR_FORMATS_COMMON_SIZE_ALGEBRA_H
#define FXC_IR_FORMATS_COMMON_SIZE_ALGEBRA_H

#include "ir/formats/common/size_parser.h"

/* A few forms of float are kept apart, since they round to integer arithmetic, which proofs can use. */
typedef enum {
    QUANTITY_INTEGER,  /* value + excess */
    QUANTITY_REAL,     /* factor */
    QUANTITY_SCALED,   /* value * factor */
    QUANTITY_QUOTIENT, /* value / divisor */
    QUANTITY_FLOAT,    /* value holds its bits */
} QuantityKind;

/* A constant so near the end of 64 bits, or past it, that it is kept out of a Sym for as long as possible. */
__extension__ typedef __int128 Excess;
#define LARGEST_EXCESS ((Excess)1 << 80)

typedef struct {
    QuantityKind kind;
    Sym value, divisor;
    double factor;
    int64_t complexity; /* bounds the terms that it expands to */
    Sym test;           /* of `a and b` or `a or b`: whether it is true, more simply than from its value */
    Excess excess;
} Quantity;

Quantity quantity_of(Sym value);
Quantity quantity_of_literal(SymTable *table, Excess value);
/* With its excess as part of its value, or else an error. */
Quantity quantity_settled(SizeParser *parser, Quantity a);
/* For a place where only its truth matters. */
Quantity quantity_as_test(Quantity a);

/* Whether `name` is an operator ("+", "and") or a function ("min", "math.floor", "FloorDiv"). */
bool size_function_exists(const char *name);

/* Sets parser->problem when the result cannot be represented exactly, and does nothing once that is set. */
Quantity size_function_apply(SizeParser *parser, const char *name, const Quantity *operands, int count);

/* What the files of the algebra share. excess_apply gives false where the excess has to be settled first. */
Quantity quantity_fail(SizeParser *parser, const char *problem);
bool excess_apply(SizeParser *parser, const char *name, Quantity a, Quantity b, Quantity *result);
bool real_function_exists(const char *name);
Quantity real_apply(SizeParser *parser, const char *name, const Quantity *operands, int count);

#endif
