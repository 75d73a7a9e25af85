/* Guards, tensors and steps, through the C API of libraries made from hand-built programs. */
#include <math.h>

#include "test/unit/artifact_fixture.h"

#define REFUSES(bench, call, expected) FAILS(bench, call, FXC_ERROR_INPUT, expected)

static float zeros[4096];

static void guards_say_what_failed(void **state)
{
    Bench *bench = *state;
    Sym batch = size_symbol(bench, "batch", 2, 64);
    add_input(bench, "x", DTYPE_F32, SYMS(batch, number(bench, 16)));
    add_input(bench, "y", DTYPE_F32, SYMS(batch));
    PUSH(bench->arena, bench->graph->guards, (Guard){sym_equal(sym_modulo_int(batch, 2), number(bench, 0)), "even"});
    build_and_load(bench);

    FxcTensor y = F32(zeros, 4);
    SUCCEEDS(bench, RUN(bench, F32(zeros, 4, 16), y));
    REFUSES(bench, RUN(bench, F32(zeros, 99, 17), y), "input 'x': size mismatch at dimension 1: expected 16, got 17");
    REFUSES(bench, RUN(bench, F32(zeros, 99, 16), y),
            "input 'x': size mismatch at dimension 0: expected at most 64, got 99");
    REFUSES(bench, RUN(bench, F32(zeros, 0, 16), y), "expected at least 2, got 0");
    REFUSES(bench, RUN(bench, F32(zeros, -4, 16), y), "input 'x': the size at dimension 0 is negative");
    REFUSES(bench, RUN(bench, I64(zeros, 4, 16), y), "input 'x': type mismatch: expected f32, got i64");
    REFUSES(bench, RUN(bench, F32(zeros, 4, 16, 1), y), "input 'x': rank mismatch: expected 2, got 3");
    REFUSES(bench, RUN(bench, F32(zeros, 6, 16), y),
            "input 'y': size mismatch at dimension 0: expected batch = 6, got 4, "
            "where batch = 6 (input 'x', dimension 0)");
    for (int again = 0; again < 2; again++)
        REFUSES(bench, RUN(bench, F32(zeros, 7, 16), F32(zeros, 7)),
                "guard failed: even, where batch = 7 (input 'x', dimension 0)");
    SUCCEEDS(bench, RUN(bench, F32(zeros, 4, 16), y));
}

static void symbols_are_solved_from_sizes_and_scalars(void **state)
{
    Bench *bench = *state;
    Sym s = size_symbol(bench, "s", 1, 10), t = size_symbol(bench, "t", 1, INT64_MAX);
    Sym k = size_symbol(bench, "k", -5, 5);
    Sym half = sym_symbol(bench->table, (Symbol){"half", {1, INT64_MAX}, 2, false, sym_divide_int(t, 2)});
    PUSH(bench->arena, bench->graph->symbols, half);
    add_input(bench, "x", DTYPE_F32, SYMS(sym_multiply(s, t), sym_add_int(sym_multiply_int(s, 3), 1)));
    PUSH(bench->arena, bench->graph->inputs, (GraphInput){"count", .scalar = k});
    Buffer *out = add_output(bench, DTYPE_I64, SYMS(number(bench, 4)));
    add_launch(bench, &bench->program->run, "store", number(bench, 4), BUFFERS(out), SYMS(s, t, k, half));
    build_and_load(bench);

    SUCCEEDS(bench, RUN(bench, F32(zeros, 14, 7), SCALAR(-3)));
    HOLDS(provided(bench, 0).data, int64_t, 2, 7, -3, 3);
    REFUSES(bench, RUN(bench, F32(zeros, 14, 8), SCALAR(0)), "dimension 1: expected 3*s + 1 = 7, got 8");
    REFUSES(bench, RUN(bench, F32(zeros, 22, 34), SCALAR(0)),
            "34 stands for 3*s + 1, whose s must be at most 10, got 11");
    REFUSES(bench, RUN(bench, F32(zeros, 14, 7), SCALAR(6)),
            "input 'count': value mismatch: expected at most 5, got 6");
    REFUSES(bench, RUN(bench, F32(zeros, 2, 7), SCALAR(0)), "must be at least 1, got 0, where t = 1");
}

