/* Lowers hand-built kernels of one axis, and compares them with the symbolic engine's own evaluation. */
#include <sys/mman.h>
#include <unistd.h>

#include "codegen/lower/lower.h"
#include "test/unit/jit.h"

enum { LENGTH = 37, WIDTH = 5 };

/* output[axis] = some expression of the input, which is one page of i32 between two that cannot be touched. */
typedef struct {
    Arena *arena;
    SymTable *table;
    Kernel kernel;
    Sym length, width, axis; /* the first two are symbols */
    Pointer input, output;
    int32_t *page, results[LENGTH + 1], error;
    int page_elements;
    int64_t position; /* of the axis, for `evaluate` */
} Fixture;

static void unmap_pages(void *page)
{
    munmap((char *)page - getpagesize(), 3 * (size_t)getpagesize());
}

static Sym constant(const Fixture *fixture, int64_t value)
{
    return sym_constant(fixture->table, value);
}

static Pointer add_pointer(Fixture *fixture, Sym elements, bool written)
{
    Buffer *buffer = NEW(fixture->arena, Buffer);
    *buffer = (Buffer){.dtype = DTYPE_I32, .elements = elements};
    return (Pointer){buffer, constant(fixture, 0), true, written};
}

static Fixture *create_fixture(Arena *arena)
{
    Fixture *fixture = NEW(arena, Fixture);
    fixture->arena = arena;
    fixture->table = sym_table_create(arena);
    fixture->length = sym_symbol(fixture->table, (Symbol){"length", {1, INT64_MAX}, LENGTH});
    fixture->width = sym_symbol(fixture->table, (Symbol){"width", {1, INT64_MAX}, WIDTH});
    fixture->axis = sym_fresh_index(fixture->length);
    PUSH(arena, fixture->kernel.outer, fixture->axis);

    size_t bytes = (size_t)getpagesize();
    char *pages = mmap(NULL, 3 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + bytes, bytes, PROT_READ | PROT_WRITE), 0);
    fixture->page = (void *)(pages + bytes);
    arena_defer(arena, unmap_pages, fixture->page);
    fixture->page_elements = (int)(bytes / sizeof(int32_t));
    for (int i = 0; i < fixture->page_elements; i++)
        fixture->page[i] = i + 1;
    fixture->input = add_pointer(fixture, constant(fixture, fixture->page_elements), false);
    fixture->output = add_pointer(fixture, fixture->length, true);
    PUSH(arena, fixture->kernel.pointers, &fixture->input);
    PUSH(arena, fixture->kernel.pointers, &fixture->output);
    return fixture;
}

static int64_t value_of(Sym variable, void *context)
{
    const Fixture *fixture = context;
    return variable == fixture->length ? LENGTH : variable == fixture->width ? WIDTH : fixture->position;
}

static int64_t evaluate(Fixture *fixture, Sym value, int position)
{
    fixture->position = position;
    return sym_evaluate(value, value_of, fixture);
}

static Expression *add_expression(Fixture *fixture, Expression form)
{
    Expression *expression = COPY_ARRAY(fixture->arena, Expression, &form, 1);
    expression->id = fixture->kernel.expressions.count;
    PUSH(fixture->arena, expression->variables, fixture->axis);
    PUSH(fixture->arena, fixture->kernel.expressions, expression);
    return expression;
}

static Expression *add_load(Fixture *fixture, Sym index, Sym valid)
{
    Expression *load =
        add_expression(fixture, (Expression){EXPRESSION_LOAD, .dtype = DTYPE_I32, .pointer = &fixture->input,
                                             .index = index, .valid = valid});
    sym_collect_indices(index, &load->variables);
    return load;
}

static void set_store(Fixture *fixture, Sym index, Expression *value, Op combine)
{
    fixture->kernel.stores.count = 0;
    PUSH(fixture->arena, fixture->kernel.stores, (Store){&fixture->output, index, value, .combine = combine});
}

static Point *vector_point(Fixture *fixture, Lowering *lowering, Sym chunk, int lanes)
{
    Point *point = point_create(lowering);
    Sym first = sym_multiply_int(chunk, lanes), position = sym_add(first, point_add_lanes(point, lanes));
    point_bind(point, fixture->axis, position);
    point_require(point, sym_less(position, fixture->length));
    return point;
}

