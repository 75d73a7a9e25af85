/* Winograd's transforms mix all the pixels of a patch and all the taps of a filter, and rely on the wrong pairs to
 * cancel. So each output of a tile has a rounding error in proportion to the largest terms of the whole tile, and an
 * infinity or an overflow anywhere makes it NaN. A tile in which that could show is summed directly instead.
 *
 * Terms are compared by their *level*: an input's magnitude, scaled by how much the filters make of its channel. */
#include "codegen/cpu/passes/winograd_guard.h"

#include <float.h>
#include <math.h>

enum {
    LEVEL_SPREAD = 16,    /* each window of a patch must come within this factor of its highest level, */
    PIXEL_SHARE = 2,      /* and so must one in this many of its pixels, zeros aside */
    WEIGHT_SPREAD = 256,  /* the same for a filter's largest weight, */
    WEIGHT_SHARE = 8,     /* and its weights at each tap */
    TYPICAL_OUTPUTS = 64, /* in the unsafe tiles, when there are some */
};

/* With these nothing overflows: an input stays below 2^110, and each transform grows a value less than 2^10. */
static const double LARGEST_LEVEL = 0x1p50, LEAST_CHANNEL_WEIGHT = 0x1p-60, LARGEST_WEIGHT = 0x1p110;

/* Sets of axes: of the filters, whose last is the image's too, and the last two of `squares`. */
enum { FILTER_AXIS = 1, TAP_AXES = 3 << 1, CHANNEL_AXIS = 1 << 3, SQUARE_AXES = 3 << 3 };

static Value with_real(Builder *b, Op op, Value x, double y)
{
    return ir_binary(b, op, x, ir_real(b, DTYPE_F32, y));
}

static Value over_all(Builder *b, Op combine, Value x)
{
    return ir_reduce(b, combine, x, ((Axes)1 << x->shape.rank) - 1, false);
}

/* [TAPS, TAPS]: how much the filters make of each tap, as a fraction of the most. */
static Value tap_shares(Builder *b, Value magnitudes)
{
    Value sums = ir_reduce(b, OP_ADD, magnitudes, FILTER_AXIS | CHANNEL_AXIS, false);
    return ir_divide(b, sums, with_real(b, OP_MAXIMUM, over_all(b, OP_MAXIMUM, sums), FLT_TRUE_MIN));
}

/* Accumulator, along the axes, to at most 0 if one in `share` of the magnitudes that are not zero is `near` the
 * largest. */
static Value shortfall(Builder *b, Value magnitudes, Value near, int share, Axes axes)
{
    Value present = ir_cast(b, with_real(b, OP_NOT_EQUAL, magnitudes, 0), DTYPE_F32);
    Value credit = ir_select(b, near, ir_real(b, DTYPE_F32, share), ir_real(b, DTYPE_F32, 0));
    return ir_reduce(b, OP_ADD, ir_subtract(b, present, credit), axes, false);
}

/* The highest level that a safe patch may have. None is safe if a weight is not finite, or if a few outweigh the rest
 * of their filter: where those meet zeros, as in the padding, only their rounding errors would be left. */
static Value level_limit(Builder *b, Value magnitudes)
{
    Value largest = ir_reduce(b, OP_MAXIMUM, magnitudes, TAP_AXES | CHANNEL_AXIS, true);
    Value reach = with_real(b, OP_MINIMUM, with_real(b, OP_MULTIPLY, magnitudes, WEIGHT_SPREAD), LARGEST_WEIGHT);
    Value lack = shortfall(b, magnitudes, ir_binary(b, OP_LESS_EQUAL, largest, reach), WEIGHT_SHARE, CHANNEL_AXIS);
    Value is_safe = with_real(b, OP_LESS_EQUAL, over_all(b, OP_MAXIMUM, lack), 0);
    Value limit = ir_real(b, DTYPE_F32, LARGEST_LEVEL);
    return ir_select(b, is_safe, limit, ir_real(b, DTYPE_F32, -1));
}

