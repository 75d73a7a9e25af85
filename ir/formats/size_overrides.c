/* `--size`. What was simplified under a symbol's own range still holds under a narrower one, so the overrides are
 * substituted into the finished model, whatever its format. */
#include <inttypes.h>
#include <string.h>

#include "ir/formats/common/readers.h"
#include "ir/formats/common/scope.h"
#include "ir/formats/common/spelling.h"

typedef struct {
    Arena *arena;
    SourceModel *model;
    Diagnostics *diagnostics;
    SymList old;    /* the model's own symbols */
    Symbol *wanted; /* for each of them */
    bool *named;    /* by an override */
    SymList replaced, substitutes;
    Map fixed; /* from a symbol's name to its constant */
    Scope scope;
    bool is_traced; /* no size was fixed below 2 */
} Narrowing;

bool read_options_add_size(Arena *arena, ReadOptions *options, const char *text, Diagnostics *diagnostics)
{
    char *name = arena_string(arena, text), *rest = strrchr(name, '=');
    int64_t values[3] = {0};
    int count = 0;
    bool good = rest && rest != name;
    if (good)
        *rest++ = '\0';
    for (; good && rest; count++)
        good = count < 3 && parse_integer(strsep(&rest, ":"), &values[count]);
    if (!good || count == 2)
        return report(diagnostics, STATUS_USAGE, (Location){0}, "--size %s: write NAME=16 or NAME=MIN:TYPICAL:MAX",
                      text);
    SizeOverride size = {name, values[0], values[count / 2], values[count - 1]};
    if (size.minimum > size.typical || size.typical > size.maximum)
        return report(diagnostics, STATUS_USAGE, (Location){0}, "--size %s: MIN <= TYPICAL <= MAX must hold", text);
    PUSH(arena, options->sizes, size);
    return true;
}

/* The expression that NAME or INPUT.DIMENSION stands for; NULL if none. */
static Sym find_size(const SourceModel *model, const char *name)
{
    FOR_EACH (symbol, model->symbols)
        if (!strcmp((*symbol)->symbol->name, name))
            return *symbol;
    FOR_EACH (input, model->inputs) {
        const char *rest = after_prefix(name, input->name);
        int64_t dimension, rank = input->shape.rank;
        if (rest && !*rest && input->scalar)
            return input->scalar;
        if (rest && *rest == '.' && parse_integer(rest + 1, &dimension) && dimension >= -rank && dimension < rank)
            return input->shape.sizes[dimension < 0 ? dimension + rank : dimension];
    }
    return NULL;
}

/* NAME may also be MODEL/NAME. */
static Sym find_override(const SourceModel *model, const SizeOverride *size)
{
    const char *rest = after_prefix(size->name, model->name);
    Sym own = rest && *rest == '/' ? find_size(model, rest + 1) : NULL;
    return own ? own : find_size(model, size->name);
}

static bool refuse_override(Narrowing *narrowing, const SizeOverride *size, const char *reason)
{
    const SourceModel *model = narrowing->model;
    refuse(narrowing->diagnostics, (Location){model->path}, "--size %s: %s", size->name, reason);
    FOR_EACH (input, model->inputs)
        explain(narrowing->diagnostics, "input '%s': %s", input->name,
                input->scalar ? sym_string(input->scalar) : format_type(narrowing->arena, input->dtype, input->shape));
    return false;
}

static const char *describe_range(Arena *arena, SymRange range)
{
    if (range.minimum == range.maximum)
        return arena_format(arena, "%" PRId64, range.minimum);
    if (range.maximum == INT64_MAX)
        return arena_format(arena, "%" PRId64 " or more", range.minimum);
    return arena_format(arena, "%" PRId64 " to %" PRId64, range.minimum, range.maximum);
}

/* The x for which stride * x + rest is nearest to `value`, from below or above. */
static int64_t solve(int64_t value, int64_t stride, int64_t rest, bool round_up)
{
    __int128 difference = (__int128)value - rest, remainder = difference % stride;
    __int128 x = difference / stride + (round_up ? remainder > 0 : -(remainder < 0));
    return x > INT64_MAX ? INT64_MAX : x < INT64_MIN ? INT64_MIN : (int64_t)x;
}

