/* Size expressions and types. What is read must print as an expression with the same values. */
#include <string.h>

#include "ir/formats/common/size_parser.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static const Symbol symbols[] = {
    {"n", {1, INT64_MAX}, 5}, {"m", {0, 64}, 3}, {"k", {-9, 9}, -2}, {"i", {INT64_MIN, INT64_MAX}, -7}};

static Sym resolve(SizeParser *parser, const SizePath *path)
{
    const SourceInput *input = parser->context;
    if (!strcmp(path->name, input->name))
        return input_size(parser, input, path);
    for (int k = 0; k < COUNT_OF(symbols); k++)
        if (!strcmp(path->name, symbols[k].name))
            return input->shape.sizes[k];
    return NULL;
}

static int64_t value_near_typical(Sym variable, void *offset)
{
    return variable->symbol->typical + *(const int64_t *)offset;
}

static bool is_undefined(const char *problem)
{
    return strstr(problem, "not finite") || strstr(problem, "by zero");
}

static void check_printing(SizeParser *parser, Sym size)
{
    const char *text = sym_whole_string(size);
    Sym again = size_parse(parser, text);
    /* Floats that hold integers may read back as integers, which shows only past 2^53 or where Python would raise. */
    bool has_floats = strstr(text, "float(");
    if (!again) {
        if (!strstr(parser->problem, "too many") && !strstr(parser->problem, "nested") &&
            !strstr(parser->problem, "64 bits") && !(has_floats && is_undefined(parser->problem)))
            internal_fault("cannot read back %s: %s", text, parser->problem);
        return;
    }
    /* An expression with no bounds may wrap around on the way to its value. */
    bool bounded = !has_floats && size->range.minimum > INT64_MIN && size->range.maximum < INT64_MAX;
    for (int64_t offset = -3; offset <= 3 && (bounded || again == size); offset++)
        if (sym_evaluate(size, value_near_typical, &offset) != sym_evaluate(again, value_near_typical, &offset))
            internal_fault("%s reads back as %s", text, sym_string(again));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Arena *arena = arena_create();
    SymTable *table = sym_table_create(arena);
    Sym sizes[COUNT_OF(symbols)];
    for (int k = 0; k < COUNT_OF(symbols); k++)
        sizes[k] = sym_symbol(table, symbols[k]);
    SizeParser parser = {table, resolve, &(SourceInput){"x", DTYPE_F32, {COUNT_OF(symbols), sizes}}};
    const char *text = arena_substring(arena, (const char *)bytes, length);
    DType dtype;
    Shape shape;
    Sym size = size_parse(&parser, text);
    REQUIRE(!size != !parser.problem);
    if (size)
        check_printing(&parser, size);
    else if (type_parse(&parser, text, &dtype, &shape, NULL))
        REQUIRE(shape.rank <= MAXIMUM_RANK);
    arena_destroy(arena);
    return 0;
}
