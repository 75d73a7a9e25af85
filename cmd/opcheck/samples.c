#include <inttypes.h>
#include <string.h>

#include "cmd/library/tensors.h"
#include "cmd/opcheck/opcheck.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/model.h"
#include "lib/codecs/tree.h"

enum { ATTEMPTS = 40000, MOST_ELEMENTS = 1 << 22, BATCH_SIZE = 3 };

typedef struct {
    Arena *arena;
    const CustomSignature *signature;
    ReadOptions requested;
    int64_t *values; /* of the signature's symbols */
    int batch_rank;
    uint64_t state;
} Sampler;

static uint64_t next_random(Sampler *sampler, uint64_t limit)
{
    sampler->state = sampler->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (sampler->state >> 33) % limit;
}

static int64_t symbol_value(Sym symbol, void *context)
{
    const Sampler *sampler = context;
    FOR_EACH (size, sampler->signature->found)
        if (size->symbol == symbol)
            return sym_evaluate(size->most, symbol_value, context);
    int k = 0;
    while (sampler->signature->symbols.items[k] != symbol)
        k++;
    return sampler->values[k];
}

static int64_t evaluate(Sampler *sampler, Sym expression)
{
    return sym_evaluate(expression, symbol_value, sampler);
}

static bool type_is_allowed(Sampler *sampler, CustomType type)
{
    double elements = 1;
    for (int d = 0; d < type.shape.rank; d++) {
        int64_t size = evaluate(sampler, type.shape.sizes[d]);
        if (size < 0)
            return false;
        elements *= sym_is_constant(type.shape.sizes[d]) ? 1 : (double)size;
    }
    return elements <= MOST_ELEMENTS;
}

static bool sizes_are_allowed(Sampler *sampler)
{
    bool allowed = true;
    FOR_EACH (guard, sampler->signature->guards)
        allowed = allowed && evaluate(sampler, guard->condition);
    FOR_EACH (parameter, sampler->signature->parameters)
        allowed = allowed && type_is_allowed(sampler, parameter->type);
    FOR_EACH (output, sampler->signature->outputs)
        allowed = allowed && type_is_allowed(sampler, *output);
    return allowed;
}

static int64_t choose_value(Sampler *sampler, Sym symbol, int64_t lowest, uint64_t spread)
{
    FOR_EACH (size, sampler->requested.sizes)
        if (!strcmp(size->name, symbol->symbol->name))
            return size->typical;
    FOR_EACH (parameter, sampler->signature->parameters)
        if (parameter->scalar == symbol && parameter->type.dtype == DTYPE_BOOL)
            return (int64_t)next_random(sampler, 2);
    SymRange range = symbol->range;
    int64_t offset = (int64_t)next_random(sampler, spread);
    lowest = lowest < range.minimum ? range.minimum : lowest > range.maximum ? range.maximum : lowest;
    return lowest > range.maximum - offset ? range.maximum : lowest + offset;
}

/* Guards may ask for anything, so the search starts among small sizes and widens. */
static bool choose_sizes(Sampler *sampler, int64_t lowest, uint64_t spread)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        for (int k = 0; k < sampler->signature->symbols.count; k++)
            sampler->values[k] = choose_value(sampler, sampler->signature->symbols.items[k], lowest,
                                              1 + next_random(sampler, spread + (uint64_t)attempt / 4));
        if (sizes_are_allowed(sampler))
            return true;
    }
    return false;
}

/* Integers serve as indices into any input, or for an elementwise op as divisors. */
static void fill(Sampler *sampler, StoredTensor *tensor, int64_t first_integer, int64_t integer_count)
{
    for (size_t k = 0; k < tensor_elements(tensor); k++) {
        Scalar real = {.real = (double)next_random(sampler, 1 << 20) / (1 << 18) - 2};
        Scalar integer = {.integer = tensor->dtype == DTYPE_BOOL
                                         ? (int64_t)next_random(sampler, 2)
                                         : first_integer + (int64_t)next_random(sampler, (uint64_t)integer_count)};
        tensor_set(tensor, k,
                   dtype_is_float(tensor->dtype) ? scalar_cast(real, DTYPE_F64, tensor->dtype)
                                                 : scalar_cast(integer, DTYPE_I64, tensor->dtype));
    }
}

static const char *literal_text(Arena *arena, const Argument *value)
{
    Text text = {arena};
    switch (value->kind) {
    case ARGUMENT_BOOL: return value->integer ? "true" : "false";
    case ARGUMENT_INTEGER: return arena_format(arena, "%" PRId64, value->integer);
    case ARGUMENT_REAL: return format_real(arena, value->real);
    case ARGUMENT_STRING: text_append_quoted(&text, value->text); return text_string(&text);
    case ARGUMENT_DTYPE: return dtype_name(value->dtype);
    default: return "null";
    }
}

