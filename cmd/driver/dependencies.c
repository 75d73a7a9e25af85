#include "cmd/driver/dependencies.h"

#include <string.h>

#include "lib/base/file.h"
#include "lib/codecs/tree.h"

const char *dependency_path(Arena *arena, const Options *options)
{
    if (options->dependency_file || !options->dependencies)
        return options->dependency_file;
    return path_with_extension(arena, options->output, ".d");
}

/* These end a rule, or make it a recipe, an assignment, a pattern or an archive's member. A last space joins two names.
 */
static bool can_be_written(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || strchr(";=|%*?[\\", *at))
            return false;
    return !strchr(")& ", path[strlen(path) - 1]);
}

static bool append_path(Text *text, const char *path, Diagnostics *diagnostics)
{
    if (!can_be_written(path)) {
        Text quoted = {text->arena};
        text_append_quoted(&quoted, path);
        refuse(diagnostics, (Location){0}, "a dependency file cannot name %s", text_string(&quoted));
        explain(diagnostics, "hint: rename it, without control characters, any of ;=|%%*?[\\ or a last ), & or space");
        return false;
    }
    /* Make drops "./" before it looks for "~" or a special target such as .IGNORE, but leaves a whole path alone. */
    const char *name = path + strspn(path, "./");
    if (*path != '/' && (*name == '~' || (name > path && name[-1] == '.' && !strchr(name, '/'))))
        text_append(text, "$(CURDIR)/");
    for (; *path; path++) {
        text_append(text, *path == '$' ? "$" : strchr(" #:", *path) ? "\\" : "");
        text_append_bytes(text, path, 1);
    }
    return true;
}

bool dependency_rules(Text *text, const char *output, StringList inputs, Diagnostics *diagnostics)
{
    if (!append_path(text, output, diagnostics))
        return false;
    text_append(text, ":");
    FOR_EACH (input, inputs) {
        text_append(text, " \\\n ");
        if (!append_path(text, *input, diagnostics))
            return false;
    }
    text_append(text, "\n");
    for (int k = 1; k < inputs.count; k++) {
        text_append(text, "\n");
        append_path(text, inputs.items[k], diagnostics);
        text_append(text, ":\n");
    }
    return true;
}
