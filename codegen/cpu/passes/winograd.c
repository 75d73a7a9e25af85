/* Winograd's minimal filtering for 3 x 3 convolutions of stride 1. With m outputs a side, a tile of the result is
 *
 *     Y = A' [(G g G') * (B' d B)] A
 *
 * for the filter g and a patch d of m + 2 inputs a side. The elementwise product, summed over the channels, is a
 * batch of (m + 2)^2 matmuls, in place of 9 m^2. winograd_guard.c finds the tiles in which the result could
 * differ from the direct sum by more than rounding. */
#include <math.h>

#include "codegen/cpu/gemm/register_tile.h"
#include "codegen/cpu/passes/winograd_guard.h"
#include "codegen/cpu/rules.h"
#include "codegen/layout/operands.h"

enum { LARGEST_PATCH = 6, PLANE_GAP = 16 };

/* The dimensions of the matmul's first operand; the second has [filters, TAPS, TAPS, channels]. */
enum { IMAGE, ROW, COLUMN, TAP_ROW, TAP_COLUMN, CHANNEL, WINDOW_RANK };

typedef struct {
    int rows, columns;
    int start; /* the column with the most ones: a sum that starts there needs no plain multiplication */
    int entries[LARGEST_PATCH][LARGEST_PATCH];
} Matrix;

typedef struct {
    Matrix input, filter, output; /* B', G times `divisor`, and A' */
    int divisor;
} Transforms;

/* clang-format off */
/* From interpolation at 0, 1, -1 and infinity; the second also at 2 and -2. */
static const Transforms choices[] = {
    {{4, 4, 1, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
     {4, 3, 0, {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}},
     {2, 4, 1, {{1, 1, 1, 0}, {0, 1, -1, -1}}},
     2},
    {{6, 6, 4, {{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}}},
     {6, 3, 0, {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 24}}},
     {4, 6, 1, {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}},
     24},
};
/* clang-format on */

typedef struct {
    const Target *target;
    const bool *frozen;
} Context;

/* The element (first, second) of the square that is transformed, as a view of `source` over `shape`. */
typedef struct {
    Value source;
    Shape shape;
    Sym coordinates[MAXIMUM_RANK]; /* of the element (0, 0) */
    int source_dimensions[2];      /* along which the square lies */
    int dimensions[2];             /* of the shape, along which the transformed square lies */
} Square;

/* sum + matrix[i, column] * term, where i is the index of a dimension. The entry is an expression of i, so it is a
 * constant once that dimension is unrolled, and then the select lets zero entries drop out. */
static Value add_term(Builder *b, const Matrix *matrix, int column, Shape shape, int dimension, Value term, Value sum)
{
    Sym row = sym_index(dimension, shape.sizes[dimension]), entry = ir_size(b, 0), absent = ir_size(b, 0);
    for (int k = 0; k < matrix->rows; k++) {
        Sym here = sym_equal(row, ir_size(b, k));
        entry = sym_add(entry, sym_multiply_int(here, matrix->entries[k][column]));
        absent = matrix->entries[k][column] ? absent : sym_or(absent, here);
    }
    Value factor = ir_cast(b, ir_index(b, DTYPE_I64, shape, entry), DTYPE_F32);
    Value nothing = ir_real(b, DTYPE_F32, -0.0);
    term = ir_select(b, ir_index(b, DTYPE_BOOL, shape, absent), nothing, term);
    return sum ? ir_multiply_add(b, factor, term, sum) : ir_multiply(b, factor, term);
}

/* matrix * square * matrix', as one tree with no shared nodes, so that it stays in one kernel. */
static Value transform(Builder *b, const Matrix *matrix, Square square)
{
    Sym *down = &square.coordinates[square.source_dimensions[0]], top = *down;
    Sym *across = &square.coordinates[square.source_dimensions[1]], left = *across;
    Value total = NULL;
    for (int j = 0; j < matrix->columns; j++) {
        int second = (matrix->start + j) % matrix->columns;
        Value sum = NULL;
        for (int i = 0; i < matrix->columns; i++) {
            int first = (matrix->start + i) % matrix->columns;
            *down = sym_add_int(top, first);
            *across = sym_add_int(left, second);
            Value element = ir_view(b, square.source, square.shape, square.coordinates);
            sum = add_term(b, matrix, first, square.shape, square.dimensions[0], element, sum);
        }
        total = add_term(b, matrix, second, square.shape, square.dimensions[1], sum, total);
    }
    return total;
}

