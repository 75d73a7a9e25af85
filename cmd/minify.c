#include <stdio.h>

#include "cmd/commands.h"
#include "lib/base/quoting.h"
#include "lib/driver/minify/minify.h"

void command_minify(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Text summary = {arena};
    if (minify(arena, options, &summary, diagnostics))
        print_plainly(stdout, "%s", text_string(&summary));
}
