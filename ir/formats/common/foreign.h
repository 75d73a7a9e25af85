/* Files that people mistake for a model, or for its weights. */
#ifndef FXC_IR_FORMATS_COMMON_FOREIGN_H
#define FXC_IR_FORMATS_COMMON_FOREIGN_H

#include "lib/base/file.h"

#define HOW_TO_EXPORT "torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")"

/* What the file is and how to get a usable one, worded to follow "it is"; NULL for an unknown kind. */
const char *describe_foreign_file(Bytes file);

#endif
