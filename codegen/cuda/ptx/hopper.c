/* The instructions of sm_90a, as inline PTX: LLVM has no intrinsic for wgmma, and a wait needs its loop kept whole. */
#include "ir/kir/hopper.h"

#include <string.h>

#include "codegen/cuda/ptx/ptx.h"

/* A try takes tens of nanoseconds at the least, so these last for seconds. No phase of a working kernel does, and a
 * trap is better than a GPU that hangs. Unlike a clock, they stand still while the kernel is preempted. */
enum { MOST_TRIES = 1 << 26 };

static const char *constraint_for(KirValue operand)
{
    return operand->dtype == DTYPE_U64                                    ? "l,"
           : operand->dtype == DTYPE_I32 && kir_is_integer(operand, NULL) ? "n,"
                                                                          : "r,";
}

/* `constraints` are those of the results, and of the operands that are tied to them. */
static LLVMValueRef emit_ptx(const Emitter *emitter, KirValue value, const char *ptx, LLVMTypeRef results,
                             Text constraints, int tied)
{
    LLVMValueRef *operands = NEW_ARRAY(emitter->arena, LLVMValueRef, value->count);
    LLVMTypeRef *types = NEW_ARRAY(emitter->arena, LLVMTypeRef, value->count);
    for (int i = 0; i < value->count; i++) {
        operands[i] = emitted_operand(emitter, value, i);
        types[i] = LLVMTypeOf(operands[i]);
        if (i >= tied)
            text_append(&constraints, constraint_for(value->operands[i]));
    }
    text_append(&constraints, "~{memory}");
    LLVMTypeRef signature = LLVMFunctionType(results, types, (unsigned)value->count, false);
    LLVMValueRef code = LLVMGetInlineAsm(signature, ptx, strlen(ptx), constraints.bytes, constraints.length, true,
                                         false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(emitter->builder, signature, code, operands, (unsigned)value->count, "");
    unsigned convergent = LLVMGetEnumAttributeKindForName("convergent", strlen("convergent"));
    LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                             LLVMCreateEnumAttribute(emitter->context, convergent, 0));
    return call;
}

static void append_registers(Text *text, int first, int count)
{
    for (int i = 0; i < count; i++)
        text_format(text, "%s$%d", i ? ", " : "{", first + i);
    text_append(text, "}");
}

static const char *wgmma_type(DType dtype)
{
    switch (dtype) {
    case DTYPE_F32: return "tf32";
    case DTYPE_I8: return "s8";
    case DTYPE_F8_E4M3: return "e4m3";
    case DTYPE_F8_E5M2: return "e5m2";
    default: return dtype_name(dtype);
    }
}

/* `first` numbers its operands. */
static void append_step(Text *text, WgmmaForm form, int first, bool accumulates)
{
    text_format(text, "\twgmma.mma_async.sync.aligned.m%dn%dk%d.%s.%s.%s ", WGMMA_ROWS, form.columns,
                WGMMA_K_BYTES / dtype_bytes(form.a), dtype_is_byte(form.a) ? "s32" : "f32", wgmma_type(form.a),
                wgmma_type(form.b));
    append_registers(text, 0, form.columns / 2);
    text_append(text, ", ");
    if (form.a_is_held)
        append_registers(text, first, 4);
    else
        text_format(text, "$%d", first);
    text_format(text, ", $%d, %d%s", first + (form.a_is_held ? 4 : 1), accumulates,
                dtype_is_byte(form.a) ? "" : ", 1, 1");
    if (dtype_is_half(form.a) && !form.a_is_held)
        text_format(text, ", %d", form.a_transposed);
    if (dtype_is_half(form.a))
        text_format(text, ", %d", form.b_transposed);
    text_append(text, ";\n");
}

/* One statement for the whole group, so that LLVM can put no copy of a sum inside it: ptxas would then run the steps
 * one by one. */
