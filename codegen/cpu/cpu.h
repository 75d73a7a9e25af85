/* What the CPU schedules share: estimates that steer their choices, and the loops that they are made of. */
#ifndef FXC_CODEGEN_CPU_CPU_H
#define FXC_CODEGEN_CPU_CPU_H

#include "codegen/schedule/schedule.h"
#include "codegen/schedule/sizes.h"

enum {
    TILE_STEPS = 16, /* along a tiled axis: one cache line of f32 */
    CACHE_LINE_BYTES = 64,
    FIRST_CACHE = 3, /* as a prefetch's locality */
    SECOND_CACHE = 2,
    LONG_CHAIN = 14, /* instructions from which a body is bound by latency, as one with exp is */
};

/* Gives the host condition under which the kernel is left to the schedule for its form: mostly the constant 1. */
Sym schedule_windows(Scheduler *scheduler, Step *step);
void schedule_pointwise(Scheduler *scheduler, Step *step, Sym condition);
void schedule_rows(Scheduler *scheduler, Step *step, Sym condition);
void schedule_scan(Scheduler *scheduler, Step *step);
void schedule_sort(Scheduler *scheduler, Step *step);
void schedule_scatter(Scheduler *scheduler, Step *step);
void schedule_gemm(Scheduler *scheduler, Step *step);
void schedule_attention(Scheduler *scheduler, Step *step);

/* Estimates, all at the likely sizes. */

/* How many of the kernel's elements fill a vector register. */
int kernel_lanes(const Kernel *kernel, const Target *target);
/* The likely extent, but at least a few vectors if it can grow. */
int64_t likely_length(Sym axis, int lanes);
/* Instructions for one vector of the expression along `axis`, without its operands. */
double expression_cost(const Expression *expression, Sym axis, int lanes);
/* Cycles for each point of the outer and inner axes, with vectors along `axis`; NULL stands for scalar code. */
double point_cycles(const Kernel *kernel, Sym axis, int lanes);
/* Cycles for each point's stores, whose lines another core may hold if the kernels around this one are shared. */
double traffic_cycles(const Kernel *kernel);
/* The cheapest of the candidates to run vectors along, or NULL if there is none. Later ones win ties. */
Sym cheapest_axis(const Kernel *kernel, SymList candidates, int lanes);
/* How many registers' worth to take at once through `cost` instructions that wait for each other. */
int copies_for_cost(const Target *target, double cost);
/* Launch.work for `points` points. */
Sym launch_work(Sym points, double cycles);

/* Loops. */

SymList axes_without(Arena *arena, SymList axes, Sym unwanted);
/* Opens a loop along each axis in turn, and gives the innermost point. */
Point *open_loops(Lowering *lowering, Point *parent, SymList axes);
void close_loops(Lowering *lowering, int count);

/* Positions [begin, begin + count) of an axis. */
typedef struct {
    Sym axis, begin, count;
} Span;

Span whole_axis(Sym axis);
/* Block number `block` when the axis is cut into blocks of `length`. It is empty if it lies past the end. */
Span axis_block(Sym axis, Sym block, Sym length);

typedef struct {
    int lanes;   /* of one register; 1 adds no lanes, so the parent may have some */
    int copies;  /* registers in the main loop's one wide vector */
    bool ragged; /* a remainder of constant length ends in a narrower vector, and not in a masked one */
} Stride;

/* `start` is the position of the point's first lane. */
typedef void (*VisitVector)(Point *point, Sym start, void *context);

/* Covers a span with vectors. Unless it ends where the axis does, it must be made of whole trips. */
void for_each_vector(Lowering *lowering, Point *parent, Span span, Stride stride, VisitVector visit, void *context);

/* The indices of a row-major position within `sizes`. */
void find_place(Lowering *lowering, KirValue position, const Sym *sizes, int count, Sym *place);
/* Makes each point within `sizes` a task, and opens the loop over the thread's own. */
void open_tasks(Lowering *lowering, const Sym *sizes, int count, Sym *place);

/* How a launch's tasks cover a list of axes. */
typedef struct {
    SymList axes;
    Sym vector_axis; /* one of them, or NULL for scalar points */
    Sym tiled_axis;  /* another, or NULL: a few steps along it are taken for each vector */
    Stride stride;
    double cycles; /* for each point of these axes, */
    Sym repeats;   /* times this if it is not NULL */
} Sweep;

/* Sets the grid, and visits each point once. */
void sweep_tasks(Lowering *lowering, Sweep sweep, void (*visit)(Point *point, void *context), void *context);

/* Of `side` vectors with that many lanes, up to TILE_STEPS. */
void transpose_square(KirValue *rows, int side);
/* Forwards, or backwards as along a flipped filter's taps. */
bool runs_through_memory(Sym index, Sym axis);
/* Whether some load runs along `axis` and across the point's lanes, in squares that shuffles can transpose. */
bool transposes_in_registers(const Kernel *kernel, Point *point, Sym axis);
/* Visits the point at each position of the span, with those loads already done. */
void visit_transposed(Lowering *lowering, Point *point, Span span, void (*visit)(Point *point, void *context),
                      void *context);

#endif
