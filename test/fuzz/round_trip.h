/* What the fuzz targets ask of a model in text: a refusal that has a message, or a model that survives `fxc convert`.
 */
#ifndef FXC_TEST_FUZZ_ROUND_TRIP_H
#define FXC_TEST_FUZZ_ROUND_TRIP_H

#include <math.h>
#include <string.h>

#include "ir/formats/model.h"
#include "lib/base/quoting.h"

static inline void require_same_arguments(Arena *arena, ArgumentList first, ArgumentList second);

/* Bytes that are not UTF-8 are written as escapes. */
static inline bool is_same_text(Arena *arena, const char *first, const char *second)
{
    return first && second ? !strcmp(as_utf8(arena, first), second) : first == second;
}

/* The format does not tell a name from a word, nor either from a string that names nothing. */
static inline bool is_text(const Argument *argument)
{
    return argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD || argument->kind == ARGUMENT_STRING;
}

static inline void require_same_argument(Arena *arena, const Argument *first, const Argument *second)
{
    REQUIRE(is_same_text(arena, first->keyword, second->keyword));
    if (first->kind == ARGUMENT_SIZE) {
        REQUIRE(second->kind == ARGUMENT_SIZE || second->kind == ARGUMENT_INTEGER);
        return;
    }
    REQUIRE(is_text(first) ? is_text(second) && is_same_text(arena, first->text, second->text)
                           : first->kind == second->kind);
    switch (first->kind) {
    case ARGUMENT_STRING: REQUIRE(second->kind == ARGUMENT_STRING); break;
    case ARGUMENT_NAME: REQUIRE(second->kind != ARGUMENT_STRING); break;
    case ARGUMENT_LIST: require_same_arguments(arena, first->list, second->list); break;
    case ARGUMENT_DTYPE: REQUIRE(first->dtype == second->dtype); break;
    case ARGUMENT_COMPLEX:
        REQUIRE(first->integer == second->integer);
        REQUIRE(first->imaginary == second->imaginary || (isnan(first->imaginary) && isnan(second->imaginary)));
        break;
    case ARGUMENT_BOOL:
    case ARGUMENT_INTEGER:
    case ARGUMENT_REAL: REQUIRE(first->integer == second->integer); break; /* a real's bits */
    default: break;
    }
}

static inline void require_same_arguments(Arena *arena, ArgumentList first, ArgumentList second)
{
    REQUIRE(first.count == second.count);
    for (int k = 0; k < first.count; k++)
        require_same_argument(arena, &first.items[k], &second.items[k]);
}

static inline void require_same_graph(Arena *arena, const SourceGraph *first, const SourceGraph *second)
{
    REQUIRE(first->inputs.count == second->inputs.count && first->nodes.count == second->nodes.count);
    for (int k = 0; k < first->nodes.count; k++) {
        const SourceNode *node = first->nodes.items[k], *again = second->nodes.items[k];
        REQUIRE(is_same_text(arena, node->target, again->target));
        REQUIRE(is_same_text(arena, source_node_name(node), source_node_name(again)));
        REQUIRE(node->unpacks == again->unpacks && node->regions.count == again->regions.count);
        require_same_arguments(arena, node->arguments, again->arguments);
        for (int r = 0; r < node->regions.count; r++)
            require_same_graph(arena, node->regions.items[r].graph, again->regions.items[r].graph);
    }
    require_same_arguments(arena, first->outputs, second->outputs);
}

/* `model` is what a reader gave, and `diagnostics` what it said. */
static inline void check_round_trip(Arena *arena, SourceModel *model, Diagnostics *diagnostics)
{
    REQUIRE(diagnostics->status == (model ? STATUS_DONE : STATUS_REFUSED) && !model != !diagnostics->text.length);
    if (!model)
        return;
    StoredTensorList tensors = {0};
    const char *text = graph_file_text(arena, model, "converted", &tensors, diagnostics);
    if (!text)
        return;
    if (tensors.count)
        REQUIRE(safetensors_write(arena, path_beside(arena, model->path, "converted"), &tensors, diagnostics));
    const SourceModel *again =
        model_parse(arena, model->path, (Bytes){(const unsigned char *)text, strlen(text)}, NULL, diagnostics);
    if (!again)
        internal_fault("%s%s", text, text_string(&diagnostics->text));
    REQUIRE(again->inputs.count == model->inputs.count && again->weights.count == model->weights.count);
    require_same_graph(arena, &model->graph, &again->graph);
}

#endif
