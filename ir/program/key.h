/* A kernel's canonical key: all that its launches depend on, and nothing of where it stands in its program. Schedules
 * see only the kernel that is read back from the key, so kernels with equal keys can share them. */
#ifndef FXC_IR_PROGRAM_KEY_H
#define FXC_IR_PROGRAM_KEY_H

#include "ir/program/program.h"

/* What differs between the kernels of one key. */
typedef struct {
    SymList values;         /* of its symbols */
    LIST(Buffer *) buffers; /* by their ids */
    LIST(const CustomOp *) applied;
} KeyArguments;

/* Appends to `key`. The arguments are in its arena. */
KeyArguments kernel_write_key(Text *key, SymTable *table, const Kernel *kernel);
/* The kernel in a table of its own, whose arena holds it. `own` gets its symbols and buffers, and must have `applied`.
 */
Kernel *kernel_from_key(Bytes *key, SymTable *table, KeyArguments *own);

#endif