/* The window view's coordinate with `position` for a row or column and its tap, which must only occur as a sum. */
static Sym unwindowed(Sym coordinate, const Sym *indices, const Sym *positions)
{
    Sym zero = sym_constant(coordinate->table, 0);
    Sym replacements[WINDOW_RANK] = {positions[0], positions[1], positions[2], zero, zero, positions[3]};
    return sym_substitute(coordinate, indices, replacements, WINDOW_RANK);
}

static bool is_window_view(Value x)
{
    if (x->op != OP_VIEW || x->shape.rank != WINDOW_RANK || !sym_is(x->shape.sizes[TAP_ROW], TAPS) ||
        !sym_is(x->shape.sizes[TAP_COLUMN], TAPS))
        return false;
    Sym at[WINDOW_RANK];
    shape_indices(x->shape, at);
    Sym sums[] = {at[IMAGE], sym_add(at[ROW], at[TAP_ROW]), sym_add(at[COLUMN], at[TAP_COLUMN]), at[CHANNEL]};
    for (int d = 0; d < x->operands.items[0]->shape.rank; d++)
        if (unwindowed(x->map.coordinates[d], at, sums) != x->map.coordinates[d])
            return false;
    return !sym_is_constant(at[ROW]) && !sym_is_constant(at[COLUMN]);
}

/* What the windows look at, stored as [images, rows, columns, channels] with zeros up to a whole number of tiles. */
static Value tiled_image(Builder *b, Value windows, const Sym *tiles, int side)
{
    const Sym *sizes = windows->shape.sizes;
    Sym image_sizes[] = {sizes[IMAGE], sym_add_int(sym_multiply_int(tiles[0], side), TAPS - 1),
                         sym_add_int(sym_multiply_int(tiles[1], side), TAPS - 1), sizes[CHANNEL]};
    Shape shape = ir_shape(b, image_sizes, 4);
    Sym indices[WINDOW_RANK], at[4], coordinates[MAXIMUM_RANK];
    shape_indices(windows->shape, indices);
    shape_indices(shape, at);
    Value source = windows->operands.items[0];
    for (int d = 0; d < source->shape.rank; d++)
        coordinates[d] = unwindowed(windows->map.coordinates[d], indices, at);
    Sym in_rows = sym_less(at[1], sym_add_int(sizes[ROW], TAPS - 1));
    Sym in_columns = sym_less(at[2], sym_add_int(sizes[COLUMN], TAPS - 1));
    return ir_copy(
        b, ir_masked_view(b, source, shape, coordinates, sym_and(in_rows, in_columns), ir_real(b, DTYPE_F32, 0)));
}

/* x[patch, patch, rest...], stored with a gap after each plane. They are all written together, and with a size that
 * is a power of two they would compete for one set of the cache. */
static Value stored_in_planes(Builder *b, Value x)
{
    Sym *at = NEW_ARRAY(b->arena, Sym, x->shape.rank);
    shape_indices(x->shape, at);
    at[2] = sym_flatten(b->table, at + 2, x->shape.sizes + 2, x->shape.rank - 2);
    Sym plane = sym_product(b->table, x->shape.sizes + 2, x->shape.rank - 2);
    Shape shape = ir_shape(b, (const Sym[]){x->shape.sizes[0], x->shape.sizes[1], sym_add_int(plane, PLANE_GAP)}, 3);
    Value planes = ir_scatter(b, ir_undefined(b, x->dtype, shape), x, (IndexMap){at}, NULL, 0, OP_NONE, true);
    return ir_view(b, planes, x->shape, at);
}

