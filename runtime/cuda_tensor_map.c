/* Tensor maps, through which TMA reads a kernel's operands. */
#include "cuda_driver.h"

enum {
    LAST_FAULTY_DRIVER = 13010,
    SMALL_TENSOR_BYTES = 128 * 1024,
    LARGE_TENSOR_BIT = 21, /* in a map's second word */
};

FxcStatus fxc_cuda_encode_map(const Cuda *cuda, const CudaLaunch *launch, const int64_t *words, TensorMap *map,
                              FxcError *error)
{
    PlanTensorMap tensor;
    memcpy(&tensor, words, sizeof tensor);
    uint64_t sizes[PLAN_MAP_RANK] = {0}, strides[PLAN_MAP_RANK] = {0}, span = (uint64_t)tensor.strides[0];
    uint32_t box[PLAN_MAP_RANK] = {0}, steps[PLAN_MAP_RANK] = {0};
    for (int d = 0; d < tensor.rank; d++) {
        sizes[d] = (uint64_t)tensor.sizes[d];
        strides[d] = (uint64_t)tensor.strides[d];
        box[d] = (uint32_t)tensor.box[d];
        steps[d] = 1;
        span += (sizes[d] - 1) * strides[d];
    }
    void *address = (void *)launch->arguments[tensor.address]; /* NOLINT(performance-no-int-to-ptr) */
    TRY(CALL(cuTensorMapEncodeTiled, map, (int)tensor.type, (uint32_t)tensor.rank, address, sizes, strides + 1, box,
             steps, 0, MAP_SWIZZLE_128_BYTES, MAP_PROMOTE_128_BYTES, 0));
    /* CUTLASS 4.3 makes this correction to what those drivers encode. */
    if (cuda->driver_version <= LAST_FAULTY_DRIVER && span < SMALL_TENSOR_BYTES)
        map->words[1] &= ~(UINT64_C(1) << LARGE_TENSOR_BIT);
    return FXC_OK;
}
