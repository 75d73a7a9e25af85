/* The attention ops that a trace on a GPU holds. What they save has the types and shapes of CUDA's own kernels. */
#include "passes/decompose/algorithms/attention.h"
#include "passes/decompose/algorithms/generator.h"

enum { FLASH, EFFICIENT, CUDNN };
enum { NORMALIZER_TILE = 32 }; /* the efficient kernel pads its log-sum-exp to a multiple */

/* Dropout's mask is not saved, but drawn again from the seed. fxc's numbers are not Philox's, so a forward op leaves
 * this in place of the offset, and a backward op asks for it. */
static const int64_t own_draws = INT64_C(0x6678632064726177);

static Attention read_attention(Builder *b, const Call *call)
{
    static const char *const names[] = {"query", "key", "value"};
    Value operands[3];
    for (int k = 0; k < 3; k++) {
        operands[k] = arg_float(call, names[k]);
        require_rank(b, operands[k], names[k], 4, 4);
        require_equal(b, operands[k]->shape.sizes[0], operands[0]->shape.sizes[0], "batch sizes");
    }
    if (arg_bool(call, "return_debug_mask"))
        fail(b, "return_debug_mask is not supported");
    Attention attention = attention_of(b, operands[0], operands[1], operands[2], true);
    if (has_arg(call, "scale"))
        attention.scale = arg_as(call, "scale", attention.scale->dtype);
    if (has_arg(call, "attn_bias"))
        attention.mask = arg_float(call, "attn_bias");
    /* The flash kernel lines the last query up with the last key, and the others the first with the first. */
    if (arg_bool(call, "is_causal"))
        attention.diagonal =
            call->variant == FLASH ? sym_subtract(row_count(attention.key), row_count(attention.query)) : ir_size(b, 0);
    return attention;
}

static double dropout_chance(const Call *call)
{
    double p = arg_real(call, "dropout_p");
    if (!(p >= 0 && p <= 1))
        fail(call->b, "dropout_p must be between 0 and 1, got %g", p);
    return p;
}

static void drop_weights(Builder *b, Attention *attention, double p, Value seed)
{
    Value keep = random_trial_at(b, seed, 1 - p, attention_scores_shape(b, attention));
    attention->dropout = multiply_real(b, ir_cast(b, keep, attention->scale->dtype), p < 1 ? 1 / (1 - p) : 0);
}

/* The efficient kernel keeps the heads of a position together. */
static Datum laid_out(const Call *call, Value x, const char *like)
{
    Builder *b = call->b;
    if (call->variant == EFFICIENT)
        return of_tensor(b, tensor_create(b, x, dense_strides(b, x->shape, (int[]){0, 2, 1, 3})));
    const Tensor *operand = arg_tensor(call, like);
    return shape_equal(x->shape, operand->shape) ? fresh_like(b, x, operand) : fresh(b, x);
}

static Sym padded_length(Sym queries)
{
    return sym_multiply_int(sym_divide_up_int(queries, NORMALIZER_TILE), NORMALIZER_TILE);
}

/* Each kernel has its own shape for it, and its own value for a row that is hidden altogether. */
static Value saved_normalizer(Builder *b, const Call *call, Value log_sum_exp)
{
    Value x = ir_cast(b, log_sum_exp, DTYPE_F32);
    if (call->variant == CUDNN)
        return with_trailing(b, x, 1);
    x = except_where(b, x, is_exactly(b, x, -INFINITY), call->variant == FLASH ? INFINITY : 0);
    if (call->variant == FLASH)
        return x;
    if (!arg_bool(call, "compute_log_sumexp"))
        return zeros_of(b, DTYPE_F32, shape_with_size(b->arena, x->shape, 2, ir_size(b, 0)));
    Sym spare = sym_subtract(padded_length(last_size(x)), last_size(x));
    return padded_along(b, x, 2, ir_size(b, 0), spare, ir_real(b, DTYPE_F32, INFINITY));
}

static Datum forward(Builder *b, const Call *call)
{
    Attention attention = read_attention(b, call);
    double p = dropout_chance(call);
    Value seed = p > 0 ? random_reserve(b, attention_scores_shape(b, &attention)) : ir_integer(b, DTYPE_I64, 0);
    if (p > 0)
        drop_weights(b, &attention, p, seed);
    Value offset = ir_integer(b, call->variant == FLASH ? DTYPE_U64 : DTYPE_I64, p > 0 ? own_draws : 0);
    Attended attended = attention_forward(b, &attention, true);
    Datum output = laid_out(call, attended.output, "query");
    Value normalizer = saved_normalizer(b, call, attended.log_sum_exp);
    if (call->variant == EFFICIENT)
        return TUPLE(b, output, normalizer, seed, offset);

    Datum debug_mask = NONE;
    if (call->variant == FLASH) {
        seed = ir_broadcast(b, ir_bitcast(b, seed, DTYPE_U64), ir_shape(b, (Sym[]){ir_size(b, 2)}, 1));
        debug_mask = fresh(b, zeros_of(b, attention.query->dtype, ir_shape(b, (Sym[]){ir_size(b, 0)}, 1)));
    }
    return TUPLE(b, output, normalizer, NONE, NONE, row_count(attention.query), row_count(attention.key), seed, offset,
                 debug_mask);
}

