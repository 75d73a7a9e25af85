#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cmd/driver/cache.h"
#include "cmd/options/commands.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"

static const char *value_text(Arena *arena, const Options *options, int row)
{
    const char *text = words_join(arena, option_values(arena, options, &option_table[row]), ",");
    if (row == OPTION_ROW_cache_folder)
        text = reuse_folder(arena, options);
    else if (row == OPTION_ROW_configuration)
        text = options->configuration_read;
    return text && *text ? text : "-";
}

/* Other programs share the prefix, so only a near miss is worth a word. */
static void note_misspelt_variables(Arena *arena, StringList known)
{
    for (char **entry = environ; *entry; entry++) {
        const char *name = arena_substring(arena, *entry, strcspn(*entry, "="));
        if (strncmp(name, "FXC_", strlen("FXC_")) != 0 || !strcmp(name, "FXC_CHECK"))
            continue;
        const char *word = name + strlen("FXC_"), *nearest = words_nearest(arena, known, word);
        if (nearest && !words_contain(known, word))
            print_plainly(stderr, "fxc: note: %s is no setting; did you mean 'FXC_%s'?\n", name, nearest);
    }
}

void command_config(Arena *arena, const Options *options, Diagnostics *diagnostics)
{
    (void)diagnostics;
    StringList variables = {0};
    for (int row = 0; row < OPTION_ROWS; row++) {
        if (option_table[row].scope != SCOPE_SETTING)
            continue;
        print_plainly(stdout, "%-24s %-28s %s\n", option_table[row].name, value_text(arena, options, row),
                      option_source(arena, options, row));
        PUSH(arena, variables, option_variable(arena, &option_table[row]) + strlen("FXC_"));
    }
    note_misspelt_variables(arena, variables);
}
