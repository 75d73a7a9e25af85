/* Random expressions, computed naively at many points, against everything that the engine says of them. */
#include <math.h>
#include <stdlib.h>

#include "ir/sym/sym.h"
#include "test/unit/unit.h"

enum { ROUNDS = 1500, POINTS = 24, SYMBOLS = 5, VARIABLES = 10, STEPS = 40, LARGEST_VALUE = 20000 };

typedef struct {
    Sym sym;
    int64_t values[POINTS];
    int weight;
} Sampled;

typedef struct {
    const Sampled *variables;
    int point;
    Sym replaced;
    int64_t replacement;
} Point;

static uint64_t seed = 20240607;

static int64_t between(int64_t low, int64_t high)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((seed >> 33) % (uint64_t)(high - low + 1));
}

static int64_t value_of(Sym variable, void *context)
{
    const Point *point = context;
    int k = 0;
    while (point->variables[k].sym != variable)
        k++;
    return variable == point->replaced ? point->replacement : point->variables[k].values[point->point];
}

static int64_t floor_divide(int64_t a, int64_t b)
{
    return b ? (int64_t)floor((double)a / (double)b) : 0;
}

static Sampled combine(const Sampled *a, const Sampled *b, int operation)
{
    static Sym (*const builders[])(Sym, Sym) = {sym_add,     sym_subtract, sym_multiply, sym_divide,     sym_modulo,
                                                sym_minimum, sym_maximum,  sym_less,     sym_less_equal, sym_equal};
    Sampled result = {builders[operation](a->sym, b->sym), .weight = a->weight + b->weight};
    for (int p = 0; p < POINTS; p++) {
        int64_t x = a->values[p], y = b->values[p], quotient = floor_divide(x, y);
        int64_t values[] = {x + y,         x - y,         x * y, quotient, y ? x - quotient * y : 0,
                            x < y ? x : y, x < y ? y : x, x < y, x <= y,   x == y};
        result.values[p] = values[operation];
    }
    return result;
}

static Sampled constant(SymTable *table, int64_t value)
{
    Sampled result = {sym_constant(table, value), .weight = 1};
    for (int p = 0; p < POINTS; p++)
        result.values[p] = value;
    return result;
}

static void make_variables(SymTable *table, Sampled *pool)
{
    static const Symbol symbols[SYMBOLS] = {
        {"a", {1, INT64_MAX}}, {"b", {1, 6}}, {"c", {0, INT64_MAX}}, {"d", {-5, 7}}, {"e", {INT64_MIN, INT64_MAX}}};
    for (int k = 0; k < SYMBOLS; k++) {
        SymRange range = symbols[k].range;
        pool[k] = (Sampled){sym_symbol(table, symbols[k]), .weight = 1};
        for (int p = 0; p < POINTS; p++)
            pool[k].values[p] = between(range.minimum < -9 ? -9 : range.minimum, range.maximum > 9 ? 9 : range.maximum);
    }
    for (int k = SYMBOLS; k < VARIABLES;) {
        Sampled fixed = constant(table, between(2, 8));
        Sampled extent = between(0, 3) ? pool[between(0, 2)] : fixed;
        if (between(0, 1))
            extent = combine(&extent, between(0, 1) ? &fixed : &pool[between(0, 1)], 2 * (int)between(0, 1));
        bool exists = true;
        for (int p = 0; p < POINTS; p++)
            exists &= extent.values[p] >= 1;
        if (!exists)
            continue;
        pool[k] = (Sampled){sym_index(k, extent.sym), .weight = 1};
        for (int p = 0; p < POINTS; p++)
            pool[k].values[p] = between(0, 2) ? between(0, extent.values[p] - 1) : extent.values[p] - 1;
        k++;
    }
}

static void check(const Sampled *pool, const Sampled *sampled, const Sampled *other)
{
    Sym a = sampled->sym, lower = sym_lower_bound(a), upper = sym_upper_bound(a), free_symbol = pool[SYMBOLS - 1].sym;
    Sym substituted = sym_substitute(a, &free_symbol, &other->sym, 1);
    bool nonnegative = sym_proves_nonnegative(a), multiple = sym_proves_multiple(a, other->sym);
    for (int p = 0; p < POINTS; p++) {
        Point point = {pool, p}, moved = {pool, p, free_symbol, other->values[p]};
        int64_t value = sampled->values[p], factor = sym_known_factor(a);
        if (sym_evaluate(a, value_of, &point) != value)
            fail_msg("%s is not %lld", sym_string(a), (long long)value);
        assert_true(a->range.minimum <= value && value <= a->range.maximum);
        assert_true(!lower || (!lower->indices && sym_evaluate(lower, value_of, &point) <= value));
        assert_true(!upper || (!upper->indices && sym_evaluate(upper, value_of, &point) >= value));
        assert_true(factor ? value % factor == 0 : value == 0);
        assert_true(!nonnegative || value >= 0);
        assert_true(!multiple || (other->values[p] ? value % other->values[p] == 0 : value == 0));
        if (llabs(other->values[p]) < 50)
            assert_int_equal(sym_evaluate(substituted, value_of, &point), sym_evaluate(a, value_of, &moved));
        if (sym_is_condition(a))
            assert_int_equal(sym_evaluate(sym_not(a), value_of, &point), !value);
    }
}

static void simplified_forms_keep_their_values(void **state)
{
    (void)state;
    static const int operations[] = {0, 0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 7, 8, 9};
    for (int round = 0; round < ROUNDS; round++) {
        Arena *arena = arena_create();
        SymTable *table = sym_table_create(arena);
        Sampled pool[VARIABLES + STEPS];
        make_variables(table, pool);
        for (int count = VARIABLES; count < VARIABLES + STEPS;) {
            Sampled fixed = constant(table, between(0, 1) ? between(-4, 9) : 1 << between(1, 4));
            const Sampled *a = &pool[between(0, count - 1)];
            const Sampled *b = between(0, 2) ? &pool[between(0, between(0, 1) ? count - 1 : 2)] : &fixed;
            if (a->weight + b->weight > 10)
                continue;
            Sampled made = combine(a, b, operations[between(0, COUNT_OF(operations) - 1)]);
            check(pool, &made, b);
            bool small = true;
            for (int p = 0; p < POINTS; p++)
                small &= llabs(made.values[p]) < LARGEST_VALUE;
            if (small)
                pool[count++] = made;
        }
        assert_false(sym_table_overflowed(table));
        arena_destroy(arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(simplified_forms_keep_their_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
