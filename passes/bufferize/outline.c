/* Turns a group into a kernel, by evaluating its stored members at a symbolic point. Views dissolve into the
 * offsets of loads, and pads into their masks. */
#include "passes/bufferize/bufferize.h"

typedef struct {
    Partition *p;
    Arena *arena, *body, *scratch; /* the kernel's, its expressions', and what ends with the outlining */
    Group *group;
    Kernel *kernel;
    const Sym *point; /* the kernel's axes, in the order of the group's domain */
    Sym always;
    const Sym *row_point; /* where the matmuls read their first operand */
    Map evaluated, interned, origins;
} Outliner;

static Expression *intern(Outliner *o, Expression wanted)
{
    enum { FIELDS = 10 };
    uintptr_t key[FIELDS + MAXIMUM_ELEMENT_ARGUMENTS] = {wanted.kind,
                                                         wanted.dtype,
                                                         wanted.op,
                                                         (uintptr_t)wanted.applied,
                                                         (uintptr_t)wanted.constant.integer,
                                                         (uintptr_t)wanted.pointer,
                                                         (uintptr_t)wanted.index,
                                                         (uintptr_t)wanted.valid,
                                                         (uintptr_t)wanted.axes.items,
                                                         (uintptr_t)wanted.message};
    for (int k = 0; k < wanted.count; k++)
        key[FIELDS + k] = (uintptr_t)wanted.operands[k];
    void **slot = map_slot(o->scratch, &o->interned, key, (size_t)(FIELDS + wanted.count) * sizeof *key);
    if (!*slot) {
        wanted.id = o->kernel->expressions.count;
        wanted.operands = COPY_ARRAY(o->body, Expression *, wanted.operands, wanted.count);
        *slot = COPY_ARRAY(o->body, Expression, &wanted, 1);
        PUSH(o->body, o->kernel->expressions, *slot);
    }
    return *slot;
}

static Pointer *pointer_to(Outliner *o, Value node)
{
    Buffer *buffer = storage_buffer(o->p, placement_of(o->p, node)->storage);
    FOR_EACH (pointer, o->kernel->pointers)
        if ((*pointer)->buffer == buffer)
            return *pointer;
    Pointer *pointer = NEW(o->arena, Pointer);
    *pointer = (Pointer){buffer, sym_constant(o->p->table, 0)};
    PUSH(o->arena, o->kernel->pointers, pointer);
    return pointer;
}

static Sym offset_in(Outliner *o, Value node, const Sym *at)
{
    const int *order = placement_of(o->p, node)->pinned ? NULL : node->order;
    Sym offset = sym_constant(o->p->table, 0), stride = o->always;
    for (int place = node->shape.rank - 1; place >= 0; place--) {
        int d = order ? order[place] : place;
        offset = sym_add(offset, sym_multiply(at[d], stride));
        stride = sym_multiply(stride, node->shape.sizes[d]);
    }
    return offset;
}

static Expression *load(Outliner *o, Value node, const Sym *at, Sym valid)
{
    Pointer *pointer = pointer_to(o, node);
    pointer->read = true;
    return intern(o, (Expression){EXPRESSION_LOAD, .dtype = node->dtype, .pointer = pointer,
                                  .index = offset_in(o, node, at), .valid = valid});
}

static Sym message_number(Partition *p, const char *message)
{
    void **slot = map_slot_string(p->arena, &p->messages, message);
    if (!*slot) {
        PUSH(p->program->arena, p->program->messages, message);
        *slot = (void *)sym_constant(p->table, p->program->messages.count);
    }
    return *slot;
}

static SymList axes_among(Outliner *o, const Sym *indices, int count)
{
    SymList axes = {0};
    for (int k = 0; k < count; k++)
        if (!sym_is_constant(indices[k]))
            PUSH(o->arena, axes, indices[k]);
    return axes;
}

static Expression *evaluate(Outliner *o, Value node, const Sym *at, Sym valid);

static Sym look_up(Outliner *o, Value index, const Sym *at, Sym valid, Sym extent)
{
    Expression *value = evaluate(o, index, at, valid);
    FOR_EACH (lookup, o->kernel->lookups)
        if (lookup->value == value && sym_extent(lookup->variable) == extent)
            return lookup->variable;
    Sym variable = sym_fresh_index(extent);
    PUSH(o->body, o->kernel->lookups, (Lookup){variable, value});
    return variable;
}

/* The map of a gather or scatter at a point, with the node's indices as lookups, whose variables go to `data`. */
static const Sym *looked_up_coordinates(Outliner *o, Value node, Shape domain, const Sym *at, Sym valid, Sym *data)
{
    const IndexMap *map = node_map(node);
    int count = node_index_count(node), first = node->operands.count - count;
    for (int k = 0; k < count; k++)
        data[k] = look_up(o, node->operands.items[first + k], at, valid, map->data_extents[k]);
    return map_at(o->scratch, map, node->operands.items[0]->shape.rank, domain, at, data, count).coordinates;
}

