/* The files that write_library leaves, and the weights that a library accepts. */
#include <dirent.h>
#include <unistd.h>

#include "test/unit/artifact_fixture.h"

#define REJECTS(bench, path, expected) FAILS(bench, try_to_load(bench, path, false), FXC_ERROR_WEIGHTS, expected)

static const float VALUES[] = {1, 2, 3, 4, 5, 6};

/* out = 10 * a + b + tied, where a is every other value, b and tied are the last three, and 10 * a is prepared. */
static void build_sum(Bench *bench, const char *first_name)
{
    Program *program = bench->program;
    Sym three = number(bench, 3);
    Buffer *a = add_weight(bench, BUFFER_WEIGHT, first_name, VALUES, 3, 2);
    Buffer *b = add_weight(bench, BUFFER_WEIGHT, "b", VALUES + 3, 3, 1);
    Buffer *tied = add_weight(bench, BUFFER_WEIGHT, "tied", VALUES + 3, 3, 1);
    add_weight(bench, BUFFER_WEIGHT, "unused", VALUES, 6, 1);
    Buffer *out = add_output(bench, DTYPE_F32, SYMS(three)), *twice = add_temporary(bench, "twice", three, 0);
    Buffer *prepared = program_add_buffer(program, BUFFER_PREPARED, DTYPE_F32, three, "prepared");
    Buffer *partial = add_temporary(bench, "partial", three, 0);
    add_launch(bench, &program->prepare, "times", three, BUFFERS(a, twice), SYMS(number(bench, 2)));
    add_launch(bench, &program->prepare, "times", three, BUFFERS(twice, prepared), SYMS(number(bench, 5)));
    add_launch(bench, &program->run, "add", three, BUFFERS(prepared, b, partial), NULL);
    add_launch(bench, &program->run, "add", three, BUFFERS(partial, tied, out), NULL);
}

static void expect_sum(Bench *bench)
{
    SUCCEEDS(bench, run_with(bench, NULL, NULL));
    HOLDS(provided(bench, 0).data, float, 18, 40, 62);
}

static Bytes contents_of(Bench *bench, const char *name)
{
    Bytes contents;
    assert_true(file_map(bench->arena, path_of(bench, name), &contents, &bench->diagnostics));
    return (Bytes){arena_copy(bench->arena, contents.bytes, contents.length, 1), contents.length};
}

static const char *put_file(Bench *bench, const char *name, const void *bytes, size_t length)
{
    assert_true(file_write(bench->arena, path_of(bench, name), bytes, length, &bench->diagnostics));
    return path_of(bench, name);
}

static void expect_diagnostic(Bench *bench, const char *expected)
{
    if (!strstr(text_string(&bench->diagnostics.text), expected))
        assert_string_equal(text_string(&bench->diagnostics.text), expected);
}

static void embedded_weights_are_stored_once_and_prepared(void **state)
{
    Bench *bench = *state;
    build_sum(bench, "a");
    IN_BOTH_MODES (bench)
        expect_sum(bench);
    assert_non_null(strstr(bench->api->describe(), "\"weight_bytes\":24,"));
    assert_non_null(strstr(bench->api->describe(), "\"prepare_launches\":2,\"launches\":2,\"waits\":false"));
    assert_int_not_equal(access(path_of(bench, "model.weights"), F_OK), 0);
}

static void external_weights_follow_the_library(void **state)
{
    Bench *bench = *state;
    bench->external_weights = true;
    build_sum(bench, "a");
    build_and_load(bench);
    expect_sum(bench);

    assert_int_equal(rename(path_of(bench, "model.so"), path_of(bench, "other.so")), 0);
    open_library(bench, "other.so");
    SUCCEEDS(bench, try_to_load(bench, NULL, false));
    assert_int_equal(rename(path_of(bench, "model.weights"), path_of(bench, "other.weights")), 0);
    SUCCEEDS(bench, try_to_load(bench, NULL, false));
    expect_sum(bench);
    assert_int_equal(unlink(path_of(bench, "other.weights")), 0);
    REJECTS(bench, NULL, "model.weights: cannot read the weights: No such file");
    REJECTS(bench, bench->folder, "has neither model.safetensors nor");
    REJECTS(bench, "/dev/null", "not a regular file");
}

