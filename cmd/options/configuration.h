/* fxc.yaml: settings under the names of their options. */
#ifndef FXC_CMD_OPTIONS_CONFIGURATION_H
#define FXC_CMD_OPTIONS_CONFIGURATION_H

#include "cmd/options/options.h"

typedef struct {
    const OptionRow *row;
    const char *value; /* as a flag would take it, and not yet checked */
    Location where;
} Setting;

typedef LIST(Setting) SettingList;

/* Reads the options' --config, or else fxc.yaml if it is there, and notes which in `configuration_read`. */
bool configuration_read(Arena *arena, Options *options, SettingList *settings, Diagnostics *diagnostics);

/* The current folder's fxc.yaml may be a stranger's. This undoes its settings that would reach outside the folder, and
 * notes those that change results. */
void configuration_restrain(Arena *arena, Options *options);

#endif
