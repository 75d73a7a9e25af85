#include "cmd/options/options.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cmd/options/configuration.h"
#include "cmd/options/passes.h"
#include "ir/formats/common/spelling.h"
#include "lib/base/words.h"

const CommandRow command_table[COMMAND_COUNT] = {
#define COMMAND(constant, name, operand, summary, example) {#name, operand, summary, example},
#include "cmd/options/commands.def"
#undef COMMAND
};

const OptionRow option_table[OPTION_ROWS] = {
#define IN(command) (1U << COMMAND_##command)
#define COMPILING (IN(COMPILE) | IN(TUNE) | IN(EXPLAIN) | IN(MINIFY))
#define EVERYWHERE (~(IN(MANUAL) | IN(COMPLETION)))
#define OPTION(field, name, letter, type, scope, commands, value, default_value, help)                                 \
    {name, letter, OPTION_##type, SCOPE_##scope, commands, value, default_value, help, offsetof(Options, field)},
#include "cmd/options/options.def"
#undef OPTION
#undef EVERYWHERE
#undef COMPILING
#undef IN
};

enum { LARGEST_COUNT = 1000000000 };

typedef struct {
    Arena *arena;
    Options *options;
    Diagnostics *diagnostics;
    char *const *next, *const *end;
    Location where; /* of a value in a file */
} Parser;

bool refuse_usage(Diagnostics *diagnostics, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(diagnostics->text.arena, format, arguments);
    va_end(arguments);
    return report(diagnostics, STATUS_USAGE, (Location){0}, "%s", message);
}

const char *option_placeholder(const OptionRow *row)
{
    bool skips = row == &option_table[OPTION_ROW_skip];
    return skips || row == &option_table[OPTION_ROW_dump_after] ? pass_choices(skips) : row->value;
}

bool option_applies(const OptionRow *row, Command command)
{
    return row->commands >> command & 1 || (command == COMMAND_CONFIG && row->scope == SCOPE_SETTING);
}

const char *option_variable(Arena *arena, const OptionRow *row)
{
    if (row->scope != SCOPE_SETTING)
        return NULL;
    char *name = arena_format(arena, "FXC_%s", row->name);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return name;
}

static bool refuse_value(const Parser *parser, const char *format, ...) __attribute__((format(printf, 2, 3)));
static bool refuse_value(const Parser *parser, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(parser->arena, format, arguments);
    va_end(arguments);
    return report(parser->diagnostics, STATUS_USAGE, parser->where, "%s", message);
}

const char *option_flag(Arena *arena, const OptionRow *row)
{
    return arena_format(arena, "%s%s", isupper((unsigned char)*row->name) ? "-" : "--", row->name);
}

static bool suggest(Parser *parser, StringList candidates, const char *word, const char *prefix)
{
    const char *nearest = words_nearest(parser->arena, candidates, word);
    if (nearest)
        explain(parser->diagnostics, "did you mean '%s%s'?", prefix, nearest);
    return false;
}

static bool check_word(Parser *parser, const OptionRow *row, const char *word, const char *spelling)
{
    if (!strchr(option_placeholder(row), '|'))
        return *word || refuse_value(parser, "%s has an empty value", spelling);
    StringList choices = words_split(parser->arena, option_placeholder(row), '|');
    if (words_contain(choices, word))
        return true;
    refuse_value(parser, "%s takes one of %s, not '%s'", spelling, words_join(parser->arena, choices, ", "), word);
    return suggest(parser, choices, word, "");
}

/* With each of YAML's spellings. */
static bool set_flag(Parser *parser, bool *field, const char *text, const char *spelling)
{
    *field = words_contain(words_split(parser->arena, "1 true True TRUE yes Yes YES on On ON", ' '), text);
    return *field || words_contain(words_split(parser->arena, "0 false False FALSE no No NO off Off OFF", ' '), text) ||
           refuse_value(parser, "%s takes 1 or 0, not '%s'", spelling, text);
}

static bool set_count(Parser *parser, int *field, const char *text, const char *spelling)
{
    int64_t value;
    if (!parse_integer(text, &value) || value < 0 || value > LARGEST_COUNT)
        return refuse_value(parser, "%s takes a whole number from 0 to %d, not '%s'", spelling, LARGEST_COUNT, text);
    *field = (int)value;
    return true;
}

static bool set_real(Parser *parser, double *field, const char *text, const char *spelling)
{
    char *end;
    *field = strtod(text, &end);
    return (end != text && !*end && isfinite(*field) && *field >= 0) ||
           refuse_value(parser, "%s takes a number that is 0 or more, not '%s'", spelling, text);
}

static bool add_words(Parser *parser, const OptionRow *row, StringList *field, const char *text, const char *spelling)
{
    StringList words = words_split(parser->arena, text, ',');
    FOR_EACH (word, words) {
        if (!check_word(parser, row, *word, spelling))
            return false;
        if (!words_contain(*field, *word))
            PUSH(parser->arena, *field, *word);
    }
    return true;
}

/* Every source of values comes through here. `spelling` is the option as the user wrote it, for errors. */
static bool set_option(Parser *parser, const OptionRow *row, OptionSource source, const char *text,
                       const char *spelling)
{
    void *field = (char *)parser->options + row->offset;
    parser->options->sources[row - option_table] = source;
    switch (row->type) {
    case OPTION_FLAG: return set_flag(parser, field, text, spelling);
    case OPTION_COUNT: return set_count(parser, field, text, spelling);
    case OPTION_REAL: return set_real(parser, field, text, spelling);
    case OPTION_WORDS: return add_words(parser, row, field, text, spelling);
    case OPTION_REPEATED:
        PUSH(parser->arena, *(StringList *)field, text);
        PUSH(parser->arena, parser->options->repeated_rows, (int)(row - option_table));
        break;
    case OPTION_TEXT:
    case OPTION_CHOICE: *(const char **)field = text; break;
    }
    return check_word(parser, row, text, spelling);
}

static bool is_spelled(const OptionRow *row, const char *spelling)
{
    if (isupper((unsigned char)*row->name))
        return !strcmp(row->name, spelling + 1);
    return spelling[1] == '-' ? !strcmp(row->name, spelling + 2) : row->letter == spelling[1];
}

static const OptionRow *find_option(Parser *parser, const char *spelling, const char *word)
{
    Command command = parser->options->command;
    StringList names = {0}, other_commands = {0};
    for (const OptionRow *row = option_table; row < option_table + OPTION_ROWS; row++) {
        if (option_applies(row, command) && is_spelled(row, spelling))
            return row;
        if (option_applies(row, command) && islower((unsigned char)*row->name))
            PUSH(parser->arena, names, row->name);
        for (int other = 0; other < COMMAND_COUNT; other++)
            if (is_spelled(row, spelling) && other != COMMAND_CONFIG && option_applies(row, (Command)other))
                PUSH(parser->arena, other_commands, command_table[other].name);
    }
    const char *shown = spelling[1] == '-' ? spelling : word;
    refuse_usage(parser->diagnostics, "'fxc %s' has no option '%s'", command_table[command].name, shown);
    if (other_commands.count)
        explain(parser->diagnostics, "it belongs to: %s", words_join(parser->arena, other_commands, ", "));
    else
        suggest(parser, names, shown + strspn(shown, "-"), "--");
    return NULL;
}

/* Takes "--name value", "--name=value", "-j 4", "-j4" and "-MF file". */
static bool parse_option(Parser *parser, const char *word)
{
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "=") : word[1] == 'M' && word[2] ? 3 : 2;
    const char *spelling = arena_substring(parser->arena, word, length);
    const OptionRow *row = find_option(parser, spelling, word);
    if (!row)
        return false;
    const char *value = word[length] ? word + length + is_long : NULL;
    if (!value && row->type == OPTION_FLAG)
        value = "1";
    if (!value && (parser->next == parser->end || !strncmp(*parser->next, "--", 2)))
        return refuse_usage(parser->diagnostics, "%s needs a value: %s", spelling, option_placeholder(row));
    return set_option(parser, row, SOURCE_COMMAND_LINE, value ? value : *parser->next++, spelling);
}