static void another_models_weights_are_refused(void **state)
{
    Bench *bench = *state;
    bench->external_weights = true;
    build_sum(bench, "a");
    write_model(bench, "model.so");
    add_input(bench, "x", DTYPE_F32, SYMS(number(bench, 1)));
    write_model(bench, "other.so");
    open_library(bench, "model.so");
    REJECTS(bench, path_of(bench, "other.weights"), "other.weights: these weights do not belong to this model");
}

static const char *checkpoint(Bench *bench, const char *entries)
{
    Text file = {bench->arena};
    char *header = arena_format(bench->arena, "{%s}", entries);
    for (char *quote = header; (quote = strchr(quote, '\''));)
        *quote = '"';
    text_append_bytes(&file, &(uint64_t){strlen(header)}, sizeof(uint64_t));
    text_append(&file, header);
    text_append_bytes(&file, VALUES, sizeof VALUES);
    return put_file(bench, "checkpoint", file.bytes, file.length);
}

#define FIRST_THREE "{'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 12]}"
#define LAST_THREE "{'data_offsets': [12, 24], 'shape': [3], 'note': [{'a': null}, -1e3], 'dtype': 'F32'}"
#define A "'a\\u00e9\\ud83d\\ude00\\n': "

static void any_safetensors_file_with_the_same_tensors_will_do(void **state)
{
    Bench *bench = *state;
    build_sum(bench, "a\xc3\xa9\xf0\x9f\x98\x80\n");
    build_and_load(bench);
    const char *swapped = checkpoint(bench, "'__metadata__': {'format': 'pt'}, " A LAST_THREE ", 'tied': " FIRST_THREE);
    SUCCEEDS(bench, try_to_load(bench, swapped, false));
    SUCCEEDS(bench, run_with(bench, NULL, NULL));
    HOLDS(provided(bench, 0).data, float, 42, 54, 66);

    REJECTS(bench, checkpoint(bench, A FIRST_THREE), "'b' is missing");
    REJECTS(bench, checkpoint(bench, "'c': " FIRST_THREE), "it has no weight 'c'");
    REJECTS(bench, checkpoint(bench, "'b': " FIRST_THREE ", 'tied': " LAST_THREE), "it ties 'tied' to another");
    REJECTS(bench, checkpoint(bench, "'b': {'dtype': 'F16', 'shape': [2, 3], 'data_offsets': [0, 12]}"),
            "'b' should be f32[3], and is F16[2, 3]");
    REJECTS(bench, checkpoint(bench, "'b': {'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 8]}"), "offsets of 'b'");
    REJECTS(bench, checkpoint(bench, "'b': {'dtype': 'F32', 'shape': [3], 'data_offsets': [16, 28]}"), "cut short");
    REJECTS(bench, checkpoint(bench, "'b': {'shape': [99999999999999999999]}"), "damaged");
    REJECTS(bench, checkpoint(bench, "'__metadata__': {'fxc_weights': '3'}"), "format 3");
}

#define BOTH_EQUAL "'__metadata__': {'fxc_equal:a': 'fxc_common:b', 'fxc_equal:b': 'fxc_common:b'}, "

