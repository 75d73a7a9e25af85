/* What an external custom op is written against.
 *
 *     int scale(const FxcOpCall *call)
 *     {
 *         const float *x = call->inputs[0].data;
 *         float *y = call->outputs[0].data;
 *         for (int64_t i = 0; i < call->inputs[0].shape[0]; i++)
 *             y[i] = (float)call->reals[0] * x[i];
 *         return FXC_OK;
 *     }
 *
 * Later versions only append members to FxcOpCall, so a compiled op keeps working. */
#ifndef FXC_OP_H
#define FXC_OP_H

#include "fxc.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FXC_OP_API_VERSION 1

/* It and all that it points to last until the function returns; only the tensors' memory lasts for queued work.
 * Every tensor is on `device`, dense and row-major, has strides, and has no byte_offset. One that the function writes
 * overlaps no other. */
typedef struct FxcOpCall {
    size_t struct_size;
    const char *name; /* such as "demo::scale" */

    /* The arguments of each sort, in the order of the declaration. Only inputs listed in `mutates` may be written. */
    const FxcTensor *inputs;
    const int64_t *integers; /* those declared as int or bool */
    const double *reals;     /* those declared as float */
    /* With the declared shapes, and undefined contents: the function must write every element. With `data_sizes`,
     * a last output of i64 takes those sizes, and each other is as large as it can be, with the result in its leading
     * corner. */
    const FxcTensor *outputs;
    int32_t input_count, integer_count, real_count, output_count;

    FxcDevice device;
    /* On a GPU, the CUstream to queue all work on; the device's primary context is current. NULL on the CPU. */
    void *stream;
    FxcError *error; /* where a function that fails may say why */
} FxcOpCall;

/* Returns FXC_OK. Anything else ends the run: FXC_ERROR_INPUT and FXC_ERROR_MEMORY reach the model's caller as they
 * are, and other values as FXC_ERROR_FAULT. Several instances may call the function at once. */
typedef int FxcOpFunction(const FxcOpCall *call);

#ifdef __cplusplus
}
#endif

#endif
