/* auto_functionalized_v2(op, plain arguments..., _all_bases), which run_decompositions puts around a custom op that
 * writes. For each written argument y it says which base y views, and how. It gives the op's results, then the new
 * value of each base. */
#include <string.h>

#include "passes/decompose/custom/custom.h"

typedef struct {
    Builder *b;
    Datum keywords;
    DatumList bases; /* copies, which the op may write */
    DatumList plain, written;
} Wrapper;

static Datum field(const Wrapper *wrapper, const char *argument, const char *suffix)
{
    const char *keyword = arena_format(wrapper->b->arena, "_%s_%s", argument, suffix);
    for (int k = 0; k < wrapper->keywords.count; k++)
        if (!strcmp(wrapper->keywords.items[k].keyword, keyword))
            return wrapper->keywords.items[k];
    return NONE;
}

static Sym integer_of(Builder *b, Datum datum)
{
    if (datum.kind != DATUM_INTEGER)
        fail(b, "describes a written argument with %s, where an integer is needed", datum_string(b->arena, datum));
    return datum.integer;
}

static Datum written_argument(const Wrapper *wrapper, const Call *call, const char *name)
{
    Builder *b = wrapper->b;
    Datum index = field(wrapper, name, "base_index"), axis = field(wrapper, name, "slice_dim");
    Datum size = field(wrapper, name, "size");
    if (index.kind == DATUM_NONE)
        return NONE;
    int64_t place = constant_of(b, integer_of(b, index), "base_index");
    if (place < 0 || place >= wrapper->bases.count)
        fail(b, "the base of '%s' is not among _all_bases", name);
    Datum base = wrapper->bases.items[place];
    if (axis.kind != DATUM_NONE)
        return ATEN(call, "slice", base, with_keyword("dim", axis),
                    with_keyword("start", field(wrapper, name, "slice_start")),
                    with_keyword("end", field(wrapper, name, "slice_end")));
    if (size.kind == DATUM_NONE)
        return base;
    return ATEN(call, "as_strided", base, with_keyword("size", size),
                with_keyword("stride", field(wrapper, name, "stride")),
                with_keyword("storage_offset", field(wrapper, name, "storage_offset")));
}

/* "y" for the keyword "_y_SUFFIX"; otherwise NULL. */
static const char *owner_of(Arena *arena, const char *keyword, const char *suffix)
{
    size_t length = strlen(keyword), tail = strlen(suffix);
    bool matches = *keyword == '_' && length > tail + 1 && !strcmp(keyword + length - tail, suffix);
    return matches ? arena_substring(arena, keyword + 1, length - tail - 1) : NULL;
}

/* The items of a written list are the arguments "ys_0", "ys_1", ..., which is how a list is passed on anyway. */
static void sort_keywords(Wrapper *wrapper, const Call *call)
{
    Arena *arena = wrapper->b->arena;
    for (int k = 0; k < wrapper->keywords.count; k++) {
        Datum item = wrapper->keywords.items[k];
        const char *name = owner_of(arena, item.keyword, "_base_index");
        if (name)
            PUSH(arena, wrapper->written, with_keyword(name, written_argument(wrapper, call, name)));
        else if (*item.keyword != '_')
            PUSH(arena, wrapper->plain, item);
    }
}

static bool is_view(const Resolution *resolution)
{
    static const AtenRow *const families[] = {view_rows, split_rows};
    for (int k = 0; k < COUNT_OF(families); k++)
        for (const AtenRow *row = families[k]; row->schema; row++)
            FOR_EACH (candidate, resolution->candidates)
                if ((*candidate)->row == row)
                    return true;
    return false;
}

/* For each input of the body, whether it looks as if the body writes it. */
static const bool *guess_written_inputs(Decomposer *decomposer, const SourceModel *body)
{
    Arena *arena = decomposer->b->arena;
    bool *written = NEW_ARRAY(arena, bool, body->inputs.count);
    Map aliases = {0}; /* from a name to the entry of the input that it views */
    for (int k = 0; k < body->inputs.count; k++)
        *map_slot_string(arena, &aliases, body->inputs.items[k].name) = &written[k];
    FOR_EACH (item, body->graph.nodes) {
        const SourceNode *node = *item;
        const Argument *self = node->arguments.items;
        if (!node->arguments.count || (self->kind != ARGUMENT_NAME && self->kind != ARGUMENT_WORD))
            continue;
        bool *entry = map_find_string(&aliases, self->text);
        const Resolution *resolution = resolve_target(decomposer->table, node->target);
        if (!entry || !(resolution->in_place || is_view(resolution)))
            continue;
        *entry |= !is_view(resolution);
        FOR_EACH (name, node->names)
            if (*name)
                *map_slot_string(arena, &aliases, *name) = entry;
    }
    FOR_EACH (update, body->updates) {
        bool *entry = map_find_string(&aliases, update->target);
        if (entry)
            *entry = true;
    }
    return written;
}