static int64_t by_name(Sym variable, void *values)
{
    return ((int64_t *)values)[variable->symbol->name[0] - 'a'];
}

static void sizes_evaluate_as_in_the_compiler(void **state)
{
    Bench *bench = *state;
    Sym a = size_symbol(bench, "a", INT64_MIN, INT64_MAX), b = size_symbol(bench, "b", INT64_MIN, INT64_MAX);
    PUSH(bench->arena, bench->graph->inputs, (GraphInput){"a", .scalar = a});
    PUSH(bench->arena, bench->graph->inputs, (GraphInput){"b", .scalar = b});
    const Sym *sizes = SYMS(sym_divide(a, b), sym_modulo(a, b), sym_minimum(a, b), sym_maximum(a, b), sym_less(a, b),
                            sym_equal(a, b), sym_scale(a, 0.7), sym_subtract(sym_multiply(a, b), b));
    Buffer *out = add_output(bench, DTYPE_I64, SYMS(number(bench, 8)));
    add_launch(bench, &bench->program->run, "store", number(bench, 8), BUFFERS(out), sizes);
    /* A launch that is skipped may have arguments that overflow. */
    add_launch(bench, &bench->program->run, "store", number(bench, 1), BUFFERS(out),
               SYMS(sym_multiply(a, sym_multiply(a, a))))
        ->condition = sym_equal(b, number(bench, 100));
    build_and_load(bench);

    for (int64_t left = -7; left <= 7; left++)
        for (int64_t right = -3; right <= 3; right++) {
            SUCCEEDS(bench, RUN(bench, SCALAR(left), SCALAR(right)));
            for (int i = 0; sizes[i]; i++)
                assert_int_equal(((int64_t *)provided(bench, 0).data)[i],
                                 sym_evaluate(sizes[i], by_name, (int64_t[]){left, right}));
        }
    SUCCEEDS(bench, RUN(bench, SCALAR(INT64_C(1) << 40), SCALAR(1)));
    REFUSES(bench, RUN(bench, SCALAR(INT64_C(1) << 40), SCALAR(100)), "does not fit in 64 bits");
    REFUSES(bench, RUN(bench, SCALAR(INT64_MIN), SCALAR(-1)), "does not fit in 64 bits");
}

/* out = 3 * (2 * x) + 2 * x, over [rows, 2]; the first two temporaries share a slot. */
static void build_times_eight(Bench *bench)
{
    Sym rows = size_symbol(bench, "rows", 0, INT64_MAX), two = number(bench, 2), count = sym_multiply(rows, two);
    Buffer *x = add_input(bench, "x", DTYPE_F32, SYMS(rows, two)), *out = add_output(bench, DTYPE_F32, SYMS(rows, two));
    Buffer *small = add_temporary(bench, "small", two, 0), *twice = add_temporary(bench, "twice", count, 0);
    Buffer *sixfold = add_temporary(bench, "sixfold", count, 1);
    StepList *run = &bench->program->run;
    add_launch(bench, run, "times", sym_minimum(count, two), BUFFERS(x, small), SYMS(two));
    add_launch(bench, run, "times", count, BUFFERS(x, twice), SYMS(two));
    add_launch(bench, run, "times", count, BUFFERS(twice, sixfold), SYMS(number(bench, 3)));
    add_launch(bench, run, "add", count, BUFFERS(twice, sixfold, out), NULL);
}

