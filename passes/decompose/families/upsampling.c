/* Interpolation, one dimension at a time: an output is a weighted sum of a few inputs, its taps. Positions are
 * computed in PyTorch's own precision, since a rounding can move one across a pixel's edge. */
#include "passes/decompose/algorithms/cubic.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/special.h"
#include "passes/decompose/algorithms/window.h"

typedef enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, SMOOTH_LINEAR, SMOOTH_CUBIC, SMOOTH_LANCZOS } Filter;

/* A row's variant holds its filter and its number of spatial dimensions. */
#define RESIZE(filter, rank) ((filter) << 2 | (rank))

enum {
    MOST_UNROLLED_TAPS = 4,
    LARGEST_SMALL_IMAGE = 128,
    LONG_AXIS = 16, /* from which vectors or warps can run along it */
    WEIGHT_BITS = 15,
    MOST_FRACTION_BITS = 22, /* of a weight for bytes */
};

/* One dimension's resizing. */
typedef struct {
    Filter filter;
    int axis;
    Sym from, to;
    double factor; /* 0 when the sizes give it */
    bool align_corners;
    Sym ignores_factor; /* a condition: the factor is taken to be to / from */
} Resize;

/* Each is [outputs, taps]. The weights are NULL for one tap of weight 1, and `used` when all taps count. */
typedef struct {
    Value indices, weights, used;
    Value fraction_bits; /* of integer weights, or NULL */
} Taps;

/* The distance in the input between neighbouring outputs. */
static Value spacing(Builder *b, const Resize *resize, DType dtype)
{
    Sym from = sym_add_int(resize->from, -resize->align_corners), to = sym_add_int(resize->to, -resize->align_corners);
    Value length = ir_symbolic(b, dtype, from);
    Value ratio = ir_divide(b, length, ir_symbolic(b, dtype, to));
    if (resize->align_corners)
        return zero_unless(b, ir_symbolic(b, DTYPE_BOOL, sym_less(ir_size(b, 0), to)), ratio);
    if (resize->factor <= 0)
        return ratio;
    Value given = ir_real(b, dtype, 1 / resize->factor);
    return ir_select(b, ir_symbolic(b, DTYPE_BOOL, resize->ignores_factor), ratio, given);
}

/* (output + offset) * spacing, as [outputs, 1]. */
static Value source_position(Builder *b, const Resize *resize, DType dtype, double offset)
{
    Value output = ir_cast(b, ir_iota(b, ir_shape(b, (Sym[]){resize->to, ir_size(b, 1)}, 2), 0), dtype);
    output = offset != 0 ? add_real(b, output, offset) : output;
    return ir_multiply(b, output, spacing(b, resize, dtype));
}

static Value cubic_kernel(Builder *b, Value distance, Value is_near, double a)
{
    Value near = cubic_near(b, distance, a);
    return ir_select(b, is_near, near, cubic_far(b, distance, a));
}

static Taps interpolating_taps(Builder *b, const Resize *resize, DType dtype)
{
    Value position = source_position(b, resize, dtype, resize->align_corners ? 0 : 0.5);
    position = resize->align_corners ? position : add_real(b, position, -0.5);
    position = resize->filter == LINEAR ? binary_real(b, OP_MAXIMUM, position, 0) : position;
    Value base = ir_unary(b, OP_FLOOR, position);
    base = ir_binary(b, OP_MINIMUM, base, ir_symbolic(b, dtype, sym_add_int(resize->from, -1)));
    Value fraction = clamp_real(b, ir_subtract(b, position, base), 0, 1);

    Value offsets =
        add_real(b, counting(b, ir_size(b, resize->filter == LINEAR ? 2 : 4)), resize->filter == LINEAR ? 0 : -1);
    Taps taps = {clamped_index(b, ir_add(b, ir_cast(b, base, DTYPE_I64), offsets), resize->from)};
    if (resize->filter == LINEAR) {
        Value rest = ir_subtract(b, ir_real(b, dtype, 1), fraction);
        taps.weights = ir_select(b, ir_cast(b, offsets, DTYPE_BOOL), fraction, rest);
    } else {
        Value distance = absolute(b, ir_subtract(b, fraction, ir_cast(b, offsets, dtype)));
        Value is_near = is_between(b, offsets, 0, 1);
        taps.weights = cubic_kernel(b, distance, is_near, -0.75);
    }
    return taps;
}

