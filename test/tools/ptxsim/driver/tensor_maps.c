/* Tensor maps, with the rules that cuda.h gives for them. */
#include <inttypes.h>
#include <string.h>

#include "test/tools/ptxsim/driver/driver.h"
#include "test/tools/ptxsim/machine/tensor_map.h"

enum { GRANULE = 16, BOX_LIMIT = 256, STEP_LIMIT = 8, SWIZZLE_128 = 3, TYPE_TF32 = 11, TYPE_COUNT = 16 };

static int check_placement(const TensorMap *map, DevicePointer address)
{
    REQUIRE(driver.architecture >= 90, CUDA_ERROR_NOT_SUPPORTED, "sm_%d has no tensor maps", driver.architecture);
    REQUIRE_POINTER(map);
    REQUIRE(!((uintptr_t)map % TENSOR_MAP_ALIGNMENT), CUDA_ERROR_INVALID_VALUE, "the map is not aligned to 64 bytes");
    REQUIRE(address && !(address % GRANULE), CUDA_ERROR_INVALID_VALUE,
            "the address 0x%" PRIx64 " is null or not aligned to 16 bytes", address);
    return CUDA_SUCCESS;
}

static int encode_axis(TensorMap *map, unsigned axis, uint64_t size, uint64_t stride, uint32_t box, uint32_t step)
{
    REQUIRE(size && size <= 1ULL << 32, CUDA_ERROR_INVALID_VALUE, "axis %u: the size %" PRIu64 " is not 1 to 2^32",
            axis, size);
    REQUIRE(!axis || (!(stride % GRANULE) && stride < 1ULL << 40), CUDA_ERROR_INVALID_VALUE,
            "axis %u: the stride %" PRIu64 " is not a multiple of 16 below 2^40", axis, stride);
    REQUIRE(box && box <= BOX_LIMIT, CUDA_ERROR_INVALID_VALUE, "axis %u: the box's side %u is not 1 to 256", axis, box);
    REQUIRE(step && step <= STEP_LIMIT, CUDA_ERROR_INVALID_VALUE, "axis %u: the element stride %u is not 1 to 8", axis,
            step);
    step = axis ? step : 1;
    map->sizes[axis] = size;
    map->strides[axis] = stride;
    map->box[axis] = (uint16_t)((box + step - 1) / step);
    map->steps[axis] = (uint8_t)step;
    return CUDA_SUCCESS;
}

int cuTensorMapEncodeTiled(TensorMap *map, unsigned type, unsigned rank, DevicePointer address, const uint64_t *sizes,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, unsigned interleave,
                           unsigned swizzle, unsigned promotion, unsigned fill)
{
    /* The other types flush subnormals, or are packed. */
    static const uint8_t element_sizes[TYPE_COUNT] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, [TYPE_TF32] = 4};
    ENTER(NEEDS_CONTEXT);
    TRY(check_placement(map, address));
    REQUIRE(rank && rank <= MAX_RANK, CUDA_ERROR_INVALID_VALUE, "the rank %u is not 1 to 5", rank);
    REQUIRE(sizes && (strides || rank == 1) && box && steps, CUDA_ERROR_INVALID_VALUE, "an array is null");
    REQUIRE(type < TYPE_COUNT && interleave <= 2 && swizzle <= SWIZZLE_128 && promotion <= 3 && fill <= 1,
            CUDA_ERROR_INVALID_VALUE, "unknown type, interleave, swizzle, L2 promotion or fill");
    REQUIRE(element_sizes[type], CUDA_ERROR_NOT_SUPPORTED, "element type %u is not simulated", type);
    REQUIRE(!interleave && !fill, CUDA_ERROR_NOT_SUPPORTED, "interleaving and NaN fill are not simulated");
    TensorMap encoded = {address, .magic = TENSOR_MAP_MAGIC, .rank = (uint8_t)rank,
                         .swizzle_bytes = (uint8_t)(GRANULE << swizzle), .rounds_to_tf32 = type == TYPE_TF32};
    uint64_t box_bytes = element_sizes[type];
    for (unsigned axis = 0; axis < rank; axis++) {
        TRY(encode_axis(&encoded, axis, sizes[axis], axis ? strides[axis - 1] : element_sizes[type], box[axis],
                        steps[axis]));
        box_bytes *= encoded.box[axis];
    }
    uint32_t row_bytes = box[0] * element_sizes[type];
    REQUIRE(!(row_bytes % GRANULE), CUDA_ERROR_INVALID_VALUE, "the box's rows of %u bytes are not a multiple of 16",
            row_bytes);
    REQUIRE(!swizzle || row_bytes <= encoded.swizzle_bytes, CUDA_ERROR_INVALID_VALUE,
            "the box's rows of %u bytes exceed the swizzle's %u", row_bytes, encoded.swizzle_bytes);
    REQUIRE(!swizzle || row_bytes == encoded.swizzle_bytes, CUDA_ERROR_NOT_SUPPORTED,
            "rows of %u bytes under a swizzle of %u are not simulated", row_bytes, encoded.swizzle_bytes);
    REQUIRE(box_bytes <= shared_memory_limit(), CUDA_ERROR_INVALID_VALUE,
            "the box's %" PRIu64 " bytes exceed shared memory", box_bytes);
    memset(map, 0, TENSOR_MAP_BYTES);
    memcpy(map, &encoded, sizeof encoded);
    return CUDA_SUCCESS;
}

int cuTensorMapReplaceAddress(TensorMap *map, DevicePointer address)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_placement(map, address));
    REQUIRE(map->magic == TENSOR_MAP_MAGIC, CUDA_ERROR_INVALID_VALUE, "the map has not been encoded");
    map->address = address;
    return CUDA_SUCCESS;
}
