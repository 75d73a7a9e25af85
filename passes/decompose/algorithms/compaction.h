/* Where the true elements of a vector are. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_COMPACTION_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_COMPACTION_H

#include "passes/decompose/aten.h"

Value running_count(Builder *b, Value flags);
Value true_count(Builder *b, Value flags);
/* The positions of the true elements, then those of the false ones. */
Value true_positions_first(Builder *b, Value flags);
/* The plan waits to read how many there are. */
Value true_positions(Builder *b, Value flags);

#endif
