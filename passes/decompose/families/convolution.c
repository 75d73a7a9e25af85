/* Convolution, its transpose and their gradients. Each is a matmul with a view of patches. */
#include "passes/decompose/algorithms/few_places.h"

/* A row's variant is its number of spatial dimensions, or 0 where the weight tells, and perhaps this. */
enum { TRANSPOSED = 4 };

/* The dimension is left out when there is one group. */
static Sym add_groups(Builder *b, Domain *domain, Sym groups)
{
    return sym_is(groups, 1) ? ir_size(b, 0) : domain_add(b, domain, groups);
}

/* Appends the channels of one group, and returns the channel among all groups. */
static Sym add_channels(Builder *b, Domain *domain, Sym group, Sym channels)
{
    return sym_add(sym_multiply(group, channels), domain_add(b, domain, channels));
}

/* [groups, batch, places..., kernel..., channels] */
static Value patches(Builder *b, Value x, const Window *window, Sym groups, Sym channels)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK], group = add_groups(b, &domain, groups);
    at[0] = domain_add(b, &domain, x->shape.sizes[0]);
    window_add(b, window, &domain, at + 2);
    at[1] = add_channels(b, &domain, group, channels);
    return ir_view(b, window_pad(b, window, x, ir_integer(b, x->dtype, 0)), domain_shape(b, &domain), at);
}

/* [groups, output channels, kernel..., channels] */
static Value filters(Builder *b, Value weight, Sym groups, Sym outputs)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK], group = add_groups(b, &domain, groups);
    at[0] = add_channels(b, &domain, group, outputs);
    domain_add_range(b, &domain, weight->shape, 2, weight->shape.rank, at);
    at[1] = domain_add(b, &domain, weight->shape.sizes[1]);
    return ir_view(b, weight, domain_shape(b, &domain), at);
}

/* Appends the channels of all groups, and gives their coordinates in y, which is [groups, ..., channels]. */
static void merge_groups(Builder *b, Domain *domain, Value y, Sym groups, Sym *at)
{
    int last = y->shape.rank - 1;
    Sym outputs = y->shape.sizes[last];
    at[last] = domain_add(b, domain, sym_multiply(groups, outputs));
    if (!sym_is(groups, 1))
        sym_divmod(at[last], outputs, &at[0], &at[last]);
}

/* From [groups, batch, places..., output channels] to [batch, channels, places...]. */
static Value channels_first(Builder *b, Value y, Sym groups)
{
    int grouped = !sym_is(groups, 1);
    Sym at[MAXIMUM_RANK];
    Domain domain = {0};
    at[grouped] = domain_add(b, &domain, y->shape.sizes[grouped]);
    merge_groups(b, &domain, y, groups, at);
    domain_add_range(b, &domain, y->shape, grouped + 1, y->shape.rank - 1, at);
    return ir_view(b, y, domain_shape(b, &domain), at);
}

static Value add_bias(Builder *b, Value y, Value bias, Sym groups)
{
    Sym at[MAXIMUM_RANK], outputs = last_size(y);
    shape_indices(y->shape, at);
    Sym channel = sym_add(at[y->shape.rank - 1], sym_is(groups, 1) ? ir_size(b, 0) : sym_multiply(at[0], outputs));
    return ir_add(b, y, ir_view(b, bias, y->shape, &channel));
}

/* The bias is NULL, or of the widened type. */
static Value convolve(Builder *b, Value x, Value weight, Value bias, const Window *window, Sym groups)
{
    Value rows = patches(b, x, window, groups, weight->shape.sizes[1]);
    Value columns = filters(b, weight, groups, sym_divide(weight->shape.sizes[0], groups));
    Value y = ir_matmul(b, rows, columns, !sym_is(groups, 1), window->rank + 1);
    return channels_first(b, ir_cast(b, bias ? add_bias(b, y, bias, groups) : y, x->dtype), groups);
}

