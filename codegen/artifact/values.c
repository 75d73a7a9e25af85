/* Symbolic integers as a table of binary operations, in which each distinct value is computed once. */
#include <string.h>

#include "codegen/artifact/variant.h"

static bool contains(TableSymbolList list, const TableSymbol *symbol)
{
    FOR_EACH (item, list)
        if (*item == symbol)
            return true;
    return false;
}

/* Never appends to `a`, which other expressions share. */
static TableSymbolList united(Arena *arena, TableSymbolList a, TableSymbolList b)
{
    if (!a.count)
        return b;
    a.capacity = a.count;
    FOR_EACH (symbol, b)
        if (!contains(a, *symbol))
            PUSH(arena, a, *symbol);
    return a;
}

static int add_given(Tables *tables, const char *remark)
{
    PUSH(tables->arena, tables->late_symbols_of, (TableSymbolList){0});
    static const PlanExpression given = {PLAN_GIVEN};
    int index = table_push(&tables->expressions, &given);
    table_remark(&tables->expressions, remark);
    return index;
}

/* Returns the index of the row, which is new if it is the last of `late_symbols_of` plus one. */
static int intern_row(Tables *tables, PlanOperation operation, int64_t left, int64_t right)
{
    PlanExpression row;
    memset(&row, 0, sizeof row); /* its padding is part of the key, and of the library */
    row.operation = operation;
    row.left = left;
    row.right = right;
    void **slot = map_slot(tables->arena, &tables->expression_of_key, &row, sizeof row);
    if (!*slot) {
        int index = table_push(&tables->expressions, &row);
        *slot = COPY_ARRAY(tables->arena, int, &index, 1);
    }
    return *(int *)*slot;
}

int value_of_constant(Tables *tables, int64_t constant)
{
    int index = intern_row(tables, PLAN_CONSTANT, constant, 0);
    if (index == tables->late_symbols_of.count)
        PUSH(tables->arena, tables->late_symbols_of, (TableSymbolList){0});
    return index;
}

int value_of_operation(Tables *tables, PlanOperation operation, int left, int right)
{
    Arena *arena = tables->arena;
    int index = intern_row(tables, operation, left, right);
    if (index == tables->late_symbols_of.count) {
        TableSymbolList late = united(arena, tables->late_symbols_of.items[left], tables->late_symbols_of.items[right]);
        PUSH(arena, tables->late_symbols_of, late);
        FOR_EACH (symbol, late)
            PUSH(arena, (*symbol)->dependents, index);
    }
    return index;
}

/* ---- Symbols ---- */

static TableSymbol *add_symbol(Tables *tables, Sym sym, int value, int input, int dimension)
{
    TableSymbol *symbol = NEW(tables->arena, TableSymbol);
    *symbol = (TableSymbol){sym, tables->symbols.count, value, input, dimension, .checked = input >= 0};
    PUSH(tables->arena, tables->symbols, symbol);
    *map_slot(tables->arena, &tables->symbol_of_sym, &sym, sizeof sym) = symbol;
    return symbol;
}

static TableSymbol *find_symbol(const Tables *tables, Sym sym)
{
    return map_find(&tables->symbol_of_sym, &sym, sizeof sym);
}

TableSymbol *symbol_of(Tables *tables, Sym sym)
{
    REQUIRE(sym->kind == SYM_SYMBOL);
    TableSymbol *symbol = find_symbol(tables, sym);
    if (symbol)
        return symbol;
    const Symbol *declared = sym->symbol;
    if (declared->definition)
        return add_symbol(tables, sym, value_of(tables, declared->definition), -1, -1);
    if (declared->late) {
        symbol = add_symbol(tables, sym, add_given(tables, declared->name), -1, -1);
        PUSH(tables->arena, tables->late_symbols_of.items[symbol->value], symbol);
        symbol->checked = true;
        return symbol;
    }
    if (declared->range.minimum != declared->range.maximum && !tables->unsolved)
        tables->unsolved = sym;
    return add_symbol(tables, sym, value_of_constant(tables, declared->range.minimum), -1, -1);
}

