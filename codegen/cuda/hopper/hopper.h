/* What the schedules for sm_90a share. A block's last warpgroup, the producer, fills rings of stages in shared memory.
 * The others, its consumers, each multiply 64 rows with wgmma. */
#ifndef FXC_CODEGEN_CUDA_HOPPER_HOPPER_H
#define FXC_CODEGEN_CUDA_HOPPER_HOPPER_H

#include "codegen/cuda/gemm/tile.h"
#include "ir/kir/hopper.h"
#include "runtime/plan.h"

enum {
    WARPGROUP_THREADS = 4 * WARP_THREADS,
    HOPPER_SHARED_BYTES = 227 * 1024,
};

static inline Sym at_least(Sym size, int64_t least)
{
    return sym_less_equal(sym_constant(size->table, least), size);
}

/* Tensor maps (tensor_map.c). */

/* An operand as a strided tensor. Its first dimension runs along a line of the tile, and its second counts the lines.
 */
typedef struct TensorLayout {
    int rank;
    Sym sizes[PLAN_MAP_RANK], strides[PLAN_MAP_RANK], offset; /* in elements */
    Sym coordinates[PLAN_MAP_RANK];                           /* after the first two: of the batch axes */
} TensorLayout;

/* If TMA can copy the operand's load at some sizes, gives it a layout and those sizes' condition. */
bool operand_take_tensor_map(Arena *arena, Operand *operand, SymList batch);
/* A new parameter, for an operand whose tile has its shape. */
KirValue tensor_map_create(Lowering *lowering, const Operand *operand);
/* As operand_fetch, by one thread. The mbarrier gets the tile's bytes. */
void tensor_map_fetch(KirValue map, const Operand *operand, Lowering *lowering, Point *batch, Sym breadth, Sym k,
                      KirValue stage, KirValue mbarrier);

/* Roles and rings (roles.c). */

typedef struct {
    Grid block, producer, consumers;
    KirValue warpgroup;     /* an i32 that ptxas knows to be the same in a whole warp */
    int producer_registers; /* the consumers get the rest */
    int mbarriers;          /* so far */
} Roles;

/* Stages of tiles. Each has one mbarrier that says when it is full, and one for when it is empty again. */
typedef struct {
    int stages, stage_bytes;
    int first_mbarrier;
} Ring;

/* A role's place in a ring. */
typedef struct {
    const Ring *ring;
    KirVariable count;
} Cursor;

typedef struct {
    KirValue offset; /* in bytes, from the first stage */
    KirValue full, empty, parity;
} Stage;

/* The mbarriers lie at the start of shared memory, and the tiles from here on. */
enum { FIRST_TILE_BYTE = SWIZZLE_PERIOD };

Roles roles_open(Scheduler *scheduler, const Kernel *kernel, Sym condition, Sym blocks, int rows,
                 int producer_registers);
/* These two come before the roles part. */
KirValue roles_add_mbarrier(Roles *roles, int arrivals);
Ring ring_create(Roles *roles, int stages, int stage_bytes, int producer_arrivals);
/* The code after each of these is that role's. kir_end closes the second. */
void roles_begin_producer(const Roles *roles);
void roles_begin_consumers(const Roles *roles);
KirValue is_first_thread(Grid grid);
/* The code between these is for one thread of the role. */
void begin_one_thread(Grid role);
void end_one_thread(Grid role);
KirValue shared_address(KirFunction *function, int byte);

Cursor cursor_create(KirFunction *function, const Ring *ring);
/* Waits until the next stage is empty, or full. */
Stage next_empty(const Cursor *cursor);
Stage next_full(const Cursor *cursor);
/* A consumer's warp has finished with the stage. */
void release_stage(Grid consumers, KirValue empty);

/* Products (multiply.c). Each starts one group of wgmma. Its sums are in the accumulator once that is waited for. */

/* Over the first `k` elements of the tiles' K. Without `accumulates`, the old sums are dropped. */
void start_product(const Roles *roles, const Accumulator *accumulator, const Operand *a, KirValue a_stage,
                   const Operand *b, KirValue b_stage, int k, bool accumulates);
/* The sums of an earlier product with the same rows, as the words of a first operand of a half type. */
KirValue *held_words(Arena *arena, const KirValue *sums, int count, DType dtype);
void start_held_product(const Accumulator *accumulator, const KirValue *words, const Operand *b, KirValue b_stage);

#endif
