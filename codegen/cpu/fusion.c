/* What is worth fusing on a CPU. */
#include "codegen/cpu/rules.h"

static bool chains_matmuls(Value query, Value value)
{
    (void)value;
    return query->shape.rank < MAXIMUM_RANK;
}

const FusionRules cpu_fusion_rules = {chains_matmuls, .least_transposing_store = 8, .stops_after_failure = true,
                                      .most_paired_columns = INT64_MAX};
