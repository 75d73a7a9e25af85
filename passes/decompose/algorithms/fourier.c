/* Stockham's algorithm, with each stage's butterflies as one matmul. The radices are large, since a stage costs a pass
 * over memory and a matmul's arithmetic is cheap. The signals lie side by side along N, so vectors need no shuffles.
 *
 * Between stages the value is [part, frequency, rest]: the transforms of length `done` of the interleaved subsequences.
 * The next stage joins `radix` of them, S_j, into S'[l + done * k] = the sum of w^(j * (l + done * k)) * S_j[l]. */
#include "passes/decompose/algorithms/fourier.h"

#include "passes/decompose/formula.h"
#include "passes/decompose/shapes.h"

enum { USUAL_RADIX = 32, LARGEST_RADIX = 64, MOST_FACTORS = 63 };

/* The angle is folded in integers to where the sine is well conditioned. */
Value cosine_table(Builder *b, DType dtype, Value steps, Sym period, Sym quarters)
{
    Value quarter = ir_symbolic(b, DTYPE_I64, period), whole = multiply_real(b, quarter, 4);
    Value turns = ir_index(b, DTYPE_I64, steps->shape, sym_add_int(quarters, 4));
    Value angle = multiply_real(b, steps, 4);
    angle = ir_binary(b, OP_REMAINDER, ir_add(b, angle, ir_multiply(b, turns, quarter)), whole);
    angle = ir_subtract(b, quarter, ir_binary(b, OP_MINIMUM, angle, ir_subtract(b, whole, angle)));
    angle = ir_cast(b, angle, DTYPE_F64);
    angle = multiply_real(b, ir_divide(b, angle, ir_cast(b, quarter, DTYPE_F64)), M_PI / 2);
    return ir_copy(b, ir_cast(b, ir_unary(b, OP_SIN, angle), dtype));
}

/* ---- Choosing the radices ---- */

typedef struct {
    int count;
    int64_t items[MOST_FACTORS];
} Factors;

/* The largest first. False if one is too large for a radix. */
static bool find_prime_factors(int64_t length, Factors *primes)
{
    Factors rising = {0};
    for (int64_t factor = 2; factor <= LARGEST_RADIX; factor++)
        for (; length % factor == 0; length /= factor)
            rising.items[rising.count++] = factor;
    primes->count = rising.count;
    for (int k = 0; k < rising.count; k++)
        primes->items[k] = rising.items[rising.count - 1 - k];
    return length == 1;
}

/* As few as possible, and of about one size. */
static Factors choose_radices(int64_t length)
{
    Factors primes;
    find_prime_factors(length, &primes);
    for (Factors radices = {2};; radices.count++) {
        bool fits = true;
        for (int k = 0; k < radices.count; k++)
            radices.items[k] = 1;
        for (int p = 0; p < primes.count; p++) {
            int64_t *least = radices.items;
            for (int k = 1; k < radices.count; k++)
                least = radices.items[k] < *least ? &radices.items[k] : least;
            fits &= *least == 1 || *least * primes.items[p] <= USUAL_RADIX;
            *least *= primes.items[p];
        }
        if (fits)
            return radices;
    }
}

/* ---- One stage ---- */

typedef struct {
    Direction direction;
    Sym done, radix;
    Sym groups;    /* how many values of k to compute */
    Sym parts;     /* and how many of their parts */
    Sym rest;      /* elements of each S_j[l] */
    bool mirrored; /* the signal is real, so S[l] is stored only up to done / 2, and is the conjugate of S[done - l] */
} Stage;

/* The matrix that takes the part `from` of S_j[l] to the part `to` of its product with w^steps. */
static Value rotations(Builder *b, DType dtype, const Stage *s, Shape shape, Sym steps, Sym period, Sym l, Sym from,
                       Sym to)
{
    Sym quarters = sym_subtract(from, to);
    if (s->mirrored)
        quarters =
            sym_add(quarters, sym_multiply_int(sym_multiply(from, sym_less(s->done, sym_multiply_int(l, 2))), 2));
    return cosine_table(b, dtype, ir_index(b, DTYPE_I64, shape, steps), period,
                        sym_multiply_int(quarters, s->direction));
}

