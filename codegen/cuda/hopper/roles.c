/* The producer and the consumers of a block, and the rings of stages between them. */
#include "codegen/cuda/hopper/hopper.h"

/* What ptxas gives each thread of three warpgroups. Two have all that a thread can use anyway. */
enum { LAUNCH_REGISTERS = 168 };

static Grid role_of(Grid block, KirValue thread, int threads)
{
    block.thread = lower_index(block.lowering, thread, sym_constant(block.lowering->table, threads));
    block.threads = threads;
    return block;
}

Roles roles_open(Scheduler *scheduler, const Kernel *kernel, Sym condition, Sym blocks, int rows,
                 int producer_registers)
{
    int consumer_threads = rows / WGMMA_ROWS * WARPGROUP_THREADS;
    Grid block = grid_open(scheduler, kernel, condition, blocks, consumer_threads + WARPGROUP_THREADS);
    KirFunction *function = block.lowering->function;
    block.lowering->resident_blocks = 1; /* otherwise ptxas ignores setmaxnreg */
    KirValue thread = kir_thread_id(function);
    KirValue warpgroup = kir_divide_unsigned(thread, kir_integer(function, DTYPE_I32, WARPGROUP_THREADS));
    return (Roles){block, role_of(block, kir_binary_int(OP_AND, thread, WARPGROUP_THREADS - 1), WARPGROUP_THREADS),
                   role_of(block, thread, consumer_threads),
                   kir_warp_shuffle(WARP_INDEX, warpgroup, kir_integer(function, DTYPE_I32, 0)), producer_registers};
}

KirValue is_first_thread(Grid grid)
{
    return lower_condition(grid.lowering, sym_less(grid.thread, sym_constant(grid.lowering->table, 1)));
}

void begin_one_thread(Grid role)
{
    role.thread = sym_divide_int(role.thread, WARP_THREADS);
    kir_if(is_first_thread(role));
    kir_if(kir_elect(role.lowering->function));
}

void end_one_thread(Grid role)
{
    kir_end(role.lowering->function);
    kir_end(role.lowering->function);
}

KirValue shared_address(KirFunction *function, int byte)
{
    return kir_add_int(kir_shared_address(kir_dynamic_shared(function, DTYPE_U8)), byte);
}

static void add_mbarriers(Roles *roles, int count, int arrivals)
{
    KirFunction *function = roles->block.lowering->function;
    kir_if(is_first_thread(roles->block));
    for (int k = 0; k < count; k++)
        kir_mbarrier_init(shared_address(function, roles->mbarriers++ * MBARRIER_BYTES), arrivals);
    kir_end(function);
}

KirValue roles_add_mbarrier(Roles *roles, int arrivals)
{
    add_mbarriers(roles, 1, arrivals);
    return shared_address(roles->block.lowering->function, (roles->mbarriers - 1) * MBARRIER_BYTES);
}

Ring ring_create(Roles *roles, int stages, int stage_bytes, int producer_arrivals)
{
    Ring ring = {stages, stage_bytes, roles->mbarriers};
    REQUIRE(stages >= 2 && stage_bytes % SWIZZLE_PERIOD == 0);
    add_mbarriers(roles, stages, producer_arrivals);
    add_mbarriers(roles, stages, roles->consumers.threads / WARP_THREADS);
    return ring;
}

static bool moves_registers(const Roles *roles)
{
    return roles->consumers.threads > WARPGROUP_THREADS;
}

void roles_begin_producer(const Roles *roles)
{
    Lowering *lowering = roles->block.lowering;
    REQUIRE(lowering->shared_bytes <= HOPPER_SHARED_BYTES);
    kir_proxy_fence(lowering->function);
    kir_barrier(lowering->function);
    kir_if(kir_binary_int(OP_EQUAL, roles->warpgroup, roles->consumers.threads / WARPGROUP_THREADS));
    if (moves_registers(roles))
        kir_set_registers(lowering->function, roles->producer_registers, false);
}

void roles_begin_consumers(const Roles *roles)
{
    KirFunction *function = roles->block.lowering->function;
    kir_else(function);
    if (moves_registers(roles))
        kir_set_registers(function, LAUNCH_REGISTERS + (LAUNCH_REGISTERS - roles->producer_registers) / 2, true);
}

Cursor cursor_create(KirFunction *function, const Ring *ring)
{
    return (Cursor){ring, kir_variable(kir_integer(function, DTYPE_I32, 0))};
}

/* A cursor counts in rounds of a power of two, and skips the places that the ring lacks. */
static Stage next_stage(const Cursor *cursor, bool wants_empty)
{
    const Ring *ring = cursor->ring;
    int round = (int)next_power_of_two(ring->stages);
    KirValue count = kir_get(cursor->count), number = kir_binary_int(OP_AND, count, round - 1);
    KirFunction *function = kir_function(number);
    KirValue parity = kir_binary_int(OP_AND, kir_divide_unsigned(count, kir_integer(function, DTYPE_I32, round)), 1);
    KirValue first = shared_address(function, ring->first_mbarrier * MBARRIER_BYTES);
    KirValue full = kir_add(first, kir_multiply_int(number, MBARRIER_BYTES));
    Stage stage = {kir_multiply_int(number, ring->stage_bytes), full, kir_add_int(full, ring->stages * MBARRIER_BYTES),
                   parity};
    /* The producer is a round ahead, and a new mbarrier passes for one whose odd phase has just ended. */
    KirValue flipped = kir_binary_int(OP_XOR, parity, 1);
    kir_mbarrier_wait(wants_empty ? stage.empty : stage.full, wants_empty ? flipped : parity, !wants_empty);
    KirValue wraps = kir_binary_int(OP_EQUAL, number, ring->stages - 1), next = kir_add_int(count, 1);
    kir_set(cursor->count,
            round == ring->stages ? next : kir_select(wraps, kir_add_int(next, round - ring->stages), next));
    return stage;
}

Stage next_empty(const Cursor *cursor)
{
    return next_stage(cursor, true);
}

Stage next_full(const Cursor *cursor)
{
    return next_stage(cursor, false);
}

void release_stage(Grid consumers, KirValue empty)
{
    consumers.thread = sym_modulo_int(consumers.thread, WARP_THREADS);
    kir_if(is_first_thread(consumers));
    kir_mbarrier_arrive(empty, 0);
    kir_end(consumers.lowering->function);
}
