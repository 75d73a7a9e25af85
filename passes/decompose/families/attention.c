/* softmax(query key^T * scale + mask) value */
#include "passes/decompose/aten.h"

/* Each head of x serves a run of the query's heads. */
static Value share_heads(Builder *b, Value x, Value query)
{
    if (x->shape.rank < 3 || query->shape.rank < 3)
        fail(b, "enable_gqa needs a dimension of heads");
    int axis = x->shape.rank - 3;
    Sym heads = query->shape.sizes[query->shape.rank - 3], own = x->shape.sizes[axis], run = sym_divide(heads, own);
    ir_require(b, sym_equal(sym_multiply(run, own), heads), "%s query heads cannot share %s heads evenly",
               sym_string(heads), sym_string(own));
    return repeated_in_runs(b, x, axis, run, heads);
}

static Value apply_masks(Builder *b, const Call *call, Value scores)
{
    Value hidden = ir_real(b, scores->dtype, -INFINITY);
    if (has_arg(call, "attn_mask")) {
        Value mask = ir_broadcast(b, arg_value(call, "attn_mask"), scores->shape);
        if (dtype_is_integer(mask->dtype))
            fail(b, "the mask must be bool or floating-point, got %s", dtype_name(mask->dtype));
        scores = mask->dtype == DTYPE_BOOL ? ir_select(b, mask, scores, hidden)
                                           : ir_add(b, scores, ir_cast(b, mask, scores->dtype));
    }
    if (arg_bool(call, "is_causal")) {
        Sym at[MAXIMUM_RANK];
        shape_indices(scores->shape, at);
        Sym visible = sym_less_equal(at[scores->shape.rank - 1], at[scores->shape.rank - 2]);
        scores = ir_select(b, ir_index(b, DTYPE_BOOL, scores->shape, visible), scores, hidden);
    }
    return scores;
}

/* The operands, all with the same batch dimensions, and the scaled and masked scores. */
typedef struct {
    Value query, key, value, scale, scores;
    int batch_rank;
} Attention;

/* A row's variant says which kernel of PyTorch's it is. The flash kernel shares heads without being asked. */
enum { PUBLIC, WITH_WEIGHTS, FLASH };

static Attention read_attention(Builder *b, const Call *call)
{
    Value query = arg_float(call, "query"), key = arg_value(call, "key"), value = arg_value(call, "value");
    int least = call->variant == FLASH ? 4 : 2, most = call->variant == FLASH ? 4 : MAXIMUM_RANK;
    require_rank(b, query, "query", least, most);
    require_rank(b, key, "key", least, most);
    require_rank(b, value, "value", least, most);
    require_same_type(b, query, key);
    require_same_type(b, query, value);
    if (call->variant == FLASH && arg_real(call, "dropout_p") != 0)
        fail(b, "this kernel has no dropout; use scaled_dot_product_attention");
    if (call->variant == FLASH || arg_bool(call, "enable_gqa")) {
        key = share_heads(b, key, query);
        value = share_heads(b, value, query);
    }
    Shape batch = ir_broadcast_shape(b, ir_broadcast_shape(b, batch_of(query), batch_of(key)), batch_of(value));
    query = with_batch(b, query, batch);
    key = with_batch(b, key, batch);
    value = with_batch(b, value, batch);
    Sym width = query->shape.sizes[batch.rank + 1];
    require_equal(b, width, key->shape.sizes[batch.rank + 1], "the head sizes of the query and the key");
    require_equal(b, key->shape.sizes[batch.rank], value->shape.sizes[batch.rank], "the numbers of keys and values");

    Value scores = ir_matmul(b, query, key, batch.rank, 1);
    Value scale = has_arg(call, "scale")
                      ? arg_as(call, "scale", scores->dtype)
                      : reciprocal_root(b, ir_symbolic(b, scores->dtype, sym_maximum(width, ir_size(b, 1))));
    return (Attention){query, key, value, scale, apply_masks(b, call, ir_multiply(b, scores, scale)), batch.rank};
}

/* x y, left widened. Rounding x, as PyTorch's fused kernels do, lets the product use half-precision hardware. */
static Value rounded_product(Builder *b, Value x, Value y)
{
    x = ir_cast(b, x, y->dtype);
    return ir_matmul(b, x, transposed(b, y), y->shape.rank - 2, 1);
}

/* 0 for a row that is hidden altogether. */
static Value log_normalizer(Builder *b, Value scores, Axes keys)
{
    Value largest = ir_reduce(b, OP_MAXIMUM, scores, keys, true);
    Value total = summed(b, exponential(b, ir_subtract(b, scores, largest)), keys, true);
    Value normalizer = ir_add(b, largest, logarithm(b, total));
    normalizer = zero_unless(b, binary_real(b, OP_NOT_EQUAL, largest, -INFINITY), normalizer);
    return selected(b, normalizer, scores->shape.rank - 1, ir_size(b, 0));
}

