/* What the parts of the reader of printed graphs share. */
#ifndef FXC_IR_FORMATS_PRINTED_READER_H
#define FXC_IR_FORMATS_PRINTED_READER_H

#include "ir/formats/common/readers.h"
#include "ir/formats/common/record.h"
#include "ir/formats/common/scope.h"

#define PRINTED_HEADER "def forward("

/* An attribute that has no type, which must be a graph whose class follows the `return`. */
typedef struct {
    const char *attribute;
    int line;
    SourceNode *caller;
    SourceGraph *graph;
    LIST(SourceNode *) getters; /* the nodes that index the caller's result */
    bool is_read;
} PrintedSubgraph;

/* One `forward`. As in Python, it sees no names but its own. */
typedef struct {
    SourceGraph *graph;
    int depth;
    Scope scope;
    Map untyped;    /* parameters that may stand in the text only if nothing uses them */
    Map aliases;    /* from `a` to "b", after `a = b` */
    Map attributes; /* from "self.a" to the name that it first got */
    Map subgraphs;  /* to PrintedSubgraph, from both that name and "self.a" */
    Map results;    /* from a higher-order op's result to its last PrintedSubgraph */
    LIST(PrintedSubgraph *) awaited;
} PrintedFunction;

/* After a failure the cursor stands at the end, so every loop stops. */
typedef struct {
    Arena *arena;
    SourceModel *model;
    Diagnostics *diagnostics;
    const char *next;
    int line, brackets; /* inside brackets, a line break is a space */
    bool failed;
    Map symbols;
    RecordParser records;
    PrintedFunction *function;
} PrintedReader;

/* The text without what a terminal, a web page or a log added to it, and with the same lines. */
const char *printed_code(Arena *arena, Bytes text);

void printed_refuse(PrintedReader *reader, const char *format, ...) __attribute__((format(printf, 2, 3)));
void printed_refuse_expecting(PrintedReader *reader, const char *wanted);

/* The next character that is no space or comment. */
char printed_peek(PrintedReader *reader);
bool printed_accept(PrintedReader *reader, const char *token);
void printed_expect(PrintedReader *reader, const char *token);
void printed_skip_line(PrintedReader *reader);

/* A dotted name or a number. */
const char *printed_word(PrintedReader *reader);
/* The text of an annotation, quoted or not. */
const char *printed_annotation(PrintedReader *reader);

Argument printed_argument(PrintedReader *reader);
/* The same, when its first word has been read. */
Argument printed_argument_from(PrintedReader *reader, const char *word);
/* What follows an opening bracket, up to and with `closing`. */
ArgumentList printed_items(PrintedReader *reader, const char *closing, bool with_keywords);

/* Makes guards of the ranges that follow the graph, if any do. */
void printed_read_ranges(PrintedReader *reader);

#endif
