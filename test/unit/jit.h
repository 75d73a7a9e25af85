/* Compiles hand-built kernel IR, and runs it in this process. */
#ifndef FXC_TEST_UNIT_JIT_H
#define FXC_TEST_UNIT_JIT_H

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <string.h>

#include "codegen/cpu/backend.h"
#include "codegen/cuda/backend.h"
#include "codegen/llvm/compile.h"
#include "codegen/schedule/schedule.h"
#include "ir/kir/instruction.h"
#include "test/unit/unit.h"

typedef void CpuKernel(void *const *pointers, const int64_t *scalars, int64_t first_task, int64_t end_task,
                       void *scratch);

static inline int create_test_arena(void **state)
{
    *state = arena_create();
    return 0;
}

static inline int destroy_test_arena(void **state)
{
    arena_destroy(*state);
    return 0;
}

/* The test's state is an arena. */
#define ARENA_TEST(name) cmocka_unit_test_setup_teardown(name, create_test_arena, destroy_test_arena)

static inline const Target *find_target(Arena *arena, Device device, const char *name)
{
    Diagnostics diagnostics = {{arena}};
    return (device == DEVICE_CUDA ? cuda_target : cpu_target)(name, &diagnostics);
}

/* The CPU levels that this machine runs, lowest first. */
static inline int runnable_targets(Arena *arena, const Target *targets[3])
{
    static const char *const levels[] = {"x86-64-v2", "x86-64-v3", "x86-64-v4"};
    const Target *native = find_target(arena, DEVICE_CPU, "native");
    int count = 0;
    for (; count < 2 && native->name[0] == 'x' && strcmp(levels[count], native->name) != 0; count++)
        targets[count] = find_target(arena, DEVICE_CPU, levels[count]);
    targets[count] = native;
    return count + 1;
}

static inline Program *empty_program(Arena *arena, const Target *target)
{
    Program *program = NEW(arena, Program);
    program->target = target;
    program->arena = arena;
    program->graph = graph_create(sym_table_create(arena));
    return program;
}

/* Finishes the function, and names it kernel_0, kernel_1, ... */
static inline void add_code(Program *program, KirFunction *function)
{
    Arena *arena = program->graph->arena;
    KernelCode *code = code_create(arena, function, "kernel", 0);
    code->name = arena_format(arena, "kernel_%d", program->codes.count);
    PUSH(arena, program->codes, code);
}

static inline bool compile_program(const Program *program, CodeForm form, int jobs, Variant *variant,
                                   Diagnostics *diagnostics)
{
    TaskList tasks = {0};
    const Compilation *compilation = compilation_begin(program, form, NULL, &tasks, diagnostics);
    tasks_run(tasks, jobs, NULL);
    return compilation && compilation_end(compilation, variant, diagnostics);
}

static inline Variant compile_function(Arena *arena, KirFunction *function, CodeForm form)
{
    Program *program = empty_program(arena, function->target);
    add_code(program, function);
    Diagnostics diagnostics = {{arena}};
    Variant variant;
    assert_true(compile_program(program, form, 1, &variant, &diagnostics));
    return variant;
}

static inline void dispose_jit(void *jit)
{
    assert_null(LLVMOrcDisposeLLJIT(jit));
}

static inline CpuKernel *jit_function(Arena *arena, KirFunction *function)
{
    Bytes object = compile_function(arena, function, CODE_MACHINE).objects.items[0];
    /* The helpers that convert half types, which not every libgcc has. */
    assert_null(memmem(object.bytes, object.length, "__trunc", strlen("__trunc")));
    assert_null(memmem(object.bytes, object.length, "__extend", strlen("__extend")));
    LLVMOrcLLJITRef jit;
    assert_null(LLVMOrcCreateLLJIT(&jit, NULL));
    arena_defer(arena, dispose_jit, jit);
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRangeCopy((const char *)object.bytes, object.length, "");
    assert_null(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), buffer));
    LLVMOrcExecutorAddress address;
    assert_null(LLVMOrcLLJITLookup(jit, &address, "kernel_0"));
    CpuKernel *kernel;
    memcpy((void *)&kernel, &address, sizeof address);
    return kernel;
}

/* pointers[0][i] = op(pointers[1][i], pointers[2][i]) for each task i, `lanes` at a time. */
static inline CpuKernel *jit_elementwise(Arena *arena, const Target *target, Op op, DType from, DType to, int lanes)
{
    KirFunction *function = kir_create(arena, target);
    KirValue result = kir_pointer_parameter(function, to, true), sources[2], operands[3] = {0};
    for (int i = 0; i < 2; i++)
        sources[i] = kir_pointer_parameter(function, from, false);
    KirValue first = kir_first_task(function), end = kir_end_task(function);
    KirValue task = kir_for(first, end, kir_integer(function, DTYPE_I64, lanes));
    for (int i = 0; i < 2; i++)
        operands[i] = kir_load(kir_offset(sources[i], task), lanes, 0, NULL);
    KirValue value = op == OP_CAST ? kir_cast(operands[0], to) : kir_apply(op, operands);
    kir_store(kir_offset(result, task), value, 0, NULL);
    kir_end(function);
    return jit_function(arena, function);
}

static inline uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

#endif
