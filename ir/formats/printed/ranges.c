/* The line that ends a printed exported program, such as `Range constraints: {s0: VR[17, int_oo]}`. It can be all that
 * is left of a Python `if` on a size. */
#include <string.h>

#include "ir/formats/common/size_parser.h"
#include "ir/formats/printed/reader.h"

typedef struct {
    PrintedReader *reader;
    bool depends_on_data;
} RangeReader;

static Sym resolve_symbol(SizeParser *parser, const SizePath *path)
{
    RangeReader *range = parser->context;
    Sym symbol = map_find_string(&range->reader->symbols, path->name);
    range->depends_on_data = !symbol;
    return path->steps.count || path->has_dimension ? NULL : symbol;
}

/* The text before `end` on this line. */
static const char *take_until(PrintedReader *reader, const char *end)
{
    const char *found = strstr(reader->next, end);
    if (!found || memchr(reader->next, '\n', (size_t)(found - reader->next))) {
        printed_refuse_expecting(reader, "a range such as 's0: VR[2, 64]'");
        return "";
    }
    const char *text = arena_substring(reader->arena, reader->next, (size_t)(found - reader->next));
    reader->next = found + strlen(end);
    return text;
}

static void add_bound(PrintedReader *reader, SizeParser *parser, Sym size, const char *bound, bool is_minimum)
{
    if (reader->failed || !strcmp(bound, is_minimum ? "-int_oo" : "int_oo"))
        return;
    Sym limit = size_parse(parser, bound);
    if (!limit || !sym_is_constant(limit)) {
        printed_refuse(reader, "'%s' is no bound for %s", bound, sym_string(size));
        return;
    }
    if (is_minimum && limit->value <= 2) /* PyTorch does not enforce it */
        return;
    Guard guard = {
        is_minimum ? sym_less_equal(limit, size) : sym_less_equal(size, limit),
        arena_format(reader->arena, "%s %s %s", sym_string(size), is_minimum ? ">=" : "<=", sym_string(limit))};
    if (sym_is(guard.condition, 0))
        printed_refuse(reader, "no input can meet the guard %s", guard.text);
    else if (!sym_is(guard.condition, 1))
        PUSH(reader->arena, reader->model->guards, guard);
}

/* The range of a value that depends on data is enforced by assertions in the graph. */
static void read_range(PrintedReader *reader)
{
    const char *key = take_until(reader, ": VR["), *minimum = take_until(reader, ", ");
    const char *maximum = take_until(reader, "]");
    RangeReader range = {reader};
    SizeParser parser = {reader->model->table, resolve_symbol, &range};
    Sym size = size_parse(&parser, key);
    if (size) {
        add_bound(reader, &parser, size, minimum, true);
        add_bound(reader, &parser, size, maximum, false);
    } else if (!range.depends_on_data) {
        printed_refuse(reader, "cannot understand the range of %s: %s", key, parser.problem);
    }
}

void printed_read_ranges(PrintedReader *reader)
{
    static const char title[] = "Range constraints:";
    const char *found = strstr(reader->next, title);
    if (!found)
        return;
    for (; reader->next < found; reader->next++)
        reader->line += *reader->next == '\n';
    reader->next += strlen(title);
    printed_expect(reader, "{");
    reader->brackets++;
    do
        if (printed_peek(reader) != '}')
            read_range(reader);
    while (printed_accept(reader, ","));
    printed_expect(reader, "}");
    reader->brackets--;
}