/* Also those in the definitions of the ones that it finds. */
static void collect_symbols(Arena *arena, Sym expression, Map *seen, SymList *symbols)
{
    if (sym_is_constant(expression))
        return;
    void **slot = map_slot(arena, seen, &expression, sizeof expression);
    if (*slot)
        return;
    *slot = seen;
    if (expression->kind == SYM_SYMBOL) {
        PUSH(arena, *symbols, expression);
        if (expression->symbol->definition)
            collect_symbols(arena, expression->symbol->definition, seen, symbols);
        return;
    }
    for (int k = 0; k < expression->count; k++)
        collect_symbols(arena, expression->operands[k], seen, symbols);
}

static SymList symbols_in(Arena *arena, Sym expression)
{
    SymList symbols = {0};
    collect_symbols(arena, expression, &(Map){0}, &symbols);
    return symbols;
}

/* ---- Expressions ---- */

static int value_of_sum(Tables *tables, Sym sum)
{
    int total = sum->value ? value_of_constant(tables, sum->value) : -1;
    for (int k = 0; k < sum->count; k++) {
        int term = value_of(tables, sum->operands[k]);
        if (sum->coefficients[k] != 1)
            term = value_of_operation(tables, PLAN_MULTIPLY, term, value_of_constant(tables, sum->coefficients[k]));
        total = total < 0 ? term : value_of_operation(tables, PLAN_ADD, total, term);
    }
    return total;
}

static int fold_operands(Tables *tables, PlanOperation operation, Sym expression)
{
    int value = value_of(tables, expression->operands[0]);
    for (int k = 1; k < expression->count; k++)
        value = value_of_operation(tables, operation, value, value_of(tables, expression->operands[k]));
    return value;
}

static int with_constant(Tables *tables, PlanOperation operation, Sym expression, int64_t constant)
{
    int left = value_of(tables, expression->operands[0]);
    return value_of_operation(tables, operation, left, value_of_constant(tables, constant));
}

static int translate(Tables *tables, Sym expression)
{
    switch (expression->kind) {
    case SYM_CONSTANT: return value_of_constant(tables, expression->value);
    case SYM_SYMBOL: return symbol_of(tables, expression)->value;
    case SYM_SUM: return value_of_sum(tables, expression);
    case SYM_PRODUCT: return fold_operands(tables, PLAN_MULTIPLY, expression);
    case SYM_DIVIDE: return fold_operands(tables, PLAN_DIVIDE, expression);
    case SYM_MODULO: return fold_operands(tables, PLAN_MODULO, expression);
    case SYM_MINIMUM: return fold_operands(tables, PLAN_MINIMUM, expression);
    case SYM_MAXIMUM: return fold_operands(tables, PLAN_MAXIMUM, expression);
    case SYM_NONNEGATIVE: return with_constant(tables, PLAN_AT_LEAST, expression, 0);
    case SYM_IS_ZERO: return with_constant(tables, PLAN_EQUAL, expression, 0);
    case SYM_SCALE: return with_constant(tables, PLAN_SCALE, expression, expression->value);
    case SYM_FUNCTION: {
        tables->uses_size_function = true;
        int first = value_of(tables, expression->operands[0]);
        return value_of_operation(tables, (PlanOperation)(PLAN_FUNCTION + expression->value), first,
                                  value_of(tables, expression->operands[expression->count - 1]));
    }
    case SYM_INDEX: break;
    }
    internal_fault("the host cannot compute the index %s", sym_string(expression));
}

int value_of(Tables *tables, Sym expression)
{
    void **slot = map_slot(tables->arena, &tables->expression_of_sym, &expression, sizeof expression);
    if (!*slot) {
        int index = translate(tables, expression);
        *slot = COPY_ARRAY(tables->arena, int, &index, 1);
    }
    return *(int *)*slot;
}

static const char *formula_with(Tables *tables, int value, const char *text, SymList symbols)
{
    IntList indices = {0};
    FOR_EACH (symbol, symbols)
        PUSH(tables->arena, indices, symbol_of(tables, *symbol)->index);
    const char *range = range_text(tables->arena, add_indices(tables, indices, "symbols"));
    return arena_format(tables->arena, "{%d, %s, %s}", value, c_string(tables->arena, text), range);
}

