/* Gives each weight its values: a tensor of its own name or of one that is tied to it, or else what was compiled. */
#include "weights.h"

#include <sys/mman.h>

/* Of all the names that are tied, at the place of their `tie`. */
typedef struct {
    const char *data;
    const PlanWeight *giver;
    bool is_read;
} Tied;

static FxcStatus map_zeros(Weights *weights, const PlanLibrary *library, FxcError *error)
{
    size_t largest = 0;
    for (int32_t i = 0; i < library->weight_count; i++) {
        bool is_zeros = weights->found[i].is_zeros || library->weights[i].kept == PLAN_KEPT_AS_ZEROS;
        size_t bytes = is_zeros ? fxc_weight_bytes(library, &library->weights[i]) + 1 : 0;
        largest = bytes > largest ? bytes : largest;
    }
    void *zeros = largest ? mmap(NULL, largest, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    if (zeros == MAP_FAILED)
        return OUT_OF_MEMORY(error);
    weights->zeros = zeros;
    weights->zeros_bytes = largest;
    return FXC_OK;
}

/* A tensor that is in a file counts, whatever the metadata says of it. */
static const char *given(const Weights *weights, const PlanLibrary *library, const Found *found)
{
    if (found->data)
        return found->data;
    if (found->is_zeros)
        return weights->zeros;
    return found->equal ? weights->found[found->equal - library->weights].common : NULL;
}

static FxcStatus gather(const Weights *weights, const PlanLibrary *library, Tied *ties, FxcError *error)
{
    for (int32_t i = 0; i < library->weight_count; i++)
        ties[library->weights[i].tie].is_read |= library->weights[i].owner == i;
    for (int32_t i = 0; i < library->weight_count; i++) {
        const PlanWeight *weight = &library->weights[i];
        const char *data = given(weights, library, &weights->found[i]);
        Tied *tied = &ties[weight->tie];
        if (!data || !tied->is_read || data == tied->data)
            continue;
        if (!tied->data) {
            *tied = (Tied){data, weight, true};
            continue;
        }
        size_t bytes = fxc_weight_bytes(library, weight);
        if (memcmp(tied->data, data, bytes) != 0)
            return REFUSE(FOREIGN "it ties '%s' to another weight, '%s', and the two differ here",
                          library->weight_names + weight->name, library->weight_names + tied->giver->name);
        fxc_weights_drop(weights, data, bytes);
    }
    return FXC_OK;
}

static FxcStatus take_compiled(const Weights *weights, const PlanLibrary *library, const PlanWeight *weight,
                               const char **data, FxcError *error)
{
    const char *name = library->weight_names + weight->name;
    if (weight->kept == PLAN_NONE)
        return REFUSE(FOREIGN "'%s' is missing", name);
    if (weight->kept == PLAN_TOO_LARGE_TO_KEEP)
        return REFUSE("the constant '%s' is missing, and a library with external weights keeps only %d MiB of "
                      "constants: copy it from %s, or embed the weights",
                      name, PLAN_MOST_KEPT_BYTES >> 20, library->weights_file);
    const char *start = library->constants ? library->constants : weights->embedded.bytes;
    *data = weight->kept == PLAN_KEPT_AS_ZEROS ? weights->zeros : start + weight->kept;
    return FXC_OK;
}

FxcStatus fxc_weights_resolve(Weights *weights, const PlanLibrary *library, FxcError *error)
{
    TRY(map_zeros(weights, library, error));
    Tied *ties = ALLOCATE(Tied, library->weight_count);
    if (!ties)
        return OUT_OF_MEMORY(error);
    FxcStatus status = gather(weights, library, ties, error);
    for (int32_t i = 0; status == FXC_OK && i < library->weight_count; i++) {
        const PlanWeight *weight = &library->weights[i];
        if (weight->owner != i)
            continue;
        weights->data[i] = ties[weight->tie].data;
        if (!weights->data[i])
            status = take_compiled(weights, library, weight, &weights->data[i], error);
    }
    free(ties);
    return status;
}
