/* The complex rules of ops that compute nothing: views, queries, copies and control flow. */
#include "passes/decompose/complex/rules.h"
#include "passes/decompose/decomposer.h"

/* The row's function only makes views, asks for sizes, calls other ops, or passes pairs along unseen. */
static Datum as_it_is(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    return call->schema->row->decompose(call->b, call);
}

/* Python's operators call ATen for tensors, and know only real numbers. */
static Datum on_tensors(const Call *call, const ComplexRule *rule)
{
    for (int i = 0; i < call->count; i++)
        if (call->arguments[i].kind == DATUM_TENSOR)
            return as_it_is(call, rule);
    refuse_complex(call->b);
}

/* Outside training, dropout gives its operand back. */
static Datum unless_training(const Call *call, const ComplexRule *rule)
{
    if (arg_bool(call, "train"))
        refuse_complex(call->b);
    return as_it_is(call, rule);
}

/* A complex number cannot enter a nested graph, and the pairs' own dimension is none to run along. */
static Datum control_flow(const Call *call, const ComplexRule *rule)
{
    for (const Datum *list = call->arguments; list < call->arguments + call->count; list++)
        for (int k = 0; list->kind == DATUM_LIST && k < list->count; k++)
            if (list->items[k].kind == DATUM_COMPLEX)
                refuse_complex(call->b);
    for (int k = 0; has_arg(call, "xs") && k < arg(call, "xs").count; k++)
        if (!arg(call, "xs").items[k].tensor->shape.rank)
            fail(call->b, "'xs' must have at least 1 dimension, got 0");
    return as_it_is(call, rule);
}

static Datum transpose_matrix(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    int rank = arg_tensor(call, "self")->shape.rank;
    if (rank > 2)
        fail(call->b, "'self' must have 0 to 2 dimensions, got %d", rank);
    return ATEN(call, "transpose", arg(call, "self"), 0, -1);
}

/* As in PyTorch it is a view, which shows later writes to its operand. */
static Datum conjugate(const Call *call, const ComplexRule *rule)
{
    Tensor *view = tensor_alias(call->b, as_it_is(call, rule).tensor);
    view->is_negated = !view->is_negated;
    return of_tensor(call->b, view);
}

static Datum resolve_conjugate(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    return arg_tensor(call, "self")->is_negated ? ATEN(call, "clone", arg(call, "self")) : arg(call, "self");
}

static Datum real_part(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    Builder *b = call->b;
    if (call->arguments[0].kind != DATUM_TENSOR)
        refuse_complex(b);
    const Tensor *self = call->arguments[0].tensor;
    return of_tensor(b, tensor_select(b, view_as_pairs(b, self), self->shape.rank, ir_size(b, 0)));
}

static Datum strided_view(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    Builder *b = call->b;
    const Tensor *self = call->arguments[0].tensor;
    Shape strides = arg_shape(call, "stride");
    strides = (Shape){strides.rank + 1, strides.rank ? pair_strides(b, strides.sizes, strides.rank) : NULL};
    Datum stride = strides.sizes ? of_shape(b, strides) : TUPLE(b, 1), offset = arg(call, "storage_offset");
    if (offset.kind != DATUM_NONE)
        offset.integer = sym_multiply_int(offset.integer, 2);
    Shape shape = shape_appended(b, arg_shape(call, "size"), ir_size(b, 2));
    Tensor *view = view_as_complex(b, ATEN(call, "as_strided", view_as_pairs(b, self), shape, stride, offset).tensor);
    view->is_negated = self->is_negated;
    return of_tensor(b, view);
}

/* To or from a complex type, the last dimension is counted in parts. */
static Datum view_or_reinterpret(const Call *call, const ComplexRule *rule)
{
    Builder *b = call->b;
    if (!has_arg(call, "dtype"))
        return as_it_is(call, rule);
    Datum x = arg(call, "self");
    DType dtype = arg(call, "dtype").dtype;
    if (dtype == x.tensor->dtype)
        return of_tensor(b, tensor_alias(b, x.tensor));
    if (dtype_is_complex(x.tensor->dtype)) {
        x = ATEN(call, "view_as_real", x);
        x = x.tensor->shape.rank > 1 ? ATEN(call, "flatten", x, -2) : x;
    }
    x = ATEN(call, "view.dtype", x, of_dtype(dtype_part(dtype)));
    return dtype_is_complex(dtype) ? ATEN(call, "view_as_complex", ATEN(call, "unflatten", x, -1, TUPLE(b, -1, 2))) : x;
}

static Datum convert_type(const Call *call, const ComplexRule *rule)
{
    (void)rule;
    return ATEN(call, "_to_copy", arg(call, "a"), with_keyword("dtype", arg(call, "dtype")));
}

const ComplexRule structural_rules[] = {
    {"alias detach lift_fresh _unsafe_view view_as reshape reshape_as _reshape_alias flatten ravel unflatten unsqueeze "
     "squeeze permute transpose swapdims swapaxes mT numpy_T movedim moveaxis expand broadcast_to expand_as "
     "broadcast_tensors atleast_1d atleast_2d atleast_3d slice narrow select diagonal linalg_diagonal unfold "
     "resolve_neg positive",
     as_it_is},
    {"alias_copy detach_copy view_copy _reshape_copy unsqueeze_copy squeeze_copy permute_copy transpose_copy t_copy "
     "expand_copy slice_copy narrow_copy select_copy diagonal_copy unfold_copy as_strided_copy unbind_copy split_copy "
     "split_with_sizes_copy clone lift_fresh_copy _to_copy contiguous to type_as fill_diagonal_",
     as_it_is},
    {"sym_size size sym_numel numel sym_stride stride sym_storage_offset storage_offset sym_is_contiguous "
     "is_contiguous _assert_tensor_metadata operator::getitem ::getitem",
     as_it_is},
    {"hstack vstack row_stack dstack column_stack square rsub prims::conj prims::conj_physical prims::real prims::abs "
     "prims::neg prims::add prims::sub prims::mul prims::exp prims::cat prims::where prims::broadcast_in_dim "
     "prims::transpose "
     "prims::squeeze prims::split_dim prims::collapse_view prims::reshape prims::rev prims::view_of",
     as_it_is},
    {"operator::add operator::sub operator::mul operator::truediv operator::pow operator::matmul operator::eq "
     "operator::ne "
     "operator::iadd operator::isub operator::imul operator::itruediv operator::pos operator::neg operator::abs",
     on_tensors},
    {"::cond ::while_loop ::scan ::map ::repeat ::wrap_with_set_grad_enabled ::wrap_with_autocast "
     "::invoke_subgraph ::hints_wrapper",
     control_flow},
    {"dropout feature_dropout alpha_dropout feature_alpha_dropout dropout_ feature_dropout_ alpha_dropout_ "
     "feature_alpha_dropout_",
     unless_training},
    {"t", transpose_matrix},
    {"conj _conj mH adjoint matrix_H", conjugate},
    {"resolve_conj", resolve_conjugate},
    {"real", real_part},
    {"as_strided prims::as_strided", strided_view},
    {"view", view_or_reinterpret},
    {"prims::convert_element_type", convert_type},
    {0},
};
