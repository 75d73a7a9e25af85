/* Orders basic blocks so that diverged lanes meet again as early as they do on hardware, wherever the compiler
 * placed the blocks: reverse postorder, with each loop's body before its exits. The order affects only counts and
 * speed, since a collective or barrier waits for its lanes in any case. */
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/ptx/program.h"

#define UNREACHED UINT32_MAX

typedef struct {
    uint32_t first, last, rank, next_edge;
    uint32_t loop; /* one more than the header whose loop it was last found in */
} BasicBlock;

typedef struct {
    Instruction *code; /* while ranking, an instruction's `rank` names its block */
    BasicBlock *blocks;
    uint32_t *order, *spare;
    uint32_t reached;
} Graph;

static bool ends_block(const Instruction *instruction)
{
    return instruction->flow >= FLOW_BRANCH;
}

static uint32_t successor(const Graph *graph, uint32_t block, uint32_t edge)
{
    const Instruction *last = &graph->code[graph->blocks[block].last];
    if (edge < last->target_count)
        return graph->code[last->targets[edge]].rank;
    return edge == last->target_count && (!ends_block(last) || last->guard.bits) ? block + 1 : UNREACHED;
}

static void order_by_reverse_postorder(Graph *graph, uint32_t count)
{
    uint32_t depth = 1, position = count;
    graph->spare[0] = 0;
    graph->blocks[0].rank = 0;
    while (depth) {
        uint32_t block = graph->spare[depth - 1];
        uint32_t next = successor(graph, block, graph->blocks[block].next_edge++);
        if (next == UNREACHED) {
            graph->order[--position] = block;
            depth--;
        } else if (graph->blocks[next].rank == UNREACHED) {
            graph->blocks[next].rank = 0;
            graph->spare[depth++] = next;
        }
    }
    graph->reached = count - position;
    memmove(graph->order, graph->order + position, graph->reached * sizeof(uint32_t));
    for (uint32_t i = 0; i < graph->reached; i++)
        graph->blocks[graph->order[i]].rank = i;
}

/* Moves the blocks that can return to the header at `position` up behind it, keeping their order. */
static void gather_loop(Graph *graph, uint32_t position)
{
    uint32_t mark = graph->order[position] + 1;
    graph->blocks[mark - 1].loop = mark;
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t i = graph->reached - 1; i > position; i--) {
            BasicBlock *block = &graph->blocks[graph->order[i]];
            for (uint32_t edge = 0; block->loop != mark; edge++) {
                uint32_t next = successor(graph, graph->order[i], edge);
                if (next == UNREACHED)
                    break;
                if (graph->blocks[next].loop == mark) {
                    block->loop = mark;
                    changed = true;
                }
            }
        }
    }
    uint32_t inside = position, outside = 0;
    for (uint32_t i = position; i < graph->reached; i++)
        if (graph->blocks[graph->order[i]].loop == mark)
            graph->order[inside++] = graph->order[i];
        else
            graph->spare[outside++] = graph->order[i];
    memcpy(graph->order + inside, graph->spare, outside * sizeof(uint32_t));
    for (uint32_t i = position; i < graph->reached; i++)
        graph->blocks[graph->order[i]].rank = i;
}

static void gather_loops(Graph *graph, uint32_t count)
{
    /* The search is over, so `next_edge` is free to flag the headers. */
    for (uint32_t block = 0; block < count; block++)
        graph->blocks[block].next_edge = 0;
    for (uint32_t i = 0; i < graph->reached; i++)
        for (uint32_t edge = 0, next; (next = successor(graph, graph->order[i], edge)) != UNREACHED; edge++)
            if (graph->blocks[next].rank < i)
                graph->blocks[next].next_edge = 1;
    for (uint32_t i = 0; i < graph->reached; i++)
        if (graph->blocks[graph->order[i]].next_edge)
            gather_loop(graph, i);
}

bool rank_blocks(Kernel *kernel)
{
    Instruction *code = kernel->code;
    uint32_t size = kernel->code_count, count = 0;
    Graph graph = {code, calloc(size, sizeof(BasicBlock)), calloc(2 * (size_t)size, sizeof(uint32_t))};
    bool allocated = graph.blocks && graph.order;
    if (allocated) {
        graph.spare = graph.order + size;
        for (uint32_t i = 0; i < size; i++)
            for (uint32_t edge = 0; edge < code[i].target_count; edge++)
                code[code[i].targets[edge]].starts_block = true;
        for (uint32_t i = 0; i < size; i++) {
            if (i == 0 || code[i].starts_block || ends_block(&code[i - 1])) {
                code[i].starts_block = true;
                graph.blocks[count++] = (BasicBlock){.first = i, .rank = UNREACHED};
            }
            graph.blocks[count - 1].last = i;
            code[i].rank = count - 1;
        }
        order_by_reverse_postorder(&graph, count);
        gather_loops(&graph, count);
        for (uint32_t i = 0; i < size; i++)
            code[i].rank = graph.blocks[code[i].rank].rank;
    }
    free(graph.blocks);
    free(graph.order);
    return allocated;
}
