/* Hands the user's C to a compiler. Each source is included into a file of ours, which may thus call a static function,
 * and has the compiler check its type. */
#ifndef FXC_CODEGEN_CUSTOM_SOURCES_H
#define FXC_CODEGEN_CUSTOM_SOURCES_H

#include "codegen/artifact/artifact.h"

#define OPS_JOB "build the C of the custom ops"

/* Its errors name the op's definition. NULL after an error. */
Workspace *op_workspace(Arena *arena, const CustomOp *op, Diagnostics *diagnostics);
/* Absolute, since the compiler runs in another folder. NULL after an error. */
const char *op_file_path(Arena *arena, const CustomOp *op, const char *path, Diagnostics *diagnostics);
/* Adds the words that make the command read the source before its own file. */
bool include_source(Arena *arena, Workspace *workspace, const char *path, StringList *command,
                    Diagnostics *diagnostics);

#endif
