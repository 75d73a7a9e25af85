/* The values that an exported program passes and returns: literals, names and lists of them. */
#include <string.h>

#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"

static Argument text_argument(ArgumentKind kind, const char *text)
{
    return (Argument){kind, .text = text};
}

static const char *copy_string(Pt2Reader *reader, const Tree *value, const char *what)
{
    return arena_string(reader->arena, pt2_expect(reader, value, TREE_STRING, what)->text);
}

static double read_real(Pt2Reader *reader, const Tree *value)
{
    Argument literal = {0};
    if (value->kind == TREE_INTEGER)
        return (double)value->integer;
    if (value->kind == TREE_STRING && parse_literal(value->text, &literal) == LITERAL && literal.kind == ARGUMENT_REAL)
        return literal.real;
    return pt2_expect(reader, value, TREE_REAL, "as_float")->real;
}

static Argument read_complex(Pt2Reader *reader, const Tree *value)
{
    const Tree *real = tree_find(value, "real"), *imaginary = tree_find(value, "imag");
    Argument number = {ARGUMENT_COMPLEX};
    if (!real || !imaginary) {
        pt2_refuse(reader, "a complex number lacks a part");
        return number;
    }
    number.real = read_real(reader, real);
    number.imaginary = read_real(reader, imaginary);
    return number;
}

static const char *read_memory_format(Pt2Reader *reader, const Tree *value)
{
    static const char *const names[] = {"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"};
    int64_t number = pt2_expect(reader, value, TREE_INTEGER, "as_memory_format")->integer;
    if (number >= 1 && number <= COUNT_OF(names))
        return names[number - 1];
    pt2_refuse(reader, "its memory format is unknown");
    return "";
}

/* The kind of a list's items; NULL when `kind` is no list. */
static const char *item_kind(const char *kind)
{
    static const char *const lists[][2] = {
        {"as_ints", "as_int"},         {"as_floats", "as_float"},         {"as_bools", "as_bool"},
        {"as_strings", "as_string"},   {"as_tensors", "as_tensor"},       {"as_optional_tensors", "as_optional_tensor"},
        {"as_sym_ints", "as_sym_int"}, {"as_sym_floats", "as_sym_float"}, {"as_sym_bools", "as_sym_bool"},
        {"as_int_lists", "as_ints"},   {"as_float_lists", "as_floats"},   {"as_nested_tensors", "as_tensors"},
    };
    for (int k = 0; k < COUNT_OF(lists); k++)
        if (!strcmp(kind, lists[k][0]))
            return lists[k][1];
    return NULL;
}

static Argument read_payload(Pt2Reader *reader, const char *kind, const Tree *value)
{
    if (!strcmp(kind, "as_tensor"))
        return text_argument(ARGUMENT_NAME, pt2_string(reader, value, "name"));
    if (!strcmp(kind, "as_int"))
        return (Argument){ARGUMENT_INTEGER, .integer = pt2_expect(reader, value, TREE_INTEGER, kind)->integer};
    if (item_kind(kind)) {
        Argument list = {ARGUMENT_LIST, .list = {0}};
        TreeList items = pt2_expect(reader, value, TREE_LIST, kind)->children;
        FOR_EACH (item, items)
            PUSH(reader->arena, list.list, read_payload(reader, item_kind(kind), item));
        return list;
    }
    if (!strcmp(kind, "as_string_to_argument")) { /* a dictionary, of which the values will do */
        Argument list = {ARGUMENT_LIST, .list = {0}};
        TreeList items = pt2_expect(reader, value, TREE_MAP, kind)->children;
        FOR_EACH (item, items)
            PUSH(reader->arena, list.list, pt2_argument(reader, item));
        return list;
    }
    if (after_prefix(kind, "as_sym_") || !strcmp(kind, "as_optional_tensor"))
        return pt2_argument(reader, value);
    if (!strcmp(kind, "as_name"))
        return text_argument(ARGUMENT_NAME, copy_string(reader, value, kind));
    if (!strcmp(kind, "as_bool"))
        return (Argument){ARGUMENT_BOOL, .integer = pt2_expect(reader, value, TREE_BOOL, kind)->integer};
    if (!strcmp(kind, "as_float"))
        return (Argument){ARGUMENT_REAL, .real = read_real(reader, value)};
    if (!strcmp(kind, "as_string"))
        return text_argument(ARGUMENT_STRING, copy_string(reader, value, kind));
    if (!strcmp(kind, "as_scalar_type"))
        return (Argument){ARGUMENT_DTYPE, .dtype = pt2_dtype(reader, value)};
    if (!strcmp(kind, "as_memory_format"))
        return text_argument(ARGUMENT_STRING, read_memory_format(reader, value));
    if (!strcmp(kind, "as_device"))
        return text_argument(ARGUMENT_STRING, pt2_string(reader, value, "type"));
    if (!strcmp(kind, "as_operator"))
        return text_argument(ARGUMENT_STRING, normal_target(reader->arena, copy_string(reader, value, kind)));
    if (!strcmp(kind, "as_layout")) {
        pt2_require_strided(reader, value);
        return text_argument(ARGUMENT_STRING, "strided");
    }
    if (!strcmp(kind, "as_complex"))
        return read_complex(reader, value);
    if (strcmp(kind, "as_none") != 0)
        pt2_refuse(reader, "an argument of the kind '%s' is not supported", kind);
    return (Argument){ARGUMENT_NONE};
}

Argument pt2_argument(Pt2Reader *reader, const Tree *argument)
{
    const Tree *variant = pt2_variant(reader, argument);
    return read_payload(reader, variant->key, variant);
}