static bool narrow(Narrowing *narrowing, const SizeOverride *size)
{
    Arena *arena = narrowing->arena;
    Sym expression = find_override(narrowing->model, size);
    if (!expression)
        return refuse_override(narrowing, size, "there is no such symbol or INPUT.DIMENSION");
    const char *asked = describe_range(arena, (SymRange){size->minimum, size->maximum});
    if (size->minimum < expression->range.minimum || size->maximum > expression->range.maximum)
        return refuse_override(
            narrowing, size,
            arena_format(arena, "the model allows only %s, not %s", describe_range(arena, expression->range), asked));
    if (sym_is_constant(expression))
        return true;
    for (int k = 0; k < narrowing->old.count; k++) {
        Sym stride, rest;
        if (!sym_split_linear(expression, narrowing->old.items[k], &stride, &rest) || !sym_is_constant(stride) ||
            !sym_is_constant(rest) || stride->value <= 0)
            continue;
        Symbol *wanted = &narrowing->wanted[k];
        SymRange range = {solve(size->minimum, stride->value, rest->value, true),
                          solve(size->maximum, stride->value, rest->value, false)};
        if (range.minimum > range.maximum)
            return refuse_override(narrowing, size,
                                   arena_format(arena, "%s is never %s", sym_string(expression), asked));
        if (narrowing->named[k] && (range.minimum != wanted->range.minimum || range.maximum != wanted->range.maximum))
            return refuse_override(narrowing, size,
                                   arena_format(arena, "another --size already makes '%s' %s", wanted->name,
                                                describe_range(arena, wanted->range)));
        narrowing->named[k] = true;
        wanted->range = range;
        int64_t typical = solve(size->typical, stride->value, rest->value, false);
        wanted->typical = wanted->likely =
            typical < range.minimum ? range.minimum : typical; /* it is no mere example */
        return true;
    }
    return refuse_override(narrowing, size,
                           arena_format(arena, "it is %s; name its symbols instead", sym_string(expression)));
}

static Sym substitute(const Narrowing *narrowing, Sym expression)
{
    return sym_substitute(expression, narrowing->replaced.items, narrowing->substitutes.items,
                          narrowing->replaced.count);
}

/* Any of them may be NULL, and so may `sizes`. */
static const Sym *substitute_all(const Narrowing *narrowing, const Sym *sizes, int count)
{
    Sym *results = sizes ? NEW_ARRAY(narrowing->arena, Sym, count) : NULL;
    for (int d = 0; results && d < count; d++)
        results[d] = sizes[d] ? substitute(narrowing, sizes[d]) : NULL;
    return results;
}

static SourceLayout substitute_layout(const Narrowing *narrowing, SourceLayout layout, int rank)
{
    return (SourceLayout){layout.order, substitute_all(narrowing, layout.strides, rank),
                          *substitute_all(narrowing, &layout.offset, 1)};
}

/* PyTorch takes a free size to be 2 or more, so below that the sizes that it recorded may be wrong. */
static const SourceType *substitute_type(const Narrowing *narrowing, const SourceType *type)
{
    int rank = type->shape.rank;
    const Sym *sizes = narrowing->is_traced ? substitute_all(narrowing, type->shape.sizes, rank)
                                            : NEW_ARRAY(narrowing->arena, Sym, rank);
    SourceType result = {type->dtype, {rank, sizes}, substitute_layout(narrowing, type->layout, rank)};
    return COPY_ARRAY(narrowing->arena, SourceType, &result, 1);
}

static void rewrite_arguments(Narrowing *narrowing, ArgumentList arguments)
{
    FOR_EACH (argument, arguments) {
        Sym size = NULL;
        bool is_name = argument->kind == ARGUMENT_NAME || argument->kind == ARGUMENT_WORD;
        if (argument->kind == ARGUMENT_LIST)
            rewrite_arguments(narrowing, argument->list);
        else if (argument->kind == ARGUMENT_SIZE)
            size = argument->size = substitute(narrowing, argument->size);
        else if (is_name && !scope_has(&narrowing->scope, argument->text))
            size = map_find_string(&narrowing->fixed, argument->text);
        if (size && sym_is_constant(size)) {
            argument->kind = ARGUMENT_INTEGER;
            argument->integer = size->value;
        }
    }
}

static void bind_names(Narrowing *narrowing, StringList names)
{
    FOR_EACH (name, names)
        if (*name)
            scope_bind(&narrowing->scope, *name, 0);
}

