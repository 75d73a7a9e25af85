#include "passes/decompose/tensors/tensor.h"

#include "passes/decompose/tensors/pairs.h"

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

const Sym *storage_coordinates(Builder *b, const Tensor *tensor, const Sym *coordinates)
{
    int rank = tensor->storage->value->shape.rank;
    Sym indices[MAXIMUM_RANK], *composed = NEW_ARRAY(b->arena, Sym, rank);
    shape_indices(tensor->shape, indices);
    for (int d = 0; d < rank; d++) {
        if (tensor->coordinates)
            composed[d] = sym_substitute(tensor->coordinates[d], indices, coordinates, tensor->shape.rank);
        else
            composed[d] = d < tensor->shape.rank ? coordinates[d] : part_variable(b);
    }
    return composed;
}

static Tensor *derive(Builder *b, const Tensor *tensor, Shape shape, const Sym *coordinates, const Sym *strides)
{
    Tensor *view = tensor_alias(b, tensor);
    view->shape = shape;
    view->coordinates = storage_coordinates(b, tensor, coordinates);
    view->strides = strides;
    return view;
}

/* As unsqueeze does it. */
static void place_unit_dimensions(Builder *b, Shape shape, Sym *strides)
{
    for (int d = shape.rank - 1; d >= 0; d--)
        if (sym_is(shape.sizes[d], 1))
            strides[d] = d + 1 < shape.rank ? sym_multiply(strides[d + 1], shape.sizes[d + 1]) : ir_size(b, 1);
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
    place_unit_dimensions(b, shape, strides);
    return derive(b, tensor, shape, coordinates, strides);
}

Tensor *tensor_permute(Builder *b, const Tensor *tensor, const int *order, int rank)
{
    const Sym *outer = tensor_strides(b, tensor);
    Domain domain = {0};
    Sym at[MAXIMUM_RANK], *strides = NEW_ARRAY(b->arena, Sym, rank);
    for (int d = 0; d < tensor->shape.rank; d++)
        at[d] = ir_size(b, 0);
    for (int d = 0; d < rank; d++) {
        at[order[d]] = domain_add(b, &domain, tensor->shape.sizes[order[d]]);
        strides[d] = outer[order[d]];
    }
    return derive(b, tensor, domain_shape(b, &domain), at, strides);
}

Tensor *tensor_slice(Builder *b, const Tensor *tensor, int axis, Sym start, Sym length, Sym step)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK], *strides = COPY_ARRAY(b->arena, Sym, tensor_strides(b, tensor), tensor->shape.rank);
    domain_add_range(b, &domain, tensor->shape, 0, axis, at);
    at[axis] = sym_add(start, sym_multiply(domain_add(b, &domain, length), step));
    domain_add_range(b, &domain, tensor->shape, axis + 1, tensor->shape.rank, at);
    strides[axis] = sym_multiply(strides[axis], step);
    return derive(b, tensor, domain_shape(b, &domain), at, strides);
}

Tensor *tensor_select(Builder *b, const Tensor *tensor, int axis, Sym index)
{
    int order[MAXIMUM_RANK];
    for (int d = 0; d + 1 < tensor->shape.rank; d++)
        order[d] = d + (d >= axis);
    Sym one = ir_size(b, 1);
    return tensor_permute(b, tensor_slice(b, tensor, axis, index, one, one), order, tensor->shape.rank - 1);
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

/* The sizes at which such a run needs no copy after all: after each dimension either no gap is left to the next one
 * that is not 1, or a dimension of the new shape ends too. */
static Sym needs_no_copy(Builder *b, const Run *from, const Run *to, const Sym *strides)
{
    const Sym *sizes = from->shape.sizes;
    Sym one = ir_size(b, 1), all = one, inner = one;
    for (int d = from->end - 2; d >= from->first; d--) {
        inner = sym_multiply(inner, sizes[d + 1]);
        Sym fits = sym_equal(sizes[d], one), only_ones = one, new_inner = one;
        for (int next = d + 1; next < from->end && !sym_is(only_ones, 0); next++) {
            Sym is_one = sym_equal(sizes[next], one);
            Sym adjoins = sym_equal(strides[d], sym_multiply(strides[next], sizes[next]));
            fits = sym_or(fits, sym_and(only_ones, sym_and(sym_not(is_one), adjoins)));
            only_ones = sym_and(only_ones, is_one);
        }
        for (int k = to->end - 1; k > to->first; k--) {
            new_inner = sym_multiply(new_inner, to->shape.sizes[k]);
            fits = sym_or(fits, sym_equal(inner, new_inner));
        }
        all = sym_and(all, sym_or(fits, only_ones));
    }
    return all;
}

Tensor *tensor_reshape(Builder *b, const Tensor *tensor, Shape shape, Sym *aliases)
{
    const Sym *outer = tensor_strides(b, tensor);
    Sym indices[MAXIMUM_RANK], at[MAXIMUM_RANK], *strides = NEW_ARRAY(b->arena, Sym, shape.rank);
    shape_indices(shape, indices);
    for (int d = 0; d < tensor->shape.rank; d++)
        at[d] = ir_size(b, 0);
    for (int d = 0; d < shape.rank; d++)
        strides[d] = ir_size(b, 0);

    if (aliases)
        *aliases = ir_size(b, 1);
    bool strided = true, empty = sym_is(shape_elements(b->table, shape), 0);
    for (Run from = {tensor->shape}, to = {shape}; !empty && next_runs(b, &from, &to);) {
        if (from.first < from.end && to.first < to.end) {
            Sym position = sym_flatten(b->table, indices + to.first, shape.sizes + to.first, to.end - to.first);
            sym_unflatten(position, from.shape.sizes + from.first, from.end - from.first, at + from.first);
        }
        Sym stride = merged_stride(b, &from, outer);
        strided &= stride != NULL;
        if (aliases && !stride)
            *aliases = sym_and(*aliases, needs_no_copy(b, &from, &to, outer));
        for (int d = to.end - 1; stride && d >= to.first; d--) {
            strides[d] = stride;
            stride = sym_multiply(stride, shape.sizes[d]);
        }
    }
    place_unit_dimensions(b, shape, strides);
    Tensor *view = derive(b, tensor, shape, at, strided && !empty && tensor->strides ? strides : NULL);
    for (int d = 0; !strided && d < tensor->shape.rank; d++)
        view->overlaps |= sym_is(outer[d], 0) && !sym_is(tensor->shape.sizes[d], 1);
    return view;
}
