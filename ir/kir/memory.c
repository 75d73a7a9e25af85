/* Parameters, pointers, loads and stores. */
#include "ir/kir/instruction.h"

KirValue kir_pointer_parameter(KirFunction *function, DType dtype, bool written)
{
    KirInstruction form = {KIR_POINTER_PARAMETER, .dtype = dtype, .lanes = 1,
                           .space = written ? SPACE_GLOBAL : SPACE_READ_ONLY, .immediate = function->pointer_count++};
    return kir_append(function, form);
}

KirValue kir_scalar_parameter(KirFunction *function)
{
    KirInstruction form = {KIR_SCALAR_PARAMETER, .dtype = DTYPE_I64, .lanes = 1, .immediate = function->scalar_count++};
    return kir_append(function, form);
}

KirValue kir_first_task(KirFunction *function)
{
    return kir_append(function, (KirInstruction){KIR_FIRST_TASK, .dtype = DTYPE_I64, .lanes = 1});
}

KirValue kir_end_task(KirFunction *function)
{
    return kir_append(function, (KirInstruction){KIR_END_TASK, .dtype = DTYPE_I64, .lanes = 1});
}

KirValue kir_scratch(KirFunction *function, DType dtype)
{
    return kir_append(function, (KirInstruction){KIR_SCRATCH, .dtype = dtype, .lanes = 1, .space = SPACE_GLOBAL});
}

KirValue kir_local_array(KirFunction *function, DType dtype, int64_t elements)
{
    KirInstruction form = {KIR_ARRAY, .dtype = dtype, .lanes = 1, .space = SPACE_LOCAL, .immediate = elements};
    return kir_append(function, form);
}

static KirValue append_offset(KirValue pointer, KirValue offset)
{
    KirInstruction form = {KIR_OFFSET, .dtype = pointer->dtype, .lanes = 1, .space = pointer->space,
                           KIR_OPERANDS(pointer, offset)};
    return kir_append(pointer->function, form);
}

/* Takes a trailing constant off a pointer. */
static KirValue without_displacement(KirValue pointer, int64_t *displacement)
{
    *displacement = 0;
    return pointer->kind == KIR_OFFSET && kir_is_integer(pointer->operands[1], displacement) ? pointer->operands[0]
                                                                                             : pointer;
}

KirValue kir_offset_int(KirValue pointer, int64_t offset)
{
    REQUIRE(pointer->space != SPACE_NONE);
    int64_t displacement;
    pointer = without_displacement(pointer, &displacement);
    displacement = (int64_t)((uint64_t)displacement + (uint64_t)offset);
    return displacement ? append_offset(pointer, kir_integer(pointer->function, DTYPE_I64, displacement)) : pointer;
}

/* Constants go last, where the instruction that uses the address adds them. */
KirValue kir_offset(KirValue pointer, KirValue offset)
{
    REQUIRE(pointer->space != SPACE_NONE && dtype_is_integer(offset->dtype) && offset->lanes == 1);
    int64_t constant, displacement;
    if (kir_is_integer(offset, &constant))
        return kir_offset_int(pointer, constant);
    if (offset->dtype != DTYPE_I32)
        offset = kir_cast(offset, DTYPE_I64);
    /* With a small constant taken off, an i32 offset still has not wrapped. */
    if (offset->kind == KIR_OPERATION && offset->op == OP_ADD && kir_is_integer(offset->operands[1], &constant) &&
        constant > -(1 << 30) && constant < 1 << 30)
        return kir_offset_int(kir_offset(pointer, offset->operands[0]), constant);
    /* What an inner loop does not change goes into the pointer, so accesses that move alike share one index. */
    if (kir_rules(pointer->function)->has_simd && offset->dtype == DTYPE_I64 && offset->kind == KIR_OPERATION &&
        offset->op == OP_ADD) {
        int inner = kir_loop_depth(offset->operands[1]) > kir_loop_depth(offset->operands[0]);
        if (kir_loop_depth(offset->operands[!inner]) < kir_loop_depth(offset->operands[inner]))
            return kir_offset(kir_offset(pointer, offset->operands[!inner]), offset->operands[inner]);
    }
    pointer = without_displacement(pointer, &displacement);
    return kir_offset_int(append_offset(pointer, offset), displacement);
}

