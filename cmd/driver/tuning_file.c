#include "cmd/driver/tuning_file.h"

#include <string.h>

#include "lib/base/words.h"
#include "lib/codecs/json_writer.h"
#include "lib/codecs/tree.h"

enum { TUNING_VERSION = 1 };

const char *tuning_text(Arena *arena, const char *architecture, const Tuning *tuning)
{
    Text text = {arena};
    yajl_gen json = json_write_to(&text);
    yajl_gen_config(json, yajl_gen_beautify, 1);
    yajl_gen_config(json, yajl_gen_indent_string, "  ");
    yajl_gen_map_open(json);
    json_put_integer(json, "fxc_tuning", TUNING_VERSION);
    json_put_string(json, "architecture", architecture);
    json_put(json, "parameters");
    yajl_gen_map_open(json);
    for (int i = 0; i < TUNABLE_COUNT; i++)
        if (tuning->values[i])
            json_put_integer(json, tunable_name(i), tuning->values[i]);
    yajl_gen_map_close(json);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
    return text_string(&text);
}

static const char *allowed_values(Arena *arena, int tunable)
{
    if (tunable == TUNABLE_MULTIPROCESSORS)
        return arena_format(arena, "a whole number from 1 to %d", MOST_MULTIPROCESSORS);
    StringList words = {0};
    for (const int *choice = tunable_choices(tunable); *choice; choice++)
        PUSH(arena, words, arena_format(arena, "%d", *choice));
    return arena_format(arena, "one of %s", words_join(arena, words, ", "));
}

static bool read_parameter(Arena *arena, const Tree *parameter, Location where, Tuning *tuning,
                           Diagnostics *diagnostics)
{
    StringList names = {0};
    for (int i = 0; i < TUNABLE_COUNT; i++) {
        PUSH(arena, names, tunable_name(i));
        if (strcmp(parameter->key, tunable_name(i)) != 0)
            continue;
        if (tuning->values[i])
            return refuse(diagnostics, where, "the parameter '%s' is given twice", parameter->key);
        if (parameter->kind != TREE_INTEGER || !tunable_allows(i, parameter->integer))
            return refuse(diagnostics, where, "the parameter '%s' must be %s", parameter->key,
                          allowed_values(arena, i));
        tuning->values[i] = (int)parameter->integer;
        return true;
    }
    refuse(diagnostics, where, "there is no parameter '%s'", parameter->key);
    explain(diagnostics, "there are: %s", words_join(arena, names, ", "));
    return false;
}

static bool read_file(Arena *arena, const char *path, const char **architecture, Tuning *tuning,
                      Diagnostics *diagnostics)
{
    Location where = {path};
    Bytes contents;
    const char *problem;
    if (!file_map(arena, path, &contents, diagnostics))
        return false;
    const Tree *root = json_parse(arena, contents, &problem), *version = tree_find(root, "fxc_tuning");
    if (!tree_is(version, TREE_INTEGER) || version->integer < 1)
        return refuse(diagnostics, where, "not a file that 'fxc tune' wrote: %s",
                      root ? "it has no version under 'fxc_tuning'" : problem);
    if (version->integer > TUNING_VERSION)
        return refuse(diagnostics, where, "the tuning file has version %lld, and this fxc reads up to %d",
                      (long long)version->integer, TUNING_VERSION);
    const Tree *parameters = tree_find(root, "parameters");
    *architecture = tree_text(tree_find(root, "architecture"));
    if (!*architecture || !tree_is(parameters, TREE_MAP))
        return refuse(diagnostics, where, "a tuning file needs the string 'architecture' and the object 'parameters'");
    FOR_EACH (parameter, parameters->children)
        if (!read_parameter(arena, parameter, where, tuning, diagnostics))
            return false;
    return true;
}

const Tuning *tunings_read(Arena *arena, const Options *options, TargetList targets, Diagnostics *diagnostics)
{
    Tuning *tunings = NEW_ARRAY(arena, Tuning, targets.count);
    StringList seen = {0};
    FOR_EACH (path, options->tunings) {
        const char *architecture = "";
        Tuning tuning = {0};
        if (!output_spares(options->output, *path, "a tuning file", diagnostics) ||
            !read_file(arena, *path, &architecture, &tuning, diagnostics))
            return NULL;
        bool is_repeated = words_contain(seen, architecture);
        if (is_repeated || !words_contain(options->architectures, architecture)) {
            refuse(diagnostics, (Location){*path}, "this tuning is for %s, %s", architecture,
                   is_repeated ? "and so is an earlier one" : "which --arch does not list");
            return NULL;
        }
        PUSH(arena, seen, architecture);
        for (int k = 0; k < targets.count; k++)
            if (!strcmp(targets.items[k]->name, architecture))
                tunings[k] = tuning;
    }
    return tunings;
}
