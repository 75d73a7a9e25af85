/* Addresses, loads and stores in LLVM IR. */
#include <string.h>

#include "codegen/llvm/emitter.h"

static LLVMValueRef emit_address(const Emitter *emitter, KirValue value)
{
    DType element = value->operands[0]->dtype == DTYPE_BOOL ? DTYPE_U8 : value->operands[0]->dtype;
    LLVMValueRef offset = emitted_operand(emitter, value, 1);
    if (emitter->rules->freezes_offsets && !LLVMIsConstant(offset))
        offset = LLVMBuildFreeze(emitter->builder, offset, "");
    return LLVMBuildGEP2(emitter->builder, emitted_scalar_type(emitter, element), emitted_operand(emitter, value, 0),
                         &offset, 1, "");
}

/* The masked intrinsics take their alignment as an attribute of the pointer. */
static LLVMValueRef align_argument(const Emitter *emitter, LLVMValueRef call, unsigned position, int64_t alignment)
{
    unsigned kind = LLVMGetEnumAttributeKindForName("align", strlen("align"));
    LLVMAddCallSiteAttribute(call, position + 1, LLVMCreateEnumAttribute(emitter->context, kind, (uint64_t)alignment));
    return call;
}

/* The vector's first lanes, followed by zeros if it has too few. */
static LLVMValueRef resized(const Emitter *emitter, LLVMValueRef vector, int lanes)
{
    int own = (int)LLVMGetVectorSize(LLVMTypeOf(vector));
    if (own == lanes)
        return vector;
    LLVMValueRef order[KIR_MAXIMUM_LANES];
    for (int k = 0; k < lanes; k++)
        order[k] = emit_i32(emitter, k < own ? k : own);
    return LLVMBuildShuffleVector(emitter->builder, vector, LLVMConstNull(LLVMTypeOf(vector)),
                                  LLVMConstVector(order, (unsigned)lanes), "");
}

/* Masked accesses get a power of two of lanes. When LLVM's x86 back end widens one itself, it can switch on a lane
 * that was off. */
static LLVMValueRef filled_out(const Emitter *emitter, LLVMValueRef vector)
{
    int lanes = 1;
    while (lanes < (int)LLVMGetVectorSize(LLVMTypeOf(vector)))
        lanes *= 2;
    return resized(emitter, vector, lanes);
}

static LLVMValueRef plain_load(const Emitter *emitter, KirValue value, LLVMValueRef pointer)
{
    LLVMValueRef load = LLVMBuildLoad2(emitter->builder, emitted_type(emitter, value), pointer, "");
    LLVMSetAlignment(load, (unsigned)value->immediate);
    if (value->operands[0]->space == SPACE_READ_ONLY) {
        unsigned kind = LLVMGetMDKindIDInContext(emitter->context, "invariant.load", strlen("invariant.load"));
        LLVMSetMetadata(load, kind,
                        LLVMMetadataAsValue(emitter->context, LLVMMDNodeInContext2(emitter->context, NULL, 0)));
    }
    return load;
}

/* Continues in a block that runs only where the condition holds, and gives the block that follows it. */
static LLVMBasicBlockRef begin_guarded(const Emitter *emitter, LLVMValueRef condition)
{
    LLVMBasicBlockRef guarded = append_block(emitter), after = append_block(emitter);
    LLVMBuildCondBr(emitter->builder, condition, guarded, after);
    LLVMPositionBuilderAtEnd(emitter->builder, guarded);
    return after;
}

static void end_guarded(const Emitter *emitter, LLVMBasicBlockRef after)
{
    LLVMBuildBr(emitter->builder, after);
    LLVMPositionBuilderAtEnd(emitter->builder, after);
}

/* LLVM may fold a later select into a load's mask. A load with no lanes maps no page, and on one that is not mapped it
 * takes hundreds of cycles, every time. */
