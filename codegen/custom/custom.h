/* The tools that turn a custom op's C into code. None is loaded or started unless a model uses such an op. */
#ifndef FXC_CODEGEN_CUSTOM_CUSTOM_H
#define FXC_CODEGEN_CUSTOM_CUSTOM_H

#include "codegen/artifact/architecture.h"
#include "codegen/variant.h"

/* Has libclang parse an elementwise op's source, and sets the op's fingerprint. Warnings go to standard error. NULL
 * after an error. */
CustomSignature *read_c_signature(Arena *arena, CustomOp *op, Diagnostics *diagnostics);

/* Has Clang compile it, once for each architecture, to bitcode that defines the function `applied_name`. */
bool compile_elementwise(Arena *arena, const CustomOp *op, const Target *target, Bytes *bitcode,
                         Diagnostics *diagnostics);
const char *applied_name(Arena *arena, const CustomOp *op);

/* The <math.h> that such a source gets on every target, and whether a function is one that it declares. */
const char *elementwise_math_header(Arena *arena);
bool is_math_function(const char *name);

/* Compiles the external ops that the variants call into one more object of the first variant, and lists the libraries
 * that they need. Refuses an op that does not run on a variant's device. `cross` may be NULL. */
bool compile_externals(Arena *arena, Variant *variants, int count, const CrossCompiler *cross, StringList *libraries,
                       Diagnostics *diagnostics);

#endif