/* Magnitudes are ordered as their bits are, with NaN highest, and integers compare in one instruction. */
static Value largest_magnitude(Builder *b, Value x, Axes axes)
{
    Value bits = ir_bitcast(b, ir_unary(b, OP_ABSOLUTE, x), DTYPE_I32);
    return ir_bitcast(b, ir_reduce(b, OP_MAXIMUM, bits, axes, false), DTYPE_F32);
}

/* Of x[images, rows, columns], the squares that start every `step` elements: [images, counts..., side, side]. */
static Value squares(Builder *b, Value x, const Sym *counts, int step, int side)
{
    Sym length = ir_size(b, side), at[5];
    Shape shape = ir_shape(b, (const Sym[]){x->shape.sizes[0], counts[0], counts[1], length, length}, 5);
    shape_indices(shape, at);
    for (int d = 1; d <= 2; d++)
        at[d] = sym_add(sym_multiply_int(at[d], step), at[d + 2]);
    return ir_view(b, x, shape, at);
}

/* [images, tile rows, tile columns]. A window of zeros does not count, since its output is simply set to zero. */
static Value find_unsafe(Builder *b, Value pixels, Value windows, Value limit, const Sym *tiles, int side)
{
    pixels = squares(b, pixels, tiles, side, side + TAPS - 1);
    Value highest = largest_magnitude(b, pixels, SQUARE_AXES);
    Sym at[5];
    shape_indices(pixels->shape, at);
    Value reach = with_real(b, OP_MULTIPLY, pixels, LEVEL_SPREAD);
    Value near = ir_binary(b, OP_LESS_EQUAL, ir_view(b, highest, pixels->shape, at), reach);
    Value is_even = with_real(b, OP_LESS_EQUAL, shortfall(b, pixels, near, PIXEL_SHARE, SQUARE_AXES), 0);

    windows = squares(b, windows, tiles, side, side);
    Value is_empty = with_real(b, OP_EQUAL, windows, 0);
    windows = ir_select(b, is_empty, ir_real(b, DTYPE_F32, INFINITY), windows);
    Value allowed = with_real(b, OP_MULTIPLY, ir_reduce(b, OP_MINIMUM, windows, SQUARE_AXES, false), LEVEL_SPREAD);
    Value is_allowed = ir_binary(b, OP_LESS_EQUAL, highest, ir_binary(b, OP_MINIMUM, allowed, limit));
    return ir_unary(b, OP_NOT, ir_binary(b, OP_AND, is_even, is_allowed));
}

/* [count + 1]: the position of each slot's tile. All the safe tiles land on the first. */
static Value positions_by_slot(Builder *b, Value slots, Sym count)
{
    Sym size = sym_add_int(count, 1), slot = sym_index(1, size);
    Value positions = ir_undefined(b, DTYPE_I64, ir_shape(b, &size, 1));
    return ir_scatter(b, positions, ir_iota(b, slots->shape, 0), (IndexMap){&slot, &size}, &slots, 1, OP_NONE, false);
}

/* [count, side, side, filters]. The windows are the matmul's columns, so that it packs them, and reads the
 * filters where they lie: no second copy of those is prepared for a case that seldom comes. */
