/* Sampling an image at the points of a grid, and making such grids. */
#include "passes/decompose/algorithms/cubic.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/window.h"

typedef enum { LINEAR, NEAREST, CUBIC } Interpolation;
typedef enum { ZEROS, BORDER, REFLECTION } Padding;

enum { MOST_TAPS = 4 };

/* A coordinate in pixels, and its derivative by the grid's. */
typedef struct {
    Value position, slope;
} Coordinate;

/* Along one dimension, a pixel that a sample reads. `slope` is the weight's derivative by the grid's coordinate. */
typedef struct {
    Value index, inside, weight, slope;
} Tap;

typedef struct {
    Value input, grid;
    int rank, tap_count;
    Interpolation interpolation;
    Padding padding;
    bool align_corners;
    Shape output;
    Tap taps[MAXIMUM_SPATIAL][MOST_TAPS];
} Sampler;

static Coordinate reflect(Builder *b, const Sampler *sampler, Coordinate coordinate, Sym size)
{
    double edge = sampler->align_corners ? 0 : -0.5;
    Sym length = sym_add_int(size, -sampler->align_corners);
    Value span = ir_symbolic(b, coordinate.position->dtype, length), offset = add_real(b, coordinate.position, -edge);
    Value distance = absolute(b, offset), extra = ir_binary(b, OP_REMAINDER, distance, span);
    Value flips = ir_cast(b, ir_unary(b, OP_FLOOR, ir_divide(b, distance, span)), DTYPE_I64);
    Value mirrored = ir_cast(b, binary_real(b, OP_AND, flips, 1), DTYPE_BOOL);
    Value position = add_real(b, ir_select(b, mirrored, ir_subtract(b, span, extra), extra), edge);
    Value turned = ir_binary(b, OP_XOR, mirrored, is_below(b, offset, 0));
    Value slope = ir_select(b, turned, negated(b, coordinate.slope), coordinate.slope);
    return (Coordinate){zero_unless(b, ir_symbolic(b, DTYPE_BOOL, sym_less(ir_size(b, 0), length)), position), slope};
}

/* Brings a coordinate into the image, unless the padding is zeros. A NaN goes to the first pixel. */
static Coordinate apply_padding(Builder *b, const Sampler *sampler, Coordinate coordinate, Sym size)
{
    if (sampler->padding == ZEROS)
        return coordinate;
    coordinate = sampler->padding == REFLECTION ? reflect(b, sampler, coordinate, size) : coordinate;
    Value last = ir_symbolic(b, coordinate.position->dtype, sym_add_int(size, -1));
    Value past_first = is_above(b, coordinate.position, 0);
    Value moves = both(b, past_first, ir_binary(b, OP_LESS, coordinate.position, last));
    Value position = zero_unless(b, past_first, ir_binary(b, OP_MINIMUM, coordinate.position, last));
    return (Coordinate){position, zero_unless(b, moves, coordinate.slope)};
}

static Tap tap_at(Builder *b, Value pixel, Sym size, Value weight, Value slope)
{
    Value index = ir_cast(b, pixel, DTYPE_I64), clamped = clamped_index(b, index, size);
    return (Tap){clamped, ir_binary(b, OP_EQUAL, index, clamped), weight, slope};
}

/* The derivative of the cubic kernel with a = -0.75. */
static Value cubic_slope(Builder *b, Value distance, bool near)
{
    Value inner = add_real(b, multiply_real(b, distance, near ? 3.75 : -2.25), near ? -4.5 : 7.5);
    return add_real(b, ir_multiply(b, inner, distance), near ? 0 : -6);
}

static void find_taps(Builder *b, Sampler *sampler, int d)
{
    /* The grid's last dimension runs x, y, z: from the innermost dimension out. */
    Value given = unsqueezed(b, selected(b, sampler->grid, sampler->rank + 1, ir_size(b, sampler->rank - 1 - d)), 1);
    Sym size = sampler->input->shape.sizes[2 + d];
    Value half = multiply_real(b, ir_symbolic(b, given->dtype, sym_add_int(size, -sampler->align_corners)), 0.5);
    Coordinate coordinate = {ir_multiply(b, add_real(b, given, 1), half), half};
    coordinate.position = sampler->align_corners ? coordinate.position : add_real(b, coordinate.position, -0.5);
    coordinate = sampler->interpolation == CUBIC ? coordinate : apply_padding(b, sampler, coordinate, size);
    if (sampler->interpolation == NEAREST) {
        Value one = ir_real(b, given->dtype, 1), zero = ir_real(b, given->dtype, 0);
        sampler->taps[d][0] = tap_at(b, ir_unary(b, OP_RINT, coordinate.position), size, one, zero);
        return;
    }
    Value base = ir_unary(b, OP_FLOOR, coordinate.position), fraction = ir_subtract(b, coordinate.position, base);
    Value rest = real_minus(b, 1, fraction), falling = negated(b, coordinate.slope);
    if (sampler->interpolation == LINEAR) {
        sampler->taps[d][0] = tap_at(b, base, size, rest, falling);
        sampler->taps[d][1] = tap_at(b, add_real(b, base, 1), size, fraction, coordinate.slope);
        return;
    }
    for (int k = 0; k < MOST_TAPS; k++) {
        bool near = k == 1 || k == 2;
        Value distance = k < 2 ? fraction : rest;
        distance = near ? distance : add_real(b, distance, 1);
        Value weight = near ? cubic_near(b, distance, -0.75) : cubic_far(b, distance, -0.75);
        Value slope = ir_multiply(b, cubic_slope(b, distance, near), k < 2 ? coordinate.slope : falling);
        Coordinate pixel = apply_padding(b, sampler, (Coordinate){add_real(b, base, k - 1), coordinate.slope}, size);
        sampler->taps[d][k] = tap_at(b, pixel.position, size, weight, slope);
    }
}

