/* Measures this machine's processors. Each rate is the best of several rounds, or 0 if it cannot be measured. */
#ifndef FXC_CMD_TOTALS_PROBES_H
#define FXC_CMD_TOTALS_PROBES_H

#include "ir/core/target.h"

/* Operations a second, two for each multiply-add of factors of that type, with the instructions of a target that this
 * machine can run. */
double probe_products(const Target *target, const char *type, int threads);
/* Bytes a second, when the threads share a buffer of that size and read it again and again. */
double probe_reading(size_t bytes, int threads);

#endif
