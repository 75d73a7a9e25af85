/* The complex rules of ops that move elements or are linear in them. The row's own function runs on the parts. */
#include "passes/decompose/algorithms/complex_math.h"
#include "passes/decompose/complex/rules.h"
#include "passes/decompose/decomposer.h"

enum { REAL, IMAGINARY };

static bool is_data(const Call *call, const ComplexRule *rule, int position)
{
    return call->arguments[position].kind != DATUM_NONE &&
           lists_word(rule->operands, call->schema->parameters.items[position].name);
}

typedef LIST(Datum) Operands;

/* Those that the rule names, with the items of lists. */
static Operands data_of(const Call *call, const ComplexRule *rule)
{
    Operands data = {0};
    for (int i = 0; i < call->count; i++) {
        Datum argument = call->arguments[i];
        bool is_list = argument.kind == DATUM_LIST;
        for (int k = 0; is_data(call, rule, i) && k < (is_list ? argument.count : 1); k++)
            PUSH(call->b->arena, data, is_list ? argument.items[k] : argument);
    }
    return data;
}

/* The call's arguments, with others for its data, and the real type that goes with its dtype. */
static Datum *with_data(const Call *call, const ComplexRule *rule, const Datum *data, DType dtype)
{
    Datum *arguments = COPY_ARRAY(call->b->arena, Datum, call->arguments, call->count);
    for (int i = 0; i < call->count; i++) {
        if (lists_word("dtype", call->schema->parameters.items[i].name))
            arguments[i] = of_dtype(dtype_part(dtype));
        if (!is_data(call, rule, i))
            continue;
        bool is_list = arguments[i].kind == DATUM_LIST;
        arguments[i] = is_list ? of_list(call->b, data, arguments[i].count) : *data;
        data += is_list ? arguments[i].count : 1;
    }
    return arguments;
}

/* A number stays a number. */
static Datum part_of(Builder *b, Datum datum, DType dtype, int part)
{
    if (datum.kind == DATUM_COMPLEX && dtype == DTYPE_BOOL)
        return of_bool(b, datum.real != 0 || datum.imaginary != 0);
    if (datum.kind == DATUM_COMPLEX)
        return of_real(b, part == REAL ? datum.real : datum.imaginary);
    if (datum.kind != DATUM_TENSOR)
        return part == REAL ? datum : of_real(b, 0);
    if (!dtype_is_complex(dtype))
        return stand_in(b, datum_as(b, datum, dtype), datum);
    Complex z = datum_parts(b, datum, dtype);
    return stand_in(b, part == REAL ? z.re : z.im, datum);
}

/* ---- f(x + iy) = f(x) + i f(y) ---- */

/* Where the result's type comes from, unless the call gives one. */
enum {
    PROMOTED,
    OF_FIRST,
    ONLY_REAL,    /* as OF_FIRST, with no imaginary part */
    UNIT_VARIANCE /* as OF_FIRST, where the two parts share the variance of one */
};

static Datum on_each_part(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    Operands data = data_of(call, rule);
    if (has_arg(call, "reduce") || (!data.count && !has_arg(call, "dtype")))
        refuse_complex(b);
    DType dtype = has_arg(call, "dtype") ? arg(call, "dtype").dtype
                                         : result_type(b, data.items, rule->variant == PROMOTED ? data.count : 1);
    Datum results[2], *parts = NEW_ARRAY(b->arena, Datum, data.count);
    for (int part = REAL; part <= IMAGINARY; part++) {
        for (int k = 0; k < data.count; k++)
            parts[k] = part_of(b, data.items[k], dtype, part);
        results[part] = decompose_real(call, with_data(call, rule, parts, dtype));
        if (!dtype_is_complex(dtype))
            return results[REAL];
        if (data.count && parts[0].kind == DATUM_TENSOR && results[part].tensor == parts[0].tensor)
            return data.items[0]; /* the op gives its operand back */
    }
    Value re = datum_value(b, results[REAL]);
    Value im = rule->variant == ONLY_REAL ? ir_integer(b, re->dtype, 0) : datum_value(b, results[IMAGINARY]);
    Complex z = {re, im};
    if (rule->variant == UNIT_VARIANCE)
        z = complex_scaled(b, z, ir_real(b, re->dtype, M_SQRT1_2));
    const Tensor *model = results[REAL].tensor;
    Datum result = fresh_complex(b, z, model->coordinates ? NULL : model->strides);
    result.tensor->doubt = model->doubt;
    return result;
}

/* ---- Products ---- */

enum { PLAIN, CONJUGATES_FIRST };

