/* Pooling regions of an image into bins, as detectors do. Each bin of a region takes a grid of samples. Values have the
 * dimensions [samples, bin row, bin column, channels], and the image has its channels last, so that one position serves
 * whole vectors.
 *
 * Where the grids depend on the regions, the samples of all regions are numbered in one sequence, whose length the
 * host reads. So a large region costs the small ones nothing. */
#include <float.h>

#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

enum { DOWN, ACROSS, SIDES };
enum { ALL_CHANNELS, POSITION_SENSITIVE };
enum { RANK = 4, LONGEST_GRID = 1 << 20, LONGEST_FIXED_GRID = 1 << 10 };

typedef struct {
    Value image;   /* [batch, height, width, bins, channels], with 1 for the bins unless each has its own channels */
    Value corners; /* [regions, 5], scaled */
    Value batch;   /* [regions] */
    Shape result;  /* [regions, bin rows, bin columns, channels] */
    DType dtype;
} Regions;

/* Vectors, with an element for each sample. */
typedef struct {
    Value region, step[SIDES];
    Sym each; /* of a region, if all have so many; otherwise NULL */
} Samples;

static Sym image_size(const Regions *regions, int side)
{
    return regions->image->shape.sizes[1 + side];
}

static Regions read_regions(Builder *b, const Call *call)
{
    Value input = arg_float(call, "input"), rois = arg_float(call, "rois");
    require_same_type(b, input, rois);
    require_rank(b, input, "input", RANK, RANK);
    require_rank(b, rois, "rois", 2, 2);
    require_equal(b, last_size(rois), ir_size(b, 5), "the columns of 'rois' and 5");
    const Sym *given = input->shape.sizes;
    Sym rows = arg_size(call, "pooled_height"), columns = arg_size(call, "pooled_width");
    ir_require(b, sym_less(ir_size(b, 0), sym_multiply(given[2], given[3])), "cannot sample an image with no elements");
    Sym bins = call->variant == POSITION_SENSITIVE ? sym_multiply(rows, columns) : ir_size(b, 1);
    Sym channels = sym_divide(given[1], bins);
    ir_require(b, sym_equal(sym_multiply(channels, bins), given[1]),
               "the %s channels must be a multiple of the %s bins", sym_string(given[1]), sym_string(bins));

    Regions regions = {.result = ir_shape(b, (Sym[]){row_count(rois), rows, columns, channels}, RANK)};
    regions.dtype = input->dtype;
    input = ir_reshape(b, input, ir_shape(b, (Sym[]){given[0], channels, bins, given[2], given[3]}, 5));
    regions.image = ir_copy(b, ir_permute(b, input, (const int[]){0, 3, 4, 2, 1}));
    rois = ir_widen(b, rois);
    regions.corners = ir_multiply(b, rois, arg_as(call, "spatial_scale", rois->dtype));
    regions.batch = ir_cast(b, selected(b, rois, 1, ir_size(b, 0)), DTYPE_I64);
    regions.batch = ir_copy(b, checked_index(b, regions.batch, given[0], false));
    return regions;
}

/* A box is x1, y1, x2, y2. */
static Value corner(Builder *b, const Regions *regions, int side, bool is_end)
{
    return selected(b, regions->corners, 1, ir_size(b, 2 - side + 2 * is_end));
}

static Value bin_count(Builder *b, const Regions *regions, int side)
{
    return ir_symbolic(b, regions->corners->dtype, regions->result.sizes[1 + side]);
}

static Value bin_numbers(Builder *b, const Regions *regions, int side)
{
    return ir_cast(b, counting(b, regions->result.sizes[1 + side]), regions->corners->dtype);
}

/* ---- Samples ---- */

static Samples fixed_samples(Builder *b, const Regions *regions, int64_t grid)
{
    Samples samples = {.each = ir_size(b, grid * grid)};
    Sym count = sym_multiply(regions->result.sizes[0], samples.each), number = sym_index(0, count);
    Shape shape = ir_shape(b, &count, 1);
    samples.region = ir_index(b, DTYPE_I64, shape, sym_divide(number, samples.each));
    samples.step[DOWN] = ir_index(b, DTYPE_I64, shape, sym_modulo_int(sym_divide_int(number, grid), grid));
    samples.step[ACROSS] = ir_index(b, DTYPE_I64, shape, sym_modulo_int(number, grid));
    return samples;
}

