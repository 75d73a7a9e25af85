/* One variant's program as the C tables of runtime/plan.h, whose terms these files use. */
#ifndef FXC_CODEGEN_ARTIFACT_VARIANT_H
#define FXC_CODEGEN_ARTIFACT_VARIANT_H

#include "codegen/artifact/recipes.h"
#include "codegen/artifact/table.h"
#include "lib/base/map.h"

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
    const Package *package;
    Arena *arena;
    const Program *program;
    const Entry *entry;
    const Recipes *recipes;
    const Map *kernel_of_code;
    Table expressions, input_sizes, guards, output_sizes, indices, arguments, launches, pieces, steps;
    Table symbol_rows, buffer_rows, buffer_names, recipe_rows;

    Map expression_of_key, expression_of_sym, symbol_of_sym;
    LIST(TableSymbolList) late_symbols_of; /* by expression */
    TableSymbolList symbols;
    Sym unsolved; /* a symbol that is needed, and that nothing gives a value */

    TableBuffer **entry_of_id, **entry_of_weight; /* the many; inputs, outputs and state are in the map */
    Map entry_of_position;
    LIST(TableBuffer *) buffers; /* without the first two, which are fixed */
    int described;               /* the place of the next kernel among those of the description */
    Phase phase;
    bool uses_error_word, uses_size_function;
} Tables;

/* ---- module.c ---- */

/* The code for one target, which all entry points use. */
typedef struct {
    const char *members; /* of a PlanVariant, which name it */
    Map kernel_of_code;  /* an int for each KernelCode */
} Module;

/* Appends the kernels of the artifact's variant. False after an error. */
bool module_define(Package *package, Source *source, int variant, Module *module);

/* ---- variant.c ---- */

PlanRange add_indices(Tables *tables, IntList indices, const char *remark);

/* The share of the C file that is one entry point's on one target. */
typedef struct {
    const Program *program;
    const Entry *entry;
    const Recipes *recipes;
    const Module *module;
    const char *name; /* of its PlanVariant */
    Source source;
    Bytes description;
    Sym unsolved; /* as in Tables */
} VariantSource;

/* Writes only to the variant's source and its program's SymTable, so other variants may be defined meanwhile. */
void variant_define(const Package *package, VariantSource *variant);
bool variant_check(const Package *package, const VariantSource *variant);

/* ---- tensors.c ---- */

/* The states of a library, as its entry points are defined. */
typedef struct {
    Table weights; /* that each starts as */
    Map shared;    /* an int for each that several may have */
} States;

/* Defines an entry point's inputs, outputs and state, and adds the members of its PlanEntry. */
void tensors_define(const Package *package, const Entry *entry, States *states, Source *source, Text *members);

/* ---- values.c ---- */

/* Adds the given sizes, which come first, and solves the symbols from them. */
void add_input_sizes(Tables *tables);
int value_of(Tables *tables, Sym expression);
int value_of_constant(Tables *tables, int64_t constant);
int value_of_operation(Tables *tables, PlanOperation operation, int left, int right);
TableSymbol *symbol_of(Tables *tables, Sym symbol);
/* A PlanFormula's initializer. */
const char *formula_text(Tables *tables, Sym expression, const char *text);
/* Call last, when no more expressions can depend on a late symbol. */
void add_symbol_rows(Tables *tables);

/* ---- buffers.c ---- */

typedef struct {
    int while_preparing, temporary; /* values */
    ArenaSizes typical;
} Arenas;

/* Enters the buffer as used in the present phase. Tied weights are one buffer. */
TableBuffer *use_buffer(Tables *tables, const Buffer *buffer);
void add_buffer_rows(Tables *tables, Arenas *arenas);

/* ---- steps.c ---- */

/* The run comes first, since it decides which weights the prepare steps may release. */
PlanRange add_run_steps(Tables *tables);
PlanRange add_prepare_steps(Tables *tables);

bool shape_is_late(Shape shape);

#endif