static void the_metadata_may_stand_for_a_tensor(void **state)
{
    Bench *bench = *state;
    build_sum(bench, "a");
    build_and_load(bench);
    const struct {
        const char *entries;
        float sums[3];
    } cases[] = {
        {BOTH_EQUAL "'fxc_common:b': " FIRST_THREE, {12, 24, 36}},
        {BOTH_EQUAL "'fxc_common:b': " FIRST_THREE ", 'a': " LAST_THREE, {42, 54, 66}},
        {BOTH_EQUAL "'fxc_common:b': " LAST_THREE ", 'b': " FIRST_THREE, {42, 54, 66}},
        {"'b': " FIRST_THREE ", '__metadata__': {'fxc_zeros:a': ''}", {2, 4, 6}},
        {"'__metadata__': {'fxc_zeros:a': ''}, 'b': " FIRST_THREE ", 'a': " LAST_THREE, {42, 54, 66}},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        SUCCEEDS(bench, try_to_load(bench, checkpoint(bench, cases[k].entries), false));
        SUCCEEDS(bench, run_with(bench, NULL, NULL));
        assert_memory_equal(provided(bench, 0).data, cases[k].sums, sizeof cases[k].sums);
    }
    REJECTS(bench, checkpoint(bench, BOTH_EQUAL "'b': " FIRST_THREE), "'a' is missing");
    REJECTS(bench, checkpoint(bench, "'__metadata__': {'fxc_equal:a': 'b'}"), "should equal a common tensor");
    REJECTS(bench, checkpoint(bench, "'fxc_common:c': " FIRST_THREE), "it has no weight 'c'");
    REJECTS(bench, checkpoint(bench, "'__metadata__': {'fxc_equal:a': 'fxc_common:c'}"), "it has no weight 'c'");
    REJECTS(bench, checkpoint(bench, "'__metadata__': {'fxc_zeros:c': ''}"), "it has no weight 'c'");
    REJECTS(bench, checkpoint(bench, "'__metadata__': {'fxc_equal:a': 3}"), "damaged");
}

static void a_damaged_header_never_loads_wrongly(void **state)
{
    Bench *bench = *state;
    bench->external_weights = true;
    build_sum(bench, "a");
    build_and_load(bench);
    Bytes whole = contents_of(bench, "model.weights");
    for (size_t length = 0; length < whole.length; length++)
        REJECTS(bench, put_file(bench, "cut", whole.bytes, length), "cut: ");
    for (size_t at = 0; at < whole.length - sizeof VALUES; at++) {
        unsigned char *copy = COPY_ARRAY(bench->arena, unsigned char, whole.bytes, whole.length);
        copy[at] = (unsigned char)"\\\"{[,\0\xff"[at % 7];
        FxcStatus status = try_to_load(bench, put_file(bench, "changed", copy, whole.length), false);
        if (status == FXC_OK)
            expect_sum(bench);
        else
            assert_int_equal(status, FXC_ERROR_WEIGHTS);
    }
}

static void names_stay_text(void **state)
{
    Bench *bench = *state;
    const char *name = "\" */ /* \\\n#error ?\?/ %n \xff\x01"
                       "7 *\\\n/";
    build_sum(bench, name);
    add_input(bench, name, DTYPE_F32, SYMS(size_symbol(bench, name, 0, 9)));
    PUSH(bench->arena, bench->program->messages, name);
    bench->external_weights = true;
    const char *library = "-1 \"odd\\name\".so";
    write_model(bench, library);
    open_library(bench, library);
    assert_string_equal(bench->api->tensor_info(FXC_INPUT, 0)->name, name);
    assert_non_null(dlsym(bench->handle, "fxc_entry__1__odd_name_"));
    SUCCEEDS(bench, try_to_load(bench, NULL, false));
    const char *command = "cc -std=c99 -Wall -Wextra -Werror -pedantic -fsyntax-only '%s'/*.h";
    assert_int_equal(system(arena_format(bench->arena, command, bench->folder)), 0); /* NOLINT */
}

static void the_same_program_gives_the_same_bytes(void **state)
{
    Bench *bench = *state;
    build_sum(bench, "a");
    write_model(bench, "model.so");
    Bytes first = contents_of(bench, "model.so");
    write_model(bench, "model.so"); /* in another temporary folder */
    Bytes second = contents_of(bench, "model.so");
    assert_int_equal(first.length, second.length);
    assert_memory_equal(first.bytes, second.bytes, first.length);
}

