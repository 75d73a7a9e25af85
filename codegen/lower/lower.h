/* Lowers a kernel's expressions to the kernel IR, in the same way for every target.
 *
 * A schedule chooses the loops and threads, makes an index variable for each, and says with a Point which element of
 * the kernel they stand for. A vectorised pointwise loop over one axis reads:
 *
 *     Sym chunk = lower_for(lowering, sym_divide_up_int(sym_extent(axis), 8));
 *     Point *point = point_create(lowering);
 *     Sym lane = point_add_lanes(point, 8);
 *     Sym position = sym_add(sym_multiply_int(chunk, 8), lane);
 *     point_bind(point, axis, position);
 *     point_require(point, sym_less(position, sym_extent(axis)));
 *     lower_stores(point, false);
 *     kir_end(lowering->function);
 *
 * Whatever the host can compute, constants aside, becomes an argument of the launch. */
#ifndef FXC_CODEGEN_LOWER_LOWER_H
#define FXC_CODEGEN_LOWER_LOWER_H

#include "ir/kir/kir.h"
#include "ir/program/program.h"

typedef struct Point Point;

/* What the lowering asks of a back end. */
typedef struct LoweringRules {
    bool prefers_32_bits;    /* for scalar indices too, and not only for vectors of them */
    bool gains_by_alignment; /* and every buffer, the caller's too, has BUFFER_ALIGNMENT */
    bool shares_error_word;  /* threads that fail a check race with each other, and with those that read the word */
} LoweringRules;

/* One launch in the making. */
typedef struct {
    Arena *arena; /* for the schedule's own use too; it may be gone once the step is scheduled */
    SymTable *table;
    const Target *target;
    const Kernel *kernel;
    KirFunction *function;
    DType index_dtype; /* i32 or i64; always i64 on the CPU, where only divisions and gathers gain from 32 bits */
    /* The lowering fills in pointers, scalars and condition. The schedule sets the rest, which starts as a grid of
     * 1 x 1 x 1 with no work and no scratch. */
    Launch launch;
    int threads, shared_bytes; /* CUDA, set by the schedule: as in KernelCode */
    int resident_blocks;       /* CUDA, optional: as in kir_set_launch_bounds */
    bool is_persistent;        /* CUDA, optional: as in PlanKernel */
    SymList map_arguments;     /* CUDA: a PlanTensorMap for each kir_tensor_map_parameter */
    bool is_cold;              /* short code is better than fast code */
    struct LoweringState *state;
} Lowering;

/* Schedules use schedule_begin. The launch's lists are in the table's arena, and all else is in `arena`. */
Lowering *lowering_create(Arena *arena, SymTable *table, const Target *target, const Kernel *kernel);

/* Variants of a launch. */

/* The host condition under which 32 bits hold the kernel's indices: its buffers, its outer and its inner points each
 * number less than 2^30. Often the constant 1. A schedule's own indices must then fit too. */
Sym kernel_fits_32_bits(SymTable *table, const Kernel *kernel);

/* Adds a host condition to launch.condition, and relies on it from here on. Two kinds help: `size % constant == 0`,
 * and kernel_fits_32_bits, which makes index_dtype i32 and must be assumed before anything is lowered. */
void lower_assume(Lowering *lowering, Sym condition);

/* A host condition under which `value` is a multiple of `factor` wherever its index variables are; maybe 0 or 1. */
Sym multiple_condition(Sym value, int64_t factor);
/* Whether that follows from the ranges and from what was assumed. */
bool lower_proves_multiple(const Lowering *lowering, Sym value, int64_t factor);

/* The host condition under which the kernel's accesses that are contiguous along the point's lanes are aligned to
 * their size, or to 16 bytes. Accesses that never can be, or whose axes the point does not bind, are left out.
 * Emits nothing, so the point may be bound to variables from sym_fresh_index, in a lowering that is never finished. */
Sym point_alignment_condition(Point *point);

/* Index variables and arguments. */

/* A fresh index variable that stands for a scalar integer, which must be in [0, extent) wherever it matters. */
Sym lower_index(Lowering *lowering, KirValue value, Sym extent);
/* Such a variable in place of an expression, so that what is built on it stays small. */
Sym name_index(Lowering *lowering, Sym value, Sym extent);
/* Opens a loop over [0, trips), which kir_end closes, and gives its counter. `trips` may hold index variables. */
Sym lower_for(Lowering *lowering, Sym trips);

