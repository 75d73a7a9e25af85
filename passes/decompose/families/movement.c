/* Ops that rearrange elements into new memory. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

static bool is_empty_vector(const Tensor *tensor)
{
    return tensor->shape.rank == 1 && sym_is(tensor->shape.sizes[0], 0);
}

enum { CONCATENATE, STACK };

static Datum join(Builder *b, const Call *call)
{
    Datum tensors = arg_tensors(call);
    DType dtype = result_type(b, tensors.items, tensors.count);
    ValueList pieces = {0};
    for (int i = 0; i < tensors.count; i++)
        if (call->variant == STACK || !is_empty_vector(tensors.items[i].tensor)) /* cat skips these at any rank */
            PUSH(b->arena, pieces, datum_as(b, tensors.items[i], dtype));
    if (!pieces.count)
        return fresh(b, datum_as(b, tensors.items[0], dtype));

    int rank = pieces.items[0]->shape.rank, axis = arg_axis(call, "dim", rank + (call->variant == STACK));
    FOR_EACH (piece, pieces) {
        if ((*piece)->shape.rank != rank)
            fail(b, "the tensors' numbers of dimensions differ, %d and %d", rank, (*piece)->shape.rank);
        if (call->variant == STACK)
            *piece = unsqueezed(b, *piece, axis);
    }
    Sym channels_last = ir_size(b, call->variant == CONCATENATE);
    for (int i = 0; i < tensors.count && !sym_is(channels_last, 0); i++)
        channels_last = sym_and(channels_last, suggests_channels_last(b, tensors.items[i].tensor));
    return fresh_in_format(b, ir_concat(b, pieces.items, pieces.count, axis), channels_last);
}

enum { HORIZONTALLY, VERTICALLY, IN_DEPTH, AS_COLUMNS };

static Datum stack_numpy(Builder *b, const Call *call)
{
    static const char *const ranks[] = {"atleast_1d", "atleast_2d", "atleast_3d", "atleast_1d"};
    Datum tensors = ATEN(call, ranks[call->variant], arg(call, "tensors"));
    Datum *pieces = COPY_ARRAY(b->arena, Datum, tensors.items, tensors.count);
    for (int i = 0; call->variant == AS_COLUMNS && i < tensors.count; i++)
        if (pieces[i].tensor->shape.rank == 1)
            pieces[i] = ATEN(call, "unsqueeze", pieces[i], 1);
    int axis = call->variant == IN_DEPTH ? 2 : call->variant != VERTICALLY;
    if (call->variant == HORIZONTALLY && tensors.count && pieces[0].tensor->shape.rank == 1)
        axis = 0;
    return ATEN(call, "cat", of_list(b, pieces, tensors.count), axis);
}

/* Pads each tensor to whole chunks, and joins the chunks that have the same number. */
static Datum chunk_cat(Builder *b, const Call *call)
{
    Datum tensors = arg(call, "tensors"), *pieces = NEW_ARRAY(b->arena, Datum, tensors.count);
    Sym chunks = arg_sym(call, "num_chunks");
    ir_require(b, sym_less(ir_size(b, 0), chunks), "num_chunks must be positive");
    for (int i = 0; i < tensors.count; i++) {
        Value x = datum_value(b, tensors.items[i]);
        int axis = arg_axis(call, "dim", x->shape.rank);
        Sym size = x->shape.sizes[axis], length = sym_divide_up(size, chunks);
        Sym missing = sym_subtract(sym_multiply(length, chunks), size);
        x = padded_along(b, x, axis, ir_size(b, 0), missing, ir_integer(b, x->dtype, 0));
        pieces[i] = ATEN(call, "flatten", ATEN(call, "unflatten", x, axis, TUPLE(b, chunks, length)), axis + 1);
    }
    return ATEN(call, "cat", of_list(b, pieces, tensors.count), -1);
}

static Datum cartesian_product(Builder *b, const Call *call)
{
    Datum tensors = arg(call, "tensors");
    for (int i = 0; i < tensors.count; i++)
        require_rank(b, datum_value(b, tensors.items[i]), "tensors", 1, 1);
    if (tensors.count == 1)
        return tensors.items[0];
    return ATEN(call, "flatten", ATEN(call, "stack", ATEN(call, "meshgrid", tensors), -1), 0, -2);
}

