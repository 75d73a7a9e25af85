/* Recurrent cells, and the stacks of layers that run them along a sequence. A row's variant is its Cell. */
#include "passes/decompose/algorithms/packing.h"
#include "passes/decompose/control/region.h"

typedef enum { CELL_TANH, CELL_RELU, CELL_GRU, CELL_LSTM } Cell;

enum { NODES_PER_STEP = 32 }; /* for the unroll cap: about what a step would be as FX nodes */

/* One direction of one layer. The biases and the projection may be NULL. */
typedef struct {
    Builder *b;
    Cell cell;
    Value input_weight, hidden_weight, input_bias, hidden_bias, projection;
    Value from_input; /* [time, batch, gates] */
    Value running;    /* [time, batch, 1]: whether each sequence is still going; NULL when all are as long */
    bool reversed;
} Layer;

static int gate_count(Cell cell)
{
    return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1;
}

static int state_count(Cell cell)
{
    return cell == CELL_LSTM ? 2 : 1;
}

/* x weight^T + bias, left widened. */
static Value project(Builder *b, Value x, Value weight, Value bias)
{
    require_same_type(b, x, weight);
    require_rank(b, weight, "weight", 2, 2);
    require_equal(b, last_size(x), weight->shape.sizes[1], "the widths of a layer and its weight");
    Value y = ir_matmul(b, x, weight, 0, 1);
    return bias ? ir_add(b, y, ir_broadcast(b, ir_cast(b, bias, y->dtype), y->shape)) : y;
}

static Value gate(const Layer *layer, Value gates, int which)
{
    Sym width = sym_divide_int(gates->shape.sizes[1], gate_count(layer->cell));
    return sliced(layer->b, gates, 1, sym_multiply_int(width, which), width);
}

static Value summed_gate(const Layer *layer, Value from_input, Value from_hidden, int which)
{
    Value input_part = gate(layer, from_input, which);
    return ir_add(layer->b, input_part, gate(layer, from_hidden, which));
}

/* Advances `state`: the hidden state, and for an LSTM then the cell state. Each is [batch, width]. */
static void step(const Layer *layer, Value from_input, Value state[2])
{
    Builder *b = layer->b;
    DType dtype = state[0]->dtype;
    Value from_hidden = project(b, state[0], layer->hidden_weight, layer->hidden_bias);
    Value memory = ir_widen(b, state[state_count(layer->cell) - 1]);
    require_equal(b, from_input->shape.sizes[0], state[0]->shape.sizes[0], "the batches of the input and the state");
    require_equal(b, from_input->shape.sizes[0], memory->shape.sizes[0], "the batches of the input and the state");
    Sym rows = sym_multiply_int(memory->shape.sizes[1], gate_count(layer->cell));
    require_equal(b, from_input->shape.sizes[1], rows, "the rows of the input weight and the width of the gates");
    require_equal(b, from_hidden->shape.sizes[1], rows, "the rows of the hidden weight and the width of the gates");

    Value first = summed_gate(layer, from_input, from_hidden, 0), hidden;
    if (layer->cell == CELL_LSTM) {
        Value admit = sigmoid(b, first), keep = sigmoid(b, summed_gate(layer, from_input, from_hidden, 1));
        Value candidate = ir_unary(b, OP_TANH, summed_gate(layer, from_input, from_hidden, 2));
        Value emit = sigmoid(b, summed_gate(layer, from_input, from_hidden, 3));
        memory = ir_multiply_add(b, keep, memory, ir_multiply(b, admit, candidate));
        state[1] = ir_cast(b, memory, state[1]->dtype);
        hidden = ir_multiply(b, emit, ir_unary(b, OP_TANH, memory));
    } else if (layer->cell == CELL_GRU) {
        Value reset = sigmoid(b, first), keep = sigmoid(b, summed_gate(layer, from_input, from_hidden, 1));
        Value recalled = gate(layer, from_hidden, 2);
        Value candidate = ir_unary(b, OP_TANH, ir_multiply_add(b, reset, recalled, gate(layer, from_input, 2)));
        hidden = ir_multiply_add(b, ir_subtract(b, memory, candidate), keep, candidate);
    } else {
        hidden = layer->cell == CELL_TANH ? ir_unary(b, OP_TANH, first) : binary_real(b, OP_MAXIMUM, first, 0);
    }
    hidden = ir_cast(b, hidden, dtype);
    state[0] = layer->projection ? ir_cast(b, project(b, hidden, layer->projection, NULL), dtype) : hidden;
}

