/* Elementwise operations in LLVM IR. No instruction has fast-math flags, so nothing is contracted or reordered. */
#include <math.h>
#include <string.h>

#include "codegen/llvm/emitter.h"

enum { FOR_UNSIGNED, FOR_SIGNED, FOR_REAL };

static const int opcodes[OP_COUNT][3] = {
    [OP_ADD] = {LLVMAdd, LLVMAdd, LLVMFAdd},
    [OP_SUBTRACT] = {LLVMSub, LLVMSub, LLVMFSub},
    [OP_MULTIPLY] = {LLVMMul, LLVMMul, LLVMFMul},
    [OP_DIVIDE] = {LLVMUDiv, LLVMSDiv, LLVMFDiv},
    [OP_REMAINDER] = {LLVMURem, LLVMSRem},
    [OP_AND] = {LLVMAnd, LLVMAnd},
    [OP_OR] = {LLVMOr, LLVMOr},
    [OP_XOR] = {LLVMXor, LLVMXor},
    [OP_SHIFT_LEFT] = {LLVMShl, LLVMShl},
    [OP_SHIFT_RIGHT] = {LLVMLShr, LLVMAShr},
};

static const int predicates[OP_COUNT][3] = {
    [OP_EQUAL] = {LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ},
    [OP_NOT_EQUAL] = {LLVMIntNE, LLVMIntNE, LLVMRealUNE},
    [OP_LESS] = {LLVMIntULT, LLVMIntSLT, LLVMRealOLT},
    [OP_LESS_EQUAL] = {LLVMIntULE, LLVMIntSLE, LLVMRealOLE},
};

static const char *const intrinsics[OP_COUNT][3] = {
    [OP_MAXIMUM] = {"llvm.umax", "llvm.smax", "llvm.maximum"},
    [OP_MINIMUM] = {"llvm.umin", "llvm.smin", "llvm.minimum"},
    [OP_ABSOLUTE] = {[FOR_REAL] = "llvm.fabs"},
    [OP_MULTIPLY_ADD] = {[FOR_REAL] = "llvm.fma"},
    [OP_FLOOR] = {[FOR_REAL] = "llvm.floor"},
    [OP_CEIL] = {[FOR_REAL] = "llvm.ceil"},
    [OP_TRUNC] = {[FOR_REAL] = "llvm.trunc"},
    [OP_RINT] = {[FOR_REAL] = "llvm.roundeven"},
    [OP_COPYSIGN] = {[FOR_REAL] = "llvm.copysign"},
    [OP_SQRT] = {[FOR_REAL] = "llvm.sqrt"},
};

static int family(DType dtype)
{
    return dtype_is_float(dtype) ? FOR_REAL : dtype_is_signed(dtype) ? FOR_SIGNED : FOR_UNSIGNED;
}

static LLVMTypeRef half_type(const Emitter *emitter, KirValue value)
{
    LLVMContextRef context = emitter->context;
    return with_lanes(value->dtype == DTYPE_F16 ? LLVMHalfTypeInContext(context) : LLVMBFloatTypeInContext(context),
                      value->lanes);
}

static LLVMValueRef emit_cast(const Emitter *emitter, KirValue value, LLVMValueRef a)
{
    LLVMBuilderRef builder = emitter->builder;
    DType from = value->operands[0]->dtype, to = value->dtype;
    LLVMTypeRef type = emitted_type(emitter, value);
    if (dtype_is_half(from))
        return LLVMBuildFPExt(builder, LLVMBuildBitCast(builder, a, half_type(emitter, value->operands[0]), ""), type,
                              "");
    if (dtype_is_half(to))
        return LLVMBuildBitCast(builder, LLVMBuildFPTrunc(builder, a, half_type(emitter, value), ""), type, "");
    if (dtype_is_float(from))
        return dtype_is_float(to) ? LLVMBuildFPCast(builder, a, type, "") : LLVMBuildFPToSI(builder, a, type, "");
    if (dtype_is_float(to))
        return LLVMBuildCast(builder, dtype_is_signed(from) ? LLVMSIToFP : LLVMUIToFP, a, type, "");
    return LLVMBuildIntCast2(builder, a, type, dtype_is_signed(from), "");
}

static bool has_nan_extremes(const Emitter *emitter, DType dtype)
{
    return dtype_bytes(dtype) <= emitter->source->target->nan_maximum_bytes;
}

/* llvm.maximum also orders the zeros, which takes x86 seven instructions. Its own maximum gives the second operand
 * when either is NaN, which is all that a constant bound needs. */
static LLVMValueRef emit_extreme_by_selects(const Emitter *emitter, KirValue value, LLVMValueRef a, LLVMValueRef b)
{
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef b_wins = LLVMBuildFCmp(builder, value->op == OP_MAXIMUM ? LLVMRealOGT : LLVMRealOLT, b, a, "");
    LLVMValueRef result = LLVMBuildSelect(builder, b_wins, b, a, "");
    KirValue second = value->operands[1];
    if (second->kind == KIR_CONSTANT && !isnan(kir_constant_value(second).real))
        return result;
    return LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealUNO, b, b, ""), b, result, "");
}

