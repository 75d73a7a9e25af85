/* Reads the bound arguments of a call. */
#include "passes/decompose/decomposer.h"

#include <inttypes.h>
#include <string.h>

static const Datum *find_argument(const Call *call, const char *name)
{
    for (int i = 0; i < call->count; i++)
        if (!strcmp(call->schema->parameters.items[i].name, name))
            return &call->arguments[i];
    return NULL;
}

Datum arg(const Call *call, const char *name)
{
    const Datum *argument = find_argument(call, name);
    if (!argument)
        internal_fault("%s has no parameter '%s'", call->schema->row->schema, name);
    return *argument;
}

bool has_arg(const Call *call, const char *name)
{
    const Datum *argument = find_argument(call, name);
    return argument && argument->kind != DATUM_NONE;
}

Tensor *arg_tensor(const Call *call, const char *name)
{
    Datum argument = arg(call, name);
    if (argument.kind != DATUM_TENSOR)
        fail(call->b, "argument '%s' must be a tensor", name);
    return argument.tensor;
}

static Datum needed_arg(const Call *call, const char *name)
{
    if (arg(call, name).kind == DATUM_NONE)
        fail(call->b, "argument '%s' is needed here, and cannot be None", name);
    return arg(call, name);
}

Value arg_value(const Call *call, const char *name)
{
    return datum_value(call->b, needed_arg(call, name));
}

Value arg_float(const Call *call, const char *name)
{
    Value value = arg_value(call, name);
    if (!dtype_is_float(value->dtype))
        fail(call->b, "argument '%s' must have a floating-point type, got %s", name, dtype_name(value->dtype));
    return value;
}

Value arg_as(const Call *call, const char *name, DType dtype)
{
    return datum_as(call->b, needed_arg(call, name), dtype);
}

Value arg_or(const Call *call, const char *name, DType dtype, double fallback)
{
    return has_arg(call, name) ? arg_as(call, name, dtype) : ir_real(call->b, dtype, fallback);
}

Value arg_wide(const Call *call, const char *name)
{
    return ir_widen(call->b, arg_float(call, name));
}

Value arg_like(const Call *call, const char *name, DType dtype, Shape shape)
{
    Builder *b = call->b;
    Value value = arg_as(call, name, dtype);
    require_rank(b, value, name, shape.rank, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        if (value->shape.sizes[d] != shape.sizes[d])
            require_equal(b, value->shape.sizes[d], shape.sizes[d],
                          arena_format(b->arena, "the sizes of '%s' and the input", name));
    return ir_broadcast(b, value, shape);
}

Value arg_optional_like(const Call *call, const char *name, DType dtype, Shape shape)
{
    return has_arg(call, name) ? arg_like(call, name, dtype, shape) : NULL;
}

DType arg_type_or(const Call *call, const char *name, DType fallback)
{
    return has_arg(call, name) ? arg_tensor(call, name)->dtype : fallback;
}

Value arg_integers(const Call *call, const char *name)
{
    Value value = arg_value(call, name);
    if (!dtype_is_integer(value->dtype))
        fail(call->b, "argument '%s' must have an integer type, got %s", name, dtype_name(value->dtype));
    return ir_cast(call->b, value, DTYPE_I64);
}

Value arg_mask(const Call *call)
{
    Value mask = arg_value(call, "mask");
    if (mask->dtype != DTYPE_BOOL)
        fail(call->b, "the mask must be bool, got %s", dtype_name(mask->dtype));
    return mask;
}

Datum arg_tensors(const Call *call)
{
    Datum tensors = arg(call, "tensors");
    if (!tensors.count)
        fail(call->b, "needs at least one tensor");
    return tensors;
}

Pair arg_pair(const Call *call, DType dtype)
{
    Builder *b = call->b;
    Value x = ir_widen(b, datum_as(b, call->arguments[0], dtype));
    return (Pair){dtype, x, ir_widen(b, datum_as(b, call->arguments[1], dtype))};
}

Pair arg_float_pair(const Call *call)
{
    return arg_pair(call, float_type(call->b, result_type(call->b, call->arguments, 2)));
}

Sym arg_sym(const Call *call, const char *name)
{
    Datum argument = arg(call, name);
    if (!datum_is_integer(argument))
        fail(call->b, "argument '%s' must be an integer", name);
    return argument.integer;
}

SymList arg_syms(const Call *call, const char *name)
{
    Datum argument = arg(call, name);
    SymList list = {0};
    if (argument.kind == DATUM_LIST) {
        for (int i = 0; i < argument.count; i++)
            PUSH(call->b->arena, list, argument.items[i].integer);
    } else if (argument.kind != DATUM_NONE) {
        PUSH(call->b->arena, list, arg_sym(call, name));
    }
    return list;
}

Sym arg_size(const Call *call, const char *name)
{
    require_size(call->b, arg_sym(call, name));
    return arg_sym(call, name);
}

Shape arg_shape(const Call *call, const char *name)
{
    Builder *b = call->b;
    SymList sizes = arg_syms(call, name);
    Domain domain = {0};
    FOR_EACH (size, sizes) {
        require_size(b, *size);
        domain_add(b, &domain, *size);
    }
    return domain_shape(b, &domain);
}

DType arg_dtype(const Call *call, const char *name, DType fallback)
{
    return has_arg(call, name) ? arg(call, name).dtype : fallback;
}

DType accumulated_type(const Call *call)
{
    DType dtype = arg_tensor(call, "self")->dtype;
    return arg_dtype(call, "dtype", dtype_is_float(dtype) ? dtype : DTYPE_I64);
}

const char *arg_string(const Call *call, const char *name)
{
    return has_arg(call, name) ? arg(call, name).text : "";
}

int arg_choice(const Call *call, const char *name, const char *choices)
{
    const char *text = arg_string(call, name), *choice = choices;
    for (int position = 0;; position++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(text) && !strncmp(choice, text, length))
            return position;
        if (!choice[length])
            fail(call->b, "argument '%s' must be one of %s, got '%s'", name, choices, text);
        choice += length + 1;
    }
}