/* [patch, patch, images, tile rows, tile columns, channels] */
static Value transform_input(Builder *b, const Transforms *transforms, Value image, const Sym *tiles)
{
    int side = transforms->output.rows;
    Sym patch = ir_size(b, transforms->input.rows), at[6];
    Sym sizes[] = {image->shape.sizes[0], tiles[0], tiles[1], patch, patch, image->shape.sizes[3]};
    Shape shape = ir_shape(b, sizes, 6);
    shape_indices(shape, at);
    Square square = {image, shape, {at[0], NULL, NULL, at[5]}, {1, 2}, {3, 4}};
    square.coordinates[1] = sym_multiply_int(at[1], side);
    square.coordinates[2] = sym_multiply_int(at[2], side);
    return stored_in_planes(b,
                            ir_permute(b, transform(b, &transforms->input, square), (const int[]){3, 4, 0, 1, 2, 5}));
}

/* [patch, patch, filters, channels] */
static Value transform_filters(Builder *b, const Transforms *transforms, Value filters)
{
    Sym patch = ir_size(b, transforms->filter.rows), zero = ir_size(b, 0), at[4];
    Shape shape = ir_shape(b, (const Sym[]){patch, patch, filters->shape.sizes[0], filters->shape.sizes[3]}, 4);
    shape_indices(shape, at);
    Value scaled =
        transform(b, &transforms->filter, (Square){filters, shape, {at[2], zero, zero, at[3]}, {1, 2}, {0, 1}});
    return ir_multiply(b, scaled, ir_real(b, DTYPE_F32, 1.0 / (transforms->divisor * transforms->divisor)));
}

/* From [patch, patch, images, tile rows, tile columns, filters] to the convolution's shape. */
static Value transform_output(Builder *b, const Transforms *transforms, Value products, const WinogradGuard *guard,
                              Shape result)
{
    const Sym *sizes = products->shape.sizes;
    Sym side = ir_size(b, transforms->output.rows), zero = ir_size(b, 0), at[6];
    Shape shape = ir_shape(b, (const Sym[]){sizes[2], sizes[3], side, sizes[4], side, sizes[5]}, 6);
    shape_indices(shape, at);
    Square square = {products, shape, {zero, zero, at[0], at[1], at[3], at[5]}, {0, 1}, {2, 4}};
    Value tiles = ir_copy(b, guarded_outputs(b, guard, transform(b, &transforms->output, square)));

    Sym indices[4];
    shape_indices(result, indices);
    at[0] = indices[0];
    sym_divmod(indices[1], side, &at[1], &at[2]);
    sym_divmod(indices[2], side, &at[3], &at[4]);
    at[5] = indices[3];
    return ir_view(b, tiles, result, at);
}

/* Cycles on one core for `batch` matmuls: of multiplying or of reading the weights, whichever is slower. */
static double matmul_cycles(const Target *target, double batch, double rows, double weights)
{
    const double weight_bytes_per_cycle = 5;
    double multiplying = rows / (2 * tile_lanes(target, DTYPE_F32)), reading = sizeof(float) / weight_bytes_per_cycle;
    return batch * weights * (multiplying > reading ? multiplying : reading);
}

/* What the cost model asks of a convolution. */
typedef struct {
    const Target *target;
    Shape windows;
    Sym filter_count;
    bool filters_change; /* so that each run transforms them, and the guard looks at them */
} Problem;

/* For the direct convolution if `transforms` is NULL. */
static double convolution_cycles(Problem problem, const Transforms *transforms, int64_t (*batch_size)(Sym),
                                 int64_t (*image_size)(Sym))
{
    const double cycles_per_transformed = 0.6;
    /* Filters come from memory, and their transforms go there. */
    const double cycles_per_transformed_weight = 2, cycles_per_guarded_weight = 3;
    const Target *target = problem.target;
    Shape windows = problem.windows;
    double channels = (double)sym_likely(windows.sizes[CHANNEL]), filters = (double)sym_likely(problem.filter_count);
    double tiles = (double)batch_size(windows.sizes[IMAGE]);
    for (int d = ROW; d <= COLUMN; d++)
        tiles *= (double)image_size(sym_divide_up_int(windows.sizes[d], transforms ? transforms->output.rows : 1));
    if (!transforms)
        return matmul_cycles(target, TAPS * TAPS, tiles, channels * filters);
    double batch = transforms->input.rows * transforms->input.rows;
    double each_filter = cycles_per_transformed_weight * batch + cycles_per_guarded_weight * TAPS * TAPS;
    return matmul_cycles(target, batch, tiles, channels * filters) +
           cycles_per_transformed * batch * tiles * (channels + filters) +
           (problem.filters_change ? each_filter * channels * filters : 0);
}

