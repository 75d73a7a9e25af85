/* What is worth fusing on a CPU. */
#include "codegen/cpu/rules.h"

/* Packing the keys and values pays only with several queries. A free count is often more than its example. */
static bool chains_matmuls(Value query, Value value)
{
    (void)value;
    Sym rows = query->shape.sizes[query->shape.rank - 2];
    return sym_typical(rows) > (sym_is_constant(rows) ? 12 : 4) && query->shape.rank < MAXIMUM_RANK;
}

const FusionRules cpu_fusion_rules = {chains_matmuls, .least_transposing_store = 8, .stops_after_failure = true};
