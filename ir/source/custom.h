/* The user's definitions of ops. docs/reference/custom-ops.md describes the three kinds. */
#ifndef FXC_IR_SOURCE_CUSTOM_H
#define FXC_IR_SOURCE_CUSTOM_H

#include "ir/source/source.h"
#include "lib/base/map.h"

enum { MAXIMUM_ELEMENT_ARGUMENTS = 8 };

typedef struct {
    DType dtype;
    Shape shape;
    bool batched; /* written [..., sizes]: leading dimensions, the same for all such tensors, come before `shape` */
} CustomType;

typedef enum {
    TAKES_TENSOR,   /* of `type` */
    TAKES_INTEGER,  /* or a bool, which must equal `scalar` */
    TAKES_REAL,     /* any Python number */
    TAKES_ELEMENT,  /* a number, or a tensor of any shape, that a C parameter of type.dtype receives one by one */
    TAKES_CONSTANT, /* exactly `constant`, which export baked into a body */
} CustomParameterKind;

typedef struct {
    const char *name;
    CustomParameterKind kind;
    CustomType type;
    Sym scalar;
    bool mutated;
    const Argument *value; /* the default, or NULL */
    const Argument *constant;
} CustomParameter;

/* A size of the outputs that only the op can tell, from its data. */
typedef struct {
    Sym symbol, most;
} FoundSize;

/* Sizes are expressions of the signature's own symbols, in the model's table. */
typedef struct {
    LIST(CustomParameter) parameters;
    LIST(CustomType) outputs;
    SymList symbols;
    LIST(Guard) guards;
    LIST(FoundSize) found; /* not among the symbols; each is a whole size of an output */
} CustomSignature;

typedef enum { CUSTOM_BODY, CUSTOM_ELEMENTWISE, CUSTOM_EXTERNAL } CustomKind;

typedef struct CustomOp {
    const char *name;   /* as the user wrote it: "demo::swish" */
    const char *target; /* "demo.swish", for every overload, or "demo.swish.Tensor" */
    int number;         /* its place among all definitions */
    CustomKind kind;
    Location location;
    bool compliant;
    const char *listed_by;           /* the model in whose `op_bodies` it is; NULL if the user named it */
    StringList files;                /* the body, or the C sources and objects */
    StringList libraries;            /* EXTERNAL: for the linker's -l */
    const char *function;            /* in C */
    const char *reference;           /* a body that `fxc opcheck` compares with, or NULL */
    bool runs_on[2];                 /* by Device */
    ArgumentList defaults;           /* by keyword */
    const CustomSignature *declared; /* NULL for an elementwise op, and for a body that goes without */

    /* Reading a body or parsing C takes time, so these wait for the op's first use. */
    const CustomSignature *actual; /* of the body, or of the elementwise function */
    const SourceModel *body;
    uint64_t fingerprint; /* ELEMENTWISE: of its name and all its source */
    Map *bitcode;         /* ELEMENTWISE: what Clang has made of it, by target triple */
} CustomOp;

typedef LIST(CustomOp *) CustomOpList;

typedef struct CustomOps {
    SymTable *table;
    CustomOpList definitions; /* those of one op are tried in this order */
    StringList kept_whole;    /* targets for which fxc's own decompositions give way */
    bool only_compliant;
    StringList readable; /* further folders whose files a graph may name */
    /* Fills in `actual` and `body`, unless that is done. */
    bool (*load)(const struct CustomOps *ops, CustomOp *op, Diagnostics *diagnostics);
} CustomOps;

/* Whether `pattern` is the target, or the op of which it is an overload. */
bool target_matches(const char *pattern, const char *target);

/* What a plan calls an external op's function. */
const char *external_name(Arena *arena, const CustomOp *op);

/* With the one that takes the sizes from data, if it has any. */
int external_output_count(const CustomOp *op);

/* "f32[..., n]" */
const char *custom_type_string(Arena *arena, CustomType type);

#endif
