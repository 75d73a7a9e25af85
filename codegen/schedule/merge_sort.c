#include "codegen/schedule/merge_sort.h"

Sort sort_of_kernel(SymTable *table, const Kernel *kernel)
{
    const Expression *sort = kernel->stores.items->value;
    Sym rows = axes_size(table, kernel->outer), length = axes_size(table, kernel->inner),
        always = sym_constant(table, 1);
    const Pointer *is_sorted = sort->count > 1 ? sort->operands[1]->pointer : NULL;
    return (Sort){sort->operands[0]->pointer, kernel->stores.items->pointer, rows, length, always, is_sorted};
}

static Sym exceeds_power(Sym length, int bit)
{
    return sym_less(sym_constant(length->table, INT64_C(1) << bit), length);
}

static Sym first_run(Sym length, const SortRules *rules)
{
    Sym run = sym_constant(length->table, INT64_C(1) << rules->least_run_bits);
    for (int bit = rules->least_run_bits; bit < rules->most_run_bits; bit++)
        run = sym_add(run, sym_multiply_int(exceeds_power(length, bit), INT64_C(1) << bit));
    return run;
}

/* Runs go back and forth between the target and a spare, so that the last merge writes the target. */
static SortPass begin_pass(Scheduler *scheduler, const Step *step, Sort sort, const Pointer *spare, Sym merges_after)
{
    Lowering *lowering = schedule_begin(scheduler, step->kernel);
    KirValue target = lower_pointer(lowering, sort.target), other = lower_pointer(lowering, spare);
    KirValue parity = kir_binary_int(OP_AND, lower_parameter(lowering, merges_after), 1);
    KirValue is_sorted = kir_integer(lowering->function, DTYPE_BOOL, 0);
    if (sort.is_sorted)
        is_sorted = kir_load(lower_pointer(lowering, sort.is_sorted), 1, 0, NULL);
    KirValue is_needed = kir_not(is_sorted), is_odd = kir_and(kir_cast(parity, DTYPE_BOOL), is_needed);
    SortPass pass = {lowering, sort.rows, sort.length, .is_sorted = is_sorted};
    pass.from = kir_select(is_odd, target, other);
    pass.to = kir_select(is_odd, other, target);
    KirValue gate = lower_gate(lowering, sort.target);
    kir_if(gate ? gate : kir_integer(lowering->function, DTYPE_BOOL, 1));
    return pass;
}

static void finish_pass(Scheduler *scheduler, Step *step, SortPass pass, Sym condition, const char *kind)
{
    kir_end(pass.lowering->function);
    pass.lowering->launch.condition = condition;
    schedule_finish(scheduler, step, pass.lowering, kind);
}

void schedule_merge_sort(Scheduler *scheduler, Step *step, Sort sort, const SortRules *rules)
{
    Sym none = sym_constant(scheduler->table, 0), merges = none;
    for (int bit = rules->most_run_bits; bit < SORT_LENGTH_BITS; bit++)
        merges = sym_add(merges, exceeds_power(sort.length, bit));
    Sym has_merges = sym_and(sort.condition, exceeds_power(sort.length, rules->most_run_bits));
    Sym spare_size = sym_select(has_merges, sym_multiply(sort.rows, sort.length), none);
    Pointer spare = {schedule_temporary(scheduler, DTYPE_I64, spare_size), .read = true, .written = true};

    SortPass pass = begin_pass(scheduler, step, sort, &spare, merges);
    pass.from = lower_pointer(pass.lowering, sort.source);
    pass.run = first_run(sort.length, rules);
    rules->sort_runs(&pass);
    finish_pass(scheduler, step, pass, sort.condition, "sort");

    for (int bit = rules->most_run_bits; bit < SORT_LENGTH_BITS; bit++) {
        Sym condition = sym_and(sort.condition, exceeds_power(sort.length, bit));
        if (sym_is(condition, 0))
            break;
        pass = begin_pass(scheduler, step, sort, &spare, merges = sym_add_int(merges, -1));
        pass.run = sym_constant(scheduler->table, INT64_C(1) << bit);
        kir_if(kir_not(pass.is_sorted));
        rules->merge_runs(&pass);
        kir_end(pass.lowering->function);
        finish_pass(scheduler, step, pass, condition, "merge");
    }
}

