/* Tensors made from sizes and numbers. An `empty` tensor holds zeros, so that runs repeat. */
#include "passes/decompose/aten.h"

/* Every element is `fill_value`, or else the row's variant. `self` lends whatever the other arguments leave out. */
static Datum filled(Builder *b, const Call *call)
{
    const Tensor *like = has_arg(call, "self") ? arg_tensor(call, "self") : NULL;
    Datum fill = has_arg(call, "fill_value") ? arg(call, "fill_value") : of_real(b, call->variant);
    DType dtype = arg_dtype(call, "dtype", like ? like->dtype : result_type(b, &fill, 1));
    Tensor model = like && !has_arg(call, "size") ? *like : (Tensor){.shape = arg_shape(call, "size")};
    Value value = ir_broadcast(b, datum_as(b, fill, dtype), model.shape);
    return of_tensor(b, tensor_create(b, value, arg_format_strides(call, &model)));
}

static Datum scalar_tensor(Builder *b, const Call *call)
{
    return fresh(b, arg_as(call, "s", arg_dtype(call, "dtype", default_float(b))));
}

static Sym range_length(const Call *call, Datum start, Datum end, Datum step)
{
    Builder *b = call->b;
    if (datum_equals(step, 0))
        fail(b, "the step must not be zero");
    Datum span = ATEN(call, "operator::sub", end, start);
    Sym length;
    if (span.kind == DATUM_REAL || step.kind == DATUM_REAL) {
        length = ATEN(call, "math::ceil", ATEN(call, "operator::truediv", span, step)).integer;
    } else {
        ir_require(b, sym_not(sym_equal(step.integer, ir_size(b, 0))), "the step must not be zero");
        length = sym_multiply_int(sym_divide(sym_multiply_int(span.integer, -1), step.integer), -1);
    }
    ir_require(b, sym_less_equal(ir_size(b, 0), length), "the step leads away from the end");
    return length;
}

static Datum arange(Builder *b, const Call *call)
{
    Datum start = has_arg(call, "start") ? arg(call, "start") : of_int(b, 0), end = arg(call, "end");
    Datum step = has_arg(call, "step") ? arg(call, "step") : of_int(b, 1);
    DType dtype = arg_dtype(call, "dtype", promote_types(result_type(b, DATUMS(b, start, end, step)), DTYPE_I64));
    if (dtype == DTYPE_I64) { /* for this type alone, PyTorch truncates the bounds before it counts */
        start = ATEN(call, "math::trunc", start);
        end = ATEN(call, "math::trunc", end);
        step = ATEN(call, "math::trunc", step);
    }
    Sym length = range_length(call, start, end, step);
    Shape shape = ir_shape(b, &length, 1);
    if (start.kind != DATUM_REAL && step.kind != DATUM_REAL) {
        Sym element = sym_add(start.integer, sym_multiply(sym_index(0, length), step.integer));
        return fresh(b, ir_cast(b, ir_index(b, DTYPE_I64, shape, element), dtype));
    }
    DType wide = dtype_is_float(dtype) ? DTYPE_F64 : DTYPE_I64;
    Value position = ir_cast(b, ir_iota(b, shape, 0), wide);
    Value offset = ir_multiply(b, position, datum_as(b, step, wide));
    return fresh(b, ir_cast(b, ir_add(b, offset, datum_as(b, start, wide)), dtype));
}

/* Unlike arange, it includes its end. */
static Datum closed_range(Builder *b, const Call *call)
{
    Datum start = arg(call, "start"), step = arg(call, "step");
    if (datum_equals(step, 0))
        fail(b, "the step must not be zero");
    Datum steps = ATEN(call, "operator::floordiv", ATEN(call, "operator::sub", arg(call, "end"), start), step);
    Sym count = ATEN(call, "math::floor", steps).integer;
    ir_require(b, sym_less_equal(ir_size(b, 0), count), "the step leads away from the end");
    Value position = ir_cast(b, counting(b, sym_add_int(count, 1)), DTYPE_F64);
    Value offset = ir_multiply(b, position, datum_as(b, step, DTYPE_F64));
    return fresh(
        b, ir_cast(b, ir_add(b, offset, datum_as(b, start, DTYPE_F64)), arg_dtype(call, "dtype", default_float(b))));
}

/* A GPU's pow may fall just short of a whole number, which a cast to an integer would then lose. */
static Value whole_power(Builder *b, Value base, Value exponent)
{
    Value power = ir_binary(b, OP_POW, base, exponent);
    Value counts = ir_binary(b, OP_EQUAL, ir_unary(b, OP_RINT, absolute(b, exponent)), exponent);
    Value is_whole = both(b, counts, ir_binary(b, OP_EQUAL, ir_unary(b, OP_RINT, base), base));
    return ir_select(b, is_whole, ir_unary(b, OP_RINT, power), power);
}

