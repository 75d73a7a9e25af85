#include "passes/decompose/algorithms/cubic.h"

Value cubic_near(Builder *b, Value distance, double a)
{
    Value slope = add_real(b, multiply_real(b, distance, a + 2), -(a + 3));
    return add_real(b, ir_multiply(b, ir_multiply(b, slope, distance), distance), 1);
}

Value cubic_far(Builder *b, Value distance, double a)
{
    Value inner = add_real(b, multiply_real(b, distance, a), -5 * a);
    inner = add_real(b, ir_multiply(b, inner, distance), 8 * a);
    return add_real(b, ir_multiply(b, inner, distance), -4 * a);
}
