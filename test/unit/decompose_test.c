#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#undef fail /* the name is also ours */
#include "passes/decompose/decomposer.h"

typedef struct {
    Arena *arena;
    Diagnostics diagnostics;
    Decomposer decomposer;
    Builder *b; /* the decomposer's */
    OpTable *table;
} Fixture;

static int set_up(void **state)
{
    Arena *arena = arena_create();
    Fixture *fixture = NEW(arena, Fixture);
    *fixture = (Fixture){arena, {{arena}}, .table = op_table_create(arena)};
    static const PassOptions options = {0};
    fixture->b = &fixture->decomposer.builder;
    fixture->decomposer = (Decomposer){*builder_create(graph_create(sym_table_create(arena)), &fixture->diagnostics),
                                       fixture->b, &options, .table = fixture->table};
    fixture->decomposer.default_float.dtype = DTYPE_F32;
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    arena_destroy(((Fixture *)*state)->arena);
    return 0;
}

static Tensor *input(Builder *b, DType dtype, int rank, const int64_t *sizes)
{
    Domain domain = {0};
    for (int d = 0; d < rank; d++)
        domain_add(b, &domain, ir_size(b, sizes[d]));
    SourceInput source = {"x", dtype, domain_shape(b, &domain)};
    return tensor_create(b, ir_input(b, COPY_ARRAY(b->arena, SourceInput, &source, 1)), NULL);
}

static Datum call(Fixture *fixture, const char *target, const Datum *arguments, int count)
{
    return dispatch(&fixture->decomposer, target, arguments, count, false);
}

#define CALL(target, ...) call(fixture, target, DATUMS(fixture->b, __VA_ARGS__))

static void every_row_has_one_target_and_defaults_of_the_right_type(void **state)
{
    Fixture *fixture = *state;
    SupportedOpList ops = supported_ops(fixture->arena);
    assert_true(ops.count > 0);
    FOR_EACH (op, ops) {
        const SchemaList *rows = &resolve_target(fixture->table, op->target)->candidates;
        assert_string_equal(rows->count == 1 ? "" : op->target, "");
        FOR_EACH (parameter, rows->items[0]->parameters) {
            Schema alone = {.parameters = {parameter, 1}};
            const char *problem =
                parameter->fallback ? bind_arguments(&fixture->decomposer, &alone, NULL, 0, &(Datum){0}) : NULL;
            assert_string_equal(problem ? op->target : "", "");
        }
    }
}

static void writing_forms_derive_from_the_functional_row(void **state)
{
    OpTable *table = ((Fixture *)*state)->table;
    const Schema *bitwise_and = resolve_target(table, "aten.bitwise_and.Tensor")->candidates.items[0];
    const struct {
        const char *target;
        bool in_place;
    } forms[] = {{"aten.bitwise_and_.Scalar", true},
                 {"aten.bitwise_and.Tensor_out", false},
                 {"aten.__and__.Tensor", false},
                 {"aten.__iand__", true}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const Resolution *resolution = resolve_target(table, forms[i].target);
        assert_ptr_equal(resolution->candidates.items[0], bitwise_and);
        assert_int_equal(resolution->in_place, forms[i].in_place);
    }
    assert_int_equal(resolve_target(table, "aten.bitwise_and.imagined")->candidates.count, 0);
}

static void types_promote_as_in_pytorch(void **state)
{
    Builder *b = ((Fixture *)*state)->b;
    const int64_t three[] = {3};
    Tensor *halves = input(b, DTYPE_F16, 1, three), *bytes = input(b, DTYPE_U8, 1, three);
    Tensor *one_double = input(b, DTYPE_F64, 0, NULL), *one_long = input(b, DTYPE_I64, 0, NULL);
    assert_int_equal(result_type(b, DATUMS(b, halves, one_double)), DTYPE_F16);
    assert_int_equal(result_type(b, DATUMS(b, halves, input(b, DTYPE_BF16, 1, three))), DTYPE_F32);
    assert_int_equal(result_type(b, DATUMS(b, bytes, one_long)), DTYPE_U8);
    assert_int_equal(result_type(b, DATUMS(b, bytes, one_double)), DTYPE_F64);
    assert_int_equal(result_type(b, DATUMS(b, bytes, 0.5)), DTYPE_F32);
    assert_int_equal(result_type(b, DATUMS(b, bytes, input(b, DTYPE_I8, 1, three))), DTYPE_I16);
    assert_int_equal(result_type(b, DATUMS(b, input(b, DTYPE_BOOL, 1, three), 1)), DTYPE_I64);
}

static bool shares_memory(Datum x, Datum y)
{
    return x.tensor->storage == y.tensor->storage;
}

static void strides_decide_between_an_alias_and_a_copy(void **state)
{
    Fixture *fixture = *state;
    Builder *b = fixture->b;
    Datum x = of_tensor(b, input(b, DTYPE_F32, 3, (int64_t[]){2, 3, 4})), swapped = CALL("aten.transpose", x, 1, 2);
    assert_true(shares_memory(x, CALL("aten.flatten", x)));
    assert_true(shares_memory(x, CALL("aten.contiguous", x)));
    assert_true(shares_memory(x, CALL("aten.to", swapped, of_dtype(DTYPE_F32))));
    assert_true(shares_memory(x, CALL("aten.reshape", swapped, TUPLE(b, 2, 2, 2, 3))));
    assert_true(shares_memory(x, CALL("aten.flatten", CALL("aten.slice", x, 2, 0, 2), 0, 1)));
    assert_false(shares_memory(x, CALL("aten.flatten", CALL("aten.slice", x, 2, 0, 2))));
    assert_false(shares_memory(x, CALL("aten.flatten", swapped)));
    assert_false(shares_memory(x, CALL("aten.contiguous", swapped)));

    /* Not even a new tensor, which a later unsqueeze_ would show. */
    assert_ptr_equal(CALL("aten.flatten", x, 1, 1).tensor, x.tensor);

    /* An elementwise result keeps its operand's order. */
    Datum doubled = CALL("aten.mul", swapped, 2);
    assert_false(shares_memory(doubled, CALL("aten.flatten", doubled)));
    assert_true(shares_memory(doubled, CALL("aten.flatten", CALL("aten.transpose", doubled, 1, 2))));
}

static void python_arithmetic_floors(void **state)
{
    Fixture *fixture = *state;
    Datum pair = CALL("divmod", -7, 2);
    assert_true(datum_equals(pair.items[0], -4) && datum_equals(pair.items[1], 1));
    assert_true(datum_equals(CALL("operator.mod", 7, -2), -1));
    assert_true(datum_equals(CALL("operator.truediv", -7, 2), -3.5));
    assert_true(datum_equals(CALL("operator.floordiv", -7.0, 2), -4));
    assert_true(datum_equals(CALL("math.trunc", -3.5), -3));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(every_row_has_one_target_and_defaults_of_the_right_type),
        TEST(writing_forms_derive_from_the_functional_row),
        TEST(types_promote_as_in_pytorch),
        TEST(strides_decide_between_an_alias_and_a_copy),
        TEST(python_arithmetic_floors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
