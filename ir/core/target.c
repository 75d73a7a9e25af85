#include "ir/core/target.h"

#include <string.h>

const Target *target_among(const Target *targets, int count, const char *name, const char *what, const char *others,
                           Diagnostics *diagnostics)
{
    for (int i = 0; i < count; i++)
        if (!strcmp(name, targets[i].name))
            return &targets[i];
    Text choices = {diagnostics->text.arena};
    for (int i = 0; i < count; i++)
        text_format(&choices, "%s%s", i ? ", " : others, targets[i].name);
    report(diagnostics, STATUS_USAGE, (Location){0}, "'%s' is not a supported %s", name, what);
    explain(diagnostics, "choose from: %s", text_string(&choices));
    return NULL;
}
