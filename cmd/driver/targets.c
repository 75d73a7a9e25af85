#include "cmd/driver/targets.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/cpu/backend.h"
#include "codegen/cuda/backend.h"
#include "lib/base/words.h"

static int by_preference(const void *left, const void *right)
{
    const Target *a = *(const Target *const *)left, *b = *(const Target *const *)right;
    if (a->backend != b->backend)
        return a->backend == &cuda_backend ? -1 : 1;
    return a->rank != b->rank ? b->rank - a->rank : b->has_wgmma - a->has_wgmma;
}

static void add_once(Arena *arena, TargetList *targets, const Target *target)
{
    FOR_EACH (chosen, *targets)
        if (!strcmp((*chosen)->name, target->name))
            return;
    PUSH(arena, *targets, target);
}

/* Names are checked even for a device that is not wanted, so that a mistake does not lie hidden. */
static bool add_targets(Arena *arena, TargetList *targets,
                        const Target *(*find)(const char *name, Diagnostics *diagnostics), StringList names,
                        bool wanted, Diagnostics *diagnostics)
{
    const Target *first = NULL;
    FOR_EACH (name, names) {
        const Target *target = find(*name, diagnostics);
        if (!target)
            return false;
        first = first ? first : target;
        if (strcmp(first->triple, target->triple) != 0)
            return refuse_usage(diagnostics, "'%s' and '%s' are different kinds of processor; build a library for each",
                                first->name, target->name);
        if (wanted)
            add_once(arena, targets, target);
    }
    return true;
}

static StringList cpu_levels(Arena *arena, StringList names, bool with_dots)
{
    StringList levels = {0};
    FOR_EACH (name, names) {
        bool portable = !strcmp(*name, "portable");
        for (int k = 0; portable ? portable_levels[k] != NULL : k < 1; k++)
            PUSH(arena, levels, portable ? portable_levels[k] : *name);
        for (int k = 0; portable && with_dots && dot_levels[k]; k++)
            PUSH(arena, levels, dot_levels[k]);
    }
    return levels;
}

const Target *foreign_level(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    StringList levels = cpu_levels(arena, options->cpus, false);
    const Target *target = levels.count ? cpu_target(levels.items[0], diagnostics) : NULL;
    return target && target_is_foreign(target) ? target : NULL;
}

bool choose_targets(Arena *arena, const Options *options, bool with_dots, TargetList *targets, Diagnostics *diagnostics)
{
    *targets = (TargetList){0};
    bool only_ptx = !strcmp(options->emit, "ptx");
    bool cuda = words_contain(options->targets, "cuda"), cpu = words_contain(options->targets, "cpu") && !only_ptx;
    if (!add_targets(arena, targets, cuda_target, options->architectures, cuda, diagnostics) ||
        !add_targets(arena, targets, with_dots ? cpu_target_with_dots : cpu_target,
                     cpu_levels(arena, options->cpus, with_dots), cpu, diagnostics))
        return false;
    const Target *foreign = foreign_level(arena, options, diagnostics);
    if (foreign && options->command != COMMAND_COMPILE && options->command != COMMAND_EXPLAIN)
        return refuse_usage(diagnostics, "'%s' is not this machine's architecture, and 'fxc %s' runs what it compiles",
                            foreign->name, command_table[options->command].name);
    if (only_ptx && !cuda)
        return refuse_usage(diagnostics, "--emit ptx needs cuda in --target");
    if (only_ptx && targets->count > 1)
        return refuse_usage(diagnostics, "--emit ptx writes one module, so it takes one --arch");
    /* No later card runs such a variant. */
    for (int k = 0; k < targets->count && !only_ptx; k++)
        if (targets->items[k]->has_wgmma)
            add_once(arena, targets, portable_cuda_target);
    qsort((void *)targets->items, (size_t)targets->count, sizeof(const Target *), by_preference);
    return true;
}
