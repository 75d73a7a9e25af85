#include "ir/core/shape.h"

#include "lib/base/diagnostics.h"

Shape shape_create(Arena *arena, const Sym *sizes, int rank)
{
    return (Shape){rank, COPY_ARRAY(arena, Sym, sizes, rank)};
}

Shape shape_with_size(Arena *arena, Shape shape, int axis, Sym size)
{
    Sym *sizes = NEW_ARRAY(arena, Sym, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        sizes[d] = d == axis ? size : shape.sizes[d];
    return (Shape){shape.rank, sizes};
}

bool shape_equal(Shape a, Shape b)
{
    bool equal = a.rank == b.rank;
    for (int d = 0; equal && d < a.rank; d++)
        equal = a.sizes[d] == b.sizes[d];
    return equal;
}

bool shape_is_empty(Shape shape)
{
    for (int d = 0; d < shape.rank; d++)
        if (sym_is(shape.sizes[d], 0))
            return true;
    return false;
}

Sym shape_elements(SymTable *table, Shape shape)
{
    return sym_product(table, shape.sizes, shape.rank);
}

void shape_indices(Shape shape, Sym *indices)
{
    for (int d = 0; d < shape.rank; d++)
        indices[d] = sym_index(d, shape.sizes[d]);
}

bool shape_order_of_position(Shape shape, Sym position, int *order)
{
    REQUIRE(shape.rank >= 0 && shape.rank <= MAXIMUM_RANK);
    Sym strides[MAXIMUM_RANK] = {0}, expected = sym_constant(position->table, 1);
    for (int d = 0; d < shape.rank; d++)
        if (!sym_split_linear(position, sym_index(d, shape.sizes[d]), &strides[d], &position))
            return false;
    if (!sym_is(position, 0))
        return false;
    for (int place = shape.rank - 1; place >= 0; place--) {
        int d = shape.rank - 1;
        while (d >= 0 && !(strides[d] && (strides[d] == expected || sym_is(shape.sizes[d], 1))))
            d--;
        if (d < 0)
            return false;
        order[place] = d;
        strides[d] = NULL;
        expected = sym_multiply(expected, shape.sizes[d]);
    }
    return true;
}

/* Whether a dimension starts where the one inside it ends. PyTorch counts a size of 0 as 1 there. */
static bool lies_next(Shape shape, const Sym *strides, int outer, int inner)
{
    if (inner < 0)
        return sym_is(strides[outer], 1);
    Sym size = shape.sizes[inner];
    return strides[outer] == sym_multiply(strides[inner], sym_maximum(size, sym_constant(size->table, 1))) ||
           strides[outer] == sym_multiply(strides[inner], size);
}

Density shape_dense_order(Shape shape, const Sym *strides, int *order)
{
    Density density = DENSE;
    uint64_t taken = 0;
    for (int place = shape.rank - 1, inner = -1; place >= 0; place--) {
        /* A dimension of size 1 shares its stride with the next one out, so it goes first. */
        enum { NO_FIT, ANY_ONE, FITS, FITTING_ONE } best = NO_FIT;
        for (int d = shape.rank - 1; d >= 0; d--) {
            bool is_one = sym_is(shape.sizes[d], 1);
            unsigned fit = taken >> d & 1 ? NO_FIT : (lies_next(shape, strides, d, inner) ? FITS : NO_FIT) + is_one;
            if (fit > best) {
                best = fit;
                order[place] = d;
            }
        }
        if (best == NO_FIT)
            return NOT_DENSE;
        taken |= UINT64_C(1) << order[place];
        density = best == ANY_ONE ? DENSE_BUT_FOR_ONES : density;
        inner = best == FITS ? order[place] : inner;
    }
    return density;
}

bool order_is_identity(const int *order, int rank)
{
    for (int d = 0; d < rank; d++)
        if (order[d] != d)
            return false;
    return true;
}

const char *shape_string(Arena *arena, Shape shape)
{
    Text text = {arena};
    text_append(&text, "[");
    for (int d = 0; d < shape.rank; d++) {
        text_append(&text, d ? ", " : "");
        if (shape.sizes[d])
            sym_print(&text, shape.sizes[d]);
        else
            text_append(&text, "?");
    }
    text_append(&text, "]");
    return text_string(&text);
}

const char *type_string(Arena *arena, DType dtype, Shape shape)
{
    return arena_format(arena, "%s%s", dtype_name(dtype), shape_string(arena, shape));
}

double likely_product(const Sym *sizes, int count)
{
    double product = 1;
    for (int k = 0; k < count; k++) {
        int64_t size = sym_likely(sizes[k]);
        product *= size > 0 ? (double)size : 0;
    }
    return product;
}
