/* A finished function as bytes. A large model keeps thousands until LLVM gets to them. */
#include "ir/kir/instruction.h"
#include "lib/base/stream.h"

enum { HAS_PICKS = 1, HAS_BODY = 2, HAS_ALTERNATIVE = 4, IS_APPLIED = 8, PARTS = 16 };

static void encode_scope(Text *text, const KirFunction *function, const KirScope *scope)
{
    put_integer(text, scope->instructions.count);
    FOR_EACH (item, scope->instructions) {
        KirValue value = *item;
        int parts = (value->picks ? HAS_PICKS : 0) | (value->body ? HAS_BODY : 0) |
                    (value->alternative ? HAS_ALTERNATIVE : 0) | (value->applied ? IS_APPLIED : 0);
        const int64_t fields[] = {
            value->kind,      value->op,   value->dtype, value->lanes, value->space * PARTS + parts,
            value->immediate, value->count};
        for (int k = 0; k < COUNT_OF(fields); k++)
            put_integer(text, fields[k]);
        for (int k = 0; k < value->count; k++)
            put_integer(text, value->number - value->operands[k]->number);
        for (int k = 0; value->picks && k < value->lanes; k++)
            put_integer(text, value->picks[k]);
        for (int k = 0; k < function->applied.count; k++)
            if (function->applied.items[k] == value->applied)
                put_integer(text, k);
        if (value->body)
            encode_scope(text, function, value->body);
        if (value->alternative)
            encode_scope(text, function, value->alternative);
    }
}

void kir_encode(Text *text, const KirFunction *function)
{
    const int fields[] = {function->pointer_count,   function->scalar_count, function->threads,
                          function->resident_blocks, function->uses_stack,   function->live_count,
                          function->map_count};
    for (int k = 0; k < COUNT_OF(fields); k++)
        put_integer(text, fields[k]);
    encode_scope(text, function, function->root);
}

typedef struct {
    KirFunction *function;
    Bytes rest;
    const CustomOp *const *applied;
    KirInstruction *instructions; /* by number */
    int count;
} Decoder;

static KirScope *decode_scope(Decoder *d, KirValue owner);

static KirValue decode_instruction(Decoder *d, KirScope *scope)
{
    Arena *arena = d->function->arena;
    KirValue value = &d->instructions[++d->count];
    *value = (KirInstruction){.function = d->function, .scope = scope, .number = d->count, .live = true};
    value->kind = (KirKind)take_int(&d->rest);
    value->op = (Op)take_int(&d->rest);
    value->dtype = (DType)take_int(&d->rest);
    value->lanes = take_int(&d->rest);
    int parts = take_int(&d->rest);
    value->space = (KirSpace)(parts / PARTS);
    value->immediate = take_integer(&d->rest);
    value->count = take_int(&d->rest);
    KirValue *operands = NEW_ARRAY(arena, KirValue, value->count);
    for (int k = 0; k < value->count; k++)
        operands[k] = value - take_int(&d->rest);
    value->operands = operands;
    int *picks = parts & HAS_PICKS ? NEW_ARRAY(arena, int, value->lanes) : NULL;
    for (int k = 0; picks && k < value->lanes; k++)
        picks[k] = take_int(&d->rest);
    value->picks = picks;
    value->applied = parts & IS_APPLIED ? d->applied[take_int(&d->rest)] : NULL;
    value->body = parts & HAS_BODY ? decode_scope(d, value) : NULL;
    value->alternative = parts & HAS_ALTERNATIVE ? decode_scope(d, value) : NULL;
    return value;
}

static KirScope *decode_scope(Decoder *d, KirValue owner)
{
    Arena *arena = d->function->arena;
    KirScope *scope = NEW(arena, KirScope);
    int count = take_int(&d->rest);
    *scope = (KirScope){owner ? owner->scope : NULL, owner, {NEW_ARRAY(arena, KirValue, count), count, count}};
    for (int k = 0; k < count; k++)
        scope->instructions.items[k] = decode_instruction(d, scope);
    return scope;
}

KirFunction *kir_decode(Arena *arena, Bytes encoded, const Target *target, const CustomOp *const *applied)
{
    KirFunction *function = kir_create(arena, target);
    Decoder d = {function, encoded, applied};
    function->pointer_count = take_int(&d.rest);
    function->scalar_count = take_int(&d.rest);
    function->threads = take_int(&d.rest);
    function->resident_blocks = take_int(&d.rest);
    function->uses_stack = take_int(&d.rest);
    function->live_count = take_int(&d.rest);
    function->map_count = take_int(&d.rest);
    d.instructions = NEW_ARRAY(arena, KirInstruction, function->live_count + 1);
    function->root = function->current = decode_scope(&d, NULL);
    return function;
}
