#include "cmd/driver/custom_ops.h"
#include "cmd/driver/pipeline.h"
#include "cmd/options/commands.h"
#include "ir/formats/model.h"
#include "lib/base/output_set.h"

void command_convert(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    SourceModel *model = pipeline_read(arena, options, diagnostics);
    if (!model)
        return;
    output_set_begin(arena);
    bool written = custom_ops_keep_bodies(model, KEEP_ALL_BODIES, options->output, diagnostics) &&
                   graph_file_write(arena, model, options->output, diagnostics);
    output_set_end(written, MAIN_READS_OTHERS, diagnostics);
}
