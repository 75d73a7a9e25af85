/* The values of an FX graph, as Python sees them. */
#ifndef FXC_PASSES_DECOMPOSE_TENSORS_DATUM_H
#define FXC_PASSES_DECOMPOSE_TENSORS_DATUM_H

#include "passes/decompose/tensors/pairs.h"

typedef enum {
    DATUM_NONE,
    DATUM_BOOL,    /* integer: a condition */
    DATUM_INTEGER, /* integer */
    DATUM_REAL,    /* real; or, when it is not NULL, symbolic: a 0-d f64 */
    DATUM_COMPLEX, /* real, imaginary. Only complex rules meet one, and datum_is_number leaves it out. */
    DATUM_STRING,  /* text */
    DATUM_DTYPE,   /* dtype */
    DATUM_TENSOR,  /* tensor */
    DATUM_LIST,    /* items, count; also a tuple */
    DATUM_WORD,    /* text: an ARGUMENT_WORD that no schema has resolved yet. Decompositions never meet one. */
} DatumKind;

typedef struct Datum {
    DatumKind kind;
    const char *keyword; /* when passed by keyword */
    const char *name;    /* in the graph, for errors; may be NULL */
    union {
        Sym integer;
        struct {
            double real, imaginary;
            Value symbolic;
        };
        const char *text;
        DType dtype;
        Tensor *tensor;
        struct {
            const struct Datum *items;
            int count;
        };
    };
} Datum;

#define NONE ((Datum){DATUM_NONE})

Datum of_bool(Builder *b, bool value);
Datum of_condition(Builder *b, Sym condition);
Datum of_int(Builder *b, int64_t value);
Datum of_sym(Builder *b, Sym value);
Datum of_real(Builder *b, double value);
Datum of_string(Builder *b, const char *text);
Datum of_dtype(DType dtype);
Datum of_tensor(Builder *b, Tensor *tensor);
Datum of_shape(Builder *b, Shape shape);
Datum of_list(Builder *b, const Datum *items, int count);
Datum of_datum(Builder *b, Datum datum);
/* A new contiguous tensor. */
Datum fresh(Builder *b, Value value);
/* The same, of this type; a complex one takes pairs. */
Datum fresh_as(Builder *b, Value value, DType dtype);
Datum with_keyword(const char *keyword, Datum datum);
/* The Python integer or bool in a tensor of one element, which the run waits for. */
Datum read_integer(Builder *b, Value x);
/* With a contiguous copy of each tensor, also within lists. */
Datum unaliased(Builder *b, Datum datum);

/* Wraps a C value by its type. C's `true` is an int, which a bool parameter accepts; a DType needs of_dtype. */
#define DATUM(b, x)                                                                                                    \
    _Generic((x),                                                                                                      \
        Datum: of_datum,                                                                                               \
        Value: fresh,                                                                                                  \
        Tensor *: of_tensor,                                                                                           \
        Sym: of_sym,                                                                                                   \
        Shape: of_shape,                                                                                               \
        bool: of_bool,                                                                                                 \
        int: of_int,                                                                                                   \
        int64_t: of_int,                                                                                               \
        double: of_real,                                                                                               \
        char *: of_string,                                                                                             \
        const char *: of_string)(b, x)

/* An array of up to ten wrapped values, followed by its length. */
#define DATUMS(b, ...) (const Datum[]){DATUMS_OF(DATUMS_COUNT(__VA_ARGS__), b, __VA_ARGS__)}, DATUMS_COUNT(__VA_ARGS__)
#define DATUMS_COUNT(...) DATUMS_ELEVENTH(__VA_ARGS__, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define DATUMS_ELEVENTH(a, b, c, d, e, f, g, h, i, j, k, ...) k
#define DATUMS_OF(count, ...) DATUMS_PASTE(count)(__VA_ARGS__)
#define DATUMS_PASTE(count) DATUMS_##count
#define DATUMS_1(b, x) DATUM(b, x)
#define DATUMS_2(b, x, ...) DATUM(b, x), DATUMS_1(b, __VA_ARGS__)
#define DATUMS_3(b, x, ...) DATUM(b, x), DATUMS_2(b, __VA_ARGS__)
#define DATUMS_4(b, x, ...) DATUM(b, x), DATUMS_3(b, __VA_ARGS__)
#define DATUMS_5(b, x, ...) DATUM(b, x), DATUMS_4(b, __VA_ARGS__)
#define DATUMS_6(b, x, ...) DATUM(b, x), DATUMS_5(b, __VA_ARGS__)
#define DATUMS_7(b, x, ...) DATUM(b, x), DATUMS_6(b, __VA_ARGS__)
#define DATUMS_8(b, x, ...) DATUM(b, x), DATUMS_7(b, __VA_ARGS__)
#define DATUMS_9(b, x, ...) DATUM(b, x), DATUMS_8(b, __VA_ARGS__)
#define DATUMS_10(b, x, ...) DATUM(b, x), DATUMS_9(b, __VA_ARGS__)

/* A list or tuple: TUPLE(b, values, indices). */
#define TUPLE(b, ...) of_list(b, DATUMS(b, __VA_ARGS__))

bool datum_is_integer(Datum datum); /* as in Python, a bool is one */
bool datum_is_number(Datum datum);
bool datum_is_complex(Datum datum); /* a tensor, a number or a type */
/* Whether it is a Python number that is known to equal `value`. */
bool datum_equals(Datum datum, double value);
/* What a tensor holds now; or a number as a 0-d bool, i64 or f64. Whatever is complex gives pairs. */
Value datum_value(Builder *b, Datum datum);
/* The same, converted to the type. */
Value datum_as(Builder *b, Datum datum, DType dtype);
/* "f32[batch, 768]", "3", "[1, n]". */
const char *datum_string(Arena *arena, Datum datum);

/* PyTorch's promotion. Tensors with dimensions outrank 0-d ones, and those outrank Python numbers, except where
 * the lower rank brings a higher category (bool, integer, float, complex). None is skipped. */
DType result_type(Builder *b, const Datum *operands, int count);
DType promote_types(DType x, DType y);
/* What torch.get_default_dtype() gave when the current node was traced. */
DType default_float(Builder *b);
/* That for integers and bool, otherwise `dtype`. */
DType float_type(Builder *b, DType dtype);
/* Whether a result may be stored in a tensor of type `to`: its category must not fall. */
bool can_cast(DType from, DType to);

#endif
