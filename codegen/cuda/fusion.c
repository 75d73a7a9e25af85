/* What is worth fusing on a GPU. */
#include "codegen/cuda/rules.h"

/* A thread's share of a head lives in its registers. */
static bool chains_matmuls(Value query, Value value)
{
    enum { LARGEST_HEAD = 256 };
    Sym k = query->shape.sizes[query->shape.rank - 1], n = value->shape.sizes[value->shape.rank - 2];
    return k->range.maximum <= LARGEST_HEAD && n->range.maximum <= LARGEST_HEAD;
}

const FusionRules cuda_fusion_rules = {chains_matmuls, .computes_queries = true, .splits_axes = true,
                                       .most_paired_columns = 128};
