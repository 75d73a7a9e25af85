/* What the module called its outputs: the keys and fields in the pytree of its result. The graph is whole without
 * them, so a pytree of an unknown form only leaves the outputs unlabelled. */
#include <inttypes.h>
#include <string.h>

#include "ir/formats/pt2/reader.h"

enum { LONGEST_LABEL = 256 };

typedef struct {
    Pt2Reader *reader;
    Map named_tuples; /* by the name of the type */
    StringList labels;
    bool has_label;
} Labeller;

/* PyTorch nests JSON as strings. */
static const Tree *parse_string(Arena *arena, const Tree *string)
{
    const char *text = tree_text(string), *problem;
    return text ? json_parse(arena, (Bytes){(const unsigned char *)text, strlen(text)}, &problem) : NULL;
}

/* The context is the keys themselves, as of a dict or of transformers' ModelOutput, or leads to them. */
static TreeList keys_of(const Labeller *labeller, const Tree *node)
{
    const Tree *context = tree_find(node, "context");
    if (!strcmp(string_member(node, "type"), "collections.namedtuple"))
        return array_member(map_find_string(&labeller->named_tuples, string_member(node, "context")), "field_names");
    if (tree_is(context, TREE_MAP))
        return array_member(context, "dict_context"); /* a defaultdict */
    const Tree *keys = parse_string(labeller->reader->scratch, context);
    if (tree_is(keys, TREE_LIST) && keys->children.count == 2 && keys->children.items[0].kind == TREE_LIST)
        keys = &keys->children.items[0]; /* a dataclass: its fields with values, and those that are None */
    return tree_is(keys, TREE_LIST) ? keys->children : (TreeList){0};
}

/* `path` is NULL once it is too long. One of positions alone says no more than "output_N" does. */
static void label_leaves(Labeller *labeller, const Tree *node, const char *path, bool has_key)
{
    Pt2Reader *reader = labeller->reader;
    if (!tree_text(tree_find(node, "type"))) {
        PUSH(reader->arena, labeller->labels, path && has_key ? arena_string(reader->arena, path) : "");
        labeller->has_label |= *LAST(labeller->labels) != '\0';
        return;
    }
    TreeList children = array_member(node, "children_spec"), keys = keys_of(labeller, node);
    const char *type = string_member(node, "type");
    bool is_dictionary = !strcmp(type, "builtins.dict") || after_prefix(type, "collections.");
    for (int k = 0; k < children.count; k++) {
        const Tree *key = keys.count == children.count ? &keys.items[k] : NULL;
        bool is_number = is_dictionary && key && key->kind == TREE_INTEGER;
        const char *step = tree_text(key);
        if (!step)
            step = arena_format(reader->scratch, "%" PRId64, is_number ? key->integer : k);
        const char *longer = path ? arena_format(reader->scratch, "%s%s%s", path, *path ? "." : "", step) : NULL;
        label_leaves(labeller, &children.items[k], longer && strlen(longer) <= LONGEST_LABEL ? longer : NULL,
                     has_key || is_number || tree_text(key));
    }
}

void pt2_read_labels(Pt2Reader *reader, const Tree *module)
{
    TreeList calls = array_member(module, "module_call_graph");
    const Tree *signature = calls.count ? tree_find(&calls.items[0], "signature") : NULL;
    const Tree *spec = parse_string(reader->scratch, tree_find(signature, "out_spec")); /* [version, root] */
    if (!tree_is(spec, TREE_LIST) || spec->children.count != 2)
        return;
    Labeller labeller = {reader, tree_index(reader->scratch, tree_find(module, "treespec_namedtuple_fields"))};
    label_leaves(&labeller, &spec->children.items[1], "", false);
    bool fits = labeller.labels.count == reader->model->graph.outputs.count;
    FOR_EACH (output, reader->model->graph.outputs)
        fits &= output->kind != ARGUMENT_LIST;
    if (fits && labeller.has_label)
        reader->model->output_labels = labeller.labels;
}
