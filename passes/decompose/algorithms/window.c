#include "passes/decompose/algorithms/window.h"

Sym window_reach(const Window *window, int d)
{
    return sym_multiply(sym_add_int(window->kernel[d], -1), window->dilation[d]);
}

void window_place(Builder *b, Window *window, Shape input, bool ceil_mode)
{
    for (int d = 0; d < window->rank; d++) {
        Sym size = input.sizes[input.rank - window->rank + d], stride = window->stride[d];
        Sym data_end = sym_add(size, window->before[d]), span = sym_add_int(window_reach(window, d), 1);
        Sym slack = sym_subtract(sym_add(data_end, window->after[d]), span), last = sym_divide(slack, stride);
        if (ceil_mode) {
            /* A window must still start before the data ends. */
            last = sym_minimum(sym_divide_up(slack, stride), sym_divide(sym_add_int(data_end, -1), stride));
            Sym needed = sym_subtract(sym_add(sym_multiply(last, stride), span), data_end);
            window->after[d] = sym_maximum(window->after[d], needed);
        }
        ir_require(b, sym_less_equal(ir_size(b, 0), last), "a window of %s does not fit in a padded size of %s",
                   sym_string(span), sym_string(sym_add(slack, span)));
        window->places[d] = sym_add_int(last, 1);
    }
}

Value window_pad(Builder *b, const Window *window, Value x, Value fill)
{
    Sym before[MAXIMUM_RANK], after[MAXIMUM_RANK];
    int leading = x->shape.rank - window->rank;
    for (int d = 0; d < x->shape.rank; d++) {
        before[d] = d < leading ? ir_size(b, 0) : window->before[d - leading];
        after[d] = d < leading ? ir_size(b, 0) : window->after[d - leading];
    }
    return ir_pad(b, x, before, after, fill);
}

void window_add(Builder *b, const Window *window, Domain *domain, Sym *coordinates)
{
    for (int d = 0; d < window->rank; d++)
        coordinates[d] = sym_multiply(domain_add(b, domain, window->places[d]), window->stride[d]);
    for (int d = 0; d < window->rank; d++) {
        Sym offset = sym_multiply(domain_add(b, domain, window->kernel[d]), window->dilation[d]);
        coordinates[d] = sym_add(coordinates[d], offset);
    }
}

Value window_view(Builder *b, const Window *window, Value x, Value fill)
{
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    int leading = x->shape.rank - window->rank;
    domain_add_range(b, &domain, x->shape, 0, leading, at);
    window_add(b, window, &domain, at + leading);
    return ir_view(b, window_pad(b, window, x, fill), domain_shape(b, &domain), at);
}

Sym window_add_covering(Builder *b, const Window *window, Domain *domain, const Sym *position, Sym *places,
                        Sym *offsets)
{
    Sym zero = ir_size(b, 0), valid = ir_size(b, 1);
    for (int d = 0; d < window->rank; d++) {
        Sym stride = window->stride[d], latest, phase, between;
        sym_divmod(sym_add(position[d], window->before[d]), stride, &latest, &phase);
        Sym back = domain_add(b, domain, sym_add_int(sym_divide(window_reach(window, d), stride), 1));
        places[d] = sym_subtract(latest, back);
        sym_divmod(sym_add(phase, sym_multiply(back, stride)), window->dilation[d], &offsets[d], &between);
        Sym exists = sym_and(sym_less_equal(zero, places[d]), sym_less(places[d], window->places[d]));
        Sym holds = sym_and(sym_equal(between, zero), sym_less(offsets[d], window->kernel[d]));
        valid = sym_and(valid, sym_and(exists, holds));
    }
    return valid;
}
