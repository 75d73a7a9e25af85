/* What branches and loops share: tracking the writes of a region, and the values that leave it. */
#include "passes/decompose/control/region.h"

#include "passes/decompose/decomposer.h"

const Write *find_write(WriteList writes, const Storage *storage)
{
    FOR_EACH (write, writes)
        if (write->storage == storage)
            return write;
    return NULL;
}

/* Call before changing a storage. Fails if a rolled-up repetition would show. */
static void require_unsealed(Builder *b, const Storage *storage)
{
    if (storage->sealed) {
        decomposer_of(b)->must_not_roll = true;
        fail(b, "would show that a loop has copied this value");
    }
}

void rely_on_layout(Builder *b, const Tensor *tensor)
{
    require_unsealed(b, tensor->storage);
    if (layout_is_unknown(tensor))
        fail(
            b,
            "needs the strides of a tensor for which PyTorch has not recorded them; clone it to a memory format first");
    decomposer_of(b)->pinned_inputs |= tensor->doubt.inputs;
}

void tensor_replace(Builder *b, Tensor *tensor, const Tensor *replacement)
{
    if (tensor->storage != replacement->storage || tensor->coordinates != replacement->coordinates) {
        require_unsealed(b, tensor->storage);
        if (tensor->storage->block != b->block)
            fail(b, "changes, inside a branch or a loop, the shape of a tensor from outside it");
    }
    *tensor = *replacement;
}

void storage_update(Builder *b, Storage *storage, Value value)
{
    require_unsealed(b, storage);
    Region *region = decomposer_of(b)->region;
    if (storage->block != b->block && !find_write(region->writes, storage))
        PUSH(b->arena, region->writes, (Write){storage, storage->value});
    storage->value = value;
    decomposer_of(b)->changed_at = ++decomposer_of(b)->time;
}

Region *open_region(Builder *b)
{
    Decomposer *decomposer = decomposer_of(b);
    Region *region = NEW(b->arena, Region);
    *region = (Region){decomposer->region, ir_open_block(b), sym_fresh_index(ir_size(b, 2))->id};
    return decomposer->region = region;
}

void leave_region(Builder *b, Region *region)
{
    FOR_EACH (write, region->writes) {
        write->after = write->storage->value;
        write->storage->value = write->before;
    }
    b->block = region->block->parent;
    decomposer_of(b)->region = region->outer;
    decomposer_of(b)->changed_at = ++decomposer_of(b)->time;
}

void yield_from(Builder *b, Region *region, ValueList yields)
{
    b->block = region->block;
    ir_close_block(b, yields.items, yields.count);
}

bool is_local(const Region *region, Sym counter, Sym size)
{
    if (size->kind == SYM_SYMBOL)
        return size->late && (size == counter || size->id >= region->first_id);
    for (int k = 0; size->late && k < size->count; k++)
        if (is_local(region, counter, size->operands[k]))
            return true;
    return false;
}

Value escaping_value(Builder *b, const Region *region, Sym counter, Datum datum)
{
    if (datum.kind != DATUM_TENSOR && !datum_is_number(datum))
        fail(b, "a nested graph must give tensors and numbers, not %s", datum_string(b->arena, datum));
    Value value = datum_value(b, datum);
    for (int d = 0; d < value->shape.rank; d++)
        if (is_local(region, counter, value->shape.sizes[d]))
            fail(b, "the size of %s is only known inside the nested graph; pad it to a size that is known outside",
                 datum_string(b->arena, datum));
    return value;
}

Datum datum_like(Builder *b, Datum like, Value value)
{
    switch (like.kind) {
    case DATUM_BOOL:
    case DATUM_INTEGER: return read_integer(b, value);
    case DATUM_REAL: return (Datum){DATUM_REAL, .symbolic = value};
    default: break;
    }
    Datum result = fresh_as(b, value, like.kind == DATUM_TENSOR ? like.tensor->dtype : value->dtype);
    if (like.kind == DATUM_TENSOR && (layout_is_unknown(like.tensor) || !tensor_has_strides(b, like.tensor, NULL)))
        doubt_unless_recorded(b, result.tensor, ir_size(b, 1));
    return result;
}

void require_same_kind(Builder *b, Datum x, Datum y, int position, const char *what)
{
    bool same = x.kind == y.kind;
    if (same && x.kind == DATUM_TENSOR)
        same = x.tensor->dtype == y.tensor->dtype && x.tensor->shape.rank == y.tensor->shape.rank;
    if (!same)
        fail(b, "%s differ at position %d, %s and %s", what, position, datum_string(b->arena, x),
             datum_string(b->arena, y));
}

Sym truth_of(Builder *b, Datum predicate)
{
    if (datum_is_integer(predicate))
        return sym_not(sym_equal(predicate.integer, ir_size(b, 0)));
    Value value = datum_value(b, predicate);
    ir_require(b, sym_equal(shape_elements(b->table, value->shape), ir_size(b, 1)),
               "a condition must have one element, but it is %s", datum_string(b->arena, predicate));
    return read_integer(b, ir_cast(b, value, DTYPE_BOOL)).integer;
}
