/* The attention ops that a trace on a GPU holds. What they save has the types and shapes of CUDA's own kernels. */
#include "passes/decompose/algorithms/attention.h"
#include "passes/decompose/algorithms/generator.h"

enum { FLASH, EFFICIENT, CUDNN };
/* Added to a kernel for its inner op, whose tensors are [batch, length, heads, size]. */
enum { INNER = 4 };
enum { NO_MASK, FROM_FIRST, FROM_LAST }; /* the efficient kernel's custom_mask_type */
enum { NORMALIZER_TILE = 32 };           /* the efficient kernel pads its log-sum-exp to a multiple */

/* Dropout's mask is not saved, but drawn again from the seed. fxc's numbers are not Philox's, so a forward op leaves
 * this in place of the offset, and a backward op asks for it. */
static const int64_t own_draws = INT64_C(0x6678632064726177);

static int kernel_of(const Call *call)
{
    return call->variant & ~INNER;
}

static const char *bias_name(const Call *call)
{
    return call->variant & INNER ? "bias" : "attn_bias";
}

/* Between an op's own order of dimensions and [batch, heads, length, size], in either direction. */
static Value reordered(const Call *call, Value x)
{
    return call->variant & INNER ? ATEN_VALUE(call, "transpose.int", x, 1, 2) : x;
}

static void refuse_extensions(Builder *b, const Call *call)
{
    static const char *const lengths[] = {"cum_seq_q", "cum_seq_k", "cu_seqlens_q", "cu_seqlens_k",
                                          "seqused_k", "seqlen_k",  "block_table"};
    for (int k = 0; k < COUNT_OF(lengths); k++)
        if (has_arg(call, lengths[k]) && !shape_is_empty(arg_tensor(call, lengths[k])->shape))
            fail(b, "sequences of several lengths in one tensor (%s) are not supported", lengths[k]);
    if (has_arg(call, "alibi_slopes"))
        fail(b, "alibi_slopes is not supported");
    static const char *const switches[] = {"return_debug_mask", "window_size", "shared_storage_dqdkdv"};
    for (int k = 0; k < COUNT_OF(switches); k++)
        if (arg_bool(call, switches[k]))
            fail(b, "%s is not supported", switches[k]);
}

/* Negative for no limit. */
static int64_t window_side(const Call *call, const char *name)
{
    return has_arg(call, name) ? arg_int(call, name) : -1;
}

/* The flash kernel lines the last query up with the last key, and the others by default the first with the first. */
static void read_band(Builder *b, const Call *call, Attention *attention)
{
    Sym queries = row_count(attention->query), keys = row_count(attention->key), excess = sym_subtract(keys, queries);
    int64_t type = arg_bool(call, "is_causal") ? (kernel_of(call) == FLASH ? FROM_LAST : FROM_FIRST) : NO_MASK;
    if (has_arg(call, "custom_mask_type"))
        type = arg_int(call, "custom_mask_type");
    if (type < NO_MASK || type > FROM_LAST)
        fail(b, "custom_mask_type must be 0 to 2, got %lld", (long long)type);
    if (type != NO_MASK)
        attention->diagonal = type == FROM_LAST ? excess : ir_size(b, 0);

    int64_t left = window_side(call, "window_size_left"), right = window_side(call, "window_size_right");
    if (left < 0 && (right < 0 || type != NO_MASK))
        return;
    /* CUDA's kernel takes the number of keys for "no limit", which is one only then. */
    ir_require(b, sym_less_equal(queries, keys), "a window needs at least as many keys as queries");
    Sym ahead = type != NO_MASK ? ir_size(b, 0) : right < 0 ? keys : sym_minimum(ir_size(b, right), keys);
    attention->diagonal = sym_add(excess, ahead);
    if (left >= 0)
        attention->window = sym_add(sym_minimum(ir_size(b, left), keys), sym_add_int(ahead, 1));
}

