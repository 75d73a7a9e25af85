/* Code for machines that the test cannot run: CUDA, AArch64 and the wider CPU levels. */
#include <elf.h>
#include <stdlib.h>

#include "test/unit/jit.h"

static bool holds(Bytes bytes, const char *text)
{
    return memmem(bytes.bytes, bytes.length, text, strlen(text)) != NULL;
}

static KirFunction *apply_once(Arena *arena, const Target *target, Op op, DType dtype)
{
    KirFunction *function = kir_create(arena, target);
    KirValue memory = kir_pointer_parameter(function, dtype, true), operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = kir_load(kir_offset_int(memory, INT64_C(4) * i), 4, 0, NULL);
    kir_store(memory, kir_cast(kir_apply(op, operands), dtype), 0, NULL);
    return function;
}

static Variant compile_every_op(Arena *arena, const Target *target, int jobs)
{
    Program *program = empty_program(arena, target);
    for (Op op = OP_NEGATE; op_table[op].op_class == CLASS_ELEMENTWISE; op++) {
        if (op != OP_LGAMMA && op_accepts(op, DTYPE_F32))
            add_code(program, apply_once(arena, target, op, op % 2 ? DTYPE_F16 : DTYPE_BF16));
        if (op_accepts(op, DTYPE_I8))
            add_code(program, apply_once(arena, target, op, DTYPE_I8));
    }
    Diagnostics diagnostics = {{arena}};
    Variant variant;
    assert_true(compile_program(program, CODE_MACHINE, jobs, &variant, &diagnostics));
    return variant;
}

/* Does nothing on a machine without ptxas. */
static void assemble(Arena *arena, Variant variant)
{
    /* NOLINTBEGIN(bugprone-command-processor): the commands are constant but for a target's name. */
    if (system("command -v ptxas >/dev/null"))
        return;
    FILE *ptxas = popen(arena_format(arena, "ptxas -O0 -arch %s -o /dev/null -", variant.program->target->name), "w");
    /* NOLINTEND(bugprone-command-processor) */
    REQUIRE(ptxas);
    assert_int_equal(fwrite(variant.text.bytes, 1, variant.text.length, ptxas), variant.text.length);
    assert_int_equal(pclose(ptxas), 0);
}

static void every_op_makes_one_ptx_module_whatever_the_threads(void **state)
{
    const Target *target = find_target(*state, DEVICE_CUDA, "sm_80");
    Variant variant = compile_every_op(*state, target, 1);
    const char *text = (const char *)variant.text.bytes;
    assert_string_equal(text, (const char *)compile_every_op(*state, target, 3).text.bytes);
    assert_ptr_equal(strstr(text, ".version 7.0\n.target sm_80\n"), text);
    assert_null(strstr(text + 1, ".version"));
    assert_false(holds(variant.text, ".extern .func"));
    assemble(*state, variant);
}

static void every_op_compiles_for_other_cpus_without_helpers(void **state)
{
    const Target *targets[] = {find_target(*state, DEVICE_CPU, "armv8-a"),
                               find_target(*state, DEVICE_CPU, "x86-64-v4")};
    for (int i = 0; i < COUNT_OF(targets) && targets[i]; i++) {
        Variant variant = compile_every_op(*state, targets[i], 2);
        FOR_EACH (object, variant.objects) {
            Elf64_Ehdr header;
            memcpy(&header, object->bytes, sizeof header);
            assert_int_equal(header.e_machine, i ? EM_X86_64 : EM_AARCH64);
            assert_false(holds(*object, "__trunc") || holds(*object, "__extend"));
        }
    }
}

static void only_multiply_add_fuses(void **state)
{
    KirFunction *function = kir_create(*state, find_target(*state, DEVICE_CUDA, "sm_80"));
    KirValue memory = kir_pointer_parameter(function, DTYPE_F32, true), x = kir_load(memory, 1, 0, NULL);
    kir_store(memory, kir_add(kir_multiply(x, x), x), 0, NULL);
    Bytes ptx = compile_function(*state, function, CODE_MACHINE).text;
    assert_true(holds(ptx, "mul.rn.f32") && holds(ptx, "add.rn.f32") && !holds(ptx, "fma"));
}

