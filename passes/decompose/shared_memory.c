/* State that shares elements with other weights. All of them become views of one tensor, their host: a weight that
 * holds the others, or else one that is made up for their span of memory. */
#include <string.h>

#include "ir/source/weight_values.h"
#include "passes/decompose/decomposer.h"

typedef LIST(const SourceWeight *) WeightList;

typedef struct {
    const SourceWeight *weight;
    int64_t offset; /* of the guest's first element, from the host's */
} Host;

/* Whether it has neither gaps nor repeats. `order` gets its dimensions from the outermost in. */
static bool is_dense(Builder *b, const SourceWeight *weight, int *order)
{
    Sym strides[MAXIMUM_RANK];
    for (int d = 0; d < weight->shape.rank; d++)
        strides[d] = ir_size(b, weight->strides[d]);
    return shape_dense_order(weight->shape, strides, order);
}

static WeightList sharing_with(Builder *b, const SourceWeight *state, WeightList used)
{
    bool *taken = NEW_ARRAY(b->arena, bool, used.count);
    WeightList group = {0};
    PUSH(b->arena, group, state);
    for (int next = 0; next < group.count; next++) {
        for (int k = 0; k < used.count; k++) {
            if (!taken[k] && used.items[k] != state && weights_overlap(group.items[next], used.items[k])) {
                taken[k] = true;
                PUSH(b->arena, group, used.items[k]);
            }
        }
    }
    return group;
}

/* What lies between their elements belongs to whatever they were cut from, so it becomes zeros. */
static const SourceWeight *made_up_host(Builder *b, WeightList group, uintptr_t start, uintptr_t end)
{
    static const int64_t stride = 1;
    const SourceWeight *first = group.items[0];
    int width = dtype_bytes(first->dtype);
    Sym length = ir_size(b, (int64_t)(end - start) / width);
    unsigned char *data = NEW_ARRAY(b->arena, unsigned char, end - start);
    SourceWeight host = {.dtype = first->dtype,
                         .shape = ir_shape(b, &length, 1),
                         .strides = &stride,
                         .data = data,
                         .location = first->location,
                         .is_constant = true,
                         .is_made_up = true};
    FOR_EACH (guest, group) {
        weight_copy_in_place(*guest, data + ((uintptr_t)(*guest)->data - start));
        host.is_constant &= (*guest)->is_constant;
        if ((uintptr_t)(*guest)->data == start && !host.key) {
            host.name = host.key = arena_format(b->arena, "%s.storage", (*guest)->key);
            host.storage_offset = (*guest)->storage_offset;
        }
    }
    return COPY_ARRAY(b->arena, SourceWeight, &host, 1);
}

static bool choose_host(Decomposer *decomposer, WeightList group, Map *hosts)
{
    Builder *b = decomposer->b;
    const SourceWeight *state = group.items[0], *host = NULL;
    uintptr_t start = UINTPTR_MAX, end = 0, width = (uintptr_t)dtype_bytes(state->dtype);
    FOR_EACH (guest, group) {
        uintptr_t first = (uintptr_t)(*guest)->data;
        if ((uintptr_t)dtype_bytes((*guest)->dtype) != width || (first - (uintptr_t)state->data) % width ||
            dtype_is_complex((*guest)->dtype) != dtype_is_complex(state->dtype)) {
            refuse(b->diagnostics, state->location,
                   "the graph writes '%s', which shares memory with '%s' in elements of another size", state->key,
                   (*guest)->key);
            explain(b->diagnostics, "hint: clone one of them before exporting");
            return false;
        }
        start = first < start ? first : start;
        end = weight_end(*guest) > end ? weight_end(*guest) : end;
    }
    int order[MAXIMUM_RANK];
    FOR_EACH (weight, decomposer->model->weights)
        if (!host && (uintptr_t)weight->data <= start && weight_end(weight) >= end && is_dense(b, weight, order) &&
            dtype_is_complex(weight->dtype) == dtype_is_complex(state->dtype) &&
            (uintptr_t)dtype_bytes(weight->dtype) == width && (start - (uintptr_t)weight->data) % width == 0)
            host = weight;
    uintptr_t origin = host ? (uintptr_t)host->data : start;
    host = host ? host : made_up_host(b, group, start, end);
    FOR_EACH (guest, group) {
        Host place = {host, (int64_t)(((uintptr_t)(*guest)->data - origin) / width)};
        *weight_tie_slot(b->arena, hosts, *guest) = COPY_ARRAY(b->arena, Host, &place, 1);
    }
    return true;
}

/* A weight that gets its old value back has no update, and may have left the graph. Others still see its writes. */
static void find_used_weights(const Decomposer *decomposer, WeightList *used, WeightList *written)
{
    Builder *b = decomposer->b;
    Map kept = {0};
    FOR_EACH (weight, b->graph->weights)
        *map_slot(b->arena, &kept, (const void *)&weight->source, sizeof(void *)) = weight;
    FOR_EACH (storage, decomposer->weight_storages) {
        if (!(*storage)->weight)
            continue;
        const GraphWeight *weight = map_find(&kept, (const void *)&(*storage)->weight, sizeof(void *));
        bool is_written = (*storage)->written_at || (weight && weight->update);
        if (is_written)
            PUSH(b->arena, *written, (*storage)->weight);
        if (is_written || weight)
            PUSH(b->arena, *used, (*storage)->weight);
    }
}

bool find_hosts(Decomposer *decomposer, Map *hosts)
{
    Builder *b = decomposer->b;
    WeightList used = {0}, written = {0};
    find_used_weights(decomposer, &used, &written);
    bool found = false;
    FOR_EACH (state, written) {
        if (found && *weight_tie_slot(b->arena, hosts, *state))
            continue;
        WeightList group = sharing_with(b, *state, used);
        if (group.count > 1 && !choose_host(decomposer, group, hosts))
            return false;
        found |= group.count > 1;
    }
    return found;
}

Tensor *weight_in_host(Decomposer *decomposer, const SourceWeight *weight, Map *tied)
{
    Builder *b = decomposer->b;
    const Host *host = decomposer->hosts.count ? *weight_tie_slot(b->arena, &decomposer->hosts, weight) : NULL;
    if (!host)
        return NULL;
    int order[MAXIMUM_RANK], rank = host->weight->shape.rank;
    REQUIRE(is_dense(b, host->weight, order));
    Sym indices[MAXIMUM_RANK], sizes[MAXIMUM_RANK], places[MAXIMUM_RANK], position = ir_size(b, host->offset);
    Sym at[MAXIMUM_RANK], *strides = NEW_ARRAY(b->arena, Sym, weight->shape.rank);
    shape_indices(weight->shape, indices);
    for (int d = 0; d < weight->shape.rank; d++) {
        strides[d] = ir_size(b, weight->strides[d]);
        position = sym_add(position, sym_multiply(indices[d], strides[d]));
    }
    for (int k = 0; k < rank; k++)
        sizes[k] = host->weight->shape.sizes[order[k]];
    sym_unflatten(position, sizes, rank, places);
    for (int k = 0; k < rank; k++)
        at[order[k]] = places[k];
    Tensor *view = tensor_alias(b, weight_tensor(decomposer, host->weight, tied));
    view->coordinates = storage_coordinates(b, view, at);
    view->dtype = weight->dtype;
    view->shape = weight->shape;
    view->strides = strides;
    view->overlaps = may_overlap(b, weight->shape, strides);
    return view;
}
