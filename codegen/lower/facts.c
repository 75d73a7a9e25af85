/* The host conditions that a launch may assume: small indices, and sizes that are multiples. */
#include "codegen/lower/state.h"

void split_conjunction(Arena *arena, Sym condition, SymList *parts)
{
    if (condition->kind == SYM_MINIMUM && sym_is_logical(condition))
        for (int i = 0; i < condition->count; i++)
            split_conjunction(arena, condition->operands[i], parts);
    else if (!sym_is(condition, 1))
        PUSH(arena, *parts, condition);
}

typedef struct {
    Arena *arena;
    Map visited;
    Sym condition;
} Bounds;

static void require_small(Bounds *bounds, Sym value)
{
    Sym never = sym_constant(value->table, 0);
    if (value->range.maximum >= SMALL_INDEX_LIMIT) {
        Sym upper = value->indices ? sym_upper_bound(value) : value;
        Sym small = upper ? sym_less(upper, sym_constant(value->table, SMALL_INDEX_LIMIT)) : never;
        bounds->condition = sym_and(bounds->condition, small);
    }
    if (value->range.minimum <= -SMALL_INDEX_LIMIT) {
        Sym lower = value->indices ? sym_lower_bound(value) : value;
        Sym small = lower ? sym_less(sym_constant(value->table, -SMALL_INDEX_LIMIT), lower) : never;
        bounds->condition = sym_and(bounds->condition, small);
    }
}

/* A sum or a product may wrap on its way to a small result. What is divided or compared may not. */
static void require_small_operands(Bounds *bounds, Sym value)
{
    if (!value || !value->indices)
        return;
    void **visited = map_slot(bounds->arena, &bounds->visited, &value->id, sizeof value->id);
    if (*visited)
        return;
    *visited = bounds;
    for (int i = 0; i < value->count; i++) {
        if (value->kind != SYM_SUM && value->kind != SYM_PRODUCT)
            require_small(bounds, value->operands[i]);
        require_small_operands(bounds, value->operands[i]);
    }
}

Sym kernel_fits_32_bits(SymTable *table, const Kernel *kernel)
{
    Bounds bounds = {arena_create(), .condition = sym_constant(table, 1)};
    require_small(&bounds, axes_size(table, kernel->outer));
    require_small(&bounds, axes_size(table, kernel->inner));
    FOR_EACH (pointer, kernel->pointers)
        require_small(&bounds, (*pointer)->buffer->elements);
    FOR_EACH (expression, kernel->expressions) {
        require_small_operands(&bounds, (*expression)->index);
        require_small_operands(&bounds, (*expression)->valid);
        FOR_EACH (axis, (*expression)->axes)
            require_small(&bounds, sym_extent(*axis));
    }
    FOR_EACH (store, kernel->stores) {
        require_small_operands(&bounds, store->index);
        require_small_operands(&bounds, store->valid);
    }
    arena_destroy(bounds.arena);
    return bounds.condition;
}

static bool was_assumed(const Lowering *lowering, Sym condition)
{
    SymList parts = {0};
    split_conjunction(lowering->arena, condition, &parts);
    FOR_EACH (part, parts) {
        bool found = false;
        FOR_EACH (fact, lowering->state->facts)
            found |= *fact == *part;
        if (!found)
            return false;
    }
    return true;
}

void lower_assume(Lowering *lowering, Sym condition)
{
    LoweringState *state = lowering->state;
    REQUIRE(!condition->indices);
    lowering->launch.condition = sym_and(lowering->launch.condition, condition);
    split_conjunction(lowering->arena, condition, &state->facts);
    state->narrow = state->narrow || was_assumed(lowering, state->fits_32_bits) ||
                    sym_and(condition, state->fits_32_bits) == condition;
    if (state->narrow && lowering_rules(lowering)->prefers_32_bits)
        lowering->index_dtype = DTYPE_I32;
}

static Sym product_multiple_condition(Sym product, int64_t factor)
{
    Sym host = sym_constant(product->table, 1);
    for (int i = 0; i < product->count; i++) {
        Sym operand = product->operands[i];
        if (operand->indices)
            factor /= integer_gcd(sym_known_factor(operand), factor);
        else
            host = sym_multiply(host, operand);
    }
    return multiple_condition(host, factor);
}

Sym multiple_condition(Sym value, int64_t factor)
{
    Sym zero = sym_constant(value->table, 0), condition = sym_constant(value->table, 1);
    if (sym_known_factor(value) % factor == 0)
        return condition;
    if (!value->indices)
        return sym_equal(sym_modulo_int(value, factor), zero);
    if (sym_is_vast(value))
        return zero;
    switch (value->kind) {
    case SYM_PRODUCT: return product_multiple_condition(value, factor);
    case SYM_SUM:
        condition = multiple_condition(sym_host_part(value), factor);
        for (int i = 0; i < value->count; i++) {
            int64_t missing = factor / integer_gcd(value->coefficients[i], factor);
            if (value->operands[i]->indices)
                condition = sym_and(condition, multiple_condition(value->operands[i], missing));
        }
        return condition;
    case SYM_MODULO:
    case SYM_MINIMUM:
    case SYM_MAXIMUM:
        for (int i = 0; i < value->count; i++)
            condition = sym_and(condition, multiple_condition(value->operands[i], factor));
        return condition;
    default: return zero;
    }
}

/* The largest divisor of `factor` that the facts show to divide the value. */
static int64_t proved_factor(const Lowering *lowering, Sym value, int64_t factor)
{
    int64_t best = integer_gcd(sym_known_factor(value), factor), found = 1;
    if (best == factor)
        return best;
    FOR_EACH (fact, lowering->state->facts) {
        Sym modulo = (*fact)->kind == SYM_IS_ZERO ? (*fact)->operands[0] : NULL;
        if (modulo && modulo->kind == SYM_MODULO && modulo->operands[0] == value &&
            sym_is_constant(modulo->operands[1]) && integer_gcd(modulo->operands[1]->value, factor) > best)
            best = integer_gcd(modulo->operands[1]->value, factor);
    }
    if (sym_is_vast(value))
        return best;
    if (value->kind == SYM_PRODUCT) {
        for (int i = 0; i < value->count; i++)
            found *= proved_factor(lowering, value->operands[i], factor / found);
    } else if (value->kind == SYM_SUM) {
        found = integer_gcd(value->value, factor);
        for (int i = 0; i < value->count; i++) {
            int64_t given = integer_gcd(value->coefficients[i], found);
            found = given * proved_factor(lowering, value->operands[i], found / given);
        }
    } else if (value->kind == SYM_MODULO || value->kind == SYM_MINIMUM || value->kind == SYM_MAXIMUM) {
        found = factor;
        for (int i = 0; i < value->count; i++)
            found = proved_factor(lowering, value->operands[i], found);
    }
    return found > best ? found : best;
}

bool lower_proves_multiple(const Lowering *lowering, Sym value, int64_t factor)
{
    return proved_factor(lowering, value, factor) == factor ||
           (lowering->state->facts.count && was_assumed(lowering, multiple_condition(value, factor)));
}