static _Noreturn void refuse_variable(Builder *b, const char *name, const char *what, const char *why)
{
    fail(b,
         "%s must be known at compile time, but it is %s, which %s\n"
         "  hint: to choose between constants, put the op in each branch of a cond:\n"
         "    {name: result, target: cond, args: [predicate], then: {nodes: [...], outputs: [...]}, else: {...}}\n"
         "    or torch.cond(predicate, when_true, when_false, operands)",
         name, what, why);
}

int64_t constant_of(Builder *b, Sym value, const char *name)
{
    if (!sym_is_constant(value))
        refuse_variable(b, name, sym_string(value),
                        value->late ? "is read from a tensor or counts a loop's trips"
                                    : "depends on the inputs' sizes (--size can fix them)");
    return value->value;
}

int64_t arg_int(const Call *call, const char *name)
{
    return constant_of(call->b, arg_sym(call, name), name);
}

double arg_real(const Call *call, const char *name)
{
    Datum argument = arg(call, name);
    if (argument.kind != DATUM_REAL)
        return (double)arg_int(call, name);
    if (argument.symbolic)
        refuse_variable(call->b, name, argument.name ? argument.name : "a float", "is computed from sizes or data");
    return argument.real;
}

bool arg_bool(const Call *call, const char *name)
{
    return has_arg(call, name) && arg_int(call, name);
}

int wrap_axis(Builder *b, Sym axis, int rank)
{
    int64_t value = constant_of(b, axis, "a dimension");
    if (value < -rank || value >= rank)
        fail(b, "dimension %" PRId64 " is out of range for %d dimension%s", value, rank, rank == 1 ? "" : "s");
    return (int)(value < 0 ? value + rank : value);
}

int arg_axis(const Call *call, const char *name, int rank)
{
    return wrap_axis(call->b, arg_sym(call, name), rank);
}

Axes arg_axes(const Call *call, const char *name, int rank)
{
    SymList list = has_arg(call, name) ? arg_syms(call, name) : (SymList){0};
    Axes axes = 0;
    FOR_EACH (item, list) {
        int axis = wrap_axis(call->b, *item, rank ? rank : 1);
        if (has_axis(axes, axis))
            fail(call->b, "dimension %d appears twice in '%s'", axis, name);
        axes |= only_axis(axis);
    }
    return list.count && rank ? axes : axes_from(0, rank);
}

const Sym *arg_spatial(const Call *call, const char *name, int count, int64_t minimum)
{
    Builder *b = call->b;
    SymList given = arg_syms(call, name);
    if (given.count != 1 && given.count != count)
        fail(b, "argument '%s' has %d entries for %d spatial dimensions", name, given.count, count);
    Sym *entries = NEW_ARRAY(b->arena, Sym, count);
    for (int d = 0; d < count; d++) {
        entries[d] = given.items[given.count == 1 ? 0 : d];
        ir_require(b, sym_less_equal(ir_size(b, minimum), entries[d]), "%s must be at least %" PRId64, name, minimum);
    }
    return entries;
}
