/* The names under which a trace on a GPU holds ops that other families define. */
#include "passes/decompose/aten.h"

static Datum nothing(Builder *b, DType dtype)
{
    return fresh(b, zeros_of(b, dtype, ir_shape(b, (Sym[]){ir_size(b, 0)}, 1)));
}

/* Outside training it saves no statistics. Its reserve is only for the forms that fuse an activation. */
static Datum batch_norm(Builder *b, const Call *call)
{
    const Datum *given = call->arguments;
    Datum native = call_op(call, "native_batch_norm", given, call->count);
    Datum results[4] = {native.items[0], native.items[1], native.items[2], nothing(b, DTYPE_U8)};
    for (int k = 1; k < 3 && !arg_bool(call, "training"); k++)
        results[k] = nothing(b, arg_tensor(call, "weight")->dtype);
    return of_list(b, results, 4);
}

static Datum batch_norm_backward(Builder *b, const Call *call)
{
    return ATEN(call, "native_batch_norm_backward", arg(call, "grad_output"), arg(call, "input"), arg(call, "weight"),
                arg(call, "running_mean"), arg(call, "running_var"), arg(call, "save_mean"), arg(call, "save_var"),
                true, arg(call, "epsilon"), TUPLE(b, true, true, true));
}

enum { PLAIN, RECTIFIED };

static Datum convolution(Builder *b, const Call *call)
{
    bool transposes = has_arg(call, "output_padding");
    Datum y = ATEN(call, "convolution", arg(call, "self"), arg(call, "weight"),
                   has_arg(call, "bias") ? arg(call, "bias") : NONE, arg(call, "stride"), arg(call, "padding"),
                   arg(call, "dilation"), transposes, transposes ? arg(call, "output_padding") : TUPLE(b, 0),
                   arg(call, "groups"));
    if (has_arg(call, "z"))
        y = ATEN(call, "add", y, arg(call, "z"),
                 with_keyword("alpha", has_arg(call, "alpha") ? arg(call, "alpha") : of_int(b, 1)));
    return call->variant == RECTIFIED ? ATEN(call, "relu", y) : y;
}

/* cuDNN has one sampler: bilinear, with zeros outside and aligned corners. */
static Datum grid_sample(Builder *b, const Call *call)
{
    if (!has_arg(call, "grad_output"))
        return ATEN(call, "grid_sampler_2d", arg(call, "self"), arg(call, "grid"), 0, 0, true);
    return ATEN(call, "grid_sampler_2d_backward", arg(call, "grad_output"), arg(call, "self"), arg(call, "grid"), 0, 0,
                true, TUPLE(b, true, true));
}

static Datum affine_grid(Builder *b, const Call *call)
{
    return ATEN(call, has_arg(call, "theta") ? "affine_grid_generator" : "affine_grid_generator_backward",
                call->arguments[0], of_list(b, call->arguments + 1, 4), true);
}

/* The reserve stays empty: its contents are cuDNN's secret, and the op that reads it is refused. */
static Datum recurrent(Builder *b, const Call *call)
{
    enum { RELU, TANH, LSTM, GRU };
    static const char *const ops[] = {"rnn_relu.input", "rnn_tanh.input", "lstm.input", "gru.input"};
    int64_t mode = arg_int(call, "mode");
    if (mode < RELU || mode > GRU)
        fail(b, "the mode must be 0 to 3, got %lld", (long long)mode);
    if (arg_syms(call, "batch_sizes").count)
        fail(b, "packed sequences are not supported; export the module, which keeps its own op");
    Datum state = mode == LSTM ? TUPLE(b, arg(call, "hx"), arg(call, "cx")) : arg(call, "hx");
    Datum ran = ATEN(call, ops[mode], arg(call, "input"), state, arg(call, "weight"),
                     (bool)(arg_int(call, "weight_stride0") >= 4), arg(call, "num_layers"), arg(call, "dropout"),
                     arg(call, "train"), arg(call, "bidirectional"), arg(call, "batch_first"));
    Datum memory = mode == LSTM ? ran.items[2] : nothing(b, arg_tensor(call, "input")->dtype);
    Datum reserve = nothing(b, DTYPE_U8);
    return TUPLE(b, ran.items[0], ran.items[1], memory, reserve, arg(call, "weight_buf"));
}

/* Here p is the chance to stay, and the mask is bytes. */
static Datum fused_dropout(Builder *b, const Call *call)
{
    Datum dropped = ATEN(call, "native_dropout", arg(call, "self"), 1 - arg_real(call, "p"), true);
    return TUPLE(b, dropped.items[0], pointwise(call, datum_as(b, dropped.items[1], DTYPE_U8)));
}

static Datum masked_scale(Builder *b, const Call *call)
{
    (void)b;
    return call_op(call, "native_dropout_backward", call->arguments, call->count);
}

#define FILTER "(Tensor self, Tensor weight, "
#define TUNING "SymInt[] stride, SymInt[] dilation, SymInt groups, bool benchmark, bool deterministic, bool allow_tf32)"
#define FUSED "Tensor? bias, SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups)"
#define RUNNING "Tensor? running_mean, Tensor? running_var, "

const AtenRow cudnn_rows[] = {
    {"cudnn_batch_norm(Tensor input, Tensor weight, Tensor? bias, " RUNNING
     "bool training, float exponential_average_factor, float epsilon)",
     batch_norm},
    {"cudnn_batch_norm_backward(Tensor input, Tensor grad_output, Tensor weight, " RUNNING
     "Tensor? save_mean, Tensor? save_var, float epsilon, Tensor reserveSpace)",
     batch_norm_backward},
    {"cudnn_convolution" FILTER "SymInt[] padding, " TUNING, convolution},
    {"cudnn_convolution_transpose" FILTER "SymInt[] padding, SymInt[] output_padding, " TUNING, convolution},
    {"cudnn_convolution_relu" FILTER FUSED, convolution, RECTIFIED},
    {"cudnn_convolution_add_relu" FILTER "Tensor z, Scalar? alpha, " FUSED, convolution, RECTIFIED},
    {"cudnn_grid_sampler(Tensor self, Tensor grid)", grid_sample},
    {"cudnn_grid_sampler_backward(Tensor self, Tensor grid, Tensor grad_output)", grid_sample},
    {"cudnn_affine_grid_generator(Tensor theta, int N, int C, int H, int W)", affine_grid},
    {"cudnn_affine_grid_generator_backward(Tensor grad, int N, int C, int H, int W)", affine_grid},
    {"_cudnn_rnn(Tensor input, Tensor[] weight, int weight_stride0, Tensor? weight_buf, Tensor hx, Tensor? cx, "
     "int mode, SymInt hidden_size, SymInt proj_size, int num_layers, bool batch_first, float dropout, bool train, "
     "bool bidirectional, SymInt[] batch_sizes, Tensor? dropout_state)",
     recurrent},
    {"_fused_dropout(Tensor self, float p, Generator? generator=None)", fused_dropout},
    {"_masked_scale(Tensor self, Tensor mask, float scale)", masked_scale},
    {0},
};
