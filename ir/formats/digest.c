/* Names what a model computes, whatever its weights hold and whichever format it came in. */
#include <inttypes.h>

#include "ir/formats/common/readers.h"
#include "ir/formats/model.h"
#include "ir/source/custom.h"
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
        case ARGUMENT_COMPLEX: text_format(text, "%a%+aj", argument->real, argument->imaginary); break;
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
        FOR_EACH (type, (*node)->results) /* they alone show an export made under autocast */
            text_format(text, " %s", *type ? dtype_name((*type)->dtype) : "-");
        FOR_EACH (region, (*node)->regions)
            describe_graph(text, region->graph);
    }
    describe_arguments(text, graph->outputs);
}

const char *model_digest(Arena *arena, const SourceModel *model)
{
    Arena *scratch = arena_create();
    Text text = {scratch};
    text_append(&text, dtype_name(dtype_is_float(model->default_dtype) ? model->default_dtype : DTYPE_F32));
    describe_graph(&text, &model->graph);
    FOR_EACH (update, model->updates)
        text_format(&text, "\n%s %s", update->target, update->value);
    DigestText digest = digest_text(digest_bytes((Digest){0}, text_bytes(&text)));
    arena_destroy(scratch);
    return arena_string(arena, digest.text);
}

const char *model_digest_with_ops(Arena *arena, const SourceModel *model)
{
    Text text = {arena};
    text_append(&text, model->digest);
    for (int k = 0; model->custom && k < model->custom->definitions.count; k++) {
        const CustomOp *op = model->custom->definitions.items[k];
        if (op->kind != CUSTOM_EXTERNAL && !op->actual) /* it was never needed */
            continue;
        text_format(&text, "\n%s %s %" PRIx64, op->target, op->body ? op->body->digest : op->function, op->fingerprint);
        describe_arguments(&text, op->defaults);
    }
    return arena_string(arena, digest_text(digest_bytes((Digest){0}, text_bytes(&text))).text);
}
