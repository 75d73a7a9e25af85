/* One variant's program as the C tables of runtime/plan.h, whose terms these files use. */
#ifndef FXC_CODEGEN_ARTIFACT_TABLES_H
#define FXC_CODEGEN_ARTIFACT_TABLES_H

#include "codegen/artifact/artifact.h"
#include "lib/base/map.h"

/* The rows of an array's initializer. */
typedef struct {
    Text rows;
    int count;
} Table;

typedef struct {
    int first, count;
} Range;

typedef struct TableSymbol {
    Sym sym;
    int index, value;
    int input, dimension; /* what it is solved from, or -1 */
    bool checked;         /* the guards enforce its range */
    IntList dependents;
} TableSymbol;
typedef LIST(TableSymbol *) TableSymbolList;

typedef enum { PHASE_PREPARE, PHASE_RUN } Phase;

typedef struct {
    const Buffer *buffer;
    int index;
    Phase phase; /* the last that uses it */
    int place;
} TableBuffer;

typedef struct {
    Package *package;
    Arena *arena;
    const Program *program;
    Table expressions, input_sizes, guards, output_sizes, indices, arguments, launches, pieces, steps;

    Map expression_of_key, expression_of_sym, symbol_of_sym;
    LIST(TableSymbolList) late_symbols_of; /* by expression */
    TableSymbolList symbols;
    Sym unsolved; /* a symbol that is needed, and that nothing gives a value */

    Map buffer_of_key;
    LIST(TableBuffer *) buffers; /* without the first two, which are fixed */
    Map kernel_of_code;
    Map place_of_step; /* among the kernels of the description */
    Phase phase;
    bool uses_error_word;
} Tables;

/* ---- tables.c ---- */

/* Returns the row's index. The remark may be NULL, and may hold any text. */
int table_add(Table *table, const char *remark, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Defines the array, and returns its name; or "NULL" for an empty one, which C does not allow. */
const char *table_define(Text *text, const Table *table, const char *type, const char *name);
const char *range_text(Arena *arena, Range range);
Range add_indices(Tables *tables, IntList indices, const char *remark);

/* Appends the tables and a PlanVariant called `name`. */
bool variant_define(Package *package, const Variant *variant, const char *name, const char *gpu_code, Text *text,
                    ArenaSizes *sizes);

/* ---- values.c ---- */

/* Adds the given sizes, which come first, and solves the symbols from them. */
void add_input_sizes(Tables *tables);
int value_of(Tables *tables, Sym expression);
int value_of_constant(Tables *tables, int64_t constant);
int value_of_operation(Tables *tables, const char *operation, int left, int right);
TableSymbol *symbol_of(Tables *tables, Sym symbol);
/* A PlanFormula's initializer. */
const char *formula_text(Tables *tables, Sym expression, const char *text);
/* Call last, when no more expressions can depend on a late symbol. */
Table symbol_rows(Tables *tables);

/* ---- buffers.c ---- */

typedef struct {
    int prepared, while_preparing, temporary; /* values */
    ArenaSizes typical;
} Arenas;

/* Enters the buffer as used in the present phase. Tied weights are one buffer. */
TableBuffer *use_buffer(Tables *tables, const Buffer *buffer);
Table buffer_rows(Tables *tables, Arenas *arenas);

/* ---- steps.c ---- */

/* The run comes first, since it decides which weights the prepare steps may release. */
Range add_run_steps(Tables *tables);
Range add_prepare_steps(Tables *tables);

bool shape_is_late(Shape shape);

#endif
