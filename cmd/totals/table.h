/* Columns of text, and the quantities in them. */
#ifndef FXC_CMD_TOTALS_TABLE_H
#define FXC_CMD_TOTALS_TABLE_H

#include "lib/base/list.h"
#include "lib/base/text.h"

enum { MOST_COLUMNS = 10 };

typedef struct {
    const char *cells[MOST_COLUMNS]; /* up to the first NULL */
} Line;
typedef LIST(Line) LineList;

/* `numeric` has a bit for each column that is aligned on the right. */
void print_lines(Text *text, LineList lines, int indent, unsigned numeric);

/* "1.5 MB" */
const char *quantity_text(Arena *arena, double amount, const char *unit);

#endif
