#include <stdio.h>

#include "cmd/inspect/report.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

static void print_json(const Library *library, bool is_whole)
{
    if (!is_whole) {
        puts(library->api->describe());
        return;
    }
    fputs("{\"fxc_description\":1,\"entries\":[", stdout);
    for (int k = 0; library_entry_at(library, k); k++)
        printf("%s%s", k ? "," : "", library_entry_at(library, k)->describe());
    puts("]}");
}

void command_inspect(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Library *library = library_open(arena, options->operand, diagnostics);
    bool is_whole = library && !options->entries.count && library_entry_at(library, 1);
    if (!library || (!is_whole && !library_choose_entry(arena, library, options, diagnostics)))
        return;
    Text text = {arena};
    if (options->json)
        print_json(library, is_whole);
    else if (report_library(&text, library, is_whole, diagnostics))
        print_plainly(stdout, "%s", text_string(&text));
}
