/* Replaces large matrices and embedding tables by codes and scales, which their readers dequantize. */
#include "ir/builder/quantized.h"
#include "passes/pass.h"
#include "passes/quantize/blocks.h"
#include "passes/quantize/uses.h"

/* A float tensor as two of its shape. */
typedef struct {
    Value codes, scales;
    DType dtype; /* of the weight */
} Parts;

typedef struct {
    const SourceWeight *codes, *scales;
    int k_axis, bits;
} Copy;

typedef struct {
    Copy *copies; /* by the weight's position */
    Parts *parts; /* by the original's id, for the weights and what is moved from them */
    bool *reads;  /* by the original's id: it takes the parts in place of the float tensor */
} Rewriter;

static const SourceWeight *derived_weight(Builder *b, const SourceWeight *weight, int k_axis, const char *suffix,
                                          DType dtype, int64_t columns, const void *data)
{
    Arena *arena = sym_table_arena(b->table);
    int rank = weight->shape.rank;
    Sym *sizes = COPY_ARRAY(arena, Sym, weight->shape.sizes, rank);
    sizes[k_axis] = sizes[rank - 1];
    sizes[rank - 1] = ir_size(b, columns);
    int64_t *strides = NEW_ARRAY(arena, int64_t, rank);
    for (int d = rank - 1; d >= 0; d--)
        strides[d] = d == rank - 1 ? 1 : strides[d + 1] * sizes[d + 1]->value;
    SourceWeight derived = {arena_format(arena, "%s.%s", weight->name, suffix),
                            arena_format(arena, "%s.%s", weight->key, suffix),
                            dtype,
                            {rank, sizes},
                            strides,
                            data,
                            weight->location};
    return COPY_ARRAY(arena, SourceWeight, &derived, 1);
}

static Parts parts_of_weight(Builder *b, const Copy *copy, Value weight)
{
    int last = weight->shape.rank - 1;
    Sym at[MAXIMUM_RANK];
    shape_indices(weight->shape, at);
    Sym k = at[copy->k_axis];
    at[copy->k_axis] = at[last];
    at[last] = k;
    Value codes = ir_weight(b, copy->codes);
    codes = ir_view(b, copy->bits == 4 ? ir_unpack_nibbles(b, codes) : codes, weight->shape, at);
    at[last] = sym_divide_int(k, QUANTIZATION_BLOCK);
    return (Parts){codes, ir_view(b, ir_weight(b, copy->scales), weight->shape, at), weight->dtype};
}

static Value dequantized(Builder *b, Parts parts, DType dtype)
{
    Value zero = parts.codes->dtype == DTYPE_U8 ? ir_integer(b, DTYPE_U8, NIBBLE_ZERO) : NULL;
    return ir_cast(b, ir_cast(b, ir_dequantize(b, parts.codes, zero, parts.scales), parts.dtype), dtype);
}

static Parts parts_of(Builder *b, Rewriter *rewriter, Value x)
{
    Parts *parts = &rewriter->parts[x->id];
    if (x->op == OP_WEIGHT && !parts->codes && rewriter->copies[x->position].codes) {
        Block *block = b->block;
        b->block = b->graph->body; /* where every later reader sees them */
        *parts = parts_of_weight(b, &rewriter->copies[x->position], x);
        b->block = block;
    }
    return *parts;
}

/* Codes and scales move apart, so that an embedding dequantizes only the rows that it takes. */
static Parts moved(Builder *b, Value node, const Value *operands, Parts parts)
{
    Value others[MAXIMUM_RANK + 1];
    for (int k = 1; k < node->operands.count; k++)
        others[k] = operands[k];
    for (int k = 0; k < 2 && parts.codes && node_map(node); k++) {
        Value *part = k ? &parts.scales : &parts.codes;
        others[0] = *part;
        *part = ir_rebuild(b, node, others);
    }
    return parts;
}

static Value quantize_node(Builder *b, Value node, const Value *operands, void *context)
{
    Rewriter *rewriter = context;
    if (only_moves(node))
        rewriter->parts[node->id] = moved(b, node, operands, parts_of(b, rewriter, node->operands.items[0]));
    if (!rewriter->reads[node->id])
        return NULL;
    if (node->op != OP_MATMUL)
        return dequantized(b, rewriter->parts[node->id], node->dtype);
    MatmulForm form = node->matmul;
    form.rounds_a = true;
    Value matrix = dequantized(b, parts_of(b, rewriter, node->operands.items[1]), operands[1]->dtype);
    return ir_matmul_as(b, operands[0], matrix, form, node->dtype);
}

bool pass_quantize(Unit *unit)
{
    const Graph *graph = unit->graph;
    if (!unit->options->quantize_bits)
        return true;
    MatrixUseList uses = find_matrix_uses(graph);
    Rewriter rewriter = {NEW_ARRAY(graph->arena, Copy, graph->weights.count),
                         NEW_ARRAY(graph->arena, Parts, graph->node_count),
                         NEW_ARRAY(graph->arena, bool, graph->node_count)};
    Builder *b = builder_create(unit->graph, unit->diagnostics);
    FOR_EACH (use, uses) {
        Copy *copy = &rewriter.copies[use->weight->position];
        rewriter.reads[use->reader->id] = true;
        if (!copy->bits)
            *copy = (Copy){.k_axis = use->k_axis, .bits = unit->options->quantize_bits};
        if (use->reader->op == OP_GATHER)
            copy->bits = 8;
    }
    for (int k = 0; k < graph->weights.count; k++) {
        Copy *copy = &rewriter.copies[k];
        const SourceWeight *weight = graph->weights.items[k].source;
        Blocks blocks;
        if (!copy->bits)
            continue;
        if (!quantize_blocks(sym_table_arena(graph->table), (BlockRequest){weight, copy->k_axis, copy->bits},
                             unit->options->threads, &blocks))
            return refuse(unit->diagnostics, weight->location, "cannot quantize '%s': it is not finite", weight->key);
        int64_t count = (weight->shape.sizes[copy->k_axis]->value + QUANTIZATION_BLOCK - 1) / QUANTIZATION_BLOCK;
        copy->codes = derived_weight(b, weight, copy->k_axis, "codes", copy->bits == 4 ? DTYPE_U8 : DTYPE_I8,
                                     count * QUANTIZATION_BLOCK * copy->bits / 8, blocks.codes);
        copy->scales = derived_weight(b, weight, copy->k_axis, "scales", blocks.scale_type, count, blocks.scales);
    }
    unit->graph = graph_rewrite(graph, quantize_node, &rewriter, unit->diagnostics);
    if (unit->graph)
        graph_remove_unused_weights(unit->graph);
    return unit->graph;
}