/* The gradient of convolve's weight. The batch and the places are now the depth. */
static Value correlate(Builder *b, Value x, Value gradient, const Window *window, Sym groups)
{
    int grouped = !sym_is(groups, 1), depth = window->rank + 1, order[MAXIMUM_RANK] = {0};
    Value rows = patches(b, x, window, groups, sym_divide(x->shape.sizes[1], groups));
    for (int d = 0; d < 2 * depth; d++)
        order[grouped + d] = grouped + (d + depth) % (2 * depth);
    rows = ir_permute(b, rows, order);

    Domain domain = {0};
    Sym at[MAXIMUM_RANK], group = add_groups(b, &domain, groups);
    at[1] = add_channels(b, &domain, group, sym_divide(gradient->shape.sizes[1], groups));
    at[0] = domain_add(b, &domain, gradient->shape.sizes[0]);
    domain_add_range(b, &domain, gradient->shape, 2, gradient->shape.rank, at);
    Value columns = ir_view(b, gradient, domain_shape(b, &domain), at);

    /* Stored as [groups, channels, kernel..., output channels], it is one plain transpose away from the weight. */
    Value y = ir_cast(b, ir_matmul(b, rows, columns, grouped, depth), x->dtype);
    for (int d = 0; d < depth; d++)
        order[grouped + d] = grouped + (d + window->rank) % depth;
    order[grouped + depth] = grouped + depth;
    y = ir_copy(b, ir_permute(b, y, order));
    domain = (Domain){0};
    merge_groups(b, &domain, y, groups, at);
    domain_add_range(b, &domain, y->shape, grouped, grouped + depth, at);
    return ir_view(b, y, domain_shape(b, &domain), at);
}

/* In a transposed convolution with stride s, the outputs at phase r = position % s see only the taps r, r + s, ...
 * So each phase is a convolution of stride 1, and no zeros are multiplied. A run of phases with as many taps each
 * shares one matmul, in which the phase is part of the output channel. A dimension has at most two runs. */
typedef struct {
    Sym first, count, taps;
} PhaseRun;

/* As the weight of a plain convolution: [groups * phases * outputs, channels, taps...], with the taps reversed. */
static Value phase_filters(Builder *b, Value weight, const Window *window, const PhaseRun *runs, Shape columns)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK], column[MAXIMUM_RANK];
    sym_unflatten(domain_add(b, &domain, shape_elements(b->table, columns)), columns.sizes, columns.rank, column);
    at[0] = add_channels(b, &domain, column[0], sym_divide(weight->shape.sizes[0], columns.sizes[0]));
    at[1] = column[columns.rank - 1];
    for (int d = 0; d < window->rank; d++) {
        Sym tap = sym_subtract(sym_add_int(runs[d].taps, -1), domain_add(b, &domain, runs[d].taps));
        at[2 + d] = sym_add(sym_add(runs[d].first, column[1 + d]), sym_multiply(tap, window->stride[d]));
    }
    return ir_view(b, weight, domain_shape(b, &domain), at);
}

static Value phase_bias(Builder *b, Value bias, Shape columns)
{
    Domain domain = {0};
    Sym column[MAXIMUM_RANK], outputs = columns.sizes[columns.rank - 1];
    sym_unflatten(domain_add(b, &domain, shape_elements(b->table, columns)), columns.sizes, columns.rank, column);
    Sym channel = sym_add(sym_multiply(column[0], outputs), column[columns.rank - 1]);
    return ir_view(b, bias, domain_shape(b, &domain), &channel);
}

/* `y`, with the outputs at one run of phases in each dimension filled in. */
static Value fill_phases(Builder *b, Value y, Value x, Value weight, Value bias, const Window *window, Sym groups,
                         const PhaseRun *runs)
{
    int rank = window->rank;
    Sym ones[MAXIMUM_SPATIAL], taps[MAXIMUM_SPATIAL], sizes[MAXIMUM_RANK] = {groups}, column[MAXIMUM_RANK];
    Sym at[MAXIMUM_RANK], valid = ir_size(b, 1);
    Window plain = {rank, taps, ones, window->dilation};
    shape_indices(y->shape, at);
    for (int d = 0; d < rank; d++) {
        if (sym_is(runs[d].count, 0) || sym_is(runs[d].taps, 0))
            return y;
        ones[d] = ir_size(b, 1);
        taps[d] = runs[d].taps;
        sizes[1 + d] = runs[d].count;
        Sym stride = window->stride[d], start = sym_divide(window->before[d], stride), phase;
        Sym end = sym_divide_up(sym_add(y->shape.sizes[2 + d], window->before[d]), stride);
        plain.places[d] = sym_subtract(end, start);
        plain.before[d] = sym_subtract(window_reach(&plain, d), start);
        plain.after[d] = sym_subtract(end, x->shape.sizes[2 + d]);

        sym_divmod(sym_add(at[2 + d], sym_modulo(window->before[d], stride)), stride, &at[2 + d], &phase);
        column[1 + d] = sym_subtract(phase, runs[d].first);
        valid = sym_and(valid, sym_and(sym_less_equal(runs[d].first, phase), sym_less(column[1 + d], runs[d].count)));
    }
    sizes[rank + 1] = weight->shape.sizes[1];
    sym_divmod(at[1], sizes[rank + 1], &column[0], &column[rank + 1]);
    at[1] = sym_flatten(b->table, column, sizes, rank + 2);

    Shape columns = {rank + 2, sizes};
    weight = phase_filters(b, weight, window, runs, columns);
    Value piece = convolve(b, x, weight, bias ? phase_bias(b, bias, columns) : NULL, &plain, groups);
    return ir_masked_view(b, piece, y->shape, at, valid, y);
}

