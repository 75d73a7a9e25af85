/* --help, from the tables of commands and options. */
#include <string.h>

#include "cmd/options/options.h"
#include "lib/base/words.h"

enum { CHOICES_COLUMN = 6, HELP_COLUMN = 28, LINE_WIDTH = 100 };

/* A long list of choices breaks after a bar. Gives the column where it ends. */
static int print_label(Text *text, const char *label)
{
    text_append(text, "  ");
    int column = 2;
    while (*label) {
        int length = (int)strcspn(label, "|");
        length += label[length] == '|';
        if (column + length > LINE_WIDTH) {
            text_format(text, "\n%*s", CHOICES_COLUMN, "");
            column = CHOICES_COLUMN;
        }
        text_append_bytes(text, label, (size_t)length);
        label += length;
        column += length;
    }
    return column;
}

static void print_entry(Text *text, const char *label, const char *description)
{
    int column = print_label(text, label);
    bool must_break = column + 2 > HELP_COLUMN;
    StringList words = words_split(text->arena, description, ' ');
    FOR_EACH (word, words) {
        int length = (int)strlen(*word);
        if (must_break || column + 1 + length > LINE_WIDTH) {
            text_append(text, "\n");
            column = 0;
            must_break = false;
        }
        int padding = column < HELP_COLUMN ? HELP_COLUMN - column : 1;
        text_format(text, "%*s%s", padding, "", *word);
        column += padding + length;
    }
    text_append(text, "\n");
}

const char *option_description(Arena *arena, const OptionRow *row)
{
    Text description = {arena};
    text_append(&description, row->help);
    if (row->default_value)
        text_format(&description, " (default: %s)", row->default_value);
    if (row->scope == SCOPE_SETTING)
        text_format(&description, " [%s]", option_variable(arena, row));
    return text_string(&description);
}

const char *command_usage(Arena *arena, Command command)
{
    Text text = {arena};
    text_format(&text, "fxc %s", command_table[command].name);
    if (command_table[command].operand)
        text_format(&text, " %s", command_table[command].operand);
    for (const OptionRow *row = option_table; row < option_table + OPTION_ROWS; row++)
        if (option_applies(row, command) && row->scope == SCOPE_REQUIRED)
            text_format(&text, " --%s %s", row->name, option_placeholder(row));
    text_append(&text, " [OPTIONS]");
    return text_string(&text);
}

static void print_option(Text *text, const OptionRow *row)
{
    Text label = {text->arena};
    if (row->letter)
        text_format(&label, "-%c, ", row->letter);
    text_append(&label, option_flag(text->arena, row));
    if (option_placeholder(row))
        text_format(&label, " %s", option_placeholder(row));
    print_entry(text, text_string(&label), option_description(text->arena, row));
}

static void print_overview(Text *text)
{
    text_append(text, "usage: fxc COMMAND [OPTIONS]\n\n"
                      "fxc compiles PyTorch graphs into shared libraries for the CPU and for NVIDIA GPUs.\n\n"
                      "commands:\n");
    for (const CommandRow *row = command_table; row < command_table + COMMAND_COUNT; row++)
        print_entry(text, arena_format(text->arena, "%s %s", row->name, row->operand ? row->operand : ""),
                    row->summary);
    text_append(text, "\n'fxc COMMAND --help' lists a command's options, and 'fxc --version' prints the version.\n"
                      "exit status: 0 done; 1 the input was refused; 2 wrong usage; 3 an internal or driver fault\n");
}

void options_print_help(Text *text, Command command)
{
    if (command == COMMAND_COUNT) {
        print_overview(text);
        return;
    }
    const CommandRow *about = &command_table[command];
    text_format(text, "usage: %s\n\n%s\n\noptions:\n", command_usage(text->arena, command), about->summary);
    for (const OptionRow *row = option_table; row < option_table + OPTION_ROWS; row++)
        if (option_applies(row, command))
            print_option(text, row);
    print_entry(text, "-h, --help", "print this help");
    text_format(text, "\nexample:\n  %s\n", about->example);
}
