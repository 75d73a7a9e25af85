/* What the simulator keeps in the 128 opaque bytes of a CUtensorMap. */
#ifndef PTXSIM_TENSOR_MAP_H
#define PTXSIM_TENSOR_MAP_H

#include <stdbool.h>
#include <stdint.h>

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64, TENSOR_MAP_MAGIC = 0x70616d74, MAX_RANK = 5 };

/* Axis 0 is the innermost. */
typedef struct TensorMap {
    uint64_t address;
    uint64_t reserved; /* CUTLASS clears a bit here, for a fault of some drivers */
    uint64_t sizes[MAX_RANK], strides[MAX_RANK];
    uint32_t magic;
    uint16_t box[MAX_RANK]; /* in elements moved */
    uint8_t steps[MAX_RANK];
    uint8_t rank, swizzle_bytes;
    bool rounds_to_tf32;
} TensorMap;

_Static_assert(sizeof(TensorMap) <= TENSOR_MAP_BYTES, "a map must fit the driver's type");

#endif
