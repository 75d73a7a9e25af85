/* Points: where the axes stand, and which lanes count. */
#include "codegen/lower/state.h"

Point *point_create(Lowering *lowering)
{
    Point *point = NEW(lowering->arena, Point);
    *point = (Point){lowering, .parent_lane = -1, .lanes = 1, .unrolled = 1};
    return point;
}

static Sym at_lane(const Point *point, Sym value, int lane)
{
    if (lane < 0 || !point->lane)
        return value;
    Sym constant = sym_constant(value->table, lane);
    return sym_substitute(value, &point->lane, &constant, 1);
}

/* `lane` is -1 for all of them. */
static Point *derive(Point *parent, int lane)
{
    Arena *arena = parent->lowering->arena;
    Point *point = point_create(parent->lowering);
    point->parent = parent;
    point->parent_lane = lane;
    point->unrolled = parent->unrolled;
    if (lane < 0) {
        point->lanes = parent->lanes;
        point->lane = parent->lane;
    }
    FOR_EACH (axis, parent->axes)
        PUSH(arena, point->axes, *axis);
    FOR_EACH (position, parent->positions)
        PUSH(arena, point->positions, at_lane(parent, *position, lane));
    FOR_EACH (condition, parent->conditions)
        split_conjunction(arena, at_lane(parent, *condition, lane), &point->conditions);
    return point;
}

Point *point_child(Point *parent)
{
    return derive(parent, -1);
}

Point *point_at_lane(Point *parent, int lane)
{
    REQUIRE(lane >= 0 && lane < parent->lanes);
    return derive(parent, lane);
}

Sym point_add_lanes(Point *point, int count)
{
    REQUIRE(count >= 1 && count <= KIR_MAXIMUM_LANES && !point->lane);
    Sym lane = sym_fresh_index(sym_constant(point->lowering->table, count));
    point->lanes = count;
    point->lane = count > 1 ? lane : NULL;
    return lane;
}

int point_lanes(const Point *point)
{
    return point->lanes;
}

void point_bind(Point *point, Sym axis, Sym position)
{
    Arena *arena = point->lowering->arena;
    if (sym_is_constant(axis))
        return;
    point->substituted = (Map){0};
    for (int i = 0; i < point->axes.count; i++) {
        if (point->axes.items[i] == axis) {
            if (point->positions.items[i] != position)
                PUSH(arena, point->rebound, axis);
            point->positions.items[i] = position;
            return;
        }
    }
    PUSH(arena, point->axes, axis);
    PUSH(arena, point->positions, position);
}

void point_bind_flat(Point *point, const Sym *axes, int count, Sym position)
{
    /* The first axis takes no remainder: a position beyond the end is masked anyway. */
    for (int i = count - 1; i > 0; i--) {
        Sym remainder;
        sym_divmod(position, sym_extent(axes[i]), &position, &remainder);
        point_bind(point, axes[i], remainder);
    }
    if (count)
        point_bind(point, axes[0], position);
}

Sym point_substitute(Point *point, Sym value)
{
    if (!value->indices || !point->axes.count)
        return value;
    void **slot = map_slot(point->lowering->arena, &point->substituted, &value->id, sizeof value->id);
    if (!*slot)
        *slot = (void *)sym_substitute(value, point->axes.items, point->positions.items, point->axes.count);
    return *slot;
}

KirValue point_sym(Point *point, Sym value)
{
    return evaluate_sym(point, point_substitute(point, value), point->lowering->index_dtype);
}

KirValue point_condition(Point *point, Sym condition)
{
    return evaluate_condition(point, point_substitute(point, condition));
}

const Expression *lookup_value(const Kernel *kernel, Sym variable)
{
    FOR_EACH (lookup, kernel->lookups)
        if (lookup->variable == variable)
            return lookup->value;
    return NULL;
}

static bool has_varying_lookup(Point *point, Sym value)
{
    FOR_EACH (lookup, point->lowering->kernel->lookups)
        if (sym_depends_on(value, lookup->variable) && lower_value(point, lookup->value)->lanes > 1)
            return true;
    return false;
}

bool sym_varies(Point *point, Sym value)
{
    return point->lane && value->indices && (sym_depends_on(value, point->lane) || has_varying_lookup(point, value));
}

bool split_lanes(Point *point, Sym value, Sym *first, int64_t *stride)
{
    *first = value;
    *stride = 0;
    if (!sym_varies(point, value))
        return true;
    Sym step;
    if (has_varying_lookup(point, value) || !sym_split_linear(value, point->lane, &step, first) ||
        !sym_is_constant(step))
        return false;
    *stride = step->value;
    return true;
}

static void add_conditions(Arena *arena, Sym condition, SymList *conditions)
{
    SymList parts = {0};
    split_conjunction(arena, condition, &parts);
    FOR_EACH (part, parts)
        if (!sym_proves(*part))
            PUSH(arena, *conditions, *part);
}

void point_require(Point *point, Sym condition)
{
    add_conditions(point->lowering->arena, point_substitute(point, condition), &point->conditions);
}

KirValue both_masks(KirValue a, KirValue b)
{
    return a && b ? kir_and(a, b) : a ? a : b;
}

/* For a bound on the lanes, first + stride * lane >= 0: the condition that some lane meets it, or else NULL.
 * `uniform` tells whether every lane then does, as when an aligned vector is tested against an aligned end. */
static Sym some_lane_meets(Point *point, Sym condition, bool *uniform)
{
    Sym first;
    int64_t stride;
    *uniform = false;
    if (condition->kind != SYM_NONNEGATIVE || !split_lanes(point, condition->operands[0], &first, &stride))
        return NULL;
    if (stride == 1 || stride == -1)
        *uniform = lower_proves_multiple(point->lowering, sym_add_int(first, stride < 0), point->lanes);
    Sym some = at_lane(point, condition, stride > 0 ? point->lanes - 1 : 0);
    return sym_proves(some) ? sym_constant(condition->table, 1) : some;
}

LaneMask lane_mask(Point *point, Sym valid)
{
    Arena *arena = point->lowering->arena;
    SymList conditions = {0};
    FOR_EACH (condition, point->conditions)
        PUSH(arena, conditions, *condition);
    if (valid)
        add_conditions(arena, valid, &conditions);

    LaneMask mask = {0};
    KirValue some_lane = NULL;
    FOR_EACH (condition, conditions) {
        bool uniform = !sym_varies(point, *condition);
        Sym some = uniform ? *condition : some_lane_meets(point, *condition, &uniform);
        if (uniform) {
            mask.scalar = both_masks(mask.scalar, evaluate_condition(point, some));
            continue;
        }
        bool alone = !mask.vector;
        mask.vector = both_masks(mask.vector, kir_splat(evaluate_condition(point, *condition), point->lanes));
        some_lane = alone && some ? evaluate_condition(point, some) : kir_reduce(OP_OR, mask.vector);
    }
    mask.any = both_masks(mask.scalar, some_lane);
    return mask;
}

KirValue point_mask(Point *point)
{
    LaneMask mask = lane_mask(point, NULL);
    return both_masks(mask.scalar, mask.vector);
}
