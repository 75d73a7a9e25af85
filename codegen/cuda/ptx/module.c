/* A CUDA kernel's signature in LLVM IR, and the PTX module that holds all of them. */
#include <stdlib.h>
#include <string.h>

#include "codegen/cuda/ptx/ptx.h"

/* Without nvvm.grid_constant, the map would be copied to local memory, where TMA cannot read it. */
static void declare_tensor_map(const Emitter *emitter, int position)
{
    enum { MAP_BYTES = 128, MAP_ALIGNMENT = 64 };
    static const char constant[] = "nvvm.grid_constant";
    LLVMContextRef context = emitter->context;
    LLVMAttributeRef attributes[] = {
        LLVMCreateTypeAttribute(context, LLVMGetEnumAttributeKindForName("byval", strlen("byval")),
                                LLVMArrayType2(LLVMInt8TypeInContext(context), MAP_BYTES)),
        LLVMCreateEnumAttribute(context, LLVMGetEnumAttributeKindForName("align", strlen("align")), MAP_ALIGNMENT),
        LLVMCreateStringAttribute(context, constant, sizeof constant - 1, "", 0),
    };
    for (int k = 0; k < COUNT_OF(attributes); k++)
        LLVMAddAttributeAtIndex(emitter->function, (unsigned)position + 1, attributes[k]);
}

static void declare_kernel(Emitter *emitter)
{
    const KirFunction *source = emitter->source;
    int first_scalar = source->map_count + source->pointer_count, count = first_scalar + source->scalar_count;
    LLVMTypeRef *parameters = NEW_ARRAY(emitter->arena, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        parameters[i] = i < source->map_count ? LLVMPointerTypeInContext(emitter->context, 0)
                        : i < first_scalar    ? pointer_type(emitter, SPACE_GLOBAL)
                                              : LLVMInt64TypeInContext(emitter->context);
    add_function(emitter, parameters, count);
    for (int i = 0; i < source->map_count; i++)
        declare_tensor_map(emitter, i);
    LLVMSetFunctionCallConv(emitter->function, LLVMPTXKernelCallConv);
    add_attribute(emitter, "convergent", NULL);
    if (source->threads)
        add_attribute(emitter, "nvvm.maxntid", arena_format(emitter->arena, "%d", source->threads));
    if (source->resident_blocks)
        add_attribute(emitter, "nvvm.minctasm", arena_format(emitter->arena, "%d", source->resident_blocks));
}

static LLVMValueRef emit_own(const Emitter *emitter, KirValue value)
{
    const KirFunction *source = emitter->source;
    unsigned position = (unsigned)value->immediate;
    switch (value->kind) {
    case KIR_MAP_PARAMETER: return LLVMGetParam(emitter->function, position);
    case KIR_POINTER_PARAMETER: return LLVMGetParam(emitter->function, source->map_count + position);
    case KIR_SCALAR_PARAMETER:
        return LLVMGetParam(emitter->function, source->map_count + source->pointer_count + position);
    default: return emit_gpu(emitter, value);
    }
}

static void tidy_applied(Arena *arena, LLVMModuleRef module, LLVMTargetMachineRef machine, const char *name)
{
    (void)machine;
    make_globals_private(arena, module, name);
}

/* The same value, but LLVM cannot tell. It then leaves a loop's addresses alone: reducing their strength would double
 * the time of compiling a tiled product, and ptxas does that anyway. */
static LLVMValueRef concealed(const Emitter *emitter, LLVMValueRef value)
{
    if (LLVMGetIntTypeWidth(LLVMTypeOf(value)) < 32)
        return value;
    LLVMTypeRef type = LLVMTypeOf(value), signature = LLVMFunctionType(type, &type, 1, false);
    const char *constraints = LLVMGetIntTypeWidth(type) == 64 ? "=l,0" : "=r,0";
    LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, constraints, strlen(constraints), false, false,
                                            LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(emitter->builder, signature, nothing, &value, 1, "");
}

static LLVMValueRef multiply_high(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b, unsigned bits)
{
    return emit_intrinsic(emitter, bits == 32 ? "llvm.nvvm.mulhi.ui" : "llvm.nvvm.mulhi.ull", NULL, ARGUMENTS(a, b));
}

static void append_ptx_header(Text *text, const Target *target)
{
    long version = strtol(target->features + strlen("+ptx"), NULL, 10);
    text_format(text, ".version %ld.%ld\n.target %s\n.address_size 64\n", version / 10, version % 10, target->name);
}

static void append_ptx_body(Text *text, Bytes module)
{
    static const char header_end[] = ".address_size 64\n";
    const unsigned char *body = memmem(module.bytes, module.length, header_end, strlen(header_end));
    REQUIRE(body);
    body += strlen(header_end);
    text_append_bytes(text, body, (size_t)(module.bytes + module.length - body));
}

static void join_module(Text *module, const Target *target, Bytes function)
{
    if (function.bytes)
        append_ptx_body(module, function);
    else
        append_ptx_header(module, target);
}

static const BitcodeLibrary libdevice = {
    "__nv_",
    "on the GPU needs CUDA's libdevice",
    "install the CUDA toolkit and set CUDA_HOME, set FXC_LIBDEVICE to the path of libdevice.10.bc, or compile with "
    "--target cpu",
    find_libdevice,
    link_libdevice,
    "nvvm-reflect,always-inline,function(sroa,instsimplify,simplifycfg),globaldce",
};

const LlvmRules cuda_llvm_rules = {
    .global_addresses = 1,
    .shared_addresses = 3,
    .stack_alignment = 16,
    .relocation = LLVMRelocDefault,
    .has_predicates = true,
    .library = &libdevice,
    .declare_kernel = declare_kernel,
    .emit_own = emit_own,
    .tidy_applied = tidy_applied,
    .loop_counter = concealed,
    .multiply_high = multiply_high,
    .amend_text = avoid_ptxas_faults,
    .join_module = join_module,
};
