/* The manual page, from the tables of commands and options. */
#include "cmd/options/options.h"

static void append_escaped(Text *text, const char *words)
{
    text_append(text, "\\&"); /* so that a first dot or quote is no request */
    for (; *words; words++) {
        if (*words == '-' || *words == '\\')
            text_append(text, *words == '-' ? "\\-" : "\\e");
        else
            text_append_bytes(text, words, 1);
        if (*words == '|') /* a long list of choices may break here */
            text_append(text, "\\:");
    }
}

static void append_line(Text *text, const char *before, const char *words, const char *after)
{
    text_append(text, before);
    append_escaped(text, words);
    text_format(text, "%s\n", after);
}

static void append_option(Text *text, const OptionRow *row)
{
    text_append(text, ".TP\n");
    if (row->letter)
        text_format(text, "\\fB\\-%c\\fR, ", row->letter);
    text_append(text, "\\fB");
    append_escaped(text, option_flag(text->arena, row));
    append_line(text, option_placeholder(row) ? " \\fI" : "", option_placeholder(row) ? option_placeholder(row) : "",
                "\\fR");
    append_line(text, "", option_description(text->arena, row), "");
}

static void append_command(Text *text, Command command)
{
    append_line(text, ".SS \"", command_usage(text->arena, command), "\"");
    append_line(text, "", command_table[command].summary, "");
    append_line(text, ".IP\n", command_table[command].example, "");
    for (const OptionRow *row = option_table; row < option_table + OPTION_ROWS; row++)
        if (row->commands >> command & 1)
            append_option(text, row);
}

void options_print_manual(Text *text)
{
    text_append(text, ".TH FXC 1 \"\" \"fxc " FXC_RELEASE "\"\n.nh\n.ad l\n"
                      ".SH NAME\nfxc \\- compile PyTorch graphs into shared libraries\n"
                      ".SH SYNOPSIS\n\\fBfxc\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n"
                      ".SH DESCRIPTION\n"
                      "fxc turns a model from torch.export into one shared library for the CPU and for NVIDIA GPUs.\n"
                      "The library holds the kernels, the weights and a small runtime with a C API.\n"
                      ".SH COMMANDS\n");
    for (int command = 0; command < COMMAND_COUNT; command++)
        append_command(text, (Command)command);
    text_append(text, ".SH ENVIRONMENT\n"
                      "An option with a variable in brackets is a setting.\n"
                      "The command line comes first, then the variable, then fxc.yaml, then the default.\n"
                      ".TP\n.B CC\nthe C compiler that links the library\n"
                      ".TP\n.B MAKEFLAGS\nMake's jobserver limits the threads\n"
                      ".SH FILES\n"
                      ".TP\n.I fxc.yaml\nsettings, one \\fIname\\fR: \\fIvalue\\fR a line, in the current folder\n"
                      ".TP\n.I ~/.cache/fxc\ncompiled kernels; it may be removed at any time\n"
                      ".SH EXIT STATUS\n"
                      ".TP\n0\ndone\n.TP\n1\nthe input was refused\n.TP\n2\nwrong usage\n"
                      ".TP\n3\na fault in fxc, the C compiler or the driver\n");
}