static void the_arena_follows_the_shape(void **state)
{
    Bench *bench = *state;
    build_times_eight(bench);
    enum { MOST = 300000 };
    float *x = NEW_ARRAY(bench->arena, float, 2 * MOST), *y = NEW_ARRAY(bench->arena, float, 2 * MOST);
    for (int i = 0; i < 2 * MOST; i++)
        x[i] = (float)i;
    IN_BOTH_MODES (bench) {
        static const int64_t all_rows[] = {3, 0, MOST, 1, 1000, 1000, 3};
        for (int k = 0; k < COUNT_OF(all_rows); k++) {
            FxcTensor input = F32(x, all_rows[k], 2), output;
            SUCCEEDS(bench, bench->api->infer_outputs(bench->instance, &input, 1, &output, 1, &bench->error));
            HOLDS(output.shape, int64_t, all_rows[k], 2);
            output.data = memset(y, 0, sizeof(float) * 2 * MOST);
            SUCCEEDS(bench, run_with(bench, &input, &output));
            int wrong = 0;
            for (int i = 0; i < 2 * MOST; i++)
                wrong += y[i] != (i < 2 * all_rows[k] ? 8 * x[i] : 0);
            assert_int_equal(wrong, 0);
        }
    }
}

static void strided_and_misaligned_tensors_are_copied(void **state)
{
    Bench *bench = *state;
    build_times_eight(bench);
    IN_BOTH_MODES (bench) {
        float x[] = {1, 2, 3, 4, 5, 6}, y[12] = {0};
        FxcTensor transposed = F32(x, 3, 2), spaced = F32(y, 3, 2), reversed = F32(x + 4, 3, 2);
        transposed.strides = (int64_t[]){1, 3};
        spaced.strides = (int64_t[]){4, 2};
        SUCCEEDS(bench, run_with(bench, &transposed, &spaced));
        HOLDS(y, float, 8, 0, 32, 0, 16, 0, 40, 0, 24, 0, 48, 0);

        reversed.strides = (int64_t[]){-2, 0};
        SUCCEEDS(bench, RUN(bench, reversed));
        HOLDS(provided(bench, 0).data, float, 40, 40, 24, 24, 8, 8);

        _Alignas(float) char bytes[1 + sizeof x];
        memcpy(bytes + 1, x, sizeof x);
        FxcTensor misaligned = F32(bytes, 3, 2);
        misaligned.byte_offset = 1;
        SUCCEEDS(bench, RUN(bench, misaligned));
        HOLDS(provided(bench, 0).data, float, 8, 16, 24, 32, 40, 48);

        SUCCEEDS(bench, RUN(bench, provided(bench, 0)));
        SUCCEEDS(bench, bench->api->copy_output(bench->instance, 0, &spaced, &bench->error));
        HOLDS(y, float, 64, 0, 128, 0, 192, 0, 256, 0, 320, 0, 384, 0);
    }
}

static void bad_calls_are_refused(void **state)
{
    Bench *bench = *state;
    build_times_eight(bench);
    build_and_load(bench);
    const FxcApi *api = bench->api;
    FxcError *error = &bench->error;
    float y[8];
    FxcTensor x = F32(zeros, 4, 2), folded = F32(y, 4, 2), remote = x, endless = x, result;
    folded.strides = (int64_t[]){1, 1};
    remote.device.device_type = FXC_DEVICE_CUDA;
    endless.strides = (int64_t[]){INT64_MAX / 4, 1};

    REFUSES(bench, run_with(bench, &x, &F32(zeros + 7, 4, 2)),
            "'output_0' is written, so it must not overlap input 'x'");
    SUCCEEDS(bench, run_with(bench, &x, &F32(zeros + 8, 4, 2)));
    REFUSES(bench, run_with(bench, &x, &folded), "its strides must keep its elements apart");
    REFUSES(bench, run_with(bench, &x, &F32(y, 3, 2)), "'output_0': size mismatch at dimension 0: expected 4, got 3");
    REFUSES(bench, RUN(bench, remote), "device mismatch: expected cpu, got cuda:0");
    REFUSES(bench, RUN(bench, endless), "outside the address space");
    FAILS(bench, RUN(bench, F32(NULL, 4, 2)), FXC_ERROR_USAGE, "its data is NULL");
    FAILS(bench, RUN(bench, F32(zeros, INT64_C(1) << 56, 2)), FXC_ERROR_MEMORY, "out of memory");
    FAILS(bench, api->run(bench->instance, &x, 2, NULL, 0, NULL, error), FXC_ERROR_USAGE, "expected 1, got 2");
    FAILS(bench, api->get_output(bench->instance, 0, &result, error), FXC_ERROR_USAGE, "the latest run");
    FAILS(bench, api->get_state(bench->instance, 0, &x, error), FXC_ERROR_USAGE, "there is no state 0");
    assert_int_equal(api->run(NULL, &x, 1, NULL, 0, NULL, NULL), FXC_ERROR_USAGE);
    assert_null(api->tensor_info(FXC_INPUT, 1));
    SUCCEEDS(bench, RUN(bench, x));
}

