/* Pooling, as a reduction over a view of windows. A gradient is one too: each element sums over the windows that hold
 * it, so nothing is scattered. A row's variant is its number of spatial dimensions. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/window.h"

static Value pooled_self(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", call->variant + 1, call->variant + 2);
    return x;
}

static Window read_window(Builder *b, const Call *call, Shape input)
{
    int rank = call->variant;
    Sym *ones = NEW_ARRAY(b->arena, Sym, rank);
    Window window = {rank, arg_spatial(call, "kernel_size", rank, 1)};
    window.stride = arg(call, "stride").count ? arg_spatial(call, "stride", rank, 1) : window.kernel;
    window.dilation = has_arg(call, "dilation") ? arg_spatial(call, "dilation", rank, 1) : ones;
    const Sym *padding = arg_spatial(call, "padding", rank, 0);
    for (int d = 0; d < rank; d++) {
        ones[d] = ir_size(b, 1);
        window.before[d] = window.after[d] = padding[d];
        ir_require(b, sym_less_equal(sym_multiply_int(padding[d], 2), window.kernel[d]),
                   "the padding must be at most half of the kernel size");
    }
    window_place(b, &window, input, arg_bool(call, "ceil_mode"));
    return window;
}

static Value reduce_windows(Builder *b, const Window *window, Op combine, Value x)
{
    Value windows = window_view(b, window, x, ir_constant(b, x->dtype, SCALAR_SHAPE, op_identity(combine, x->dtype)));
    return ir_reduce(b, combine, windows, axes_from(x->shape.rank, windows->shape.rank), false);
}

/* For each element of a result, the elements of a source that it reduces. The domain is the result's dimensions and
 * then those of a window. */
typedef struct {
    Domain domain;
    Sym at[MAXIMUM_RANK], valid;
} Neighbourhood;

static Value neighbours(Builder *b, const Neighbourhood *near, Value source, Op combine)
{
    Value fill = ir_constant(b, source->dtype, SCALAR_SHAPE, op_identity(combine, source->dtype));
    return ir_masked_view(b, source, domain_shape(b, &near->domain), near->at, near->valid, fill);
}

static Value reduce_neighbours(Builder *b, const Neighbourhood *near, Value source, Op combine)
{
    return ir_reduce(b, combine, neighbours(b, near, source, combine), axes_from(source->shape.rank, near->domain.rank),
                     false);
}

static Neighbourhood sliding_windows(Builder *b, const Window *window, Shape input)
{
    Neighbourhood near = {.valid = ir_size(b, 1)};
    int leading = input.rank - window->rank;
    domain_add_range(b, &near.domain, input, 0, leading, near.at);
    window_add(b, window, &near.domain, near.at + leading);
    for (int d = leading; d < input.rank; d++) {
        near.at[d] = sym_subtract(near.at[d], window->before[d - leading]);
        near.valid = sym_and(near.valid,
                             sym_and(sym_less_equal(ir_size(b, 0), near.at[d]), sym_less(near.at[d], input.sizes[d])));
    }
    return near;
}

static Neighbourhood covering_windows(Builder *b, const Window *window, Shape input)
{
    Neighbourhood near = {0};
    int leading = input.rank - window->rank;
    Sym position[MAXIMUM_RANK], offsets[MAXIMUM_SPATIAL];
    domain_add_range(b, &near.domain, input, 0, input.rank, position);
    shape_indices(input, near.at);
    near.valid = window_add_covering(b, window, &near.domain, position + leading, near.at + leading, offsets);
    return near;
}

/* Place p of n covers [floor(p * size / n), ceil((p + 1) * size / n)). The relation is symmetric: with the shapes
 * swapped, this gives the windows that hold each element. `areas` may be NULL. */
