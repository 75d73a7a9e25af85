/* Moving values between lanes. */
#include "ir/kir/instruction.h"

KirValue kir_splat(KirValue value, int lanes)
{
    if (value->lanes == lanes)
        return value;
    REQUIRE(value->lanes == 1 && lanes > 1 && value->space == SPACE_NONE);
    KirInstruction form = {KIR_SPLAT, .dtype = value->dtype, .lanes = lanes, KIR_OPERANDS(value)};
    if (value->kind == KIR_CONSTANT)
        form = (KirInstruction){KIR_CONSTANT, .dtype = value->dtype, .lanes = lanes, .immediate = value->immediate};
    return kir_append(value->function, form);
}

KirValue kir_iota(KirFunction *function, DType dtype, int lanes)
{
    if (lanes == 1)
        return kir_integer(function, dtype, 0);
    return kir_append(function, (KirInstruction){KIR_IOTA, .dtype = dtype, .lanes = lanes});
}

KirValue kir_vector(const KirValue *scalars, int count)
{
    REQUIRE(count >= 1);
    KirValue first = scalars[0];
    bool same = true, whole = first->kind == KIR_EXTRACT && first->operands[0]->lanes == count;
    for (int i = 0; i < count; i++) {
        KirValue scalar = scalars[i];
        REQUIRE(scalar->lanes == 1 && scalar->dtype == first->dtype);
        same &= scalar == first;
        whole =
            whole && scalar->kind == KIR_EXTRACT && scalar->immediate == i && scalar->operands[0] == first->operands[0];
    }
    if (same)
        return kir_splat(first, count);
    if (whole)
        return first->operands[0];
    KirInstruction form = {KIR_VECTOR, .dtype = first->dtype, .lanes = count, .count = count, .operands = scalars};
    return kir_append(first->function, form);
}

KirValue kir_extract(KirValue vector, int lane)
{
    if (vector->lanes == 1)
        return vector;
    REQUIRE(lane >= 0 && lane < vector->lanes);
    KirInstruction form = {KIR_EXTRACT, .dtype = vector->dtype, .lanes = 1, .immediate = lane, KIR_OPERANDS(vector)};
    switch (vector->kind) {
    case KIR_SPLAT: return vector->operands[0];
    case KIR_VECTOR: return vector->operands[lane];
    case KIR_IOTA: return kir_integer(vector->function, vector->dtype, lane);
    case KIR_CONSTANT:
        form = (KirInstruction){KIR_CONSTANT, .dtype = vector->dtype, .lanes = 1, .immediate = vector->immediate};
        break;
    default: break;
    }
    return kir_append(vector->function, form);
}

static KirValue shuffle_by_lane(KirValue a, KirValue b, const int *picks, int count)
{
    KirValue scalars[KIR_MAXIMUM_LANES];
    for (int i = 0; i < count; i++)
        scalars[i] = picks[i] < a->lanes ? kir_extract(a, picks[i]) : kir_extract(b, picks[i] - a->lanes);
    return kir_vector(scalars, count);
}

KirValue kir_shuffle(KirValue a, KirValue b, const int *picks, int count)
{
    if (b && a->lanes == 1)
        a = kir_splat(a, b->lanes);
    b = b ? kir_splat(b, a->lanes) : a;
    REQUIRE(a->dtype == b->dtype && count >= 1 && count <= KIR_MAXIMUM_LANES);
    bool identity = count == a->lanes;
    for (int i = 0; i < count; i++) {
        REQUIRE(picks[i] >= 0 && picks[i] < 2 * a->lanes);
        identity &= picks[i] == i;
    }
    if (identity)
        return a;
    bool uniform = a == b && (a->kind == KIR_SPLAT || a->kind == KIR_CONSTANT);
    if (count == 1 || a->lanes == 1 || uniform || !kir_rules(a->function)->has_simd)
        return shuffle_by_lane(a, b, picks, count);
    KirInstruction form = {KIR_SHUFFLE, .dtype = a->dtype, .lanes = count, .picks = picks, KIR_OPERANDS(a, b)};
    return kir_append(a->function, form);
}

KirValue kir_slice(KirValue vector, int first, int count)
{
    if (vector->lanes == 1)
        return kir_splat(vector, count);
    REQUIRE(first + count <= vector->lanes);
    int picks[KIR_MAXIMUM_LANES];
    for (int i = 0; i < count; i++)
        picks[i] = first + i;
    return kir_shuffle(vector, NULL, picks, count);
}

KirValue kir_reduce(Op op, KirValue vector)
{
    REQUIRE(op_table[op].properties & COMBINES);
    int lanes = vector->lanes, half = lanes / 2;
    if (lanes == 1)
        return vector;
    /* A CPU tests a mask in one instruction, which LLVM finds only in this form. */
    if (vector->dtype == DTYPE_BOOL && (op == OP_OR || op == OP_AND) && kir_rules(vector->function)->has_simd &&
        vector->kind != KIR_CONSTANT)
        return kir_append(vector->function, (KirInstruction){KIR_TEST_LANES, op, DTYPE_BOOL, 1, KIR_OPERANDS(vector)});
    KirValue low = kir_slice(vector, 0, half), high = kir_slice(vector, half, half);
    KirValue result = kir_reduce(op, kir_binary(op, low, high));
    return lanes % 2 ? kir_binary(op, result, kir_extract(vector, lanes - 1)) : result;
}

KirValue kir_count_lanes(KirValue mask)
{
    REQUIRE(mask->dtype == DTYPE_BOOL && mask->lanes > 1 && mask->lanes <= 64);
    return kir_append(mask->function, (KirInstruction){KIR_TEST_LANES, OP_ADD, DTYPE_I64, 1, KIR_OPERANDS(mask)});
}

static KirValue dot(KirValue sums, KirValue a, KirValue b, bool are_matrices)
{
    REQUIRE(a->lanes == b->lanes && a->lanes * dtype_bytes(a->dtype) == sums->lanes * dtype_bytes(sums->dtype));
    KirInstruction form = {KIR_DOT, .dtype = sums->dtype, .lanes = sums->lanes, .immediate = are_matrices,
                           KIR_OPERANDS(sums, a, b)};
    return kir_append(sums->function, form);
}

KirValue kir_dot(KirValue sums, KirValue a, KirValue b)
{
    return dot(sums, a, b, false);
}

KirValue kir_dot_matrices(KirValue sums, KirValue a, KirValue b)
{
    return dot(sums, a, b, true);
}
