/* Turns a stored image with a constant border into two writes into one buffer, so that the kernel that computes the
 * image puts it there, and no pass over it is needed. */
#include "codegen/cpu/rules.h"
#include "codegen/layout/operands.h"

enum {
    SHORTEST_PIXEL = 8, /* elements after the padded dimensions: a border of fewer is written one by one... */
    THIN_BORDER = 16,   /* ...which pays if it is at most this fraction of the image */
};

/* A value as pads, views and casts of `image`. */
typedef struct {
    Value image, fill;
    Sym coordinates[MAXIMUM_RANK], valid;
} Trail;

/* A quantized image is padded with its zero point. */
static bool pads_like(Value x, Value fill)
{
    Value own = x->op == OP_PAD ? x->operands.items[1] : NULL;
    return own && own->op == OP_CONSTANT && (!fill || own->constant.integer == fill->constant.integer);
}

/* Stops under the last pad, or has no image if there is none. */
static Trail follow_pads(Builder *b, Value x)
{
    Trail trail = {.valid = ir_size(b, 1)}, found = {0};
    shape_indices(x->shape, trail.coordinates);
    while (x->op == OP_VIEW || pads_like(x, trail.fill) ||
           (x->op == OP_CAST && dtype_widened(x->operands.items[0]->dtype) == x->dtype)) {
        Value source = trail.image = x->operands.items[0];
        Sym indices[MAXIMUM_RANK];
        const Sym *at = COPY_ARRAY(b->arena, Sym, trail.coordinates, x->shape.rank);
        shape_indices(x->shape, indices);
        for (int d = 0; x->op != OP_CAST && d < source->shape.rank; d++)
            trail.coordinates[d] = sym_substitute(x->map.coordinates[d], indices, at, x->shape.rank);
        if (x->op == OP_PAD) {
            trail.valid = sym_and(trail.valid, sym_substitute(x->map.valid, indices, at, x->shape.rank));
            trail.fill = x->operands.items[1];
            found = trail;
        }
        x = source;
    }
    return found;
}

/* The box that the image fills, if each of its coordinates is one index of the shape, shifted. */
static bool find_box(Builder *b, const Trail *trail, Shape shape, Sym *starts, Sym *sizes)
{
    for (int d = 0; d < shape.rank; d++)
        starts[d] = sizes[d] = sym_is(shape.sizes[d], 1) ? shape.sizes[d] : NULL;
    for (int k = 0; k < trail->image->shape.rank; k++) {
        Sym coordinate = trail->coordinates[k], size = trail->image->shape.sizes[k];
        Sym index = sym_subtract(coordinate, sym_host_part(coordinate));
        if (sym_is(coordinate, 0) && sym_is(size, 1))
            continue;
        if (index->kind != SYM_INDEX || sizes[index->value])
            return false;
        starts[index->value] = sym_subtract(index, coordinate);
        sizes[index->value] = size;
    }
    for (int d = 0; d < shape.rank; d++) {
        starts[d] = sym_is(shape.sizes[d], 1) ? ir_size(b, 0) : starts[d];
        if (!sizes[d] || !sym_proves_nonnegative(starts[d]) ||
            !sym_proves(sym_less_equal(sym_add(starts[d], sizes[d]), shape.sizes[d])))
            return false;
    }
    return true;
}

/* The fill around a box that is whole along all dimensions but `last` and the one before it. In those two flattened,
 * the border is what lies before the box's first row, between its rows, and after its last. */
