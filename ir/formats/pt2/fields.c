/* Checked access to the JSON of a .pt2 archive. */
#include <inttypes.h>

#include "ir/formats/pt2/reader.h"

bool pt2_refuse(Pt2Reader *reader, const char *format, ...)
{
    if (reader->failed)
        return false;
    reader->failed = true;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(reader->scratch, format, arguments);
    va_end(arguments);
    Location where = {reader->model->path};
    if (reader->part)
        return refuse(reader->diagnostics, where, "%s '%s': %s", reader->part, reader->part_name, message);
    return refuse(reader->diagnostics, where, "%s", message);
}

bool pt2_check(Pt2Reader *reader, const char *problem)
{
    return !problem || pt2_refuse(reader, "%s", problem);
}

void pt2_enter(Pt2Reader *reader, const char *part, const char *name)
{
    reader->part = part;
    reader->part_name = name;
}

const Tree *pt2_expect(Pt2Reader *reader, const Tree *tree, TreeKind kind, const char *what)
{
    static const Tree empty = {TREE_NULL, .key = ""}, empty_string = {TREE_STRING, .key = "", .text = ""};
    static const char *const kinds[] = {"null",     "a bool",   "a 64-bit integer", "a number",
                                        "a string", "a string", "a list",           "an object"};
    if (tree_is(tree, kind))
        return tree;
    pt2_refuse(reader, "the archive is malformed: '%s' is %s%s", what, tree ? "not " : "missing",
               tree ? kinds[kind] : "");
    return kind == TREE_STRING ? &empty_string : &empty;
}

const Tree *pt2_field(Pt2Reader *reader, const Tree *map, const char *key, TreeKind kind)
{
    return pt2_expect(reader, tree_find(map, key), kind, key);
}

const char *pt2_string(Pt2Reader *reader, const Tree *map, const char *key)
{
    return arena_string(reader->arena, pt2_field(reader, map, key, TREE_STRING)->text);
}

const char *pt2_value_name(Pt2Reader *reader, const Tree *spec)
{
    return pt2_string(reader, tree_find(spec, "arg"), "name");
}

const Tree *pt2_variant(Pt2Reader *reader, const Tree *tree)
{
    static const Tree none = {TREE_NULL, .key = "as_none"};
    if (tree_is(tree, TREE_MAP) && tree->children.count == 1)
        return tree->children.items;
    pt2_refuse(reader, "the archive is malformed: a value is missing, or is not an object with one key");
    return &none;
}

DType pt2_dtype(Pt2Reader *reader, const Tree *code)
{
    static const char *const names[] = {
        [1] = "uint8",    "int8",          "int16",         "int32",       "int64",           "float16",
        "float32",        "float64",       "complex32",     "complex64",   "complex128",      "bool",
        "bfloat16",       [28] = "uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz",
        "float8_e8m0fnu", "uint32",        "uint64",
    };
    int64_t number = pt2_expect(reader, code, TREE_INTEGER, "dtype")->integer;
    DType dtype = DTYPE_F32;
    if (number < 0 || number >= COUNT_OF(names) || !names[number])
        pt2_refuse(reader, "element type number %" PRId64 " is not supported", number);
    else if (!dtype_parse(names[number], &dtype))
        pt2_refuse(reader, "the element type %s is not supported", names[number]);
    return dtype;
}

void pt2_require_strided(Pt2Reader *reader, const Tree *layout)
{
    static const char *const names[] = {"unknown",    "sparse_coo", "sparse_csr", "sparse_csc",
                                        "sparse_bsr", "sparse_bsc", "mkldnn"};
    enum { STRIDED = 7 };
    int64_t number = pt2_expect(reader, layout, TREE_INTEGER, "layout")->integer;
    if (number != STRIDED)
        pt2_refuse(reader, "the %s layout is not supported; make the tensor dense with .to_dense()",
                   names[number > 0 && number < COUNT_OF(names) ? number : 0]);
}

SymRange pt2_range(Pt2Reader *reader, const Tree *constraint)
{
    SymRange range = {INT64_MIN, INT64_MAX};
    if (constraint && !tree_is(tree_find(constraint, "min_val"), TREE_NULL))
        range.minimum = pt2_field(reader, constraint, "min_val", TREE_INTEGER)->integer;
    if (constraint && !tree_is(tree_find(constraint, "max_val"), TREE_NULL))
        range.maximum = pt2_field(reader, constraint, "max_val", TREE_INTEGER)->integer;
    return range;
}