static Expression *select_of(Outliner *o, Expression *condition, Expression *when_true, Expression *when_false)
{
    return intern(o, (Expression){EXPRESSION_OPERATION, .dtype = when_true->dtype, .op = OP_SELECT, .count = 3,
                                  .operands = (Expression *[]){condition, when_true, when_false}});
}

static bool is_looked_up(const Kernel *kernel, Sym variable)
{
    for (int k = kernel->expressions.count - 1; k >= 0; k--)
        if (kernel->expressions.items[k]->index && sym_depends_on(kernel->expressions.items[k]->index, variable))
            return true;
    return false;
}

static Expression *evaluate_gather(Outliner *o, Value node, const Sym *at, Sym valid)
{
    Sym data[MAXIMUM_RANK], inside = valid;
    const Sym *coordinates = looked_up_coordinates(o, node, node->shape, at, valid, data);
    /* No index into an empty dimension passes its check, and none can be clamped. */
    for (int k = 0; k < node_index_count(node); k++)
        inside = sym_and(inside, sym_less_equal(o->always, node->map.data_extents[k]));
    Expression *value = evaluate(o, node->operands.items[0], coordinates, inside);
    /* An index into a constant or a broadcast changes nothing, but it must be computed for the sake of its check. */
    for (int k = 0; k < node_index_count(node); k++) {
        if (is_looked_up(o->kernel, data[k]))
            continue;
        Expression *index = evaluate(o, node->operands.items[1 + k], at, valid);
        Expression same = {EXPRESSION_OPERATION, .dtype = DTYPE_BOOL, .op = OP_EQUAL, .count = 2,
                           .operands = (Expression *[]){index, index}};
        value = select_of(o, intern(o, same), value, value);
    }
    return value;
}

static bool is_zero_unless(const Expression *value, Sym valid)
{
    if (value->kind == EXPRESSION_OPERATION && value->op == OP_CAST)
        value = value->operands[0];
    return value->kind == EXPRESSION_LOAD && (value->valid == valid || sym_and(value->valid, valid) == value->valid);
}

static Expression *evaluate_pad(Outliner *o, Value node, const Sym *at, Sym valid)
{
    Value source = node->operands.items[0], fill = node->operands.items[1];
    IndexMap map = map_at(o->scratch, &node->map, source->shape.rank, node->shape, at, NULL, 0);
    if (sym_is(map.valid, 0) && fill->op != OP_CONSTANT)
        return evaluate(o, fill, at, valid);
    Sym inside = sym_and(valid, map.valid);
    Expression *value = evaluate(o, source, map.coordinates, inside);
    if (sym_is(map.valid, 1) || (value_is_zero(fill) && is_zero_unless(value, inside)))
        return value;
    Expression *other = evaluate(o, fill, at, valid);
    Expression *condition = intern(o, (Expression){EXPRESSION_INDEX, .dtype = DTYPE_BOOL, .index = map.valid});
    return select_of(o, condition, value, other);
}

static Expression *evaluate_elementwise(Outliner *o, Value node, const Sym *at, Sym valid)
{
    Expression *operands[MAXIMUM_ELEMENT_ARGUMENTS] = {0};
    Expression result = {node->op == OP_SOFTMAX ? EXPRESSION_SOFTMAX : EXPRESSION_OPERATION, .dtype = node->dtype,
                         .op = node->op, .count = node->operands.count, .operands = operands};
    for (int k = 0; k < result.count; k++)
        result.operands[k] = evaluate(o, node->operands.items[k], at, valid);
    if (node->op == OP_COPY || node->op == OP_PACK || node->op == OP_SPLIT)
        return result.operands[0];
    if (node->op == OP_APPLY) {
        result.applied = node->applied;
        result.valid = valid;
    }
    if (node->op == OP_CHECK) {
        result.kind = EXPRESSION_CHECK;
        result.valid = valid;
        result.message = message_number(o->p, node->check.message);
    }
    return intern(o, result);
}

static Expression *evaluate_reduction(Outliner *o, Value node, const Sym *at)
{
    Value operand = node->operands.items[0];
    Expression result = {node->op == OP_SCAN ? EXPRESSION_SCAN : EXPRESSION_REDUCE, .dtype = node->dtype,
                         .op = node->reduction.combine, .count = 1, .operands = (Expression *[]){NULL}};
    if (placement_of(o->p, node)->fold) {
        at = extend_point(o->scratch, at, node->shape.rank, operand->shape);
        result.kind = EXPRESSION_FOLD;
        result.axes = axes_among(o, at + node->shape.rank, node->reduction.rank);
    }
    result.operands[0] = evaluate(o, operand, at, o->always);
    Value terms = operand->op == OP_VIEW ? operand->operands.items[0] : operand;
    result.fused = node->op == OP_REDUCE && result.op == OP_ADD && dtype_is_float(node->dtype) &&
                   result.operands[0]->kind == EXPRESSION_OPERATION && result.operands[0]->op == OP_MULTIPLY &&
                   terms->op == OP_MULTIPLY && terms->origin == node->origin;
    return intern(o, result);
}

