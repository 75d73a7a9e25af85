/* The kernel IR's representation, for its builders, the maths and the emitter. Schedules need only kir.h. */
#ifndef FXC_IR_KIR_INSTRUCTION_H
#define FXC_IR_KIR_INSTRUCTION_H

#include "ir/kir/kir.h"
#include "ir/source/custom.h"
#include "lib/base/diagnostics.h"
#include "lib/base/map.h"

typedef enum {
#define KIND(name, ...) KIR_##name,
#include "ir/kir/kinds.def"
#undef KIND
    KIR_KIND_COUNT
} KirKind;

typedef enum { KIR_CLASS_LEAF, KIR_CLASS_PURE, KIR_CLASS_ORDERED, KIR_CLASS_EFFECT } KirClass;

typedef struct {
    const char *text;
    KirClass kind_class;
} KirKindRow;

extern const KirKindRow kir_kinds[KIR_KIND_COUNT];

/* What a pointer points into; SPACE_NONE for a value that is not a pointer. */
typedef enum { SPACE_NONE, SPACE_READ_ONLY, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL } KirSpace;

typedef LIST(KirValue) KirValueList;

typedef struct KirScope {
    struct KirScope *parent;
    KirValue owner; /* joins the parent's instructions when it ends, after all that has moved out of it */
    KirValueList instructions;
    int depth, loop_depth;
    bool closed;
} KirScope;

typedef struct KirInstruction {
    KirKind kind;
    Op op;
    DType dtype;
    int lanes; /* 0 when there is no result */
    KirSpace space;
    int count;
    int64_t immediate;
    const KirValue *operands;
    const int *picks;
    const CustomOp *applied;
    KirFunction *function;
    KirScope *scope, *body, *alternative;
    KirValueList dependents; /* a variable's sets and a loop's exits */
    int number;              /* from 1 among the live ones, once the function is finished */
    bool live;
} KirInstruction;

struct KirFunction {
    Arena *arena;
    const Target *target;
    KirScope *root, *current;
    Map shared; /* the latest instruction of each form that can be shared */
    KirValueList effects;
    int pointer_count, scalar_count, map_count;
    int threads, resident_blocks;
    bool has_half_results;
    /* Set by kir_finish. */
    int live_count;
    bool uses_stack;
    KirValue library_call; /* the first, or NULL */
    LIST(const CustomOp *) applied;
};

/* Adds the instruction that `form` describes, or gives an equal one that is visible. */
KirValue kir_append(KirFunction *function, KirInstruction form);
#define KIR_OPERANDS(...)                                                                                              \
    .operands = (const KirValue[]){__VA_ARGS__}, .count = (int)(sizeof((KirValue[]){__VA_ARGS__}) / sizeof(KirValue))

static inline const KirRules *kir_rules(const KirFunction *function)
{
    return function->target->backend->kir;
}

static inline bool kir_works_by_lane(const KirFunction *function, int lanes)
{
    return lanes > 1 && !kir_rules(function)->has_simd;
}

Scalar kir_constant_value(KirValue constant);
DType kir_unsigned_dtype(int bytes);

/* An OPERATION, unchecked, with constants folded. Its operands have equal lanes. */
KirValue kir_operation(Op op, DType dtype, const KirValue *operands);
/* The simpler value that an operation equals, or NULL. */
KirValue kir_simplify(Op op, DType dtype, const KirValue *operands);

#endif
