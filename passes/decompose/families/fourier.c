/* torch.fft, and the short-time transform. */
#include "passes/decompose/algorithms/fourier.h"
#include "passes/decompose/complex/rules.h"

/* A spectrum that is one-sided has only the first n / 2 + 1 frequencies of its last dimension. */
enum { TWO_SIDED, TO_ONE_SIDED, FROM_ONE_SIDED, SIDES = 3, INVERSE = 4 };
enum { UNSCALED, BY_ROOT, BY_LENGTH }; /* as ATen numbers them */

typedef struct {
    int form, scaling;
    int count, axes[MAXIMUM_RANK];
    Sym lengths[MAXIMUM_RANK]; /* of the signal; NULL for what the operand's size says */
} Plan;

static Sym one_side(Sym length)
{
    return sym_add_int(sym_divide_int(length, 2), 1);
}

static Complex signal_of(Builder *b, Datum x)
{
    if (datum_is_complex(x))
        return datum_parts(b, x, x.tensor->dtype);
    return (Complex){datum_as(b, x, dtype_widened(float_type(b, x.tensor->dtype)))};
}

/* Cuts it, or adds zeros. */
static Value resized(Builder *b, Value x, int axis, Sym size)
{
    if (!x || sym_proves(sym_less_equal(size, x->shape.sizes[axis])))
        return x ? sliced(b, x, axis, ir_size(b, 0), size) : NULL;
    return padded_along(b, x, axis, ir_size(b, 0), sym_subtract(size, x->shape.sizes[axis]), ir_real(b, x->dtype, 0));
}

/* The whole spectrum of a real signal. The imaginary parts that such a spectrum cannot have are left out. */
static Complex both_sides(Builder *b, Complex z, int axis, Sym length)
{
    Shape shape = shape_with_size(b->arena, z.re->shape, axis, length);
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    Sym k = at[axis], twice = sym_multiply_int(k, 2);
    at[axis] = sym_minimum(k, sym_subtract(length, k));
    Value re = ir_view(b, z.re, shape, at);
    if (!z.im)
        return (Complex){re};
    Value im = ir_view(b, z.im, shape, at), is_mirrored = ir_index(b, DTYPE_BOOL, shape, sym_less(length, twice));
    im = ir_select(b, is_mirrored, negated(b, im), im);
    Sym is_real = sym_or(sym_equal(k, ir_size(b, 0)), sym_equal(twice, length));
    return (Complex){re, except_where(b, im, ir_index(b, DTYPE_BOOL, shape, is_real), 0)};
}

/* Fills in the lengths, and gives the operand the sizes that they ask for. */
static Complex fit_lengths(Builder *b, Plan *plan, Complex z)
{
    Axes seen = 0;
    for (int k = 0; k < plan->count; k++) {
        int axis = plan->axes[k];
        if (has_axis(seen, axis))
            fail(b, "dimension %d appears twice", axis);
        seen |= only_axis(axis);
        bool is_halved = (plan->form & SIDES) == FROM_ONE_SIDED && k == plan->count - 1;
        Sym size = z.re->shape.sizes[axis], *length = &plan->lengths[k];
        if (!*length)
            *length = is_halved ? sym_multiply_int(sym_add_int(size, -1), 2) : size;
        ir_require(b, sym_less(ir_size(b, 0), *length), "a transform needs at least one point, got %s",
                   sym_string(*length));
        size = is_halved ? one_side(*length) : *length;
        z.re = resized(b, z.re, axis, size);
        z.im = resized(b, z.im, axis, size);
    }
    return z;
}

