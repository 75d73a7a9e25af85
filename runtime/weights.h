/* A model's weights: safetensors files, mapped from inside the library, from beside it, or from a checkpoint. */
#ifndef FXC_RUNTIME_WEIGHTS_H
#define FXC_RUNTIME_WEIGHTS_H

#include "common.h"

#pragma GCC visibility push(hidden)

/* What a file's metadata says of where it came from. */
typedef enum {
    ORIGIN_CHECKPOINT,  /* fxc did not write it */
    ORIGIN_OTHER_BUILD, /* of this graph, or of one that it does not name */
    ORIGIN_OTHER_GRAPH,
    ORIGIN_THIS_BUILD,
} WeightsOrigin;

typedef struct {
    const char *bytes;
    size_t length;
} Mapping;

/* What the files say of one of the library's weights. */
typedef struct {
    const char *data, *common; /* the tensor with its name, and the common one that is named after it */
    const PlanWeight *equal;   /* its values are the common tensor that is named after this one */
    bool is_zeros;
    const char *shard; /* the name of the file in which an index says that it is; NULL without one */
} Found;

typedef struct {
    const char **data; /* by the library's index; set for every owner, with any alignment */
    Found *found;      /* likewise */
    Mapping *files;
    int32_t file_count;
    Mapping embedded;
    WeightsOrigin origin;
    char *zeros; /* the data of each weight that is zeros: pages that are never written; or NULL */
    size_t zeros_bytes;
} Weights;

/* `path` is NULL for the library's own. Close the weights even after a failure. */
FxcStatus fxc_weights_open(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error);
void fxc_weights_close(Weights *weights);
/* Gives back the pages of a weight that has been copied or packed. They are read from the file again if need be. */
void fxc_weights_drop(const Weights *weights, const char *data, size_t bytes);

/* ---- The steps of opening. The messages of those that take no path name no file. ---- */

#define REFUSE(...) FAIL(error, FXC_ERROR_WEIGHTS, __VA_ARGS__)
#define FOREIGN "these weights do not belong to this model: "

/* Sets `data` and `found`. */
FxcStatus fxc_weights_begin(Weights *weights, const PlanLibrary *library, FxcError *error);
/* Adds to `files`. */
FxcStatus fxc_weights_map(Weights *weights, const char *path, Mapping *file, FxcError *error);
/* Refuses a name that the model does not have. */
FxcStatus fxc_weights_find(const PlanLibrary *library, const char *name, const PlanWeight **weight, FxcError *error);
uint64_t fxc_weight_bytes(const PlanLibrary *library, const PlanWeight *weight);
/* Notes a safetensors file's tensors in `found`. `shard` is its name in an index, or NULL. */
FxcStatus fxc_weights_index(Weights *weights, const PlanLibrary *library, Mapping file, const char *shard,
                            FxcError *error);
/* Sets each `shard` from the text of an index. `names` has room for the text and a terminator, and holds them. */
FxcStatus fxc_weights_list_shards(Weights *weights, const PlanLibrary *library, Mapping index, char *names,
                                  FxcError *error);
/* Maps and indexes a file, the shards of an index, or a folder's checkpoint. */
FxcStatus fxc_weights_read_checkpoint(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error);
/* The same for a file alone. */
FxcStatus fxc_weights_read_file(Weights *weights, const PlanLibrary *library, const char *path, const char *shard,
                                FxcError *error);
/* Fills in `data` from what was found. */
FxcStatus fxc_weights_resolve(Weights *weights, const PlanLibrary *library, FxcError *error);

#pragma GCC visibility pop

#endif
