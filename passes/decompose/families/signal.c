/* The windows and the frequency tables of signal processing. */
#include "passes/decompose/algorithms/special.h"

enum { HANN, HAMMING, BLACKMAN, BARTLETT, KAISER };

/* I0(beta sqrt(1 - x^2)) / I0(beta) over [-1, 1], from the scaled function, which a large beta does not overflow. */
static Value kaiser_height(Builder *b, Value place, Value beta)
{
    Value circle = ir_unary(b, OP_SQRT, ir_multiply(b, place, real_minus(b, 1, place)));
    Value x = ir_multiply(b, beta, multiply_real(b, circle, 2)), peak = bessel_i(b, beta, 0, true);
    Value ratio = ir_divide(b, bessel_i(b, x, 0, true), peak);
    return ir_multiply(b, ratio, exponential(b, ir_subtract(b, x, beta)));
}

/* `place` runs from 0 to 1 over the window. */
static Value window_height(const Call *call, Value place)
{
    Builder *b = call->b;
    if (call->variant == KAISER)
        return kaiser_height(b, place, absolute(b, arg_as(call, "beta", place->dtype)));
    if (call->variant == BARTLETT) {
        Value rising = multiply_real(b, place, 2);
        return ir_binary(b, OP_MINIMUM, rising, add_real(b, negated(b, rising), 2));
    }
    Value wave = ir_unary(b, OP_COS, multiply_real(b, place, 2 * M_PI));
    if (call->variant == BLACKMAN) {
        Value overtone = multiply_real(b, ir_unary(b, OP_COS, multiply_real(b, place, 4 * M_PI)), 0.08);
        return add_real(b, ir_subtract(b, overtone, multiply_real(b, wave, 0.5)), 0.42);
    }
    wave = ir_multiply(b, wave, arg_or(call, "beta", place->dtype, 0.5));
    return ir_subtract(b, arg_or(call, "alpha", place->dtype, 0.5), wave);
}

static Datum signal_window(Builder *b, const Call *call)
{
    DType dtype = arg_dtype(call, "dtype", default_float(b)), wide = dtype_widened(dtype);
    require_float(b, dtype);
    Sym length = arg_size(call, "window_length");
    Value place = ir_cast(b, counting(b, length), wide);
    place = ir_divide(b, place, ir_symbolic(b, wide, sym_add_int(length, arg_bool(call, "periodic") ? 0 : -1)));
    Value height = window_height(call, place), alone = ir_symbolic(b, DTYPE_BOOL, sym_equal(length, ir_size(b, 1)));
    return fresh(b, ir_cast(b, ir_select(b, alone, ir_real(b, wide, 1), height), dtype));
}

enum { BOTH_SIGNS, NONNEGATIVE };

static Datum frequencies(Builder *b, const Call *call)
{
    DType dtype = arg_dtype(call, "dtype", default_float(b));
    require_float(b, dtype);
    Sym n = arg_size(call, "n"), half = sym_divide_int(n, 2);
    Sym length = call->variant == NONNEGATIVE ? sym_add_int(half, 1) : n, index = sym_index(0, length);
    if (call->variant == BOTH_SIGNS)
        index = sym_subtract(sym_modulo(sym_add(index, half), n), half);
    Value d = arg_as(call, "d", DTYPE_F64), step = reciprocal(b, ir_multiply(b, ir_symbolic(b, DTYPE_F64, n), d));
    Value cycles = ir_widen(b, ir_cast(b, ir_index(b, DTYPE_I64, ir_shape(b, &length, 1), index), dtype));
    return fresh(b, ir_cast(b, ir_multiply(b, cycles, ir_cast(b, step, cycles->dtype)), dtype));
}

#define WINDOW "(int window_length, bool periodic=True, "
#define OPTIONS "*, " TENSOR_OPTIONS ")"

const AtenRow signal_rows[] = {
    {"hann_window.default|periodic" WINDOW OPTIONS, signal_window, HANN},
    {"hamming_window.default|periodic|periodic_alpha|periodic_alpha_beta" WINDOW
     "float alpha=0.54, float beta=0.46, " OPTIONS,
     signal_window, HAMMING},
    {"blackman_window.default|periodic" WINDOW OPTIONS, signal_window, BLACKMAN},
    {"bartlett_window.default|periodic" WINDOW OPTIONS, signal_window, BARTLETT},
    {"kaiser_window.default|periodic|beta" WINDOW "float beta=12.0, " OPTIONS, signal_window, KAISER},
    {"fft_fftfreq(int n, float d=1.0, " OPTIONS, frequencies, BOTH_SIGNS},
    {"fft_rfftfreq(int n, float d=1.0, " OPTIONS, frequencies, NONNEGATIVE},
    {0},
};
