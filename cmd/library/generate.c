#include "cmd/library/generate.h"

#include <stdlib.h>
#include <string.h>

#include "cmd/library/description.h"
#include "cmd/library/tensors.h"
#include "ir/formats/common/size_parser.h"
#include "ir/formats/common/spelling.h"
#include "lib/base/words.h"

typedef struct {
    Arena *arena;
    const FxcApi *api;
    SymTable *table;
    Map values; /* from a symbol, or the text of a size, to the constant that it takes */
} Sizes;

static void choose(Sizes *sizes, const char *text, int64_t value)
{
    *map_slot_string(sizes->arena, &sizes->values, text) = (void *)sym_constant(sizes->table, value);
}

static void choose_typical_values(Sizes *sizes, const Tree *symbols)
{
    if (!tree_is(symbols, TREE_LIST))
        return;
    FOR_EACH (symbol, symbols->children) {
        const char *name = tree_text(tree_find(symbol, "name"));
        const Tree *typical = tree_find(symbol, "typical");
        if (name && tree_is(typical, TREE_INTEGER) && !tree_text(tree_find(symbol, "definition")))
            choose(sizes, name, typical->integer);
    }
}

/* The text of the size that `name` means, as a symbol or as INPUT.DIM. NULL unless that size may vary. */
static const char *find_size(const Sizes *sizes, const char *name, StringList *choices)
{
    if (map_find_string(&sizes->values, name))
        return name;
    for (int k = 0; k < sizes->api->tensor_count(FXC_INPUT); k++) {
        const FxcTensorInfo *info = sizes->api->tensor_info(FXC_INPUT, k);
        if (info->flags & FXC_TENSOR_SCALAR && !strcmp(name, info->name))
            return name;
        for (int d = 0; d < info->ndim; d++) {
            if (info->shape[d] >= 0)
                continue;
            const char *place = arena_format(sizes->arena, "%s.%d", info->name, d);
            if (!strcmp(name, place) || !strcmp(name, info->shape_text[d]))
                return info->shape_text[d];
            PUSH(sizes->arena, *choices, arena_format(sizes->arena, "%s (%s)", place, info->shape_text[d]));
        }
    }
    return NULL;
}

static bool choose_requested(Sizes *sizes, const char *request, Diagnostics *diagnostics)
{
    StringList parts = words_split(sizes->arena, request, '='), choices = {0};
    int64_t value;
    if (parts.count != 2 || !parse_integer(parts.items[1], &value) || value < 0)
        return refuse_usage(diagnostics, "--size takes NAME=SIZE, as in batch=16, not '%s'", request);
    const char *text = find_size(sizes, parts.items[0], &choices);
    if (!text) {
        refuse_usage(diagnostics, "'%s' is not a size that may vary", parts.items[0]);
        explain(diagnostics, "those that may: %s", choices.count ? words_join(sizes->arena, choices, ", ") : "none");
        return false;
    }
    choose(sizes, text, value);
    return true;
}

static Sym resolve_symbol(SizeParser *parser, const SizePath *path)
{
    const Sizes *sizes = parser->context;
    return map_find_string(&sizes->values, path->name);
}

static int64_t size_of(Sizes *sizes, const char *text, int64_t typical)
{
    Sym size = map_find_string(&sizes->values, text);
    if (!size)
        size = size_parse(&(SizeParser){sizes->table, resolve_symbol, sizes}, text);
    return size && sym_is_constant(size) ? size->value : typical;
}

bool generate_inputs(Arena *arena, const Library *library, StringList requests, StoredTensorList *inputs,
                     Diagnostics *diagnostics)
{
    const Tree *description = library_description(arena, library, diagnostics);
    if (!description)
        return false;
    Sizes sizes = {arena, library->api, sym_table_create(arena)};
    choose_typical_values(&sizes, tree_find(description, "symbols"));
    FOR_EACH (request, requests)
        if (!choose_requested(&sizes, *request, diagnostics))
            return false;

    unsigned short random_state[3] = {1, 2, 3};
    for (int k = 0; k < library->api->tensor_count(FXC_INPUT); k++) {
        const FxcTensorInfo *info = library->api->tensor_info(FXC_INPUT, k);
        int64_t *shape = NEW_ARRAY(arena, int64_t, info->ndim);
        for (int d = 0; d < info->ndim; d++)
            shape[d] = size_of(&sizes, info->shape_text[d], info->typical_shape[d]);
        StoredTensor tensor = tensor_allocate(arena, info->name, dtype_of_api_type(info->dtype), info->ndim, shape);
        if (!tensor.data)
            return refuse(diagnostics, (Location){library->path}, "cannot make input '%s' as %s", info->name,
                          tensor_type_text(arena, &tensor));
        bool is_argument = info->flags & FXC_TENSOR_SCALAR;
        tensor_fill(&tensor,
                    is_argument ? size_of(&sizes, info->name, info->typical_value) : tensor.dtype == DTYPE_BOOL,
                    random_state);
        PUSH(arena, *inputs, tensor);
    }
    return true;
}