static int64_t least_batch(Sym size)
{
    return size->range.minimum > 1 ? size->range.minimum : 1;
}

/* A tiny example says little, so this lies well beyond the likely size. */
static int64_t large_image(Sym side)
{
    int64_t guess = sym_likely(side), large = guess + 4 * (guess - sym_typical(side));
    return large < side->range.maximum ? large : side->range.maximum;
}

/* Its time over the direct convolution's. The filters are prepared in one form for all calls, so this is the geometric
 * mean over small and large batches of small and large images, as far as those are free. */
static double relative_cycles(Problem problem, const Transforms *transforms)
{
    int64_t (*const sizes[][2])(Sym) = {
        {least_batch, sym_likely}, {least_batch, large_image}, {sym_likely, sym_typical}, {sym_likely, sym_likely}};
    double product = 1;
    for (int k = 0; k < COUNT_OF(sizes); k++)
        product *= convolution_cycles(problem, transforms, sizes[k][0], sizes[k][1]) /
                   (convolution_cycles(problem, NULL, sizes[k][0], sizes[k][1]) + 1);
    return pow(product, 1.0 / COUNT_OF(sizes));
}

/* NULL when the direct convolution is about as fast. */
static const Transforms *choose_transforms(Problem problem)
{
    double least = 0.75;
    const Transforms *best = NULL;
    for (const Transforms *choice = choices; choice < choices + COUNT_OF(choices); choice++) {
        double cycles = relative_cycles(problem, choice);
        if (cycles < least) {
            least = cycles;
            best = choice;
        }
    }
    return best;
}

static Value rewrite_convolution(Builder *b, Value node, const Value *operands, void *argument)
{
    const Context *context = argument;
    if (node->op != OP_MATMUL || node->matmul.batch_rank != 0 || node->matmul.k_rank != 3)
        return NULL;
    Value windows = operands[0], filters = operands[1];
    if (windows->dtype != DTYPE_F32 || !is_window_view(windows))
        return NULL;
    if (context->frozen[node->id]) /* computed once, at load, where the guard cannot run */
        return NULL;
    Value codes = narrow_source(b, filters);
    if (codes && dtype_bytes(codes->dtype) == 1) /* which the transformed filters would outgrow twenty times */
        return NULL;
    bool filters_change = !context->frozen[node->operands.items[1]->id];
    const Transforms *transforms =
        choose_transforms((Problem){context->target, windows->shape, filters->shape.sizes[0], filters_change});
    if (!transforms)
        return NULL;

    /* One transpose, after which the guard and the transform both run their vectors across the filters. */
    if (filters_change)
        filters = stored_in_order(b, filters, (const int[]){1, 2, 3, 0});
    Sym tiles[2];
    for (int k = 0; k < 2; k++)
        tiles[k] = sym_divide_up_int(windows->shape.sizes[ROW + k], transforms->output.rows);
    Value image = tiled_image(b, windows, tiles, transforms->output.rows);
    WinogradGuard guard = guard_tiles(b, image, filters, tiles, transforms->output.rows);
    Value inputs = transform_input(b, transforms, image, tiles);
    Value products = ir_matmul(b, inputs, transform_filters(b, transforms, filters), 2, 1);
    /* With each tile's products side by side, the last transform reads one stream and not dozens. */
    products = stored_in_order(b, products, (const int[]){2, 3, 4, 0, 1, 5});
    return transform_output(b, transforms, products, &guard, node->shape);
}

bool pass_winograd(Unit *unit)
{
    const Graph *graph = unit->graph;
    bool has_windows = false;
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes)
        has_windows |= (*node)->op == OP_MATMUL && (*node)->matmul.k_rank == 3;
    if (!has_windows)
        return true;
    Context context = {unit->target, find_frozen(graph)};
    unit->graph = graph_rewrite(graph, rewrite_convolution, &context, unit->diagnostics);
    return unit->graph;
}
