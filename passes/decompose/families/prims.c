/* The prims namespace. Most are ATen ops under another name; those that see memory are beside their ATen twins. */
#include "passes/decompose/aten.h"

#define ONE "(Operand self)"
#define TWO "(Operand self, Operand other)"
#define SAME(name, parameters) RENAMED(name, #name, parameters)

/* The prim, the ATen op that takes the same arguments in the same order, and the prim's parameters. */
/* clang-format off */
#define RENAMED_PRIMS \
    SAME(abs, ONE) SAME(acos, ONE) SAME(acosh, ONE) SAME(asin, ONE) SAME(asinh, ONE) SAME(atan, ONE) SAME(atanh, ONE) \
    SAME(bitwise_not, ONE) SAME(ceil, ONE) SAME(conj_physical, ONE) SAME(cos, ONE) SAME(cosh, ONE) SAME(digamma, ONE) \
    SAME(erf, ONE) SAME(erfc, ONE) SAME(exp, ONE) SAME(exp2, ONE) SAME(expm1, ONE) SAME(floor, ONE) SAME(frexp, ONE) \
    SAME(isfinite, ONE) SAME(lgamma, ONE) SAME(log, ONE) SAME(log10, ONE) SAME(log1p, ONE) SAME(log2, ONE) \
    SAME(neg, ONE) SAME(real, ONE) SAME(reciprocal, ONE) SAME(round, ONE) SAME(rsqrt, ONE) SAME(sign, ONE) \
    SAME(signbit, ONE) SAME(sin, ONE) SAME(sinh, ONE) SAME(sqrt, ONE) SAME(tan, ONE) SAME(tanh, ONE) SAME(trunc, ONE) \
    SAME(add, TWO) SAME(atan2, TWO) SAME(bitwise_and, TWO) SAME(bitwise_or, TWO) SAME(bitwise_xor, TWO) SAME(eq, TWO) \
    SAME(fmax, TWO) SAME(fmin, TWO) SAME(fmod, TWO) SAME(gcd, TWO) SAME(ge, TWO) SAME(gt, TWO) SAME(hypot, TWO) \
    SAME(le, TWO) SAME(lt, TWO) SAME(maximum, TWO) SAME(minimum, TWO) SAME(mul, TWO) SAME(ne, TWO) \
    SAME(nextafter, TWO) SAME(pow, TWO) SAME(remainder, TWO) SAME(sub, TWO) \
    SAME(cat, "(Tensor[] tensors, int dim)") \
    SAME(conj, "(Tensor a)") \
    SAME(fill, "(Tensor self, Scalar value)") \
    SAME(item, "(Tensor a)") \
    SAME(squeeze, "(Tensor a, int[] dimensions)") \
    SAME(where, "(Tensor pred, Operand a, Operand b)") \
    SAME(igamma, TWO) SAME(igammac, TWO) \
    RENAMED(bessel_j0, "special_bessel_j0", ONE) \
    RENAMED(bessel_j1, "special_bessel_j1", ONE) \
    RENAMED(bessel_i0, "i0", ONE) \
    RENAMED(bessel_i0e, "special_i0e", ONE) \
    RENAMED(bessel_i1, "special_i1", ONE) \
    RENAMED(bessel_i1e, "special_i1e", ONE) \
    RENAMED(erf_inv, "erfinv", ONE) \
    RENAMED(erfcx, "special_erfcx", ONE) \
    RENAMED(ndtri, "special_ndtri", ONE) \
    RENAMED(spherical_bessel_j0, "special_spherical_bessel_j0", ONE) \
    RENAMED(zeta, "special_zeta", TWO) \
    RENAMED(shift_left, "bitwise_left_shift", TWO) \
    RENAMED(shift_right_arithmetic, "bitwise_right_shift", TWO) \
    RENAMED(collapse_view, "flatten", "(Tensor a, int start, int end)") \
    RENAMED(copy_to, "copy_", "(Tensor a, Tensor b)") \
    RENAMED(reshape, "view_copy.default", "(Tensor a, SymInt[] shape)") \
    RENAMED(resize, "resize_", "(Tensor a, SymInt[] shape)") \
    RENAMED(rev, "flip", "(Tensor a, int[] dims)") \
    RENAMED(transpose, "permute", "(Tensor a, int[] permutation)") \
    RENAMED(view_of, "alias", "(Tensor a)")

