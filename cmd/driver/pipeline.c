#include "cmd/driver/pipeline.h"

#include <string.h>

#include "cmd/driver/cache.h"
#include "cmd/driver/custom_ops.h"
#include "cmd/driver/dependencies.h"
#include "cmd/driver/merge_code.h"
#include "cmd/driver/process.h"
#include "cmd/driver/progress.h"
#include "cmd/driver/run_passes.h"
#include "cmd/driver/share_state.h"
#include "cmd/driver/targets.h"
#include "cmd/driver/tuning_file.h"
#include "codegen/artifact/write.h"
#include "codegen/custom/custom.h"
#include "codegen/llvm/compile.h"
#include "lib/base/jobserver.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"
#include "passes/quantize/quantizer.h"

typedef struct Build {
    Arena *arena;
    const Options *options;
    Diagnostics *diagnostics;
    PassOptions pass_options;
    PassRunner runner; /* of each model in turn, and then of the library */
    bool takes_one;
    ModelList models;
    LIST(Sharer) graphs; /* of those, as far as they are decomposed */
    LIST(ArtifactEntry) entries;
    Cache *cache;
    const CrossCompiler *cross;
    int threads;
    LIST(Variant) variants;
    Artifact artifact;
    Linking *linking;
    StringList files_read;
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

static int thread_count(const Options *options)
{
    JobserverState make = jobserver_join();
    if (make == JOBSERVER_UNREACHABLE && options->verbose)
        fputs("fxc: Make keeps its jobserver from this command; start the recipe's line with '+'\n", stderr);
    if (options->jobs)
        return options->jobs;
    return make == JOBSERVER_SERIAL || make == JOBSERVER_UNREACHABLE ? 1 : processor_count();
}

static bool read_options(Arena *arena, const Options *options, ReadOptions *reading, Diagnostics *diagnostics)
{
    *reading = (ReadOptions){.confinement.granted = options->readable, .threads = thread_count(options)};
    FOR_EACH (size, options->sizes)
        if (!read_options_add_size(arena, reading, *size, diagnostics))
            return false;
    return true;
}

static bool accept_model(Arena *arena, SourceModel *model, const Options *options, Diagnostics *diagnostics)
{
    if (!custom_ops_attach(model, options, diagnostics))
        return false;
    StringList outputs = files_written(arena, options, model);
    FOR_EACH (output, outputs)
        if (!output_spares(*output, options->operand, "the model", diagnostics) ||
            !output_spares(*output, model->weights_path, "the model's weights", diagnostics) ||
            !output_spares_custom_ops(*output, model->custom, diagnostics))
            return false;
    return true;
}

ModelList pipeline_read_all(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    ReadOptions reading;
    if (!read_options(arena, options, &reading, diagnostics))
        return (ModelList){0};
    ModelList models = models_read(arena, options->operand, options->model_names, &reading, diagnostics);
    FOR_EACH (model, models)
        if (!accept_model(arena, *model, options, diagnostics))
            return (ModelList){0};
    return models;
}

SourceModel *pipeline_read(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    ReadOptions reading;
    if (options->model_names.count > 1)
        refuse_usage(diagnostics, "'fxc %s' works on one model, so it takes one --model",
                     command_table[options->command].name);
    if (options->model_names.count > 1 || !read_options(arena, options, &reading, diagnostics))
        return NULL;
    reading.model_name = options->model_names.count ? options->model_names.items[0] : NULL;
    SourceModel *model = model_read(arena, options->operand, &reading, diagnostics);
    return model && accept_model(arena, model, options, diagnostics) ? model : NULL;
}

/* The first call reads every model, and each gives the next. */
bool pass_read(Unit *unit)
{
    Build *build = unit->build;
    if (build->takes_one)
        PUSH(build->arena, build->models, pipeline_read(build->arena, build->options, unit->diagnostics));
    else if (!build->models.count)
        build->models = pipeline_read_all(build->arena, build->options, unit->diagnostics);
    unit->model = build->models.count ? build->models.items[build->graphs.count] : NULL;
    build->runner.entry = build->models.count > 1 ? unit->model->name : NULL;
    return unit->model;
}

static const char *digest_of_graphs(Arena *arena, ModelList models)
{
    if (models.count == 1)
        return model_digest_with_ops(arena, models.items[0]);
    Digest digest = {0};
    FOR_EACH (model, models)
        digest = digest_string(digest_string(digest, (*model)->name), model_digest_with_ops(arena, *model));
    return arena_string(arena, digest_text(digest).text);
}

/* The kernels of all variants share the threads with whatever of the link does not need them. */
bool pass_llvm(Unit *unit)
{
    Build *build = unit->build;
    const Options *options = build->options;
    Arena *arena = build->arena;
    int count = build->variants.count;
    CodeForm form = emits(options, "llvm") ? CODE_LLVM : CODE_MACHINE;
    Cache *cache = build->cache;
    Compilation **compilations = NEW_ARRAY(arena, Compilation *, count);
    TaskList tasks = {0};
    for (int k = 0; k < count; k++)
        if (!(compilations[k] =
                  compilation_begin(build->variants.items[k].program, form, cache, &tasks, build->diagnostics)))
            return false;
    build->artifact = (Artifact){options->output,
                                 build->entries.items,
                                 build->entries.count,
                                 build->variants.items,
                                 count,
                                 !strcmp(options->weight_storage, "external"),
                                 options->cubin};
    build->artifact.threads = build->threads;
    build->artifact.cross = build->cross;
    build->artifact.cache = cache;
    build->artifact.graph_digest = digest_of_graphs(arena, build->models);
    if (emits(options, "so") && !options->cubin &&
        !(build->linking = linking_begin(arena, &build->artifact, &tasks, build->diagnostics)))
        return false;
    tasks_run(tasks, build->artifact.threads, progress_enter(build->runner.progress, "generating code", tasks.count));
    for (int k = 0; k < count; k++)
        if (!compilation_end(compilations[k], &build->variants.items[k], build->diagnostics))
            return false;
    reuse_report(arena, options, cache, build->variants.items, count);
    return emits_text(options) || compile_externals(arena, build->variants.items, count, build->cross,
                                                    &build->artifact.libraries, build->diagnostics);
}

static bool write_text(Build *build)
{
    Text text = {build->arena}, graph = {build->arena};
    for (int i = 0; emits(build->options, "ir") && i < build->graphs.count; i++) {
        if (build->graphs.count > 1)
            text_format(&graph, "// entry point %s\n", as_printable(build->arena, build->models.items[i]->name));
        graph_print(&graph, build->graphs.items[i].graph, NULL, NULL);
    }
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

bool pass_link(Unit *unit)
{
    Build *build = unit->build;
    if (!write_dependencies(build))
        return false;
    if (emits_text(build->options))
        return write_text(build);
    if (build->linking)
        return linking_end(build->linking);
    return emits(build->options, "stub") ? write_stub(build->arena, &build->artifact, build->diagnostics)
                                         : write_library(build->arena, &build->artifact, build->diagnostics);
}

/* So that what it dumped comes out in the order of the variants. */
static void take_output(Build *build, PassRunner *runner)
{
    if (runner->dumps.length)
        print_plainly(stderr, "%s", text_string(&runner->dumps));
    runner->dumps.length = 0;
    if (runner != &build->runner)
        text_append(&build->runner.timings, text_string(&runner->timings));
}

static void build_variant(void *context, int worker)
{
    (void)worker;
    PassRunner *runner = context;
    start_variant(runner, runner->timings.arena);
    if (run_passes_for(runner, FOR_VARIANT) && !runner->unit.options->notes) /* an analysis reads them */
        program_release_bodies(runner->unit.program);
}

static PassRunner variant_runner(const Build *build, const Sharer *source, const Target *target, const Tuning *tuning)
{
    Arena *arena = *arena_create_within(build->arena);
    PassRunner runner = {build->runner.unit, build->options, build->runner.progress, {arena}, {arena}};
    runner.entry = build->models.count > 1 ? source->model->name : NULL;
    runner.unit.diagnostics = COPY_ARRAY(arena, Diagnostics, &(Diagnostics){{arena}}, 1);
    runner.unit.model = build->models.items[source - build->graphs.items];
    runner.unit.graph = source->graph;
    runner.unit.target = target;
    runner.unit.tuning = tuning;
    return runner;
}

/* `runners` are by entry point, and then by target. */
static void gather_programs(Build *build, const PassRunner *runners, int targets)
{
    Arena *arena = build->arena;
    int entries = build->graphs.count;
    Program **programs = NEW_ARRAY(arena, Program *, entries * targets),
            **of_target = NEW_ARRAY(arena, Program *, entries);
    for (int k = 0; k < targets; k++) {
        for (int i = 0; i < entries; i++)
            of_target[i] = programs[i * targets + k] = runners[i * targets + k].unit.program;
        PUSH(arena, build->variants, (Variant){merge_code(arena, of_target, entries)});
    }
    FOR_EACH (source, build->graphs) {
        PUSH(arena, build->entries,
             (ArtifactEntry){source->model->name, (const Program *const *)programs, source->model->python_call,
                             source->model->weights.items, source->model->weights.count});
        programs += targets;
    }
}

static bool build_variants(Build *build, TargetList targets, const Tuning *tunings, int threads)
{
    int count = build->graphs.count * targets.count;
    PassRunner *runners = NEW_ARRAY(build->arena, PassRunner, count);
    TaskList tasks = {0};
    for (int k = 0; k < count; k++) {
        int target = k % targets.count;
        runners[k] =
            variant_runner(build, &build->graphs.items[k / targets.count], targets.items[target], &tunings[target]);
        PUSH(build->arena, tasks, (Task){build_variant, &runners[k], -k});
    }
    tasks_run(tasks, threads, NULL);
    for (int k = 0; k < count; k++) {
        take_output(build, &runners[k]);
        diagnostics_add(build->diagnostics, runners[k].unit.diagnostics);
        if (failed(build->diagnostics))
            return explain_model(build->models, runners[k].unit.model, build->diagnostics);
    }
    gather_programs(build, runners, targets.count);
    return true;
}

static bool share_any_state(Build *build)
{
    return build->graphs.count == 1 || !build->options->shares_state ||
           share_state(build->arena, build->graphs.items, build->graphs.count, build->diagnostics);
}

static bool assumes_of_state(const Graph *graph)
{
    const bool *frozen = find_frozen(graph);
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes)
        if ((*node)->op == OP_CHECK && (*node)->check.at_load && !frozen[(*node)->id])
            return true;
    return false;
}

/* A graph may have relied on the values of a weight that a later node, or another entry point, turned out to write. */
static bool retract_assumptions(Build *build)
{
    Unit *unit = &build->runner.unit;
    bool has_changed = false;
    for (int i = 0; i < build->graphs.count; i++) {
        Sharer *sharer = &build->graphs.items[i];
        SourceModel *model = build->models.items[i];
        if (!assumes_of_state(sharer->graph))
            continue;
        FOR_EACH (weight, sharer->graph->weights)
            if (weight->update)
                *map_slot(build->arena, &model->known_state, &weight->source, sizeof weight->source) = model;
        *unit = (Unit){&build->pass_options, build->diagnostics, model, sharer->graph, .build = build};
        build->runner.entry = build->models.count > 1 ? model->name : NULL;
        bool done = translate_again(&build->runner);
        take_output(build, &build->runner);
        if (!done)
            return explain_model(build->models, model, build->diagnostics);
        sharer->graph = unit->graph;
        has_changed = true;
    }
    return !has_changed || share_any_state(build);
}

static bool build_graphs(Build *build)
{
    Unit *unit = &build->runner.unit;
    do {
        *unit = (Unit){&build->pass_options, build->diagnostics, .build = build};
        build->runner.entry = NULL;
        bool done = run_passes_for(&build->runner, FOR_MODEL);
        take_output(build, &build->runner);
        if (!done)
            return unit->model && explain_model(build->models, unit->model, build->diagnostics);
        PUSH(build->arena, build->graphs, (Sharer){unit->model, unit->graph});
    } while (build->graphs.count < build->models.count);
    if (build->graphs.count > 1 && !OPTION_GIVEN(build->options, shares_state))
        note_unshared_state(build->arena, build->graphs.items, build->graphs.count);
    return share_any_state(build) && retract_assumptions(build);
}

static bool plan_quantizing(Build *build)
{
    const Options *options = build->options;
    if (!strcmp(options->quantize, "none"))
        return true;
    QuantizeOptions wanted = {!strcmp(options->quantize, "int4") ? 4 : 8, options->kept_float, build->threads};
    Quantizer *quantizer = build->pass_options.quantizer = quantizer_create(build->arena, wanted);
    FOR_EACH (source, build->graphs)
        quantizer_add(quantizer, source->model, source->graph);
    return quantizer_plan(quantizer, (Location){options->operand}, build->diagnostics);
}

static bool build_entries(Build *build)
{
    Unit *unit = &build->runner.unit;
    for (int i = 0; i < build->graphs.count; i++) {
        unit->model = build->models.items[i];
        unit->graph = build->graphs.items[i].graph;
        build->runner.entry = build->models.count > 1 ? unit->model->name : NULL;
        bool done = run_passes_for(&build->runner, FOR_ENTRY);
        take_output(build, &build->runner);
        if (!done)
            return explain_model(build->models, unit->model, build->diagnostics);
        build->graphs.items[i].graph = unit->graph;
    }
    return true;
}

static void start_build(Build *build)
{
    const Options *options = build->options;
    build->pass_options = (PassOptions){options->max_unroll_nodes, (int64_t)options->bucket_megabytes << 20,
                                        !strcmp(options->prints, "drop"), !options->no_fuse, options->tf32};
    build->runner = (PassRunner){.options = options, .dumps = {build->arena}, .timings = {build->arena}};
}

static bool multiplies_integers(const Build *build)
{
    FOR_EACH (source, build->graphs) {
        ValueList nodes = graph_nodes(source->graph);
        FOR_EACH (node, nodes)
            if ((*node)->op == OP_MATMUL && ((*node)->dtype == DTYPE_I32 || may_multiply_codes((*node)->matmul)))
                return true;
    }
    return false;
}

static bool build_programs(Build *build, TargetList targets, bool compiles)
{
    const Options *options = build->options;
    const Tuning *tunings = tunings_read(build->arena, options, targets, build->diagnostics);
    bool done = tunings && build_graphs(build) && plan_quantizing(build) && build_entries(build);
    if (!done || emits(options, "ir"))
        return done;
    if (multiplies_integers(build) && (!choose_targets(build->arena, options, true, &targets, build->diagnostics) ||
                                       !(tunings = tunings_read(build->arena, options, targets, build->diagnostics))))
        return false;
    build->cache = compiles && !emits(options, "llvm") ? reuse_open(build->arena, options) : NULL;
    build->pass_options.cache = options->dump_after.count ? NULL : build->cache; /* a dump shows the functions */
    return build_variants(build, targets, tunings, compiles ? build->threads : 1);
}

bool pipeline_analyse(Arena *arena, const Options *options, Analysis *analysis, Diagnostics *diagnostics)
{
    *analysis = (Analysis){0};
    TargetList targets = {0};
    Build build = {arena, options, diagnostics, .takes_one = true};
    start_build(&build);
    build.pass_options.notes = &analysis->notes;
    if (!choose_targets(arena, options, false, &targets, diagnostics) || !build_programs(&build, targets, false))
        return false;
    analysis->model = build.runner.unit.model;
    analysis->primitives = build.runner.unit.graph;
    FOR_EACH (variant, build.variants)
        PUSH(arena, analysis->programs, variant->program);
    return true;
}

/* Before any work is done. A stub needs one only to merge objects, and those come from CPU kernels and ops in C. */
static bool find_cross_compiler(Build *build)
{
    const Options *options = build->options;
    const Target *level = foreign_level(build->arena, options, build->diagnostics);
    bool has_objects = words_contain(options->targets, "cpu") || options->op_libraries.count;
    if (!level || emits_text(options) || (emits(options, "stub") && !has_objects))
        return true;
    build->cross =
        cross_compiler_find(build->arena, level->triple, emits(options, "so"), options->output, build->diagnostics);
    return build->cross;
}

bool pipeline_compile(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    if (!emits_text(options) && !strcmp(options->output, "-"))
        return refuse_usage(diagnostics, "--emit %s writes several files, so -o needs a path", options->emit);
    const char *dependencies = dependency_path(arena, options);
    if (dependencies && (!strcmp(options->output, "-") || !strcmp(options->output, dependencies)))
        return refuse_usage(diagnostics, "a dependency file needs -o to name another file");
    TargetList targets = {0};
    if (!choose_targets(arena, options, false, &targets, diagnostics))
        return false;

    Build build = {arena, options, diagnostics, .threads = thread_count(options)};
    if (!find_cross_compiler(&build))
        return false;
    start_build(&build);
    double start = seconds_now();
    if (!options->verbose && !options->dump_after.count && strcmp(options->output, "-") != 0)
        build.runner.progress = progress_start(arena);
    file_log_reads(arena, &build.files_read);
    bool done = build_programs(&build, targets, true) && run_passes_for(&build.runner, FOR_LIBRARY);
    file_log_reads(NULL, NULL);
    progress_stop(build.runner.progress);
    if (options->time_passes)
        fprintf(stderr, "%s%10.1f ms  total\n", text_string(&build.runner.timings), (seconds_now() - start) * 1e3);
    return done;
}
