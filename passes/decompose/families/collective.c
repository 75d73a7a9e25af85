/* Functional collectives. Each is a call that starts and waits; passes/buckets.c moves the two apart. */
#include <limits.h>

#include "passes/decompose/aten.h"

static int small_integer(const Call *call, const char *name, int least)
{
    int64_t value = has_arg(call, name) ? arg_int(call, name) : 0;
    if (has_arg(call, name) && (value < least || value > INT_MAX))
        fail(call->b, "'%s' is out of range: %lld", name, (long long)value);
    return (int)value;
}

static CollectiveCombine reduction_for(const Call *call, DType dtype)
{
    CollectiveCombine reduction =
        has_arg(call, "reduce_op") ? arg_choice(call, "reduce_op", "sum|avg|product|min|max") : 0;
    if (has_arg(call, "reduce_op") && dtype_is_float8(dtype))
        fail(call->b, "cannot reduce %s across ranks; convert it to a wider type first", dtype_name(dtype));
    if (reduction == COMBINE_AVERAGE && !dtype_is_float(dtype))
        fail(call->b, "an average needs a floating-point type, got %s", dtype_name(dtype));
    return dtype == DTYPE_BOOL && reduction == COMBINE_SUM ? COMBINE_MAXIMUM : reduction;
}

static Datum collective(Builder *b, const Call *call)
{
    Value x = arg_value(call, "input");
    Collective kind = {call->variant, reduction_for(call, x->dtype), arg_string(call, "group_name"), .starts = true,
                       .waits = true};
    kind.group_size = small_integer(call, "group_size", 1);
    kind.root = small_integer(call, "src", 0);
    Shape shape = x->shape;
    if (kind.group_size) {
        require_rank(b, x, "input", 1, MAXIMUM_RANK);
        Sym rows = shape.sizes[0], share = sym_divide_int(rows, kind.group_size);
        if (kind.kind == COLLECTIVE_REDUCE_SCATTER)
            require_equal(b, rows, sym_multiply_int(share, kind.group_size), "the rows and those that the ranks share");
        shape = shape_with_size(b->arena, shape, 0,
                                kind.kind == COLLECTIVE_ALL_GATHER ? sym_multiply_int(rows, kind.group_size) : share);
    }
    return fresh(b, ir_collective(b, kind, x, shape));
}

static Datum wait_tensor(Builder *b, const Call *call)
{
    (void)b;
    return arg(call, "tensor");
}

const AtenRow collective_rows[] = {
    {"_c10d_functional::all_reduce.default(Tensor input, str reduce_op, str group_name)", collective,
     COLLECTIVE_ALL_REDUCE},
    {"_c10d_functional::all_gather_into_tensor.default(Tensor input, int group_size, str group_name)", collective,
     COLLECTIVE_ALL_GATHER},
    {"_c10d_functional::reduce_scatter_tensor.default(Tensor input, str reduce_op, int group_size, str group_name)",
     collective, COLLECTIVE_REDUCE_SCATTER},
    {"_c10d_functional::broadcast.default(Tensor input, int src, str group_name)", collective, COLLECTIVE_BROADCAST},
    {"_c10d_functional::wait_tensor.default(Tensor tensor)", wait_tensor},
    {0},
};