static LLVMValueRef emit_operation(const Emitter *emitter, KirValue value, LLVMValueRef *operands)
{
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef a = operands[0], b = operands[1];
    LLVMTypeRef type = emitted_type(emitter, value);
    Op op = value->op;
    int column = family(value->operands[0]->dtype);
    bool real = column == FOR_REAL;
    switch (op) {
    case OP_CAST: return emit_cast(emitter, value, a);
    case OP_BITCAST: return LLVMBuildBitCast(builder, a, type, "");
    case OP_SELECT: return LLVMBuildSelect(builder, a, b, operands[2], "");
    case OP_NEGATE: return real ? LLVMBuildFNeg(builder, a, "") : LLVMBuildNeg(builder, a, "");
    case OP_NOT: return LLVMBuildNot(builder, a, "");
    default: break;
    }
    if (op == OP_ABSOLUTE && !real)
        return emit_intrinsic(emitter, "llvm.abs", TYPES(type),
                              ARGUMENTS(a, LLVMConstNull(LLVMInt1TypeInContext(emitter->context))));
    if (op == OP_MULTIPLY_ADD && !emitter->source->target->fuses_multiply_add)
        return LLVMBuildFAdd(builder, LLVMBuildFMul(builder, a, b, ""), operands[2], "");
    if ((op == OP_MAXIMUM || op == OP_MINIMUM) && real && !has_nan_extremes(emitter, value->dtype))
        return emit_extreme_by_selects(emitter, value, a, b);
    if (op_table[op].properties & COMPARES)
        return real ? LLVMBuildFCmp(builder, (LLVMRealPredicate)predicates[op][column], a, b, "")
                    : LLVMBuildICmp(builder, (LLVMIntPredicate)predicates[op][column], a, b, "");
    if (opcodes[op][column])
        return LLVMBuildBinOp(builder, (LLVMOpcode)opcodes[op][column], a, b, "");
    REQUIRE(intrinsics[op][column]);
    return emit_intrinsic(emitter, intrinsics[op][column], TYPES(type), operands, value->count);
}

static LLVMValueRef emit_library_call(const Emitter *emitter, KirValue value, LLVMValueRef *operands)
{
    const char *name = arena_format(
        emitter->arena, "%s%s%s", emitter->rules->library ? emitter->rules->library->prefix : "",
        value->op == OP_REMAINDER ? "fmod" : op_table[value->op].text, value->dtype == DTYPE_F32 ? "f" : "");
    LLVMTypeRef real = emitted_type(emitter, value);
    LLVMTypeRef type = LLVMFunctionType(real, TYPES(real, real), (unsigned)value->count, false);
    LLVMValueRef callee = LLVMGetNamedFunction(emitter->module, name);
    if (!callee)
        callee = LLVMAddFunction(emitter->module, name, type);
    return LLVMBuildCall2(emitter->builder, type, callee, operands, (unsigned)value->count, "");
}

static LLVMValueRef emit_multiply_high(const Emitter *emitter, KirValue value, LLVMValueRef a, LLVMValueRef b)
{
    LLVMBuilderRef builder = emitter->builder;
    unsigned bits = 8 * (unsigned)dtype_bytes(value->dtype);
    if (emitter->rules->multiply_high && value->lanes == 1 && bits >= 32)
        return emitter->rules->multiply_high(emitter, a, b, bits);
    LLVMTypeRef element = LLVMIntTypeInContext(emitter->context, 2 * bits), wide = with_lanes(element, value->lanes);
    LLVMValueRef wide_a = LLVMBuildZExt(builder, a, wide, ""), wide_b = LLVMBuildZExt(builder, b, wide, "");
    LLVMValueRef count = emit_splat(emitter, LLVMConstInt(element, bits, false), value->lanes);
    LLVMValueRef high = LLVMBuildLShr(builder, LLVMBuildMul(builder, wide_a, wide_b, ""), count, "");
    return LLVMBuildTrunc(builder, high, LLVMTypeOf(a), "");
}

static LLVMValueRef emit_lane_test(const Emitter *emitter, KirValue value, LLVMValueRef mask)
{
    LLVMTypeRef type = LLVMIntTypeInContext(emitter->context, (unsigned)value->operands[0]->lanes);
    LLVMValueRef bits = LLVMBuildBitCast(emitter->builder, mask, type, "");
    if (value->op == OP_ADD) {
        bits = LLVMBuildZExtOrBitCast(emitter->builder, bits, emitted_type(emitter, value), "");
        return emit_intrinsic(emitter, "llvm.ctpop", TYPES(LLVMTypeOf(bits)), ARGUMENTS(bits));
    }
    return value->op == OP_OR ? LLVMBuildIsNotNull(emitter->builder, bits, "")
                              : LLVMBuildICmp(emitter->builder, LLVMIntEQ, bits, LLVMConstAllOnes(type), "");
}

LLVMValueRef emit_arithmetic(const Emitter *emitter, KirValue value)
{
    LLVMValueRef operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = emitted_operand(emitter, value, i);
    switch (value->kind) {
    case KIR_LIBRARY: return emit_library_call(emitter, value, operands);
    case KIR_MULTIPLY_HIGH: return emit_multiply_high(emitter, value, operands[0], operands[1]);
    case KIR_TEST_LANES: return emit_lane_test(emitter, value, operands[0]);
    default: return emit_operation(emitter, value, operands);
    }
}
