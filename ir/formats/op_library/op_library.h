/* Op libraries: YAML files that define custom ops. docs/reference/custom-ops.md defines the format. */
#ifndef FXC_IR_FORMATS_OP_LIBRARY_OP_LIBRARY_H
#define FXC_IR_FORMATS_OP_LIBRARY_OP_LIBRARY_H

#include "ir/formats/op_library/definition.h"
#include "lib/base/file.h"

/* Appends the file's definitions, and reads none of the files that they name. */
bool op_library_read(CustomOps *ops, const char *path, Diagnostics *diagnostics);
/* The same, for contents that are in memory already. */
bool op_library_parse(CustomOps *ops, const char *path, Bytes file, Diagnostics *diagnostics);

#endif
