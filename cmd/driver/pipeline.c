#include "cmd/driver/pipeline.h"

#include <string.h>

#include "cmd/driver/cache.h"
#include "cmd/driver/custom_ops.h"
#include "cmd/driver/dependencies.h"
#include "cmd/driver/process.h"
#include "cmd/driver/progress.h"
#include "cmd/driver/targets.h"
#include "cmd/driver/tuning_file.h"
#include "codegen/codegen.h"
#include "codegen/custom/custom.h"
#include "ir/formats/model.h"
#include "lib/base/jobserver.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"
#include "passes/passes.h"

typedef struct {
    Arena *arena;
    const Options *options;
    Diagnostics *diagnostics;
    SourceModel *model;
    Graph *primitives; /* what every target starts from */
    LIST(Variant) variants;
    DecomposeNotes *notes; /* NULL unless the build ends before code is generated */
    Artifact artifact;
    Linking *linking;
    StringList files_read;
    Text timings;
    Progress *progress;

    /* Of the variant that is being built. */
    const Target *target;
    const Tuning *tuning;
    Graph *graph;
    Program *program;
} Build;

static bool emits(const Options *options, const char *form)
{
    return !strcmp(options->emit, form);
}

static bool emits_text(const Options *options)
{
    return !emits(options, "so") && !emits(options, "stub");
}

/* The output, and the files that go beside it. */
static StringList files_written(Arena *arena, const Options *options, const SourceModel *model)
{
    StringList paths = {0};
    if (!options->output)
        return paths;
    PUSH(arena, paths, options->output);
    if (dependency_path(arena, options))
        PUSH(arena, paths, dependency_path(arena, options));
    if (options->command == COMMAND_CONVERT) {
        if (model->weights.count)
            PUSH(arena, paths, arena_format(arena, "%s.safetensors", options->output));
    } else if (options->command == COMMAND_COMPILE && !emits_text(options)) {
        PUSH(arena, paths, path_with_extension(arena, options->output, ".h"));
        if (emits(options, "stub") || !strcmp(options->weight_storage, "external"))
            PUSH(arena, paths, weights_path_of(arena, options->output, emits(options, "stub")));
    }
    return paths;
}

SourceModel *pipeline_read(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    ReadOptions reading = {.model_name = options->model_name, .confinement.granted = options->readable};
    FOR_EACH (size, options->sizes)
        if (!read_options_add_size(arena, &reading, *size, diagnostics))
            return NULL;
    SourceModel *model = model_read(arena, options->operand, &reading, diagnostics);
    if (!model || !custom_ops_attach(model, options, diagnostics))
        return NULL;
    StringList outputs = files_written(arena, options, model);
    FOR_EACH (output, outputs)
        if (!output_spares(*output, options->operand, "the model", diagnostics) ||
            !output_spares(*output, model->weights_path, "the model's weights", diagnostics) ||
            !output_spares_custom_ops(*output, model->custom, diagnostics))
            return NULL;
    return model;
}

static bool pass_read(Build *build)
{
    build->model = pipeline_read(build->arena, build->options, build->diagnostics);
    return build->model;
}

static bool pass_decompose(Build *build)
{
    DecomposeOptions options = {build->options->max_unroll_nodes, !strcmp(build->options->prints, "drop")};
    options.notes = build->notes;
    build->graph = build->primitives = decompose(build->model, &options, build->diagnostics);
    return build->graph;
}

static bool pass_buckets(Build *build)
{
    return bucket_collectives(build->primitives, (int64_t)build->options->bucket_megabytes << 20, build->diagnostics);
}

static bool pass_attention(Build *build)
{
    build->graph = fuse_attention(build->graph, build->target, build->diagnostics);
    return build->graph;
}

static bool pass_winograd(Build *build)
{
    if (build->target->device == DEVICE_CPU)
        build->graph = use_winograd(build->graph, build->target, build->diagnostics);
    return build->graph;
}

static bool pass_layout(Build *build)
{
    build->graph = build->target->device == DEVICE_CUDA
                       ? lay_out_for_cuda(build->graph, build->target, build->diagnostics)
                       : lay_out_for_cpu(build->graph, build->target, build->diagnostics);
    return build->graph;
}

static bool pass_partition(Build *build)
{
    build->program = partition(build->graph, build->target, !build->options->no_fuse);
    return true;
}

static bool pass_schedule(Build *build)
{
    build->program->allows_tf32 = build->options->tf32;
    return schedule_tuned_program(build->program, build->tuning, build->diagnostics);
}

static bool pass_plan_memory(Build *build)
{
    plan_memory(build->program);
    PUSH(build->arena, build->variants, (Variant){build->program});
    return true;
}