KirValue kir_pointer_cast(KirValue pointer, DType dtype)
{
    REQUIRE(pointer->space != SPACE_NONE);
    if (pointer->kind == KIR_POINTER_CAST)
        pointer = pointer->operands[0];
    if (pointer->dtype == dtype)
        return pointer;
    KirInstruction form = {KIR_POINTER_CAST, .dtype = dtype, .lanes = 1, .space = pointer->space,
                           KIR_OPERANDS(pointer)};
    return kir_append(pointer->function, form);
}

/* Leaves the mask in its simplest form, NULL if it always holds. False if it never does. */
static bool simplify_mask(KirValue *mask, int lanes)
{
    if (!*mask)
        return true;
    REQUIRE((*mask)->dtype == DTYPE_BOOL && ((*mask)->lanes == 1 || (*mask)->lanes == lanes));
    if ((*mask)->kind == KIR_SPLAT)
        *mask = (*mask)->operands[0];
    int64_t constant = 1;
    if (kir_is_integer(*mask, &constant))
        *mask = NULL;
    return constant;
}

/* `form` lists the mask as its last operand, even when there is none. */
static KirValue append_access(KirInstruction form)
{
    form.count -= !form.operands[form.count - 1];
    return kir_append(form.operands[0]->function, form);
}

static KirValue zeros(KirValue pointer, int lanes)
{
    return kir_splat(kir_integer(pointer->function, pointer->dtype, 0), lanes);
}

static int access_alignment(KirValue pointer, int alignment)
{
    REQUIRE(pointer->space != SPACE_NONE && (alignment & (alignment - 1)) == 0);
    return alignment ? alignment : dtype_bytes(pointer->dtype);
}

KirValue kir_load(KirValue pointer, int lanes, int alignment, KirValue mask)
{
    if (!simplify_mask(&mask, lanes))
        return zeros(pointer, lanes);
    if (pointer->dtype == DTYPE_BOOL)
        return kir_cast(kir_load(kir_pointer_cast(pointer, DTYPE_U8), lanes, alignment, mask), DTYPE_BOOL);
    if (mask && kir_works_by_lane(pointer->function, mask->lanes))
        return kir_gather(pointer, kir_iota(pointer->function, DTYPE_I32, lanes), mask);
    return append_access((KirInstruction){KIR_LOAD, .dtype = pointer->dtype, .lanes = lanes,
                                          .immediate = access_alignment(pointer, alignment),
                                          KIR_OPERANDS(pointer, mask)});
}

void kir_store(KirValue pointer, KirValue value, int alignment, KirValue mask)
{
    REQUIRE(pointer->dtype == value->dtype && pointer->space != SPACE_READ_ONLY && value->space == SPACE_NONE);
    if (mask && mask->lanes > 1)
        value = kir_splat(value, mask->lanes);
    if (!simplify_mask(&mask, value->lanes))
        return;
    if (pointer->dtype == DTYPE_BOOL) {
        value = kir_cast(value, DTYPE_U8);
        pointer = kir_pointer_cast(pointer, DTYPE_U8);
    }
    if (mask && kir_works_by_lane(pointer->function, mask->lanes))
        kir_scatter(pointer, kir_iota(pointer->function, DTYPE_I32, value->lanes), value, mask);
    else
        append_access((KirInstruction){KIR_STORE, .immediate = access_alignment(pointer, alignment),
                                       KIR_OPERANDS(pointer, value, mask)});
}

static KirValue signed_offsets(KirValue offsets)
{
    return offsets->dtype == DTYPE_I32 ? offsets : kir_cast(offsets, DTYPE_I64);
}

