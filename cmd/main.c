#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cmd/driver/process.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"

static CommandFunction *const functions[COMMAND_COUNT] = {
#define COMMAND(constant, name, ...) command_##name,
#include "cmd/options/commands.def"
#undef COMMAND
};

typedef struct {
    int count;
    char **words;
} CommandLine;

static void dispatch(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    Text help = {arena};
    FOR_EACH (note, options->notes)
        print_plainly(stderr, "%s\n", *note);
    switch (options->request) {
    case REQUEST_COMMAND: functions[options->command](arena, options, diagnostics); break;
    case REQUEST_VERSION: puts("fxc " FXC_RELEASE); break;
    case REQUEST_HELP:
        options_print_help(&help, options->command);
        fputs(text_string(&help), stdout);
        break;
    }
}

static Status run_command_line(void *context)
{
    const CommandLine *line = context;
    Arena *arena = arena_create();
    Diagnostics diagnostics = {{arena}};
    Options options;
    if (options_parse(arena, line->count, line->words, &options, &diagnostics))
        dispatch(arena, &options, &diagnostics);
    if ((fflush(stdout) || ferror(stdout)) && !failed(&diagnostics))
        refuse(&diagnostics, (Location){0}, "cannot write to standard output: %s", strerror(errno));
    if (diagnostics.status == STATUS_USAGE && options.command == COMMAND_COUNT)
        explain(&diagnostics, "see 'fxc --help'");
    else if (diagnostics.status == STATUS_USAGE)
        explain(&diagnostics, "see 'fxc %s --help'", command_table[options.command].name);
    print_plainly(stderr, "%s", text_string(&diagnostics.text));
    arena_destroy(arena);
    return diagnostics.status;
}

int main(int count, char **words)
{
    return (int)process_run(run_command_line, &(CommandLine){count - 1, words + 1});
}
