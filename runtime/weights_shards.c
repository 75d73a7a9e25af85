/* A checkpoint as transformers saves it: a folder with one file, or with shards and an index that says which of them
 * has each tensor. */
#include "weights.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "json.h"

#define INDEX_NAME PLAN_CHECKPOINT PLAN_INDEX_SUFFIX

/* Each name is decoded in place, so `cursor->string` moves on past it. */
static FxcStatus read_weight_map(Weights *weights, const PlanLibrary *library, JsonCursor *cursor, FxcError *error)
{
    fxc_json_open(cursor, '{');
    while (fxc_json_next_member(cursor)) {
        const PlanWeight *weight;
        TRY(fxc_weights_find(library, cursor->string, &weight, error));
        const char *shard = fxc_json_string(cursor), *name = library->weight_names + weight->name;
        Found *found = &weights->found[weight - library->weights];
        if (cursor->failed)
            break;
        if (!*shard || strchr(shard, '/'))
            return REFUSE("the index puts '%s' in '%.200s', which is no file beside it", name, shard);
        if (found->shard && strcmp(found->shard, shard) != 0)
            return REFUSE("the index puts '%s' in two files", name);
        found->shard = shard;
        cursor->string += strlen(shard) + 1;
    }
    return FXC_OK;
}

FxcStatus fxc_weights_list_shards(Weights *weights, const PlanLibrary *library, Mapping index, char *names,
                                  FxcError *error)
{
    size_t mark = index.length >= 3 && !memcmp(index.bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
    JsonCursor cursor = {index.bytes + mark, index.bytes + index.length};
    cursor.string = names;
    bool has_map = false;
    fxc_json_open(&cursor, '{');
    while (fxc_json_next_member(&cursor)) {
        if (strcmp(cursor.string, "weight_map") != 0) {
            fxc_json_skip(&cursor);
            continue;
        }
        TRY(read_weight_map(weights, library, &cursor, error));
        has_map = true;
    }
    if (cursor.failed)
        return REFUSE("the index is not valid JSON at byte %td", cursor.next - index.bytes);
    return has_map ? FXC_OK : REFUSE("it has no \"weight_map\", so it is not the index of a checkpoint");
}

static FxcStatus join(char path[PATH_MAX], const char *folder, size_t length, const char *slash, const char *name,
                      FxcError *error)
{
    bool fits = length < PATH_MAX && snprintf(path, PATH_MAX, "%.*s%s%s", (int)length, folder, slash, name) < PATH_MAX;
    return fits ? FXC_OK : REFUSE("%.200s: the path of its file '%.200s' is too long", folder, name);
}

/* Reading a shard finds all that the index puts there, so each is read once. Links are not followed to find the
 * folder, since those of the Hub's cache lead to files without names. */
static FxcStatus read_shards(Weights *weights, const PlanLibrary *library, const char *index, FxcError *error)
{
    const char *slash = strrchr(index, '/');
    for (int32_t i = 0; i < library->weight_count; i++) {
        const Found *found = &weights->found[i];
        if (!found->shard || found->data)
            continue;
        char path[PATH_MAX];
        TRY(join(path, index, slash ? (size_t)(slash + 1 - index) : 0, "", found->shard, error));
        TRY(fxc_weights_read_file(weights, library, path, found->shard, error));
        if (!found->data)
            return REFUSE("%s: it lacks '%s', which the index puts there", path,
                          library->weight_names + library->weights[i].name);
    }
    return FXC_OK;
}

static FxcStatus read_index(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error)
{
    Mapping index;
    TRY(fxc_weights_map(weights, path, &index, error));
    char *names = ALLOCATE(char, index.length);
    if (!names)
        return OUT_OF_MEMORY(error);
    FxcError cause;
    FxcStatus status = fxc_weights_list_shards(weights, library, index, names, &cause);
    status = status == FXC_OK ? read_shards(weights, library, path, error)
                              : FAIL(error, status, "%s: %s", path, cause.message);
    for (int32_t i = 0; i < library->weight_count; i++)
        weights->found[i].shard = NULL;
    free(names);
    return status;
}

static FxcStatus read_folder(Weights *weights, const PlanLibrary *library, const char *folder, FxcError *error)
{
    char whole[PATH_MAX], index[PATH_MAX];
    size_t length = strlen(folder);
    const char *slash = folder[length - 1] == '/' ? "" : "/";
    TRY(join(whole, folder, length, slash, PLAN_CHECKPOINT, error));
    TRY(join(index, folder, length, slash, INDEX_NAME, error));
    bool has_whole = !access(whole, F_OK), has_index = !access(index, F_OK);
    if (has_whole && has_index)
        return REFUSE("%s: the folder has both " PLAN_CHECKPOINT " and " INDEX_NAME ": give the path of one", folder);
    if (!has_whole && !has_index)
        return REFUSE("%s: the folder has neither " PLAN_CHECKPOINT " nor " INDEX_NAME ": give a file's path", folder);
    return has_index ? read_index(weights, library, index, error)
                     : fxc_weights_read_file(weights, library, whole, NULL, error);
}

FxcStatus fxc_weights_read_checkpoint(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error)
{
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC); /* the symbol stat needs glibc 2.33 */
    if (folder >= 0) {
        close(folder);
        return read_folder(weights, library, path, error);
    }
    const char *extension = strrchr(path, '.');
    return extension && !strcmp(extension, ".json") ? read_index(weights, library, path, error)
                                                    : fxc_weights_read_file(weights, library, path, NULL, error);
}