KirValue kir_gather(KirValue pointer, KirValue offsets, KirValue mask)
{
    int lanes = mask && mask->lanes > 1 ? mask->lanes : offsets->lanes;
    if (!simplify_mask(&mask, lanes))
        return zeros(pointer, lanes);
    if (lanes == 1 || !kir_rules(pointer->function)->has_simd) {
        KirValue scalars[KIR_MAXIMUM_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            KirValue place = kir_offset(pointer, kir_extract(offsets, lane));
            scalars[lane] = kir_load(place, 1, 0, mask ? kir_extract(mask, lane) : NULL);
        }
        return kir_vector(scalars, lanes);
    }
    if (pointer->dtype == DTYPE_BOOL)
        return kir_cast(kir_gather(kir_pointer_cast(pointer, DTYPE_U8), offsets, mask), DTYPE_BOOL);
    offsets = kir_splat(signed_offsets(offsets), lanes);
    return append_access(
        (KirInstruction){KIR_GATHER, .dtype = pointer->dtype, .lanes = lanes, KIR_OPERANDS(pointer, offsets, mask)});
}

void kir_scatter(KirValue pointer, KirValue offsets, KirValue value, KirValue mask)
{
    REQUIRE(pointer->dtype == value->dtype && pointer->space != SPACE_READ_ONLY);
    int lanes = mask && mask->lanes > 1 ? mask->lanes : offsets->lanes > 1 ? offsets->lanes : value->lanes;
    if (!simplify_mask(&mask, lanes))
        return;
    if (lanes == 1 || !kir_rules(pointer->function)->has_simd) {
        for (int lane = 0; lane < lanes; lane++) {
            KirValue place = kir_offset(pointer, kir_extract(offsets, lane)), scalar = kir_extract(value, lane);
            kir_store(place, scalar, 0, mask ? kir_extract(mask, lane) : NULL);
        }
        return;
    }
    if (pointer->dtype == DTYPE_BOOL) {
        value = kir_cast(value, DTYPE_U8);
        pointer = kir_pointer_cast(pointer, DTYPE_U8);
    }
    offsets = kir_splat(signed_offsets(offsets), lanes);
    value = kir_splat(value, lanes);
    append_access((KirInstruction){KIR_SCATTER, KIR_OPERANDS(pointer, offsets, value, mask)});
}

void kir_prefetch(KirValue pointer, int locality)
{
    REQUIRE(pointer->space != SPACE_NONE && locality >= 0 && locality <= 3);
    kir_append(pointer->function, (KirInstruction){KIR_PREFETCH, .immediate = locality, KIR_OPERANDS(pointer)});
}

void kir_free_registers(KirFunction *function)
{
    kir_append(function, (KirInstruction){KIR_FREE_REGISTERS});
}

KirValue kir_atomic(Op op, KirValue pointer, KirValue value)
{
    REQUIRE(pointer->space == SPACE_GLOBAL || pointer->space == SPACE_SHARED);
    REQUIRE(pointer->dtype == value->dtype && value->lanes == 1 && dtype_bytes(value->dtype) >= 4);
    REQUIRE(op == OP_ADD ||
            (dtype_is_integer(value->dtype) && op != OP_MULTIPLY && op_table[op].properties & COMBINES));
    return kir_append(value->function, (KirInstruction){KIR_ATOMIC, op, value->dtype, 1, KIR_OPERANDS(pointer, value)});
}

KirValue kir_atomic_load(KirValue pointer)
{
    REQUIRE(pointer->space == SPACE_GLOBAL && dtype_bytes(pointer->dtype) >= 4);
    return kir_append(pointer->function,
                      (KirInstruction){KIR_ATOMIC, OP_NONE, pointer->dtype, 1, .immediate = dtype_bytes(pointer->dtype),
                                       KIR_OPERANDS(pointer)});
}
