/* The tensors in a file from torch.save. Functions that return a text give what is wrong, or NULL. */
#ifndef FXC_IR_FORMATS_WEIGHTS_CHECKPOINT_H
#define FXC_IR_FORMATS_WEIGHTS_CHECKPOINT_H

#include "ir/formats/weights/view.h"
#include "lib/base/map.h"
#include "lib/codecs/pickle.h"
#include "lib/codecs/zip.h"

typedef struct {
    Arena *scratch;
    Zip *zip;
    const char *folder;
    const Pickled *root;
    Map entries; /* a Pickled for each key */
} Checkpoint;

/* The tensors' data lives as long as the zip, and the checkpoint as long as `scratch`. */
const char *checkpoint_open(Arena *scratch, Zip *zip, Checkpoint *checkpoint);
/* For a file that holds any one object, and so has no entries. */
const char *checkpoint_open_object(Arena *scratch, Zip *zip, Checkpoint *checkpoint);

/* Where one of the entries lies. The view is not yet checked against its storage. */
const char *checkpoint_view(const Checkpoint *checkpoint, const Pickled *entry, StorageView *view);

/* A tensor subclass with no elements of its own, which keeps its tensors as attributes. */
typedef struct {
    const char *type;       /* "module.name"; NULL for any other object */
    PickledList attributes; /* names and values in turn */
} PickledSubclass;

PickledSubclass checkpoint_subclass(const Pickled *entry);
/* NULL if there is none. */
const Pickled *subclass_attribute(PickledSubclass subclass, const char *name);

/* Every archive that PyTorch writes has such a record in its top folder. */
const char *check_byte_order(Arena *arena, Zip *zip, const char *folder);

#endif