static Value direct_sums(Builder *b, Value image, Value filters, Value positions, Shape grid, int side)
{
    Sym length = ir_size(b, side), count = sym_add_int(positions->shape.sizes[0], -1);
    Sym outputs[] = {count, length, length, filters->shape.sizes[0]}, at[4], output[3], source[4];
    Shape shape = shape_with_size(b->arena, filters->shape, 0, sym_product(b->table, outputs, 3));
    shape_indices(shape, at);
    sym_unflatten(at[0], outputs, 3, output);
    Sym slot = sym_add_int(output[0], 1), tile_count = shape_elements(b->table, grid);
    Value position = ir_view(b, positions, shape, &slot);

    sym_unflatten(sym_index(shape.rank, tile_count), grid.sizes, 3, source);
    for (int d = 1; d <= 2; d++)
        source[d] = sym_add(sym_multiply_int(source[d], side), sym_add(output[d], at[d]));
    source[3] = at[3];
    Value windows = ir_gather(b, image, shape, (IndexMap){source, &tile_count}, &position, 1);
    Value sums = ir_permute(b, ir_matmul(b, filters, windows, 0, 3), (const int[]){1, 0});
    return ir_reshape(b, ir_copy(b, sums), ir_shape(b, outputs, 4));
}

WinogradGuard guard_tiles(Builder *b, Value image, Value filters, const Sym *tiles, int side)
{
    Value magnitudes = ir_unary(b, OP_ABSOLUTE, filters), limit = level_limit(b, magnitudes);
    Value of_taps = tap_shares(b, magnitudes);
    Value of_channels = ir_reduce(b, OP_ADD, magnitudes, FILTER_AXIS | TAP_AXES, false);
    of_channels = with_real(b, OP_MAXIMUM, of_channels, LEAST_CHANNEL_WEIGHT);

    Sym outputs[] = {sym_multiply_int(tiles[0], side), sym_multiply_int(tiles[1], side)};
    Value pixels = ir_copy(b, largest_magnitude(b, ir_multiply(b, image, of_channels), CHANNEL_AXIS));
    Value windows = largest_magnitude(b, ir_multiply(b, squares(b, pixels, outputs, 1, TAPS), of_taps), SQUARE_AXES);
    windows = ir_copy(b, windows);
    Value unsafe = ir_copy(b, ir_cast(b, find_unsafe(b, pixels, windows, limit, tiles, side), DTYPE_I64));

    Shape grid = unsafe->shape;
    Sym tile_count = shape_elements(b->table, grid), length = ir_size(b, side);
    unsafe = ir_reshape(b, unsafe, ir_shape(b, &tile_count, 1));
    Value slots = ir_multiply(b, ir_scan(b, OP_ADD, unsafe, 0), unsafe);
    Sym count = ir_read(b, over_all(b, OP_ADD, unsafe), "unsafe tiles", (SymRange){0, INT64_MAX},
                        TYPICAL_OUTPUTS / (side * side));

    WinogradGuard guard = {.slots = ir_reshape(b, slots, grid)};
    guard.levels =
        ir_reshape(b, windows, ir_shape(b, (const Sym[]){grid.sizes[0], tiles[0], length, tiles[1], length}, 5));
    guard.direct = direct_sums(b, image, filters, positions_by_slot(b, slots, count), grid, side);
    return guard;
}

Value guarded_outputs(Builder *b, const WinogradGuard *guard, Value outputs)
{
    Shape shape = outputs->shape;
    Sym at[6], none = ir_size(b, 0), slot_count = sym_add_int(guard->direct->shape.sizes[0], 1);
    shape_indices(shape, at);
    Value zero = ir_real(b, DTYPE_F32, 0);
    Value slot = ir_view(b, guard->slots, shape, (const Sym[]){at[0], at[1], at[3]});
    Value by_slot = ir_pad(b, guard->direct, (const Sym[]){ir_size(b, 1), none, none, none},
                           (const Sym[]){none, none, none, none}, zero);
    Sym place[] = {sym_index(shape.rank, slot_count), at[2], at[4], at[5]};
    Value direct = ir_gather(b, by_slot, shape, (IndexMap){place, &slot_count}, &slot, 1);

    Value has_terms = with_real(b, OP_NOT_EQUAL, ir_view(b, guard->levels, shape, at), 0);
    outputs = ir_select(b, has_terms, outputs, zero);
    return ir_select(b, ir_binary(b, OP_EQUAL, slot, ir_integer(b, DTYPE_I64, 0)), outputs, direct);
}
