/* Batches of sequences that differ in length. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_PACKING_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_PACKING_H

#include "passes/decompose/aten.h"

/* A packed sequence holds, for each time in turn, a row for each of the sequences that are still going. These are
 * [time, batch]; the row of a sequence that has ended is the spare one after the last. */
typedef struct {
    Value running, rows;
    Sym row_count;
} Packing;

Packing find_packing(Builder *b, Value batch_sizes, Sym batch, Sym row_count);
/* From [rows, ...] to [time, batch, ...], and back. */
Value unpack_sequences(Builder *b, const Packing *packing, Value data, Value fill);
Value pack_sequences(Builder *b, const Packing *packing, Value padded);
/* Does nothing unless the call has batch_first set. */
Value swap_time_and_batch(Builder *b, const Call *call, Value x);

#endif
