/* Builds a Program by hand, with kernels written in C, and loads the library that write_library makes of it. */
#ifndef FXC_TEST_ARTIFACT_FIXTURE_H
#define FXC_TEST_ARTIFACT_FIXTURE_H

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/artifact/write.h"
#include "codegen/cpu/backend.h"
#include "ir/kir/instruction.h"
#include "lib/base/temporary.h"
#include "runtime/include/fxc.h"
#include "test/unit/unit.h"

/* Each works on one element for each task. */
static const char KERNELS[] =
    "#include <stdint.h>\n"
    "#define KERNEL(name) void name(void *const *p, const int64_t *s, int64_t first, int64_t end, void *scratch)\n"
    "#define EACH for (int64_t i = first; i < end; i++)\n"
    "#define F(k) ((float *)p[k])\n"
    "#define I(k) ((int64_t *)p[k])\n"
    "KERNEL(add) { EACH F(2)[i] = F(0)[i] + F(1)[i]; }\n"
    "KERNEL(times) { EACH { *(float *)scratch = F(0)[i]; F(1)[i] = *(volatile float *)scratch * s[0]; } }\n"
    "KERNEL(store) { EACH I(0)[i] = s[i]; }\n"
    "KERNEL(look_up) { EACH { int bad = I(1)[i] >= s[0]; if (bad) *(int *)p[3] = 1;\n"
    "                         F(2)[i] = F(0)[bad ? 0 : I(1)[i]]; } }\n";

#ifdef __x86_64__
static const Target BASELINE = {&cpu_backend, "x86-64-v2"};
#else
static const Target BASELINE = {&cpu_backend, "armv8-a"};
#endif

typedef struct {
    Arena *arena;
    Diagnostics diagnostics;
    const char *folder;
    SymTable *table;
    Graph *graph;
    Program *program;
    bool external_weights;

    void *handle;
    const FxcApi *api;
    FxcModel *model;
    FxcInstance *instance;
    FxcError error;
    Text printed;
} Bench;

#define SYMS(...) ((Sym[]){__VA_ARGS__, NULL})
#define BUFFERS(...) (Buffer *[]){__VA_ARGS__}, (int)(sizeof((Buffer *[]){__VA_ARGS__}) / sizeof(Buffer *))

static inline void start_program(Bench *bench)
{
    bench->table = sym_table_create(bench->arena);
    bench->graph = graph_create(bench->table);
    bench->program = NEW(bench->arena, Program);
    *bench->program = (Program){.target = &BASELINE, .arena = bench->arena, .graph = bench->graph};
}

static inline int bench_set_up(void **state)
{
    Arena *arena = arena_create();
    Bench *bench = *state = NEW(arena, Bench);
    const char *parent = getenv("TMPDIR");
    *bench = (Bench){arena, {{arena}}, mkdtemp(arena_format(arena, "%s/fxc-test-XXXXXX", parent ? parent : "/tmp"))};
    bench->printed = (Text){arena};
    start_program(bench);
    return !bench->folder;
}

static inline void unload(Bench *bench)
{
    if (!bench->handle)
        return;
    bench->api->release_model(bench->model); /* first, which the instance must survive */
    bench->api->destroy_instance(bench->instance);
    dlclose(bench->handle);
    bench->handle = NULL;
    bench->model = NULL;
    bench->instance = NULL;
}

static inline int bench_tear_down(void **state)
{
    Bench *bench = *state;
    unload(bench);
    temporary_remove(bench->folder);
    arena_destroy(bench->arena);
    return 0;
}

#define BENCH_TEST(test) cmocka_unit_test_setup_teardown(test, bench_set_up, bench_tear_down)

/* ---- Building ---- */

static inline Sym number(Bench *bench, int64_t value)
{
    return sym_constant(bench->table, value);
}

static inline Sym size_symbol(Bench *bench, const char *name, int64_t minimum, int64_t maximum)
{
    Sym symbol = sym_symbol(bench->table, (Symbol){name, {minimum, maximum}, 4});
    PUSH(bench->arena, bench->graph->symbols, symbol);
    return symbol;
}

static inline Sym late_symbol(Bench *bench, const char *name, int64_t minimum, int64_t maximum)
{
    return sym_symbol(bench->table, (Symbol){name, {minimum, maximum}, 1, true});
}

