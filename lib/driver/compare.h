/* Comparing a result with the tensor that was expected. */
#ifndef FXC_DRIVER_COMPARE_H
#define FXC_DRIVER_COMPARE_H

#include "lib/driver/options.h"
#include "lib/formats/safetensors.h"

/* A float passes when |got - expected| <= absolute + relative * |expected|. NaN matches only NaN, an infinity only
 * itself, and the other types must be equal. */
typedef struct {
    double relative, absolute;
} Tolerance;

/* From --rtol and --atol. */
Tolerance options_tolerance(const Options *options, DType dtype);
/* Whether --ignore-non-float applies. */
bool is_left_out(const Options *options, const StoredTensor *got, const StoredTensor *expected);

/* Returns whether they agree. `summary` gets a phrase that says how closely, or how they differ and where most. */
bool tensors_agree(const StoredTensor *got, const StoredTensor *expected, Tolerance tolerance, Text *summary);

#endif