static int thread_count(const Options *options)
{
    JobserverState make = jobserver_join();
    if (make == JOBSERVER_UNREACHABLE && options->verbose)
        fputs("fxc: Make keeps its jobserver from this command; start the recipe's line with '+'\n", stderr);
    if (options->jobs)
        return options->jobs;
    return make == JOBSERVER_SERIAL || make == JOBSERVER_UNREACHABLE ? 1 : processor_count();
}

/* The kernels of all variants share the threads with whatever of the link does not need them. */
static bool pass_llvm(Build *build)
{
    const Options *options = build->options;
    Arena *arena = build->arena;
    int count = build->variants.count;
    CodeForm form = emits(options, "llvm") ? CODE_LLVM : CODE_MACHINE;
    Cache *cache = count && form == CODE_MACHINE ? reuse_open(arena, options) : NULL;
    Compilation **compilations = NEW_ARRAY(arena, Compilation *, count);
    TaskList tasks = {0};
    for (int k = 0; k < count; k++)
        if (!(compilations[k] =
                  compilation_begin(build->variants.items[k].program, form, cache, &tasks, build->diagnostics)))
            return false;
    build->artifact = (Artifact){options->output, build->variants.items, count,
                                 !strcmp(options->weight_storage, "external"), options->cubin};
    build->artifact.threads = thread_count(options);
    build->artifact.python_call = build->model->python_call;
    build->artifact.graph_digest = model_digest_with_ops(arena, build->model);
    if (emits(options, "so") && !options->cubin &&
        !(build->linking = linking_begin(arena, &build->artifact, &tasks, build->diagnostics)))
        return false;
    tasks_run(tasks, build->artifact.threads, progress_enter(build->progress, "generating code", tasks.count));
    for (int k = 0; k < count; k++)
        if (!compilation_end(compilations[k], &build->variants.items[k], build->diagnostics))
            return false;
    reuse_report(arena, options, cache, build->variants.items, count);
    return emits_text(options) ||
           compile_externals(arena, build->variants.items, count, &build->artifact.libraries, build->diagnostics);
}

static bool write_text(Build *build)
{
    Text text = {build->arena}, graph = {build->arena};
    if (emits(build->options, "ir"))
        graph_print(&graph, build->primitives);
    text_append(&text, as_printable_lines(build->arena, text_string(&graph)));
    FOR_EACH (variant, build->variants)
        if (variant->text.length)
            text_append_bytes(&text, variant->text.bytes, variant->text.length);
    return file_write(build->arena, build->options->output, text.bytes, text.length, build->diagnostics);
}

/* Before the output, so that no output is ever newer than the list of what it was made from. */
static bool write_dependencies(Build *build)
{
    const Options *options = build->options;
    const char *path = dependency_path(build->arena, options);
    if (options->configuration_read)
        file_note_read(options->configuration_read);
    file_log_reads(NULL, NULL);
    if (!path)
        return true;
    if (!options->dependency_file && !output_is_plain(path, build->diagnostics))
        return false;
    FOR_EACH (input, build->files_read)
        if (!output_spares(path, *input, "a file that the build reads", build->diagnostics))
            return false;
    Text text = {build->arena};
    return dependency_rules(&text, options->output, build->files_read, build->diagnostics) &&
           file_write(build->arena, path, text.bytes, text.length, build->diagnostics);
}

static bool pass_link(Build *build)
{
    if (!write_dependencies(build))
        return false;
    if (emits_text(build->options))
        return write_text(build);
    if (build->linking)
        return linking_end(build->linking);
    return emits(build->options, "stub") ? write_stub(build->arena, &build->artifact, build->diagnostics)
                                         : write_library(build->arena, &build->artifact, build->diagnostics);
}

typedef enum { STAGE_MODEL, STAGE_TARGET, STAGE_OUTPUT } Stage;
typedef enum { LEAVES_OTHER, LEAVES_GRAPH, LEAVES_PROGRAM } Leaves;

typedef struct {
    const char *name;
    bool (*run)(Build *build);
    Stage stage;
    Leaves leaves;                    /* what is verified and dumped afterwards */
    enum { REQUIRED, OPTIONAL } need; /* skipping an optional pass changes results by rounding at most */
} Pass;

/* clang-format off */
static const Pass pipeline[] = {
    {"read",        pass_read,        STAGE_MODEL,  LEAVES_OTHER},
    {"decompose",   pass_decompose,   STAGE_MODEL,  LEAVES_GRAPH},
    {"buckets",     pass_buckets,     STAGE_MODEL,  LEAVES_GRAPH, OPTIONAL},
    {"attention",   pass_attention,   STAGE_TARGET, LEAVES_GRAPH, OPTIONAL}, /* before layout packs its products */
    {"winograd",    pass_winograd,    STAGE_TARGET, LEAVES_GRAPH, OPTIONAL},
    {"layout",      pass_layout,      STAGE_TARGET, LEAVES_GRAPH},
    {"partition",   pass_partition,   STAGE_TARGET, LEAVES_PROGRAM},
    {"schedule",    pass_schedule,    STAGE_TARGET, LEAVES_PROGRAM},
    {"plan-memory", pass_plan_memory, STAGE_TARGET, LEAVES_PROGRAM}, /* after schedule, which adds temporaries */
    {"llvm",        pass_llvm,        STAGE_OUTPUT, LEAVES_OTHER},
    {"link",        pass_link,        STAGE_OUTPUT, LEAVES_OTHER},
};
/* clang-format on */

