/* Weights that are torchao's tensor subclasses. Export traces their arithmetic, and takes their inner tensors out with
 * an op of its own. So the inner tensors become the weights, and no trace of the subclass is left. */
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"

#define WAY_OUT "call run_decompositions() on the exported program, which replaces it by plain tensors"

enum { DEEPEST_NESTING = 8 };

typedef struct {
    const char *name, *key; /* as in SourceWeight */
    const Checkpoint *checkpoint;
    PickledSubclass pickled; /* has no type if this is a plain tensor */
    Shape shape;             /* of a plain tensor */
    int depth;
    Map inner; /* the Wrapper of each attribute that has been read */
} Wrapper;

static Wrapper *open_wrapper(Pt2Reader *reader, Wrapper wrapper, const Pickled *object)
{
    pt2_enter(reader, "weight", wrapper.key);
    wrapper.pickled = checkpoint_subclass(object);
    const char *type = wrapper.pickled.type;
    if (!type) {
        StorageView view = {0};
        if (pt2_check(reader, checkpoint_view(wrapper.checkpoint, object, &view)))
            pt2_add_weight(reader, wrapper.name, wrapper.key, &view);
        wrapper.shape = reader->failed ? (Shape){0} : LAST(reader->model->weights).shape;
    } else if (!after_prefix(type, "torchao.")) {
        pt2_refuse(reader, "it is a %s, and only torchao's tensor subclasses are supported; " WAY_OUT, type);
    } else if (wrapper.depth == DEEPEST_NESTING) {
        pt2_refuse(reader, "tensor subclasses are nested more than %d deep", DEEPEST_NESTING);
    }
    pt2_enter(reader, NULL, NULL);
    return COPY_ARRAY(reader->scratch, Wrapper, &wrapper, 1);
}

void pt2_add_pickled_weight(Pt2Reader *reader, const char *name, const char *key, const Checkpoint *checkpoint,
                            const Pickled *object)
{
    Wrapper *wrapper = open_wrapper(reader, (Wrapper){name, key, checkpoint}, object);
    if (wrapper->pickled.type)
        *map_slot_string(reader->scratch, &reader->subclasses, name) = wrapper;
}

/* NULL after an error. */
static Wrapper *inner_tensor(Pt2Reader *reader, Wrapper *outer, const char *attribute)
{
    void **slot = map_slot_string(reader->scratch, &outer->inner, attribute);
    const Pickled *object = subclass_attribute(outer->pickled, attribute);
    if (!object) {
        pt2_enter(reader, "weight", outer->key);
        pt2_refuse(reader, "the graph reads its '%s', which this %s lacks", attribute, outer->pickled.type);
    } else if (!*slot) {
        Wrapper inner = {arena_format(reader->arena, "%s.%s", outer->name, attribute),
                         arena_format(reader->arena, "%s.%s", outer->key, attribute), outer->checkpoint,
                         .depth = outer->depth + 1};
        *slot = open_wrapper(reader, inner, object);
    }
    return reader->failed ? NULL : *slot;
}

static Wrapper *wrapper_of(const Map *wrappers, const Argument *argument)
{
    return argument->kind == ARGUMENT_NAME ? map_find_string(wrappers, argument->text) : NULL;
}

static void refuse_uses(Pt2Reader *reader, const Map *wrappers, ArgumentList arguments, const char *user)
{
    FOR_EACH (argument, arguments) {
        const Wrapper *wrapper = wrapper_of(wrappers, argument);
        if (wrapper) {
            pt2_enter(reader, "weight", wrapper->key);
            pt2_refuse(reader,
                       "it is a %s, and the archive does not say what that means to %s; " WAY_OUT
                       ". That is no help for MX and NVFP4, whose types fxc lacks: use IntxWeightOnlyConfig",
                       wrapper->pickled.type, user);
        } else if (argument->kind == ARGUMENT_LIST) {
            refuse_uses(reader, wrappers, argument->list, user);
        }
    }
}

/* Whether the node is still needed. */
static bool resolve_access(Pt2Reader *reader, Map *wrappers, SourceNode *node)
{
    Argument *arguments = node->arguments.items;
    Wrapper *outer = node->arguments.count ? wrapper_of(wrappers, arguments) : NULL;
    /* Such an assertion is about a type and sizes that no other node can see. */
    if (outer && !strcmp(node->target, "aten._assert_tensor_metadata.default"))
        return false;
    if (!outer || strcmp(node->target, "export.access_subclass_inner_tensor.default") != 0 ||
        node->arguments.count != 2 || arguments[1].kind != ARGUMENT_STRING)
        return true;
    Wrapper *inner = inner_tensor(reader, outer, arguments[1].text);
    if (!inner || node->names.count != 1 || !node->names.items[0])
        return false;
    if (inner->pickled.type) {
        *map_slot_string(reader->scratch, wrappers, node->names.items[0]) = inner;
        return false;
    }
    node->target = "aten.alias.default";
    node->arguments.count = 1;
    arguments[0] = (Argument){ARGUMENT_NAME, .text = inner->name};
    return true;
}