/* x with stride - 1 zeros between its neighbours along the axis. */
static Value spread(Builder *b, Value x, int axis, Sym stride)
{
    Sym at[MAXIMUM_RANK], phase, size = sym_add_int(sym_multiply(sym_add_int(x->shape.sizes[axis], -1), stride), 1);
    Shape shape = shape_with_size(b->arena, x->shape, axis, size);
    shape_indices(shape, at);
    sym_divmod(at[axis], stride, &at[axis], &phase);
    return ir_masked_view(b, x, shape, at, sym_equal(phase, ir_size(b, 0)), ir_integer(b, x->dtype, 0));
}

/* The adjoint of convolve, whose input has this shape. */
static Value convolve_transposed(Builder *b, Value x, Value weight, Value bias, Window window, Sym groups, Shape shape)
{
    Sym *strides = COPY_ARRAY(b->arena, Sym, window.stride, window.rank);
    window.stride = strides;
    PhaseRun runs[MAXIMUM_SPATIAL][2];
    for (int d = 0; d < window.rank; d++) {
        /* With dilation too, the phases have no such pattern. */
        if (!sym_is(strides[d], 1) &&
            (!sym_is(window.dilation[d], 1) || !sym_is_constant(strides[d]) || !sym_is_constant(window.kernel[d]))) {
            x = spread(b, x, 2 + d, strides[d]);
            strides[d] = ir_size(b, 1);
        }
        Sym taps, longer;
        sym_divmod(window.kernel[d], strides[d], &taps, &longer);
        runs[d][0] = (PhaseRun){ir_size(b, 0), longer, sym_add_int(taps, 1)};
        runs[d][1] = (PhaseRun){longer, sym_subtract(strides[d], longer), taps};
    }
    Value y = bias ? with_trailing(b, ir_cast(b, bias, x->dtype), window.rank) : ir_integer(b, x->dtype, 0);
    y = ir_broadcast(b, y, shape);
    for (int choice = 0; choice < 1 << window.rank && !shape_is_empty(shape); choice++) {
        PhaseRun chosen[MAXIMUM_SPATIAL];
        for (int d = 0; d < window.rank; d++)
            chosen[d] = runs[d][choice >> d & 1];
        y = fill_phases(b, y, x, weight, bias, &window, groups, chosen);
    }
    return y;
}

static void read_padding(Builder *b, const Call *call, Window *window)
{
    const Sym *amounts = NULL;
    bool same = false;
    if (arg(call, "padding").kind == DATUM_STRING)
        same = arg_choice(call, "padding", "valid|same");
    else
        amounts = arg_spatial(call, "padding", window->rank, 0);
    for (int d = 0; d < window->rank; d++) {
        if (same && !sym_is(window->stride[d], 1))
            fail(b, "padding 'same' needs a stride of 1");
        Sym total = same ? window_reach(window, d) : ir_size(b, 0);
        window->before[d] = amounts ? amounts[d] : sym_divide_int(total, 2);
        window->after[d] = amounts ? amounts[d] : sym_subtract(total, window->before[d]);
    }
}

/* A checked call. The window slides over the input, or over the output if the convolution is transposed. */
typedef struct {
    Value input, weight;
    Sym groups;
    Window window;
    bool transposed, batched;
    Shape output;
} Convolution;

