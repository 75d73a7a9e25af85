/* The gradients of a convolution whose patches are together much smaller than its weight, as in a network's last
 * layers. They are plain matmuls with rows of patches, so that the weight is read and written in its own order. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_FEW_PLACES_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_FEW_PLACES_H

#include "passes/decompose/algorithms/window.h"

/* `gradient` is that of the result, [batch, filters, places...]. */
bool has_few_places(Value gradient, Value weight, Sym groups);
/* The gradient of the weight, and of the input. */
Value correlate_few_places(Builder *b, Value x, Value gradient, const Window *window, Shape weight);
Value transpose_few_places(Builder *b, Value gradient, Value weight, const Window *window, Shape input);

#endif
