#include "ir/kir/hopper.h"

#include "ir/kir/instruction.h"

KirValue kir_shared_address(KirValue pointer)
{
    REQUIRE(pointer->space == SPACE_SHARED);
    return kir_append(pointer->function,
                      (KirInstruction){KIR_SHARED_ADDRESS, .dtype = DTYPE_I32, .lanes = 1, KIR_OPERANDS(pointer)});
}

KirValue kir_elect(KirFunction *function)
{
    return kir_append(function, (KirInstruction){KIR_ELECT, .dtype = DTYPE_BOOL, .lanes = 1});
}

static void on_mbarrier(KirKind kind, KirValue mbarrier, int immediate)
{
    REQUIRE(mbarrier->dtype == DTYPE_I32 && mbarrier->space == SPACE_NONE);
    kir_append(mbarrier->function, (KirInstruction){kind, .immediate = immediate, KIR_OPERANDS(mbarrier)});
}

void kir_mbarrier_init(KirValue mbarrier, int arrivals)
{
    on_mbarrier(KIR_MBARRIER_INIT, mbarrier, arrivals);
}

void kir_mbarrier_arrive(KirValue mbarrier, int expected_bytes)
{
    on_mbarrier(KIR_MBARRIER_ARRIVE, mbarrier, expected_bytes);
}

void kir_mbarrier_add_copies(KirValue mbarrier)
{
    on_mbarrier(KIR_MBARRIER_COPIES, mbarrier, 0);
}

void kir_mbarrier_wait(KirValue mbarrier, KirValue parity, bool during_wgmma)
{
    REQUIRE(mbarrier->dtype == DTYPE_I32 && parity->dtype == DTYPE_I32);
    kir_append(mbarrier->function,
               (KirInstruction){KIR_MBARRIER_WAIT, .immediate = during_wgmma, KIR_OPERANDS(mbarrier, parity)});
}

void kir_proxy_fence(KirFunction *function)
{
    kir_append(function, (KirInstruction){KIR_PROXY_FENCE});
}

KirValue kir_tensor_map_parameter(KirFunction *function)
{
    return kir_append(function, (KirInstruction){KIR_MAP_PARAMETER, .dtype = DTYPE_U64, .lanes = 1,
                                                 .immediate = function->map_count++});
}

void kir_copy_tensor(KirValue shared, KirValue map, const KirValue *coordinates, int rank, KirValue mbarrier)
{
    KirValue *operands = NEW_ARRAY(map->function->arena, KirValue, 3 + rank);
    REQUIRE(map->kind == KIR_MAP_PARAMETER);
    operands[0] = shared;
    operands[1] = map;
    operands[2] = mbarrier;
    for (int d = 0; d < rank; d++) {
        REQUIRE(coordinates[d]->dtype == DTYPE_I32);
        operands[3 + d] = coordinates[d];
    }
    kir_append(map->function, (KirInstruction){KIR_COPY_TENSOR, .count = 3 + rank, .operands = operands});
}

void kir_set_registers(KirFunction *function, int count, bool grows)
{
    REQUIRE(count % 8 == 0);
    kir_append(function, (KirInstruction){KIR_SET_REGISTERS, .immediate = grows ? count : -count});
}

/* The immediate has a byte for each number, and then the flags. */
static int64_t packed_form(WgmmaForm form)
{
    int64_t flags = form.a_transposed + 2 * form.b_transposed + 4 * form.a_is_held + 8 * form.accumulates;
    return form.a | form.b << 8 | form.columns / 8 << 16 | form.steps << 24 | flags << 32;
}

WgmmaForm wgmma_form_of(KirValue wgmma)
{
    int numbers = (int)(wgmma->immediate & INT32_MAX), flags = (int)(wgmma->immediate >> 32);
    return (WgmmaForm){(DType)(numbers & 0xff),
                       (DType)(numbers >> 8 & 0xff),
                       (numbers >> 16 & 0xff) * 8,
                       numbers >> 24,
                       flags & 1,
                       flags & 2,
                       flags & 4,
                       flags & 8};
}

void kir_wgmma(WgmmaForm form, const KirValue *a, const KirValue *b, KirValue *sums)
{
    KirFunction *function = b[0]->function;
    DType dtype = dtype_is_byte(form.a) ? DTYPE_I32 : DTYPE_F32;
    REQUIRE(form.columns % 8 == 0 && form.columns <= 256);
    REQUIRE(dtype_is_half(form.a) || (!form.a_transposed && !form.b_transposed));
    KirValueList operands = {0};
    for (int e = 0; e < form.columns / 2 && form.accumulates; e++)
        PUSH(function->arena, operands, sums[e]);
    for (int step = 0; step < form.steps; step++) {
        REQUIRE(a[step]->lanes == (form.a_is_held ? 4 : 1) && b[step]->dtype == DTYPE_U64);
        for (int lane = 0; lane < a[step]->lanes; lane++)
            PUSH(function->arena, operands, kir_extract(a[step], lane));
        PUSH(function->arena, operands, b[step]);
    }
    KirValue group = kir_append(function, (KirInstruction){KIR_WGMMA, .dtype = dtype, .count = operands.count,
                                                           .immediate = packed_form(form), .operands = operands.items});
    for (int e = 0; e < form.columns / 2; e++)
        sums[e] = kir_append(
            function, (KirInstruction){KIR_WGMMA_SUM, .dtype = dtype, .lanes = 1, .immediate = e, KIR_OPERANDS(group)});
}

void kir_wait_wgmma(KirFunction *function, int pending_groups)
{
    kir_append(function, (KirInstruction){KIR_WAIT_WGMMA, .immediate = pending_groups});
}
