/* An archive from torch.export.save: its version, and the signature that ties the graph to weights and results. */
#include <inttypes.h>
#include <string.h>

#include "ir/formats/pt2/reader.h"
#include "lib/base/words.h"

enum { SCHEMA_MAJOR = 8 };

static void check_version(Pt2Reader *reader, const Tree *root)
{
    int64_t major = pt2_field(reader, tree_find(root, "schema_version"), "major", TREE_INTEGER)->integer;
    if (major < SCHEMA_MAJOR)
        pt2_refuse(reader, "it has export schema %" PRId64 ", from before PyTorch 2.6; export it with a later release",
                   major);
    else if (major > SCHEMA_MAJOR)
        pt2_refuse(reader, "it has export schema %" PRId64 ", and this fxc reads schema %d", major, SCHEMA_MAJOR);
}

/* Notes the tokens, and refuses the inputs that no other part reads. */
static void check_input_kinds(Pt2Reader *reader, TreeList specs)
{
    static const char *const known[] = {"user_input", "constant_input", "parameter", "buffer", "tensor_constant"};
    FOR_EACH (item, specs) {
        const Tree *spec = pt2_variant(reader, item);
        bool is_known = false;
        for (int k = 0; k < COUNT_OF(known); k++)
            is_known |= !strcmp(spec->key, known[k]);
        if (!strcmp(spec->key, "token"))
            *map_slot_string(reader->scratch, &reader->tokens, pt2_value_name(reader, spec)) = reader;
        else if (!is_known)
            pt2_refuse(reader, "input '%s' is a %s, which is not supported", pt2_value_name(reader, spec), spec->key);
    }
}

/* Taken from the graph's result, since the signature may name a duplicate that the serializer dropped. */
static const char *updated_value(Pt2Reader *reader, const Tree *value)
{
    return pt2_string(reader, pt2_field(reader, value, "as_tensor", TREE_MAP), "name");
}

static void read_outputs(Pt2Reader *reader, TreeList specs, TreeList values)
{
    SourceModel *model = reader->model;
    if (specs.count != values.count)
        pt2_refuse(reader, "the archive is malformed: %d outputs have %d descriptions", values.count, specs.count);
    Map names = {0};
    FOR_EACH (weight, model->weights)
        *map_slot_string(reader->scratch, &names, weight->key) = (void *)weight->name;
    for (int k = 0; k < specs.count && !reader->failed; k++) {
        const Tree *spec = pt2_variant(reader, &specs.items[k]);
        const char *kind = spec->key, *target = NULL;
        if (!strcmp(kind, "user_input_mutation")) {
            target = pt2_string(reader, spec, "user_input_name");
        } else if (!strcmp(kind, "buffer_mutation") || !strcmp(kind, "parameter_mutation")) {
            const char *key = pt2_string(reader, spec, *kind == 'b' ? "buffer_name" : "parameter_name");
            if (!(target = map_find_string(&names, key)))
                pt2_refuse(reader, "the graph updates '%s', which is none of its weights", key);
        } else if (!strcmp(kind, "user_output") || !strcmp(kind, "loss_output") ||
                   !strcmp(kind, "gradient_to_parameter") || !strcmp(kind, "gradient_to_user_input")) {
            PUSH(reader->arena, model->graph.outputs, pt2_argument(reader, &values.items[k]));
        } else if (strcmp(kind, "token") != 0) {
            pt2_refuse(reader, "an output of the kind '%s' is not supported", kind);
        }
        if (target)
            PUSH(reader->arena, model->updates, (SourceUpdate){target, updated_value(reader, &values.items[k])});
    }
    model->graph.outputs_location = (Location){model->path};
}

static bool read_program(Pt2Reader *reader, const Tree *root)
{
    check_version(reader, root);
    const Tree *module = pt2_field(reader, root, "graph_module", TREE_MAP);
    const Tree *graph = pt2_field(reader, module, "graph", TREE_MAP);
    const Tree *signature = pt2_field(reader, module, "signature", TREE_MAP);
    TreeList input_specs = pt2_field(reader, signature, "input_specs", TREE_LIST)->children;
    check_input_kinds(reader, input_specs);
    InputSlots slots = pt2_read_inputs(reader, root, input_specs);
    if (reader->failed)
        return false;
    pt2_read_guards(reader, root, slots);
    pt2_read_weights(reader, input_specs);
    pt2_read_nodes(reader, graph, &reader->model->graph);
    TreeList output_specs = pt2_field(reader, signature, "output_specs", TREE_LIST)->children;
    read_outputs(reader, output_specs, pt2_field(reader, graph, "outputs", TREE_LIST)->children);
    pt2_read_labels(reader, module);
    if (!reader->failed)
        pt2_find_trained_views(reader);
    pt2_resolve_subclasses(reader);
    return !reader->failed;
}

/* `archive` has been opened, and stays as it is. */
static bool read_model(const Pt2Reader *archive, SourceModel *model, const char *name)
{
    Pt2Reader reader = *archive;
    reader.scratch = arena_create();
    reader.model = model;
    reader.model_name = model->name = name;
    const Tree *root = pt2_open_model(&reader);
    bool done = root && read_program(&reader, root);
    arena_destroy(reader.scratch);
    return done;
}

bool pt2_read(SourceModel *model, Bytes file, const ReadOptions *options, Diagnostics *diagnostics)
{
    Pt2Reader archive = {sym_table_arena(model->table), arena_create(), model, diagnostics};
    const char *name = options->model_name;
    bool done = pt2_open(&archive, file) && pt2_check_model_name(&archive, name) &&
                read_model(&archive, model, name ? name : archive.model_names.items[0]) &&
                pt2_check(&archive, zip_verify(archive.zip, options->threads));
    arena_destroy(archive.scratch);
    return done;
}

static bool read_models(Pt2Reader *archive, StringList names, ModelList *models)
{
    StringList chosen = names.count ? (StringList){0} : archive->model_names;
    FOR_EACH (name, names) {
        if (!pt2_check_model_name(archive, *name))
            return false;
        if (!words_contain(chosen, *name))
            PUSH(archive->arena, chosen, *name);
    }
    FOR_EACH (name, chosen)
        PUSH(archive->arena, *models, model_create(archive->arena, archive->model->path, NULL));
    for (int i = 0; i < chosen.count; i++)
        if (!read_model(archive, models->items[i], chosen.items[i]))
            return explain_model(*models, models->items[i], archive->diagnostics);
    return true;
}

bool pt2_read_several(Arena *arena, const char *path, Bytes file, StringList names, int threads, ModelList *models,
                      Diagnostics *diagnostics)
{
    Pt2Reader archive = {arena, arena_create(), &(SourceModel){path}, diagnostics};
    bool done = pt2_open(&archive, file) && read_models(&archive, names, models) &&
                pt2_check(&archive, zip_verify(archive.zip, threads));
    arena_destroy(archive.scratch);
    return done;
}
