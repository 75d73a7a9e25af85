/* A window that slides over the last dimensions of a tensor, as in convolution and pooling. */
#ifndef FXC_PASSES_DECOMPOSE_ALGORITHMS_WINDOW_H
#define FXC_PASSES_DECOMPOSE_ALGORITHMS_WINDOW_H

#include "passes/decompose/aten.h"

enum { MAXIMUM_SPATIAL = 3 };

typedef struct {
    int rank;
    const Sym *kernel, *stride, *dilation;
    Sym before[MAXIMUM_SPATIAL], after[MAXIMUM_SPATIAL]; /* padding */
    Sym places[MAXIMUM_SPATIAL];                         /* the sizes of the result, set by window_place */
} Window;

/* How far the window's last element lies from its first. */
Sym window_reach(const Window *window, int d);
/* Counts the window's places over `input`. With `ceil_mode` a last one may overhang, and `after` grows to hold it. */
void window_place(Builder *b, Window *window, Shape input, bool ceil_mode);
Value window_pad(Builder *b, const Window *window, Value x, Value fill);
/* Appends the places and then the kernel to the domain, and gives the spatial coordinates in the padded tensor. */
void window_add(Builder *b, const Window *window, Domain *domain, Sym *coordinates);
/* [the leading dimensions of x..., places..., kernel...] */
Value window_view(Builder *b, const Window *window, Value x, Value fill);
/* The way back, for gradients: appends the windows that may hold the element at `position`, and gives the place of
 * each and the element's offset in its kernel. Returns whether the window exists and does hold the element. */
Sym window_add_covering(Builder *b, const Window *window, Domain *domain, const Sym *position, Sym *places,
                        Sym *offsets);

#endif
