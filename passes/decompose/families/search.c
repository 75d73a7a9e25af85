/* Finding values among others, and counting them. */
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

static Datum found_places(const Call *call, Value sorted, SearchSide side)
{
    Builder *b = call->b;
    DType dtype = result_type(b, DATUMS(b, sorted, arg(call, "self")));
    Value values = arg_as(call, "self", dtype);
    if (sorted->shape.rank > 1) {
        require_rank(b, values, "self", sorted->shape.rank, sorted->shape.rank);
        for (int d = 0; d < sorted->shape.rank - 1; d++)
            require_equal(b, sorted->shape.sizes[d], values->shape.sizes[d], "the sequences' and the values' sizes");
    }
    Value places = search_sorted(b, ir_cast(b, sorted, dtype), values, side);
    return fresh(b, ir_cast(b, places, arg_bool(call, "out_int32") ? DTYPE_I32 : DTYPE_I64));
}

static Datum searchsorted(Builder *b, const Call *call)
{
    Value sorted = arg_value(call, "sorted_sequence");
    require_rank(b, sorted, "sorted_sequence", 1, MAXIMUM_RANK);
    bool right = has_arg(call, "side") ? arg_choice(call, "side", "left|right") : arg_bool(call, "right");
    if (arg_bool(call, "right") && !right)
        fail(b, "'side' and 'right' disagree");
    if (has_arg(call, "sorter"))
        sorted = ATEN_VALUE(call, "gather", sorted, -1, ir_broadcast(b, arg_value(call, "sorter"), sorted->shape));
    return found_places(call, sorted, right ? SEARCH_RIGHT : SEARCH_LEFT);
}

static Datum bucketize(Builder *b, const Call *call)
{
    Value boundaries = arg_value(call, "boundaries");
    require_rank(b, boundaries, "boundaries", 1, 1);
    return found_places(call, boundaries, arg_bool(call, "right") ? SEARCH_RIGHT : SEARCH_LEFT);
}

static Datum is_in(Builder *b, const Call *call)
{
    enum { MOST_COMPARED = 64 }; /* beyond this, sorting and searching is cheaper than comparing with each */
    DType dtype = result_type(b, call->arguments, 2);
    Value x = datum_as(b, call->arguments[0], dtype), set = as_vector(b, datum_as(b, call->arguments[1], dtype)), found;
    if (set->shape.sizes[0]->range.maximum <= MOST_COMPARED || !x->shape.rank) {
        Value matches = ir_binary(b, OP_EQUAL, with_trailing(b, x, 1), set);
        found = ir_reduce(b, OP_OR, matches, only_axis(x->shape.rank), false);
    } else {
        Value sorted = datum_value(b, ATEN(call, "sort", set).items[0]);
        Value place = search_sorted(b, sorted, x, SEARCH_NAN_LAST);
        Value nearest = read_slices(b, with_spare(b, sorted, 0, ir_integer(b, dtype, 0)), 0, place);
        Value inside = ir_binary(b, OP_LESS, place, ir_symbolic(b, DTYPE_I64, set->shape.sizes[0]));
        found = both(b, inside, ir_binary(b, OP_EQUAL, nearest, x));
    }
    return fresh(b, arg_bool(call, "invert") ? ir_unary(b, OP_NOT, found) : found);
}

static Value tally(Builder *b, Sym bins, Value bin, Value weights)
{
    Value totals = zeros_of(b, weights->dtype, ir_shape(b, &bins, 1));
    return write_places(b, totals, slice_places(b, totals->shape, 0, bin), weights, OP_ADD);
}

static Datum bincount(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), weights = ir_integer(b, DTYPE_I64, 1);
    require_rank(b, x, "self", 1, 1);
    if (!dtype_is_integer(x->dtype))
        fail(b, "counts integers, got %s", dtype_name(x->dtype));
    if (has_arg(call, "weights") && !shape_is_empty(x->shape))
        weights = arg_as(call, "weights", arg_tensor(call, "weights")->dtype == DTYPE_F32 ? DTYPE_F32 : DTYPE_F64);
    Value largest = ir_reduce(b, OP_MAXIMUM, ir_cast(b, x, DTYPE_I64), only_axis(0), false);
    largest = binary_real(b, OP_MAXIMUM, largest, -1);
    Sym bins = sym_add_int(ir_read(b, largest, "largest value", (SymRange){-1, INT64_MAX - 1}, 1), 1);
    bins = sym_maximum(bins, arg_size(call, "minlength"));
    return fresh(b, tally(b, bins, checked_index(b, x, bins, false), weights));
}

