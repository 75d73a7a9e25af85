/* Checked access to the YAML of a file that people write: a .graph file or an op library. */
#ifndef FXC_IR_FORMATS_COMMON_DOCUMENT_H
#define FXC_IR_FORMATS_COMMON_DOCUMENT_H

#include "ir/formats/common/size_parser.h"
#include "lib/codecs/tree.h"

/* The first error sticks, and the accessors then give empty values, so that code reads on without checking. */
typedef struct {
    Arena *arena;
    const char *path;
    Diagnostics *diagnostics;
    bool failed;
} Document;

Location document_location(const Document *document, const Tree *tree);
bool document_refuse(Document *document, const Tree *where, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Whether the tree is absent, or a word such as `null`. */
bool is_absent_or_null(const Tree *tree);
/* A section that is absent or null is empty. `what` names the tree in an error. */
TreeList document_children(Document *document, const Tree *tree, TreeKind kind, const char *what);
const char *document_text(Document *document, const Tree *tree, const char *what);
int64_t document_integer(Document *document, const Tree *tree, int64_t when_absent);
/* The guard that the tree spells, or one without a condition. */
Guard document_guard(Document *document, SizeParser *parser, const Tree *tree);

/* Refuses a tree that is no mapping, or has a key outside `allowed`, a list such as "min, max". */
void document_check_keys(Document *document, const Tree *map, const char *what, const char *allowed);
/* Refuses a file in which `key` is not `version`, or is absent; `when_absent` then says what the file is not. */
bool document_check_version(Document *document, const Tree *root, const char *key, int version,
                            const char *when_absent);

#endif
