/* What is worth fusing on a GPU. */
#include "codegen/cuda/rules.h"

/* A thread's share of a head lives in its registers. */
static bool chains_matmuls(Value query, Value value)
{
    int64_t largest_head = dtype_is_half(query->dtype) ? 256 : 128;
    Sym k = query->shape.sizes[query->shape.rank - 1], n = value->shape.sizes[value->shape.rank - 2];
    return k->range.maximum <= largest_head && n->range.maximum <= largest_head;
}

const FusionRules cuda_fusion_rules = {chains_matmuls, .computes_queries = true, .splits_axes = true};