static Datum attention(Builder *b, const Call *call)
{
    Attention inputs = read_attention(b, call);
    Axes keys = only_axis(inputs.batch_rank + 1);
    Value weights = ir_softmax(b, inputs.scores, keys, true);
    if (has_arg(call, "dropout_mask"))
        fail(b, "dropout_mask is not supported");
    if (arg_real(call, "dropout_p") != 0)
        weights = ATEN_VALUE(call, "dropout", weights, arg(call, "dropout_p"), true);
    /* PyTorch's fused kernels take only [batch, heads, length, size]; its plain one rounds nothing inside. */
    Value values = inputs.batch_rank == 2 && call->variant != WITH_WEIGHTS ? inputs.value : ir_widen(b, inputs.value);
    Value y = ir_cast(b, rounded_product(b, weights, values), inputs.value->dtype);
    if (call->variant == PUBLIC)
        return fresh(b, y);
    if (call->variant == WITH_WEIGHTS)
        return TUPLE(b, y, ir_cast(b, weights, y->dtype));
    Value normalizer = log_normalizer(b, inputs.scores, keys);
    return TUPLE(b,
                 shape_equal(y->shape, inputs.query->shape) ? fresh_like(b, y, arg_tensor(call, "query")) : fresh(b, y),
                 normalizer);
}

/* Sums over the query heads that share each of the operand's. */
static Datum operand_gradient(Builder *b, Value gradient, const Tensor *operand)
{
    gradient = sum_of_runs(b, gradient, 1, sym_divide(gradient->shape.sizes[1], operand->shape.sizes[1]));
    return fresh_like(b, ir_reshape(b, ir_cast(b, gradient, operand->dtype), operand->shape), operand);
}

static Datum attention_backward(Builder *b, const Call *call)
{
    Attention inputs = read_attention(b, call);
    DType wide = inputs.scores->dtype;
    Shape output = shape_with_size(b->arena, inputs.query->shape, 3, inputs.value->shape.sizes[3]);
    Value gradient = arg_like(call, "grad_out", inputs.query->dtype, output);
    Value normalizer = with_trailing(b, arg_like(call, "logsumexp", wide, (Shape){3, output.sizes}), 1);
    Value weights = exponential(b, ir_subtract(b, inputs.scores, normalizer));

    /* The weighted mean of a row of the weights' gradient is the product of the output with its gradient. */
    Value y = arg_like(call, "out", wide, output);
    Value mean = summed(b, ir_multiply(b, ir_widen(b, gradient), y), axes_from(3, 4), true);
    Value of_scores = ir_multiply(b, weights, ir_subtract(b, ir_matmul(b, gradient, inputs.value, 2, 1), mean));
    Value results[3] = {ir_multiply(b, rounded_product(b, of_scores, inputs.key), inputs.scale)};
    results[1] = ir_multiply(b, rounded_product(b, transposed(b, of_scores), inputs.query), inputs.scale);
    results[2] = rounded_product(b, transposed(b, weights), gradient);
    Datum gradients[3];
    for (int k = 0; k < 3; k++)
        gradients[k] = operand_gradient(b, results[k], call->arguments[1 + k].tensor);
    return of_list(b, gradients, 3);
}

/* One of the three projections that qkv_weight holds, as [batch, heads, length, head size]. */
static Value project_heads(Builder *b, const Call *call, const char *name, int which)
{
    Value x = arg_float(call, name);
    require_rank(b, x, name, 3, 3);
    Sym width = arg_sym(call, "embed_dim"), start = sym_multiply_int(width, which);
    Sym heads = arg_sym(call, "num_head");
    ir_require(b, sym_and(sym_less_equal(ir_size(b, 1), heads), sym_equal(sym_modulo(width, heads), ir_size(b, 0))),
               "a width of %s does not divide into %s heads", sym_string(width), sym_string(heads));
    Sym sizes[] = {sym_multiply_int(width, 3), width};
    Value weight = sliced(b, arg_like(call, "qkv_weight", x->dtype, ir_shape(b, sizes, 2)), 0, start, width);
    Value bias = sliced(b, arg_like(call, "qkv_bias", x->dtype, ir_shape(b, sizes, 1)), 0, start, width);
    Shape split = ir_shape(b, (Sym[]){x->shape.sizes[0], x->shape.sizes[1], heads, sym_divide(width, heads)}, 4);
    return ir_permute(b, ir_reshape(b, ATEN_VALUE(call, "linear", x, weight, bias), split), (int[]){0, 2, 1, 3});
}