static inline Value typed(Bench *bench, DType dtype, const Sym *sizes)
{
    int rank = 0;
    while (sizes[rank])
        rank++;
    Value value = NEW(bench->arena, struct Node);
    value->dtype = dtype;
    value->shape = shape_create(bench->arena, sizes, rank);
    return value;
}

static inline Buffer *buffer_for(Bench *bench, BufferKind kind, int position, const char *name, Value value)
{
    Buffer *buffer =
        program_add_buffer(bench->program, kind, value->dtype, shape_elements(bench->table, value->shape), name);
    buffer->position = position;
    return buffer;
}

static inline Buffer *add_input(Bench *bench, const char *name, DType dtype, const Sym *sizes)
{
    PUSH(bench->arena, bench->graph->inputs, (GraphInput){name, typed(bench, dtype, sizes)});
    return buffer_for(bench, BUFFER_INPUT, bench->graph->inputs.count - 1, name, LAST(bench->graph->inputs).value);
}

static inline Buffer *add_output(Bench *bench, DType dtype, const Sym *sizes)
{
    const char *name = arena_format(bench->arena, "output_%d", bench->graph->outputs.count);
    PUSH(bench->arena, bench->graph->outputs, (GraphOutput){name, typed(bench, dtype, sizes)});
    return buffer_for(bench, BUFFER_OUTPUT, bench->graph->outputs.count - 1, name, LAST(bench->graph->outputs).value);
}

/* A vector of floats, `stride` apart. */
static inline Buffer *add_weight(Bench *bench, BufferKind kind, const char *name, const float *data, int64_t count,
                                 int64_t stride)
{
    Value value = typed(bench, DTYPE_F32, SYMS(number(bench, count)));
    SourceWeight source = {name, name, DTYPE_F32, value->shape, COPY_ARRAY(bench->arena, int64_t, &stride, 1), data};
    PUSH(bench->arena, bench->graph->weights,
         (GraphWeight){COPY_ARRAY(bench->arena, SourceWeight, &source, 1), value, kind == BUFFER_STATE ? value : NULL});
    return buffer_for(bench, kind, bench->graph->weights.count - 1, name, value);
}

static inline Buffer *add_temporary(Bench *bench, const char *name, Sym elements, int slot)
{
    Buffer *buffer = program_add_buffer(bench->program, BUFFER_TEMPORARY, DTYPE_F32, elements, name);
    buffer->slot = slot;
    return buffer;
}

static inline Step *add_step(Bench *bench, StepList *steps, Step step)
{
    PUSH(bench->arena, *steps, COPY_ARRAY(bench->arena, Step, &step, 1));
    return LAST(*steps);
}

static inline Launch *add_launch(Bench *bench, StepList *steps, const char *kernel, Sym tasks, Buffer **buffers,
                                 int buffer_count, const Sym *scalars)
{
    Arena *arena = bench->arena;
    Launch launch = {.grid = {tasks}, .scratch_bytes = number(bench, sizeof(float))};
    FOR_EACH (code, bench->program->codes)
        if (!strcmp((*code)->name, kernel))
            launch.code = *code;
    if (!launch.code) {
        launch.code = COPY_ARRAY(arena, KernelCode, (&(KernelCode){.name = kernel}), 1);
        PUSH(arena, bench->program->codes, launch.code);
    }
    for (int i = 0; i < buffer_count; i++)
        PUSH(arena, launch.pointers, (PointerArgument){buffers[i], number(bench, 0)});
    for (; scalars && *scalars; scalars++)
        PUSH(arena, launch.scalars, *scalars);
    Step *step = add_step(bench, steps, (Step){STEP_KERNEL, NEW(arena, Kernel)});
    PUSH(arena, step->launches, launch);
    Sym none = number(bench, 0);
    step->cost = COPY_ARRAY(arena, KernelCost, (&(KernelCost){none, none, none, none, none}), 1);
    return step->launches.items;
}

/* ---- Writing and loading ---- */

static inline const char *path_of(Bench *bench, const char *name)
{
    return arena_format(bench->arena, "%s/%s", bench->folder, name);
}

