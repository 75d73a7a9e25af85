#include <stdio.h>

#include "cmd/explain/explanation.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

void command_explain(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Analysis analysis;
    if (options->explain_as_json && options->explain_as_dot) {
        refuse_usage(diagnostics, "give only one of --json and --dot");
        return;
    }
    if (!pipeline_analyse(arena, options, &analysis, diagnostics))
        return;
    Explanation explanation = explanation_create(arena, &analysis);
    Text text = {arena};
    if (options->explain_as_json)
        explanation_print_json(&text, &explanation);
    else if (options->explain_as_dot)
        explanation_print_dot(&text, &explanation);
    else
        explanation_print_text(&text, &explanation, options->lists_all);
    print_plainly(stdout, "%s", text_string(&text));
}
