#include "ir/formats/common/document.h"

#include <string.h>

#include "ir/formats/common/spelling.h"

Location document_location(const Document *document, const Tree *tree)
{
    return (Location){document->path, tree ? tree->line : 0};
}

bool document_refuse(Document *document, const Tree *where, const char *format, ...)
{
    if (document->failed)
        return false;
    document->failed = true;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(document->arena, format, arguments);
    va_end(arguments);
    return refuse(document->diagnostics, document_location(document, where), "%s", message);
}

bool is_absent_or_null(const Tree *tree)
{
    Argument literal;
    return !tree || (tree->kind == TREE_PLAIN && parse_literal(tree->text, &literal) == LITERAL &&
                     literal.kind == ARGUMENT_NONE);
}

TreeList document_children(Document *document, const Tree *tree, TreeKind kind, const char *what)
{
    if (tree_is(tree, kind))
        return tree->children;
    if (!is_absent_or_null(tree))
        document_refuse(document, tree, "%s must be %s", what,
                        kind == TREE_LIST ? "a list, such as [a, b]" : "a mapping, such as {key: value}");
    return (TreeList){0};
}

const char *document_text(Document *document, const Tree *tree, const char *what)
{
    const char *text = tree_text(tree);
    if (!text || !*text)
        document_refuse(document, tree, "%s must be %s", what, text ? "given" : "text, not a list or a mapping");
    return text ? text : "";
}

int64_t document_integer(Document *document, const Tree *tree, int64_t when_absent)
{
    int64_t value = when_absent;
    if (!is_absent_or_null(tree) && (!tree_text(tree) || !parse_integer(tree->text, &value)))
        document_refuse(document, tree, "expected a 64-bit integer, not '%s'", tree_text(tree) ? tree->text : "[...]");
    return value;
}

static bool is_listed(const char *list, const char *key)
{
    for (const char *word = list; *word; word += strspn(word, ", ")) {
        size_t length = strcspn(word, ",");
        if (!strncmp(word, key, length) && !key[length])
            return true;
        word += length;
    }
    return false;
}

void document_check_keys(Document *document, const Tree *map, const char *what, const char *allowed)
{
    TreeList entries = document_children(document, map, TREE_MAP, what);
    FOR_EACH (entry, entries)
        if (!is_listed(allowed, entry->key))
            document_refuse(document, entry, "unknown key '%s' in %s; the keys are %s", entry->key, what, allowed);
}

bool document_check_version(Document *document, const Tree *root, const char *key, int version, const char *when_absent)
{
    const Tree *given = tree_find(root, key);
    if (is_absent_or_null(given))
        return document_refuse(document, root, "%s, which has the line '%s: %d'", when_absent, key, version);
    if (document_integer(document, given, 0) != version && !document->failed)
        document_refuse(document, given, "the file has format version %s, and this fxc reads version %d", given->text,
                        version);
    return !document->failed;
}

Guard document_guard(Document *document, SizeParser *parser, const Tree *tree)
{
    const char *text = document_text(document, tree, "a guard");
    Sym condition = condition_parse(parser, text);
    if (!condition)
        document_refuse(document, tree, "cannot read the guard '%s': %s", text, parser->problem);
    return (Guard){condition, text};
}
