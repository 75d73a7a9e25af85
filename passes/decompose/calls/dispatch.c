/* Runs one op: chooses its overload, and derives the forms that write from the one that does not. */
#include "passes/decompose/decomposer.h"

#include <string.h>

#include "passes/decompose/complex/rules.h"
#include "passes/decompose/control/region.h"

static Call choose_overload(Decomposer *decomposer, const SchemaList *candidates, const Datum *arguments, int count)
{
    Builder *b = decomposer->b;
    Text problems = {b->arena};
    FOR_EACH (candidate, *candidates) {
        const Schema *schema = *candidate;
        Datum *bound = NEW_ARRAY(b->arena, Datum, schema->parameters.count);
        const char *problem = bind_arguments(decomposer, schema, arguments, count, bound);
        if (!problem)
            return (Call){b, decomposer, schema, schema->row->variant, bound, schema->parameters.count};
        const char *parameters = strchr(schema->row->schema, '(');
        if (candidates->count == 1)
            fail(b, "%s\n  takes %s", problem, parameters);
        text_format(&problems, "\n  %s: %s", parameters, problem);
    }
    fail(b, "the arguments fit no overload%s", text_string(&problems));
}

static Datum store_result(Builder *b, Datum destination, Datum result, bool resizes)
{
    if (destination.kind != DATUM_TENSOR || result.kind != DATUM_TENSOR)
        fail(b, "cannot store %s in %s", datum_string(b->arena, result), datum_string(b->arena, destination));
    Tensor *tensor = destination.tensor;
    if (!can_cast(result.tensor->dtype, tensor->dtype))
        fail(b, "a result of type %s cannot be stored in a tensor of type %s", dtype_name(result.tensor->dtype),
             dtype_name(tensor->dtype));
    Value value = datum_as(b, result, tensor->dtype);
    Shape shape = result.tensor->shape;
    if (resizes && shape_is_empty(tensor->shape) && !shape_equal(tensor->shape, shape))
        tensor_replace(b, tensor, tensor_create_as(b, value, tensor->dtype, NULL));
    else if (shape.rank != tensor->shape.rank)
        fail(b, "cannot store %s in %s", datum_string(b->arena, result), datum_string(b->arena, destination));
    for (int d = 0; d < shape.rank; d++)
        require_equal(b, shape.sizes[d], tensor->shape.sizes[d], "the sizes of the result and its destination");
    tensor_write(b, tensor, value);
    return destination;
}

static Datum store_in_place(Builder *b, Datum self, Datum result)
{
    if (self.kind != DATUM_TENSOR || result.kind != DATUM_TENSOR || self.tensor->storage != result.tensor->storage)
        return store_result(b, self, result, false);
    tensor_replace(b, self.tensor, result.tensor); /* a view op changes the tensor and not its elements */
    return self;
}

/* The keywords of `out` forms. The results of any one op are in this order. */
static const char *const destination_names[] = {
    "out",      "grad_input", "output",       "values",    "min",         "max",         "mantissa",
    "out0",     "out1",       "out2",         "out3",      "indices",     "min_indices", "max_values",
    "exponent", "buffer",     "total_weight", "save_mean", "save_invstd", "grad_weight", "grad_bias",
};
enum { COMMON_DESTINATIONS = 2 }; /* these need no overload to say what they are */

/* The keyword's place among the destinations, or -1 for an ordinary argument. */
static int destination_place(const Resolution *resolution, const char *keyword)
{
    int count = resolution->has_destinations ? COUNT_OF(destination_names) : COMMON_DESTINATIONS, place = 0;
    while (keyword && place < count && strcmp(keyword, destination_names[place]) != 0)
        place++;
    if (!keyword || place == count)
        return -1;
    FOR_EACH (candidate, resolution->candidates)
        FOR_EACH (parameter, (*candidate)->parameters)
            if (parameter->gathers || !strcmp(parameter->name, keyword))
                return -1;
    return place;
}

/* `destinations` has an entry for each name, None where it was not given. */
static Datum store_results(Builder *b, const Datum *destinations, Datum result)
{
    Datum given[COUNT_OF(destination_names)];
    int count = 0;
    for (int place = 0; place < COUNT_OF(destination_names); place++)
        if (destinations[place].kind != DATUM_NONE)
            given[count++] = destinations[place];
    if (result.kind != DATUM_LIST && count == 1)
        return store_result(b, given[0], result, true);
    if (result.kind != DATUM_LIST || result.count != count)
        fail(b, "cannot store %s in %s", datum_string(b->arena, result),
             datum_string(b->arena, of_list(b, given, count)));
    for (int k = 0; k < count; k++)
        given[k] = store_result(b, given[k], result.items[k], true);
    return of_list(b, given, count);
}

/* The user's definition gets every argument of the schema, in order and by name, however the node spelled them. */
static Datum hand_over(const Call *call, const char *target)
{
    Datum *named = NEW_ARRAY(call->b->arena, Datum, call->count);
    for (int i = 0; i < call->count; i++)
        named[i] = with_keyword(call->schema->parameters.items[i].name, call->arguments[i]);
    return call_custom(call->decomposer, target, call->schema, named, call->count);
}

/* The user's definition of such an op comes before fxc's, with no --no-decompose. */
static bool is_of_library(const char *target)
{
    return after_prefix(target, "torchvision.") || after_prefix(target, "transformers.");
}

Datum dispatch(Decomposer *decomposer, const char *target, const Datum *arguments, int count, bool blame)
{
    Builder *b = decomposer->b;
    const Resolution *resolution = resolve_target(decomposer->table, target);
    if ((!resolution->candidates.count || is_of_library(target)) && has_definition(decomposer->table->custom, target))
        return call_custom(decomposer, target, NULL, arguments, count);
    if (!resolution->candidates.count) {
        decomposer->suggestion = suggest_definition(decomposer, target, arguments, count);
        fail(b, "needs %s, which is not supported", target);
    }
    if (resolution->element)
        return dispatch_foreach(decomposer, resolution->element, arguments, count);

    Datum destinations[COUNT_OF(destination_names)] = {0}, *inputs = NEW_ARRAY(b->arena, Datum, count);
    int input_count = 0;
    bool has_out = false;
    for (int i = 0; i < count; i++) {
        int place = destination_place(resolution, arguments[i].keyword);
        if (place < 0) {
            inputs[input_count++] = arguments[i];
            continue;
        }
        bool is_word = arguments[i].kind == DATUM_WORD;
        destinations[place] = is_word ? lookup_name(decomposer, arguments[i].text) : arguments[i];
        has_out |= destinations[place].kind != DATUM_NONE;
    }

    Call call = choose_overload(decomposer, &resolution->candidates, inputs, input_count);
    if (blame)
        decomposer->blamed = call;
    if (blame && !resolution->in_place && !has_out)
        apply_autocast(&call, resolution->base);
    if (has_arg(&call, "layout"))
        arg_choice(&call, "layout", "strided");
    Datum result = is_kept_whole(decomposer, resolution->base)    ? hand_over(&call, resolution->base)
                   : involves_complex(call.arguments, call.count) ? decompose_complex(&call, resolution->base)
                                                                  : call.schema->row->decompose(b, &call);
    if (resolution->in_place)
        result = store_in_place(b, call.count ? call.arguments[0] : NONE, result);
    else if (has_out)
        result = store_results(b, destinations, result);
    result.keyword = NULL;
    return result;
}

Datum call_op(const Call *call, const char *name, const Datum *arguments, int count)
{
    return dispatch(call->decomposer, qualified_name(call->b->arena, name), arguments, count, false);
}