static Datum flip(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Axes axes = arg(call, "dims").count ? arg_axes(call, "dims", x->shape.rank) : 0;
    Sym at[MAXIMUM_RANK];
    shape_indices(x->shape, at);
    for (int d = 0; d < x->shape.rank; d++)
        if (has_axis(axes, d))
            at[d] = sym_subtract(sym_add_int(x->shape.sizes[d], -1), at[d]);
    return pointwise(call, ir_view(b, x, x->shape, at));
}

static Datum flip_axis(Builder *b, const Call *call)
{
    require_rank(b, arg_value(call, "self"), "self", call->variant + 1, MAXIMUM_RANK);
    return ATEN(call, "flip", arg(call, "self"), TUPLE(b, call->variant));
}

static Datum rotate(Builder *b, const Call *call)
{
    Datum self = arg(call, "self"), axes = arg(call, "dims");
    require_rank(b, datum_value(b, self), "self", 2, MAXIMUM_RANK);
    if (axes.count != 2)
        fail(b, "'dims' must have 2 entries, got %d", axes.count);
    arg_axes(call, "dims", self.tensor->shape.rank);
    int64_t turns = arg_int(call, "k") & 3;
    if (turns % 2 == 0)
        return turns ? ATEN(call, "flip", self, axes) : fresh(b, datum_value(b, self));
    return ATEN(call, "transpose", ATEN(call, "flip", self, TUPLE(b, axes.items[turns == 1])), axes.items[0],
                axes.items[1]);
}

static Value rolled(Builder *b, Value x, int axis, Sym shift)
{
    Sym at[MAXIMUM_RANK], size = x->shape.sizes[axis];
    shape_indices(x->shape, at);
    at[axis] = sym_modulo(sym_add(at[axis], sym_modulo(sym_multiply_int(shift, -1), size)), size);
    return ir_view(b, x, x->shape, at);
}

static Datum roll(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    SymList shifts = arg_syms(call, "shifts"), axes = arg_syms(call, "dims");
    if (shifts.count != (axes.count ? axes.count : 1))
        fail(b, "has %d shifts for %d dimensions", shifts.count, axes.count);
    if (!axes.count)
        return fresh(b, ir_reshape(b, rolled(b, as_vector(b, x), 0, shifts.items[0]), x->shape));
    for (int i = 0; i < axes.count; i++)
        x = rolled(b, x, wrap_axis(b, axes.items[i], x->shape.rank), shifts.items[i]);
    return fresh_image(b, x, arg_tensor(call, "self"));
}

/* Moves the zero frequency to the centre, or with a variant of -1 back. */
static Datum shift_spectrum(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    for (int d = 0; d < x->shape.rank; d++)
        if (has_axis(axes, d))
            x = rolled(b, x, d, sym_multiply_int(sym_divide_int(x->shape.sizes[d], 2), call->variant));
    return fresh(b, x);
}

enum { REPEAT, TILE };

static Datum repeat(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    Shape times = arg_shape(call, call->variant == TILE ? "dims" : "repeats");
    if (call->variant == REPEAT && times.rank < x->shape.rank)
        fail(b, "'repeats' has %d entries for %d dimensions", times.rank, x->shape.rank);
    x = at_least_rank(b, x, times.rank);
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    int whole = x->shape.rank - times.rank;
    domain_add_range(b, &domain, x->shape, 0, whole, at);
    for (int d = whole; d < x->shape.rank; d++) {
        Sym size = x->shape.sizes[d];
        at[d] = sym_modulo(domain_add(b, &domain, sym_multiply(size, times.sizes[d - whole])), size);
    }
    return fresh(b, ir_view(b, x, domain_shape(b, &domain), at));
}

