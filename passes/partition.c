/* Gathers roots into groups, in one walk in program order.
 *
 * A root joins a group if its domain can be laid one to one over the group's, such that whatever it reads of the
 * group is the element computed at that same point. Candidate places are guessed from a tensor that both cover;
 * the test is an equality of index expressions, so a bad guess costs fusion and never correctness. */
#include <stdlib.h>

#include "ir/groups/groups.h"
#include "passes/pass.h"

enum { GROUP_COST = 800, GROUP_ANCHORS = 96, CANDIDATES = 4, MANY_LOADS = 16 };

typedef struct {
    Partition *p;
    Value root;
    Shape domain;
    KernelForm form; /* of the group that it would start */
    AccessList accesses;
    Value base; /* a scatter's */
    Scope *scope;
} Joiner;

static KernelForm form_of(const Partition *p, Value root)
{
    switch (root->op) {
    case OP_MATMUL: return FORM_TILE;
    case OP_REDUCE: return placement_of(p, root)->fold ? FORM_POINTWISE : FORM_ROW;
    case OP_SCAN: return FORM_SCAN;
    case OP_SORT: return FORM_SORT;
    case OP_SCATTER: return root->scatter.distinct ? FORM_POINTWISE : FORM_SCATTER;
    default: return FORM_POINTWISE;
    }
}

static Group *new_group(Partition *p, Scope *scope)
{
    Group *group = NEW(p->arena, Group);
    group->scope = scope;
    group->time = ++p->clock;
    PUSH(p->arena, scope->groups, group);
    return group;
}

/* The group in the joiner's own scope that makes the value, if there is one. */
static Group *producer_of(const Joiner *j, Value node)
{
    Group *group = node ? placement_of(j->p, node)->group : NULL;
    return group && group->scope == j->scope && !group->control ? group : NULL;
}

static bool reads_only_its_own_point(const Joiner *j, const Group *group, const Sym *place, const Sym *group_point)
{
    Arena *arena = j->p->arena;
    FOR_EACH (access, j->accesses) {
        Value node = access->node;
        if (placement_of(j->p, node)->group != group)
            continue;
        if (node->op == OP_SCATTER)
            return false;
        const Sym *read = evaluate_at(arena, access->coordinates, node->shape.rank, j->domain, place);
        const Sym *made = placement_of(j->p, node)->place;
        if (group_point)
            made = evaluate_at(arena, made, node->shape.rank, group->domain, group_point);
        for (int d = 0; d < node->shape.rank; d++)
            if (read[d] != made[d])
                return false;
    }
    return true;
}

/* Whether a reduction at this place runs along exactly the group's inner axes. */
static bool rows_agree(const Joiner *j, const Group *group, const Sym *place)
{
    int kept = j->root->shape.rank, outer_rank = group->domain.rank - group->inner_rank;
    uint64_t outer = (UINT64_C(1) << outer_rank) - 1;
    for (int d = 0; d < j->domain.rank; d++)
        if (place[d]->indices & (d < kept ? ~outer : outer))
            return false;
    return shape_elements(j->p->table, j->root->shape) == sym_product(j->p->table, group->domain.sizes, outer_rank);
}

static void add_member(const Joiner *j, Group *group, const Sym *place, bool per_row, Sym valid)
{
    Partition *p = j->p;
    Placement *placement = placement_of(p, j->root);
    placement->scope = j->scope;
    placement->group = group;
    placement->place = place;
    placement->valid = valid;
    placement->per_row = per_row || j->form == FORM_ROW;
    group->cost += placement->cost;
    group->has_folds |= placement->fold;
    PUSH(p->arena, group->members, j->root);
    if (j->root->op != OP_SCATTER)
        PUSH(p->arena, group->anchors, (Access){j->root, place, true, placement->per_row, valid});

    FOR_EACH (access, j->accesses) {
        Placement *read = placement_of(p, access->node);
        if (read->group == group)
            continue;
        const Sym *at = evaluate_at(p->arena, access->coordinates, access->node->shape.rank, j->domain, place);
        PUSH(p->arena, group->anchors, (Access){access->node, at, access->covers, per_row, valid});
        if (read->group)
            read->group->has_readers = true;
        if (access->covers)
            read->last_reader = group;
    }
    if (j->base && placement_of(p, j->base)->group)
        placement_of(p, j->base)->group->has_readers = true;
}

