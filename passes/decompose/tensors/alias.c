/* Reading and writing tensors, where whether two of them share memory depends on how they lie in it. */
#include "passes/decompose/decomposer.h"

/* An op that aliases or copies, as the layout decides. Which it did shows only when a write on one side of it is
 * followed by a read on the other, so only then must the layout be beyond doubt. */
struct Fork {
    const Fork *outer;
    Doubt doubt;
    int64_t time;
    const SourceNode *origin;
    uint64_t pinned_by_write; /* inputs, as in Doubt; includes the outer forks' */
};

/* Makes a copy an alias at some sizes. Writes go up to the original at once, and reads fetch what it holds. */
struct Link {
    const Tensor *original; /* in the copy's shape */
    Sym aliases;
    Value own, other; /* values of the two storages that are known to agree */

    Value latest; /* what a read gave, at this time and in this block */
    int64_t time;
    const Block *block;
};

Doubt doubt_of_either(Doubt x, Doubt y)
{
    return (Doubt){x.sizes && y.sizes ? sym_or(x.sizes, y.sizes) : x.sizes ? x.sizes : y.sizes, x.inputs | y.inputs};
}

bool layout_is_unknown(const Tensor *tensor)
{
    return tensor->doubt.sizes && sym_is(tensor->doubt.sizes, 1);
}

/* ---- Forks ---- */

static Tensor *forked(Builder *b, const Tensor *tensor, Doubt doubt)
{
    Tensor *result = tensor_alias(b, tensor);
    Fork fork = {tensor->fork, doubt, ++decomposer_of(b)->time, b->origin,
                 tensor->fork ? tensor->fork->pinned_by_write : 0};
    result->fork = COPY_ARRAY(b->arena, Fork, &fork, 1);
    return result;
}

void tensor_doubt_aliasing(Builder *b, Tensor *tensor)
{
    tensor->doubt.sizes = ir_size(b, 1);
    *tensor = *forked(b, tensor, tensor->doubt);
}

void tensor_stand_for_operand(Builder *b, Tensor *tensor)
{
    Fork *fork = COPY_ARRAY(b->arena, Fork, tensor->fork, 1);
    fork->pinned_by_write |= fork->doubt.inputs;
    tensor->fork = fork;
}

static void rely_on(Builder *b, const Fork *fork)
{
    decomposer_of(b)->pinned_inputs |= fork->doubt.inputs;
    const SourceNode *reader = b->origin;
    b->origin = reader ? reader : fork->origin; /* the graph's outputs are no node to blame */
    if (fork->doubt.sizes)
        ir_require(b, sym_not(fork->doubt.sizes),
                   "whether an earlier write shows here depends on whether '%s' made a copy, and PyTorch has not "
                   "recorded the strides that decide it; use view() or clone() there",
                   fork->origin ? source_node_name(fork->origin) : "an op");
    b->origin = reader;
}

/* Relies on each fork that lies between the tensor and the latest write to its storage. */
static void observe(Builder *b, const Tensor *tensor)
{
    const Storage *storage = tensor->storage;
    const Fork *reader = tensor->fork, *writer = storage->writer;
    while (storage->written_at && reader != writer) {
        const Fork **later = !writer || (reader && reader->time > writer->time) ? &reader : &writer;
        if ((*later)->time < storage->written_at)
            rely_on(b, *later);
        *later = (*later)->outer;
    }
}

/* ---- Reading ---- */

static Value seen_through(Builder *b, const Tensor *tensor, Value value)
{
    if (tensor->coordinates)
        value = ir_view(b, value, tensor->shape, tensor->coordinates);
    return value->dtype == tensor->dtype ? value : ir_bitcast(b, value, tensor->dtype);
}

Value storage_value(Builder *b, const Storage *storage)
{
    Link *link = storage->link;
    int64_t time = decomposer_of(b)->changed_at;
    if (!link || (link->time == time && link->block == b->block))
        return link ? link->latest : storage->value;
    observe(b, link->original);
    Value other = storage_value(b, link->original->storage), value = storage->value;
    if (value != link->own || other != link->other) {
        Value aliases = ir_symbolic(b, DTYPE_BOOL, link->aliases);
        value = ir_select(b, aliases, seen_through(b, link->original, other), value);
    }
    link->time = time;
    link->block = b->block;
    return link->latest = value;
}

/* A real tensor that holds just what the memory of a complex or negated one does. */
static Tensor *plain_view(Builder *b, const Tensor *tensor)
{
    Tensor *view = dtype_is_complex(tensor->dtype) ? view_as_pairs(b, tensor) : tensor_alias(b, tensor);
    view->is_negated = false;
    return view;
}

static bool is_plain(const Tensor *tensor)
{
    return !dtype_is_complex(tensor->dtype) && !tensor->is_negated;
}

Value tensor_read(Builder *b, const Tensor *tensor)
{
    if (!is_plain(tensor))
        return apply_lazy_negation(b, tensor, tensor_read(b, plain_view(b, tensor)));
    if (tensor->unreadable)
        fail(b, "%s", tensor->unreadable);
    Doubt *read = &decomposer_of(b)->doubt_read;
    /* The record settles the layout of a result, except at sizes and for arguments that it did not see. */
    *read =
        doubt_of_either(*read, (Doubt){layout_is_unknown(tensor) ? NULL : tensor->doubt.sizes, tensor->doubt.inputs});
    observe(b, tensor);
    return seen_through(b, tensor, storage_value(b, tensor->storage));
}

