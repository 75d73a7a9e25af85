#include "passes/decompose/tensor.h"

void fail(Builder *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(b->arena, format, arguments);
    va_end(arguments);
    ir_error(b, "%s", message);
    longjmp(*b->escape, 1);
}

Sym domain_add(Builder *b, Domain *domain, Sym size)
{
    if (domain->rank == MAXIMUM_RANK)
        fail(b, "needs more than %d dimensions", MAXIMUM_RANK);
    domain->sizes[domain->rank] = size;
    return sym_index(domain->rank++, size);
}

void domain_add_range(Builder *b, Domain *domain, Shape shape, int first, int end, Sym *indices)
{
    for (int d = first; d < end; d++) {
        Sym index = domain_add(b, domain, shape.sizes[d]);
        if (indices)
            indices[d] = index;
    }
}

Shape domain_shape(Builder *b, const Domain *domain)
{
    return ir_shape(b, domain->sizes, domain->rank);
}

Tensor *tensor_create(Builder *b, Value value, const Sym *strides)
{
    Storage storage = {value, strides, b->block};
    Tensor tensor = {COPY_ARRAY(b->arena, Storage, &storage, 1), value->dtype, value->shape, .strides = strides};
    return tensor_alias(b, &tensor);
}

Tensor *tensor_alias(Builder *b, const Tensor *tensor)
{
    return COPY_ARRAY(b->arena, Tensor, tensor, 1);
}

/* From coordinates in the tensor to coordinates in its storage. */
static const Sym *compose(Builder *b, const Tensor *tensor, const Sym *coordinates)
{
    if (!tensor->coordinates)
        return COPY_ARRAY(b->arena, Sym, coordinates, tensor->shape.rank);
    int rank = tensor->storage->value->shape.rank;
    Sym indices[MAXIMUM_RANK], *composed = NEW_ARRAY(b->arena, Sym, rank);
    shape_indices(tensor->shape, indices);
    for (int d = 0; d < rank; d++)
        composed[d] = sym_substitute(tensor->coordinates[d], indices, coordinates, tensor->shape.rank);
    return composed;
}

Value tensor_read(Builder *b, const Tensor *tensor)
{
    Value value = tensor->storage->value;
    if (tensor->coordinates)
        value = ir_view(b, value, tensor->shape, tensor->coordinates);
    return value->dtype == tensor->dtype ? value : ir_bitcast(b, value, tensor->dtype);
}

static void check_writable(Builder *b, const Tensor *tensor)
{
    if (tensor->storage->twinned_by)
        fail(b, "writing to memory after %s is not supported; clone the tensor first", tensor->storage->twinned_by);
    bool overlaps = tensor->overlaps;
    for (int d = 0; tensor->strides && d < tensor->shape.rank; d++)
        overlaps |= sym_is(tensor->strides[d], 0) && tensor->shape.sizes[d]->range.maximum > 1;
    if (overlaps && !sym_is(shape_elements(b->table, tensor->shape), 0))
        fail(b, "writes to a tensor whose elements share memory, such as the result of expand; clone it first");
}

void tensor_write(Builder *b, const Tensor *tensor, Value value)
{
    check_writable(b, tensor);
    Value base = tensor->storage->value;
    value = ir_broadcast(b, value, tensor->shape);
    if (value->dtype != base->dtype)
        value = ir_bitcast(b, value, base->dtype);

    if (!tensor->coordinates) {
        base = value;
    } else if (value->op == OP_SCATTER && value->operands.items[0] == tensor_read(b, tensor)) {
        /* An update of part of a view goes straight to the storage, so that the rest of the view is not rewritten. */
        IndexMap map = value->scatter.map;
        map.coordinates = compose(b, tensor, map.coordinates);
        base = ir_scatter(b, base, value->operands.items[1], map, value->operands.items + 2, value->operands.count - 2,
                          value->scatter.combine, value->scatter.distinct);
    } else {
        base = ir_scatter(b, base, value, (IndexMap){tensor->coordinates}, NULL, 0, OP_NONE, true);
    }
    storage_update(b, tensor->storage, base);
}

static Tensor *derive(Builder *b, const Tensor *tensor, Shape shape, const Sym *coordinates, const Sym *strides)
{
    Tensor *view = tensor_alias(b, tensor);
    view->shape = shape;
    view->coordinates = compose(b, tensor, coordinates);
    view->strides = strides;
    return view;
}

