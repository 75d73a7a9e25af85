/* What must hold of whatever the .pt2 reader accepts or refuses. */
#ifndef FXC_TEST_PT2_CHECKS_H
#define FXC_TEST_PT2_CHECKS_H

#include "ir/formats/common/readers.h"
#include "ir/formats/weights/view.h"
#include "test/fuzz/zip_builder.h"

/* Reads the weight's first and last byte, for ASan to judge. */
static inline void touch_weight(const SourceWeight *weight)
{
    const volatile unsigned char *bytes = weight->data;
    int64_t length = weight_span(weight) * dtype_bytes(weight->dtype);
    if (length)
        (void)bytes[0], (void)bytes[length - 1];
}

static inline void touch_arguments(Text *seen, ArgumentList arguments)
{
    FOR_EACH (argument, arguments) {
        text_append(seen, argument->keyword ? argument->keyword : "");
        if (argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_STRING)
            text_append(seen, argument->text);
        else if (argument->kind == ARGUMENT_LIST)
            touch_arguments(seen, argument->list);
    }
}

static inline void touch_graph(Text *seen, const SourceGraph *graph)
{
    FOR_EACH (node, graph->nodes) {
        text_format(seen, "%s%s", source_node_name(*node), (*node)->origin ? (*node)->origin : "");
        touch_arguments(seen, (*node)->arguments);
        FOR_EACH (region, (*node)->regions)
            touch_graph(seen, region->graph);
    }
    touch_arguments(seen, graph->outputs);
}

/* The archive is refused with a reason, or else nothing in the model points into the memory that the reader freed. */
static inline void check_archive(Arena *arena, Bytes file, const char *model_name)
{
    Diagnostics diagnostics = {{arena}};
    SourceModel model = {"model.pt2", sym_table_create(arena)};
    bool read = pt2_read(&model, file, &(ReadOptions){.model_name = model_name}, &diagnostics);
    REQUIRE(diagnostics.status == (read ? STATUS_DONE : STATUS_REFUSED));
    if (!read)
        return;
    Text seen = {arena};
    FOR_EACH (symbol, model.symbols)
        text_append(&seen, sym_string(*symbol));
    FOR_EACH (input, model.inputs)
        text_append(&seen, input->name);
    FOR_EACH (guard, model.guards)
        text_format(&seen, "%s%d", guard->text, sym_is_constant(guard->condition));
    FOR_EACH (update, model.updates)
        text_format(&seen, "%s%s", update->target, update->value);
    FOR_EACH (weight, model.weights) {
        text_format(&seen, "%s%s", weight->name, weight->key);
        touch_weight(weight);
    }
    touch_graph(&seen, &model.graph);
}

#endif
