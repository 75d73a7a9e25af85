/* Compiles the C functions that are inlined into kernels. */
#include <stdlib.h>

#include "codegen/custom/custom.h"
#include "codegen/custom/sources.h"

const char *applied_name(Arena *arena, const CustomOp *op)
{
    return arena_format(arena, "fxc_apply_%d", op->number);
}

static const char *c_type(Arena *arena, DType dtype)
{
    if (dtype_is_integer(dtype))
        return arena_format(arena, "__%sINT%d_TYPE__", dtype_is_signed(dtype) ? "" : "U", 8 * dtype_bytes(dtype));
    return dtype == DTYPE_BOOL ? "_Bool" : dtype == DTYPE_F32 ? "float" : "double";
}

static Text elementwise_entry(Arena *arena, const CustomOp *op)
{
    Text text = {arena}, arguments = {arena};
    text_format(&text, "%s %s(", c_type(arena, op->actual->outputs.items[0].dtype), applied_name(arena, op));
    for (int k = 0; k < op->actual->parameters.count; k++) {
        text_format(&text, "%s%s fxc_%d", k ? ", " : "", c_type(arena, op->actual->parameters.items[k].type.dtype), k);
        text_format(&arguments, "%sfxc_%d", k ? ", " : "", k);
    }
    text_format(&text, ") { return %s(%s); }\n", op->function, text_string(&arguments));
    return text;
}

bool compile_elementwise(Arena *arena, const CustomOp *op, const Target *target, Bytes *bitcode,
                         Diagnostics *diagnostics)
{
    void **slot = map_slot_string(arena, op->bitcode, target->triple);
    if (*slot) {
        *bitcode = *(const Bytes *)*slot;
        return true;
    }
    const char *source = op_file_path(arena, op, op->files.items[0], diagnostics), *setting = getenv("FXC_CLANG");
    Workspace *workspace = source ? op_workspace(arena, op, diagnostics) : NULL;
    Text entry = elementwise_entry(arena, op);
    if (!workspace || !workspace_write(workspace, "math.h", string_bytes(elementwise_math_header(arena))) ||
        !workspace_write(workspace, "entry.c", text_bytes(&entry)))
        return false;
    StringList command = {0};
    PUSH(arena, command, setting && *setting ? setting : "clang-22");
    PUSH(arena, command, arena_format(arena, "--target=%s", target->triple));
    arguments_add(arena, &command, target->backend->code->clang_flags);
    /* No contraction, so that every target rounds alike. libclang has given the warnings. */
    arguments_add(arena, &command,
                  "-std=gnu17 -ffreestanding -nostdlibinc -isystem . -w -O2 -ffp-contract=off -fno-math-errno "
                  "-fno-vectorize -fno-slp-vectorize -fno-jump-tables -fno-stack-protector -fno-ident -emit-llvm "
                  "-c entry.c");
    if (!include_source(arena, workspace, source, &command, diagnostics))
        return false;
    if (!workspace_run_for_user(workspace, command, OPS_JOB, bitcode)) {
        explain(diagnostics, "hint: %s is written in C, which needs clang-22 on PATH or in FXC_CLANG", op->name);
        return false;
    }
    *slot = COPY_ARRAY(arena, Bytes, bitcode, 1);
    return true;
}
