/* The instructions of a GPU. */
#include "ir/kir/instruction.h"

static KirValue special_register(KirFunction *function, KirKind kind, int dimension)
{
    REQUIRE(dimension >= 0 && dimension < 3);
    return kir_append(function, (KirInstruction){kind, .dtype = DTYPE_I32, .lanes = 1, .immediate = dimension});
}

KirValue kir_thread_id(KirFunction *function)
{
    return special_register(function, KIR_THREAD_ID, 0);
}

KirValue kir_block_id(KirFunction *function, int dimension)
{
    return special_register(function, KIR_BLOCK_ID, dimension);
}

KirValue kir_block_count(KirFunction *function, int dimension)
{
    return special_register(function, KIR_BLOCK_COUNT, dimension);
}

KirValue kir_shared_array(KirFunction *function, DType dtype, int64_t elements)
{
    KirInstruction form = {KIR_ARRAY, .dtype = dtype, .lanes = 1, .space = SPACE_SHARED, .immediate = elements};
    return kir_append(function, form);
}

KirValue kir_dynamic_shared(KirFunction *function, DType dtype)
{
    KirInstruction form = {KIR_DYNAMIC_SHARED, .dtype = DTYPE_U8, .lanes = 1, .space = SPACE_SHARED};
    return kir_pointer_cast(kir_append(function, form), dtype);
}

void kir_barrier(KirFunction *function)
{
    kir_append(function, (KirInstruction){KIR_BARRIER});
}

void kir_fence(KirFunction *function)
{
    kir_append(function, (KirInstruction){KIR_FENCE});
}

void kir_warp_barrier(KirFunction *function)
{
    kir_append(function, (KirInstruction){KIR_WARP_BARRIER});
}

/* The hardware moves one 32-bit word at a time. */
KirValue kir_warp_shuffle(WarpShuffle mode, KirValue value, KirValue source)
{
    DType dtype = value->dtype;
    int bytes = dtype_bytes(dtype);
    REQUIRE(source->dtype == DTYPE_I32 && source->lanes == 1);
    if (dtype == DTYPE_BOOL)
        return kir_cast(kir_warp_shuffle(mode, kir_cast(value, DTYPE_U32), source), dtype);
    if (value->lanes * bytes % 4) {
        DType narrow = kir_unsigned_dtype(bytes);
        KirValue words = kir_cast(kir_bitcast(value, narrow), DTYPE_U32);
        return kir_bitcast(kir_cast(kir_warp_shuffle(mode, words, source), narrow), dtype);
    }
    KirValue words = kir_bitcast(value, DTYPE_U32), moved[KIR_MAXIMUM_LANES];
    for (int i = 0; i < words->lanes; i++) {
        KirValue word = kir_extract(words, i);
        moved[i] = kir_append(value->function, (KirInstruction){KIR_WARP_SHUFFLE, .dtype = DTYPE_U32, .lanes = 1,
                                                                .immediate = mode, KIR_OPERANDS(word, source)});
    }
    return kir_bitcast(kir_vector(moved, words->lanes), dtype);
}

KirValue kir_load_matrices(KirValue shared_row, int count, bool transpose)
{
    REQUIRE(shared_row->space == SPACE_SHARED && (count == 1 || count == 2 || count == 4));
    KirInstruction form = {KIR_LOAD_MATRICES, .dtype = DTYPE_U32, .lanes = count, .immediate = transpose,
                           KIR_OPERANDS(shared_row)};
    return kir_append(shared_row->function, form);
}

void kir_copy_async(KirValue shared, KirValue global, int bytes, KirValue mask)
{
    KirFunction *function = shared->function;
    REQUIRE(shared->space == SPACE_SHARED && (global->space == SPACE_READ_ONLY || global->space == SPACE_GLOBAL));
    REQUIRE((bytes == 4 || bytes == 8 || bytes == 16) && (!mask || mask->lanes == 1));
    KirValue all = kir_integer(function, DTYPE_I32, bytes);
    KirValue read = mask ? kir_select(mask, all, kir_integer(function, DTYPE_I32, 0)) : all;
    KirInstruction form = {KIR_COPY_ASYNC, .immediate = bytes, KIR_OPERANDS(shared, global, read)};
    form.count -= read == all;
    kir_append(function, form);
}

