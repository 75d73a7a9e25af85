/* Whole graphs through the pass: what it makes of writes and guards, and what it says about bad input. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "ir/formats/model.h"
#include "passes/pass.h"

static int set_up(void **state)
{
    *state = arena_create();
    return 0;
}

static int tear_down(void **state)
{
    arena_destroy(*state);
    return 0;
}

static SourceModel *read_text(Arena *arena, const char *body)
{
    Diagnostics diagnostics = {{arena}};
    char path[] = "/tmp/fxc-test-XXXXXX";
    const char *text = arena_format(arena, "fxc_graph: 1\n%s", body);
    int file = mkstemp(path);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    close(file);
    SourceModel *model = model_read(arena, arena_string(arena, path), NULL, &diagnostics);
    unlink(path);
    assert_string_equal(text_string(&diagnostics.text), "");
    return model;
}

static Graph *decompose(const SourceModel *original, Diagnostics *diagnostics)
{
    SourceModel model = *original;
    Unit unit = {&(PassOptions){0}, diagnostics, &model};
    return pass_simplify_shapes(&unit) && pass_decompose(&unit) ? unit.graph : NULL;
}

static Graph *accepted(Arena *arena, const SourceModel *model)
{
    Diagnostics diagnostics = {{arena}};
    Graph *graph = decompose(model, &diagnostics);
    assert_string_equal(text_string(&diagnostics.text), "");
    assert_true(graph_verify(graph, &diagnostics));
    return graph;
}

static void assert_refused(Arena *arena, const SourceModel *model, const char *words)
{
    Diagnostics diagnostics = {{arena}};
    assert_null(decompose(model, &diagnostics));
    assert_int_equal(diagnostics.status, STATUS_REFUSED);
    if (!strstr(text_string(&diagnostics.text), words))
        assert_string_equal(text_string(&diagnostics.text), words);
}

static void a_write_through_a_view_touches_only_its_row(void **state)
{
    const char *text = "inputs:\n  cache: f32[2, 32, 8]\n  at: i64[1]\n  row: f32[1, 8]\n"
                       "nodes:\n"
                       "  - {name: turned, target: aten.transpose, args: [cache, 0, 2]}\n"
                       "  - {name: layer, target: aten.select, args: [cache, 0, 1]}\n"
                       "  - {name: done, target: aten.index_copy_, args: [layer, 0, at, row]}\n"
                       "outputs: [turned]\n";
    Graph *graph = accepted(*state, read_text(*state, text));
    Value update = graph->inputs.items[0].update;
    assert_int_equal(update->op, OP_SCATTER);
    assert_ptr_equal(update->operands.items[0], graph->inputs.items[0].value);
    assert_ptr_equal(update->operands.items[1], graph->inputs.items[2].value);
    assert_ptr_equal(graph->outputs.items[0].value->operands.items[0], update); /* the older alias sees it */
    assert_null(graph->inputs.items[2].update);
}

static void guards_become_facts(void **state)
{
    const char *text = "inputs:\n  x: f32[channels]\n  y: f32[n]\n"
                       "guards: [channels % 32 == 0, n == 2 * channels]\n"
                       "nodes:\n"
                       "  - {name: [groups, rest], target: divmod, args: [n, 64]}\n"
                       "  - {name: rows, target: aten.view, args: [y, [-1, 64]]}\n"
                       "outputs: [rows, null, rest]\n";
    Graph *graph = accepted(*state, read_text(*state, text));
    assert_int_equal(graph->guards.count, 2);
    assert_string_equal(sym_string(LAST(graph->symbols)->symbol->definition), "channels // 32");
    assert_ptr_equal(graph->outputs.items[0].value->shape.sizes[0], LAST(graph->symbols));
    assert_string_equal(sym_string(graph->inputs.items[1].value->shape.sizes[0]), "n");
    assert_string_equal(graph->outputs.items[1].name, "output_2");
    assert_int_equal(graph->outputs.items[1].value->op, OP_CONSTANT);
    assert_int_equal(graph->outputs.items[1].value->constant.integer, 0);
}

