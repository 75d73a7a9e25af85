/* Chosen from the hardware's documented sizes, the simulator's counts and ptxas's reports; none comes from a timing.
 * Outside `wgmma`, no shape needs more than the 99 KB of shared memory that every supported card has. */
#include "codegen/cuda/parameters.h"

const CudaParameters built_in_cuda_parameters = {
    .multiprocessors = 108,
    .blocks_wanted = 432,

    .threads = 256,
    .loads_per_trip = 4,
    .unrolled_cost = 1280,

    .resident_elements = 32,
    .resident_threads = 512,
    .resident_length = 512,
    .sharing_rows = 32,
    .split_trips = 16,
    .part_trips = 2,
    .summed_trips = 64,

    .transpose_side = 32,
    .scatter_owners = 64,

    .spare_registers = 104,
    .grouped_rows = 8,
    .split_depth = 1024,
    .part_depth = 256,
    .part_keys = 256,

    /* M, N, K, warps along the rows, warps along the columns, stages */
    .tensor_cores =
        {
            .operand_cost = 64,
            .products =
                {
                    {128, 128, 32, 2, 2, 4},
                    {128, 64, 32, 2, 2, 4},
                    {64, 128, 32, 2, 2, 4},
                    {64, 64, 64, 2, 2, 3},
                    {64, 64, 32, 2, 2, 3},
                    {128, 32, 32, 4, 1, 4},
                    {64, 16, 64, 4, 1, 4},
                    {32, 64, 64, 2, 2, 4},
                    {32, 32, 64, 2, 2, 4},
                    {16, 64, 64, 1, 4, 6},
                    {16, 32, 128, 1, 2, 4},
                },
            .few_rows = {16, 256, 64, 1, 8, 2},
            .attentions =
                {
                    {128, 64, 64, 4, 1, 2},
                    {64, 64, 128, 4, 1, 2},
                    {64, 32, 256, 4, 1, 2},
                    {16, 32, 256, 1, 1, 2},
                },
        },
    .multiply_adds =
        {
            .operand_cost = 16,
            .products =
                {
                    {128, 64, 16, 4, 1, 3},
                    {64, 64, 16, 2, 2, 3},
                    {64, 16, 32, 4, 1, 3},
                    {32, 32, 32, 2, 2, 3},
                    {16, 64, 32, 1, 4, 4},
                    {8, 32, 64, 1, 4, 4},
                },
            .few_rows = {16, 256, 32, 1, 8, 2},
            .attentions =
                {
                    {64, 32, 64, 4, 1, 2},
                    {32, 32, 128, 4, 1, 2},
                    {16, 16, 256, 4, 1, 2},
                    {4, 16, 256, 1, 1, 2},
                },
        },
    .wgmma =
        {
            .operand_cost = 64,
            .products =
                {
                    {128, 256, 64, 8, 1, 4},
                    {128, 224, 64, 8, 1, 4},
                    {128, 192, 64, 8, 1, 4},
                    {128, 160, 64, 8, 1, 5},
                    {128, 128, 64, 8, 1, 6},
                    {128, 112, 64, 8, 1, 6},
                    {128, 96, 64, 8, 1, 6},
                    {128, 64, 64, 8, 1, 8},
                    {128, 32, 64, 8, 1, 8},
                    {64, 128, 64, 4, 1, 8},
                    {64, 64, 64, 4, 1, 8},
                },
            .attentions =
                {
                    {128, 128, 64, 8, 1, 4},
                    {128, 128, 128, 8, 1, 2},
                    {128, 64, 256, 8, 1, 2},
                },
        },
};