static LLVMValueRef emit_wgmma(const Emitter *emitter, KirValue value)
{
    WgmmaForm form = wgmma_form_of(value);
    int sums = form.columns / 2, tied = form.accumulates ? sums : 0, step_operands = form.a_is_held ? 5 : 2;
    Text text = {emitter->arena}, constraints = {emitter->arena};
    text_append(&text, "wgmma.fence.sync.aligned;\n");
    for (int step = 0; step < form.steps; step++)
        append_step(&text, form, sums + tied + step * step_operands, step || form.accumulates);
    text_append(&text, "\twgmma.commit_group.sync.aligned;");

    LLVMTypeRef *types = NEW_ARRAY(emitter->arena, LLVMTypeRef, sums);
    for (int e = 0; e < sums; e++) {
        types[e] = emitted_scalar_type(emitter, value->dtype);
        text_append(&constraints, value->dtype == DTYPE_F32 ? "=&f," : "=&r,");
    }
    for (int e = 0; e < tied; e++)
        text_format(&constraints, "%d,", e);
    LLVMTypeRef results = LLVMStructTypeInContext(emitter->context, types, (unsigned)sums, false);
    return emit_ptx(emitter, value, text_string(&text), results, constraints, tied);
}

static const char *tensor_copy_text(Arena *arena, int rank)
{
    Text text = {arena};
    text_format(&text, "cp.async.bulk.tensor.%dd.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, ",
                rank);
    append_registers(&text, 3, rank);
    text_append(&text, "], [$2];");
    return text_string(&text);
}

/* If wgmma may be running at a trap, ptxas adds a wait and reports that as it reports a real mistake. */
static const char *wait_text(Arena *arena, bool during_wgmma)
{
    return arena_format(arena,
                        "{\n\t.reg .pred over, more;\n\t.reg .b32 tries;\n\tmov.b32 tries, 0;\nagain:\n"
                        "\tmbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1;\n\t@over bra done;\n"
                        "\tadd.u32 tries, tries, 1;\n\tsetp.lt.u32 more, tries, %d;\n\t@more bra again;\n"
                        "%s\ttrap;\ndone:\n\t}",
                        MOST_TRIES, during_wgmma ? "\twgmma.wait_group.sync.aligned 0;\n" : "");
}

static const char *statement_text(Arena *arena, KirValue value)
{
    int number = (int)value->immediate;
    switch (value->kind) {
    case KIR_MBARRIER_INIT: return arena_format(arena, "mbarrier.init.shared::cta.b64 [$0], %d;", number);
    case KIR_MBARRIER_ARRIVE:
        return number ? arena_format(arena, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], %d;", number)
                      : "mbarrier.arrive.shared::cta.b64 _, [$0];";
    case KIR_MBARRIER_COPIES: return "cp.async.mbarrier.arrive.shared::cta.b64 [$0];";
    case KIR_MBARRIER_WAIT: return wait_text(arena, number);
    case KIR_PROXY_FENCE: return "fence.proxy.async.shared::cta;";
    case KIR_COPY_TENSOR: return tensor_copy_text(arena, value->count - 3);
    case KIR_SET_REGISTERS:
        return arena_format(arena, "setmaxnreg.%s.sync.aligned.u32 %d;", number > 0 ? "inc" : "dec",
                            number > 0 ? number : -number);
    case KIR_WAIT_WGMMA: return arena_format(arena, "wgmma.wait_group.sync.aligned %d;", number);
    default: internal_fault("cannot emit '%s'", kir_kinds[value->kind].text);
    }
}

LLVMValueRef emit_hopper(const Emitter *emitter, KirValue value)
{
    LLVMValueRef operand = emitted_operand(emitter, value, 0);
    switch (value->kind) {
    case KIR_SHARED_ADDRESS: return LLVMBuildPtrToInt(emitter->builder, operand, emitted_type(emitter, value), "");
    case KIR_ELECT:
        return LLVMBuildExtractValue(
            emitter->builder, emit_intrinsic(emitter, "llvm.nvvm.elect.sync", NULL, ARGUMENTS(emit_i32(emitter, -1))),
            1, "");
    case KIR_WGMMA: return emit_wgmma(emitter, value);
    case KIR_WGMMA_SUM: return LLVMBuildExtractValue(emitter->builder, operand, (unsigned)value->immediate, "");
    default:
        return emit_ptx(emitter, value, statement_text(emitter->arena, value), LLVMVoidTypeInContext(emitter->context),
                        (Text){emitter->arena}, 0);
    }
}