static Neighbourhood adaptive_windows(Builder *b, Shape source, Shape result, int rank, Value *areas)
{
    Neighbourhood near = {.valid = ir_size(b, 1)};
    Sym area = near.valid;
    domain_add_range(b, &near.domain, result, 0, result.rank, near.at);
    for (int d = result.rank - rank; d < result.rank; d++) {
        Sym size = source.sizes[d], places = sym_maximum(result.sizes[d], ir_size(b, 1));
        Sym start = sym_divide(sym_multiply(near.at[d], size), places);
        Sym end = sym_divide_up(sym_multiply(sym_add_int(near.at[d], 1), size), places);
        bool even = sym_proves_multiple(size, places) || sym_proves_multiple(places, size);
        near.at[d] = sym_add(start, domain_add(b, &near.domain, sym_add_int(sym_divide_up(size, places), !even)));
        near.valid = even ? near.valid : sym_and(near.valid, sym_less(near.at[d], end));
        area = sym_multiply(area, sym_subtract(end, start));
    }
    if (areas)
        *areas = ir_index(b, DTYPE_I64, result, area);
    return near;
}

static Shape with_spatial(Builder *b, Shape shape, const Sym *sizes, int rank)
{
    for (int d = 0; d < rank; d++)
        shape = shape_with_size(b->arena, shape, shape.rank - rank + d, sizes[d]);
    return shape;
}

/* Indices count within one image of one channel. */
static Sym image_position(Builder *b, const Sym *at, Shape shape, int rank)
{
    return sym_flatten(b->table, at + shape.rank - rank, shape.sizes + shape.rank - rank, rank);
}

/* The maxima of the windows and their positions: the first largest element's, or the last NaN's. */
static Datum with_indices(const Call *call, Value maxima, Value windows, Value positions, Value valid)
{
    Builder *b = call->b;
    Axes axes = axes_from(maxima->shape.rank, windows->shape.rank);
    Value none = ir_integer(b, DTYPE_I64, INT64_MAX), best = with_trailing(b, maxima, call->variant);
    Value ranks = ir_select(b, both(b, valid, ir_binary(b, OP_EQUAL, windows, best)), positions, none);
    /* The complement of a position is negative, and least for the last. */
    Value complements = ir_unary(b, OP_NOT, positions);
    ranks = ir_reduce(b, OP_MINIMUM, ir_select(b, is_nan(b, windows), complements, ranks), axes, false);
    Value indices = ir_binary(b, OP_MAXIMUM, ranks, ir_unary(b, OP_NOT, ranks));
    const Tensor *self = arg_tensor(call, "self");
    return TUPLE(b, fresh_image(b, maxima, self), fresh_image(b, indices, self));
}

static Datum locate_maxima(Builder *b, const Call *call, const Neighbourhood *near, Value x, Value maxima)
{
    Value windows = neighbours(b, near, x, OP_MAXIMUM);
    Value positions = ir_index(b, DTYPE_I64, windows->shape, image_position(b, near->at, x->shape, call->variant));
    return with_indices(call, maxima, windows, positions, ir_index(b, DTYPE_BOOL, windows->shape, near->valid));
}

static Datum max_pool(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Window window = read_window(b, call, x->shape);
    return fresh_image(b, reduce_windows(b, &window, OP_MAXIMUM, x), arg_tensor(call, "self"));
}

static Datum max_pool_with_indices(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Window window = read_window(b, call, x->shape);
    Neighbourhood near = sliding_windows(b, &window, x->shape);
    return locate_maxima(b, call, &near, x, reduce_windows(b, &window, OP_MAXIMUM, x));
}

static Shape adaptive_shape(Builder *b, const Call *call, Value x)
{
    Sym elements = axes_elements(b, x->shape, axes_from(x->shape.rank - call->variant, x->shape.rank));
    ir_require(b, sym_less(ir_size(b, 0), elements), "cannot pool an image with no elements");
    return with_spatial(b, x->shape, arg_spatial(call, "output_size", call->variant, 0), call->variant);
}

static Datum adaptive_max_pool(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Neighbourhood near = adaptive_windows(b, x->shape, adaptive_shape(b, call, x), call->variant, NULL);
    return locate_maxima(b, call, &near, x, reduce_neighbours(b, &near, x, OP_MAXIMUM));
}

