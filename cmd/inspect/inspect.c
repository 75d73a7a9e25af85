#include <stdio.h>

#include "cmd/inspect/report.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

void command_inspect(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    const Library *library = library_open(arena, options->operand, diagnostics);
    Text text = {arena};
    if (library && options->json)
        puts(library->api->describe());
    else if (library && report_library(&text, library, diagnostics))
        print_plainly(stdout, "%s", text_string(&text));
}
