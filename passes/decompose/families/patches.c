/* Ops that move an image's pixels to and from its channels. */
#include "passes/decompose/algorithms/window.h"

static Window read_window(Builder *b, const Call *call, Shape image)
{
    Window window = {2, arg_spatial(call, "kernel_size", 2, 1)};
    window.stride = arg_spatial(call, "stride", 2, 1);
    window.dilation = arg_spatial(call, "dilation", 2, 1);
    const Sym *padding = arg_spatial(call, "padding", 2, 0);
    for (int d = 0; d < 2; d++)
        window.before[d] = window.after[d] = padding[d];
    window_place(b, &window, image, false);
    return window;
}

/* From [batch?, channels, height, width] to [batch?, channels * kernel, places]. */
static Datum image_to_columns(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 3, 4);
    Window window = read_window(b, call, x->shape);
    int channel = x->shape.rank - 3;
    Value windows = window_view(b, &window, x, ir_integer(b, x->dtype, 0));
    windows = ir_permute(b, windows, channel ? (int[]){0, 1, 4, 5, 2, 3} : (int[]){0, 3, 4, 1, 2});
    Sym sizes[] = {x->shape.sizes[0], NULL, NULL};
    sizes[channel] = sym_multiply(x->shape.sizes[channel], sym_product(b->table, window.kernel, 2));
    sizes[channel + 1] = sym_product(b->table, window.places, 2);
    return fresh(b, ir_reshape(b, windows, ir_shape(b, sizes, channel + 2)));
}

/* Each pixel sums its copies in the windows that hold it. */
static Datum columns_to_image(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 2, 3);
    int channel = x->shape.rank - 2;
    Shape image = {2, arg_spatial(call, "output_size", 2, 0)};
    Window window = read_window(b, call, image);
    Sym area = sym_product(b->table, window.kernel, 2), channels = sym_divide(x->shape.sizes[channel], area);
    ir_require(b, sym_equal(sym_multiply(channels, area), x->shape.sizes[channel]),
               "%s rows do not divide into kernels of %s", sym_string(x->shape.sizes[channel]), sym_string(area));
    require_equal(b, x->shape.sizes[channel + 1], sym_product(b->table, window.places, 2),
                  "the numbers of columns and of windows");

    Domain domain = {0};
    Sym at[3], position[2], places[2], offsets[2];
    domain_add_range(b, &domain, shape_with_size(b->arena, x->shape, channel, channels), 0, channel + 1, at);
    domain_add_range(b, &domain, image, 0, 2, position);
    Sym valid = window_add_covering(b, &window, &domain, position, places, offsets);
    at[channel] = sym_add(sym_multiply(at[channel], area), sym_flatten(b->table, offsets, window.kernel, 2));
    at[channel + 1] = sym_flatten(b->table, places, window.places, 2);
    Value copies = ir_masked_view(b, x, domain_shape(b, &domain), at, valid, ir_integer(b, x->dtype, 0));
    return fresh(b, ir_reduce(b, op_for_dtype(OP_ADD, x->dtype), copies, axes_from(channel + 3, domain.rank), false));
}

static Sym exact_quotient(Builder *b, Sym size, Sym divisor, const char *what)
{
    ir_require(b, sym_equal(sym_modulo(size, divisor), ir_size(b, 0)), "%s, %s, is not a multiple of %s", what,
               sym_string(size), sym_string(divisor));
    return sym_divide(size, divisor);
}

static Sym positive_factor(Builder *b, const Call *call)
{
    Sym factor = call->arguments[1].integer;
    ir_require(b, sym_less(ir_size(b, 0), factor), "the factor must be positive, got %s", sym_string(factor));
    return factor;
}

static Datum pixel_shuffle(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 3, MAXIMUM_RANK);
    int channel = x->shape.rank - 3;
    Sym factor = positive_factor(b, call), at[MAXIMUM_RANK], within;
    Domain domain = {0};
    domain_add_range(b, &domain, x->shape, 0, channel, at);
    Sym area = sym_multiply(factor, factor);
    at[channel] = domain_add(b, &domain, exact_quotient(b, x->shape.sizes[channel], area, "the number of channels"));
    for (int d = channel + 1; d < x->shape.rank; d++) {
        sym_divmod(domain_add(b, &domain, sym_multiply(x->shape.sizes[d], factor)), factor, &at[d], &within);
        at[channel] = sym_add(sym_multiply(at[channel], factor), within);
    }
    return fresh_image(b, ir_view(b, x, domain_shape(b, &domain), at), arg_tensor(call, "self"));
}

static Datum pixel_unshuffle(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 3, MAXIMUM_RANK);
    int channel = x->shape.rank - 3;
    Sym factor = positive_factor(b, call), at[MAXIMUM_RANK], parts[] = {x->shape.sizes[channel], factor, factor};
    Domain domain = {0};
    domain_add_range(b, &domain, x->shape, 0, channel, at);
    sym_unflatten(domain_add(b, &domain, sym_product(b->table, parts, 3)), parts, 3, at + channel);
    for (int d = channel + 1; d < x->shape.rank; d++) {
        Sym block = domain_add(b, &domain, exact_quotient(b, x->shape.sizes[d], factor, "a side of the image"));
        at[d] = sym_add(sym_multiply(block, factor), at[d]);
    }
    return fresh_image(b, ir_view(b, x, domain_shape(b, &domain), at), arg_tensor(call, "self"));
}

static Datum channel_shuffle(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self");
    require_rank(b, x, "self", 3, MAXIMUM_RANK);
    Sym groups = positive_factor(b, call), at[MAXIMUM_RANK], member, group;
    Sym members = exact_quotient(b, x->shape.sizes[1], groups, "the number of channels");
    shape_indices(x->shape, at);
    sym_divmod(at[1], groups, &member, &group);
    at[1] = sym_add(sym_multiply(group, members), member);
    return fresh_image(b, ir_view(b, x, x->shape, at), arg_tensor(call, "self"));
}

#define WINDOW "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride)"

const AtenRow patches_rows[] = {
    {"im2col(Tensor self, " WINDOW, image_to_columns},
    {"col2im(Tensor self, SymInt[2] output_size, " WINDOW, columns_to_image},
    {"pixel_shuffle(Tensor self, int upscale_factor)", pixel_shuffle},
    {"pixel_unshuffle(Tensor self, int downscale_factor)", pixel_unshuffle},
    {"channel_shuffle native_channel_shuffle(Tensor self, SymInt groups)", channel_shuffle},
    {0},
};
