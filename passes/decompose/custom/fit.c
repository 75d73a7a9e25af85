#include "passes/decompose/custom/custom.h"

typedef struct {
    Builder *b;
    const CustomSignature *signature;
    Fit *fit;
} Fitter;

static const char *fit_constant(Builder *b, const CustomParameter *parameter, Datum datum)
{
    Datum baked = literal_datum(decomposer_of(b), parameter->constant);
    return is_same_constant(baked, datum)
               ? NULL
               : arena_format(b->arena, "%s, which the body was exported with", datum_string(b->arena, baked));
}

static const char *fit_element(Arena *arena, DType wanted, Datum datum)
{
    bool fits = datum.kind == DATUM_TENSOR
                    ? dtype_widened(datum.tensor->dtype) == wanted
                    : datum_is_integer(datum) || (datum_is_number(datum) && dtype_is_float(wanted));
    return fits ? NULL : arena_format(arena, "a number or a tensor that holds %s", dtype_name(wanted));
}

/* NULL, or what the argument should have been. */
static const char *fit_type(Builder *b, const CustomParameter *parameter, Datum datum)
{
    CustomType type = parameter->type;
    switch (parameter->kind) {
    case TAKES_INTEGER: return datum_is_integer(datum) ? NULL : "an integer";
    case TAKES_REAL: return datum_is_number(datum) ? NULL : "a number";
    case TAKES_ELEMENT: return fit_element(b->arena, type.dtype, datum);
    case TAKES_CONSTANT: return fit_constant(b, parameter, datum);
    case TAKES_TENSOR: break;
    }
    bool fits;
    if (datum.kind == DATUM_TENSOR)
        fits = datum.tensor->dtype == type.dtype && (datum.tensor->shape.rank == type.shape.rank ||
                                                     (type.batched && datum.tensor->shape.rank > type.shape.rank));
    else
        fits = !type.shape.rank && !type.batched && !parameter->mutated &&
               (datum_is_integer(datum) || (datum_is_number(datum) && dtype_is_float(type.dtype)));
    return fits ? NULL : custom_type_string(b->arena, type);
}

typedef struct {
    Sym declared, actual;
    const char *what;
} Equation;
typedef LIST(Equation) EquationList;

static bool is_solved(const Fit *fit, Sym symbol)
{
    FOR_EACH (solved, fit->sizes.symbols)
        if (*solved == symbol)
            return true;
    return false;
}

/* stride * symbol + rest == actual, where the symbol is the only unknown. */
static bool solve_one(Fitter *fitter, const Equation *equation)
{
    Sym unknown = NULL, stride, rest;
    FOR_EACH (symbol, fitter->signature->symbols) {
        if (is_solved(fitter->fit, *symbol) || !sym_depends_on(equation->declared, *symbol))
            continue;
        if (unknown)
            return false;
        unknown = *symbol;
    }
    if (!unknown ||
        !sym_split_linear(apply_shape_facts(&fitter->fit->sizes, equation->declared), unknown, &stride, &rest))
        return false;
    PUSH(fitter->b->arena, fitter->fit->sizes.symbols, unknown);
    PUSH(fitter->b->arena, fitter->fit->sizes.replacements, sym_divide(sym_subtract(equation->actual, rest), stride));
    return true;
}

static const char *solve(Fitter *fitter, EquationList equations)
{
    FOR_EACH (equation, equations)
        if (equation->declared->kind == SYM_SYMBOL)
            solve_one(fitter, equation);
    for (bool progress = true; progress;) {
        progress = false;
        FOR_EACH (equation, equations)
            progress |= solve_one(fitter, equation);
    }
    FOR_EACH (symbol, fitter->signature->symbols)
        if (!is_solved(fitter->fit, *symbol))
            return arena_format(fitter->b->arena, "the sizes of the arguments do not decide '%s'",
                                (*symbol)->symbol->name);
    return NULL;
}

static void need(Fitter *fitter, Sym condition, const char *text)
{
    PUSH(fitter->b->arena, fitter->fit->needs, (Guard){condition, text});
}

static void need_equal(Fitter *fitter, const char *what, Sym wanted, Sym actual)
{
    need(fitter, sym_equal(wanted, actual),
         arena_format(fitter->b->arena, "%s must be %s, not %s", what, sym_string(wanted), sym_string(actual)));
}

