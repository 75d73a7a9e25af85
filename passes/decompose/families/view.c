/* Ops whose results may share memory with their operand. */
#include "passes/decompose/control/region.h"

enum { ALWAYS_ALIASES, MAY_COPY };

static Datum reshaped(const Call *call, Shape shape)
{
    Builder *b = call->b;
    const Tensor *self = arg_tensor(call, "self");
    require_equal(b, shape_elements(b->table, self->shape), shape_elements(b->table, shape), "the numbers of elements");
    if (call->variant == ALWAYS_ALIASES)
        return of_tensor(b, tensor_reshape(b, self, shape, NULL));
    Sym aliases;
    Tensor *view = tensor_reshape(b, self, shape, &aliases);
    return of_tensor(b, alias_or_copy(b, view, aliases, strides_match(b, self, NULL), NULL));
}

/* Appends `sizes`, where one may be -1: whatever makes their product `elements`. */
static void add_inferred(Builder *b, Domain *domain, SymList sizes, Sym elements)
{
    Sym known = ir_size(b, 1);
    int unknown = 0;
    FOR_EACH (size, sizes) {
        if (sym_is(*size, -1)) {
            unknown++;
            continue;
        }
        require_size(b, *size);
        known = sym_multiply(known, *size);
    }
    if (unknown > 1)
        fail(b, "only one size can be -1");
    if (unknown)
        ir_require(b, sym_less(ir_size(b, 0), known), "a size of -1 is ambiguous beside a size of 0");
    FOR_EACH (size, sizes)
        domain_add(b, domain, sym_is(*size, -1) ? sym_divide_by_positive(elements, known) : *size);
}

static Datum reshape(Builder *b, const Call *call)
{
    Domain domain = {0};
    SymList sizes = arg_syms(call, call->variant == MAY_COPY ? "shape" : "size");
    add_inferred(b, &domain, sizes, shape_elements(b->table, arg_tensor(call, "self")->shape));
    return reshaped(call, domain_shape(b, &domain));
}

static Datum reshape_as(Builder *b, const Call *call)
{
    (void)b;
    return reshaped(call, arg_tensor(call, "other")->shape);
}

static Datum flatten(Builder *b, const Call *call)
{
    Shape shape = arg_tensor(call, "self")->shape;
    int rank = shape.rank ? shape.rank : 1;
    int first = arg_axis(call, "start_dim", rank), last = arg_axis(call, "end_dim", rank);
    if (first > last)
        fail(b, "start_dim comes after end_dim");
    if (first == last && shape.rank)
        return arg(call, "self");
    Domain domain = {0};
    domain_add_range(b, &domain, shape, 0, first, NULL);
    domain_add(b, &domain, axes_elements(b, shape, axes_from(first, last + 1)));
    domain_add_range(b, &domain, shape, last + 1, shape.rank, NULL);
    return reshaped(call, domain_shape(b, &domain));
}

static Datum unflatten(Builder *b, const Call *call)
{
    Shape shape = arg_tensor(call, "self")->shape;
    int axis = arg_axis(call, "dim", shape.rank);
    Domain domain = {0};
    domain_add_range(b, &domain, shape, 0, axis, NULL);
    add_inferred(b, &domain, arg_syms(call, "sizes"), shape.sizes[axis]);
    domain_add_range(b, &domain, shape, axis + 1, shape.rank, NULL);
    return reshaped(call, domain_shape(b, &domain));
}

static Datum ravel(Builder *b, const Call *call)
{
    return ATEN(call, "view", ATEN(call, "contiguous", arg(call, "self")), TUPLE(b, -1));
}

static Datum alias(Builder *b, const Call *call)
{
    return of_tensor(b, tensor_alias(b, arg_tensor(call, "self")));
}

static Datum unsqueeze(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank + 1);
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, self->shape, 0, axis, at);
    domain_add(b, &domain, ir_size(b, 1));
    domain_add_range(b, &domain, self->shape, axis, self->shape.rank, at);
    return of_tensor(b, tensor_view(b, self, domain_shape(b, &domain), at));
}

static Datum squeeze(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    Axes axes = has_arg(call, "dim") && !arg(call, "dim").count ? 0 : arg_axes(call, "dim", self->shape.rank);
    int kept[MAXIMUM_RANK], rank = 0;
    for (int d = 0; d < self->shape.rank; d++) {
        if (has_axis(axes, d) && squeezes_away(b, self->shape.sizes[d], d))
            continue;
        kept[rank++] = d;
    }
    return of_tensor(b, tensor_permute(b, self, kept, rank));
}

