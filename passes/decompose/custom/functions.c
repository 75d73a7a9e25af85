#include "passes/decompose/custom/custom.h"

Datum apply_elementwise(Builder *b, const CustomOp *op, const Fit *fit)
{
    Value operands[MAXIMUM_ELEMENT_ARGUMENTS] = {0};
    const Tensor *tensors[MAXIMUM_ELEMENT_ARGUMENTS];
    Datum floats[MAXIMUM_ELEMENT_ARGUMENTS];
    int count = op->actual->parameters.count, tensor_count = 0, float_count = 0;
    for (int k = 0; k < count; k++) {
        Datum datum = fit->bound[k];
        operands[k] = datum_as(b, datum, op->actual->parameters.items[k].type.dtype);
        if (datum.kind == DATUM_TENSOR)
            tensors[tensor_count++] = datum.tensor;
        if (datum.kind == DATUM_TENSOR && dtype_is_float(datum.tensor->dtype))
            floats[float_count++] = datum;
    }
    Value value = ir_apply(b, op, operands, count);
    /* Like an ATen op, it computes 16-bit tensors in f32 and rounds once. */
    if (value->dtype == DTYPE_F32 && float_count && dtype_is_half(result_type(b, floats, float_count)))
        value = ir_cast(b, value, result_type(b, floats, float_count));
    return of_tensor(b, tensor_create(b, value, strides_like(b, value->shape, tensors, tensor_count)));
}

static double constant_real(Builder *b, Datum datum)
{
    if (datum.kind == DATUM_REAL ? datum.symbolic != NULL : !sym_is_constant(datum.integer))
        fail(b, "'%s' is a float, which must be known at compile time; declare it as a 0-d tensor", datum.keyword);
    return datum.kind == DATUM_REAL ? datum.real : (double)datum.integer->value;
}

Datum call_external(Builder *b, const CustomOp *op, const Fit *fit)
{
    const CustomSignature *signature = op->declared;
    ExternalCall call = {op};
    FOR_EACH (type, signature->outputs)
        ir_declare_result(b, &call, type->dtype, fitted_shape(b, fit, *type), -1);
    ValueList operands = {0};
    DatumList written = {0};
    for (int k = 0; k < signature->parameters.count; k++) {
        const CustomParameter *parameter = &signature->parameters.items[k];
        Datum datum = fit->bound[k];
        if (parameter->kind == TAKES_INTEGER)
            PUSH(b->arena, call.integers, datum.integer);
        if (parameter->kind == TAKES_REAL)
            PUSH(b->arena, call.reals, constant_real(b, datum));
        if (parameter->kind != TAKES_TENSOR)
            continue;
        PUSH(b->arena, operands, datum_as(b, datum, parameter->type.dtype));
        if (parameter->mutated) {
            ir_declare_result(b, &call, LAST(operands)->dtype, LAST(operands)->shape, operands.count - 1);
            PUSH(b->arena, written, datum);
        }
    }
    Value node = ir_call(b, &call, operands.items, operands.count);
    DatumList results = {0};
    for (int k = 0; k < signature->outputs.count; k++)
        PUSH(b->arena, results, fresh(b, ir_result(b, node, k)));
    for (int k = 0; k < written.count; k++)
        tensor_write(b, written.items[k].tensor, ir_result(b, node, results.count + k));
    return of_list(b, results.items, results.count);
}