/* Turns the model's inputs into weights of four elements, which start at these places in one array. */
static SourceModel *with_weights(Arena *arena, const int *starts)
{
    static const float data[12];
    static const int64_t stride = 1;
    SourceModel *model = read_text(arena, "inputs:\n  unused: f32[4]\n  a: f32[4]\n  b: f32[4]\n"
                                          "nodes:\n  - {name: done, target: aten.add_, args: [a, 1]}\n"
                                          "outputs: [b]\n");
    FOR_EACH (input, model->inputs)
        PUSH(arena, model->weights,
             (SourceWeight){input->name, input->name, DTYPE_F32, input->shape, &stride, data + *starts++});
    model->inputs.count = 0;
    return model;
}

static void tied_weights_are_one_and_so_is_overlapping_state(void **state)
{
    Graph *graph = accepted(*state, with_weights(*state, (int[]){8, 0, 0}));
    assert_int_equal(graph->weights.count, 1);
    assert_int_equal(graph->weights.items[0].value->position, 0);
    assert_ptr_equal(graph->outputs.items[0].value, graph->weights.items[0].update);

    assert_int_equal(accepted(*state, with_weights(*state, (int[]){8, 0, 4}))->weights.count, 2);
    assert_int_equal(accepted(*state, with_weights(*state, (int[]){8, 0, 3}))->weights.count, 1);
}

static void errors_name_the_place_and_the_cause(void **state)
{
    static const char *const cases[][2] = {
        {"aten.mm, args: [x, x]", ":7: error: node 'y' (aten.mm): inner dimensions differ, 3 and 2\n"
                                  "  self 'x': f32[2, 3]\n  mat2 'x': f32[2, 3]\n"},
        {"aten.relu, args: [z]", "unknown name 'z' in argument 'self'"},
        {"aten.relu, args: [x, 1]", "too many arguments"},
        {"aten.relu, args: [1]", "argument 'self' must be a tensor, got 1"},
        {"aten.gelu, args: [x], kwargs: {rough: tanh}", "unknown keyword 'rough'"},
        {"aten.gelu, args: [x], kwargs: {approximate: x}", "must be one of none|tanh, got 'x'"},
        {"aten.unsqueeze, args: [x]", "argument 'dim' is missing"},
        {"aten.view, args: [x, 1.5]", "fit no overload"},
        {"aten.sum, args: [x, [2]]", "dimension 2 is out of range for 2 dimensions"},
        {"aten.select, args: [x, 0, 2]", "index 2 is out of range"},
        {"aten.add_, args: [wide, 1]", "elements share memory"},
        {"aten.add_, args: [x, wide]", "cannot store f32[4, 2, 3] in f32[2, 3]"},
        {"aten.mul_, args: [counts, 0.5]", "type f32 cannot be stored in a tensor of type i64"},
        {"operator.floordiv, args: [1, 0]", "division by zero"},
        {"aten.one, args: [x]}\n  - {name: z, target: my.two, args: [x]", "unsupported op aten.one in node 'y'"},
        {"aten.one, args: [x]}\n  - {name: z, target: my.two, args: [x]", ":8: error: unsupported op my.two"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text = arena_format(*state,
                                        "inputs:\n  x: f32[2, 3]\n  counts: i64[3]\nnodes:\n"
                                        "  - {name: wide, target: aten.expand, args: [x, [4, 2, 3]]}\n"
                                        "  - {name: y, target: %s}\noutputs: [y]\n",
                                        cases[i][0]);
        assert_refused(*state, read_text(*state, text), cases[i][1]);
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_write_through_a_view_touches_only_its_row),
        TEST(guards_become_facts),
        TEST(tied_weights_are_one_and_so_is_overlapping_state),
        TEST(errors_name_the_place_and_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
