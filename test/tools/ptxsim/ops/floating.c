/* Floating-point arithmetic in every format and rounding mode, one lane at a time. */
#include <fenv.h>
#include <math.h>

#include "test/tools/ptxsim/machine/machine.h"
#include "test/tools/ptxsim/ops/float_format.h"
#include "test/tools/ptxsim/ptx/parser.h"

typedef enum {
    ADD,
    SUBTRACT,
    MULTIPLY,
    FUSED,
    MULTIPLY_ADD,
    DIVIDE,
    RECIPROCAL,
    ROOT,
    RECIPROCAL_ROOT,
    EXP2,
    LOG2,
    SINE,
    COSINE,
    TANH,
    MINIMUM,
    MAXIMUM,
    NEGATE,
    ABSOLUTE,
    COPY_SIGN,
    TEST,
} Operation;

static const char operation_names[] =
    "add sub mul fma mad div rcp sqrt rsqrt ex2 lg2 sin cos tanh min max neg abs copysign testp";

static double evaluate(Operation operation, double a, double b, double c)
{
    switch (operation) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case RECIPROCAL: return 1 / a;
    case ROOT: return sqrt(a);
    case RECIPROCAL_ROOT: return 1 / sqrt(a);
    case EXP2: return a > 2000 ? INFINITY : exp2(a);
    case LOG2: return log2(a);
    case SINE: return sin(a);
    case COSINE: return cos(a);
    case TANH: return tanh(a);
    default: return fma(a, b, c);
    }
}

static double evaluate_directed(Operation operation, Rounding rounding, const double *values)
{
    /* Volatile accesses keep the arithmetic between the two changes of mode. */
    volatile double a = values[0], b = values[1], c = values[2], result;
    fesetround(rounding == ROUND_ZERO ? FE_TOWARDZERO : rounding == ROUND_DOWN ? FE_DOWNWARD : FE_UPWARD);
    result = evaluate(operation, a, b, c);
    fesetround(FE_TONEAREST);
    return result;
}

