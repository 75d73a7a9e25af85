/* Connectionist temporal classification. A path visits states, which are the target's labels with a blank before,
 * between and after them. A loop over time sums the probabilities of all paths, in logarithms. */
#include "passes/decompose/algorithms/loss.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/control/region.h"

enum { LOSS, WITH_PATHS };

typedef struct {
    Builder *b;
    Value log_probabilities;   /* [time, batch, classes] */
    Value times, label_counts; /* [batch, 1] */
    Value classes, exists;     /* [batch, states] */
    Value emissions;           /* [time, batch, states] */
    int direction;             /* 1 forward in time, -1 backward */
} Lattice;

static Value impossible_unless(Builder *b, Value condition, Value x)
{
    return only_where(b, x, condition, -INFINITY);
}

static Value log_of_sum(Builder *b, const Value *terms, int count)
{
    Value largest = terms[0], total = NULL;
    for (int k = 1; k < count; k++)
        largest = ir_binary(b, OP_MAXIMUM, largest, terms[k]);
    largest = zero_unless(b, binary_real(b, OP_NOT_EQUAL, largest, -INFINITY), largest);
    for (int k = 0; k < count; k++) {
        Value term = exponential(b, ir_subtract(b, terms[k], largest));
        total = total ? ir_add(b, total, term) : term;
    }
    return ir_add(b, logarithm(b, total), largest);
}

/* A tensor or a list of lengths as [batch, 1], each checked to be within [0, limit]. */
static Value read_lengths(Builder *b, const Call *call, const char *name, Sym batch, Sym limit)
{
    Datum given = arg(call, name);
    Value lengths;
    if (given.kind == DATUM_LIST) {
        if (!given.count)
            fail(b, "argument '%s' is empty", name);
        Value *pieces = NEW_ARRAY(b->arena, Value, given.count);
        for (int k = 0; k < given.count; k++)
            pieces[k] = at_least_1d(b, datum_as(b, given.items[k], DTYPE_I64));
        lengths = ir_concat(b, pieces, given.count, 0);
    } else {
        lengths = arg_value(call, name);
    }
    lengths = ir_reshape(b, lengths, ir_shape(b, (Sym[]){batch, ir_size(b, 1)}, 2));
    return ir_checked_index(b, lengths, sym_add_int(limit, 1), false);
}

/* How many labels the states must hold. A padded target bounds that, so the loss alone need not wait for the exact
 * number. */
static Sym most_labels(Builder *b, const Call *call, const Lattice *lattice, Value targets)
{
    if (has_arg(call, "log_alpha")) {
        require_rank(b, arg_value(call, "log_alpha"), "log_alpha", 3, 3);
        return sym_divide_int(arg_tensor(call, "log_alpha")->shape.sizes[2], 2);
    }
    Sym most = ir_size(b, 0), bound = last_size(targets);
    if (arg(call, "target_lengths").kind == DATUM_LIST) {
        SymList lengths = arg_syms(call, "target_lengths");
        FOR_EACH (length, lengths)
            most = sym_maximum(most, *length);
        return sym_minimum(most, bound);
    }
    if (call->variant == LOSS && targets->shape.rank == 2)
        return bound;
    Value longest = ir_reduce(b, OP_MAXIMUM, lattice->label_counts, axes_from(0, 2), false);
    return ir_read(b, longest, "labels", (SymRange){0, bound->range.maximum}, sym_typical(bound));
}

