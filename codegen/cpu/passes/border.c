/* Turns a stored image with a constant border, or a stored concatenation, into several writes into one buffer. Then
 * the kernel that computes each piece puts it there, and no pass over it is needed. */
#include "codegen/cpu/rules.h"
#include "codegen/layout/operands.h"

enum {
    SHORTEST_PIXEL = 8,   /* elements after the padded dimensions: a border of fewer is written one by one... */
    THIN_BORDER = 16,     /* ...which pays if it is at most this fraction of the image */
    LEAST_JOINED = 32768, /* elements of a concatenation; fewer are quicker to copy in one launch */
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

/* From x, where the trail has arrived, to its first operand. */
static void pass_through(Builder *b, Trail *trail, Value x)
{
    Sym indices[MAXIMUM_RANK];
    const Sym *at = COPY_ARRAY(b->arena, Sym, trail->coordinates, x->shape.rank);
    shape_indices(x->shape, indices);
    trail->image = x->operands.items[0];
    for (int d = 0; x->op != OP_CAST && d < trail->image->shape.rank; d++)
        trail->coordinates[d] = sym_substitute(x->map.coordinates[d], indices, at, x->shape.rank);
    if (x->op == OP_PAD)
        trail->valid = sym_and(trail->valid, sym_substitute(x->map.valid, indices, at, x->shape.rank));
}

/* Stops under the last pad with a constant fill, or has no image if there is none. `end` goes on through views. */
static Trail follow_pads(Builder *b, Value x, Trail *end)
{
    Trail found = {0};
    *end = (Trail){x, .valid = ir_size(b, 1)};
    shape_indices(x->shape, end->coordinates);
    for (; x->op == OP_VIEW || pads_like(x, end->fill) ||
           (x->op == OP_CAST && dtype_widened(x->operands.items[0]->dtype) == x->dtype);
         x = end->image) {
        pass_through(b, end, x);
        if (x->op == OP_PAD) {
            end->fill = x->operands.items[1];
            found = *end;
        }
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

/* A part of the buffer, which is all of `image`. */
typedef struct {
    Value image;
    Sym *starts, *sizes;
    Sym *coordinates; /* in the image, from the indices of the box */
} Piece;

typedef struct {
    Piece whole; /* what lies inside the border */
    Value fill;  /* of that; NULL if there is none */
    int last;    /* as from padded_pair */
    LIST(Piece) pieces;
} Assembly;

static bool find_piece(Builder *b, const Trail *trail, Shape shape, Piece *piece)
{
    *piece = (Piece){trail->image, NEW_ARRAY(b->arena, Sym, shape.rank), NEW_ARRAY(b->arena, Sym, shape.rank),
                     NEW_ARRAY(b->arena, Sym, trail->image->shape.rank)};
    if (!find_box(b, trail, shape, piece->starts, piece->sizes))
        return false;
    Sym indices[MAXIMUM_RANK], places[MAXIMUM_RANK];
    shape_indices(shape, indices);
    for (int d = 0; d < shape.rank; d++)
        places[d] = sym_add(sym_index(d, piece->sizes[d]), piece->starts[d]);
    for (int k = 0; k < trail->image->shape.rank; k++)
        piece->coordinates[k] = sym_substitute(trail->coordinates[k], indices, places, shape.rank);
    /* A pad reads nothing outside its operand, so being valid all over the box makes it valid exactly there. */
    return sym_proves(sym_substitute(trail->valid, indices, places, shape.rank));
}

/* Whether the pieces lie one after another along a dimension, and so make up the whole. */
static bool fill_whole(const Assembly *assembly, int rank)
{
    const Piece *whole = &assembly->whole;
    int along = 0;
    while (along < rank - 1 && assembly->pieces.items[0].sizes[along] == whole->sizes[along])
        along++;
    Sym edge = whole->starts[along];
    FOR_EACH (piece, assembly->pieces) {
        for (int d = 0; d < rank; d++)
            if (d == along ? piece->starts[d] != edge
                           : piece->starts[d] != whole->starts[d] || piece->sizes[d] != whole->sizes[d])
                return false;
        edge = sym_add(edge, piece->sizes[along]);
    }
    return edge == sym_add(whole->starts[along], whole->sizes[along]);
}

/* A concatenation is pads, each the fill of the one before. */
static bool find_joined(Builder *b, const Trail *end, Shape shape, Assembly *assembly)
{
    if (end->image->op != OP_PAD || likely_product(shape.sizes, shape.rank) < LEAST_JOINED ||
        !find_piece(b, end, shape, &assembly->whole))
        return false;
    for (Value pad = end->image; pad->op == OP_PAD; pad = pad->operands.items[1]) {
        Trail trail = *end;
        Piece piece;
        pass_through(b, &trail, pad);
        if (!find_piece(b, &trail, shape, &piece))
            return false;
        PUSH(b->arena, assembly->pieces, piece);
    }
    return fill_whole(assembly, shape.rank);
}

static bool find_assembly(Builder *b, Value x, Assembly *assembly)
{
    Trail end, trail = follow_pads(b, x, &end);
    *assembly = (Assembly){.fill = end.fill};
    if (!find_joined(b, &end, x->shape, assembly)) {
        if (!trail.image || !find_piece(b, &trail, x->shape, &assembly->whole))
            return false;
        assembly->pieces.count = 0;
        PUSH(b->arena, assembly->pieces, assembly->whole);
    }
    if (!assembly->fill)
        return shape_equal(x->shape, (Shape){x->shape.rank, assembly->whole.sizes});
    assembly->last = padded_pair(x->shape, assembly->whole.sizes);
    return assembly->last >= 0;
}

/* The constant that a view divides this index by, as after a transposed convolution or a pixel shuffle; or NULL. */
static Sym divisor_of(Value x, int dimension)
{
    for (int d = 0; x->op == OP_VIEW && d < x->operands.items[0]->shape.rank; d++) {
        Sym coordinate = x->map.coordinates[d];
        if (coordinate->kind == SYM_DIVIDE && coordinate->operands[0] == dimension_index(x, dimension) &&
            sym_is_constant(coordinate->operands[1]) &&
            sym_proves_multiple(x->shape.sizes[dimension], coordinate->operands[1]))
            return coordinate->operands[1];
    }
    return NULL;
}

/* Such a dimension is taken as two, so that the write can join the kernel that makes the view's operand. */
static Value with_piece(Builder *b, Value buffer, const Piece *piece, Value image)
{
    int rank = buffer->shape.rank, finer = 0;
    Value x = ir_view(b, image, ir_shape(b, piece->sizes, rank), piece->coordinates);
    Sym sizes[MAXIMUM_RANK], at[MAXIMUM_RANK], *places = NEW_ARRAY(b->arena, Sym, rank);
    for (int d = 0; d < rank; d++) {
        Sym divisor = 2 * rank <= MAXIMUM_RANK ? divisor_of(x, d) : NULL;
        sizes[finer] = divisor ? sym_divide(piece->sizes[d], divisor) : piece->sizes[d];
        at[d] = sym_index(finer, sizes[finer]);
        finer++;
        if (divisor) {
            at[d] = sym_add(sym_multiply(at[d], divisor), sym_index(finer, divisor));
            sizes[finer++] = divisor;
        }
        places[d] = sym_add(at[d], piece->starts[d]);
    }
    x = ir_cast(b, ir_view(b, x, ir_shape(b, sizes, finer), at), buffer->dtype);
    return ir_scatter(b, buffer, x, (IndexMap){places}, NULL, 0, OP_NONE, true);
}

/* A stored value that is made in pieces. Each of those is written as soon as it is there, since nothing fuses across
 * a control step. */
typedef struct {
    Value copy; /* this and the pieces' images are of the old graph */
    Assembly assembly;
    Value buffer;
    uint64_t written; /* a bit for each piece */
} Destination;

typedef struct {
    Destination **of_copy, **of_piece; /* by id */
} Assembler;

static Value write_early(Builder *b, Value node, Value image, Destination *to)
{
    for (int k = 0; k < to->assembly.pieces.count && k < 64; k++) {
        if (to->assembly.pieces.items[k].image != node)
            continue;
        to->buffer = to->buffer ? to->buffer : ir_undefined(b, to->copy->dtype, to->copy->shape);
        to->buffer = with_piece(b, to->buffer, &to->assembly.pieces.items[k], image);
        to->written |= UINT64_C(1) << k;
    }
    return image;
}

static Value assemble(Builder *b, Value x, const Destination *to)
{
    Assembly assembly;
    if (!find_assembly(b, x, &assembly))
        return NULL;
    bool goes_on = to->buffer && assembly.pieces.count == to->assembly.pieces.count;
    Value buffer = goes_on ? to->buffer : ir_undefined(b, x->dtype, x->shape);
    for (int k = 0; k < assembly.pieces.count; k++)
        if (!goes_on || k >= 64 || !(to->written >> k & 1))
            buffer = with_piece(b, buffer, &assembly.pieces.items[k], assembly.pieces.items[k].image);
    if (!assembly.fill)
        return buffer;
    return with_border(b, buffer, assembly.fill->constant, assembly.whole.starts, assembly.whole.sizes, assembly.last);
}

static Value rewrite_node(Builder *b, Value node, const Value *operands, void *context)
{
    const Assembler *assembler = context;
    Value copy = assembler->of_copy[node->id] ? assemble(b, operands[0], assembler->of_copy[node->id]) : NULL;
    if (!assembler->of_piece[node->id])
        return copy;
    return write_early(b, node, copy ? copy : ir_rebuild(b, node, operands), assembler->of_piece[node->id]);
}

bool pass_borders(Unit *unit)
{
    Graph *graph = unit->graph;
    Builder *b = builder_create(graph, unit->diagnostics);
    const bool *frozen = find_frozen(graph);
    Assembler assembler = {NEW_ARRAY(b->arena, Destination *, graph->node_count),
                           NEW_ARRAY(b->arena, Destination *, graph->node_count)};
    bool has_any = false;
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes) {
        Destination to = {*node};
        if ((*node)->op != OP_COPY || frozen[(*node)->id] ||
            !find_assembly(b, (*node)->operands.items[0], &to.assembly))
            continue;
        has_any = true;
        assembler.of_copy[(*node)->id] = COPY_ARRAY(b->arena, Destination, &to, 1);
        FOR_EACH (piece, to.assembly.pieces)
            if (to.assembly.pieces.count > 1 && !frozen[piece->image->id] && piece->image->block == (*node)->block &&
                !shape_elements(b->table, (*node)->shape)->late)
                assembler.of_piece[piece->image->id] = assembler.of_copy[(*node)->id];
    }
    return !has_any || (unit->graph = graph_rewrite(graph, rewrite_node, &assembler, unit->diagnostics));
}
