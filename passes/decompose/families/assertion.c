/* Checks that the exporter leaves in a graph. */
#include <string.h>

#include "passes/decompose/aten.h"
#include "passes/decompose/decomposer.h"

/* Strides and devices describe the exporting machine, so they are not checked. */
static Datum assert_metadata(Builder *b, const Call *call)
{
    const Tensor *tensor = arg_tensor(call, "a");
    DType dtype = arg_dtype(call, "dtype", tensor->dtype);
    if (dtype != tensor->dtype)
        fail(b, "expected the type %s, got %s", dtype_name(dtype), dtype_name(tensor->dtype));
    if (!has_arg(call, "size"))
        return NONE;
    Shape shape = arg_shape(call, "size");
    if (shape.rank != tensor->shape.rank)
        fail(b, "expected %d dimensions, got %d", shape.rank, tensor->shape.rank);
    for (int d = 0; d < shape.rank; d++)
        require_equal(b, shape.sizes[d], tensor->shape.sizes[d], "the asserted and the actual size");
    return NONE;
}

/* torchvision leaves the number of boxes that nms keeps with the tracer's default minimum, 2, and export then asserts
 * that right after the op. Eager PyTorch has no such limit. Gives that number, or NULL for any other assertion. One in
 * other words is a user's, or fxc.export's for a module that relies on it. */
static Sym count_with_tracers_minimum(Builder *b, Sym condition, const char *message)
{
    if (!after_prefix(message, "Runtime assertion failed for expression ") || !strstr(message, " >= 2 on node "))
        return NULL;
    for (int k = b->block->nodes.count - 1; condition->late && k >= 0; k--) {
        Value node = b->block->nodes.items[k];
        if (node->op != OP_READ)
            continue;
        bool is_of_nms = node->origin && target_matches("torchvision.nms", node->origin->target);
        return is_of_nms && condition == sym_less_equal(ir_size(b, 2), node->expression) ? node->expression : NULL;
    }
    return NULL;
}

static Datum assert_scalar(Builder *b, const Call *call)
{
    const char *message = arg_string(call, "assert_msg");
    Sym condition = sym_not(sym_equal(arg_sym(call, "self"), ir_size(b, 0)));
    Sym count = count_with_tracers_minimum(b, condition, message);
    if (count)
        PUSH(b->arena, decomposer_of(b)->kept_boxes, count);
    else
        ir_require(b, condition, "%s", message);
    return NONE;
}

static Datum assert_tensor(Builder *b, const Call *call)
{
    Value ok = arg_as(call, "self", DTYPE_BOOL);
    ir_require(b, sym_equal(shape_elements(b->table, ok->shape), ir_size(b, 1)), "the condition must have one element");
    ir_keep(b, ir_check(b, ok, ok, arg_string(call, "assert_msg")));
    return NONE;
}

enum { ANY_INTEGER, A_SIZE };

static Datum constrain_range(Builder *b, const Call *call)
{
    Sym value = arg_sym(call, "size");
    const char *text = sym_string(value);
    if (has_arg(call, "min") || call->variant == A_SIZE) {
        Sym low = has_arg(call, "min") ? arg_sym(call, "min") : ir_size(b, 0);
        ir_require(b, sym_less_equal(low, value), "%s must be at least %s", text, sym_string(low));
    }
    if (has_arg(call, "max")) {
        Sym high = arg_sym(call, "max");
        ir_require(b, sym_less_equal(value, high), "%s must be at most %s", text, sym_string(high));
    }
    return NONE;
}

const AtenRow assertion_rows[] = {
    {"_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? dtype=None, *, "
     "Device? device=None, Layout? layout=None)",
     assert_metadata},
    {"_assert_scalar(Scalar self, str assert_msg)", assert_scalar},
    {"_assert_async.default|msg(Tensor self, str assert_msg='assertion failed')", assert_tensor},
    {"sym_constrain_range(Scalar size, *, int? min=None, int? max=None)", constrain_range, ANY_INTEGER},
    {"sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None)", constrain_range, A_SIZE},
    {0},
};
