/* Functions, scopes, variables, and the sharing and placing of instructions. */
#include <string.h>

#include "ir/kir/instruction.h"

const KirKindRow kir_kinds[KIR_KIND_COUNT] = {
#define KIND(name, text, kind_class) {text, KIR_CLASS_##kind_class},
#include "ir/kir/kinds.def"
#undef KIND
};

KirFunction *kir_create(Arena *arena, const Target *target)
{
    KirFunction *function = NEW(arena, KirFunction);
    function->arena = arena;
    function->target = target;
    function->root = function->current = NEW(arena, KirScope);
    return function;
}

void kir_set_launch_bounds(KirFunction *function, int threads, int resident_blocks)
{
    function->threads = threads;
    function->resident_blocks = resident_blocks;
}

void kir_set_half_results(KirFunction *function)
{
    function->has_half_results = true;
}

KirFunction *kir_function(KirValue value)
{
    return value->function;
}

DType kir_dtype(KirValue value)
{
    return value->dtype;
}

int kir_lanes(KirValue value)
{
    return value->lanes;
}

bool kir_is_visible(KirValue value)
{
    return !value->scope->closed;
}

int kir_loop_depth(KirValue value)
{
    return value->scope->loop_depth;
}

static bool can_share(const KirInstruction *form)
{
    if (form->kind == KIR_LOAD || form->kind == KIR_GATHER)
        return form->operands[0]->space == SPACE_READ_ONLY;
    return kir_kinds[form->kind].kind_class <= KIR_CLASS_PURE && form->kind != KIR_ARRAY;
}

static KirValue *sharing_slot(KirFunction *function, const KirInstruction *form)
{
    int64_t key[2 + KIR_MAXIMUM_LANES + 2];
    int length = 0;
    key[length++] = (int64_t)form->kind | (int64_t)form->op << 8 | (int64_t)form->dtype << 24 |
                    (int64_t)form->space << 32 | (int64_t)form->lanes << 40;
    key[length++] = form->immediate;
    for (int i = 0; i < form->count; i++)
        key[length++] = (int64_t)(intptr_t)form->operands[i];
    for (int i = 0; form->picks && i < form->lanes; i++)
        key[length++] = form->picks[i];
    return (KirValue *)map_slot(function->arena, &function->shared, key, (size_t)length * sizeof key[0]);
}

/* Just before the outermost loop that holds none of the operands. Leaving a branch that is in no such loop would
 * gain nothing, and keep a register busy for longer. */
static KirScope *hoisted_scope(const KirFunction *function, const KirInstruction *form)
{
    int depth = 0;
    for (int i = 0; i < form->count; i++)
        if (form->operands[i]->scope->depth > depth)
            depth = form->operands[i]->scope->depth;
    KirScope *place = function->current;
    for (KirScope *scope = place; scope->depth > depth; scope = scope->parent)
        if (scope->owner->kind != KIR_IF)
            place = scope->parent;
    return place;
}

static KirValue create_instruction(KirFunction *function, const KirInstruction *form, KirScope *scope)
{
    KirValue value = COPY_ARRAY(function->arena, KirInstruction, form, 1);
    value->function = function;
    value->scope = scope;
    if (form->count)
        value->operands = COPY_ARRAY(function->arena, KirValue, form->operands, form->count);
    if (form->picks)
        value->picks = COPY_ARRAY(function->arena, int, form->picks, form->lanes);
    return value;
}

static void check_operands(const KirFunction *function, const KirInstruction *form)
{
    REQUIRE(form->lanes <= KIR_MAXIMUM_LANES);
    for (int i = 0; i < form->count; i++) {
        KirValue operand = form->operands[i];
        REQUIRE(operand && operand->function == function);
        if (!kir_is_visible(operand))
            internal_fault("kernel IR: '%s' uses a '%s' whose scope has ended", kir_kinds[form->kind].text,
                           kir_kinds[operand->kind].text);
    }
}

