/* What a decomposition is written with. docs/internals/adding-an-op.md is the guide. */
#ifndef FXC_PASSES_DECOMPOSE_ATEN_H
#define FXC_PASSES_DECOMPOSE_ATEN_H

#include "passes/decompose/formula.h"
#include "passes/decompose/shapes.h"
#include "passes/decompose/tensors/datum.h"

typedef struct Call Call;
typedef struct Decomposer Decomposer;
typedef struct Schema Schema;

/* schema: "NAMES(PARAMETERS)".
 *
 * NAMES are separated by spaces: "relu" is aten.relu.default, "add.Tensor|Scalar" is two overloads, "prims::add" has
 * another namespace and "::cond" has none. Rows of one op are tried in order when a graph names no overload. The
 * in-place, `out` and dunder forms need no row.
 *
 * PARAMETERS are as PyTorch prints them, without alias marks. The types are Tensor, Scalar, int or SymInt, float, bool,
 * str, ScalarType, Layout, Device, MemoryFormat and Generator; and also Operand (a tensor or a number) and Any. They
 * take `?`, `[]` and `[2]`, which repeats a single item. "Any... rest" gathers the arguments that are left over. */
typedef struct {
    const char *schema;
    Datum (*decompose)(Builder *b, const Call *call);
    int variant; /* tells apart the rows that share a function */
} AtenRow;

/* Each family is an array of rows that ends with {0}. */
#define FAMILY(name) extern const AtenRow name##_rows[];
#include "passes/decompose/families.def"
#undef FAMILY

#define TENSOR_OPTIONS "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
#define MEMORY_FORMAT "MemoryFormat? memory_format=None"

struct Call {
    Builder *b;
    Decomposer *decomposer;
    const Schema *schema;
    int variant;
    const Datum *arguments; /* one for each parameter, of its type, with defaults filled in */
    int count;
};

/* Arguments, by the parameter's name. Asking for a name that the schema lacks is a fault, except in has_arg. */
Datum arg(const Call *call, const char *name);
bool has_arg(const Call *call, const char *name); /* the schema has it, and it is not None */
Tensor *arg_tensor(const Call *call, const char *name);
Value arg_value(const Call *call, const char *name);           /* as datum_value */
Value arg_float(const Call *call, const char *name);           /* the same, but refuses integers and bool */
Value arg_as(const Call *call, const char *name, DType dtype); /* as datum_as */
Value arg_or(const Call *call, const char *name, DType dtype, double fallback);
Value arg_wide(const Call *call, const char *name);     /* as arg_float, with half types widened */
Value arg_integers(const Call *call, const char *name); /* as i64; refuses floats and bool */
Value arg_mask(const Call *call);                       /* `mask`, which must be bool */
Datum arg_tensors(const Call *call);                    /* `tensors`, which must not be empty */
/* A tensor that must have this shape, converted to the type. The second gives NULL for one that is absent. */
Value arg_like(const Call *call, const char *name, DType dtype, Shape shape);
Value arg_optional_like(const Call *call, const char *name, DType dtype, Shape shape);
DType arg_type_or(const Call *call, const char *name, DType fallback); /* of an optional tensor */
Sym arg_sym(const Call *call, const char *name);
SymList arg_syms(const Call *call, const char *name); /* empty for None */
Sym arg_size(const Call *call, const char *name);     /* requires that it is not negative */
Shape arg_shape(const Call *call, const char *name);  /* the same of each size */
DType arg_dtype(const Call *call, const char *name, DType fallback);
/* The type of a sum or a product of `self`: integers accumulate in i64 unless the call gives a type. */
DType accumulated_type(const Call *call);
const char *arg_string(const Call *call, const char *name); /* "" for None */
/* The position of the string in "none|mean|sum". */
int arg_choice(const Call *call, const char *name, const char *choices);
/* These refuse a value that is not known at compile time. None is false. */
int64_t arg_int(const Call *call, const char *name);
double arg_real(const Call *call, const char *name);
bool arg_bool(const Call *call, const char *name);
int64_t constant_of(Builder *b, Sym value, const char *name);
/* A dimension in [0, rank); negative ones count from the end. With a rank of 0 there is none. */
int arg_axis(const Call *call, const char *name, int rank);
int wrap_axis(Builder *b, Sym axis, int rank);
/* One dimension or several; all of them for None or []. With a rank of 0, 0 and -1 give the empty set. */
Axes arg_axes(const Call *call, const char *name, int rank);
/* One entry for each of `count` spatial dimensions, each at least `minimum`. A single entry is repeated. */
const Sym *arg_spatial(const Call *call, const char *name, int count, int64_t minimum);

/* The first two arguments, converted to one type and then widened. */
typedef struct {
    DType dtype;
    Value x, y;
} Pair;

Pair arg_pair(const Call *call, DType dtype);
Pair arg_float_pair(const Call *call); /* of their promoted type, or the default for integers */

/* Results, beside fresh and TUPLE. An elementwise result follows the stride order of the call's tensors. */
Datum pointwise(const Call *call, Value value);
/* In the stride order of `like`. The second takes that, and its shape, from the argument `self`. */
Datum fresh_like(Builder *b, Value value, const Tensor *like);
Datum like_self(const Call *call, Value value);
/* Channels-last under the condition, or if `like` is; otherwise contiguous. */
Datum fresh_in_format(Builder *b, Value value, Sym channels_last);
Datum fresh_image(Builder *b, Value value, const Tensor *like);
/* The strides that the call's memory_format asks for; those of `like` where it preserves. May be NULL. */
const Sym *arg_format_strides(const Call *call, const Tensor *like);
/* Entry `position` of a backward op's output_mask. */
bool wants_gradient(const Call *call, int position);
/* The value in that type if the output_mask wants it, and otherwise, or for NULL, None. */
Datum masked_gradient(const Call *call, int position, Value value, DType dtype);

/* Calls another op: ATEN(call, "sum", x, TUPLE(b, 0, 1), with_keyword("dtype", of_dtype(dtype))). The arguments are
 * wrapped by DATUM, and the name is spelled as in a row. */
#define ATEN(call, name, ...) call_op(call, name, DATUMS((call)->b, __VA_ARGS__))
#define ATEN_VALUE(call, name, ...) datum_value((call)->b, ATEN(call, name, __VA_ARGS__))
Datum call_op(const Call *call, const char *name, const Datum *arguments, int count);

/* The nested graph of the current node that has this role. */
const SourceGraph *call_region(const Call *call, const char *role);
/* Translates a nested graph into the builder's current block, with names of its own. Returns a list: its outputs. */
Datum run_region(const Call *call, const SourceGraph *graph, const Datum *inputs, int count);
/* Such a list as the current node's result: a lone output needs no unpacking. */
Datum as_node_result(Builder *b, Datum outputs);

void require_rank(Builder *b, Value x, const char *name, int minimum, int maximum);
void require_same_type(Builder *b, Value x, Value y);
void require_float(Builder *b, DType dtype);
void require_size(Builder *b, Sym size); /* that it is not negative */
/* "WHAT differ, X and Y" */
void require_equal(Builder *b, Sym x, Sym y, const char *what);

#endif
