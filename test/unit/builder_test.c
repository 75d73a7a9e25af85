#include <string.h>

#include "ir/builder/builder.h"
#include "test/unit/unit.h"

static Builder *b;
static Diagnostics diagnostics;
static Sym n;
static Value x; /* f32[n, 6] */

static Value input(const char *name, DType dtype, Sym rows, int64_t columns)
{
    return ir_input(b, &(SourceInput){name, dtype, {2, (Sym[]){rows, ir_size(b, columns)}}});
}

static int set_up(void **state)
{
    Arena *arena = *state = arena_create();
    diagnostics = (Diagnostics){{arena}};
    b = builder_create(graph_create(sym_table_create(arena)), &diagnostics);
    n = sym_symbol(b->table, (Symbol){"n", {1, INT64_MAX}, 8});
    x = input("x", DTYPE_F32, n, 6);
    return 0;
}

static int tear_down(void **state)
{
    arena_destroy(*state);
    return 0;
}

/* The text of a verified copy of the graph that returns `value`. */
static const char *finish(Value value)
{
    PUSH(b->arena, b->graph->outputs, (GraphOutput){"out", value});
    Graph *copy = graph_rewrite(b->graph, NULL, NULL, &diagnostics);
    if (!copy || !graph_verify(b->graph, &diagnostics) || !graph_verify(copy, &diagnostics))
        fail_msg("%s", text_string(&diagnostics.text));
    Text text = {b->arena};
    graph_print(&text, copy, NULL, NULL);
    return text_string(&text);
}

static void reshapes_cancel(void **state)
{
    (void)state;
    Value folded = ir_reshape(b, x, (Shape){2, (Sym[]){sym_multiply_int(n, 2), ir_size(b, 3)}});
    assert_string_equal(finish(ir_unary(b, OP_EXP, ir_reshape(b, folded, x->shape))),
                        "graph(%x: f32[n, 6]) {\n  %0 = exp %x : f32[n, 6]\n  return %0\n}\n");
}

static void folds_are_exact(void **state)
{
    (void)state;
    assert_ptr_equal(ir_multiply(b, ir_real(b, DTYPE_F32, 1), x), x);
    assert_ptr_equal(ir_add(b, x, ir_real(b, DTYPE_F32, -0.0)), x);
    assert_ptr_not_equal(ir_add(b, x, ir_real(b, DTYPE_F32, 0.0)), x);
    Value half = ir_cast(b, x, DTYPE_F16), hundred = ir_integer(b, DTYPE_I8, 100);
    assert_ptr_not_equal(ir_widen(b, half), x);
    assert_ptr_equal(ir_cast(b, ir_widen(b, half), DTYPE_F16), half);
    assert_int_equal(ir_add(b, hundred, hundred)->constant.integer, -56);
}

static void index_arithmetic_stays_symbolic(void **state)
{
    (void)state;
    Value row = ir_iota(b, x->shape, 0), column = ir_iota(b, x->shape, 1);
    assert_int_equal(ir_binary(b, OP_LESS, row, column)->op, OP_INDEX);
    assert_int_equal(ir_multiply(b, row, ir_integer(b, DTYPE_I64, INT64_MAX / 2))->op, OP_MULTIPLY);
    Value index = ir_checked_index(b, ir_subtract(b, ir_integer(b, DTYPE_I64, 5), column), ir_size(b, 6), true);
    IndexMap map = {(Sym[]){sym_index(0, n), sym_index(2, ir_size(b, 6))}, (Sym[]){ir_size(b, 6)}};
    assert_non_null(strstr(finish(ir_gather(b, x, x->shape, map, &index, 1)), "view %x at [i0, 5 - i1]"));
}

