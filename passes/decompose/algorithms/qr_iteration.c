/* A sweep is a scan along the diagonal, in which each matrix chases a bulge through its own last unreduced block. The
 * band is held in f64, where no square of what is kept overflows or underflows. Blocks of two are solved at the end. */
#include "passes/decompose/algorithms/qr_iteration.h"

#include "passes/decompose/algorithms/iteration.h"
#include "passes/decompose/algorithms/places.h"

enum { LEFT, RIGHT };

/* An element below this is far beneath the rounding of the largest. */
static const double negligible = 0x1p-400;

/* ---- Positions ---- */

static Sym length_of(Value x)
{
    return x->shape.sizes[0];
}

/* Element k of the result is element k + offset, or `fill` past the ends. */
static Value shifted(Builder *b, Value x, int offset, double fill)
{
    return padded_along(b, x, 0, ir_size(b, -offset), ir_size(b, offset), ir_real(b, x->dtype, fill));
}

static Value at(Builder *b, Value x, Sym k)
{
    return selected(b, x, 0, k);
}

/* The last stands for the one after it. */
static Value after(Builder *b, Value x, Sym k)
{
    return at(b, x, sym_minimum(sym_add_int(k, 1), sym_add_int(length_of(x), -1)));
}

/* The element of `beside` between k and k + 1. */
static Value beside_after(Builder *b, Value beside, Sym k)
{
    Value exists = ir_symbolic(b, DTYPE_BOOL, sym_less(sym_add_int(k, 1), length_of(beside)));
    return zero_unless(b, exists, after(b, beside, k));
}

static Value at_each(Builder *b, Value x, Value position)
{
    return at(b, read_along(b, x, 0, unsqueezed(b, position, 0)), ir_size(b, 0));
}

static Value like(Builder *b, Value x, double value)
{
    return ir_broadcast(b, ir_real(b, x->dtype, value), x->shape);
}

/* ---- Rotations ---- */

typedef struct {
    Value cosine, sine, length;
} Rotation;

static Value hypotenuse(Builder *b, Value x, Value y)
{
    return ir_unary(b, OP_SQRT, ir_multiply_add(b, x, x, squared(b, y)));
}

static Value sum_of_products(Builder *b, Value p, Value x, Value q, Value y)
{
    return ir_multiply_add(b, p, x, ir_multiply(b, q, y));
}

/* What a rotation makes of the pair (x, y). */
static Value turned_first(Builder *b, Rotation r, Value x, Value y)
{
    return sum_of_products(b, r.cosine, x, r.sine, y);
}

static Value turned_second(Builder *b, Rotation r, Value x, Value y)
{
    return sum_of_products(b, r.cosine, y, negated(b, r.sine), x);
}

static Rotation chosen_rotation(Builder *b, Value condition, Rotation r, Rotation otherwise)
{
    Value cosine = ir_select(b, condition, r.cosine, otherwise.cosine);
    return (Rotation){cosine, ir_select(b, condition, r.sine, otherwise.sine)};
}

static Rotation rotation_where(Builder *b, Value condition, Rotation r)
{
    Value one = ir_real(b, DTYPE_F64, 1);
    return chosen_rotation(b, condition, r, (Rotation){one, ir_real(b, DTYPE_F64, 0)});
}

/* Turns (f, g) into (length, 0). The length has the sign of f: always, or else only where f is the larger. */
static Rotation givens(Builder *b, Value f, Value g, bool always_signed)
{
    Value f_size = absolute(b, f), g_size = absolute(b, g), unit = ir_binary(b, OP_MAXIMUM, f_size, g_size);
    Value x = ir_divide(b, f, unit), y = ir_divide(b, g, unit), length = hypotenuse(b, x, y);
    Value with_sign = ir_binary(b, OP_COPYSIGN, length, f);
    length = always_signed ? with_sign : ir_select(b, ir_binary(b, OP_LESS, g_size, f_size), with_sign, length);
    Value turns = is_above(b, g_size, 0), cosine = ir_divide(b, x, length);
    Rotation r = rotation_where(b, turns, (Rotation){cosine, ir_divide(b, y, length)});
    r.length = ir_select(b, turns, ir_multiply(b, length, unit), f);
    return r;
}