static Datum run_plan(Builder *b, Plan plan, Datum self)
{
    int sides = plan.form & SIDES;
    if (sides != TWO_SIDED && !plan.count)
        fail(b, "needs at least one dimension to transform");
    if (sides == TO_ONE_SIDED && datum_is_complex(self))
        fail(b, "needs a real tensor, got %s", dtype_name(self.tensor->dtype));
    Complex z = fit_lengths(b, &plan, signal_of(b, self));

    /* The one-sided dimension comes while the signal is still real, or when it has become so. */
    Value points = ir_real(b, DTYPE_F64, 1);
    for (int step = 0; step < plan.count; step++) {
        int k = sides == FROM_ONE_SIDED ? step : plan.count - 1 - step;
        Transform transform = {plan.form & INVERSE ? INVERSE_TRANSFORM : FORWARD_TRANSFORM, plan.lengths[k]};
        if (k == plan.count - 1 && sides == TO_ONE_SIDED)
            transform.kept = one_side(plan.lengths[k]);
        transform.only_real = k == plan.count - 1 && sides == FROM_ONE_SIDED;
        transform.into_rows = step == plan.count - 1 && plan.axes[k] == z.re->shape.rank - 1 && !transform.only_real;
        if (transform.only_real)
            z = both_sides(b, z, plan.axes[k], plan.lengths[k]);
        z = fourier_transform(b, z, plan.axes[k], transform);
        points = ir_multiply(b, points, ir_symbolic(b, DTYPE_F64, plan.lengths[k]));
    }
    if (plan.scaling != UNSCALED) {
        Value scale = ir_cast(b, (plan.scaling == BY_ROOT ? reciprocal_root : reciprocal)(b, points), z.re->dtype);
        z = z.im ? parts_of(b, ir_multiply(b, pairs_of(b, z), scale)) : (Complex){ir_multiply(b, z.re, scale)};
    }
    if (sides == FROM_ONE_SIDED)
        return fresh(b, z.re);
    return fresh_complex(b, (Complex){z.re, z.im ? z.im : ir_real(b, z.re->dtype, 0)}, NULL);
}

static void plan_axes(const Call *call, Plan *plan)
{
    SymList axes = arg_syms(call, "dim");
    int rank = arg_tensor(call, "self")->shape.rank;
    if (axes.count > rank)
        fail(call->b, "cannot transform %d of %d dimensions", axes.count, rank);
    FOR_EACH (axis, axes)
        plan->axes[plan->count++] = wrap_axis(call->b, *axis, rank);
}

static Datum transform(Builder *b, const Call *call)
{
    enum { BACKWARD, ORTHO, FORWARD };
    int norm = has_arg(call, "norm") ? arg_choice(call, "norm", "backward|ortho|forward") : BACKWARD;
    Plan plan = {call->variant, call->variant & INVERSE ? FORWARD - norm : norm};
    bool has_lengths = has_arg(call, "n") || has_arg(call, "s");
    SymList lengths = has_lengths ? arg_syms(call, has_arg(call, "n") ? "n" : "s") : (SymList){0};
    int rank = arg_tensor(call, "self")->shape.rank;
    if (has_arg(call, "dim"))
        plan_axes(call, &plan);
    else
        for (int d = has_lengths && lengths.count < rank ? rank - lengths.count : 0; d < rank; d++)
            plan.axes[plan.count++] = d;
    if (has_lengths && lengths.count != plan.count)
        fail(b, "has %d lengths for %d dimensions", lengths.count, plan.count);
    for (int k = 0; k < lengths.count; k++)
        plan.lengths[k] = has_arg(call, "s") && sym_is(lengths.items[k], -1) ? NULL : lengths.items[k];
    return run_plan(b, plan, arg(call, "self"));
}

/* What run_decompositions leaves. */
static Datum core_transform(Builder *b, const Call *call)
{
    int64_t scaling = has_arg(call, "normalization") ? arg_int(call, "normalization") : UNSCALED;
    if (scaling < UNSCALED || scaling > BY_LENGTH)
        fail(b, "argument 'normalization' must be 0, 1 or 2");
    Plan plan = {call->variant, (int)scaling};
    plan_axes(call, &plan);
    if (has_arg(call, "forward") && !arg_bool(call, "forward"))
        plan.form |= INVERSE;
    if (arg_bool(call, "onesided"))
        plan.form |= TO_ONE_SIDED;
    if (has_arg(call, "last_dim_size") && plan.count)
        plan.lengths[plan.count - 1] = arg_sym(call, "last_dim_size");
    return run_plan(b, plan, arg(call, "self"));
}

/* ---- Short-time transforms ---- */

typedef struct {
    Sym length, hop, width; /* of a frame, between frames, and of the window before it is padded to a frame */
    Datum window;
} Framing;