static inline bool try_to_write(Bench *bench, const char *name)
{
    Variant variant = {bench->program};
    if (bench->program->codes.count) {
        const char *object = path_of(bench, "kernels.o");
        FILE *compiler = popen(arena_format(bench->arena, "cc -c -fPIC -x c - -o '%s'", object), "w"); /* NOLINT */
        assert_non_null(compiler);
        fputs(KERNELS, compiler);
        assert_int_equal(pclose(compiler), 0);
        PUSH(bench->arena, variant.objects, (Bytes){0});
        assert_true(file_map(bench->arena, object, variant.objects.items, &bench->diagnostics));
    }
    Arena *arena = arena_create();
    ArtifactEntry entry = {"model", &variant.program};
    bool done = write_library(arena, &(Artifact){path_of(bench, name), &entry, 1, &variant, 1, bench->external_weights},
                              &bench->diagnostics);
    arena_destroy(arena);
    return done;
}

static inline void write_model(Bench *bench, const char *name)
{
    if (!try_to_write(bench, name))
        fail_msg("%s", text_string(&bench->diagnostics.text));
}

static inline void open_library(Bench *bench, const char *name)
{
    unload(bench);
    bench->handle = dlopen(path_of(bench, name), RTLD_NOW);
    assert_non_null(bench->handle);
    FxcEntry *entry = (FxcEntry *)dlsym(bench->handle, FXC_ENTRY_NAME);
    assert_non_null(entry);
    bench->api = entry(FXC_API_VERSION);
}

static inline void collect_print(const char *text, void *bench)
{
    text_format(&((Bench *)bench)->printed, "%s\n", text);
}

#define SUCCEEDS(bench, call) assert_string_equal((call) == FXC_OK ? "" : (bench)->error.message, "")

#define FAILS(bench, call, status, expected)                                                                           \
    do {                                                                                                               \
        assert_int_equal(call, status);                                                                                \
        if (!strstr((bench)->error.message, expected))                                                                 \
            assert_string_equal((bench)->error.message, expected);                                                     \
    } while (0)

static inline FxcStatus try_to_load(Bench *bench, const char *weights_path, bool checking)
{
    bench->api->destroy_instance(bench->instance);
    bench->api->release_model(bench->model);
    bench->instance = NULL;
    FxcModelOptions options = {sizeof options, .weights_path = weights_path, .threads = 3, .checking = checking};
    FxcInstanceOptions instance = {sizeof instance, .print = collect_print, .print_context = bench};
    FxcStatus status = bench->api->load_model(&options, &bench->model, &bench->error);
    return status ? status : bench->api->create_instance(bench->model, &instance, &bench->instance, &bench->error);
}

static inline void build_and_load(Bench *bench)
{
    write_model(bench, "model.so");
    open_library(bench, "model.so");
    SUCCEEDS(bench, try_to_load(bench, NULL, false));
}

/* Runs the block with an instance in the plain mode, and again with one in checking mode. */
#define IN_BOTH_MODES(bench)                                                                                           \
    for (int checking = (build_and_load(bench), 0); checking < 2;                                                      \
         assert_int_equal(try_to_load(bench, NULL, ++checking), FXC_OK))

/* ---- Running ---- */

#define TENSOR(code, bits, pointer, ...)                                                                               \
    ((FxcTensor){pointer,                                                                                              \
                 {FXC_DEVICE_CPU},                                                                                     \
                 sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                                                   \
                 {code, bits, 1},                                                                                      \
                 (int64_t[]){__VA_ARGS__}})
#define F32(pointer, ...) TENSOR(FXC_TYPE_FLOAT, 32, pointer, __VA_ARGS__)
#define I64(pointer, ...) TENSOR(FXC_TYPE_INT, 64, pointer, __VA_ARGS__)
#define SCALAR(value) ((FxcTensor){&(int64_t){value}, {FXC_DEVICE_CPU}, 0, {FXC_TYPE_INT, 64, 1}})

static inline FxcStatus run_with(Bench *bench, const FxcTensor *inputs, const FxcTensor *outputs)
{
    return bench->api->run(bench->instance, inputs, bench->api->tensor_count(FXC_INPUT), outputs,
                           outputs ? bench->api->tensor_count(FXC_OUTPUT) : 0, NULL, &bench->error);
}

#define RUN(bench, ...) run_with(bench, (FxcTensor[]){__VA_ARGS__}, NULL)

static inline FxcTensor provided(Bench *bench, int index)
{
    FxcTensor output;
    SUCCEEDS(bench, bench->api->get_output(bench->instance, index, &output, &bench->error));
    return output;
}

#define HOLDS(data, Type, ...) assert_memory_equal(data, ((Type[]){__VA_ARGS__}), sizeof((Type[]){__VA_ARGS__}))

#endif
