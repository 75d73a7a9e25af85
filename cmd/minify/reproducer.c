/* The files that the minifier leaves: the graph, its inputs, the right answers, and a script that fails. */
#include <stdlib.h>
#include <string.h>

#include "cmd/driver/custom_ops.h"
#include "cmd/minify/minifier.h"
#include "ir/formats/model.h"
#include "lib/base/file.h"
#include "lib/base/output_set.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"

/* The graph's whole name is their stem, so that no file of the user's is likely to have theirs. */
static const char *companion(const Minifier *minifier, const char *suffix)
{
    return arena_format(minifier->arena, "%s%s", as_operand(minifier->arena, minifier->options->output), suffix);
}

bool outputs_spare_inputs(const Minifier *minifier)
{
    static const char *const suffixes[] = {"", ".safetensors", ".inputs.safetensors", ".expected.safetensors", ".sh"};
    const Options *options = minifier->options;
    const char *const inputs[] = {options->operand, minifier->model->weights_path, options->failing_input,
                                  options->stored_results};
    for (int k = 0; k < COUNT_OF(suffixes); k++)
        for (int i = 0; i < COUNT_OF(inputs); i++)
            if (!output_spares(companion(minifier, suffixes[k]), inputs[i], "a file that it is made from",
                               minifier->diagnostics))
                return false;
    for (int k = 1; k < COUNT_OF(suffixes); k++)
        if (!output_is_plain(companion(minifier, suffixes[k]), minifier->diagnostics))
            return false;
    return output_open(minifier->arena, options->output, minifier->diagnostics); /* fails now, not after the search */
}

static void append_word(Text *text, const char *word)
{
    text_format(text, " %s", as_shell_word(text->arena, word));
}

static void append_settings(Text *text, const Options *options, const int *rows, int count)
{
    for (int k = 0; k < count; k++) {
        const OptionRow *row = &option_table[rows[k]];
        if (options->sources[rows[k]] != SOURCE_DEFAULT)
            text_format(text, " --%s=%s", row->name, option_values(text->arena, options, row).items[0]);
    }
}

static void append_run(const Minifier *minifier, Text *text)
{
    static const int running[] = {OPTION_ROW_checking, OPTION_ROW_threads, OPTION_ROW_seed};
    static const int comparing[] = {OPTION_ROW_relative_tolerance, OPTION_ROW_absolute_tolerance,
                                    OPTION_ROW_ignore_non_float};
    bool compares = minifier->failure.kind == FAILURE_ANSWER;
    text_format(text, " &&\n    fxc %s", compares ? "check" : "run");
    append_word(text, companion(minifier, ".so"));
    text_format(text, " --device %s --input", minifier->subject.device);
    append_word(text, companion(minifier, ".inputs.safetensors"));
    text_append(text, compares ? " --expected" : " --output");
    append_word(text, compares ? companion(minifier, ".expected.safetensors") : "/dev/null");
    append_settings(text, minifier->options, running, COUNT_OF(running));
    append_settings(text, minifier->options, comparing, compares ? COUNT_OF(comparing) : 0);
}

static const char *failing_command(const Minifier *minifier)
{
    Text text = {minifier->arena};
    const char *graph = companion(minifier, "");
    if (minifier->failure.kind == FAILURE_TEST) {
        text_append(&text, minifier->options->test_command);
        append_word(&text, graph);
        append_word(&text, companion(minifier, ".inputs.safetensors"));
        return text_string(&text);
    }
    StringList words = compile_words(minifier, text.arena, graph, companion(minifier, ".so"), minifier->targets);
    text_append(&text, "fxc");
    FOR_EACH (word, words)
        append_word(&text, *word);
    if (minifier->failure.kind != FAILURE_COMPILE)
        append_run(minifier, &text);
    return text_string(&text);
}

static void describe_failure(const Minifier *minifier, Text *summary)
{
    static const char *const subjects[] = {
        [FAILURE_COMPILE] = "the compile", [FAILURE_RUN] = "the run", [FAILURE_TEST] = "the test"};
    const Verdict *failure = &minifier->failure;
    Setup reference = minifier->reference;
    if (failure->kind == FAILURE_ANSWER && reference.device)
        text_format(summary, "the answer on %s differs from that of the %sbuild for %s:\n", minifier->subject.device,
                    reference.unoptimised ? "unoptimised " : "", reference.device);
    else if (failure->kind == FAILURE_ANSWER)
        text_append(summary, "the answer differs from the stored one:\n");
    else if (failure->status == STATUS_TIMED_OUT)
        text_format(summary, "%s takes more than %g s\n", subjects[failure->kind], minifier->options->time_limit);
    else
        text_format(summary, "%s ends with status %d\n", subjects[failure->kind], failure->status);
    const char *line = words_split(summary->arena, failure->message, '\n').items[0];
    const char *error = strstr(line, ": error: "); /* after the name of a file that is gone */
    if (*line)
        text_format(summary, "  %s\n", as_printable(summary->arena, error ? error + strlen(": ") : line));
    if (minifier->only_stored)
        text_append(summary, "no other build gives the stored answer, so the graph was cut only at stored values;\n"
                             "  to cut further, store more nodes' results under their names\n");
}

bool write_reproducer(const Minifier *minifier, const Candidate *candidate, Text *summary)
{
    Arena *arena = minifier->arena;
    Diagnostics *diagnostics = minifier->diagnostics;
    const char *command = failing_command(minifier), *script = arena_format(arena, "#!/bin/sh\n%s\n", command);
    SourceModel model = candidate->model;
    model.custom = minifier->model->custom;
    output_set_begin(arena);
    bool written =
        custom_ops_keep_bodies(&model, KEEP_LISTED_BODIES, companion(minifier, ""), diagnostics) &&
        graph_file_write(arena, &model, companion(minifier, ""), diagnostics) &&
        safetensors_write(arena, companion(minifier, ".inputs.safetensors"), &candidate->inputs, diagnostics) &&
        (minifier->failure.kind != FAILURE_ANSWER ||
         safetensors_write(arena, companion(minifier, ".expected.safetensors"), &minifier->failure.answers,
                           diagnostics)) &&
        file_write(arena, companion(minifier, ".sh"), script, strlen(script), diagnostics);
    if (!output_set_end(written, MAIN_READS_OTHERS, diagnostics))
        return false;
    text_format(summary, "%s: %d of %d nodes, after %d trials\n", minifier->options->output,
                candidate->model.graph.nodes.count, minifier->model->graph.nodes.count, minifier->trials);
    describe_failure(minifier, summary);
    text_format(summary, "to see it again, run 'sh %s', which is:\n  %s\n",
                as_shell_word(arena, companion(minifier, ".sh")), command);
    return true;
}