/* Makes a pointwise group the body of the joiner's reduction, by moving all of it into the reduction's domain. */
static bool absorb_into_rows(const Joiner *j, Group *group, const Access *access, const Access *anchor)
{
    Partition *p = j->p;
    Shape shape = access->node->shape;
    const Sym *inverse = invert_coordinates(p, group->domain, anchor->coordinates, shape);
    /* Where transposes matter, a copy that a pass asked for needs a pointwise kernel's tiles and unrolled axes. */
    bool stays_apart = p->rules->least_transposing_store && group->members.items[0]->op == OP_COPY;
    if (!inverse || group->has_folds || group->has_slices || stays_apart)
        return false;
    const Sym *group_point = evaluate_at(p->arena, inverse, group->domain.rank, shape, access->coordinates);
    const Sym *place = canonical_indices(p->arena, j->domain);
    if (!reads_only_its_own_point(j, group, place, group_point))
        return false;

    FOR_EACH (member, group->members) {
        Placement *placement = placement_of(p, *member);
        placement->place =
            evaluate_at(p->arena, placement->place, root_domain(p, *member).rank, group->domain, group_point);
    }
    FOR_EACH (moved, group->anchors)
        moved->coordinates =
            evaluate_at(p->arena, moved->coordinates, moved->node->shape.rank, group->domain, group_point);
    group->form = FORM_ROW;
    group->domain = j->domain;
    group->inner_rank = j->root->reduction.rank;
    add_member(j, group, place, false, NULL);
    return true;
}

static int64_t value_with_one_index(Sym variable, void *index)
{
    return variable->kind == SYM_SYMBOL ? sym_likely(variable) : variable == *(const Sym *)index;
}

/* A register tile would store such a value one element at a time; a kernel of its own transposes whole squares. */
static bool lies_across_columns(const Joiner *j, const Group *group, const Sym *place)
{
    Partition *p = j->p;
    int least = p->rules->least_transposing_store;
    if (!least || group->form != FORM_TILE || group->members.items[0]->matmul.computes[0] ||
        !placement_of(p, j->root)->pinned)
        return false;
    if (j->base && (j->base->op != OP_UNDEFINED || node_index_count(j->root)))
        return false;
    if (j->base)
        place = evaluate_at(p->arena, j->root->scatter.map.coordinates, j->base->shape.rank, j->domain, place);
    Sym columns = group->domain.sizes[group->domain.rank - 1], column = sym_index(group->domain.rank - 1, columns);
    Sym offset = sym_flatten(p->table, place, j->root->shape.sizes, j->root->shape.rank), none = NULL;
    int64_t first = sym_evaluate(offset, value_with_one_index, (void *)&none);
    return sym_likely(columns) >= least && sym_evaluate(offset, value_with_one_index, (void *)&column) - first >= least;
}

/* A tile kernel's stores for each row run apart from its epilogue, and neither sees the other's values. */
static bool crosses_epilogue(const Joiner *j, const Group *group, bool per_row)
{
    FOR_EACH (access, j->accesses) {
        const Placement *read = placement_of(j->p, access->node);
        if (group->form == FORM_TILE && read->group == group && read->per_row != per_row)
            return true;
    }
    return false;
}

/* Likewise a copy across the memory of what is made from many loads, whose vectors run along that. */
static bool transposes_sums(const Joiner *j, const Group *group, const Access *anchor)
{
    int least = j->p->rules->least_transposing_store, last = j->domain.rank - 1;
    bool copies = j->root->op == OP_COPY || (j->base && j->base->op == OP_UNDEFINED && !node_index_count(j->root));
    bool sums =
        group->has_folds || anchor->per_row || (group->form == FORM_POINTWISE && group->anchors.count > MANY_LOADS);
    return least && copies && sums && last > 0 && sym_likely(j->domain.sizes[last]) >= least &&
           value_stride(j->root->operands.items[j->base != NULL], last) >= least;
}

