/* The weights in the plan's C file: their names and types, and the constants that outlast a swap. */
#include "codegen/artifact/variant.h"
#include "ir/source/weight_values.h"
#include "lib/codecs/safetensors_header.h"

typedef struct {
    const WeightsFile *file;
    bool is_external;
    Text constants;
    int64_t *ends; /* of each weight's bytes in those; 0 until it is there */
} Keeper;

static void append_piece(Bytes piece, void *text)
{
    text_append_bytes(text, piece.bytes, piece.length);
}

/* As PlanWeight.kept. External weights are what a checkpoint replaces, so their constants get a copy in the library. */
static int64_t keep(Keeper *keeper, int place)
{
    static const char padding[SAFETENSORS_ALIGNMENT];
    const NamedWeight *weight = &keeper->file->sorted.items[place],
                      *stored = &keeper->file->sorted.items[weight->equal];
    Text *constants = &keeper->constants;
    if (!weight->is_constant || weight->owner != place)
        return PLAN_NONE;
    if (weight->is_zeros || !weight->bytes)
        return PLAN_KEPT_AS_ZEROS;
    if (!keeper->is_external)
        return (int64_t)(keeper->file->header.length + stored->offset);
    int64_t *end = &keeper->ends[weight->equal];
    if (!*end) {
        if (stored->bytes > PLAN_MOST_KEPT_BYTES - constants->length)
            return PLAN_TOO_LARGE_TO_KEEP;
        weight_stream(stored->source, append_piece, constants);
        *end = (int64_t)constants->length;
        text_append_bytes(constants, padding, -constants->length % sizeof padding);
    }
    return *end - (int64_t)stored->bytes;
}

void weight_tables_define(const Package *package, WeightsPlace place, Source *source, Text *library)
{
    Arena *arena = source->text.arena;
    const WeightsFile *file = &package->weights;
    Keeper keeper = {file, place == WEIGHTS_EXTERNAL, {arena}, NEW_ARRAY(arena, int64_t, file->sorted.count)};
    Table rows = table_create(source, &weight_type), names = table_create(source, &names_type);
    Table sizes = table_create(source, &int64_type), constants = sizes;
    FOR_EACH (weight, file->sorted) {
        PlanWeight row = {table_push_name(&names, weight->name),
                          plan_data_type(weight->source->dtype),
                          {sizes.count, weight->source->shape.rank},
                          weight->owner,
                          weight->tie,
                          keep(&keeper, rows.count)};
        table_push(&rows, &row);
        table_remark(&rows, weight->name);
        for (int d = 0; d < row.shape.count; d++)
            table_push(&sizes, &weight->sizes[d]);
        table_remark(&sizes, weight->name);
    }
    for (size_t at = 0; at < keeper.constants.length; at += sizeof(int64_t))
        table_push(&constants, keeper.constants.bytes + at);
    if (rows.count)
        text_append(&source->text, "/* name, type, shape, owner, tie, kept */\n");
    text_format(library, "    .weights = %s,\n", table_define(source, &rows, NULL, "weights"));
    text_format(library, "    .weight_names = %s,\n", table_define(source, &names, NULL, "weight_names"));
    text_format(library, "    .weight_sizes = %s,\n", table_define(source, &sizes, NULL, "weight_sizes"));
    text_format(library, "    .weight_count = %d,\n    .identity = \"%s\",\n", rows.count, file->identity);
    if (constants.count)
        text_format(library, "    .constants = %s,\n", table_define(source, &constants, NULL, "kept_constants"));
    if (file->is_quantized)
        text_append(library, "    .is_quantized = 1,\n");
}
