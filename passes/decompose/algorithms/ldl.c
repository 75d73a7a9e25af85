/* The factorization of symmetric indefinite matrices. Every column takes a trip, and a matrix sits out the one that
 * follows a 2 x 2 pivot. As in LAPACK, an exchange of rows leaves the columns before it alone. */
#include "passes/decompose/algorithms/factorization.h"
#include "passes/decompose/algorithms/panels.h"

static Sym next_of(Value x, Sym k)
{
    return sym_minimum(sym_add_int(k, 1), sym_add_int(row_count(x), -1));
}

static Value row_numbers(Builder *b, Value x)
{
    return with_trailing(b, counting(b, row_count(x)), 1);
}

typedef struct {
    Value first, second;
} Two;

/* Solves [a c; c d] y = x in units of c, which the pivoting made the largest. */
static Two solve_block(Builder *b, Value a, Value c, Value d, Two x)
{
    Value p = ir_divide(b, a, c), q = ir_divide(b, d, c), determinant = add_real(b, ir_multiply(b, p, q), -1);
    Value u = ir_divide(b, x.first, c), v = ir_divide(b, x.second, c);
    Value first = ir_divide(b, ir_subtract(b, ir_multiply(b, q, u), v), determinant);
    return (Two){first, ir_divide(b, ir_subtract(b, ir_multiply(b, p, v), u), determinant)};
}

typedef struct {
    Value row, is_block;
} Pivot;

static Pivot choose_pivot(const Call *call, Value x, Sym k, Value sits_out)
{
    Builder *b = call->b;
    const double threshold = (1 + sqrt(17)) / 8; /* bounds the growth of the elements best */
    int rows = x->shape.rank - 2;
    Value magnitudes = in_rows(b, BEFORE, k, ir_real(b, x->dtype, 0), absolute(b, x));
    Value column = column_at(b, magnitudes, k), head = row_at(b, column, k);
    column = in_rows(b, AT, k, ir_real(b, x->dtype, 0), column);
    Value rival = ATEN_VALUE(call, "argmax", column, -2, true), peak = over_rows(b, OP_MAXIMUM, column);
    Value other = read_along(b, magnitudes, rows + 1, rival), other_head = read_along(b, other, rows, rival);
    other = except_where(b, other, ir_binary(b, OP_EQUAL, row_numbers(b, x), rival), 0);
    Value other_peak = over_rows(b, OP_MAXIMUM, other), enough = multiply_real(b, peak, threshold);
    Value moves = ir_binary(b, OP_LESS, head, ir_multiply(b, enough, ir_divide(b, peak, other_peak)));
    moves = both(b, moves, ir_unary(b, OP_NOT, sits_out));
    Value is_block = both(b, moves, ir_binary(b, OP_LESS, other_head, multiply_real(b, other_peak, threshold)));
    return (Pivot){ir_select(b, moves, rival, ir_symbolic(b, DTYPE_I64, k)), is_block};
}

enum { REST, FACTOR, PIVOTS, SITS_OUT, STATE_COUNT };

static void eliminate_symmetric(Builder *b, const void *context, Sym k, Value *state)
{
    Value x = state[REST], sits_out = state[SITS_OUT], zero = ir_real(b, x->dtype, 0);
    Pivot pivot = choose_pivot(context, x, k, sits_out);
    Sym next = next_of(x, k);
    Value target = ir_cast(b, pivot.is_block, DTYPE_I64);
    target = ir_add(b, target, ir_symbolic(b, DTYPE_I64, k));
    x = ir_copy(b, swap_rows(b, transposed(b, swap_rows(b, x, target, pivot.row)), target, pivot.row));

    Two columns = {column_at(b, x, k), NULL};
    columns.second = column_at(b, x, next);
    Value a = row_at(b, columns.first, k), c = row_at(b, columns.first, next), d = row_at(b, columns.second, next);
    Two l = solve_block(b, a, c, d, columns);
    Value single = ir_divide(b, columns.first, except_where(b, a, is_exactly(b, a, 0), 1));
    l.first = ir_select(b, pivot.is_block, in_rows(b, AT, next, c, l.first), single);
    l.second = zero_unless(b, pivot.is_block, l.second);
    Value update = ir_multiply(b, l.first, transposed(b, columns.first));
    update = ir_multiply_add(b, l.second, transposed(b, columns.second), update);
    state[REST] = ir_select(b, sits_out, x, ir_subtract(b, x, update));

    Value second = in_rows(b, BEFORE, next, zero, in_rows(b, AT, next, d, l.second));
    Value first = in_rows(b, BEFORE, k, zero, in_rows(b, AT, k, a, l.first));
    Value factor = in_columns(b, AT, k, first, in_columns(b, AT, next, second, state[FACTOR]));
    state[FACTOR] = ir_select(b, sits_out, state[FACTOR], factor);
    Value number = add_real(b, pivot.row, 1);
    number = ir_broadcast(b, ir_select(b, pivot.is_block, negated(b, number), number), state[PIVOTS]->shape);
    state[PIVOTS] = ir_select(b, sits_out, state[PIVOTS], in_rows(b, BEFORE, k, state[PIVOTS], number));
    state[SITS_OUT] = pivot.is_block;
}