static bool join_at(const Joiner *j, Group *group, const Access *access, const Access *anchor)
{
    if (j->form == FORM_ROW && group->form == FORM_POINTWISE)
        return absorb_into_rows(j, group, access, anchor);
    Shape shape = access->node->shape;
    const Sym *inverse = invert_coordinates(j->p, j->domain, access->coordinates, shape);
    const Sym *place = evaluate_at(j->p->arena, inverse, j->domain.rank, shape, anchor->coordinates);
    if (j->form == FORM_ROW && (anchor->per_row || anchor->valid || !rows_agree(j, group, place)))
        return false;
    if (!reads_only_its_own_point(j, group, place, NULL) || lies_across_columns(j, group, place) ||
        transposes_sums(j, group, anchor))
        return false;
    add_member(j, group, place, anchor->per_row, anchor->valid);
    return true;
}

/* The joiner is computed only in the part of the group's domain that makes its slice. */
static bool join_as_slice(const Joiner *j, Group *group, const Access *access, const Access *anchor)
{
    Sym start = slice_start(j->domain, access->coordinates, access->node->shape);
    if (!start || anchor->valid || j->form != FORM_POINTWISE || placement_of(j->p, j->root)->fold)
        return false;
    int last = j->domain.rank - 1;
    Sym *place = COPY_ARRAY(j->p->arena, Sym, anchor->coordinates, j->domain.rank), along = place[last];
    place[last] = sym_subtract(along, start);
    if (!reads_only_its_own_point(j, group, place, NULL))
        return false;
    Sym valid = sym_and(sym_less_equal(start, along), sym_less(place[last], j->domain.sizes[last]));
    add_member(j, group, place, anchor->per_row, valid);
    return group->has_slices = true;
}

/* Whether a kernel or a call in the joiner's own scope makes the value after that group. */
static bool is_made_after(const Joiner *j, Value node, const Group *group)
{
    const Group *maker = placement_of(j->p, node->op == OP_RESULT ? node->operands.items[0] : node)->group;
    return maker && maker->scope == j->scope && maker->time > group->time;
}

static bool follows_group(const Joiner *j, const Group *group)
{
    FOR_EACH (access, j->accesses)
        if (is_made_after(j, access->node, group))
            return true;
    return j->base && is_made_after(j, j->base, group);
}

/* NULL when the root has joined; otherwise why it cannot. */
static const char *join(const Joiner *j, Group *group)
{
    const Placement *placement = placement_of(j->p, j->root);
    if (!j->p->fuse)
        return "fusion is off";
    if (group->time < j->scope->barrier)
        return "a control step lies between";
    if (j->form == FORM_TILE)
        return "a matmul reads each element many times";
    if (j->form == FORM_SORT || group->form == FORM_SORT)
        return "a sort works from memory to memory";
    if (j->form == FORM_SCAN || j->form == FORM_SCATTER || group->form == FORM_SCATTER)
        return "a scan or an overlapping scatter has its own order";
    if (j->form == FORM_ROW && group->form != FORM_ROW && group->form != FORM_POINTWISE)
        return "a reduction needs whole rows";
    if (placement->fold && (group->form != FORM_POINTWISE || group->has_slices))
        return "a window reads its neighbours";
    if (j->base && (producer_of(j, j->base) == group || placement_of(j->p, j->base)->uses > 1))
        return "an update in place waits for the old value's readers";
    if (group->cost + placement->cost > GROUP_COST || group->anchors.count + j->accesses.count > GROUP_ANCHORS)
        return "the kernel would be too large";
    bool must_move = follows_group(j, group);
    if (must_move && group->has_readers)
        return "another operand comes later";

    FOR_EACH (access, j->accesses) {
        for (int k = 0; (access->covers || access->node->op == OP_SPLIT) && k < group->anchors.count; k++) {
            Access anchor = group->anchors.items[k];
            if (anchor.node != access->node || !anchor.covers || crosses_epilogue(j, group, anchor.per_row) ||
                !(access->covers ? join_at : join_as_slice)(j, group, access, &anchor))
                continue;
            if (must_move)
                group->time = ++j->p->clock;
            return NULL;
        }
    }
    return "it reads other elements than the ones computed at the same point";
}

