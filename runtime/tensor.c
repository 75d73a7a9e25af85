#include "tensor.h"

#include <stdio.h>

/* DLPack's other kinds of memory that the host or a GPU reads directly. */
enum { DEVICE_CUDA_PINNED = 3, DEVICE_CUDA_MANAGED = 13 };

TypeName fxc_type_name(FxcDataType dtype)
{
    static const char *const prefixes[] = {[FXC_TYPE_INT] = "i",
                                           [FXC_TYPE_UINT] = "u",
                                           [FXC_TYPE_FLOAT] = "f",
                                           [FXC_TYPE_BFLOAT] = "bf",
                                           [FXC_TYPE_COMPLEX] = "c"};
    static const char *const bytes[] = {[FXC_TYPE_BOOL] = "bool",
                                        [FXC_TYPE_FLOAT8_E4M3FN] = "f8_e4m3",
                                        [FXC_TYPE_FLOAT8_E4M3FNUZ] = "f8_e4m3fnuz",
                                        [FXC_TYPE_FLOAT8_E5M2] = "f8_e5m2",
                                        [FXC_TYPE_FLOAT8_E5M2FNUZ] = "f8_e5m2fnuz"};
    TypeName name;
    if (dtype.lanes == 1 && dtype.code <= FXC_TYPE_COMPLEX && prefixes[dtype.code])
        snprintf(name.text, sizeof name.text, "%s%d", prefixes[dtype.code], dtype.bits);
    else if (dtype.lanes == 1 && dtype.bits == 8 && dtype.code <= FXC_TYPE_FLOAT8_E5M2FNUZ && bytes[dtype.code])
        snprintf(name.text, sizeof name.text, "%s", bytes[dtype.code]);
    else
        snprintf(name.text, sizeof name.text, "{code %d, bits %d, lanes %d}", dtype.code, dtype.bits, dtype.lanes);
    return name;
}

const char *fxc_role_name(FxcRole role)
{
    static const char *const names[] = {"input", "output", "state"};
    return names[role];
}

bool fxc_tensor_on_host(const FxcTensor *tensor)
{
    return tensor->device.device_type == FXC_DEVICE_CPU || tensor->device.device_type == DEVICE_CUDA_PINNED;
}

#define REFUSE(format, ...)                                                                                            \
    FAIL(error, FXC_ERROR_INPUT, "%s '%s': " format, fxc_role_name(role), info->name, __VA_ARGS__)

FxcStatus fxc_tensor_check_type(const FxcTensor *tensor, FxcRole role, const FxcTensorInfo *info, FxcError *error)
{
    if (memcmp(&tensor->dtype, &info->dtype, sizeof info->dtype) != 0)
        return REFUSE("type mismatch: expected %s, got %s", fxc_type_name(info->dtype).text,
                      fxc_type_name(tensor->dtype).text);
    if (tensor->ndim != info->ndim)
        return REFUSE("rank mismatch: expected %d, got %d", info->ndim, tensor->ndim);
    if (tensor->ndim && !tensor->shape)
        return FAIL(error, FXC_ERROR_USAGE, "%s '%s': its shape is NULL", fxc_role_name(role), info->name);
    for (int32_t d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] < 0)
            return REFUSE("the size at dimension %d is negative: %" PRId64, d, tensor->shape[d]);
    return FXC_OK;
}

FxcStatus fxc_tensor_check_shape(const FxcTensor *tensor, FxcRole role, const FxcTensorInfo *info, const int64_t *shape,
                                 FxcError *error)
{
    TRY(fxc_tensor_check_type(tensor, role, info, error));
    for (int32_t d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] != shape[d])
            return REFUSE("size mismatch at dimension %d: expected %" PRId64 ", got %" PRId64, d, shape[d],
                          tensor->shape[d]);
    return FXC_OK;
}

static bool is_empty(const FxcTensor *tensor)
{
    for (int32_t d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] == 0)
            return true;
    return false;
}

FxcStatus fxc_tensor_check_order(const FxcTensor *tensor, const FxcTensorInfo *info, const int32_t *order,
                                 FxcError *error)
{
    FxcRole role = FXC_INPUT;
    uint64_t extent = 1;
    int64_t inner = 1;
    for (int32_t place = tensor->ndim - 1; tensor->strides && !is_empty(tensor) && place >= 0; place--) {
        bool is_loose = order[place] < 0;
        int32_t d = is_loose ? ~order[place] : order[place];
        int64_t stride = tensor->strides[d];
        if (tensor->shape[d] == 1 || (is_loose && !stride))
            continue;
        if (is_loose ? stride < inner : (uint64_t)stride != extent)
            return REFUSE("stride mismatch at dimension %d: expected %s%" PRIu64 ", got %" PRId64
                          "; the model's results depend on how this input lies in memory, so lay it out as the "
                          "example was",
                          d, is_loose ? "at least " : "", is_loose ? (uint64_t)inner : extent, stride);
        inner = stride;
        extent = (uint64_t)stride * (uint64_t)tensor->shape[d];
    }
    return FXC_OK;
}

