/* Differences, derivatives and integrals of sampled functions. */
#include "passes/decompose/aten.h"

/* x without `first` elements at the start of the axis and `last` at its end. */
static Value trimmed(Builder *b, Value x, int axis, int first, int last)
{
    Sym length = sym_maximum(sym_add_int(x->shape.sizes[axis], -first - last), ir_size(b, 0));
    return sliced(b, x, axis, ir_size(b, first), length);
}

/* combine(x[i + 1], x[i]) */
static Value of_neighbours(Builder *b, Op combine, Value x, int axis)
{
    Value later = trimmed(b, x, axis, 1, 0);
    return ir_binary(b, combine, later, trimmed(b, x, axis, 0, 1));
}

static Datum diff(Builder *b, const Call *call)
{
    enum { HIGHEST_ORDER = 4096 }; /* each order adds nodes */
    Value x = arg_value(call, "self");
    int axis = arg_axis(call, "dim", x->shape.rank);
    int64_t order = arg_int(call, "n");
    if (order < 0 || order > HIGHEST_ORDER)
        fail(b, "n must be from 0 to %d", HIGHEST_ORDER);
    if (order && has_arg(call, "prepend"))
        x = ATEN_VALUE(call, "cat", TUPLE(b, arg(call, "prepend"), x), axis);
    if (order && has_arg(call, "append"))
        x = ATEN_VALUE(call, "cat", TUPLE(b, x, arg(call, "append")), axis);
    for (int64_t k = 0; k < order; k++)
        x = of_neighbours(b, x->dtype == DTYPE_BOOL ? OP_XOR : OP_SUBTRACT, x, axis);
    return fresh(b, x);
}

/* The widths of the intervals, which broadcast against y. */
static Datum arg_widths(const Call *call, Value y, int axis)
{
    Builder *b = call->b;
    if (!has_arg(call, "x"))
        return arg(call, "dx");
    Value x = arg_value(call, "x");
    if (x->shape.rank == 1) {
        require_equal(b, x->shape.sizes[0], y->shape.sizes[axis], "the numbers of places and of samples");
        x = with_trailing(b, x, y->shape.rank - 1 - axis);
    }
    return fresh(b, of_neighbours(b, OP_SUBTRACT, at_least_rank(b, x, y->shape.rank), axis));
}

enum { TOTAL, CUMULATIVE };

static Datum trapezoid(Builder *b, const Call *call)
{
    Value y = arg_value(call, "y");
    int axis = arg_axis(call, "dim", y->shape.rank);
    if (y->dtype == DTYPE_BOOL)
        fail(b, "does not take bool");
    if (call->variant == TOTAL && sym_is(y->shape.sizes[axis], 0))
        return fresh(b, summed(b, y, only_axis(axis), false));
    Datum widths = arg_widths(call, y, axis);
    if (call->variant == TOTAL && widths.kind != DATUM_TENSOR) { /* each sample counts fully, and the ends by half */
        Datum first = ATEN(call, "select", y, axis, 0);
        Datum ends = ATEN(call, "add", first, ATEN(call, "select", y, axis, -1));
        Datum sum = ATEN(call, "sum", y, axis);
        return ATEN(call, "mul", ATEN(call, "sub", sum, ATEN(call, "mul", ends, 0.5)), widths);
    }
    Datum areas = ATEN(call, "mul", of_neighbours(b, OP_ADD, y, axis), widths);
    return ATEN(call, "div", ATEN(call, call->variant == TOTAL ? "sum" : "cumsum", areas, axis), 2.0);
}

/* Samples along an axis, with the widths between them. Those have one dimension or none. */
typedef struct {
    Value y, widths;
    int axis;
} Samples;

static Value width_from(Builder *b, const Samples *samples, Sym start, Sym count)
{
    if (!samples->widths->shape.rank)
        return samples->widths;
    return with_trailing(b, sliced(b, samples->widths, 0, start, count), samples->y->shape.rank - 1 - samples->axis);
}

static Value rise_from(Builder *b, const Samples *samples, Sym start, Sym count, int span)
{
    Value later = sliced(b, samples->y, samples->axis, sym_add_int(start, span), count);
    return ir_subtract(b, later, sliced(b, samples->y, samples->axis, start, count));
}

static Value slope_from(Builder *b, const Samples *samples, Sym start, Sym count)
{
    Value rise = rise_from(b, samples, start, count, 1);
    return ir_divide(b, rise, width_from(b, samples, start, count));
}

