/* Overlaps all-reduces with the work that makes their operands, and sends small ones together.
 *
 * A node's *round* counts the all-reduces on the longest path to it. Nodes are sorted by round, so a training step's
 * whole backward pass comes before its weight updates. Within a round, all-reduces are taken in the order in which
 * their operands appear; a bucket starts as soon as it is full, and all are awaited when the round ends. Each rank
 * runs the same program, so the ranks agree on the buckets and their order. */
#include <stdlib.h>
#include <string.h>

#include "ir/builder/builder.h"
#include "passes/pass.h"

typedef struct {
    Collective collective;
    Value buffer; /* as far as it is filled, then in flight */
    DType dtype;
    Sym elements;
    int unfilled;
} Bucket;

typedef struct {
    Value call, result; /* the result is NULL if nothing reads it */
    int ready;          /* the place, among its round's nodes, of the last that must come before it */
    int order;
    Bucket *bucket;
    Sym offset;
} Member;

typedef struct {
    ValueList nodes;
    LIST(Member *) members;
    int barrier; /* the place of the latest node that sets a symbol or checks a condition */
} Round;

typedef struct {
    int round, place;
    Member *member;
} Standing;

typedef struct {
    Builder *b;
    int64_t bucket_bytes;
    Standing *standings; /* by node id */
} Bucketer;

static bool is_all_reduce(Value node)
{
    return node->op == OP_CALL && node->call->collective && node->call->collective->kind == COLLECTIVE_ALL_REDUCE;
}

static int compare_members(const void *first, const void *second)
{
    const Member *x = *(Member *const *)first, *y = *(Member *const *)second;
    return x->ready != y->ready ? x->ready - y->ready : x->order - y->order;
}

static void fill_buckets(const Bucketer *bucketer, Round *round)
{
    Builder *b = bucketer->b;
    Map open = {0};
    FOR_EACH (item, round->members) {
        Member *member = *item;
        Value x = member->call->operands.items[0];
        const Collective *collective = member->call->call->collective;
        Sym elements = shape_elements(b->table, x->shape);
        const char *key = arena_format(b->arena, "%d %d %s", x->dtype, collective->reduction, collective->group);
        Bucket **slot = (Bucket **)map_slot_string(b->arena, &open, key), *bucket = elements->late ? NULL : *slot;
        if (!bucket ||
            sym_typical(sym_add(bucket->elements, elements)) > bucketer->bucket_bytes / dtype_bytes(x->dtype)) {
            bucket = COPY_ARRAY(b->arena, Bucket, (&(Bucket){*collective, NULL, x->dtype, ir_size(b, 0)}), 1);
            *slot = elements->late ? *slot : bucket;
        }
        member->bucket = bucket;
        member->offset = bucket->elements;
        bucket->elements = sym_add(bucket->elements, elements);
        bucket->unfilled++;
    }
}

/* Where the member's elements lie in its bucket. */
static IndexMap place_in_bucket(Builder *b, const Member *member)
{
    Shape shape = member->call->operands.items[0]->shape;
    Sym indices[MAXIMUM_RANK];
    shape_indices(shape, indices);
    Sym place = sym_add(member->offset, sym_flatten(b->table, indices, shape.sizes, shape.rank));
    return (IndexMap){COPY_ARRAY(b->arena, Sym, &place, 1)};
}

static void run_phase(Builder *b, Bucket *bucket, bool starts)
{
    bucket->collective.starts = starts;
    bucket->collective.waits = !starts;
    bucket->buffer = ir_collective(b, bucket->collective, bucket->buffer, bucket->buffer->shape);
}

static void add_to_bucket(Builder *b, const Member *member)
{
    Bucket *bucket = member->bucket;
    b->origin = member->call->origin;
    if (!bucket->buffer)
        bucket->buffer = ir_undefined(b, bucket->dtype, ir_shape(b, &bucket->elements, 1));
    bucket->buffer = ir_scatter(b, bucket->buffer, member->call->operands.items[0], place_in_bucket(b, member), NULL, 0,
                                OP_NONE, true);
    if (--bucket->unfilled == 0)
        run_phase(b, bucket, true);
}

