/* What CUDA makes of LSTMCell and GRUCell, after their two products. A workspace holds the gates for the backward op,
 * in PyTorch's order, since that op may run there. */
#include "passes/decompose/aten.h"

enum { ADMIT, FORGET, PROPOSAL, EMIT, LSTM_GATES };
enum { RESET, UPDATE, CANDIDATE, GRU_GATES, PREVIOUS = GRU_GATES, RECALLED, GRU_SAVED };

static Value arg_matrix(const Call *call, const char *name)
{
    Value x = arg_wide(call, name);
    require_rank(call->b, x, name, 2, 2);
    return x;
}

/* Cuts an argument, plus its bias if it has one, into `count` matrices like `state`. */
static void split_gates(const Call *call, const char *name, const char *bias_name, Value state, Value *gates, int count)
{
    Builder *b = call->b;
    Sym width = last_size(state);
    Shape shape = shape_with_size(b->arena, state->shape, 1, sym_multiply_int(width, count));
    Value all = arg_like(call, name, state->dtype, shape);
    if (bias_name && has_arg(call, bias_name))
        all = ir_add(b, all, arg_like(call, bias_name, state->dtype, (Shape){1, shape.sizes + 1}));
    for (int k = 0; k < count; k++)
        gates[k] = sliced(b, all, 1, sym_multiply_int(width, k), width);
}

static Datum rounded(const Call *call, Value x, const char *like)
{
    return fresh(call->b, ir_cast(call->b, x, arg_tensor(call, like)->dtype));
}

/* These two take the function's result, y. */
static Value through_sigmoid(Builder *b, Value gradient, Value y)
{
    return ir_multiply(b, gradient, ir_multiply(b, real_minus(b, 1, y), y));
}

static Value through_tanh(Builder *b, Value gradient, Value y)
{
    return ir_multiply(b, gradient, real_minus(b, 1, squared(b, y)));
}

static Datum bias_gradient(const Call *call, Value of_gates)
{
    if (!arg_bool(call, "has_bias"))
        return NONE;
    return rounded(call, summed(call->b, of_gates, only_axis(0), false), "workspace");
}

static Datum lstm_cell(Builder *b, const Call *call)
{
    Value memory = arg_matrix(call, "cx"), gates[LSTM_GATES], from_hidden[LSTM_GATES];
    split_gates(call, "input_gates", "input_bias", memory, gates, LSTM_GATES);
    split_gates(call, "hidden_gates", "hidden_bias", memory, from_hidden, LSTM_GATES);
    for (int k = 0; k < LSTM_GATES; k++) {
        Value sum = ir_add(b, gates[k], from_hidden[k]);
        gates[k] = k == PROPOSAL ? ir_unary(b, OP_TANH, sum) : sigmoid(b, sum);
    }
    memory = ir_multiply_add(b, gates[FORGET], memory, ir_multiply(b, gates[ADMIT], gates[PROPOSAL]));
    Datum results[3] = {rounded(call, ir_multiply(b, gates[EMIT], ir_unary(b, OP_TANH, memory)), "cx")};
    results[1] = rounded(call, memory, "cx");
    results[2] = rounded(call, ir_concat(b, gates, LSTM_GATES, 1), "input_gates");
    return of_list(b, results, 3);
}

static Value gradient_or_zeros(const Call *call, const char *name, Value like)
{
    Value gradient = arg_optional_like(call, name, like->dtype, like->shape);
    return gradient ? gradient : zeros_of(call->b, like->dtype, like->shape);
}

/* The public op repeats the gradients of the gates and of the bias, for the input's and the hidden state's. */
enum { ONCE, REPEATED };

