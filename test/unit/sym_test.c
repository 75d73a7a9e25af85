/* Simplifications that fusion relies on. */
#include <stdlib.h>
#include <string.h>

#include "ir/sym/sym.h"
#include "test/unit/unit.h"

static SymTable *table;
static Sym H, W, L;

#define assert_same(a, b) (assert_string_equal(sym_string(a), sym_string(b)), assert_ptr_equal(a, b))

static Sym number(int64_t value)
{
    return sym_constant(table, value);
}

static Sym symbol(const char *name, int64_t minimum, int64_t maximum)
{
    return sym_symbol(table, (Symbol){name, {minimum, maximum}, 8});
}

static void check_round_trips(const Sym *sizes, int rank)
{
    Sym indices[8] = {0}, back[8];
    for (int d = 0; d < rank; d++)
        indices[d] = sym_index(d, sizes[d]);
    sym_unflatten(sym_flatten(table, indices, sizes, rank), sizes, rank, back);
    for (int d = 0; d < rank; d++)
        assert_same(back[d], indices[d]);

    Sym t = sym_index(9, sym_product(table, sizes, rank)), parts[8];
    sym_unflatten(t, sizes, rank, parts);
    assert_same(sym_flatten(table, parts, sizes, rank), t);
    for (int d = 0; d < rank; d++)
        assert_same(sym_substitute(parts[d], &t, (Sym[]){sym_flatten(table, indices, sizes, rank)}, 1), indices[d]);
}

static void reshapes_cancel(void **state)
{
    (void)state;
    Sym strided = sym_add_int(sym_divide_int(sym_add_int(H, -1), 2), 1), wide = symbol("wide", 3, INT64_MAX);
    Sym pool[] = {H, W, number(6), strided, sym_add_int(wide, -2), sym_add(L, H), sym_multiply_int(L, 4), number(1)};
    for (int n = 0; n < 8 * 8 * 8; n++) {
        check_round_trips((Sym[]){pool[n % 8], pool[n / 8 % 8], pool[n / 64]}, 3);
        check_round_trips((Sym[]){L, pool[n % 8], number(4), pool[n / 8 % 8], pool[n / 64]}, 5);
    }
}

/* A random grouping of the factors, in their order. Returns the rank. */
static int regroup(const Sym *factors, int count, unsigned cuts, Sym *sizes)
{
    int rank = 0;
    for (int k = 0; k < count; k++) {
        if (k == 0 || cuts >> k & 1)
            sizes[rank++] = number(1);
        sizes[rank - 1] = sym_multiply(sizes[rank - 1], factors[k]);
    }
    return rank;
}

static void regroupings_of_one_factorization_cancel(void **state)
{
    (void)state;
    Sym pool[] = {H, W, number(2), number(3), number(4), sym_divide_up_int(H, 2), sym_add_int(L, 1), number(16)};
    unsigned seed = 1;
    for (int round = 0; round < 600; round++) {
        Sym factors[5], first[5], sizes[5], indices[5], coordinates[5];
        for (int k = 0; k < 5; k++)
            factors[k] = pool[rand_r(&seed) % COUNT_OF(pool)];
        int first_rank = regroup(factors, 5, (unsigned)rand_r(&seed), first), rank = first_rank;
        for (int d = 0; d < rank; d++)
            indices[d] = coordinates[d] = sym_index(d, sizes[d] = first[d]);
        Sym start = sym_flatten(table, indices, first, rank);
        /* As the builder composes views: each step is simplified alone, and then substituted. */
        for (int step = 0; step < 3; step++) {
            Sym own[5], moved[5];
            for (int d = 0; d < rank; d++)
                own[d] = sym_index(d, sizes[d]);
            Sym position = sym_flatten(table, own, sizes, rank);
            int next_rank = regroup(factors, 5, (unsigned)rand_r(&seed), sizes);
            sym_unflatten(position, sizes, next_rank, moved);
            for (int d = 0; d < next_rank; d++)
                moved[d] = sym_substitute(moved[d], own, coordinates, rank);
            rank = next_rank;
            memcpy(coordinates, moved, sizeof moved);
            assert_same(sym_flatten(table, coordinates, sizes, rank), start);
        }
    }
}

static void an_index_makes_its_extent_positive(void **state)
{
    (void)state;
    Sym rows = symbol("rows", 0, INT64_MAX), columns = symbol("columns", 0, INT64_MAX);
    check_round_trips((Sym[]){rows, columns}, 2);
    check_round_trips((Sym[]){sym_add_int(H, -2), sym_add_int(W, -2)}, 2);
    assert_ptr_not_equal(sym_divide(sym_multiply(H, rows), rows), H);
}

