#include <stdio.h>

#include "cmd/options/commands.h"

void command_completion(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Text text = {arena};
    if (options_print_completion(&text, options->operand, diagnostics))
        fputs(text_string(&text), stdout);
}
