/* The kernel IR: what its ops mean on the CPU, and how it folds, shares and places them. */
#include <math.h>

#include "test/unit/jit.h"

static const Target *native(void **state)
{
    return find_target(*state, DEVICE_CPU, "native");
}

static int32_t reference_i32(Op op, int32_t a, int32_t b)
{
    bool shifts_out = b < 0 || b > 31;
    switch (op) {
    case OP_DIVIDE: return b ? (int32_t)((int64_t)a / b) : 0;
    case OP_REMAINDER: return b ? (int32_t)((int64_t)a % b) : 0;
    case OP_SHIFT_LEFT: return shifts_out ? 0 : (int32_t)((uint32_t)a << b);
    case OP_SHIFT_RIGHT: return a >> (shifts_out ? 31 : b);
    case OP_MULTIPLY: return (int32_t)((int64_t)a * b);
    case OP_MAXIMUM: return a > b ? a : b;
    default: return (int32_t)((int64_t)a - b);
    }
}

static void integer_ops_are_total_when_run_and_when_folded(void **state)
{
    static const Op ops[] = {OP_DIVIDE,   OP_REMAINDER, OP_SHIFT_LEFT, OP_SHIFT_RIGHT,
                             OP_MULTIPLY, OP_MAXIMUM,   OP_SUBTRACT};
    static const int32_t values[] = {0, 1, -1, 7, -9, 32, INT32_MIN, INT32_MAX};
    int32_t a[64], b[64], found[64];
    for (int i = 0; i < 64; i++) {
        a[i] = values[i % 8];
        b[i] = values[i / 8];
    }
    KirFunction *function = kir_create(*state, native(state));
    for (int k = 0; k < COUNT_OF(ops); k++) {
        for (int lanes = 1; lanes <= 8; lanes *= 8) {
            CpuKernel *kernel = jit_elementwise(*state, native(state), ops[k], DTYPE_I32, DTYPE_I32, lanes);
            kernel((void *[]){found, a, b}, NULL, 0, 64, NULL);
            for (int i = 0; i < 64; i++)
                assert_int_equal(found[i], reference_i32(ops[k], a[i], b[i]));
        }
        for (int i = 0; i < 64; i++) {
            int64_t folded;
            if (kir_is_integer(kir_binary_int(ops[k], kir_integer(function, DTYPE_I32, a[i]), b[i]), &folded))
                assert_int_equal(folded, reference_i32(ops[k], a[i], b[i]));
            else
                assert_true((ops[k] == OP_DIVIDE || ops[k] == OP_REMAINDER) && b[i] < -1);
        }
    }
}

static void nan_wins_an_extreme(void **state)
{
    float a[] = {NAN, 1, 2, -INFINITY}, b[] = {1, NAN, 3, -5}, found[4];
    jit_elementwise(*state, native(state), OP_MAXIMUM, DTYPE_F32, DTYPE_F32, 4)((void *[]){found, a, b}, NULL, 0, 4,
                                                                                NULL);
    assert_true(isnan(found[0]) && isnan(found[1]) && found[2] == 3 && found[3] == -5);
    jit_elementwise(*state, native(state), OP_MINIMUM, DTYPE_F32, DTYPE_F32, 1)((void *[]){found, a, b}, NULL, 0, 4,
                                                                                NULL);
    assert_true(isnan(found[0]) && isnan(found[1]) && found[2] == 2 && found[3] == -INFINITY);
}

static uint64_t element_bits(const char *elements, DType dtype, int position)
{
    uint64_t bits = 0;
    memcpy(&bits, elements + (ptrdiff_t)position * dtype_bytes(dtype), (size_t)dtype_bytes(dtype));
    return bits;
}

/* Every pattern of 16 bits; wider ones are random, with many ties for a half type among them. */
static void check_cast(Arena *arena, const Target *target, DType from, DType to, int count)
{
    char *source = NEW_ARRAY(arena, char, 8 * count), *found = NEW_ARRAY(arena, char, 8 * count);
    uint64_t random = 7;
    for (int i = 0; i < count; i++) {
        uint64_t bits = dtype_bytes(from) == 2 && count == 1 << 16 ? (uint64_t)i : next_random(&random);
        if (dtype_bytes(from) > 2 && i % 4 == 0)
            bits &= ~UINT64_C(0xfff);
        if (from == DTYPE_BOOL)
            bits &= 1;
        memcpy(source + (ptrdiff_t)i * dtype_bytes(from), &bits, (size_t)dtype_bytes(from));
    }
    jit_elementwise(arena, target, OP_CAST, from, to, 8)((void *[]){found, source, source}, NULL, 0, count, NULL);
    for (int i = 0; i < count; i++) {
        Scalar expected = scalar_cast(scalar_from_bits(element_bits(source, from, i), from), from, to);
        if (dtype_is_float(to) && isnan(expected.real))
            assert_true(isnan(scalar_from_bits(element_bits(found, to, i), to).real));
        else if (element_bits(found, to, i) != scalar_to_bits(expected, to))
            fail_msg("%s: %s %#llx to %s", target->name, dtype_name(from),
                     (unsigned long long)element_bits(source, from, i), dtype_name(to));
    }
}

static void narrow_floats_convert_exactly_on_every_level(void **state)
{
    const Target *targets[3];
    for (int level = runnable_targets(*state, targets) - 1; level >= 0; level--) {
        for (DType narrow = 0; narrow < DTYPE_COUNT; narrow++) {
            if (!dtype_is_narrow_float(narrow))
                continue;
            check_cast(*state, targets[level], narrow, DTYPE_F32, 1 << 16);
            check_cast(*state, targets[level], DTYPE_F32, narrow, 1 << 16);
        }
    }
}

