/* What the parts of the attention pass share. */
#ifndef FXC_PASSES_ATTENTION_CHAIN_H
#define FXC_PASSES_ATTENTION_CHAIN_H

#include "ir/builder/builder.h"
#include "ir/groups/groups.h"

/* Building a chain (chain.c). */

/* Heads that share their keys and values become rows of one head, so that those are read once for all of them. Row r is
 * the query r / size of the group's head r % size, which keeps a causal mask's edge rising. */
typedef struct {
    int heads; /* the last batch dimension, which the rows follow */
    Sym size;
} HeadGroup;

/* The heads that share all these operands. */
HeadGroup find_group(Builder *b, const Value *operands, int operand_count);
Value as_rows(Builder *b, HeadGroup group, Value x);
Value as_heads(Builder *b, HeadGroup group, Value x, Shape shape);

typedef struct {
    const FusionRules *rules;
    HeadGroup group;
    DType dtype; /* of the values, to which queries and keys are widened */
    bool recomputed;
} Chain;

bool is_plain_matmul(Value x);
/* Whether it may lie between the matmuls of a chain. */
bool is_link(Value x);
bool can_chain(const FusionRules *rules, Value query, Value value);
/* The results of these two, and the weights, have the group's heads as rows. */
Value chained_product(Builder *b, const Chain *chain, Value query, Value key);
Value product_after(Builder *b, const Chain *chain, Value weights, Value value);

/* Recomputed matmuls (recompute.c). */

/* The copies that are elementwise in recomputed matmuls, or in their transposes. */
typedef struct {
    const FusionRules *rules;
    Map sizes; /* by id, an int: its nodes, each counted for every use */
} Trees;

/* 0 if x is no such tree. */
int tree_size(const Trees *trees, Value x);
/* These two are as a Rewrite: for any node that may extend a tree, and for a matmul whose `a` is one. */
Value note_tree(Builder *b, Trees *trees, Value node, const Value *operands);
Value chain_recomputed(Builder *b, const Trees *trees, Value node, const Value *operands);

#endif
