/* Questions about types and tensors. Export has baked the answers into the graph, and leaves the calls beside them. */
#include "passes/decompose/aten.h"

static Datum promoted(Builder *b, const Call *call)
{
    (void)b;
    return of_dtype(promote_types(call->arguments[0].dtype, call->arguments[1].dtype));
}

static Datum type_of_result(Builder *b, const Call *call)
{
    return of_dtype(result_type(b, call->arguments, 2));
}

static Datum castable(Builder *b, const Call *call)
{
    return of_bool(b, can_cast(call->arguments[0].dtype, call->arguments[1].dtype));
}

static Datum same_size(Builder *b, const Call *call)
{
    Shape x = arg_tensor(call, "self")->shape, y = arg_tensor(call, "other")->shape;
    Sym same = ir_size(b, x.rank == y.rank);
    for (int d = 0; d < x.rank && d < y.rank; d++)
        same = sym_and(same, sym_equal(x.sizes[d], y.sizes[d]));
    return of_condition(b, same);
}

enum { RANK, NO_DIMENSIONS, IS_FLOAT, IS_SIGNED, IS_COMPLEX, IS_CONJUGATE, IS_NEGATED, NEVER };

static Datum property(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    bool is_complex = dtype_is_complex(self->dtype);
    switch (call->variant) {
    case RANK: return of_int(b, self->shape.rank);
    case NO_DIMENSIONS: return of_int(b, 0);
    case IS_FLOAT: return of_bool(b, dtype_is_float(self->dtype));
    case IS_SIGNED: return of_bool(b, dtype_is_float(self->dtype) || is_complex || dtype_is_signed(self->dtype));
    case IS_COMPLEX: return of_bool(b, is_complex);
    case IS_CONJUGATE: return of_bool(b, self->is_negated && is_complex);
    case IS_NEGATED: return of_bool(b, self->is_negated && !is_complex);
    default: return of_bool(b, false);
    }
}

const AtenRow queries_rows[] = {
    {"promote_types(ScalarType type1, ScalarType type2)", promoted},
    {"result_type.Tensor|Scalar(Operand tensor, Operand other)", type_of_result},
    {"result_type.Scalar_Tensor(Scalar scalar, Tensor tensor)", type_of_result},
    {"result_type.Scalar_Scalar(Scalar scalar1, Scalar scalar2)", type_of_result},
    {"can_cast(ScalarType from_, ScalarType to)", castable},
    {"is_same_size(Tensor self, Tensor other)", same_size},
    {"dim dense_dim(Tensor self)", property, RANK},
    {"sparse_dim(Tensor self)", property, NO_DIMENSIONS},
    {"is_floating_point(Tensor self)", property, IS_FLOAT},
    {"is_signed(Tensor self)", property, IS_SIGNED},
    {"is_complex(Tensor self)", property, IS_COMPLEX},
    {"is_conj(Tensor self)", property, IS_CONJUGATE},
    {"is_neg(Tensor self)", property, IS_NEGATED},
    {"is_distributed _is_zerotensor(Tensor self)", property, NEVER},
    {"is_pinned(Tensor self, Device? device=None)", property, NEVER},
    {0},
};