static void every_cast_agrees_with_the_folder(void **state)
{
    for (DType from = 0; from < DTYPE_C64; from++)
        for (DType to = 0; to < DTYPE_C64; to++)
            check_cast(*state, native(state), from, to, 1024);
}

static void variables_cross_loops_and_branches(void **state)
{
    /* Counts the steps of Collatz's sequence. */
    KirFunction *function = kir_create(*state, native(state));
    KirVariable number = kir_variable(kir_scalar_parameter(function));
    KirVariable steps = kir_variable(kir_integer(function, DTYPE_I64, 0));
    kir_loop(function);
    KirValue current = kir_get(number);
    kir_while(kir_binary_int(OP_NOT_EQUAL, current, 1));
    kir_if(kir_cast(kir_binary_int(OP_AND, current, 1), DTYPE_BOOL));
    kir_set(number, kir_add_int(kir_multiply_int(current, 3), 1));
    kir_else(function);
    kir_set(number, kir_binary_int(OP_SHIFT_RIGHT, current, 1));
    kir_end(function);
    kir_set(steps, kir_add_int(kir_get(steps), 1));
    kir_end(function);
    KirValue total = kir_get(steps);
    kir_store(kir_pointer_parameter(function, DTYPE_I64, true), total, 0, NULL);
    int64_t found = 0;
    jit_function(*state, function)((void *[]){&found}, (int64_t[]){27}, 0, 1, NULL);
    assert_int_equal(found, 111);
}

static void lanes_move_and_reduce(void **state)
{
    KirFunction *function = kir_create(*state, native(state));
    KirValue memory = kir_pointer_parameter(function, DTYPE_I32, true), five = kir_load(memory, 5, 0, NULL);
    KirValue local = kir_local_array(function, DTYPE_I32, 7);
    KirValue changed = kir_shuffle(five, kir_splat(kir_reduce(OP_ADD, five), 5), (int[]){0, 5, 2, 3, 4}, 5);
    kir_store(local, kir_shuffle(changed, five, (int[]){0, 1, 2, 3, 4, 8, 9}, 7), 0, NULL);
    KirValue backwards = kir_add_int(kir_multiply_int(kir_iota(function, DTYPE_I32, 7), -1), 6);
    kir_store(memory, kir_gather(local, backwards, NULL), 0, NULL);
    int32_t values[7] = {1, 2, 3, 4, 5};
    jit_function(*state, function)((void *[]){values}, NULL, 0, 1, NULL);
    assert_memory_equal(values, ((int32_t[]){5, 4, 5, 4, 3, 15, 1}), sizeof values);
}

static void a_hoisted_division_does_not_trap(void **state)
{
    KirFunction *function = kir_create(*state, native(state));
    KirValue result = kir_pointer_parameter(function, DTYPE_I64, true), size = kir_scalar_parameter(function);
    KirValue zero = kir_integer(function, DTYPE_I64, 0), one = kir_integer(function, DTYPE_I64, 1);
    kir_for(zero, size, one);
    kir_store(result, kir_divide_unsigned(kir_integer(function, DTYPE_I64, 100), size), 0, NULL);
    kir_end(function);
    CpuKernel *kernel = jit_function(*state, function);
    int64_t found = -1;
    kernel((void *[]){&found}, (int64_t[]){0}, 0, 1, NULL);
    assert_int_equal(found, -1);
    kernel((void *[]){&found}, (int64_t[]){7}, 0, 1, NULL);
    assert_int_equal(found, 14);
}

static void pure_work_is_shared_hoisted_and_dropped(void **state)
{
    KirFunction *function = kir_create(*state, find_target(*state, DEVICE_CUDA, "sm_80"));
    KirValue result = kir_pointer_parameter(function, DTYPE_I64, true), size = kir_scalar_parameter(function);
    KirValue counter = kir_for(size, size, size);
    KirValue square = kir_multiply(size, size);
    assert_ptr_equal(square, kir_multiply(size, size));
    kir_binary(OP_XOR, counter, square);
    kir_store(kir_offset(result, kir_add(kir_add_int(counter, 3), square)), square, 0, NULL);
    kir_end(function);
    assert_true(kir_is_visible(square) && !kir_is_visible(counter));

    Text text = {*state};
    kir_finish(function);
    Text encoded = {*state};
    kir_encode(&encoded, function);
    kir_print(&text, kir_decode(*state, text_bytes(&encoded), function->target, NULL));
    assert_string_equal(text_string(&text), "  %1: i64 global* = pointer_parameter 0\n"
                                            "  %2: i64 = scalar_parameter 0\n"
                                            "  %3: i64 = multiply %2 %2\n"
                                            "  %4: i64 = constant 3\n"
                                            "  for %2 %2 %2\n"
                                            "    %6: i64 = counter\n"
                                            "    %7: i64 = add %6 %3\n"
                                            "    %8: i64 global* = offset %1 %7\n"
                                            "    %9: i64 global* = offset %8 %4\n"
                                            "    store %9 %3 8\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(integer_ops_are_total_when_run_and_when_folded),
        ARENA_TEST(nan_wins_an_extreme),
        ARENA_TEST(narrow_floats_convert_exactly_on_every_level),
        ARENA_TEST(every_cast_agrees_with_the_folder),
        ARENA_TEST(variables_cross_loops_and_branches),
        ARENA_TEST(lanes_move_and_reduce),
        ARENA_TEST(a_hoisted_division_does_not_trap),
        ARENA_TEST(pure_work_is_shared_hoisted_and_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