static bool parse_words(Parser *parser)
{
    Options *options = parser->options;
    const CommandRow *command = &command_table[options->command];
    bool only_operands = false;
    while (parser->next < parser->end) {
        const char *word = *parser->next++;
        if (!only_operands && !strcmp(word, "--")) {
            only_operands = true;
        } else if (!only_operands && word[0] == '-' && word[1]) {
            if (!parse_option(parser, word))
                return false;
        } else if (!command->operand) {
            return refuse_usage(parser->diagnostics, "'fxc %s' takes only options, but got '%s'", command->name, word);
        } else if (options->operand) {
            return refuse_usage(parser->diagnostics, "'fxc %s' takes one %s, but got '%s' and '%s'", command->name,
                                command->operand, options->operand, word);
        } else {
            options->operand = word;
        }
    }
    return !command->operand || (options->operand ? *options->operand != '\0' : *command->operand == '[') ||
           refuse_usage(parser->diagnostics, "'fxc %s' needs a %s", command->name, command->operand);
}

static bool set_from_file(Parser *parser, const Setting *setting)
{
    Parser reader = *parser;
    reader.where = setting->where;
    parser->options->lines[setting->row - option_table] = setting->where.line;
    return set_option(&reader, setting->row, SOURCE_FILE, setting->value, setting->row->name);
}

