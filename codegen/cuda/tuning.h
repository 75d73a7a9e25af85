/* The schedule parameters that a timing on a GPU may replace. Tuning files hold their names, so a later release must
 * go on accepting each name and each of its values. */
#ifndef FXC_CODEGEN_CUDA_TUNING_H
#define FXC_CODEGEN_CUDA_TUNING_H

#include <stdbool.h>
#include <stdint.h>

#include "codegen/cuda/parameters.h"
#include "ir/core/target.h"

enum { TUNABLE_COUNT = 13, MOST_CHOICES = 6 };

/* The first is the device's count of multiprocessors, which is asked for and not searched. */
enum { TUNABLE_MULTIPROCESSORS, MOST_MULTIPROCESSORS = 1024 };

/* A value for each tunable. 0 keeps the built-in one, so a zeroed tuning changes nothing. */
typedef struct Tuning {
    int values[TUNABLE_COUNT];
} Tuning;

const char *tunable_name(int tunable);
/* The values to try, ended by 0. */
const int *tunable_choices(int tunable);
bool tunable_allows(int tunable, int64_t value);

/* The built-in ones, with the values of the tuning, which may be NULL, in their place. */
CudaParameters tuned_parameters(const Target *target, const Tuning *tuning);

#endif
