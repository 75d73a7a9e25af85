#include "cmd/library/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A cache line, as PyTorch gives its tensors. */
enum { TENSOR_ALIGNMENT = 64 };

static FxcDataType api_type_of(DType dtype)
{
    return (FxcDataType){(uint8_t)dtype_api_code(dtype), (uint8_t)(8 * dtype_bytes(dtype)), 1};
}

DType dtype_of_api_type(FxcDataType type)
{
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        FxcDataType candidate = api_type_of((DType)dtype);
        if (candidate.code == type.code && candidate.bits == type.bits)
            return (DType)dtype;
    }
    internal_fault("the library uses an element type that this release lacks: code %d, %d bits", type.code, type.bits);
}

FxcTensor api_tensor_of(const StoredTensor *tensor)
{
    return (FxcTensor){
        .data = (void *)tensor->data,
        .device = {FXC_DEVICE_CPU, 0},
        .ndim = tensor->rank,
        .dtype = api_type_of(tensor->dtype),
        .shape = (int64_t *)tensor->sizes,
    };
}

StoredTensor tensor_allocate(Arena *arena, const char *name, DType dtype, int rank, const int64_t *sizes)
{
    StoredTensor tensor = {name, dtype, rank, COPY_ARRAY(arena, int64_t, sizes, rank)};
    tensor.bytes = (size_t)dtype_bytes(dtype);
    bool overflowed = false, empty = false;
    for (int d = 0; d < rank; d++) {
        overflowed |= __builtin_mul_overflow(tensor.bytes, sizes[d], &tensor.bytes);
        empty |= sizes[d] == 0;
    }
    if ((overflowed && !empty) || tensor.bytes > PTRDIFF_MAX - TENSOR_ALIGNMENT)
        return tensor;
    char *memory = calloc(tensor.bytes + TENSOR_ALIGNMENT, 1);
    if (memory) {
        arena_defer(arena, free, memory);
        tensor.data = memory + -(uintptr_t)memory % TENSOR_ALIGNMENT;
    }
    return tensor;
}

size_t tensor_elements(const StoredTensor *tensor)
{
    return tensor->bytes / (size_t)dtype_bytes(dtype_part(tensor->dtype));
}

Scalar tensor_get(const StoredTensor *tensor, size_t position)
{
    size_t bytes = (size_t)dtype_bytes(dtype_part(tensor->dtype));
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + position * bytes, bytes);
    return scalar_from_bits(bits, dtype_part(tensor->dtype));
}

void tensor_set(StoredTensor *tensor, size_t position, Scalar value)
{
    size_t bytes = (size_t)dtype_bytes(dtype_part(tensor->dtype));
    uint64_t bits = scalar_to_bits(value, dtype_part(tensor->dtype));
    memcpy((char *)tensor->data + position * bytes, &bits, bytes);
}

void tensor_fill(StoredTensor *tensor, int64_t integer, unsigned short random_state[3])
{
    for (size_t k = 0; k < tensor_elements(tensor); k++) {
        Scalar value = {.integer = integer};
        if (dtype_is_float(dtype_part(tensor->dtype)))
            value = scalar_cast((Scalar){.real = 2 * erand48(random_state) - 1}, DTYPE_F64, dtype_part(tensor->dtype));
        tensor_set(tensor, k, value);
    }
}

const char *sizes_text(Arena *arena, const int64_t *sizes, int rank)
{
    Text text = {arena};
    for (int d = 0; d < rank; d++)
        text_format(&text, "%s%" PRId64, d ? ", " : "", sizes[d]);
    return arena_format(arena, "[%s]", text_string(&text));
}

const char *tensor_type_text(Arena *arena, const StoredTensor *tensor)
{
    return arena_format(arena, "%s%s", dtype_name(tensor->dtype), sizes_text(arena, tensor->sizes, tensor->rank));
}

const char *declared_type_text(Arena *arena, const FxcTensorInfo *info)
{
    Text text = {arena};
    for (int d = 0; d < info->ndim; d++)
        text_format(&text, "%s%s", d ? ", " : "", info->shape_text[d]);
    return arena_format(arena, "%s[%s]", dtype_name(dtype_of_api_type(info->dtype)), text_string(&text));
}