static void write_round(const Bucketer *bucketer, Round *round)
{
    Builder *b = bucketer->b;
    if (round->members.count)
        qsort(round->members.items, (size_t)round->members.count, sizeof(Member *), compare_members);
    fill_buckets(bucketer, round);
    for (int place = -1, next = 0; place < round->nodes.count; place++) {
        if (place >= 0)
            PUSH(b->arena, b->block->nodes, round->nodes.items[place]);
        for (; next < round->members.count && round->members.items[next]->ready == place; next++)
            add_to_bucket(b, round->members.items[next]);
    }
    FOR_EACH (item, round->members) {
        const Member *member = *item;
        if (member->bucket->collective.starts)
            run_phase(b, member->bucket, false);
        /* The old result becomes a view where it stands, so its readers need no change. */
        if (member->result) {
            member->result->op = OP_VIEW;
            member->result->operands.items[0] = member->bucket->buffer;
            member->result->map = place_in_bucket(b, member);
        }
    }
}

static void bucket_block(const Bucketer *bucketer, Block *block)
{
    Builder *b = bucketer->b;
    LIST(Round) rounds = {0};
    PUSH(b->arena, rounds, (Round){.barrier = -1});
    int floor = 0, effects = 0; /* the earliest rounds for any node, and for a control node */
    FOR_EACH (item, block->nodes) {
        Value node = *item;
        Block *inner[2];
        for (int k = 0, count = node_blocks(node, inner); k < count; k++)
            bucket_block(bucketer, inner[k]);
        Standing *standing = &bucketer->standings[node->id];
        standing->round = floor;
        FOR_EACH (operand, node->operands) {
            const Standing *before = &bucketer->standings[(*operand)->id];
            if (before->member)
                before->member->result = node;
            if ((*operand)->block == block && before->round + (before->member != NULL) > standing->round)
                standing->round = before->round + (before->member != NULL);
        }
        if (node_is_barrier(node))
            floor = effects = standing->round = rounds.count - 1;
        else if (value_class(node) == CLASS_CONTROL && !is_all_reduce(node))
            effects = standing->round = standing->round > effects ? standing->round : effects;
        while (rounds.count <= standing->round)
            PUSH(b->arena, rounds, (Round){.barrier = -1});

        Round *round = &rounds.items[standing->round];
        if (!is_all_reduce(node)) {
            standing->place = round->nodes.count;
            round->barrier = node_is_barrier(node) ? standing->place : round->barrier;
            PUSH(b->arena, round->nodes, node);
            continue;
        }
        Value x = node->operands.items[0];
        const Standing *made = &bucketer->standings[x->id];
        bool is_later =
            x->block == block && x->op != OP_CARRIED && made->round == standing->round && made->place > round->barrier;
        Member member = {node, NULL, is_later ? made->place : round->barrier, round->members.count};
        standing->member = COPY_ARRAY(b->arena, Member, &member, 1);
        PUSH(b->arena, round->members, standing->member);
    }
    b->block = block;
    b->known = (KnownNodes){0}; /* what an inner block made is not in scope, nor yet in order */
    block->nodes = (ValueList){0};
    FOR_EACH (round, rounds)
        write_round(bucketer, round);
}

bool pass_buckets(Unit *unit)
{
    Graph *graph = unit->graph;
    if (!graph_has_op(graph, OP_CALL))
        return true;
    Bucketer bucketer = {builder_create(graph, unit->diagnostics), unit->options->bucket_bytes,
                         NEW_ARRAY(graph->arena, Standing, graph->node_count)};
    bucket_block(&bucketer, graph->body);
    graph_remove_dead(graph);
    return !builder_failed(bucketer.b);
}
