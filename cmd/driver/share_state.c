#include "cmd/driver/share_state.h"

#include <string.h>

#include "ir/source/weight_values.h"
#include "lib/base/quoting.h"

/* One tensor, which names lead to. Two become one when some model ties a name of each. */
typedef struct Tensor {
    struct Tensor *merged_into;
    bool has_name;
    const Sharer *writer;        /* the first; NULL if no graph writes it */
    const SourceWeight *written; /* as that one has it */
    const Sharer *user;          /* the latest whose graph was found to have it, */
    const SourceWeight *used_as; /* as this weight */
} Tensor;

typedef struct {
    Arena *arena;
    Map by_key, by_weight;
} Tensors;

static Tensor *root_of(Tensor *tensor)
{
    while (tensor && tensor->merged_into)
        tensor = tensor->merged_into;
    return tensor;
}

/* NULL for a weight that is no model's own, such as the random generator or one in an op's body. */
static Tensor *tensor_of(const Tensors *tensors, const SourceWeight *weight)
{
    return root_of(map_find(&tensors->by_weight, &weight, sizeof weight));
}

/* Export numbers the tensors that are no module's attribute from 0 in each model, so their keys mean nothing to
 * another. */
static bool has_name(const SourceWeight *weight)
{
    const char *dot = strrchr(weight->key, '.');
    return !after_prefix(dot ? dot + 1 : weight->key, "lifted_tensor_");
}

static void add_weights(Tensors *tensors, const SourceModel *model)
{
    Arena *arena = tensors->arena;
    Map ties = {0};
    FOR_EACH (weight, model->weights) {
        void **own = map_slot(arena, &tensors->by_weight, &weight, sizeof weight);
        void **named = has_name(weight) ? map_slot_string(arena, &tensors->by_key, weight->key) : own;
        Tensor *tensor = *own = *named = *named ? root_of(*named) : NEW(arena, Tensor);
        tensor->has_name |= has_name(weight);
        void **tied = weight_bytes(weight) ? weight_tie_slot(arena, &ties, weight) : own;
        Tensor *first = *tied = *tied ? root_of(*tied) : tensor;
        if (first != tensor)
            tensor->merged_into = first;
        first->has_name |= tensor->has_name;
    }
}

static Tensors find_tensors(Arena *arena, const Sharer *sharers, int count)
{
    Tensors tensors = {arena};
    for (int i = 0; i < count; i++)
        add_weights(&tensors, sharers[i].model);
    for (const Sharer *sharer = sharers; sharer < sharers + count; sharer++)
        FOR_EACH (weight, sharer->graph->weights) {
            Tensor *tensor = weight->update ? tensor_of(&tensors, weight->source) : NULL;
            if (tensor && !tensor->writer) {
                tensor->writer = sharer;
                tensor->written = weight->source;
            }
        }
    return tensors;
}

static bool check_agreement(Arena *arena, const Tensor *tensor, const Sharer *sharer, const SourceWeight *weight,
                            Diagnostics *diagnostics)
{
    const SourceWeight *written = tensor->written;
    const char *writer = tensor->writer->model->name, *name = sharer->model->name;
    Location where = {sharer->model->path};
    if (!tensor->has_name) {
        refuse(diagnostics, where, "cannot share the state '%s': export made up that name for the model '%s' alone",
               weight->key, name);
        explain(diagnostics, "hint: register the tensor as a buffer, with persistent=False");
        return false;
    }
    if (tensor->user == sharer)
        return refuse(diagnostics, where,
                      "cannot share the state '%s': the model '%s' keeps it apart from '%s', and another ties the two",
                      weight->key, name, tensor->used_as->key);
    if (!weights_have_one_type(written, weight))
        return refuse(diagnostics, where, "cannot share the state '%s': it is %s in the model '%s', and %s in '%s'",
                      weight->key, type_string(arena, written->dtype, written->shape), writer,
                      type_string(arena, weight->dtype, weight->shape), name);
    if (written == weight || weights_are_equal(written, weight))
        return true;
    refuse(diagnostics, where,
           "cannot share the state '%s': it starts with other values in the model '%s' than in '%s'", weight->key, name,
           writer);
    explain(diagnostics, "hint: do not run the module between the exports; if these are different tensors, rename one");
    return false;
}

/* A view of part of the state has its own name and memory, and would not see the writes. */
static bool check_overlaps(const Tensors *tensors, const Sharer *sharer, Diagnostics *diagnostics)
{
    FOR_EACH (state, sharer->model->weights) {
        const Tensor *tensor = tensor_of(tensors, state);
        for (int k = 0; tensor->writer && k < sharer->graph->weights.count; k++) {
            const SourceWeight *other = sharer->graph->weights.items[k].source;
            if (!weights_overlap(state, other) || tensor_of(tensors, other) == tensor)
                continue;
            refuse(diagnostics, (Location){sharer->model->path},
                   "cannot share the state '%s': the model '%s' uses part of its memory as '%s'", state->key,
                   sharer->model->name, other->key);
            explain(diagnostics, "hint: take that view inside forward");
            return false;
        }
    }
    return true;
}

bool share_state(Arena *arena, Sharer *sharers, int count, Diagnostics *diagnostics)
{
    Tensors tensors = find_tensors(arena, sharers, count);
    for (Sharer *sharer = sharers; sharer < sharers + count; sharer++) {
        FOR_EACH (weight, sharer->graph->weights) {
            Tensor *tensor = tensor_of(&tensors, weight->source);
            if (!tensor && weight->source->is_made_up) {
                refuse(diagnostics, (Location){sharer->model->path},
                       "cannot share the state '%s' of the model '%s', which stands for buffers that overlap",
                       weight->source->key, sharer->model->name);
                explain(diagnostics, "hint: also register the tensor that they are views of");
                return false;
            }
            if (!tensor || !tensor->writer)
                continue;
            if (!check_agreement(arena, tensor, sharer, weight->source, diagnostics))
                return false;
            tensor->user = sharer;
            tensor->used_as = weight->source;
            weight->shared = tensor;
            weight->update = weight->update ? weight->update : weight->value;
        }
        if (!check_overlaps(&tensors, sharer, diagnostics))
            return false;
    }
    return true;
}

void note_unshared_state(Arena *arena, Sharer *sharers, int count)
{
    Tensors tensors = find_tensors(arena, sharers, count);
    for (const Sharer *sharer = sharers; sharer < sharers + count; sharer++)
        FOR_EACH (weight, sharer->graph->weights) {
            const Tensor *tensor = tensor_of(&tensors, weight->source);
            if (!tensor || !tensor->writer || tensor->writer == sharer)
                continue;
            print_plainly(stderr,
                          "%s: note: the model '%s' will not see what '%s' writes to '%s'; give --share-state, or "
                          "--share-state=0 if that is meant\n",
                          sharer->model->path, sharer->model->name, tensor->writer->model->name, weight->source->key);
            return;
        }
}