static void touch_on_entry(const Emitter *emitter, LLVMValueRef memory)
{
    LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(LLVMGetInsertBlock(emitter->builder)));
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(emitter->context);
    LLVMPositionBuilder(builder, entry, LLVMGetFirstInstruction(entry));
    LLVMSetVolatile(LLVMBuildLoad2(builder, LLVMInt8TypeInContext(emitter->context), memory, ""), true);
    LLVMDisposeBuilder(builder);
}

static LLVMValueRef zero_memory(Emitter *emitter)
{
    enum { BYTES = KIR_MAXIMUM_LANES * sizeof(double) };
    if (!emitter->zeros) {
        LLVMTypeRef type = LLVMArrayType2(LLVMInt8TypeInContext(emitter->context), BYTES);
        emitter->zeros = LLVMAddGlobal(emitter->module, type, "zeros");
        LLVMSetLinkage(emitter->zeros, LLVMInternalLinkage);
        LLVMSetInitializer(emitter->zeros, LLVMConstNull(type));
        LLVMSetAlignment(emitter->zeros, BYTES);
        touch_on_entry(emitter, emitter->zeros);
    }
    return emitter->zeros;
}

/* `count` lanes from `first` on, of the two vectors laid end to end. */
static LLVMValueRef lane_range(const Emitter *emitter, LLVMValueRef low, LLVMValueRef high, int first, int count)
{
    LLVMValueRef order[KIR_MAXIMUM_LANES];
    for (int k = 0; k < count; k++)
        order[k] = emit_i32(emitter, first + k);
    return LLVMBuildShuffleVector(emitter->builder, low, high, LLVMConstVector(order, (unsigned)count), "");
}

