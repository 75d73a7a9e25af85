/* What the CUDA schedules share. docs/internals/cuda.md describes them. */
#ifndef FXC_CODEGEN_CUDA_CUDA_H
#define FXC_CODEGEN_CUDA_CUDA_H

#include "codegen/cuda/parameters.h"
#include "codegen/schedule/merge_sort.h"
#include "codegen/schedule/schedule.h"
#include "codegen/schedule/sizes.h"

enum {
    WARP_THREADS = 32,
    CHUNK_BYTES = 16, /* a thread's widest access */
    MOST_LANES = 8,
};

typedef struct {
    CudaParameters parameters;
    const Kernel *guest; /* that the launches carry, or NULL */
    Sym guest_waits;     /* no launch so far carries it */
} CudaScheduler;

static inline const CudaParameters *parameters_of(const Scheduler *scheduler)
{
    return &((const CudaScheduler *)scheduler->own)->parameters;
}

typedef struct {
    Lowering *lowering;
    const CudaParameters *parameters;
    Sym block, thread; /* index variables */
    int threads;       /* that `thread` counts: the block's, or those of one role in it */
} Grid;

void cuda_pointwise(Scheduler *scheduler, Step *step);
/* Takes the sizes at which the kernel's large accesses run along two different axes, and gives their condition. */
Sym cuda_transpose(Scheduler *scheduler, Step *step);
void cuda_rows(Scheduler *scheduler, Step *step);
void cuda_scan(Scheduler *scheduler, Step *step);
/* Its launches carry no guest. */
void cuda_sort(Scheduler *scheduler, Step *step, Sort sort);
void cuda_scatter(Scheduler *scheduler, Step *step);
void cuda_gemm(Scheduler *scheduler, Step *step);
void cuda_attention(Scheduler *scheduler, Step *step);
/* Takes the sizes at which a matmul has one row, if it suits, and gives their condition. Also launches the producer. */
Sym cuda_matvec(Scheduler *scheduler, Step *step);
/* Gives a guest launches of its own, for the sizes at which the host's do not run it. */
void launch_apart(Scheduler *scheduler, Step *step, Kernel *guest, Sym condition);

/* A block keeps the row in its shared memory. */
static inline bool row_fits_matvec(Sym length, DType dtype)
{
    enum { MOST_BYTES = 64 * 1024 };
    return dtype_is_float(dtype) && size_at_most(length, MOST_BYTES / dtype_bytes(dtype));
}

/* Every block computes the first row of a row kernel that fits, and gives `keep` each run of its first store. The first
 * block also makes the stores. */
typedef void (*KeepRun)(const void *context, Point *point, Sym run, const Expression *value);
bool row_fits_block(Scheduler *scheduler, Kernel *kernel);
void cuda_row_in_block(Scheduler *scheduler, Kernel *kernel, Grid grid, KeepRun keep, const void *context);

static inline int64_t next_power_of_two(int64_t value)
{
    int64_t power = 1;
    while (power < value && power <= INT64_MAX / 2)
        power *= 2;
    return power;
}

static inline int64_t clamped(int64_t value, int64_t least, int64_t most)
{
    return larger(least, smaller(value, most));
}

/* How a kernel touches memory (traffic.c). */

/* The axes that are not the constant 0. */
SymList varying_axes(Arena *arena, const Sym *axes, int count);
/* Whether every index variable in the expression, which may be NULL, is one of the axes. */
bool holds_only(Sym expression, SymList axes);
/* About how many bytes the accesses that run through memory along the axis touch, leaving out a matmul's operands. */
double bytes_along(const Kernel *kernel, Sym axis);
/* Whether memory runs along the last outer axis rather than along the last inner one. */
bool runs_across_rows(const Kernel *kernel);
/* About how many instructions one point takes. */
int64_t body_cost(const Kernel *kernel);
bool updates_in_place(const Kernel *kernel);

/* A thread takes `lanes` neighbours along an axis at once, provided that the host condition holds. */
typedef struct {
    int lanes;
    Sym condition;
} Vectors;

/* The widest that the sizes may allow; or, with `proved`, that they always allow. The axis may be NULL. */
Vectors choose_vectors(Scheduler *scheduler, const Kernel *kernel, Sym axis, bool proved);

/* Launches (launch.c). */

/* A variant that has a general one beside it may as well ask for 32-bit indices too. */
Sym with_narrow_indices(const Kernel *kernel, Sym condition);

Grid grid_open(Scheduler *scheduler, const Kernel *kernel, Sym condition, Sym blocks, int threads);
void grid_close(Scheduler *scheduler, Step *step, Grid grid, const char *kind);

/* Takes the fastest coordinate off a flattened position. */
Sym take_coordinate(Lowering *lowering, Sym *position, Sym extent);
/* Opens a loop over begin, begin + step, ... below `end`, where `end` is at most the host's `extent`. */
Sym strided_loop(Lowering *lowering, Sym begin, Sym end, Sym step, Sym extent);

/* How many runs of `lanes` elements cover the axes. The lanes divide the last extent. */
Sym run_count(SymTable *table, SymList axes, int lanes);
/* Binds the axes to run number `run`, adds the lanes if there are several, and masks what lies past the end. */
void bind_run(Lowering *lowering, Point *point, SymList axes, Sym run, int lanes);
/* The row-major position of a point of the axes. */
Sym flat_position(SymTable *table, SymList axes);

KirValue identity_value(Lowering *lowering, Op op, DType dtype);

/* A temporary for the results of a split launch, which is empty unless `condition` holds. */
Buffer *add_partials(Scheduler *scheduler, DType dtype, Sym elements, Sym condition);
/* Where that part of the result at the kernel's outer axes is among them. */
Sym partial_index(const Kernel *kernel, Sym part);
/* Into how many parts to split each of `blocks` blocks that has `work` steps: a host expression, at least 1. */
Sym part_count(Sym blocks, Sym work, int least_work, int blocks_wanted);

/* Thread groups (thread_group.c): `size` threads of a block, `stride` apart, that share a row. Both are powers of two.
 */

typedef struct {
    Grid grid;
    int size, stride;
    Sym member;     /* the thread's place in its group */
    Sym number;     /* the group's place in the grid, given the block's */
    int slot_bytes; /* of shared memory for one exchange between warps */
    int exchanges;
} ThreadGroup;

/* Values may have up to `lanes` lanes. */
ThreadGroup group_create(Grid grid, Sym block, int size, int stride, int lanes);
/* Every member gets the same result. The whole block takes part. A loop around an odd number of exchanges needs a
 * barrier after them. */
KirValue group_reduce(ThreadGroup *group, Op op, KirValue value);
/* Combines the values of the earlier members, and gives all of them in `total`. The whole block takes part. */
KirValue group_scan(ThreadGroup *group, Op op, KirValue value, KirValue *total);
/* Over `count` threads of a warp, `stride` apart. */
KirValue warp_reduce(Op op, KirValue value, int count, int stride);

#endif
