#include "codegen/cuda/tuning.h"

#include "lib/base/list.h"

/* The same number of blocks for each multiprocessor as before. */
static void set_multiprocessors(CudaParameters *parameters, int count)
{
    parameters->blocks_wanted = parameters->blocks_wanted / parameters->multiprocessors * count;
    parameters->multiprocessors = count;
}

static void set_blocks_per_multiprocessor(CudaParameters *parameters, int count)
{
    parameters->blocks_wanted = count * parameters->multiprocessors;
}

static void set_product_stages(CudaParameters *parameters, int count)
{
    for (int i = 0; i < MOST_TILE_SHAPES; i++) {
        parameters->tensor_cores.products[i].stages = parameters->multiply_adds.products[i].stages = count;
        parameters->wgmma.products[i].stages = count;
    }
}

static void set_tensor_core_operand_cost(CudaParameters *parameters, int cost)
{
    parameters->tensor_cores.operand_cost = parameters->wgmma.operand_cost = cost;
}

typedef struct {
    const char *name;
    int choices[MOST_CHOICES + 1];
    size_t offset; /* of the one member of CudaParameters that it sets, unless it has a function */
    void (*set)(CudaParameters *parameters, int value);
} Tunable;

#define MEMBER(member) offsetof(CudaParameters, member)

static const Tunable tunables[] = {
    {"multiprocessors", {0}, .set = set_multiprocessors},
    {"tensor_core_operand_cost", {8, 24, 64, 256, 1024}, .set = set_tensor_core_operand_cost},
    {"multiply_add_operand_cost", {2, 16, 128}, MEMBER(multiply_adds.operand_cost)},
    {"product_stages", {2, 3, 4, 5}, .set = set_product_stages},
    {"grouped_rows", {1, 4, 8, 16}, MEMBER(grouped_rows)},
    {"split_depth", {256, 1024, 4096, 16384}, MEMBER(split_depth)},
    {"part_depth", {128, 256, 512}, MEMBER(part_depth)},
    {"part_keys", {128, 256, 512, 1024}, MEMBER(part_keys)},
    {"blocks_per_multiprocessor", {2, 4, 8}, .set = set_blocks_per_multiprocessor},
    {"threads", {128, 256, 512}, MEMBER(threads)},
    {"loads_per_trip", {2, 4, 8}, MEMBER(loads_per_trip)},
    {"resident_elements", {16, 32, 64}, MEMBER(resident_elements)},
    {"sharing_rows", {4, 8, 16, 32}, MEMBER(sharing_rows)},
};
_Static_assert(COUNT_OF(tunables) == TUNABLE_COUNT, "a tuning has a value for each row");

const char *tunable_name(int tunable)
{
    return tunables[tunable].name;
}

const int *tunable_choices(int tunable)
{
    return tunables[tunable].choices;
}

bool tunable_allows(int tunable, int64_t value)
{
    for (const int *choice = tunables[tunable].choices; *choice; choice++)
        if (*choice == value)
            return true;
    return tunable == TUNABLE_MULTIPROCESSORS && value >= 1 && value <= MOST_MULTIPROCESSORS;
}

CudaParameters tuned_parameters(const Target *target, const Tuning *tuning)
{
    enum { H100_MULTIPROCESSORS = 132 };
    CudaParameters parameters = built_in_cuda_parameters;
    if (target->has_wgmma)
        set_multiprocessors(&parameters, H100_MULTIPROCESSORS);
    for (int i = 0; tuning && i < TUNABLE_COUNT; i++) {
        int value = tuning->values[i];
        if (value && tunables[i].set)
            tunables[i].set(&parameters, value);
        else if (value)
            *(int *)((char *)&parameters + tunables[i].offset) = value;
    }
    return parameters;
}
