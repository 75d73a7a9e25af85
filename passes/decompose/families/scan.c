/* Running reductions along a dimension. */
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/control/region.h"

static int scanned_axis(const Call *call)
{
    int rank = arg_tensor(call, "self")->shape.rank;
    return arg_axis(call, "dim", rank ? rank : 1);
}

static Value rows_of(Builder *b, const Call *call, Value x)
{
    return rows_along(b, at_least_1d(b, x), scanned_axis(call));
}

static Datum restored_like_self(Builder *b, const Call *call, Value rows)
{
    return fresh(b, ir_reshape(b, rows_restored(b, rows, scanned_axis(call)), arg_tensor(call, "self")->shape));
}

static Datum cumulate(Builder *b, const Call *call)
{
    Value rows = rows_of(b, call, arg_as(call, "self", accumulated_type(call)));
    return restored_like_self(b, call, ir_scan(b, (Op)call->variant, rows, rows->shape.rank - 1));
}

/* The index is the last place so far that holds the extreme. A NaN is the extreme from its place on. */
static Datum running_extreme(Builder *b, const Call *call)
{
    Value rows = rows_of(b, call, arg_value(call, "self"));
    int last = rows->shape.rank - 1;
    Value is_record = ir_binary(b, OP_EQUAL, rows, ir_scan(b, (Op)call->variant, rows, last));
    is_record = either(b, is_record, is_nan(b, rows));
    Value places = ir_scan(b, OP_MAXIMUM, only_where(b, row_places(b, rows), is_record, 0), last);
    Datum values = restored_like_self(b, call, row_gather(b, rows, places));
    return TUPLE(b, values, restored_like_self(b, call, places));
}

static Datum running_extreme_backward(Builder *b, const Call *call)
{
    Value input = arg_value(call, "input"), zeros = zeros_of(b, input->dtype, input->shape);
    return ATEN(call, "scatter_add", zeros, arg(call, "dim"), arg(call, "indices"), arg(call, "grad"));
}

/* Each element covers the 2^counter places that end at it, and takes in as many again. */
static Datum double_coverage(const Loop *loop, Sym counter, const Datum *carried)
{
    Builder *b = ((const Call *)loop->context)->b;
    Value rows = datum_value(b, carried[0]), bit = ir_symbolic(b, DTYPE_I64, counter);
    Value reach = ir_binary(b, OP_SHIFT_LEFT, ir_integer(b, DTYPE_I64, 1), bit);
    Value source = ir_subtract(b, row_places(b, rows), reach);
    Value sum = log_add_exp(b, row_gather(b, rows, binary_real(b, OP_MAXIMUM, source, 0)), rows);
    return TUPLE(b, ir_select(b, is_below(b, source, 0), rows, sum));
}

/* No one shift keeps every prefix of a running sum of exponentials in range, so the logarithms are what is added. */
static Datum running_log_sum_exp(Builder *b, const Call *call)
{
    Value x = arg_float(call, "self"), rows = rows_of(b, call, ir_widen(b, x));
    Loop loop = {powers_below(last_size(rows), 0, 48), .initial = TUPLE(b, rows).items, .carried_count = 1,
                 .body = double_coverage, .context = call};
    if (!sym_is(loop.trips, 0) && !shape_is_empty(rows->shape))
        rows = datum_value(b, run_loop(b, &loop).items[0]);
    return restored_like_self(b, call, ir_cast(b, rows, x->dtype));
}

const AtenRow scan_rows[] = {
    {"cumsum(Tensor self, int dim, *, ScalarType? dtype=None)", cumulate, OP_ADD},
    {"cumprod(Tensor self, int dim, *, ScalarType? dtype=None)", cumulate, OP_MULTIPLY},
    {"cummax(Tensor self, int dim)", running_extreme, OP_MAXIMUM},
    {"cummin(Tensor self, int dim)", running_extreme, OP_MINIMUM},
    {"cummaxmin_backward(Tensor grad, Tensor input, Tensor indices, int dim)", running_extreme_backward},
    {"logcumsumexp _logcumsumexp(Tensor self, int dim)", running_log_sum_exp},
    {0},
};