/* In the type of the vectors, and broadcast along each. */
static Rotation for_vectors(Builder *b, Rotation r, Value vectors)
{
    Value cosine = with_trailing(b, ir_cast(b, r.cosine, vectors->dtype), 1);
    return (Rotation){cosine, with_trailing(b, ir_cast(b, r.sine, vectors->dtype), 1)};
}

typedef struct {
    Value vectors;
    Rotation rotations;
} Turning;

static void turn_pair(Builder *b, const void *context, Sym k, Value *state)
{
    const Turning *t = context;
    Value cosine = at(b, t->rotations.cosine, k), x = state[0], y = after(b, t->vectors, k);
    Rotation r = for_vectors(b, (Rotation){cosine, at(b, t->rotations.sine, k)}, x);
    state[0] = turned_second(b, r, x, y);
    state[1] = turned_first(b, r, x, y);
}

/* Rotation k turns vectors k and k + 1, one after another. The last is the identity. */
static Value turned_in_order(Builder *b, Value vectors, Rotation rotations)
{
    Value state[] = {at(b, vectors, ir_size(b, 0)), NULL};
    iterate(b, (Iteration){turn_pair, &(Turning){vectors, rotations}, length_of(vectors), 1, 1}, state);
    return state[1];
}

/* Rotation k turns vectors k - 1 and k. Of two neighbours, one is the identity. */
static Value turned_in_pairs(Builder *b, Value vectors, Rotation rotations)
{
    Rotation closes = for_vectors(b, rotations, vectors);
    Value cosine = ir_multiply(b, closes.cosine, shifted(b, closes.cosine, 1, 1)), sine = shifted(b, closes.sine, 1, 0);
    Value x = turned_first(b, (Rotation){cosine, sine}, vectors, shifted(b, vectors, 1, 0));
    return ir_subtract(b, x, ir_multiply(b, closes.sine, shifted(b, vectors, -1, 0)));
}

/* ---- Sweeps ---- */

typedef struct {
    BandForm form;
    int sides;        /* with vectors */
    double rounding;  /* of the matrix's own type */
    double tolerance; /* of a bidiagonal matrix's relative accuracy */
} Problem;

typedef struct {
    const Problem *problem;
    Band band;
    Value first, last; /* of each matrix's block, which has three rows or more; both are 0 where there is none */
    Value is_shifted;
} Sweep;

/* A sweep's scan carries four numbers, and stacks the new band and the rotations. */
enum { CARRIED = 4, NEW_DIAGONAL = CARRIED, NEW_BESIDE, ROTATIONS, SCAN_STATE = ROTATIONS + 4 };

static void find_block(Builder *b, Sweep *sweep)
{
    Value linked = ir_cast(b, sweep->band.beside, DTYPE_BOOL), position = ir_iota(b, linked->shape, 0);
    Value ends = zero_unless(b, both(b, linked, shifted(b, linked, -1, 0)), position);
    sweep->last = binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, ends, only_axis(0), false), 0);
    Value starts = except_where(b, zero_unless(b, ir_binary(b, OP_LESS, position, sweep->last), position), linked, 0);
    sweep->first = binary_real(b, OP_MAXIMUM, ir_reduce(b, OP_MAXIMUM, starts, only_axis(0), false), 0);
}

static Value is_in_block(Builder *b, const Sweep *sweep, Value position)
{
    Value has_begun = ir_binary(b, OP_LESS_EQUAL, sweep->first, position);
    has_begun = both(b, has_begun, is_above(b, sweep->last, 0));
    return both(b, has_begun, ir_binary(b, OP_LESS_EQUAL, position, sweep->last));
}

