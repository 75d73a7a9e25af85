/* Quantized tensors. They are ordinary arithmetic on narrow values, so these build it and recognise it again. */
#ifndef FXC_IR_BUILDER_QUANTIZED_H
#define FXC_IR_BUILDER_QUANTIZED_H

#include "ir/builder/builder.h"

enum { NIBBLE_BITS = 4, NIBBLE_MASK = 15 };

/* (codes - zero) * scale in f32. The others broadcast to the codes and have any types; `zero` may be NULL. */
Value ir_dequantize(Builder *b, Value codes, Value zero, Value scale);

/* The low four bits of integers, as u8. A layout may store two of those in a byte. */
Value ir_nibbles(Builder *b, Value x);
bool is_nibbles(Value x); /* or a view of them */
/* u8[..., 2 * n] from u8[..., n], with the low half of each byte first. */
Value ir_unpack_nibbles(Builder *b, Value bytes);

/* x[..., n] as x[..., n / length, length], where that divides. */
Value with_last_split(Builder *b, Value x, int64_t length);

Value beneath_view(Value x); /* x, if it is none */
/* Whether x is a view that repeats its elements along a dimension, if only within blocks, as a scale does. */
bool is_repeated(Value x);
/* The cheap op beneath x's view, on views of its own operands. NULL if x is one of the values that such arithmetic
 * starts from: bytes, what is repeated, or the result of any other op. */
Value op_after_view(Builder *b, Value x);

/* If x is a few cheap ops on one narrower tensor and on repeated values: that tensor, in x's shape. Otherwise NULL. */
Value narrow_source(Builder *b, Value x);
/* x with its ops after all its views, and with `place` of each value that they start from. `place` may be NULL. */
Value with_loads_placed(Builder *b, Value x, Value (*place)(Builder *b, Value load, void *context), void *context);
/* The length of the blocks of x's last dimension within which those values repeat; 0 unless there are several. */
int64_t block_length(Builder *b, Value x);

/* x == (codes - zero) * scale. All have x's shape. */
typedef struct {
    Value codes;       /* u8 or i8; NULL if x is not of this form */
    Value zero, scale; /* f32, and constant or repeated */
} Affine;
Affine as_affine(Builder *b, Value x);
/* Whether one of those is the same all along its dimensions from `first` on. */
bool is_uniform(Value parameter, int first);
bool value_is(Value parameter, double constant); /* of a float */
/* A matmul's second operand summed along K, in a shape that broadcasts to a result of that rank. */
Value ir_column_sums(Builder *b, Value x, int batch_rank, int rank);
/* Codes of one signedness as those of the other: u8 less 128, or i8 plus 128. */
Value ir_flip_codes(Builder *b, Value codes);
enum { FLIP_OFFSET = 128 };

#endif
