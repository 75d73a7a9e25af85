/* A launch's arguments, and the index variables of its schedule. */
#include "codegen/lower/state.h"

Lowering *lowering_create(Arena *arena, SymTable *table, const Target *target, const Kernel *kernel)
{
    Lowering *lowering = NEW(arena, Lowering);
    Sym zero = sym_constant(table, 0), one = sym_constant(table, 1);
    *lowering = (Lowering){
        .arena = arena,
        .table = table,
        .target = target,
        .kernel = kernel,
        .function = kir_create(arena, target),
        .index_dtype = DTYPE_I64,
        .launch = {.grid = {one, one, one}, .condition = one, .work = zero, .scratch_bytes = zero},
        .state = NEW(arena, LoweringState),
    };
    lowering->state->origin = point_create(lowering);
    lowering->state->fits_32_bits = kernel_fits_32_bits(table, kernel);
    lower_assume(lowering, one);
    return lowering;
}

KirValue lower_parameter(Lowering *lowering, Sym value)
{
    REQUIRE(!value->indices);
    PUSH(sym_table_arena(lowering->table), lowering->launch.scalars, value);
    return kir_scalar_parameter(lowering->function);
}

KirValue lower_argument(Lowering *lowering, Sym value)
{
    KirValue *slot = (KirValue *)map_slot(lowering->arena, &lowering->state->scalars, &value->id, sizeof value->id);
    if (!*slot)
        *slot = lower_parameter(lowering, value);
    return *slot;
}

static KirValue pointer_argument(Lowering *lowering, Buffer *buffer, DType dtype, Sym base, bool written)
{
    Sym offset = base ? sym_multiply_int(base, dtype_bytes(dtype)) : sym_constant(lowering->table, 0);
    intptr_t key[] = {(intptr_t)buffer, offset->id, written};
    KirValue *slot = (KirValue *)map_slot(lowering->arena, &lowering->state->pointers, key, sizeof key);
    if (!*slot) {
        *slot = kir_pointer_parameter(lowering->function, dtype, written);
        PUSH(sym_table_arena(lowering->table), lowering->launch.pointers, (PointerArgument){buffer, offset});
    }
    return *slot;
}

KirValue lower_pointer(Lowering *lowering, const Pointer *pointer)
{
    return pointer_argument(lowering, pointer->buffer, pointer->buffer->dtype, pointer->base, pointer->written);
}

int lower_pointer_position(Lowering *lowering, const Pointer *pointer)
{
    return (int)lower_pointer(lowering, pointer)->immediate;
}

KirValue lower_error_word(Lowering *lowering)
{
    return pointer_argument(lowering, NULL, DTYPE_I32, NULL, true);
}

KirValue lower_counters(Lowering *lowering)
{
    return kir_offset_int(lower_error_word(lowering), 1);
}

KirValue lower_gate(Lowering *lowering, const Pointer *pointer)
{
    if (!pointer->gated)
        return NULL;
    KirValue address = lower_error_word(lowering);
    bool may_change = lowering_rules(lowering)->shares_error_word && kernel_has_checks(lowering->kernel);
    KirValue word = may_change ? kir_atomic_load(address) : kir_load(address, 1, 0, NULL);
    return kir_equal(word, kir_integer(lowering->function, DTYPE_I32, 0));
}

Sym lower_index(Lowering *lowering, KirValue value, Sym extent)
{
    REQUIRE(dtype_is_integer(value->dtype) && value->lanes == 1);
    if (sym_is_constant(extent) && extent->value <= 1)
        return sym_constant(lowering->table, 0);
    Sym variable = sym_fresh_index(extent);
    if (variable->kind == SYM_INDEX)
        *map_slot(lowering->arena, &lowering->state->variables, &variable->value, sizeof variable->value) = value;
    return variable;
}

Sym name_index(Lowering *lowering, Sym value, Sym extent)
{
    return sym_is_constant(value) ? value : lower_index(lowering, lower_sym(lowering, value), extent);
}

Sym lower_for(Lowering *lowering, Sym trips)
{
    Sym extent = trips->indices ? sym_upper_bound(trips) : trips;
    KirValue end = lower_sym(lowering, trips);
    KirValue zero = kir_integer(lowering->function, end->dtype, 0);
    KirValue one = kir_integer(lowering->function, end->dtype, 1);
    return lower_index(lowering, kir_for(zero, end, one), extent ? extent : trips);
}

KirValue lower_sym(Lowering *lowering, Sym value)
{
    return evaluate_sym(lowering->state->origin, value, lowering->index_dtype);
}

KirValue lower_condition(Lowering *lowering, Sym condition)
{
    return evaluate_condition(lowering->state->origin, condition);
}
