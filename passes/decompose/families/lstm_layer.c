/* One direction of one LSTM layer and its gradients: the form in which an LSTM is traced on the CPU. */
#include "passes/decompose/control/region.h"

enum { LSTM_MODE = 2 };
enum { ADMIT, KEEP, CANDIDATE, EMIT, GATE_COUNT };

/* A sequence in the order in which the layer runs along it; and back. */
static Value in_running_order(const Call *call, Value x)
{
    require_rank(call->b, x, "input", 3, 3);
    return arg_bool(call, "reverse") ? rows_reversed(call->b, x) : x;
}

static void require_plain_lstm(Builder *b, const Call *call)
{
    if (arg_int(call, "mode") != LSTM_MODE || arg(call, "batch_sizes").count)
        fail(b, "only an LSTM (mode 2) over sequences of one length is supported");
}

/* The workspace is empty, since the gradient recomputes what it needs. */
static Datum lstm_layer(Builder *b, const Call *call)
{
    require_plain_lstm(b, call);
    Value x = in_running_order(call, arg_value(call, "input"));
    Value hidden = unsqueezed(b, arg_value(call, "hx_"), 0), cell = unsqueezed(b, arg_value(call, "cx_"), 0);
    bool biased = arg_bool(call, "has_biases");
    Datum weights = of_list(b, call->arguments + 1, biased ? 4 : 2);
    Datum results = ATEN(call, "lstm.input", x, TUPLE(b, hidden, cell), weights, biased, 1, 0.0, false, false, false);
    Value y = in_running_order(call, datum_value(b, results.items[0]));
    hidden = selected(b, datum_value(b, results.items[1]), 0, ir_size(b, 0));
    cell = selected(b, datum_value(b, results.items[2]), 0, ir_size(b, 0));
    return TUPLE(b, y, hidden, cell, zeros_of(b, DTYPE_U8, ir_shape(b, (Sym[]){ir_size(b, 0)}, 1)));
}

/* What the forward pass computed. All but the weight are [time, batch, width]. */
typedef struct {
    Builder *b;
    Value hidden_weight, gates[GATE_COUNT], cells, earlier_cells, of_output;
} History;

/* For each time, the state before it. */
static Value delayed(Builder *b, Value initial, Value states)
{
    Value all = ir_concat(b, (Value[]){unsqueezed(b, initial, 0), states}, 2, 0);
    return sliced(b, all, 0, ir_size(b, 0), states->shape.sizes[0]);
}

static Datum next_cell(const Loop *loop, Sym time, const Datum *carried)
{
    const History *history = loop->context;
    Builder *b = history->b;
    Value admitted = selected(b, history->gates[ADMIT], 0, time);
    admitted = ir_multiply(b, admitted, selected(b, history->gates[CANDIDATE], 0, time));
    Value keep = selected(b, history->gates[KEEP], 0, time);
    Value cell = ir_multiply_add(b, keep, datum_value(b, carried[0]), admitted);
    return TUPLE(b, cell, cell);
}

/* The hidden states are known, so the gates of all times are two large products. */
static History recompute(Builder *b, const Call *call, Value x, Value earlier_hidden)
{
    History history = {b};
    DType wide = dtype_widened(x->dtype);
    Sym width = earlier_hidden->shape.sizes[2], rows = sym_multiply_int(width, GATE_COUNT);
    Value input_weight = arg_like(call, "weight1", x->dtype, ir_shape(b, (Sym[]){rows, x->shape.sizes[2]}, 2));
    history.hidden_weight = arg_like(call, "weight2", x->dtype, ir_shape(b, (Sym[]){rows, width}, 2));
    Value sums = ir_matmul(b, x, input_weight, 0, 1);
    sums = ir_add(b, sums, ir_matmul(b, earlier_hidden, history.hidden_weight, 0, 1));
    for (int k = 0; k < 2 && arg_bool(call, "has_biases"); k++)
        sums = ir_add(b, sums, arg_like(call, k ? "weight4" : "weight3", wide, ir_shape(b, &rows, 1)));
    for (int k = 0; k < GATE_COUNT; k++) {
        Value sum = sliced(b, sums, 2, sym_multiply_int(width, k), width);
        history.gates[k] = k == CANDIDATE ? ir_unary(b, OP_TANH, sum) : sigmoid(b, sum);
    }
    Value first = arg_like(call, "cx_tmp", wide, (Shape){2, earlier_hidden->shape.sizes + 1});
    Datum initial = fresh(b, first);
    Loop loop = {x->shape.sizes[0], .initial = &initial, .carried_count = 1, .body = next_cell, .context = &history};
    history.cells = datum_value(b, run_loop(b, &loop).items[1]);
    history.earlier_cells = delayed(b, first, history.cells);
    return history;
}

/* The gradient before an activation, from that after it and the activation's result. */
static Value through_activation(Builder *b, Value gradient, Value result, bool is_tanh)
{
    Value square = squared(b, result);
    return ir_multiply(b, gradient, ir_subtract(b, is_tanh ? ir_real(b, result->dtype, 1) : result, square));
}