/* An i64 parameter of its own for a host expression, even a constant one, so that launches that differ only in such
 * values share a function. */
KirValue lower_parameter(Lowering *lowering, Sym value);

/* An expression of such variables and of the host's, as a scalar of index_dtype; a condition, as a scalar bool. */
KirValue lower_sym(Lowering *lowering, Sym value);
KirValue lower_condition(Lowering *lowering, Sym condition);

/* One of the kernel's pointers, at its base. A Pointer made by the schedule, as for a temporary, serves too. */
KirValue lower_pointer(Lowering *lowering, const Pointer *pointer);
/* Which of the launch's pointers that is. */
int lower_pointer_position(Lowering *lowering, const Pointer *pointer);
/* CUDA: PLAN_COUNTERS i32, which are 0 when a launch starts and must be when it ends. */
KirValue lower_counters(Lowering *lowering);
/* Whether a store through the pointer may happen now; NULL for always. lower_write asks this itself. */
KirValue lower_gate(Lowering *lowering, const Pointer *pointer);

/* Points. Set a point up (lanes, bindings, masks) before anything is evaluated at it. */

Point *point_create(Lowering *lowering);
/* Has its parent's lanes, bindings and masks, and its values, except those that depend on an axis bound anew. */
Point *point_child(Point *parent);
/* A child without lanes that is one lane of its parent. */
Point *point_at_lane(Point *parent, int lane);

/* Makes the point `count` elements side by side, and gives the index variable that tells them apart: the constant 0
 * for a count of 1. Once for a point and its ancestors. */
Sym point_add_lanes(Point *point, int count);
int point_lanes(const Point *point);

/* The axis takes the value `position`, an expression of the schedule's variables and the lane. An axis that is the
 * constant 0 is ignored. A position that may be outside the axis needs a mask. */
void point_bind(Point *point, Sym axis, Sym position);
/* Binds each axis to its part of a row-major position among them all. */
void point_bind_flat(Point *point, const Sym *axes, int count, Sym position);

/* Masks add up. Where one is false, nothing is loaded, stored or checked, and values are arbitrary. */
/* A condition on the schedule's variables and the lane. One that is the same in all lanes costs a scalar test. */
void point_require(Point *point, Sym condition);
/* All of them together: NULL, a scalar or a vector. */
KirValue point_mask(Point *point);

/* With the point's positions in place of the axes. */
Sym point_substitute(Point *point, Sym value);
/* These take axes, lookups' variables, the lane and the schedule's variables. The result is a scalar unless it
 * depends on the lane. */
KirValue point_sym(Point *point, Sym value);
KirValue point_condition(Point *point, Sym condition);

/* Expressions. */

/* The expression's value: a scalar if it does not depend on the lane (kir_splat widens it). It is remembered for as
 * long as it is visible. Every REDUCE, SCAN and MATMUL that it needs must have been defined. */
KirValue lower_value(Point *point, const Expression *expression);
/* `total` combined with the point's term of a FOLD or a REDUCE. */
KirValue lower_accumulate(Point *point, const Expression *reduction, KirValue total);
/* An f32 integer e such that 2^e is just under 1 / keys. Weights of at most 1, scaled by that, cannot make an
 * attention's sum of finite values overflow before it is divided by their total. */
KirValue lower_weight_exponent(Lowering *lowering);
/* Gives an expression its value, a scalar or one of the point's lanes, at this point and its children. */
void point_define(Point *point, const Expression *expression, KirValue value);
/* Evaluates now every expression whose axes the point binds and whose reductions are defined, so that children in
 * an inner loop find them ready: loads do not leave a loop by themselves. */
void lower_invariants(Point *point);

/* Where the first lane of a load is, whether or not it is valid there. */
KirValue lower_address(Point *point, const Expression *load);

/* pointer[index] where `valid` (or NULL) and the point's masks hold, by the best access that the lanes allow. With
 * `combine` other than OP_NONE, lanes that meet take effect in order. */
KirValue lower_read(Point *point, const Pointer *pointer, Sym index, Sym valid);
void lower_write(Point *point, const Pointer *pointer, Sym index, KirValue value, Op combine);

/* Runs the stores whose per_row is as given: evaluates all their values and indices, then writes. */
void lower_stores(Point *point, bool per_row);
/* The first half alone, for the stores that happen everywhere, so that several points can start their loads before any
 * of them stores. */
void lower_store_values(Point *point, bool per_row);

#endif
