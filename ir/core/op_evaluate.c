/* What the elementwise ops give on constants. The graph's builder and the kernel IR's both fold with this. */
#include <math.h>

#include "ir/core/op.h"

static bool compare(Op op, bool less, bool equal)
{
    if (op == OP_EQUAL || op == OP_NOT_EQUAL)
        return equal == (op == OP_EQUAL);
    return less || (op == OP_LESS_EQUAL && equal);
}

/* Only what every target rounds correctly; done in double, these round to f32 as if done there. NaN for the rest. */
static double compute_real(Op op, double x, double y)
{
    switch (op) {
    case OP_NEGATE: return -x;
    case OP_ABSOLUTE: return fabs(x);
    case OP_ADD: return x + y;
    case OP_SUBTRACT: return x - y;
    case OP_MULTIPLY: return x * y;
    case OP_DIVIDE: return x / y;
    case OP_REMAINDER: return fmod(x, y);
    case OP_MAXIMUM:
    case OP_MINIMUM:
        if (isnan(x) || isnan(y) || (x == y && !signbit(x) != !signbit(y)))
            return NAN;
        return (x < y) == (op == OP_MINIMUM) ? x : y;
    case OP_FLOOR: return floor(x);
    case OP_CEIL: return ceil(x);
    case OP_TRUNC: return trunc(x);
    case OP_RINT: return rint(x);
    case OP_COPYSIGN: return copysign(x, y);
    case OP_SQRT: return sqrt(x);
    default: return NAN;
    }
}

static uint64_t divide_integers(Op op, bool is_signed, uint64_t x, uint64_t y)
{
    if (y == 0)
        return 0;
    if (!is_signed)
        return op == OP_DIVIDE ? x / y : x % y;
    if (y == UINT64_MAX)
        return op == OP_DIVIDE ? -x : 0;
    return (uint64_t)(op == OP_DIVIDE ? (int64_t)x / (int64_t)y : (int64_t)x % (int64_t)y);
}

static uint64_t compute_integer(Op op, DType dtype, uint64_t x, uint64_t y)
{
    bool is_signed = dtype_is_signed(dtype), less = is_signed ? (int64_t)x < (int64_t)y : x < y;
    bool shifts_out = y >= 8 * (uint64_t)dtype_bytes(dtype);
    uint64_t sign = is_signed && (int64_t)x < 0 ? UINT64_MAX : 0;
    switch (op) {
    case OP_NEGATE: return -x;
    case OP_ABSOLUTE: return sign ? -x : x;
    case OP_ADD: return x + y;
    case OP_SUBTRACT: return x - y;
    case OP_MULTIPLY: return x * y;
    case OP_DIVIDE:
    case OP_REMAINDER: return divide_integers(op, is_signed, x, y);
    case OP_MAXIMUM: return less ? y : x;
    case OP_MINIMUM: return less ? x : y;
    case OP_NOT: return dtype == DTYPE_BOOL ? !x : ~x;
    case OP_AND: return x & y;
    case OP_OR: return x | y;
    case OP_XOR: return x ^ y;
    case OP_SHIFT_LEFT: return shifts_out ? 0 : x << y;
    case OP_SHIFT_RIGHT: return shifts_out ? sign : ((x ^ sign) >> y) ^ sign;
    default: return compare(op, less, x == y);
    }
}

bool op_evaluate(Op op, DType from, DType to, Scalar x, Scalar y, Scalar *result)
{
    if (op == OP_CAST) {
        *result = scalar_cast(x, from, to);
        return true;
    }
    if (op == OP_BITCAST)
        *result = scalar_from_bits(scalar_to_bits(x, from), to);
    else if (!dtype_is_float(from))
        *result = scalar_from_bits(compute_integer(op, from, (uint64_t)x.integer, (uint64_t)y.integer), to);
    else if (op_table[op].properties & COMPARES)
        result->integer = compare(op, x.real < y.real, x.real == y.real);
    else
        *result = scalar_cast((Scalar){.real = compute_real(op, x.real, y.real)}, DTYPE_F64, to);
    return !(dtype_is_float(to) && isnan(result->real));
}

bool op_is_neutral(Op op, DType dtype, Scalar y)
{
    switch (op) {
    case OP_ADD: return y.integer == (dtype_is_float(dtype) ? (Scalar){.real = -0.0} : (Scalar){0}).integer;
    case OP_DIVIDE: return y.integer == op_identity(OP_MULTIPLY, dtype).integer;
    case OP_SUBTRACT:
    case OP_XOR:
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT: return y.integer == 0;
    default: return (op_table[op].properties & COMBINES) && y.integer == op_identity(op, dtype).integer;
    }
}
