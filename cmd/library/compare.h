/* Comparing a result with the tensor that was expected. */
#ifndef FXC_CMD_LIBRARY_COMPARE_H
#define FXC_CMD_LIBRARY_COMPARE_H

#include "cmd/options/options.h"
#include "ir/formats/weights/safetensors.h"

/* A float passes when |got - expected| <= absolute + relative * |expected|. NaN matches only NaN, an infinity only
 * itself, and the other types must be equal. */
typedef struct {
    double relative, absolute;
    const char *text; /* "rtol 0.5 from fxc.yaml:2, atol 1e-05" */
} Tolerance;

/* From --rtol and --atol. */
Tolerance options_tolerance(Arena *arena, const Options *options, DType dtype);
/* " with rtol 0.5 from fxc.yaml:2", for what loosens or tightens a comparison without being on the command line. */
const char *tolerance_remark(Arena *arena, const Options *options);
/* Whether --ignore-non-float applies. */
bool is_left_out(const Options *options, const StoredTensor *got, const StoredTensor *expected);

/* Returns whether they agree. `summary` gets a phrase that says how closely, or how they differ and where most. */
bool tensors_agree(const StoredTensor *got, const StoredTensor *expected, Tolerance tolerance, Text *summary);

#endif
