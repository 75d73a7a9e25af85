/* The kernel IR's instructions for sm_90a: mbarriers, TMA and wgmma. They name a place in shared memory by its address,
 * as an i32. */
#ifndef FXC_IR_KIR_HOPPER_H
#define FXC_IR_KIR_HOPPER_H

#include "ir/kir/kir.h"

enum {
    MBARRIER_BYTES = 8,
    WGMMA_ROWS = 64,
    WGMMA_K_BYTES = 32,
    /* Tiles have the 128-byte swizzle, whose pattern follows the address and repeats after eight lines. */
    SWIZZLE_BYTES = 128,
    SWIZZLE_PERIOD = 8 * SWIZZLE_BYTES,
};

KirValue kir_shared_address(KirValue pointer);
/* True in one thread of a whole warp. Behind any other condition, ptxas puts each TMA copy in a loop over the threads.
 */
KirValue kir_elect(KirFunction *function);

/* A phase of an mbarrier ends once it has had its arrivals, and the bytes that those told it to expect. */
void kir_mbarrier_init(KirValue mbarrier, int arrivals);
void kir_mbarrier_arrive(KirValue mbarrier, int expected_bytes);
/* The phase must also wait for the thread's kir_copy_async so far. It counts as no arrival. */
void kir_mbarrier_add_copies(KirValue mbarrier);
/* Until the last phase with this parity has ended. The kernel traps if that takes many seconds. */
void kir_mbarrier_wait(KirValue mbarrier, KirValue parity, bool during_wgmma);
/* Lets TMA and wgmma see the ordinary writes to shared memory that this thread has made, or has waited for. */
void kir_proxy_fence(KirFunction *function);

/* Each call adds a parameter. */
KirValue kir_tensor_map_parameter(KirFunction *function);
/* TMA: starts to copy the map's box at these i32 coordinates, and counts its bytes on the mbarrier. */
void kir_copy_tensor(KirValue shared, KirValue map, const KirValue *coordinates, int rank, KirValue mbarrier);

/* setmaxnreg, which a whole warpgroup executes. The count is a multiple of 8. */
void kir_set_registers(KirFunction *function, int count, bool grows);

/* Of a group of wgmma, each on WGMMA_ROWS x `columns` sums and WGMMA_K_BYTES of K. */
typedef struct {
    DType a, b; /* f32 stands for TF32 */
    int columns, steps;
    bool a_transposed, b_transposed; /* a line runs along M or N; only for the half types */
    bool a_is_held;                  /* in registers */
    bool accumulates;                /* otherwise the sums start at zero */
} WgmmaForm;

WgmmaForm wgmma_form_of(KirValue wgmma);
/* Fences, starts the steps and commits them. An operand of a step is a descriptor, as a u64, or 4 x u32 if it is
 * held. `sums` are the thread's columns / 2, which it replaces. Until the group has been waited for, nothing but a
 * further group may touch them, and the operands must stay as they are. */
void kir_wgmma(WgmmaForm form, const KirValue *a, const KirValue *b, KirValue *sums);
void kir_wait_wgmma(KirFunction *function, int pending_groups);

#endif
