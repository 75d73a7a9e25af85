/* Sorting, and the statistics that depend on order. */
#include "passes/decompose/algorithms/rows.h"

/* `self` with the call's dimension last. A 0-d tensor is one row of one element. */
typedef struct {
    Value rows;
    int axis;
} Rows;

static Rows rows_of_self(Builder *b, const Call *call)
{
    Value x = at_least_1d(b, arg_value(call, "self"));
    int axis = has_arg(call, "dim") ? arg_axis(call, "dim", x->shape.rank) : 0;
    return (Rows){rows_along(b, x, axis), axis};
}

static void require_elements(Builder *b, Value rows)
{
    ir_require(b, sym_less(ir_size(b, 0), last_size(rows)), "the dimension to reduce has no elements");
}

static Value in_order(Builder *b, Value rows)
{
    return sorted_places(b, rows, last_size(rows), false);
}

static Value count_in_rows(Builder *b, Value flags)
{
    return summed(b, ir_cast(b, flags, DTYPE_I64), last_axis(flags), true);
}

static Value shaped_result(Builder *b, const Call *call, Rows self, Value result, bool keeps)
{
    if (keeps && arg_tensor(call, "self")->shape.rank)
        return rows_restored(b, result, self.axis);
    return ir_reshape(b, result, (Shape){result->shape.rank - 1, result->shape.sizes});
}

static Datum values_and_indices(Builder *b, const Call *call, Rows self, Value places, bool keeps)
{
    Value values = shaped_result(b, call, self, row_gather(b, self.rows, places), keeps);
    return TUPLE(b, values, shaped_result(b, call, self, places, keeps));
}

enum { VALUES, INDICES, BOTH };

static Datum sort(Builder *b, const Call *call)
{
    Rows self = rows_of_self(b, call);
    Value places = sorted_places(b, self.rows, last_size(self.rows), arg_bool(call, "descending"));
    Datum pair = values_and_indices(b, call, self, places, true);
    Datum values = pointwise(call, datum_value(b, pair.items[VALUES]));
    Datum indices = pointwise(call, datum_value(b, pair.items[INDICES]));
    if (call->variant == BOTH)
        return TUPLE(b, values, indices);
    return call->variant == VALUES ? values : indices;
}

static Sym checked_k(Builder *b, const Call *call, Value rows, int64_t least)
{
    Sym k = arg_sym(call, "k"), length = last_size(rows);
    ir_require(b, sym_and(sym_less_equal(ir_size(b, least), k), sym_less_equal(k, length)),
               "k is %s, which is out of range for a dimension of size %s", sym_string(k), sym_string(length));
    return k;
}

static Datum top_k(Builder *b, const Call *call)
{
    Rows self = rows_of_self(b, call);
    Sym k = checked_k(b, call, self.rows, 0);
    if (!arg_tensor(call, "self")->shape.rank)
        k = ir_size(b, 1); /* a 0-d result cannot be empty */
    return values_and_indices(b, call, self, sorted_places(b, self.rows, k, arg_bool(call, "largest")), true);
}

static Datum kth_value(Builder *b, const Call *call)
{
    Rows self = rows_of_self(b, call);
    Sym k = checked_k(b, call, self.rows, 1);
    Value places = selected_places(b, self.rows, ir_symbolic(b, DTYPE_I64, sym_add_int(k, -1)));
    return values_and_indices(b, call, self, places, arg_bool(call, "keepdim"));
}

enum { NAN_WINS, NAN_IGNORED };

/* The lower of the two middle elements. NaNs sort last, so the count of the others is the rank of the first. */
static Value median_places(Builder *b, Value rows, int treatment)
{
    require_elements(b, rows);
    Value length = ir_symbolic(b, DTYPE_I64, last_size(rows));
    Value numbers = count_in_rows(b, ir_binary(b, OP_EQUAL, rows, rows)), counted = length;
    if (treatment == NAN_IGNORED)
        counted = ir_select(b, is_exactly(b, numbers, 0), length, numbers);
    Value rank = binary_real(b, OP_SHIFT_RIGHT, add_real(b, counted, -1), 1);
    if (treatment == NAN_WINS)
        rank = ir_select(b, ir_binary(b, OP_LESS, numbers, length), numbers, rank);
    return selected_places(b, rows, rank);
}

static Datum median_along(Builder *b, const Call *call)
{
    Rows self = rows_of_self(b, call);
    return values_and_indices(b, call, self, median_places(b, self.rows, call->variant), arg_bool(call, "keepdim"));
}

static Datum median(Builder *b, const Call *call)
{
    Value row = as_vector(b, arg_value(call, "self"));
    if (shape_is_empty(row->shape) && dtype_is_float(row->dtype))
        return fresh(b, ir_real(b, row->dtype, NAN));
    return fresh(b, ir_reshape(b, row_gather(b, row, median_places(b, row, call->variant)), SCALAR_SHAPE));
}