/* The latest producer before `time`. */
static Group *producer_before(const Joiner *j, int time)
{
    Group *latest = NULL;
    FOR_EACH (access, j->accesses) {
        Group *producer = producer_of(j, access->node);
        if (producer && producer->time < time && (!latest || producer->time > latest->time))
            latest = producer;
    }
    return latest;
}

/* A group of the same form that reads one of the same tensors saves a pass over it. */
static bool join_sibling(const Joiner *j)
{
    FOR_EACH (access, j->accesses) {
        Group *sibling = placement_of(j->p, access->node)->last_reader;
        if (access->covers && sibling && sibling->scope == j->scope && sibling->form == j->form &&
            !sibling->has_folds && !join(j, sibling))
            return true;
    }
    return false;
}

/* A gated layer's two matmuls share their tiles of `a` and one epilogue. */
static bool join_gate(const Joiner *j)
{
    Partition *p = j->p;
    Value root = j->root, partner = p->gate_partners[root->id];
    Group *group = partner ? producer_of(j, partner) : NULL;
    if (!p->fuse || !group || group->time < j->scope->barrier || follows_group(j, group) ||
        group->anchors.count + j->accesses.count > GROUP_ANCHORS)
        return false;
    Value b = root->operands.items[1], other = partner->operands.items[1];
    if (!shape_equal(b->shape, other->shape) || partner->matmul.batch_rank != root->matmul.batch_rank ||
        partner->dtype != root->dtype || b->dtype != other->dtype || !placement_of(p, b)->frozen ||
        !placement_of(p, other)->frozen || root->matmul.computes[0])
        return false;
    add_member(j, group, canonical_indices(p->arena, j->domain), false, NULL);
    return true;
}

static void find_chained(const Partition *p, Value x, ValueList *found)
{
    for (int k = 0; x->op != OP_MATMUL && k < x->operands.count; k++)
        if (placement_of(p, x->operands.items[k])->in_tile)
            find_chained(p, x->operands.items[k], found);
    if (x->op == OP_MATMUL)
        PUSH(p->arena, *found, x);
}

/* The chained matmuls beneath a root, where a second root could share them; some may come twice. */
static ValueList sharable_chained(const Partition *p, Value root)
{
    ValueList found = {0};
    Value a = root->op == OP_MATMUL ? root->operands.items[0] : NULL;
    if (a && placement_of(p, a)->in_tile && (a->op == OP_CAST ? a->operands.items[0] : a)->op != OP_SOFTMAX &&
        root->shape.sizes[root->shape.rank - 1]->range.maximum <= p->rules->most_paired_columns)
        find_chained(p, a, &found);
    return found;
}

/* A matmul that needs only the chained matmuls of an earlier one shares those, as the gradient of attention's values
 * does with that of its keys. A chained matmul's last reader is the group that offers it. */
static bool join_chain(const Joiner *j)
{
    Partition *p = j->p;
    ValueList chained = sharable_chained(p, j->root);
    Group *group = chained.count ? placement_of(p, chained.items[0])->last_reader : NULL;
    FOR_EACH (each, chained)
        group = placement_of(p, *each)->last_reader == group ? group : NULL;
    if (!p->fuse || !group || group->scope != j->scope || group->time < j->scope->barrier ||
        !shape_equal(group->domain, j->domain) || group->anchors.count + j->accesses.count > GROUP_ANCHORS)
        return false;
    int matmuls = 0;
    FOR_EACH (member, group->members)
        matmuls += (*member)->op == OP_MATMUL;
    bool must_move = follows_group(j, group), reads_group = false;
    FOR_EACH (access, j->accesses)
        reads_group |= placement_of(p, access->node)->group == group;
    if (matmuls == MOST_CHAINED || reads_group || (must_move && group->has_readers))
        return false;
    add_member(j, group, canonical_indices(p->arena, j->domain), false, NULL);
    group->time = must_move ? ++p->clock : group->time;
    return true;
}

