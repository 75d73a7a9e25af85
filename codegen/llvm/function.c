/* A kernel's signature, control flow and vectors in LLVM IR. */
#include <llvm-c/Core.h>
#include <string.h>

#include "codegen/llvm/emitter.h"
#include "ir/kir/hopper.h"

LLVMTypeRef emitted_scalar_type(const Emitter *emitter, DType dtype)
{
    if (dtype == DTYPE_F32)
        return LLVMFloatTypeInContext(emitter->context);
    if (dtype == DTYPE_F64)
        return LLVMDoubleTypeInContext(emitter->context);
    return LLVMIntTypeInContext(emitter->context, dtype == DTYPE_BOOL ? 1 : 8 * (unsigned)dtype_bytes(dtype));
}

LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes)
{
    return lanes == 1 ? element : LLVMVectorType(element, (unsigned)lanes);
}

LLVMTypeRef pointer_type(const Emitter *emitter, KirSpace space)
{
    const LlvmRules *rules = emitter->rules;
    unsigned addresses = space == SPACE_LOCAL    ? 0
                         : space == SPACE_SHARED ? rules->shared_addresses
                                                 : rules->global_addresses;
    return LLVMPointerTypeInContext(emitter->context, addresses);
}

LLVMTypeRef emitted_type(const Emitter *emitter, KirValue value)
{
    if (value->space != SPACE_NONE)
        return pointer_type(emitter, value->space);
    return with_lanes(emitted_scalar_type(emitter, value->dtype), value->lanes);
}

LLVMValueRef emit_i32(const Emitter *emitter, int64_t value)
{
    return LLVMConstInt(LLVMInt32TypeInContext(emitter->context), (uint32_t)value, false);
}

LLVMValueRef emit_splat(const Emitter *emitter, LLVMValueRef scalar, int lanes)
{
    if (lanes == 1)
        return scalar;
    LLVMValueRef poison = LLVMGetPoison(with_lanes(LLVMTypeOf(scalar), lanes));
    LLVMValueRef first = LLVMBuildInsertElement(emitter->builder, poison, scalar, emit_i32(emitter, 0), "");
    LLVMValueRef zeros = LLVMConstNull(with_lanes(LLVMInt32TypeInContext(emitter->context), lanes));
    return LLVMBuildShuffleVector(emitter->builder, first, poison, zeros, "");
}

LLVMValueRef emit_vector(const Emitter *emitter, const LLVMValueRef *scalars, int count)
{
    if (count == 1)
        return scalars[0];
    LLVMValueRef vector = LLVMGetPoison(with_lanes(LLVMTypeOf(scalars[0]), count));
    for (int i = 0; i < count; i++)
        vector = LLVMBuildInsertElement(emitter->builder, vector, scalars[i], emit_i32(emitter, i), "");
    return vector;
}

LLVMBasicBlockRef append_block(const Emitter *emitter)
{
    return LLVMAppendBasicBlockInContext(emitter->context, emitter->function, "");
}

LLVMValueRef emit_intrinsic(const Emitter *emitter, const char *name, LLVMTypeRef *overloads, LLVMValueRef *arguments,
                            int count)
{
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    if (!id)
        internal_fault("this LLVM has no intrinsic %s", name);
    size_t overload_count = 0;
    while (overloads && overloads[overload_count])
        overload_count++;
    LLVMValueRef callee = LLVMGetIntrinsicDeclaration(emitter->module, id, overloads, overload_count);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(callee), callee, arguments, (unsigned)count, "");
}

static LLVMValueRef emit_constant(const Emitter *emitter, DType dtype, uint64_t bits)
{
    LLVMTypeRef integer =
        emitted_scalar_type(emitter, dtype == DTYPE_BOOL ? dtype : kir_unsigned_dtype(dtype_bytes(dtype)));
    return LLVMConstBitCast(LLVMConstInt(integer, bits, false), emitted_scalar_type(emitter, dtype));
}

static LLVMValueRef emit_lanes(const Emitter *emitter, KirValue value)
{
    LLVMValueRef items[KIR_MAXIMUM_LANES];
    for (int i = 0; i < value->lanes; i++) {
        Scalar lane = scalar_cast((Scalar){.integer = i}, DTYPE_I64, value->dtype);
        items[i] = value->kind == KIR_VECTOR ? emitted_operand(emitter, value, i)
                   : value->kind == KIR_SHUFFLE
                       ? emit_i32(emitter, value->picks[i])
                       : emit_constant(emitter, value->dtype, scalar_to_bits(lane, value->dtype));
    }
    return value->kind == KIR_VECTOR ? emit_vector(emitter, items, value->lanes)
                                     : LLVMConstVector(items, (unsigned)value->lanes);
}

static LLVMValueRef allocate_on_stack(const Emitter *emitter, LLVMTypeRef type)
{
    LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
    LLVMPositionBuilderAtEnd(emitter->builder, emitter->entry);
    LLVMValueRef place = LLVMBuildAlloca(emitter->builder, type, "");
    LLVMPositionBuilderAtEnd(emitter->builder, current);
    return place;
}

