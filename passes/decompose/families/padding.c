/* Padding in every mode. A negative amount cuts. */
#include "passes/decompose/aten.h"

enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };

typedef struct {
    int first; /* the first dimension that the list of amounts covers */
    Sym before[MAXIMUM_RANK], after[MAXIMUM_RANK];
} Amounts;

/* The list starts with the last dimension. */
static Amounts arg_amounts(const Call *call, int rank)
{
    Builder *b = call->b;
    SymList list = arg_syms(call, has_arg(call, "pad") ? "pad" : "padding");
    if (list.count % 2 || list.count > 2 * rank)
        fail(b, "the padding must have two entries for each of at most %d dimensions, got %d", rank, list.count);
    Amounts amounts = {rank - list.count / 2};
    for (int d = 0; d < rank; d++) {
        int entry = 2 * (rank - 1 - d);
        amounts.before[d] = entry < list.count ? list.items[entry] : ir_size(b, 0);
        amounts.after[d] = entry < list.count ? list.items[entry + 1] : ir_size(b, 0);
    }
    return amounts;
}

static Sym padded_size(Builder *b, int mode, Sym size, Sym before, Sym after)
{
    Sym zero = ir_size(b, 0), larger = sym_maximum(before, after), padded = sym_add(size, sym_add(before, after));
    ir_require(b, sym_less(zero, size), "cannot extend a dimension that is empty");
    ir_require(b, sym_less_equal(zero, padded), "the padded size %s is negative", sym_string(padded));
    if (mode == REFLECT)
        ir_require(b, sym_less(larger, size), "a padding of %s must be less than the size, %s", sym_string(larger),
                   sym_string(size));
    return padded;
}

/* Where element `index` of the result comes from. */
static Sym source_of(Builder *b, int mode, Sym index, Sym size, Sym before, Sym after)
{
    Sym zero = ir_size(b, 0), last = sym_add_int(size, -1), place = sym_subtract(index, before);
    if (mode == REPLICATE)
        return sym_minimum(sym_maximum(place, zero), last);
    if (mode == REFLECT) {
        place = sym_maximum(place, sym_multiply_int(place, -1));
        return sym_minimum(place, sym_subtract(sym_multiply_int(last, 2), place));
    }
    /* What wraps around is what the cuts have left. */
    Sym cut = sym_minimum(before, zero), kept = sym_add(size, sym_add(cut, sym_minimum(after, zero)));
    ir_require(b, sym_less_equal(sym_maximum(before, after), kept), "the padding would wrap around more than once");
    return sym_subtract(sym_modulo(sym_add(place, cut), kept), cut);
}

static Datum pad(Builder *b, const Call *call)
{
    int mode = has_arg(call, "mode") ? arg_choice(call, "mode", "constant|reflect|replicate|circular") : call->variant;
    Value x = arg_value(call, "self");
    Amounts amounts = arg_amounts(call, x->shape.rank);
    if (mode == CONSTANT) {
        x = ir_pad(b, x, amounts.before, amounts.after, arg_or(call, "value", x->dtype, 0));
        return fresh_image(b, x, arg_tensor(call, "self"));
    }
    if (has_arg(call, "value") && !datum_equals(arg(call, "value"), 0))
        fail(b, "only the mode 'constant' takes a value");
    Domain domain = {0};
    Sym at[MAXIMUM_RANK];
    domain_add_range(b, &domain, x->shape, 0, amounts.first, at);
    for (int d = amounts.first; d < x->shape.rank; d++) {
        Sym size = x->shape.sizes[d], before = amounts.before[d], after = amounts.after[d];
        Sym index = domain_add(b, &domain, padded_size(b, mode, size, before, after));
        at[d] = source_of(b, mode, index, size, before, after);
    }
    x = ir_view(b, x, domain_shape(b, &domain), at);
    return mode == CIRCULAR ? fresh(b, x) : fresh_image(b, x, arg_tensor(call, "self"));
}

/* grad[place] along the axis, where that exists and the condition holds; otherwise zero. */
static Value gradient_at(Builder *b, Value gradient, Shape shape, int axis, Sym place, Sym condition)
{
    Sym at[MAXIMUM_RANK];
    shape_indices(shape, at);
    at[axis] = place;
    Sym exists = sym_and(sym_less_equal(ir_size(b, 0), place), sym_less(place, gradient->shape.sizes[axis]));
    return ir_masked_view(b, gradient, shape, at, sym_and(exists, condition), ir_real(b, gradient->dtype, 0));
}

