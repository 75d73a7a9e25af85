/* From parsed options back to words. */
#include <string.h>

#include "cmd/options/options.h"
#include "ir/formats/common/spelling.h"
#include "lib/base/words.h"

StringList option_values(Arena *arena, const Options *options, const OptionRow *row)
{
    const void *field = (const char *)options + row->offset;
    const char *text = NULL;
    switch (row->type) {
    case OPTION_FLAG: text = *(const bool *)field ? "true" : "false"; break;
    case OPTION_COUNT: text = arena_format(arena, "%d", *(const int *)field); break;
    case OPTION_REAL: text = format_real(arena, *(const double *)field); break;
    case OPTION_TEXT:
    case OPTION_CHOICE: text = *(const char *const *)field; break;
    case OPTION_WORDS: text = words_join(arena, *(const StringList *)field, ","); break;
    case OPTION_REPEATED: return *(const StringList *)field;
    }
    StringList values = {0};
    if (row->type == OPTION_FLAG || row->default_value || options->sources[row - option_table] != SOURCE_DEFAULT)
        PUSH(arena, values, text);
    return values;
}

const char *option_source(Arena *arena, const Options *options, int row)
{
    switch (options->sources[row]) {
    case SOURCE_FILE: return arena_format(arena, "%s:%d", options->configuration_read, options->lines[row]);
    case SOURCE_VARIABLE: return option_variable(arena, &option_table[row]);
    case SOURCE_COMMAND_LINE: return "command line";
    default: return "default";
    }
}

const char *option_origin(Arena *arena, const Options *options, int row)
{
    bool is_unseen = options->sources[row] == SOURCE_FILE || options->sources[row] == SOURCE_VARIABLE;
    return is_unseen ? arena_format(arena, " from %s", option_source(arena, options, row)) : "";
}

StringList options_for_code(Arena *arena, const Options *options)
{
    StringList words = {0};
    unsigned compiling = 1U << COMMAND_COMPILE | 1U << COMMAND_EXPLAIN;
    for (int k = 0; k < OPTION_ROWS; k++) {
        const OptionRow *row = &option_table[k];
        if (options->sources[k] == SOURCE_DEFAULT || (row->commands & compiling) != compiling ||
            k == OPTION_ROW_targets || k == OPTION_ROW_sizes || k == OPTION_ROW_model_names ||
            k == OPTION_ROW_configuration)
            continue;
        StringList values = option_values(arena, options, row);
        FOR_EACH (value, values)
            PUSH(arena, words,
                 row->type == OPTION_FLAG && !strcmp(*value, "true")
                     ? option_flag(arena, row)
                     : arena_format(arena, "%s=%s", option_flag(arena, row), *value));
    }
    return words;
}