/* Takes what a step has computed in the matrices whose block holds k. */
static void commit(Builder *b, const Sweep *sweep, Sym k, const Value *next, const Rotation *rotations, Value *state)
{
    Value position = ir_symbolic(b, DTYPE_I64, k), active = is_in_block(b, sweep, position);
    for (int i = 0; i < CARRIED; i++)
        state[i] = ir_select(b, active, next[i], state[i]);
    state[NEW_DIAGONAL] = ir_select(b, active, next[NEW_DIAGONAL], at(b, sweep->band.diagonal, k));
    Value inside = both(b, active, ir_binary(b, OP_LESS, sweep->first, position));
    state[NEW_BESIDE] = ir_select(b, inside, next[NEW_BESIDE], at(b, sweep->band.beside, k));
    for (int side = 0; side < sweep->problem->sides; side++) {
        Rotation r = rotation_where(b, active, rotations[side]);
        state[ROTATIONS + 2 * side] = r.cosine;
        state[ROTATIONS + 2 * side + 1] = r.sine;
    }
}

/* The last two rows of the block: [top, corner; ., bottom]. */
typedef struct {
    Value top, corner, bottom;
} Corner;

static Corner block_corner(Builder *b, const Sweep *sweep)
{
    Corner c = {at_each(b, sweep->band.diagonal, binary_real(b, OP_MAXIMUM, add_real(b, sweep->last, -1), 0))};
    c.corner = at_each(b, sweep->band.beside, sweep->last);
    c.bottom = at_each(b, sweep->band.diagonal, sweep->last);
    return c;
}

/* ---- Symmetric matrices ---- */

enum { COSINE, SINE, MOVED, LEAD }; /* the last rotation, what it moved along the diagonal, and the next one's f */

static void chase_symmetric(Builder *b, const void *context, Sym k, Value *state)
{
    const Sweep *sweep = context;
    Value e = beside_after(b, sweep->band.beside, k), kept = ir_multiply(b, state[COSINE], e);
    Rotation r = givens(b, state[LEAD], ir_multiply(b, state[SINE], e), false);
    Value d = ir_subtract(b, at(b, sweep->band.diagonal, k), state[MOVED]);
    Value gap = ir_subtract(b, after(b, sweep->band.diagonal, k), d);
    Value mixed = turned_first(b, r, multiply_real(b, kept, 2), gap);
    Value next[ROTATIONS] = {r.cosine, r.sine, ir_multiply(b, r.sine, mixed), [NEW_BESIDE] = r.length};
    next[LEAD] = ir_subtract(b, ir_multiply(b, r.cosine, mixed), kept);
    next[NEW_DIAGONAL] = ir_add(b, d, next[MOVED]);
    commit(b, sweep, k, next, &r, state);
}

/* With Wilkinson's shift: the corner's eigenvalue that is nearer to its bottom. */
static void start_symmetric(Builder *b, Sweep *sweep, Value *state)
{
    Value d = absolute(b, sweep->band.diagonal), e = sweep->band.beside;
    Value floor = multiply_real(b, ir_multiply(b, d, shifted(b, d, -1, 0)), pow(sweep->problem->rounding, 2));
    floor = add_real(b, floor, negligible * negligible);
    sweep->band.beside = zero_unless(b, ir_binary(b, OP_LESS, floor, squared(b, e)), e);
    find_block(b, sweep);
    Corner c = block_corner(b, sweep);
    Value half_gap = multiply_real(b, ir_subtract(b, c.top, c.bottom), 0.5);
    Value radius = ir_binary(b, OP_COPYSIGN, hypotenuse(b, half_gap, c.corner), half_gap);
    Value beyond = ir_divide(b, squared(b, c.corner), ir_add(b, half_gap, radius));
    state[LEAD] = ir_add(b, ir_subtract(b, at_each(b, sweep->band.diagonal, sweep->first), c.bottom), beyond);
    state[COSINE] = state[SINE] = like(b, beyond, 1);
    state[MOVED] = like(b, beyond, 0);
}

