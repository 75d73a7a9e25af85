/* From the kernel IR to machine code. */
#ifndef FXC_CODEGEN_LLVM_COMPILE_H
#define FXC_CODEGEN_LLVM_COMPILE_H

#include "codegen/variant.h"
#include "lib/base/tasks.h"

typedef enum { CODE_MACHINE /* PTX text, or an object file */, CODE_LLVM /* text */ } CodeForm;

typedef struct Compilation Compilation;

/* Adds a task for each of the program's codes, which runs LLVM unless `cache`, which may be NULL, has the result.
 * End it once they have run. The result depends on neither the cache nor the threads. NULL after an error. */
Compilation *compilation_begin(const Program *program, CodeForm form, Cache *cache, TaskList *tasks,
                               Diagnostics *diagnostics);
bool compilation_end(const Compilation *compilation, Variant *variant, Diagnostics *diagnostics);

#endif
