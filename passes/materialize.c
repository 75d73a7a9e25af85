/* Chooses the roots: the values that are computed once. Inlining costs arithmetic at every use; a root costs memory
 * traffic, unless it lands in the same group as its readers. */
#include "ir/groups/groups.h"
#include "passes/pass.h"

enum {
    SHARED_COST = 3,      /* a tree up to this cost, with one full load, is computed again by each reader */
    MASK_COST = 24,       /* so much is computed for each score, to keep a mask of positions in sight */
    SPREAD_COST = 4,      /* and up to this cost, for each element that it is broadcast to */
    INDEX_COST = 64,      /* an index seldom changes within a vector, so it is cheap to compute again */
    TREE_COST = 400,      /* bounds a root's code, */
    TREE_DEPTH = 64,      /* and the recursion over it */
    EPILOGUE_COST = 120,  /* a longer chain is better off in a kernel of its own */
    SMALL_FROZEN = 16384, /* elements that are worth keeping even if they were broadcast from fewer */
    WIDENING_COST = 16,   /* up to this, a weight is widened by each reader and stays narrow in memory */
    SHORT_FOLD = 8,
    WINDOW_FOLD = 128,
};

typedef struct {
    double source_bytes; /* of the stored tensors beneath it */
    bool needed_at_run;  /* something outside the prepare steps reads it */
    bool needed_at_load; /* something frozen reads it */
    bool repeated;       /* an element is read many times */
    bool broadcast;      /* it flows into a broadcast, as a row's statistics do */
    bool foreign;        /* read in another block, perhaps in a loop */
    bool loaded;         /* a matmul must be able to load it */
    bool in_operand;     /* a matmul computes it, which keeps what it is made from narrow */
    bool is_data;        /* read as more than an index */
    bool checked;        /* its inlined tree has an OP_CHECK */
    bool whole;          /* and every element of it is computed */
    bool masks_scores;   /* a value inside a tile kernel reads it */
    bool in_mask;        /* or reads it through cheap ops */
    bool has_positions;  /* its inlined tree has a generator, */
    bool has_edge;       /* and a condition on that, from which the bound-k pass may learn */
    bool loads_tensors;  /* its inlined tree reads more than scalars */
    int epilogue_cost;   /* from 1 at a matmul, along its chain of only readers; otherwise 0 */
    int work, loads;     /* of its inlined tree, less what only computes indices */
    int streams;         /* those of the loads that are not broadcast, as a row's statistics are */
    int depth;
} Facts;

typedef struct {
    Partition *p;
    Facts *facts;
} Chooser;

static double likely_elements(Value node)
{
    return likely_product(node->shape.sizes, node->shape.rank);
}

/* Part of a load rather than work of its own: its readers count as its operand's. */
static bool is_transparent(Value node)
{
    return node->op == OP_VIEW || value_widens(node) ||
           (node->op == OP_PAD && node->operands.items[1]->op == OP_CONSTANT);
}

static bool expands(Value node)
{
    return value_class(node) == CLASS_MOVEMENT &&
           likely_elements(node) > 1.25 * likely_elements(node->operands.items[0]);
}

/* The dimensions of a view that a coordinate depends on. */
static uint64_t dimensions_in(Value view, int coordinate)
{
    return view->map.coordinates[coordinate]->indices;
}

static bool broadcasts(Value node)
{
    if (node->op != OP_VIEW)
        return false;
    uint64_t used = 0;
    for (int d = 0; d < node->operands.items[0]->shape.rank; d++)
        used |= dimensions_in(node, d);
    for (int d = 0; d < node->shape.rank; d++)
        if (!(used >> d & 1) && !sym_is(node->shape.sizes[d], 1))
            return true;
    return false;
}

/* Whether the value reads overlapping windows, which start along the first `kept` dimensions. */
static bool reads_windows(Value node, int kept, int depth)
{
    if (node->op == OP_VIEW && expands(node)) {
        for (int d = 0; d < node->operands.items[0]->shape.rank; d++)
            if (dimensions_in(node, d) >> kept && dimensions_in(node, d) & ((UINT64_C(1) << kept) - 1))
                return true;
    } else if (value_class(node) == CLASS_ELEMENTWISE && depth > 0) {
        FOR_EACH (operand, node->operands)
            if (reads_windows(*operand, kept, depth - 1))
                return true;
    }
    return false;
}

