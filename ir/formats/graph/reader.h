/* What the parts of the .graph reader share. docs/reference/graph-format.md defines the format. */
#ifndef FXC_IR_FORMATS_GRAPH_READER_H
#define FXC_IR_FORMATS_GRAPH_READER_H

#include "ir/formats/common/document.h"
#include "ir/formats/common/readers.h"
#include "ir/formats/common/record.h"
#include "ir/formats/common/scope.h"

enum { GRAPH_FORMAT_VERSION = 1 };

typedef struct {
    Arena *arena;
    SourceModel *model;
    Document *document;
    Map symbols;
    Map inputs; /* to SourceInput, once all are read */
    Scope scope;
    Map plain_keys; /* the inputs and weights whose names have no quotes */
    RecordParser records;
    Map types; /* the SourceType of each node's `type`, by its text */
} GraphReader;

/* Brings a value's name into scope. */
void graph_define(GraphReader *reader, const Tree *where, const char *name);

/* Resolves symbols, and the sizes of inputs. */
SizeParser graph_size_parser(GraphReader *reader);

Argument graph_read_argument(GraphReader *reader, const Tree *tree);
void graph_read_weights(GraphReader *reader, const Tree *root, Confinement confinement);
/* Reads the `nodes` and `outputs` of a mapping. */
void graph_read_body(GraphReader *reader, const Tree *map, SourceGraph *graph);

#endif