/* The variant is the number of spatial dimensions, or 0 where the input tells. */
static Sampler read_sampler(Builder *b, const Call *call)
{
    Sampler sampler = {arg_wide(call, "input"), arg_wide(call, "grid")};
    require_same_type(b, sampler.input, sampler.grid);
    require_rank(b, sampler.input, "input", call->variant ? call->variant + 2 : 4,
                 call->variant ? call->variant + 2 : 5);
    sampler.rank = sampler.input->shape.rank - 2;
    require_rank(b, sampler.grid, "grid", sampler.rank + 2, sampler.rank + 2);
    require_equal(b, sampler.grid->shape.sizes[0], sampler.input->shape.sizes[0],
                  "the batches of the grid and the input");
    require_equal(b, sampler.grid->shape.sizes[sampler.rank + 1], ir_size(b, sampler.rank),
                  "the grid's last size and the input's rank");
    int64_t interpolation = arg_int(call, "interpolation_mode"), padding = arg_int(call, "padding_mode");
    if (interpolation < LINEAR || interpolation > (sampler.rank == 2 ? CUBIC : NEAREST))
        fail(b, "interpolation_mode must be 0 (linear), 1 (nearest) or, in two dimensions, 2 (cubic)");
    if (padding < ZEROS || padding > REFLECTION)
        fail(b, "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection)");
    sampler.interpolation = (Interpolation)interpolation;
    sampler.padding = (Padding)padding;
    sampler.align_corners = arg_bool(call, "align_corners");
    sampler.tap_count = sampler.interpolation == NEAREST ? 1 : sampler.interpolation == LINEAR ? 2 : MOST_TAPS;
    sampler.output = sampler.input->shape;
    for (int d = 0; d < sampler.rank; d++) {
        ir_require(b, sym_less(ir_size(b, 0), sampler.input->shape.sizes[2 + d]),
                   "cannot sample an image with no elements");
        sampler.output = shape_with_size(b->arena, sampler.output, 2 + d, sampler.grid->shape.sizes[1 + d]);
        find_taps(b, &sampler, d);
    }
    return sampler;
}

/* A pixel that a sample reads: one tap in each dimension. */
typedef struct {
    const Tap *taps[MAXIMUM_SPATIAL];
    Value indices[MAXIMUM_SPATIAL], inside;
    IndexMap map;
} Corner;

static int corner_count(const Sampler *sampler)
{
    return sampler->tap_count * sampler->tap_count * (sampler->rank == 3 ? sampler->tap_count : 1);
}

static Corner find_corner(Builder *b, const Sampler *sampler, int number)
{
    Sym *at = NEW_ARRAY(b->arena, Sym, sampler->output.rank);
    Corner corner = {.map = {at, sampler->input->shape.sizes + 2}};
    shape_indices(sampler->output, at);
    for (int d = sampler->rank - 1; d >= 0; d--, number /= sampler->tap_count) {
        const Tap *tap = corner.taps[d] = &sampler->taps[d][number % sampler->tap_count];
        corner.indices[d] = tap->index;
        corner.inside = corner.inside ? both(b, corner.inside, tap->inside) : tap->inside;
        at[2 + d] = sym_index(sampler->output.rank + d, sampler->input->shape.sizes[2 + d]);
    }
    return corner;
}

/* The corner's weight, or its derivative along one dimension; -1 is none. */
static Value corner_weight(Builder *b, const Sampler *sampler, const Corner *corner, int derived)
{
    Value product = NULL;
    for (int d = 0; d < sampler->rank; d++)
        product = times_optional(b, d == derived ? corner->taps[d]->slope : corner->taps[d]->weight, product);
    return product;
}

static Value sum_corners(Builder *b, const Sampler *sampler, int derived)
{
    Value sum = NULL;
    for (int number = 0; number < corner_count(sampler); number++) {
        Corner corner = find_corner(b, sampler, number);
        Value pixel = zero_unless(
            b, corner.inside, ir_gather(b, sampler->input, sampler->output, corner.map, corner.indices, sampler->rank));
        Value weight = corner_weight(b, sampler, &corner, derived);
        sum = sum ? ir_multiply_add(b, pixel, weight, sum) : ir_multiply(b, pixel, weight);
    }
    return sum;
}

static Datum grid_sample(Builder *b, const Call *call)
{
    Sampler sampler = read_sampler(b, call);
    return fresh(b, ir_cast(b, sum_corners(b, &sampler, -1), arg_tensor(call, "input")->dtype));
}

