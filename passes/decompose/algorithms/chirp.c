/* Bluestein's algorithm. As 2jk = j^2 + k^2 - (k - j)^2, a transform of any length is a convolution with a chirp, and a
 * cyclic one of any length from 2n - 1 up will do. */
#include "passes/decompose/algorithms/complex_math.h"
#include "passes/decompose/algorithms/fourier.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"
#include "passes/decompose/control/region.h"

enum { LENGTH_BITS = 29 }; /* four times the square of an index must fit in 64 bits */

/* e^(direction * 2 pi i * steps / period) as a column, for a vector of steps. */
static Complex roots_of_unity(Builder *b, DType dtype, Value steps, Sym period, Direction direction)
{
    Sym sizes[] = {ir_size(b, 2), last_size(steps)}, part = sym_index(0, sizes[0]);
    steps = ir_broadcast(b, steps, ir_shape(b, sizes, 2));
    Value table = cosine_table(b, dtype, steps, period, sym_multiply_int(part, -direction));
    return parts_of(b, unsqueezed(b, transposed(b, table), 1));
}

static Complex first_rows(Builder *b, Complex z, Sym count)
{
    Value re = sliced(b, z.re, 0, ir_size(b, 0), count);
    return (Complex){re, sliced(b, z.im, 0, ir_size(b, 0), count)};
}

/* ---- Convolving at a constant length ---- */

/* The least number from `least` up whose only factors are 2, 3 and 5. */
static int64_t smooth_length(int64_t least)
{
    int64_t best = INT64_MAX;
    for (int64_t fives = 1; fives < 2 * least; fives *= 5) {
        for (int64_t odd = fives; odd < 2 * least; odd *= 3) {
            int64_t length = odd;
            while (length < least)
                length *= 2;
            best = length < best ? length : best;
        }
    }
    return best;
}

static Complex convolve_by_radices(Builder *b, Complex columns, Complex kernel, Sym kept)
{
    Transform forward = {FORWARD_TRANSFORM, row_count(kernel.re)};
    Complex response = mixed_radix_transform(b, kernel, forward); /* frozen, so it is computed at load */
    Complex product = complex_multiply(b, mixed_radix_transform(b, columns, forward), response);
    return mixed_radix_transform(b, product, (Transform){INVERSE_TRANSFORM, kept});
}

/* ---- Convolving at a power of two that is known only at run time ---- */

/* Pease's radix-2 stages all move their elements alike, so they can be the trips of a loop. They leave the spectrum in
 * bit-reversed order, which a product does not mind, and from which the inverse stages start. */
typedef struct {
    Builder *b;
    Sym half;
    Complex roots; /* the first half of the forward transform's */
    Direction direction;
} Stages;

static Complex rows_at(Builder *b, Complex z, Sym row)
{
    Sym at[] = {row, sym_index(1, column_count(z.re))};
    Value re = ir_view(b, z.re, z.re->shape, at);
    return (Complex){re, ir_view(b, z.im, z.im->shape, at)};
}

static Datum run_stage(const Loop *loop, Sym counter, const Datum *carried)
{
    const Stages *s = loop->context;
    Builder *b = s->b;
    bool is_forward = s->direction == FORWARD_TRANSFORM;
    Complex z = {datum_value(b, carried[0]), datum_value(b, carried[1])};
    Shape rows = {1, z.re->shape.sizes};
    Sym row = sym_index(0, rows.sizes[0]), pair, side; /* which butterfly makes the row, and as which of its results */
    if (is_forward)
        sym_divmod(row, ir_size(b, 2), &pair, &side);
    else
        sym_divmod(row, s->half, &side, &pair);
    Complex first = rows_at(b, z, is_forward ? pair : sym_multiply_int(pair, 2));
    Complex second = rows_at(b, z, is_forward ? sym_add(pair, s->half) : sym_add_int(sym_multiply_int(pair, 2), 1));
    Value sign = ir_index(b, DTYPE_I64, rows, sym_add_int(sym_multiply_int(side, -2), 1));
    second = complex_scaled(b, second, with_trailing(b, ir_cast(b, sign, z.re->dtype), 1));

    Value bits = ir_symbolic(b, DTYPE_I64, is_forward ? counter : counter_from_end(loop, counter));
    Value steps = ir_index(b, DTYPE_I64, rows, is_forward ? sym_multiply(pair, side) : pair);
    steps = ir_binary(b, OP_SHIFT_LEFT, ir_binary(b, OP_SHIFT_RIGHT, steps, bits), bits);
    Complex root = {read_slices(b, s->roots.re, 0, steps)};
    root.im = read_slices(b, s->roots.im, 0, steps);
    z = is_forward ? complex_multiply(b, complex_add(b, first, second), root)
                   : complex_add(b, first, complex_multiply(b, second, complex_conjugate(b, root)));
    return TUPLE(b, z.re, z.im);
}

