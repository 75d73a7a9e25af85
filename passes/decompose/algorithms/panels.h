/* The parts of a batch of matrices that a factorization's steps read and write. Shapes stay the same from step to
 * step, and masks say which rows and columns are meant. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_PANELS_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_PANELS_H

#include "passes/decompose/algorithms/iteration.h"

/* These keep the rank, so that their results broadcast against the matrices. */
Value row_at(Builder *b, Value x, Sym k);
Value column_at(Builder *b, Value x, Sym k);
Value over_rows(Builder *b, Op combine, Value x);

typedef enum { BEFORE, AT, AFTER } Relation;

/* `chosen` in the rows, or the columns, that lie so to the k-th, and `x` in the others. */
Value in_rows(Builder *b, Relation relation, Sym k, Value chosen, Value x);
Value in_columns(Builder *b, Relation relation, Sym k, Value chosen, Value x);

/* The symmetric matrices that have x's lower triangle, or its upper one. */
Value symmetric_from(Builder *b, Value x, bool upper);
/* Of one batch shape. */
Value matrix_product(Builder *b, Value x, Value y);

/* `count` rows or columns from `start` on, which are held in `width` of them. */
typedef struct {
    Sym start, count, width;
} Panel;

/* With zeros after `count`. */
Value panel_rows(Builder *b, Value x, Panel panel);
Value panel_columns(Builder *b, Value x, Panel panel);
/* x with `part` in the panel's place. */
Value with_panel_rows(Builder *b, Value x, Panel panel, Value part);
Value with_panel_columns(Builder *b, Value x, Panel panel, Value part);
Sym panel_last(Panel panel);

/* So few steps are not worth blocking. */
bool fits_one_panel(Sym steps);
Panel only_panel(Builder *b, Sym steps);

typedef struct {
    void (*step)(Builder *b, const void *context, Panel panel, Value *state);
    const void *context;
    int carried;
    bool backwards;
} PanelLoop;

/* Takes the steps a panel at a time. */
void for_each_panel(Builder *b, PanelLoop loop, Sym steps, Value *state);

#endif
