/* The least time that this machine needs for some work. A CPU is measured, and a GPU's attributes are read. */
#ifndef FXC_CMD_TOTALS_ROOFLINE_H
#define FXC_CMD_TOTALS_ROOFLINE_H

#include "ir/core/target.h"
#include "lib/base/text.h"

/* Of one execution of a kernel, as in KernelCost. */
typedef struct {
    double bytes, weight_bytes, products, other_flops;
} Work;

/* In seconds; 0 where the rate is unknown. */
typedef struct {
    double arithmetic, memory;
} Floor;

typedef struct Roofline Roofline;

/* NULL unless this machine can run the variant. 0 threads means one for each processor. */
Roofline *roofline_create(Arena *arena, const Target *target, int threads);
/* `all_weights` is the bytes of weights that a run reads, which decides what cache they come from. */
Floor roofline_floor(Roofline *roofline, Work work, const char *product_type, double all_weights);
/* Gives the rates that the floors so far have used, and where they come from. */
void roofline_print(Text *text, const Roofline *roofline);

#endif
