/* Products of three tensors: the bilinear layer, and the op in which its gradients are written. */
#include "passes/decompose/aten.h"

static Datum bilinear(Builder *b, const Call *call)
{
    Value x = arg_value(call, "input1"), y = arg_value(call, "input2"), weight = arg_value(call, "weight");
    require_same_type(b, x, y);
    require_same_type(b, x, weight);
    require_rank(b, x, "input1", 1, MAXIMUM_RANK - 1);
    require_rank(b, weight, "weight", 3, 3);
    int last = x->shape.rank - 1;
    require_equal(b, x->shape.sizes[last], weight->shape.sizes[1], "the widths of input1 and the weight");
    y = arg_like(call, "input2", dtype_widened(x->dtype),
                 shape_with_size(b->arena, x->shape, last, weight->shape.sizes[2]));

    /* One matrix product gives [..., outputs, width of input2]. */
    Sym sizes[] = {sym_multiply(weight->shape.sizes[0], weight->shape.sizes[2]), weight->shape.sizes[1]};
    Value half = ir_matmul(b, x, ir_reshape(b, transposed(b, weight), ir_shape(b, sizes, 2)), 0, 1);
    y = unsqueezed(b, y, last);
    half = ir_reshape(b, half, shape_with_size(b->arena, y->shape, last, weight->shape.sizes[0]));
    Value result = summed(b, ir_multiply(b, half, y), only_axis(last + 1), false);
    Value bias = arg_optional_like(call, "bias", result->dtype, (Shape){1, weight->shape.sizes});
    return fresh(b, ir_cast(b, bias ? ir_add(b, result, bias) : result, x->dtype));
}

/* Each operand gains dimensions of size 1; their product is summed. That is an einsum, which plans the products. */
static Datum trilinear(Builder *b, const Call *call)
{
    int rank = arg_tensor(call, "i1")->shape.rank + arg(call, "expand1").count;
    if (rank > 'z' - 'a')
        fail(b, "has too many dimensions: %d", rank);
    Text equation = {b->arena};
    static const char *const lists[] = {"expand1", "expand2", "expand3", "sumdim"};
    static const char *const ends[] = {",", ",", "->", ""};
    for (int k = 0; k < COUNT_OF(lists); k++) {
        Axes absent = arg(call, lists[k]).count ? arg_axes(call, lists[k], rank) : 0;
        for (int d = 0; d < rank; d++)
            if (!has_axis(absent, d))
                text_format(&equation, "%c", 'a' + d);
        text_format(&equation, "%s", ends[k]);
    }
    return ATEN(call, "einsum", text_string(&equation), of_list(b, call->arguments, 3));
}

const AtenRow bilinear_rows[] = {
    {"bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)", bilinear},
    {"_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, "
     "int unroll_dim=1)",
     trilinear},
    {0},
};
