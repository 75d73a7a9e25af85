/* Reading a model from any supported file, and writing it as a .graph file. */
#ifndef FXC_IR_FORMATS_MODEL_H
#define FXC_IR_FORMATS_MODEL_H

#include "ir/formats/weights/safetensors.h"
#include "ir/source/source.h"
#include "lib/base/confinement.h"

/* One `--size`. A size whose minimum equals its maximum becomes a constant. */
typedef struct {
    const char *name; /* a symbol, or INPUT.DIMENSION */
    int64_t minimum, typical, maximum;
} SizeOverride;

typedef struct {
    LIST(SizeOverride) sizes;
    const char *model_name;  /* picks one model of an archive that holds several */
    SymTable *table;         /* another model's, for an op's body; NULL gives the model its own */
    Confinement confinement; /* for the files that it names; without a named file, the model is that file */
    int threads;             /* for checksums; 0 counts as 1 */
} ReadOptions;

/* Parses "NAME=16" or "NAME=MIN:TYPICAL:MAX" and appends it to the options. A mistake is a STATUS_USAGE error. */
bool read_options_add_size(Arena *arena, ReadOptions *options, const char *text, Diagnostics *diagnostics);

/* Tells the file's kind from its content. `options` may be NULL. The model, with its mapped weights,
 * lives as long as the arena. NULL after an error. */
SourceModel *model_read(Arena *arena, const char *path, const ReadOptions *options, Diagnostics *diagnostics);
/* The same, for contents that are in memory already, and stay there as long as the model. */
SourceModel *model_parse(Arena *arena, const char *path, Bytes file, const ReadOptions *options,
                         Diagnostics *diagnostics);

typedef LIST(SourceModel *) ModelList;

/* The models with these names, or with none given all that the file holds, in place of the options' one. A size applies
 * to each that has its name, or as "MODEL/NAME" to one. Empty after an error. */
ModelList models_read(Arena *arena, const char *path, StringList names, const ReadOptions *options,
                      Diagnostics *diagnostics);

/* Adds to an error which model it is about, if there are several. Returns false. */
bool explain_model(ModelList models, const SourceModel *model, Diagnostics *diagnostics);

/* The model's digest, with the definitions of ops that have been loaded for it. */
const char *model_digest_with_ops(Arena *arena, const SourceModel *model);

/* The weights, if any, go beside it: "out/model.graph" gets "out/model.graph.safetensors". */
bool graph_file_write(Arena *arena, const SourceModel *model, const char *path, Diagnostics *diagnostics);
/* The file's text, and in `tensors` what its weights file must hold. NULL after an error. */
const char *graph_file_text(Arena *arena, const SourceModel *model, const char *weights_name, StoredTensorList *tensors,
                            Diagnostics *diagnostics);

#endif
