/* What `fxc ops` prints. */
#ifndef FXC_CMD_OPS_REPORT_H
#define FXC_CMD_OPS_REPORT_H

#include "ir/source/source.h"

/* A line for each overload: its target, family and parameters. */
void report_supported_ops(Text *text);
/* A line for each op of the model. Refuses the file at `path` if one is not supported. */
bool report_used_ops(Text *text, const SourceModel *model, const char *path, Diagnostics *diagnostics);

#endif