/* Leaves the eigenvalue of the larger magnitude on top. */
static Corner solve_symmetric_pairs(Builder *b, Corner c, Rotation *rotations)
{
    Value sum = ir_add(b, c.top, c.bottom), gap = ir_subtract(b, c.top, c.bottom),
          twice = multiply_real(b, c.corner, 2);
    Value spread = hypotenuse(b, gap, twice), falls = is_below(b, gap, 0), is_negative = is_below(b, sum, 0);
    Value inverted = negated(b, spread), lead = ir_add(b, gap, ir_select(b, falls, inverted, spread));
    Value tangent = ir_divide(b, negated(b, twice), lead),
          sine = reciprocal(b, hypotenuse(b, tangent, like(b, sum, 1)));
    sine = ir_select(b, is_exactly(b, tangent, -1), negated(b, sine), sine);
    Value cosine = ir_multiply(b, tangent, sine), alike = ir_binary(b, OP_EQUAL, falls, is_negative);
    rotations[LEFT] = chosen_rotation(b, alike, (Rotation){negated(b, sine), cosine}, (Rotation){cosine, sine});
    Value larger = multiply_real(b, ir_add(b, sum, ir_select(b, is_negative, inverted, spread)), 0.5);
    Value share = ir_divide(b, c.top, larger), other = negated(b, ir_divide(b, c.corner, larger));
    return (Corner){larger, .bottom = sum_of_products(b, share, c.bottom, other, c.corner)};
}

/* ---- Bidiagonal matrices ---- */

/* With a shift, MOVED is the diagonal element as the last rotations left it. Without, LEAD is the last right cosine,
 * and nothing is subtracted, so that tiny singular values keep their digits (Demmel and Kahan). */
static void chase_bidiagonal(Builder *b, const void *context, Sym k, Value *state)
{
    const Sweep *sweep = context;
    Value shifts = sweep->is_shifted, e = beside_after(b, sweep->band.beside, k), d = after(b, sweep->band.diagonal, k);
    Value f = ir_select(b, shifts, state[LEAD], ir_multiply(b, state[LEAD], at(b, sweep->band.diagonal, k)));
    Rotation right = givens(b, f, ir_select(b, shifts, ir_multiply(b, state[SINE], e), e), true);
    e = ir_multiply(b, state[COSINE], e);
    f = turned_first(b, right, state[MOVED], e);
    f = ir_select(b, shifts, f, ir_multiply(b, state[COSINE], right.length));
    Rotation left = givens(b, f, ir_multiply(b, right.sine, d), true);
    e = turned_second(b, right, state[MOVED], e);
    d = ir_multiply(b, right.cosine, d);
    Value next[ROTATIONS] = {left.cosine, left.sine, turned_second(b, left, e, d), [NEW_DIAGONAL] = left.length};
    next[LEAD] = ir_select(b, shifts, turned_first(b, left, e, d), right.cosine);
    next[NEW_BESIDE] = ir_select(b, shifts, right.length, ir_multiply(b, state[SINE], right.length));
    commit(b, sweep, k, next, (Rotation[]){left, right}, state);
}

static Value outweighs(Builder *b, const Problem *problem, Value e, Value neighbour)
{
    Value floor = add_real(b, multiply_real(b, neighbour, problem->tolerance), negligible);
    return ir_binary(b, OP_LESS, floor, absolute(b, e));
}

/* Carries an estimate of the smallest singular value of the block so far, and drops what is negligible beside it. */
static void estimate_smallest(Builder *b, const void *context, Sym k, Value *state)
{
    const Sweep *sweep = context;
    Value e = at(b, sweep->band.beside, k), is_kept = outweighs(b, sweep->problem, e, state[0]);
    Value share = only_where(b, ir_divide(b, state[0], ir_add(b, state[0], absolute(b, e))), is_kept, 1);
    state[0] = state[1] = ir_multiply(b, absolute(b, at(b, sweep->band.diagonal, k)), share);
    state[2] = zero_unless(b, is_kept, e);
}

