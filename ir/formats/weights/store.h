/* Lays out a model's weights as the dense tensors of a safetensors file, keeping their strides and what they share. */
#ifndef FXC_IR_FORMATS_WEIGHTS_STORE_H
#define FXC_IR_FORMATS_WEIGHTS_STORE_H

#include "ir/formats/weights/safetensors.h"
#include "ir/source/source.h"

typedef struct {
    const char *tensor; /* the stored tensor that holds the weight */
    int64_t offset;
    bool is_view; /* otherwise the weight is exactly that tensor */
} WeightPlace;

/* Returns one place for each weight. The tensors hold the weights' elements, and zeros between them. */
const WeightPlace *weights_store(Arena *arena, const SourceModel *model, StoredTensorList *tensors);

#endif
