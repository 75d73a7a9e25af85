#include "passes/decompose/algorithms/factorization.h"

#include "passes/decompose/algorithms/panels.h"

Value matrices_in(Builder *b, Datum argument, MatrixForm form)
{
    Value x = datum_value(b, argument);
    if (x->dtype != DTYPE_F32 && x->dtype != DTYPE_F64)
        fail(b, "takes f32 or f64, got %s", dtype_name(x->dtype));
    require_rank(b, x, "the matrix", 2, MAXIMUM_RANK);
    if (form == ANY_SHAPE)
        return x;
    require_equal(b, row_count(x), column_count(x), "the numbers of rows and columns");
    return ir_broadcast(b, x, matrices_shape(b, batch_of(x), row_count(x), row_count(x)));
}

Datum column_major(const Call *call, Value x)
{
    return ATEN(call, "mT", transposed(call->b, x));
}

/* ---- Triangular solves ---- */

typedef struct {
    Value triangle;
    bool upper, unit;
} Triangle;

/* Here and below, the lines that a step reads are copied, so that it can update the matrix in place. */
static void substitute(Builder *b, const void *context, Sym k, Value *state)
{
    const Triangle *t = context;
    Value x = state[0], column = column_at(b, t->triangle, k), solved = row_at(b, x, k);
    solved = ir_copy(b, t->unit ? solved : ir_divide(b, solved, row_at(b, column, k)));
    Value rest = ir_subtract(b, x, ir_multiply(b, column, solved));
    state[0] = in_rows(b, AT, k, solved, in_rows(b, t->upper ? BEFORE : AFTER, k, rest, x));
}

static Value substituted(Builder *b, Triangle t, Value right, Sym steps)
{
    iterate(b, (Iteration){substitute, &t, steps, 1, .backwards = t.upper}, &right);
    return right;
}

static void solve_panel(Builder *b, const void *context, Panel panel, Value *state)
{
    const Triangle *t = context;
    Value x = state[0], columns = panel_columns(b, t->triangle, panel);
    Triangle corner = {ir_copy(b, panel_rows(b, columns, panel)), t->upper, t->unit};
    Value solved = substituted(b, corner, panel_rows(b, x, panel), panel.count);
    Value known = panel_rows(b, solved, (Panel){ir_size(b, 0), panel.count, panel.width});
    Value rest = ir_subtract(b, x, matrix_product(b, with_batch(b, columns, batch_of(x)), known));
    x = t->upper ? in_rows(b, BEFORE, panel.start, rest, x) : in_rows(b, AFTER, panel_last(panel), rest, x);
    state[0] = with_panel_rows(b, x, panel, solved);
}

Value solve_triangular(const Call *call, Value triangle, Value right, bool upper, bool unit)
{
    Builder *b = call->b;
    require_same_type(b, triangle, right);
    require_equal(b, row_count(triangle), row_count(right), "the sizes of the matrix and the right-hand side");
    Shape batch = ir_broadcast_shape(b, batch_of(triangle), batch_of(right));
    right = ir_broadcast(b, right, matrices_shape(b, batch, row_count(triangle), column_count(right)));
    Triangle t = {triangle, upper, unit};
    if (fits_one_panel(row_count(triangle)))
        return substituted(b, t, right, row_count(triangle));
    for_each_panel(b, (PanelLoop){solve_panel, &t, 1, upper}, row_count(triangle), &right);
    return right;
}

/* ---- LU ---- */

static Value rows_in_order(Builder *b, Value x, Value order)
{
    return read_places(b, x, element_places(b, x->shape, x->shape.rank - 2, ir_broadcast(b, order, x->shape)));
}

Value swap_rows(Builder *b, Value x, Value k, Value other)
{
    Value row = with_trailing(b, counting(b, row_count(x)), 1), is_other = ir_binary(b, OP_EQUAL, row, other);
    Value source = ir_select(b, is_other, k, row);
    return rows_in_order(b, x, ir_select(b, ir_binary(b, OP_EQUAL, row, k), other, source));
}

typedef struct {
    const Call *call;
    Sym start;    /* the row of the panel's first pivot */
    Value pivots; /* [batch..., 1, the panel's columns] */
} Pivoting;

static void apply_pivot(Builder *b, const void *context, Sym k, Value *state)
{
    const Pivoting *p = context;
    Value row = ir_symbolic(b, DTYPE_I64, sym_add(p->start, k));
    state[0] = swap_rows(b, state[0], row, column_at(b, p->pivots, k));
}

static Value order_after(Builder *b, Pivoting p, Sym steps, Sym rows, bool inverse)
{
    Value order = ir_iota(b, matrices_shape(b, batch_of(p.pivots), rows, ir_size(b, 1)), p.pivots->shape.rank - 2);
    iterate(b, (Iteration){apply_pivot, &p, steps, 1, .backwards = inverse}, &order);
    return order;
}

Value pivot_order(const Call *call, Value pivots, Sym rows, bool inverse)
{
    Builder *b = call->b;
    Pivoting p = {call, ir_size(b, 0), unsqueezed(b, pivots, pivots->shape.rank - 1)};
    return order_after(b, p, last_size(pivots), rows, inverse);
}

