#include "ir/formats/weights/store.h"

#include <stdlib.h>
#include <string.h>

#include "ir/formats/weights/view.h"
#include "lib/base/map.h"

/* Weights whose bytes overlap share one. */
typedef struct {
    const SourceWeight **weights; /* by address */
    int count;
    uintptr_t start, end;
    DType dtype; /* u8 if theirs differ */
    int tensor;  /* its place in the file, or -1 */
} Storage;

static uintptr_t start_of(const SourceWeight *weight)
{
    return (uintptr_t)weight->data;
}

static uintptr_t end_of(const SourceWeight *weight)
{
    return start_of(weight) + (uintptr_t)(weight_span(weight) * dtype_bytes(weight->dtype));
}

static int compare_addresses(const void *left, const void *right)
{
    const SourceWeight *a = *(const SourceWeight *const *)left, *b = *(const SourceWeight *const *)right;
    return a->data == b->data ? (a > b) - (a < b) : start_of(a) < start_of(b) ? -1 : 1;
}

/* Each weight must lie a whole number of its elements from the start, which may move back for a wider type. */
static bool join(Storage *storage, const SourceWeight *weight, uintptr_t *widest)
{
    uintptr_t width = (uintptr_t)dtype_bytes(weight->dtype), offset = start_of(weight) - storage->start;
    if (start_of(weight) >= storage->end || offset % (width < *widest ? width : *widest))
        return false;
    storage->start -= (width - offset % width) % width;
    storage->end = end_of(weight) > storage->end ? end_of(weight) : storage->end;
    storage->dtype = weight->dtype == storage->dtype ? weight->dtype : DTYPE_U8;
    storage->count++;
    *widest = width > *widest ? width : *widest;
    return true;
}

static Storage **find_storages(Arena *arena, const SourceModel *model)
{
    int count = model->weights.count;
    const SourceWeight **sorted = NEW_ARRAY(arena, const SourceWeight *, count);
    for (int k = 0; k < count; k++)
        sorted[k] = &model->weights.items[k];
    qsort((void *)sorted, (size_t)count, sizeof *sorted, compare_addresses);

    Storage **storages = NEW_ARRAY(arena, Storage *, count), *current = NULL;
    uintptr_t widest = 1;
    for (int k = 0; k < count; k++) {
        const SourceWeight *weight = sorted[k];
        if (!current || !join(current, weight, &widest)) {
            current = NEW(arena, Storage);
            *current = (Storage){sorted + k, 1, start_of(weight), end_of(weight), weight->dtype, -1};
            widest = (uintptr_t)dtype_bytes(weight->dtype);
        }
        storages[weight - model->weights.items] = current;
    }
    return storages;
}

/* A weight's bytes as runs without a gap. In bytes, and with the smallest stride first. */
typedef struct {
    int rank;
    int64_t sizes[MAXIMUM_RANK], strides[MAXIMUM_RANK], length;
} Runs;

static Runs runs_of(const SourceWeight *weight)
{
    int64_t width = dtype_bytes(weight->dtype);
    Runs runs = {.length = width};
    bool taken[MAXIMUM_RANK] = {0};
    for (int k = 0; k < weight->shape.rank; k++) {
        int next = -1;
        for (int d = 0; d < weight->shape.rank; d++)
            if (!taken[d] && (next < 0 || weight->strides[d] < weight->strides[next]))
                next = d;
        taken[next] = true;
        int64_t size = weight->shape.sizes[next]->value, stride = weight->strides[next] * width;
        if (!size)
            return (Runs){0};
        if (size == 1 || stride <= runs.length) {
            runs.length += (size - 1) * stride;
        } else {
            runs.sizes[runs.rank] = size;
            runs.strides[runs.rank++] = stride;
        }
    }
    return runs;
}