static void read_state(Builder *b, const Call *call, int rank, Value state[2])
{
    Datum given = arg(call, "hx");
    if (call->variant == CELL_LSTM && given.count != 2)
        fail(b, "'hx' must hold the hidden state and the cell state");
    for (int k = 0; k < state_count((Cell)call->variant); k++) {
        state[k] = datum_value(b, call->variant == CELL_LSTM ? given.items[k] : given);
        require_rank(b, state[k], "hx", rank, rank);
    }
}

static Datum one_step(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input"), state[2];
    require_rank(b, x, "input", 2, 2);
    read_state(b, call, 2, state);
    Layer layer = {b, (Cell)call->variant, arg_value(call, "w_ih"), arg_value(call, "w_hh")};
    layer.input_bias = has_arg(call, "b_ih") ? arg_value(call, "b_ih") : NULL;
    layer.hidden_bias = has_arg(call, "b_hh") ? arg_value(call, "b_hh") : NULL;
    step(&layer, project(b, x, layer.input_weight, layer.input_bias), state);
    return layer.cell == CELL_LSTM ? TUPLE(b, state[0], state[1]) : fresh(b, state[0]);
}

static Datum loop_step(const Loop *loop, Sym counter, const Datum *carried)
{
    const Layer *layer = loop->context;
    Builder *b = layer->b;
    Value state[2] = {datum_value(b, carried[0]), datum_value(b, carried[loop->carried_count - 1])};
    Sym time = layer->reversed ? counter_from_end(loop, counter) : counter;
    step(layer, selected(b, layer->from_input, 0, time), state);
    for (int k = 0; layer->running && k < loop->carried_count; k++)
        state[k] = ir_select(b, selected(b, layer->running, 0, time), state[k], datum_value(b, carried[k]));
    return layer->cell == CELL_LSTM ? TUPLE(b, state[0], state[1], state[0]) : TUPLE(b, state[0], state[0]);
}

/* Gives the hidden state at each time, and leaves the last states in `state`. */
static Value run_layer(Layer layer, Value x, Value state[2])
{
    Builder *b = layer.b;
    /* The input's share of the gates does not depend on the state, so it is one large product before the loop. */
    layer.from_input = project(b, x, layer.input_weight, layer.input_bias);
    int count = state_count(layer.cell);
    Datum initial[] = {fresh(b, state[0]), fresh(b, state[count - 1])};
    Sym length = x->shape.sizes[0];
    Loop loop = {length, .initial = initial, .carried_count = count, .body = loop_step, .context = &layer};
    loop.nodes = NODES_PER_STEP;
    Datum results = run_loop(b, &loop);
    for (int k = 0; k < count; k++)
        state[k] = datum_value(b, results.items[k]);
    Value y = datum_value(b, results.items[count]);
    return layer.reversed ? rows_reversed(b, y) : y;
}

static Layer read_layer(Builder *b, const Call *call, int position, int layers)
{
    Datum all = arg(call, "params");
    int plain = arg_bool(call, "has_biases") ? 4 : 2, each = all.count / layers;
    if (each * layers != all.count || (each != plain && (call->variant != CELL_LSTM || each != plain + 1)))
        fail(b, "'params' has %d tensors, which is not %d for each of %d layers and directions", all.count, plain,
             layers);
    Value own[5] = {0};
    for (int k = 0; k < each; k++)
        own[k < plain ? k : 4] = datum_value(b, all.items[position * each + k]);
    return (Layer){b, (Cell)call->variant, own[0], own[1], own[2], own[3], own[4]};
}

