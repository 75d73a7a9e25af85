/* The text form of a graph. */
#include <inttypes.h>
#include <stdlib.h>

#include "ir/graph/graph.h"

typedef struct {
    Text *text;
    const Graph *graph;
    int *numbers; /* by id: one more than the number printed */
    int count;
    NodeRemark remark;
    const void *context;
} Printer;

static void print_value(Printer *printer, Value value)
{
    const Graph *graph = printer->graph;
    if (value->op == OP_INPUT) {
        text_format(printer->text, "%%%s", graph->inputs.items[value->position].name);
    } else if (value->op == OP_WEIGHT) {
        text_format(printer->text, "@%s", graph->weights.items[value->position].source->name);
    } else {
        if (!printer->numbers[value->id])
            printer->numbers[value->id] = ++printer->count;
        text_format(printer->text, "%%%d", printer->numbers[value->id] - 1);
    }
}

static void print_values(Printer *printer, ValueList values)
{
    for (int k = 0; k < values.count; k++) {
        text_append(printer->text, k ? ", " : " ");
        print_value(printer, values.items[k]);
    }
}

static const char *type_of(const Printer *printer, Value value)
{
    return type_string(printer->graph->arena, value->dtype, value->shape);
}

/* A float gets no more digits than tell it from its neighbours, beyond the first six. */
static void print_scalar(Text *text, Scalar value, DType dtype)
{
    if (dtype == DTYPE_BOOL) {
        text_append(text, value.integer ? "true" : "false");
    } else if (dtype == DTYPE_U64) {
        text_format(text, "%" PRIu64, (uint64_t)value.integer);
    } else if (!dtype_is_float(dtype)) {
        text_format(text, "%" PRId64, value.integer);
    } else {
        const char *digits = NULL;
        for (int precision = 6; precision <= 17; precision++) {
            digits = arena_format(text->arena, "%.*g", precision, value.real);
            if (scalar_cast((Scalar){.real = strtod(digits, NULL)}, DTYPE_F64, dtype).real == value.real)
                break;
        }
        text_append(text, digits);
    }
}

static void print_quoted(Text *text, const char *string)
{
    text_append(text, " \"");
    for (; *string; string++) {
        if (*string == '\n')
            text_append(text, "\\n");
        else
            text_format(text, "%s%c", *string == '"' || *string == '\\' ? "\\" : "", *string);
    }
    text_append(text, "\"");
}

static void print_attributes(Printer *printer, Value node)
{
    Text *text = printer->text;
    const IndexMap *map = node_map(node);
    if (map) {
        Shape coordinates = {node->operands.items[0]->shape.rank, map->coordinates};
        text_format(text, " at %s", shape_string(printer->graph->arena, coordinates));
    }
    switch (node->op) {
    case OP_CONSTANT:
        text_append(text, " ");
        print_scalar(text, node->constant, node->dtype);
        break;
    case OP_INDEX: text_format(text, " %s", sym_string(node->expression)); break;
    case OP_READ: text_format(text, " into %s", sym_string(node->expression)); break;
    case OP_APPLY: text_format(text, " %s", node->applied->name); break;
    case OP_CALL: text_format(text, " %s", call_name(text->arena, node->call)); break;
    case OP_RESULT: text_format(text, " #%d", node->position); break;
    case OP_PAD: text_format(text, " where %s", sym_string(node->map.valid)); break;
    case OP_REDUCE:
        text_format(text, " with %s over %d", op_table[node->reduction.combine].text, node->reduction.rank);
        break;
    case OP_SCAN: text_format(text, " with %s", op_table[node->reduction.combine].text); break;
    case OP_MATMUL:
        text_format(text, " batch %d k %d%s%s%s", node->matmul.batch_rank, node->matmul.k_rank,
                    node->matmul.chained ? " chained" : "", node->matmul.computes[0] ? " computes a" : "",
                    node->matmul.computes[1] ? " computes b" : "");
        text_append(text, node->matmul.recomputed ? " recomputed" : "");
        text_append(text, node->matmul.rounds_a ? " rounds a" : "");
        text_append(text, node->matmul.keeps_f32 ? " keeps f32" : "");
        text_append(text, node->matmul.a_is_i8 ? " a is i8" : "");
        if (node->matmul.block_rank)
            text_format(text, " block %d", node->matmul.block_rank);
        if (node->matmul.depth)
            text_format(text, " depth %d", node->matmul.depth);
        break;
    case OP_SCATTER:
        if (node->scatter.combine != OP_NONE)
            text_format(text, " with %s", op_table[node->scatter.combine].text);
        text_append(text, node->scatter.distinct ? " distinct" : "");
        break;
    case OP_ASSERT:
        text_format(text, " %s", sym_string(node->check.condition));
        print_quoted(text, node->check.message);
        break;
    case OP_CHECK: print_quoted(text, node->check.message); break;
    case OP_PRINT:
        for (int k = 0; k <= node->operands.count; k++)
            print_quoted(text, node->pieces[k]);
        break;
    default: break;
    }
}