/* The grids are i64, and not negative. */
static Samples varied_samples(Builder *b, const Regions *regions, const Value *grids)
{
    Sym count = regions->result.sizes[0];
    Value each = ir_multiply(b, grids[DOWN], grids[ACROSS]), ends = ir_scan(b, OP_ADD, each, 0);
    Value total = summed(b, each, only_axis(0), false);
    Value number = counting(b, ir_read(b, total, "samples", (SymRange){0, INT64_MAX}, 4 * sym_typical(count)));
    Samples samples = {ir_copy(b, clamped_index(b, search_sorted(b, ends, number, SEARCH_RIGHT), count))};
    Value within = ir_subtract(b, number, read_slices(b, ir_subtract(b, ends, each), 0, samples.region));
    Value across = read_slices(b, grids[ACROSS], 0, samples.region);
    samples.step[DOWN] = ir_copy(b, ir_divide(b, within, across));
    samples.step[ACROSS] = ir_copy(b, ir_binary(b, OP_REMAINDER, within, across));
    return samples;
}

static Value of_samples(Builder *b, const Samples *samples, Value of_regions)
{
    return read_slices(b, of_regions, 0, samples->region);
}

/* x[n, bins of one side], stored, so that it broadcasts to a value's dimensions. */
static Value along_side(Builder *b, Value x, int side)
{
    return with_trailing(b, unsqueezed(b, ir_copy(b, x), 2 - side), 1);
}

static Value pixels_at(Builder *b, const Regions *regions, const Samples *samples, Value row, Value column)
{
    Shape shape = shape_with_size(b->arena, regions->result, 0, last_size(samples->region));
    const Sym *extents = regions->image->shape.sizes;
    Sym own[RANK], at[RANK + 1];
    shape_indices(shape, own);
    for (int d = 0; d < 3; d++)
        at[d] = sym_index(RANK + d, extents[d]);
    at[3] = sym_is(extents[3], 1) ? ir_size(b, 0) : sym_flatten(b->table, own + 1, shape.sizes + 1, SIDES);
    at[4] = own[3];
    Value indices[] = {with_trailing(b, of_samples(b, samples, regions->batch), RANK - 1), row, column};
    return ir_widen(b, ir_gather(b, regions->image, shape, (IndexMap){at, extents}, indices, 3));
}

/* Only sums may have fixed grids. */
static Value combined(Builder *b, const Regions *regions, const Samples *samples, Value values, Op op, double start)
{
    if (samples->each) {
        const Sym *sizes = regions->result.sizes;
        Shape shape = ir_shape(b, (Sym[]){sizes[0], samples->each, sizes[1], sizes[2], sizes[3]}, RANK + 1);
        return summed(b, ir_reshape(b, values, shape), only_axis(1), false);
    }
    Value base = ir_broadcast(b, ir_real(b, values->dtype, start), regions->result);
    return write_places(b, base, slice_places(b, base->shape, 0, samples->region), values, op);
}

/* ---- Results ---- */

static Value channels_first(Builder *b, Value x, DType dtype)
{
    return moved_axis(b, ir_cast(b, x, dtype), RANK - 1, 1);
}

/* The second result of a position-sensitive op is the channel that each element came from. */
static Datum with_channels(Builder *b, const Call *call, const Regions *regions, Value pooled)
{
    pooled = channels_first(b, pooled, regions->dtype);
    if (call->variant != POSITION_SENSITIVE)
        return fresh(b, pooled);
    Sym at[RANK];
    shape_indices(pooled->shape, at);
    Value channel = ir_index(b, DTYPE_I64, pooled->shape, sym_flatten(b->table, at + 1, pooled->shape.sizes + 1, 3));
    return TUPLE(b, pooled, ir_cast(b, channel, DTYPE_I32));
}

/* ---- Bilinear samples ---- */

typedef struct {
    Value pixel[2], weight[2], is_inside;
} Taps;

/* Up to a pixel outside the image, a sample takes the edge. */
static Taps taps_at(Builder *b, Value position, Sym size, int side)
{
    Value end = ir_symbolic(b, position->dtype, size), is_outside = is_below(b, position, -1);
    is_outside = either(b, is_outside, ir_binary(b, OP_LESS, end, position));
    position = binary_real(b, OP_MAXIMUM, position, 0);
    position = ir_binary(b, OP_MINIMUM, position, add_real(b, end, -1));
    Value low = ir_unary(b, OP_FLOOR, position), fraction = ir_subtract(b, position, low);
    Taps taps = {.is_inside = along_side(b, ir_unary(b, OP_NOT, is_outside), side)};
    for (int k = 0; k < 2; k++) {
        taps.pixel[k] = along_side(b, clamped_index(b, add_real(b, low, k), size), side);
        taps.weight[k] = along_side(b, k ? fraction : real_minus(b, 1, fraction), side);
    }
    return taps;
}

