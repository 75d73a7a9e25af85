/* A parsed JSON or YAML document. */
#ifndef FXC_LIB_CODECS_TREE_H
#define FXC_LIB_CODECS_TREE_H

#include "lib/base/file.h"
#include "lib/base/list.h"
#include "lib/base/map.h"

enum { MAXIMUM_TREE_DEPTH = 512 };

typedef struct Tree Tree;
typedef LIST(Tree) TreeList;

/* YAML gives only strings, plain scalars, lists and maps: what a plain scalar means depends on where it stands. */
typedef enum { TREE_NULL, TREE_BOOL, TREE_INTEGER, TREE_REAL, TREE_STRING, TREE_PLAIN, TREE_LIST, TREE_MAP } TreeKind;

struct Tree {
    TreeKind kind;
    int line : 31;          /* 0 in JSON */
    bool has_plain_key : 1; /* one without quotes */
    const char *key;        /* within a map */
    union {
        TreeList children;
        int64_t integer;
        double real;
        const char *text;
    };
};

/* Returns NULL and sets `problem` when the text is not JSON. */
const Tree *json_parse(Arena *arena, Bytes text, const char **problem);

/* Takes UTF-8 or UTF-16. Resolves aliases and merge keys, and refuses repeated keys. NULL after an error. */
const Tree *yaml_parse(Arena *arena, Bytes file, const char *path, Diagnostics *diagnostics);
/* The same, but a file with no document is TREE_NULL. */
const Tree *yaml_parse_or_null(Arena *arena, Bytes file, const char *path, Diagnostics *diagnostics);
/* As yaml_parse, with the keys and scalars in `texts`, where they can outlive the tree. */
const Tree *yaml_parse_apart(Arena *arena, Arena *texts, Bytes file, const char *path, Diagnostics *diagnostics);

/* These take NULL, and give NULL when the tree is of another kind or lacks the key. */
const Tree *tree_find(const Tree *map, const char *key);
const char *tree_text(const Tree *scalar);

/* A member that is absent, or of another kind, reads as empty. */
const char *string_member(const Tree *object, const char *key);
int64_t integer_member(const Tree *object, const char *key);
TreeList array_member(const Tree *object, const char *key);

static inline bool tree_is(const Tree *tree, TreeKind kind)
{
    return tree && tree->kind == kind;
}

/* From each key to its Tree, for a map that is searched many times. */
Map tree_index(Arena *arena, const Tree *map);

/* Builds a tree from a parser's events. Start from `TreeBuilder builder = {arena}`. */
typedef struct {
    Arena *arena;
    TreeList pending; /* each open container, followed by its finished children */
    IntList open;     /* their places in `pending` */
} TreeBuilder;

/* A list or map stays open, and takes what is added next, until tree_close. False when it nests too deeply. */
bool tree_open(TreeBuilder *builder, Tree container);
void tree_add(TreeBuilder *builder, Tree tree);
Tree *tree_close(TreeBuilder *builder);

/* Appends `string` in double quotes, escaped so that both JSON and YAML read it back. */
void text_append_quoted(Text *text, const char *string);

#endif