/* The slope of the parabola through three neighbours, at the first (0), the middle (1) or the last (2) of them. */
static Value parabola_slope(Builder *b, const Samples *samples, Sym start, Sym count, int at)
{
    if (at == 1 && !samples->widths->shape.rank)
        return multiply_real(b, ir_divide(b, rise_from(b, samples, start, count, 2), samples->widths), 0.5);
    Sym next = sym_add_int(start, 1);
    Value left = slope_from(b, samples, start, count), right = slope_from(b, samples, next, count);
    Value left_width = width_from(b, samples, start, count), right_width = width_from(b, samples, next, count);
    Value turn = ir_subtract(b, right, left), bend = ir_divide(b, turn, ir_add(b, left_width, right_width));
    if (at == 2)
        return ir_add(b, right, ir_multiply(b, bend, right_width));
    return ir_binary(b, at ? OP_ADD : OP_SUBTRACT, left, ir_multiply(b, bend, left_width));
}

static Datum derivative(const Call *call, Value self, int axis, Datum spacing)
{
    Builder *b = call->b;
    bool has_places = spacing.kind == DATUM_TENSOR && spacing.tensor->shape.rank;
    DType dtype = float_type(b, has_places ? promote_types(self->dtype, spacing.tensor->dtype) : self->dtype);
    Samples samples = {ir_cast(b, self, dtype_widened(dtype)), .axis = axis};
    samples.widths = datum_as(b, spacing, samples.y->dtype);
    Sym size = self->shape.sizes[axis], zero = ir_size(b, 0), one = ir_size(b, 1);
    if (has_places) {
        require_rank(b, samples.widths, "spacing", 1, 1);
        require_equal(b, samples.widths->shape.sizes[0], size, "the numbers of places and of samples");
        samples.widths = of_neighbours(b, OP_SUBTRACT, samples.widths, 0);
    }
    int64_t order = arg_int(call, "edge_order");
    if (order != 1 && order != 2)
        fail(b, "edge_order must be 1 or 2");
    ir_require(b, sym_less(ir_size(b, order), size), "dimension %d must be longer than edge_order", axis);
    Sym last = sym_add_int(size, -1 - order);
    Value pieces[3];
    pieces[0] = order == 1 ? slope_from(b, &samples, zero, one) : parabola_slope(b, &samples, zero, one, 0);
    pieces[1] = parabola_slope(b, &samples, zero, sym_add_int(size, -2), 1);
    pieces[2] = order == 1 ? slope_from(b, &samples, last, one) : parabola_slope(b, &samples, last, one, 2);
    return fresh(b, ir_cast(b, ir_concat(b, pieces, 3, axis), dtype));
}

static Datum gradient(Builder *b, const Call *call)
{
    Value self = arg_value(call, "self");
    SymList axes = arg_syms(call, "dim");
    for (int d = 0; !has_arg(call, "dim") && d < self->shape.rank; d++)
        PUSH(b->arena, axes, ir_size(b, d));
    Datum spacing = has_arg(call, "spacing") ? arg(call, "spacing") : of_int(b, 1);
    if (spacing.kind == DATUM_LIST && spacing.count != axes.count)
        fail(b, "has %d spacings for %d dimensions", spacing.count, axes.count);
    Datum *results = NEW_ARRAY(b->arena, Datum, axes.count);
    for (int i = 0; i < axes.count; i++)
        results[i] = derivative(call, self, wrap_axis(b, axes.items[i], self->shape.rank),
                                spacing.kind == DATUM_LIST ? spacing.items[i] : spacing);
    return of_list(b, results, axes.count);
}

#define GRADIENT_OPTIONS "int[1]? dim=None, int edge_order=1)"

const AtenRow calculus_rows[] = {
    {"diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)", diff},
    {"trapezoid.x trapz.x(Tensor y, Tensor x, *, int dim=-1)", trapezoid, TOTAL},
    {"trapezoid.dx trapz.dx(Tensor y, *, Scalar dx=1, int dim=-1)", trapezoid, TOTAL},
    {"cumulative_trapezoid.x(Tensor y, Tensor x, *, int dim=-1)", trapezoid, CUMULATIVE},
    {"cumulative_trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1)", trapezoid, CUMULATIVE},
    {"gradient.scalarint|scalararray|array(Tensor self, *, Scalar? spacing=None, " GRADIENT_OPTIONS, gradient},
    {"gradient.scalarrayint|scalarrayarray|tensorarrayint|tensorarray(Tensor self, *, Operand[] "
     "spacing, " GRADIENT_OPTIONS,
     gradient},
    {0},
};