static Value first_word(const Call *call, const char *name)
{
    Builder *b = call->b;
    if (!has_arg(call, name))
        fail(b, "dropout needs the forward op's %s", name);
    Value words = as_vector(b, arg_value(call, name));
    if (words->dtype != DTYPE_I64 && words->dtype != DTYPE_U64)
        fail(b, "%s must be i64 or u64, got %s", name, dtype_name(words->dtype));
    ir_require(b, sym_less(ir_size(b, 0), last_size(words)), "%s must not be empty", name);
    return ir_bitcast(b, selected(b, words, 0, ir_size(b, 0)), DTYPE_I64);
}

/* An offset of None vouches for the seed. */
static Value saved_seed(Builder *b, const Call *call)
{
    Value seed = first_word(call, "philox_seed");
    if (!has_arg(call, "philox_offset"))
        return seed;
    Value is_own = ir_binary(b, OP_EQUAL, first_word(call, "philox_offset"), ir_integer(b, DTYPE_I64, own_draws));
    return ir_check(b, seed, is_own, "its dropout was not drawn by fxc; compile the forward graph too");
}

static Value read_normalizer(Builder *b, const Call *call, const Attention *attention)
{
    Shape rows = {3, attention->query->shape.sizes};
    Sym queries = row_count(attention->query);
    DType wide = attention->scale->dtype;
    if (call->variant != EFFICIENT)
        return ir_reshape(b, arg_as(call, "logsumexp", wide), rows);
    Value padded = arg_like(call, "logsumexp", wide, shape_with_size(b->arena, rows, 2, padded_length(queries)));
    return sliced(b, padded, 2, ir_size(b, 0), queries);
}

static Datum bias_gradient(Builder *b, const Call *call, Value of_scores)
{
    const Tensor *bias = arg_tensor(call, "attn_bias");
    return fresh(b, ir_cast(b, ATEN_VALUE(call, "sum_to_size", of_scores, bias->shape), bias->dtype));
}

static Datum backward(Builder *b, const Call *call)
{
    static const char *const names[] = {"query", "key", "value"};
    if (has_arg(call, "cum_seq_q") && !shape_is_empty(arg_tensor(call, "cum_seq_q")->shape))
        fail(b, "sequences of several lengths in one tensor are not supported");
    Attention attention = read_attention(b, call);
    double p = dropout_chance(call);
    if (p > 0)
        drop_weights(b, &attention, p, saved_seed(b, call));
    Shape shape = shape_with_size(b->arena, attention.query->shape, 3, column_count(attention.value));
    Value gradient =
        arg_like(call, call->variant == EFFICIENT ? "grad_out_" : "grad_out", attention.query->dtype, shape);
    Value output = arg_like(call, "out", attention.query->dtype, shape);
    AttentionGradients of = attention_backward(b, &attention, gradient, output, read_normalizer(b, call, &attention));

    Datum results[4] = {0};
    for (int k = 0; k < 3; k++) {
        const Tensor *operand = arg_tensor(call, names[k]);
        results[k] =
            laid_out(call, attention_operand_gradient(b, of.operands[k], operand->dtype, operand->shape), names[k]);
    }
    if (call->variant != EFFICIENT)
        return of_list(b, results, 3);
    SymList wanted = arg_syms(call, "grad_input_mask");
    if (attention.mask && wanted.count == 4 && constant_of(b, wanted.items[3], "grad_input_mask"))
        results[3] = bias_gradient(b, call, of.scores);
    return of_list(b, results, 4);
}

#define OPERANDS "Tensor query, Tensor key, Tensor value, "
#define BIASED OPERANDS "Tensor? attn_bias, bool compute_log_sumexp, "
#define OPTIONS "float dropout_p=0.0, bool is_causal=False, "
#define SAVED "Tensor out, Tensor logsumexp, "
#define PHILOX "Tensor? philox_seed, Tensor? philox_offset, "
#define LENGTHS "Tensor? cum_seq_q, Tensor? cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, "
#define SCALE "*, float? scale=None)"

const AtenRow cuda_attention_rows[] = {
    {"_scaled_dot_product_flash_attention(" OPERANDS OPTIONS "bool return_debug_mask=False, " SCALE, forward, FLASH},
    {"_scaled_dot_product_efficient_attention(" BIASED OPTIONS SCALE, forward, EFFICIENT},
    {"_scaled_dot_product_cudnn_attention(" BIASED OPTIONS "bool return_debug_mask=False, " SCALE, forward, CUDNN},
    {"_scaled_dot_product_flash_attention_backward(Tensor grad_out, " OPERANDS SAVED LENGTHS PHILOX SCALE, backward,
     FLASH},
    {"_scaled_dot_product_efficient_attention_backward(Tensor grad_out_, " OPERANDS "Tensor? attn_bias, " SAVED PHILOX
     "float dropout_p, bool[4] grad_input_mask, bool is_causal=False, " SCALE,
     backward, EFFICIENT},
    {"_scaled_dot_product_cudnn_attention_backward(Tensor grad_out, " OPERANDS SAVED PHILOX
     "Tensor? attn_bias, " LENGTHS SCALE,
     backward, CUDNN},
    {0},
};