static void place_root(Partition *p, Scope *scope, Value root)
{
    Joiner j = {p, root, root_domain(p, root), form_of(p, root), find_accesses(p, root)};
    j.base = root->op == OP_SCATTER ? root->operands.items[0] : NULL;
    j.scope = placement_of(p, root)->frozen ? p->prepare : scope;
    if (root->op == OP_LOG_SUM_EXP) {
        Group *attention = placement_of(p, root->operands.items[0])->group;
        add_member(&j, attention, canonical_indices(p->arena, j.domain), true, NULL);
        return;
    }

    const char *boundary = NULL;
    Group *candidate = producer_before(&j, p->clock + 1);
    for (int tries = 0; candidate && tries < CANDIDATES; tries++) {
        const char *reason = join(&j, candidate);
        if (!reason)
            return;
        boundary = boundary ? boundary : reason;
        candidate = producer_before(&j, candidate->time);
    }
    if (j.scope != p->prepare && (join_sibling(&j) || join_gate(&j) || join_chain(&j)))
        return;

    Group *group = new_group(p, j.scope);
    group->form = j.form;
    group->domain = j.domain;
    group->inner_rank = j.form == FORM_ROW ? root->reduction.rank : j.form == FORM_SCAN || j.form == FORM_SORT;
    group->boundary = boundary ? boundary : "its operands are in memory";
    ValueList chained = sharable_chained(p, root);
    FOR_EACH (each, chained)
        placement_of(p, *each)->last_reader = group;
    add_member(&j, group, canonical_indices(p->arena, j.domain), false, NULL);
}

static int compare_times(const void *first, const void *second)
{
    return (*(Group *const *)first)->time - (*(Group *const *)second)->time;
}

static void close_scope(Partition *p, Scope *scope)
{
    scope->end = ++p->clock;
    if (scope->groups.count)
        qsort(scope->groups.items, (size_t)scope->groups.count, sizeof(Group *), compare_times);
}

static void group_block(Partition *p, Scope *scope);

static void place_control(Partition *p, Scope *scope, Value node)
{
    Group *group = new_group(p, scope);
    group->control = node;
    placement_of(p, node)->group = group;
    FOR_EACH (operand, node->operands)
        if (placement_of(p, *operand)->group)
            placement_of(p, *operand)->group->has_readers = true;

    Block *blocks[2];
    for (int k = 0, count = node_blocks(node, blocks); k < count; k++) {
        Scope *inner = group->regions[k] = NEW(p->arena, Scope);
        *inner = (Scope){.parent = scope, .owner = group, .block = blocks[k], .depth = scope->depth + 1};
        if (node->op == OP_LOOP && blocks[k] == node->loop.body)
            FOR_EACH (carried, node->loop.carried)
                placement_of(p, *carried)->scope = inner;
        group_block(p, inner);
    }
    group->end = ++p->clock;
    if (node_is_barrier(node))
        scope->barrier = group->end;
}

static void place_result(Partition *p, Value result)
{
    Group *region = placement_of(p, result->operands.items[0])->group;
    placement_of(p, result)->scope = region->scope;
    PUSH(p->arena, region->members, result);
}

static void group_block(Partition *p, Scope *scope)
{
    FOR_EACH (node, scope->block->nodes) {
        if (value_class(*node) == CLASS_CONTROL)
            place_control(p, scope, *node);
        else if (placement_of(p, *node)->is_root)
            place_root(p, scope, *node);
        else if ((*node)->op == OP_RESULT)
            place_result(p, *node);
    }
    close_scope(p, scope);
}

bool pass_partition(Unit *unit)
{
    Partition *p = unit->partition;
    p->gate_partners = find_gate_partners(p->graph);
    p->prepare = NEW(p->arena, Scope);
    p->run = NEW(p->arena, Scope);
    p->run->block = p->graph->body;
    FOR_EACH (input, p->graph->inputs)
        placement_of(p, input->value)->scope = p->run;
    FOR_EACH (weight, p->graph->weights)
        placement_of(p, weight->value)->scope = p->run;
    group_block(p, p->run);
    close_scope(p, p->prepare);
    return true;
}
