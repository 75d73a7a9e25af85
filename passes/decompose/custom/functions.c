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

static void read_found_sizes(Builder *b, const CustomSignature *signature, Fit *fit, Value sizes)
{
    for (int k = 0; k < signature->found.count; k++) {
        Sym symbol = signature->found.items[k].symbol, most = apply_shape_facts(&fit->sizes, symbol);
        Value size = selected(b, sizes, 0, ir_size(b, k));
        SymRange range = {0, INT64_MAX};
        settle_size(b, fit, symbol, ir_read(b, size, symbol->symbol->name, range, sym_typical(most)));
    }
}

static Value leading_corner(Builder *b, Value x, Shape shape)
{
    for (int d = 0; d < shape.rank; d++)
        x = sliced(b, x, d, ir_size(b, 0), shape.sizes[d]);
    return x;
}

/* The sizes from data are one more output, so a function on a GPU writes them with its queued work. */
Datum call_external(Builder *b, const CustomOp *op, Fit *fit)
{
    const CustomSignature *signature = op->declared;
    ExternalCall call = {op};
    FOR_EACH (type, signature->outputs)
        ir_declare_result(b, &call, type->dtype, fitted_shape(b, fit, *type), -1);
    Sym found = ir_size(b, signature->found.count);
    if (signature->found.count)
        ir_declare_result(b, &call, DTYPE_I64, ir_shape(b, &found, 1), -1);
    int output_count = external_output_count(op);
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
    Value *values = NEW_ARRAY(b->arena, Value, call.results.count);
    for (int k = 0; k < call.results.count; k++)
        values[k] = ir_result(b, node, k);
    if (signature->found.count)
        read_found_sizes(b, signature, fit, values[output_count - 1]);
    DatumList results = {0};
    for (int k = 0; k < signature->outputs.count; k++) {
        Shape shape = fitted_shape(b, fit, signature->outputs.items[k]);
        PUSH(b->arena, results, fresh(b, leading_corner(b, values[k], shape)));
    }
    for (int k = 0; k < written.count; k++)
        tensor_write(b, written.items[k].tensor, values[output_count + k]);
    return of_list(b, results.items, results.count);
}