static Attention read_attention(Builder *b, const Call *call)
{
    static const char *const names[] = {"query", "key", "value"};
    refuse_extensions(b, call);
    Value operands[3];
    for (int k = 0; k < 3; k++) {
        operands[k] = arg_float(call, names[k]);
        require_rank(b, operands[k], names[k], 4, 4);
        require_equal(b, operands[k]->shape.sizes[0], operands[0]->shape.sizes[0], "batch sizes");
        operands[k] = reordered(call, operands[k]);
    }
    Attention attention = attention_of(b, operands[0], operands[1], operands[2], true);
    if (has_arg(call, "scale"))
        attention.scale = arg_as(call, "scale", attention.scale->dtype);
    if (has_arg(call, bias_name(call)))
        attention.mask = arg_float(call, bias_name(call));
    read_band(b, call, &attention);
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
    x = reordered(call, x);
    return kernel_of(call) != EFFICIENT && shape_equal(x->shape, operand->shape) ? fresh_like(b, x, operand)
                                                                                 : fresh(b, x);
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
    x = except_where(b, x, is_exactly(b, x, -INFINITY), kernel_of(call) == FLASH ? INFINITY : 0);
    if (kernel_of(call) == FLASH)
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
    Value offset = ir_integer(b, kernel_of(call) == FLASH ? DTYPE_U64 : DTYPE_I64, p > 0 ? own_draws : 0);
    Attended attended = attention_forward(b, &attention, true);
    Datum output = laid_out(call, attended.output, "query");
    Value normalizer = saved_normalizer(b, call, attended.log_sum_exp);
    if (call->variant == EFFICIENT)
        return TUPLE(b, output, normalizer, seed, offset);
    if (call->variant == (EFFICIENT | INNER)) {
        Sym keys = has_arg(call, "max_seqlen_k") ? arg_sym(call, "max_seqlen_k") : row_count(attention.key);
        return TUPLE(b, output, normalizer, seed, offset, row_count(attention.query), keys);
    }

    Datum debug_mask = NONE;
    if (kernel_of(call) == FLASH) {
        seed = ir_broadcast(b, ir_bitcast(b, seed, DTYPE_U64), ir_shape(b, (Sym[]){ir_size(b, 2)}, 1));
        debug_mask = fresh(b, zeros_of(b, attention.query->dtype, ir_shape(b, (Sym[]){ir_size(b, 0)}, 1)));
    }
    if (call->variant & INNER)
        return TUPLE(b, output, normalizer, seed, offset, debug_mask);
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
    bool is_state = call->variant == (FLASH | INNER);
    const char *offset = is_state ? "unused" : "philox_offset";
    Value seed = first_word(call, is_state ? "rng_state" : "philox_seed");
    if (!has_arg(call, offset))
        return seed;
    Value is_own = ir_binary(b, OP_EQUAL, first_word(call, offset), ir_integer(b, DTYPE_I64, own_draws));
    return ir_check(b, seed, is_own, "its dropout was not drawn by fxc; compile the forward graph too");
}

static Value read_normalizer(Builder *b, const Call *call, const Attention *attention)
{
    Shape rows = {3, attention->query->shape.sizes};
    Sym queries = row_count(attention->query);
    DType wide = attention->scale->dtype;
    if (kernel_of(call) != EFFICIENT)
        return ir_reshape(b, arg_as(call, "logsumexp", wide), rows);
    Value padded = arg_like(call, "logsumexp", wide, shape_with_size(b->arena, rows, 2, padded_length(queries)));
    return sliced(b, padded, 2, ir_size(b, 0), queries);
}

static Datum bias_gradient(Builder *b, const Call *call, Value of_scores)
{
    const Tensor *bias = arg_tensor(call, bias_name(call));
    return fresh(b, ir_cast(b, ATEN_VALUE(call, "sum_to_size", of_scores, bias->shape), bias->dtype));
}

static Datum backward(Builder *b, const Call *call)
{
    static const char *const names[] = {"query", "key", "value"};
    Attention attention = read_attention(b, call);
    double p = dropout_chance(call);
    if (p > 0)
        drop_weights(b, &attention, p, saved_seed(b, call));
    DType dtype = attention.query->dtype;
    Shape shape = shape_with_size(b->arena, arg_tensor(call, "query")->shape, 3, column_count(attention.value));
    const char *gradient_name = kernel_of(call) == EFFICIENT ? "grad_out_" : "grad_out";
    Value gradient = reordered(call, arg_like(call, gradient_name, dtype, shape));
    Value output = reordered(call, arg_like(call, "out", dtype, shape));
    AttentionGradients of = attention_backward(b, &attention, gradient, output, read_normalizer(b, call, &attention));

    Datum results[4] = {0};
    for (int k = 0; k < 3; k++) {
        Shape own = reordered(call, arg_value(call, names[k]))->shape;
        results[k] = laid_out(call, attention_operand_gradient(b, of.operands[k], dtype, own), names[k]);
    }
    if (kernel_of(call) != EFFICIENT)
        return of_list(b, results, 3);
    if (call->variant & INNER) { /* a trace records a fourth tensor whether or not it was asked for */
        results[3] = attention.mask ? bias_gradient(b, call, of.scores) : fresh(b, ir_real(b, DTYPE_F32, 0));
        return of_list(b, results, 4);
    }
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
#define WINDOW "*, float? scale=None, SymInt? window_size_left=None, SymInt? window_size_right=None"
#define SEQUENCES "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, SymInt? max_seqlen_q, SymInt? max_seqlen_k, "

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
    {"_flash_attention_forward(" OPERANDS LENGTHS "bool return_debug_mask, " WINDOW
     ", Tensor? seqused_k=None, Tensor? alibi_slopes=None, Tensor? block_table=None, int? num_splits=None)",
     forward, FLASH | INNER},
    {"_flash_attention_backward(Tensor grad_out, " OPERANDS SAVED LENGTHS "Tensor? rng_state, Tensor? unused, " WINDOW
     ")",
     backward, FLASH | INNER},
    {"_efficient_attention_forward(" OPERANDS "Tensor? bias, " SEQUENCES
     "float dropout_p, int custom_mask_type, bool compute_log_sumexp=False, *, float? scale=None, "
     "Tensor? seqlen_k=None, int? window_size=None)",
     forward, EFFICIENT | INNER},
    {"_efficient_attention_backward(Tensor grad_out_, " OPERANDS "Tensor? bias, Tensor out, " SEQUENCES
     "Tensor logsumexp, float dropout_p, " PHILOX "int custom_mask_type, bool bias_requires_grad, *, "
     "float? scale=None, int? num_splits_key=None, int? window_size=None, bool shared_storage_dqdkdv=False)",
     backward, EFFICIENT | INNER},
    {0},
};
