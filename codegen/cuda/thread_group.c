/* Reductions and scans among the threads that share a row: shuffles inside a warp, and shared memory between warps.
 * The order of combining depends on the group's shape alone, so a run repeats bit for bit. */
#include "codegen/cuda/cuda.h"

ThreadGroup group_create(Grid grid, Sym block, int size, int stride, int lanes)
{
    Lowering *lowering = grid.lowering;
    int groups = lowering->threads / size;
    Sym place = sym_modulo_int(sym_divide_int(grid.thread, stride), size);
    Sym bundle = sym_multiply_int(sym_divide_int(grid.thread, stride * size), stride);
    Sym local = sym_add(bundle, sym_modulo_int(grid.thread, stride));
    ThreadGroup group = {grid, size, stride, name_index(lowering, place, sym_constant(lowering->table, size))};
    group.number =
        sym_add(sym_multiply_int(block, groups), name_index(lowering, local, sym_constant(lowering->table, groups)));
    group.slot_bytes = lowering->threads / WARP_THREADS * stride * lanes * (int)sizeof(double);
    return group;
}

KirValue warp_reduce(Op op, KirValue value, int count, int stride)
{
    for (int distance = count / 2; distance; distance /= 2) {
        KirValue partner = kir_integer(kir_function(value), DTYPE_I32, distance * stride);
        value = kir_binary(op, value, kir_warp_shuffle(WARP_XOR, value, partner));
    }
    return value;
}

static int members_in_warp(const ThreadGroup *group)
{
    return (int)smaller(group->size, WARP_THREADS / group->stride);
}

/* The last member in each warp publishes its value. Gives the address of the one from the group's first warp; the
 * others follow at `stride` values apart. Two slots take turns, so that one barrier an exchange is enough. */
static KirValue publish(ThreadGroup *group, KirValue value)
{
    Lowering *lowering = group->grid.lowering;
    int lanes = kir_lanes(value), members = members_in_warp(group), warps = group->size / members;
    int parity = group->exchanges++ % 2, alignment = (int)smaller(lanes * dtype_bytes(kir_dtype(value)), CHUNK_BYTES);
    lowering->shared_bytes = (int)larger(lowering->shared_bytes, (parity + 1) * group->slot_bytes);
    KirValue slot = kir_offset_int(kir_dynamic_shared(lowering->function, DTYPE_U8), parity * group->slot_bytes);
    slot = kir_pointer_cast(slot, kir_dtype(value));

    Sym warp = sym_divide_int(group->grid.thread, WARP_THREADS);
    Sym column = sym_modulo_int(group->grid.thread, group->stride);
    Sym own = sym_multiply_int(sym_add(sym_multiply_int(warp, group->stride), column), lanes);
    Sym first = sym_multiply_int(sym_divide_int(warp, warps), warps * group->stride);
    Sym last = sym_equal(sym_modulo_int(group->member, members), sym_constant(lowering->table, members - 1));
    KirValue is_last = lower_condition(lowering, last);
    kir_store(kir_offset(slot, lower_sym(lowering, own)), value, alignment, is_last);
    kir_barrier(lowering->function);
    return kir_offset(slot, lower_sym(lowering, sym_multiply_int(sym_add(first, column), lanes)));
}

static KirValue published_value(const ThreadGroup *group, KirValue first, int warp, int lanes)
{
    int alignment = (int)smaller(lanes * dtype_bytes(kir_dtype(first)), CHUNK_BYTES);
    return kir_load(kir_offset_int(first, warp * group->stride * lanes), lanes, alignment, NULL);
}

KirValue group_reduce(ThreadGroup *group, Op op, KirValue value)
{
    int members = members_in_warp(group), warps = group->size / members, lanes = kir_lanes(value);
    value = warp_reduce(op, value, members, group->stride);
    if (warps == 1)
        return value;
    KirValue first = publish(group, value);
    if (group->stride * lanes == 1)
        return kir_reduce(
            op, kir_load(first, warps, (int)smaller(warps * dtype_bytes(kir_dtype(value)), CHUNK_BYTES), NULL));
    value = published_value(group, first, 0, lanes);
    for (int warp = 1; warp < warps; warp++)
        value = kir_binary(op, value, published_value(group, first, warp, lanes));
    return value;
}

/* The value of the member `distance` places back in the same warp, or else the identity. */
static KirValue earlier_value(const ThreadGroup *group, Op op, KirValue value, int distance)
{
    Lowering *lowering = group->grid.lowering;
    KirValue moved =
        kir_warp_shuffle(WARP_UP, value, kir_integer(lowering->function, DTYPE_I32, distance * group->stride));
    Sym place = sym_modulo_int(group->member, members_in_warp(group));
    KirValue exists = lower_condition(lowering, sym_less_equal(sym_constant(lowering->table, distance), place));
    return kir_select(exists, moved, identity_value(lowering, op, kir_dtype(value)));
}

KirValue group_scan(ThreadGroup *group, Op op, KirValue value, KirValue *total)
{
    Lowering *lowering = group->grid.lowering;
    int members = members_in_warp(group), warps = group->size / members;
    KirValue identity = identity_value(lowering, op, kir_dtype(value));
    for (int distance = 1; distance < members; distance *= 2)
        value = kir_binary(op, earlier_value(group, op, value, distance), value);
    KirValue before = members > 1 ? earlier_value(group, op, value, 1) : identity;
    if (warps == 1) {
        KirValue last = kir_binary_int(OP_OR, kir_thread_id(lowering->function), (members - 1) * group->stride);
        *total =
            members > 1 ? kir_warp_shuffle(WARP_INDEX, value, kir_binary_int(OP_AND, last, WARP_THREADS - 1)) : value;
        return before;
    }
    KirValue first = publish(group, value), earlier_warps = identity;
    *total = published_value(group, first, 0, 1);
    for (int warp = 1; warp < warps; warp++) {
        Sym is_earlier = sym_less_equal(sym_constant(lowering->table, warp * members), group->member);
        earlier_warps = kir_select(lower_condition(lowering, is_earlier), *total, earlier_warps);
        *total = kir_binary(op, *total, published_value(group, first, warp, 1));
    }
    kir_barrier(lowering->function); /* in a loop, the next exchange uses this same slot */
    return kir_binary(op, earlier_warps, before);
}