static void structured_ops_verify(void **state)
{
    (void)state;
    Value few = ir_concat(b, (Value[]){x, x}, 2, 0), many = ir_concat(b, (Value[]){x, x, x, x, few}, 5, 0);
    assert_true(few->op == OP_PAD && many->op == OP_SCATTER);
    Value product = ir_matmul(b, ir_scan(b, OP_ADD, many, 0), x, 0, 1);
    assert_non_null(strstr(finish(ir_reduce(b, OP_MAXIMUM, product, 1, true)), ": f32[1, n]\n  return"));
}

static void trivial_writes_and_empty_reads_vanish(void **state)
{
    (void)state;
    Value turned = ir_permute(b, x, (int[]){1, 0}), changed = ir_unary(b, OP_EXP, turned);
    assert_ptr_equal(ir_scatter(b, x, turned, turned->map, NULL, 0, OP_NONE, true), x);
    assert_ptr_equal(ir_scatter(b, x, changed, turned->map, NULL, 0, OP_NONE, true),
                     ir_permute(b, changed, (int[]){1, 0}));
    Value empty = input("empty", DTYPE_F32, n, 0), product = ir_reduce(b, OP_MULTIPLY, empty, 2, false);
    assert_true(product->op == OP_CONSTANT && product->constant.real == 1);
    assert_ptr_equal(ir_concat(b, (Value[]){empty, x, empty}, 3, 1), x);
}

static void branches_share_only_what_they_see(void **state)
{
    (void)state;
    Block *blocks[2];
    Value yields[2], outer = ir_unary(b, OP_SIN, x);
    for (int k = 0; k < 2; k++) {
        blocks[k] = ir_open_block(b);
        assert_ptr_equal(ir_unary(b, OP_SIN, x), outer);
        yields[k] = ir_unary(b, OP_EXP, x);
        ir_close_block(b, &yields[k], 1);
    }
    assert_ptr_not_equal(yields[0], yields[1]);
    Value branch = ir_if(b, sym_less(n, ir_size(b, 4)), blocks[0], blocks[1]);
    assert_non_null(strstr(finish(ir_result(b, branch, 0)), "%0 = if n <= 3 {\n"));
}

static void equal_nodes_in_many_branches_do_not_collide(void **state)
{
    (void)state;
    enum { BRANCHES = 4000, MOST_PROBES_EACH = 8 };
    for (int k = 0; k < BRANCHES; k++) {
        ir_open_block(b);
        Value yield = ir_unary(b, OP_EXP, x);
        assert_ptr_equal(yield->block, b->block);
        ir_close_block(b, &yield, 1);
    }
    size_t probes = 0;
    for (size_t k = 0; k < b->known.capacity; k++)
        if (b->known.places[k].node)
            probes += 1 + (k - b->known.places[k].hash) % b->known.capacity;
    assert_in_range(probes, BRANCHES, (size_t)MOST_PROBES_EACH * BRANCHES);
}

static void sizes_are_guarded_or_refused(void **state)
{
    (void)state;
    Value y = input("y", DTYPE_F32, sym_symbol(b->table, (Symbol){"m", {1, 99}}), 6);
    assert_non_null(strstr(finish(ir_multiply(b, ir_add(b, x, y), y)), "guard n == m\n"));
    assert_int_equal(b->graph->guards.count, 1);
    Value harmless = ir_add(b, x, input("z", DTYPE_F32, n, 5));
    assert_ptr_equal(ir_matmul(b, ir_scan(b, OP_ADD, ir_permute(b, harmless, NULL), 7), x, 3, 3), harmless);
    assert_string_equal(text_string(&diagnostics.text),
                        "fxc: error: sizes 6 and 5 must be equal, in the shapes [n, 6] and [n, 5]\n");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reshapes_cancel),
        TEST(folds_are_exact),
        TEST(index_arithmetic_stays_symbolic),
        TEST(structured_ops_verify),
        TEST(trivial_writes_and_empty_reads_vanish),
        TEST(branches_share_only_what_they_see),
        TEST(equal_nodes_in_many_branches_do_not_collide),
        TEST(sizes_are_guarded_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