static LLVMValueRef emit_array(const Emitter *emitter, KirValue value)
{
    DType element = value->dtype == DTYPE_BOOL ? DTYPE_U8 : value->dtype;
    LLVMTypeRef type = LLVMArrayType2(emitted_scalar_type(emitter, element), (uint64_t)value->immediate);
    if (value->space == SPACE_LOCAL) {
        LLVMValueRef place = allocate_on_stack(emitter, type);
        LLVMSetAlignment(place, emitter->rules->stack_alignment);
        return place;
    }
    const char *name = arena_format(emitter->arena, "%s_shared_%d", emitter->name, value->number);
    LLVMValueRef array = LLVMAddGlobalInAddressSpace(emitter->module, type, name, emitter->rules->shared_addresses);
    bool holds_wgmma_tiles = value->kind == KIR_DYNAMIC_SHARED && emitter->source->target->has_wgmma;
    LLVMSetAlignment(array, holds_wgmma_tiles ? SWIZZLE_PERIOD : 128);
    if (value->kind == KIR_ARRAY) {
        LLVMSetLinkage(array, LLVMInternalLinkage);
        LLVMSetInitializer(array, LLVMGetUndef(type));
    }
    return array;
}

static void emit_scope(Emitter *emitter, const KirScope *scope, LLVMBasicBlockRef exit);

static void continue_in(const Emitter *emitter, LLVMBasicBlockRef block)
{
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(emitter->builder));
    LLVMPositionBuilderAtEnd(emitter->builder, block);
}

static void branch_if(const Emitter *emitter, LLVMValueRef condition, LLVMBasicBlockRef yes, LLVMBasicBlockRef no)
{
    if (LLVMIsAConstantInt(condition))
        LLVMBuildBr(emitter->builder, LLVMIsNull(condition) ? no : yes);
    else
        LLVMBuildCondBr(emitter->builder, condition, yes, no);
}

/* With the test at the bottom, as no pass will rotate it. */
static void emit_for(Emitter *emitter, KirValue loop)
{
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef begin = emitted_operand(emitter, loop, 0), end = emitted_operand(emitter, loop, 1);
    LLVMBasicBlockRef before = LLVMGetInsertBlock(builder), body = append_block(emitter);
    LLVMBasicBlockRef after = append_block(emitter);
    LLVMValueRef enters = LLVMBuildICmp(builder, LLVMIntSLT, begin, end, "");
    if (LLVMIsAConstantInt(enters) && !LLVMIsNull(enters))
        LLVMBuildBr(builder, body);
    else
        LLVMBuildCondBr(builder, enters, body, after);
    continue_in(emitter, body);
    LLVMValueRef counter = LLVMBuildPhi(builder, LLVMTypeOf(begin), "");
    emitter->values[loop->number] =
        emitter->rules->loop_counter ? emitter->rules->loop_counter(emitter, counter) : counter;
    emit_scope(emitter, loop->body, NULL);
    LLVMValueRef next = LLVMBuildNSWAdd(builder, counter, emitted_operand(emitter, loop, 2), "");
    /* Only an inequality lets LLVM test an address instead, and drop the counter. */
    int64_t step;
    LLVMIntPredicate goes_on = kir_is_integer(loop->operands[2], &step) && step == 1 ? LLVMIntNE : LLVMIntSLT;
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, goes_on, next, end, ""), body, after);
    LLVMAddIncoming(counter, (LLVMValueRef[]){begin, next}, (LLVMBasicBlockRef[]){before, LLVMGetInsertBlock(builder)},
                    2);
    continue_in(emitter, after);
}

static void emit_loop(Emitter *emitter, KirValue loop)
{
    LLVMBasicBlockRef body = append_block(emitter), after = append_block(emitter);
    LLVMBuildBr(emitter->builder, body);
    continue_in(emitter, body);
    emit_scope(emitter, loop->body, after);
    LLVMBuildBr(emitter->builder, body);
    continue_in(emitter, after);
}

static void emit_if(Emitter *emitter, KirValue branch)
{
    LLVMBasicBlockRef body = append_block(emitter), after = append_block(emitter);
    LLVMBasicBlockRef alternative = branch->alternative ? append_block(emitter) : after;
    branch_if(emitter, emitted_operand(emitter, branch, 0), body, alternative);
    continue_in(emitter, body);
    emit_scope(emitter, branch->body, NULL);
    LLVMBuildBr(emitter->builder, after);
    if (branch->alternative) {
        continue_in(emitter, alternative);
        emit_scope(emitter, branch->alternative, NULL);
        LLVMBuildBr(emitter->builder, after);
    }
    continue_in(emitter, after);
}