void kir_commit_copies(KirFunction *function)
{
    kir_append(function, (KirInstruction){KIR_COMMIT_COPIES});
}

void kir_wait_copies(KirFunction *function, int pending_groups)
{
    kir_append(function, (KirInstruction){KIR_WAIT_COPIES, .immediate = pending_groups});
}

KirValue kir_mma(DType a_dtype, DType b_dtype, KirValue a, KirValue b, KirValue c)
{
    a = kir_bitcast(a, DTYPE_U32);
    b = kir_bitcast(b, DTYPE_U32);
    bool of_bytes = dtype_is_byte(a_dtype) && dtype_is_byte(b_dtype);
    DType sums = of_bytes ? DTYPE_I32 : DTYPE_F32;
    REQUIRE(of_bytes || (a_dtype == b_dtype && (dtype_is_half(a_dtype) || a_dtype == DTYPE_F32)));
    REQUIRE(a->lanes == 4 && b->lanes == 2 && c->dtype == sums && (c->lanes == 4 || c->lanes == 1));
    KirValue registers[10];
    for (int i = 0; i < 10; i++)
        registers[i] = i < 4 ? kir_extract(a, i) : i < 6 ? kir_extract(b, i - 4) : kir_extract(c, i - 6);
    KirInstruction form = {KIR_MMA, .dtype = sums, .lanes = 4, .count = 10, .operands = registers};
    form.immediate = a_dtype + DTYPE_COUNT * b_dtype;
    return kir_append(a->function, form);
}

KirValue kir_permute_bytes(KirValue a, KirValue b, const int picks[4])
{
    REQUIRE(a->dtype == DTYPE_U32 && b->dtype == DTYPE_U32 && a->lanes == 1 && b->lanes == 1);
    KirInstruction form = {KIR_PERMUTE_BYTES, .dtype = DTYPE_U32, .lanes = 1, KIR_OPERANDS(a, b)};
    for (int k = 0; k < 4; k++)
        form.immediate |= picks[k] << 4 * k;
    return kir_append(a->function, form);
}

KirValue kir_on_pairs(Op op, KirValue a, KirValue b)
{
    DType dtype = a->dtype;
    REQUIRE(dtype_is_half(dtype) && b->dtype == dtype && a->lanes == b->lanes);
    REQUIRE(op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY);
    a = kir_bitcast(a, DTYPE_U32);
    b = kir_bitcast(b, DTYPE_U32);
    KirValue results[KIR_MAXIMUM_LANES];
    for (int i = 0; i < a->lanes; i++) {
        KirValue left = kir_extract(a, i), right = kir_extract(b, i);
        results[i] = kir_append(a->function, (KirInstruction){KIR_ON_PAIRS, op, DTYPE_U32, 1, .immediate = dtype,
                                                              KIR_OPERANDS(left, right)});
    }
    return kir_bitcast(kir_vector(results, a->lanes), dtype);
}

static KirValue on_each_f32(KirKind kind, KirValue value)
{
    REQUIRE(value->dtype == DTYPE_F32);
    KirValue results[KIR_MAXIMUM_LANES];
    for (int lane = 0; lane < value->lanes; lane++) {
        KirValue scalar = kir_extract(value, lane);
        results[lane] =
            kir_append(value->function, (KirInstruction){kind, .dtype = DTYPE_F32, .lanes = 1, KIR_OPERANDS(scalar)});
    }
    return kir_vector(results, value->lanes);
}

KirValue kir_round_tf32(KirValue value)
{
    return on_each_f32(KIR_ROUND_TF32, value);
}

KirValue kir_approximate_exp2(KirValue a)
{
    return on_each_f32(KIR_APPROXIMATE_EXP2, a);
}

KirValue kir_approximate_inverse(KirValue a)
{
    return on_each_f32(KIR_APPROXIMATE_INVERSE, a);
}