static Value with_ends_deflated(Builder *b, const Sweep *sweep, Value e)
{
    Value is_kept = outweighs(b, sweep->problem, e, absolute(b, sweep->band.diagonal));
    return zero_unless(b, either(b, is_kept, ir_cast(b, shifted(b, e, 1, 0), DTYPE_BOOL)), e);
}

static Value larger_singular_value(Builder *b, Corner c)
{
    Value outer = hypotenuse(b, ir_add(b, c.top, c.bottom), c.corner);
    return multiply_real(b, ir_add(b, outer, hypotenuse(b, ir_subtract(b, c.top, c.bottom), c.corner)), 0.5);
}

/* The shift is the corner's smaller singular value, unless it would cost the smallest its relative accuracy. */
static void start_bidiagonal(Builder *b, Sweep *sweep, Value *state)
{
    const Problem *problem = sweep->problem;
    Value d = sweep->band.diagonal, scan[] = {like(b, at(b, d, ir_size(b, 0)), 0), NULL, NULL};
    sweep->band.beside = with_ends_deflated(b, sweep, sweep->band.beside);
    iterate(b, (Iteration){estimate_smallest, sweep, length_of(d), 1, 2}, scan);
    sweep->band.beside = with_ends_deflated(b, sweep, scan[2]);
    find_block(b, sweep);

    Value inside = is_in_block(b, sweep, ir_iota(b, d->shape, 0)), sizes = absolute(b, d);
    sizes = zero_unless(b, inside, ir_binary(b, OP_MAXIMUM, sizes, absolute(b, sweep->band.beside)));
    Value largest = ir_reduce(b, OP_MAXIMUM, sizes, only_axis(0), false);
    Value smallest = ir_reduce(b, OP_MINIMUM, only_where(b, scan[1], inside, INFINITY), only_axis(0), false);
    smallest = ir_multiply(b, smallest, ir_symbolic(b, DTYPE_F64, length_of(d)));
    double floor = fmax(problem->rounding / problem->tolerance, 0.01);
    sweep->is_shifted = ir_binary(b, OP_LESS, multiply_real(b, largest, floor), smallest);

    Corner c = block_corner(b, sweep);
    Value shift = absolute(b, ir_multiply(b, ir_divide(b, c.top, larger_singular_value(b, c)), c.bottom));
    Value top = at_each(b, d, sweep->first), ratio = ir_divide(b, shift, top);
    sweep->is_shifted = both(b, sweep->is_shifted, is_above(b, squared(b, ratio), problem->rounding));
    Value lead = ir_add(b, ir_binary(b, OP_COPYSIGN, ir_real(b, DTYPE_F64, 1), top), ratio);
    lead = ir_multiply(b, ir_subtract(b, absolute(b, top), shift), lead);
    state[LEAD] = only_where(b, lead, sweep->is_shifted, 1);
    state[COSINE] = state[SINE] = like(b, top, 1);
    state[MOVED] = top;
}

