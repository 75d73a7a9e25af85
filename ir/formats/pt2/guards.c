/* The conditions that an exported program puts on its inputs. */
#include <inttypes.h>
#include <string.h>

#include "ir/formats/common/size_parser.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"

/* A piece of the arguments of forward(): guards name the inputs by their path through these. */
typedef struct Container {
    int slot; /* -1 unless it is a leaf */
    LIST(struct Container *) items;
    Map keyed; /* by a dictionary's key or a field's name; an integer key is written "[3]" */
} Container;

typedef struct {
    Pt2Reader *reader;
    InputSlots slots;
    int leaves;
    Map tuple_fields; /* of each named tuple's class */
    Container arguments;
    Map seen;
    bool depends_on_data;
} GuardReader;

static const Tree *parse_embedded(Pt2Reader *reader, const char *text)
{
    const char *problem;
    return text ? json_parse(reader->scratch, (Bytes){(const unsigned char *)text, strlen(text)}, &problem) : NULL;
}

static const char *integer_key(Arena *arena, int64_t key)
{
    return arena_format(arena, "[%" PRId64 "]", key);
}

/* The keys of a dictionary, or the fields of a named tuple or a dataclass. */
static TreeList keys_of(GuardReader *guards, const Tree *spec)
{
    const Tree *keys = tree_find(spec, "context");
    const char *text = tree_text(keys);
    if (text) {
        const Tree *fields = tree_find(map_find_string(&guards->tuple_fields, text), "field_names");
        keys = fields ? fields : parse_embedded(guards->reader, text);
    }
    if (tree_is(keys, TREE_MAP))
        keys = tree_find(keys, "dict_context");
    if (tree_is(keys, TREE_LIST) && keys->children.count && keys->children.items[0].kind == TREE_LIST)
        keys = keys->children.items;
    return tree_is(keys, TREE_LIST) ? keys->children : (TreeList){0};
}

static Container *read_container(GuardReader *guards, const Tree *spec)
{
    Arena *scratch = guards->reader->scratch;
    Container *container = NEW(scratch, Container);
    container->slot = tree_text(tree_find(spec, "type")) ? -1 : guards->leaves++;
    TreeList keys = keys_of(guards, spec);
    TreeList children = pt2_field(guards->reader, spec, "children_spec", TREE_LIST)->children;
    for (int k = 0; k < children.count; k++) {
        PUSH(scratch, container->items, read_container(guards, &children.items[k]));
        const Tree *key = keys.items && k < keys.count ? &keys.items[k] : NULL;
        const char *text = key && key->kind == TREE_INTEGER ? integer_key(scratch, key->integer) : tree_text(key);
        if (text)
            *map_slot_string(scratch, &container->keyed, text) = LAST(container->items);
    }
    return container;
}

/* Keyword arguments are keyed already; the positional ones get their names. */
static void read_arguments(GuardReader *guards, const Tree *module)
{
    Pt2Reader *reader = guards->reader;
    TreeList calls = pt2_field(reader, module, "module_call_graph", TREE_LIST)->children;
    const Tree *signature = calls.count ? tree_find(calls.items, "signature") : NULL;
    const Tree *spec = parse_embedded(reader, pt2_field(reader, signature, "in_spec", TREE_STRING)->text);
    TreeList versioned = pt2_expect(reader, spec, TREE_LIST, "in_spec")->children;
    guards->tuple_fields = tree_index(reader->scratch, tree_find(module, "treespec_namedtuple_fields"));
    const Container *call = read_container(guards, versioned.count == 2 ? &versioned.items[1] : NULL);
    if (call->items.count != 2 || guards->leaves != guards->slots.count) {
        pt2_refuse(reader, "the archive is malformed: 'in_spec' does not describe the graph's inputs");
        return;
    }
    guards->arguments = *call->items.items[1];
    const Container *positional = call->items.items[0];
    const Tree *names = tree_find(signature, "forward_arg_names");
    for (int k = 0; tree_is(names, TREE_LIST) && k < names->children.count && k < positional->items.count; k++) {
        const char *name = pt2_expect(reader, &names->children.items[k], TREE_STRING, "forward_arg_names")->text;
        *map_slot_string(reader->scratch, &guards->arguments.keyed, name) = positional->items.items[k];
    }
}

static const Container *step_into(Arena *arena, const Container *container, PathStep step)
{
    const Container *item = map_find_string(&container->keyed, step.text ? step.text : integer_key(arena, step.index));
    if (item || step.text || step.index < 0 || step.index >= container->items.count)
        return item;
    return container->items.items[step.index];
}

