/* The bitcode of elementwise custom ops: reduced, once for each target, to one function that any kernel can inline. */
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Linker.h>
#include <string.h>

#include "codegen/custom/custom.h"
#include "codegen/llvm/emitter.h"

#define FOR_EACH_FUNCTION(function, module)                                                                            \
    for (LLVMValueRef function = LLVMGetFirstFunction(module); function; (function) = LLVMGetNextFunction(function))

static const char *name_of(Arena *arena, LLVMValueRef value)
{
    size_t length;
    const char *name = LLVMGetValueName2(value, &length);
    return arena_substring(arena, name, length);
}

static unsigned attribute_kind(const char *name)
{
    return LLVMGetEnumAttributeKindForName(name, strlen(name));
}

/* It takes on the processor of whichever kernel it lands in. */
static void make_inlinable(LLVMValueRef function)
{
    static const char *const settings[] = {"target-cpu", "target-features", "tune-cpu", "min-legal-vector-width"};
    const LLVMAttributeIndex whole = (LLVMAttributeIndex)LLVMAttributeFunctionIndex;
    for (int k = 0; k < COUNT_OF(settings); k++)
        LLVMRemoveStringAttributeAtIndex(function, whole, settings[k], (unsigned)strlen(settings[k]));
    LLVMRemoveEnumAttributeAtIndex(function, whole, attribute_kind("noinline"));
    LLVMRemoveEnumAttributeAtIndex(function, whole, attribute_kind("optnone"));
    LLVMContextRef context = LLVMGetModuleContext(LLVMGetGlobalParent(function));
    LLVMAddAttributeAtIndex(function, whole, LLVMCreateEnumAttribute(context, attribute_kind("alwaysinline"), 0));
}

/* The name of the C function that a declaration stands for: "expf" also for llvm.exp.f32, which a GPU lacks. */
static const char *c_name(Arena *arena, LLVMValueRef declaration)
{
    const char *name = name_of(arena, declaration), *type = strrchr(name, '.');
    if (!LLVMGetIntrinsicID(declaration) || (strcmp(type, ".f32") != 0 && strcmp(type, ".f64") != 0))
        return name;
    const char *base = name + strlen("llvm.");
    const char *plain = arena_format(arena, "%.*s%s", (int)(type - base), base, strcmp(type, ".f32") ? "" : "f");
    return is_math_function(plain) ? plain : name;
}

/* Gives a declaration such as expf the body that fxc's own kernels use, if there is one. */
static void define_math(Arena *arena, LLVMValueRef declaration, const char *name, const Target *target)
{
    LLVMTypeRef type = LLVMGlobalGetValueType(declaration), real = LLVMGetReturnType(type);
    int count = (int)LLVMCountParams(declaration);
    for (Op op = OP_NONE + 1; op < OP_COUNT && LLVMGetTypeKind(real) == LLVMFloatTypeKind; op++) {
        const char *text = op == OP_REMAINDER ? "fmod" : op_table[op].text;
        if (op_table[op].arity != count || strcmp(arena_format(arena, "%sf", text), name) != 0)
            continue;
        KirFunction *function = kir_create(arena, target);
        KirValue operands[2];
        for (int k = 0; k < count; k++)
            operands[k] = kir_append(
                function, (KirInstruction){KIR_SCALAR_PARAMETER, .dtype = DTYPE_F32, .lanes = 1, .immediate = k});
        KirValue result = kir_rules(function)->expand_math(op, operands);
        if (!result)
            return;
        PUSH(arena, function->effects, result);
        kir_finish(function);
        emit_function(arena, declaration, function, result);
    }
}

/* Where there is no C library, maths comes from fxc itself or else from the back end's bitcode. */
static void bind_math(Arena *arena, LLVMModuleRef module, const Target *target)
{
    FOR_EACH_FUNCTION(function, module)
    {
        const char *name = c_name(arena, function);
        if (!LLVMIsDeclaration(function) || !LLVMGetFirstUse(function) || !is_math_function(name))
            continue;
        const char *bound = arena_format(arena, "%s%s", target->backend->llvm->library->prefix, name);
        LLVMValueRef earlier = LLVMGetNamedFunction(module, bound);
        if (earlier) {
            LLVMReplaceAllUsesWith(function, earlier);
            continue;
        }
        LLVMSetValueName2(function, bound, strlen(bound));
        define_math(arena, function, name, target);
    }
}

static void inline_all(LLVMModuleRef module, LLVMTargetMachineRef machine, LLVMValueRef entry)
{
    FOR_EACH_FUNCTION(function, module)
    {
        if (LLVMIsDeclaration(function))
            continue;
        make_inlinable(function);
        if (function != entry)
            LLVMSetLinkage(function, LLVMInternalLinkage);
    }
    for (LLVMValueRef global = LLVMGetFirstGlobal(module); global; global = LLVMGetNextGlobal(global))
        if (!LLVMIsDeclaration(global))
            LLVMSetLinkage(global, LLVMInternalLinkage);
    run_passes(module, machine, "always-inline,globaldce,function(sroa),globalopt,strip-dead-prototypes");
}

