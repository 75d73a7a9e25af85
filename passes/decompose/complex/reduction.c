/* The complex rules of ops that see only magnitudes, and of the reductions that are not linear. */
#include "passes/decompose/algorithms/complex_math.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/complex/rules.h"
#include "passes/decompose/control/region.h"

enum { MAGNITUDES, TRUTH };

static Datum on_magnitudes(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    Datum *arguments = COPY_ARRAY(b->arena, Datum, call->arguments, call->count);
    for (Datum *argument = arguments; argument < arguments + call->count; argument++) {
        if (argument->kind == DATUM_DTYPE) {
            argument->dtype = dtype_part(argument->dtype);
        } else if (argument->kind == DATUM_TENSOR && datum_is_complex(*argument)) {
            DType dtype = dtype_complex_of(dtype_part(arg_dtype(call, "dtype", argument->tensor->dtype)));
            Value value = rule->variant == TRUTH ? datum_as(b, *argument, DTYPE_BOOL)
                                                 : complex_abs(b, datum_parts(b, *argument, dtype));
            *argument = stand_in(b, value, *argument);
        }
    }
    return decompose_real(call, arguments);
}

/* Of a matrix, the nuclear norm and those of the orders 2 and -2 depend on more than the magnitudes. */
static Datum norm(const Call *call, const ComplexRule *rule)
{
    int rank = arg_tensor(call, "self")->shape.rank, count = has_arg(call, "dim") ? arg(call, "dim").count : rank;
    Datum order = arg(call, "ord");
    bool is_spectral =
        order.kind == DATUM_STRING ? !lists_word("fro", order.text) : datum_equals(order, 2) || datum_equals(order, -2);
    if (is_spectral && (count ? count : rank) == 2)
        refuse_complex(call->b);
    return on_magnitudes(call, rule);
}

static Datum distance(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    return ATEN(call, "linalg_vector_norm", ATEN(call, "sub", arg(call, "self"), arg(call, "other")), arg(call, "p"));
}

enum { VARIANCE, DEVIATION };

/* The parts' variances add up. */
static Datum variance(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    Complex z = datum_parts(b, arg(call, "self"), arg_tensor(call, "self")->dtype);
    Datum *arguments = COPY_ARRAY(b->arena, Datum, call->arguments, call->count);
    Value spreads[2], means[2] = {0};
    for (int part = 0; part < 2; part++) {
        arguments[0] = fresh(b, part ? z.im : z.re);
        Datum result = decompose_real(call, arguments);
        spreads[part] = datum_value(b, result.kind == DATUM_LIST ? result.items[0] : result);
        means[part] = result.kind == DATUM_LIST ? datum_value(b, result.items[1]) : NULL;
    }
    Datum spread = fresh(b, (rule->variant == DEVIATION ? hypotenuse_of : ir_add)(b, spreads[0], spreads[1]));
    return means[0] ? TUPLE(b, spread, fresh_complex(b, (Complex){means[0], means[1]}, NULL)) : spread;
}

/* Each element is the product of the 2^counter that end at it, and takes in as many again. */
static Datum double_coverage(const Loop *loop, Sym counter, const Datum *carried)
{
    Builder *b = ((const Call *)loop->context)->b;
    Complex rows = {datum_value(b, carried[0]), datum_value(b, carried[1])};
    Value bit = ir_symbolic(b, DTYPE_I64, counter),
          reach = ir_binary(b, OP_SHIFT_LEFT, ir_integer(b, DTYPE_I64, 1), bit);
    Value source = ir_subtract(b, row_places(b, rows.re), reach), place = binary_real(b, OP_MAXIMUM, source, 0);
    Value re = row_gather(b, rows.re, place);
    Complex product = complex_multiply(b, (Complex){re, row_gather(b, rows.im, place)}, rows);
    product = complex_select(b, is_below(b, source, 0), rows, product);
    return TUPLE(b, product.re, product.im);
}

/* Along the last dimension. */
static Complex running_products(const Call *call, Complex rows)
{
    Builder *b = call->b;
    Loop loop = {powers_below(last_size(rows.re), 0, 48), .initial = TUPLE(b, rows.re, rows.im).items,
                 .carried_count = 2, .body = double_coverage, .context = call};
    if (sym_is(loop.trips, 0) || shape_is_empty(rows.re->shape))
        return rows;
    Datum results = run_loop(b, &loop);
    return (Complex){datum_value(b, results.items[0]), datum_value(b, results.items[1])};
}

enum { TOTAL, RUNNING };

static Datum product(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    const Tensor *self = arg_tensor(call, "self");
    DType dtype = arg_dtype(call, "dtype", self->dtype);
    Datum given = arg(call, "dim");
    if (!dtype_is_complex(dtype) || (given.kind == DATUM_LIST && given.count != 1))
        refuse_complex(b);
    Complex z = datum_parts(b, arg(call, "self"), dtype);
    int axis =
        has_arg(call, "dim") && self->shape.rank ? wrap_axis(b, arg_syms(call, "dim").items[0], self->shape.rank) : 0;
    Value parts[] = {z.re, z.im};
    for (int k = 0; k < 2; k++) {
        parts[k] = rows_along(b, has_arg(call, "dim") ? at_least_1d(b, parts[k]) : as_vector(b, parts[k]), axis);
        if (rule->variant == TOTAL) /* a leading 1 is the product of no elements */
            parts[k] = padded_along(b, parts[k], parts[k]->shape.rank - 1, ir_size(b, 1), ir_size(b, 0),
                                    ir_real(b, parts[k]->dtype, !k));
    }
    z = running_products(call, (Complex){parts[0], parts[1]});

    Shape shape = self->shape;
    if (rule->variant == TOTAL)
        shape = summed(b, zeros_of(b, z.re->dtype, shape), arg_axes(call, "dim", shape.rank), arg_bool(call, "keepdim"))
                    ->shape;
    for (int k = 0; k < 2; k++) {
        Value rows = k ? z.im : z.re;
        rows = rule->variant == RUNNING ? rows_restored(b, rows, axis)
                                        : selected(b, rows, rows->shape.rank - 1, sym_add_int(last_size(rows), -1));
        parts[k] = ir_reshape(b, rows, shape);
    }
    return fresh_complex(b, (Complex){parts[0], parts[1]}, NULL);
}

const ComplexRule reduction_rules[] = {
    {"any all count_nonzero nonzero nonzero_numpy argwhere logical_not logical_and logical_or logical_xor",
     on_magnitudes, TRUTH},
    {"linalg_vector_norm norm frobenius_norm", on_magnitudes, MAGNITUDES},
    {"linalg_norm linalg_matrix_norm", norm, MAGNITUDES},
    {"dist", distance},
    {"var var_mean", variance, VARIANCE},
    {"std std_mean", variance, DEVIATION},
    {"prod", product, TOTAL},
    {"cumprod", product, RUNNING},
    {0},
};