static Framing arg_framing(const Call *call)
{
    Builder *b = call->b;
    Sym length = arg_sym(call, "n_fft"), zero = ir_size(b, 0);
    Framing f = {length, has_arg(call, "hop_length") ? arg_sym(call, "hop_length") : sym_divide_int(length, 4),
                 has_arg(call, "win_length") ? arg_sym(call, "win_length") : length, arg(call, "window")};
    ir_require(b, sym_less(zero, f.hop), "hop_length must be positive");
    ir_require(b, sym_and(sym_less(zero, f.width), sym_less_equal(f.width, length)),
               "win_length must be from 1 to n_fft");
    if (!has_arg(call, "window"))
        f.window = ATEN(call, "ones", TUPLE(b, f.width),
                        with_keyword("dtype", of_dtype(dtype_part(arg_tensor(call, "self")->dtype))));
    if (f.window.tensor->shape.rank != 1)
        fail(b, "'window' must have 1 dimension, got %d", f.window.tensor->shape.rank);
    require_equal(b, f.window.tensor->shape.sizes[0], f.width, "the window's size and win_length");
    Sym spare = sym_subtract(length, f.width), before = sym_divide_int(spare, 2);
    f.window = ATEN(call, "constant_pad_nd", f.window, TUPLE(b, before, sym_subtract(spare, before)));
    return f;
}

static Datum short_time(Builder *b, const Call *call)
{
    Datum x = arg(call, "self");
    int rank = x.tensor->shape.rank;
    if (rank != 1 && rank != 2)
        fail(b, "'self' must have 1 to 2 dimensions, got %d", rank);
    require_float(b, dtype_part(x.tensor->dtype));
    Framing f = arg_framing(call);
    if (arg_bool(call, "center")) {
        Sym half = sym_divide_int(f.length, 2);
        x = ATEN(call, "select",
                 ATEN(call, "pad", ATEN(call, "unsqueeze", x, 0), TUPLE(b, half, half), arg(call, "pad_mode")), 0, 0);
    } else if (arg_bool(call, "align_to_window")) {
        Sym spare = sym_subtract(f.length, f.width), before = sym_divide_int(spare, 2);
        x = ATEN(call, "constant_pad_nd", x, TUPLE(b, before, sym_subtract(spare, before)));
    }
    Datum frames = ATEN(call, "mul", ATEN(call, "unfold", x, -1, f.length, f.hop), f.window);
    bool is_complex = datum_is_complex(frames);
    bool is_one_sided = has_arg(call, "onesided") ? arg_bool(call, "onesided") : !is_complex;
    Plan plan = {is_one_sided ? TO_ONE_SIDED : TWO_SIDED, arg_bool(call, "normalized") ? BY_ROOT : UNSCALED, 1, {rank}};
    Datum spectra = ATEN(call, "mT", run_plan(b, plan, frames));
    bool stays_complex = has_arg(call, "return_complex") ? arg_bool(call, "return_complex") : is_complex;
    return stays_complex ? spectra : ATEN(call, "view_as_real", spectra);
}

/* Adds up the frames, which are [..., frame, sample], and gives the samples from `start` to `end` that they reach. */
static Datum overlap_add(const Call *call, Datum frames, const Framing *f, Sym start, Sym end)
{
    Builder *b = call->b;
    Shape shape = {frames.tensor->shape.rank - 1, frames.tensor->shape.sizes};
    int last = shape.rank - 1;
    Sym reach = sym_add(f->length, sym_multiply(f->hop, sym_add_int(shape.sizes[last], -1)));
    Datum sum =
        ATEN(call, "unfold_backward", frames, shape_with_size(b->arena, shape, last, reach), last, f->length, f->hop);
    return ATEN(call, "slice", sum, last, start, end);
}