static void dump(const Build *build, const Pass *pass, const char *label)
{
    StringList wanted = build->options->dump_after;
    if (pass->leaves == LEAVES_OTHER || !(words_contain(wanted, pass->name) || words_contain(wanted, "all")))
        return;
    Text text = {build->arena};
    if (pass->leaves == LEAVES_GRAPH)
        graph_print(&text, build->graph);
    else
        program_print(&text, build->program);
    print_plainly(stderr, "// after %s\n%s", label, text_string(&text));
}

static bool sizes_fit(const Build *build)
{
    return !build->model || !sym_table_overflowed(build->model->table) ||
           refuse(build->diagnostics, (Location){build->model->path},
                  "a size or an index of this model does not fit in 64 bits");
}

static bool run_pass(Build *build, const Pass *pass)
{
    const char *label = pass->name;
    if (pass->stage == STAGE_TARGET)
        label = arena_format(build->arena, "%s for %s", pass->name, build->target->name);
    set_activity(label);
    progress_enter(build->progress, label, 0);
    double start = seconds_now();
    bool done = pass->run(build);
    REQUIRE(done || failed(build->diagnostics));
    done = sizes_fit(build) && !failed(build->diagnostics);
    if (done)
        dump(build, pass, label);
    if (done && pass->leaves == LEAVES_GRAPH && !graph_verify(build->graph, build->diagnostics)) {
        explain(build->diagnostics, "after %s", label);
        done = false;
    }
    text_format(&build->timings, "%10.1f ms  %s\n", (seconds_now() - start) * 1e3, label);
    set_activity(NULL);
    return done;
}

static bool is_skipped(const Options *options, const Pass *pass)
{
    return pass->need == OPTIONAL && (options->no_fuse || words_contain(options->skip, pass->name));
}

static bool run_stage(Build *build, Stage stage)
{
    for (const Pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++)
        if (pass->stage == stage && !is_skipped(build->options, pass) && !run_pass(build, pass))
            return false;
    return true;
}

static bool run_stages(Build *build, TargetList targets)
{
    const Tuning *tunings = tunings_read(build->arena, build->options, targets, build->diagnostics);
    if (!tunings || !run_stage(build, STAGE_MODEL))
        return false;
    for (int k = 0; k < targets.count && !emits(build->options, "ir"); k++) {
        build->target = targets.items[k];
        build->tuning = &tunings[k];
        build->graph = build->primitives;
        if (!run_stage(build, STAGE_TARGET))
            return false;
    }
    return build->notes || run_stage(build, STAGE_OUTPUT);
}

bool pipeline_analyse(Arena *arena, const Options *options, Analysis *analysis, Diagnostics *diagnostics)
{
    *analysis = (Analysis){0};
    TargetList targets = {0};
    Build build = {arena, options, diagnostics, .notes = &analysis->notes, .timings = {arena}};
    if (!choose_targets(arena, options, &targets, diagnostics) || !run_stages(&build, targets))
        return false;
    analysis->model = build.model;
    analysis->primitives = build.primitives;
    FOR_EACH (variant, build.variants)
        PUSH(arena, analysis->programs, variant->program);
    return true;
}

bool pipeline_compile(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    if (!emits_text(options) && !strcmp(options->output, "-"))
        return refuse_usage(diagnostics, "--emit %s writes several files, so -o needs a path", options->emit);
    const char *dependencies = dependency_path(arena, options);
    if (dependencies && (!strcmp(options->output, "-") || !strcmp(options->output, dependencies)))
        return refuse_usage(diagnostics, "a dependency file needs -o to name another file");
    TargetList targets = {0};
    if (!choose_targets(arena, options, &targets, diagnostics))
        return false;

    Build build = {arena, options, diagnostics, .timings = {arena}};
    double start = seconds_now();
    if (!options->verbose && !options->dump_after.count && strcmp(options->output, "-") != 0)
        build.progress = progress_start(arena);
    file_log_reads(arena, &build.files_read);
    bool done = run_stages(&build, targets);
    file_log_reads(NULL, NULL);
    progress_stop(build.progress);
    if (options->time_passes)
        fprintf(stderr, "%s%10.1f ms  total\n", text_string(&build.timings), (seconds_now() - start) * 1e3);
    return done;
}
