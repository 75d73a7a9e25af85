/* Between tensors in files and tensors of the C API. */
#ifndef FXC_CMD_LIBRARY_TENSORS_H
#define FXC_CMD_LIBRARY_TENSORS_H

#include "ir/formats/weights/safetensors.h"
#include "runtime/include/fxc.h"

DType dtype_of_api_type(FxcDataType type);

/* In host memory; it borrows the sizes and the data. */
FxcTensor api_tensor_of(const StoredTensor *tensor);

/* Zeroed and writable, with its own copy of the sizes. Its data is NULL when there is not enough memory. */
StoredTensor tensor_allocate(Arena *arena, const char *name, DType dtype, int rank, const int64_t *sizes);

/* These three count the real and the imaginary part of a complex number as an element each. */
size_t tensor_elements(const StoredTensor *tensor);
Scalar tensor_get(const StoredTensor *tensor, size_t position);
/* Only for a tensor from tensor_allocate. */
void tensor_set(StoredTensor *tensor, size_t position, Scalar value);
/* Likewise. Floats are random in [-1, 1), and the other types are `integer`. */
void tensor_fill(StoredTensor *tensor, int64_t integer, unsigned short random_state[3]);

const char *sizes_text(Arena *arena, const int64_t *sizes, int rank);    /* "[8, 768]" */
const char *tensor_type_text(Arena *arena, const StoredTensor *tensor);  /* "f32[8, 768]" */
const char *declared_type_text(Arena *arena, const FxcTensorInfo *info); /* "f32[batch, 768]" */

/* NULL if it has none, as in any library that is older than labels. */
static inline const char *tensor_label(const FxcTensorInfo *info)
{
    return info->struct_size > offsetof(FxcTensorInfo, label) ? info->label : NULL;
}

#endif
