#include <string.h>

#include "passes/decompose/complex/rules.h"
#include "passes/decompose/custom/custom.h"

bool has_definition(const CustomOps *ops, const char *target)
{
    for (int k = 0; ops && k < ops->definitions.count; k++)
        if (target_matches(ops->definitions.items[k]->target, target))
            return true;
    return false;
}

bool is_kept_whole(const Decomposer *decomposer, const char *target)
{
    const CustomOps *ops = decomposer->table->custom;
    /* Within its own body the name means fxc's op, so that a definition can wrap it. */
    for (const CustomCall *call = decomposer->custom_call; call; call = call->outer)
        if (target_matches(call->op->target, target))
            return false;
    for (int k = 0; ops && k < ops->kept_whole.count; k++)
        if (target_matches(ops->kept_whole.items[k], target))
            return has_definition(ops, target);
    return false;
}

CustomOpList usable_definitions(Decomposer *decomposer, const char *target)
{
    Builder *b = decomposer->b;
    const CustomOps *ops = decomposer->table->custom;
    CustomOpList usable = {0};
    FOR_EACH (op, ops->definitions) {
        if (!target_matches((*op)->target, target) || (ops->only_compliant && !(*op)->compliant))
            continue;
        if (!ops->load(ops, *op, b->diagnostics))
            longjmp(*b->escape, 1);
        PUSH(b->arena, usable, *op);
    }
    if (!usable.count)
        fail(b,
             "%s is not tagged compliant, and --only-compliant-ops is on\n"
             "  hint: test it with 'fxc opcheck', then give it 'tags: [compliant]' in its op library",
             target);
    return usable;
}

/* No schema says where a string is meant, so a word is one only if it names nothing. */
static Datum resolved(Decomposer *decomposer, Datum datum)
{
    const char *keyword = datum.keyword;
    if (datum.kind == DATUM_WORD && !find_name(decomposer, datum.text, &datum))
        datum.kind = DATUM_STRING;
    if (datum.kind == DATUM_LIST) {
        Datum *items = NEW_ARRAY(decomposer->b->arena, Datum, datum.count);
        for (int k = 0; k < datum.count; k++)
            items[k] = resolved(decomposer, datum.items[k]);
        datum.items = items;
    }
    return with_keyword(keyword, datum);
}

typedef struct {
    const CustomOp *op;
    Fit declared, actual;
} Choice;

/* An op library may give some, and fxc has the schema of an ATen op. */
static DatumList known_defaults(Builder *b, const Schema *schema, const CustomOp *op)
{
    DatumList defaults = {0};
    for (int k = 0; schema && k < schema->parameters.count; k++) {
        const Parameter *parameter = &schema->parameters.items[k];
        if (parameter->fallback)
            PUSH(b->arena, defaults, with_keyword(parameter->name, parameter_default(b, parameter)));
    }
    FOR_EACH (value, op->defaults)
        PUSH(b->arena, defaults, with_keyword(value->keyword, literal_datum(decomposer_of(b), value)));
    return defaults;
}

static const char *try_definition(Builder *b, const Schema *schema, DatumList arguments, Choice *choice)
{
    const CustomOp *op = choice->op;
    const char *problem = NULL;
    CustomArguments call = {arguments, known_defaults(b, schema, op)};
    if (op->declared) {
        problem = fit_signature(b, op, op->declared, call, &choice->declared);
        call.given = (DatumList){choice->declared.bound, op->declared->parameters.count};
    }
    return problem || !op->actual ? problem : fit_signature(b, op, op->actual, call, &choice->actual);
}

static Choice choose_definition(Decomposer *decomposer, const char *target, const Schema *schema, DatumList arguments)
{
    Builder *b = decomposer->b;
    CustomOpList definitions = usable_definitions(decomposer, target);
    Text problems = {b->arena};
    FOR_EACH (op, definitions) {
        Choice choice = {*op};
        const char *problem = try_definition(b, schema, arguments, &choice);
        if (!problem)
            return choice;
        text_format(&problems, "\n  %s", (*op)->location.file);
        if ((*op)->location.line)
            text_format(&problems, ":%d", (*op)->location.line);
        text_format(&problems, ": %s", problem);
    }
    fail(b, "the call fits no definition of %s%s", definitions.items[0]->name, text_string(&problems));
}

