#include "cmd/commands.h"
#include "lib/base/output_set.h"
#include "lib/driver/custom_ops.h"
#include "lib/driver/pipeline.h"
#include "lib/formats/model.h"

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