static void print_nodes(Printer *printer, const Block *block, int indent);

static void print_block(Printer *printer, const char *label, const Block *block, int indent)
{
    text_format(printer->text, "%s {\n", label);
    print_nodes(printer, block, indent + 2);
    if (block->yields.count) {
        text_format(printer->text, "%*syield", indent + 2, "");
        print_values(printer, block->yields);
        text_append(printer->text, "\n");
    }
    text_format(printer->text, "%*s}", indent, "");
}

static void print_loop(Printer *printer, Value node, int indent)
{
    Text *text = printer->text;
    text_append(text, node->loop.carried.count ? " as" : "");
    print_values(printer, node->loop.carried);
    if (node->loop.counter)
        text_format(text, " for %s", sym_string(node->loop.counter));
    if (node->loop.trips)
        text_format(text, " below %s", sym_string(node->loop.trips));
    if (node->loop.test)
        print_block(printer, " test", node->loop.test, indent);
    if (node->loop.condition)
        text_format(text, " while %s", sym_string(node->loop.condition));
    print_block(printer, "", node->loop.body, indent);
}

static void print_nodes(Printer *printer, const Block *block, int indent)
{
    Text *text = printer->text;
    FOR_EACH (item, block->nodes) {
        Value node = *item;
        if (node->op == OP_INPUT || node->op == OP_WEIGHT)
            continue;
        text_format(text, "%*s", indent, "");
        if (!(op_table[node->op].properties & EFFECT) || node->op == OP_CALL) { /* its results name it */
            print_value(printer, node);
            text_append(text, " = ");
        }
        text_append(text, op_table[node->op].text);
        print_values(printer, node->operands);
        print_attributes(printer, node);
        if (node->op == OP_IF) {
            text_format(text, " %s", sym_string(node->branch.condition));
            print_block(printer, "", node->branch.when_true, indent);
            print_block(printer, " else", node->branch.when_false, indent);
        } else if (node->op == OP_LOOP) {
            print_loop(printer, node, indent);
        } else if (value_class(node) != CLASS_CONTROL) {
            text_format(text, " : %s", type_of(printer, node));
        }
        for (int d = 0; node->order && d < node->shape.rank; d++)
            text_format(text, "%s%d%s", d ? ", " : " dim_order[", node->order[d], d + 1 < node->shape.rank ? "" : "]");
        if (printer->remark)
            printer->remark(text, node, printer->context);
        text_append(text, "\n");
    }
}

static void print_update(Printer *printer, Value target, Value update)
{
    if (!update)
        return;
    text_append(printer->text, "  update");
    print_values(printer, (ValueList){(Value[]){target, update}, 2});
    text_append(printer->text, "\n");
}

void graph_print(Text *text, const Graph *graph, NodeRemark remark, const void *context)
{
    Printer printer = {text, graph, NEW_ARRAY(graph->arena, int, graph->node_count), .remark = remark,
                       .context = context};
    text_append(text, "graph(");
    FOR_EACH (input, graph->inputs) {
        text_format(text, "%s%%%s: %s", input == graph->inputs.items ? "" : ", ", input->name,
                    type_of(&printer, input->value));
        if (input->scalar)
            text_format(text, " = %s", sym_string(input->scalar));
    }
    text_append(text, ") {\n");
    FOR_EACH (symbol, graph->symbols)
        if ((*symbol)->symbol->definition)
            text_format(text, "  symbol %s = %s\n", sym_string(*symbol), sym_string((*symbol)->symbol->definition));
    FOR_EACH (guard, graph->guards)
        text_format(text, "  guard %s\n", sym_string(guard->condition));
    FOR_EACH (weight, graph->weights)
        text_format(text, "  weight @%s : %s\n", weight->source->name, type_of(&printer, weight->value));
    print_nodes(&printer, graph->body, 2);
    FOR_EACH (input, graph->inputs)
        print_update(&printer, input->value, input->update);
    FOR_EACH (weight, graph->weights)
        print_update(&printer, weight->value, weight->update);
    text_append(text, "  return");
    FOR_EACH (output, graph->outputs) {
        text_append(text, output == graph->outputs.items ? " " : ", ");
        print_value(&printer, output->value);
    }
    text_append(text, "\n}\n");
}