/* For an option that the command line leaves out: its variable, the file's value, or else its default. */
static bool complete_option(Parser *parser, const OptionRow *row, SettingList settings)
{
    Command command = parser->options->command;
    if (parser->options->sources[row - option_table] != SOURCE_DEFAULT)
        return true;
    if (!option_applies(row, command)) /* code that commands share may still look at it */
        return !row->default_value || set_option(parser, row, SOURCE_DEFAULT, row->default_value, row->name);
    if (row->scope == SCOPE_REQUIRED)
        return refuse_usage(parser->diagnostics, "'fxc %s' needs -%c or --%s %s", command_table[command].name,
                            row->letter, row->name, option_placeholder(row));
    const char *variable = option_variable(parser->arena, row);
    const char *value = variable ? getenv(variable) : NULL;
    if (value && *value)
        return set_option(parser, row, SOURCE_VARIABLE, value, variable);
    FOR_EACH (setting, settings)
        if (setting->row == row)
            return set_from_file(parser, setting);
    return !row->default_value || set_option(parser, row, SOURCE_DEFAULT, row->default_value, row->name);
}

static bool complete_options(Parser *parser)
{
    SettingList settings = {0};
    const OptionRow *file_row = &option_table[OPTION_ROW_configuration];
    if (option_applies(file_row, parser->options->command) &&
        (!complete_option(parser, file_row, settings) ||
         !configuration_read(parser->arena, parser->options, &settings, parser->diagnostics)))
        return false;
    /* A value that this command would not use is checked too, so that a mistake does not lie hidden. */
    Parser checker = {parser->arena, NEW(parser->arena, Options), parser->diagnostics};
    FOR_EACH (setting, settings)
        if (!set_from_file(&checker, setting))
            return false;
    for (int k = 0; k < OPTION_ROWS; k++)
        if (!complete_option(parser, &option_table[k], settings))
            return false;
    configuration_restrain(parser->arena, parser->options);
    return true;
}

static bool find_command(Parser *parser, const char *word)
{
    StringList names = {0};
    for (int command = 0; command < COMMAND_COUNT; command++) {
        if (!strcmp(command_table[command].name, word)) {
            parser->options->command = (Command)command;
            return true;
        }
        PUSH(parser->arena, names, command_table[command].name);
    }
    refuse_usage(parser->diagnostics, "no command '%s'; the commands are %s", word,
                 words_join(parser->arena, names, ", "));
    return suggest(parser, names, word, "");
}

static bool asks_for_help(const char *word)
{
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

bool options_parse(Arena *arena, int count, char *const *words, Options *options, Diagnostics *diagnostics)
{
    *options = (Options){.command = COMMAND_COUNT};
    if (count < 1)
        return refuse_usage(diagnostics, "a command is needed");
    Parser parser = {arena, options, diagnostics, words + 1, words + count};
    if (!strcmp(words[0], "--version")) {
        options->request = REQUEST_VERSION;
        return true;
    }
    if (asks_for_help(words[0]) || !strcmp(words[0], "help")) {
        options->request = REQUEST_HELP;
        return count == 1 || find_command(&parser, words[1]);
    }
    if (!find_command(&parser, words[0]))
        return false;
    for (int k = 1; k < count && strcmp(words[k], "--") != 0; k++) {
        if (asks_for_help(words[k])) {
            options->request = REQUEST_HELP;
            return true;
        }
    }
    return parse_words(&parser) && complete_options(&parser);
}