const char *formula_text(Tables *tables, Sym expression, const char *text)
{
    return formula_with(tables, value_of(tables, expression), text, symbols_in(tables->arena, expression));
}

void add_symbol_rows(Tables *tables)
{
    Arena *arena = tables->arena;
    for (int i = 0; i < tables->symbols.count; i++) {
        const TableSymbol *symbol = tables->symbols.items[i];
        const Symbol *declared = symbol->sym->symbol;
        Sym definition = declared->definition;
        const char *formula = definition ? formula_text(tables, definition, sym_string(definition))
                                         : formula_with(tables, symbol->value, NULL, (SymList){0});
        SymRange range = symbol->checked ? declared->range : (SymRange){INT64_MIN, INT64_MAX};
        bool late = tables->late_symbols_of.items[symbol->value].count > 0;
        const char *dependents = range_text(arena, add_indices(tables, symbol->dependents, "dependents"));
        table_add(&tables->symbol_rows, NULL, "{%s, %s, %s, %s, %d, %d, %s, %s}", c_string(arena, declared->name),
                  formula, c_integer(arena, range.minimum), c_integer(arena, range.maximum), symbol->input,
                  symbol->dimension, late ? "true" : "false", dependents);
    }
}

/* ---- Solving symbols from the inputs ---- */

typedef struct {
    Sym expected;
    int input, dimension;
    int value;
} GivenSize;

static Sym without_definitions(Arena *arena, Sym expression)
{
    for (bool changed = true; changed;) {
        Sym before = expression;
        SymList symbols = symbols_in(arena, expression);
        FOR_EACH (symbol, symbols)
            if ((*symbol)->symbol->definition)
                expression = sym_substitute(expression, symbol, &(*symbol)->symbol->definition, 1);
        changed = expression != before;
    }
    return expression;
}

/* given == stride * s + rest  =>  s = (given - rest) // stride, when s is the only unknown. Whether that division
 * was exact shows when the size is checked. */
static bool solve(Tables *tables, const GivenSize *given)
{
    Sym size = without_definitions(tables->arena, given->expected), unknown = NULL, stride, rest;
    SymList symbols = symbols_in(tables->arena, size);
    FOR_EACH (symbol, symbols) {
        if (find_symbol(tables, *symbol))
            continue;
        if (unknown)
            return false;
        unknown = *symbol;
    }
    if (!unknown || !sym_split_linear(size, unknown, &stride, &rest))
        return false;
    int value = given->value;
    if (!sym_is(rest, 0))
        value = value_of_operation(tables, PLAN_ADD, value, value_of(tables, sym_multiply_int(rest, -1)));
    if (!sym_is(stride, 1))
        value = value_of_operation(tables, PLAN_DIVIDE, value, value_of(tables, stride));
    add_symbol(tables, unknown, value, given->input, given->dimension);
    return true;
}

void add_input_sizes(Tables *tables)
{
    Arena *arena = tables->arena;
    const Graph *graph = tables->program->graph;
    LIST(GivenSize) sizes = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        const GraphInput *input = &graph->inputs.items[i];
        if (input->scalar)
            PUSH(arena, sizes, (GivenSize){input->scalar, i, -1, add_given(tables, input->name)});
        for (int d = 0; !input->scalar && d < INTERFACE_SHAPE(input).rank; d++) {
            int value = add_given(tables, arena_format(arena, "%s.%d", input->name, d));
            PUSH(arena, sizes, (GivenSize){input->value->shape.sizes[d], i, d, value});
        }
    }
    FOR_EACH (size, sizes) /* a symbol that is a whole size gives the plainest messages */
        if (size->expected->kind == SYM_SYMBOL && !size->expected->symbol->definition)
            solve(tables, size);
    for (bool progress = true; progress;) {
        progress = false;
        FOR_EACH (size, sizes)
            progress |= solve(tables, size);
    }
    FOR_EACH (symbol, graph->symbols)
        if ((*symbol)->symbol->definition)
            symbol_of(tables, *symbol)->checked = true;
    FOR_EACH (size, sizes)
        table_add(&tables->input_sizes, graph->inputs.items[size->input].name, "%s",
                  formula_text(tables, size->expected, sym_string(size->expected)));
}
