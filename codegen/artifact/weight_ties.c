/* What a library must know to take a state_dict: the names in it that no graph reads, which names are one tensor, and
 * which weights are constants that it lacks. */
#include "codegen/artifact/artifact.h"
#include "ir/source/weight_values.h"
#include "lib/base/quoting.h"

typedef struct {
    Package *package;
    const Map *taken;
    Map places;    /* by name */
    Map ties;      /* the place of one weight over each piece of memory */
    Map quantized; /* the ties of what --quantize replaced */
} Tier;

static int *boxed(Arena *arena, int place)
{
    return COPY_ARRAY(arena, int, &place, 1);
}

/* A union-find over `tie`. */
static int root_of(NamedWeight *weights, int place)
{
    while (weights[place].tie != place)
        place = weights[place].tie = weights[weights[place].tie].tie;
    return place;
}

static void begin_weight(Tier *tier, int place)
{
    Arena *arena = tier->package->arena;
    NamedWeight *weight = &tier->package->weights.sorted.items[place];
    weight->tie = place;
    weight->is_constant = true;
    *map_slot_string(arena, &tier->places, weight->name) = boxed(arena, place);
    if (weight->source->quantization)
        *weight_tie_slot(arena, &tier->quantized, weight->source->quantization->original) = tier;
}

/* The weight at `place` is `source` in one of the entry points. */
static void tie(Tier *tier, int place, const SourceWeight *source)
{
    NamedWeight *weights = tier->package->weights.sorted.items;
    int **other = (int **)weight_tie_slot(tier->package->arena, &tier->ties, source);
    if (!*other)
        *other = boxed(tier->package->arena, place);
    int root = root_of(weights, place), joined = root_of(weights, **other);
    weights[joined].is_constant &= weights[root].is_constant && source->is_constant;
    weights[root].tie = joined;
}

/* A name that is not listed gets a file refused. That is right for the floats behind codes, which would go unread. */
static void add_declared(Tier *tier, const SourceWeight *source)
{
    Package *package = tier->package;
    const char *name = as_utf8(package->arena, source->key ? source->key : source->name);
    if (*weight_tie_slot(package->arena, &tier->quantized, source) || after_prefix(name, PLAN_COMMON_PREFIX))
        return;
    if (!map_find_string(&tier->places, name) && !map_find_string(tier->taken, name)) {
        begin_weight(tier, weights_add(package, name, source) - 1);
        LAST(package->weights.sorted).is_spare = true;
    }
    const int *place = map_find_string(&tier->places, name);
    const SourceWeight *listed = place ? package->weights.sorted.items[*place].source : NULL;
    if (listed && (listed == source || weights_are_equal(listed, source)))
        tie(tier, *place, source);
}

void weights_tie(Package *package, const Map *taken)
{
    Tier tier = {package, taken};
    WeightsFile *file = &package->weights;
    for (int place = 0; place < file->sorted.count; place++)
        begin_weight(&tier, place);
    FOR_EACH (entry, package->entries) {
        for (int k = 0; k < entry->graph->weights.count; k++)
            tie(&tier, entry->weight_index[k], entry->graph->weights.items[k].source);
        for (int k = 0; k < entry->given->weight_count; k++)
            add_declared(&tier, &entry->given->weights[k]);
    }
    for (int place = 0; place < file->sorted.count; place++) {
        NamedWeight *weight = &file->sorted.items[place];
        weight->tie = root_of(file->sorted.items, place);
        weight->is_constant = file->sorted.items[weight->tie].is_constant;
    }
}
