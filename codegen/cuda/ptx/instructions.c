/* CUDA's own instructions, as NVVM intrinsics. */
#include "codegen/cuda/ptx/ptx.h"

enum { WHOLE_WARP = -1 };

static LLVMValueRef emit_plain(const Emitter *emitter, const char *name)
{
    return emit_intrinsic(emitter, name, NULL, NULL, 0);
}

static LLVMValueRef emit_special_register(const Emitter *emitter, const char *name, KirValue value)
{
    return emit_plain(emitter,
                      arena_format(emitter->arena, "llvm.nvvm.read.ptx.sreg.%s.%c", name, "xyz"[value->immediate]));
}

static LLVMValueRef vector_from_struct(const Emitter *emitter, LLVMValueRef fields, int count)
{
    if (count == 1)
        return fields;
    LLVMValueRef scalars[4];
    for (int i = 0; i < count; i++)
        scalars[i] = LLVMBuildExtractValue(emitter->builder, fields, (unsigned)i, "");
    return emit_vector(emitter, scalars, count);
}

static LLVMValueRef emit_warp_shuffle(const Emitter *emitter, KirValue value, LLVMValueRef word, LLVMValueRef source)
{
    static const char *const names[] = {
        [WARP_XOR] = "llvm.nvvm.shfl.sync.bfly.i32",
        [WARP_UP] = "llvm.nvvm.shfl.sync.up.i32",
        [WARP_DOWN] = "llvm.nvvm.shfl.sync.down.i32",
        [WARP_INDEX] = "llvm.nvvm.shfl.sync.idx.i32",
    };
    LLVMValueRef last_source = emit_i32(emitter, value->immediate == WARP_UP ? 0 : 31);
    return emit_intrinsic(emitter, names[value->immediate], NULL,
                          ARGUMENTS(emit_i32(emitter, WHOLE_WARP), word, source, last_source));
}

static LLVMValueRef emit_load_matrices(const Emitter *emitter, KirValue value, LLVMValueRef row)
{
    const char *name = arena_format(emitter->arena, "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x%d%s.b16", value->lanes,
                                    value->immediate ? ".trans" : "");
    return vector_from_struct(emitter, emit_intrinsic(emitter, name, TYPES(LLVMTypeOf(row)), &row, 1), value->lanes);
}

/* Only a copy of 16 bytes may bypass the first-level cache. */
static LLVMValueRef emit_copy_async(const Emitter *emitter, KirValue value, LLVMValueRef *operands)
{
    const char *name =
        arena_format(emitter->arena, "llvm.nvvm.cp.async.%s.shared.global.%d%s", value->immediate == 16 ? "cg" : "ca",
                     (int)value->immediate, value->count == 3 ? ".s" : "");
    return emit_intrinsic(emitter, name, NULL, operands, value->count);
}

static const char *mma_form(DType a, DType b)
{
    switch (a) {
    case DTYPE_F16: return "m16n8k16.row.col.f32.f32";
    case DTYPE_BF16: return "m16n8k16.row.col.bf16";
    case DTYPE_I8: return a == b ? "m16n8k32.row.col.s8" : "m16n8k32.row.col.s8.u8";
    case DTYPE_U8: return a == b ? "m16n8k32.row.col.u8" : "m16n8k32.row.col.u8.s8";
    default: return "m16n8k8.row.col.tf32";
    }
}

static LLVMValueRef emit_mma(const Emitter *emitter, KirValue value, LLVMValueRef *operands)
{
    DType dtype = (DType)(value->immediate % DTYPE_COUNT), second = (DType)(value->immediate / DTYPE_COUNT);
    const char *name = arena_format(emitter->arena, "llvm.nvvm.mma.%s", mma_form(dtype, second));
    for (int i = 0; dtype == DTYPE_F16 && i < 6; i++)
        operands[i] =
            LLVMBuildBitCast(emitter->builder, operands[i], with_lanes(LLVMHalfTypeInContext(emitter->context), 2), "");
    return vector_from_struct(emitter, emit_intrinsic(emitter, name, NULL, operands, value->count), 4);
}