#define RENAMED(name, op, parameters) PRIM_##name,
enum { RENAMED_PRIMS };
#undef RENAMED
#define RENAMED(name, op, parameters) op,
static const char *const aten_names[] = {RENAMED_PRIMS};
#undef RENAMED
/* clang-format on */

static Datum renamed(Builder *b, const Call *call)
{
    (void)b;
    return call_op(call, aten_names[call->variant], call->arguments, call->count);
}

/* Integers divide toward zero. */
static Datum divide(Builder *b, const Call *call)
{
    Datum mode = dtype_is_float(result_type(b, call->arguments, 2)) ? NONE : of_string(b, "trunc");
    return ATEN(call, "div", arg(call, "self"), arg(call, "other"), with_keyword("rounding_mode", mode));
}

static Datum cube_root(Builder *b, const Call *call)
{
    Value self = arg_float(call, "self"), x = ir_widen(b, self);
    Value root = binary_real(b, OP_POW, absolute(b, x), 1.0 / 3);
    return pointwise(call, ir_cast(b, ir_binary(b, OP_COPYSIGN, root, x), self->dtype));
}

static Datum broadcast_in_dim(Builder *b, const Call *call)
{
    const Tensor *x = arg_tensor(call, "a");
    Shape shape = arg_shape(call, "shape");
    SymList axes = arg_syms(call, "broadcast_dimensions");
    if (axes.count != x->shape.rank)
        fail(b, "'broadcast_dimensions' has %d entries for %d dimensions", axes.count, x->shape.rank);
    Sym at[MAXIMUM_RANK];
    for (int d = 0, previous = -1; d < axes.count; d++) {
        int axis = wrap_axis(b, axes.items[d], shape.rank);
        if (axis <= previous)
            fail(b, "'broadcast_dimensions' must ascend");
        previous = axis;
        at[d] = ir_size(b, 0);
        if (sym_is(x->shape.sizes[d], 1))
            continue;
        require_equal(b, x->shape.sizes[d], shape.sizes[axis], "a size that is not 1 and its broadcast size");
        at[d] = sym_index(axis, shape.sizes[axis]);
    }
    return of_tensor(b, tensor_view(b, x, shape, at));
}

static Datum collapse(Builder *b, const Call *call)
{
    return unaliased(b, call_op(call, "flatten", call->arguments, call->count));
}

static Datum split_dim(Builder *b, const Call *call)
{
    return ATEN(call, "unflatten", arg(call, "a"), arg(call, "dim"), TUPLE(b, arg(call, "outer_length"), -1));
}

static Datum copy(Builder *b, const Call *call)
{
    const Tensor *x = call->arguments[0].tensor;
    Value value = ir_cast(b, tensor_read(b, x), arg_dtype(call, "dtype", x->dtype));
    return of_tensor(b, tensor_create(b, value, arg_format_strides(call, x)));
}

static Datum copy_strided(Builder *b, const Call *call)
{
    const Tensor *x = arg_tensor(call, "a");
    Datum result = ATEN(call, "new_empty_strided", arg(call, "a"), x->shape, arg(call, "stride"));
    tensor_write(b, result.tensor, tensor_read(b, x));
    return result;
}

static Datum reduce(Builder *b, const Call *call)
{
    Value x = arg_value(call, "inp");
    bool accumulates = call->variant == OP_ADD || call->variant == OP_MULTIPLY;
    bool has_none = call->variant == OP_MULTIPLY && has_arg(call, "dims") && !arg(call, "dims").count;
    if (!accumulates)
        x = ATEN_VALUE(call, call->variant == OP_MAXIMUM ? "amax" : "amin", x, arg(call, "dims"));
    else if (!has_none)
        x = ir_reduce(b, (Op)call->variant, dtype_is_float(x->dtype) ? x : ir_cast(b, x, DTYPE_I64),
                      arg_axes(call, "dims", x->shape.rank), false);
    return fresh(b, ir_cast(b, x, arg_dtype(call, "output_dtype", x->dtype)));
}

static Datum variance(Builder *b, const Call *call)
{
    Value y = ATEN_VALUE(call, "var.correction", arg(call, "inp"), arg(call, "dims"),
                         with_keyword("correction", arg(call, "correction")));
    return fresh(b, ir_cast(b, y, arg_dtype(call, "output_dtype", y->dtype)));
}

enum { EMPTY, EMPTY_STRIDED, EMPTY_PERMUTED, FULL, FULL_LIKE, SCALAR_TENSOR };

