/* Chooses the weights to quantize and their bits, and keeps one copy of each for all entry points. */
#ifndef FXC_PASSES_QUANTIZE_QUANTIZER_H
#define FXC_PASSES_QUANTIZE_QUANTIZER_H

#include "ir/graph/graph.h"
#include "passes/quantize/blocks.h"

typedef struct {
    int bits;
    StringList kept_float; /* glob patterns of the weights' keys */
    int threads;
} QuantizeOptions;

typedef struct {
    BlockRequest request;
    Blocks blocks;
} Quantized;

typedef struct Quantizer Quantizer;

/* Add every entry point, then plan. The bits follow from the graphs alone, so that two builds of one model can swap
 * their weights. */
Quantizer *quantizer_create(Arena *arena, QuantizeOptions options);
void quantizer_add(Quantizer *quantizer, const SourceModel *model, const Graph *graph);
/* Refuses a pattern that matches nothing. */
bool quantizer_plan(Quantizer *quantizer, Location where, Diagnostics *diagnostics);

/* For a weight with a MatrixUse. NULL if it stays as it is, or after an error. */
const Quantized *quantizer_get(Quantizer *quantizer, const SourceWeight *weight, Diagnostics *diagnostics);

#endif