/* Where the windows of a fractional pool start along one dimension: [leading..., places...], broadcast. */
static Value fractional_starts(Builder *b, Value sample, Sym slack, Shape result, int axis)
{
    Sym last = sym_add_int(result.sizes[axis], -1);
    Value room = ir_symbolic(b, sample->dtype, slack), place = ir_iota(b, result, axis);
    Value pitch = ir_divide(b, room, ir_symbolic(b, sample->dtype, sym_maximum(last, ir_size(b, 1))));
    Value start = ir_multiply(b, ir_add(b, ir_cast(b, place, sample->dtype), sample), pitch);
    start = ir_cast(b, start, DTYPE_I64);
    start = ir_subtract(b, start, ir_cast(b, ir_multiply(b, sample, pitch), DTYPE_I64));
    Value is_last = ir_binary(b, OP_EQUAL, place, ir_symbolic(b, DTYPE_I64, last));
    return clamped_index(b, ir_select(b, is_last, ir_symbolic(b, DTYPE_I64, slack), start), sym_add_int(slack, 1));
}

static Datum fractional_max_pool(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call), samples = arg_wide(call, "random_samples");
    int rank = call->variant, leading = x->shape.rank - rank;
    const Sym *kernel = arg_spatial(call, "kernel_size", rank, 1);
    Shape result = adaptive_shape(b, call, x);
    require_rank(b, samples, "random_samples", 3, 3);
    require_equal(b, samples->shape.sizes[2], ir_size(b, rank), "the numbers of samples and of spatial dimensions");
    samples = leading == 1 ? selected(b, samples, 0, ir_size(b, 0)) : samples;

    Domain domain = {0};
    Sym at[MAXIMUM_RANK], extents[MAXIMUM_SPATIAL];
    Value starts[MAXIMUM_SPATIAL], positions = ir_integer(b, DTYPE_I64, 0);
    domain_add_range(b, &domain, result, 0, result.rank, at);
    for (int d = 0; d < rank; d++)
        domain_add(b, &domain, kernel[d]);
    Shape shape = domain_shape(b, &domain);
    for (int d = 0; d < rank; d++) {
        extents[d] = x->shape.sizes[leading + d];
        Sym slack = sym_subtract(extents[d], kernel[d]);
        ir_require(b, sym_less_equal(sym_add_int(result.sizes[leading + d], -1), slack),
                   "the output size and the kernel are too large for a size of %s", sym_string(extents[d]));
        /* In two dimensions the samples are in the order width, height. */
        Value sample = with_trailing(b, selected(b, samples, leading, ir_size(b, rank == 2 ? 1 - d : d)), rank);
        starts[d] = with_trailing(b, fractional_starts(b, sample, slack, result, leading + d), rank);
        starts[d] = ir_add(b, starts[d], ir_iota(b, shape, result.rank + d));
        positions = ir_add(b, ir_multiply(b, positions, ir_symbolic(b, DTYPE_I64, extents[d])), starts[d]);
        at[leading + d] = sym_index(shape.rank + d, extents[d]);
    }
    Value windows = ir_gather(b, x, shape, (IndexMap){at, extents}, starts, rank);
    Value maxima = ir_reduce(b, OP_MAXIMUM, windows, axes_from(result.rank, shape.rank), false);
    return with_indices(call, maxima, windows, positions, ir_integer(b, DTYPE_BOOL, 1));
}

static Value output_gradient(Builder *b, const Call *call, Value x, const Sym *places)
{
    Value gradient = arg_wide(call, "grad_output");
    require_rank(b, gradient, "grad_output", x->shape.rank, x->shape.rank);
    places = places ? places : gradient->shape.sizes + x->shape.rank - call->variant;
    return arg_like(call, "grad_output", gradient->dtype, with_spatial(b, x->shape, places, call->variant));
}

static Datum image_like_self(const Call *call, Value value)
{
    const Tensor *self = arg_tensor(call, "self");
    return fresh_image(call->b, ir_cast(call->b, value, self->dtype), self);
}

/* An element takes the gradient of each window that chose it. */
static Datum route_gradient(Builder *b, const Call *call, const Neighbourhood *near, Shape input, Value gradient)
{
    Value chosen = neighbours(b, near, arg_like(call, "indices", DTYPE_I64, gradient->shape), OP_MAXIMUM);
    Sym at[MAXIMUM_RANK];
    shape_indices(input, at);
    Value own = ir_index(b, DTYPE_I64, chosen->shape, image_position(b, at, input, call->variant));
    Value shares = neighbours(b, near, gradient, OP_ADD);
    shares = zero_unless(b, ir_binary(b, OP_EQUAL, chosen, own), shares);
    return image_like_self(call, summed(b, shares, axes_from(input.rank, near->domain.rank), false));
}

