/* Where an instance's random numbers start. The kernels advance the position, which is state like any other. */
#include "instance.h"

#include <errno.h>

#include "host.h"

/* Neighbouring seeds must start far apart in the one stream. */
static uint64_t position_of(uint64_t seed)
{
    return seed * UINT64_C(0xd1342543de82ef95);
}

static FxcStatus read_seed(Generator *generator, FxcError *error)
{
    const char *setting = getenv("FXC_SEED");
    if (!setting || !*setting)
        return FXC_OK;
    errno = 0;
    generator->seed = strtoull(setting, NULL, 10);
    generator->seeded = true;
    if (errno || setting[strspn(setting, "0123456789")])
        return FAIL(error, FXC_ERROR_USAGE, "FXC_SEED must be a whole number from 0 to %" PRIu64 ", not '%s'",
                    UINT64_MAX, setting);
    return FXC_OK;
}

FxcStatus fxc_generator_create(FxcInstance *instance, FxcError *error)
{
    Generator *generator = &instance->generator;
    for (int32_t k = 0; k < instance->model->library->entry_count; k++) {
        const Entry *entry = &instance->entries[k];
        for (int32_t i = 0; i < entry->plan->tensor_counts[FXC_STATE]; i++) {
            const Port *port = &entry->ports[FXC_STATE][i];
            if (!strcmp(port->info->name, PLAN_GENERATOR))
                *generator = (Generator){port->state, entry->plan, i};
        }
    }
    return read_seed(generator, error);
}

const void *fxc_generator_restart(Generator *generator)
{
    generator->start = generator->seeded ? position_of(generator->seed) : fxc_host_entropy();
    generator->from_entropy = !generator->seeded;
    generator->generation = fxc_host_generation();
    return &generator->start;
}

void fxc_generator_follow_fork(FxcInstance *instance)
{
    Generator *generator = &instance->generator;
    if (generator->from_entropy && generator->generation != fxc_host_generation() && !instance->model->cuda)
        memcpy(generator->state->block->address, fxc_generator_restart(generator), sizeof generator->start);
}

FxcStatus fxc_seed(FxcInstance *instance, uint64_t seed, FxcError *error)
{
    TRY(fxc_instance_admit(instance, error));
    Generator *generator = &instance->generator;
    if (!generator->state)
        return FXC_OK;
    uint64_t position = position_of(seed);
    FxcTensor source = {&position, {FXC_DEVICE_CPU}, 0, {FXC_TYPE_INT, 64, 1}};
    TRY(fxc_set_state(generator->user, instance, generator->index, &source, error));
    generator->seed = seed;
    generator->seeded = true;
    return FXC_OK;
}
