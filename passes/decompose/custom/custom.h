/* Calls of the ops that the user defines.
 *
 *   place.c      matches a call's arguments to a signature's parameters.
 *   fit.c        checks them against the signature, and solves its symbols.
 *   call.c       picks a definition.
 *   functions.c  builds the two kinds that are written in C.
 *   body.c       inlines a body.
 *   missing.c    writes the declaration of an op that has none.
 *   families/functionalized.c undoes the wrapper that export puts around an op that writes. */
#ifndef FXC_PASSES_DECOMPOSE_CUSTOM_CUSTOM_H
#define FXC_PASSES_DECOMPOSE_CUSTOM_CUSTOM_H

#include "passes/decompose/decomposer.h"

typedef LIST(Datum) DatumList;

typedef struct {
    Datum *bound;     /* one for each parameter */
    ShapeFacts sizes; /* the value of each of the signature's symbols */
    Shape batch;
    LIST(Guard) needs; /* what must still be required */
} Fit;

typedef struct {
    DatumList given;
    DatumList defaults; /* by keyword: those of the op's schema that are known */
} CustomArguments;

/* A call in progress. */
typedef struct CustomCall {
    struct CustomCall *outer;
    const CustomOp *op;
    const SourceNode *node;
} CustomCall;

/* Fills `bound`, which has one item for each parameter. Returns NULL, or else why that cannot be done. */
const char *place_arguments(Builder *b, const CustomOp *op, const CustomSignature *signature, CustomArguments call,
                            Datum *bound);
/* Whether `b` is the constant `a`. An integer serves for a float of its value. */
bool is_same_constant(Datum a, Datum b);

/* Emits nothing, so definitions can be tried in turn. Returns NULL, or else why the arguments do not fit. */
const char *fit_signature(Builder *b, const CustomOp *op, const CustomSignature *signature, CustomArguments call,
                          Fit *fit);
/* A size from data is the most that it can be, until it is settled. */
void settle_size(Builder *b, Fit *fit, Sym symbol, Sym size);
Shape fitted_shape(Builder *b, const Fit *fit, CustomType type);

/* A list of the body's outputs. */
Datum inline_op_body(Decomposer *decomposer, const CustomOp *op, const Fit *fit);
Datum apply_elementwise(Builder *b, const CustomOp *op, const Fit *fit);
/* A list of the function's outputs. */
Datum call_external(Builder *b, const CustomOp *op, Fit *fit);

/* Those for the target that may be used, read and ready. Fails if there are none. */
CustomOpList usable_definitions(Decomposer *decomposer, const char *target);

#endif
