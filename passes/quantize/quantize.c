/* Replaces large matrices and embedding tables by codes and scales, which their readers dequantize. */
#include "ir/builder/quantized.h"
#include "passes/pass.h"
#include "passes/quantize/quantizer.h"
#include "passes/quantize/uses.h"

typedef struct {
    const Graph *original;
    const Quantized **copies; /* by the weight's position; NULL for one that stays */
    Value *tensors;           /* by the original's id, for the weights and what is moved from them */
    const MatrixUse **uses; /* by the original's id, for a node that takes one of those in place of the float tensor */
} Rewriter;

/* It has the weight's rows, and K last. */
static SourceWeight *derived_weight(Builder *b, const SourceWeight *weight, int k_axis, const char *suffix, DType dtype,
                                    int64_t columns, const void *data)
{
    Arena *arena = sym_table_arena(b->table);
    int rank = weight->shape.rank;
    Sym *sizes = COPY_ARRAY(arena, Sym, weight->shape.sizes, rank);
    sizes[k_axis] = sizes[rank - 1];
    sizes[rank - 1] = ir_size(b, columns);
    int64_t *strides = NEW_ARRAY(arena, int64_t, rank);
    for (int d = rank - 1; d >= 0; d--)
        strides[d] = d == rank - 1 ? 1 : strides[d + 1] * sizes[d + 1]->value;
    const char *name = arena_format(arena, "%s.%s", weight->name, suffix);
    const char *key = arena_format(arena, "%s.%s", weight->key, suffix);
    SourceWeight derived = {name, key, dtype, {rank, sizes}, strides, data, weight->location};
    return COPY_ARRAY(arena, SourceWeight, &derived, 1);
}

static Value dequantized(Builder *b, const SourceWeight *weight, const Quantized *copy)
{
    int last = weight->shape.rank - 1, k_axis = copy->request.k_axis, bits = copy->request.bits;
    int64_t blocks = (weight->shape.sizes[k_axis]->value + QUANTIZATION_BLOCK - 1) / QUANTIZATION_BLOCK;
    SourceWeight *stored = derived_weight(b, weight, k_axis, "codes", bits == 4 ? DTYPE_U8 : DTYPE_I8,
                                          blocks * QUANTIZATION_BLOCK * bits / 8, copy->blocks.codes);
    Quantization quantization = {weight, bits, QUANTIZATION_BLOCK, copy->blocks.scale_type, copy->blocks.error};
    stored->quantization = COPY_ARRAY(sym_table_arena(b->table), Quantization, &quantization, 1);
    Value codes = ir_weight(b, stored);
    Value scales =
        ir_weight(b, derived_weight(b, weight, k_axis, "scales", copy->blocks.scale_type, blocks, copy->blocks.scales));

    Sym at[MAXIMUM_RANK];
    shape_indices(weight->shape, at);
    Sym k = at[k_axis];
    at[k_axis] = at[last];
    at[last] = k;
    codes = ir_view(b, bits == 4 ? ir_unpack_nibbles(b, codes) : codes, weight->shape, at);
    at[last] = sym_divide_int(k, QUANTIZATION_BLOCK);
    Value zero = bits == 4 ? ir_integer(b, DTYPE_U8, NIBBLE_ZERO) : NULL;
    return ir_cast(b, ir_dequantize(b, codes, zero, ir_view(b, scales, weight->shape, at)), weight->dtype);
}

static Value tensor_of(Builder *b, Rewriter *rewriter, Value x)
{
    Value *tensor = &rewriter->tensors[x->id];
    if (x->op == OP_WEIGHT && !*tensor && rewriter->copies[x->position]) {
        Block *block = b->block;
        b->block = b->graph->body; /* where every later reader sees it */
        *tensor = dequantized(b, rewriter->original->weights.items[x->position].source, rewriter->copies[x->position]);
        b->block = block;
    }
    return *tensor;
}

/* Copies and casts are left out, since they would store the floats. */
static Value moved(Builder *b, Value node, const Value *operands, Value tensor)
{
    if (!tensor || !node_map(node))
        return tensor;
    Value *others = COPY_ARRAY(b->arena, Value, operands, node->operands.count);
    others[0] = tensor;
    return ir_rebuild(b, node, others);
}

static Value quantize_node(Builder *b, Value node, const Value *operands, void *context)
{
    Rewriter *rewriter = context;
    if (only_moves(node))
        rewriter->tensors[node->id] = moved(b, node, operands, tensor_of(b, rewriter, node->operands.items[0]));
    const MatrixUse *use = rewriter->uses[node->id];
    if (!use)
        return NULL;
    if (node->op != OP_MATMUL)
        return ir_cast(b, rewriter->tensors[node->id], node->dtype);
    MatmulForm form = node->matmul;
    form.rounds_a = use->k_axis == rewriter->copies[use->weight->position]->request.k_axis; /* else across the blocks */
    Value matrix = ir_cast(b, tensor_of(b, rewriter, node->operands.items[1]), operands[1]->dtype);
    return ir_matmul_as(b, operands[0], matrix, form, node->dtype);
}

bool pass_quantize(Unit *unit)
{
    const Graph *graph = unit->graph;
    if (!unit->options->quantizer)
        return true;
    MatrixUseList uses = find_matrix_uses(graph);
    Rewriter rewriter = {graph, NEW_ARRAY(graph->arena, const Quantized *, graph->weights.count),
                         NEW_ARRAY(graph->arena, Value, graph->node_count),
                         NEW_ARRAY(graph->arena, const MatrixUse *, graph->node_count)};
    FOR_EACH (use, uses) {
        int position = use->weight->position;
        rewriter.copies[position] =
            quantizer_get(unit->options->quantizer, graph->weights.items[position].source, unit->diagnostics);
        if (failed(unit->diagnostics))
            return false;
        rewriter.uses[use->reader->id] = rewriter.copies[position] ? use : NULL;
    }
    unit->graph = graph_rewrite(graph, quantize_node, &rewriter, unit->diagnostics);
    if (unit->graph)
        graph_remove_unused_weights(unit->graph);
    return unit->graph;
}