static Value smoothing_kernel(Builder *b, Filter filter, Value distance)
{
    if (filter == SMOOTH_LINEAR)
        return real_minus(b, 1, distance);
    if (filter == SMOOTH_CUBIC)
        return cubic_kernel(b, distance, is_below(b, distance, 1), -0.5);
    Value envelope = sinc(b, binary_real(b, OP_DIVIDE, distance, 3));
    return ir_multiply(b, sinc(b, distance), envelope);
}

/* An integer that the spacing does not exceed. */
static Sym spacing_bound(Builder *b, const Resize *resize)
{
    Sym one = ir_size(b, 1);
    if (resize->factor > 0 && !resize->align_corners)
        return ir_size(b, (int64_t)fmin(ceil(1 / resize->factor), INT32_MAX));
    Sym steps = sym_maximum(sym_add_int(resize->to, -resize->align_corners), one);
    return sym_maximum(sym_divide_up(sym_add_int(resize->from, -resize->align_corners), steps), one);
}

/* With antialiasing the kernel is stretched over the spacing, cut at the edges, and scaled to sum to 1. */
static Taps smoothing_taps(Builder *b, const Resize *resize, DType dtype)
{
    int radius = 1 + (int)resize->filter - SMOOTH_LINEAR;
    Value centre = source_position(b, resize, dtype, 0.5),
          stretch = binary_real(b, OP_MAXIMUM, spacing(b, resize, dtype), 1);
    Value support = multiply_real(b, stretch, radius);
    Value first = ir_cast(b, add_real(b, ir_subtract(b, centre, support), 0.5), DTYPE_I64);
    Value end = ir_cast(b, add_real(b, ir_add(b, centre, support), 0.5), DTYPE_I64);
    first = binary_real(b, OP_MAXIMUM, first, 0);
    end = ir_binary(b, OP_MINIMUM, end, ir_symbolic(b, DTYPE_I64, resize->from));

    Sym count = sym_minimum(sym_add_int(sym_multiply_int(spacing_bound(b, resize), 2L * radius), 1), resize->from);
    Value indices = ir_add(b, first, counting(b, count)), used = ir_binary(b, OP_LESS, indices, end);
    Value offset = add_real(b, ir_subtract(b, ir_cast(b, indices, dtype), centre), 0.5);
    Value distance = absolute(b, ir_divide(b, offset, stretch));
    Value counts = both(b, used, is_below(b, distance, radius));
    Value weights = zero_unless(b, counts, smoothing_kernel(b, resize->filter, distance));
    Value total = summed(b, weights, only_axis(1), true), scaled = ir_divide(b, weights, total);
    weights = ir_select(b, is_exactly(b, total, 0), weights, scaled);
    return (Taps){clamped_index(b, indices, resize->from), weights, used};
}

/* Taps past an edge all read the edge's pixel. Gives each the sum of those so far, and marks the last as used. */
static Taps merged_at_edges(Builder *b, Taps taps)
{
    Value tap = counting(b, taps.indices->shape.sizes[1]), own = with_trailing(b, tap, 1);
    Value is_same = ir_binary(b, OP_EQUAL, with_trailing(b, taps.indices, 1), unsqueezed(b, taps.indices, 1));
    Value is_later = ir_binary(b, OP_LESS, own, tap);
    Value so_far = both(b, is_same, ir_unary(b, OP_NOT, is_later));
    taps.weights = summed(b, zero_unless(b, so_far, unsqueezed(b, taps.weights, 1)), only_axis(2), false);
    taps.used = ir_unary(b, OP_NOT, ir_reduce(b, OP_OR, both(b, is_same, is_later), only_axis(2), false));
    return taps;
}

/* Bytes are weighed in fixed point, with as many bits of fraction as keep the axis's largest weight within an i16. */
static Taps in_fixed_point(Builder *b, Taps taps)
{
    taps = taps.used ? taps : merged_at_edges(b, taps);
    Value largest = ir_reduce(b, OP_MAXIMUM, taps.weights, axes_from(0, 2), false), one = ir_integer(b, DTYPE_I64, 1);
    Value powers = ir_binary(b, OP_SHIFT_LEFT, one, add_real(b, counting(b, ir_size(b, MOST_FRACTION_BITS)), 1));
    Value rounded = add_real(b, ir_multiply(b, largest, ir_cast(b, powers, DTYPE_F64)), 0.5);
    Value bits = summed(b, ir_cast(b, is_below(b, rounded, 1 << WEIGHT_BITS), DTYPE_I64), only_axis(0), false);

    Value unit = ir_cast(b, ir_binary(b, OP_SHIFT_LEFT, one, bits), DTYPE_F64);
    Value scaled = ir_multiply(b, zero_unless(b, taps.used, taps.weights), unit);
    scaled = ir_add(b, scaled, ir_binary(b, OP_COPYSIGN, ir_real(b, DTYPE_F64, 0.5), scaled));
    return (Taps){taps.indices, ir_cast(b, scaled, DTYPE_I32), NULL, ir_cast(b, bits, DTYPE_I32)};
}

