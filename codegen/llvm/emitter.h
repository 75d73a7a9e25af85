/* Translates one finished KirFunction to LLVM IR. Half types are i16 there, except around their conversions. */
#ifndef FXC_CODEGEN_LLVM_EMITTER_H
#define FXC_CODEGEN_LLVM_EMITTER_H

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include "ir/kir/instruction.h"
#include "lib/base/file.h"

/* Adds the kernel to a module that has its target's data layout. */
void emit_kernel(Arena *arena, LLVMModuleRef module, const KirFunction *source, const char *name);
/* Gives a declaration a body, which computes `result` from the source's scalar parameters. */
void emit_function(Arena *arena, LLVMValueRef declaration, const KirFunction *source, KirValue result);
void run_passes(LLVMModuleRef module, LLVMTargetMachineRef machine, const char *passes);

/* An elementwise custom op, ready for one target's kernels. */
typedef struct {
    Bytes bitcode;
    const char *library_call; /* a function that it needs from libdevice, or NULL */
} AppliedCode;

bool prepare_applied(Arena *arena, const CustomOp *op, const Target *target, LLVMTargetMachineRef machine,
                     AppliedCode *code, Diagnostics *diagnostics);
void link_applied(Arena *arena, LLVMModuleRef module, const CustomOp *op, const AppliedCode *code);

/* The rest is for the emitter's own files, and the back ends'. */

typedef struct {
    Arena *arena;
    const KirFunction *source;
    const char *name;
    const struct LlvmRules *rules;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMValueRef function;
    LLVMBasicBlockRef entry; /* holds the stack's allocations alone */
    LLVMValueRef *values;    /* by the instructions' numbers */
    LLVMValueRef zeros;      /* what a masked-off load reads */
} Emitter;

/* A maths library that comes as bitcode, and is linked into each kernel that calls it. */
typedef struct {
    const char *prefix;      /* of its functions' names */
    const char *need, *hint; /* for the message when it is missing */
    /* False, with no diagnostic unless a file was unreadable, if there is none. */
    bool (*find)(Arena *arena, Bytes *bitcode, Diagnostics *diagnostics);
    /* Defines the functions that the kernel calls, under names of its own. False if the bitcode is not that. */
    bool (*link)(Arena *arena, LLVMModuleRef module, Bytes bitcode, const char *kernel_name);
    const char *passes; /* to run afterwards */
} BitcodeLibrary;

/* What the emitter asks of a back end. */
typedef struct LlvmRules {
    unsigned global_addresses, shared_addresses;
    unsigned stack_alignment;
    LLVMRelocMode relocation;
    /* Its addresses already are a hoisted base plus a shared index. Hidden behind a freeze, they spare LLVM's strength
     * reduction a search that takes as long as all the rest of its work. */
    bool freezes_offsets;
    bool has_predicates;           /* a branch around a load costs nothing */
    const BitcodeLibrary *library; /* NULL for the C library's */
    void (*declare_kernel)(Emitter *emitter);
    /* Parameters, and the instructions that only this back end has. */
    LLVMValueRef (*emit_own)(const Emitter *emitter, KirValue value);
    /* After custom ops have been inlined into a kernel. */
    void (*tidy_applied)(Arena *arena, LLVMModuleRef module, LLVMTargetMachineRef machine, const char *name);

    /* The rest may be NULL. */
    LLVMValueRef (*loop_counter)(const Emitter *emitter, LLVMValueRef counter);
    LLVMValueRef (*multiply_high)(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b, unsigned bits);
    Bytes (*amend_text)(Arena *arena, Bytes text);
    /* Where the code is one module: starts it if `function` is empty, and otherwise adds that function's own. */
    void (*join_module)(Text *module, const Target *target, Bytes function);
} LlvmRules;

/* Gives the emitter its function. */
void add_function(Emitter *emitter, LLVMTypeRef *parameters, int count);
void add_attribute(const Emitter *emitter, const char *name, const char *setting);
LLVMTypeRef pointer_type(const Emitter *emitter, KirSpace space);

static inline LLVMValueRef emitted_operand(const Emitter *emitter, KirValue value, int position)
{
    return position < value->count ? emitter->values[value->operands[position]->number] : NULL;
}

LLVMTypeRef emitted_scalar_type(const Emitter *emitter, DType dtype);
LLVMTypeRef emitted_type(const Emitter *emitter, KirValue value);
/* `element` itself for one lane. */
LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes);

LLVMValueRef emit_i32(const Emitter *emitter, int64_t value);
LLVMValueRef emit_splat(const Emitter *emitter, LLVMValueRef scalar, int lanes);
LLVMValueRef emit_vector(const Emitter *emitter, const LLVMValueRef *scalars, int count);
LLVMBasicBlockRef append_block(const Emitter *emitter);

/* `overloads` are the types that the intrinsic's name leaves open, ending in NULL; or NULL. */
LLVMValueRef emit_intrinsic(const Emitter *emitter, const char *name, LLVMTypeRef *overloads, LLVMValueRef *arguments,
                            int count);
#define TYPES(...) ((LLVMTypeRef[]){__VA_ARGS__, NULL})
#define ARGUMENTS(...)                                                                                                 \
    (LLVMValueRef[]){__VA_ARGS__}, (int)(sizeof((LLVMValueRef[]){__VA_ARGS__}) / sizeof(LLVMValueRef))

/* One for each family of instructions. */
LLVMValueRef emit_arithmetic(const Emitter *emitter, KirValue value);
LLVMValueRef emit_applied(const Emitter *emitter, KirValue value);
LLVMValueRef emit_memory(Emitter *emitter, KirValue value);

/* naming.c. As long as any kernel's own name. */
#define NEUTRAL_NAME "fxc_kernel_that_has_no_name_yet_and_keeps_room_for_the_one_that_it_will_be_given_4q7z"
/* A copy of an object file, or of PTX, with `name` in place of NEUTRAL_NAME. */
Bytes name_code(Arena *arena, Bytes code, bool is_object, const char *name);

#endif
