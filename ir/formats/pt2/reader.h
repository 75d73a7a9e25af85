/* What the parts of the .pt2 reader share. */
#ifndef FXC_IR_FORMATS_PT2_READER_H
#define FXC_IR_FORMATS_PT2_READER_H

#include "ir/formats/common/readers.h"
#include "ir/formats/common/record.h"
#include "ir/formats/weights/checkpoint.h"
#include "lib/codecs/tree.h"
#include "lib/codecs/zip.h"

typedef enum { ARCHIVE_FLAT, ARCHIVE_PICKLED, ARCHIVE_RAW } ArchiveLayout; /* PyTorch 2.6-2.7, 2.8 and later */

/* The first error sticks, and the accessors then give empty values, so that code reads on without checking. */
typedef struct {
    Arena *arena;
    Arena *scratch; /* holds the JSON, and ends with the reading */
    SourceModel *model;
    Diagnostics *diagnostics;
    bool failed;
    const char *part, *part_name; /* what an error is about, such as "node" and "add_1" */

    Zip *zip;
    ArchiveLayout layout;
    const char *folder, *model_name;
    StringList model_names; /* of all in the archive, in its order */

    Map symbols;          /* by the exporter's names */
    Map tokens;           /* names of the values that only order effects */
    Map subclasses;       /* the weights that are tensor subclasses, by name */
    LIST(Bytes) storages; /* of the model's weights */
    int depth;
    RecordParser records;
    Map expressions; /* the Sym of each expression in the records, by its text */
} Pt2Reader;

bool pt2_refuse(Pt2Reader *reader, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Refuses with the problem, unless that is NULL. */
bool pt2_check(Pt2Reader *reader, const char *problem);
void pt2_enter(Pt2Reader *reader, const char *part, const char *name);

/* `tree` if it has that kind; otherwise an error about `what`, and an empty tree of the kind. */
const Tree *pt2_expect(Pt2Reader *reader, const Tree *tree, TreeKind kind, const char *what);
const Tree *pt2_field(Pt2Reader *reader, const Tree *map, const char *key, TreeKind kind);
/* A copy that outlives the JSON. */
const char *pt2_string(Pt2Reader *reader, const Tree *map, const char *key);
/* Of the graph's value that an entry of the signature describes. */
const char *pt2_value_name(Pt2Reader *reader, const Tree *spec);
/* The one entry of a union, such as {"as_int": 3}. */
const Tree *pt2_variant(Pt2Reader *reader, const Tree *tree);
DType pt2_dtype(Pt2Reader *reader, const Tree *code);
void pt2_require_strided(Pt2Reader *reader, const Tree *layout);
/* Unbounded when `constraint` is NULL. */
SymRange pt2_range(Pt2Reader *reader, const Tree *constraint);

/* Finds the export and its models. */
bool pt2_open(Pt2Reader *reader, Bytes file);
/* Refuses a name that none of them has, and NULL unless there is just one. */
bool pt2_check_model_name(Pt2Reader *reader, const char *name);
/* Parses the JSON of the reader's model. NULL after an error. */
const Tree *pt2_open_model(Pt2Reader *reader);
/* Names are relative to the archive's top folder. */
bool pt2_has_entry(Pt2Reader *reader, const char *name);
bool pt2_read_entry(Pt2Reader *reader, const char *name, ZipUse use, Bytes *contents);
const Tree *pt2_read_json(Pt2Reader *reader, const char *name);

/* `specs` is the signature's list of inputs, here and below. */
void pt2_read_weights(Pt2Reader *reader, TreeList specs);
void pt2_add_weight(Pt2Reader *reader, const char *name, const char *key, const StorageView *view);
/* Once the nodes are read: clears `is_constant` of what may be a view of a trained weight. */
void pt2_find_trained_views(Pt2Reader *reader);
/* A plain tensor or a subclass. The checkpoint must last as long as the reader's scratch. */
void pt2_add_pickled_weight(Pt2Reader *reader, const char *name, const char *key, const Checkpoint *checkpoint,
                            const Pickled *object);
/* Once the graph is read: makes a weight of each inner tensor that it uses. */
void pt2_resolve_subclasses(Pt2Reader *reader);

/* Reads the user's inputs with their symbols, and returns one entry for each argument that the exporter saw: a
 * baked-in one has no name. */
typedef LIST(SourceInput) InputSlots;
InputSlots pt2_read_inputs(Pt2Reader *reader, const Tree *root, TreeList specs);
void pt2_read_guards(Pt2Reader *reader, const Tree *root, InputSlots slots);

/* Once the symbols exist. `meta` is an entry of a graph's tensor_values, which `tensors` indexes. */
void pt2_start_records(Pt2Reader *reader);
const SourceType *pt2_record(Pt2Reader *reader, const Tree *meta);
bool pt2_sizes_and_strides(Pt2Reader *reader, const Tree *meta, TreeList *sizes, TreeList *strides);
SourceLayout pt2_input_layout(Pt2Reader *reader, const Tree *meta, Shape shape);
void pt2_record_results(Pt2Reader *reader, const Map *tensors, SourceNode *node);

Argument pt2_argument(Pt2Reader *reader, const Tree *argument);
/* Once the outputs are read. `module` is the program's graph_module. */
void pt2_read_labels(Pt2Reader *reader, const Tree *module);
void pt2_read_nodes(Pt2Reader *reader, const Tree *json, SourceGraph *graph);

#endif