/* The sum of grad[start, end) along the axis, where the condition holds; otherwise zero. */
static Value gradient_sum(Builder *b, Value gradient, Shape shape, int axis, Sym start, Sym end, Sym condition)
{
    Value sum = summed(b, sliced(b, gradient, axis, start, sym_subtract(end, start)), only_axis(axis), true);
    return gradient_at(b, sum, shape, axis, ir_size(b, 0), condition);
}

/* Each element collects from its copies, so nothing is scattered. */
static Value fold_axis(Builder *b, int mode, Value gradient, int axis, Sym size, Sym before)
{
    Shape shape = shape_with_size(b->arena, gradient->shape, axis, size);
    Sym zero = ir_size(b, 0), index = sym_index(axis, size), last = sym_add_int(size, -1);
    Value own = gradient_at(b, gradient, shape, axis, sym_add(index, before), ir_size(b, 1)), low, high;
    if (mode == REFLECT) {
        Sym mirrored = sym_subtract(before, index);
        low = gradient_at(b, gradient, shape, axis, mirrored, sym_less(zero, index));
        high =
            gradient_at(b, gradient, shape, axis, sym_add(mirrored, sym_multiply_int(last, 2)), sym_less(index, last));
    } else {
        Sym padded = gradient->shape.sizes[axis], start = sym_minimum(sym_maximum(before, zero), padded);
        Sym end = sym_minimum(sym_maximum(sym_add(before, size), zero), padded);
        low = gradient_sum(b, gradient, shape, axis, zero, start, sym_equal(index, zero));
        high = gradient_sum(b, gradient, shape, axis, end, padded, sym_equal(index, last));
    }
    return ir_add(b, ir_add(b, own, low), high);
}

static Datum pad_backward(Builder *b, const Call *call)
{
    Value given = arg_float(call, "grad_output"), gradient = ir_widen(b, given);
    Shape shape = arg_tensor(call, "self")->shape;
    require_rank(b, gradient, "grad_output", shape.rank, shape.rank);
    Amounts amounts = arg_amounts(call, shape.rank);
    for (int d = amounts.first; d < shape.rank; d++) {
        Sym padded = padded_size(b, call->variant, shape.sizes[d], amounts.before[d], amounts.after[d]);
        require_equal(b, gradient->shape.sizes[d], padded, "the gradient's size and the padded size");
        gradient = fold_axis(b, call->variant, gradient, d, shape.sizes[d], amounts.before[d]);
    }
    return fresh_image(b, ir_cast(b, ir_broadcast(b, gradient, shape), given->dtype), arg_tensor(call, "self"));
}

#define FORWARD(entries) "(Tensor self, SymInt[" #entries "] padding)", pad
#define BACKWARD(entries) "_backward(Tensor grad_output, Tensor self, SymInt[" #entries "] padding)", pad_backward

const AtenRow padding_rows[] = {
    {"pad(Tensor self, SymInt[] pad, str mode='constant', float? value=None)", pad},
    {"constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)", pad, CONSTANT},
    {"_pad_circular(Tensor self, SymInt[] pad)", pad, CIRCULAR},
    {"reflection_pad1d" FORWARD(2), REFLECT},
    {"reflection_pad2d" FORWARD(4), REFLECT},
    {"reflection_pad3d" FORWARD(6), REFLECT},
    {"replication_pad1d" FORWARD(2), REPLICATE},
    {"replication_pad2d" FORWARD(4), REPLICATE},
    {"replication_pad3d" FORWARD(6), REPLICATE},
    {"reflection_pad1d" BACKWARD(2), REFLECT},
    {"reflection_pad2d" BACKWARD(4), REFLECT},
    {"reflection_pad3d" BACKWARD(6), REFLECT},
    {"replication_pad1d" BACKWARD(2), REPLICATE},
    {"replication_pad2d" BACKWARD(4), REPLICATE},
    {"replication_pad3d" BACKWARD(6), REPLICATE},
    {0},
};