/* The targets are padded rows, or one row after the other. */
static void label_states(Builder *b, const Call *call, Lattice *lattice, Value targets)
{
    Sym stored = last_size(targets);
    Shape shape = shape_with_size(b->arena, lattice->times->shape, 1,
                                  sym_add_int(sym_multiply_int(most_labels(b, call, lattice, targets), 2), 1));
    Sym state = sym_index(1, shape.sizes[1]);
    Value place = ir_index(b, DTYPE_I64, shape, sym_divide_int(state, 2));
    lattice->exists =
        ir_binary(b, OP_LESS_EQUAL, ir_index(b, DTYPE_I64, shape, sym_divide_up_int(state, 2)), lattice->label_counts);
    Value is_label = both(b, lattice->exists, ir_index(b, DTYPE_BOOL, shape, sym_modulo_int(state, 2)));
    if (targets->shape.rank == 1) {
        Value ends = ir_scan(b, OP_ADD, lattice->label_counts, 0);
        ends = ir_checked_index(b, ends, sym_add_int(stored, 1), false);
        place = ir_add(b, place, ir_subtract(b, ends, lattice->label_counts));
        targets = unsqueezed(b, targets, 0);
    }
    /* One more column, so that even empty targets can be read. */
    Value blank = arg_as(call, "blank", DTYPE_I64);
    targets = ir_broadcast(b, ir_cast(b, targets, DTYPE_I64), shape_with_size(b->arena, shape, 1, stored));
    targets = with_spare(b, targets, 1, blank);
    Value labels = read_along(b, targets, 1, clamped_index(b, place, sym_add_int(stored, 1)));
    lattice->classes =
        ir_checked_index(b, ir_select(b, is_label, labels, blank), lattice->log_probabilities->shape.sizes[2], false);
}

static Lattice read_lattice(Builder *b, const Call *call)
{
    Value x = arg_wide(call, "log_probs"), targets = arg_value(call, "targets");
    require_rank(b, x, "log_probs", call->variant == LOSS ? 2 : 3, 3);
    require_rank(b, targets, "targets", 1, 2);
    Lattice lattice = {b, x->shape.rank == 3 ? x : unsqueezed(b, x, 1), .direction = 1};
    const Sym *sizes = lattice.log_probabilities->shape.sizes;
    lattice.times = read_lengths(b, call, "input_lengths", sizes[1], sizes[0]);
    lattice.label_counts = read_lengths(b, call, "target_lengths", sizes[1], last_size(targets));
    label_states(b, call, &lattice, targets);
    lattice.emissions = impossible_unless(
        b, lattice.exists, read_along(b, lattice.log_probabilities, 2, unsqueezed(b, lattice.classes, 0)));
    return lattice;
}

/* For each state, what the state `steps` before it holds, in the lattice's direction. */
static Value earlier(const Lattice *lattice, Value x, int64_t steps, double fill)
{
    Builder *b = lattice->b;
    int64_t shift = steps * lattice->direction;
    return padded_along(b, x, 1, ir_size(b, shift), ir_size(b, -shift), ir_real(b, x->dtype, fill));
}

/* A path stays, moves on, or skips a blank between two different labels. A sample that has ended keeps its sums. */
static Datum advance(const Loop *loop, Sym counter, const Datum *carried)
{
    const Lattice *lattice = loop->context;
    Builder *b = lattice->b;
    Sym time = lattice->direction > 0 ? counter : counter_from_end(loop, counter);
    Value sums = datum_value(b, carried[0]), terms[3] = {sums, earlier(lattice, sums, 1, -INFINITY)};
    Value may_skip = ir_binary(b, OP_NOT_EQUAL, lattice->classes, earlier(lattice, lattice->classes, 2, -1));
    terms[2] = impossible_unless(b, may_skip, earlier(lattice, sums, 2, -INFINITY));
    Value arriving = log_of_sum(b, terms, 3), next = ir_add(b, arriving, selected(b, lattice->emissions, 0, time));
    Value runs = ir_binary(b, OP_LESS, ir_symbolic(b, DTYPE_I64, time), lattice->times);
    Value kept = ir_select(b, runs, next, sums);
    return TUPLE(b, kept, impossible_unless(b, runs, next));
}

/* Gives the last sums, and those of every step. Paths begin as if they had just been in the first state. */
static Datum sum_paths(const Lattice *lattice)
{
    Builder *b = lattice->b;
    Value first = lattice->direction > 0 ? ir_integer(b, DTYPE_I64, 0) : multiply_real(b, lattice->label_counts, 2);
    Value is_first = ir_binary(b, OP_EQUAL, ir_iota(b, lattice->classes->shape, 1), first);
    Datum initial = fresh(b, impossible_unless(b, is_first, ir_real(b, lattice->emissions->dtype, 0)));
    Loop loop = {lattice->emissions->shape.sizes[0], .initial = &initial, .carried_count = 1, .body = advance,
                 .context = lattice};
    return run_loop(b, &loop);
}

