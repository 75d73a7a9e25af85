#include "cmd/opcheck/opcheck.h"

#include <string.h>

#include "cmd/driver/custom_ops.h"
#include "cmd/driver/pipeline.h"
#include "cmd/library/compare.h"
#include "cmd/library/invocation.h"
#include "ir/core/target.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/model.h"
#include "ir/formats/op_library/op_library.h"
#include "lib/base/file.h"
#include "lib/base/quoting.h"
#include "lib/base/temporary.h"

typedef struct {
    Arena *arena;
    const Options *options;
    const char *folder;
    int libraries; /* each gets a name of its own, since the loader remembers paths */
    const CustomOp *op;
    SampleCall call;
    Diagnostics *diagnostics;
} Checker;

/* The inner commands read the same file of settings as opcheck itself. */
static bool parse_words(const Checker *checker, const char *const *words, Options *options)
{
    Arena *arena = checker->arena;
    StringList all = {0};
    for (; *words; words++)
        PUSH(arena, all, *words);
    if (checker->options->configuration)
        PUSH(arena, all, arena_format(arena, "--config=%s", checker->options->configuration));
    bool parsed = options_parse(arena, all.count, (char *const *)all.items, options, checker->diagnostics);
    options->readable = checker->options->readable;
    return parsed;
}

/* With the op's own definition, or with its reference in that place. Returns the library's path, or NULL. */
static const char *compile_call(Checker *checker, bool as_reference)
{
    Arena *arena = checker->arena;
    const CustomOp *op = checker->op;
    const char *model = arena_format(arena, "%s/call.graph", checker->folder);
    const char *library = arena_format(arena, "%s/call_%d.so", checker->folder, checker->libraries++);
    const char *reference = as_reference ? arena_format(arena, "--op=%s=%s", op->name, op->reference) : NULL;
    const char *const words[] = {"compile",        model,
                                 "--output",       library,
                                 "--target",       checker->options->opcheck_device,
                                 "--cpu=native",   "--only-compliant-ops=0",
                                 "--ops",          checker->options->operand,
                                 "--no-decompose", op->target,
                                 reference,        NULL};
    Options options;
    bool done = file_write(arena, model, checker->call.graph, strlen(checker->call.graph), checker->diagnostics) &&
                parse_words(checker, words, &options) && pipeline_compile(arena, &options, checker->diagnostics);
    return done ? library : NULL;
}

static bool run_call(const Checker *checker, const char *path, bool checking, StoredTensorList *results)
{
    Arena *arena = checker->arena;
    const char *const words[] = {"run", path, "--output=-", "--device", checker->options->opcheck_device, NULL};
    Options options;
    if (!path || !parse_words(checker, words, &options))
        return false;
    options.checking = checking;
    const Library *library = library_start(arena, &options, checker->diagnostics);
    set_activity(arena_format(arena, "running %s%s", checker->op->name, checker->call.description));
    Invocation invocation;
    bool done = library &&
                invocation_bind(arena, library, &checker->call.inputs, checker->op->location.file, &invocation,
                                checker->diagnostics) &&
                invocation_run(&invocation, checker->diagnostics) &&
                invocation_results(arena, &invocation, results, checker->diagnostics);
    set_activity(NULL);
    /* Written inputs come again under their own names. */
    while (results->count && !after_prefix(LAST(*results).name, "output_"))
        results->count--;
    return done;
}

static const char *result_name(const Checker *checker, int position)
{
    int inputs = checker->call.inputs.count;
    return position < inputs ? arena_format(checker->arena, "'%s'", checker->call.parameters.items[position]->name)
                             : arena_format(checker->arena, "output %d", position - inputs);
}

static bool check_writes(const Checker *checker, const StoredTensorList *results)
{
    const CustomOp *op = checker->op;
    for (int k = 0; op->declared && k < checker->call.inputs.count; k++) {
        const StoredTensor *before = &checker->call.inputs.items[k];
        if (!checker->call.parameters.items[k]->mutated && before->bytes &&
            memcmp(before->data, results->items[k].data, before->bytes) != 0)
            return refuse(checker->diagnostics, op->location, "%s writes %s, which 'mutates' does not list", op->name,
                          result_name(checker, k));
    }
    return true;
}