static void run(Fixture *fixture, int lanes, bool narrow)
{
    const Target *target = find_target(fixture->arena, DEVICE_CPU, "native");
    Lowering *lowering = lowering_create(fixture->arena, fixture->table, target, &fixture->kernel);
    if (narrow)
        lower_assume(lowering, kernel_fits_32_bits(fixture->table, &fixture->kernel));
    assert_true(evaluate(fixture, lowering->launch.condition, 0));
    Sym chunk = lower_for(lowering, sym_divide_up_int(fixture->length, lanes));
    lower_stores(vector_point(fixture, lowering, chunk, lanes), false);
    kir_end(lowering->function);

    void *pointers[3];
    int64_t scalars[16];
    for (int i = 0; i < lowering->launch.pointers.count; i++) {
        const Buffer *buffer = lowering->launch.pointers.items[i].buffer;
        pointers[i] = !buffer ? &fixture->error : buffer == fixture->input.buffer ? fixture->page : fixture->results;
    }
    assert_true(lowering->launch.scalars.count <= COUNT_OF(scalars));
    for (int i = 0; i < lowering->launch.scalars.count; i++)
        scalars[i] = evaluate(fixture, lowering->launch.scalars.items[i], 0);
    memset(fixture->results, 0, sizeof fixture->results);
    fixture->error = 0;
    jit_function(fixture->arena, lowering->function)(pointers, scalars, 0, 1, NULL);
    assert_int_equal(fixture->results[LENGTH], 0);
}

static void check_load(Fixture *fixture, Sym index, Sym valid)
{
    set_store(fixture, fixture->axis, add_load(fixture, index, valid), OP_NONE);
    run(fixture, 8, false);
    for (int i = 0; i < LENGTH; i++)
        assert_int_equal(fixture->results[i],
                         !valid || evaluate(fixture, valid, i) ? evaluate(fixture, index, i) + 1 : 0);
}

static void loads_of_every_stride_stay_in_bounds(void **state)
{
    Fixture *fixture = create_fixture(*state);
    for (int stride = -5; stride <= 5; stride++) {
        Sym step = sym_multiply_int(fixture->axis, stride);
        int reach = stride * (LENGTH - 1), last = fixture->page_elements - 1;
        check_load(fixture, sym_add_int(step, stride < 0 ? -reach : 0), NULL);
        check_load(fixture, sym_add_int(step, stride < 0 ? last : last - reach), NULL);
        /* As under padding: only the valid elements are inside the buffer. */
        Sym padded = sym_add_int(step, stride < 0 ? 11 : -3);
        check_load(fixture, padded, sym_less_equal(constant(fixture, 0), padded));
    }
    check_load(fixture, fixture->width, sym_less(fixture->axis, fixture->width));
    check_load(fixture, sym_add_int(fixture->axis, -100), sym_less(fixture->length, fixture->width));
}

static Sym random_sym(Fixture *fixture, uint64_t *random, int depth)
{
    uint64_t choice = next_random(random);
    if (!depth)
        return choice % 4 < 2    ? fixture->axis
               : choice % 4 == 2 ? fixture->width
                                 : constant(fixture, (int64_t)(choice >> 8 & 15) - 4);
    static Sym (*const operations[])(Sym, Sym) = {sym_add,    sym_subtract, sym_multiply, sym_divide, sym_divide,
                                                  sym_modulo, sym_modulo,   sym_minimum,  sym_less,   sym_equal};
    Sym a = random_sym(fixture, random, depth - 1), b = random_sym(fixture, random, choice & 256 ? 0 : depth - 1);
    return operations[choice % COUNT_OF(operations)](a, b);
}

static void random_indices_match_the_engine(void **state)
{
    uint64_t random = 3;
    for (int round = 0; round < 160; round++) {
        Fixture *fixture = create_fixture(*state);
        Sym index = random_sym(fixture, &random, 3);
        Expression *value = add_expression(fixture, (Expression){EXPRESSION_INDEX, .dtype = DTYPE_I64, .index = index});
        set_store(fixture, fixture->axis, value, OP_NONE);
        bool fits = evaluate(fixture, kernel_fits_32_bits(fixture->table, &fixture->kernel), 0);
        run(fixture, round % 3 ? 4 : 1, fits && round % 2);
        for (int i = 0; i < LENGTH; i++)
            if (fixture->results[i] != evaluate(fixture, index, i))
                fail_msg("round %d: %s at %d gives %d", round, sym_string(index), i, fixture->results[i]);
    }
}

