/* What functionalization and autograd make of the view ops: their copying, scattering and backward forms. */
#include "passes/decompose/aten.h"

/* clang-format off */
enum { ALIAS, RESHAPE, VIEW_DTYPE, UNSQUEEZE, SQUEEZE, PERMUTE, TRANSPOSE, T, EXPAND, SLICE, NARROW, SELECT, DIAGONAL,
       UNFOLD, AS_STRIDED, UNBIND, SPLIT, SPLIT_WITH_SIZES };
static const char *const view_ops[] = {
    "alias", "reshape", "view.dtype", "unsqueeze", "squeeze", "permute", "transpose", "t", "expand", "slice", "narrow",
    "select", "diagonal", "unfold", "as_strided", "unbind", "split", "split_with_sizes"};
/* clang-format on */

static Datum copy_view(Builder *b, const Call *call)
{
    int count = call->count - (call->variant == EXPAND); /* its last argument is a keyword that changes nothing */
    return unaliased(b, call_op(call, view_ops[call->variant], call->arguments, count));
}

/* Runs the view op on `base`, with the call's arguments from the third on, and writes `source` through the result. */
static Datum write_through_view(const Call *call, Datum base, Value source)
{
    Builder *b = call->b;
    Datum *arguments = COPY_ARRAY(b->arena, Datum, call->arguments + 1, call->count - 1);
    arguments[0] = base;
    Tensor *view = call_op(call, view_ops[call->variant], arguments, call->count - 1).tensor;
    tensor_write(b, view, ir_cast(b, source, view->dtype));
    return base;
}

/* The whole storage is copied, since as_strided may reach beyond the tensor, and strides are kept. */
static Datum scatter_into_view(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    if (call->variant != AS_STRIDED)
        return write_through_view(call, like_self(call, tensor_read(b, self)), arg_value(call, "src"));
    Tensor *copy = tensor_alias(b, self);
    copy->storage = tensor_create(b, storage_value(b, self->storage), self->storage->strides)->storage;
    copy->storage->offset = self->storage->offset;
    return write_through_view(call, of_tensor(b, copy), arg_value(call, "src"));
}

static Datum view_backward(Builder *b, const Call *call)
{
    Value gradient = arg_value(call, "grad_output");
    return write_through_view(call, fresh(b, zeros_of(b, gradient->dtype, arg_shape(call, "input_sizes"))), gradient);
}

/* Each element sums over the windows that hold it, of which there are at most size / step, rounded up. */
static Datum unfold_backward(Builder *b, const Call *call)
{
    Value gradient = arg_value(call, "grad_in");
    Shape shape = arg_shape(call, "input_sizes");
    require_rank(b, gradient, "grad_in", shape.rank + 1, shape.rank + 1);
    if (shape.rank < 1)
        return fresh(b, summed(b, gradient, only_axis(0), false));
    int axis = arg_axis(call, "dim", shape.rank);
    Sym size = gradient->shape.sizes[shape.rank], step = arg_sym(call, "step"), zero = ir_size(b, 0), at[MAXIMUM_RANK];
    ir_require(b, sym_less(zero, step), "the step must be positive");
    for (int d = 0; d < shape.rank; d++)
        if (d != axis)
            require_equal(b, gradient->shape.sizes[d], shape.sizes[d], "the sizes of the gradient and the input");
    Domain domain = {0};
    domain_add_range(b, &domain, shape, 0, shape.rank, at);
    Sym back = domain_add(b, &domain, sym_divide_up(size, step));
    Sym window = sym_subtract(sym_divide(at[axis], step), back);
    Sym within = sym_add(sym_modulo(at[axis], step), sym_multiply(back, step));
    Sym exists = sym_and(sym_less_equal(zero, window), sym_less(window, gradient->shape.sizes[axis]));
    at[axis] = window;
    at[shape.rank] = within;
    Value terms = ir_masked_view(b, gradient, domain_shape(b, &domain), at, sym_and(exists, sym_less(within, size)),
                                 ir_integer(b, gradient->dtype, 0));
    return fresh(b, summed(b, terms, only_axis(shape.rank), false));
}

#define SLICE_BOUNDS "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1)"
#define DIAGONAL_PLACE "int offset=0, int dim1=0, int dim2=1)"
#define STRIDED_PLACE "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)"

const AtenRow view_copy_rows[] = {
    {"alias_copy detach_copy(Tensor self)", copy_view, ALIAS},
    {"view_copy _reshape_copy(Tensor self, SymInt[] size)", copy_view, RESHAPE},
    {"view_copy.dtype(Tensor self, ScalarType dtype)", copy_view, VIEW_DTYPE},
    {"unsqueeze_copy(Tensor self, int dim)", copy_view, UNSQUEEZE},
    {"squeeze_copy.default|dim|dims(Tensor self, int[1]? dim=None)", copy_view, SQUEEZE},
    {"permute_copy(Tensor self, int[] dims)", copy_view, PERMUTE},
    {"transpose_copy.int(Tensor self, int dim0, int dim1)", copy_view, TRANSPOSE},
    {"t_copy(Tensor self)", copy_view, T},
    {"expand_copy(Tensor self, SymInt[] size, *, bool implicit=False)", copy_view, EXPAND},
    {"slice_copy.Tensor(Tensor self, " SLICE_BOUNDS, copy_view, SLICE},
    {"narrow_copy(Tensor self, int dim, SymInt start, SymInt length)", copy_view, NARROW},
    {"select_copy.int(Tensor self, int dim, SymInt index)", copy_view, SELECT},
    {"diagonal_copy(Tensor self, " DIAGONAL_PLACE, copy_view, DIAGONAL},
    {"unfold_copy(Tensor self, int dimension, int size, int step)", copy_view, UNFOLD},
    {"as_strided_copy(Tensor self, " STRIDED_PLACE, copy_view, AS_STRIDED},
    {"unbind_copy.int(Tensor self, int dim=0)", copy_view, UNBIND},
    {"split_copy.Tensor(Tensor self, SymInt split_size, int dim=0)", copy_view, SPLIT},
    {"split_with_sizes_copy(Tensor self, SymInt[] split_sizes, int dim=0)", copy_view, SPLIT_WITH_SIZES},
    {"slice_scatter(Tensor self, Tensor src, " SLICE_BOUNDS, scatter_into_view, SLICE},
    {"select_scatter(Tensor self, Tensor src, int dim, SymInt index)", scatter_into_view, SELECT},
    {"diagonal_scatter(Tensor self, Tensor src, " DIAGONAL_PLACE, scatter_into_view, DIAGONAL},
    {"as_strided_scatter prims::as_strided_scatter(Tensor self, Tensor src, " STRIDED_PLACE, scatter_into_view,
     AS_STRIDED},
    {"slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt end, SymInt step)",
     view_backward, SLICE},
    {"select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index)", view_backward, SELECT},
    {"diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, int dim2)", view_backward,
     DIAGONAL},
    {"unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step)", unfold_backward},
    {0},
};