static void divisions_have_one_form(void **state)
{
    (void)state;
    Sym x = symbol("x", INT64_MIN, INT64_MAX), area = sym_multiply(H, W), rows = sym_divide(x, W);
    assert_same(sym_divide(rows, H), sym_divide(x, area));
    assert_same(sym_add(sym_multiply(sym_modulo(rows, H), W), sym_modulo(x, W)), sym_modulo(x, area));
    assert_same(sym_divide(sym_modulo(x, area), W), sym_modulo(rows, H));
    assert_same(sym_modulo(sym_modulo(x, area), W), sym_modulo(x, W));
    Sym high = sym_add(sym_multiply(rows, sym_multiply(W, L)), H);
    assert_same(sym_add(high, sym_multiply(sym_modulo(x, W), L)), sym_add(sym_multiply(x, L), H));

    Sym t = sym_index(0, area), p = sym_index(1, L), lane = sym_index(2, number(16));
    assert_same(sym_modulo(sym_divide(t, W), H), sym_divide(t, W));
    Sym element = sym_add(sym_multiply_int(p, 16), lane);
    assert_same(sym_divide_int(element, 64), sym_divide_int(p, 4));
    assert_same(sym_modulo_int(element, 64), sym_add(sym_multiply_int(sym_modulo_int(p, 4), 16), lane));
    Sym group = sym_multiply_int(area, 16), r = sym_index(3, group);
    assert_same(sym_divide(sym_add(sym_multiply(p, group), r), area),
                sym_add(sym_multiply_int(p, 16), sym_divide(r, area)));
}

static void comparisons_are_decided(void **state)
{
    (void)state;
    Sym small = symbol("small", 1, 64), i = sym_index(0, L), last = sym_add_int(L, -1);
    assert_same(sym_minimum(small, number(64)), small);
    assert_same(sym_maximum(last, number(0)), last);
    assert_same(sym_minimum(number(INT64_MAX), L), L);
    assert_same(sym_minimum(number(INT64_MAX - 1), L), L);
    assert_true(sym_proves(sym_less(i, L)));
    assert_true(sym_proves(sym_less(sym_multiply_int(sym_index(0, sym_divide_up_int(L, 16)), 16), L)));
    assert_same(sym_upper_bound(sym_divide(sym_index(0, sym_multiply(H, W)), W)), sym_add_int(H, -1));
    Sym fits = sym_less_equal(H, W), even = sym_equal(sym_modulo_int(L, 2), number(0));
    assert_same(sym_less_equal(sym_multiply_int(H, 4), sym_multiply_int(W, 4)), fits);
    assert_same(sym_not(fits), sym_less(W, H));
    assert_same(sym_not(sym_not(sym_and(fits, even))), sym_and(even, fits));
    assert_same(sym_or(even, sym_not(even)), number(1));
    assert_false(sym_table_overflowed(table));
}

static void printing_is_python(void **state)
{
    (void)state;
    Sym aligned = sym_equal(sym_modulo_int(L, 32), number(0));
    assert_string_equal(sym_string(aligned), "L % 32 == 0");
    assert_string_equal(sym_string(sym_not(aligned)), "L % 32 != 0");
    assert_string_equal(sym_string(sym_less_equal(H, W)), "H <= W");
    assert_string_equal(sym_string(sym_less(H, number(9))), "H <= 8");
    assert_string_equal(sym_string(sym_multiply_int(sym_divide_int(H, 2), -1)), "-(H // 2)");
    assert_string_equal(sym_string(sym_minimum(W, H)), "min(H, W)");
    assert_string_equal(sym_string(sym_scale(H, 1.5)), "int(H * 1.5)");
}

static void overflow_is_flagged(void **state)
{
    (void)state;
    SymTable *own = sym_table_create(sym_table_arena(table));
    sym_multiply_int(sym_constant(own, INT64_MAX), 2);
    assert_true(sym_table_overflowed(own));
}

int main(void)
{
    Arena *arena = arena_create();
    table = sym_table_create(arena);
    H = symbol("H", 1, INT64_MAX);
    W = symbol("W", 1, INT64_MAX);
    L = symbol("L", 1, INT64_MAX);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reshapes_cancel),
        cmocka_unit_test(regroupings_of_one_factorization_cancel),
        cmocka_unit_test(an_index_makes_its_extent_positive),
        cmocka_unit_test(divisions_have_one_form),
        cmocka_unit_test(comparisons_are_decided),
        cmocka_unit_test(printing_is_python),
        cmocka_unit_test(overflow_is_flagged),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_destroy(arena);
    return failures;
}