static void copy_runs(const Runs *runs, int rank, const unsigned char *from, unsigned char *to)
{
    if (!rank)
        memcpy(to, from, (size_t)runs->length);
    for (int64_t k = 0; rank && k < runs->sizes[rank - 1]; k++)
        copy_runs(runs, rank - 1, from + k * runs->strides[rank - 1], to + k * runs->strides[rank - 1]);
}

/* What lies between the elements belongs to whatever the weight was cut from, so it becomes zeros. */
static const void *contents_of(Arena *arena, const Storage *storage)
{
    uintptr_t covered = storage->start;
    for (int k = 0; k < storage->count && start_of(storage->weights[k]) <= covered; k++)
        if (!runs_of(storage->weights[k]).rank && end_of(storage->weights[k]) > covered)
            covered = end_of(storage->weights[k]);
    if (covered == storage->end)
        return storage->weights[0]->data;
    unsigned char *bytes = NEW_ARRAY(arena, unsigned char, storage->end - storage->start);
    for (int k = 0; k < storage->count; k++) {
        const SourceWeight *weight = storage->weights[k];
        Runs runs = runs_of(weight);
        copy_runs(&runs, runs.rank, weight->data, bytes + (start_of(weight) - storage->start));
    }
    return bytes;
}

/* `exactly` also compares the strides of dimensions of size one, which steer the memory format of results. */
static bool is_row_major(const SourceWeight *weight, bool exactly)
{
    int64_t strides[MAXIMUM_RANK];
    weight_dense_strides(weight->shape, strides);
    for (int d = 0; d < weight->shape.rank; d++)
        if (strides[d] != weight->strides[d] && (exactly || weight->shape.sizes[d]->value != 1))
            return false;
    return true;
}

static bool is_whole_tensor(const SourceWeight *weight, const StoredTensor *tensor)
{
    bool same = weight->dtype == tensor->dtype && weight->shape.rank == tensor->rank && is_row_major(weight, true);
    for (int d = 0; same && d < tensor->rank; d++)
        same = weight->shape.sizes[d]->value == tensor->sizes[d];
    return same;
}

/* A storage that is just the weight keeps the weight's key and shape, so that other tools can use the file. */
static StoredTensor store(Arena *arena, const SourceWeight *weight, const Storage *storage, Map *taken)
{
    size_t bytes = storage->end - storage->start;
    int64_t elements = (int64_t)bytes / dtype_bytes(storage->dtype);
    bool shaped = weight->dtype == storage->dtype && weight_span(weight) == elements && is_row_major(weight, false);
    int rank = shaped ? weight->shape.rank : 1;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, rank);
    for (int d = 0; d < rank; d++)
        sizes[d] = shaped ? weight->shape.sizes[d]->value : elements;
    const char *stem = shaped ? weight->key : arena_format(arena, "%s.storage", weight->key), *name = stem;
    for (size_t k = taken->count; map_find_string(taken, name) || !strcmp(name, "__metadata__"); k++)
        name = arena_format(arena, "%s.%zu", stem, k);
    *map_slot_string(arena, taken, name) = sizes;
    return (StoredTensor){name, storage->dtype, rank, sizes, contents_of(arena, storage), bytes};
}

const WeightPlace *weights_store(Arena *arena, const SourceModel *model, StoredTensorList *tensors)
{
    Storage **storages = find_storages(arena, model);
    WeightPlace *places = NEW_ARRAY(arena, WeightPlace, model->weights.count);
    Map taken = {0};
    for (int k = 0; k < model->weights.count; k++) {
        const SourceWeight *weight = &model->weights.items[k];
        Storage *storage = storages[k];
        if (storage->tensor < 0) {
            storage->tensor = tensors->count;
            PUSH(arena, *tensors, store(arena, weight, storage, &taken));
        }
        const StoredTensor *tensor = &tensors->items[storage->tensor];
        int64_t offset = (int64_t)(start_of(weight) - storage->start) / dtype_bytes(weight->dtype);
        places[k] = (WeightPlace){tensor->name, offset, !is_whole_tensor(weight, tensor)};
    }
    return places;
}