static Datum permuted(Builder *b, const Tensor *self, const int *order)
{
    Axes seen = 0;
    for (int d = 0; d < self->shape.rank; d++) {
        if (has_axis(seen, order[d]))
            fail(b, "dimension %d appears twice", order[d]);
        seen |= only_axis(order[d]);
    }
    return of_tensor(b, tensor_permute(b, self, order, self->shape.rank));
}

static Datum permute(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    SymList dimensions = arg_syms(call, "dims");
    if (dimensions.count != self->shape.rank)
        fail(b, "'dims' has %d entries for %d dimensions", dimensions.count, self->shape.rank);
    int order[MAXIMUM_RANK];
    for (int d = 0; d < dimensions.count; d++)
        order[d] = wrap_axis(b, dimensions.items[d], dimensions.count);
    return permuted(b, self, order);
}

static Datum transpose(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int rank = self->shape.rank ? self->shape.rank : 1, order[MAXIMUM_RANK];
    int first = wrap_axis(b, call->arguments[1].integer, rank), second = wrap_axis(b, call->arguments[2].integer, rank);
    for (int d = 0; d < rank; d++)
        order[d] = d;
    order[first] = second;
    order[second] = first;
    return permuted(b, self, order);
}

static Datum transpose_matrix(Builder *b, const Call *call)
{
    require_rank(b, arg_value(call, "self"), "self", 0, 2);
    return ATEN(call, "transpose", arg(call, "self"), 0, -1);
}

static Datum transpose_last(Builder *b, const Call *call)
{
    int rank = arg_tensor(call, "self")->shape.rank;
    if (rank == 1 || rank > call->variant)
        fail(b, "needs %s, got %d dimension%s", call->variant == 2 ? "a matrix" : "matrices", rank,
             rank == 1 ? "" : "s");
    return ATEN(call, "transpose", arg(call, "self"), rank ? -2 : 0, -1);
}

static Datum reverse_dimensions(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int order[MAXIMUM_RANK];
    for (int d = 0; d < self->shape.rank; d++)
        order[d] = self->shape.rank - 1 - d;
    return permuted(b, self, order);
}

static Datum move_dimensions(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    SymList from = arg_syms(call, "source"), to = arg_syms(call, "destination");
    if (from.count != to.count)
        fail(b, "has %d sources for %d destinations", from.count, to.count);
    int rank = self->shape.rank ? self->shape.rank : 1, order[MAXIMUM_RANK] = {0};
    Axes moved = from.count ? arg_axes(call, "source", rank) : 0;
    Axes filled = to.count ? arg_axes(call, "destination", rank) : 0;
    for (int i = 0; i < from.count; i++)
        order[wrap_axis(b, to.items[i], rank)] = wrap_axis(b, from.items[i], rank);
    for (int d = 0, next = 0; d < rank; d++) {
        while (has_axis(moved, next))
            next++;
        if (!has_axis(filled, d))
            order[d] = next++;
    }
    return permuted(b, self, order);
}

static Datum raised(const Call *call, Datum tensor)
{
    while (tensor.tensor->shape.rank < call->variant)
        tensor = ATEN(call, "unsqueeze", tensor, tensor.tensor->shape.rank == 2 ? 2 : 0);
    return tensor;
}

/* The variant is the least rank. */
static Datum at_least(Builder *b, const Call *call)
{
    Datum given = call->arguments[0];
    if (given.kind != DATUM_LIST)
        return raised(call, given);
    Datum *results = NEW_ARRAY(b->arena, Datum, given.count);
    for (int i = 0; i < given.count; i++)
        results[i] = raised(call, given.items[i]);
    return of_list(b, results, given.count);
}

static Datum expand(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    SymList sizes = arg_syms(call, "size");
    int added = sizes.count - self->shape.rank;
    if (added < 0)
        fail(b, "cannot expand %d dimensions to %d", self->shape.rank, sizes.count);
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    for (int d = 0; d < sizes.count; d++) {
        Sym old = d < added ? ir_size(b, 1) : self->shape.sizes[d - added];
        Sym size = d >= added && sym_is(sizes.items[d], -1) ? old : sizes.items[d];
        require_size(b, size);
        if (!sym_is(old, 1))
            require_equal(b, old, size, "a size that is not 1 and its expanded size");
        Sym index = domain_add(b, &domain, size);
        if (d >= added)
            at[d - added] = sym_is(old, 1) ? ir_size(b, 0) : index;
    }
    return of_tensor(b, tensor_view(b, self, domain_shape(b, &domain), at));
}

