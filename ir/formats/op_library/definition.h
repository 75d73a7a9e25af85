/* The steps in defining a custom op, whether by an op library, by --op or by a graph's `op_bodies`. */
#ifndef FXC_IR_FORMATS_OP_LIBRARY_DEFINITION_H
#define FXC_IR_FORMATS_OP_LIBRARY_DEFINITION_H

#include "ir/source/custom.h"

/* Appends a definition that has only its name. NULL unless that is like NS::NAME or NS::NAME.OVERLOAD. */
CustomOp *custom_op_add(CustomOps *ops, const char *name, CustomKind kind, Location location);

/* What a model takes when it serves as an op's body. */
CustomSignature *body_signature(const SourceModel *body);

/* Gives the parameters the op's `defaults`. */
bool apply_defaults(const CustomOp *op, CustomSignature *signature, Diagnostics *diagnostics);

/* From each name to its CustomParameter. */
Map index_parameters(Arena *arena, const CustomSignature *signature);

#endif