static bool is_fold(const Chooser *c, Value node)
{
    if (node->op != OP_REDUCE)
        return false;
    Value operand = node->operands.items[0];
    Sym length = sym_product(c->p->table, operand->shape.sizes + node->shape.rank, node->reduction.rank);
    if (!sym_is_constant(length) || length->value > WINDOW_FOLD)
        return false;
    return (length->value <= SHORT_FOLD && !c->facts[node->id].broadcast) ||
           reads_windows(operand, node->shape.rank, 4);
}

static void count_uses(Chooser *c, ValueList values)
{
    FOR_EACH (value, values)
        placement_of(c->p, *value)->uses++;
}

static double likely_bytes(Value node)
{
    return likely_elements(node) * dtype_bytes(node->dtype);
}

static void measure_sources(Chooser *c, Value node)
{
    double sum = 0, own = likely_bytes(node);
    FOR_EACH (operand, node->operands)
        sum += value_class(*operand) == CLASS_LEAF ? likely_bytes(*operand) : c->facts[(*operand)->id].source_bytes;
    c->facts[node->id].source_bytes = value_class(node) == CLASS_STRUCTURED || sum > own ? own : sum;
}

static bool outgrows_sources(const Chooser *c, Value node)
{
    double allowance = op_table[node->op].cost > SPREAD_COST ? 2 : 1;
    return likely_bytes(node) > allowance * c->facts[node->id].source_bytes && likely_elements(node) > SMALL_FROZEN;
}

/* Storing a frozen value saves arithmetic, but must not cost more memory traffic than what it is made from. */
static bool worth_preparing(const Chooser *c, Value node)
{
    if (is_transparent(node) || value_class(node) == CLASS_GENERATOR || value_class(node) == CLASS_LEAF ||
        !c->facts[node->id].is_data)
        return false;
    return (c->facts[node->id].source_bytes > 0 || op_table[node->op].cost > SPREAD_COST) && !outgrows_sources(c, node);
}

/* What the node's readers force on it, whatever it costs. */
static bool must_be_root(const Chooser *c, Value node)
{
    const Placement *placement = placement_of(c->p, node);
    const Facts *facts = &c->facts[node->id];
    if (value_class(node) == CLASS_CONTROL || (value_class(node) == CLASS_LEAF && node->op != OP_UNDEFINED))
        return false;
    if (placement->in_tile)
        return false;
    if (placement->pinned || node->op == OP_SPLIT || value_class(node) == CLASS_STRUCTURED)
        return true;
    if (facts->loaded && (!is_transparent(node) || (node->op == OP_PAD && !value_is_zero(node->operands.items[1]))))
        return true;
    if (!c->p->fuse && value_class(node) == CLASS_ELEMENTWISE)
        return true;
    return placement->frozen && facts->needed_at_run && !facts->in_operand && worth_preparing(c, node);
}

static bool is_index_operand(Value node, int position)
{
    return (node->op == OP_GATHER && position >= 1) || (node->op == OP_SCATTER && position >= 2);
}

static void inform_operand(Chooser *c, Value node, int position)
{
    Value operand = node->operands.items[position];
    const Placement *placement = placement_of(c->p, node);
    const Facts *facts = &c->facts[node->id];
    Facts *informed = &c->facts[operand->id];
    bool passes = is_transparent(node) && !placement->is_root && position == 0;
    if (node->op == OP_LOG_SUM_EXP) /* it comes from the matmul's kernel, and not from its result */
        return;

    /* A mask that many layers share is as large as their scores, so each computes it rather than have it stored. */
    if (!placement->in_tile || node->op == OP_MATMUL || !informed->masks_scores)
        placement_of(c->p, operand)->uses += passes ? (placement->uses > 1 ? 2 : 1) : 1;
    informed->masks_scores |= placement->in_tile && node->op != OP_MATMUL;
    informed->in_mask |= informed->masks_scores || (facts->in_mask && !placement->is_root && !placement->in_tile);
    informed->needed_at_run |= !placement->frozen || (facts->needed_at_run && !placement->is_root);
    informed->needed_at_load |= placement->frozen;
    informed->is_data |= !is_index_operand(node, position) && (facts->is_data || placement->is_root);
    informed->repeated |= (position == 0 && expands(node)) || (passes && facts->repeated);
    informed->foreign |= operand->block != node->block || (passes && facts->foreign);
    bool is_multiplied = node->op == OP_MATMUL && !placement_of(c->p, operand)->in_tile;
    bool is_computed = is_multiplied && (position >= BLOCK_A_SCALES || node->matmul.computes[position]);
    informed->loaded |= (is_multiplied && !is_computed) || (passes && facts->loaded);
    informed->in_operand |= is_computed || (facts->in_operand && !placement->is_root);
    if (value_class(node) != CLASS_STRUCTURED)
        informed->broadcast |= broadcasts(node) || facts->broadcast;
}