static Datum expand_as(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "expand", arg(call, "self"), arg_tensor(call, "other")->shape);
}

static Datum broadcast_tensors(Builder *b, const Call *call)
{
    Datum tensors = arg(call, "tensors"), *results = NEW_ARRAY(b->arena, Datum, tensors.count);
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < tensors.count; i++)
        shape = ir_broadcast_shape(b, shape, tensors.items[i].tensor->shape);
    for (int i = 0; i < tensors.count; i++)
        results[i] = ATEN(call, "expand", tensors.items[i], shape);
    return of_list(b, results, tensors.count);
}

static Datum meshgrid(Builder *b, const Call *call)
{
    Datum tensors = arg(call, "tensors"), *grids = NEW_ARRAY(b->arena, Datum, tensors.count);
    int swapped = has_arg(call, "indexing") && arg_choice(call, "indexing", "ij|xy") && tensors.count > 1 ? 2 : 0;
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    for (int d = 0; d < tensors.count; d++) {
        int i = d < swapped ? 1 - d : d;
        Value x = datum_value(b, tensors.items[i]);
        require_rank(b, x, "tensors", 0, 1);
        at[i] = domain_add(b, &domain, shape_elements(b->table, x->shape));
    }
    for (int i = 0; i < tensors.count; i++)
        grids[i] = of_tensor(b, tensor_view(b, tensors.items[i].tensor, domain_shape(b, &domain), &at[i]));
    return of_list(b, grids, tensors.count);
}

/* Undoes a broadcast, by summing. */
static Datum sum_to_size(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Shape shape = has_arg(call, "size") ? arg_shape(call, "size") : x->shape;
    int added = x->shape.rank - shape.rank;
    if (added < 0)
        fail(b, "cannot sum %d dimensions to %d", x->shape.rank, shape.rank);
    Axes axes = axes_from(0, added);
    for (int d = added; d < x->shape.rank; d++) {
        if (sym_is(shape.sizes[d - added], 1) && !sym_is(x->shape.sizes[d], 1))
            axes |= only_axis(d);
        else
            require_equal(b, shape.sizes[d - added], x->shape.sizes[d], "a size that is not 1 and the tensor's");
    }
    if (!axes && (shape.rank || !has_arg(call, "size")))
        return arg(call, "self");
    x = dtype_is_float(x->dtype) ? x : ir_cast(b, x, DTYPE_I64);
    return fresh(b, ir_reshape(b, summed(b, x, axes, true), shape));
}

static Sym count_from_end(Builder *b, Sym index, Sym size)
{
    if (sym_proves_nonnegative(index))
        return index;
    return sym_select(sym_less(index, ir_size(b, 0)), sym_add(index, size), index);
}

/* A bound of a Python slice, counted from the start. It may lie outside [0, size]. */
static Sym slice_bound(Builder *b, Sym bound, Sym size)
{
    const int64_t far = INT64_C(1) << 62; /* beyond any size, and arithmetic on it could overflow */
    if (sym_is_constant(bound) && (bound->value >= far || bound->value <= -far))
        return bound->value > 0 ? size : ir_size(b, 0);
    return count_from_end(b, bound, size);
}

/* max(length, 0), where max(a, b) - c becomes max(a - c, b - c), so that a chain of cuts does not nest. */
static Sym length_or_zero(Builder *b, Sym length, Sym size)
{
    Sym change = sym_subtract(length, size), result = ir_size(b, 0);
    if (size->kind != SYM_MAXIMUM || !sym_is_constant(change))
        return sym_maximum(length, result);
    for (int k = 0; k < size->count; k++)
        result = sym_maximum(result, sym_add(size->operands[k], change));
    return result;
}

