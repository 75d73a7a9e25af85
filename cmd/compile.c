#include "cmd/driver/pipeline.h"
#include "cmd/options/commands.h"

void command_compile(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    pipeline_compile(arena, options, diagnostics);
}
