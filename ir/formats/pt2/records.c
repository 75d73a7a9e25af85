/* The type, shape and strides that an exported program records for each tensor. */
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"

static Sym resolve_symbol(SizeParser *parser, const SizePath *path)
{
    const Pt2Reader *reader = parser->context;
    return map_find_string(&reader->symbols, path->name);
}

void pt2_start_records(Pt2Reader *reader)
{
    record_parser_start(&reader->records, (SizeParser){reader->model->table, resolve_symbol, reader});
}

/* An expression that we cannot read counts as one that depends on data. Few are distinct, so each is parsed once. */
static Sym read_number(Pt2Reader *reader, const Tree *number)
{
    const Tree *variant = pt2_variant(reader, number);
    if (strcmp(variant->key, "as_expr") != 0)
        return sym_constant(reader->model->table, pt2_expect(reader, variant, TREE_INTEGER, "size")->integer);
    const char *text = pt2_field(reader, variant, "expr_str", TREE_STRING)->text;
    void **slot = map_slot_string(reader->scratch, &reader->expressions, text);
    if (!*slot)
        *slot = (void *)size_parse(&reader->records.parser, text);
    if (!*slot)
        *slot = (void *)record_unknown(&reader->records, text);
    return *slot;
}

bool pt2_sizes_and_strides(Pt2Reader *reader, const Tree *meta, TreeList *sizes, TreeList *strides)
{
    pt2_require_strided(reader, tree_find(meta, "layout"));
    *sizes = pt2_field(reader, meta, "sizes", TREE_LIST)->children;
    *strides = pt2_field(reader, meta, "strides", TREE_LIST)->children;
    if (sizes->count == strides->count && sizes->count <= MAXIMUM_RANK)
        return true;
    pt2_refuse(reader, "it has %d sizes and %d strides; they must match, and be at most %d", sizes->count,
               strides->count, MAXIMUM_RANK);
    return false;
}

const SourceType *pt2_record(Pt2Reader *reader, const Tree *meta)
{
    DType dtype = pt2_dtype(reader, tree_find(meta, "dtype"));
    TreeList sizes, strides;
    if (!pt2_sizes_and_strides(reader, meta, &sizes, &strides))
        return NULL;
    Sym shape[MAXIMUM_RANK], steps[MAXIMUM_RANK];
    for (int d = 0; d < sizes.count; d++) {
        shape[d] = read_number(reader, &sizes.items[d]);
        steps[d] = read_number(reader, &strides.items[d]);
        if (shape[d]->range.maximum < 0 || steps[d]->range.maximum < 0)
            pt2_refuse(reader, "the archive is malformed: a size or a stride is negative");
    }
    Sym offset = read_number(reader, tree_find(meta, "storage_offset"));
    return record_create(reader->model->table, dtype, (Shape){sizes.count, shape}, steps,
                         offset->range.maximum < 0 ? NULL : offset);
}

/* The example's value of a size, a stride or an offset; 0 when there is none. */
static int64_t example_of(const Tree *number)
{
    const Tree *expression = tree_find(number, "as_expr");
    const Tree *value = tree_find(expression ? tree_find(expression, "hint") : number, "as_int");
    return tree_is(value, TREE_INTEGER) && value->integer > 0 ? value->integer : 0;
}

/* An example that is a slice has symbols of its own for its strides, which no call gives. At other sizes such a
 * dimension keeps the gap that it left after the next one in. */
static const Sym *strides_with_gaps(Pt2Reader *reader, Shape shape, const Sym *known, TreeList examples)
{
    Sym *strides = COPY_ARRAY(reader->arena, Sym, known, shape.rank), extent = sym_constant(reader->model->table, 1);
    for (uint64_t taken = 0;;) {
        int next = -1;
        for (int d = shape.rank - 1; d >= 0; d--)
            if (!(taken >> d & 1) && (next < 0 || example_of(&examples.items[d]) < example_of(&examples.items[next])))
                next = d;
        if (next < 0)
            return strides;
        taken |= UINT64_C(1) << next;
        if (!strides[next])
            strides[next] = sym_subtract(sym_add_int(extent, example_of(&examples.items[next])),
                                         sym_constant(extent->table, sym_typical(extent)));
        if (!sym_is(strides[next], 0) && !sym_is(shape.sizes[next], 1))
            extent = sym_multiply(strides[next], shape.sizes[next]);
    }
}

SourceLayout pt2_input_layout(Pt2Reader *reader, const Tree *meta, Shape shape)
{
    const SourceType *type = pt2_record(reader, meta);
    if (reader->failed)
        return (SourceLayout){0};
    SourceLayout layout = type->layout;
    TreeList examples = tree_find(meta, "strides")->children;
    Sym known[MAXIMUM_RANK];
    bool is_slice = layout.strides; /* also one whose only gap follows a dimension of size 1, which a guard may name */
    for (int d = 0; d < shape.rank; d++) {
        Sym stride = read_number(reader, &examples.items[d]);
        known[d] = stride->late ? NULL : stride;
        is_slice |= stride->late;
    }
    if (is_slice)
        layout = (SourceLayout){.strides = strides_with_gaps(reader, shape, known, examples)};
    int64_t offset = example_of(tree_find(meta, "storage_offset"));
    layout.offset = offset ? sym_constant(reader->model->table, offset) : NULL;
    bool is_plain = layout.order && order_is_identity(layout.order, shape.rank) && !layout.offset;
    return is_plain ? (SourceLayout){0} : layout;
}

static bool same_device(const Tree *x, const Tree *y)
{
    const Tree *first = tree_find(x, "device"), *second = tree_find(y, "device");
    const char *kinds[] = {tree_text(tree_find(first, "type")), tree_text(tree_find(second, "type"))};
    const Tree *numbers[] = {tree_find(first, "index"), tree_find(second, "index")};
    if (kinds[0] && kinds[1] && strcmp(kinds[0], kinds[1]) != 0)
        return false;
    return !tree_is(numbers[0], TREE_INTEGER) || !tree_is(numbers[1], TREE_INTEGER) ||
           numbers[0]->integer == numbers[1]->integer;
}

/* A move to another device is a copy, and devices are known only here. */
static void copy_if_moved(Pt2Reader *reader, const Map *tensors, SourceNode *node)
{
    if ((!after_prefix(node->target, "aten.to.") && !after_prefix(node->target, "aten.type_as.")) ||
        !node->arguments.count || node->arguments.items[0].kind != ARGUMENT_NAME || !node->results.items[0] ||
        same_device(map_find_string(tensors, node->arguments.items[0].text),
                    map_find_string(tensors, node->names.items[0])))
        return;
    node->target = "aten._to_copy.default";
    node->arguments.count = 1;
    PUSH(reader->arena, node->arguments, (Argument){ARGUMENT_DTYPE, "dtype", .dtype = node->results.items[0]->dtype});
}

void pt2_record_results(Pt2Reader *reader, const Map *tensors, SourceNode *node)
{
    bool has_tensor = false;
    FOR_EACH (name, node->names) {
        const Tree *meta = *name ? map_find_string(tensors, *name) : NULL;
        PUSH(reader->arena, node->results, meta ? pt2_record(reader, meta) : NULL);
        has_tensor |= meta != NULL;
    }
    if (has_tensor)
        copy_if_moved(reader, tensors, node);
    else
        node->results.count = 0;
}