static LLVMValueRef emit_on_pairs(const Emitter *emitter, KirValue value, LLVMValueRef a, LLVMValueRef b)
{
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef half =
        (value->immediate == DTYPE_F16 ? LLVMHalfTypeInContext : LLVMBFloatTypeInContext)(emitter->context);
    LLVMOpcode opcode = value->op == OP_ADD ? LLVMFAdd : value->op == OP_SUBTRACT ? LLVMFSub : LLVMFMul;
    LLVMValueRef left = LLVMBuildBitCast(builder, a, with_lanes(half, 2), "");
    LLVMValueRef right = LLVMBuildBitCast(builder, b, with_lanes(half, 2), "");
    return LLVMBuildBitCast(builder, LLVMBuildBinOp(builder, opcode, left, right, ""), LLVMTypeOf(a), "");
}

LLVMValueRef emit_gpu(const Emitter *emitter, KirValue value)
{
    LLVMValueRef operands[10];
    for (int i = 0; i < COUNT_OF(operands); i++)
        operands[i] = emitted_operand(emitter, value, i);
    LLVMTypeRef f32 = LLVMFloatTypeInContext(emitter->context);
    switch (value->kind) {
    case KIR_THREAD_ID: return emit_special_register(emitter, "tid", value);
    case KIR_BLOCK_ID: return emit_special_register(emitter, "ctaid", value);
    case KIR_BLOCK_COUNT: return emit_special_register(emitter, "nctaid", value);
    case KIR_APPROXIMATE_EXP2: return emit_intrinsic(emitter, "llvm.nvvm.ex2.approx.ftz", TYPES(f32), operands, 1);
    case KIR_APPROXIMATE_INVERSE: return emit_intrinsic(emitter, "llvm.nvvm.rcp.approx.ftz.f", NULL, operands, 1);
    case KIR_ROUND_TF32:
        return LLVMBuildBitCast(emitter->builder, emit_intrinsic(emitter, "llvm.nvvm.f2tf32.rna", NULL, operands, 1),
                                f32, "");
    case KIR_PERMUTE_BYTES:
        return emit_intrinsic(emitter, "llvm.nvvm.prmt", NULL,
                              ARGUMENTS(operands[0], operands[1], emit_i32(emitter, value->immediate)));
    case KIR_ON_PAIRS: return emit_on_pairs(emitter, value, operands[0], operands[1]);
    case KIR_BARRIER:
        return emit_intrinsic(emitter, "llvm.nvvm.barrier.cta.sync.aligned.all", NULL, ARGUMENTS(emit_i32(emitter, 0)));
    case KIR_WARP_BARRIER:
        return emit_intrinsic(emitter, "llvm.nvvm.bar.warp.sync", NULL, ARGUMENTS(emit_i32(emitter, WHOLE_WARP)));
    case KIR_FENCE:
        return LLVMBuildFenceSyncScope(emitter->builder, LLVMAtomicOrderingAcquireRelease,
                                       LLVMGetSyncScopeID(emitter->context, "device", sizeof "device" - 1), "");
    case KIR_WARP_SHUFFLE: return emit_warp_shuffle(emitter, value, operands[0], operands[1]);
    case KIR_LOAD_MATRICES: return emit_load_matrices(emitter, value, operands[0]);
    case KIR_COPY_ASYNC: return emit_copy_async(emitter, value, operands);
    case KIR_COMMIT_COPIES: return emit_plain(emitter, "llvm.nvvm.cp.async.commit.group");
    case KIR_WAIT_COPIES:
        return emit_intrinsic(emitter, "llvm.nvvm.cp.async.wait.group", NULL,
                              ARGUMENTS(emit_i32(emitter, value->immediate)));
    case KIR_MMA: return emit_mma(emitter, value, operands);
    default: return emit_hopper(emitter, value);
    }
}
