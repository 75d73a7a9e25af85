/* Deformable convolution: the windows are sampled at learned offsets, stored with their channels last, and multiplied
 * by the weight. Until then, values have the dimensions below. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/window.h"

enum { BATCH, ROW, COLUMN, KERNEL_ROW, KERNEL_COLUMN, OFFSET_GROUP, CHANNEL, RANK };
enum { SIDES = 2 };

/* The two pixels around each position along one side. */
typedef struct {
    Value pixel[2], weight[2], is_inside[2], is_near;
} Taps;

/* One of the `count` numbers that the tensor has for each position, as [BATCH, ..., OFFSET_GROUP]. */
static Value per_position(const Call *call, const char *name, Shape windows, int count, int which)
{
    Builder *b = call->b;
    const Sym *sizes = windows.sizes;
    Shape shape = {CHANNEL, sizes};
    Sym at[CHANNEL], parts[] = {sizes[OFFSET_GROUP], sizes[KERNEL_ROW], sizes[KERNEL_COLUMN], ir_size(b, count)};
    shape_indices(shape, at);
    Sym channel = sym_flatten(b->table, (Sym[]){at[OFFSET_GROUP], at[KERNEL_ROW], at[KERNEL_COLUMN], ir_size(b, which)},
                              parts, 4);
    Shape given = ir_shape(b, (Sym[]){sizes[BATCH], sym_product(b->table, parts, 4), sizes[ROW], sizes[COLUMN]}, 4);
    Value x = arg_like(call, name, dtype_widened(arg_tensor(call, "input")->dtype), given);
    return ir_view(b, x, shape, (Sym[]){at[BATCH], channel, at[ROW], at[COLUMN]});
}

static Value for_all_channels(Builder *b, Value x)
{
    return with_trailing(b, ir_copy(b, x), 1);
}

static Taps find_taps(const Call *call, const Window *window, Shape windows, Sym size, int side)
{
    Builder *b = call->b;
    Value offset = per_position(call, "offset", windows, SIDES, side);
    Sym at[CHANNEL];
    shape_indices(offset->shape, at);
    Sym start = sym_subtract(sym_multiply(at[ROW + side], window->stride[side]), window->before[side]);
    Sym regular = sym_add(start, sym_multiply(at[KERNEL_ROW + side], window->dilation[side]));
    Value position = ir_add(b, ir_cast(b, ir_index(b, DTYPE_I64, offset->shape, regular), offset->dtype), offset);
    Value low = ir_unary(b, OP_FLOOR, position), fraction = ir_subtract(b, position, low);
    Value is_far = binary_real(b, OP_LESS_EQUAL, position, -1);
    is_far = either(b, is_far, ir_binary(b, OP_LESS_EQUAL, ir_symbolic(b, offset->dtype, size), position));
    Taps taps = {.is_near = for_all_channels(b, ir_unary(b, OP_NOT, is_far))};
    for (int k = 0; k < 2; k++) {
        Value wanted = add_real(b, ir_cast(b, low, DTYPE_I64), k), pixel = clamped_index(b, wanted, size);
        taps.pixel[k] = for_all_channels(b, pixel);
        taps.is_inside[k] = for_all_channels(b, ir_binary(b, OP_EQUAL, wanted, pixel));
        taps.weight[k] = for_all_channels(b, k ? fraction : real_minus(b, 1, fraction));
    }
    return taps;
}

static Value sample_windows(const Call *call, const Window *window, Value input, Shape windows)
{
    Builder *b = call->b;
    const Sym *extents = input->shape.sizes + 2;
    Value image = ir_copy(b, moved_axis(b, input, 1, 3)), sum = NULL;
    Taps down = find_taps(call, window, windows, extents[0], 0),
         across = find_taps(call, window, windows, extents[1], 1);
    Sym own[RANK];
    shape_indices(windows, own);
    Sym at[] = {own[BATCH], sym_index(RANK, extents[0]), sym_index(RANK + 1, extents[1]),
                sym_flatten(b->table, own + OFFSET_GROUP, windows.sizes + OFFSET_GROUP, 2)};
    for (int k = 0; k < 4; k++) {
        Value indices[] = {down.pixel[k / 2], across.pixel[k % 2]};
        Value pixel = ir_widen(b, ir_gather(b, image, windows, (IndexMap){at, extents}, indices, SIDES));
        pixel = zero_unless(b, both(b, down.is_inside[k / 2], across.is_inside[k % 2]), pixel);
        Value weight = ir_multiply(b, down.weight[k / 2], across.weight[k % 2]);
        sum = sum ? ir_multiply_add(b, pixel, weight, sum) : ir_multiply(b, pixel, weight);
    }
    sum = zero_unless(b, both(b, down.is_near, across.is_near), sum);
    if (arg_bool(call, "use_mask"))
        sum = ir_multiply(b, sum, with_trailing(b, per_position(call, "mask", windows, 1, 0), 1));
    return ir_copy(b, ir_cast(b, sum, input->dtype));
}

