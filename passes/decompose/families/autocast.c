/* Autocast. An exported region holds no casts, so PyTorch's rules are applied to each call inside it. An export that
 * was itself made under autocast has no region either, and there the recorded types show which rule applied. */
#include "passes/decompose/decomposer.h"

#include <string.h>

enum { CPU, CUDA };

typedef enum { TO_HALF, TO_FLOAT, TO_WIDEST, REFUSED, UNCHANGED } Policy;

#define PRODUCTS                                                                                                       \
    " conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d _convolution prelu addmm "      \
    "addbmm baddbmm bmm mm matmul linalg_matmul linear linalg_vecdot linalg_multi_dot chain_matmul einsum "            \
    "scaled_dot_product_attention "
#define LOSSES                                                                                                         \
    " binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy_loss hinge_embedding_loss huber_loss "      \
    "kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d "        \
    "nll_loss_nd poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss cdist prod "
#define RECURRENT " lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell "

/* PyTorch's lists, with the composite ops and synonyms that reach a listed op. Where a composite would mix types
 * inside, it is refused. */
static const char *const policies[2][UNCHANGED] = {
    [CPU] =
        {
            [TO_HALF] = PRODUCTS "tensordot inner _addmm_activation _native_multi_head_attention ",
            [TO_FLOAT] = LOSSES
            "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d max_pool3d max_unpool2d max_unpool3d "
            "fractional_max_pool2d fractional_max_pool3d binary_cross_entropy ctc_loss "
            "multilabel_margin_loss_forward grid_sampler grid_sampler_2d grid_sampler_3d _grid_sampler_2d_cpu_fallback "
            "quantile nanquantile trace pad reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d "
            "replication_pad3d fake_quantize_per_tensor_affine cholesky cholesky_inverse cholesky_solve inverse "
            "lu_solve "
            "orgqr geqrf _lu_with_info qr triangular_solve linalg_solve linalg_cholesky linalg_cholesky_ex linalg_inv "
            "linalg_inv_ex linalg_householder_product linalg_tensorinv linalg_tensorsolve linalg_qr ",
            [TO_WIDEST] = " cat stack index_copy ",
            [REFUSED] = RECURRENT "_transformer_encoder_layer_fwd matrix_power linalg_matrix_power cov corrcoef ",
        },
    [CUDA] =
        {
            [TO_HALF] = PRODUCTS RECURRENT "convolution addmv addr mv ",
            [TO_FLOAT] = LOSSES
            "acos arccos asin arcsin cosh sinh tan erfinv special_erfinv exp expm1 special_expm1 log log10 log2 log1p "
            "special_log1p reciprocal rsqrt pow square softplus layer_norm native_layer_norm rms_norm group_norm "
            "frobenius_norm norm linalg_norm linalg_vector_norm linalg_matrix_norm cosine_similarity dist pdist "
            "pairwise_distance renorm logsumexp special_logsumexp softmax special_softmax log_softmax "
            "special_log_softmax cumprod cumsum sum upsample_nearest1d upsample_nearest2d upsample_nearest3d "
            "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d "
            "upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa "
            "_upsample_bicubic2d_aa ",
            [TO_WIDEST] = " addcdiv addcmul atan2 arctan2 bilinear cross dot vdot grid_sampler index_put scatter_add ",
            [REFUSED] = " binary_cross_entropy tensordot inner _transformer_encoder_layer_fwd "
                        "_native_multi_head_attention matrix_power linalg_matrix_power cov corrcoef ",
        },
};

/* Whether two operands share a letter that the result lacks. */
static bool equation_contracts(const char *equation)
{
    const char *result = strstr(equation, "->");
    for (const char *letter = equation; *letter && letter != result; letter++) {
        const char *later = strchr(letter, ',');
        const char *again = later && !strchr(" ,.", *letter) ? strchr(later, *letter) : NULL;
        if (again && !(result && strchr(result, *letter)))
            return true;
    }
    return false;
}

/* Whether a composite of the CPU's list reaches, with these arguments, the op that autocast knows. */
static bool reaches_listed_op(const Call *call, const char *name)
{
    if (!strcmp(name, " einsum "))
        return equation_contracts(call->arguments[0].text);
    if (!strcmp(name, " pad "))
        return !strcmp(arg_string(call, "mode"), "replicate") ||
               (!strcmp(arg_string(call, "mode"), "reflect") && arg(call, "pad").count < 6);
    bool is_inner = !strcmp(name, " inner ");
    if (!is_inner && strcmp(name, " tensordot ") != 0)
        return true;
    int summed = is_inner ? 1 : call->arguments[2].count;
    int ranks[] = {call->arguments[0].tensor->shape.rank, call->arguments[1].tensor->shape.rank};
    return (ranks[0] > summed || ranks[1] > summed) && (!is_inner || (ranks[0] && ranks[1]));
}