/* Carries the gradients of the hidden and the cell state back one step, and stacks that of the gates' sums. */
static Datum step_back(const Loop *loop, Sym counter, const Datum *carried)
{
    const History *history = loop->context;
    Builder *b = history->b;
    Sym time = counter_from_end(loop, counter);
    Value gates[GATE_COUNT], of_gates[GATE_COUNT];
    for (int k = 0; k < GATE_COUNT; k++)
        gates[k] = selected(b, history->gates[k], 0, time);
    Value shown = ir_unary(b, OP_TANH, selected(b, history->cells, 0, time)), of_hidden = datum_value(b, carried[0]);
    of_hidden = ir_add(b, of_hidden, selected(b, history->of_output, 0, time));
    Value of_cell = through_activation(b, ir_multiply(b, of_hidden, gates[EMIT]), shown, true);
    of_cell = ir_add(b, of_cell, datum_value(b, carried[1]));

    Value partners[GATE_COUNT] = {gates[CANDIDATE], selected(b, history->earlier_cells, 0, time), gates[ADMIT], shown};
    for (int k = 0; k < GATE_COUNT; k++) {
        Value of_gate = ir_multiply(b, k == EMIT ? of_hidden : of_cell, partners[k]);
        of_gates[k] = through_activation(b, of_gate, gates[k], k == CANDIDATE);
    }
    Value of_sums = ir_cast(b, ir_concat(b, of_gates, GATE_COUNT, 1), history->hidden_weight->dtype);
    of_hidden = ir_matmul(b, of_sums, transposed(b, history->hidden_weight), 0, 1);
    return TUPLE(b, of_hidden, ir_multiply(b, of_cell, gates[KEEP]), of_sums);
}

static Value gradient_or_zeros(const Call *call, const char *name, DType dtype, Shape shape)
{
    return has_arg(call, name) ? arg_like(call, name, dtype, shape) : zeros_of(call->b, dtype, shape);
}

/* Sums over time and batch. */
static Value weight_gradient(Builder *b, Value of_sums, Value operand)
{
    Value rows = ir_permute(b, of_sums, (int[]){2, 0, 1});
    return ir_matmul(b, rows, ir_permute(b, operand, (int[]){2, 0, 1}), 0, 2);
}

static Datum lstm_layer_backward(Builder *b, const Call *call)
{
    require_plain_lstm(b, call);
    Value x = in_running_order(call, arg_float(call, "input"));
    DType wide = dtype_widened(x->dtype);
    Shape shape = shape_with_size(b->arena, x->shape, 2, arg_sym(call, "hidden_size")), state = {2, shape.sizes + 1};
    Value y = in_running_order(call, arg_like(call, "output", x->dtype, shape));
    Value earlier_hidden = delayed(b, arg_like(call, "hx_", x->dtype, state), y);
    History history = recompute(b, call, x, earlier_hidden);
    history.of_output = in_running_order(call, gradient_or_zeros(call, "grad_output", wide, shape));

    Datum last[2] = {fresh(b, gradient_or_zeros(call, "grad_hy", wide, state))};
    last[1] = fresh(b, gradient_or_zeros(call, "grad_cy", wide, state));
    Loop loop = {shape.sizes[0], .initial = last, .carried_count = 2, .body = step_back, .context = &history};
    Datum carried = run_loop(b, &loop);
    Value of_sums = rows_reversed(b, datum_value(b, carried.items[2])), gradients[7];
    gradients[0] = in_running_order(call, ir_matmul(b, of_sums, transposed(b, arg_value(call, "weight1")), 0, 1));
    gradients[1] = weight_gradient(b, of_sums, x);
    gradients[2] = weight_gradient(b, of_sums, earlier_hidden);
    gradients[3] = gradients[4] = summed(b, ir_widen(b, of_sums), axes_from(0, 2), false);
    gradients[5] = datum_value(b, carried.items[0]);
    gradients[6] = datum_value(b, carried.items[1]);
    Datum results[COUNT_OF(gradients)];
    for (int k = 0; k < COUNT_OF(gradients); k++)
        results[k] = fresh(b, gradients[k]);
    return of_list(b, results, COUNT_OF(results));
}

const AtenRow lstm_layer_rows[] = {
    {"mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, Tensor hx_, "
     "Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int num_layers, bool has_biases, "
     "bool bidirectional, bool batch_first, bool train)",
     lstm_layer},
    {"mkldnn_rnn_layer_backward(Tensor input, Tensor weight1, Tensor weight2, Tensor weight3, Tensor weight4, "
     "Tensor hx_, Tensor cx_tmp, Tensor output, Tensor hy_, Tensor cy_, Tensor? grad_output, Tensor? grad_hy, "
     "Tensor? grad_cy, bool reverse, int mode, int hidden_size, int num_layers, bool has_biases, bool train, "
     "bool bidirectional, int[] batch_sizes, bool batch_first, Tensor workspace)",
     lstm_layer_backward},
    {0},
};
