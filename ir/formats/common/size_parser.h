/* Size expressions. One grammar, a part of Python's, covers the infix form of .graph files, sympy's calls such as
 * Mul(Integer(2), Symbol('s0')), and guard text such as L['x'].size()[0] % 4 == 0. */
#ifndef FXC_IR_FORMATS_COMMON_SIZE_PARSER_H
#define FXC_IR_FORMATS_COMMON_SIZE_PARSER_H

#include "ir/source/source.h"

/* ['text'] or .text, or [index] when text is NULL. */
typedef struct {
    const char *text;
    int64_t index;
} PathStep;

/* A name, the steps after it, and perhaps a last .size(d), .size()[d] or .shape[d]. */
typedef struct {
    const char *name;
    LIST(PathStep) steps;
    bool has_dimension;
    int64_t dimension;
    enum { OF_SIZE, OF_STRIDE, OF_OFFSET } measure; /* .stride()[d] and .storage_offset() also end a path */
} SizePath;

typedef struct SizeParser SizeParser;
struct SizeParser {
    SymTable *table;
    /* The path's value, or NULL. It may set `problem` to say why not, or `spelling` to reword the path. */
    Sym (*resolve)(SizeParser *parser, const SizePath *path);
    void *context;
    const char *spelling;

    const char *problem;  /* after a failure */
    const char *reworded; /* after size_parse: the text, with each path as `resolve` spelled it */
    bool knows_layouts;   /* `resolve` takes any measure */
};

/* NULL after a failure. */
Sym size_parse(SizeParser *parser, const char *text);
Sym condition_parse(SizeParser *parser, const char *text);
/* For text that may be no size at all. An overflow is told in `overflowed`, and leaves the table as it was. */
Sym size_try(SizeParser *parser, const char *text, bool *overflowed);

/* "[batch, 3]". `rest` gets what follows. */
bool shape_parse(SizeParser *parser, const char *text, Shape *shape, const char **rest);
/* "f32[batch, 3]". With `rest` NULL nothing may follow the type; otherwise it gets what does. */
bool type_parse(SizeParser *parser, const char *text, DType *dtype, Shape *shape, const char **rest);

/* For `resolve`: the size of `input` that the path's dimension names, or else its value if it is an integer. */
Sym input_size(SizeParser *parser, const SourceInput *input, const SizePath *path);

#endif