/* Demmel and Kahan's formulas, in units of the larger diagonal element. Leaves the larger singular value on top. */
static Corner solve_bidiagonal_pairs(Builder *b, Corner c, Rotation *rotations)
{
    Value top_size = absolute(b, c.top), swaps = ir_binary(b, OP_LESS, top_size, absolute(b, c.bottom));
    Value f = ir_select(b, swaps, c.bottom, c.top), h = ir_select(b, swaps, c.top, c.bottom), one = like(b, f, 1);
    Value size = absolute(b, f), gap = ir_divide(b, ir_subtract(b, size, absolute(b, h)), size);
    Value m = ir_divide(b, c.corner, f), sum = real_minus(b, 2, gap);
    Value outer = hypotenuse(b, sum, m), inner = hypotenuse(b, gap, m);
    Value growth = multiply_real(b, ir_add(b, outer, inner), 0.5), tangent = ir_divide(b, m, ir_add(b, outer, sum));
    tangent = ir_add(b, tangent, ir_divide(b, m, ir_add(b, inner, gap)));
    tangent = ir_multiply(b, tangent, multiply_real(b, add_real(b, growth, 1), 0.5));
    Rotation right = {reciprocal(b, hypotenuse(b, tangent, one))};
    right.sine = ir_multiply(b, tangent, right.cosine);
    Rotation left = {ir_divide(b, turned_first(b, right, one, m), growth)};
    left.sine = ir_divide(b, ir_multiply(b, ir_divide(b, h, f), right.sine), growth);

    Value corner_dwarfs = is_above(b, absolute(b, m), 0x1p53);
    right = chosen_rotation(b, corner_dwarfs, (Rotation){ir_divide(b, f, c.corner), one}, right);
    left = chosen_rotation(b, corner_dwarfs, (Rotation){one, ir_divide(b, h, c.corner)}, left);
    rotations[LEFT] = chosen_rotation(b, swaps, (Rotation){right.sine, right.cosine}, left);
    rotations[RIGHT] = chosen_rotation(b, swaps, (Rotation){left.sine, left.cosine}, right);
    Value upper = turned_first(b, rotations[RIGHT], c.top, c.corner);
    Value larger = turned_first(b, rotations[LEFT], upper, ir_multiply(b, rotations[RIGHT].sine, c.bottom));
    return (Corner){larger, .bottom = ir_multiply(b, ir_divide(b, f, larger), h)};
}

/* Moves an element from below the diagonal to above it. */
static void raise_element(Builder *b, const void *context, Sym k, Value *state)
{
    const Band *band = context;
    Rotation r = givens(b, state[0], beside_after(b, band->beside, k), true);
    Value d = after(b, band->diagonal, k);
    state[0] = ir_multiply(b, r.cosine, d);
    state[1] = r.length;
    state[2] = ir_multiply(b, r.sine, d);
    state[3] = r.cosine;
    state[4] = r.sine;
}

/* ---- The whole iteration ---- */

enum { UNFINISHED, DIAGONAL, BESIDE, VECTORS, STATE = VECTORS + 2 };

static void take_sweep(Builder *b, const void *context, Sym number, Value *state)
{
    (void)number;
    const Problem *problem = context;
    Sweep sweep = {problem, {state[DIAGONAL], state[BESIDE]}};
    Value scan[SCAN_STATE];
    (problem->form == SYMMETRIC ? start_symmetric : start_bidiagonal)(b, &sweep, scan);
    Iteration chase = {problem->form == SYMMETRIC ? chase_symmetric : chase_bidiagonal, &sweep,
                       length_of(state[DIAGONAL]), CARRIED, ROTATIONS - CARRIED + 2 * problem->sides};
    iterate(b, chase, scan);
    state[UNFINISHED] = is_above(b, sweep.last, 0);
    state[DIAGONAL] = scan[NEW_DIAGONAL];
    state[BESIDE] = scan[NEW_BESIDE];
    for (int side = 0; side < problem->sides; side++) {
        Rotation rotations = {scan[ROTATIONS + 2 * side], scan[ROTATIONS + 2 * side + 1]};
        state[VECTORS + side] = turned_in_order(b, state[VECTORS + side], rotations);
    }
}

