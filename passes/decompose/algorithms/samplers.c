#include "passes/decompose/algorithms/samplers.h"

#include "passes/decompose/algorithms/generator.h"
#include "passes/decompose/algorithms/iteration.h"

/* `rejected` is false for a NaN, so that no parameter can keep the loop going. */
typedef struct {
    Value value, rejected;
} Proposal;

typedef struct {
    Proposal (*propose)(Builder *b, const void *parameters);
    const void *parameters;
} Sampler;

static void draw_again(Builder *b, const void *context, Sym round, Value *state)
{
    (void)round;
    const Sampler *sampler = context;
    Proposal proposal = sampler->propose(b, sampler->parameters);
    state[1] = ir_select(b, state[0], proposal.value, state[1]);
    state[0] = both(b, state[0], proposal.rejected);
}

/* Draws where `wanted` holds, and keeps `others` elsewhere. */
static Value first_accepted(Builder *b, Sampler sampler, Value wanted, Value others)
{
    Value state[] = {ir_broadcast(b, wanted, others->shape), others};
    iterate(b, (Iteration){draw_again, &sampler, .carried = 2, .while_any = true}, state);
    return state[1];
}

static Value above_zero(Builder *b, Value like)
{
    return real_minus(b, 1, random_uniform(b, like->dtype, like->shape));
}

/* Marsaglia and Tsang's: d (1 + y)^3 for a normal y, where d is the concentration less a third. */
static Proposal propose_gamma(Builder *b, const void *parameters)
{
    Value d = *(const Value *)parameters, x = random_normal(b, d->dtype, d->shape);
    Value y = ir_multiply(b, x, reciprocal_root(b, multiply_real(b, d, 9)));
    Value growth = ir_multiply(b, y, add_real(b, ir_multiply(b, y, add_real(b, y, 3)), 3)); /* (1 + y)^3 - 1 */
    Value bound = ir_subtract(b, multiply_real(b, ir_unary(b, OP_LOG1P, y), 3), growth);
    bound = ir_multiply_add(b, d, bound, multiply_real(b, squared(b, x), 0.5));
    Value too_high = ir_binary(b, OP_LESS, bound, logarithm(b, above_zero(b, d)));
    Value root = add_real(b, y, 1), value = ir_multiply(b, d, ir_multiply(b, root, squared(b, root)));
    return (Proposal){value, either(b, too_high, binary_real(b, OP_LESS_EQUAL, y, -1))};
}

/* Below 1, Gamma(a) is Gamma(a + 1) u^(1/a). */
GammaDraw random_gamma(Builder *b, Value concentration)
{
    Value is_small = is_below(b, concentration, 1);
    Value d = add_real(b, ir_add(b, concentration, ir_cast(b, is_small, concentration->dtype)), -1.0 / 3);
    Value body = first_accepted(b, (Sampler){propose_gamma, &d}, ir_integer(b, DTYPE_BOOL, 1), d);
    Value log_factor = ir_divide(b, logarithm(b, above_zero(b, d)), concentration);
    log_factor = except_where(b, log_factor, is_exactly(b, concentration, 0), -INFINITY);
    return (GammaDraw){body, zero_unless(b, is_small, log_factor)};
}

enum {
    SMALL_MEAN = 10, /* below it counts are drawn by inversion, and from it on the hats below are valid */
    MOST_TERMS = 48, /* a larger count has, at such a mean, less than a uniform number's last bit of probability */
};

/* By inversion, where P(0) is `first` and P(k + 1) / P(k) = (gain - k drag) / (k + 1). */
static Value small_count(Builder *b, Value first, Value gain, Value drag)
{
    Value rest = random_uniform(b, DTYPE_F64, first->shape), term = first, count = ir_real(b, DTYPE_F64, 0);
    for (int k = 0; k < MOST_TERMS; k++) {
        rest = ir_subtract(b, rest, term);
        Value passes = both(b, is_above(b, rest, 0), is_exactly(b, count, k));
        count = except_where(b, count, passes, k + 1);
        Value ratio = drag ? ir_subtract(b, gain, multiply_real(b, drag, k)) : gain;
        term = ir_multiply(b, term, multiply_real(b, ratio, 1.0 / (k + 1)));
    }
    return count;
}

/* Hormann's transformed rejection, PTRS and BTRS. A count k has the probability
 * exp(k log_base + log_scale) / (k! (trials - k)!), on the hat's scale and without the last factor if `trials` is NULL.
 */
typedef struct {
    Value centre, width, tail, height, sure_below;
    Value log_base, log_scale, trials;
} Hat;

