/* Wraps the results of a call, with the strides that PyTorch would give them. */
#include "passes/decompose/aten.h"

Datum pointwise(const Call *call, Value value)
{
    const Tensor **operands = NEW_ARRAY(call->b->arena, const Tensor *, call->count);
    int count = 0;
    for (int i = 0; i < call->count; i++)
        if (call->arguments[i].kind == DATUM_TENSOR)
            operands[count++] = call->arguments[i].tensor;
    return of_tensor(call->b, tensor_create(call->b, value, strides_like(call->b, value->shape, operands, count)));
}

Datum fresh_like(Builder *b, Value value, const Tensor *like)
{
    return of_tensor(b, tensor_create(b, value, strides_like(b, value->shape, &like, 1)));
}

Datum like_self(const Call *call, Value value)
{
    const Tensor *self = arg_tensor(call, "self");
    return fresh_like(call->b, ir_reshape(call->b, value, self->shape), self);
}

Datum fresh_in_format(Builder *b, Value value, Sym channels_last)
{
    if (sym_is(channels_last, 0) || value->shape.rank < 3)
        return fresh(b, value);
    bool is_usual = sym_typical(channels_last);
    const Sym *strides = channels_last_strides(b, value->shape);
    Tensor *tensor = tensor_create(b, value, is_usual ? strides : NULL);
    Sym lies_otherwise = sym_not(strides_match(b, tensor, is_usual ? NULL : strides));
    doubt_unless_recorded(b, tensor, sym_and(is_usual ? sym_not(channels_last) : channels_last, lies_otherwise));
    return of_tensor(b, tensor);
}

Datum fresh_image(Builder *b, Value value, const Tensor *like)
{
    return fresh_in_format(b, value, suggests_channels_last(b, like));
}

const Sym *arg_format_strides(const Call *call, const Tensor *like)
{
    enum { PRESERVE, CONTIGUOUS, CHANNELS_LAST, CHANNELS_LAST_3D };
    int format = PRESERVE;
    if (has_arg(call, "memory_format"))
        format = arg_choice(call, "memory_format", "preserve_format|contiguous_format|channels_last|channels_last_3d");
    if (format == PRESERVE)
        return strides_like(call->b, like->shape, &like, 1);
    if (format == CONTIGUOUS)
        return NULL;
    int rank = format == CHANNELS_LAST ? 4 : 5;
    if (like->shape.rank != rank)
        fail(call->b, "the format %s needs %d dimensions", arg_string(call, "memory_format"), rank);
    return channels_last_strides(call->b, like->shape);
}

bool wants_gradient(const Call *call, int position)
{
    SymList mask = arg_syms(call, "output_mask");
    if (position >= mask.count)
        fail(call->b, "argument 'output_mask' has only %d entries", mask.count);
    return constant_of(call->b, mask.items[position], "output_mask");
}

Datum masked_gradient(const Call *call, int position, Value value, DType dtype)
{
    return value && wants_gradient(call, position) ? fresh(call->b, ir_cast(call->b, value, dtype)) : NONE;
}
