#include <stdio.h>

#include "cmd/options/commands.h"

void command_manual(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    (void)options;
    (void)diagnostics;
    Text text = {arena};
    options_print_manual(&text);
    fputs(text_string(&text), stdout);
}
