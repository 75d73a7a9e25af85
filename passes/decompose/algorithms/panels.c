#include "passes/decompose/algorithms/panels.h"

/* A wider panel has more work outside its matmul, and a narrower one more passes over the whole matrix. */
enum { PANEL_WIDTH = 32 };

Value row_at(Builder *b, Value x, Sym k)
{
    return sliced(b, x, x->shape.rank - 2, k, ir_size(b, 1));
}

Value column_at(Builder *b, Value x, Sym k)
{
    return sliced(b, x, x->shape.rank - 1, k, ir_size(b, 1));
}

Value over_rows(Builder *b, Op combine, Value x)
{
    return ir_reduce(b, combine, x, only_axis(x->shape.rank - 2), true);
}

/* Which elements of a vector lie so to the k-th. */
static Value lying(Builder *b, Sym length, Relation relation, Sym k)
{
    Sym index = sym_index(0, length);
    Sym condition = relation == AT ? sym_equal(index, k) : relation == BEFORE ? sym_less(index, k) : sym_less(k, index);
    return ir_index(b, DTYPE_BOOL, ir_shape(b, &length, 1), condition);
}

Value in_rows(Builder *b, Relation relation, Sym k, Value chosen, Value x)
{
    return ir_select(b, with_trailing(b, lying(b, row_count(x), relation, k), 1), chosen, x);
}

Value in_columns(Builder *b, Relation relation, Sym k, Value chosen, Value x)
{
    return ir_select(b, lying(b, column_count(x), relation, k), chosen, x);
}

Value symmetric_from(Builder *b, Value x, bool upper)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(x->shape, at);
    Sym row = at[x->shape.rank - 2], column = at[x->shape.rank - 1];
    Value is_mirrored = ir_index(b, DTYPE_BOOL, x->shape, upper ? sym_less(column, row) : sym_less(row, column));
    return ir_select(b, is_mirrored, transposed(b, x), x);
}

Value matrix_product(Builder *b, Value x, Value y)
{
    return ir_matmul_as(b, x, transposed(b, y), (MatmulForm){x->shape.rank - 2, 1, .keeps_f32 = true}, x->dtype);
}

static Value panel_along(Builder *b, Value x, int axis, Panel panel)
{
    Shape shape = shape_with_size(b->arena, x->shape, axis, panel.width);
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    Sym valid = sym_less(at[axis], panel.count);
    at[axis] = sym_add(at[axis], panel.start);
    return ir_masked_view(b, x, shape, at, valid, ir_integer(b, x->dtype, 0));
}

Value panel_rows(Builder *b, Value x, Panel panel)
{
    return panel_along(b, x, x->shape.rank - 2, panel);
}

Value panel_columns(Builder *b, Value x, Panel panel)
{
    return panel_along(b, x, x->shape.rank - 1, panel);
}

static Value with_panel_along(Builder *b, Value x, int axis, Panel panel, Value part)
{
    part = sliced(b, part, axis, ir_size(b, 0), panel.count);
    Sym *at = NEW_ARRAY(b->arena, Sym, x->shape.rank);
    shape_indices(part->shape, at);
    at[axis] = sym_add(at[axis], panel.start);
    return ir_scatter(b, x, part, (IndexMap){at}, NULL, 0, OP_NONE, true);
}

Value with_panel_rows(Builder *b, Value x, Panel panel, Value part)
{
    return with_panel_along(b, x, x->shape.rank - 2, panel, part);
}

Value with_panel_columns(Builder *b, Value x, Panel panel, Value part)
{
    return with_panel_along(b, x, x->shape.rank - 1, panel, part);
}

Sym panel_last(Panel panel)
{
    return sym_add_int(sym_add(panel.start, panel.count), -1);
}

bool fits_one_panel(Sym steps)
{
    return steps->range.maximum <= PANEL_WIDTH;
}

Panel only_panel(Builder *b, Sym steps)
{
    return (Panel){ir_size(b, 0), steps, steps};
}

typedef struct {
    PanelLoop loop;
    Sym steps;
} Blocking;

static void take_panel(Builder *b, const void *context, Sym k, Value *state)
{
    const Blocking *blocking = context;
    Sym start = sym_multiply_int(k, PANEL_WIDTH), width = sym_minimum(blocking->steps, ir_size(b, PANEL_WIDTH));
    Sym count = sym_maximum(sym_minimum(width, sym_subtract(blocking->steps, start)), ir_size(b, 1));
    blocking->loop.step(b, blocking->loop.context, (Panel){start, count, width}, state);
}

void for_each_panel(Builder *b, PanelLoop loop, Sym steps, Value *state)
{
    Blocking blocking = {loop, steps};
    Sym panels = sym_divide_up_int(steps, PANEL_WIDTH);
    iterate(b, (Iteration){take_panel, &blocking, panels, loop.carried, .backwards = loop.backwards}, state);
}
