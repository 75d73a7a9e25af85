/* What a weight holds, whatever its strides. */
#ifndef FXC_IR_SOURCE_WEIGHT_VALUES_H
#define FXC_IR_SOURCE_WEIGHT_VALUES_H

#include "ir/source/source.h"
#include "lib/base/digest.h"
#include "lib/base/map.h"

uint64_t weight_bytes(const SourceWeight *weight);
bool weights_have_one_type(const SourceWeight *a, const SourceWeight *b);

/* One past the weight's last byte; its first byte when it is empty. */
uintptr_t weight_end(const SourceWeight *weight);
/* Copies its elements, and nothing between them, to where they lie from `first` on. */
void weight_copy_in_place(const SourceWeight *weight, void *first);
/* Whether some byte belongs to an element of each. */
bool weights_overlap(const SourceWeight *a, const SourceWeight *b);
/* One slot for weights that are tied. */
void **weight_tie_slot(Arena *arena, Map *ties, const SourceWeight *weight);

/* Hands over the elements in row-major order, in pieces that are seldom short. */
void weight_stream(const SourceWeight *weight, void (*take)(Bytes piece, void *context), void *context);

/* These compare bits, so -0.0 is not zero and a NaN equals itself. */
bool weight_is_zeros(const SourceWeight *weight);
bool weights_are_equal(const SourceWeight *a, const SourceWeight *b);

/* Whether each value is at least `lowest` and at most `highest`. */
bool weight_lies_within(const SourceWeight *weight, double lowest, double highest);

/* The first weight given with this `seen`, which starts zeroed, that is equal to this one; perhaps itself. */
const SourceWeight *weight_first_equal(Arena *arena, Map *seen, const SourceWeight *weight);

#endif
