/* Reflectors reduce a matrix to a band, QR iteration diagonalizes that, and the reflectors then restore its vectors. */
#include "passes/decompose/algorithms/spectrum.h"

#include "passes/decompose/algorithms/factorization.h"
#include "passes/decompose/algorithms/panels.h"
#include "passes/decompose/algorithms/qr_iteration.h"

typedef struct {
    Value matrices;
    Value unit;      /* [batch..., 1, 1]: a power of two that they were divided by */
    Value is_finite; /* the others have become zeros, so that their iteration ends */
} Scaled;

static Scaled scaled(Builder *b, Value x)
{
    bool is_double = x->dtype == DTYPE_F64;
    Value largest = ir_reduce(b, OP_MAXIMUM, absolute(b, x), axes_from(x->shape.rank - 2, x->shape.rank), true);
    Value is_number = ir_unary(b, OP_NOT, is_nan(b, largest));
    ir_keep(b, ir_check(b, is_number, is_number, "the matrix holds a NaN"));
    Scaled s = {.is_finite = is_below(b, largest, INFINITY)};
    Value bits = ir_bitcast(b, binary_real(b, OP_MAXIMUM, largest, is_double ? 0x1p-1022 : 0x1p-126),
                            is_double ? DTYPE_I64 : DTYPE_I32);
    Value exponent = ir_integer(b, bits->dtype, is_double ? INT64_C(0x7ff) << 52 : 0xff << 23);
    Value power = ir_bitcast(b, ir_binary(b, OP_AND, bits, exponent), x->dtype);
    s.unit = ir_divide(b, power, clamp_real(b, power, 0x1p-40, 0x1p40));
    s.matrices = zero_unless(b, s.is_finite, ir_divide(b, x, s.unit));
    return s;
}

static Spectrum restored(Builder *b, Spectrum spectrum, Scaled s)
{
    Value values = ir_multiply(b, with_trailing(b, spectrum.values, 1), s.unit);
    spectrum.values = ir_reshape(b, only_where(b, values, s.is_finite, NAN), spectrum.values->shape);
    if (spectrum.left) {
        spectrum.left = only_where(b, spectrum.left, s.is_finite, NAN);
        spectrum.right = only_where(b, spectrum.right, s.is_finite, NAN);
    }
    return spectrum;
}

/* ---- Reductions to a band ---- */

/* What a reduction stacks for each column. */
enum { MATRICES, DIAGONAL, BESIDE, LEFT_VECTOR, LEFT_SCALE, RIGHT_VECTOR, RIGHT_SCALE, STATE };

static void tridiagonalize_column(Builder *b, const void *context, Sym k, Value *state)
{
    (void)context;
    Value x = state[MATRICES], column = transposed(b, row_at(b, x, k));
    Reflector r = householder(b, column, sym_add_int(k, 1));
    Value across = transposed(b, r.v), w = summed(b, ir_multiply(b, x, across), last_axis(x), true);
    w = ir_multiply(b, r.scale, w);
    Value excess = multiply_real(b, r.scale, 0.5);
    excess = ir_multiply(b, excess, over_rows(b, OP_ADD, ir_multiply(b, w, r.v)));
    w = ir_copy(b, ir_subtract(b, w, ir_multiply(b, excess, r.v)));
    state[DIAGONAL] = ir_copy(b, row_at(b, column, k));
    Value half = ir_multiply(b, w, across); /* not fused, so that the matrix stays symmetric to the bit */
    state[MATRICES] = ir_subtract(b, x, ir_add(b, half, ir_multiply(b, r.v, transposed(b, w))));
    state[BESIDE] = r.head;
    state[LEFT_VECTOR] = r.v;
    state[LEFT_SCALE] = r.scale;
}

static void bidiagonalize_column(Builder *b, const void *context, Sym k, Value *state)
{
    (void)context;
    Reflector left = householder(b, column_at(b, state[MATRICES], k), k);
    Value x = transposed(b, reflected(b, state[MATRICES], left.v, left.scale));
    Reflector right = householder(b, column_at(b, x, k), sym_add_int(k, 1));
    state[MATRICES] = transposed(b, reflected(b, x, right.v, right.scale));
    state[DIAGONAL] = left.head;
    state[BESIDE] = right.head;
    state[LEFT_VECTOR] = left.v;
    state[LEFT_SCALE] = left.scale;
    state[RIGHT_VECTOR] = right.v;
    state[RIGHT_SCALE] = right.scale;
}

/* [n, batch..., 1, 1] without its last dimensions. */
static Value numbers_of(Builder *b, Value stack)
{
    return ir_reshape(b, stack, batch_of(stack));
}

/* [n, batch..., rows] as n columns. */
static Value as_columns(Builder *b, Value vectors)
{
    return moved_axis(b, vectors, 0, vectors->shape.rank - 1);
}