static Value with_border(Builder *b, Value x, Scalar fill, const Sym *starts, const Sym *sizes, int last)
{
    Shape shape = x->shape;
    Sym width = shape.sizes[last], lengths[MAXIMUM_RANK], indices[MAXIMUM_RANK], places[MAXIMUM_RANK];
    for (int d = 0; d < shape.rank; d++)
        lengths[d] = shape.sizes[d];
    lengths[last - 1] = ir_size(b, 1);
    lengths[last] =
        sym_subtract(sym_multiply(shape.sizes[last - 1], width), sym_multiply(sizes[last - 1], sizes[last]));
    Shape cells = ir_shape(b, lengths, shape.rank);
    shape_indices(cells, indices);
    shape_indices(cells, places);

    Sym beyond_first = sym_subtract(indices[last], sym_add(sym_multiply(starts[last - 1], width), starts[last]));
    Sym rows_passed = sym_add_int(sym_divide(beyond_first, sym_subtract(width, sizes[last])), 1);
    rows_passed = sym_minimum(sym_maximum(rows_passed, ir_size(b, 0)), sizes[last - 1]);
    sym_divmod(sym_add(indices[last], sym_multiply(rows_passed, sizes[last])), width, &places[last - 1], &places[last]);
    Value border = ir_constant(b, x->dtype, cells, fill);
    IndexMap map = {COPY_ARRAY(b->arena, Sym, places, shape.rank)};
    return ir_scatter(b, x, border, map, NULL, 0, OP_NONE, true);
}

/* The last padded dimension, if the one before it is the only other; or -1. */
static int padded_pair(Shape shape, const Sym *sizes)
{
    int first = 0, last = shape.rank - 1;
    while (last >= 0 && sizes[last] == shape.sizes[last])
        last--;
    while (first < last && sizes[first] == shape.sizes[first])
        first++;
    bool fits = last > 0 && last - first <= 1 && sym_proves(sym_less(sizes[last], shape.sizes[last]));
    if (!fits || likely_product(shape.sizes + last + 1, shape.rank - last - 1) >= SHORTEST_PIXEL)
        return fits ? last : -1;
    double area = likely_product(shape.sizes + last - 1, 2);
    return area - likely_product(sizes + last - 1, 2) <= area / THIN_BORDER ? last : -1;
}

static Value rewrite_copy(Builder *b, Value node, const Value *operands, void *frozen)
{
    if (node->op != OP_COPY || ((const bool *)frozen)[node->id])
        return NULL;
    Shape shape = node->shape;
    Trail trail = follow_pads(b, operands[0]);
    Sym starts[MAXIMUM_RANK], sizes[MAXIMUM_RANK];
    if (!trail.image || !find_box(b, &trail, shape, starts, sizes))
        return NULL;
    int last = padded_pair(shape, sizes);

    Shape box = ir_shape(b, sizes, shape.rank);
    Sym indices[MAXIMUM_RANK], *places = NEW_ARRAY(b->arena, Sym, shape.rank);
    shape_indices(shape, indices);
    for (int d = 0; d < shape.rank; d++)
        places[d] = sym_add(sym_index(d, sizes[d]), starts[d]);
    /* A pad reads nothing outside its operand, so being valid all over the box makes it valid exactly there. */
    if (last < 0 || !sym_proves(sym_substitute(trail.valid, indices, places, shape.rank)))
        return NULL;
    for (int k = 0; k < trail.image->shape.rank; k++)
        trail.coordinates[k] = sym_substitute(trail.coordinates[k], indices, places, shape.rank);

    Value image = ir_cast(b, ir_view(b, trail.image, box, trail.coordinates), node->dtype);
    Value inside =
        ir_scatter(b, ir_undefined(b, node->dtype, shape), image, (IndexMap){places}, NULL, 0, OP_NONE, true);
    return with_border(b, inside, trail.fill->constant, starts, sizes, last);
}

bool pass_borders(Unit *unit)
{
    const Graph *graph = unit->graph;
    bool has_border = false;
    Builder *b = builder_create(unit->graph, unit->diagnostics);
    const bool *frozen = find_frozen(graph);
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes)
        has_border = has_border || ((*node)->op == OP_COPY && !frozen[(*node)->id] &&
                                    follow_pads(b, (*node)->operands.items[0]).image);
    return !has_border || (unit->graph = graph_rewrite(graph, rewrite_copy, (void *)frozen, unit->diagnostics));
}
