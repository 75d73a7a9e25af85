/* softmax(query key^T * scale + mask) value */
#include "passes/decompose/algorithms/attention.h"

/* A row's variant says which kernel of PyTorch's it is. The flash kernel shares heads without being asked. */
enum { PUBLIC, WITH_WEIGHTS, FLASH };

static Attention read_attention(Builder *b, const Call *call)
{
    Value query = arg_float(call, "query"), key = arg_value(call, "key"), value = arg_value(call, "value");
    int least = call->variant == FLASH ? 4 : 2, most = call->variant == FLASH ? 4 : MAXIMUM_RANK;
    require_rank(b, query, "query", least, most);
    require_rank(b, key, "key", least, most);
    require_rank(b, value, "value", least, most);
    if (call->variant == FLASH && arg_real(call, "dropout_p") != 0)
        fail(b, "this kernel has no dropout; use scaled_dot_product_attention");
    Attention inputs = attention_of(b, query, key, value, call->variant == FLASH || arg_bool(call, "enable_gqa"));
    if (has_arg(call, "scale"))
        inputs.scale = arg_as(call, "scale", inputs.scale->dtype);
    inputs.mask = has_arg(call, "attn_mask") ? arg_value(call, "attn_mask") : NULL;
    inputs.diagonal = arg_bool(call, "is_causal") ? ir_size(b, 0) : NULL;
    return inputs;
}

static Datum attention(Builder *b, const Call *call)
{
    Attention inputs = read_attention(b, call);
    if (has_arg(call, "dropout_mask"))
        fail(b, "dropout_mask is not supported");
    if (arg_real(call, "dropout_p") != 0) {
        Value ones = ir_broadcast(b, ir_real(b, inputs.scale->dtype, 1), attention_scores_shape(b, &inputs));
        inputs.dropout = ATEN_VALUE(call, "dropout", ones, arg(call, "dropout_p"), true);
    }
    /* PyTorch's fused kernels take only [batch, heads, length, size]; its plain one rounds nothing inside. */
    Attended result = attention_forward(b, &inputs, inputs.query->shape.rank == 4 && call->variant != WITH_WEIGHTS);
    Value y = result.output, normalizer = result.log_sum_exp;
    if (call->variant == PUBLIC)
        return fresh(b, y);
    if (call->variant == WITH_WEIGHTS)
        return TUPLE(b, y, ir_cast(b, result.weights, y->dtype));
    normalizer = zero_unless(b, binary_real(b, OP_NOT_EQUAL, normalizer, -INFINITY), normalizer);
    return TUPLE(b,
                 shape_equal(y->shape, inputs.query->shape) ? fresh_like(b, y, arg_tensor(call, "query")) : fresh(b, y),
                 normalizer);
}

static Datum flash_backward(Builder *b, const Call *call)
{
    Attention inputs = read_attention(b, call);
    Shape shape = shape_with_size(b->arena, inputs.query->shape, 3, inputs.value->shape.sizes[3]);
    Value gradient = arg_like(call, "grad_out", inputs.query->dtype, shape);
    Value output = arg_like(call, "out", inputs.query->dtype, shape);
    Value normalizer = arg_like(call, "logsumexp", inputs.scale->dtype, (Shape){3, shape.sizes});
    AttentionGradients found = attention_backward(b, &inputs, gradient, output, normalizer);
    Datum gradients[3];
    for (int k = 0; k < 3; k++) {
        const Tensor *operand = call->arguments[1 + k].tensor;
        Value own = attention_operand_gradient(b, found.operands[k], operand->dtype, operand->shape);
        gradients[k] = fresh_like(b, own, operand);
    }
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
    Value y = ir_cast(b, weights, operands[2]->dtype);
    y = ir_cast(b, ir_matmul(b, y, transposed(b, operands[2]), 2, 1), y->dtype);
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
     flash_backward, FLASH},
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