static Sym at_least(const Call *call, const char *name, int64_t minimum)
{
    Sym value = arg_sym(call, name);
    ir_require(call->b, sym_less_equal(ir_size(call->b, minimum), value), "'%s' must be at least %d", name,
               (int)minimum);
    return value;
}

static Sym share_of(Builder *b, Sym channels, Sym groups)
{
    Sym share = sym_divide(channels, groups);
    ir_require(b, sym_equal(sym_multiply(share, groups), channels), "%s channels do not divide into %s groups",
               sym_string(channels), sym_string(groups));
    return share;
}

static Datum deformable_convolution(Builder *b, const Call *call)
{
    Value input = arg_float(call, "input"), weight = arg_value(call, "weight");
    require_rank(b, input, "input", 4, 4);
    require_rank(b, weight, "weight", 4, 4);
    require_same_type(b, input, weight);
    const Sym *given = input->shape.sizes, *kernel = weight->shape.sizes + 2;
    Sym strides[SIDES], dilations[SIDES];
    Window window = {SIDES, kernel, strides, dilations};
    for (int side = 0; side < SIDES; side++) {
        strides[side] = at_least(call, side ? "stride_w" : "stride_h", 1);
        dilations[side] = at_least(call, side ? "dilation_w" : "dilation_h", 1);
        window.before[side] = window.after[side] = at_least(call, side ? "pad_w" : "pad_h", 0);
        ir_require(b, sym_less(ir_size(b, 0), given[2 + side]), "cannot sample an image with no elements");
    }
    window_place(b, &window, input->shape, false);
    Sym groups = at_least(call, "groups", 1), offset_groups = at_least(call, "offset_groups", 1);
    Sym inputs = share_of(b, given[1], groups), outputs = share_of(b, weight->shape.sizes[0], groups);
    require_equal(b, inputs, weight->shape.sizes[1], "the channels of a group in the input and in the weight");

    Sym sizes[RANK] = {given[0], window.places[0], window.places[1], kernel[0], kernel[1], offset_groups};
    sizes[CHANNEL] = share_of(b, given[1], offset_groups);
    Value windows = sample_windows(call, &window, input, ir_shape(b, sizes, RANK));
    sizes[OFFSET_GROUP] = groups;
    sizes[CHANNEL] = inputs;
    windows = moved_axis(b, ir_reshape(b, windows, ir_shape(b, sizes, RANK)), OFFSET_GROUP, 0);
    Value filters = ir_reshape(b, weight, ir_shape(b, (Sym[]){groups, outputs, inputs, kernel[0], kernel[1]}, 5));
    Value result = ir_matmul(b, windows, moved_axis(b, filters, 2, 4), 1, 3);
    result = ir_permute(b, result, (const int[]){1, 0, 4, 2, 3});
    result =
        ir_reshape(b, result, ir_shape(b, (Sym[]){given[0], weight->shape.sizes[0], sizes[ROW], sizes[COLUMN]}, 4));
    Value bias = arg_like(call, "bias", result->dtype, (Shape){1, weight->shape.sizes});
    return fresh(b, ir_cast(b, ir_add(b, result, with_trailing(b, bias, SIDES)), input->dtype));
}

const AtenRow deformable_rows[] = {
    {"torchvision::deform_conv2d.default(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
     "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
     "SymInt groups, SymInt offset_groups, bool use_mask)",
     deformable_convolution},
    {0},
};
