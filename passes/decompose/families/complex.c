/* The ops that make complex tensors of real ones, and take them apart. complex/ has the rules of all others. */
#include "passes/decompose/algorithms/complex_math.h"
#include "passes/decompose/complex/rules.h"

static void require_part_type(Builder *b, DType dtype)
{
    if (dtype != DTYPE_F32 && dtype != DTYPE_F64)
        fail(b, "the parts of a complex number must be f32 or f64, got %s", dtype_name(dtype));
}

enum { CARTESIAN, POLAR };

static Datum from_parts(Builder *b, const Call *call)
{
    for (int i = 0; i < 2; i++)
        require_part_type(b, call->arguments[i].tensor->dtype);
    Value x = datum_value(b, call->arguments[0]), y = datum_value(b, call->arguments[1]);
    require_same_type(b, x, y);
    return pointwise_complex(call, call->variant == POLAR ? complex_polar(b, x, y) : (Complex){x, y});
}

static const Tensor *complex_self(const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    if (!dtype_is_complex(self->dtype))
        fail(call->b, "needs a complex tensor, got %s", dtype_name(self->dtype));
    return self;
}

static Datum imaginary_part(Builder *b, const Call *call)
{
    const Tensor *self = complex_self(call);
    Tensor *view = tensor_select(b, view_as_pairs(b, self), self->shape.rank, ir_size(b, 1));
    view->is_negated = self->is_negated;
    return of_tensor(b, view);
}

enum { ALIASES, COPIES };

static Datum as_real(Builder *b, const Call *call)
{
    const Tensor *self = complex_self(call);
    if (call->variant == COPIES)
        return fresh(b, tensor_read(b, self));
    if (self->is_negated)
        fail(b, "cannot view a lazy conjugate as real; call resolve_conj first\n"
                "  hint: also on a weight or an example input that is one, since an archive loses that mark");
    return of_tensor(b, view_as_pairs(b, self));
}

static Datum as_complex(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int last = self->shape.rank - 1;
    require_part_type(b, self->dtype);
    if (last < 0)
        fail(b, "needs a last dimension of size 2, got no dimensions");
    Sym two = ir_size(b, 2);
    ir_require(b, sym_equal(self->shape.sizes[last], two), "needs a last dimension of size 2, got %s",
               sym_string(self->shape.sizes[last]));
    if (self->shape.sizes[last] != two)
        self = tensor_slice(b, self, last, ir_size(b, 0), two, ir_size(b, 1));
    if (call->variant == COPIES || self->is_negated)
        self = tensor_create(b, tensor_read(b, self), NULL);
    return of_tensor(b, view_as_complex(b, self));
}

static Datum negated_view(Builder *b, const Call *call)
{
    Tensor *view = tensor_alias(b, arg_tensor(call, "self"));
    if (dtype_is_complex(view->dtype))
        refuse_complex(b);
    view->is_negated = !view->is_negated;
    return of_tensor(b, view);
}

const AtenRow complex_rows[] = {
    {"complex(Tensor real, Tensor imag)", from_parts, CARTESIAN},
    {"polar(Tensor abs, Tensor angle)", from_parts, POLAR},
    {"imag prims::imag(Tensor self)", imaginary_part},
    {"view_as_real(Tensor self)", as_real, ALIASES},
    {"view_as_real_copy(Tensor self)", as_real, COPIES},
    {"view_as_complex(Tensor self)", as_complex, ALIASES},
    {"view_as_complex_copy(Tensor self)", as_complex, COPIES},
    {"_neg_view(Tensor self)", negated_view},
    {0},
};