static void options_may_be_older_or_newer(void **state)
{
    Bench *bench = *state;
    build_and_load(bench);
    FxcModel *model;
    struct {
        FxcModelOptions known;
        int64_t later;
    } newer = {{sizeof newer}, 0};
    SUCCEEDS(bench, bench->api->load_model(&newer.known, &model, &bench->error));
    bench->api->release_model(model);
    newer.later = 1;
    FAILS(bench, bench->api->load_model(&newer.known, &model, &bench->error), FXC_ERROR_USAGE, "newer");

    FxcModelOptions options = {offsetof(FxcModelOptions, variant), .threads = -1};
    SUCCEEDS(bench, bench->api->load_model(&options, &model, &bench->error));
    bench->api->release_model(model);
    options.struct_size = 0;
    FAILS(bench, bench->api->load_model(&options, &model, &bench->error), FXC_ERROR_USAGE, "struct_size");
    options = (FxcModelOptions){sizeof options, FXC_DEVICE_CUDA};
    FAILS(bench, bench->api->load_model(&options, &model, &bench->error), FXC_ERROR_UNAVAILABLE, "code for cuda");
    assert_null(model);
    assert_null(((FxcEntry *)dlsym(bench->handle, "fxc_entry_model"))(FXC_API_VERSION + 1));
}

static void state_and_written_inputs_are_updated(void **state)
{
    Bench *bench = *state;
    Sym two = number(bench, 2);
    Buffer *x = add_input(bench, "x", DTYPE_F32, SYMS(two));
    LAST(bench->graph->inputs).update = LAST(bench->graph->inputs).value;
    Buffer *total = add_weight(bench, BUFFER_STATE, "total", (float[]){10, 20}, 2, 1);
    add_launch(bench, &bench->program->run, "add", two, BUFFERS(x, total, total), NULL);
    add_step(bench, &bench->program->run, (Step){STEP_COPY, .source = total, .destination = x});
    IN_BOTH_MODES (bench) {
        const FxcApi *api = bench->api;
        assert_int_equal(api->tensor_info(FXC_INPUT, 0)->flags, FXC_TENSOR_MUTATED);
        assert_string_equal(api->tensor_info(FXC_STATE, 0)->name, "total");
        float values[] = {1, 2, 3}, copy[2];
        SUCCEEDS(bench, RUN(bench, F32(values, 2)));
        REFUSES(bench, RUN(bench, F32(values, 3)), "expected 2, got 3");
        SUCCEEDS(bench, RUN(bench, F32(values, 2)));
        HOLDS(values, float, 22, 44, 3);

        FxcInstance *other;
        SUCCEEDS(bench, api->create_instance(bench->model, NULL, &other, &bench->error));
        SUCCEEDS(bench, api->get_state(other, 0, &F32(copy, 2), &bench->error));
        api->destroy_instance(other);
        HOLDS(copy, float, 10, 20);

        SUCCEEDS(bench, api->set_state(bench->instance, 0, &F32(values + 1, 2), &bench->error));
        SUCCEEDS(bench, RUN(bench, F32(copy, 2)));
        HOLDS(copy, float, 54, 23);
        SUCCEEDS(bench, api->reset_state(bench->instance, &bench->error));
        SUCCEEDS(bench, api->get_state(bench->instance, 0, &F32(copy, 2), &bench->error));
        HOLDS(copy, float, 10, 20);
    }
}