static void add_transposed_sizes(Builder *b, const Call *call, Convolution *checked, Domain *output)
{
    Window *window = &checked->window;
    const Sym *extra = arg_spatial(call, "output_padding", window->rank, 0);
    for (int d = 0; d < window->rank; d++) {
        ir_require(b, sym_less(extra[d], sym_maximum(window->stride[d], window->dilation[d])),
                   "output_padding must be smaller than the stride or the dilation");
        window->places[d] = checked->input->shape.sizes[2 + d];
        Sym last =
            sym_add(sym_multiply(sym_add_int(window->places[d], -1), window->stride[d]), window_reach(window, d));
        Sym size = sym_subtract(sym_add(sym_add_int(last, 1), extra[d]), sym_multiply_int(window->before[d], 2));
        ir_require(b, sym_less(ir_size(b, 0), size), "the padding leaves an output of size %s", sym_string(size));
        domain_add(b, output, size);
    }
}

static Convolution read_convolution(Builder *b, const Call *call)
{
    Convolution checked = {arg_value(call, "input"), arg_value(call, "weight"), arg_sym(call, "groups")};
    int rank = call->variant & ~TRANSPOSED;
    checked.transposed = call->variant & TRANSPOSED || arg_bool(call, "transposed");
    require_same_type(b, checked.input, checked.weight);
    require_rank(b, checked.weight, "weight", rank ? rank + 2 : 3, (rank ? rank : MAXIMUM_SPATIAL) + 2);
    rank = checked.weight->shape.rank - 2;
    require_rank(b, checked.input, "input", rank + 1, rank + 2);
    checked.batched = checked.input->shape.rank == rank + 2;
    checked.input = checked.batched ? checked.input : unsqueezed(b, checked.input, 0);

    const Sym *sizes = checked.weight->shape.sizes;
    ir_require(b, sym_less(ir_size(b, 0), checked.groups), "the number of groups must be positive");
    ir_require(b, sym_equal(sym_modulo(sizes[0], checked.groups), ir_size(b, 0)),
               "the %s channels do not divide into %s groups", checked.transposed ? "input" : "output",
               sym_string(checked.groups));
    Sym channels[] = {sizes[0], sym_multiply(sizes[1], checked.groups)};
    require_equal(b, checked.input->shape.sizes[1], channels[!checked.transposed],
                  "the channels of the input and the weight");

    checked.window = (Window){rank, sizes + 2, arg_spatial(call, "stride", rank, 1)};
    checked.window.dilation = arg_spatial(call, "dilation", rank, 1);
    read_padding(b, call, &checked.window);
    Domain output = {2, {checked.input->shape.sizes[0], channels[checked.transposed]}};
    if (checked.transposed) {
        add_transposed_sizes(b, call, &checked, &output);
    } else {
        window_place(b, &checked.window, checked.input->shape, false);
        for (int d = 0; d < rank; d++)
            domain_add(b, &output, checked.window.places[d]);
    }
    checked.output = domain_shape(b, &output);
    return checked;
}

/* The layout of the tensor after unsqueeze(2), if it has one spatial dimension. */
static const Tensor *as_image(Builder *b, const Tensor *tensor)
{
    if (tensor->shape.rank != 3)
        return tensor;
    const Sym *sizes = tensor->shape.sizes, *strides = tensor_strides(b, tensor);
    Sym steps[] = {strides[0], strides[1], sym_multiply(sizes[2], strides[2]), strides[2]};
    Tensor image = {.shape = ir_shape(b, (Sym[]){sizes[0], sizes[1], ir_size(b, 1), sizes[2]}, 4),
                    .strides = COPY_ARRAY(b->arena, Sym, steps, 4)};
    return tensor_alias(b, &image);
}

/* PyTorch runs one spatial dimension as two, on a contiguous input. */
static Sym computes_channels_last(const Call *call)
{
    Builder *b = call->b;
    const Tensor *input = arg_tensor(call, "input");
    Sym keeps_input = input->shape.rank == 3 ? strides_match(b, input, NULL) : ir_size(b, 1);
    return sym_or(sym_and(keeps_input, suggests_channels_last(b, as_image(b, input))),
                  suggests_channels_last(b, as_image(b, arg_tensor(call, "weight"))));
}

static Datum convolution(Builder *b, const Call *call)
{
    Convolution checked = read_convolution(b, call);
    Value bias =
        arg_optional_like(call, "bias", dtype_widened(checked.input->dtype), (Shape){1, checked.output.sizes + 1});
    Value y = checked.transposed ? convolve_transposed(b, checked.input, checked.weight, bias, checked.window,
                                                       checked.groups, checked.output)
                                 : convolve(b, checked.input, checked.weight, bias, &checked.window, checked.groups);
    Datum result = checked.batched ? fresh_in_format(b, y, computes_channels_last(call))
                                   : fresh(b, selected(b, y, 0, ir_size(b, 0)));
    /* Here the layout depends on the kernel that PyTorch chooses. */
    bool is_plain = is_row_major(b, arg_tensor(call, "input")) && is_row_major(b, arg_tensor(call, "weight"));
    if (!is_plain && (!checked.batched || checked.transposed || y->shape.rank > 4))
        doubt_unless_recorded(b, result.tensor, ir_size(b, 1));
    return result;
}