static KirFunction *use_the_gpu(Arena *arena, const Target *target)
{
    KirFunction *function = kir_create(arena, target);
    kir_set_launch_bounds(function, 128, 2);
    KirValue input = kir_pointer_parameter(function, DTYPE_F16, false), thread = kir_thread_id(function);
    KirValue output = kir_pointer_parameter(function, DTYPE_F32, true), offset = kir_multiply_int(thread, 8);
    KirValue tile = kir_offset(kir_dynamic_shared(function, DTYPE_F16), offset);
    KirValue small = kir_offset(kir_shared_array(function, DTYPE_F16, 1024), offset);
    kir_copy_async(tile, kir_offset(input, offset), 16, kir_less(thread, kir_block_id(function, 1)));
    kir_copy_async(small, kir_offset(input, offset), 8, NULL);
    kir_commit_copies(function);
    kir_wait_copies(function, 0);
    kir_barrier(function);
    KirValue a = kir_load_matrices(tile, 4, false), b = kir_load_matrices(small, 2, true);
    KirValue sums = kir_mma(DTYPE_F16, DTYPE_F16, a, b, kir_real(function, DTYPE_F32, 0));
    sums = kir_mma(DTYPE_BF16, DTYPE_BF16, kir_load(kir_offset(input, offset), 8, 16, NULL), b, sums);
    sums = kir_mma(DTYPE_F32, DTYPE_F32, kir_round_tf32(sums), b, sums);
    kir_warp_barrier(function);
    kir_store(kir_offset(output, offset), kir_warp_shuffle(WARP_XOR, sums, thread), 16, NULL);
    kir_atomic(OP_ADD, kir_pointer_cast(output, DTYPE_I32), kir_block_count(function, 0));
    return function;
}

static void gpu_instructions_reach_every_architecture(void **state)
{
    static const char *const names[] = {"sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120"};
    static const char *const expected[] = {
        ".maxntid 128",     ".minnctapersm 2", "cp.async.cg", "cp.async.ca",    "bar.sync",
        "x4.shared.b16",    "x2.trans",        "f32.f16.f16", "f32.bf16.bf16",  "f32.tf32.tf32",
        "cvt.rna.tf32.f32", "ld.global.nc.v",  "st.global.v", "shfl.sync.bfly", "%ctaid.y",
    };
    for (int i = 0; i < COUNT_OF(names); i++) {
        KirFunction *function = use_the_gpu(*state, find_target(*state, DEVICE_CUDA, names[i]));
        Variant variant = compile_function(*state, function, CODE_MACHINE);
        for (int k = 0; k < COUNT_OF(expected); k++)
            if (!holds(variant.text, expected[k]))
                fail_msg("no %s for %s", expected[k], names[i]);
        if (find_target(*state, DEVICE_CUDA, names[i])->rank <= 90)
            assemble(*state, variant);
    }
}

static const char *compile_wide_sines(Arena *arena, const char *libdevice, Variant *variant)
{
    Program *program = empty_program(arena, find_target(arena, DEVICE_CUDA, "sm_80"));
    add_code(program, apply_once(arena, program->target, OP_SIN, DTYPE_F64));
    add_code(program, apply_once(arena, program->target, OP_COS, DTYPE_F64));
    Diagnostics diagnostics = {{arena}};
    setenv("FXC_LIBDEVICE", libdevice, true);
    bool compiled = compile_program(program, CODE_MACHINE, 1, variant, &diagnostics);
    unsetenv("FXC_LIBDEVICE");
    assert_int_equal(diagnostics.status, compiled ? STATUS_DONE : STATUS_REFUSED);
    return text_string(&diagnostics.text);
}

static void a_missing_or_wrong_libdevice_is_refused(void **state)
{
    Variant variant;
    const char *message = compile_wide_sines(*state, "/no/such/file", &variant);
    assert_non_null(strstr(message, "sin of f64 on the GPU needs CUDA's libdevice, which was not found"));
    assert_non_null(strstr(message, "FXC_LIBDEVICE"));
    assert_non_null(strstr(compile_wide_sines(*state, "/bin/sh", &variant), "is not that"));
}

static void kernels_that_share_a_libdevice_helper_join(void **state)
{
    Variant variant;
    if (strstr(compile_wide_sines(*state, "", &variant), "not found"))
        skip();
    assert_false(holds(variant.text, ".extern .func"));
    assemble(*state, variant);
}

static void an_unknown_target_lists_the_choices(void **state)
{
    Diagnostics diagnostics = {{*state}};
    assert_null(cuda_target("sm_75", &diagnostics));
    assert_int_equal(diagnostics.status, STATUS_USAGE);
    assert_non_null(strstr(text_string(&diagnostics.text), "sm_80, sm_86"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(every_op_makes_one_ptx_module_whatever_the_threads),
        ARENA_TEST(every_op_compiles_for_other_cpus_without_helpers),
        ARENA_TEST(only_multiply_add_fuses),
        ARENA_TEST(gpu_instructions_reach_every_architecture),
        ARENA_TEST(a_missing_or_wrong_libdevice_is_refused),
        ARENA_TEST(kernels_that_share_a_libdevice_helper_join),
        ARENA_TEST(an_unknown_target_lists_the_choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