static Datum max_pool_backward(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Window window = read_window(b, call, x->shape);
    Neighbourhood near = covering_windows(b, &window, x->shape);
    return route_gradient(b, call, &near, x->shape, output_gradient(b, call, x, window.places));
}

static Datum adaptive_max_pool_backward(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call), gradient = output_gradient(b, call, x, NULL);
    Neighbourhood near = adaptive_windows(b, gradient->shape, x->shape, call->variant, NULL);
    return route_gradient(b, call, &near, x->shape, gradient);
}

static Value flatten_images(Builder *b, Value x, int rank)
{
    int leading = x->shape.rank - rank;
    Sym elements = axes_elements(b, x->shape, axes_from(leading, x->shape.rank));
    return ir_reshape(b, x, shape_with_size(b->arena, (Shape){leading + 1, x->shape.sizes}, leading, elements));
}

/* Zeros of this shape, with the values at the call's indices. */
static Datum place_at_indices(Builder *b, const Call *call, Value values, Shape shape, Op combine)
{
    int rank = call->variant, axis = shape.rank - rank;
    Value base = flatten_images(b, zeros_of(b, values->dtype, shape), rank);
    Value indices =
        flatten_images(b, arg_like(call, "indices", arg_tensor(call, "indices")->dtype, values->shape), rank);
    indices = ir_checked_index(b, indices, base->shape.sizes[axis], false);
    Value y = combine_along(b, base, axis, indices, flatten_images(b, values, rank), combine);
    return image_like_self(call, ir_reshape(b, y, shape));
}

static Datum max_unpool(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Shape shape = with_spatial(b, x->shape, arg_spatial(call, "output_size", call->variant, 0), call->variant);
    return place_at_indices(b, call, x, shape, OP_NONE);
}

static Datum fractional_max_pool_backward(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    return place_at_indices(b, call, output_gradient(b, call, x, NULL), x->shape, OP_ADD);
}

/* How many elements each window counts. What ceil_mode adds beyond the padding never counts. */
static Value window_areas(Builder *b, const Call *call, const Window *window, Shape input)
{
    bool with_padding = arg_bool(call, "count_include_pad");
    Sym area = ir_size(b, 1);
    for (int d = 0; d < window->rank; d++) {
        Sym margin = with_padding ? window->before[d] : ir_size(b, 0);
        Sym start = sym_subtract(sym_multiply(sym_index(d, window->places[d]), window->stride[d]), window->before[d]);
        Sym end = sym_add(start, window->kernel[d]);
        Sym limit = sym_add(input.sizes[input.rank - window->rank + d], margin);
        area =
            sym_multiply(area, sym_subtract(sym_minimum(end, limit), sym_maximum(start, sym_multiply_int(margin, -1))));
    }
    return ir_index(b, DTYPE_I64, ir_shape(b, window->places, window->rank), area);
}

static Value per_element(Builder *b, const Call *call, const Window *window, Shape input, Value sums)
{
    if (has_arg(call, "divisor_override") && !arg_int(call, "divisor_override"))
        fail(b, "the divisor must not be zero");
    Value divisor =
        has_arg(call, "divisor_override") ? arg_value(call, "divisor_override") : window_areas(b, call, window, input);
    return ir_divide(b, sums, ir_cast(b, divisor, sums->dtype));
}

static Datum average_pool(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Window window = read_window(b, call, x->shape);
    return image_like_self(call,
                           per_element(b, call, &window, x->shape, reduce_windows(b, &window, OP_ADD, ir_widen(b, x))));
}

static Datum average_pool_backward(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call);
    Window window = read_window(b, call, x->shape);
    Value shares = per_element(b, call, &window, x->shape, output_gradient(b, call, x, window.places));
    Neighbourhood near = covering_windows(b, &window, x->shape);
    return image_like_self(call, reduce_neighbours(b, &near, shares, OP_ADD));
}