/* The same mask, in the register form that AVX2 loads with, and hidden from the back end by an empty instruction. */
static LLVMValueRef opaque_mask(const Emitter *emitter, LLVMValueRef mask, int lanes, int bytes)
{
    LLVMTypeRef type = with_lanes(LLVMIntTypeInContext(emitter->context, 8 * (unsigned)bytes), lanes);
    LLVMTypeRef signature = LLVMFunctionType(type, &type, 1, false);
    LLVMValueRef nothing =
        LLVMGetInlineAsm(signature, "", 0, "=x,0", strlen("=x,0"), false, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef wide = LLVMBuildSExt(emitter->builder, mask, type, "");
    wide = LLVMBuildCall2(emitter->builder, signature, nothing, &wide, 1, "");
    return LLVMBuildICmp(emitter->builder, LLVMIntSLT, wide, LLVMConstNull(type), "");
}

/* When LLVM 22 finds late that an AVX2 register's lanes are all off, it loads them unmasked or aborts. So there a load
 * is made one register at a time, with a mask that it cannot see into. */
static LLVMValueRef masked_load(const Emitter *emitter, KirValue value, LLVMValueRef pointer, LLVMValueRef mask,
                                int64_t alignment)
{
    enum { SSE_BYTES = 16, AVX2_BYTES = 32 };
    LLVMTypeRef element = LLVMGetElementType(emitted_type(emitter, value));
    int lanes = (int)LLVMGetVectorSize(LLVMTypeOf(mask)), half = lanes / 2, bytes = dtype_bytes(value->dtype);
    bool at_risk = emitter->source->target->vector_bytes == AVX2_BYTES && bytes >= 4 && !LLVMIsConstant(mask);
    if (at_risk && lanes * bytes < SSE_BYTES)
        return masked_load(emitter, value, pointer, resized(emitter, mask, SSE_BYTES / bytes), alignment);
    if (!at_risk || lanes * bytes <= AVX2_BYTES) {
        LLVMValueRef zero = LLVMConstNull(with_lanes(element, lanes));
        mask = at_risk ? opaque_mask(emitter, mask, lanes, bytes) : mask;
        LLVMValueRef call = emit_intrinsic(emitter, "llvm.masked.load", TYPES(LLVMTypeOf(zero), LLVMTypeOf(pointer)),
                                           ARGUMENTS(pointer, mask, zero));
        return align_argument(emitter, call, 0, alignment);
    }
    LLVMValueRef low = masked_load(emitter, value, pointer, lane_range(emitter, mask, mask, 0, half), alignment);
    LLVMValueRef offset = emit_i32(emitter, half);
    pointer = LLVMBuildGEP2(emitter->builder, element, pointer, &offset, 1, "");
    int64_t distance = (int64_t)half * bytes;
    LLVMValueRef high = masked_load(emitter, value, pointer, lane_range(emitter, mask, mask, half, half),
                                    alignment < distance ? alignment : distance);
    return lane_range(emitter, low, high, 0, lanes);
}

static LLVMValueRef emit_load(Emitter *emitter, KirValue value)
{
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef pointer = emitted_operand(emitter, value, 0), mask = emitted_operand(emitter, value, 1);
    LLVMTypeRef type = emitted_type(emitter, value);
    LLVMValueRef zero = LLVMConstNull(type);
    if (!mask)
        return plain_load(emitter, value, pointer);
    if (value->operands[1]->lanes > 1)
        return resized(emitter, masked_load(emitter, value, pointer, filled_out(emitter, mask), value->immediate),
                       value->lanes);
    /* Choosing between two addresses needs no branch. */
    if (!emitter->rules->has_predicates && value->immediate <= 64)
        return plain_load(emitter, value, LLVMBuildSelect(builder, mask, pointer, zero_memory(emitter), ""));
    LLVMBasicBlockRef skipping = LLVMGetInsertBlock(builder), after = begin_guarded(emitter, mask);
    LLVMBasicBlockRef loading = LLVMGetInsertBlock(builder);
    LLVMValueRef loaded = plain_load(emitter, value, pointer);
    end_guarded(emitter, after);
    LLVMValueRef result = LLVMBuildPhi(builder, type, "");
    LLVMAddIncoming(result, (LLVMValueRef[]){zero, loaded}, (LLVMBasicBlockRef[]){skipping, loading}, 2);
    return result;
}

/* As a vector, LLVM 22 for AArch64 stores the wrong ones when they were truncated from 64 bits. */
static void store_three_bytes(const Emitter *emitter, LLVMValueRef bytes, LLVMValueRef pointer)
{
    for (int lane = 0; lane < 3; lane++) {
        LLVMValueRef index = emit_i32(emitter, lane),
                     byte = LLVMBuildExtractElement(emitter->builder, bytes, index, "");
        LLVMBuildStore(emitter->builder, byte,
                       LLVMBuildGEP2(emitter->builder, LLVMTypeOf(byte), pointer, &index, 1, ""));
    }
}

static void emit_store(const Emitter *emitter, KirValue store)
{
    LLVMValueRef pointer = emitted_operand(emitter, store, 0), value = emitted_operand(emitter, store, 1);
    LLVMValueRef mask = emitted_operand(emitter, store, 2);
    if (mask && store->operands[2]->lanes > 1) {
        mask = filled_out(emitter, mask);
        value = filled_out(emitter, value);
        LLVMValueRef call = emit_intrinsic(emitter, "llvm.masked.store", TYPES(LLVMTypeOf(value), LLVMTypeOf(pointer)),
                                           ARGUMENTS(value, pointer, mask));
        align_argument(emitter, call, 1, store->immediate);
        return;
    }
    LLVMBasicBlockRef after = mask ? begin_guarded(emitter, mask) : NULL;
    if (store->operands[1]->lanes == 3 && dtype_bytes(store->operands[1]->dtype) == 1)
        store_three_bytes(emitter, value, pointer);
    else
        LLVMSetAlignment(LLVMBuildStore(emitter->builder, value, pointer), (unsigned)store->immediate);
    if (after)
        end_guarded(emitter, after);
}

static LLVMValueRef mask_for_each_lane(const Emitter *emitter, KirValue access, int position)
{
    int lanes = access->operands[1]->lanes;
    if (position == access->count)
        return LLVMConstAllOnes(with_lanes(LLVMInt1TypeInContext(emitter->context), lanes));
    LLVMValueRef mask = emitted_operand(emitter, access, position);
    return access->operands[position]->lanes == 1 ? emit_splat(emitter, mask, lanes) : mask;
}

static LLVMValueRef emit_gather(const Emitter *emitter, KirValue value)
{
    LLVMValueRef zero = filled_out(emitter, LLVMConstNull(emitted_type(emitter, value)));
    LLVMValueRef places = filled_out(emitter, emit_address(emitter, value));
    LLVMValueRef mask = filled_out(emitter, mask_for_each_lane(emitter, value, 2));
    LLVMValueRef call = emit_intrinsic(emitter, "llvm.masked.gather", TYPES(LLVMTypeOf(zero), LLVMTypeOf(places)),
                                       ARGUMENTS(places, mask, zero));
    return resized(emitter, align_argument(emitter, call, 0, dtype_bytes(value->dtype)), value->lanes);
}

static void emit_scatter(const Emitter *emitter, KirValue scatter)
{
    LLVMValueRef places = filled_out(emitter, emit_address(emitter, scatter));
    LLVMValueRef mask = filled_out(emitter, mask_for_each_lane(emitter, scatter, 3));
    LLVMValueRef value = filled_out(emitter, emitted_operand(emitter, scatter, 2));
    LLVMValueRef call = emit_intrinsic(emitter, "llvm.masked.scatter", TYPES(LLVMTypeOf(value), LLVMTypeOf(places)),
                                       ARGUMENTS(value, places, mask));
    align_argument(emitter, call, 1, dtype_bytes(scatter->operands[0]->dtype));
}

static void emit_prefetch(const Emitter *emitter, KirValue prefetch)
{
    enum { FOR_READING = 0, DATA_CACHE = 1 };
    LLVMValueRef pointer = emitted_operand(emitter, prefetch, 0);
    emit_intrinsic(emitter, "llvm.prefetch", TYPES(LLVMTypeOf(pointer)),
                   ARGUMENTS(pointer, emit_i32(emitter, FOR_READING), emit_i32(emitter, prefetch->immediate),
                             emit_i32(emitter, DATA_CACHE)));
}

static LLVMAtomicRMWBinOp atomic_operation(Op op, DType dtype)
{
    bool is_signed = dtype_is_signed(dtype);
    switch (op) {
    case OP_ADD: return dtype_is_float(dtype) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd;
    case OP_MAXIMUM: return is_signed ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpUMax;
    case OP_MINIMUM: return is_signed ? LLVMAtomicRMWBinOpMin : LLVMAtomicRMWBinOpUMin;
    case OP_AND: return LLVMAtomicRMWBinOpAnd;
    case OP_XOR: return LLVMAtomicRMWBinOpXor;
    default: return LLVMAtomicRMWBinOpOr;
    }
}

static LLVMValueRef emit_atomic(const Emitter *emitter, KirValue value)
{
    LLVMValueRef pointer = emitted_operand(emitter, value, 0);
    if (value->op != OP_NONE)
        return LLVMBuildAtomicRMW(emitter->builder, atomic_operation(value->op, value->dtype), pointer,
                                  emitted_operand(emitter, value, 1), LLVMAtomicOrderingMonotonic, false);
    LLVMValueRef load = plain_load(emitter, value, pointer);
    LLVMSetOrdering(load, LLVMAtomicOrderingMonotonic);
    return load;
}

LLVMValueRef emit_memory(Emitter *emitter, KirValue value)
{
    switch (value->kind) {
    case KIR_OFFSET: return emit_address(emitter, value);
    case KIR_LOAD: return emit_load(emitter, value);
    case KIR_GATHER: return emit_gather(emitter, value);
    case KIR_STORE: emit_store(emitter, value); return NULL;
    case KIR_SCATTER: emit_scatter(emitter, value); return NULL;
    case KIR_PREFETCH: emit_prefetch(emitter, value); return NULL;
    default: return emit_atomic(emitter, value);
    }
}