Factors factor_ldl(const Call *call, Value matrices)
{
    Builder *b = call->b;
    Sym n = row_count(matrices), one = ir_size(b, 1);
    Value state[STATE_COUNT] = {symmetric_from(b, matrices, false)};
    state[FACTOR] = zeros_of(b, matrices->dtype, matrices->shape);
    state[PIVOTS] = zeros_of(b, DTYPE_I64, matrices_shape(b, batch_of(matrices), n, one));
    state[SITS_OUT] = zeros_of(b, DTYPE_BOOL, matrices_shape(b, batch_of(matrices), one, one));
    iterate(b, (Iteration){eliminate_symmetric, call, n, STATE_COUNT}, state);
    return (Factors){state[FACTOR], ir_reshape(b, state[PIVOTS], shape_appended(b, batch_of(matrices), n))};
}

/* All but the first are columns, with an element for each column of the factor. */
typedef struct {
    Value lower;           /* without the diagonal blocks */
    Value opens, closes;   /* it is the first, or the second, of a block */
    Value target, partner; /* the rows that are exchanged before it is eliminated */
} Unpacked;

static Value exchanged(Builder *b, const Unpacked *u, Value x, Sym k)
{
    Value target = row_at(b, u->target, k);
    return ir_copy(b, swap_rows(b, x, target, row_at(b, u->partner, k)));
}

static void solve_forwards(Builder *b, const void *context, Sym k, Value *state)
{
    const Unpacked *u = context;
    Value x = exchanged(b, u, state[0], k), column = column_at(b, u->lower, k);
    state[0] = in_rows(b, AFTER, k, ir_subtract(b, x, ir_multiply(b, column, row_at(b, x, k))), x);
}

static void solve_backwards(Builder *b, const void *context, Sym k, Value *state)
{
    const Unpacked *u = context;
    Value x = state[0], sum = over_rows(b, OP_ADD, ir_multiply(b, column_at(b, u->lower, k), x));
    state[0] = exchanged(b, u, in_rows(b, AT, k, ir_subtract(b, x, sum), x), k);
}

/* Row k of the result is row k + offset. */
static Value rows_from(Builder *b, Value x, int offset)
{
    return padded_along(b, x, x->shape.rank - 2, ir_size(b, -offset), ir_size(b, offset), ir_integer(b, x->dtype, 0));
}

static Unpacked unpacked(const Call *call, Factors ldl)
{
    Builder *b = call->b;
    Value pivots = with_trailing(b, ldl.steps, 1), row = row_numbers(b, pivots), in_block = is_below(b, pivots, 0);
    Value seen = ir_scan(b, OP_ADD, ir_cast(b, in_block, DTYPE_I64), pivots->shape.rank - 2);
    Unpacked u = {.opens = both(b, in_block, ir_cast(b, binary_real(b, OP_AND, seen, 1), DTYPE_BOOL))};
    u.closes = ir_binary(b, OP_XOR, in_block, u.opens);
    u.target = clamped_index(b, ir_add(b, row, ir_cast(b, u.opens, DTYPE_I64)), row_count(pivots));
    u.partner = ir_select(b, u.closes, row, add_real(b, absolute(b, pivots), -1));
    Value last = transposed(b, u.target);
    u.lower = zero_unless(b, ir_binary(b, OP_LESS, last, row), ldl.packed);
    return u;
}

Value solve_ldl(const Call *call, Factors ldl, Value right)
{
    Builder *b = call->b;
    Sym n = row_count(right);
    if (shape_is_empty(right->shape))
        return right;
    Unpacked u = unpacked(call, ldl);
    iterate(b, (Iteration){solve_forwards, &u, n, 1}, &right);

    Value d = with_trailing(b, ATEN_VALUE(call, "linalg_diagonal", ldl.packed), 1), after = rows_from(b, d, 1);
    Value c = with_trailing(b, ATEN_VALUE(call, "linalg_diagonal", rows_from(b, ldl.packed, 1)), 1);
    Two block = solve_block(b, d, c, after, (Two){right, rows_from(b, right, 1)});
    right = ir_select(b, u.opens, block.first, ir_divide(b, right, d));
    right = ir_select(b, u.closes, rows_from(b, block.second, -1), right);

    iterate(b, (Iteration){solve_backwards, &u, n, 1, .backwards = true}, &right);
    return right;
}