/* `problem` says what a difference means. */
static bool compare(const Checker *checker, const StoredTensorList *got, const StoredTensorList *expected, bool exactly,
                    const char *problem)
{
    const CustomOp *op = checker->op;
    int inputs = checker->call.inputs.count;
    if (got->count != expected->count)
        return refuse(checker->diagnostics, op->location, "%s %s: it has %d outputs, not %d", op->name, problem,
                      got->count - inputs, expected->count - inputs);
    for (int k = 0; k < got->count; k++) {
        Tolerance tolerance = options_tolerance(checker->arena, checker->options, expected->items[k].dtype);
        Text summary = {checker->arena};
        if (!tensors_agree(&got->items[k], &expected->items[k],
                           exactly ? (Tolerance){.text = "rtol 0, atol 0"} : tolerance, &summary))
            return refuse(checker->diagnostics, op->location, "%s %s: %s %s", op->name, problem,
                          result_name(checker, k), text_string(&summary));
    }
    return true;
}

/* Checking mode poisons fresh memory, so an element that the op never writes differs between the two runs. */
static bool check_call(Checker *checker)
{
    StoredTensorList checked = {0}, plain = {0}, expected = {0};
    const char *library = compile_call(checker, false);
    if (!run_call(checker, library, true, &checked) || !check_writes(checker, &checked) ||
        !run_call(checker, library, false, &plain) ||
        !compare(checker, &checked, &plain, true, "leaves elements unwritten, or does not repeat its results"))
        return false;
    if (!checker->op->reference || checker->call.is_empty) /* an exported reference takes no empty tensors */
        return true;
    if (run_call(checker, compile_call(checker, true), false, &expected))
        return compare(checker, &checked, &expected, false, "disagrees with its reference");
    explain(checker->diagnostics, "hint: the reference must take these arguments; --size NAME=N fixes a size");
    return false;
}

static bool check_op(Checker *checker, const CustomOps *ops, CustomOp *op)
{
    Arena *arena = checker->arena;
    ReadOptions reading = {.confinement.granted = ops->readable};
    const SourceModel *body = op->reference ? model_read(arena, op->reference, &reading, checker->diagnostics) : NULL;
    if ((op->reference && !body) || !ops->load(ops, op, checker->diagnostics))
        return false;
    const CustomSignature *reference = body ? body_signature(body) : NULL;
    for (int trial = 0; trial < checker->options->trials; trial++) {
        checker->arena = arena_create();
        bool made = make_sample_call(checker->arena, checker->options, op, reference, trial, &checker->call,
                                     checker->diagnostics);
        bool passed = made && check_call(checker);
        if (made && !passed)
            explain(checker->diagnostics, "in the call %s%s", op->name, checker->call.description);
        arena_destroy(checker->arena);
        checker->arena = arena;
        if (!passed)
            return false;
    }
    return true;
}

static bool is_chosen(Arena *arena, StringList names, const CustomOp *op)
{
    FOR_EACH (name, names)
        if (target_matches(normal_target(arena, *name), op->target))
            return true;
    return !names.count;
}

static bool check_choice(Arena *arena, const Options *options, const CustomOps *ops, Diagnostics *diagnostics)
{
    FOR_EACH (name, options->checked_ops) {
        bool found = false;
        FOR_EACH (op, ops->definitions)
            found |= is_chosen(arena, (StringList){name, 1}, *op);
        if (!found)
            return refuse_usage(diagnostics, "--only %s: %s defines no such op", *name, options->operand);
    }
    if (!options->trials)
        return refuse_usage(diagnostics, "--trials must be 1 or more");
    return ops->definitions.count || refuse(diagnostics, (Location){options->operand}, "the library defines no op");
}

void opcheck(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    CustomOps *ops = custom_ops_create(sym_table_create(arena));
    ops->readable = options->readable;
    if (!op_library_read(ops, options->operand, diagnostics) || !check_choice(arena, options, ops, diagnostics))
        return;
    Checker checker = {arena, options, scratch_folder(arena, diagnostics)};
    const char *device = options->opcheck_device;
    FOR_EACH (op, ops->definitions) {
        if (!checker.folder || !is_chosen(arena, options->checked_ops, *op))
            continue;
        if (!(*op)->runs_on[strcmp(device, "cuda") ? DEVICE_CPU : DEVICE_CUDA]) {
            print_plainly(stdout, "%s: skipped, since it is not declared to run on %s\n", (*op)->name, device);
            continue;
        }
        Diagnostics own = {{arena}}; /* one op's failure must not stop the next one's compilation */
        checker.op = *op;
        checker.diagnostics = &own;
        if (check_op(&checker, ops, *op))
            print_plainly(stdout, "%s: %d calls pass on %s%s%s\n", (*op)->name, options->trials, device,
                          (*op)->reference ? ", and agree with the reference" : "; it has no reference",
                          (*op)->reference ? tolerance_remark(arena, options) : "");
        fflush(stdout); /* the next op may crash */
        text_append(&diagnostics->text, text_string(&own.text));
        diagnostics->status = failed(diagnostics) ? diagnostics->status : own.status;
    }
}
