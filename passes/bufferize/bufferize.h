/* storage.c decides which stored values share a buffer, outline.c turns a group into a kernel, and steps.c writes the
 * program. */
#ifndef FXC_PASSES_BUFFERIZE_BUFFERIZE_H
#define FXC_PASSES_BUFFERIZE_BUFFERIZE_H

#include "ir/groups/groups.h"

void assign_storage(Partition *p);
Buffer *storage_buffer(Partition *p, Storage *storage);
Storage *storage_root(Storage *storage);
Kernel *outline_group(Partition *p, Group *group);

#endif