/* Where the body's results first have the size, counted from the last dimension since '...' may come before it. */
static Sym size_in_results(const CustomSignature *signature, Datum results, Sym symbol)
{
    for (int k = 0; k < signature->outputs.count; k++) {
        Shape declared = signature->outputs.items[k].shape;
        const Tensor *result = results.items[k].kind == DATUM_TENSOR ? results.items[k].tensor : NULL;
        for (int d = 0; result && result->shape.rank >= declared.rank && d < declared.rank; d++)
            if (declared.sizes[d] == symbol)
                return result->shape.sizes[result->shape.rank - declared.rank + d];
    }
    return NULL;
}

/* Gives a declared body what it was declared to give, or fails. */
static void check_results(Builder *b, Choice *choice, Datum results)
{
    const CustomOp *op = choice->op;
    int count = results.count == 1 && results.items[0].kind == DATUM_NONE ? 0 : results.count;
    if (count != op->declared->outputs.count)
        fail(b, "%s is declared with %d outputs, but its body gives %d", op->name, op->declared->outputs.count, count);
    FOR_EACH (found, op->declared->found) {
        Sym size = size_in_results(op->declared, results, found->symbol);
        if (size)
            settle_size(b, &choice->declared, found->symbol, size);
    }
    for (int k = 0; k < count; k++) {
        CustomType type = op->declared->outputs.items[k];
        Shape shape = fitted_shape(b, &choice->declared, type);
        const Tensor *result = results.items[k].kind == DATUM_TENSOR ? results.items[k].tensor : NULL;
        Sym agrees = ir_size(b, result && result->dtype == type.dtype && result->shape.rank == shape.rank);
        for (int d = 0; result && d < shape.rank && !sym_is(agrees, 0); d++)
            agrees = sym_and(agrees, sym_equal(result->shape.sizes[d], shape.sizes[d]));
        ir_require(b, agrees, "output %d of %s is declared as %s, but its body gives %s", k, op->name,
                   type_string(b->arena, type.dtype, shape), datum_string(b->arena, results.items[k]));
    }
}

static Datum call_declared_body(Decomposer *decomposer, Choice *choice)
{
    Builder *b = decomposer->b;
    const CustomParameter *parameters = choice->op->declared->parameters.items;
    const Datum *bound = choice->declared.bound;
    int count = choice->op->declared->parameters.count;
    Value *before = NEW_ARRAY(b->arena, Value, count);
    for (int k = 0; k < count; k++)
        before[k] = bound[k].kind == DATUM_TENSOR ? bound[k].tensor->storage->value : NULL;
    Datum results = inline_op_body(decomposer, choice->op, &choice->actual);
    for (int k = 0; k < count; k++) {
        bool allowed = !before[k] || before[k] == bound[k].tensor->storage->value;
        for (int other = 0; other < count && !allowed; other++)
            allowed = parameters[other].mutated && bound[other].tensor->storage == bound[k].tensor->storage;
        if (!allowed)
            fail(b, "the body of %s writes '%s', which 'mutates' does not list", choice->op->name, parameters[k].name);
    }
    check_results(b, choice, results);
    return results;
}

Datum call_custom(Decomposer *decomposer, const char *target, const Schema *schema, const Datum *arguments, int count)
{
    Builder *b = decomposer->b;
    Datum given = resolved(decomposer, (Datum){DATUM_LIST, .items = arguments, .count = count});
    if (involves_complex(given.items, count))
        refuse_complex(b);
    Choice choice = choose_definition(decomposer, target, schema, (DatumList){(Datum *)given.items, count});
    const CustomOp *op = choice.op;
    FOR_EACH (needed, choice.declared.needs)
        ir_require(b, needed->condition, "%s: %s", op->name, needed->text);
    FOR_EACH (needed, choice.actual.needs)
        ir_require(b, needed->condition, "%s: %s", op->name, needed->text);

    if (op->kind == CUSTOM_ELEMENTWISE)
        return apply_elementwise(b, op, &choice.actual);
    Datum results = op->kind == CUSTOM_EXTERNAL ? call_external(b, op, &choice.declared)
                    : op->declared              ? call_declared_body(decomposer, &choice)
                                                : inline_op_body(decomposer, op, &choice.actual);
    return results.count == 1 ? results.items[0] : results.count ? results : NONE;
}

void explain_custom_calls(const Decomposer *decomposer)
{
    for (const CustomCall *call = decomposer->custom_call; call && call->node; call = call->outer) {
        const StringList *names = &call->node->names;
        const char *name = names->count && names->items[0] ? names->items[0] : call->node->target;
        explain(decomposer->b->diagnostics, "in the body of %s, called by '%s' in %s", call->op->name, name,
                call->node->location.file);
    }
}
