/* Finds the node that equals a new one. The table holds no keys, since those would be larger than the nodes. */
#include <string.h>

#include "ir/builder/internal.h"

/* What tells nodes apart. */
typedef struct {
    uint64_t words[8 * MAXIMUM_RANK];
    int count;
} Key;

static void key_add(Key *key, uint64_t word)
{
    REQUIRE(key->count < COUNT_OF(key->words));
    key->words[key->count++] = word;
}

static void key_add_syms(Key *key, const Sym *syms, int count)
{
    key_add(key, (uint64_t)count);
    for (int k = 0; k < count; k++)
        key_add(key, (uint64_t)syms[k]->id);
}

static void describe(Key *key, Value node)
{
    key->count = 0;
    key_add(key, node->op);
    key_add(key, node->dtype);
    key_add_syms(key, node->shape.sizes, node->shape.rank);
    key_add(key, (uint64_t)node->operands.count);
    FOR_EACH (operand, node->operands)
        key_add(key, (uint64_t)(*operand)->id);
    const IndexMap *map = node_map(node);
    if (map) {
        key_add_syms(key, map->coordinates, node->operands.items[0]->shape.rank);
        key_add_syms(key, map->data_extents, node_index_count(node));
    }
    switch (node->op) {
    case OP_CONSTANT: key_add(key, (uint64_t)node->constant.integer); break;
    case OP_INDEX: key_add_syms(key, &node->expression, 1); break;
    case OP_ASSERT: key_add_syms(key, &node->check.condition, 1); break;
    case OP_PAD: key_add_syms(key, &node->map.valid, 1); break;
    case OP_APPLY: key_add(key, (uint64_t)node->applied->number); break;
    case OP_RESULT: key_add(key, (uint64_t)node->position); break;
    case OP_CHECK: key_add(key, hash_bytes(node->check.message, strlen(node->check.message))); break;
    case OP_REDUCE:
    case OP_SCAN: key_add(key, node->reduction.combine); break;
    case OP_SCATTER: key_add(key, 2 * node->scatter.combine + node->scatter.distinct); break;
    case OP_MATMUL:
        key_add(key, (uint64_t)node->matmul.batch_rank);
        key_add(key, (uint64_t)node->matmul.k_rank);
        key_add(key, node->matmul.chained + 2U * node->matmul.computes[0] + 4U * node->matmul.computes[1] +
                         8U * node->matmul.rounds_a + 16U * node->matmul.a_is_i8 + 32U * node->matmul.recomputed +
                         64U * node->matmul.keeps_f32);
        key_add(key, (uint64_t)node->matmul.block_rank);
        key_add(key, (uint64_t)node->matmul.depth);
        break;
    default: break;
    }
}

/* With the block, or the equal nodes of many branches would all collide. */
static uint64_t hash_of(const Key *key, const Block *block)
{
    uint64_t parts[] = {hash_bytes(key->words, (size_t)key->count * sizeof *key->words), (uintptr_t)block};
    return hash_bytes(parts, sizeof parts);
}

static Value find_in_block(const KnownNodes *known, const Key *key, const Block *block)
{
    uint64_t hash = hash_of(key, block);
    for (size_t k = hash; known->places[k & (known->capacity - 1)].node; k++) {
        KnownNode place = known->places[k & (known->capacity - 1)];
        if (place.hash != hash || place.node->block != block)
            continue;
        Key other;
        describe(&other, place.node);
        if (other.count == key->count && !memcmp(other.words, key->words, (size_t)key->count * sizeof *key->words))
            return place.node;
    }
    return NULL;
}

Value build_find_equal(const Builder *b, Value wanted)
{
    if (!b->known.count)
        return NULL;
    Key key;
    describe(&key, wanted);
    Value found = NULL;
    for (const Block *block = b->block; block && !found; block = block->parent)
        found = find_in_block(&b->known, &key, block);
    if (found)
        found->is_shared |= b->copies_shared || found->origin != b->origin;
    return found;
}

static void insert(KnownNodes *known, KnownNode item)
{
    size_t k = item.hash;
    while (known->places[k & (known->capacity - 1)].node)
        k++;
    known->places[k & (known->capacity - 1)] = item;
    known->count++;
}

void build_expect_nodes(Builder *b, size_t count)
{
    KnownNodes old = b->known;
    size_t capacity = old.capacity ? old.capacity : 16;
    while (4 * count > 3 * capacity)
        capacity *= 2;
    if (capacity == old.capacity)
        return;
    b->known = (KnownNodes){NEW_ARRAY(b->arena, KnownNode, capacity), 0, capacity};
    for (size_t k = 0; k < old.capacity; k++)
        if (old.places[k].node)
            insert(&b->known, old.places[k]);
}

Value build_remember(Builder *b, Value node)
{
    Key key;
    describe(&key, node);
    build_expect_nodes(b, b->known.count + 1);
    insert(&b->known, (KnownNode){hash_of(&key, node->block), node});
    return node;
}