static Policy find_policy(const Call *call, int device, const char *target)
{
    if (strncmp(target, "aten.", strlen("aten.")) != 0)
        return UNCHANGED;
    target += strlen("aten.");
    const char *name = arena_format(call->b->arena, " %.*s ", (int)strcspn(target, "."), target);
    Policy policy = TO_HALF;
    while (policy < UNCHANGED && !strstr(policies[device][policy], name))
        policy++;
    return device == CPU && policy < UNCHANGED && !reaches_listed_op(call, name) ? UNCHANGED : policy;
}

static bool is_eligible(Datum datum)
{
    return datum.kind == DATUM_TENSOR && dtype_widened(datum.tensor->dtype) == DTYPE_F32;
}

/* Whether an operand that autocast would convert has this type, or else whether one has another. */
static bool holds(const Datum *items, int count, bool same, DType dtype)
{
    bool found = false;
    for (int k = 0; k < count; k++)
        found |= items[k].kind == DATUM_LIST ? holds(items[k].items, items[k].count, same, dtype)
                                             : is_eligible(items[k]) && (items[k].tensor->dtype == dtype) == same;
    return found;
}

static Datum converted(const Call *call, Datum datum, DType dtype)
{
    return datum.tensor->dtype == dtype ? datum : ATEN(call, "to.dtype", datum, of_dtype(dtype));
}

static const Datum *convert_all(const Call *call, const Datum *items, int count, DType dtype)
{
    Datum *results = COPY_ARRAY(call->b->arena, Datum, items, count);
    for (int k = 0; k < count; k++) {
        if (items[k].kind == DATUM_LIST)
            results[k].items = convert_all(call, items[k].items, items[k].count, dtype);
        else if (is_eligible(items[k]))
            results[k].tensor = converted(call, items[k], dtype).tensor;
    }
    return results;
}

static _Noreturn void refuse_call(const Call *call)
{
    fail(call->b, "is not supported under autocast; run it with autocast off, on operands of one type");
}

static void apply_recorded_autocast(Call *call, const char *target)
{
    Autocast *state = &call->decomposer->autocast;
    const SourceType *type = recorded_float(call->b);
    if (!type || type->dtype == DTYPE_F64 || !holds(call->arguments, call->count, false, type->dtype) ||
        has_arg(call, "out_dtype"))
        return;
    /* Attention takes a wider mask without autocast too, so that alone shows nothing. */
    bool only_mask = has_arg(call, "attn_mask") && !holds(call->arguments, 3, false, type->dtype);
    for (int device = CPU; device <= CUDA; device++) {
        Policy policy = find_policy(call, device, target);
        if (type->dtype == DTYPE_F32 ? policy == TO_FLOAT || policy == TO_WIDEST
                                     : policy == TO_HALF && (state->implied || !only_mask)) {
            state->implied |= policy == TO_HALF;
            call->arguments = convert_all(call, call->arguments, call->count, type->dtype);
            return;
        }
    }
    if (dtype_is_half(type->dtype) && find_policy(call, CPU, target) == REFUSED)
        refuse_call(call);
}

void apply_autocast(Call *call, const char *target)
{
    const Autocast *state = &call->decomposer->autocast;
    if (state->enabled[CPU] && state->enabled[CUDA])
        fail(call->b, "autocast is on for both the CPU and CUDA here; keep only that of the model's device");
    int device = state->enabled[CUDA] ? CUDA : CPU;
    if (!state->enabled[device]) {
        apply_recorded_autocast(call, target);
        return;
    }
    Policy policy = find_policy(call, device, target);
    if (policy == REFUSED)
        refuse_call(call);
    bool widens = policy == TO_FLOAT || (policy == TO_WIDEST && holds(call->arguments, call->count, true, DTYPE_F32));
    if (policy != UNCHANGED)
        call->arguments = convert_all(call, call->arguments, call->count, widens ? DTYPE_F32 : state->dtype[device]);
}

static Datum autocast_region(Builder *b, const Call *call)
{
    Autocast *state = &call->decomposer->autocast, outer = *state;
    int device = arg_choice(call, "device_type", "cpu|cuda");
    state->implied = false;
    state->enabled[device] = arg_bool(call, "enabled");
    state->dtype[device] = arg_dtype(call, "dtype", device == CPU ? DTYPE_BF16 : DTYPE_F16);
    Datum operands = arg(call, "operands");
    Datum results = run_region(call, call_region(call, "body"), operands.items, operands.count);
    *state = outer;
    return as_node_result(b, results);
}

const AtenRow autocast_rows[] = {
    {"::wrap_with_autocast(str device_type, ScalarType? dtype, bool enabled, bool? cache_enabled, Any... operands)",
     autocast_region},
    {0},
};
