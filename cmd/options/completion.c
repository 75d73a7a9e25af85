/* Scripts for shells to complete words with, from the tables of commands and options. */
#include <string.h>

#include "cmd/options/options.h"
#include "lib/base/words.h"

#define SHELLS "bash zsh fish"

#define FOR_EACH_OPTION(row, command)                                                                                  \
    for (const OptionRow *row = option_table; row < option_table + OPTION_ROWS; row++)                                 \
        if (option_applies(row, (Command)(command)))

/* With spaces between; NULL unless the option takes only certain words. */
static const char *choices_of(Arena *arena, const OptionRow *row)
{
    return option_placeholder(row) && strchr(option_placeholder(row), '|')
               ? words_join(arena, words_split(arena, option_placeholder(row), '|'), " ")
               : NULL;
}

static bool takes_path(const OptionRow *row)
{
    return option_placeholder(row) &&
           (!strcmp(option_placeholder(row), "FILE") || !strcmp(option_placeholder(row), "PATH") ||
            !strcmp(option_placeholder(row), "FOLDER"));
}

/* The first clause of a help text, without the characters that a shell would act on within quotes. */
static const char *brief(Arena *arena, const char *help)
{
    Text text = {arena};
    for (; *help && *help != ';' && *help != ':' && strncmp(help, " (", 2) != 0; help++)
        if (!strchr("\"$`\\[]!", *help))
            text_append_bytes(&text, help, 1);
    return text_string(&text);
}

static void print_bash_command(Text *text, int command)
{
    Arena *arena = text->arena;
    Text flags = {arena};
    text_format(text, "    %s)\n        case $previous in\n", command_table[command].name);
    FOR_EACH_OPTION(row, command)
    {
        text_format(&flags, "%s ", option_flag(arena, row));
        if (choices_of(arena, row))
            text_format(text, "        %s) words='%s' ;;\n", option_flag(arena, row), choices_of(arena, row));
    }
    text_format(text, "        *) [[ $word == -* ]] && words='%s--help'%s ;;\n        esac ;;\n", text_string(&flags),
                command == COMMAND_COMPLETION ? " || words='" SHELLS "'" : "");
}

/* Where there are no words, bash offers files. */
static void print_bash(Text *text)
{
    text_append(text, "_fxc() {\n"
                      "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} words= before=\n"
                      "    [[ $word == = ]] && word=\n"
                      "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n"
                      "    [[ $word == *,* ]] && before=${word%,*}, && word=${word##*,}\n"
                      "    case ${COMP_WORDS[1]} in\n");
    Text commands = {text->arena};
    for (int command = 0; command < COMMAND_COUNT; command++) {
        text_format(&commands, "%s ", command_table[command].name);
        print_bash_command(text, command);
    }
    text_format(text, "    esac\n    ((COMP_CWORD == 1)) && words='%s--help --version'\n", text_string(&commands));
    text_append(text, "    mapfile -t COMPREPLY < <(compgen -P \"$before\" -W \"$words\" -- \"$word\")\n"
                      "}\ncomplete -o default -F _fxc fxc\n");
}

static void print_zsh_option(Text *text, const OptionRow *row, const char *flag)
{
    const char *choices = choices_of(text->arena, row);
    text_format(text, " \\\n        \"*%s%s[%s]", flag, option_placeholder(row) && flag[1] == '-' ? "=" : "",
                brief(text->arena, row->help));
    if (choices)
        text_format(text, row->type == OPTION_WORDS ? ":value:_values -s , value %s" : ":value:(%s)", choices);
    else if (option_placeholder(row))
        text_format(text, ":value:%s", takes_path(row) ? "_files" : " ");
    text_append(text, "\"");
}

static void print_zsh(Text *text)
{
    text_append(text, "#compdef fxc\n_fxc() {\n    local -a subcommands=(\n");
    for (const CommandRow *row = command_table; row < command_table + COMMAND_COUNT; row++)
        text_format(text, "        \"%s:%s\"\n", row->name, brief(text->arena, row->summary));
    text_append(text, "    )\n    if ((CURRENT == 2)); then _describe command subcommands; return; fi\n"
                      "    shift words\n    ((CURRENT--))\n    case $words[1] in\n");
    for (int command = 0; command < COMMAND_COUNT; command++) {
        text_format(text, "    %s) _arguments \"--help[print the options]\"", command_table[command].name);
        FOR_EACH_OPTION(row, command)
        {
            print_zsh_option(text, row, option_flag(text->arena, row));
            if (row->letter)
                print_zsh_option(text, row, arena_format(text->arena, "-%c", row->letter));
        }
        if (command_table[command].operand)
            text_format(text, " \":operand:%s\"", command == COMMAND_COMPLETION ? "(" SHELLS ")" : "_files");
        text_append(text, " ;;\n");
    }
    text_append(text, "    esac\n}\nif [[ $funcstack[1] == _fxc ]]; then _fxc \"$@\"; else compdef _fxc fxc; fi\n");
}

static void print_fish_option(Text *text, const char *command, const OptionRow *row)
{
    const char *choices = choices_of(text->arena, row);
    text_format(text, "complete -c fxc -n '__fish_seen_subcommand_from %s' -%c %s", command,
                option_flag(text->arena, row)[1] == '-' ? 'l' : 'o', row->name);
    if (row->letter)
        text_format(text, " -s %c", row->letter);
    if (option_placeholder(row))
        text_append(text, takes_path(row) ? " -r" : " -x");
    if (choices)
        text_format(text, " -a '%s'", choices);
    text_format(text, " -d \"%s\"\n", brief(text->arena, row->help));
}

static void print_fish(Text *text)
{
    for (int command = 0; command < COMMAND_COUNT; command++) {
        const CommandRow *about = &command_table[command];
        text_format(text, "complete -c fxc -n __fish_use_subcommand -f -a %s -d \"%s\"\n", about->name,
                    brief(text->arena, about->summary));
        FOR_EACH_OPTION(row, command)
        {
            print_fish_option(text, about->name, row);
        }
    }
    text_append(text, "complete -c fxc -n '__fish_seen_subcommand_from completion' -f -a '" SHELLS "'\n");
}

bool options_print_completion(Text *text, const char *shell, Diagnostics *diagnostics)
{
    if (!strcmp(shell, "bash"))
        print_bash(text);
    else if (!strcmp(shell, "zsh"))
        print_zsh(text);
    else if (!strcmp(shell, "fish"))
        print_fish(text);
    else
        return refuse_usage(diagnostics, "there is completion for bash, zsh and fish, not for '%s'", shell);
    return true;
}
