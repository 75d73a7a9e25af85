#include "ir/formats/common/record.h"

#include <string.h>

#include "ir/formats/common/spelling.h"

Sym record_unknown(RecordParser *record, const char *name)
{
    SymTable *table = record->parser.table;
    void **slot = map_slot_string(sym_table_arena(table), &record->unknown, name);
    if (!*slot)
        *slot = (void *)sym_symbol(table, (Symbol){"?", {1, INT64_MAX}, 2, .late = true});
    return *slot;
}

static Sym resolve(SizeParser *parser, const SizePath *path)
{
    RecordParser *record = parser->context;
    Sym size = record->known.resolve(&record->known, path);
    return size || path->steps.count || path->has_dimension ? size : record_unknown(record, path->name);
}

void record_parser_start(RecordParser *record, SizeParser known)
{
    *record = (RecordParser){{known.table, resolve, record}, known};
}

static const Sym *without_unknowns(Arena *arena, const Sym *sizes, int count)
{
    Sym *known = NEW_ARRAY(arena, Sym, count);
    for (int d = 0; d < count; d++)
        known[d] = sizes[d]->late ? NULL : sizes[d];
    return known;
}

SourceType *record_create(SymTable *table, DType dtype, Shape sizes, const Sym *strides, Sym offset)
{
    Arena *arena = sym_table_arena(table);
    SourceType *type = NEW(arena, SourceType);
    *type = (SourceType){dtype, {sizes.rank, without_unknowns(arena, sizes.sizes, sizes.rank)}};
    if (!strides)
        return type;
    int order[MAXIMUM_RANK];
    bool unknown = false;
    for (int d = 0; d < sizes.rank; d++)
        unknown |= strides[d]->late;
    /* An order fixes the strides of dimensions of size 1 too, on which memory formats depend. */
    Density density = shape_dense_order(sizes, strides, order);
    if (density == DENSE || (density == DENSE_BUT_FOR_ONES && unknown))
        type->layout.order = COPY_ARRAY(arena, int, order, sizes.rank);
    else
        type->layout.strides = without_unknowns(arena, strides, sizes.rank);
    type->layout.offset = offset && !offset->late && !sym_is(offset, 0) ? offset : NULL;
    return type;
}

/* ---- Text ---- */

static bool accept(const char **text, const char *word)
{
    const char *rest = after_prefix(*text + strspn(*text, " "), word);
    *text = rest ? rest : *text;
    return rest;
}

static const Sym *parse_numbers(SizeParser *parser, const char **text, const char *what, int count)
{
    Arena *arena = sym_table_arena(parser->table);
    Shape numbers;
    if (!shape_parse(parser, *text, &numbers, text))
        return NULL;
    if (numbers.rank == count)
        return without_unknowns(arena, numbers.sizes, count);
    parser->problem = arena_format(arena, "'%s' has %d entries, and needs %d", what, numbers.rank, count);
    return NULL;
}

/* `numbers` is NULL for 0, 1, 2, ... */
static const int *order_of(SizeParser *parser, const Sym *numbers, int rank)
{
    int *order = NEW_ARRAY(sym_table_arena(parser->table), int, rank);
    uint64_t taken = 0;
    for (int d = 0; d < rank; d++) {
        int64_t dimension = !numbers ? d : numbers[d] && sym_is_constant(numbers[d]) ? numbers[d]->value : -1;
        if (dimension < 0 || dimension >= rank || (taken >> dimension & 1)) {
            parser->problem = "'dim_order' must list each dimension once";
            return NULL;
        }
        taken |= UINT64_C(1) << dimension;
        order[d] = (int)dimension;
    }
    return order;
}

bool layout_parse(SizeParser *parser, const char *text, int rank, SourceLayout *layout)
{
    *layout = (SourceLayout){0};
    if (accept(&text, "contiguous")) {
        layout->order = order_of(parser, NULL, rank);
    } else if (accept(&text, "dim_order")) {
        const Sym *numbers = parse_numbers(parser, &text, "dim_order", rank);
        layout->order = numbers ? order_of(parser, numbers, rank) : NULL;
    } else if (accept(&text, "strides")) {
        layout->strides = parse_numbers(parser, &text, "strides", rank);
    }
    if (layout_is_recorded(*layout) && accept(&text, "offset")) {
        const Sym *offset = parse_numbers(parser, &text, "offset", 1);
        layout->offset = offset ? *offset : NULL;
    }
    if (!parser->problem && text[strspn(text, " ")])
        parser->problem = "only 'contiguous', 'dim_order[...]' or 'strides[...]', then 'offset[...]', may follow it";
    return !parser->problem;
}

SourceType *record_parse(RecordParser *record, const char *text)
{
    SizeParser *parser = &record->parser;
    DType dtype;
    Shape shape;
    if (!type_parse(parser, text, &dtype, &shape, &text))
        return NULL;
    SourceType *type = record_create(parser->table, dtype, shape, NULL, NULL);
    return layout_parse(parser, text, shape.rank, &type->layout) ? type : NULL;
}

static void append_numbers(Text *text, const char *before, const Sym *numbers, int count)
{
    text_format(text, "%s[", before);
    for (int d = 0; d < count; d++)
        text_format(text, "%s%s", d ? ", " : "", numbers[d] ? sym_whole_string(numbers[d]) : "?");
    text_append(text, "]");
}

const char *layout_text(Arena *arena, SourceLayout layout, int rank)
{
    Text text = {arena};
    if (layout.strides) {
        append_numbers(&text, " strides", layout.strides, rank);
    } else if (layout.order && order_is_identity(layout.order, rank)) {
        text_append(&text, " contiguous");
    } else if (layout.order) {
        for (int d = 0; d < rank; d++)
            text_format(&text, "%s%d", d ? ", " : " dim_order[", layout.order[d]);
        text_append(&text, "]");
    }
    if (layout.offset)
        append_numbers(&text, " offset", &layout.offset, 1);
    return text_string(&text);
}

const char *record_text(Arena *arena, const SourceType *type)
{
    Text text = {arena};
    append_numbers(&text, dtype_name(type->dtype), type->shape.sizes, type->shape.rank);
    text_append(&text, layout_text(arena, type->layout, type->shape.rank));
    return text_string(&text);
}
