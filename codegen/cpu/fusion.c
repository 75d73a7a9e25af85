/* What is worth fusing on a CPU. */
#include "codegen/cpu/rules.h"

static bool chains_matmuls(Value query, Value value)
{
    (void)value;
    return query->shape.rank < MAXIMUM_RANK;
}

/* The backward's two kernels take seven products for five, which scores no larger than this do not repay. */
static bool recomputes(Value query, Value key)
{
    enum { ROWS_PER_HEAD = 2 };
    int rows = query->shape.rank - 2;
    int64_t few = ROWS_PER_HEAD * query->shape.sizes[rows + 1]->range.minimum;
    return query->shape.sizes[rows]->range.maximum > few || key->shape.sizes[rows]->range.maximum > few;
}

/* Every core with AVX-512 has a second cache of 1 MiB or more, and most others have half that. */
static int64_t band_bytes(const Target *target)
{
    return (target->vector_bytes >= 64 ? 640 : 384) << 10;
}

const FusionRules cpu_fusion_rules = {chains_matmuls,
                                      .least_transposing_store = 8,
                                      .recomputes = recomputes,
                                      .stops_after_failure = true,
                                      .most_paired_columns = INT64_MAX,
                                      .band_bytes = band_bytes};