static Value interpolated(Builder *b, const Regions *regions, const Samples *samples, const Taps *taps)
{
    Value sum = NULL;
    for (int k = 0; k < 4; k++) {
        Value weight = ir_multiply(b, taps[DOWN].weight[k / 2], taps[ACROSS].weight[k % 2]);
        Value pixel = pixels_at(b, regions, samples, taps[DOWN].pixel[k / 2], taps[ACROSS].pixel[k % 2]);
        sum = sum ? ir_multiply_add(b, pixel, weight, sum) : ir_multiply(b, pixel, weight);
    }
    return zero_unless(b, both(b, taps[DOWN].is_inside, taps[ACROSS].is_inside), sum);
}

static Value checked_grid(Builder *b, Value grid)
{
    Value fits = ir_unary(b, OP_NOT, is_above(b, grid, LONGEST_GRID));
    Value count = zero_unless(b, both(b, fits, is_above(b, grid, 0)), grid);
    return ir_copy(b, ir_check(b, ir_cast(b, count, DTYPE_I64), fits, "a region's bins are over 2^20 pixels long"));
}

static Datum align(Builder *b, const Call *call)
{
    Regions regions = read_regions(b, call);
    DType wide = regions.corners->dtype;
    if (shape_is_empty(regions.result))
        return with_channels(b, call, &regions, zeros_of(b, wide, regions.result));
    bool is_aligned = call->variant == POSITION_SENSITIVE || arg_bool(call, "aligned");
    int64_t ratio = arg_int(call, "sampling_ratio");
    if (ratio > LONGEST_FIXED_GRID)
        fail(b, "sampling_ratio may be at most %d", LONGEST_FIXED_GRID);
    Value start[SIDES], bin[SIDES], grid[SIDES], counts[SIDES];
    for (int side = 0; side < SIDES; side++) {
        start[side] = add_real(b, corner(b, &regions, side, false), is_aligned ? -0.5 : -0.0);
        Value size =
            ir_subtract(b, add_real(b, corner(b, &regions, side, true), is_aligned ? -0.5 : -0.0), start[side]);
        size = is_aligned ? size : binary_real(b, OP_MAXIMUM, size, 1);
        bin[side] = ir_divide(b, size, bin_count(b, &regions, side));
        grid[side] =
            ratio > 0 ? ir_broadcast(b, ir_real(b, wide, (double)ratio), size->shape) : ir_unary(b, OP_CEIL, bin[side]);
        counts[side] = ratio > 0 ? NULL : checked_grid(b, grid[side]);
    }
    Samples samples = ratio > 0 ? fixed_samples(b, &regions, ratio) : varied_samples(b, &regions, counts);
    Taps taps[SIDES];
    for (int side = 0; side < SIDES; side++) {
        Value size = with_trailing(b, of_samples(b, &samples, bin[side]), 1);
        Value edge = ir_multiply(b, bin_numbers(b, &regions, side), size);
        edge = ir_add(b, with_trailing(b, of_samples(b, &samples, start[side]), 1), edge);
        Value step = with_trailing(b, add_real(b, ir_cast(b, samples.step[side], wide), 0.5), 1);
        step = ir_multiply(b, step, size);
        step = ir_divide(b, step, with_trailing(b, of_samples(b, &samples, grid[side]), 1));
        taps[side] = taps_at(b, ir_add(b, edge, step), image_size(&regions, side), side);
    }
    Value sum = combined(b, &regions, &samples, interpolated(b, &regions, &samples, taps), OP_ADD, 0);
    Value count = ir_multiply(b, grid[DOWN], grid[ACROSS]);
    count = call->variant == POSITION_SENSITIVE ? count : binary_real(b, OP_MAXIMUM, count, 1);
    return with_channels(b, call, &regions, ir_divide(b, sum, with_trailing(b, count, RANK - 1)));
}

/* ---- Whole pixels ---- */

/* C's round, which takes halves away from zero. */
static Value rounded(Builder *b, Value x)
{
    Value whole = ir_unary(b, OP_TRUNC, x);
    return ir_add(b, whole, ir_unary(b, OP_TRUNC, multiply_real(b, ir_subtract(b, x, whole), 2)));
}

/* [regions, bins]: the first pixel of each bin along a side, and how many it has. The position-sensitive op leaves out
 * the last pixel of a region, and of the image. */