/* a + b with a sticky last bit, which a second rounding to a narrow format cannot be misled by. */
static double sum_rounded_to_odd(double a, double b, Rounding rounding)
{
    double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
    if (sum == 0 && rounding == ROUND_DOWN)
        return -(-a - b);
    uint64_t bits = bits_of_double(sum);
    if (!isfinite(sum) || error == 0 || bits & 1)
        return sum;
    return double_from_bits((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

static double exact(const Instruction *instruction, const double *values)
{
    Operation operation = instruction->variant;
    double a = values[0], b = values[1], c = values[2];
    if (element_bits(instruction->type) == 64)
        return instruction->rounding == ROUND_NEAREST ? evaluate(operation, a, b, c)
                                                      : evaluate_directed(operation, instruction->rounding, values);
    /* Narrow products are exact in a double, and a quotient or root has digits to spare. */
    if (operation == ADD || operation == SUBTRACT)
        return sum_rounded_to_odd(a, operation == ADD ? b : -b, instruction->rounding);
    if (operation == FUSED || operation == MULTIPLY_ADD)
        return sum_rounded_to_odd(a * b, c, instruction->rounding);
    return evaluate(operation, a, b, c);
}

/* The largest error that the PTX ISA allows an approximation. */
static double error_bound(Operation operation, const Type *type, double operand, double result)
{
    bool is_single = type->fraction_bits == 23, is_half = type->fraction_bits == 10;
    double size = fabs(result), ulp = fmax(double_from_bits(bits_of_double(size) >> 52 << 52), 0x1p-126) * 0x1p-23;
    switch (operation) {
    case SINE:
    case COSINE: return exp2(fabs(operand) <= 2 * M_PI ? -20.5 : -14.7);
    case LOG2: return 0x1p-22 * (operand > 0.5 && operand < 2 ? 1 : size);
    case TANH: return is_single ? size * 0x1p-11 : is_half ? exp2(-10.987) : 0x1p-8;
    case EXP2: return is_single ? 2 * ulp : size * (is_half ? exp2(-9.9) : 0x1p-7);
    case DIVIDE: return 2 * ulp;
    case RECIPROCAL: return ulp;
    case ROOT: return size * 0x1p-23;
    default: return size * exp2(-22.9);
    }
}

static double nearest(double value, const Type *type)
{
    return float_decode(float_encode(value, type, ROUND_NEAREST), type);
}

/* Errs by up to the bound. The error depends on the operands alone, so that runs repeat;
 * results that the format holds exactly, such as ex2(0), stay exact. */
static double approximate(const Instruction *instruction, const double *values)
{
    Operation operation = instruction->variant;
    const Type *type = instruction->type;
    const uint64_t high_word = 0xffffffff00000000ULL;
    if (element_bits(type) == 64 && instruction->flags & FLAG_FTZ) {
        double result = evaluate(operation, double_from_bits(bits_of_double(values[0]) & high_word), 0, 0);
        return isnan(values[0]) ? values[0] : double_from_bits(bits_of_double(result) & high_word);
    }
    if (operation == DIVIDE && !(instruction->flags & FLAG_WIDE) && fabs(values[1]) > 0x1p126)
        return values[0] * copysign(0, values[1]);
    double result = evaluate(operation, values[0], values[1], 0);
    double rounded = nearest(result, type);
    if (!isfinite(rounded) || rounded == result || rounded == 0)
        return result;
    if (operation == EXP2 && type->fraction_bits == 23)
        result = rounded; /* its bound counts from there */
    double noise = (double)(int64_t)mix_bits(bits_of_double(values[0]) + 3 * bits_of_double(values[1])) * 0x1p-63;
    double bound = error_bound(operation, type, values[0], result), erring = nearest(result + noise * bound, type);
    if (operation == SINE || operation == COSINE || operation == TANH)
        erring = fmax(-1, fmin(1, erring));
    else if (operation != LOG2 && signbit(erring) != signbit(result))
        return result;
    return fabs(erring - result) <= bound ? erring : result;
}

static double extremum(const Instruction *instruction, double a, double b)
{
    if (isnan(a) || isnan(b))
        return instruction->flags & FLAG_NAN ? NAN : isnan(a) ? b : a;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (instruction->variant == MINIMUM) ? a : b;
}

static uint64_t compute_element(const Instruction *instruction, const uint64_t *source)
{
    const Type *type = instruction->type;
    uint64_t sign = 1ULL << (element_bits(type) - 1);
    uint64_t first = instruction->flags & FLAG_FTZ ? float_flush(source[0], type) : source[0];
    switch (instruction->variant) {
    case NEGATE: return first ^ sign;
    case ABSOLUTE: return first & ~sign;
    case COPY_SIGN: return (first & sign) | (source[1] & ~sign);
    default: break;
    }
    double values[3] = {0};
    for (int i = 0; i < instruction->count; i++)
        values[i] = float_operand(instruction, source[i], type);
    if (instruction->variant == MINIMUM || instruction->variant == MAXIMUM) {
        double result = extremum(instruction, values[0], values[1]);
        return float_result(instruction, instruction->count == 3 ? extremum(instruction, result, values[2]) : result);
    }
    bool is_approximate = instruction->flags & FLAG_APPROXIMATE;
    return float_result(instruction, is_approximate ? approximate(instruction, values) : exact(instruction, values));
}

static uint64_t compute(const Instruction *instruction, const uint64_t *source)
{
    if (instruction->type->elements == 1)
        return compute_element(instruction, source);
    int bits = element_bits(instruction->type);
    uint64_t low[3] = {low_bits(source[0], bits), low_bits(source[1], bits), low_bits(source[2], bits)};
    uint64_t high[3] = {source[0] >> bits, source[1] >> bits, source[2] >> bits};
    return compute_element(instruction, low) | compute_element(instruction, high) << bits;
}

static uint64_t test_class(const Instruction *instruction, const uint64_t *source)
{
    double value = float_decode(source[0], instruction->type);
    bool subnormal = float_flush(source[0], instruction->type) != source[0];
    /* PTX counts zeros as normal. */
    bool classes[] = {isfinite(value), isinf(value), !isnan(value), isnan(value), isfinite(value) && !subnormal,
                      subnormal};
    return classes[instruction->variant];
}

static void decode_rounding(Parser *parser, Instruction *instruction, Operation operation)
{
    bool is_narrow = element_bits(instruction->type) == 16;
    if (operation >= DIVIDE) {
        int kind = take_choice(parser, operation == DIVIDE ? "approx full" : "approx");
        instruction->flags |= kind < 0 ? 0 : FLAG_APPROXIMATE | (kind ? FLAG_WIDE : 0);
        if ((is_narrow && operation != EXP2 && operation != TANH) || (kind < 0 && operation > ROOT))
            refuse(parser, "unknown instruction '%s'", instruction->mnemonic);
        if (kind >= 0)
            return;
    }
    const char *modes = is_narrow ? "rn" : "rn rz rm rp";
    int mode = operation >= FUSED ? require_choice(parser, modes) : take_choice(parser, modes);
    instruction->rounding = mode < 0 ? ROUND_NEAREST : (Rounding)mode;
    instruction->flags |= operation < DIVIDE && take(parser, "sat") ? FLAG_SATURATE : 0;
    instruction->flags |= operation == FUSED && is_narrow && take(parser, "relu") ? FLAG_RELU : 0;
}

bool decode_floating(Parser *parser, Instruction *instruction)
{
    int operation = word_index(operation_names, parser->opcode);
    const Type *type = NULL;
    for (int i = 0; operation >= 0 && !type && i < parser->modifier_count; i++)
        type = type_named(parser->modifiers[i]);
    if (!type || type->kind != KIND_FLOAT || !strcmp(type->name, "tf32"))
        return false;
    instruction->type = take_type(parser);
    if (operation == TEST) {
        instruction->variant = (uint8_t)require_choice(parser, "finite infinite number notanumber normal subnormal");
        decode_lanewise(parser, instruction, test_class, type_named("pred"), (const Type *[]){type, NULL});
        return true;
    }
    instruction->variant = (uint8_t)operation;
    instruction->flags |= take(parser, "ftz") ? FLAG_FTZ : 0;
    bool is_extremum = operation == MINIMUM || operation == MAXIMUM;
    if (operation < MINIMUM)
        decode_rounding(parser, instruction, (Operation)operation);
    if (is_extremum && type->bits < 64 && take(parser, "NaN")) {
        require_target(parser, 80);
        instruction->flags |= FLAG_NAN;
    }
    if (type->fraction_bits == 7)
        require_target(parser, operation == FUSED || operation >= MINIMUM ? 80 : 90);
    bool has_third = operation == FUSED || operation == MULTIPLY_ADD;
    if (is_extremum && parser->argument_count == 4) {
        require_target(parser, 100);
        has_third = true;
    }
    bool has_second = operation <= DIVIDE || is_extremum || operation == COPY_SIGN;
    decode_lanewise(parser, instruction, compute, type,
                    (const Type *[]){type, has_second ? type : NULL, has_third ? type : NULL, NULL});
    return true;
}
