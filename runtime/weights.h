/* A model's weights: a safetensors file, mapped from inside the library or from beside it. */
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
    const char **data; /* by the library's index; set for every owner, with any alignment */
    void *mapping;     /* NULL when embedded */
    size_t mapping_bytes;
    const char *file; /* that mapping, or the embedded bytes */
    size_t file_bytes;
    WeightsOrigin origin;
    char *zeros; /* the data of each weight that the file says is zeros: pages that are never written; or NULL */
    size_t zeros_bytes;
} Weights;

/* `path` is NULL for the library's own. Close the weights even after a failure. */
FxcStatus fxc_weights_open(Weights *weights, const PlanLibrary *library, const char *path, FxcError *error);
void fxc_weights_close(Weights *weights);
/* Gives back the pages of a weight that has been copied or packed. They are read from the file again if need be. */
void fxc_weights_drop(const Weights *weights, const char *data, size_t bytes);

/* Fills in `weights->data` from the file's bytes, if the file has this model's tensors and no others. */
FxcStatus fxc_weights_index(Weights *weights, const PlanLibrary *library, const char *file, size_t file_bytes,
                            FxcError *error);

#pragma GCC visibility pop

#endif