static Value rounded_to_byte(Builder *b, Value sum, Value fraction_bits)
{
    Value half = ir_binary(b, OP_SHIFT_LEFT, ir_integer(b, DTYPE_I32, 1), add_real(b, fraction_bits, -1));
    Value whole = ir_binary(b, OP_SHIFT_RIGHT, ir_add(b, sum, half), fraction_bits);
    return ir_cast(b, clamp_real(b, whole, 0, UINT8_MAX), DTYPE_U8);
}

static Taps find_taps(Builder *b, const Resize *resize, DType dtype)
{
    if (dtype == DTYPE_U8 && resize->filter >= LINEAR)
        return in_fixed_point(b, find_taps(b, resize, DTYPE_F64));
    if (resize->filter >= SMOOTH_LINEAR)
        return smoothing_taps(b, resize, dtype);
    if (resize->filter >= LINEAR)
        return interpolating_taps(b, resize, dtype);
    return (Taps){
        clamped_index(b, source_position(b, resize, DTYPE_F32, resize->filter == NEAREST ? 0 : 0.5), resize->from)};
}

/* How often each input is simply repeated, or 0. Only powers of two are sure to be exact in floating point. */
static int64_t repeats(const Resize *resize)
{
    if (resize->filter > NEAREST_EXACT)
        return resize->from == resize->to && (resize->filter != CUBIC || resize->factor <= 0 || resize->factor == 1);
    for (int64_t count = 1; count <= 64; count *= 2)
        if (resize->to == sym_multiply_int(resize->from, count) &&
            (resize->factor <= 0 || resize->factor == (double)count || sym_is(resize->ignores_factor, 1)))
            return count;
    return 0;
}

/* Multiplies x, which has a dimension of taps after the axis, by their weights. */
static Value weigh(Builder *b, Value x, const Taps *taps, int trailing)
{
    x = taps->used ? zero_unless(b, with_trailing(b, taps->used, trailing), x) : x;
    return taps->weights ? ir_multiply(b, x, with_trailing(b, taps->weights, trailing)) : x;
}

static Value weighted_sum(Builder *b, Value x, int axis, const Taps *taps)
{
    int trailing = x->shape.rank - axis - 1;
    Sym count = taps->indices->shape.sizes[1];
    DType dtype = taps->weights ? taps->weights->dtype : x->dtype;
    if (taps->used || taps->fraction_bits || !sym_is_constant(count) || count->value > MOST_UNROLLED_TAPS) {
        x = unsqueezed(b, x, axis + 1);
        x = ir_broadcast(b, x, shape_with_size(b->arena, x->shape, axis + 1, count));
        x = ir_cast(b, read_along(b, x, axis, with_trailing(b, taps->indices, trailing)), dtype);
        return summed(b, weigh(b, x, taps, trailing), only_axis(axis + 1), false);
    }
    Value sum = NULL;
    for (int64_t k = 0; k < count->value; k++) {
        Value term = read_along(b, x, axis, with_trailing(b, selected(b, taps->indices, 1, ir_size(b, k)), trailing));
        Value weight = taps->weights ? with_trailing(b, selected(b, taps->weights, 1, ir_size(b, k)), trailing) : NULL;
        sum = sum ? ir_multiply_add(b, term, weight, sum) : times_optional(b, term, weight);
    }
    return sum;
}

static Value stored_transposed(Builder *b, Value image)
{
    return ir_copy(b, ir_permute(b, image, (const int[]){0, 1, 3, 2}));
}

/* Many taps along the rows of a picture would each be a gather. In its transpose, they are whole lines. */
static bool resizes_transposed(const Resize *resize, Value x)
{
    return (resize->filter >= SMOOTH_LINEAR || (resize->filter >= LINEAR && x->dtype == DTYPE_U8)) &&
           resize->axis == 3 && sym_likely(x->shape.sizes[1]) < LONG_AXIS && sym_likely(x->shape.sizes[2]) >= LONG_AXIS;
}