static void a_failed_check_is_reported_once(void **state)
{
    Bench *bench = *state;
    Sym one = number(bench, 1);
    Buffer *table = add_weight(bench, BUFFER_WEIGHT, "table", (float[]){5, 6, 7}, 3, 1);
    Buffer *index = add_input(bench, "index", DTYPE_I64, SYMS(one)), *out = add_output(bench, DTYPE_F32, SYMS(one));
    PUSH(bench->arena, bench->program->messages, "index out of range: 100%s");
    add_launch(bench, &bench->program->run, "look_up", one, BUFFERS(table, index, out, NULL), SYMS(number(bench, 3)));
    IN_BOTH_MODES (bench) {
        REFUSES(bench, RUN(bench, I64(&(int64_t){3}, 1)), "index out of range: 100%s");
        SUCCEEDS(bench, RUN(bench, I64(&(int64_t){2}, 1)));
        HOLDS(provided(bench, 0).data, float, 7);
    }
}

static void add_print(Bench *bench, StepList *steps, const char *text, StepValue printed)
{
    const char **pieces = COPY_ARRAY(bench->arena, const char *, ((const char *[]){text, ""}), 2);
    Step *step = add_step(bench, steps, (Step){STEP_PRINT, .pieces = pieces});
    PUSH(bench->arena, step->values, printed);
}

/* n = count[0]; assert n != 4; for i < n: { out[i] = i * x[i]; stop unless i < 3; print i as even or odd } */
static void values_read_from_data_steer_the_run(void **state)
{
    Bench *bench = *state;
    Sym n = late_symbol(bench, "n", 0, 5), i = late_symbol(bench, "i", 0, INT64_MAX), two = number(bench, 2);
    Buffer *count = add_input(bench, "count", DTYPE_I64, SYMS(number(bench, 1)));
    Buffer *x = add_input(bench, "x", DTYPE_F32, SYMS(number(bench, 5)));
    Buffer *scaled = add_temporary(bench, "scaled", n, -1),
           *out = add_output(bench, DTYPE_F32, SYMS(n, number(bench, 1)));
    StepList *run = &bench->program->run;
    add_step(bench, run, (Step){STEP_READ, .source = count, .symbol = n});
    add_step(bench, run, (Step){STEP_ASSERT, .condition = sym_not(sym_equal(n, number(bench, 4))), .message = "not 4"});
    add_step(bench, run, (Step){STEP_ALLOCATE, .destination = scaled});
    add_step(bench, run, (Step){STEP_ALLOCATE, .destination = out});
    Step *loop =
        add_step(bench, run, (Step){STEP_LOOP, .symbol = i, .trips = n, .condition = sym_less(i, number(bench, 3))});
    Launch *launch = add_launch(bench, &loop->test, "times", number(bench, 1), BUFFERS(x, scaled), SYMS(i));
    launch->pointers.items[0].offset = launch->pointers.items[1].offset = sym_multiply_int(i, sizeof(float));
    Step *branch = add_step(bench, &loop->body, (Step){STEP_IF, .condition = sym_modulo(i, two)});
    add_print(bench, &branch->body, "odd ", (StepValue){.scalar = i});
    add_print(bench, &branch->alternative, "even ", (StepValue){.scalar = i});
    add_step(bench, run, (Step){STEP_COPY, .source = scaled, .destination = out});

    IN_BOTH_MODES (bench) {
        FxcTensor inputs[] = {I64(&(int64_t){2}, 1), F32(((float[]){1, 2, 3, 4, 5}), 5)}, output;
        SUCCEEDS(bench, bench->api->infer_outputs(bench->instance, inputs, 2, &output, 1, &bench->error));
        HOLDS(output.shape, int64_t, -1, 1);
        FAILS(bench, run_with(bench, inputs, &F32(zeros, 2, 1)), FXC_ERROR_USAGE, "depend on data");
        bench->printed = (Text){bench->arena};
        SUCCEEDS(bench, run_with(bench, inputs, &output));
        HOLDS(provided(bench, 0).shape, int64_t, 2, 1);
        HOLDS(provided(bench, 0).data, float, 0, 2);

        SUCCEEDS(bench, RUN(bench, I64(&(int64_t){5}, 1), inputs[1]));
        HOLDS(provided(bench, 0).data, float, 0, 2, 6, 12);
        if (checking) /* the loop ended before this one was written */
            assert_true(isnan(((float *)provided(bench, 0).data)[4]));
        assert_string_equal(text_string(&bench->printed), "even 0\nodd 1\neven 0\nodd 1\neven 2\n");

        SUCCEEDS(bench, RUN(bench, I64(&(int64_t){0}, 1), inputs[1]));
        HOLDS(provided(bench, 0).shape, int64_t, 0, 1);
        REFUSES(bench, RUN(bench, I64(&(int64_t){4}, 1), inputs[1]), "not 4, where n = 4");
        REFUSES(bench, RUN(bench, I64(&(int64_t){6}, 1), inputs[1]), "at most 5, got 6");
    }
}