typedef struct {
    Value low, high;
} Interval;

/* The range of the data, or [0, 1] when there is none. */
static Interval data_range(Builder *b, Value x)
{
    Value empty = ir_symbolic(b, DTYPE_BOOL, sym_equal(x->shape.sizes[0], ir_size(b, 0)));
    Value zero = ir_real(b, x->dtype, 0), one = ir_real(b, x->dtype, 1);
    Value low = ir_select(b, empty, zero, ir_reduce(b, OP_MINIMUM, x, only_axis(0), false));
    return (Interval){low, ir_select(b, empty, one, ir_reduce(b, OP_MAXIMUM, x, only_axis(0), false))};
}

/* Checked, and widened by the margin if it is a single point. */
static Interval usable_range(Builder *b, Interval range, double margin)
{
    Value point = ir_binary(b, OP_EQUAL, range.low, range.high);
    Value low = ir_select(b, point, add_real(b, range.low, -margin), range.low);
    Value high = ir_select(b, point, add_real(b, range.high, margin), range.high);
    Value zero = ir_subtract(b, low, low), also_zero = ir_subtract(b, high, high); /* NaN unless finite */
    Value ok = ir_binary(b, OP_EQUAL, zero, also_zero);
    ok = both(b, ok, ir_binary(b, OP_LESS_EQUAL, low, high));
    return (Interval){ir_check(b, low, ok, "the histogram's range must be finite, with min at most max"), high};
}

static Value lies_within(Builder *b, Value x, Interval range)
{
    Value above = ir_binary(b, OP_LESS_EQUAL, range.low, x);
    return both(b, above, ir_binary(b, OP_LESS_EQUAL, x, range.high));
}

static Datum histc(Builder *b, const Call *call)
{
    DType dtype = arg_tensor(call, "self")->dtype, wide = dtype_is_float(dtype) ? dtype_widened(dtype) : DTYPE_F64;
    Value x = as_vector(b, arg_as(call, "self", wide));
    Sym bins = arg_sym(call, "bins");
    ir_require(b, sym_less(ir_size(b, 0), bins), "the number of bins must be positive");
    bool given = arg_real(call, "min") != arg_real(call, "max");
    Interval range = {arg_as(call, "min", wide)};
    range.high = arg_as(call, "max", wide);
    range = usable_range(b, given ? range : data_range(b, x), 1);
    Value offset = ir_subtract(b, x, range.low);
    offset = ir_multiply(b, offset, ir_symbolic(b, wide, bins));
    Value bin = ir_cast(b, ir_divide(b, offset, ir_subtract(b, range.high, range.low)), DTYPE_I64);
    bin = clamped_index(b, bin, bins);
    return fresh(b, ir_cast(b, tally(b, bins, bin, ir_cast(b, lies_within(b, x, range), DTYPE_I64)), dtype));
}

/* Along coordinate d of `dimensions`, whose values are x. */
static Value histogram_edges(const Call *call, Value x, Datum bins, int d, int dimensions)
{
    Builder *b = call->b;
    if (bins.kind == DATUM_TENSOR) {
        Value edges = datum_value(b, bins);
        require_rank(b, edges, "bins", 1, 1);
        require_same_type(b, x, edges);
        return edges;
    }
    Interval range = data_range(b, x);
    if (has_arg(call, "range")) {
        Datum ends = arg(call, "range");
        if (ends.count != 2 * dimensions)
            fail(b, "'range' must have %d entries, got %d", 2 * dimensions, ends.count);
        range.low = datum_as(b, ends.items[d + d], x->dtype);
        range.high = datum_as(b, ends.items[d + d + 1], x->dtype);
    }
    range = usable_range(b, range, 0.5);
    return ATEN_VALUE(call, "linspace", range.low, range.high, sym_add_int(bins.integer, 1),
                      with_keyword("dtype", of_dtype(x->dtype)));
}

enum { OF_NUMBERS, OF_POINTS, ONLY_EDGES, ONLY_COUNTS };