/* The smallest of the commonest values, and the last place that holds it. */
static Datum mode(Builder *b, const Call *call)
{
    Rows self = rows_of_self(b, call);
    require_elements(b, self.rows);
    int last = self.rows->shape.rank - 1;
    Value order = in_order(b, self.rows), sorted = row_gather(b, self.rows, order), rank = row_places(b, sorted);
    Value previous = row_gather(b, sorted, binary_real(b, OP_MAXIMUM, add_real(b, rank, -1), 0));
    Value run_start = ir_scan(b, OP_MAXIMUM, except_where(b, rank, ir_binary(b, OP_EQUAL, sorted, previous), 0), last);
    Value longest_end = ATEN_VALUE(call, "argmax", ir_subtract(b, rank, run_start), last, true);
    return values_and_indices(b, call, self, row_gather(b, order, longest_end), arg_bool(call, "keepdim"));
}

/* The fractional ranks of the quantiles `q` in each row. A row whose answer is NaN gets its last rank. */
static Value quantile_ranks(Builder *b, Value rows, Value q, int treatment)
{
    Value numbers = ir_cast(b, count_in_rows(b, ir_binary(b, OP_EQUAL, rows, rows)), DTYPE_F64);
    Value last = ir_symbolic(b, DTYPE_F64, sym_add_int(last_size(rows), -1));
    Value in_range = is_between(b, q, 0, 1);
    q = ir_check(b, only_where(b, q, in_range, 0), in_range, "q must be in the range [0, 1]");
    Value top = binary_real(b, OP_MAXIMUM, add_real(b, numbers, -1), 0);
    /* PyTorch rounds the rank to the tensor's type, which must not carry it past the end of a long row. */
    Value ranks = ir_binary(b, OP_MINIMUM, ir_cast(b, ir_multiply(b, q, ir_cast(b, top, q->dtype)), DTYPE_F64), top);
    return treatment == NAN_IGNORED ? ranks : ir_select(b, ir_binary(b, OP_LESS_EQUAL, numbers, last), last, ranks);
}

static Datum quantile(Builder *b, const Call *call)
{
    enum { LINEAR, LOWER, HIGHER, NEAREST, MIDPOINT };
    static const Op roundings[] = {OP_FLOOR, OP_FLOOR, OP_CEIL, OP_RINT, OP_FLOOR};
    int method = arg_choice(call, "interpolation", "linear|lower|higher|nearest|midpoint");
    Value x = arg_float(call, "self"), q = arg_as(call, "q", dtype_widened(x->dtype));
    require_rank(b, q, "q", 0, 1);
    Value rows = ir_widen(b, has_arg(call, "dim") ? rows_of_self(b, call).rows : as_vector(b, arg_value(call, "self")));
    require_elements(b, rows);

    Value sorted = row_gather(b, rows, in_order(b, rows)), ranks = quantile_ranks(b, rows, q, call->variant);
    Value rounded = ir_unary(b, roundings[method], ranks), result = row_gather(b, sorted, rounded);
    if (method == LINEAR || method == MIDPOINT) {
        Value above = row_gather(b, sorted, ir_unary(b, OP_CEIL, ranks));
        Value weight = method == LINEAR ? ir_subtract(b, ranks, rounded) : ir_real(b, DTYPE_F64, 0.5);
        result = interpolate(b, result, above, ir_cast(b, weight, rows->dtype));
    }

    Domain domain = {0};
    Axes axes = arg_axes(call, "dim", x->shape.rank);
    if (q->shape.rank)
        domain_add(b, &domain, q->shape.sizes[0]);
    for (int d = 0; d < x->shape.rank; d++)
        if (!has_axis(axes, d) || arg_bool(call, "keepdim"))
            domain_add(b, &domain, has_axis(axes, d) ? ir_size(b, 1) : x->shape.sizes[d]);
    return fresh(b, ir_cast(b, ir_reshape(b, rows_restored(b, result, 0), domain_shape(b, &domain)), x->dtype));
}

#define QUANTILE "(Tensor self, Operand q, int? dim=None, bool keepdim=False, *, str interpolation='linear')"

const AtenRow sorting_rows[] = {
    {"sort(Tensor self, int dim=-1, bool descending=False)", sort, BOTH},
    {"sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)", sort, BOTH},
    {"argsort(Tensor self, int dim=-1, bool descending=False)", sort, INDICES},
    {"argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)", sort, INDICES},
    {"msort(Tensor self)", sort, VALUES},
    {"topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)", top_k},
    {"kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)", kth_value},
    {"median(Tensor self)", median, NAN_WINS},
    {"median.dim(Tensor self, int dim, bool keepdim=False)", median_along, NAN_WINS},
    {"nanmedian(Tensor self)", median, NAN_IGNORED},
    {"nanmedian.dim(Tensor self, int dim, bool keepdim=False)", median_along, NAN_IGNORED},
    {"mode(Tensor self, int dim=-1, bool keepdim=False)", mode},
    {"quantile.default|scalar" QUANTILE, quantile, NAN_WINS},
    {"nanquantile.default|scalar" QUANTILE, quantile, NAN_IGNORED},
    {0},
};
