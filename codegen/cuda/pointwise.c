/* Pointwise kernels: neighbouring threads take neighbouring runs of the last axis, 16 bytes each where they can. */
#include "codegen/cuda/cuda.h"

typedef struct {
    Scheduler *scheduler;
    Step *step;
    SymList axes;
} Pointwise;

/* Narrow accesses need several in flight to fill the memory's pipeline, unless the tensor is too small to. */
static int copies_for(const Pointwise *pointwise, Sym runs, int lanes)
{
    const CudaParameters *parameters = parameters_of(pointwise->scheduler);
    int64_t spare = likely_size(runs) / ((int64_t)parameters->threads * parameters->blocks_wanted);
    int64_t affordable = parameters->unrolled_cost / (body_cost(pointwise->step->kernel) * parameters->loads_per_trip);
    return (int)clamped(smaller(spare, affordable), 1, parameters->loads_per_trip / lanes);
}

static void launch_points(const Pointwise *pointwise, int lanes, Sym condition)
{
    if (sym_is(condition, 0))
        return;
    Scheduler *scheduler = pointwise->scheduler;
    Sym runs = run_count(scheduler->table, pointwise->axes, lanes);
    int threads = parameters_of(scheduler)->threads, copies = copies_for(pointwise, runs, lanes);
    Grid grid =
        grid_open(scheduler, pointwise->step->kernel, condition, sym_divide_up_int(runs, threads * copies), threads);
    Lowering *lowering = grid.lowering;

    Sym first = sym_add(sym_multiply_int(grid.block, threads * copies), grid.thread);
    kir_if(lower_condition(lowering, sym_less(first, runs)));
    if (copies == 1)
        first = name_index(lowering, first, runs);
    Point **points = NEW_ARRAY(lowering->arena, Point *, copies);
    for (int copy = 0; copy < copies; copy++) {
        points[copy] = point_create(lowering);
        bind_run(lowering, points[copy], pointwise->axes, sym_add_int(first, copy * threads), lanes);
        lower_store_values(points[copy], false);
    }
    for (int copy = 0; copy < copies; copy++)
        lower_stores(points[copy], false);
    kir_end(lowering->function);
    grid_close(scheduler, pointwise->step, grid, "pointwise");
}

static Vectors vectors_of(const Pointwise *pointwise, bool proved)
{
    Sym axis = pointwise->axes.count ? LAST(pointwise->axes) : NULL;
    return choose_vectors(pointwise->scheduler, pointwise->step->kernel, axis, proved);
}

void cuda_pointwise(Scheduler *scheduler, Step *step)
{
    SymList outer = step->kernel->outer;
    Pointwise pointwise = {scheduler, step, varying_axes(scheduler->arena, outer.items, outer.count)};
    Sym rest = sym_not(cuda_transpose(scheduler, step));
    if (sym_is(rest, 1)) {
        Vectors vectors = vectors_of(&pointwise, false);
        launch_points(&pointwise, vectors.lanes,
                      take_sizes(&rest, with_narrow_indices(step->kernel, vectors.condition)));
    }
    if (!sym_is(rest, 0))
        launch_points(&pointwise, vectors_of(&pointwise, true).lanes, rest);
}
