/* Breaks one rule at a time in a small valid program, output[i] = -input[i], and expects the verifier to name it. */
#include <string.h>

#include "ir/program/program.h"
#include "test/unit/unit.h"

typedef struct {
    Program program;
    SymTable *table;
    Step step;
    Kernel kernel;
    Pointer input, output;
    Expression load, negation, *operand;
    KernelCode code;
    Launch *launch;
    Sym axis;
} Fixture;

static void build_kernel(Fixture *f, Sym length)
{
    Arena *arena = f->program.arena;
    Sym zero = sym_constant(f->table, 0), one = sym_constant(f->table, 1);
    f->axis = sym_fresh_index(length);
    f->input = (Pointer){program_add_buffer(&f->program, BUFFER_INPUT, DTYPE_F32, length, "x"), zero, .read = true};
    f->output =
        (Pointer){program_add_buffer(&f->program, BUFFER_OUTPUT, DTYPE_F32, length, "y"), zero, .written = true};
    f->load = (Expression){EXPRESSION_LOAD, 0, DTYPE_F32, .pointer = &f->input, .index = f->axis, .valid = one};
    f->operand = &f->load;
    f->negation = (Expression){EXPRESSION_OPERATION, 1, DTYPE_F32, OP_NEGATE, 1, &f->operand};
    PUSH(arena, f->kernel.outer, f->axis);
    PUSH(arena, f->kernel.pointers, &f->input);
    PUSH(arena, f->kernel.pointers, &f->output);
    PUSH(arena, f->kernel.expressions, &f->load);
    PUSH(arena, f->kernel.expressions, &f->negation);
    PUSH(arena, f->kernel.stores, (Store){&f->output, f->axis, &f->negation});

    f->code.name = "negate";
    PUSH(arena, f->program.codes, &f->code);
    PUSH(arena, f->step.launches,
         (Launch){&f->code, .grid = {length, one, one}, .condition = one, .work = length, .scratch_bytes = zero});
    f->launch = f->step.launches.items;
}

static int set_up(void **state)
{
    Arena *arena = arena_create();
    Fixture *f = *state = NEW(arena, Fixture);
    f->table = sym_table_create(arena);
    f->program = (Program){.arena = arena, .graph = graph_create(f->table)};
    PUSH(arena, f->program.graph->inputs, (GraphInput){0});
    f->step = (Step){STEP_KERNEL, &f->kernel};
    build_kernel(f, sym_symbol(f->table, (Symbol){"n", {1, INT64_MAX}, 8}));
    PUSH(arena, f->program.run, &f->step);
    return program_verify(&f->program, &(Diagnostics){{arena}}) ? 0 : -1;
}

static int tear_down(void **state)
{
    arena_destroy(((Fixture *)*state)->program.arena);
    return 0;
}

static void assert_rejected(const Fixture *f, const char *rule)
{
    Diagnostics diagnostics = {{f->program.arena}};
    assert_false(program_verify(&f->program, &diagnostics));
    assert_int_equal(diagnostics.status, STATUS_FAULT);
    if (!strstr(text_string(&diagnostics.text), rule))
        fail_msg("expected '%s' in: %s", rule, text_string(&diagnostics.text));
}

static void an_operand_after_its_reader(void **state)
{
    Fixture *f = *state;
    f->operand = &f->negation;
    assert_rejected(f, "an operand does not come before its reader");
}

static void an_operand_of_another_kernel(void **state)
{
    Fixture *f = *state;
    f->operand = COPY_ARRAY(f->program.arena, Expression, &f->load, 1);
    assert_rejected(f, "an operand does not come before its reader");
}

static void an_unbound_index(void **state)
{
    Fixture *f = *state;
    f->load.index = sym_fresh_index(sym_extent(f->axis));
    assert_rejected(f, "an index holds a variable that nothing binds");
}

static void a_load_of_another_type(void **state)
{
    Fixture *f = *state;
    f->load.dtype = DTYPE_I32;
    assert_rejected(f, "a load does not suit its pointer");
}

static void a_reduction_in_a_pointwise_kernel(void **state)
{
    Fixture *f = *state;
    f->negation.kind = EXPRESSION_REDUCE;
    assert_rejected(f, "an expression does not belong to this form");
}

static void a_tile_kernel_without_matmuls(void **state)
{
    Fixture *f = *state;
    f->kernel.form = FORM_TILE;
    assert_rejected(f, "only a tile kernel has matmuls");
}

/* The fixture's kernel as output[m, n] = the sum over k of a[m, k] * b[n, k], with both operands from its input. */
static void an_operand_that_depends_on_the_others_axis(void **state)
{
    Fixture *f = *state;
    Arena *arena = f->program.arena;
    Sym m = f->axis, n = sym_fresh_index(sym_extent(m)), k = sym_fresh_index(sym_extent(m));
    Expression *a = &f->load, *b = &f->negation, *sum = NEW(arena, Expression);
    *sum = (Expression){EXPRESSION_MATMUL, 2, DTYPE_F32, .count = 2, .operands = f->kernel.expressions.items};
    *b = *a;
    b->id = 1;
    f->kernel.form = FORM_TILE;
    f->kernel.stores.items[0].value = sum;
    PUSH(arena, f->kernel.outer, n);
    PUSH(arena, f->kernel.inner, k);
    PUSH(arena, f->kernel.expressions, sum);
    PUSH(arena, f->kernel.matmuls, (Matmul){sum, n});
    a->index = sym_add(m, k);
    b->index = sym_add(n, k);
    assert_true(program_verify(&f->program, &(Diagnostics){{arena}}));

    b->valid = sym_less(m, n);
    assert_rejected(f, "a matmul's second operand depends on M");
    a->index = b->index;
    assert_rejected(f, "a matmul's first operand depends on N");
}