static void look_backwards(Chooser *c, Value node)
{
    Placement *placement = placement_of(c->p, node);
    /* Filling is quicker than copying, and keeps no second tensor in memory. */
    if (value_class(node) == CLASS_GENERATOR && !c->facts[node->id].needed_at_load &&
        likely_elements(node) > SMALL_FROZEN)
        placement->frozen &= !placement->pinned;
    placement->is_root = must_be_root(c, node);
    placement->fold = is_fold(c, node);
    for (int k = 0; k < node->operands.count; k++)
        inform_operand(c, node, k);
}

static int epilogue_cost(Chooser *c, Value node)
{
    bool is_slice = node->op == OP_VIEW && node->operands.items[0]->op == OP_SPLIT &&
                    slice_start(node->shape, node->map.coordinates, node->operands.items[0]->shape);
    if (node->op == OP_MATMUL || placement_of(c->p, node)->fold || is_slice)
        return 1;
    if (value_class(node) != CLASS_ELEMENTWISE && node->op != OP_VIEW)
        return 0;
    FOR_EACH (operand, node->operands) {
        int before = c->facts[(*operand)->id].epilogue_cost;
        if (!before || before > EPILOGUE_COST || placement_of(c->p, *operand)->uses > 1 ||
            (*operand)->block != node->block ||
            placement_of(c->p, *operand)->frozen != placement_of(c->p, node)->frozen)
            continue;
        if (node->op != OP_VIEW || invert_coordinates(c->p, node->shape, node->map.coordinates, (*operand)->shape))
            return before + op_table[node->op].cost;
    }
    return 0;
}

static void look_forwards(Chooser *c, Value node)
{
    Placement *placement = placement_of(c->p, node);
    Facts *facts = &c->facts[node->id];
    facts->checked = node->op == OP_CHECK;
    if (value_class(node) == CLASS_LEAF || value_class(node) == CLASS_CONTROL)
        return;
    placement->cost = facts->work = value_widens(node) ? 0 : op_table[node->op].cost;
    for (int k = 0; k < node->operands.count; k++) {
        Value operand = node->operands.items[k];
        const Facts *inlined = &c->facts[operand->id];
        bool source = is_source(c->p, operand);
        placement->cost += source ? 1 : placement_of(c->p, operand)->cost;
        facts->checked |= !source && inlined->checked;
        facts->has_positions |= !source && inlined->has_positions;
        facts->has_edge |= !source && inlined->has_edge;
        facts->loads_tensors |= source ? likely_elements(operand) > 1 : inlined->loads_tensors;
        if (!is_index_operand(node, k)) {
            facts->work += source ? 0 : inlined->work;
            facts->loads += source ? 1 : inlined->loads;
            facts->streams += source ? 1 : inlined->streams;
        }
        if (!source && inlined->depth >= facts->depth)
            facts->depth = inlined->depth + 1;
    }
    if (broadcasts(node))
        facts->streams = 0;
    facts->has_positions |= node->op == OP_INDEX;
    facts->has_edge |= facts->has_positions && node->dtype == DTYPE_BOOL;
    if (placement->in_tile)
        return;
    facts->epilogue_cost = epilogue_cost(c, node);

    placement->is_root |= placement->cost > TREE_COST || facts->depth > TREE_DEPTH;
    if (is_transparent(node) || value_class(node) == CLASS_GENERATOR ||
        (!facts->is_data && placement->cost <= INDEX_COST))
        return;
    bool cheap = facts->streams <= 1 && facts->work <= SHARED_COST;
    placement->is_root |= facts->epilogue_cost > 0;
    bool stays_narrow = facts->in_operand || (facts->work <= WIDENING_COST && outgrows_sources(c, node));
    /* Dropout's factors come from a seed, and are as many as the scores. */
    bool is_drawn = facts->has_positions && !facts->loads_tensors && !facts->broadcast && !placement->frozen;
    if ((stays_narrow && placement->frozen) ||
        (facts->in_mask && (is_drawn || (facts->has_edge && facts->work <= MASK_COST))))
        return;
    placement->is_root |= (placement->uses > 1 || facts->foreign) && !cheap;
    placement->is_root |= facts->repeated && (facts->work > SPREAD_COST || facts->loads > 2);
}

