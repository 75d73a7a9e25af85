/* The layout of a result for which PyTorch recorded none. Each op has a rule of its own for that, which may depend on
 * the device and on the kernel. Where the decomposition does not follow the rule, the layout counts as unknown. */
#include "passes/decompose/decomposer.h"

#include <string.h>

/* For which layouts of its operands an op's result has the strides that fxc infers. */
typedef enum { FOR_NONE, FOR_ALL, FOR_KNOWN, FOR_ROW_MAJOR } Validity;

/* An op's own entry goes before its family's. Anything else holds for row-major operands. */
static const char *const ops[FOR_ROW_MAJOR + 1] = {
    [FOR_NONE] = " einsum ",
    [FOR_ALL] = " embedding gather index_select layer_norm native_layer_norm new_empty new_full new_ones new_zeros "
                "repeat ",
    [FOR_KNOWN] =
        " cat concat concatenate constant_pad_nd flip roll index_put max_pool2d max_pool2d_with_indices avg_pool2d "
        "adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d upsample_nearest2d outer nanmean "
        "conv1d conv2d convolution _convolution ",
    [FOR_ROW_MAJOR] = " masked_scatter nonzero_static log_sigmoid log_sigmoid_forward ldexp mvlgamma addr ger "
                      "diagonal_scatter select_scatter "
                      "slice_scatter linalg_matrix_power matrix_power ",
};
static const char *const families[FOR_ROW_MAJOR + 1] = {
    [FOR_NONE] = " attention compaction fourier linear_algebra lstm_layer packing recurrent ",
    [FOR_ALL] = " matmul python reduction scan softmax triangle ",
    [FOR_KNOWN] = (" activation binary complex control conversion creation dropout floating functorch special split "
                   "storage unary "
                   "view view_copy "),
    [FOR_ROW_MAJOR] = "",
};

static Validity look_up(Arena *arena, const char *const *lists, const char *name, Validity otherwise)
{
    const char *word = arena_format(arena, " %.*s ", (int)strcspn(name, "."), name);
    for (Validity validity = FOR_NONE; validity <= FOR_ROW_MAJOR; validity++)
        if (strstr(lists[validity], word))
            return validity;
    return otherwise;
}

static Validity validity_of(const Call *call, const char *target)
{
    if (has_arg(call, "memory_format") && strcmp(arg_string(call, "memory_format"), "preserve_format") != 0)
        return FOR_ALL;
    const char *dot = strchr(target, '.');
    Validity of_family = look_up(call->b->arena, families, call->schema->family, FOR_ROW_MAJOR);
    return look_up(call->b->arena, ops, dot ? dot + 1 : target, of_family);
}

static bool holds_for(Builder *b, Validity validity, const Datum *items, int count)
{
    bool holds = validity != FOR_NONE;
    for (int k = 0; holds && validity != FOR_ALL && k < count; k++) {
        if (items[k].kind == DATUM_LIST)
            holds = holds_for(b, validity, items[k].items, items[k].count);
        else if (items[k].kind == DATUM_TENSOR && items[k].tensor->shape.rank > 1)
            holds = !layout_is_unknown(items[k].tensor) && (validity == FOR_KNOWN || is_row_major(b, items[k].tensor));
    }
    return holds;
}

static bool records_layout(const SourceNode *node)
{
    FOR_EACH (type, node->results)
        if (*type && layout_is_recorded((*type)->layout))
            return true;
    return false;
}

void doubt_unless_recorded(Builder *b, Tensor *tensor, Sym sizes)
{
    int long_dimensions = 0;
    for (int d = 0; d < tensor->shape.rank; d++)
        long_dimensions += !sym_is(tensor->shape.sizes[d], 1);
    if (long_dimensions > 1 && b->origin && !records_layout(b->origin) && !sym_proves(sym_not(sizes)))
        tensor->doubt = doubt_of_either(tensor->doubt, (Doubt){sizes});
}

static void doubt_new_tensors(Builder *b, Datum result)
{
    for (int k = 0; result.kind == DATUM_LIST && k < result.count; k++)
        doubt_new_tensors(b, result.items[k]);
    if (result.kind == DATUM_TENSOR && !result.tensor->storage->has_name)
        doubt_unless_recorded(b, result.tensor, ir_size(b, 1));
}

void doubt_inferred_layouts(Decomposer *decomposer, const SourceNode *node, Datum result)
{
    const Call *call = &decomposer->blamed;
    if (call->schema && !records_layout(node) &&
        !holds_for(call->b, validity_of(call, node->target), call->arguments, call->count))
        doubt_new_tensors(call->b, result);
}
