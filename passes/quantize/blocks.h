/* Rounds a float matrix to codes, with a scale for each block of a row. */
#ifndef FXC_PASSES_QUANTIZE_BLOCKS_H
#define FXC_PASSES_QUANTIZE_BLOCKS_H

#include "ir/source/source.h"

enum { QUANTIZATION_BLOCK = 32, NIBBLE_ZERO = 8 };

typedef struct {
    const SourceWeight *weight; /* a matrix in its last two dimensions, or a stack of them */
    int k_axis;                 /* the one of those two along which the blocks lie */
    int bits;                   /* 8 for i8 within +-127; 4 for pairs of code + NIBBLE_ZERO, the low half first */
} BlockRequest;

/* Both are row-major with K last, and rows are padded with zeros to whole blocks. */
typedef struct {
    void *codes;
    uint16_t *scales;
    DType scale_type; /* f16, or bf16 if a scale is outside f16's range */
    double error;     /* the norm of the difference, over the weight's */
} Blocks;

/* False if an element is not finite. The result does not depend on the number of threads. */
bool quantize_blocks(Arena *arena, BlockRequest request, int threads, Blocks *blocks);

#endif
