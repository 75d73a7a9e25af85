#include "ir/formats/op_library/op_library.h"

#include <string.h>

#include "ir/core/target.h"
#include "ir/formats/common/document.h"
#include "ir/formats/common/readers.h"
#include "ir/formats/common/spelling.h"

enum { OP_LIBRARY_VERSION = 1 };

/* ---- Declarations ---- */

typedef struct {
    Document *document;
    SymTable *table;
    CustomSignature *signature;
    bool declares; /* a new name is a new symbol */
    Map symbols;
} Declaration;

static Sym symbol_named(Declaration *declaration, const char *name, int64_t minimum)
{
    Document *document = declaration->document;
    void **slot = map_slot_string(document->arena, &declaration->symbols, name);
    if (!*slot && declaration->declares) {
        *slot = (void *)sym_symbol(declaration->table, (Symbol){name, {minimum, INT64_MAX}, DEFAULT_TYPICAL_SIZE});
        PUSH(document->arena, declaration->signature->symbols, *slot);
    }
    return *slot;
}

static Sym resolve_size(SizeParser *parser, const SizePath *path)
{
    return path->steps.count || path->has_dimension ? NULL : symbol_named(parser->context, path->name, 0);
}

static CustomType read_type(Declaration *declaration, const Tree *tree)
{
    Document *document = declaration->document;
    const char *written = document_text(document, tree, "a type"), *text = written, *dots = strstr(text, "[...");
    CustomType type = {.batched = dots};
    if (dots)
        text = arena_format(document->arena, "%.*s[%s", (int)(dots - text), text, dots + 4 + strspn(dots + 4, ", "));
    SizeParser parser = {declaration->table, resolve_size, declaration};
    if (!type_parse(&parser, text, &type.dtype, &type.shape, NULL))
        document_refuse(document, tree, "cannot read the type '%s': %s", written, parser.problem);
    return type;
}

static void read_parameter(Declaration *declaration, const Tree *entry)
{
    Document *document = declaration->document;
    const char *text = document_text(document, entry, "an input's type");
    CustomParameter parameter = {entry->key, TAKES_TENSOR};
    if (!is_identifier(entry->key)) {
        document_refuse(document, entry, "'%s' cannot name an input; use letters, digits and '_'", entry->key);
    } else if (!strcmp(text, "int") || !strcmp(text, "bool")) {
        parameter.kind = TAKES_INTEGER;
        parameter.type.dtype = *text == 'b' ? DTYPE_BOOL : DTYPE_I64;
        parameter.scalar = symbol_named(declaration, entry->key, INT64_MIN);
    } else if (!strcmp(text, "float")) {
        parameter.kind = TAKES_REAL;
    } else {
        parameter.type = read_type(declaration, entry);
    }
    PUSH(document->arena, declaration->signature->parameters, parameter);
}

/* One word, or a list of them. */
static TreeList read_words(Document *document, const Tree *map, const char *key)
{
    const Tree *tree = tree_find(map, key);
    if (tree_text(tree) && !is_absent_or_null(tree))
        return (TreeList){(Tree *)tree, 1};
    TreeList words = document_children(document, tree, TREE_LIST, arena_format(document->arena, "'%s'", key));
    const char *item = arena_format(document->arena, "an item of '%s'", key);
    FOR_EACH (word, words)
        document_text(document, word, item);
    return document->failed ? (TreeList){0} : words;
}

static void read_found_sizes(Declaration *declaration, const Tree *map)
{
    Document *document = declaration->document;
    TreeList entries = document_children(document, tree_find(map, "data_sizes"), TREE_MAP, "'data_sizes'");
    FOR_EACH (entry, entries) {
        SizeParser parser = {declaration->table, resolve_size, declaration};
        const char *text = document_text(document, entry, "the most that a size can be");
        Sym most = size_parse(&parser, text);
        if (!most)
            document_refuse(document, entry, "cannot read the size '%s': %s", text, parser.problem);
        Sym symbol = sym_symbol(declaration->table, (Symbol){entry->key, {0, INT64_MAX}, DEFAULT_TYPICAL_SIZE});
        PUSH(document->arena, declaration->signature->found, (FoundSize){symbol, most});
    }
}