static Datum create(Builder *b, const Call *call)
{
    static const char *const ops[] = {"empty", "empty_strided", "empty_permuted", "full", "full_like", "scalar_tensor"};
    Datum first = call->arguments[0], dtype = with_keyword("dtype", arg(call, "dtype"));
    if (call->variant == SCALAR_TENSOR && dtype.kind == DATUM_NONE)
        dtype = with_keyword("dtype", of_dtype(result_type(b, &first, 1)));
    if (call->variant == EMPTY || call->variant == SCALAR_TENSOR)
        return call_op(call, ops[call->variant], DATUMS(b, first, dtype));
    return ATEN(call, ops[call->variant], first, call->arguments[1], dtype);
}

static Datum iota(Builder *b, const Call *call)
{
    Shape shape = arg_shape(call, "length");
    Sym element = sym_add(arg_sym(call, "start"), sym_multiply(sym_index(0, shape.sizes[0]), arg_sym(call, "step")));
    return fresh(b, ir_cast(b, ir_index(b, DTYPE_I64, shape, element), arg(call, "dtype").dtype));
}

static Datum normal(Builder *b, const Call *call)
{
    (void)b;
    Datum empty = ATEN(call, "empty", arg(call, "shape"), with_keyword("dtype", arg(call, "dtype")));
    return ATEN(call, "normal_", empty, arg(call, "mean"), arg(call, "std"),
                with_keyword("generator", arg(call, "generator")));
}

static Datum uniform(Builder *b, const Call *call)
{
    (void)b;
    Datum dtype = with_keyword("dtype", arg(call, "dtype"));
    return ATEN(call, "uniform_", ATEN(call, "empty_strided", arg(call, "shape"), arg(call, "stride"), dtype),
                arg(call, "low"), arg(call, "high"), with_keyword("generator", arg(call, "generator")));
}

#define REDUCED "(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None)"
#define PLACED "ScalarType dtype, Device? device=None, bool requires_grad=False"
#define RENAMED(name, op, parameters) {"prims::" #name parameters, renamed, PRIM_##name},

const AtenRow prims_rows[] = {
    {"prims::div" TWO, divide},
    {"prims::cbrt(Tensor self)", cube_root},
    {"prims::broadcast_in_dim(Tensor a, SymInt[] shape, int[] broadcast_dimensions)", broadcast_in_dim},
    {"prims::collapse(Tensor a, int start, int end)", collapse},
    {"prims::split_dim(Tensor a, int dim, SymInt outer_length)", split_dim},
    {"prims::clone(Tensor self, *, " MEMORY_FORMAT ")", copy},
    {"prims::convert_element_type(Tensor a, ScalarType dtype)", copy},
    {"prims::device_put(Tensor a, Device device, bool non_blocking=False)", copy},
    {"prims::copy_strided(Tensor a, SymInt[] stride)", copy_strided},
    {"prims::sum" REDUCED, reduce, OP_ADD},
    {"prims::prod" REDUCED, reduce, OP_MULTIPLY},
    {"prims::amax" REDUCED, reduce, OP_MAXIMUM},
    {"prims::amin" REDUCED, reduce, OP_MINIMUM},
    {"prims::var(Tensor inp, int[]? dims, float? correction=1, *, ScalarType? output_dtype=None)", variance},
    {"prims::empty(SymInt[] shape, *, " PLACED ")", create, EMPTY},
    {"prims::empty_strided(SymInt[] shape, SymInt[] strides, *, " PLACED ")", create, EMPTY_STRIDED},
    {"prims::empty_permuted(SymInt[] shape, int[] physical_layout, *, " PLACED ")", create, EMPTY_PERMUTED},
    {"prims::full(SymInt[] shape, Scalar fill_value, *, " PLACED ")", create, FULL},
    {"prims::full_like(Tensor a, Scalar fill_value, *, " PLACED ")", create, FULL_LIKE},
    {"prims::scalar_tensor(Scalar s, *, ScalarType? dtype=None, Device? device=None)", create, SCALAR_TENSOR},
    {"prims::iota(SymInt length, *, SymInt start, SymInt step, " PLACED ")", iota},
    {"prims::normal(SymInt[] shape, *, Scalar mean, Scalar std, " PLACED ", Generator? generator=None)", normal},
    {"prims::uniform(SymInt[] shape, *, Scalar low, Scalar high, ScalarType dtype, Device device, SymInt[] stride, "
     "Generator? generator=None)",
     uniform},
    /* clang-format off */
    RENAMED_PRIMS
    {0},
    /* clang-format on */
};