static void find_bins(Builder *b, const Call *call, const Regions *regions, int side, Value *first, Value *length)
{
    int inclusive = call->variant != POSITION_SENSITIVE;
    Value start = with_trailing(b, rounded(b, corner(b, regions, side, false)), 1);
    Value size = ir_subtract(b, with_trailing(b, rounded(b, corner(b, regions, side, true)), 1), start);
    size = binary_real(b, OP_MAXIMUM, add_real(b, size, inclusive), 1);
    Value bin = ir_divide(b, size, bin_count(b, regions, side)), edges[2];
    for (int k = 0; k < 2; k++) {
        Value edge = ir_multiply(b, add_real(b, bin_numbers(b, regions, side), k), bin);
        edge = ir_add(b, ir_unary(b, k ? OP_CEIL : OP_FLOOR, edge), start);
        edges[k] = clamped_index(b, edge, sym_add_int(image_size(regions, side), inclusive));
    }
    *first = ir_copy(b, edges[0]);
    *length = binary_real(b, OP_MAXIMUM, ir_subtract(b, edges[1], edges[0]), 0);
}

/* As in torchvision, a NaN is passed over, the first of equal pixels wins, and an empty bin gives 0 and -1. */
static Datum pool(Builder *b, const Call *call)
{
    Regions regions = read_regions(b, call);
    if (shape_is_empty(regions.result)) {
        Value none = channels_first(b, zeros_of(b, regions.dtype, regions.result), regions.dtype);
        return TUPLE(b, none, ir_cast(b, none, DTYPE_I32));
    }
    Value first[SIDES], length[SIDES], grids[SIDES], pixel[SIDES], is_inside = NULL, area = NULL;
    for (int side = 0; side < SIDES; side++) {
        find_bins(b, call, &regions, side, &first[side], &length[side]);
        grids[side] = ir_reduce(b, OP_MAXIMUM, length[side], only_axis(1), false);
    }
    Samples samples = varied_samples(b, &regions, grids);
    for (int side = 0; side < SIDES; side++) {
        Value step = with_trailing(b, samples.step[side], 1);
        Value place = ir_add(b, of_samples(b, &samples, first[side]), step);
        pixel[side] = along_side(b, clamped_index(b, place, image_size(&regions, side)), side);
        Value fits = along_side(b, ir_binary(b, OP_LESS, step, of_samples(b, &samples, length[side])), side);
        is_inside = side ? both(b, is_inside, fits) : fits;
        area = times_optional(b, along_side(b, length[side], side), area);
    }
    Value values = pixels_at(b, &regions, &samples, pixel[DOWN], pixel[ACROSS]), has_pixels = is_above(b, area, 0);
    if (call->variant == POSITION_SENSITIVE) {
        Value sum = combined(b, &regions, &samples, zero_unless(b, is_inside, values), OP_ADD, 0);
        Value mean = ir_divide(b, sum, ir_cast(b, area, sum->dtype));
        return with_channels(b, call, &regions, zero_unless(b, has_pixels, mean));
    }
    Value counts = both(b, is_inside, is_above(b, values, -FLT_MAX));
    Value peaks = combined(b, &regions, &samples, only_where(b, values, counts, -FLT_MAX), OP_MAXIMUM, -FLT_MAX);

    Value is_peak = both(b, counts, ir_binary(b, OP_EQUAL, values, of_samples(b, &samples, peaks)));
    Value place = ir_multiply(b, pixel[DOWN], ir_symbolic(b, DTYPE_I64, image_size(&regions, ACROSS)));
    place = only_where(b, ir_cast(b, ir_add(b, place, pixel[ACROSS]), DTYPE_I32), is_peak, INT32_MAX);
    place = combined(b, &regions, &samples, place, OP_MINIMUM, INT32_MAX);
    place = channels_first(b, except_where(b, place, is_exactly(b, place, INT32_MAX), -1), DTYPE_I32);
    return TUPLE(b, channels_first(b, zero_unless(b, has_pixels, peaks), regions.dtype), place);
}

#define REGIONS "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width"

const AtenRow regions_rows[] = {
    {"torchvision::roi_align.default" REGIONS ", int sampling_ratio, bool aligned)", align, ALL_CHANNELS},
    {"torchvision::ps_roi_align.default" REGIONS ", int sampling_ratio)", align, POSITION_SENSITIVE},
    {"torchvision::roi_pool.default" REGIONS ")", pool, ALL_CHANNELS},
    {"torchvision::ps_roi_pool.default" REGIONS ")", pool, POSITION_SENSITIVE},
    {0},
};
