#include "passes/decompose/algorithms/factorization.h"

#include "passes/decompose/control/region.h"

/* These keep the rank, so that their results broadcast against the matrices. */
static Value row_at(Builder *b, Value x, Sym k)
{
    return sliced(b, x, x->shape.rank - 2, k, ir_size(b, 1));
}

static Value column_at(Builder *b, Value x, Sym k)
{
    return sliced(b, x, x->shape.rank - 1, k, ir_size(b, 1));
}

static Value over_rows(Builder *b, Op combine, Value x)
{
    return ir_reduce(b, combine, x, only_axis(x->shape.rank - 2), true);
}

typedef enum { BEFORE, AT, AFTER } Relation;

/* Which elements of a vector lie so to the k-th. */
static Value lying(Builder *b, Sym length, Relation relation, Sym k)
{
    Sym index = sym_index(0, length);
    Sym condition = relation == AT ? sym_equal(index, k) : relation == BEFORE ? sym_less(index, k) : sym_less(k, index);
    return ir_index(b, DTYPE_BOOL, ir_shape(b, &length, 1), condition);
}

/* `chosen` in the rows, or the columns, that lie so to the k-th, and `x` in the others. */
static Value in_rows(Builder *b, Relation relation, Sym k, Value chosen, Value x)
{
    return ir_select(b, with_trailing(b, lying(b, row_count(x), relation, k), 1), chosen, x);
}

static Value in_columns(Builder *b, Relation relation, Sym k, Value chosen, Value x)
{
    return ir_select(b, lying(b, column_count(x), relation, k), chosen, x);
}

typedef struct Sweep {
    const Call *call;
    void (*step)(Builder *b, const struct Sweep *sweep, Sym k, Value *state);
    bool backwards, unit;
    Factors given;
} Sweep;

static Datum sweep_body(const Loop *loop, Sym counter, const Datum *carried)
{
    const Sweep *sweep = loop->context;
    Builder *b = sweep->call->b;
    Value state[2] = {0};
    Datum next[2];
    for (int i = 0; i < loop->carried_count; i++)
        state[i] = datum_value(b, carried[i]);
    sweep->step(b, sweep, sweep->backwards ? counter_from_end(loop, counter) : counter, state);
    for (int i = 0; i < loop->carried_count; i++)
        next[i] = fresh(b, state[i]);
    return of_list(b, next, loop->carried_count);
}

/* Steps one or two values through k = 0 to trips - 1, or back. */
static void run_sweep(Sweep sweep, Sym trips, Value *state, int count)
{
    Builder *b = sweep.call->b;
    if (sym_is(trips, 0) || shape_is_empty(state[0]->shape))
        return;
    Datum initial[2];
    for (int i = 0; i < count; i++)
        initial[i] = fresh(b, state[i]);
    Loop loop = {trips, .initial = initial, .carried_count = count, .body = sweep_body, .context = &sweep};
    Datum results = run_loop(b, &loop);
    for (int i = 0; i < count; i++)
        state[i] = datum_value(b, results.items[i]);
}

static Factors run_factorization(Sweep sweep, Value matrices, DType steps_type)
{
    Builder *b = sweep.call->b;
    Sym trips = sym_minimum(row_count(matrices), column_count(matrices));
    Value state[] = {matrices, zeros_of(b, steps_type, matrices_shape(b, batch_of(matrices), ir_size(b, 1), trips))};
    run_sweep(sweep, trips, state, 2);
    return (Factors){state[0], ir_reshape(b, state[1], shape_appended(b, batch_of(matrices), trips))};
}

/* Exchanges row k with the row that each matrix's `other` names. */
static Value swap_rows(Builder *b, Value x, Sym k, Value other)
{
    Value row = with_trailing(b, counting(b, row_count(x)), 1), is_other = ir_binary(b, OP_EQUAL, row, other);
    Value source = in_rows(b, AT, k, other, ir_select(b, is_other, ir_symbolic(b, DTYPE_I64, k), row));
    return read_places(b, x, element_places(b, x->shape, x->shape.rank - 2, ir_broadcast(b, source, x->shape)));
}

static void eliminate(Builder *b, const Sweep *sweep, Sym k, Value *state)
{
    Value x = state[0], magnitudes = absolute(b, column_at(b, x, k));
    magnitudes = in_rows(b, BEFORE, k, ir_real(b, x->dtype, -1), magnitudes);
    Value pivot_row = ATEN_VALUE(sweep->call, "argmax", magnitudes, -2, true);
    x = swap_rows(b, x, k, pivot_row);
    Value column = column_at(b, x, k), pivot = row_at(b, column, k), is_zero = is_exactly(b, pivot, 0);
    Value multipliers = ir_select(b, is_zero, column, ir_divide(b, column, pivot));
    Value rest = in_columns(b, AFTER, k, ir_subtract(b, x, ir_multiply(b, multipliers, row_at(b, x, k))), x);
    state[0] = in_rows(b, AFTER, k, in_columns(b, AT, k, multipliers, rest), x);
    state[1] = in_columns(b, AT, k, pivot_row, state[1]);
}

Factors factor_lu(const Call *call, Value matrices)
{
    return run_factorization((Sweep){call, eliminate}, matrices, DTYPE_I64);
}