/* -1 when the path leads to no leaf. */
static int64_t find_slot(GuardReader *guards, const SizePath *path)
{
    Arena *scratch = guards->reader->scratch;
    const PathStep *steps = path->steps.items;
    if (strcmp(path->name, "L") != 0 || !path->steps.count || !steps[0].text)
        return -1;
    int next = 1;
    const Container *container = step_into(scratch, &guards->arguments, steps[0]);
    if (!container && path->steps.count > 1) {
        if (!strcmp(steps[0].text, "flat_args") && path->steps.count == 2 && !steps[1].text)
            return steps[1].index;
        /* The items of *rest are listed as rest_0, rest_1, ..., and those of **options under their own keys. */
        const char *key = steps[1].text;
        key = key ? key : arena_format(scratch, "%s_%" PRId64, steps[0].text, steps[1].index);
        container = map_find_string(&guards->arguments.keyed, key);
        next++;
    }
    for (; container && next < path->steps.count; next++)
        container = step_into(scratch, container, steps[next]);
    return container ? container->slot : -1;
}

/* Every input counts as laid out like its example. */
static Sym resolve_layout(SizeParser *parser, const SourceInput *input, const SizePath *path)
{
    SourceLayout layout = input->layout;
    Sym value = layout.offset ? layout.offset : sym_constant(parser->table, 0);
    if (path->measure == OF_STRIDE) {
        if (!layout.strides || path->dimension < 0 || path->dimension >= input->shape.rank)
            return NULL;
        value = layout.strides[path->dimension];
    }
    parser->spelling = arena_format(sym_table_arena(parser->table), "(%s)", sym_string(value));
    return value;
}

static Sym resolve_path(SizeParser *parser, const SizePath *path)
{
    GuardReader *guards = parser->context;
    int64_t slot = find_slot(guards, path);
    if (slot < 0 || slot >= guards->slots.count)
        return NULL;
    const SourceInput *input = &guards->slots.items[slot];
    if (path->measure != OF_SIZE)
        return input->name ? resolve_layout(parser, input, path) : NULL;
    if (!input->name) {
        parser->spelling = input->scalar ? sym_string(input->scalar) : NULL;
        return path->has_dimension ? NULL : input->scalar;
    }
    parser->spelling = input->name;
    if (path->has_dimension)
        parser->spelling = arena_format(guards->reader->scratch, "%s.size(%" PRId64 ")", input->name, path->dimension);
    return input_size(parser, input, path);
}

static Sym resolve_symbol(SizeParser *parser, const SizePath *path)
{
    GuardReader *guards = parser->context;
    Sym symbol = map_find_string(&guards->reader->symbols, path->name);
    guards->depends_on_data = !symbol;
    return path->steps.count || path->has_dimension ? NULL : symbol;
}

static void add_guard(GuardReader *guards, Sym condition, const char *text)
{
    Pt2Reader *reader = guards->reader;
    void **seen = map_slot(reader->scratch, &guards->seen, &condition->id, sizeof condition->id);
    if (sym_is(condition, 0))
        pt2_refuse(reader, "no input can meet the guard %s", text);
    if (!*seen && !sym_is(condition, 1))
        PUSH(reader->arena, reader->model->guards, (Guard){condition, text});
    *seen = (void *)condition;
}

/* The range of a value that depends on data is enforced by assertions in the graph. */
static void read_range(GuardReader *guards, const Tree *constraint)
{
    Pt2Reader *reader = guards->reader;
    SizeParser parser = {reader->model->table, resolve_symbol, guards};
    guards->depends_on_data = false;
    Sym size = size_parse(&parser, constraint->key);
    if (!size) {
        if (!guards->depends_on_data)
            pt2_refuse(reader, "cannot understand the range of %s: %s", constraint->key, parser.problem);
        return;
    }
    SymRange range = pt2_range(reader, constraint);
    if (range.minimum > 2)
        add_guard(guards, sym_less_equal(sym_constant(parser.table, range.minimum), size),
                  arena_format(reader->arena, "%s >= %" PRId64, sym_string(size), range.minimum));
    if (range.maximum < INT64_MAX)
        add_guard(guards, sym_less_equal(size, sym_constant(parser.table, range.maximum)),
                  arena_format(reader->arena, "%s <= %" PRId64, sym_string(size), range.maximum));
}

void pt2_read_guards(Pt2Reader *reader, const Tree *root, InputSlots slots)
{
    GuardReader guards = {reader, slots};
    TreeList constraints = pt2_field(reader, root, "range_constraints", TREE_MAP)->children;
    FOR_EACH (constraint, constraints)
        read_range(&guards, constraint);

    const Tree *code = tree_find(root, "guards_code");
    TreeList lines = code ? pt2_expect(reader, code, TREE_LIST, "guards_code")->children : (TreeList){0};
    if (lines.count)
        read_arguments(&guards, tree_find(root, "graph_module"));
    SizeParser parser = {reader->model->table, resolve_path, &guards, .knows_layouts = true};
    for (int k = 0; k < lines.count && !reader->failed; k++) {
        const char *text = pt2_expect(reader, &lines.items[k], TREE_STRING, "guards_code")->text;
        Sym condition = condition_parse(&parser, text);
        if (condition)
            add_guard(&guards, condition, parser.reworded);
        else if (!reader->failed) {
            pt2_refuse(reader, "cannot understand the guard %s: %s", text, parser.problem);
            explain(reader->diagnostics, "hint: export with fixed sizes, or with "
                                         "prefer_deferred_runtime_asserts_over_guards=True");
        }
    }
}
