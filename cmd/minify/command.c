#include <stdio.h>

#include "cmd/minify/minify.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

void command_minify(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Text summary = {arena};
    if (minify(arena, options, &summary, diagnostics))
        print_plainly(stdout, "%s", text_string(&summary));
}