static Expression *evaluate_sort(Outliner *o, Value node, const Sym *at)
{
    Expression *loads[2] = {0};
    for (int k = 0; k < node->operands.count && k < COUNT_OF(loads); k++)
        loads[k] = load(o, node->operands.items[k], at, o->always);
    Expression sort = {EXPRESSION_SORT, .dtype = node->dtype, .count = node->operands.count, .operands = loads};
    return intern(o, sort);
}

/* A kernel's matmuls share their K, except that a chained one has its own. */
static Expression *evaluate_matmul(Outliner *o, Value node, const Sym *at)
{
    Kernel *kernel = o->kernel;
    Value *operands = node->operands.items;
    int n = node->shape.rank - 1;
    bool is_first = node->matmul.chained || !o->row_point;
    const Sym *row_point = is_first ? extend_point(o->scratch, at, n, operands[0]->shape) : o->row_point;
    SymList k = is_first ? axes_among(o, row_point + n, node->matmul.k_rank) : kernel->inner;
    if (!node->matmul.chained) {
        o->row_point = row_point;
        kernel->inner = k;
        kernel->batch_rank = node->matmul.batch_rank;
    }
    kernel->keeps_f32 |= node->matmul.keeps_f32;
    const Sym *points[] = {row_point, column_point(o->scratch, node, at, row_point)};
    Expression *values[MAXIMUM_ELEMENT_ARGUMENTS];
    for (int e = 0; e < node->operands.count; e++)
        values[e] = evaluate(o, operands[e], points[e % 2], o->always);
    int count = kernel->expressions.count;
    Expression *result = intern(o, (Expression){EXPRESSION_MATMUL, .dtype = node->dtype, .op = OP_ADD,
                                                .count = node->operands.count, .operands = values, .axes = k});
    if (result->id == count)
        PUSH(o->arena, kernel->matmuls,
             (Matmul){result, at[n], .is_recomputed = node->matmul.recomputed, .depth = node->matmul.depth});
    return result;
}

static Expression *evaluate_log_sum_exp(Outliner *o, Value node)
{
    Expression *a = evaluate(o, node->operands.items[0], NULL, o->always)->operands[0];
    Expression *softmax = a->kind == EXPRESSION_SOFTMAX ? a : a->operands[0];
    return intern(o, (Expression){EXPRESSION_LOG_SUM_EXP, .dtype = node->dtype, .count = 1, .operands = &softmax});
}

/* A shared value that is inlined, such as a constant or a mask, would name another layer's op. */
static void note_origin(Outliner *o, Value node)
{
    bool is_member = placement_of(o->p, node)->group == o->group;
    if (node->is_shared && !is_member)
        return;
    bool gives_form = node->op == OP_MATMUL || node->op == OP_SCAN || node->op == OP_SORT || node->op == OP_SCATTER ||
                      (node->op == OP_REDUCE && !placement_of(o->p, node)->fold);
    if (gives_form && !o->kernel->main_origin)
        o->kernel->main_origin = node->origin;
    void **seen = node->origin ? map_slot(o->scratch, &o->origins, &node->origin, sizeof(SourceNode *)) : NULL;
    if (seen && !*seen) {
        *seen = node;
        PUSH(o->arena, o->kernel->origins, node->origin);
    }
}

static Expression *compute(Outliner *o, Value node, const Sym *at, Sym valid)
{
    Arena *arena = o->scratch;
    switch (node->op) {
    case OP_UNDEFINED: return intern(o, (Expression){EXPRESSION_CONSTANT, .dtype = node->dtype});
    case OP_CONSTANT:
        return intern(o, (Expression){EXPRESSION_CONSTANT, .dtype = node->dtype, .constant = node->constant});
    case OP_INDEX:
        return intern(o, (Expression){EXPRESSION_INDEX, .dtype = node->dtype,
                                      .index = *evaluate_at(arena, &node->expression, 1, node->shape, at)});
    case OP_VIEW: {
        Value source = node->operands.items[0];
        return evaluate(o, source, evaluate_at(arena, node->map.coordinates, source->shape.rank, node->shape, at),
                        valid);
    }
    case OP_PAD: return evaluate_pad(o, node, at, valid);
    case OP_GATHER: return evaluate_gather(o, node, at, valid);
    case OP_REDUCE:
    case OP_SCAN: return evaluate_reduction(o, node, at);
    case OP_SORT: return evaluate_sort(o, node, at);
    case OP_MATMUL: return evaluate_matmul(o, node, at);
    case OP_LOG_SUM_EXP: return evaluate_log_sum_exp(o, node);
    default: return evaluate_elementwise(o, node, at, valid);
    }
}

