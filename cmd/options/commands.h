/* One function for each row of commands.def. Each leaves its errors, and so the exit status, in `diagnostics`. */
#ifndef FXC_CMD_OPTIONS_COMMANDS_H
#define FXC_CMD_OPTIONS_COMMANDS_H

#include "cmd/options/options.h"

typedef void CommandFunction(Arena *arena, const Options *options, Diagnostics *diagnostics);

#define COMMAND(constant, name, ...) CommandFunction command_##name;
#include "cmd/options/commands.def"
#undef COMMAND

#endif
