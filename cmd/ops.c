#include <stdio.h>

#include "cmd/commands.h"
#include "lib/base/quoting.h"
#include "lib/driver/op_report.h"
#include "lib/driver/pipeline.h"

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