/* NULL, or what keeps the function from being a pure part of a kernel. */
static const char *find_problem(Arena *arena, LLVMModuleRef module, LLVMValueRef entry, const BitcodeLibrary *library,
                                AppliedCode *code)
{
    for (LLVMValueRef global = LLVMGetFirstGlobal(module); global; global = LLVMGetNextGlobal(global))
        if (LLVMIsDeclaration(global) || !LLVMIsGlobalConstant(global))
            return arena_format(arena, "uses the variable '%s', but may depend on its arguments and constants alone",
                                name_of(arena, global));
    FOR_EACH_FUNCTION(function, module)
    {
        const char *name = name_of(arena, function);
        const char *in_library = library ? after_prefix(name, library->prefix) : NULL;
        if (function == entry || LLVMGetIntrinsicID(function))
            continue;
        if (!LLVMIsDeclaration(function))
            return arena_format(arena, "cannot be inlined, since '%s' is recursive or is called through a pointer",
                                name);
        if (!is_math_function(in_library ? in_library : name))
            return arena_format(arena, "calls '%s', which is neither in its source nor in fxc's <math.h>", name);
        if (in_library)
            code->library_call = in_library;
    }
    return NULL;
}

static LLVMModuleRef parse_bitcode(LLVMContextRef context, Bytes bitcode)
{
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange((const char *)bitcode.bytes, bitcode.length, "custom op", false);
    LLVMModuleRef module;
    bool bad = LLVMParseBitcodeInContext2(context, buffer, &module);
    LLVMDisposeMemoryBuffer(buffer);
    return bad ? NULL : module;
}

static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context)
{
    (void)diagnostic, (void)context;
}

bool prepare_applied(Arena *arena, const CustomOp *op, const Target *target, LLVMTargetMachineRef machine,
                     AppliedCode *code, Diagnostics *diagnostics)
{
    const BitcodeLibrary *library = target->backend->llvm->library;
    Bytes compiled;
    if (!compile_elementwise(arena, op, target, &compiled, diagnostics))
        return false;
    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(context, ignore_diagnostic, NULL);
    LLVMModuleRef module = parse_bitcode(context, compiled);
    LLVMValueRef entry = module ? LLVMGetNamedFunction(module, applied_name(arena, op)) : NULL;
    const char *problem = "was compiled to bitcode that LLVM 22 cannot read; FXC_CLANG must name Clang 22";
    if (entry) {
        if (library)
            bind_math(arena, module, target);
        inline_all(module, machine, entry);
        problem = find_problem(arena, module, entry, library, code);
    }
    if (!problem) {
        LLVMMemoryBufferRef buffer = LLVMWriteBitcodeToMemoryBuffer(module);
        size_t length = LLVMGetBufferSize(buffer);
        code->bitcode = (Bytes){arena_copy(arena, LLVMGetBufferStart(buffer), length, 1), length};
        LLVMDisposeMemoryBuffer(buffer);
    }
    LLVMContextDispose(context);
    return !problem || refuse(diagnostics, (Location){op->files.items[0]}, "'%s', which defines %s, %s", op->function,
                              op->name, problem);
}

void link_applied(Arena *arena, LLVMModuleRef module, const CustomOp *op, const AppliedCode *code)
{
    LLVMModuleRef applied = parse_bitcode(LLVMGetModuleContext(module), code->bitcode);
    REQUIRE(applied);
    LLVMSetTarget(applied, LLVMGetTarget(module));
    LLVMSetDataLayout(applied, LLVMGetDataLayoutStr(module));
    REQUIRE(!LLVMLinkModules2(module, applied));
    LLVMSetLinkage(LLVMGetNamedFunction(module, applied_name(arena, op)), LLVMInternalLinkage);
}

LLVMValueRef emit_applied(const Emitter *emitter, KirValue value)
{
    LLVMValueRef operands[MAXIMUM_ELEMENT_ARGUMENTS];
    LLVMTypeRef types[MAXIMUM_ELEMENT_ARGUMENTS];
    for (int k = 0; k < value->count; k++) {
        operands[k] = emitted_operand(emitter, value, k);
        types[k] = LLVMTypeOf(operands[k]);
    }
    const char *name = applied_name(emitter->arena, value->applied);
    LLVMTypeRef type = LLVMFunctionType(emitted_type(emitter, value), types, (unsigned)value->count, false);
    LLVMValueRef callee = LLVMGetNamedFunction(emitter->module, name);
    if (!callee)
        callee = LLVMAddFunction(emitter->module, name, type);
    return LLVMBuildCall2(emitter->builder, type, callee, operands, (unsigned)value->count, "");
}
