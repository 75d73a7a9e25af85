#include "ir/sym/transfer.h"

#include "ir/sym/internal.h"
#include "lib/base/diagnostics.h"
#include "lib/base/stream.h"

Sym sym_in_clone(const SymTable *clone, Sym original)
{
    return original ? clone->by_id.items[original->id] : NULL;
}

/* In the order of their ids, which is also the order of a sum's terms, so that nothing is simplified again. */
SymTable *sym_table_clone(Arena *arena, const SymTable *original)
{
    SymTable *clone = sym_table_create(arena);
    for (int id = clone->by_id.count; id < original->by_id.count; id++) {
        Sym a = original->by_id.items[id], operands[a->count + 1];
        for (int k = 0; k < a->count; k++)
            operands[k] = sym_in_clone(clone, a->operands[k]);
        if (a->kind != SYM_SYMBOL) {
            sym_intern(clone, a->kind, a->value, operands, a->coefficients, a->count);
            continue;
        }
        Symbol symbol = *a->symbol;
        symbol.definition = sym_in_clone(clone, symbol.definition);
        sym_symbol(clone, symbol);
    }
    clone->fresh_count = original->fresh_count;
    return clone;
}

/* A tag is one of these, a kind above FIRST_KIND, or the complement of an earlier node's number. */
enum { TAG_NULL, TAG_ARGUMENT, FIRST_KIND };

static void number(SymWriter *writer, Sym a)
{
    sym_entry(a)->written = writer->mark;
    sym_entry(a)->written_number = writer->count++;
}

SymWriter sym_writer(Text *text, SymTable *table, SymList known)
{
    SymWriter writer = {text, ++table->visits};
    FOR_EACH (symbol, known)
        number(&writer, *symbol);
    return writer;
}

void sym_write(SymWriter *writer, Sym a)
{
    Text *text = writer->text;
    if (!a || sym_entry(a)->written == writer->mark) {
        put_integer(text, a ? ~sym_entry(a)->written_number : TAG_NULL);
        return;
    }
    put_integer(text, FIRST_KIND + a->kind);
    if (a->kind == SYM_SYMBOL) {
        const int64_t facts[] = {a->range.minimum, a->range.maximum, sym_typical(a), sym_likely(a), a->late};
        for (int k = 0; k < COUNT_OF(facts); k++)
            put_integer(text, facts[k]);
        PUSH(text->arena, writer->arguments, a);
    } else {
        put_integer(text, a->kind == SYM_INDEX ? 0 : a->value);
        put_integer(text, a->count);
    }
    for (int k = 0; k < a->count; k++) {
        if (a->kind == SYM_SUM)
            put_integer(text, a->coefficients[k]);
        sym_write(writer, a->operands[k]);
    }
    number(writer, a);
}

void sym_write_as_argument(SymWriter *writer, Sym value, int64_t multiple)
{
    REQUIRE(sym_is_constant(value) && value->value >= 0);
    put_integer(writer->text, TAG_ARGUMENT);
    put_integer(writer->text, multiple);
    put_integer(writer->text, value->value % multiple);
    PUSH(writer->text->arena, writer->arguments, sym_constant(value->table, value->value / multiple));
}

SymReader sym_reader(Arena *arena, Bytes *rest, SymTable *table, SymList known)
{
    known.capacity = known.count; /* so that growing copies it */
    return (SymReader){arena, rest, table, known};
}

static Sym add_symbol(SymReader *reader, Symbol symbol)
{
    PUSH(reader->arena, reader->symbols, sym_symbol(reader->table, symbol));
    return LAST(reader->symbols);
}

static Sym read_node(SymReader *reader, SymKind kind)
{
    Bytes *rest = reader->rest;
    if (kind == SYM_SYMBOL) {
        Symbol symbol = {0};
        symbol.range.minimum = take_integer(rest);
        symbol.range.maximum = take_integer(rest);
        symbol.typical = take_integer(rest);
        symbol.likely = take_integer(rest);
        symbol.late = take_integer(rest);
        return add_symbol(reader, symbol);
    }
    struct SymNode form = {kind, .table = reader->table, .value = take_integer(rest)};
    form.count = take_int(rest);
    if (!form.count)
        return sym_constant(reader->table, form.value);
    REQUIRE(form.count > 0 && form.count <= MAXIMUM_TERMS);
    Sym operands[form.count];
    int64_t coefficients[form.count];
    for (int k = 0; k < form.count; k++) {
        coefficients[k] = kind == SYM_SUM ? take_integer(rest) : 0;
        operands[k] = sym_read(reader);
    }
    form.coefficients = coefficients;
    return kind == SYM_INDEX ? sym_fresh_index(operands[0]) : sym_rebuild(&form, operands);
}

Sym sym_read(SymReader *reader)
{
    int tag = take_int(reader->rest);
    if (tag <= TAG_NULL) {
        REQUIRE(~tag < reader->nodes.count);
        return tag ? reader->nodes.items[~tag] : NULL;
    }
    if (tag == TAG_ARGUMENT) {
        int64_t multiple = take_integer(reader->rest), remainder = take_integer(reader->rest);
        Sym symbol = add_symbol(reader, (Symbol){.range = {0, INT64_MAX}});
        return sym_add_int(sym_multiply_int(symbol, multiple), remainder);
    }
    PUSH(reader->arena, reader->nodes, read_node(reader, (SymKind)(tag - FIRST_KIND)));
    return LAST(reader->nodes);
}
