/* Evaluates a kernel's expressions at a point, and runs its stores. */
#include "codegen/lower/state.h"
#include "runtime/plan.h"

/* How many copies of an expression the folds around it may make. */
enum { UNROLL_LIMIT = 27 };

typedef struct {
    KirValue value;
    /* Where it was evaluated. A value may outlive that scope, but the checks made on the way there do not. */
    const KirScope *scope;
} Remembered;

static void remember(Point *point, const Expression *expression, KirValue value, const KirScope *scope)
{
    Arena *arena = point->lowering->arena;
    Remembered *remembered = NEW(arena, Remembered);
    *remembered = (Remembered){value, scope};
    intptr_t key = (intptr_t)expression;
    *map_slot(arena, &point->values, &key, sizeof key) = remembered;
}

static KirValue recall(const Point *point, const Expression *expression)
{
    intptr_t key = (intptr_t)expression;
    const Remembered *remembered = map_find(&point->values, &key, sizeof key);
    if (remembered && !remembered->scope->closed)
        return remembered->value;
    if (!point->parent)
        return NULL;
    FOR_EACH (axis, point->rebound)
        if (expression_depends_on(expression, *axis))
            return NULL;
    KirValue value = recall(point->parent, expression);
    return value && point->parent_lane >= 0 ? kir_extract(value, point->parent_lane) : value;
}

void point_define(Point *point, const Expression *expression, KirValue value)
{
    REQUIRE(value->dtype == expression->dtype && (value->lanes == 1 || value->lanes == point->lanes));
    remember(point, expression, value, value->scope);
}

static KirValue lower_index_value(Point *point, const Expression *expression)
{
    Sym value = point_substitute(point, expression->index);
    if (expression->dtype == DTYPE_BOOL)
        return evaluate_condition(point, value);
    /* A value, unlike an address, is not bounded by the buffers' sizes. */
    DType dtype = range_fits_32_bits(value) ? index_dtype_for(point, value, sym_varies(point, value) ? point->lanes : 1)
                                            : DTYPE_I64;
    return kir_cast(evaluate_sym(point, value, dtype), expression->dtype);
}

static void lower_check(Point *point, const Expression *check, KirValue ok)
{
    Lowering *lowering = point->lowering;
    LaneMask mask = lane_mask(point, check->valid ? point_substitute(point, check->valid) : NULL);
    KirValue fails = kir_not(ok);
    if (fails->lanes > 1)
        fails = both_masks(mask.scalar, kir_reduce(OP_OR, both_masks(mask.vector, fails)));
    else
        fails = both_masks(mask.any, fails);
    Sym word = check->message, harmless = lowering->kernel->fails_before_writing;
    if (harmless)
        word = sym_add(word, sym_multiply_int(harmless, PLAN_FAILED_BEFORE_WRITING));
    KirValue message = kir_cast(lower_argument(lowering, word), DTYPE_I32);
    if (!lowering_rules(lowering)->shares_error_word) {
        kir_store(lower_error_word(lowering), message, 0, fails);
        return;
    }
    /* Threads may fail different checks; the maximum makes the report the same on every run. */
    kir_if(fails);
    kir_atomic(OP_MAXIMUM, lower_error_word(lowering), message);
    kir_end(lowering->function);
}

/* How many of a fold's axes are loops: the ones after them are short enough to unroll. */
static int count_loop_axes(const Point *point, SymList axes)
{
    int64_t copies = point->unrolled;
    int loops = axes.count;
    for (; loops > 0; loops--) {
        Sym extent = sym_extent(axes.items[loops - 1]);
        if (!sym_is_constant(extent) || extent->value > UNROLL_LIMIT || copies * extent->value > UNROLL_LIMIT)
            break;
        copies *= extent->value;
    }
    return loops;
}

KirValue lower_accumulate(Point *point, const Expression *reduction, KirValue total)
{
    const Expression *term = reduction->operands[0];
    if (!reduction->fused)
        return kir_binary(reduction->op, total, kir_cast(lower_value(point, term), total->dtype));
    KirValue left = lower_value(point, term->operands[0]);
    return kir_multiply_add(left, lower_value(point, term->operands[1]), total);
}

