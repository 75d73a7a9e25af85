/* A view of a trained weight, such as `self.t = self.w.t()`, changes with it and so is no constant. An archive stores
 * it apart, and then only the bytes tell. An equal one that is no view costs a refused checkpoint, and never a stale
 * value. */
#include "ir/formats/pt2/reader.h"
#include "ir/source/weight_values.h"

/* Zeros of integers, such as token types, are no view of a new bias. */
typedef struct {
    Map integer_zeros, others;
} Seen;

/* The first weight given with this `seen` whose storage has the same bytes, as a weight of those bytes. */
static const SourceWeight *first_equal_storage(Pt2Reader *reader, Seen *seen, int position)
{
    static const int64_t stride = 1;
    const SourceWeight *weight = &reader->model->weights.items[position];
    Bytes storage = reader->storages.items[position];
    Sym size = sym_constant(reader->model->table, (int64_t)storage.length);
    SourceWeight whole = {.dtype = DTYPE_U8,
                          .shape = {1, COPY_ARRAY(reader->scratch, Sym, &size, 1)},
                          .strides = &stride,
                          .data = storage.bytes,
                          .is_constant = weight->is_constant};
    Map *map =
        !dtype_is_float(dtype_part(weight->dtype)) && weight_is_zeros(&whole) ? &seen->integer_zeros : &seen->others;
    return weight_first_equal(reader->scratch, map, COPY_ARRAY(reader->scratch, SourceWeight, &whole, 1));
}

/* The names of what `torch.tensor(...)` made in the forward code. A tensor from a list or a closure has a key like
 * theirs, "lifted_tensor_N", so only this op tells them apart. */
static Map find_literals(const Pt2Reader *reader)
{
    Map literals = {0};
    FOR_EACH (node, reader->model->graph.nodes) {
        ArgumentList arguments = (*node)->arguments;
        if (after_prefix((*node)->target, "aten.lift_fresh") && arguments.count &&
            arguments.items[0].kind == ARGUMENT_NAME)
            *map_slot_string(reader->scratch, &literals, arguments.items[0].text) = *node;
    }
    return literals;
}

void pt2_find_trained_views(Pt2Reader *reader)
{
    SourceWeight *weights = reader->model->weights.items;
    Map literals = find_literals(reader);
    LIST(int) suspects = {0};
    for (int k = 0; k < reader->storages.count; k++)
        if (weights[k].is_constant && weight_bytes(&weights[k]) && !map_find_string(&literals, weights[k].name))
            PUSH(reader->scratch, suspects, k);
    Seen seen = {0};
    for (int k = 0; suspects.count && k < reader->storages.count; k++)
        if (!weights[k].is_constant && weight_bytes(&weights[k]))
            first_equal_storage(reader, &seen, k);
    FOR_EACH (k, suspects)
        weights[*k].is_constant = first_equal_storage(reader, &seen, *k)->is_constant;
}