/* Reverses the matrices that `flips` names. A bidiagonal one is also transposed, so that it stays upper. */
static void flip(Builder *b, const Problem *problem, Value flips, Value *state)
{
    state[DIAGONAL] = ir_select(b, flips, rows_reversed(b, state[DIAGONAL]), state[DIAGONAL]);
    state[BESIDE] = ir_select(b, flips, rows_reversed(b, shifted(b, state[BESIDE], 1, 0)), state[BESIDE]);
    Value given[] = {state[VECTORS], state[VECTORS + 1]}, each = with_trailing(b, flips, 1);
    for (int side = 0; side < problem->sides; side++)
        state[VECTORS + side] = ir_select(b, each, rows_reversed(b, given[problem->sides - 1 - side]), given[side]);
}

/* Sweeps go from the larger end to the smaller, where they converge. */
static void sweep_until_converged(Builder *b, const Problem *problem, Value *state)
{
    Sym n = length_of(state[DIAGONAL]);
    Value sizes = absolute(b, state[DIAGONAL]), top = at(b, sizes, ir_size(b, 0));
    Value flips =
        ir_binary(b, problem->form == SYMMETRIC ? OP_LESS_EQUAL : OP_LESS, top, at(b, sizes, sym_add_int(n, -1)));
    flip(b, problem, flips, state);
    state[UNFINISHED] = like(b, flips, 1);
    iterate(b, (Iteration){take_sweep, problem, sym_multiply_int(n, 30), VECTORS + problem->sides, .while_any = true},
            state);
    Value converged = ir_unary(b, OP_NOT, state[UNFINISHED]);
    ir_keep(b, ir_check(b, converged, converged, "the QR iteration did not converge"));
    flip(b, problem, flips, state);
}

static void make_upper(Builder *b, Value *state)
{
    Band band = {state[DIAGONAL], state[BESIDE]};
    Value scan[5] = {at(b, band.diagonal, ir_size(b, 0))};
    iterate(b, (Iteration){raise_element, &band, length_of(band.diagonal), 1, 4}, scan);
    state[DIAGONAL] = scan[1];
    state[BESIDE] = shifted(b, scan[2], -1, 0);
    state[VECTORS] = turned_in_order(b, state[VECTORS], (Rotation){scan[3], scan[4]});
}

Diagonalized diagonalize(Builder *b, Band band, BandForm form, bool with_vectors)
{
    DType dtype = band.diagonal->dtype;
    Sym n = length_of(band.diagonal);
    Problem problem = {form, with_vectors * (form == SYMMETRIC ? 1 : 2), dtype == DTYPE_F64 ? 0x1p-53 : 0x1p-24};
    problem.tolerance = problem.rounding * fmax(10, pow(problem.rounding, -0.125));
    Value state[STATE] = {[DIAGONAL] = ir_cast(b, band.diagonal, DTYPE_F64)};
    state[BESIDE] = ir_cast(b, band.beside, DTYPE_F64);
    Shape batch = {band.diagonal->shape.rank - 1, band.diagonal->shape.sizes + 1};
    Value identity = identity_matrices(b, dtype, matrices_shape(b, batch, n, n));
    state[VECTORS] = state[VECTORS + 1] = moved_axis(b, identity, batch.rank, 0);
    if (form == LOWER_BIDIAGONAL)
        make_upper(b, state);
    if (n->range.maximum > 2)
        sweep_until_converged(b, &problem, state);

    Value d = state[DIAGONAL], closes = is_above(b, absolute(b, state[BESIDE]), negligible);
    Rotation rotations[2];
    Corner pairs = {shifted(b, d, -1, 0), state[BESIDE], d};
    pairs = (form == SYMMETRIC ? solve_symmetric_pairs : solve_bidiagonal_pairs)(b, pairs, rotations);
    d = ir_select(b, closes, pairs.bottom, d);
    Value opens = shifted(b, closes, 1, 0);
    Diagonalized result = {ir_cast(b, ir_select(b, opens, shifted(b, pairs.top, 1, 0), d), dtype)};
    for (int side = 0; side < problem.sides; side++)
        result.vectors[side] = turned_in_pairs(b, state[VECTORS + side], rotation_where(b, closes, rotations[side]));
    return result;
}
