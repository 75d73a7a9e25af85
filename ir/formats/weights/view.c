#include "ir/formats/weights/view.h"

#include <inttypes.h>

/* Weights are stored dense, so a few bytes with a stride of 0 could otherwise fill a disk. */
#define MAXIMUM_EXPANDED_BYTES (INT64_C(16) << 30)

const char *weight_from_view(SymTable *table, const StorageView *view, SourceWeight *weight)
{
    Arena *arena = sym_table_arena(table);
    Sym *sizes = NEW_ARRAY(arena, Sym, view->rank);
    int64_t width = dtype_bytes(view->dtype), dense_bytes = width, last = view->offset, needed;
    bool empty = false, overflow = false;
    for (int d = 0; d < view->rank; d++) {
        if (view->sizes[d] < 0 || view->strides[d] < 0)
            return "a size or a stride is negative";
        sizes[d] = sym_constant(table, view->sizes[d]);
        empty |= view->sizes[d] == 0;
        int64_t size = view->sizes[d] ? view->sizes[d] : 1, reach;
        overflow |= __builtin_mul_overflow(dense_bytes, size, &dense_bytes);
        overflow |= view->strides[d] > INT64_MAX / width;
        overflow |= __builtin_mul_overflow(size - 1, view->strides[d], &reach);
        overflow |= __builtin_add_overflow(last, reach, &last);
    }
    if (view->offset < 0)
        return "its offset is negative";
    if (overflow || last == INT64_MAX || __builtin_mul_overflow(last + 1, width, &needed))
        return "its size does not fit in 64 bits";
    if (!empty && !view->storage.length)
        return WEIGHT_WITHOUT_DATA;
    if (!empty && (uint64_t)needed > view->storage.length)
        return arena_format(arena, "it needs %" PRId64 " bytes, but only %zu are stored", needed, view->storage.length);
    if (!empty && dense_bytes > needed && dense_bytes > MAXIMUM_EXPANDED_BYTES)
        return "its strides repeat its data to more than 16 GiB; expand it in forward() instead";

    weight->dtype = view->dtype;
    weight->shape = (Shape){view->rank, sizes};
    weight->strides = COPY_ARRAY(arena, int64_t, view->strides, view->rank);
    weight->data = empty ? arena_allocate(arena, 1, 1) : view->storage.bytes + view->offset * width;
    return NULL;
}

void weight_dense_strides(Shape shape, int64_t *strides)
{
    int64_t stride = 1;
    for (int d = shape.rank - 1; d >= 0; d--) {
        strides[d] = stride;
        if (shape.sizes[d]->value > 1 && __builtin_mul_overflow(stride, shape.sizes[d]->value, &stride))
            stride = INT64_MAX;
    }
}

int64_t weight_span(const SourceWeight *weight)
{
    int64_t span = 1;
    for (int d = 0; d < weight->shape.rank; d++) {
        if (weight->shape.sizes[d]->value == 0)
            return 0;
        span += (weight->shape.sizes[d]->value - 1) * weight->strides[d];
    }
    return span;
}