static void tensors_print_as_nested_lists(void **state)
{
    Bench *bench = *state;
    static const DType types[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_I8, DTYPE_BOOL};
    for (int k = 0; k < COUNT_OF(types); k++) {
        Sym rows = size_symbol(bench, "rows", 0, INT64_MAX);
        Buffer *input = add_input(bench, dtype_name(types[k]), types[k], SYMS(rows, number(bench, 2)));
        add_print(bench, &bench->program->run, "", (StepValue){input, LAST(bench->graph->inputs).value->shape});
    }
    build_and_load(bench);
    SUCCEEDS(bench, RUN(bench, F32(((float[]){0.1f, -2, INFINITY, 16777216}), 2, 2),
                        TENSOR(FXC_TYPE_FLOAT, 16, ((uint16_t[]){0x3e00, 0xfe00}), 1, 2),
                        TENSOR(FXC_TYPE_BFLOAT, 16, ((uint16_t[]){0xc020, 0}), 1, 2),
                        TENSOR(FXC_TYPE_INT, 8, ((int8_t[]){-128, 5}), 1, 2), TENSOR(FXC_TYPE_BOOL, 8, zeros, 600, 2)));
    assert_string_equal(text_string(&bench->printed),
                        "[[0.1, -2.0], [inf, 16777216.0]]\n[[1.5, nan]]\n[[-2.5, 0.0]]\n[[-128, 5]]\n"
                        "[[False, False], [False, False], [False, False], ..., "
                        "[False, False], [False, False], [False, False]]\n");
}

static void checking_mode_finds_a_write_past_a_buffer(void **state)
{
    Bench *bench = *state;
    Sym four = number(bench, 4);
    Buffer *x = add_input(bench, "x", DTYPE_F32, SYMS(four));
    add_launch(bench, &bench->program->run, "times", four,
               BUFFERS(x, add_temporary(bench, "short", number(bench, 3), 0)), SYMS(four));
    write_model(bench, "model.so");
    open_library(bench, "model.so");
    SUCCEEDS(bench, try_to_load(bench, NULL, true));
    FAILS(bench, RUN(bench, F32(zeros, 4)), FXC_ERROR_FAULT, "wrote outside buffer 'short'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(guards_say_what_failed),
        BENCH_TEST(symbols_are_solved_from_sizes_and_scalars),
        BENCH_TEST(sizes_evaluate_as_in_the_compiler),
        BENCH_TEST(the_arena_follows_the_shape),
        BENCH_TEST(strided_and_misaligned_tensors_are_copied),
        BENCH_TEST(bad_calls_are_refused),
        BENCH_TEST(options_may_be_older_or_newer),
        BENCH_TEST(state_and_written_inputs_are_updated),
        BENCH_TEST(a_failed_check_is_reported_once),
        BENCH_TEST(values_read_from_data_steer_the_run),
        BENCH_TEST(tensors_print_as_nested_lists),
        BENCH_TEST(checking_mode_finds_a_write_past_a_buffer),
    };
    return cmocka_run_group_tests_name("runtime", tests, NULL, NULL);
}