static Datum lstm_cell_backward(Builder *b, const Call *call)
{
    if (!has_arg(call, "grad_hy") && !has_arg(call, "grad_cy"))
        return call->variant == ONCE ? TUPLE(b, NONE, NONE, NONE) : TUPLE(b, NONE, NONE, NONE, NONE, NONE);
    Value before = arg_matrix(call, "cx"), gates[LSTM_GATES], of[LSTM_GATES];
    split_gates(call, "workspace", NULL, before, gates, LSTM_GATES);
    Value shown = ir_unary(b, OP_TANH, arg_like(call, "cy", before->dtype, before->shape));
    Value of_hidden = gradient_or_zeros(call, "grad_hy", before);
    Value of_memory = through_tanh(b, ir_multiply(b, of_hidden, gates[EMIT]), shown);
    of_memory = ir_add(b, of_memory, gradient_or_zeros(call, "grad_cy", before));
    of[ADMIT] = through_sigmoid(b, ir_multiply(b, of_memory, gates[PROPOSAL]), gates[ADMIT]);
    of[FORGET] = through_sigmoid(b, ir_multiply(b, of_memory, before), gates[FORGET]);
    of[PROPOSAL] = through_tanh(b, ir_multiply(b, of_memory, gates[ADMIT]), gates[PROPOSAL]);
    of[EMIT] = through_sigmoid(b, ir_multiply(b, of_hidden, shown), gates[EMIT]);

    Value all = ir_concat(b, of, LSTM_GATES, 1);
    Datum of_gates = rounded(call, all, "workspace"), of_bias = bias_gradient(call, all);
    Datum of_before = rounded(call, ir_multiply(b, of_memory, gates[FORGET]), "cx");
    if (call->variant == ONCE)
        return TUPLE(b, of_gates, of_before, of_bias);
    return TUPLE(b, of_gates, of_gates, of_before, of_bias, of_bias);
}

static Datum gru_cell(Builder *b, const Call *call)
{
    Value hidden = arg_matrix(call, "hx"), saved[GRU_SAVED], from_hidden[GRU_GATES];
    split_gates(call, "input_gates", "input_bias", hidden, saved, GRU_GATES);
    split_gates(call, "hidden_gates", "hidden_bias", hidden, from_hidden, GRU_GATES);
    for (int k = RESET; k <= UPDATE; k++)
        saved[k] = sigmoid(b, ir_add(b, saved[k], from_hidden[k]));
    saved[PREVIOUS] = hidden;
    saved[RECALLED] = from_hidden[CANDIDATE];
    saved[CANDIDATE] = ir_unary(b, OP_TANH, ir_multiply_add(b, saved[RESET], saved[RECALLED], saved[CANDIDATE]));
    hidden = ir_multiply_add(b, ir_subtract(b, hidden, saved[CANDIDATE]), saved[UPDATE], saved[CANDIDATE]);
    Datum result = rounded(call, hidden, "hx");
    return TUPLE(b, result, rounded(call, ir_concat(b, saved, GRU_SAVED, 1), "hx"));
}

static Datum gru_cell_backward(Builder *b, const Call *call)
{
    Value gradient = arg_matrix(call, "grad_hy"), saved[GRU_SAVED], of[GRU_GATES];
    split_gates(call, "workspace", NULL, gradient, saved, GRU_SAVED);
    of[CANDIDATE] = through_tanh(b, ir_multiply(b, gradient, real_minus(b, 1, saved[UPDATE])), saved[CANDIDATE]);
    of[RESET] = through_sigmoid(b, ir_multiply(b, of[CANDIDATE], saved[RECALLED]), saved[RESET]);
    Value change = ir_subtract(b, saved[PREVIOUS], saved[CANDIDATE]);
    of[UPDATE] = through_sigmoid(b, ir_multiply(b, gradient, change), saved[UPDATE]);
    Value sides[2] = {ir_concat(b, of, GRU_GATES, 1)};
    of[CANDIDATE] = ir_multiply(b, of[CANDIDATE], saved[RESET]);
    sides[1] = ir_concat(b, of, GRU_GATES, 1);

    Datum results[5];
    results[2] = rounded(call, ir_multiply(b, gradient, saved[UPDATE]), "workspace");
    for (int k = 0; k < 2; k++) {
        results[k] = rounded(call, sides[k], "workspace");
        results[3 + k] = bias_gradient(call, sides[k]);
    }
    return of_list(b, results, 5);
}

#define GATES "(Tensor input_gates, Tensor hidden_gates, "
#define BIASES ", Tensor? input_bias=None, Tensor? hidden_bias=None)"
#define LSTM_BACKWARD "(Tensor? grad_hy, Tensor? grad_cy, Tensor cx, Tensor cy, Tensor workspace, bool has_bias)"

const AtenRow fused_cell_rows[] = {
    {"_thnn_fused_lstm_cell" GATES "Tensor cx" BIASES, lstm_cell},
    {"_thnn_fused_lstm_cell_backward_impl" LSTM_BACKWARD, lstm_cell_backward, ONCE},
    {"_thnn_fused_lstm_cell_backward" LSTM_BACKWARD, lstm_cell_backward, REPEATED},
    {"_thnn_fused_gru_cell" GATES "Tensor hx" BIASES, gru_cell},
    {"_thnn_fused_gru_cell_backward(Tensor grad_hy, Tensor workspace, bool has_bias)", gru_cell_backward},
    {0},
};