static Datum grid_sample_backward(Builder *b, const Call *call)
{
    Sampler sampler = read_sampler(b, call);
    Value gradient = arg_like(call, "grad_output", sampler.input->dtype, sampler.output);
    Value of_input = zeros_of(b, sampler.input->dtype, sampler.input->shape), of_coordinates[MAXIMUM_SPATIAL];
    for (int number = 0; number < corner_count(&sampler); number++) {
        Corner corner = find_corner(b, &sampler, number);
        Value shares = zero_unless(b, corner.inside, ir_multiply(b, gradient, corner_weight(b, &sampler, &corner, -1)));
        of_input = ir_scatter(b, of_input, shares, corner.map, corner.indices, sampler.rank, OP_ADD, false);
    }
    for (int d = 0; d < sampler.rank; d++) {
        Value change = summed(b, ir_multiply(b, gradient, sum_corners(b, &sampler, d)), only_axis(1), false);
        of_coordinates[sampler.rank - 1 - d] = with_trailing(b, change, 1);
    }
    Value of_grid = sampler.interpolation == NEAREST ? zeros_of(b, sampler.grid->dtype, sampler.grid->shape)
                                                     : ir_concat(b, of_coordinates, sampler.rank, sampler.rank + 1);
    DType dtype = arg_tensor(call, "input")->dtype;
    of_grid = ir_cast(b, of_grid, dtype);
    return TUPLE(b, masked_gradient(call, 0, of_input, dtype), of_grid);
}

/* The image's pixel centres within [-1, 1], as one tensor of its spatial shape for each of x, y and z. Returns how
 * many. */
static int base_grid(Builder *b, const Call *call, DType dtype, Value *coordinates)
{
    Shape size = arg_shape(call, "size");
    if (size.rank != 4 && size.rank != 5)
        fail(b, "argument 'size' must have 4 or 5 entries, got %d", size.rank);
    Shape image = {size.rank - 2, size.sizes + 2};
    for (int d = 0; d < image.rank; d++) {
        Sym twice = sym_subtract(sym_multiply_int(sym_index(d, image.sizes[d]), 2), sym_add_int(image.sizes[d], -1));
        Sym span = sym_maximum(sym_add_int(image.sizes[d], -arg_bool(call, "align_corners")), ir_size(b, 1));
        Value offset = ir_cast(b, ir_index(b, DTYPE_I64, image, twice), dtype);
        coordinates[image.rank - 1 - d] = ir_divide(b, offset, ir_symbolic(b, dtype, span));
    }
    return image.rank;
}

static Datum affine_grid(Builder *b, const Call *call)
{
    Value theta = arg_wide(call, "theta"), coordinates[MAXIMUM_SPATIAL];
    int rank = base_grid(b, call, theta->dtype, coordinates);
    Sym sizes[] = {arg_shape(call, "size").sizes[0], ir_size(b, rank), ir_size(b, rank + 1)};
    theta = arg_like(call, "theta", theta->dtype, ir_shape(b, sizes, 3));
    for (int d = 0; d < rank; d++)
        theta = unsqueezed(b, theta, 1);
    Value grid = selected(b, theta, rank + 2, ir_size(b, rank));
    for (int k = 0; k < rank; k++) {
        Value column = selected(b, theta, rank + 2, ir_size(b, k));
        grid = ir_multiply_add(b, with_trailing(b, coordinates[k], 1), column, grid);
    }
    return fresh(b, ir_cast(b, grid, arg_tensor(call, "theta")->dtype));
}

static Datum affine_grid_backward(Builder *b, const Call *call)
{
    Value gradient = arg_wide(call, "grad"), columns[MAXIMUM_SPATIAL + 1];
    int rank = base_grid(b, call, gradient->dtype, columns);
    require_rank(b, gradient, "grad", rank + 2, rank + 2);
    for (int k = 0; k <= rank; k++) {
        Value product = k < rank ? ir_multiply(b, gradient, with_trailing(b, columns[k], 1)) : gradient;
        columns[k] = with_trailing(b, summed(b, product, axes_from(1, rank + 1), false), 1);
    }
    return fresh(b, ir_cast(b, ir_concat(b, columns, rank + 1, 2), arg_tensor(call, "grad")->dtype));
}

#define SAMPLER "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners"
#define BACKWARD "_backward(Tensor grad_output, " SAMPLER ", bool[2] output_mask)"

const AtenRow grid_sample_rows[] = {
    {"grid_sampler(" SAMPLER ")", grid_sample},
    {"grid_sampler_2d _grid_sampler_2d_cpu_fallback(" SAMPLER ")", grid_sample, 2},
    {"grid_sampler_3d(" SAMPLER ")", grid_sample, 3},
    {"grid_sampler_2d" BACKWARD, grid_sample_backward, 2},
    {"grid_sampler_3d" BACKWARD, grid_sample_backward, 3},
    {"affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners)", affine_grid},
    {"affine_grid_generator_backward(Tensor grad, SymInt[] size, bool align_corners)", affine_grid_backward},
    {0},
};