/* nn.MultiheadAttention's fast path. A true entry of its mask hides a key. */
static Datum multi_head_attention(Builder *b, const Call *call)
{
    static const char *const names[] = {"query", "key", "value"};
    Value operands[3];
    for (int k = 0; k < 3; k++)
        operands[k] = project_heads(b, call, names[k], k);
    Value scores = ir_matmul(b, operands[0], operands[1], 2, 1);
    scores = ir_multiply(b, scores, reciprocal_root(b, ir_symbolic(b, scores->dtype, operands[0]->shape.sizes[3])));
    Value weights = has_arg(call, "mask")
                        ? ATEN_VALUE(call, "_masked_softmax", scores, arg(call, "mask"), 3, arg(call, "mask_type"))
                        : ir_softmax(b, scores, axes_from(3, 4), false);
    Value y = ir_cast(b, rounded_product(b, weights, operands[2]), operands[2]->dtype);
    y = ir_reshape(b, ir_permute(b, y, (int[]){0, 2, 1, 3}), arg_tensor(call, names[0])->shape);
    y = ATEN_VALUE(call, "linear", y, arg(call, "proj_weight"), arg(call, "proj_bias"));
    if (!arg_bool(call, "need_weights"))
        return TUPLE(b, y, NONE);
    weights = arg_bool(call, "average_attn_weights") ? mean_over(b, weights, only_axis(1), false) : weights;
    return TUPLE(b, y, ir_cast(b, weights, y->dtype));
}

static Datum encoder_norm(Builder *b, const Call *call, Datum x, bool first)
{
    Datum weight = arg(call, first ? "norm_weight_1" : "norm_weight_2");
    Datum bias = arg(call, first ? "norm_bias_1" : "norm_bias_2");
    return ATEN(call, "layer_norm", x, TUPLE(b, arg(call, "embed_dim")), weight, bias, arg(call, "eps"));
}

static Datum self_attention(Builder *b, const Call *call, Datum x)
{
    static const char *const passed[] = {"embed_dim",   "num_heads", "qkv_weight", "qkv_bias",
                                         "proj_weight", "proj_bias", "mask"};
    LIST(Datum) arguments = {0};
    for (int k = 0; k < 3; k++)
        PUSH(b->arena, arguments, x);
    for (int k = 0; k < COUNT_OF(passed); k++)
        PUSH(b->arena, arguments, arg(call, passed[k]));
    PUSH(b->arena, arguments, with_keyword("need_weights", of_bool(b, false)));
    PUSH(b->arena, arguments, with_keyword("mask_type", arg(call, "mask_type")));
    return call_op(call, "_native_multi_head_attention", arguments.items, arguments.count).items[0];
}

static Datum encoder_layer(Builder *b, const Call *call)
{
    bool before = arg_bool(call, "norm_first");
    Datum x = arg(call, "src"), y = before ? encoder_norm(b, call, x, true) : x;
    x = ATEN(call, "add", self_attention(b, call, y), x);
    x = before ? x : encoder_norm(b, call, x, true);

    y = before ? encoder_norm(b, call, x, false) : x;
    y = ATEN(call, "linear", y, arg(call, "ffn_weight_1"), arg(call, "ffn_bias_1"));
    y = ATEN(call, arg_bool(call, "use_gelu") ? "gelu" : "relu", y);
    x = ATEN(call, "add", ATEN(call, "linear", y, arg(call, "ffn_weight_2"), arg(call, "ffn_bias_2")), x);
    return before ? x : encoder_norm(b, call, x, false);
}

#define OPERANDS "Tensor query, Tensor key, Tensor value, "
#define PLAIN OPERANDS "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, "
#define SCALING "*, float? scale=None, bool enable_gqa=False)"
#define FLASH_OPTIONS "float dropout_p=0.0, bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None)"
#define PROJECTIONS "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, "

const AtenRow attention_rows[] = {
    {"scaled_dot_product_attention(" PLAIN SCALING, attention, PUBLIC},
    {"_scaled_dot_product_attention_math(" PLAIN "Tensor? dropout_mask=None, " SCALING, attention, WITH_WEIGHTS},
    {"_scaled_dot_product_flash_attention_for_cpu(" OPERANDS FLASH_OPTIONS, attention, FLASH},
    {"_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, " OPERANDS
     "Tensor out, Tensor logsumexp, " FLASH_OPTIONS,
     attention_backward, FLASH},
    {"_native_multi_head_attention(" OPERANDS "int embed_dim, int num_head, " PROJECTIONS
     "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, int? mask_type=None)",
     multi_head_attention},
    {"_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, " PROJECTIONS
     "bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, Tensor norm_weight_2, "
     "Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, "
     "Tensor? mask=None, int? mask_type=None)",
     encoder_layer},
    {0},
};