static Band band_of(Builder *b, const Value *state)
{
    Value diagonal = numbers_of(b, state[DIAGONAL]), zero = ir_real(b, diagonal->dtype, 0);
    return (Band){diagonal, padded_along(b, numbers_of(b, state[BESIDE]), 0, ir_size(b, 1), ir_size(b, -1), zero)};
}

/* `stacks` are the vectors and the scales. */
static Value reflected_back(const Call *call, const Value *stacks, Value x)
{
    Builder *b = call->b;
    Value vectors = as_columns(b, selected(b, stacks[0], stacks[0]->shape.rank - 1, ir_size(b, 0)));
    return apply_whole_reflectors(call, (Factors){vectors, as_columns(b, numbers_of(b, stacks[1]))}, x);
}

static Value columns_in_order(Builder *b, Value x, Value order)
{
    return read_along(b, x, x->shape.rank - 1, unsqueezed(b, order, order->shape.rank - 1));
}

static Datum sorted(const Call *call, Value values, bool descending)
{
    return ATEN(call, "sort.stable", values, with_keyword("stable", of_bool(call->b, true)),
                with_keyword("descending", of_bool(call->b, descending)));
}

/* x in the top left corner of an identity matrix. */
static Value embedded(Builder *b, Value x, Sym rows, Sym columns)
{
    Shape shape = matrices_shape(b, batch_of(x), rows, columns);
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    Sym valid = sym_and(sym_less(at[shape.rank - 2], row_count(x)), sym_less(at[shape.rank - 1], column_count(x)));
    return ir_masked_view(b, x, shape, at, valid, identity_matrices(b, x->dtype, shape));
}

static Spectrum of_nothing(Builder *b, Value x, VectorsWanted wanted)
{
    Sym m = row_count(x), n = column_count(x), count = sym_minimum(m, n);
    Spectrum s = {zeros_of(b, x->dtype, shape_appended(b, batch_of(x), count))};
    s.left = identity_matrices(b, x->dtype, matrices_shape(b, batch_of(x), m, wanted == ALL_VECTORS ? m : count));
    s.right = identity_matrices(b, x->dtype, matrices_shape(b, batch_of(x), n, wanted == ALL_VECTORS ? n : count));
    return s;
}

/* The steps read a first row and column, so a free size that may be 0 is padded to 1. */
static Value at_least_one_by_one(Builder *b, Value x)
{
    for (int axis = x->shape.rank - 2; axis < x->shape.rank; axis++) {
        Sym size = x->shape.sizes[axis], missing = sym_subtract(sym_maximum(size, ir_size(b, 1)), size);
        x = padded_along(b, x, axis, ir_size(b, 0), missing, ir_real(b, x->dtype, 0));
    }
    return x;
}

static Value corner_like(Builder *b, Value x, Value like)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(like->shape, at);
    return x ? ir_view(b, x, like->shape, at) : NULL;
}

static Spectrum shaped_like(Builder *b, Spectrum s, Spectrum like)
{
    s.values = corner_like(b, s.values, like.values);
    s.left = corner_like(b, s.left, like.left);
    s.right = corner_like(b, s.right, like.right);
    return s;
}

/* ---- Eigenvalues ---- */

static Value reversed_along(Builder *b, Value x, int axis)
{
    return ir_slice(b, x, axis, sym_add_int(x->shape.sizes[axis], -1), x->shape.sizes[axis], ir_size(b, -1));
}

/* LAPACK reduces an upper triangle from its last column, which is to reduce the reversed matrix. */
Spectrum symmetric_spectrum(const Call *call, Value matrices, bool upper, bool with_vectors)
{
    Builder *b = call->b;
    Spectrum nothing = of_nothing(b, matrices, REDUCED_VECTORS);
    if (shape_is_empty(matrices->shape))
        return nothing;
    int rows = matrices->shape.rank - 2;
    Scaled s = scaled(b, at_least_one_by_one(b, symmetric_from(b, matrices, upper)));
    Value state[STATE] = {upper ? reversed_along(b, reversed_along(b, s.matrices, rows), rows + 1) : s.matrices};
    iterate(b, (Iteration){tridiagonalize_column, NULL, row_count(s.matrices), 1, LEFT_SCALE}, state);
    Band band = band_of(b, state);
    if (upper) {
        band.diagonal = rows_reversed(b, band.diagonal);
        band.beside = rows_reversed(b, numbers_of(b, state[BESIDE]));
    }
    Diagonalized diagonal = diagonalize(b, band, SYMMETRIC, with_vectors);
    Datum order = sorted(call, as_columns(b, diagonal.values), false);
    Spectrum spectrum = {datum_value(b, order.items[0])};
    if (with_vectors) {
        Value x = columns_in_order(b, as_columns(b, diagonal.vectors[0]), datum_value(b, order.items[1]));
        x = reflected_back(call, state + LEFT_VECTOR, upper ? reversed_along(b, x, rows) : x);
        spectrum.left = spectrum.right = upper ? reversed_along(b, x, rows) : x;
    }
    return shaped_like(b, restored(b, spectrum, s), nothing);
}

