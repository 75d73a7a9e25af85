/* What the families of quantized ops share. Libraries differ in where they round, so each says which way it does. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_QUANTIZATION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_QUANTIZATION_H

#include "passes/decompose/aten.h"

/* The codes that a call allows. */
typedef struct {
    double lowest, highest;
} CodeRange;

CodeRange range_of_type(Builder *b, DType dtype);
/* From `quant_min` and `quant_max`. One that is None, or a tensor, gives the type's own end. */
CodeRange arg_range(const Call *call, DType dtype);

/* Where the scales and zero points of a tensor lie: one for each block, in row-major order. */
typedef struct {
    Shape whole, counts;
    Sym lengths[MAXIMUM_RANK];
} Blocks;

Blocks blocks_of(Builder *b, Shape whole, const Sym *lengths);
/* One block for each place along the axis; or one in all, if that is -1. */
Blocks channel_blocks(Builder *b, Shape whole, int axis);
/* Runs of this length along the last dimension. */
Blocks group_blocks(Builder *b, Shape whole, Sym length);
/* A value for each block, in any shape, repeated to the whole shape. */
Value spread_over(Builder *b, const Blocks *blocks, Value parameter);
/* Has the shape `counts`. */
Value reduce_blocks(Builder *b, Op combine, const Blocks *blocks, Value x);

/* The f32 that an f64 was converted from, or else x. */
Value without_widening(Builder *b, Value x);

typedef struct {
    Value codes, zero, scale; /* `zero` may be NULL; both have an element for each block */
    CodeRange range;
    DType difference, product; /* in which eager subtracts and multiplies */
} Quantized;

/* (codes - zero) * scale, rounded to `dtype` last. This relies on what it sees in constant weights, with ir_assume. */
Value dequantized(Builder *b, const Blocks *blocks, Quantized q, DType dtype);

typedef enum { ROUND_THEN_SHIFT, SHIFT_THEN_ROUND } ZeroPointOrder;

/* x * inverse + zero as a whole number, with PyTorch's promotion and not yet clamped. `zero` may be NULL. */
Value unclamped_codes(const Call *call, const Blocks *blocks, Value x, Value inverse, Value zero, ZeroPointOrder order);

/* The extremes of each block, stretched to take in 0. */
typedef struct {
    Value low, high;
} Extremes;
Extremes block_extremes(Builder *b, const Blocks *blocks, Value x);

#endif
