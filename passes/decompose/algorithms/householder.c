/* Householder's reflectors, and the QR factorization. */
#include "passes/decompose/algorithms/factorization.h"
#include "passes/decompose/algorithms/panels.h"

/* In units of the largest element, so that nothing overflows, and a column of subnormals still gives a reflection. */
Reflector householder(Builder *b, Value column, Sym k)
{
    Value zero = ir_real(b, column->dtype, 0), active = in_rows(b, BEFORE, k, zero, column);
    Value head = row_at(b, column, sym_minimum(k, sym_add_int(row_count(column), -1)));
    head = zero_unless(b, ir_symbolic(b, DTYPE_BOOL, sym_less(k, row_count(column))), head);
    Value below = over_rows(b, OP_MAXIMUM, in_rows(b, AT, k, zero, absolute(b, active)));
    Value is_done = is_exactly(b, below, 0), unit = ir_binary(b, OP_MAXIMUM, below, absolute(b, head));
    Value scaled = ir_divide(b, active, unit), first = ir_divide(b, head, unit);
    Value length = ir_unary(b, OP_SQRT, over_rows(b, OP_ADD, squared(b, scaled)));
    length = ir_binary(b, OP_COPYSIGN, length, first);
    Value lead = ir_add(b, first, length), v = except_where(b, ir_divide(b, scaled, lead), is_done, 0);
    Reflector reflector = {ir_copy(b, in_rows(b, AT, k, ir_real(b, column->dtype, 1), v))};
    reflector.scale = ir_copy(b, except_where(b, ir_divide(b, lead, length), is_done, 0));
    reflector.head = ir_copy(b, ir_select(b, is_done, head, negated(b, ir_multiply(b, length, unit))));
    return reflector;
}

Value reflected(Builder *b, Value x, Value v, Value scale)
{
    Value projection = ir_multiply(b, scale, over_rows(b, OP_ADD, ir_multiply(b, v, x)));
    return ir_subtract(b, x, ir_multiply(b, v, projection));
}

/* A panel is carried transposed, so that its long columns are contiguous. */
static void reflect_column(Builder *b, const void *context, Sym j, Value *state)
{
    Sym k = sym_add(((const Panel *)context)->start, j);
    Value x = transposed(b, state[0]);
    Reflector r = householder(b, column_at(b, x, j), k);
    Value packed = in_rows(b, AT, k, r.head, in_rows(b, AFTER, k, r.v, x));
    x = in_columns(b, AT, j, packed, in_columns(b, AFTER, j, reflected(b, x, r.v, r.scale), x));
    state[0] = transposed(b, x);
    state[1] = in_columns(b, AT, j, r.scale, state[1]);
}

static Value no_scales(Builder *b, Value x, Sym count)
{
    return zeros_of(b, x->dtype, matrices_shape(b, batch_of(x), ir_size(b, 1), count));
}

static Factors with_columns_reflected(Builder *b, Value x, Panel panel)
{
    Value state[] = {transposed(b, x), NULL};
    state[1] = no_scales(b, x, panel.width);
    iterate(b, (Iteration){reflect_column, &panel, panel.count, 2}, state);
    return (Factors){transposed(b, state[0]), state[1]};
}

/* The vectors of packed columns whose first has its 1 in row `start`. */
static Value unpacked_vectors(Builder *b, Value packed, Sym start)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(packed->shape, at);
    Sym row = at[packed->shape.rank - 2], diagonal = sym_add(at[packed->shape.rank - 1], start);
    Value below = zero_unless(b, ir_index(b, DTYPE_BOOL, packed->shape, sym_less(diagonal, row)), packed);
    return except_where(b, below, ir_index(b, DTYPE_BOOL, packed->shape, sym_equal(diagonal, row)), 1);
}

/* All the reflectors at once, as x - V Y. Each row of Y is its scale times the projection of x, less those of the
 * reflections before it, which is a triangular system. `scales` is a row. */
static Value reflected_in_block(const Call *call, Value x, Value vectors, Value scales, bool last_first)
{
    Builder *b = call->b;
    vectors = ir_copy(b, vectors);
    Value across = transposed(b, vectors), scale = transposed(b, scales);
    Value overlaps = ir_multiply(b, scale, matrix_product(b, across, vectors));
    Value projections = ir_multiply(b, scale, matrix_product(b, across, x));
    Value y = solve_triangular(call, overlaps, projections, last_first, true);
    return ir_subtract(b, x, matrix_product(b, vectors, y));
}

static void reflect_panel(Builder *b, const void *context, Panel panel, Value *state)
{
    Value x = state[0];
    Factors qr = with_columns_reflected(b, panel_columns(b, x, panel), panel);
    Value rest = reflected_in_block(context, x, unpacked_vectors(b, qr.packed, panel.start), qr.steps, false);
    state[0] = with_panel_columns(b, in_columns(b, AFTER, panel_last(panel), rest, x), panel, qr.packed);
    state[1] = with_panel_columns(b, state[1], panel, qr.steps);
}

Factors factor_qr(const Call *call, Value matrices)
{
    Builder *b = call->b;
    Sym steps = sym_minimum(row_count(matrices), column_count(matrices));
    Factors qr;
    if (fits_one_panel(steps)) {
        qr = with_columns_reflected(b, matrices, only_panel(b, steps));
    } else {
        Value state[] = {matrices, no_scales(b, matrices, steps)};
        for_each_panel(b, (PanelLoop){reflect_panel, call, 2}, steps, state);
        qr = (Factors){state[0], state[1]};
    }
    return (Factors){qr.packed, ir_reshape(b, qr.steps, shape_appended(b, batch_of(matrices), steps))};
}

typedef struct {
    const Call *call;
    Value vectors, scales;
} Reflectors;

static void apply_one(Builder *b, const void *context, Sym k, Value *state)
{
    const Reflectors *r = context;
    Value v = column_at(b, r->vectors, k);
    state[0] = reflected(b, state[0], v, column_at(b, r->scales, k));
}

static void apply_panel(Builder *b, const void *context, Panel panel, Value *state)
{
    const Reflectors *r = context;
    Value vectors = panel_columns(b, r->vectors, panel);
    state[0] = reflected_in_block(r->call, state[0], vectors, panel_columns(b, r->scales, panel), true);
}

Value apply_whole_reflectors(const Call *call, Factors reflectors, Value right)
{
    Builder *b = call->b;
    Sym steps = last_size(reflectors.steps);
    Reflectors r = {call, reflectors.packed, unsqueezed(b, reflectors.steps, reflectors.steps->shape.rank - 1)};
    if (fits_one_panel(steps))
        iterate(b, (Iteration){apply_one, &r, steps, 1, .backwards = true}, &right);
    else
        for_each_panel(b, (PanelLoop){apply_panel, &r, 1, .backwards = true}, steps, &right);
    return right;
}

Value apply_reflectors(const Call *call, Factors qr, Value right)
{
    qr.packed = unpacked_vectors(call->b, qr.packed, ir_size(call->b, 0));
    return apply_whole_reflectors(call, qr, right);
}
