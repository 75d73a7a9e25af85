/* PyTorch's logical strides. */
#include "passes/decompose/tensors/pairs.h"

const Sym *dense_strides(Builder *b, Shape shape, const int *order)
{
    Sym *strides = NEW_ARRAY(b->arena, Sym, shape.rank), stride = ir_size(b, 1);
    for (int k = shape.rank - 1; k >= 0; k--) {
        int d = order ? order[k] : k;
        strides[d] = stride;
        if (k && !sym_is(shape.sizes[d], 0))
            stride = sym_multiply(stride, shape.sizes[d]);
    }
    return strides;
}

const Sym *channels_last_strides(Builder *b, Shape shape)
{
    int order[MAXIMUM_RANK] = {0};
    for (int k = 1; k < shape.rank; k++)
        order[k] = k + 1 < shape.rank ? k + 1 : 1;
    return dense_strides(b, shape, order);
}

const Sym *tensor_strides(Builder *b, const Tensor *tensor)
{
    return tensor->strides ? tensor->strides : dense_strides(b, tensor->shape, NULL);
}

bool tensor_has_strides(Builder *b, const Tensor *tensor, const Sym *strides)
{
    const Sym *own = tensor_strides(b, tensor);
    strides = strides ? strides : dense_strides(b, tensor->shape, NULL);
    bool same = true;
    for (int d = 0; d < tensor->shape.rank; d++) {
        if (sym_is(tensor->shape.sizes[d], 0))
            return true;
        same &= own[d] == strides[d] || sym_is(tensor->shape.sizes[d], 1);
    }
    return same;
}

Sym strides_match(Builder *b, const Tensor *tensor, const Sym *strides)
{
    Sym one = ir_size(b, 1), all = one;
    if (tensor_has_strides(b, tensor, strides))
        return all;
    const Sym *own = tensor_strides(b, tensor);
    strides = strides ? strides : dense_strides(b, tensor->shape, NULL);
    for (int d = 0; d < tensor->shape.rank; d++)
        all = sym_and(all, sym_or(sym_equal(tensor->shape.sizes[d], one), sym_equal(own[d], strides[d])));
    return all;
}

bool is_row_major(Builder *b, const Tensor *tensor)
{
    int rank = tensor->shape.rank;
    return !tensor->strides ||
           shape_equal((Shape){rank, tensor->strides}, (Shape){rank, dense_strides(b, tensor->shape, NULL)});
}

/* No two elements meet if each stride steps over all that the smaller ones reach. */
bool may_overlap(Builder *b, Shape shape, const Sym *strides)
{
    bool overlaps = false;
    for (int d = 0; d < shape.rank; d++) {
        Sym inner = ir_size(b, 0);
        for (int k = 0; k < shape.rank; k++)
            if (k != d && sym_typical(strides[k]) <= sym_typical(strides[d]))
                inner = sym_add(inner, sym_multiply(sym_add_int(shape.sizes[k], -1), strides[k]));
        overlaps |= !sym_is(shape.sizes[d], 1) && !sym_proves(sym_less(inner, strides[d]));
    }
    return overlaps;
}

/* The strides must rise from the channels, through the spatial dimensions, to the batch. Where all but the batch have
 * one element, PyTorch prefers the contiguous format. */
Sym suggests_channels_last(Builder *b, const Tensor *tensor)
{
    int rank = tensor->shape.rank;
    if ((rank != 4 && rank != 5) || shape_is_empty(tensor->shape) || is_row_major(b, tensor))
        return ir_size(b, 0);
    const Sym *strides = tensor_strides(b, tensor), *sizes = tensor->shape.sizes;
    Sym rises = sym_less(ir_size(b, 0), strides[1]), extent = sym_multiply(strides[1], sizes[1]);
    for (int d = rank - 1; d > 1; d--) {
        rises = sym_and(rises, sym_less_equal(extent, strides[d]));
        extent = sym_multiply(strides[d], sizes[d]);
    }
    return sym_and(rises, sym_and(sym_less_equal(extent, strides[0]), sym_not(sym_equal(extent, strides[1]))));
}

Sym tensor_offset(Builder *b, const Tensor *tensor)
{
    if (dtype_is_complex(tensor->dtype))
        return sym_divide_int(tensor_offset(b, view_as_pairs(b, tensor)), 2);
    const Storage *storage = tensor->storage;
    Shape whole = storage->value->shape;
    const Sym *strides = storage->strides ? storage->strides : dense_strides(b, whole, NULL);
    Sym offset = storage->offset ? storage->offset : ir_size(b, 0), indices[MAXIMUM_RANK], origin[MAXIMUM_RANK];
    shape_indices(tensor->shape, indices);
    for (int d = 0; d < tensor->shape.rank; d++)
        origin[d] = ir_size(b, 0);
    for (int d = 0; tensor->coordinates && d < whole.rank; d++) {
        Sym first = sym_substitute(tensor->coordinates[d], indices, origin, tensor->shape.rank);
        offset = sym_add(offset, sym_multiply(first, strides[d]));
    }
    for (const Overshoot *overshoot = tensor->overshoot; overshoot; overshoot = overshoot->earlier)
        offset = sym_subtract(offset, overshoot->elements);
    return offset;
}

static bool stride_exceeds(Sym x, Sym y)
{
    int64_t left = sym_typical(x), right = sym_typical(y);
    return left != right ? left > right : x != y && sym_proves_multiple(x, y);
}

/* The strides of an operand within a result of this rank; NULL where it is broadcast, and so has no say. */
static const Sym *voting_strides(Builder *b, const Tensor *operand, int rank)
{
    const Sym *own = tensor_strides(b, operand);
    Sym *strides = NEW_ARRAY(b->arena, Sym, rank);
    for (int d = 0; d < operand->shape.rank && operand->shape.rank <= rank; d++)
        if (!sym_is(own[d], 0) && !sym_is(operand->shape.sizes[d], 1))
            strides[rank - operand->shape.rank + d] = own[d];
    return strides;
}

/* Positive when dimension x lies outside y, negative when inside. The first operand that can tell decides. */
static int compare_dimensions(const Sym *const *votes, int count, int x, int y)
{
    for (int i = 0; i < count; i++)
        if (votes[i][x] && votes[i][y] && votes[i][x] != votes[i][y])
            return stride_exceeds(votes[i][x], votes[i][y]) ? 1 : -1;
    return 0;
}

void order_like(Builder *b, Shape shape, const Tensor *const *operands, int count, int *order)
{
    const Sym **votes = NEW_ARRAY(b->arena, const Sym *, count);
    for (int i = 0; i < count; i++)
        votes[i] = voting_strides(b, operands[i], shape.rank);

    /* An insertion sort from the innermost dimension out, which steps over the pairs that nothing orders. */
    for (int d = shape.rank - 1; d >= 0; d--) {
        order[d] = d;
        for (int place = d, next = d + 1; next < shape.rank; next++) {
            int comparison = compare_dimensions(votes, count, d, order[next]);
            if (comparison > 0)
                break;
            if (comparison < 0) {
                order[place] = order[next];
                order[next] = d;
                place = next;
            }
        }
    }
}

const Sym *strides_like(Builder *b, Shape shape, const Tensor *const *operands, int count)
{
    bool contiguous = true;
    for (int i = 0; i < count; i++)
        contiguous &= !operands[i]->strides;
    if (contiguous || shape.rank < 2)
        return NULL;
    int order[MAXIMUM_RANK];
    order_like(b, shape, operands, count, order);
    return order_is_identity(order, shape.rank) ? NULL : dense_strides(b, shape, order);
}