/* Whether the view reaches every element of its operand. */
static bool covers_operand(const Chooser *c, Value view)
{
    Shape domain = view->shape, source = view->operands.items[0]->shape;
    uint64_t used = 0;
    for (int d = 0; d < source.rank; d++)
        used |= dimensions_in(view, d);
    Sym one = sym_constant(c->p->table, 1);
    for (int d = 0; d < domain.rank; d++)
        if (!(used >> d & 1) && sym_proves(sym_less_equal(one, domain.sizes[d])))
            domain = shape_with_size(c->p->arena, domain, d, one);
    return invert_coordinates(c->p, domain, view->map.coordinates, source);
}

static bool reads_whole(const Chooser *c, Value node, int position)
{
    Value operand = node->operands.items[position];
    if (operand->block != node->block)
        return false;
    if (placement_of(c->p, node)->in_tile && node->op != OP_MATMUL) /* hidden keys are skipped */
        return placement_of(c->p, operand)->in_tile;
    if (value_class(node) == CLASS_ELEMENTWISE || is_index_operand(node, position) || node->op == OP_SCAN ||
        node->op == OP_REDUCE || node->op == OP_SCATTER)
        return true;
    if (node->op == OP_MATMUL) /* a chained one's queries are read even where no key is */
        return position == 0 && (node->matmul.chained || placement_of(c->p, operand)->in_tile) &&
               node->shape.sizes[node->shape.rank - 1]->range.minimum > 0;
    return node->op == OP_VIEW && covers_operand(c, node);
}

/* A check that is inlined sees only the elements that are read, and PyTorch checks them all. */
static void complete_checks(Chooser *c, Value node)
{
    Placement *placement = placement_of(c->p, node);
    Facts *facts = &c->facts[node->id];
    placement->is_root |= node->op == OP_CHECK && !facts->whole;
    facts->whole |= placement->is_root;
    for (int k = 0; facts->whole && k < node->operands.count; k++) {
        Facts *read = &c->facts[node->operands.items[k]->id];
        read->whole = read->whole || (read->checked && reads_whole(c, node, k));
    }
}

static void find_in_tile(Chooser *c, Value node)
{
    bool *in_tile = &placement_of(c->p, node)->in_tile;
    FOR_EACH (operand, node->operands)
        *in_tile |= placement_of(c->p, *operand)->in_tile;
    if (node->op == OP_MATMUL)
        *in_tile = node->matmul.chained;
}

static Partition *partition_create(const Unit *unit)
{
    Graph *graph = unit->graph;
    Arena **owner = arena_create_within(sym_table_arena(graph->table));
    Partition *p = NEW(*owner, Partition);
    *p = (Partition){graph,
                     *owner,
                     owner,
                     unit->target->backend->fusion,
                     graph->table,
                     .fuse = unit->options->fuse,
                     .placements = NEW_ARRAY(*owner, Placement, graph->node_count)};
    const bool *frozen = find_frozen(graph), *pinned = find_pinned(graph);
    for (int id = 0; id < graph->node_count; id++)
        p->placements[id] = (Placement){.frozen = frozen[id], .pinned = pinned[id]};
    return p;
}

bool pass_materialize(Unit *unit)
{
    Graph *graph = unit->graph;
    Partition *p = unit->partition = partition_create(unit);
    Chooser chooser = {p, NEW_ARRAY(p->arena, Facts, graph->node_count)};
    ValueList nodes = graph_nodes(graph);
    FOR_EACH (node, nodes) {
        Block *inner[2];
        for (int k = 0, count = node_blocks(*node, inner); k < count; k++)
            count_uses(&chooser, inner[k]->yields);
        measure_sources(&chooser, *node);
        find_in_tile(&chooser, *node);
    }
    count_uses(&chooser, graph_results(graph));

    for (int k = nodes.count - 1; k >= 0; k--)
        look_backwards(&chooser, nodes.items[k]);
    FOR_EACH (node, nodes)
        look_forwards(&chooser, *node);
    for (int k = nodes.count - 1; k >= 0; k--)
        complete_checks(&chooser, nodes.items[k]);
    return true;
}
