#include "cmd/opcheck/opcheck.h"

#include "cmd/options/commands.h"

void command_opcheck(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    opcheck(arena, options, diagnostics);
}