/* The part of S_j[l], at this place of the rest, for each point of the domain. */
static Value inputs_at(Builder *b, Value x, const Stage *s, const Domain *domain, Sym part, Sym l, Sym j, Sym place)
{
    Sym stored = s->mirrored ? sym_minimum(l, sym_subtract(s->done, l)) : l;
    return ir_view(b, x, domain_shape(b, domain), (Sym[]){part, stored, sym_add(sym_multiply(j, s->rest), place)});
}

/* Each l has a matrix of its own, with the twiddle factors in it. Gives [part, k, l, rest]. */
static Value butterflies_with_twiddles(Builder *b, Value x, const Stage *s)
{
    Domain left = {0}, right = {0};
    Sym l = domain_add(b, &left, s->done), to = domain_add(b, &left, s->parts), k = domain_add(b, &left, s->groups);
    Sym from = domain_add(b, &left, x->shape.sizes[0]), j = domain_add(b, &left, s->radix);
    Sym steps = sym_multiply(j, sym_add(l, sym_multiply(s->done, k)));
    Value matrices =
        rotations(b, x->dtype, s, domain_shape(b, &left), steps, sym_multiply(s->done, s->radix), l, from, to);
    l = domain_add(b, &right, s->done);
    Sym place = domain_add(b, &right, s->rest);
    from = domain_add(b, &right, x->shape.sizes[0]);
    j = domain_add(b, &right, s->radix);
    Value inputs = inputs_at(b, x, s, &right, from, l, j, place);
    return moved_axis(b, ir_matmul_as(b, matrices, inputs, (MatmulForm){1, 2, .keeps_f32 = true}, x->dtype), 0, 2);
}

/* w^(j * l) * S_j[l], as [part, j, l, rest]. */
static Value twiddled(Builder *b, Value x, const Stage *s)
{
    Domain table = {0}, domain = {0};
    Sym two = ir_size(b, 2), from = domain_add(b, &table, two), to = domain_add(b, &table, two);
    Sym j = domain_add(b, &table, s->radix), l = domain_add(b, &table, s->done);
    Value twiddles = rotations(b, x->dtype, s, domain_shape(b, &table), sym_multiply(j, l),
                               sym_multiply(s->done, s->radix), l, from, to);
    domain_add(b, &domain, two);
    j = domain_add(b, &domain, s->radix);
    l = domain_add(b, &domain, s->done);
    Sym place = domain_add(b, &domain, s->rest);
    Value sum = NULL;
    for (int part = 0; part < 2; part++) {
        Value factor = with_trailing(b, selected(b, twiddles, 0, ir_size(b, part)), 1);
        Value input = inputs_at(b, x, s, &domain, ir_size(b, part), l, j, place);
        sum = sum ? ir_multiply_add(b, input, factor, sum) : ir_multiply(b, input, factor);
    }
    return sum;
}

static bool has_many_columns(const Stage *s)
{
    return sym_likely(s->rest) >= 4 * sym_likely(s->radix);
}

/* Matrices with twiddle factors save a pass, but only many columns pay for reading one for each l. */
static Value butterflies(Builder *b, Value x, const Stage *s)
{
    if (sym_is(s->done, 1) || has_many_columns(s))
        return butterflies_with_twiddles(b, x, s);
    Stage shared = {s->direction, ir_size(b, 1), s->radix, s->groups, s->parts, sym_multiply(s->done, s->rest)};
    Sym sizes[] = {ir_size(b, 2), shared.done, sym_multiply(s->radix, shared.rest)};
    return butterflies_with_twiddles(b, ir_reshape(b, twiddled(b, x, s), ir_shape(b, sizes, 3)), &shared);
}