/* The names of the sizes from data are known to the outputs alone. */
static void name_found_sizes(Declaration *declaration, const Tree *map)
{
    Document *document = declaration->document;
    FOR_EACH (size, declaration->signature->found) {
        const char *name = size->symbol->symbol->name;
        void **slot = map_slot_string(document->arena, &declaration->symbols, name);
        if (*slot || !is_identifier(name))
            document_refuse(document, tree_find(map, "data_sizes"), "'%s' cannot name a size from data; use a new name",
                            name);
        *slot = (void *)size->symbol;
    }
}

static void check_found_size(Declaration *declaration, const Tree *map, Sym symbol)
{
    int whole = 0, all = 0;
    FOR_EACH (output, declaration->signature->outputs) {
        for (int d = 0; d < output->shape.rank; d++) {
            whole += output->shape.sizes[d] == symbol;
            all += sym_depends_on(output->shape.sizes[d], symbol);
        }
    }
    if (!whole || whole != all)
        document_refuse(declaration->document, tree_find(map, "outputs"),
                        "'%s' comes from data, so it must be a size of an output, and part of no expression",
                        symbol->symbol->name);
}

static void read_rules(Declaration *declaration, const Tree *map)
{
    Document *document = declaration->document;
    CustomSignature *signature = declaration->signature;
    bool batched = false;
    FOR_EACH (parameter, signature->parameters)
        batched |= parameter->type.batched;
    TreeList outputs = read_words(document, map, "outputs"), guards = read_words(document, map, "guards");
    SizeParser parser = {declaration->table, resolve_size, declaration};
    FOR_EACH (guard, guards)
        PUSH(document->arena, signature->guards, document_guard(document, &parser, guard));
    read_found_sizes(declaration, map);
    name_found_sizes(declaration, map);
    FOR_EACH (output, outputs) {
        PUSH(document->arena, signature->outputs, read_type(declaration, output));
        if (LAST(signature->outputs).batched && !batched)
            document_refuse(document, output, "an output has '...', but no input does");
    }
    FOR_EACH (size, signature->found)
        if (!document->failed)
            check_found_size(declaration, map, size->symbol);
    Map parameters = index_parameters(document->arena, signature);
    TreeList mutated = read_words(document, map, "mutates");
    FOR_EACH (name, mutated) {
        CustomParameter *parameter = map_find_string(&parameters, name->text);
        if (parameter && parameter->kind == TAKES_TENSOR)
            parameter->mutated = true;
        else
            document_refuse(document, name, "'mutates' names '%s', which is not a tensor among the inputs", name->text);
    }
}

static void read_declaration(Document *document, SymTable *table, const Tree *map, CustomOp *op)
{
    if (!tree_find(map, "inputs") || !tree_find(map, "outputs"))
        document_refuse(document, map,
                        "the declaration of %s needs 'inputs' and 'outputs'; write 'outputs: []' for none", op->name);
    Declaration declaration = {document, table, NEW(document->arena, CustomSignature), true};
    TreeList inputs = document_children(document, tree_find(map, "inputs"), TREE_MAP, "'inputs'");
    FOR_EACH (entry, inputs)
        read_parameter(&declaration, entry);
    declaration.declares = false;
    read_rules(&declaration, map);
    op->declared = declaration.signature;
    document->failed = document->failed || !apply_defaults(op, declaration.signature, document->diagnostics);
}

/* ---- Definitions ---- */

static void read_defaults(Document *document, const Tree *map, CustomOp *op)
{
    TreeList entries = document_children(document, tree_find(map, "defaults"), TREE_MAP, "'defaults'");
    FOR_EACH (entry, entries) {
        Argument value = {0};
        const char *text = document_text(document, entry, "a default");
        LiteralMatch match = parse_literal(text, &value);
        if (op->kind == CUSTOM_BODY && match == NOT_A_LITERAL)
            value = (Argument){ARGUMENT_STRING, .text = text};
        else if (match != LITERAL || (value.kind == ARGUMENT_NONE && op->kind != CUSTOM_BODY))
            document_refuse(document, entry, "the default of '%s' must be a number, true or false", entry->key);
        value.keyword = entry->key;
        PUSH(document->arena, op->defaults, value);
    }
}