static int count_files(const char *folder)
{
    DIR *listing = opendir(folder);
    int count = 0;
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count - 2;
}

/* Writes with another compiler, and with temporary files going to the bench's folder. */
static bool write_with(Bench *bench, const char *compiler)
{
    const char *names[] = {"CC", "TMPDIR"}, *values[] = {compiler, bench->folder}, *before[2];
    for (int i = 0; i < 2; i++) {
        const char *value = getenv(names[i]);
        before[i] = value ? arena_string(bench->arena, value) : NULL;
        setenv(names[i], values[i], 1);
    }
    bool done = try_to_write(bench, "model.so");
    for (int i = 0; i < 2; i++)
        assert_int_equal(before[i] ? setenv(names[i], before[i], 1) : unsetenv(names[i]), 0);
    return done;
}

static void a_failed_link_leaves_the_old_library_and_nothing_else(void **state)
{
    Bench *bench = *state;
    build_sum(bench, "a");
    write_model(bench, "model.so");
    int files = count_files(bench->folder);
    assert_false(write_with(bench, "no-such-compiler"));
    expect_diagnostic(bench, "cannot run the C compiler 'no-such-compiler'");
    assert_false(write_with(bench, "cc --no-such-flag"));
    expect_diagnostic(bench, "no-such-flag");
    assert_int_equal(count_files(bench->folder), files);
    open_library(bench, "model.so");
    SUCCEEDS(bench, try_to_load(bench, NULL, false));
    expect_sum(bench);
}

static void a_users_header_is_not_replaced(void **state)
{
    Bench *bench = *state;
    put_file(bench, "model.h", "int mine;\n", 10);
    assert_false(try_to_write(bench, "model.so"));
    expect_diagnostic(bench, "model.h: error: fxc did not write this file");
    assert_memory_equal(contents_of(bench, "model.h").bytes, "int mine;\n", 10);
    assert_false(try_to_write(bench, "other.h"));
    expect_diagnostic(bench, "another extension");
}

static void a_symbol_that_no_size_decides_is_refused(void **state)
{
    Bench *bench = *state;
    Sym height = size_symbol(bench, "height", 1, 9), width = size_symbol(bench, "width", 1, 9);
    add_input(bench, "x", DTYPE_F32, SYMS(sym_multiply(height, width)));
    assert_false(try_to_write(bench, "model.so"));
    expect_diagnostic(bench, "cannot be told from the sizes of the inputs");
}

static void a_variant_for_another_processor_gets_a_message(void **state)
{
    Bench *bench = *state;
    bench->program->target = &(Target){&cpu_backend, strcmp(BASELINE.name, "armv8-a") ? "armv8-a" : "x86-64-v2"};
    write_model(bench, "model.so");
    open_library(bench, "model.so");
    FAILS(bench, try_to_load(bench, NULL, false), FXC_ERROR_UNAVAILABLE, "this processor lacks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(embedded_weights_are_stored_once_and_prepared),
        BENCH_TEST(external_weights_follow_the_library),
        BENCH_TEST(the_metadata_may_stand_for_a_tensor),
        BENCH_TEST(another_models_weights_are_refused),
        BENCH_TEST(any_safetensors_file_with_the_same_tensors_will_do),
        BENCH_TEST(a_damaged_header_never_loads_wrongly),
        BENCH_TEST(names_stay_text),
        BENCH_TEST(the_same_program_gives_the_same_bytes),
        BENCH_TEST(a_failed_link_leaves_the_old_library_and_nothing_else),
        BENCH_TEST(a_users_header_is_not_replaced),
        BENCH_TEST(a_symbol_that_no_size_decides_is_refused),
        BENCH_TEST(a_variant_for_another_processor_gets_a_message),
    };
    return cmocka_run_group_tests_name("artifact", tests, NULL, NULL);
}