/* `exit` is where a WHILE leaves to. */
static LLVMValueRef emit_instruction(Emitter *emitter, KirValue value, LLVMBasicBlockRef exit)
{
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef a = emitted_operand(emitter, value, 0), b = emitted_operand(emitter, value, 1), place;
    LLVMBasicBlockRef next;
    switch (value->kind) {
    case KIR_CONSTANT:
        return emit_splat(emitter, emit_constant(emitter, value->dtype, (uint64_t)value->immediate), value->lanes);
    case KIR_IOTA:
    case KIR_VECTOR: return emit_lanes(emitter, value);
    case KIR_SPLAT: return emit_splat(emitter, a, value->lanes);
    case KIR_EXTRACT: return LLVMBuildExtractElement(builder, a, emit_i32(emitter, value->immediate), "");
    case KIR_SHUFFLE: return LLVMBuildShuffleVector(builder, a, b, emit_lanes(emitter, value), "");

    case KIR_ARRAY:
    case KIR_DYNAMIC_SHARED: return emit_array(emitter, value);

    case KIR_VARIABLE:
        place = allocate_on_stack(emitter, LLVMTypeOf(a));
        LLVMBuildStore(builder, a, place);
        return place;
    case KIR_GET: return LLVMBuildLoad2(builder, emitted_type(emitter, value), a, "");
    case KIR_SET: return LLVMBuildStore(builder, b, a);
    case KIR_COUNTER: return emitter->values[value->scope->owner->number];
    case KIR_FOR: emit_for(emitter, value); return NULL;
    case KIR_LOOP: emit_loop(emitter, value); return NULL;
    case KIR_IF: emit_if(emitter, value); return NULL;
    case KIR_WHILE:
        next = append_block(emitter);
        branch_if(emitter, a, next, exit);
        continue_in(emitter, next);
        return NULL;

    case KIR_OPERATION:
    case KIR_LIBRARY:
    case KIR_MULTIPLY_HIGH:
    case KIR_TEST_LANES: return emit_arithmetic(emitter, value);

    case KIR_APPLY: return emit_applied(emitter, value);

    case KIR_POINTER_CAST: return a;
    case KIR_OFFSET:
    case KIR_LOAD:
    case KIR_GATHER:
    case KIR_STORE:
    case KIR_SCATTER:
    case KIR_PREFETCH:
    case KIR_ATOMIC: return emit_memory(emitter, value);

    default: return emitter->rules->emit_own(emitter, value);
    }
}

static void emit_scope(Emitter *emitter, const KirScope *scope, LLVMBasicBlockRef exit)
{
    FOR_EACH (value, scope->instructions)
        emitter->values[(*value)->number] = emit_instruction(emitter, *value, exit);
}

void add_attribute(const Emitter *emitter, const char *name, const char *setting)
{
    unsigned length = (unsigned)strlen(name);
    LLVMAttributeRef attribute =
        setting ? LLVMCreateStringAttribute(emitter->context, name, length, setting, (unsigned)strlen(setting))
                : LLVMCreateEnumAttribute(emitter->context, LLVMGetEnumAttributeKindForName(name, length), 0);
    LLVMAddAttributeAtIndex(emitter->function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, attribute);
}

void add_function(Emitter *emitter, LLVMTypeRef *parameters, int count)
{
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(emitter->context), parameters, (unsigned)count, false);
    emitter->function = LLVMAddFunction(emitter->module, emitter->name, type);
    add_attribute(emitter, "nounwind", NULL);
}

/* `result` is NULL in a kernel. */
static void emit_body(Emitter *emitter, KirValue result)
{
    emitter->builder = LLVMCreateBuilderInContext(emitter->context);
    emitter->values = NEW_ARRAY(emitter->arena, LLVMValueRef, emitter->source->live_count + 1);
    emitter->entry = append_block(emitter);
    LLVMBasicBlockRef body = append_block(emitter);
    LLVMPositionBuilderAtEnd(emitter->builder, body);
    emit_scope(emitter, emitter->source->root, NULL);
    if (result)
        LLVMBuildRet(emitter->builder, emitter->values[result->number]);
    else
        LLVMBuildRetVoid(emitter->builder);
    LLVMPositionBuilderAtEnd(emitter->builder, emitter->entry);
    LLVMBuildBr(emitter->builder, body);
    LLVMDisposeBuilder(emitter->builder);
}

void emit_kernel(Arena *arena, LLVMModuleRef module, const KirFunction *source, const char *name)
{
    Emitter emitter = {arena, source, name, source->target->backend->llvm, LLVMGetModuleContext(module), module};
    emitter.rules->declare_kernel(&emitter);
    emit_body(&emitter, NULL);
}

void emit_function(Arena *arena, LLVMValueRef declaration, const KirFunction *source, KirValue result)
{
    LLVMModuleRef module = LLVMGetGlobalParent(declaration);
    Emitter emitter = {arena,
                       source,
                       "function",
                       source->target->backend->llvm,
                       LLVMGetModuleContext(module),
                       module,
                       .function = declaration};
    emit_body(&emitter, result);
}