static void rewrite_graph(Narrowing *narrowing, const SourceGraph *graph)
{
    scope_enter(&narrowing->scope);
    bind_names(narrowing, graph->inputs);
    FOR_EACH (node, graph->nodes) {
        rewrite_arguments(narrowing, (*node)->arguments);
        FOR_EACH (type, (*node)->results)
            *type = *type ? substitute_type(narrowing, *type) : NULL;
        FOR_EACH (region, (*node)->regions)
            rewrite_graph(narrowing, region->graph);
        bind_names(narrowing, (*node)->names);
    }
    rewrite_arguments(narrowing, graph->outputs);
    scope_leave(&narrowing->scope);
}

static bool rewrite_guards(Narrowing *narrowing)
{
    SourceModel *model = narrowing->model;
    int kept = 0;
    FOR_EACH (guard, model->guards) {
        guard->condition = substitute(narrowing, guard->condition);
        if (sym_is(guard->condition, 0))
            return refuse(narrowing->diagnostics, (Location){model->path},
                          "the sizes given with --size break the model's guard %s", guard->text);
        if (!sym_is(guard->condition, 1))
            model->guards.items[kept++] = *guard;
    }
    model->guards.count = kept;
    return true;
}

static void replace_symbols(Narrowing *narrowing)
{
    SourceModel *model = narrowing->model;
    model->symbols = (SymList){0};
    for (int k = 0; k < narrowing->old.count; k++) {
        const Symbol *wanted = &narrowing->wanted[k];
        if (!narrowing->named[k]) {
            PUSH(narrowing->arena, model->symbols, narrowing->old.items[k]);
            continue;
        }
        bool is_fixed = wanted->range.minimum == wanted->range.maximum;
        Sym narrower = is_fixed ? sym_constant(model->table, wanted->range.minimum) : sym_symbol(model->table, *wanted);
        if (is_fixed)
            *map_slot_string(narrowing->arena, &narrowing->fixed, wanted->name) = (void *)narrower;
        else
            PUSH(narrowing->arena, model->symbols, narrower);
        narrowing->is_traced &= !is_fixed || wanted->range.minimum >= 2;
        PUSH(narrowing->arena, narrowing->replaced, narrowing->old.items[k]);
        PUSH(narrowing->arena, narrowing->substitutes, narrower);
    }
    FOR_EACH (input, model->inputs) {
        input->shape.sizes = substitute_all(narrowing, input->shape.sizes, input->shape.rank);
        input->layout = substitute_layout(narrowing, input->layout, input->shape.rank);
        input->scalar = input->scalar ? substitute(narrowing, input->scalar) : NULL;
        scope_bind(&narrowing->scope, input->name, 0);
    }
    FOR_EACH (weight, model->weights)
        scope_bind(&narrowing->scope, weight->name, 0);
    rewrite_graph(narrowing, &model->graph);
}

/* Passes over a size that is only another model's. */
static bool apply_to_model(SourceModel *model, const ReadOptions *options, const bool *is_known,
                           Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(model->table);
    int count = model->symbols.count;
    Narrowing narrowing = {arena, model, diagnostics, model->symbols, .scope = {arena}, .is_traced = true};
    narrowing.wanted = NEW_ARRAY(arena, Symbol, count);
    narrowing.named = NEW_ARRAY(arena, bool, count);
    for (int k = 0; k < count; k++)
        narrowing.wanted[k] = *model->symbols.items[k]->symbol;
    FOR_EACH (size, options->sizes)
        if ((!is_known[size - options->sizes.items] || find_override(model, size)) && !narrow(&narrowing, size))
            return false;
    replace_symbols(&narrowing);
    return rewrite_guards(&narrowing);
}

bool apply_size_overrides(ModelList models, const ReadOptions *options, Diagnostics *diagnostics)
{
    if (!options->sizes.count)
        return true;
    bool *is_known = NEW_ARRAY(sym_table_arena(models.items[0]->table), bool, options->sizes.count);
    FOR_EACH (model, models)
        for (int k = 0; k < options->sizes.count; k++)
            is_known[k] |= find_override(*model, &options->sizes.items[k]) != NULL;
    FOR_EACH (model, models)
        if (!apply_to_model(*model, options, is_known, diagnostics))
            return explain_model(models, *model, diagnostics);
    return true;
}