static Datum inverse_short_time(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int rank = self->shape.rank;
    if (!dtype_is_complex(self->dtype) || (rank != 2 && rank != 3))
        fail(b, "needs a complex tensor of 2 or 3 dimensions, got %s", datum_string(b->arena, arg(call, "self")));
    Framing f = arg_framing(call);
    Sym bins = self->shape.sizes[rank - 2], count = self->shape.sizes[rank - 1];
    ir_require(b, sym_less(ir_size(b, 0), count), "needs at least one frame");
    ir_require(b, sym_less_equal(f.hop, f.width), "hop_length must be at most win_length");
    bool is_one_sided =
        has_arg(call, "onesided") ? arg_bool(call, "onesided") : sym_typical(bins) != sym_typical(f.length);
    require_equal(b, bins, is_one_sided ? one_side(f.length) : f.length,
                  "the number of frequencies and what n_fft gives");
    bool stays_complex = arg_bool(call, "return_complex");
    if (stays_complex ? is_one_sided : datum_is_complex(f.window))
        fail(b, stays_complex ? "a one-sided spectrum has no complex signal" : "a complex window needs return_complex");

    Plan plan = {INVERSE | (stays_complex ? TWO_SIDED : FROM_ONE_SIDED),
                 arg_bool(call, "normalized") ? BY_ROOT : BY_LENGTH,
                 1,
                 {rank - 1},
                 {f.length}};
    Datum frames = ATEN(call, "mul", run_plan(b, plan, ATEN(call, "mT", arg(call, "self"))), f.window);
    Sym start = arg_bool(call, "center") ? sym_divide_int(f.length, 2) : ir_size(b, 0);
    Sym reach = sym_add(f.length, sym_multiply(f.hop, sym_add_int(count, -1)));
    Sym end = has_arg(call, "length") ? sym_add(start, arg_size(call, "length")) : sym_subtract(reach, start);
    Datum squares = ATEN(call, "expand", ATEN(call, "square", f.window), TUPLE(b, count, f.length));
    Datum envelope = overlap_add(call, squares, &f, start, end);
    Value is_covered = ir_unary(b, OP_NOT, is_below(b, ATEN_VALUE(call, "abs", envelope), 1e-11));
    ir_keep(b, ir_check(b, is_covered, is_covered, "the overlapping windows add up to zero at some sample"));
    Datum signal = ATEN(call, "div", overlap_add(call, frames, &f, start, end), envelope);
    if (!has_arg(call, "length"))
        return signal;
    Sym missing = sym_subtract(arg_sym(call, "length"), envelope.tensor->shape.sizes[0]);
    return ATEN(call, "constant_pad_nd", signal, TUPLE(b, 0, missing));
}

#define NORM ", str? norm=None)"
#define TRANSFORMS(name, form)                                                                                         \
    {"fft_" name "(Tensor self, SymInt? n=None, int dim=-1" NORM, transform, form},                                    \
        {"fft_" name "2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2, -1]" NORM, transform, form},                   \
    {                                                                                                                  \
        "fft_" name "n(Tensor self, SymInt[1]? s=None, int[1]? dim=None" NORM, transform, form                         \
    }
#define FRAMES "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define SPECTRA "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None)"

const AtenRow fourier_rows[] = {
    TRANSFORMS("fft", TWO_SIDED),
    TRANSFORMS("ifft", TWO_SIDED | INVERSE),
    TRANSFORMS("rfft", TO_ONE_SIDED),
    TRANSFORMS("irfft", FROM_ONE_SIDED | INVERSE),
    TRANSFORMS("hfft", FROM_ONE_SIDED),
    TRANSFORMS("ihfft", TO_ONE_SIDED | INVERSE),
    {"_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward)", core_transform, TWO_SIDED},
    {"_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)", core_transform, TWO_SIDED},
    {"_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size)", core_transform,
     FROM_ONE_SIDED | INVERSE},
    {"prims::fft_c2c(Tensor self, *, int[] dim, bool forward)", core_transform, TWO_SIDED},
    {"prims::fft_r2c(Tensor self, *, int[] dim, bool onesided)", core_transform, TWO_SIDED},
    {"prims::fft_c2r(Tensor self, *, int[] dim, SymInt last_dim_size)", core_transform, FROM_ONE_SIDED | INVERSE},
    {"stft" FRAMES SPECTRA, short_time},
    {"stft.center" FRAMES "bool center=True, str pad_mode='reflect', " SPECTRA, short_time},
    {"istft" FRAMES "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, "
     "bool return_complex=False)",
     inverse_short_time},
    {0},
};
