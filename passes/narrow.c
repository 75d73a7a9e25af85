/* A slice of a matmul becomes a matmul of slices, as for the logits of a prompt's last position. The slice passes
 * through the elementwise ops between them. */
#include "ir/builder/builder.h"
#include "passes/pass.h"

enum { LONGEST_CHAIN = 12 };

typedef struct {
    int axis;
    Sym start, length;
} Slice;

/* The range that a view takes of one dimension of its operand, if that is not all of it. */
static bool find_slice(Value view, int axis, Slice *slice)
{
    Sym coordinate = view->map.coordinates[axis], start = sym_host_part(coordinate);
    Sym index = sym_subtract(coordinate, start);
    if (!sym_is(index, 0) && index->kind != SYM_INDEX)
        return false;
    *slice = (Slice){axis, start, sym_extent(index)};
    return slice->length != view->operands.items[0]->shape.sizes[axis] && !start->late && !slice->length->late;
}

static bool is_pure_elementwise(Value x)
{
    return value_class(x) == CLASS_ELEMENTWISE && x->op != OP_CHECK && x->op != OP_COPY;
}

/* The slice as one of the view's operand, if the view passes that dimension on as it is. */
static bool slice_through(Value view, Slice slice, Slice *inner)
{
    Value source = view->operands.items[0];
    Sym index = sym_index(slice.axis, view->shape.sizes[slice.axis]);
    int uses = 0;
    *inner = slice;
    for (int d = 0; d < source->shape.rank; d++) {
        uses += !sym_is_constant(index) && sym_depends_on(view->map.coordinates[d], index);
        inner->axis = view->map.coordinates[d] == index ? d : inner->axis;
    }
    return uses == 1 && view->map.coordinates[inner->axis] == index &&
           source->shape.sizes[inner->axis] == view->shape.sizes[slice.axis];
}

typedef struct {
    const ValueList *readers; /* by the original's id */
    Arena *arena;
    LIST(bool) is_private; /* by the copy's: it has one reader */
} Narrower;

static bool is_private(const Narrower *n, Value x)
{
    return x->id < n->is_private.count && n->is_private.items[x->id];
}

static Value sliced(Builder *b, Value x, Slice slice)
{
    return ir_slice(b, x, slice.axis, slice.start, slice.length, ir_size(b, 1));
}

static Value narrowed_matmul(Builder *b, Value x, Slice slice)
{
    Value left = x->operands.items[0], right = x->operands.items[1];
    int batch = x->matmul.batch_rank;
    if (slice.axis == x->shape.rank - 1) {
        if (!sym_is_constant(slice.start) || !sym_is_constant(slice.length)) /* a weight could not be packed */
            return NULL;
        right = sliced(b, right, (Slice){batch, slice.start, slice.length});
    } else {
        left = sliced(b, left, slice);
        right = slice.axis < batch ? sliced(b, right, slice) : right;
    }
    return ir_matmul_as(b, left, right, x->matmul, x->dtype);
}

/* A view between a softmax and its matmul would keep them from being fused. */
static bool is_attention(Value matmul)
{
    Value weights = matmul->operands.items[0];
    while (weights->op == OP_CAST)
        weights = weights->operands.items[0];
    return weights->op == OP_MULTIPLY &&
           (weights->operands.items[0]->op == OP_EXP || weights->operands.items[1]->op == OP_EXP);
}

/* The slice of x over narrowed matmuls; NULL if there is none beneath it. */
static Value narrowed(Builder *b, const Narrower *n, Value x, Slice slice, int *budget)
{
    if (!is_private(n, x) || --*budget < 0)
        return NULL;
    b->origin = x->origin; /* and not that of the slice */
    if (x->op == OP_MATMUL)
        return is_attention(x) ? NULL : narrowed_matmul(b, x, slice);
    Slice inner;
    if (x->op == OP_VIEW && slice_through(x, slice, &inner)) {
        Value source = narrowed(b, n, x->operands.items[0], inner, budget);
        if (!source)
            return NULL;
        Sym *at = COPY_ARRAY(b->arena, Sym, x->map.coordinates, source->shape.rank);
        at[inner.axis] = sym_index(slice.axis, slice.length);
        return ir_view(b, source, shape_with_size(b->arena, x->shape, slice.axis, slice.length), at);
    }
    if (!is_pure_elementwise(x))
        return NULL;
    Value operands[MAXIMUM_ELEMENT_ARGUMENTS];
    bool found = false;
    for (int k = 0; k < x->operands.count; k++)
        found |= (operands[k] = narrowed(b, n, x->operands.items[k], slice, budget)) != NULL;
    b->origin = x->origin;
    for (int k = 0; found && k < x->operands.count; k++)
        operands[k] = operands[k] ? operands[k] : sliced(b, x->operands.items[k], slice);
    return found ? ir_rebuild(b, x, operands) : NULL;
}

static Value narrow_view(Builder *b, const Narrower *n, Value view)
{
    Slice slice;
    const SourceNode *origin = b->origin;
    for (int d = 0; view->op == OP_VIEW && d < view->operands.items[0]->shape.rank; d++) {
        Value source = view->operands.items[0];
        Value part = find_slice(view, d, &slice) ? narrowed(b, n, source, slice, &(int){LONGEST_CHAIN}) : NULL;
        b->origin = origin;
        if (!part)
            continue;
        Sym *at = COPY_ARRAY(b->arena, Sym, view->map.coordinates, source->shape.rank);
        at[d] = sym_subtract(at[d], slice.start);
        return ir_view(b, part, view->shape, at);
    }
    return view;
}

static Value narrow_node(Builder *b, Value node, const Value *operands, void *context)
{
    Narrower *n = context;
    int first_new = b->graph->node_count;
    Value copy = narrow_view(b, n, ir_rebuild(b, node, operands));
    while (n->is_private.count <= copy->id)
        PUSH(n->arena, n->is_private, false);
    n->is_private.items[copy->id] = copy->id >= first_new && n->readers[node->id].count == 1;
    return copy;
}

static bool is_on_private_matmul(const ValueList *readers, Value x, int *budget)
{
    if (readers[x->id].count != 1 || --*budget < 0)
        return false;
    for (int k = 0; (is_pure_elementwise(x) || x->op == OP_VIEW) && k < x->operands.count; k++)
        if (is_on_private_matmul(readers, x->operands.items[k], budget))
            return true;
    return x->op == OP_MATMUL;
}

bool pass_narrow(Unit *unit)
{
    const Graph *graph = unit->graph;
    if (!graph_has_op(graph, OP_MATMUL))
        return true;
    Narrower narrower = {graph_readers(graph), graph->arena};
    ValueList nodes = graph_nodes(graph);
    Slice slice;
    FOR_EACH (node, nodes)
        for (int d = 0; (*node)->op == OP_VIEW && d < (*node)->operands.items[0]->shape.rank; d++)
            if (find_slice(*node, d, &slice) &&
                is_on_private_matmul(narrower.readers, (*node)->operands.items[0], &(int){LONGEST_CHAIN}))
                return (unit->graph = graph_rewrite(graph, narrow_node, &narrower, unit->diagnostics));
    return true;
}
