#include "cmd/options/commands.h"
#include "cmd/tune/tune.h"

void command_tune(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    tune_model(arena, options, diagnostics);
}