/* The wrapper lists the written arguments last, whatever their place in the op's schema. This restores the order, from
 * what the definition says that it writes. */
static DatumList in_order(Decomposer *decomposer, const Wrapper *wrapper, const CustomOp *op)
{
    Arena *arena = wrapper->b->arena;
    const CustomSignature *signature = op->declared ? op->declared : op->actual;
    const bool *guessed = op->body && !op->declared ? guess_written_inputs(decomposer, op->body) : NULL;
    DatumList ordered = {0};
    int plain = 0, written = 0;
    FOR_EACH (parameter, signature->parameters) {
        bool writes = parameter->mutated;
        if (guessed && parameter->kind != TAKES_CONSTANT)
            writes = *guessed++;
        if (writes && written < wrapper->written.count) {
            PUSH(arena, ordered, wrapper->written.items[written++]);
            continue;
        }
        /* What a body has no input for stays before the tensor that follows it. */
        bool wants_tensor = parameter->kind == TAKES_TENSOR && parameter->type.shape.rank;
        for (bool placed = false; !placed && plain < wrapper->plain.count; plain++) {
            PUSH(arena, ordered, wrapper->plain.items[plain]);
            placed = !wants_tensor || LAST(ordered).kind == DATUM_TENSOR || LAST(ordered).kind == DATUM_LIST;
        }
    }
    while (plain < wrapper->plain.count)
        PUSH(arena, ordered, wrapper->plain.items[plain++]);
    while (written < wrapper->written.count)
        PUSH(arena, ordered, wrapper->written.items[written++]);
    return ordered;
}

/* Gives each tensor a storage of its own, so that the op's writes reach nothing else. */
static Datum detached(Builder *b, Datum datum, ValueList *values, DatumList *tensors)
{
    if (datum.kind == DATUM_LIST) {
        Datum *items = NEW_ARRAY(b->arena, Datum, datum.count);
        for (int k = 0; k < datum.count; k++)
            items[k] = detached(b, datum.items[k], values, tensors);
        datum.items = items;
    } else if (datum.kind == DATUM_TENSOR) {
        PUSH(b->arena, *values, datum_value(b, datum));
        datum.tensor = tensor_create(b, LAST(*values), datum.tensor->strides);
        PUSH(b->arena, *tensors, datum);
    }
    return datum;
}

static Datum functionalized(Builder *b, const Call *call)
{
    Decomposer *decomposer = call->decomposer;
    const char *target = arg_string(call, "_op");
    Wrapper wrapper = {b, arg(call, "keywords")};
    for (int k = 0; k < wrapper.keywords.count; k++)
        if (!wrapper.keywords.items[k].keyword)
            fail(b, "takes the op's arguments by keyword only");
    detached(b, arg(call, "_all_bases"), &(ValueList){0}, &wrapper.bases);
    sort_keywords(&wrapper, call);
    ValueList before = {0};
    DatumList readable = {0};
    FOR_EACH (argument, wrapper.plain)
        *argument = detached(b, *argument, &before, &readable);

    DatumList arguments = {0};
    if (has_definition(decomposer->table->custom, target)) {
        arguments = in_order(decomposer, &wrapper, usable_definitions(decomposer, target).items[0]);
    } else {
        arguments = wrapper.plain;
        FOR_EACH (argument, wrapper.written)
            PUSH(b->arena, arguments, *argument);
    }
    Datum result = dispatch(decomposer, target, arguments.items, arguments.count, false);
    for (int k = 0; k < readable.count; k++)
        if (readable.items[k].tensor->storage->value != before.items[k])
            fail(b,
                 "the definition of %s writes a tensor that the exported op only reads\n"
                 "  hint: name its inputs as in the op's schema, or declare 'inputs' and 'mutates' in an op library",
                 target);

    /* A tuple's items are results of the wrapper, but a list is one of them: only the node's names tell which. */
    DatumList results = {0};
    bool spreads = result.kind == DATUM_LIST && b->origin->names.count != 1 + wrapper.bases.count;
    for (int k = 0; k < (spreads ? result.count : 1); k++)
        PUSH(b->arena, results, spreads ? result.items[k] : result);
    FOR_EACH (base, wrapper.bases)
        PUSH(b->arena, results, *base);
    return of_list(b, results.items, results.count);
}

const AtenRow functionalized_rows[] = {
    {"::auto_functionalized_v2(str _op, *, Tensor[] _all_bases, Any... keywords)", functionalized},
    {0},
};