/* NULL for a parameter that gets a tensor. */
static const char *number_for(Sampler *sampler, const CustomParameter *parameter)
{
    if (parameter->kind == TAKES_INTEGER)
        return arena_format(sampler->arena, "%" PRId64, evaluate(sampler, parameter->scalar));
    if (parameter->constant || parameter->value)
        return literal_text(sampler->arena, parameter->constant ? parameter->constant : parameter->value);
    return parameter->kind == TAKES_REAL ? "0.75" : NULL;
}

static StoredTensor tensor_for(Sampler *sampler, const CustomParameter *parameter, int number, int64_t length)
{
    int64_t sizes[2 * MAXIMUM_RANK];
    int rank = 0;
    if (parameter->kind == TAKES_ELEMENT)
        sizes[rank++] = length;
    while (parameter->type.batched && rank < sampler->batch_rank)
        sizes[rank++] = BATCH_SIZE;
    for (int d = 0; d < parameter->type.shape.rank; d++)
        sizes[rank++] = evaluate(sampler, parameter->type.shape.sizes[d]);
    return tensor_allocate(sampler->arena, arena_format(sampler->arena, "input_%d", number), parameter->type.dtype,
                           rank, sizes);
}

static void write_call(Sampler *sampler, const CustomOp *op, int64_t length, SampleCall *call)
{
    Arena *arena = sampler->arena;
    Text inputs = {arena}, names = {arena}, arguments = {arena}, description = {arena};
    FOR_EACH (parameter, sampler->signature->parameters) {
        const char *argument = number_for(sampler, parameter), *shown = argument;
        if (!argument) {
            PUSH(arena, call->inputs, tensor_for(sampler, parameter, call->inputs.count, length));
            PUSH(arena, call->parameters, parameter);
            argument = LAST(call->inputs).name;
            shown = tensor_type_text(arena, &LAST(call->inputs));
            text_format(&inputs, "  %s: %s\n", argument, shown);
            text_format(&names, "%s, ", argument);
        }
        text_format(&arguments, "%s%s", arguments.length ? ", " : "", argument);
        text_format(&description, "%s%s: %s", description.length ? ", " : "", parameter->name, shown);
    }
    call->description = arena_format(arena, "(%s)", text_string(&description));
    call->graph = arena_format(
        arena, "fxc_graph: 1\ninputs:\n%snodes:\n  - {name: result, target: %s, args: [%s]}\noutputs: [%sresult]\n",
        text_string(&inputs), op->target, text_string(&arguments), text_string(&names));
}

/* What '...' stands for: as many dimensions as the reference has there, and otherwise a few. */
static int choose_batch_rank(const CustomSignature *signature, const CustomSignature *reference, int trial)
{
    for (int k = 0; reference && k < signature->parameters.count && k < reference->parameters.count; k++)
        if (signature->parameters.items[k].type.batched)
            return reference->parameters.items[k].type.shape.rank - signature->parameters.items[k].type.shape.rank;
    return trial % 3;
}

bool make_sample_call(Arena *arena, const Options *options, const CustomOp *op, const CustomSignature *reference,
                      int trial, SampleCall *call, Diagnostics *diagnostics)
{
    const CustomSignature *signature = op->declared                                  ? op->declared
                                       : reference && op->kind == CUSTOM_ELEMENTWISE ? reference
                                                                                     : op->actual;
    Sampler sampler = {arena, signature, .values = NEW_ARRAY(arena, int64_t, signature->symbols.count),
                       .batch_rank = choose_batch_rank(signature, reference, trial), .state = (uint64_t)trial};
    FOR_EACH (size, options->opcheck_sizes)
        if (!read_options_add_size(arena, &sampler.requested, *size, diagnostics))
            return false;
    bool is_last = op->kind == CUSTOM_EXTERNAL && trial > 1 && trial == options->trials - 1;
    int64_t lowest = is_last ? 0 : trial ? 2 : 1;
    if (!choose_sizes(&sampler, lowest, lowest < 2 ? 1 : trial % 2 ? 12 : 100)) {
        refuse(diagnostics, op->location, "%s: found no sizes that meet its guards", op->name);
        explain(diagnostics, "hint: give some with --size NAME=N");
        return false;
    }
    *call = (SampleCall){0};
    write_call(&sampler, op, 1 + 37 * (int64_t)trial, call);
    int64_t smallest = 10;
    FOR_EACH (input, call->inputs)
        for (int d = 0; d < input->rank; d++)
            smallest = input->sizes[d] < smallest ? input->sizes[d] : smallest;
    call->is_empty = !smallest;
    bool is_elementwise = op->kind == CUSTOM_ELEMENTWISE;
    FOR_EACH (input, call->inputs) {
        if (!input->data)
            return report(diagnostics, STATUS_FAULT, op->location, "not enough memory for %s", call->description);
        fill(&sampler, input, is_elementwise, is_elementwise ? 9 : smallest + call->is_empty);
    }
    return true;
}