/* ---- Singular values ---- */

/* Of matrices with no more columns than rows, or with `transposes` of their transposes, whose band is the lower one. */
static Spectrum by_bidiagonal(const Call *call, Value x, VectorsWanted wanted, bool transposes)
{
    Builder *b = call->b;
    Sym m = row_count(x), n = column_count(x);
    Value state[STATE] = {x};
    iterate(b, (Iteration){bidiagonalize_column, NULL, n, 1, RIGHT_SCALE}, state);
    BandForm form = transposes && wanted ? LOWER_BIDIAGONAL : UPPER_BIDIAGONAL;
    Diagonalized diagonal = diagonalize(b, band_of(b, state), form, wanted);
    Value values = as_columns(b, diagonal.values);
    Datum order = sorted(call, absolute(b, values), true);
    Spectrum spectrum = {datum_value(b, order.items[0])};
    if (!wanted)
        return spectrum;
    Value is_negative = with_trailing(b, is_below(b, diagonal.values, 0), 1), sides[2];
    diagonal.vectors[1] = ir_select(b, is_negative, negated(b, diagonal.vectors[1]), diagonal.vectors[1]);
    for (int side = 0; side < 2; side++)
        sides[side] = columns_in_order(b, as_columns(b, diagonal.vectors[side]), datum_value(b, order.items[1]));
    Value left = embedded(b, sides[transposes], m, wanted == ALL_VECTORS ? m : n);
    left = reflected_back(call, state + LEFT_VECTOR, left);
    Value right = reflected_back(call, state + RIGHT_VECTOR, sides[!transposes]);
    spectrum.left = transposes ? right : left;
    spectrum.right = transposes ? left : right;
    return spectrum;
}

/* From LAPACK's ratio of the sizes on, it saves work to start with a QR factorization. */
static Spectrum of_tall(const Call *call, Value x, VectorsWanted wanted)
{
    Builder *b = call->b;
    Sym m = row_count(x), n = column_count(x);
    if (m == n || !sym_proves(sym_less_equal(sym_divide_int(sym_multiply_int(n, 11), 6), m)))
        return by_bidiagonal(call, x, wanted, false);
    Factors qr = factor_qr(call, x);
    Value r = ATEN_VALUE(call, "triu", sliced(b, qr.packed, x->shape.rank - 2, ir_size(b, 0), n));
    Spectrum spectrum = by_bidiagonal(call, r, wanted, false);
    if (wanted)
        spectrum.left = apply_reflectors(call, qr, embedded(b, spectrum.left, m, wanted == ALL_VECTORS ? m : n));
    return spectrum;
}

/* `tall` where the condition holds and otherwise `wide`, either of which has the shape when it is chosen. */
static Value one_of(Builder *b, Sym is_tall, Value tall, Value wide, Shape shape)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    Value otherwise = ir_masked_view(b, wide, shape, at, sym_not(is_tall), ir_real(b, wide->dtype, 0));
    return ir_masked_view(b, tall, shape, at, is_tall, otherwise);
}

/* Only the run knows which size is the larger. */
static Spectrum of_either_shape(const Call *call, Value x, VectorsWanted wanted)
{
    Builder *b = call->b;
    Sym m = row_count(x), n = column_count(x), is_tall = sym_less_equal(n, m);
    Shape shape = matrices_shape(b, batch_of(x), sym_maximum(m, n), sym_minimum(m, n));
    Spectrum tall = by_bidiagonal(call, one_of(b, is_tall, x, transposed(b, x), shape), wanted, false);
    if (!wanted)
        return tall;
    Spectrum spectrum = of_nothing(b, x, wanted);
    spectrum.values = tall.values;
    spectrum.left = one_of(b, is_tall, tall.left, tall.right, spectrum.left->shape);
    spectrum.right = one_of(b, is_tall, tall.right, tall.left, spectrum.right->shape);
    return spectrum;
}

Spectrum singular_spectrum(const Call *call, Value matrices, VectorsWanted wanted)
{
    Builder *b = call->b;
    Spectrum nothing = of_nothing(b, matrices, wanted), spectrum;
    if (shape_is_empty(matrices->shape))
        return nothing;
    Scaled s = scaled(b, at_least_one_by_one(b, matrices));
    Sym m = row_count(s.matrices), n = column_count(s.matrices);
    if (sym_proves(sym_less_equal(n, m)))
        spectrum = of_tall(call, s.matrices, wanted);
    else if (sym_proves(sym_less_equal(m, n)))
        spectrum = by_bidiagonal(call, transposed(b, s.matrices), wanted, true);
    else
        spectrum = of_either_shape(call, s.matrices, wanted);
    return shaped_like(b, restored(b, spectrum, s), nothing);
}