/* Runs every layer over x, which is [time, batch, features]. Returns the output, and gives the last states. */
static Value run_layers(Builder *b, const Call *call, Value x, Value running, Datum *last_states)
{
    Value initial[2], *finals[2];
    ir_require(b, sym_less(ir_size(b, 0), x->shape.sizes[0]), "the sequence must not be empty");
    read_state(b, call, 3, initial);
    int directions = 1 + arg_bool(call, "bidirectional"), states = state_count((Cell)call->variant);
    int64_t depth = arg_int(call, "num_layers");
    if (depth < 1 || depth > arg(call, "params").count)
        fail(b, "num_layers must be positive, and 'params' must have weights for each layer");
    int layers = (int)depth * directions;
    for (int k = 0; k < states; k++) {
        require_equal(b, initial[k]->shape.sizes[0], ir_size(b, layers), "the numbers of states and of layers");
        finals[k] = NEW_ARRAY(b->arena, Value, layers);
    }

    Value outputs[2];
    for (int position = 0; position < layers; position++) {
        Layer layer = read_layer(b, call, position, layers);
        layer.reversed = position % directions;
        layer.running = running;
        if (position && !layer.reversed)
            x = ATEN_VALUE(call, "dropout", x, arg(call, "dropout"), arg(call, "train"));
        Value state[2];
        for (int k = 0; k < states; k++)
            state[k] = selected(b, initial[k], 0, ir_size(b, position));
        outputs[layer.reversed] = run_layer(layer, x, state);
        for (int k = 0; k < states; k++)
            finals[k][position] = unsqueezed(b, state[k], 0);
        if (layer.reversed == directions - 1)
            x = ir_concat(b, outputs, directions, 2);
    }
    for (int k = 0; k < states; k++)
        last_states[k] = fresh(b, ir_concat(b, finals[k], layers, 0));
    return x;
}

static Datum sequence(Builder *b, const Call *call)
{
    Value x = arg_float(call, "input");
    require_rank(b, x, "input", 3, 3);
    Datum results[3];
    x = run_layers(b, call, swap_time_and_batch(b, call, x), NULL, results + 1);
    results[0] = arg_bool(call, "batch_first") ? ATEN(call, "transpose", x, 0, 1) : fresh(b, x);
    return of_list(b, results, 1 + state_count((Cell)call->variant));
}

static Datum packed_sequence(Builder *b, const Call *call)
{
    Value data = arg_float(call, "data"), state[2];
    require_rank(b, data, "data", 2, 2);
    read_state(b, call, 3, state);
    Packing packing = find_packing(b, arg_value(call, "batch_sizes"), state[0]->shape.sizes[1], data->shape.sizes[0]);
    Value x = unpack_sequences(b, &packing, data, ir_real(b, data->dtype, 0));
    Datum results[3];
    results[0] = fresh(
        b, pack_sequences(b, &packing, run_layers(b, call, x, with_trailing(b, packing.running, 1), results + 1)));
    return of_list(b, results, 1 + state_count((Cell)call->variant));
}

#define CELL " hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)"
#define LAYERS " hx, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"
#define SEQUENCE LAYERS ", bool batch_first)"
#define PACKED "(Tensor data, Tensor batch_sizes, Tensor"

const AtenRow recurrent_rows[] = {
    {"rnn_tanh_cell(Tensor input, Tensor" CELL, one_step, CELL_TANH},
    {"rnn_relu_cell(Tensor input, Tensor" CELL, one_step, CELL_RELU},
    {"gru_cell(Tensor input, Tensor" CELL, one_step, CELL_GRU},
    {"lstm_cell(Tensor input, Tensor[]" CELL, one_step, CELL_LSTM},
    {"rnn_tanh.input(Tensor input, Tensor" SEQUENCE, sequence, CELL_TANH},
    {"rnn_relu.input(Tensor input, Tensor" SEQUENCE, sequence, CELL_RELU},
    {"gru.input(Tensor input, Tensor" SEQUENCE, sequence, CELL_GRU},
    {"lstm.input(Tensor input, Tensor[]" SEQUENCE, sequence, CELL_LSTM},
    {"rnn_tanh.data" PACKED LAYERS ")", packed_sequence, CELL_TANH},
    {"rnn_relu.data" PACKED LAYERS ")", packed_sequence, CELL_RELU},
    {"gru.data" PACKED LAYERS ")", packed_sequence, CELL_GRU},
    {"lstm.data" PACKED "[]" LAYERS ")", packed_sequence, CELL_LSTM},
    {0},
};
