#include <stdio.h>

#include "cmd/driver/pipeline.h"
#include "cmd/ops/report.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

void command_ops(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Text text = {arena};
    const SourceModel *model = options->operand ? pipeline_read(arena, options, diagnostics) : NULL;
    if (model)
        report_used_ops(&text, model, options->operand, diagnostics);
    else if (!options->operand)
        report_supported_ops(&text);
    print_plainly(stdout, "%s", text_string(&text));
}
