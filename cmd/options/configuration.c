#include "cmd/options/configuration.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/cache.h"
#include "lib/base/confinement.h"
#include "lib/base/words.h"
#include "lib/codecs/encoding.h"
#include "lib/codecs/tree.h"

#define USUAL_NAME "fxc.yaml"
#define VERSION_KEY "fxc_config"

static const OptionRow *find_setting(Arena *arena, const char *key, Location where, Diagnostics *diagnostics)
{
    char *name = arena_string(arena, key);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    StringList names = {0};
    bool is_argument = false;
    for (const OptionRow *row = option_table; row < option_table + OPTION_ROWS; row++) {
        bool is_setting = row->scope == SCOPE_SETTING && row != &option_table[OPTION_ROW_configuration] &&
                          row != &option_table[OPTION_ROW_readable];
        if (is_setting && !strcmp(row->name, name))
            return row;
        if (is_setting)
            PUSH(arena, names, row->name);
        is_argument |= !strcmp(row->name, name);
    }
    report(diagnostics, STATUS_USAGE, where, "there is no setting '%s'", key);
    const char *nearest = words_nearest(arena, names, name);
    if (is_argument)
        explain(diagnostics, "that option belongs on the command line");
    else if (nearest)
        explain(diagnostics, "did you mean '%s'?", nearest);
    return NULL;
}

/* NULL if the tree has a form that the option cannot take. */
static const char *value_text(Arena *arena, const OptionRow *row, const Tree *tree)
{
    if (row->type != OPTION_WORDS || !tree_is(tree, TREE_LIST))
        return tree_text(tree);
    StringList words = {0};
    FOR_EACH (item, tree->children) {
        if (!tree_text(item))
            return NULL;
        PUSH(arena, words, item->text);
    }
    return words_join(arena, words, ",");
}

static bool add_setting(Arena *arena, const Tree *tree, Location where, SettingList *settings, Diagnostics *diagnostics)
{
    if (!strcmp(tree->key, VERSION_KEY))
        return (tree_text(tree) && !strcmp(tree->text, "1")) ||
               report(diagnostics, STATUS_USAGE, where, "this release reads only " VERSION_KEY ": 1");
    const OptionRow *row = find_setting(arena, tree->key, where, diagnostics);
    if (!row)
        return false;
    FOR_EACH (earlier, *settings)
        if (earlier->row == row)
            return report(diagnostics, STATUS_USAGE, where, "%s is also set on line %d", row->name,
                          earlier->where.line);
    const char *value = value_text(arena, row, tree);
    if (!value)
        return report(diagnostics, STATUS_USAGE, where, "%s takes %s", row->name,
                      row->type == OPTION_WORDS ? "a word or a list of words" : "one value");
    if (*value && option_placeholder(row) &&
        (!strcmp(option_placeholder(row), "FOLDER") || !strcmp(option_placeholder(row), "FILE")))
        value = path_beside(arena, where.file, value);
    PUSH(arena, *settings, (Setting){row, value, where});
    return true;
}

bool configuration_read(Arena *arena, Options *options, SettingList *settings, Diagnostics *diagnostics)
{
    const char *path = options->configuration ? options->configuration : USUAL_NAME;
    if (!strcmp(path, "/dev/null") || (!options->configuration && access(path, F_OK)))
        return true;
    options->configuration_read = path;
    if (!options->configuration && !confinement_check((Confinement){0}, path, (Location){path}, diagnostics)) {
        explain(diagnostics, "hint: if you trust it, name it with --config");
        return false;
    }
    Bytes file;
    if (!file_map(arena, path, &file, diagnostics))
        return false;
    const Tree *root = yaml_parse_or_null(arena, file, path, diagnostics);
    if (!root || root->kind == TREE_NULL || (root->kind == TREE_PLAIN && !*root->text))
        return root;
    if (!tree_is(root, TREE_MAP))
        return report(diagnostics, STATUS_USAGE, (Location){path, root->line},
                      "expected settings, as in 'target: cpu'");
    FOR_EACH (tree, root->children)
        if (!add_setting(arena, tree, (Location){path, tree->line}, settings, diagnostics))
            return false;
    return true;
}

static void note(Arena *arena, Options *options, int row, const char *text)
{
    if (options->sources[row] == SOURCE_FILE)
        PUSH(arena, options->notes, arena_format(arena, "%s: note: %s", option_source(arena, options, row), text));
}

static void restrain_cache(Arena *arena, Options *options)
{
    OptionSource *folder = &options->sources[OPTION_ROW_cache_folder], *size = &options->sources[OPTION_ROW_cache_size];
    bool is_inside = options->cache_folder &&
                     path_is_below(arena, arena_format(arena, "%s/" CACHE_FORMAT_FOLDER, options->cache_folder), ".");
    if (is_inside)
        return;
    if (*folder == SOURCE_FILE) {
        note(arena, options, OPTION_ROW_cache_folder,
             "cache-dir leads outside this folder, so it is not used; give it as --cache-dir or FXC_CACHE_DIR");
        options->cache_folder = NULL;
        *folder = SOURCE_DEFAULT;
    }
    if (*size == SOURCE_FILE && options->cache_size) { /* a lower limit would remove other projects' entries */
        note(arena, options, OPTION_ROW_cache_size,
             "cache-size holds only for a cache in this folder; give it as --cache-size or FXC_CACHE_SIZE");
        options->cache_size = (int)strtol(option_table[OPTION_ROW_cache_size].default_value, NULL, 10);
        *size = SOURCE_DEFAULT;
    }
}

void configuration_restrain(Arena *arena, Options *options)
{
    if (options->configuration)
        return;
    restrain_cache(arena, options);
    if (options->command == COMMAND_CONFIG)
        return;
    if (options->tf32)
        note(arena, options, OPTION_ROW_tf32, "tf32 is on, so CUDA's f32 products round their operands to 11 bits");
    if (strcmp(options->quantize, "none") != 0)
        note(arena, options, OPTION_ROW_quantize,
             arena_format(arena, "weights are quantized to %s", options->quantize));
    if (!strcmp(options->prints, "drop"))
        note(arena, options, OPTION_ROW_prints, "the model's prints are dropped");
    if (options->seed)
        note(arena, options, OPTION_ROW_seed, arena_format(arena, "the seed is %d", options->seed));
}