static const char *gather_equations(Fitter *fitter, EquationList *equations)
{
    Arena *arena = fitter->b->arena;
    const char *batch_owner = NULL;
    for (int k = 0; k < fitter->signature->parameters.count; k++) {
        const CustomParameter *parameter = &fitter->signature->parameters.items[k];
        Datum datum = fitter->fit->bound[k];
        if (parameter->kind == TAKES_INTEGER)
            PUSH(arena, *equations,
                 (Equation){parameter->scalar, datum.integer, arena_format(arena, "'%s'", parameter->name)});
        if (parameter->kind != TAKES_TENSOR || datum.kind != DATUM_TENSOR)
            continue;
        Shape shape = datum.tensor->shape;
        int leading = shape.rank - parameter->type.shape.rank;
        if (parameter->type.batched && !batch_owner) {
            batch_owner = parameter->name;
            fitter->fit->batch = (Shape){leading, shape.sizes};
        }
        if (parameter->type.batched && leading != fitter->fit->batch.rank)
            return arena_format(arena, "'...' is %d dimensions in '%s', and %d in '%s'", fitter->fit->batch.rank,
                                batch_owner, leading, parameter->name);
        for (int d = 0; d < shape.rank; d++) {
            const char *what = arena_format(arena, "dimension %d of '%s'", d, parameter->name);
            if (d < leading)
                need_equal(fitter, what, fitter->fit->batch.sizes[d], shape.sizes[d]);
            else
                PUSH(arena, *equations, (Equation){parameter->type.shape.sizes[d - leading], shape.sizes[d], what});
        }
    }
    return NULL;
}

static void need_range(Fitter *fitter, Sym symbol)
{
    Builder *b = fitter->b;
    Sym value = apply_shape_facts(&fitter->fit->sizes, symbol);
    for (int is_upper = 0; is_upper < 2; is_upper++) {
        int64_t limit = is_upper ? symbol->range.maximum : symbol->range.minimum;
        if (limit == INT64_MAX || limit == INT64_MIN)
            continue;
        Sym bound = ir_size(b, limit);
        need(fitter, is_upper ? sym_less_equal(value, bound) : sym_less_equal(bound, value),
             arena_format(b->arena, "its size '%s' must be at %s %s, not %s", symbol->symbol->name,
                          is_upper ? "most" : "least", sym_string(bound), sym_string(value)));
    }
}

static const char *fit_sizes(Fitter *fitter)
{
    Fit *fit = fitter->fit;
    EquationList equations = {0};
    const char *problem = gather_equations(fitter, &equations);
    if (problem || (problem = solve(fitter, equations)))
        return problem;
    FOR_EACH (equation, equations)
        need_equal(fitter, equation->what, apply_shape_facts(&fit->sizes, equation->declared), equation->actual);
    FOR_EACH (symbol, fitter->signature->symbols)
        need_range(fitter, *symbol);
    FOR_EACH (guard, fitter->signature->guards)
        need(fitter, apply_shape_facts(&fit->sizes, guard->condition),
             arena_format(fitter->b->arena, "its guard %s must hold", guard->text));
    FOR_EACH (needed, fit->needs)
        if (sym_is(needed->condition, 0))
            return needed->text;
    FOR_EACH (size, fitter->signature->found) {
        Sym most = apply_shape_facts(&fit->sizes, size->most);
        PUSH(fitter->b->arena, fit->sizes.symbols, size->symbol);
        PUSH(fitter->b->arena, fit->sizes.replacements, most);
    }
    return NULL;
}

const char *fit_signature(Builder *b, const CustomOp *op, const CustomSignature *signature, CustomArguments call,
                          Fit *fit)
{
    int count = signature->parameters.count;
    *fit = (Fit){NEW_ARRAY(b->arena, Datum, count)};
    Fitter fitter = {b, signature, fit};
    const char *problem = place_arguments(b, op, signature, call, fit->bound);
    for (int k = 0; k < count && !problem; k++) {
        const CustomParameter *parameter = &signature->parameters.items[k];
        const char *wanted = fit_type(b, parameter, fit->bound[k]);
        if (wanted)
            return arena_format(b->arena, "'%s' is %s, but must be %s", parameter->name,
                                datum_string(b->arena, fit->bound[k]), wanted);
        fit->bound[k].keyword = parameter->name;
    }
    return problem ? problem : fit_sizes(&fitter);
}

void settle_size(Builder *b, Fit *fit, Sym symbol, Sym size)
{
    Sym most = apply_shape_facts(&fit->sizes, symbol);
    ir_require(b, sym_less_equal(size, most), "its size '%s' is more than was declared, %s", symbol->symbol->name,
               sym_string(most));
    for (int k = 0; k < fit->sizes.symbols.count; k++)
        if (fit->sizes.symbols.items[k] == symbol)
            fit->sizes.replacements.items[k] = size;
}

Shape fitted_shape(Builder *b, const Fit *fit, CustomType type)
{
    Domain domain = {0};
    for (int d = 0; type.batched && d < fit->batch.rank; d++)
        domain_add(b, &domain, fit->batch.sizes[d]);
    for (int d = 0; d < type.shape.rank; d++) {
        Sym size = apply_shape_facts(&fit->sizes, type.shape.sizes[d]);
        ir_require(b, sym_less_equal(ir_size(b, 0), size), "the size %s of a result must not be negative",
                   sym_string(type.shape.sizes[d]));
        domain_add(b, &domain, size);
    }
    return domain_shape(b, &domain);
}
