#include "passes/decompose/tensors/datum.h"

#include <string.h>

Datum of_bool(Builder *b, bool value)
{
    return of_condition(b, ir_size(b, value));
}

Datum of_condition(Builder *b, Sym condition)
{
    (void)b;
    return (Datum){DATUM_BOOL, .integer = condition};
}

Datum of_int(Builder *b, int64_t value)
{
    return of_sym(b, ir_size(b, value));
}

Datum of_sym(Builder *b, Sym value)
{
    (void)b;
    return (Datum){DATUM_INTEGER, .integer = value};
}

Datum of_real(Builder *b, double value)
{
    (void)b;
    return (Datum){DATUM_REAL, .real = value};
}

Datum of_string(Builder *b, const char *text)
{
    (void)b;
    return (Datum){DATUM_STRING, .text = text};
}

Datum of_dtype(DType dtype)
{
    return (Datum){DATUM_DTYPE, .dtype = dtype};
}

Datum of_tensor(Builder *b, Tensor *tensor)
{
    (void)b;
    return (Datum){DATUM_TENSOR, .tensor = tensor};
}

Datum of_shape(Builder *b, Shape shape)
{
    Datum *items = NEW_ARRAY(b->arena, Datum, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        items[d] = of_sym(b, shape.sizes[d]);
    return (Datum){DATUM_LIST, .items = items, .count = shape.rank};
}

Datum of_list(Builder *b, const Datum *items, int count)
{
    return (Datum){DATUM_LIST, .items = COPY_ARRAY(b->arena, Datum, items, count), .count = count};
}

Datum of_datum(Builder *b, Datum datum)
{
    (void)b;
    return datum;
}

Datum fresh(Builder *b, Value value)
{
    return of_tensor(b, tensor_create(b, value, NULL));
}

Datum fresh_as(Builder *b, Value value, DType dtype)
{
    return of_tensor(b, tensor_create_as(b, value, dtype, NULL));
}

Datum with_keyword(const char *keyword, Datum datum)
{
    datum.keyword = keyword;
    return datum;
}

Datum read_integer(Builder *b, Value x)
{
    if (x->dtype == DTYPE_BOOL)
        return of_condition(b, ir_read(b, x, "flag", (SymRange){0, 1}, 1));
    return of_sym(b, ir_read(b, x, "item", (SymRange){INT64_MIN, INT64_MAX}, 1));
}

Datum unaliased(Builder *b, Datum datum)
{
    if (datum.kind != DATUM_LIST)
        return datum.kind == DATUM_TENSOR ? fresh_as(b, datum_value(b, datum), datum.tensor->dtype) : datum;
    Datum *items = NEW_ARRAY(b->arena, Datum, datum.count);
    for (int k = 0; k < datum.count; k++)
        items[k] = unaliased(b, datum.items[k]);
    return of_list(b, items, datum.count);
}

bool datum_is_integer(Datum datum)
{
    return datum.kind == DATUM_BOOL || datum.kind == DATUM_INTEGER;
}

bool datum_is_number(Datum datum)
{
    return datum_is_integer(datum) || datum.kind == DATUM_REAL;
}

bool datum_is_complex(Datum datum)
{
    if (datum.kind == DATUM_TENSOR || datum.kind == DATUM_DTYPE)
        return dtype_is_complex(datum.kind == DATUM_TENSOR ? datum.tensor->dtype : datum.dtype);
    return datum.kind == DATUM_COMPLEX;
}

bool datum_equals(Datum datum, double value)
{
    if (datum.kind == DATUM_COMPLEX)
        return datum.real == value && datum.imaginary == 0;
    if (datum.kind == DATUM_REAL)
        return !datum.symbolic && datum.real == value;
    return datum_is_number(datum) && sym_is_constant(datum.integer) && (double)datum.integer->value == value;
}

Value datum_value(Builder *b, Datum datum)
{
    switch (datum.kind) {
    case DATUM_TENSOR: return tensor_read(b, datum.tensor);
    case DATUM_BOOL: return ir_symbolic(b, DTYPE_BOOL, datum.integer);
    case DATUM_INTEGER: return ir_symbolic(b, DTYPE_I64, datum.integer);
    case DATUM_REAL: return datum.symbolic ? datum.symbolic : ir_real(b, DTYPE_F64, datum.real);
    case DATUM_COMPLEX: {
        Value re = ir_real(b, DTYPE_F64, datum.real);
        return pairs_of(b, (Complex){re, ir_real(b, DTYPE_F64, datum.imaginary)});
    }
    default: fail(b, "expected a tensor or a number, got %s", datum_string(b->arena, datum));
    }
}

Value datum_as(Builder *b, Datum datum, DType dtype)
{
    Value value = datum_value(b, datum);
    return cast_elements(b, value, datum_is_complex(datum) ? dtype_complex_of(value->dtype) : value->dtype, dtype);
}

static const char *list_string(Arena *arena, Datum list)
{
    enum { SHOWN = 8 };
    Text text = {arena};
    for (int i = 0; i < list.count && i < SHOWN; i++)
        text_format(&text, "%s%s", i ? ", " : "", datum_string(arena, list.items[i]));
    return arena_format(arena, "[%s%s]", text_string(&text), list.count > SHOWN ? ", ..." : "");
}

static const char *real_string(Arena *arena, double real)
{
    const char *digits = arena_format(arena, "%g", real);
    return strpbrk(digits, ".en") ? digits : arena_format(arena, "%s.0", digits);
}

const char *datum_string(Arena *arena, Datum datum)
{
    switch (datum.kind) {
    case DATUM_BOOL:
        if (sym_is_constant(datum.integer))
            return datum.integer->value ? "True" : "False";
        return sym_string(datum.integer);
    case DATUM_INTEGER: return sym_string(datum.integer);
    case DATUM_REAL: return datum.symbolic ? "a float that is known only at run time" : real_string(arena, datum.real);
    case DATUM_COMPLEX: return arena_format(arena, "(%g%+gj)", datum.real, datum.imaginary);
    case DATUM_STRING:
    case DATUM_WORD: return arena_format(arena, "'%s'", datum.text);
    case DATUM_DTYPE: return dtype_name(datum.dtype);
    case DATUM_TENSOR: return type_string(arena, datum.tensor->dtype, datum.tensor->shape);
    case DATUM_LIST: return list_string(arena, datum);
    default: return "None";
    }
}