static Datum ctc_loss(Builder *b, const Call *call)
{
    Lattice lattice = read_lattice(b, call);
    Datum paths = sum_paths(&lattice);
    Value sums = datum_value(b, paths.items[0]);
    Value last = clamped_index(b, multiply_real(b, lattice.label_counts, 2), sums->shape.sizes[1]);
    Value endings[2] = {read_along(b, sums, 1, last)};
    endings[1] = read_along(b, earlier(&lattice, sums, 1, -INFINITY), 1, last);
    Value losses = negated(b, log_of_sum(b, endings, 2));
    const Tensor *input = arg_tensor(call, "log_probs");
    if (call->variant == WITH_PATHS) {
        Value steps = ir_permute(b, datum_as(b, paths.items[1], input->dtype), (int[]){1, 0, 2});
        return TUPLE(b, ir_cast(b, selected(b, losses, 1, ir_size(b, 0)), input->dtype), steps);
    }
    if (arg_bool(call, "zero_infinity"))
        losses = zero_unless(b, binary_real(b, OP_NOT_EQUAL, losses, INFINITY), losses);
    if (arg_reduction(call) == REDUCTION_MEAN)
        losses = ir_divide(b, losses, ir_cast(b, binary_real(b, OP_MAXIMUM, lattice.label_counts, 1), losses->dtype));
    return reduced_loss(call, ir_reshape(b, losses, (Shape){input->shape.rank - 2, losses->shape.sizes}), input->dtype);
}

/* As in PyTorch, this is the gradient for log-probabilities that come from a log_softmax. */
static Datum ctc_loss_backward(Builder *b, const Call *call)
{
    Lattice lattice = read_lattice(b, call);
    lattice.direction = -1;
    Value x = lattice.log_probabilities;
    Sym length = x->shape.sizes[0];
    Shape samples = {1, x->shape.sizes + 1};
    Value after = rows_reversed(b, datum_value(b, sum_paths(&lattice).items[1]));
    Shape saved = ir_shape(b, (Sym[]){samples.sizes[0], length, after->shape.sizes[2]}, 3);
    Value before = ir_permute(b, arg_like(call, "log_alpha", x->dtype, saved), (int[]){1, 0, 2});
    Value losses = with_trailing(b, arg_like(call, "neg_log_likelihood", x->dtype, samples), 1);

    /* The share of all paths that is in each state at each time. Both sums count that time's emission. */
    Value shares = ir_subtract(b, ir_add(b, ir_add(b, before, after), losses), lattice.emissions);
    shares = zero_unless(b, lattice.exists, exponential(b, shares));
    shares = combine_along(b, zeros_of(b, x->dtype, x->shape), 2, unsqueezed(b, lattice.classes, 0), shares, OP_ADD);
    Value gradient = ir_subtract(b, exponential(b, x), shares);
    gradient = ir_multiply(b, gradient, with_trailing(b, arg_like(call, "grad", x->dtype, samples), 1));
    Value possible = binary_real(b, OP_NOT_EQUAL, losses, INFINITY);
    gradient = ir_select(b, possible, gradient, ir_real(b, x->dtype, arg_bool(call, "zero_infinity") ? 0 : NAN));
    gradient = zero_unless(b, ir_binary(b, OP_LESS, ir_iota(b, x->shape, 0), lattice.times), gradient);
    return fresh(b, ir_cast(b, gradient, arg_tensor(call, "log_probs")->dtype));
}

#define LISTS "Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, "
#define TENSORS "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
#define SAVED "Tensor neg_log_likelihood, Tensor log_alpha, "
#define BLANK "int blank=0, bool zero_infinity=False)"
#define REDUCED "int blank=0, int reduction=1, bool zero_infinity=False)"

const AtenRow ctc_loss_rows[] = {
    {"ctc_loss.IntList(" LISTS REDUCED, ctc_loss, LOSS},
    {"ctc_loss.Tensor(" TENSORS REDUCED, ctc_loss, LOSS},
    {"_ctc_loss(" LISTS BLANK, ctc_loss, WITH_PATHS},
    {"_ctc_loss.Tensor(" TENSORS BLANK, ctc_loss, WITH_PATHS},
    {"_ctc_loss_backward(Tensor grad, " LISTS SAVED BLANK, ctc_loss_backward, WITH_PATHS},
    {"_ctc_loss_backward.Tensor(Tensor grad, " TENSORS SAVED BLANK, ctc_loss_backward, WITH_PATHS},
    {0},
};
