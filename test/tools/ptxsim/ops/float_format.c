#include "test/tools/ptxsim/ops/float_format.h"

#include <math.h>

/* Unused low bits: tf32 sits at the top of 32. */
static int padding_of(const Type *type)
{
    return element_bits(type) - 1 - type->exponent_bits - type->fraction_bits;
}

static uint64_t infinity_of(const Type *type)
{
    return low_bits(UINT64_MAX, type->exponent_bits) << type->fraction_bits;
}

static uint64_t with_sign(bool negative, uint64_t magnitude, const Type *type)
{
    return magnitude << padding_of(type) | (uint64_t)negative << (element_bits(type) - 1);
}

double float_decode(uint64_t bits, const Type *type)
{
    if (element_bits(type) == 64)
        return double_from_bits(bits);
    if (element_bits(type) == 32)
        return float_from_bits((uint32_t)bits);
    return type->exponent_bits == 8 ? float_from_bfloat((uint32_t)bits) : float_from_half((uint32_t)bits);
}

static bool rounds_up(Rounding rounding, bool negative, uint64_t kept, uint64_t dropped)
{
    const uint64_t half = 1ULL << 63;
    switch (rounding) {
    case ROUND_NEAREST: return dropped > half || (dropped == half && kept & 1);
    case ROUND_AWAY: return dropped >= half;
    case ROUND_ZERO: return false;
    default: return dropped && negative == (rounding == ROUND_DOWN);
    }
}

uint64_t float_round(bool negative, uint64_t magnitude, int exponent, const Type *type, Rounding rounding)
{
    if (!magnitude)
        return with_sign(negative, 0, type);
    int leading_zeros = __builtin_clzll(magnitude);
    int biased = exponent + 63 - leading_zeros + (1 << (type->exponent_bits - 1)) - 1;
    int shift = 63 - type->fraction_bits + (biased < 1 ? 1 - biased : 0);
    magnitude <<= leading_zeros;
    uint64_t kept = shift < 64 ? magnitude >> shift : 0;
    uint64_t dropped = shift <= 64 ? magnitude << (64 - shift) : 1;
    /* The implicit bit of `kept` adds the missing one to the exponent, and a carry out of it adds another. */
    uint64_t result = ((uint64_t)(biased < 1 ? 0 : biased - 1) << type->fraction_bits) + kept +
                      rounds_up(rounding, negative, kept, dropped);
    if (result >= infinity_of(type))
        result = infinity_of(type) - !rounds_up(rounding, negative, 0, UINT64_MAX);
    return with_sign(negative, result, type);
}

uint64_t float_encode(double value, const Type *type, Rounding rounding)
{
    uint64_t bits = bits_of_double(value);
    if (element_bits(type) == 64)
        return bits;
    if (isnan(value))
        return with_sign(false, low_bits(UINT64_MAX, type->exponent_bits + type->fraction_bits), type);
    if (isinf(value))
        return with_sign(value < 0, infinity_of(type), type);
    if (type->fraction_bits == 23 && rounding == ROUND_NEAREST)
        return bits_of_float((float)value);
    int biased = (int)(bits >> 52 & 0x7ff);
    uint64_t magnitude = low_bits(bits, 52) | (uint64_t)(biased > 0) << 52;
    return float_round(bits >> 63, magnitude, (biased ? biased : 1) - 1075, type, rounding);
}

uint64_t float_flush(uint64_t bits, const Type *type)
{
    return bits >> padding_of(type) & infinity_of(type) ? bits : bits & with_sign(true, 0, type);
}

double float_operand(const Instruction *instruction, uint64_t bits, const Type *type)
{
    return float_decode(instruction->flags & FLAG_FTZ ? float_flush(bits, type) : bits, type);
}

uint64_t float_result(const Instruction *instruction, double value)
{
    if (instruction->flags & FLAG_SATURATE)
        value = value > 1 ? 1 : value > 0 ? value : 0;
    if (instruction->flags & FLAG_RELU && value <= 0)
        value = 0;
    uint64_t bits = float_encode(value, instruction->type, instruction->rounding);
    return instruction->flags & FLAG_FTZ ? float_flush(bits, instruction->type) : bits;
}
