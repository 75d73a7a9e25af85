/* A caller's tensor: its type, where its elements lie, and copies to and from row-major order. */
#ifndef FXC_RUNTIME_TENSOR_H
#define FXC_RUNTIME_TENSOR_H

#include "common.h"

#pragma GCC visibility push(hidden)

typedef struct {
    size_t bytes;         /* in row-major order */
    uintptr_t begin, end; /* around every element; equal when there is none */
    bool dense;           /* the elements are in row-major order already */
    bool on_host;
} Footprint;

typedef struct {
    char text[48];
} TypeName;

TypeName fxc_type_name(FxcDataType dtype); /* "f32" */
const char *fxc_role_name(FxcRole role);   /* "input" */

static inline char *fxc_tensor_address(const FxcTensor *tensor)
{
    return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

bool fxc_tensor_on_host(const FxcTensor *tensor);

/* The element type and the rank are as in `info`, and no size is negative. */
FxcStatus fxc_tensor_check_type(const FxcTensor *tensor, FxcRole role, const FxcTensorInfo *info, FxcError *error);
/* That, and the sizes are `shape`. */
FxcStatus fxc_tensor_check_shape(const FxcTensor *tensor, FxcRole role, const FxcTensorInfo *info, const int64_t *shape,
                                 FxcError *error);
/* That an input's strides, if it has any, are dense in this order of dimensions. */
FxcStatus fxc_tensor_check_order(const FxcTensor *tensor, const FxcTensorInfo *info, const int32_t *order,
                                 FxcError *error);
/* Refuses memory that a model on `device` cannot read or, if `written`, write. */
FxcStatus fxc_tensor_measure(const FxcTensor *tensor, FxcRole role, const FxcTensorInfo *info, FxcDevice device,
                             bool written, Footprint *footprint, FxcError *error);

/* For a host tensor that is not dense. */
void fxc_tensor_pack(const FxcTensor *tensor, char *packed);
void fxc_tensor_unpack(const FxcTensor *tensor, char *packed);

#pragma GCC visibility pop

#endif