Segment pair_of_runs(KirValue row, KirValue length, KirValue begin, KirValue run)
{
    KirValue middle = kir_binary(OP_MINIMUM, kir_add(begin, run), length);
    KirValue end = kir_binary(OP_MINIMUM, kir_add(middle, run), length);
    return (Segment){row, .sides = {{begin, middle}, {middle, end}}};
}

Sym segment_count(const SortPass *pass, Sym segment_length)
{
    return sym_multiply(pass->rows, sym_divide_up(pass->length, segment_length));
}

/* How many of the merge's first `done` elements come from the first side: a bisection along the merge path. */
static KirValue taken_from_first(KirValue row, const Remainder sides[2], KirValue done)
{
    KirValue beyond_second = kir_subtract(done, kir_subtract(sides[1].end, sides[1].begin));
    KirVariable least = kir_variable(kir_binary_int(OP_MAXIMUM, beyond_second, 0));
    KirVariable most = kir_variable(kir_binary(OP_MINIMUM, done, kir_subtract(sides[0].end, sides[0].begin)));
    KirValue last_of_second = kir_add_int(kir_add(sides[1].begin, done), -1);
    kir_loop(kir_function(row));
    KirValue low = kir_get(least), high = kir_get(most);
    kir_while(kir_less(low, high));
    KirValue middle = kir_binary_int(OP_SHIFT_RIGHT, kir_add(low, high), 1);
    KirValue first = kir_load(kir_offset(row, kir_add(sides[0].begin, middle)), 1, 0, NULL);
    KirValue second = kir_load(kir_offset(row, kir_subtract(last_of_second, middle)), 1, 0, NULL);
    KirValue too_many = kir_less(second, first);
    kir_set(least, kir_select(too_many, low, kir_add_int(middle, 1)));
    kir_set(most, kir_select(too_many, middle, high));
    kir_end(kir_function(row));
    return kir_get(least);
}

Segment find_segment(const SortPass *pass, Sym segment_length, KirValue number)
{
    Lowering *lowering = pass->lowering;
    KirValue length = lower_parameter(lowering, pass->length), run = lower_parameter(lowering, pass->run);
    KirValue most = lower_parameter(lowering, segment_length);
    KirValue in_row = lower_parameter(lowering, sym_divide_up(pass->length, segment_length));
    KirValue row = kir_divide_unsigned(number, in_row), row_start = kir_multiply(row, length);
    KirValue place = kir_multiply(kir_subtract(number, kir_multiply(row, in_row)), most);

    KirValue begin = kir_and(place, kir_multiply_int(run, -2));
    Segment segment = pair_of_runs(kir_offset(pass->from, row_start), length, begin, run);
    segment.to = kir_offset(pass->to, kir_add(row_start, place));
    segment.count = kir_binary(OP_MINIMUM, most, kir_subtract(length, place));

    KirValue done = kir_subtract(place, begin), taken = taken_from_first(segment.row, segment.sides, done);
    segment.sides[0].begin = kir_add(begin, taken);
    segment.sides[1].begin = kir_add(segment.sides[1].begin, kir_subtract(done, taken));
    return segment;
}

KirValue lower_of_pair(KirValue pair, KirValue stride)
{
    return kir_add(pair, kir_and(pair, kir_unary(OP_NEGATE, stride)));
}

/* The first stage of each merge compares mirrored places, which saves sorting every other run backwards. */
void run_network(const Network *network, KirValue length)
{
    KirFunction *function = kir_function(length);
    KirValue least = kir_integer(function, kir_dtype(length), network->least_stride);
    KirVariable sorted_length = kir_variable(least);
    kir_loop(function);
    KirValue sorted = kir_get(sorted_length), doubled = kir_add(sorted, sorted);
    kir_while(kir_less(sorted, length));
    KirVariable next_stride = kir_variable(sorted), next_mask = kir_variable(kir_add_int(doubled, -1));

    kir_loop(function);
    KirValue stride = kir_get(next_stride), mask = kir_get(next_mask), half = kir_binary_int(OP_SHIFT_RIGHT, stride, 1);
    kir_while(kir_binary(OP_LESS_EQUAL, least, stride));
    network->stage(stride, mask, network->context);
    kir_set(next_stride, half);
    kir_set(next_mask, half);
    kir_end(function);

    if (network->last_stages)
        network->last_stages(network->context);
    kir_set(sorted_length, doubled);
    kir_end(function);
}
