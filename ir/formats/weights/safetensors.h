/* Files of named, dense, row-major tensors. */
#ifndef FXC_IR_FORMATS_WEIGHTS_SAFETENSORS_H
#define FXC_IR_FORMATS_WEIGHTS_SAFETENSORS_H

#include "ir/core/dtype.h"
#include "lib/base/file.h"
#include "lib/base/list.h"

typedef struct {
    const char *name;
    DType dtype;
    int rank;
    const int64_t *sizes;
    const void *data; /* may be unaligned */
    size_t bytes;
} StoredTensor;

typedef LIST(StoredTensor) StoredTensorList;

/* Fills `tensors` in the order of the file's header. Their data is mapped for as long as the arena lives. */
bool safetensors_read(Arena *arena, const char *path, StoredTensorList *tensors, Diagnostics *diagnostics);
/* The same for a file that is in memory. `path` is for messages. */
bool safetensors_parse(Arena *arena, Bytes file, const char *path, StoredTensorList *tensors, Diagnostics *diagnostics);

/* Replaces the file only once it is whole. Names must differ. */
bool safetensors_write(Arena *arena, const char *path, const StoredTensorList *tensors, Diagnostics *diagnostics);

/* NULL when there is none of that name. */
const StoredTensor *safetensors_find(const StoredTensorList *tensors, const char *name);

#endif