Tensor *tensor_view(Builder *b, const Tensor *tensor, Shape shape, const Sym *coordinates)
{
    const Sym *outer = tensor_strides(b, tensor);
    Sym indices[MAXIMUM_RANK], *strides = NEW_ARRAY(b->arena, Sym, shape.rank);
    shape_indices(shape, indices);
    for (int d = 0; d < shape.rank; d++) {
        strides[d] = ir_size(b, 0);
        for (int k = 0; k < tensor->shape.rank && !sym_is_constant(indices[d]); k++) {
            Sym step, rest;
            if (!sym_depends_on(coordinates[k], indices[d]))
                continue;
            REQUIRE(sym_split_linear(coordinates[k], indices[d], &step, &rest));
            strides[d] = sym_add(strides[d], sym_multiply(step, outer[k]));
        }
    }
    return derive(b, tensor, shape, coordinates, strides);
}

Tensor *tensor_slice(Builder *b, const Tensor *tensor, int axis, Sym start, Sym length, Sym step)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, tensor->shape, 0, axis, at);
    at[axis] = sym_add(start, sym_multiply(domain_add(b, &domain, length), step));
    domain_add_range(b, &domain, tensor->shape, axis + 1, tensor->shape.rank, at);
    return tensor_view(b, tensor, domain_shape(b, &domain), at);
}

Tensor *tensor_select(Builder *b, const Tensor *tensor, int axis, Sym index)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, tensor->shape, 0, axis, at);
    at[axis] = index;
    domain_add_range(b, &domain, tensor->shape, axis + 1, tensor->shape.rank, at);
    return tensor_view(b, tensor, domain_shape(b, &domain), at);
}

/* Dimensions [first, end) of a shape. */
typedef struct {
    Shape shape;
    int first, end;
    Sym elements;
} Run;

static void extend(Run *run)
{
    run->elements = sym_multiply(run->elements, run->shape.sizes[run->end++]);
}

static void start_run(Builder *b, Run *run)
{
    while (run->end < run->shape.rank && sym_is(run->shape.sizes[run->end], 1))
        run->end++;
    run->first = run->end;
    run->elements = ir_size(b, 1);
    if (run->end < run->shape.rank)
        extend(run);
}

/* Finds the next shortest runs with equally many elements; at worst, all that is left of both shapes. */
static bool next_runs(Builder *b, Run *from, Run *to)
{
    start_run(b, from);
    start_run(b, to);
    while (from->elements != to->elements && (from->end < from->shape.rank || to->end < to->shape.rank)) {
        bool smaller = sym_typical(from->elements) <= sym_typical(to->elements);
        extend(to->end == to->shape.rank || (from->end < from->shape.rank && smaller) ? from : to);
    }
    return from->first < from->end || to->first < to->end;
}

/* The stride with which one index can walk the whole run, or NULL. */
static Sym merged_stride(Builder *b, const Run *run, const Sym *strides)
{
    Sym innermost = NULL, expected = NULL;
    for (int d = run->end - 1; d >= run->first; d--) {
        if (sym_is(run->shape.sizes[d], 1))
            continue;
        if (expected && strides[d] != expected)
            return NULL;
        innermost = innermost ? innermost : strides[d];
        expected = sym_multiply(strides[d], run->shape.sizes[d]);
    }
    return innermost ? innermost : ir_size(b, 1);
}

Tensor *tensor_reshape(Builder *b, const Tensor *tensor, Shape shape, bool *copies)
{
    const Sym *outer = tensor_strides(b, tensor);
    Sym indices[MAXIMUM_RANK], at[MAXIMUM_RANK], *strides = NEW_ARRAY(b->arena, Sym, shape.rank);
    shape_indices(shape, indices);
    for (int d = 0; d < tensor->shape.rank; d++)
        at[d] = ir_size(b, 0);
    for (int d = 0; d < shape.rank; d++)
        strides[d] = ir_size(b, 0);

    bool strided = true, empty = sym_is(shape_elements(b->table, shape), 0);
    for (Run from = {tensor->shape}, to = {shape}; !empty && next_runs(b, &from, &to);) {
        if (from.first < from.end && to.first < to.end) {
            Sym position = sym_flatten(b->table, indices + to.first, shape.sizes + to.first, to.end - to.first);
            sym_unflatten(position, from.shape.sizes + from.first, from.end - from.first, at + from.first);
        }
        Sym stride = merged_stride(b, &from, outer);
        strided &= stride != NULL;
        for (int d = to.end - 1; stride && d >= to.first; d--) {
            strides[d] = stride;
            stride = sym_multiply(stride, shape.sizes[d]);
        }
    }
    if (copies)
        *copies = !strided;
    Tensor *view = derive(b, tensor, shape, at, strided && !empty && tensor->strides ? strides : NULL);
    for (int d = 0; !strided && d < tensor->shape.rank; d++)
        view->overlaps |= sym_is(outer[d], 0) && !sym_is(tensor->shape.sizes[d], 1);
    return view;
}