/* Each i, repeats[i] times. */
static Value repeated_indices(const Call *call, Value repeats)
{
    Builder *b = call->b;
    require_rank(b, repeats, "repeats", 1, 1);
    if (!dtype_is_integer(repeats->dtype))
        fail(b, "'repeats' must have an integer type, got %s", dtype_name(repeats->dtype));
    repeats = ir_cast(b, repeats, DTYPE_I64);
    Value zero = ir_integer(b, DTYPE_I64, 0);
    repeats = ir_check(b, repeats, ir_binary(b, OP_LESS_EQUAL, zero, repeats), "a number of repeats is negative");
    Value sum = summed(b, repeats, only_axis(0), false);
    Sym count = repeats->shape.sizes[0], total;
    if (has_arg(call, "output_size")) {
        total = arg_size(call, "output_size");
        Value agrees = ir_binary(b, OP_EQUAL, sum, ir_symbolic(b, DTYPE_I64, total));
        ir_keep(b, ir_check(b, agrees, agrees, "output_size is not the sum of the repeats"));
    } else {
        total = ir_read(b, sum, "sum of the repeats", (SymRange){0, INT64_MAX}, sym_typical(count));
    }
    Value ends = ir_scan(b, OP_ADD, repeats, 0);
    return checked_index(b, search_sorted(b, ends, counting(b, total), SEARCH_RIGHT), count, false);
}

static Datum repeat_indices(Builder *b, const Call *call)
{
    Value repeats = arg_value(call, "repeats");
    return fresh(b, ir_cast(b, repeated_indices(call, repeats), repeats->dtype));
}

static Datum repeat_interleave(Builder *b, const Call *call)
{
    Value x = has_arg(call, "dim") ? at_least_1d(b, arg_value(call, "self")) : as_vector(b, arg_value(call, "self"));
    int axis = has_arg(call, "dim") ? arg_axis(call, "dim", x->shape.rank) : 0;
    if (arg(call, "repeats").kind == DATUM_TENSOR) {
        Value repeats = ir_broadcast(b, arg_value(call, "repeats"), ir_shape(b, &x->shape.sizes[axis], 1));
        return fresh(b, read_slices(b, x, axis, repeated_indices(call, repeats)));
    }
    Sym times = arg_size(call, "repeats"), size = sym_multiply(x->shape.sizes[axis], times);
    if (has_arg(call, "output_size"))
        require_equal(b, arg_sym(call, "output_size"), size, "output_size and the result's size");
    return fresh(b, repeated_in_runs(b, x, axis, times, size));
}

const AtenRow movement_rows[] = {
    {"cat concat concatenate(Tensor[] tensors, int dim=0)", join, CONCATENATE},
    {"stack _stack(Tensor[] tensors, int dim=0)", join, STACK},
    {"hstack(Tensor[] tensors)", stack_numpy, HORIZONTALLY},
    {"vstack row_stack(Tensor[] tensors)", stack_numpy, VERTICALLY},
    {"dstack(Tensor[] tensors)", stack_numpy, IN_DEPTH},
    {"column_stack(Tensor[] tensors)", stack_numpy, AS_COLUMNS},
    {"_chunk_cat(Tensor[] tensors, int dim, int num_chunks)", chunk_cat},
    {"cartesian_prod(Tensor[] tensors)", cartesian_product},
    {"flip(Tensor self, int[] dims)", flip},
    {"flipud(Tensor self)", flip_axis, 0},
    {"fliplr(Tensor self)", flip_axis, 1},
    {"rot90(Tensor self, int k=1, int[] dims=[0, 1])", rotate},
    {"roll(Tensor self, SymInt[1] shifts, int[1] dims=[])", roll},
    {"fft_fftshift(Tensor self, int[1]? dim=None)", shift_spectrum, 1},
    {"fft_ifftshift(Tensor self, int[1]? dim=None)", shift_spectrum, -1},
    {"repeat(Tensor self, SymInt[] repeats)", repeat, REPEAT},
    {"tile(Tensor self, SymInt[] dims)", repeat, TILE},
    {"repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None)", repeat_indices},
    {"repeat_interleave.self_Tensor|self_int(Tensor self, Operand repeats, int? dim=None, *, "
     "SymInt? output_size=None)",
     repeat_interleave},
    {0},
};