static Argument name_of(const Wrapper *wrapper)
{
    return wrapper ? (Argument){ARGUMENT_NAME, .text = wrapper->name} : (Argument){ARGUMENT_NONE};
}

/* Export does not trace an Int8Tensor's embedding, which dequantizes the table. Returns the node that does so, or NULL
 * if this is no such embedding. */
static SourceNode *dequantize_table(Pt2Reader *reader, const Map *wrappers, SourceNode *node)
{
    bool is_embedding = !strcmp(node->target, "aten.embedding.default") && node->arguments.count &&
                        node->results.count == 1 && node->results.items[0];
    Wrapper *table = is_embedding ? wrapper_of(wrappers, node->arguments.items) : NULL;
    if (!table || strcmp(table->pickled.type, "torchao.quantization.Int8Tensor") != 0)
        return NULL;
    const Pickled *stated = subclass_attribute(table->pickled, "zero_point");
    bool has_zero = stated && !(stated->kind == PICKLED_OTHER && !strcmp(stated->text, "None"));
    const Wrapper *codes = inner_tensor(reader, table, "qdata"), *scale = inner_tensor(reader, table, "scale");
    const Wrapper *zero = has_zero ? inner_tensor(reader, table, "zero_point") : NULL;
    if (!codes || !scale || (scale->shape.rank && scale->shape.rank != codes->shape.rank))
        return NULL;
    Argument block = {ARGUMENT_LIST, .list = {0}};
    for (int d = 0; d < codes->shape.rank; d++) {
        int64_t count = scale->shape.rank && scale->shape.sizes[d]->value ? scale->shape.sizes[d]->value : 1;
        PUSH(reader->arena, block.list, (Argument){ARGUMENT_INTEGER, .integer = codes->shape.sizes[d]->value / count});
    }
    const Argument arguments[] = {name_of(codes),
                                  block,
                                  name_of(scale),
                                  name_of(zero),
                                  {ARGUMENT_DTYPE, .dtype = DTYPE_I8},
                                  {ARGUMENT_DTYPE, "output_dtype", .dtype = node->results.items[0]->dtype}};
    SourceNode *added = NEW(reader->arena, SourceNode);
    *added = (SourceNode){"torchao.dequantize_affine.default", .location = node->location, .origin = node->origin};
    for (int k = 0; k < COUNT_OF(arguments); k++)
        PUSH(reader->arena, added->arguments, arguments[k]);
    PUSH(reader->arena, added->names, arena_format(reader->arena, "%s.table", source_node_name(node)));
    node->arguments.items[0].text = added->names.items[0];
    return added;
}

typedef LIST(Wrapper *) WrapperList;

/* Takes the subclasses out of a node's arguments. `operands` gets an entry for each argument: its Wrapper, or NULL. */
static void take_operands(Pt2Reader *reader, const Map *wrappers, ArgumentList *arguments, WrapperList *operands)
{
    int kept = 0;
    FOR_EACH (argument, *arguments) {
        Wrapper *wrapper = wrapper_of(wrappers, argument);
        if (argument->kind == ARGUMENT_LIST)
            take_operands(reader, wrappers, &argument->list, operands);
        else
            PUSH(reader->scratch, *operands, wrapper);
        if (!wrapper)
            arguments->items[kept++] = *argument;
    }
    arguments->count = kept;
}

static void resolve_graph(Pt2Reader *reader, Map *wrappers, SourceGraph *graph);

/* The inputs of a nested graph are its node's last operands. It needs none for a weight, which it sees by name. */
static void resolve_regions(Pt2Reader *reader, const Map *wrappers, SourceNode *node)
{
    WrapperList operands = {0};
    take_operands(reader, wrappers, &node->arguments, &operands);
    FOR_EACH (region, node->regions) {
        StringList *inputs = &region->graph->inputs;
        Map passed = {0};
        int kept = 0;
        for (int k = 0, place = operands.count - inputs->count; k < inputs->count; k++, place++) {
            if (place >= 0 && operands.items[place])
                *map_slot_string(reader->scratch, &passed, inputs->items[k]) = operands.items[place];
            else
                inputs->items[kept++] = inputs->items[k];
        }
        inputs->count = kept;
        resolve_graph(reader, &passed, region->graph);
    }
}

static void resolve_graph(Pt2Reader *reader, Map *wrappers, SourceGraph *graph)
{
    SourceGraph given = *graph;
    graph->nodes = (SourceGraph){0}.nodes;
    for (int k = 0; k < given.nodes.count && !reader->failed; k++) {
        SourceNode *node = given.nodes.items[k];
        if (!resolve_access(reader, wrappers, node))
            continue;
        SourceNode *table = dequantize_table(reader, wrappers, node);
        if (table)
            PUSH(reader->arena, graph->nodes, table);
        if (node->regions.count)
            resolve_regions(reader, wrappers, node);
        refuse_uses(reader, wrappers, node->arguments, node->target);
        PUSH(reader->arena, graph->nodes, node);
    }
    refuse_uses(reader, wrappers, graph->outputs, "a graph's outputs");
}

void pt2_resolve_subclasses(Pt2Reader *reader)
{
    if (reader->subclasses.count)
        resolve_graph(reader, &reader->subclasses, &reader->model->graph);
}