static Complex run_stages(const Stages *stages, Sym count, Complex z)
{
    Builder *b = stages->b;
    Loop loop = {count, .initial = TUPLE(b, z.re, z.im).items, .carried_count = 2, .body = run_stage,
                 .context = stages};
    Datum results = run_loop(b, &loop);
    return (Complex){datum_value(b, results.items[0]), datum_value(b, results.items[1])};
}

static Sym power_of_two_from(Builder *b, Sym least)
{
    Sym power = ir_size(b, 1);
    for (int bit = 0; bit < LENGTH_BITS; bit++)
        power = sym_maximum(power, sym_multiply_int(sym_less(ir_size(b, INT64_C(1) << bit), least), INT64_C(2) << bit));
    return power;
}

static Complex convolve_in_loops(Builder *b, Complex columns, Complex kernel, Sym length, Sym kept)
{
    Sym whole = row_count(kernel.re), half = sym_divide_int(whole, 2);
    Sym count = sym_add_int(powers_below(length, 0, LENGTH_BITS), 1);
    Stages stages = {b, half, roots_of_unity(b, kernel.re->dtype, counting(b, half), whole, FORWARD_TRANSFORM),
                     FORWARD_TRANSFORM};
    Complex response = run_stages(&stages, count, kernel);
    Complex product = complex_multiply(b, run_stages(&stages, count, columns), response);
    stages.direction = INVERSE_TRANSFORM;
    return first_rows(b, run_stages(&stages, count, product), kept);
}

/* ---- The transform ---- */

Complex chirp_transform(Builder *b, Complex columns, Transform transform)
{
    DType dtype = columns.re->dtype;
    Sym length = row_count(columns.re);
    ir_require(b, sym_less_equal(length, ir_size(b, INT64_C(1) << LENGTH_BITS)),
               "a transform whose length is free or has a large prime factor takes at most 2^%d points", LENGTH_BITS);
    Sym whole = sym_is_constant(length) ? ir_size(b, smooth_length(2 * length->value - 1))
                                        : sym_multiply_int(power_of_two_from(b, length), 2);
    Value place = counting(b, whole);
    Value distance = ir_binary(b, OP_MINIMUM, place, ir_subtract(b, ir_symbolic(b, DTYPE_I64, whole), place));
    Complex chirp = roots_of_unity(b, dtype, squared(b, distance), sym_multiply_int(length, 2), transform.direction);
    /* Its middle reaches no frequency that is kept, and would only add rounding errors. */
    Value is_near = with_trailing(b, ir_binary(b, OP_LESS, distance, ir_symbolic(b, DTYPE_I64, length)), 1);
    Complex kernel = complex_select(b, is_near, complex_conjugate(b, chirp), complex_constant(b, dtype, 0));
    kernel = complex_scaled(b, kernel, reciprocal(b, ir_symbolic(b, dtype, whole)));

    Complex z = first_rows(b, chirp, length);
    z = columns.im ? complex_multiply(b, columns, z) : complex_scaled(b, z, columns.re);
    Shape shape = shape_with_size(b->arena, z.re->shape, 0, whole);
    Sym at[2];
    shape_indices(shape, at);
    z.re = ir_masked_view(b, z.re, shape, at, sym_less(at[0], length), ir_real(b, dtype, 0));
    z.im = ir_masked_view(b, z.im, shape, at, sym_less(at[0], length), ir_real(b, dtype, 0));
    z = sym_is_constant(length) ? convolve_by_radices(b, z, kernel, transform.kept)
                                : convolve_in_loops(b, z, kernel, length, transform.kept);
    z = complex_multiply(b, z, first_rows(b, chirp, transform.kept));
    if (!columns.im)
        z.im = selected(b, with_exact_zeros(b, moved_axis(b, pairs_of(b, z), 2, 0), length), 0, ir_size(b, 1));
    return (Complex){z.re, transform.only_real ? NULL : z.im};
}