/* Gives how far the slice reaches from its `start`, which lies `excess` past the end of the size. */
static Sym slice_span(Builder *b, const Call *call, Sym size, Sym stride, Sym *start, Sym *excess)
{
    enum { LONGEST_REPEATED_SIZE = 32 };
    Sym zero = ir_size(b, 0);
    Sym first = has_arg(call, "start") ? sym_maximum(slice_bound(b, arg_sym(call, "start"), size), zero) : zero;
    Sym last = has_arg(call, "end") ? slice_bound(b, arg_sym(call, "end"), size) : size;
    Sym clamped = sym_is(first, 0) ? zero : sym_minimum(first, size);
    /* Bounds that are both clamped cancel when pieces are joined again. But each holds the size, so in a chain of
     * slices the length would double with every link, and the start gain a term. */
    bool is_long = size->tree_size > LONGEST_REPEATED_SIZE;
    bool is_near =
        sym_is_constant(first) && first->value < SMALL_INDEX_LIMIT && stride->range.minimum < SMALL_INDEX_LIMIT;
    *start = is_long && is_near ? first : clamped;
    *excess = sym_subtract(*start, clamped);
    if (is_long)
        return length_or_zero(b, sym_subtract(sym_minimum(last, size), first), size);
    return sym_maximum(sym_subtract(last != size ? sym_minimum(sym_maximum(last, zero), size) : size, clamped), zero);
}

/* Whether a second element would lie further off than any memory reaches. */
static bool steps_out_of_memory(Sym stride, Sym step)
{
    const int64_t most_elements = INT64_C(1) << 56;
    return step->range.minimum >= INT64_C(1) << 62 ||
           (step->range.minimum > 1 && stride->range.minimum > most_elements / step->range.minimum);
}

static Datum slice(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Sym step = arg_sym(call, "step"), one = ir_size(b, 1), stride = tensor_strides(b, self)[axis], start, excess;
    ir_require(b, sym_less(ir_size(b, 0), step), "the step must be positive");
    Sym span = slice_span(b, call, self->shape.sizes[axis], stride, &start, &excess);
    Tensor *view = sym_proves(sym_less_equal(span, step)) || steps_out_of_memory(stride, step)
                       ? tensor_slice(b, self, axis, start, sym_minimum(span, one), one)
                       : tensor_slice(b, self, axis, start, sym_divide_up(span, step), step);
    if (!sym_is(excess, 0)) {
        Overshoot overshoot = {sym_multiply(excess, stride), self->overshoot};
        view->overshoot = COPY_ARRAY(b->arena, Overshoot, &overshoot, 1);
    }
    return of_tensor(b, view);
}

static Datum narrow(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Sym size = self->shape.sizes[axis], length = arg_sym(call, "length");
    Sym start = count_from_end(b, arg_sym(call, "start"), size);
    Sym inside = sym_and(sym_less_equal(ir_size(b, 0), sym_minimum(start, length)),
                         sym_less_equal(sym_add(start, length), size));
    ir_require(b, inside, "%s elements from index %s do not fit in a size of %s", sym_string(length), sym_string(start),
               sym_string(size));
    return of_tensor(b, tensor_slice(b, self, axis, start, length, ir_size(b, 1)));
}

static Datum select_index(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Sym size = self->shape.sizes[axis], given = arg_sym(call, "index"), index = count_from_end(b, given, size);
    ir_require(b, sym_and(sym_less_equal(ir_size(b, 0), index), sym_less(index, size)),
               "index %s is out of range for dimension %d, of size %s", sym_string(given), axis, sym_string(size));
    return of_tensor(b, tensor_select(b, self, axis, index));
}

static Datum narrow_from_tensor(Builder *b, const Call *call)
{
    (void)b;
    Datum start = ATEN(call, "item", arg(call, "start"));
    return ATEN(call, "narrow.default", arg(call, "self"), arg(call, "dim"), start, arg(call, "length"));
}

static Datum diagonal(Builder *b, const Call *call)
{
    const Tensor *self = call->arguments[0].tensor;
    int rank = self->shape.rank, first = arg_axis(call, "dim1", rank), second = arg_axis(call, "dim2", rank);
    if (first == second)
        fail(b, "dim1 and dim2 are both %d", first);
    Sym zero = ir_size(b, 0), offset = arg_sym(call, "offset"), at[MAXIMUM_RANK];
    Sym row = sym_maximum(sym_multiply_int(offset, -1), zero), column = sym_maximum(offset, zero);
    Sym rows = sym_subtract(self->shape.sizes[first], row), columns = sym_subtract(self->shape.sizes[second], column);
    Domain domain = {0};
    for (int d = 0; d < rank; d++)
        if (d != first && d != second)
            at[d] = domain_add(b, &domain, self->shape.sizes[d]);
    Sym index = domain_add(b, &domain, sym_maximum(sym_minimum(rows, columns), zero));
    at[first] = sym_add(row, index);
    at[second] = sym_add(column, index);
    return of_tensor(b, tensor_view(b, self, domain_shape(b, &domain), at));
}

