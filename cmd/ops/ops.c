#include <stdio.h>

#include "cmd/driver/pipeline.h"
#include "cmd/ops/report.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

void command_ops(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Text text = {arena};
    ModelList models = options->operand ? pipeline_read_all(arena, options, diagnostics) : (ModelList){0};
    FOR_EACH (model, models) {
        if (models.count > 1)
            text_format(&text, "%smodel %s:\n", text.length ? "\n" : "", as_printable(arena, (*model)->name));
        if (!report_used_ops(&text, *model, options->operand, diagnostics))
            explain_model(models, *model, diagnostics);
    }
    if (!options->operand)
        report_supported_ops(&text);
    print_plainly(stdout, "%s", text_string(&text));
}
