/* The arithmetic on sizes that is no polynomial. The compiler and a library both evaluate it here, so they agree.
 * A float is a double, held as its bits in an integer. */
#ifndef FXC_RUNTIME_SIZE_FUNCTIONS_H
#define FXC_RUNTIME_SIZE_FUNCTIONS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    /* Of integers. */
    FUNCTION_INTEGER_POWER,
    FUNCTION_AND,
    FUNCTION_OR,
    FUNCTION_XOR,
    FUNCTION_TO_REAL,
    /* From floats to an integer. */
    FUNCTION_TRUNCATE,
    FUNCTION_FLOOR,
    FUNCTION_CEILING,
    FUNCTION_ROUND,
    FUNCTION_LESS,
    FUNCTION_LESS_EQUAL,
    FUNCTION_EQUAL,
    /* From floats to a float. */
    FUNCTION_ADD,
    FUNCTION_SUBTRACT,
    FUNCTION_MULTIPLY,
    FUNCTION_DIVIDE,
    FUNCTION_FLOOR_DIVIDE,
    FUNCTION_MODULO,
    FUNCTION_POWER,
    FUNCTION_MINIMUM,
    FUNCTION_MAXIMUM,
    FUNCTION_SQRT,
    FUNCTION_LOG2,
    FUNCTION_LOG,
    FUNCTION_EXP,
    FUNCTION_SIN,
    FUNCTION_COS,
    FUNCTION_TAN,
    FUNCTION_ASIN,
    FUNCTION_ACOS,
    FUNCTION_ATAN,
    FUNCTION_SINH,
    FUNCTION_COSH,
    FUNCTION_TANH,
    FUNCTION_COUNT
} SizeFunction;

static inline double real_of_bits(int64_t bits)
{
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

static inline int64_t bits_of_real(double real)
{
    int64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return bits;
}

/* With the divisor's sign, as in Python. */
static inline double floored_remainder(double x, double y)
{
    double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* A rounding or a comparison gives its integer as a double. */
static inline double real_function(SizeFunction function, double x, double y)
{
    switch (function) {
    case FUNCTION_TRUNCATE: return trunc(x);
    case FUNCTION_FLOOR: return floor(x);
    case FUNCTION_CEILING: return ceil(x);
    case FUNCTION_ROUND: return x - remainder(x, 1);
    case FUNCTION_LESS: return x < y;
    case FUNCTION_LESS_EQUAL: return x <= y;
    case FUNCTION_EQUAL: return x == y;
    case FUNCTION_ADD: return x + y;
    case FUNCTION_SUBTRACT: return x - y;
    case FUNCTION_MULTIPLY: return x * y;
    case FUNCTION_DIVIDE: return x / y;
    case FUNCTION_FLOOR_DIVIDE: return floor((x - floored_remainder(x, y)) / y + 0.5);
    case FUNCTION_MODULO: return floored_remainder(x, y);
    case FUNCTION_POWER: return pow(x, y);
    case FUNCTION_MINIMUM: return y < x ? y : x;
    case FUNCTION_MAXIMUM: return y > x ? y : x;
    case FUNCTION_SQRT: return sqrt(x);
    case FUNCTION_LOG2: return log2(x);
    case FUNCTION_LOG: return log(x);
    case FUNCTION_EXP: return exp(x);
    case FUNCTION_SIN: return sin(x);
    case FUNCTION_COS: return cos(x);
    case FUNCTION_TAN: return tan(x);
    case FUNCTION_ASIN: return asin(x);
    case FUNCTION_ACOS: return acos(x);
    case FUNCTION_ATAN: return atan(x);
    case FUNCTION_SINH: return sinh(x);
    case FUNCTION_COSH: return cosh(x);
    default: return tanh(x);
    }
}

/* These two return whether the result is no integer of 64 bits. */

static inline bool power_of_integers(int64_t base, int64_t exponent, int64_t *result)
{
    bool fails = exponent < 0;
    for (*result = 1; exponent > 0 && !fails; exponent >>= 1)
        fails = ((exponent & 1) && __builtin_mul_overflow(*result, base, result)) ||
                (exponent > 1 && __builtin_mul_overflow(base, base, &base));
    *result = fails ? 0 : *result;
    return fails;
}

static inline bool size_function(int32_t function, int64_t a, int64_t b, int64_t *result)
{
    switch (function) {
    case FUNCTION_INTEGER_POWER: return power_of_integers(a, b, result);
    case FUNCTION_AND: *result = a & b; return false;
    case FUNCTION_OR: *result = a | b; return false;
    case FUNCTION_XOR: *result = a ^ b; return false;
    case FUNCTION_TO_REAL: *result = bits_of_real((double)a); return false;
    default: break;
    }
    double real = real_function((SizeFunction)function, real_of_bits(a), real_of_bits(b));
    bool gives_real = function >= FUNCTION_ADD, fits = real >= -0x1p63 && real < 0x1p63;
    *result = gives_real ? bits_of_real(real) : fits ? (int64_t)real : 0;
    return !gives_real && !fits;
}

#endif
