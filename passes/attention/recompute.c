/* Chains recomputed matmuls to each matmul that reads them through elementwise ops and transposes, as the three
 * gradients of an attention read its scores. */
#include "passes/attention/chain.h"

enum { LARGEST_TREE = 128 };

static Value transposed_if(Builder *b, Value x, bool turned)
{
    int order[MAXIMUM_RANK], rows = x->shape.rank - 2;
    for (int d = 0; d < x->shape.rank; d++)
        order[d] = d < rows ? d : 2 * rows + 1 - d;
    return turned ? ir_permute(b, x, order) : x;
}

int tree_size(const Trees *trees, Value x)
{
    const int *size = map_find(&trees->sizes, &x->id, sizeof x->id);
    return size ? *size : 0;
}

Value note_tree(Builder *b, Trees *trees, Value node, const Value *operands)
{
    const FusionRules *rules = trees->rules;
    int size = is_plain_matmul(node) && node->matmul.recomputed &&
               (!rules->recomputes || rules->recomputes(operands[0], operands[1]));
    for (int k = 0; (is_link(node) || node->op == OP_VIEW) && k < node->operands.count; k++)
        size += tree_size(trees, operands[k]);
    if (!size || size >= LARGEST_TREE)
        return NULL;
    Value copy = ir_rebuild(b, node, operands);
    bool follows = copy->op == node->op && !tree_size(trees, copy) &&
                   (copy->op != OP_VIEW || copy == transposed_if(b, operands[0], true));
    if (follows)
        *map_slot(b->arena, &trees->sizes, &copy->id, sizeof copy->id) = COPY_ARRAY(b->arena, int, &(int){size + 1}, 1);
    return copy;
}

/* The operands of the matmuls beneath a tree, as the matmul above it sees them. */
typedef struct {
    Value queries[MOST_CHAINED], keys[MOST_CHAINED + 1]; /* the last key is for that matmul's own */
    int count;
} Products;

static bool find_products(const Trees *trees, Value x, bool turned, Products *found)
{
    Value *operands = x->operands.items;
    if (x->op != OP_MATMUL) {
        for (int k = 0; k < x->operands.count; k++)
            if (tree_size(trees, operands[k]) &&
                !find_products(trees, operands[k], turned != (x->op == OP_VIEW), found))
                return false;
        return true;
    }
    for (int k = 0; k < found->count; k++)
        if (found->queries[k] == operands[turned] && found->keys[k] == operands[!turned])
            return true;
    if (found->count == MOST_CHAINED)
        return false;
    found->queries[found->count] = operands[turned];
    found->keys[found->count++] = operands[!turned];
    return true;
}

/* x or its transpose, over chained matmuls. (q k^T)^T is k q^T, so only the tree's other leaves are transposed. */
static Value recomputed(Builder *b, const Trees *trees, const Chain *chain, Value x, bool turned)
{
    Value *operands = x->operands.items, copies[3];
    if (!tree_size(trees, x))
        return as_rows(b, chain->group, transposed_if(b, x, turned));
    if (x->op == OP_VIEW)
        return recomputed(b, trees, chain, operands[0], !turned);
    if (x->op == OP_MATMUL)
        return chained_product(b, chain, operands[turned], operands[!turned]);
    for (int k = 0; k < x->operands.count; k++)
        copies[k] = recomputed(b, trees, chain, operands[k], turned);
    return ir_rebuild(b, x, copies);
}

Value chain_recomputed(Builder *b, const Trees *trees, Value node, const Value *operands)
{
    Products products = {0};
    Value value = operands[1];
    bool chains = find_products(trees, operands[0], false, &products) && products.count > 0;
    for (int k = 0; k < products.count; k++)
        chains = chains && can_chain(trees->rules, products.queries[k], value);
    if (!chains)
        return NULL;
    products.keys[products.count] = value;
    Chain chain = {trees->rules, .group = find_group(b, products.keys, products.count + 1), .dtype = value->dtype,
                   .recomputed = true};
    Value weights = recomputed(b, trees, &chain, operands[0], false);
    return as_heads(b, chain.group, product_after(b, &chain, weights, value), node->shape);
}
