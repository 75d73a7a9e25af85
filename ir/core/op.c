#include "ir/core/op.h"

#include "lib/base/diagnostics.h"

const OpRow op_table[OP_COUNT] = {
    [OP_NONE] = {"none", 0, CLASS_LEAF, TYPES_ANY, 0, 0},
#define OP(name, text, arity, op_class, types, properties, cost)                                                       \
    [OP_##name] = {text, arity, CLASS_##op_class, TYPES_##types, properties, cost},
#include "ir/core/ops.def"
#undef OP
};

Scalar op_identity(Op op, DType dtype)
{
    switch (op) {
    case OP_ADD:
    case OP_XOR:
    case OP_OR: return scalar_cast((Scalar){.integer = 0}, DTYPE_I64, dtype);
    case OP_MULTIPLY: return scalar_cast((Scalar){.integer = 1}, DTYPE_I64, dtype);
    case OP_AND: return scalar_cast((Scalar){.integer = -1}, DTYPE_I64, dtype);
    case OP_MAXIMUM: return scalar_lowest(dtype);
    case OP_MINIMUM: return scalar_highest(dtype);
    default: internal_fault("'%s' has no identity", op_table[op].text);
    }
}

bool op_accepts(Op op, DType dtype)
{
    switch (op_table[op].types) {
    case TYPES_NUMERIC: return dtype != DTYPE_BOOL;
    case TYPES_FLOAT: return dtype_is_float(dtype);
    case TYPES_INTEGER: return dtype_is_integer(dtype);
    case TYPES_BITS: return !dtype_is_float(dtype);
    default: return true;
    }
}

Op op_for_dtype(Op op, DType dtype)
{
    if (dtype == DTYPE_BOOL && (op == OP_ADD || op == OP_MAXIMUM))
        return OP_OR;
    return dtype == DTYPE_BOOL && (op == OP_MULTIPLY || op == OP_MINIMUM) ? OP_AND : op;
}