/* False if the elements do not fit in the address space. */
static bool locate_elements(const FxcTensor *tensor, Footprint *footprint)
{
    int64_t element_bytes = tensor->dtype.bits / 8, bytes = element_bytes, lowest = 0, highest = element_bytes;
    for (int32_t d = tensor->ndim - 1; d >= 0; d--) {
        int64_t stride = bytes, reach;
        if (tensor->shape[d] == 1)
            continue;
        if (tensor->strides && __builtin_mul_overflow(tensor->strides[d], element_bytes, &stride))
            return false;
        footprint->dense &= stride == bytes;
        int64_t *end = stride < 0 ? &lowest : &highest;
        if (__builtin_mul_overflow(stride, tensor->shape[d] - 1, &reach) || __builtin_add_overflow(*end, reach, end) ||
            __builtin_mul_overflow(bytes, tensor->shape[d], &bytes))
            return false;
    }
    uintptr_t address = (uintptr_t)fxc_tensor_address(tensor);
    footprint->bytes = (size_t)bytes;
    return !__builtin_add_overflow(address, lowest, &footprint->begin) &&
           !__builtin_add_overflow(address, highest, &footprint->end);
}

/* Elements are apart for sure if each stride steps over all that the smaller ones reach. */
static bool may_overlap_itself(const FxcTensor *tensor)
{
    for (int32_t d = 0; d < tensor->ndim; d++) {
        if (tensor->shape[d] == 1)
            continue;
        int64_t stride = llabs(tensor->strides[d]), reach = 0;
        for (int32_t other = 0; other < tensor->ndim; other++)
            if (other != d && tensor->shape[other] > 1 && llabs(tensor->strides[other]) <= stride)
                reach += llabs(tensor->strides[other]) * (tensor->shape[other] - 1);
        if (stride <= reach)
            return true;
    }
    return false;
}

FxcStatus fxc_tensor_measure(const FxcTensor *tensor, FxcRole role, const FxcTensorInfo *info, FxcDevice device,
                             bool written, Footprint *footprint, FxcError *error)
{
    *footprint = (Footprint){.dense = true, .on_host = fxc_tensor_on_host(tensor)};
    FxcDevice given = tensor->device;
    if (!footprint->on_host) {
        if (given.device_type != FXC_DEVICE_CUDA && given.device_type != DEVICE_CUDA_MANAGED)
            return REFUSE("device mismatch: expected FXC_DEVICE_CPU or FXC_DEVICE_CUDA, got %d", given.device_type);
        if (device.device_type == FXC_DEVICE_CPU)
            return REFUSE("device mismatch: expected cpu, got cuda:%d", given.device_id);
        if (given.device_type == FXC_DEVICE_CUDA && given.device_id != device.device_id)
            return REFUSE("device mismatch: expected cuda:%d, got cuda:%d", device.device_id, given.device_id);
    }
    if (is_empty(tensor))
        return FXC_OK;
    if (!tensor->data)
        return FAIL(error, FXC_ERROR_USAGE, "%s '%s': its data is NULL", fxc_role_name(role), info->name);
    if (!locate_elements(tensor, footprint))
        return REFUSE("%s", "its sizes and strides reach outside the address space");
    if (!footprint->dense && written && may_overlap_itself(tensor))
        return REFUSE("%s", "it is written, so its strides must keep its elements apart");
    return FXC_OK;
}

static inline void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                                 size_t bytes)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, bytes);
}

/* The cases give memcpy a constant size. */
static void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count, size_t bytes)
{
    if (to_step == from_step)
        memcpy(to, from, (size_t)count * bytes);
    else if (bytes == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (bytes == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, bytes);
}

/* Returns the end of what it used of `packed`. */
static char *transfer(const FxcTensor *tensor, int32_t dimension, char *strided, char *packed, bool packing)
{
    int64_t bytes = tensor->dtype.bits / 8, count = tensor->shape[dimension];
    int64_t step = count > 1 ? tensor->strides[dimension] * bytes : 0;
    if (dimension < tensor->ndim - 1) {
        for (int64_t i = 0; i < count; i++)
            packed = transfer(tensor, dimension + 1, strided + i * step, packed, packing);
        return packed;
    }
    if (packing)
        copy_row(packed, bytes, strided, step, count, (size_t)bytes);
    else
        copy_row(strided, step, packed, bytes, count, (size_t)bytes);
    return packed + count * bytes;
}

void fxc_tensor_pack(const FxcTensor *tensor, char *packed)
{
    transfer(tensor, 0, fxc_tensor_address(tensor), packed, true);
}

void fxc_tensor_unpack(const FxcTensor *tensor, char *packed)
{
    transfer(tensor, 0, fxc_tensor_address(tensor), packed, false);
}
