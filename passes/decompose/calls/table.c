/* Finds the rows for a target. */
#include "passes/decompose/decomposer.h"

#include <string.h>

static const struct {
    const char *name;
    const AtenRow *rows;
} families[] = {
#define FAMILY(name) {#name, name##_rows},
#include "passes/decompose/families.def"
#undef FAMILY
};

static const struct {
    const char *dunder, *name;
} dunders[] = {
    {"aten.__and__", "aten.bitwise_and"},
    {"aten.__iand__", "aten.bitwise_and_"},
    {"aten.__or__", "aten.bitwise_or"},
    {"aten.__ior__", "aten.bitwise_or_"},
    {"aten.__xor__", "aten.bitwise_xor"},
    {"aten.__ixor__", "aten.bitwise_xor_"},
    {"aten.__lshift__", "aten.bitwise_left_shift"},
    {"aten.__ilshift__", "aten.bitwise_left_shift_"},
    {"aten.__rshift__", "aten.bitwise_right_shift"},
    {"aten.__irshift__", "aten.bitwise_right_shift_"},
};

const char *qualified_name(Arena *arena, const char *name)
{
    const char *separator = strstr(name, "::");
    if (!separator)
        return arena_format(arena, "aten.%s", name);
    return separator == name ? name + 2 : arena_format(arena, "%.*s.%s", (int)(separator - name), name, separator + 2);
}

/* Splits "aten.add.Tensor" into "aten.add" and "Tensor". The overload is NULL when there is none. */
static char *op_of_target(Arena *arena, const char *target, const char **overload)
{
    const char *first = strchr(target, '.'), *second = first ? strchr(first + 1, '.') : NULL;
    *overload = second ? second + 1 : NULL;
    return arena_substring(arena, target, second ? (size_t)(second - target) : strlen(target));
}

static StringList row_targets(Arena *arena, const AtenRow *row)
{
    StringList targets = {0};
    char *names = arena_substring(arena, row->schema, strcspn(row->schema, "(")), *other_names, *other_overloads;
    for (char *name = strtok_r(names, " ", &other_names); name; name = strtok_r(NULL, " ", &other_names)) {
        const char *op = qualified_name(arena, strtok_r(name, ".", &other_overloads));
        const char *overload = strtok_r(NULL, "|", &other_overloads);
        if (!overload) {
            bool has_overloads = !strncmp(op, "aten.", 5) || !strncmp(op, "prims.", 6);
            PUSH(arena, targets, has_overloads ? arena_format(arena, "%s.default", op) : op);
        }
        for (; overload; overload = strtok_r(NULL, "|", &other_overloads))
            PUSH(arena, targets, arena_format(arena, "%s.%s", op, overload));
    }
    return targets;
}

SupportedOpList supported_ops(Arena *arena)
{
    SupportedOpList ops = {0};
    for (int i = 0; i < COUNT_OF(families); i++) {
        for (const AtenRow *row = families[i].rows; row->schema; row++) {
            StringList targets = row_targets(arena, row);
            FOR_EACH (target, targets)
                PUSH(arena, ops, (SupportedOp){*target, strchr(row->schema, '('), families[i].name});
        }
    }
    return ops;
}

static void file_under(OpTable *table, const char *name, Schema *schema)
{
    void **slot = map_slot_string(table->arena, &table->schemas, name);
    SchemaList *list = *slot ? *slot : (*slot = NEW(table->arena, SchemaList));
    if (!list->count || LAST(*list) != schema)
        PUSH(table->arena, *list, schema);
}

OpTable *op_table_create(Arena *arena)
{
    OpTable *table = NEW(arena, OpTable);
    table->arena = arena;
    for (int i = 0; i < COUNT_OF(families); i++) {
        for (const AtenRow *row = families[i].rows; row->schema; row++) {
            Schema *schema = NEW(arena, Schema);
            schema->row = row;
            schema->family = families[i].name;
            StringList targets = row_targets(arena, row);
            FOR_EACH (target, targets) {
                const char *overload;
                file_under(table, *target, schema);
                file_under(table, op_of_target(arena, *target, &overload), schema);
            }
        }
    }
    return table;
}

static void add_candidates(OpTable *table, Resolution *resolution, const char *name)
{
    const SchemaList *list = map_find_string(&table->schemas, name);
    for (int i = 0; list && i < list->count; i++) {
        schema_parse(table->arena, list->items[i]);
        PUSH(table->arena, resolution->candidates, list->items[i]);
    }
}

static bool is_out_overload(const char *overload)
{
    static const char *const irregular[] = {"grad_input",    "output",         "out_mode",       "values",
                                            "values_stable", "dim_values",     "dim_max",        "dim_min",
                                            "OutTensor",     "OutScalar_Self", "OutScalar_Other"};
    for (int i = 0; i < COUNT_OF(irregular); i++)
        if (!strcmp(overload, irregular[i]))
            return true;
    const char *last = strrchr(overload, '_');
    return !strcmp(last ? last + 1 : overload, "out");
}

/* Derived forms name their overloads irregularly (pow_.Scalar is pow.Tensor_Scalar), so the arguments choose. */
static void resolve_derived(OpTable *table, Resolution *resolution, const char *target)
{
    const char *overload;
    char *op = op_of_target(table->arena, target, &overload);
    const char *element = foreach_element(table->arena, op);
    if (element && !(overload && is_out_overload(overload))) {
        resolution->candidates = resolve_target(table, element)->candidates;
        resolution->element = element;
        return;
    }
    bool derived = resolution->has_destinations = overload && is_out_overload(overload);
    if (derived)
        add_candidates(table, resolution, op);
    for (int i = 0; i < COUNT_OF(dunders); i++) {
        if (!strcmp(op, dunders[i].dunder)) {
            op = arena_string(table->arena, dunders[i].name);
            derived = true;
        }
    }
    resolution->base = op;
    size_t length = strlen(op);
    if (resolution->candidates.count || !length)
        return;
    if (op[length - 1] == '_') {
        op[length - 1] = '\0';
        resolution->in_place = derived = true;
    }
    if (derived)
        add_candidates(table, resolution, op);
}

const Resolution *resolve_target(OpTable *table, const char *target)
{
    void **slot = map_slot_string(table->arena, &table->resolutions, target);
    if (!*slot) {
        Resolution *resolution = NEW(table->arena, Resolution);
        resolution->base = target;
        add_candidates(table, resolution, target);
        if (!resolution->candidates.count)
            resolve_derived(table, resolution, target);
        *slot = resolution;
    }
    return *slot;
}

static void collect_used(OpTable *table, const SourceGraph *graph, Map *places, UsedOpList *used)
{
    FOR_EACH (node, graph->nodes) {
        void **slot = map_slot_string(table->arena, places, (*node)->target);
        if (!*slot) {
            *slot = COPY_ARRAY(table->arena, int, &used->count, 1);
            bool supported = resolve_target(table, (*node)->target)->candidates.count > 0 ||
                             has_definition(table->custom, (*node)->target);
            PUSH(table->arena, *used, (UsedOp){*node, 0, supported});
        }
        used->items[*(int *)*slot].uses++;
        FOR_EACH (region, (*node)->regions)
            collect_used(table, region->graph, places, used);
    }
}

UsedOpList find_used_ops(OpTable *table, const SourceModel *model)
{
    UsedOpList used = {0};
    collect_used(table, &model->graph, &(Map){0}, &used);
    return used;
}

UsedOpList used_ops(Arena *arena, const SourceModel *model)
{
    OpTable *table = op_table_create(arena);
    table->custom = model->custom;
    return find_used_ops(table, model);
}