/* Each half counts from its own end, so that both ends are exact. */
static Datum spaced(Builder *b, const Call *call)
{
    bool logarithmic = has_arg(call, "base");
    DType dtype = arg_dtype(call, "dtype", default_float(b));
    DType wide = dtype_is_float(dtype) && !logarithmic ? dtype_widened(dtype) : DTYPE_F64;
    DType given = logarithmic && sym_is(arg_sym(call, "steps"), 1) ? DTYPE_F64 : dtype;
    Value start = ir_cast(b, arg_as(call, "start", given), wide), end = ir_cast(b, arg_as(call, "end", given), wide);
    require_rank(b, start, "start", 0, 0);
    require_rank(b, end, "end", 0, 0);
    Shape shape = arg_shape(call, "steps");
    Sym one = ir_size(b, 1), steps = shape.sizes[0], last = sym_subtract(steps, one), index = sym_index(0, steps);
    Value span = ir_subtract(b, end, start), step = ir_divide(b, span, ir_symbolic(b, wide, sym_maximum(last, one)));
    Sym in_first_half = sym_less(index, sym_maximum(sym_divide_int(steps, 2), one));
    Value distance = ir_index(b, DTYPE_I64, shape, sym_select(in_first_half, index, sym_subtract(index, last)));
    Value origin = ir_select(b, ir_index(b, DTYPE_BOOL, shape, in_first_half), start, end);
    Value y = ir_add(b, origin, ir_multiply(b, step, ir_cast(b, distance, wide)));
    if (logarithmic)
        y = whole_power(b, arg_as(call, "base", wide), y);
    return fresh(b, ir_cast(b, y, dtype));
}

static Datum eye(Builder *b, const Call *call)
{
    Sym sizes[] = {arg_size(call, "n"), arg_size(call, has_arg(call, "m") ? "m" : "n")};
    return fresh(b, identity_matrices(b, arg_dtype(call, "dtype", default_float(b)), ir_shape(b, sizes, 2)));
}

enum { BY_ARGUMENT, INCREASING };

static Datum vandermonde(Builder *b, const Call *call)
{
    Value x = call->variant == INCREASING ? at_least_1d(b, arg_value(call, "x")) : arg_value(call, "x");
    require_rank(b, x, "x", 1, call->variant == INCREASING ? MAXIMUM_RANK - 1 : 1);
    int last = x->shape.rank;
    Sym columns = has_arg(call, "N") ? arg_size(call, "N") : x->shape.sizes[last - 1];
    x = with_trailing(b, dtype_is_float(x->dtype) ? x : ir_cast(b, x, DTYPE_I64), 1);
    Value is_first = is_exactly(b, counting(b, columns), 0);
    Value powers = ir_scan(b, OP_MULTIPLY, except_where(b, x, is_first, 1), last);
    return call->variant == INCREASING || arg_bool(call, "increasing") ? fresh(b, powers)
                                                                       : ATEN(call, "fliplr", powers);
}

#define ENDS ".default|Tensor_Tensor|Tensor_Scalar|Scalar_Tensor(Operand start, Operand end, int steps, "
#define OPTIONS "*, " TENSOR_OPTIONS ")"
#define FORMAT_OPTIONS "*, " TENSOR_OPTIONS ", " MEMORY_FORMAT ")"

const AtenRow creation_rows[] = {
    {"empty.memory_format(SymInt[] size, " FORMAT_OPTIONS, filled, 0},
    {"zeros(SymInt[] size, " OPTIONS, filled, 0},
    {"ones(SymInt[] size, " OPTIONS, filled, 1},
    {"full(SymInt[] size, Scalar fill_value, " OPTIONS, filled},
    {"empty_like zeros_like(Tensor self, " FORMAT_OPTIONS, filled, 0},
    {"ones_like(Tensor self, " FORMAT_OPTIONS, filled, 1},
    {"full_like(Tensor self, Scalar fill_value, " FORMAT_OPTIONS, filled},
    {"new_empty new_zeros(Tensor self, SymInt[] size, " OPTIONS, filled, 0},
    {"new_ones(Tensor self, SymInt[] size, " OPTIONS, filled, 1},
    {"new_full(Tensor self, SymInt[] size, Scalar fill_value, " OPTIONS, filled},
    {"scalar_tensor(Scalar s, " OPTIONS, scalar_tensor},
    {"arange(Scalar end, " OPTIONS, arange},
    {"arange.start|start_step(Scalar start, Scalar end, Scalar step=1, " OPTIONS, arange},
    {"range.default|step(Scalar start, Scalar end, Scalar step=1, " OPTIONS, closed_range},
    {"linspace" ENDS OPTIONS, spaced},
    {"logspace" ENDS "float base=10.0, " OPTIONS, spaced},
    {"eye(SymInt n, " OPTIONS, eye},
    {"eye.m(SymInt n, SymInt m, " OPTIONS, eye},
    {"vander(Tensor x, int? N=None, bool increasing=False)", vandermonde, BY_ARGUMENT},
    {"linalg_vander(Tensor x, *, SymInt? N=None)", vandermonde, INCREASING},
    {0},
};