KirValue kir_append(KirFunction *function, KirInstruction form)
{
    check_operands(function, &form);
    KirValue *slot = can_share(&form) ? sharing_slot(function, &form) : NULL;
    if (slot && *slot && kir_is_visible(*slot))
        return *slot;

    KirClass kind_class = kir_kinds[form.kind].kind_class;
    KirScope *scope = kind_class == KIR_CLASS_LEAF   ? function->root
                      : kind_class == KIR_CLASS_PURE ? hoisted_scope(function, &form)
                                                     : function->current;
    KirValue value = create_instruction(function, &form, scope);
    PUSH(function->arena, scope->instructions, value);
    if (kind_class == KIR_CLASS_EFFECT)
        PUSH(function->arena, function->effects, value);
    if (slot)
        *slot = value;
    return value;
}

/* A variable is the instruction that declares it. */

KirVariable kir_variable(KirValue initial)
{
    KirInstruction form = {KIR_VARIABLE, .dtype = initial->dtype, .lanes = initial->lanes, .space = initial->space,
                           KIR_OPERANDS(initial)};
    return (KirVariable)kir_append(initial->function, form);
}

KirValue kir_get(KirVariable variable)
{
    KirValue declaration = (KirValue)variable;
    KirInstruction form = {KIR_GET, .dtype = declaration->dtype, .lanes = declaration->lanes,
                           .space = declaration->space, KIR_OPERANDS(declaration)};
    return kir_append(declaration->function, form);
}

void kir_set(KirVariable variable, KirValue value)
{
    KirValue declaration = (KirValue)variable;
    KirFunction *function = declaration->function;
    REQUIRE(value->dtype == declaration->dtype && value->space == declaration->space);
    value = kir_splat(value, declaration->lanes);
    PUSH(function->arena, declaration->dependents,
         kir_append(function, (KirInstruction){KIR_SET, KIR_OPERANDS(declaration, value)}));
}

static KirScope *open_scope(KirFunction *function, KirValue owner)
{
    KirScope *scope = NEW(function->arena, KirScope), *parent = function->current;
    *scope = (KirScope){parent, owner, .depth = parent->depth + 1,
                        .loop_depth = parent->loop_depth + (owner->kind != KIR_IF)};
    function->current = scope;
    return scope;
}

static KirValue close_scope(KirFunction *function)
{
    KirScope *scope = function->current;
    REQUIRE(scope != function->root);
    scope->closed = true;
    function->current = scope->parent;
    return scope->owner;
}

static void open_region(KirFunction *function, KirInstruction form)
{
    check_operands(function, &form);
    KirValue owner = create_instruction(function, &form, function->current);
    owner->body = open_scope(function, owner);
}

KirValue kir_for(KirValue begin, KirValue end, KirValue step)
{
    REQUIRE(dtype_is_integer(begin->dtype) && end->dtype == begin->dtype && step->dtype == begin->dtype);
    REQUIRE(begin->lanes == 1 && end->lanes == 1 && step->lanes == 1);
    open_region(begin->function, (KirInstruction){KIR_FOR, KIR_OPERANDS(begin, end, step)});
    return kir_append(begin->function, (KirInstruction){KIR_COUNTER, .dtype = begin->dtype, .lanes = 1});
}

void kir_loop(KirFunction *function)
{
    open_region(function, (KirInstruction){KIR_LOOP});
}

void kir_while(KirValue condition)
{
    KirFunction *function = condition->function;
    KirValue loop = function->current->owner;
    REQUIRE(loop && loop->kind == KIR_LOOP && condition->dtype == DTYPE_BOOL && condition->lanes == 1);
    PUSH(function->arena, loop->dependents, kir_append(function, (KirInstruction){KIR_WHILE, KIR_OPERANDS(condition)}));
}

void kir_if(KirValue condition)
{
    REQUIRE(condition->dtype == DTYPE_BOOL && condition->lanes == 1);
    open_region(condition->function, (KirInstruction){KIR_IF, KIR_OPERANDS(condition)});
}

void kir_else(KirFunction *function)
{
    KirValue owner = close_scope(function);
    REQUIRE(owner->kind == KIR_IF && !owner->alternative);
    owner->alternative = open_scope(function, owner);
}

void kir_end(KirFunction *function)
{
    KirValue owner = close_scope(function);
    PUSH(function->arena, function->current->instructions, owner);
}
