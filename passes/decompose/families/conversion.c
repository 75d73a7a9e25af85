/* Copies, and changes of type or memory format. Devices are ignored: the target decides where a model runs. */
#include "passes/decompose/aten.h"

#include <string.h>

static Datum copy_as(Builder *b, const Call *call, DType dtype)
{
    const Sym *strides = arg_format_strides(call, arg_tensor(call, "self"));
    return of_tensor(b, tensor_create_as(b, arg_as(call, "self", dtype), dtype, strides));
}

static Datum clone_tensor(Builder *b, const Call *call)
{
    return copy_as(b, call, arg_dtype(call, "dtype", arg_tensor(call, "self")->dtype));
}

/* An op that returns its very operand takes over that tensor's name in the rest of a trace. */
static Datum itself_or_copy(Builder *b, const Tensor *self, Sym aliases, const Sym *strides)
{
    Tensor *result = alias_or_copy(b, self, aliases, strides_match(b, self, strides), strides);
    if (result->storage == self->storage && b->origin && b->origin->results.count)
        tensor_stand_for_operand(b, result);
    return of_tensor(b, result);
}

static Datum contiguous(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    const Sym *strides = arg_format_strides(call, self);
    return itself_or_copy(b, self, strides_match(b, self, strides), strides);
}

/* The tensor itself when nothing would change. Unlike contiguous, it asks only which format the strides suggest. */
static Datum convert(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    DType dtype = has_arg(call, "other") ? arg_tensor(call, "other")->dtype : arg_dtype(call, "dtype", self->dtype);
    if (dtype != self->dtype || arg_bool(call, "copy"))
        return copy_as(b, call, dtype);
    if (!has_arg(call, "memory_format") || !strcmp(arg_string(call, "memory_format"), "preserve_format"))
        return arg(call, "self");
    const Sym *strides = arg_format_strides(call, self);
    Sym aliases = strides ? suggests_channels_last(b, self) : sym_not(suggests_channels_last(b, self));
    return itself_or_copy(b, self, aliases, strides);
}

/* The functional form of copy_ and fill_: the second argument, in the first one's type and shape. */
static Datum overwrite(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    Value value = call->count > 1 ? datum_as(b, call->arguments[1], self->dtype) : ir_integer(b, self->dtype, 0);
    return fresh_like(b, ir_broadcast(b, value, self->shape), self);
}

/* Of a real tensor, conjugation and the real part change nothing. */
static Datum unchanged(Builder *b, const Call *call)
{
    (void)b;
    return call->arguments[0];
}

static Datum resolve_negation(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    return self->is_negated && !dtype_is_complex(self->dtype) ? clone_tensor(b, call) : arg(call, "self");
}

#define COPY_OPTIONS "bool non_blocking=False, bool copy=False, " MEMORY_FORMAT ")"

const AtenRow conversion_rows[] = {
    {"clone lift_fresh_copy(Tensor self, *, " MEMORY_FORMAT ")", clone_tensor},
    {"_to_copy(Tensor self, *, " TENSOR_OPTIONS ", bool non_blocking=False, " MEMORY_FORMAT ")", clone_tensor},
    {"contiguous(Tensor self, *, MemoryFormat memory_format=contiguous_format)", contiguous},
    {"to.dtype(Tensor self, ScalarType dtype, " COPY_OPTIONS, convert},
    {"to.other(Tensor self, Tensor other, " COPY_OPTIONS, convert},
    {"to.device(Tensor self, Device device, ScalarType dtype, " COPY_OPTIONS, convert},
    {"to.dtype_layout(Tensor self, *, " TENSOR_OPTIONS ", " COPY_OPTIONS, convert},
    {"type_as(Tensor self, Tensor other)", convert},
    {"real conj _conj conj_physical _conj_physical resolve_conj(Tensor self)", unchanged},
    {"resolve_neg(Tensor self)", resolve_negation},
    {"copy(Tensor self, Operand src, bool non_blocking=False)", overwrite},
    {"fill.Scalar|Tensor(Tensor self, Operand value)", overwrite},
    {"zero(Tensor self)", overwrite},
    {0},
};