KirValue lower_weight_exponent(Lowering *lowering)
{
    enum { FRACTION_BITS = 23, BIAS = 127 };
    Sym keys = sym_maximum(axes_size(lowering->table, lowering->kernel->inner), sym_constant(lowering->table, 1));
    KirValue bits = kir_bitcast(kir_cast(lower_sym(lowering, keys), DTYPE_F32), DTYPE_I32);
    KirValue biased = kir_binary_int(OP_SHIFT_RIGHT, bits, FRACTION_BITS);
    return kir_cast(kir_subtract(kir_integer(lowering->function, DTYPE_I32, BIAS - 1), biased), DTYPE_F32);
}

static KirValue fold_unrolled(Point *point, const Expression *fold, int axis, KirValue total)
{
    if (axis == fold->axes.count)
        return lower_accumulate(point, fold, total);
    int extent = (int)sym_extent(fold->axes.items[axis])->value;
    for (int i = 0; i < extent; i++) {
        Point *child = point_child(point);
        child->unrolled *= extent;
        point_bind(child, fold->axes.items[axis], sym_constant(point->lowering->table, i));
        total = fold_unrolled(child, fold, axis + 1, total);
    }
    return total;
}

static KirValue lower_fold(Point *point, const Expression *fold)
{
    Lowering *lowering = point->lowering;
    DType dtype = dtype_widened(fold->dtype);
    KirValue identity = kir_constant(lowering->function, dtype, op_identity(fold->op, dtype));
    int loops = count_loop_axes(point, fold->axes), lanes = 1;
    if (!loops)
        return kir_cast(fold_unrolled(point, fold, 0, identity), fold->dtype);

    FOR_EACH (variable, fold->variables)
        if (sym_varies(point, point_substitute(point, *variable)))
            lanes = point->lanes;
    KirVariable total = kir_variable(kir_splat(identity, lanes));
    Point *inner = point_child(point);
    for (int i = 0; i < loops; i++) {
        Sym axis = fold->axes.items[i];
        point_bind(inner, axis, lower_for(lowering, point_substitute(inner, sym_extent(axis))));
    }
    KirValue next = fold_unrolled(inner, fold, loops, kir_get(total));
    /* A schedule may have defined as a vector what is the same in all lanes. */
    kir_set(total, lanes == 1 ? kir_extract(next, 0) : next);
    for (int i = 0; i < loops; i++)
        kir_end(lowering->function);
    return kir_cast(kir_get(total), fold->dtype);
}

static KirValue lower_operation(const Expression *expression, const KirValue *operands)
{
    if (expression->op == OP_CAST)
        return kir_cast(operands[0], expression->dtype);
    if (expression->op != OP_BITCAST)
        return kir_apply(expression->op, operands);
    bool has_bool = expression->dtype == DTYPE_BOOL || operands[0]->dtype == DTYPE_BOOL;
    return has_bool ? kir_cast(operands[0], expression->dtype) : kir_bitcast(operands[0], expression->dtype);
}

static KirValue lower_with_operands(Point *point, const Expression *expression, const KirValue *operands)
{
    switch (expression->kind) {
    case EXPRESSION_CONSTANT: return kir_constant(point->lowering->function, expression->dtype, expression->constant);
    case EXPRESSION_INDEX: return lower_index_value(point, expression);
    case EXPRESSION_LOAD: return lower_read(point, expression->pointer, expression->index, expression->valid);
    case EXPRESSION_OPERATION:
        return expression->applied ? lower_applied(point, expression, operands) : lower_operation(expression, operands);
    case EXPRESSION_CHECK: lower_check(point, expression, operands[1]); return operands[0];
    case EXPRESSION_FOLD: return lower_fold(point, expression);
    default: internal_fault("lowering: the schedule has not defined expression %d here", expression->id);
    }
}

static bool takes_operands_at_its_point(const Expression *expression)
{
    return expression->kind == EXPRESSION_OPERATION || expression->kind == EXPRESSION_CHECK;
}