static void read_linkage(Document *document, const Tree *map, CustomOp *op)
{
    const Tree *function = tree_find(map, "function");
    const char *name = strchr(op->target, '.') + 1;
    op->function = function ? document_text(document, function, "'function'")
                            : arena_substring(document->arena, name, strcspn(name, "."));
    if (!is_identifier(op->function))
        document_refuse(document, function, "'%s' cannot name a C function", op->function);
    TreeList libraries = read_words(document, map, "libraries"), devices = read_words(document, map, "devices");
    FOR_EACH (library, libraries)
        PUSH(document->arena, op->libraries, library->text);
    /* A function that was written for host memory must never get device pointers by default. */
    op->runs_on[DEVICE_CPU] = !devices.count;
    op->runs_on[DEVICE_CUDA] = op->kind != CUSTOM_EXTERNAL;
    FOR_EACH (device, devices) {
        if (strcmp(device->text, "cpu") != 0 && strcmp(device->text, "cuda") != 0)
            document_refuse(document, device, "unknown device '%s'; the devices are cpu and cuda", device->text);
        op->runs_on[strcmp(device->text, "cpu") ? DEVICE_CUDA : DEVICE_CPU] = true;
    }
}

static void read_definition(Document *document, CustomOps *ops, const char *name, const Tree *map)
{
    static const struct {
        const char *key, *keys;
    } kinds[] = {
        [CUSTOM_BODY] = {"body", "body, inputs, outputs, data_sizes, mutates, guards, defaults, reference, tags"},
        [CUSTOM_ELEMENTWISE] = {"elementwise", "elementwise, function, defaults, reference, tags"},
        [CUSTOM_EXTERNAL] = {"external",
                             "external, function, libraries, devices, inputs, outputs, data_sizes, mutates, "
                             "guards, defaults, reference, tags"},
    };
    int kind = 0;
    while (kind < COUNT_OF(kinds) && !tree_find(map, kinds[kind].key))
        kind++;
    if (kind == COUNT_OF(kinds)) {
        document_refuse(document, map, "%s needs one of the keys body, elementwise and external", name);
        return;
    }
    CustomOp *op = custom_op_add(ops, name, (CustomKind)kind, document_location(document, map));
    if (!op) {
        document_refuse(document, map, "'%s' cannot name an op; write NAMESPACE::NAME", name);
        return;
    }
    document_check_keys(document, map, arena_format(document->arena, "the definition of %s", name), kinds[kind].keys);
    TreeList files = read_words(document, map, kinds[kind].key), tags = read_words(document, map, "tags");
    if (!files.count || (files.count > 1 && kind != CUSTOM_EXTERNAL))
        document_refuse(document, tree_find(map, kinds[kind].key), "'%s' must name one file", kinds[kind].key);
    FOR_EACH (file, files)
        PUSH(document->arena, op->files, path_beside(document->arena, document->path, file->text));
    FOR_EACH (tag, tags)
        if (strcmp(tag->text, "compliant") != 0)
            document_refuse(document, tag, "unknown tag '%s'; the only tag is compliant", tag->text);
    op->compliant = tags.count;
    const Tree *reference = tree_find(map, "reference");
    if (reference)
        op->reference = path_beside(document->arena, document->path, document_text(document, reference, "'reference'"));
    read_defaults(document, map, op);
    if (kind != CUSTOM_BODY)
        read_linkage(document, map, op);
    if (kind == CUSTOM_EXTERNAL || tree_find(map, "inputs") || tree_find(map, "outputs") || tree_find(map, "mutates") ||
        tree_find(map, "guards") || tree_find(map, "data_sizes"))
        read_declaration(document, ops->table, map, op);
}

bool op_library_parse(CustomOps *ops, const char *path, Bytes file, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(ops->table);
    const Tree *root = yaml_parse(arena, file, path, diagnostics);
    if (!root)
        return false;
    Document document = {arena, path, diagnostics};
    if (!document_check_version(&document, root, "fxc_ops", OP_LIBRARY_VERSION, "not an op library"))
        return false;
    document_check_keys(&document, root, "the file", "fxc_ops, ops");
    TreeList entries = document_children(&document, tree_find(root, "ops"), TREE_MAP, "'ops'");
    FOR_EACH (entry, entries) {
        TreeList overloads = entry->kind == TREE_LIST && entry->children.count ? entry->children : (TreeList){entry, 1};
        FOR_EACH (overload, overloads)
            read_definition(&document, ops, entry->key, overload);
    }
    return !document.failed;
}

bool op_library_read(CustomOps *ops, const char *path, Diagnostics *diagnostics)
{
    Bytes file;
    return file_map(sym_table_arena(ops->table), path, &file, diagnostics) &&
           op_library_parse(ops, path, file, diagnostics);
}