static Value log_factorials(Builder *b, Value k, Value trials)
{
    Value sum = ir_unary(b, OP_LGAMMA, add_real(b, k, 1));
    return trials ? ir_add(b, sum, log_factorials(b, ir_subtract(b, trials, k), NULL)) : sum;
}

static Proposal propose_count(Builder *b, const void *parameters)
{
    const Hat *hat = parameters;
    Value u = add_real(b, above_zero(b, hat->centre), -0.5), v = above_zero(b, hat->centre);
    Value margin = real_minus(b, 0.5, absolute(b, u)), steepness = ir_divide(b, hat->tail, margin);
    Value stretch = ir_add(b, multiply_real(b, steepness, 2), hat->width);
    Value k = ir_unary(b, OP_FLOOR, ir_multiply_add(b, stretch, u, hat->centre));
    Value slope = ir_add(b, ir_divide(b, steepness, margin), hat->width);
    Value level = logarithm(b, ir_divide(b, ir_multiply(b, v, hat->height), slope));
    Value bound = ir_multiply_add(b, k, hat->log_base, hat->log_scale);
    bound = ir_subtract(b, bound, log_factorials(b, k, hat->trials));
    Value doubtful = is_below(b, margin, 0.07);
    doubtful = either(b, doubtful, ir_binary(b, OP_LESS, hat->sure_below, v));
    Value outside = is_below(b, k, 0);
    outside = either(b, outside, hat->trials ? ir_binary(b, OP_LESS, hat->trials, k) : is_exactly(b, margin, 0));
    return (Proposal){k, either(b, outside, both(b, doubtful, ir_binary(b, OP_LESS, bound, level)))};
}

static Value linear(Builder *b, double constant, double slope, Value x)
{
    return add_real(b, multiply_real(b, x, slope), constant);
}

static Value count_with_mean(Builder *b, Value mean, const Hat *hat, Value small)
{
    Value is_small = is_below(b, mean, SMALL_MEAN);
    Value is_large = both(b, ir_unary(b, OP_NOT, is_small), is_below(b, mean, INFINITY));
    return first_accepted(b, (Sampler){propose_count, hat}, is_large, ir_select(b, is_small, small, mean));
}

Value random_poisson(Builder *b, Value rate)
{
    Hat hat = {add_real(b, rate, 0.43)};
    hat.width = linear(b, 0.931, 2.53, ir_unary(b, OP_SQRT, rate));
    hat.tail = linear(b, -0.059, 0.02483, hat.width);
    hat.height = linear(b, 1.1239, 1.1328, reciprocal(b, add_real(b, hat.width, -3.4)));
    hat.sure_below = linear(b, 0.9277, -3.6224, reciprocal(b, add_real(b, hat.width, -2)));
    hat.log_base = logarithm(b, rate);
    hat.log_scale = negated(b, rate);
    return count_with_mean(b, rate, &hat, small_count(b, exponential(b, hat.log_scale), rate, NULL));
}

/* Counts the rarer outcome. */
Value random_binomial(Builder *b, Value count, Value probability)
{
    Value n = ir_unary(b, OP_FLOOR, binary_real(b, OP_MAXIMUM, count, 0));
    Value p = binary_real(b, OP_MAXIMUM, ir_binary(b, OP_MINIMUM, probability, real_minus(b, 1, probability)), 0);
    Value q = real_minus(b, 1, p), odds = ir_divide(b, p, q), mean = ir_multiply(b, n, p);
    Value deviation = ir_unary(b, OP_SQRT, ir_multiply(b, mean, q));
    Hat hat = {add_real(b, mean, 0.5), .trials = n};
    hat.width = linear(b, 1.15, 2.53, deviation);
    hat.tail = linear(b, -0.0873, 0.0248, hat.width);
    hat.tail = ir_add(b, hat.tail, multiply_real(b, p, 0.01));
    hat.height = ir_multiply(b, linear(b, 2.83, 5.1, reciprocal(b, hat.width)), deviation);
    hat.sure_below = linear(b, 0.92, -4.2, reciprocal(b, hat.width));
    hat.log_base = logarithm(b, odds);
    Value mode = ir_unary(b, OP_FLOOR, ir_add(b, mean, p)), at_mode = log_factorials(b, mode, n);
    hat.log_scale = ir_subtract(b, at_mode, ir_multiply(b, mode, hat.log_base));

    Value none = exponential(b, ir_multiply(b, n, ir_unary(b, OP_LOG1P, negated(b, p))));
    Value small = ir_binary(b, OP_MINIMUM, small_count(b, none, ir_multiply(b, n, odds), odds), n);
    Value rarer = count_with_mean(b, mean, &hat, small);
    Value counts_failures = is_above(b, probability, 0.5);
    return ir_select(b, counts_failures, ir_subtract(b, n, rarer), rarer);
}
