/* A weight as a strided view of stored bytes. */
#ifndef FXC_IR_FORMATS_WEIGHTS_VIEW_H
#define FXC_IR_FORMATS_WEIGHTS_VIEW_H

#include "ir/source/source.h"
#include "lib/base/file.h"

#define WEIGHT_WITHOUT_DATA "it has no data, as when a model is exported on the meta device"

typedef struct {
    DType dtype;
    int rank;
    int64_t sizes[MAXIMUM_RANK], strides[MAXIMUM_RANK], offset; /* in elements */
    Bytes storage;
} StorageView;

/* Sets the weight's type, strides and data. Returns why the view does not fit its storage, or NULL. */
const char *weight_from_view(SymTable *table, const StorageView *view, SourceWeight *weight);

/* PyTorch's contiguous strides. */
void weight_dense_strides(Shape shape, int64_t *strides);

/* The elements from the weight's first to its last, gaps included; 0 for an empty one. */
int64_t weight_span(const SourceWeight *weight);

#endif