Storage *original_storage(Storage *storage)
{
    while (storage->link)
        storage = storage->link->original->storage;
    return storage;
}

/* ---- Writing ---- */

static void check_storage_writable(Builder *b, const Storage *storage)
{
    if (storage->duplicated_by)
        fail(b, "writing to memory after %s is not supported; clone the tensor first", storage->duplicated_by);
}

static void check_writable(Builder *b, const Tensor *tensor)
{
    check_storage_writable(b, tensor->storage);
    bool overlaps = tensor->overlaps;
    for (int d = 0; tensor->strides && d < tensor->shape.rank; d++)
        overlaps |= sym_is(tensor->strides[d], 0) && tensor->shape.sizes[d]->range.maximum > 1;
    if (overlaps && !sym_is(shape_elements(b->table, tensor->shape), 0))
        fail(b, "writes to a tensor whose elements share memory, such as the result of expand; clone it first");
}

static void store(Builder *b, const Tensor *tensor, Value value)
{
    Value base = storage_value(b, tensor->storage);
    value = ir_broadcast(b, value, tensor->shape);
    if (value->dtype != base->dtype)
        value = ir_bitcast(b, value, base->dtype);

    if (!tensor->coordinates) {
        base = value;
    } else if (value->op == OP_SCATTER && value->operands.items[0] == seen_through(b, tensor, base)) {
        /* An update of part of a view goes straight to the storage, so that the rest of the view is not rewritten. */
        IndexMap map = value->scatter.map;
        map.coordinates = storage_coordinates(b, tensor, map.coordinates);
        base = ir_scatter(b, base, value->operands.items[1], map, value->operands.items + 2, value->operands.count - 2,
                          value->scatter.combine, value->scatter.distinct);
    } else {
        base = ir_scatter(b, base, value, (IndexMap){tensor->coordinates}, NULL, 0, OP_NONE, true);
    }
    observe(b, tensor);
    decomposer_of(b)->pinned_inputs |= tensor->fork ? tensor->fork->pinned_by_write : 0;
    storage_update(b, tensor->storage, base);
    tensor->storage->writer = tensor->fork;
    tensor->storage->written_at = decomposer_of(b)->time;
}

/* The tensor under a further dimension whose size is the condition, so that where it fails nothing is touched. */
static const Tensor *only_if(Builder *b, const Tensor *tensor, Sym condition)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add(b, &domain, condition);
    domain_add_range(b, &domain, tensor->shape, 0, tensor->shape.rank, at);
    Tensor *view = tensor_alias(b, tensor);
    view->shape = domain_shape(b, &domain);
    view->coordinates = storage_coordinates(b, tensor, at);
    return view;
}

void tensor_write(Builder *b, const Tensor *tensor, Value value)
{
    if (!is_plain(tensor)) {
        value = apply_lazy_negation(b, tensor, value);
        tensor = plain_view(b, tensor);
    }
    check_writable(b, tensor);
    store(b, tensor, value);
    for (Storage *copy = tensor->storage; copy->link; copy = copy->link->original->storage) {
        Link *link = copy->link;
        if (!sym_is(link->aliases, 0))
            check_storage_writable(b, link->original->storage);
        store(b, only_if(b, link->original, link->aliases), copy->value);
        link->own = copy->value;
        link->other = link->original->storage->value;
    }
}

/* ---- Ops that may copy ---- */

Tensor *alias_or_copy(Builder *b, const Tensor *view, Sym aliases, Sym lies_alike, const Sym *strides)
{
    if (sym_proves(aliases))
        return forked(b, view, view->doubt);
    if (view->is_negated && sym_proves(sym_not(aliases)) && !view->doubt.sizes)
        return tensor_create_as(b, tensor_read(b, view), view->dtype, strides);
    if (!is_plain(view)) {
        bool is_complex = dtype_is_complex(view->dtype);
        strides = is_complex ? pair_strides(b, strides, view->shape.rank) : strides;
        Tensor *result = alias_or_copy(b, plain_view(b, view), aliases, lies_alike, strides);
        result = is_complex ? view_as_complex(b, result) : result;
        result->is_negated = view->is_negated;
        return result;
    }
    Tensor *copy = tensor_create(b, tensor_read(b, view), strides);
    aliases = sym_proves(sym_not(aliases)) ? ir_size(b, 0) : aliases;
    if (sym_is(aliases, 0) && !view->doubt.sizes)
        return copy;

    /* A copy never touches its original, so the layout of the caller's arguments need not be pinned for it. */
    Link link = {forked(b, view, (Doubt){view->doubt.sizes}), aliases, copy->storage->value,
                 storage_value(b, view->storage), .time = -1};
    copy->storage->link = COPY_ARRAY(b->arena, Link, &link, 1);
    Sym lies_otherwise = sym_and(aliases, sym_not(lies_alike));
    if (!sym_proves(sym_not(lies_otherwise)))
        copy->doubt.sizes = lies_otherwise;
    return copy;
}