/* A panel is carried transposed, so that its long columns are contiguous. */
static void eliminate(Builder *b, const void *context, Sym j, Value *state)
{
    const Pivoting *p = context;
    Sym k = sym_add(p->start, j);
    Value x = transposed(b, state[0]), column = column_at(b, x, j), magnitudes = absolute(b, column);
    magnitudes = in_rows(b, BEFORE, k, ir_real(b, x->dtype, -1), magnitudes);
    Value place = ATEN_VALUE(p->call, "argmax", magnitudes, -2, true);
    Value pivot_row = ir_copy(b, read_along(b, x, x->shape.rank - 2, place)), displaced = ir_copy(b, row_at(b, x, k));
    Value is_place = ir_binary(b, OP_EQUAL, with_trailing(b, counting(b, row_count(x)), 1), place);
    column = ir_select(b, is_place, column_at(b, displaced, j), column);
    Value pivot = column_at(b, pivot_row, j), is_zero = is_exactly(b, pivot, 0);
    Value multipliers = ir_copy(b, ir_select(b, is_zero, column, ir_divide(b, column, pivot)));
    x = ir_select(b, is_place, displaced, x);
    Value rest = in_columns(b, AFTER, j, ir_subtract(b, x, ir_multiply(b, multipliers, pivot_row)), x);
    x = in_rows(b, AFTER, k, in_columns(b, AT, j, multipliers, rest), x);
    state[0] = transposed(b, in_rows(b, AT, k, pivot_row, x));
    state[1] = in_columns(b, AT, j, place, state[1]);
}

static Factors eliminated(const Call *call, Value x, Panel panel)
{
    Builder *b = call->b;
    Value state[] = {transposed(b, x), NULL};
    state[1] = zeros_of(b, DTYPE_I64, matrices_shape(b, batch_of(x), ir_size(b, 1), panel.width));
    iterate(b, (Iteration){eliminate, &(Pivoting){call, panel.start}, panel.count, 2}, state);
    return (Factors){transposed(b, state[0]), state[1]};
}

static void eliminate_panel(Builder *b, const void *context, Panel panel, Value *state)
{
    const Call *call = context;
    Factors lu = eliminated(call, panel_columns(b, state[0], panel), panel);
    Value order = order_after(b, (Pivoting){call, panel.start, lu.steps}, panel.count, row_count(state[0]), false);
    Value x = ir_copy(b, rows_in_order(b, state[0], order));
    Triangle corner = {ir_copy(b, panel_rows(b, lu.packed, panel)), .unit = true};
    Value top = panel_rows(b, x, panel), solved = substituted(b, corner, top, panel.count);
    solved = in_columns(b, AFTER, panel_last(panel), solved, top);
    Value rest = ir_subtract(b, x, matrix_product(b, lu.packed, solved));
    x = in_rows(b, AFTER, panel_last(panel), in_columns(b, AFTER, panel_last(panel), rest, x), x);
    state[0] = with_panel_columns(b, with_panel_rows(b, x, panel, solved), panel, lu.packed);
    state[1] = with_panel_columns(b, state[1], panel, lu.steps);
}

Factors factor_lu(const Call *call, Value matrices)
{
    Builder *b = call->b;
    Sym steps = sym_minimum(row_count(matrices), column_count(matrices));
    Factors lu;
    if (fits_one_panel(steps)) {
        lu = eliminated(call, matrices, only_panel(b, steps));
    } else {
        Value state[] = {matrices, zeros_of(b, DTYPE_I64, matrices_shape(b, batch_of(matrices), ir_size(b, 1), steps))};
        for_each_panel(b, (PanelLoop){eliminate_panel, call, 2}, steps, state);
        lu = (Factors){state[0], state[1]};
    }
    return (Factors){lu.packed, ir_reshape(b, lu.steps, shape_appended(b, batch_of(matrices), steps))};
}

/* ---- Cholesky ---- */

static void take_root(Builder *b, const void *context, Sym j, Value *state)
{
    const Panel *panel = context;
    Sym k = sym_add(panel->start, j);
    Value x = transposed(b, state[0]), column = column_at(b, x, j), root = ir_unary(b, OP_SQRT, row_at(b, column, k));
    column = ir_copy(b, in_rows(b, AT, k, root, ir_divide(b, column, root)));
    Value rest = ir_subtract(b, x, ir_multiply(b, column, transposed(b, panel_rows(b, column, *panel))));
    state[0] = transposed(b, in_columns(b, AT, j, column, in_columns(b, AFTER, j, rest, x)));
}

static Value with_roots_taken(Builder *b, Value x, Panel panel)
{
    x = transposed(b, x);
    iterate(b, (Iteration){take_root, &panel, panel.count, 1}, &x);
    return transposed(b, x);
}

static void take_panel_roots(Builder *b, const void *context, Panel panel, Value *state)
{
    (void)context;
    Value x = state[0], columns = with_roots_taken(b, panel_columns(b, x, panel), panel);
    Value rest = ir_subtract(b, x, matrix_product(b, columns, transposed(b, columns)));
    state[0] = with_panel_columns(b, in_columns(b, AFTER, panel_last(panel), rest, x), panel, columns);
}

Value factor_cholesky(const Call *call, Value matrices)
{
    Builder *b = call->b;
    Sym steps = row_count(matrices);
    if (fits_one_panel(steps))
        matrices = with_roots_taken(b, matrices, only_panel(b, steps));
    else
        for_each_panel(b, (PanelLoop){take_panel_roots, NULL, 1}, steps, &matrices);
    return ATEN_VALUE(call, "tril", matrices);
}
