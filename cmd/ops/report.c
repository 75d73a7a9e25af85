#include "cmd/ops/report.h"

#include <stdlib.h>
#include <string.h>

#include "passes/decompose/calls/table.h"

static int compare_targets(const void *left, const void *right)
{
    return strcmp(((const SupportedOp *)left)->target, ((const SupportedOp *)right)->target);
}

void report_supported_ops(Text *text)
{
    SupportedOpList ops = supported_ops(text->arena);
    qsort(ops.items, (size_t)ops.count, sizeof *ops.items, compare_targets);
    FOR_EACH (op, ops)
        text_format(text, "%-48s %-14s %s\n", op->target, op->family, op->parameters);
}

bool report_used_ops(Text *text, const SourceModel *model, const char *path, Diagnostics *diagnostics)
{
    UsedOpList ops = used_ops(text->arena, model);
    int missing = 0;
    FOR_EACH (op, ops) {
        text_format(text, "%-48s %6d  %s\n", op->first->target, op->uses, op->supported ? "supported" : "unsupported");
        missing += !op->supported;
    }
    return !missing || refuse(diagnostics, (Location){path}, "%d of the model's %d ops %s not supported", missing,
                              ops.count, missing == 1 ? "is" : "are");
}