static Datum adaptive_average_pool(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call), areas;
    Neighbourhood near = adaptive_windows(b, x->shape, adaptive_shape(b, call, x), call->variant, &areas);
    Value sums = reduce_neighbours(b, &near, arg_wide(call, "self"), OP_ADD);
    return image_like_self(call, ir_divide(b, sums, ir_cast(b, areas, sums->dtype)));
}

static Datum adaptive_average_pool_backward(Builder *b, const Call *call)
{
    Value x = pooled_self(b, call), gradient = output_gradient(b, call, x, NULL), areas;
    adaptive_windows(b, x->shape, gradient->shape, call->variant, &areas);
    Neighbourhood near = adaptive_windows(b, gradient->shape, x->shape, call->variant, NULL);
    Value shares = ir_divide(b, gradient, ir_cast(b, areas, gradient->dtype));
    return image_like_self(call, reduce_neighbours(b, &near, shares, OP_ADD));
}

#define WINDOW "Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=0, "
#define MAXIMUM WINDOW "int[1] dilation=1, bool ceil_mode=False"
#define AVERAGE WINDOW "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None)"
#define ADAPTIVE "(Tensor self, SymInt[1] output_size)"
#define FRACTIONAL "Tensor self, int[1] kernel_size, int[1] output_size, "
#define BACKWARD "_backward(Tensor grad_output, "

const AtenRow pooling_rows[] = {
    {"max_pool1d(" MAXIMUM ")", max_pool, 1},
    {"max_pool2d(" MAXIMUM ")", max_pool, 2},
    {"max_pool3d(" MAXIMUM ")", max_pool, 3},
    {"max_pool1d_with_indices(" MAXIMUM ")", max_pool_with_indices, 1},
    {"max_pool2d_with_indices(" MAXIMUM ")", max_pool_with_indices, 2},
    {"max_pool3d_with_indices(" MAXIMUM ")", max_pool_with_indices, 3},
    {"max_pool2d_with_indices" BACKWARD MAXIMUM ", Tensor indices)", max_pool_backward, 2},
    {"max_pool3d_with_indices" BACKWARD MAXIMUM ", Tensor indices)", max_pool_backward, 3},
    {"adaptive_max_pool1d" ADAPTIVE, adaptive_max_pool, 1},
    {"adaptive_max_pool2d" ADAPTIVE, adaptive_max_pool, 2},
    {"adaptive_max_pool3d" ADAPTIVE, adaptive_max_pool, 3},
    {"adaptive_max_pool2d" BACKWARD "Tensor self, Tensor indices)", adaptive_max_pool_backward, 2},
    {"adaptive_max_pool3d" BACKWARD "Tensor self, Tensor indices)", adaptive_max_pool_backward, 3},
    {"fractional_max_pool2d(" FRACTIONAL "Tensor random_samples)", fractional_max_pool, 2},
    {"fractional_max_pool3d(" FRACTIONAL "Tensor random_samples)", fractional_max_pool, 3},
    {"fractional_max_pool2d" BACKWARD FRACTIONAL "Tensor indices)", fractional_max_pool_backward, 2},
    {"fractional_max_pool3d" BACKWARD FRACTIONAL "Tensor indices)", fractional_max_pool_backward, 3},
    {"max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size)", max_unpool, 2},
    {"max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] padding)", max_unpool, 3},
    {"avg_pool1d(" AVERAGE, average_pool, 1},
    {"avg_pool2d(" AVERAGE, average_pool, 2},
    {"avg_pool3d(" AVERAGE, average_pool, 3},
    {"avg_pool2d" BACKWARD AVERAGE, average_pool_backward, 2},
    {"avg_pool3d" BACKWARD AVERAGE, average_pool_backward, 3},
    {"adaptive_avg_pool1d" ADAPTIVE, adaptive_average_pool, 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d" ADAPTIVE, adaptive_average_pool, 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d" ADAPTIVE, adaptive_average_pool, 3},
    {"_adaptive_avg_pool2d" BACKWARD "Tensor self)", adaptive_average_pool_backward, 2},
    {"_adaptive_avg_pool3d" BACKWARD "Tensor self)", adaptive_average_pool_backward, 3},
    {0},
};