static void folds_loop_and_unroll(void **state)
{
    Fixture *fixture = create_fixture(*state);
    Sym row = sym_fresh_index(fixture->width), column = sym_fresh_index(constant(fixture, 3));
    Expression *load = add_load(fixture, sym_add(sym_add(sym_multiply_int(row, 10), column), fixture->axis), NULL);
    Expression *fold = add_expression(fixture, (Expression){EXPRESSION_FOLD, 0, DTYPE_I32, OP_ADD, 1, &load});
    PUSH(fixture->arena, fold->axes, row);
    PUSH(fixture->arena, fold->axes, column);
    set_store(fixture, fixture->axis, fold, OP_NONE);
    run(fixture, 8, false);
    for (int i = 0; i < LENGTH; i++)
        assert_int_equal(fixture->results[i], 3 * 100 + WIDTH * 3 + 3 * WIDTH * (i + 1));
}

static void lookups_gather_and_meeting_lanes_combine(void **state)
{
    Fixture *fixture = create_fixture(*state);
    Sym variable = sym_fresh_index(constant(fixture, 3)), third = sym_modulo_int(fixture->axis, 3);
    Expression *place = add_expression(fixture, (Expression){EXPRESSION_INDEX, .dtype = DTYPE_I64, .index = third});
    PUSH(fixture->arena, fixture->kernel.lookups, (Lookup){variable, place});
    set_store(fixture, variable, add_load(fixture, sym_multiply_int(variable, 7), NULL), OP_ADD);
    run(fixture, 8, true);
    assert_memory_equal(fixture->results, ((int32_t[]){13 * 1, 12 * 8, 12 * 15, 0}), 4 * sizeof(int32_t));
}

static void checks_ignore_masked_lanes(void **state)
{
    for (int limit = LENGTH - 1; limit <= LENGTH; limit++) {
        Fixture *fixture = create_fixture(*state);
        Sym below = sym_less(fixture->axis, constant(fixture, limit));
        Expression *ok = add_expression(fixture, (Expression){EXPRESSION_INDEX, .dtype = DTYPE_BOOL, .index = below});
        Expression *load = add_load(fixture, fixture->axis, NULL);
        Expression check = {EXPRESSION_CHECK, .dtype = DTYPE_I32, .count = 2, .operands = (Expression *[]){load, ok},
                            .message = sym_constant(fixture->axis->table, 9)};
        set_store(fixture, fixture->axis, add_expression(fixture, check), OP_NONE);
        run(fixture, 8, false);
        assert_int_equal(fixture->error, limit == LENGTH ? 0 : 9);
    }
}

static const char *ptx_for(Fixture *fixture, bool assume)
{
    const Target *target = find_target(fixture->arena, DEVICE_CUDA, "sm_80");
    Lowering *lowering = lowering_create(fixture->arena, fixture->table, target, &fixture->kernel);
    Sym thread = lower_index(lowering, kir_thread_id(lowering->function), fixture->length);
    Point *point = vector_point(fixture, lowering, thread, 4);
    if (assume) {
        Sym fits = kernel_fits_32_bits(fixture->table, &fixture->kernel), aligned = point_alignment_condition(point);
        lower_assume(lowering, sym_and(sym_and(fits, aligned), multiple_condition(fixture->length, 4)));
    }
    assert_int_equal(lowering->index_dtype, assume ? DTYPE_I32 : DTYPE_I64);
    lower_stores(point, false);
    return (const char *)compile_function(fixture->arena, lowering->function, CODE_MACHINE).text.bytes;
}

static void assumptions_widen_accesses_and_remove_divisions(void **state)
{
    Fixture *fixture = create_fixture(*state);
    fixture->input.base = fixture->width;
    set_store(fixture, fixture->axis, add_load(fixture, fixture->axis, NULL), OP_NONE);
    assert_null(strstr(ptx_for(fixture, false), ".v4"));
    assert_non_null(strstr(ptx_for(fixture, true), "ld.global.nc.v4"));
    assert_non_null(strstr(ptx_for(fixture, true), "st.global.v4"));

    set_store(fixture, fixture->axis, add_load(fixture, sym_divide(fixture->axis, fixture->width), NULL), OP_NONE);
    assert_non_null(strstr(ptx_for(fixture, false), "div.u"));
    assert_null(strstr(ptx_for(fixture, true), "div.u"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(loads_of_every_stride_stay_in_bounds),
        ARENA_TEST(random_indices_match_the_engine),
        ARENA_TEST(folds_loop_and_unroll),
        ARENA_TEST(lookups_gather_and_meeting_lanes_combine),
        ARENA_TEST(checks_ignore_masked_lanes),
        ARENA_TEST(assumptions_widen_accesses_and_remove_divisions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