static Value input_gradient(Builder *b, const Convolution *c, Value gradient)
{
    if (c->transposed)
        return convolve(b, gradient, c->weight, NULL, &c->window, c->groups);
    if (has_few_places(gradient, c->weight, c->groups))
        return transpose_few_places(b, gradient, c->weight, &c->window, c->input->shape);
    return convolve_transposed(b, gradient, c->weight, NULL, c->window, c->groups, c->input->shape);
}

static Value weight_gradient(Builder *b, const Convolution *c, Value gradient)
{
    Value image = c->transposed ? gradient : c->input, result = c->transposed ? c->input : gradient;
    if (has_few_places(result, c->weight, c->groups))
        return correlate_few_places(b, image, result, &c->window, c->weight->shape);
    return correlate(b, image, result, &c->window, c->groups);
}

static Datum convolution_backward(Builder *b, const Call *call)
{
    Convolution checked = read_convolution(b, call);
    require_rank(b, arg_value(call, "input"), "input", checked.output.rank, checked.output.rank);
    Value gradient = arg_like(call, "grad_output", checked.input->dtype, checked.output);
    Datum results[3] = {0};
    if (wants_gradient(call, 0))
        results[0] = fresh_image(b, input_gradient(b, &checked, gradient), arg_tensor(call, "input"));
    if (wants_gradient(call, 1))
        results[1] = fresh(b, weight_gradient(b, &checked, gradient));
    Value of_bias = summed(b, gradient, axes_from(0, checked.output.rank) & ~only_axis(1), false);
    results[2] = masked_gradient(call, 2, of_bias, gradient->dtype);
    return of_list(b, results, 3);
}

/* The input is [time, batch, channels], and the weight [kernel, channels, output channels]. */
static Datum time_major_convolution(Builder *b, const Call *call)
{
    Datum input = ATEN(call, "permute", arg(call, "self"), TUPLE(b, 1, 2, 0));
    Datum weight = ATEN(call, "permute", arg(call, "weight"), TUPLE(b, 2, 1, 0));
    Value y = ATEN_VALUE(call, "conv1d", input, weight, arg(call, "bias"), 1, arg(call, "pad"));
    return fresh(b, ir_permute(b, y, (int[]){2, 0, 1}));
}

#define OPERANDS "(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] stride=1, "
#define NUMBERED OPERANDS "SymInt[1] padding=0, SymInt[1] dilation=1, SymInt groups=1)"
#define NAMED OPERANDS "str padding='valid', SymInt[1] dilation=1, SymInt groups=1)"
#define TRANSPOSE OPERANDS "SymInt[1] padding=0, SymInt[1] output_padding=0, SymInt groups=1, SymInt[1] dilation=1)"
#define GEOMETRY                                                                                                       \
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups"

const AtenRow convolution_rows[] = {
    {"conv1d" NUMBERED, convolution, 1},
    {"conv2d" NUMBERED, convolution, 2},
    {"conv3d" NUMBERED, convolution, 3},
    {"conv1d.padding" NAMED, convolution, 1},
    {"conv2d.padding" NAMED, convolution, 2},
    {"conv3d.padding" NAMED, convolution, 3},
    {"conv_transpose1d" TRANSPOSE, convolution, TRANSPOSED | 1},
    {"conv_transpose2d.input" TRANSPOSE, convolution, TRANSPOSED | 2},
    {"conv_transpose3d.input" TRANSPOSE, convolution, TRANSPOSED | 3},
    {"convolution(Tensor input, Tensor weight, Tensor? bias, " GEOMETRY ")", convolution},
    {"_convolution.default|deprecated(Tensor input, Tensor weight, Tensor? bias, " GEOMETRY
     ", bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32=False)",
     convolution},
    {"_convolution_mode(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, str padding, SymInt[] dilation, "
     "SymInt groups)",
     convolution},
    {"conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0)", time_major_convolution},
    {"convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, " GEOMETRY
     ", bool[3] output_mask)",
     convolution_backward},
    {0},
};
