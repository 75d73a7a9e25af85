/* Names what a model computes, whatever its weights hold and whichever format it came in. */
#include <inttypes.h>

#include "ir/formats/common/readers.h"
#include "lib/base/digest.h"

static void describe_arguments(Text *text, ArgumentList arguments)
{
    FOR_EACH (argument, arguments) {
        text_format(text, " %s=", argument->keyword ? argument->keyword : "");
        switch (argument->kind) {
        case ARGUMENT_NONE: break;
        case ARGUMENT_BOOL:
        case ARGUMENT_INTEGER: text_format(text, "%" PRId64, argument->integer); break;
        case ARGUMENT_REAL: text_format(text, "%a", argument->real); break;
        case ARGUMENT_STRING:
        case ARGUMENT_NAME:
        case ARGUMENT_WORD: text_append(text, argument->text); break;
        case ARGUMENT_DTYPE: text_append(text, dtype_name(argument->dtype)); break;
        case ARGUMENT_SIZE: text_append(text, sym_string(argument->size)); break;
        case ARGUMENT_LIST: describe_arguments(text, argument->list); break;
        }
    }
    text_append(text, ";");
}

static void describe_graph(Text *text, const SourceGraph *graph)
{
    FOR_EACH (node, graph->nodes) {
        text_format(text, "\n%s %s", source_node_name(*node), (*node)->target);
        describe_arguments(text, (*node)->arguments);
        FOR_EACH (region, (*node)->regions)
            describe_graph(text, region->graph);
    }
    describe_arguments(text, graph->outputs);
}

const char *model_digest(Arena *arena, const SourceModel *model)
{
    Arena *scratch = arena_create();
    Text text = {scratch};
    describe_graph(&text, &model->graph);
    FOR_EACH (update, model->updates)
        text_format(&text, "\n%s %s", update->target, update->value);
    DigestText digest = digest_text(digest_bytes((Digest){0}, text_bytes(&text)));
    arena_destroy(scratch);
    return arena_string(arena, digest.text);
}