static Value resized(Builder *b, const Resize *resize, Value x)
{
    int64_t repeated = repeats(resize);
    if (repeated)
        return repeated_in_runs(b, x, resize->axis, ir_size(b, repeated), resize->to);
    Taps taps = find_taps(b, resize, x->dtype);
    bool transposes = resizes_transposed(resize, x);
    x = weighted_sum(b, transposes ? stored_transposed(b, x) : x, resize->axis - transposes, &taps);
    x = taps.fraction_bits ? rounded_to_byte(b, x, taps.fraction_bits) : x;
    return transposes ? stored_transposed(b, x) : x;
}

static Value resized_backward(Builder *b, const Resize *resize, Value gradient)
{
    int64_t repeated = repeats(resize);
    if (repeated)
        return sum_of_runs(b, gradient, resize->axis, ir_size(b, repeated));
    Taps taps = find_taps(b, resize, gradient->dtype);
    int trailing = gradient->shape.rank - resize->axis - 1;
    Value shares = weigh(b, unsqueezed(b, gradient, resize->axis + 1), &taps, trailing);
    shares = ir_reshape(
        b, shares,
        shape_with_size(b->arena, gradient->shape, resize->axis, shape_elements(b->table, taps.indices->shape)));
    Value zeros = zeros_of(b, gradient->dtype, shape_with_size(b->arena, gradient->shape, resize->axis, resize->from));
    return combine_along(b, zeros, resize->axis, with_trailing(b, as_vector(b, taps.indices), trailing), shares,
                         OP_ADD);
}

static double read_factor(Builder *b, const Call *call, int d, int rank)
{
    if (!has_arg(call, "scale_factors")) {
        static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
        const char *name = rank == 1 ? "scales" : names[MAXIMUM_SPATIAL - rank + d];
        return has_arg(call, name) ? arg_real(call, name) : 0;
    }
    Datum factors = arg(call, "scale_factors");
    if (factors.count != rank)
        fail(b, "argument 'scale_factors' has %d entries for %d spatial dimensions", factors.count, rank);
    if (factors.items[d].kind != DATUM_REAL)
        return (double)constant_of(b, factors.items[d].integer, "a scale factor");
    if (factors.items[d].symbolic)
        fail(b, "a scale factor must be known at compile time; give the output's size instead");
    return factors.items[d].real;
}

/* Fills one Resize for each spatial dimension of the input, and returns how many. */
static int read_resizes(Builder *b, const Call *call, Shape input, Resize *resizes)
{
    int rank = call->variant & 3;
    if (input.rank != rank + 2)
        fail(b, "the input must have %d dimensions, got %d", rank + 2, input.rank);
    if (has_arg(call, "output_size") == has_arg(call, "scale_factors"))
        fail(b, "needs exactly one of output_size and scale_factors");
    const Sym *sizes = has_arg(call, "output_size") ? arg_spatial(call, "output_size", rank, 1) : NULL;
    Sym perimeter = ir_size(b, 0);
    for (int d = 0; d < rank; d++) {
        Resize *resize = &resizes[d];
        *resize =
            (Resize){(Filter)(call->variant >> 2), 2 + d, input.sizes[2 + d], NULL, read_factor(b, call, d, rank)};
        resize->align_corners = arg_bool(call, "align_corners");
        bool whole = resize->factor == floor(resize->factor) && fabs(resize->factor) <= INT32_MAX;
        resize->to = sizes   ? sizes[d]
                     : whole ? sym_multiply_int(resize->from, (int64_t)resize->factor)
                             : sym_scale(resize->from, resize->factor);
        ir_require(b, sym_less(ir_size(b, 0), sym_minimum(resize->from, resize->to)),
                   "cannot resize a size of %s to %s", sym_string(resize->from), sym_string(resize->to));
        perimeter = sym_add(perimeter, resize->to);
    }
    /* PyTorch's CPU kernels drop the factor where a size stays; those for nearest neighbours also where it doubles,
     * but of these only the gradient's and the one for small images. */
    Sym is_small = sym_and(ir_size(b, rank == 2), sym_less_equal(perimeter, ir_size(b, LARGEST_SMALL_IMAGE)));
    for (Resize *resize = resizes; resize < resizes + rank; resize++) {
        Sym stays = sym_equal(resize->from, resize->to),
            doubles = sym_equal(sym_multiply_int(resize->from, 2), resize->to);
        if (resize->filter == NEAREST)
            resize->ignores_factor =
                sym_and(sym_or(stays, doubles), has_arg(call, "grad_output") ? ir_size(b, 1) : is_small);
        else
            resize->ignores_factor = resize->filter == NEAREST_EXACT || resize->filter == CUBIC ? ir_size(b, 0) : stays;
    }
    return rank;
}