static void apply_pivot(Builder *b, const Sweep *sweep, Sym k, Value *state)
{
    state[0] = swap_rows(b, state[0], k, row_at(b, sweep->given.steps, k));
}

Value pivot_order(const Call *call, Value pivots, Sym rows, bool inverse)
{
    Builder *b = call->b;
    Value steps = with_trailing(b, pivots, 1);
    Value order = ir_iota(b, matrices_shape(b, batch_of(steps), rows, ir_size(b, 1)), pivots->shape.rank - 1);
    run_sweep((Sweep){call, apply_pivot, inverse, .given = {.steps = steps}}, row_count(steps), &order, 1);
    return order;
}

static void take_root(Builder *b, const Sweep *sweep, Sym k, Value *state)
{
    (void)sweep;
    Value x = state[0], column = column_at(b, x, k), root = ir_unary(b, OP_SQRT, row_at(b, column, k));
    column = in_rows(b, AT, k, root, ir_divide(b, column, root));
    Value rest = ir_subtract(b, x, ir_multiply(b, column, transposed(b, column)));
    state[0] = in_columns(b, AT, k, column, in_columns(b, AFTER, k, rest, x));
}

Value factor_cholesky(const Call *call, Value matrices)
{
    run_sweep((Sweep){call, take_root}, row_count(matrices), &matrices, 1);
    return ATEN_VALUE(call, "tril", matrices);
}

/* (I - scale v v') x, where v is zero above row k, one in it, and `column` below it. */
static Value reflected(Builder *b, Value x, Sym k, Value column, Value scale)
{
    Value v = in_rows(b, BEFORE, k, ir_real(b, x->dtype, 0), column);
    v = in_rows(b, AT, k, ir_real(b, x->dtype, 1), v);
    Value projection = ir_multiply(b, scale, over_rows(b, OP_ADD, ir_multiply(b, v, x)));
    return ir_subtract(b, x, ir_multiply(b, v, projection));
}

static void reflect_column(Builder *b, const Sweep *sweep, Sym k, Value *state)
{
    (void)sweep;
    Value x = state[0], column = column_at(b, x, k), head = row_at(b, column, k), zero = ir_real(b, x->dtype, 0);
    Value magnitudes = in_rows(b, BEFORE, k, zero, absolute(b, column));
    Value largest = over_rows(b, OP_MAXIMUM, magnitudes), scaled = ir_divide(b, magnitudes, largest);
    Value length = ir_multiply(b, largest, ir_unary(b, OP_SQRT, over_rows(b, OP_ADD, squared(b, scaled))));
    Value is_done = is_exactly(b, over_rows(b, OP_MAXIMUM, in_rows(b, AT, k, zero, magnitudes)), 0);
    Value diagonal = ir_select(b, is_done, head, negated(b, ir_binary(b, OP_COPYSIGN, length, head)));
    Value scale = ir_select(b, is_done, zero, ir_divide(b, ir_subtract(b, diagonal, head), diagonal));
    Value tail = ir_select(b, is_done, column, ir_divide(b, column, ir_subtract(b, head, diagonal)));
    Value packed = in_rows(b, AT, k, diagonal, in_rows(b, AFTER, k, tail, column));
    state[0] = in_columns(b, AT, k, packed, in_columns(b, AFTER, k, reflected(b, x, k, tail, scale), x));
    state[1] = in_columns(b, AT, k, scale, state[1]);
}

Factors factor_qr(const Call *call, Value matrices)
{
    return run_factorization((Sweep){call, reflect_column}, matrices, matrices->dtype);
}

static void apply_reflector(Builder *b, const Sweep *sweep, Sym k, Value *state)
{
    Value column = column_at(b, sweep->given.packed, k);
    state[0] = reflected(b, state[0], k, column, row_at(b, sweep->given.steps, k));
}

Value apply_reflectors(const Call *call, Factors qr, Value right)
{
    qr.steps = with_trailing(call->b, qr.steps, 1);
    run_sweep((Sweep){call, apply_reflector, .backwards = true, .given = qr}, row_count(qr.steps), &right, 1);
    return right;
}

static void substitute(Builder *b, const Sweep *sweep, Sym k, Value *state)
{
    Value x = state[0], column = column_at(b, sweep->given.packed, k), solved = row_at(b, x, k);
    if (!sweep->unit)
        solved = ir_divide(b, solved, row_at(b, column, k));
    Value rest = ir_subtract(b, x, ir_multiply(b, column, solved));
    state[0] = in_rows(b, AT, k, solved, in_rows(b, sweep->backwards ? BEFORE : AFTER, k, rest, x));
}

Value solve_triangular(const Call *call, Value triangle, Value right, bool upper, bool unit)
{
    Builder *b = call->b;
    require_same_type(b, triangle, right);
    require_equal(b, row_count(triangle), row_count(right), "the sizes of the matrix and the right-hand side");
    right = with_batch(b, right, ir_broadcast_shape(b, batch_of(triangle), batch_of(right)));
    run_sweep((Sweep){call, substitute, upper, unit, {triangle}}, row_count(triangle), &right, 1);
    return right;
}
