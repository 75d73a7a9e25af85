/* The weights of an exported program: which inputs of its graph they are, and where each lies in the archive. */
#include <string.h>

#include "ir/formats/pt2/reader.h"

/* An archive keeps the state dictionary in one group, and other tensors in another. */
typedef struct {
    const char *name, *flat_entry;
    const Checkpoint *checkpoint; /* when the weights are pickled */
    Map entries;                  /* by key: the checkpoint's, or the Trees of the group's config */
    Map pickles;                  /* the Checkpoint of each entry that holds one pickled weight */
} WeightGroup;

/* NULL after an error. */
static Checkpoint *open_checkpoint(Pt2Reader *reader, const char *entry, Bytes file, bool is_dictionary)
{
    const char *problem;
    Checkpoint *checkpoint = NEW(reader->scratch, Checkpoint);
    Zip *zip = zip_open_inner(reader->zip, file, &problem);
    if (zip)
        problem = (is_dictionary ? checkpoint_open : checkpoint_open_object)(reader->scratch, zip, checkpoint);
    if (problem)
        pt2_refuse(reader, "cannot read the pickled %s in '%s': %s", is_dictionary ? "weights" : "tensor subclass",
                   entry, problem);
    return problem ? NULL : checkpoint;
}

/* A group that is absent is empty. */
static void open_group(Pt2Reader *reader, WeightGroup *group)
{
    const char *entry = group->flat_entry, *model = reader->model_name;
    if (reader->layout == ARCHIVE_PICKLED)
        entry = arena_format(reader->scratch, "data/%s/%s.pt", group->name, model);
    else if (reader->layout == ARCHIVE_RAW)
        entry = arena_format(reader->scratch, "data/%s/%s_%s_config.json", group->name, model, group->name);
    if (!pt2_has_entry(reader, entry))
        return;
    Bytes file;
    if (reader->layout == ARCHIVE_RAW) {
        const Tree *config = pt2_field(reader, pt2_read_json(reader, entry), "config", TREE_MAP);
        group->entries = tree_index(reader->scratch, config);
    } else if (pt2_read_entry(reader, entry, ZIP_PAYLOAD, &file) && file.length) {
        group->checkpoint = open_checkpoint(reader, entry, file, true);
        if (group->checkpoint)
            group->entries = group->checkpoint->entries;
    }
}

static int64_t plain_integer(Pt2Reader *reader, const Tree *number)
{
    return pt2_field(reader, number, "as_int", TREE_INTEGER)->integer;
}

static const char *payload_entry(Pt2Reader *reader, const Tree *config, const WeightGroup *group)
{
    return arena_format(reader->scratch, "data/%s/%s", group->name,
                        pt2_field(reader, config, "path_name", TREE_STRING)->text);
}

static void read_raw_view(Pt2Reader *reader, const Tree *config, const WeightGroup *group, StorageView *view)
{
    const Tree *meta = pt2_field(reader, config, "tensor_meta", TREE_MAP);
    view->dtype = pt2_dtype(reader, tree_find(meta, "dtype"));
    TreeList sizes, strides;
    if (!pt2_sizes_and_strides(reader, meta, &sizes, &strides))
        return;
    view->rank = sizes.count;
    for (int d = 0; d < sizes.count; d++) {
        view->sizes[d] = plain_integer(reader, &sizes.items[d]);
        view->strides[d] = plain_integer(reader, &strides.items[d]);
    }
    view->offset = plain_integer(reader, tree_find(meta, "storage_offset"));
    pt2_read_entry(reader, payload_entry(reader, config, group), ZIP_PAYLOAD, &view->storage);
}

void pt2_add_weight(Pt2Reader *reader, const char *name, const char *key, const StorageView *view)
{
    SourceWeight weight = {name, key, .location = {reader->model->path}, .storage_offset = view->offset};
    if (reader->failed || !pt2_check(reader, weight_from_view(reader->model->table, view, &weight)))
        return;
    PUSH(reader->arena, reader->model->weights, weight);
    PUSH(reader->scratch, reader->storages, view->storage);
}

static void read_pickled(Pt2Reader *reader, WeightGroup *group, const Tree *config, const char *name, const char *key)
{
    const char *entry = payload_entry(reader, config, group);
    void **slot = map_slot_string(reader->scratch, &group->pickles, entry);
    Bytes file;
    if (!*slot && pt2_read_entry(reader, entry, ZIP_PAYLOAD, &file))
        *slot = open_checkpoint(reader, entry, file, false);
    const Checkpoint *checkpoint = *slot;
    if (checkpoint)
        pt2_add_pickled_weight(reader, name, key, checkpoint, checkpoint->root);
}

static void read_weight(Pt2Reader *reader, WeightGroup *group, const char *name, const char *key)
{
    pt2_enter(reader, "weight", key);
    const void *entry = map_find_string(&group->entries, key);
    if (!entry) {
        pt2_refuse(reader, "it is missing from the archive");
    } else if (reader->layout != ARCHIVE_RAW) {
        pt2_add_pickled_weight(reader, name, key, group->checkpoint, entry);
    } else if (pt2_field(reader, entry, "use_pickle", TREE_BOOL)->integer) {
        read_pickled(reader, group, entry, name, key);
    } else {
        StorageView view = {0};
        read_raw_view(reader, entry, group, &view);
        pt2_add_weight(reader, name, key, &view);
    }
    pt2_enter(reader, NULL, NULL);
}

static bool is_in_state_dict(const Tree *spec)
{
    const Tree *persistent = tree_find(spec, "persistent");
    return tree_is(persistent, TREE_BOOL) ? persistent->integer : !strcmp(spec->key, "parameter");
}

/* A key may be in both groups, and the kind of input then decides. */
static WeightGroup *choose_group(const Tree *spec, const char *key, WeightGroup *state, WeightGroup *constants)
{
    bool is_state = is_in_state_dict(spec);
    WeightGroup *usual = is_state ? state : constants, *other = is_state ? constants : state;
    return map_find_string(&usual->entries, key) ? usual : other;
}

void pt2_read_weights(Pt2Reader *reader, TreeList specs)
{
    WeightGroup state = {"weights", "serialized_state_dict.pt"}, constants = {"constants", "serialized_constants.pt"};
    open_group(reader, &state);
    open_group(reader, &constants);
    for (int k = 0; k < specs.count && !reader->failed; k++) {
        const Tree *spec = pt2_variant(reader, &specs.items[k]);
        const char *kind = spec->key;
        if (!strcmp(kind, "parameter") || !strcmp(kind, "buffer") || !strcmp(kind, "tensor_constant")) {
            const char *key = pt2_string(reader, spec, arena_format(reader->scratch, "%s_name", kind));
            int place = reader->model->weights.count; /* a tensor subclass adds none yet */
            read_weight(reader, choose_group(spec, key, &state, &constants), pt2_value_name(reader, spec), key);
            if (place < reader->model->weights.count && !is_in_state_dict(spec))
                reader->model->weights.items[place].is_constant = true;
        }
    }
}
