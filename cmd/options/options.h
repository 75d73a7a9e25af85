/* The command line, the FXC_* variables and fxc.yaml, all defined by the tables in options.def and commands.def. */
#ifndef FXC_CMD_OPTIONS_OPTIONS_H
#define FXC_CMD_OPTIONS_OPTIONS_H

#include "lib/base/diagnostics.h"
#include "lib/base/list.h"

#define FXC_RELEASE "0.1.0"

typedef enum {
#define COMMAND(constant, ...) COMMAND_##constant,
#include "cmd/options/commands.def"
#undef COMMAND
    COMMAND_COUNT
} Command;

typedef struct {
    const char *name, *operand, *summary, *example;
} CommandRow;

extern const CommandRow command_table[COMMAND_COUNT];

typedef enum {
    OPTION_FLAG,
    OPTION_COUNT,
    OPTION_REAL,
    OPTION_TEXT,
    OPTION_CHOICE,
    OPTION_WORDS,
    OPTION_REPEATED
} OptionType;

typedef enum { SCOPE_SETTING, SCOPE_ARGUMENT, SCOPE_REQUIRED } OptionScope;

typedef struct {
    const char *name;
    char letter;
    OptionType type;
    OptionScope scope;
    unsigned commands; /* a bit for each Command */
    const char *value, *default_value, *help;
    size_t offset; /* of the field in Options */
} OptionRow;

enum {
#define OPTION(field, ...) OPTION_ROW_##field,
#include "cmd/options/options.def"
#undef OPTION
    OPTION_ROWS
};

extern const OptionRow option_table[OPTION_ROWS];

/* Where a value came from. Each source overrides those before it. */
typedef enum { SOURCE_DEFAULT, SOURCE_FILE, SOURCE_VARIABLE, SOURCE_COMMAND_LINE } OptionSource;

#define FIELD_FLAG bool
#define FIELD_COUNT int
#define FIELD_REAL double
#define FIELD_TEXT const char *
#define FIELD_CHOICE const char *
#define FIELD_WORDS StringList
#define FIELD_REPEATED StringList

typedef enum { REQUEST_COMMAND, REQUEST_HELP, REQUEST_VERSION } Request;

typedef struct {
    Request request;
    Command command;     /* COMMAND_COUNT when none is named, as in `fxc --help` */
    const char *operand; /* the model or the library */
    OptionSource sources[OPTION_ROWS];
    const char *configuration_read; /* the file of settings, if there was one */
    int lines[OPTION_ROWS];         /* in that file */
    IntList repeated_rows;          /* of each use of a REPEATED option, in the order of the command line */
    StringList notes;               /* what the user should know about that file's settings */
#define OPTION(field, name, letter, type, ...) FIELD_##type field;
#include "cmd/options/options.def"
#undef OPTION
} Options;

#define OPTION_GIVEN(options, field) ((options)->sources[OPTION_ROW_##field] != SOURCE_DEFAULT)

/* `words` leaves out the program's name. On a usage error, `options->command` still says whose help applies. */
bool options_parse(Arena *arena, int count, char *const *words, Options *options, Diagnostics *diagnostics);

/* Its `value`, or for a list of passes the choices that their rows give. */
const char *option_placeholder(const OptionRow *row);
bool option_applies(const OptionRow *row, Command command);
/* "FXC_NO_FUSE"; NULL unless the option is a setting. */
const char *option_variable(Arena *arena, const OptionRow *row);

/* "fxc.yaml:3", "FXC_JOBS", "command line" or "default". */
const char *option_source(Arena *arena, const Options *options, int row);
/* " from fxc.yaml:3" or " from FXC_JOBS"; empty for a default, and for what the user has just typed. */
const char *option_origin(Arena *arena, const Options *options, int row);

/* "--jobs", or "-MD". */
const char *option_flag(Arena *arena, const OptionRow *row);
/* The value as a flag would take it: one text for each use. Empty when the option has no value. */
StringList option_values(Arena *arena, const Options *options, const OptionRow *row);
/* The options that change the code, where they are not the default, as words for a command line. --target, and those
 * that apply as the model is read, are left out. */
StringList options_for_code(Arena *arena, const Options *options);

/* Its help, default and variable, as one phrase. */
const char *option_description(Arena *arena, const OptionRow *row);
/* "fxc compile MODEL --output PATH [OPTIONS]" */
const char *command_usage(Arena *arena, Command command);
/* The help of one command, or for COMMAND_COUNT the list of commands. */
void options_print_help(Text *text, Command command);

void options_print_manual(Text *text);
bool options_print_completion(Text *text, const char *shell, Diagnostics *diagnostics);

bool refuse_usage(Diagnostics *diagnostics, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
