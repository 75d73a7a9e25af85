#include "cmd/totals/table.h"

#include <string.h>

enum { WIDEST_COLUMN = 48 };

const char *quantity_text(Arena *arena, double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int prefix = 0;
    for (; amount >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++)
        amount /= 1000;
    return arena_format(arena, "%.3g %s%s", amount, prefixes[prefix], unit);
}

/* A cell that is wider than its column pushes the rest of its own line along. */
void print_lines(Text *text, LineList lines, int indent, unsigned numeric)
{
    int widths[MOST_COLUMNS] = {0};
    FOR_EACH (line, lines)
        for (int c = 0; c < MOST_COLUMNS && line->cells[c]; c++) {
            int width = (int)strlen(line->cells[c]);
            if (width > widths[c] && width <= WIDEST_COLUMN)
                widths[c] = width;
        }
    FOR_EACH (line, lines) {
        int padding = indent;
        for (int c = 0; c < MOST_COLUMNS && line->cells[c]; c++) {
            int width = (int)strlen(line->cells[c]), spare = width < widths[c] ? widths[c] - width : 0;
            int before = numeric >> c & 1 ? spare : 0;
            if (width)
                text_format(text, "%*s%s", padding + before, "", line->cells[c]);
            padding = (width ? spare - before : padding + spare) + 2;
        }
        text_append(text, "\n");
    }
}