static Datum upsample(Builder *b, const Call *call)
{
    const Tensor *input = call->arguments[0].tensor;
    Resize resizes[MAXIMUM_SPATIAL];
    int rank = read_resizes(b, call, input->shape, resizes);
    Value x = tensor_read(b, input);
    bool is_picture = x->dtype == DTYPE_U8 && rank == 2;
    if (resizes[0].filter > NEAREST_EXACT) {
        if (!dtype_is_float(x->dtype) && !is_picture)
            fail(b, "only nearest-neighbour interpolation is supported for %s%s", dtype_name(x->dtype),
                 x->dtype == DTYPE_U8 ? ", except in two dimensions" : "");
        x = ir_widen(b, x);
        for (int d = 0; d < rank && is_picture; d++)
            resizes[d].ignores_factor = sym_equal(resizes[d].from, resizes[d].to);
    }
    /* Bytes are rounded after each axis, so they keep PyTorch's order. */
    bool shrinks_first =
        resizes[0].filter >= SMOOTH_LINEAR && !is_picture && sym_likely(resizes[0].to) < sym_likely(resizes[0].from);
    for (int d = 0; d < rank; d++)
        x = resized(b, &resizes[shrinks_first ? d : rank - 1 - d], x);
    return fresh_image(b, ir_cast(b, x, input->dtype), input);
}

static Datum upsample_backward(Builder *b, const Call *call)
{
    Resize resizes[MAXIMUM_SPATIAL];
    Shape input = arg_shape(call, "input_size"), output = input;
    int rank = read_resizes(b, call, input, resizes);
    for (int d = 0; d < rank; d++)
        output = shape_with_size(b->arena, output, resizes[d].axis, resizes[d].to);
    Value gradient = arg_like(call, "grad_output", arg_wide(call, "grad_output")->dtype, output);
    for (int d = 0; d < rank; d++)
        gradient = resized_backward(b, &resizes[d], gradient);
    const Tensor *like = arg_tensor(call, "grad_output");
    return fresh_image(b, ir_cast(b, gradient, like->dtype), like);
}

#define SCALES_1 "float? scales=None)"
#define SCALES_2 "float? scales_h=None, float? scales_w=None)"
#define SCALES_3 "float? scales_d=None, " SCALES_2
#define CORNERS "bool align_corners, "

/* Each op has a form with a scale for each dimension, one with a list of factors, and a gradient. */
// clang-format off
#define ROWS(name, filter, rank, corners)                                                                              \
    {name "(Tensor self, SymInt[1] output_size, " corners SCALES_##rank, upsample, RESIZE(filter, rank)},              \
    {name ".vec(Tensor input, SymInt[]? output_size, " corners "float[]? scale_factors)", upsample,                    \
     RESIZE(filter, rank)},                                                                                            \
    {name "_backward(Tensor grad_output, SymInt[1] output_size, SymInt[] input_size, " corners SCALES_##rank,          \
     upsample_backward, RESIZE(filter, rank)}
// clang-format on

const AtenRow upsampling_rows[] = {
    ROWS("upsample_nearest1d", NEAREST, 1, ""),
    ROWS("upsample_nearest2d", NEAREST, 2, ""),
    ROWS("upsample_nearest3d", NEAREST, 3, ""),
    ROWS("_upsample_nearest_exact1d", NEAREST_EXACT, 1, ""),
    ROWS("_upsample_nearest_exact2d", NEAREST_EXACT, 2, ""),
    ROWS("_upsample_nearest_exact3d", NEAREST_EXACT, 3, ""),
    ROWS("upsample_linear1d", LINEAR, 1, CORNERS),
    ROWS("upsample_bilinear2d", LINEAR, 2, CORNERS),
    ROWS("upsample_trilinear3d", LINEAR, 3, CORNERS),
    ROWS("upsample_bicubic2d", CUBIC, 2, CORNERS),
    ROWS("_upsample_bilinear2d_aa", SMOOTH_LINEAR, 2, CORNERS),
    ROWS("_upsample_bicubic2d_aa", SMOOTH_CUBIC, 2, CORNERS),
    ROWS("_upsample_lanczos2d_aa", SMOOTH_LANCZOS, 2, CORNERS),
    {0},
};