static Datum unfold(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int rank = self->shape.rank, axis = arg_axis(call, "dimension", rank ? rank : 1);
    Sym one = ir_size(b, 1), whole = rank ? self->shape.sizes[axis] : one, at[MAXIMUM_RANK];
    Sym size = arg_size(call, "size"), step = arg_sym(call, "step");
    ir_require(b, sym_less_equal(one, step), "the step must be positive");
    ir_require(b, sym_less_equal(size, whole), "a window of %s does not fit in a size of %s", sym_string(size),
               sym_string(whole));
    Sym count = sym_add(sym_divide(sym_subtract(whole, size), step), one);
    Domain domain = {0};
    for (int d = 0; d < rank; d++)
        at[d] = domain_add(b, &domain, d == axis ? count : self->shape.sizes[d]);
    Sym within = domain_add(b, &domain, size);
    if (rank)
        at[axis] = sym_add(sym_multiply(at[axis], step), within);
    Tensor *view = tensor_view(b, self, domain_shape(b, &domain), at);
    view->overlaps |= !sym_proves(sym_less_equal(size, step)) && !sym_is(count, 1);
    return of_tensor(b, view);
}

const AtenRow view_rows[] = {
    {"alias lift_fresh(Tensor self)", alias},
    {"view _unsafe_view(Tensor self, SymInt[] size)", reshape, ALWAYS_ALIASES},
    {"view_as(Tensor self, Tensor other)", reshape_as, ALWAYS_ALIASES},
    {"reshape(Tensor self, SymInt[] shape)", reshape, MAY_COPY},
    {"reshape_as(Tensor self, Tensor other)", reshape_as, MAY_COPY},
    {"flatten.using_ints(Tensor self, int start_dim=0, int end_dim=-1)", flatten, MAY_COPY},
    {"ravel(Tensor self)", ravel},
    {"unflatten.int(Tensor self, int dim, SymInt[] sizes)", unflatten, ALWAYS_ALIASES},
    {"unsqueeze(Tensor self, int dim)", unsqueeze},
    {"squeeze.default|dim|dims(Tensor self, int[1]? dim=None)", squeeze},
    {"permute(Tensor self, int[] dims)", permute},
    {"transpose.int swapdims(Tensor self, int dim0, int dim1)", transpose},
    {"swapaxes(Tensor self, int axis0, int axis1)", transpose},
    {"mT mH adjoint(Tensor self)", transpose_last, MAXIMUM_RANK},
    {"matrix_H(Tensor self)", transpose_last, 2},
    {"numpy_T(Tensor self)", reverse_dimensions},
    {"movedim.int|intlist moveaxis.int|intlist(Tensor self, int[1] source, int[1] destination)", move_dimensions},
    {"t(Tensor self)", transpose_matrix},
    {"expand broadcast_to(Tensor self, SymInt[] size, *, bool implicit=False)", expand},
    {"expand_as(Tensor self, Tensor other)", expand_as},
    {"broadcast_tensors(Tensor[] tensors)", broadcast_tensors},
    {"meshgrid.default|indexing(Tensor[] tensors, *, str indexing='ij')", meshgrid},
    {"sum_to_size _grad_sum_to_size(Tensor self, SymInt[]? size)", sum_to_size},
    {"atleast_1d(Tensor self)", at_least, 1},
    {"atleast_1d.Sequence(Tensor[] tensors)", at_least, 1},
    {"atleast_2d(Tensor self)", at_least, 2},
    {"atleast_2d.Sequence(Tensor[] tensors)", at_least, 2},
    {"atleast_3d(Tensor self)", at_least, 3},
    {"atleast_3d.Sequence(Tensor[] tensors)", at_least, 3},
    {"slice.Tensor(Tensor self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1)", slice},
    {"narrow(Tensor self, int dim, SymInt start, SymInt length)", narrow},
    {"select.int(Tensor self, int dim, SymInt index)", select_index},
    {"narrow.Tensor(Tensor self, int dim, Tensor start, SymInt length)", narrow_from_tensor},
    {"diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1)", diagonal},
    {"linalg_diagonal(Tensor A, *, int offset=0, int dim1=-2, int dim2=-1)", diagonal},
    {"unfold(Tensor self, int dimension, int size, int step)", unfold},
    {0},
};