static void a_lookup_after_its_reader(void **state)
{
    Fixture *f = *state;
    f->load.index = sym_fresh_index(sym_extent(f->axis));
    PUSH(f->program.arena, f->kernel.lookups, (Lookup){f->load.index, &f->negation});
    assert_rejected(f, "a lookup's value does not come before its reader");
}

static void a_pointer_of_another_kernel(void **state)
{
    Fixture *f = *state;
    f->kernel.stores.items[0].pointer = COPY_ARRAY(f->program.arena, Pointer, &f->output, 1);
    assert_rejected(f, "a store does not suit its pointer");
    f->load.pointer = COPY_ARRAY(f->program.arena, Pointer, &f->input, 1);
    assert_rejected(f, "a load does not suit its pointer");
}

static void two_pointers_to_one_buffer(void **state)
{
    Fixture *f = *state;
    f->input.buffer = f->output.buffer;
    assert_rejected(f, "a kernel has two pointers to one buffer");
}

static void a_slot_taken_before_its_last_reader(void **state)
{
    Fixture *f = *state;
    Arena *arena = f->program.arena;
    Buffer *input = f->input.buffer, *output = f->output.buffer;
    Buffer *first = program_add_buffer(&f->program, BUFFER_TEMPORARY, DTYPE_F32, input->elements, "first");
    Buffer *second = program_add_buffer(&f->program, BUFFER_TEMPORARY, DTYPE_F32, input->elements, "second");
    first->slot = second->slot = 0;
    Step fill = {STEP_COPY, .source = input, .destination = first};
    Step read = {STEP_COPY, .source = first, .destination = output};
    Step reuse = {STEP_COPY, .source = input, .destination = second};
    f->program.run = (StepList){(Step *[]){&fill, &read, &reuse}, 3};
    assert_true(program_verify(&f->program, &(Diagnostics){{arena}}));
    f->program.run = (StepList){(Step *[]){&fill, &reuse, &read}, 3};
    assert_rejected(f, "two buffers of one slot are live together");
}

static void a_guest_that_stores_nothing(void **state)
{
    Fixture *f = *state;
    f->kernel.guest = NEW(f->program.arena, Kernel);
    assert_rejected(f, "a kernel stores nothing");
}

static void a_store_to_read_only_memory(void **state)
{
    Fixture *f = *state;
    const BufferKind kinds[] = {BUFFER_INPUT, BUFFER_WEIGHT, BUFFER_PREPARED};
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        f->output.buffer->kind = kinds[k];
        assert_rejected(f, "a step writes read-only memory");
    }
}

static void a_buffer_of_another_program(void **state)
{
    Fixture *f = *state;
    f->input.buffer = COPY_ARRAY(f->program.arena, Buffer, f->input.buffer, 1);
    assert_rejected(f, "a buffer is not the program's");
}

static void an_input_read_at_load(void **state)
{
    Fixture *f = *state;
    f->program.prepare = f->program.run;
    assert_rejected(f, "a prepare step touches what belongs to a run");
}

static void late_memory_before_its_allocation(void **state)
{
    Fixture *f = *state;
    Arena *arena = f->program.arena;
    f->output.buffer->kind = BUFFER_TEMPORARY;
    f->output.buffer->elements = sym_symbol(f->table, (Symbol){"found", {0, INT64_MAX}, 8, .late = true});
    PUSH(arena, f->program.run, NEW(arena, Step));
    *LAST(f->program.run) = (Step){STEP_ALLOCATE, .destination = f->output.buffer};
    assert_rejected(f, "memory of a late size is used before it is allocated");

    f->program.run.items[0] = LAST(f->program.run);
    LAST(f->program.run) = &f->step;
    assert_true(program_verify(&f->program, &(Diagnostics){{arena}}));
}

static void a_grid_that_depends_on_an_axis(void **state)
{
    Fixture *f = *state;
    f->launch->grid[1] = f->axis;
    assert_rejected(f, "the host cannot compute a launch");
}

static void a_fault_inside_a_loop(void **state)
{
    Fixture *f = *state;
    Step loop = {STEP_LOOP, .body = f->program.run};
    f->program.run = (StepList){(Step *[]){&loop}, 1};
    f->launch->code = NEW(f->program.arena, KernelCode);
    assert_rejected(f, "a launch's code is not among the program's");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_operand_after_its_reader),
        TEST(an_operand_of_another_kernel),
        TEST(an_unbound_index),
        TEST(a_load_of_another_type),
        TEST(a_reduction_in_a_pointwise_kernel),
        TEST(a_tile_kernel_without_matmuls),
        TEST(an_operand_that_depends_on_the_others_axis),
        TEST(a_lookup_after_its_reader),
        TEST(a_pointer_of_another_kernel),
        TEST(two_pointers_to_one_buffer),
        TEST(a_slot_taken_before_its_last_reader),
        TEST(a_guest_that_stores_nothing),
        TEST(a_store_to_read_only_memory),
        TEST(a_buffer_of_another_program),
        TEST(an_input_read_at_load),
        TEST(late_memory_before_its_allocation),
        TEST(a_grid_that_depends_on_an_axis),
        TEST(a_fault_inside_a_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
