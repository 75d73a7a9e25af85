/* Interning, variables and remembered results. */
#include <limits.h>

#include "ir/sym/internal.h"

SymTable *sym_table_create(Arena *arena)
{
    SymTable *table = NEW(arena, SymTable);
    table->arena = arena;
    table->zero = sym_intern(table, SYM_CONSTANT, 0, NULL, NULL, 0);
    table->one = sym_intern(table, SYM_CONSTANT, 1, NULL, NULL, 0);
    return table;
}

Arena *sym_table_arena(const SymTable *table)
{
    return table->arena;
}

bool sym_table_overflowed(const SymTable *table)
{
    return table->overflows != 0;
}

uint64_t sym_overflow_count(const SymTable *table)
{
    return table->overflows;
}

static SymEntry *new_entry(SymTable *table, SymKind kind)
{
    SymEntry *entry = NEW(table->arena, SymEntry);
    entry->node = (struct SymNode){.kind = kind, .id = table->by_id.count, .table = table, .tree_size = 1};
    PUSH(table->arena, table->by_id, &entry->node);
    return entry;
}

Sym sym_intern(SymTable *table, SymKind kind, int64_t value, const Sym *operands, const int64_t *coefficients,
               int count)
{
    Arena *arena = table->arena;
    table->key.count = 0;
    PUSH(arena, table->key, kind);
    PUSH(arena, table->key, value);
    for (int k = 0; k < count; k++) {
        PUSH(arena, table->key, operands[k]->id);
        if (coefficients)
            PUSH(arena, table->key, coefficients[k]);
    }
    void **slot = map_slot(arena, &table->nodes, table->key.items, (size_t)table->key.count * sizeof(int64_t));
    if (*slot)
        return *slot;

    SymEntry *entry = new_entry(table, kind);
    struct SymNode *node = &entry->node;
    node->value = value;
    node->count = count;
    node->operands = count ? COPY_ARRAY(arena, Sym, operands, count) : NULL;
    node->coefficients = coefficients ? COPY_ARRAY(arena, int64_t, coefficients, count) : NULL;
    if (kind == SYM_INDEX)
        node->indices = (uint64_t)1 << (value & 63);
    for (int k = 0; k < count; k++) {
        node->indices |= operands[k]->indices;
        node->symbolic |= operands[k]->symbolic;
        node->late |= operands[k]->late;
        if (kind != SYM_INDEX && __builtin_add_overflow(node->tree_size, operands[k]->tree_size, &node->tree_size))
            node->tree_size = INT_MAX;
    }
    sym_measure(entry);
    *slot = entry;
    return node;
}

void **sym_memo(Memo operation, Sym a, int other)
{
    int key[] = {(int)operation, a->id, other};
    return map_slot(a->table->arena, &a->table->results, key, sizeof key);
}

Sym sym_remember(void **slot, Sym result, uint64_t overflows)
{
    if (result->table->overflows == overflows)
        *slot = sym_entry(result);
    return result;
}

bool sym_attempt_fits(SymTable *table, uint64_t overflows)
{
    bool fits = table->overflows == overflows;
    table->overflows = overflows;
    return fits;
}

/* `extent` is NULL for a constant. */
static Sym intern_leaf(SymTable *table, int64_t value, Sym extent)
{
    uint64_t key = (uint64_t)value + (extent ? (uint64_t)(extent->id + 1) << 32 : 0);
    Sym *recent = &table->recent[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RECENT_BITS)];
    if (!*recent || (*recent)->value != value || ((*recent)->count ? (*recent)->operands[0] : NULL) != extent)
        *recent = sym_intern(table, extent ? SYM_INDEX : SYM_CONSTANT, value, &extent, NULL, extent != NULL);
    return *recent;
}

Sym sym_constant(SymTable *table, int64_t value)
{
    if (value == 0 || value == 1)
        return value ? table->one : table->zero;
    return intern_leaf(table, value, NULL);
}

Sym sym_symbol(SymTable *table, Symbol symbol)
{
    SymEntry *entry = new_entry(table, SYM_SYMBOL);
    symbol.name = arena_string(table->arena, symbol.name ? symbol.name : "unnamed");
    symbol.late |= symbol.definition && symbol.definition->late;
    entry->node.symbol = COPY_ARRAY(table->arena, Symbol, &symbol, 1);
    entry->node.symbolic = true;
    entry->node.late = symbol.late;
    sym_measure(entry);
    return &entry->node;
}

Sym sym_index(int position, Sym extent)
{
    if (sym_is(extent, 1))
        return extent->table->zero;
    return intern_leaf(extent->table, position, extent);
}

Sym sym_fresh_index(Sym extent)
{
    return sym_index(SYM_FIRST_FRESH_POSITION + extent->table->fresh_count++, extent);
}

int sym_restart_indices(SymTable *table, int used)
{
    int before = table->fresh_count;
    table->fresh_count = used;
    return before;
}

Sym sym_extent(Sym index)
{
    return index->kind == SYM_INDEX ? index->operands[0] : index->table->one;
}

bool sym_is_constant(Sym a)
{
    return a->kind == SYM_CONSTANT;
}

bool sym_is(Sym a, int64_t value)
{
    return a->kind == SYM_CONSTANT && a->value == value;
}

bool sym_is_condition(Sym a)
{
    return a->range.minimum >= 0 && a->range.maximum <= 1;
}

bool sym_is_vast(Sym a)
{
    enum { LARGEST_SEARCHED_TREE = 1 << 14 };
    return a->tree_size > LARGEST_SEARCHED_TREE;
}