/* A point's coordinates are the last dimension. */
static Datum histogram(Builder *b, const Call *call)
{
    Value points = with_trailing(b, arg_float(call, "self"), call->variant == OF_NUMBERS);
    require_rank(b, points, "self", call->variant == OF_NUMBERS ? 1 : 2, MAXIMUM_RANK);
    Datum given = arg(call, "bins");
    int64_t dimensions = constant_of(b, last_size(points), "the number of coordinates");
    if (dimensions < 1 || dimensions > MAXIMUM_RANK || (given.kind == DATUM_LIST && given.count != dimensions))
        fail(b, "needs bins for each of 1 to %d coordinates, and the points have %lld", MAXIMUM_RANK,
             (long long)dimensions);
    Domain grid = {0};
    Datum all_edges[MAXIMUM_RANK];
    Value weights = as_vector(b, arg_or(call, "weight", dtype_widened(points->dtype), 1));
    Value cell = ir_integer(b, DTYPE_I64, 0), volume = ir_real(b, weights->dtype, 1);
    for (int d = 0; d < dimensions; d++) {
        Value x = as_vector(b, selected(b, points, points->shape.rank - 1, ir_size(b, d)));
        Value edges = histogram_edges(call, x, given.kind == DATUM_LIST ? given.items[d] : given, d, (int)dimensions);
        Sym zero = ir_size(b, 0), one = ir_size(b, 1), bins = sym_subtract(edges->shape.sizes[0], one);
        ir_require(b, sym_less(zero, bins), "the number of bins must be positive");
        Interval range = {sliced(b, edges, 0, zero, one)};
        range.high = sliced(b, edges, 0, bins, one);
        weights = zero_unless(b, lies_within(b, x, range), weights);
        Value bin = clamped_index(b, add_real(b, search_sorted(b, edges, x, SEARCH_RIGHT), -1), bins);
        cell = ir_add(b, ir_multiply(b, cell, ir_symbolic(b, DTYPE_I64, bins)), bin);
        volume = with_trailing(b, volume, 1);
        volume = ir_multiply(b, volume, ir_widen(b, ATEN_VALUE(call, "diff", edges)));
        domain_add(b, &grid, bins);
        all_edges[d] = fresh(b, edges);
    }
    Shape shape = domain_shape(b, &grid);
    Value totals = ir_reshape(b, tally(b, shape_elements(b->table, shape), cell, weights), shape);
    if (arg_bool(call, "density"))
        totals = ir_divide(b, ir_divide(b, totals, summed(b, totals, axes_from(0, shape.rank), false)), volume);
    Datum counts = fresh(b, ir_cast(b, totals, points->dtype));
    Datum edges = call->variant == OF_NUMBERS ? all_edges[0] : of_list(b, all_edges, shape.rank);
    return call->variant == ONLY_EDGES ? edges : call->variant == ONLY_COUNTS ? counts : TUPLE(b, counts, edges);
}

#define HISTOGRAM_OPTIONS "float[]? range=None, Tensor? weight=None, bool density=False)"
#define SEARCH_OPTIONS "*, bool out_int32=False, bool right=False"
#define SET_OPTIONS "*, bool assume_unique=False, bool invert=False)"

const AtenRow search_rows[] = {
    {"searchsorted.Tensor|Scalar(Tensor sorted_sequence, Operand self, " SEARCH_OPTIONS
     ", str? side=None, Tensor? sorter=None)",
     searchsorted},
    {"bucketize.Tensor|Scalar(Operand self, Tensor boundaries, " SEARCH_OPTIONS ")", bucketize},
    {"isin.Tensor_Tensor(Tensor elements, Tensor test_elements, " SET_OPTIONS, is_in},
    {"isin.Tensor_Scalar(Tensor elements, Scalar test_element, " SET_OPTIONS, is_in},
    {"isin.Scalar_Tensor(Scalar element, Tensor test_elements, " SET_OPTIONS, is_in},
    {"bincount(Tensor self, Tensor? weights=None, SymInt minlength=0)", bincount},
    {"histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", histc},
    {"histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, Tensor? weight=None, bool density=False)",
     histogram},
    {"histogram.bins_tensor(Tensor self, Tensor bins, *, Tensor? weight=None, bool density=False)", histogram},
    {"histogramdd(Tensor self, int[] bins, " HISTOGRAM_OPTIONS, histogram, OF_POINTS},
    {"histogramdd.int_bins(Tensor self, int bins, " HISTOGRAM_OPTIONS, histogram, OF_POINTS},
    {"histogramdd.TensorList_bins(Tensor self, Tensor[] bins, " HISTOGRAM_OPTIONS, histogram, OF_POINTS},
    {"_histogramdd_bin_edges(Tensor self, int[] bins, *, " HISTOGRAM_OPTIONS, histogram, ONLY_EDGES},
    {"_histogramdd_from_bin_cts(Tensor self, int[] bins, *, " HISTOGRAM_OPTIONS, histogram, ONLY_COUNTS},
    {"_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, Tensor? weight=None, bool density=False)", histogram,
     ONLY_COUNTS},
    {0},
};