/* A term for each choice of one part from each factor. With k imaginary parts it is multiplied by i^k. */
static Datum sum_of_terms(const Call *call, const ComplexRule *rule)
{
    enum { MOST_COMPLEX_FACTORS = 6 };
    Builder *b = call->b;
    Operands factors = data_of(call, rule);
    DType dtype = result_type(b, factors.items, factors.count);
    int complex_count = 0;
    FOR_EACH (factor, factors)
        complex_count += datum_is_complex(*factor);
    if (!complex_count)
        refuse_complex(b);
    if (complex_count > MOST_COMPLEX_FACTORS)
        fail(b, "takes at most %d complex factors, got %d", MOST_COMPLEX_FACTORS, complex_count);
    if (rule->variant == CONJUGATES_FIRST)
        factors.items[0] = ATEN(call, "conj", factors.items[0]);

    Value sums[2] = {0};
    Datum *parts = NEW_ARRAY(b->arena, Datum, factors.count);
    for (unsigned choice = 0; choice < 1U << complex_count; choice++) {
        for (int k = 0, bit = 0; k < factors.count; k++)
            parts[k] = part_of(b, factors.items[k], dtype,
                               datum_is_complex(factors.items[k]) ? (int)(choice >> bit++ & 1) : REAL);
        int power = __builtin_popcount(choice), part = power % 2;
        Datum *arguments = with_data(call, rule, parts, dtype);
        for (int i = 0; i < call->count && has_arg(call, "bias"); i++) /* the first term of each sum adds it */
            if (lists_word("bias", call->schema->parameters.items[i].name))
                arguments[i] = sums[part] ? NONE : part_of(b, arguments[i], dtype, part);
        Value term = datum_value(b, decompose_real(call, arguments));
        sums[part] = sums[part] ? ir_binary(b, power & 2 ? OP_SUBTRACT : OP_ADD, sums[part], term) : term;
    }
    return fresh_complex(b, (Complex){sums[REAL], sums[IMAGINARY]}, NULL);
}

enum { KEEPS_BATCH, SUMS_BATCH };

/* beta * self + alpha * the product that the rule names. With a beta of 0, self is not read. */
static Datum add_product(const Call *call, const ComplexRule *rule)
{
    Datum product = ATEN(call, rule->operands, call->arguments[1], call->arguments[2]);
    if (rule->variant == SUMS_BATCH)
        product = ATEN(call, "sum", product, 0);
    if (!datum_equals(arg(call, "alpha"), 1))
        product = ATEN(call, "mul", product, arg(call, "alpha"));
    if (datum_equals(arg(call, "beta"), 0))
        return product;
    return ATEN(call, "add", product, ATEN(call, "expand", arg(call, "self"), product.tensor->shape),
                arg(call, "beta"));
}

const ComplexRule linear_rules[] = {
    {"cat concat concatenate stack _stack block_diag _chunk_cat cartesian_prod", on_each_part, PROMOTED, "tensors"},
    {"pad_sequence", on_each_part, OF_FIRST, "sequences padding_value"},
    {"where", on_each_part, PROMOTED, "self other"},
    {"diff", on_each_part, PROMOTED, "self prepend append"},
    {"linspace", on_each_part, PROMOTED, "start end"},
    {"flip flipud fliplr rot90 roll fft_fftshift fft_ifftshift repeat tile repeat_interleave tril triu diag diag_embed "
     "diagflat trace index _unsafe_index index_select gather take take_along_dim masked_select sum mean cumsum "
     "nan_to_num reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
     "replication_pad3d _pad_circular im2col col2im pixel_shuffle pixel_unshuffle channel_shuffle zero zeros "
     "zeros_like "
     "new_zeros empty empty_like new_empty empty_permuted sum_to_size rand rand_like",
     on_each_part, OF_FIRST, "self"},
    {"copy fill full full_like new_full pad constant_pad_nd masked_fill masked_scatter index_put _unsafe_index_put "
     "_index_put_impl index_copy index_add index_fill put scatter scatter_add slice_scatter select_scatter "
     "diagonal_scatter",
     on_each_part, OF_FIRST, "self src source value values fill_value"},
    {"scalar_tensor", on_each_part, OF_FIRST, "s"},
    {"embedding", on_each_part, OF_FIRST, "weight"},
    {"unfold_backward slice_backward select_backward diagonal_backward", on_each_part, OF_FIRST, "grad_in grad_output"},
    {"randn randn_like", on_each_part, UNIT_VARIANCE, "self"},
    {"ones ones_like new_ones eye", on_each_part, ONLY_REAL, "self"},
    {"matmul linalg_matmul dot mv mm bmm outer ger inner tensordot kron cross linalg_cross einsum linalg_multi_dot "
     "chain_matmul",
     sum_of_terms, PLAIN, "self other tensor vec mat2 vec2 tensors matrices"},
    {"vdot linalg_vecdot", sum_of_terms, CONJUGATES_FIRST, "self other x y"},
    {"linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution", sum_of_terms, PLAIN,
     "input weight"},
    {"addmm", add_product, KEEPS_BATCH, "mm"},
    {"addmv", add_product, KEEPS_BATCH, "mv"},
    {"addr", add_product, KEEPS_BATCH, "outer"},
    {"baddbmm", add_product, KEEPS_BATCH, "bmm"},
    {"addbmm", add_product, SUMS_BATCH, "bmm"},
    {0},
};