/* ---- The whole ---- */

/* Of a real signal, the first and the middle frequency are real. Rounding would turn their angle from pi to -pi. */
Value with_exact_zeros(Builder *b, Value spectra, Sym length)
{
    Sym zero = ir_size(b, 0), at[3];
    shape_indices(spectra->shape, at);
    Sym is_real = sym_or(sym_equal(at[1], zero), sym_equal(sym_multiply_int(at[1], 2), length));
    return except_where(b, spectra, ir_index(b, DTYPE_BOOL, spectra->shape, sym_and(sym_less(zero, at[0]), is_real)),
                        0);
}

Complex mixed_radix_transform(Builder *b, Complex columns, Transform transform)
{
    Sym length = row_count(columns.re), count = column_count(columns.re), one = ir_size(b, 1);
    bool is_short = length->range.maximum <= LARGEST_RADIX;
    Factors radices = is_short ? (Factors){1} : choose_radices(length->value);
    Value x = columns.im ? moved_axis(b, pairs_of(b, columns), 2, 0) : unsqueezed(b, columns.re, 0);
    x = ir_reshape(b, x, ir_shape(b, (Sym[]){x->shape.sizes[0], one, sym_multiply(length, count)}, 3));

    Stage s = {transform.direction, one};
    for (int k = 0; k < radices.count; k++) {
        bool is_last = k == radices.count - 1;
        s.radix = is_short ? length : ir_size(b, radices.items[k]);
        Sym next = sym_multiply(s.done, s.radix);
        Sym wanted = is_last ? transform.kept : columns.im ? next : sym_add_int(sym_divide_int(next, 2), 1);
        s.groups = sym_divide_up(wanted, s.done);
        s.parts = ir_size(b, is_last && transform.only_real ? 1 : 2);
        s.rest = is_last ? count : sym_multiply(sym_divide(length, next), count);
        x = ir_reshape(b, butterflies(b, x, &s),
                       ir_shape(b, (Sym[]){s.parts, sym_multiply(s.groups, s.done), s.rest}, 3));
        s.done = next;
        s.mirrored = !columns.im;
    }
    x = columns.im ? x : with_exact_zeros(b, x, length);
    /* The last matmul stores [frequency, part, column], from which a plain transposition gives complex rows. */
    if (transform.into_rows && has_many_columns(&s))
        x = moved_axis(b, ir_copy(b, moved_axis(b, x, 0, 1)), 1, 0);
    x = sliced(b, x, 1, ir_size(b, 0), transform.kept);
    Value re = selected(b, x, 0, ir_size(b, 0));
    return (Complex){re, transform.only_real ? NULL : selected(b, x, 0, one)};
}

Complex fourier_transform(Builder *b, Complex signal, int axis, Transform transform)
{
    Shape shape = moved_axis(b, signal.re, axis, 0)->shape;
    Sym length = shape.sizes[0], sizes[] = {length, axes_elements(b, shape, axes_from(1, shape.rank))};
    Complex z = {ir_reshape(b, moved_axis(b, signal.re, axis, 0), ir_shape(b, sizes, 2))};
    if (signal.im)
        z.im = ir_reshape(b, moved_axis(b, signal.im, axis, 0), z.re->shape);

    bool has_radices = length->range.maximum <= LARGEST_RADIX ||
                       (sym_is_constant(length) && find_prime_factors(length->value, &(Factors){0}));
    z = (has_radices ? mixed_radix_transform : chirp_transform)(b, z, transform);
    shape = shape_with_size(b->arena, shape, 0, transform.kept);
    Value re = moved_axis(b, ir_reshape(b, z.re, shape), 0, axis);
    return (Complex){re, z.im ? moved_axis(b, ir_reshape(b, z.im, shape), 0, axis) : NULL};
}