/* A fused chain may be thousands of ops long, so this keeps its own stack. */
KirValue lower_value(Point *point, const Expression *expression)
{
    Lowering *lowering = point->lowering;
    KirValue value = recall(point, expression);
    if (value)
        return value;
    LIST(const Expression *) pending = {0};
    PUSH(lowering->arena, pending, expression);
    while (pending.count) {
        const Expression *next = LAST(pending), *missing = NULL;
        KirValue operands[MAXIMUM_ELEMENT_ARGUMENTS] = {0};
        REQUIRE(next->count <= COUNT_OF(operands));
        for (int i = 0; takes_operands_at_its_point(next) && i < next->count && !missing; i++) {
            operands[i] = recall(point, next->operands[i]);
            missing = operands[i] ? NULL : next->operands[i];
        }
        if (missing) {
            PUSH(lowering->arena, pending, missing);
            continue;
        }
        value = lower_with_operands(point, next, operands);
        remember(point, next, value, lowering->function->current);
        pending.count--;
    }
    return value;
}

static bool binds_all(const Point *point, SymList axes)
{
    FOR_EACH (axis, axes) {
        bool bound = sym_is_constant(*axis);
        FOR_EACH (known, point->axes)
            bound |= *known == *axis;
        if (!bound)
            return false;
    }
    return true;
}

/* Whether the expression needs a value that only the schedule can give; `waiting` has the answer for lower ids. */
static bool waits_for_schedule(const Kernel *kernel, const Expression *expression, const bool *waiting)
{
    bool waits = expression->kind == EXPRESSION_REDUCE || expression->kind == EXPRESSION_SCAN ||
                 expression->kind == EXPRESSION_MATMUL || expression->kind == EXPRESSION_SOFTMAX ||
                 expression->kind == EXPRESSION_LOG_SUM_EXP;
    for (int i = 0; i < expression->count; i++)
        waits |= waiting[expression->operands[i]->id];
    FOR_EACH (lookup, kernel->lookups)
        if (waiting[lookup->value->id])
            waits |= (expression->index && sym_depends_on(expression->index, lookup->variable)) ||
                     (expression->valid && sym_depends_on(expression->valid, lookup->variable));
    return waits;
}

void lower_invariants(Point *point)
{
    const Kernel *kernel = point->lowering->kernel;
    bool *waiting = NEW_ARRAY(point->lowering->arena, bool, kernel->expressions.count);
    FOR_EACH (item, kernel->expressions) {
        const Expression *expression = *item;
        if (recall(point, expression))
            continue;
        waiting[expression->id] = waits_for_schedule(kernel, expression, waiting);
        if (!waiting[expression->id] && binds_all(point, expression->variables))
            lower_value(point, expression);
    }
}

void lower_store_values(Point *point, bool per_row)
{
    const Kernel *kernel = point->lowering->kernel;
    FOR_EACH (store, kernel->stores) {
        if (store->per_row != per_row || store->valid)
            continue;
        lower_value(point, store->value);
        FOR_EACH (lookup, kernel->lookups)
            if (sym_depends_on(store->index, lookup->variable))
                lower_value(point, lookup->value);
    }
}

/* Most vectors lie wholly inside or outside such a store's part of the domain. */
static void lower_masked_store(Point *parent, const Store *store)
{
    Point *point = point_child(parent);
    point_require(point, store->valid);
    KirValue any = lane_mask(point, NULL).any;
    if (any)
        kir_if(any);
    lower_write(point, store->pointer, store->index, lower_value(point, store->value), store->combine);
    if (any)
        kir_end(point->lowering->function);
}

void lower_stores(Point *point, bool per_row)
{
    lower_store_values(point, per_row);
    FOR_EACH (store, point->lowering->kernel->stores) {
        if (store->per_row == per_row && store->valid)
            lower_masked_store(point, store);
        else if (store->per_row == per_row)
            lower_write(point, store->pointer, store->index, lower_value(point, store->value), store->combine);
    }
}
