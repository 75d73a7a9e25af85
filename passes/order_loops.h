/* The part of the order-loops pass that an earlier pass may want. */
#ifndef FXC_PASSES_ORDER_LOOPS_H
#define FXC_PASSES_ORDER_LOOPS_H

#include "ir/program/program.h"

/* Splits the outer axes of a pointwise or a row kernel where that removes a division. */
void split_outer_axes(Program *program, Kernel *kernel);

#endif
