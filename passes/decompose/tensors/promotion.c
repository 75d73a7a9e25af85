/* PyTorch's rules for the type of a result. */
#include "passes/decompose/tensors/datum.h"

static int category(DType dtype)
{
    return dtype_is_complex(dtype) ? 3 : dtype_is_float(dtype) ? 2 : dtype_is_integer(dtype);
}

DType promote_types(DType x, DType y)
{
    if (x == y)
        return x;
    if (dtype_is_complex(x) || dtype_is_complex(y))
        return dtype_complex_of(promote_types(dtype_part(x), dtype_part(y)));
    if (category(x) != category(y))
        return category(x) > category(y) ? x : y;
    DType wide = dtype_bytes(x) > dtype_bytes(y) ? x : y;
    if (dtype_is_float(x))
        return dtype_widened(wide);
    if (dtype_is_signed(x) == dtype_is_signed(y))
        return wide;

    /* The narrowest signed type that holds both. */
    DType with_sign = dtype_is_signed(x) ? x : y, without = dtype_is_signed(x) ? y : x;
    if (dtype_bytes(with_sign) > dtype_bytes(without))
        return with_sign;
    if (without == DTYPE_U8)
        return DTYPE_I16;
    return without == DTYPE_U16 ? DTYPE_I32 : DTYPE_I64;
}

DType result_type(Builder *b, const Datum *operands, int count)
{
    enum { NUMBER, NO_DIMENSIONS, DIMENSIONS, RANKS };
    DType best[RANKS] = {DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL};
    for (const Datum *operand = operands; operand < operands + count; operand++) {
        if (operand->kind == DATUM_TENSOR) {
            int rank = operand->tensor->shape.rank ? DIMENSIONS : NO_DIMENSIONS;
            best[rank] = promote_types(best[rank], operand->tensor->dtype);
        } else if (operand->kind == DATUM_REAL || operand->kind == DATUM_INTEGER) {
            best[NUMBER] = promote_types(best[NUMBER], operand->kind == DATUM_REAL ? DTYPE_F32 : DTYPE_I64);
        } else if (operand->kind == DATUM_COMPLEX) {
            best[NUMBER] = DTYPE_C64;
        }
    }
    DType result = best[DIMENSIONS];
    for (int rank = NO_DIMENSIONS; rank >= NUMBER; rank--) {
        if (category(best[rank]) <= category(result))
            continue;
        if (dtype_is_complex(best[rank]) &&
            (dtype_is_float(result) || rank == NUMBER)) /* the floats keep their width */
            result = dtype_complex_of(float_type(b, result));
        else
            result = rank == NUMBER && dtype_is_float(best[rank]) ? default_float(b) : best[rank];
    }
    return result;
}

DType float_type(Builder *b, DType dtype)
{
    return dtype_is_float(dtype) ? dtype : default_float(b);
}

bool can_cast(DType from, DType to)
{
    return category(from) <= category(to);
}