static const Sym *member_point(Outliner *o, Value member)
{
    return evaluate_at(o->scratch, placement_of(o->p, member)->place, root_domain(o->p, member).rank, o->group->domain,
                       o->point);
}

static Sym member_valid(Outliner *o, Value member)
{
    Sym valid = placement_of(o->p, member)->valid;
    return valid ? *evaluate_at(o->scratch, &valid, 1, o->group->domain, o->point) : o->always;
}

static Expression *evaluate(Outliner *o, Value node, const Sym *at, Sym valid)
{
    /* Grouping has proved that a member is only read at its own place. */
    bool is_member = placement_of(o->p, node)->group == o->group;
    if (!is_member && is_source(o->p, node))
        return load(o, node, at, valid);

    const void *key[MAXIMUM_RANK + 2] = {node, is_member ? NULL : valid};
    int rank = is_member ? 0 : node->shape.rank;
    for (int d = 0; d < rank; d++)
        key[2 + d] = at[d];
    void **slot = map_slot(o->scratch, &o->evaluated, key, (size_t)(2 + rank) * sizeof *key);
    if (!*slot) {
        *slot =
            is_member ? compute(o, node, member_point(o, node), member_valid(o, node)) : compute(o, node, at, valid);
        note_origin(o, node);
    }
    return *slot;
}

/* An axis that is itself a coordinate of a scatter's target keeps its points apart, so it can run in parallel. */
static void separate_ordered_axes(Outliner *o, const Sym *coordinates, int rank)
{
    Kernel *kernel = o->kernel;
    SymList axes = kernel->outer;
    kernel->outer = (SymList){0};
    FOR_EACH (axis, axes) {
        bool apart = false;
        for (int d = 0; d < rank; d++)
            apart |= !sym_subtract(coordinates[d], *axis)->indices;
        if (apart)
            PUSH(o->arena, kernel->outer, *axis);
        else
            PUSH(o->arena, kernel->inner, *axis);
    }
}

static void fill_scatter_store(Outliner *o, Value node, Store *store)
{
    const Sym *at = member_point(o, node);
    Sym data[MAXIMUM_RANK], valid = member_valid(o, node);
    store->value = evaluate(o, node->operands.items[1], at, valid);
    const Sym *coordinates = looked_up_coordinates(o, node, root_domain(o->p, node), at, valid, data);
    store->index = offset_in(o, node, coordinates);
    store->combine = node->scatter.combine;
    store->pointer->read |= store->combine != OP_NONE;
    if (o->kernel->form == FORM_SCATTER)
        separate_ordered_axes(o, coordinates, node->shape.rank);
    note_origin(o, node);
}

static void add_store(Outliner *o, Value node)
{
    const Placement *placement = placement_of(o->p, node);
    Store store = {.per_row = placement->per_row, .valid = placement->valid ? member_valid(o, node) : NULL};
    if (node->op != OP_SCATTER)
        store.value = evaluate(o, node, NULL, o->always);
    store.pointer = pointer_to(o, node);
    store.pointer->written = true;
    if (node->op == OP_SCATTER)
        fill_scatter_store(o, node, &store);
    else
        store.index = offset_in(o, node, member_point(o, node));
    PUSH(o->body, o->kernel->stores, store);
}

Kernel *outline_group(Partition *p, Group *group)
{
    Arena *arena = p->program->arena, *scratch = arena_create();
    Kernel *kernel = NEW(arena, Kernel);
    kernel->form = group->form;
    kernel->boundary = group->boundary;
    sym_restart_indices(p->table, 0);
    Outliner o = {p,
                  arena,
                  *p->program->bodies,
                  scratch,
                  group,
                  kernel,
                  extend_point(scratch, NULL, 0, group->domain),
                  sym_constant(p->table, 1)};
    int outer_rank = group->domain.rank - group->inner_rank;
    kernel->inner = axes_among(&o, o.point + outer_rank, group->inner_rank);
    for (int d = 0; d < outer_rank; d++)
        if (group->form == FORM_TILE || !sym_is_constant(o.point[d]))
            PUSH(arena, kernel->outer, o.point[d]);
    if (group->form == FORM_TILE && placement_of(p, group->members.items[0]->operands.items[0])->in_tile)
        evaluate(&o, group->members.items[0], NULL, o.always); /* it has all the chained matmuls, which come first */
    FOR_EACH (member, group->members)
        if (placement_of(p, *member)->storage)
            add_store(&o, *member);
    kernel->index_count = sym_restart_indices(p->table, 0);
    arena_destroy(scratch);
    return kernel;
}
