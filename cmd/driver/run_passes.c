#include "cmd/driver/run_passes.h"

#include "cmd/driver/process.h"
#include "cmd/options/passes.h"
#include "codegen/schedule/schedule.h"
#include "ir/groups/groups.h"
#include "ir/sym/transfer.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"

static void dump(Text *text, const Unit *unit, Form form)
{
    switch (form) {
    case LEAVES_NOTHING: break;
    case LEAVES_SOURCE: source_print(text, unit->model); break;
    case LEAVES_GRAPH: graph_print(text, unit->graph, NULL, NULL); break;
    case LEAVES_GROUPS: partition_print(text, unit->partition); break;
    case LEAVES_PROGRAM: program_print(text, unit->program, true); break;
    case LEAVES_KERNEL_IR:
        program_print(text, unit->program, false);
        print_functions(text, unit->program);
        break;
    }
}

/* The readers check a source as they make it, and the kernel IR's builders a function. */
static bool verify(const Unit *unit, Form form)
{
    switch (form) {
    case LEAVES_GRAPH: return graph_verify(unit->graph, unit->diagnostics);
    case LEAVES_GROUPS: return partition_verify(unit->partition, unit->diagnostics);
    case LEAVES_PROGRAM:
    case LEAVES_KERNEL_IR: return program_verify(unit->program, unit->diagnostics);
    default: return true;
    }
}

static bool sizes_fit(const Unit *unit)
{
    const SymTable *table = unit->graph ? unit->graph->table : unit->model ? unit->model->table : NULL;
    return !table || !sym_table_overflowed(table) ||
           refuse(unit->diagnostics, (Location){unit->model->path},
                  "a size or an index of this model does not fit in 64 bits");
}

static bool is_dumped(const Options *options, const Pass *pass)
{
    return pass->leaves != LEAVES_NOTHING &&
           (words_contain(options->dump_after, pass->name) || words_contain(options->dump_after, "all"));
}

static bool run_pass(PassRunner *runner, const Pass *pass)
{
    Unit *unit = &runner->unit;
    const char *label = pass->name;
    if (pass->scope == FOR_VARIANT)
        label = arena_format(runner->timings.arena, "%s for %s", pass->name, unit->target->name);
    if (runner->entry && pass->scope != FOR_LIBRARY)
        label =
            arena_format(runner->timings.arena, "%s of %s", label, as_printable(runner->timings.arena, runner->entry));
    set_activity(label);
    progress_enter(runner->progress, label, 0);
    double start = seconds_now();
    Graph *before = unit->graph;
    bool done = pass->run(unit);
    REQUIRE(done || failed(unit->diagnostics));
    if (before && unit->graph && unit->graph != before)
        graph_release(before);
    done = sizes_fit(unit) && !failed(unit->diagnostics);
    if (done && is_dumped(runner->options, pass)) {
        text_format(&runner->dumps, "// after %s\n", label);
        dump(&runner->dumps, unit, pass->leaves);
    }
    if (done && !verify(unit, pass->leaves)) {
        explain(unit->diagnostics, "after %s", label);
        done = false;
    }
    text_format(&runner->timings, "%10.1f ms  %s\n", (seconds_now() - start) * 1e3, label);
    set_activity(NULL);
    return done;
}

void start_variant(PassRunner *runner, Arena *arena)
{
    Unit *unit = &runner->unit;
    unit->graph = graph_clone(unit->graph, sym_table_clone(arena, unit->graph->table));
}

static bool run_passes(PassRunner *runner, PassScope scope, bool keeps_source)
{
    const Options *options = runner->options;
    const Target *target = runner->unit.target;
    PassList passes = list_passes(runner->timings.arena, target ? target->backend : NULL);
    FOR_EACH (item, passes) {
        const Pass *pass = *item;
        bool is_skipped = pass->need == PASS_OPTIONAL && (options->no_fuse || words_contain(options->skip, pass->name));
        is_skipped |= keeps_source && pass->leaves == LEAVES_SOURCE;
        if (pass->scope == scope && !is_skipped && !run_pass(runner, pass))
            return false;
    }
    return true;
}

bool run_passes_for(PassRunner *runner, PassScope scope)
{
    return run_passes(runner, scope, false);
}

bool translate_again(PassRunner *runner)
{
    return run_passes(runner, FOR_MODEL, true);
}
