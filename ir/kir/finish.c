/* Drops dead instructions, and writes the text by which equal functions are found. */
#include <inttypes.h>

#include "ir/kir/instruction.h"

static void mark(KirFunction *function, KirValueList *pending, KirValue value)
{
    if (value && !value->live) {
        value->live = true;
        PUSH(function->arena, *pending, value);
    }
}

static void mark_live(KirFunction *function)
{
    KirValueList pending = {0};
    FOR_EACH (effect, function->effects)
        mark(function, &pending, *effect);
    while (pending.count) {
        KirValue value = pending.items[--pending.count];
        mark(function, &pending, value->scope->owner);
        for (int i = 0; i < value->count; i++)
            mark(function, &pending, value->operands[i]);
        FOR_EACH (dependent, value->dependents)
            mark(function, &pending, *dependent);
    }
}

/* Most kernels are printed only to be found equal to another, and printf would be most of that cost. */
static void print_number(Text *text, const char *prefix, int number)
{
    char digits[12], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    text_append(text, prefix);
    text_append_bytes(text, first, (size_t)(digits + sizeof digits - first));
}

static void print_instruction(Text *text, KirValue value)
{
    static const char *const spaces[] = {"", " read_only*", " global*", " shared*", " local*"};
    if (value->lanes) {
        print_number(text, "%", value->number);
        text_append(text, ": ");
        text_append(text, dtype_name(value->dtype));
        if (value->lanes > 1)
            print_number(text, "x", value->lanes);
        text_append(text, spaces[value->space]);
        text_append(text, " = ");
    }
    if (value->kind != KIR_OPERATION)
        text_append(text, kir_kinds[value->kind].text);
    if (value->op != OP_NONE) {
        text_append(text, value->kind == KIR_OPERATION ? "" : ".");
        text_append(text, op_table[value->op].text);
    }
    for (int i = 0; i < value->count; i++)
        print_number(text, " %", value->operands[i]->number);
    if (value->immediate || value->kind == KIR_CONSTANT)
        text_format(text, " %#" PRIx64, (uint64_t)value->immediate);
    for (int i = 0; value->picks && i < value->lanes; i++)
        print_number(text, " ", value->picks[i]);
    text_append(text, "\n");
}

static void indent(Text *text, const KirScope *scope)
{
    for (int i = 0; i < scope->depth; i++)
        text_append(text, "  ");
}

static void note_applied(KirFunction *function, const CustomOp *op)
{
    FOR_EACH (known, function->applied)
        if (*known == op)
            return;
    PUSH(function->arena, function->applied, op);
}

static void finish_scope(KirFunction *function, KirScope *scope, Text *text)
{
    int kept = 0;
    FOR_EACH (item, scope->instructions) {
        KirValue value = *item;
        if (!value->live)
            continue;
        scope->instructions.items[kept++] = value;
        value->number = ++function->live_count;
        function->uses_stack |= value->kind == KIR_VARIABLE || value->space == SPACE_LOCAL;
        if (value->kind == KIR_LIBRARY && !function->library_call)
            function->library_call = value;
        if (value->applied)
            note_applied(function, value->applied);
        indent(text, scope);
        print_instruction(text, value);
        if (value->body)
            finish_scope(function, value->body, text);
        if (value->alternative) {
            indent(text, scope);
            text_append(text, "else\n");
            finish_scope(function, value->alternative, text);
        }
    }
    scope->instructions.count = kept;
}

void kir_finish(KirFunction *function, Text *text)
{
    REQUIRE(function->current == function->root && !function->live_count);
    mark_live(function);
    text_format(text, "%s: %d pointers, %d scalars, %d threads, %d resident blocks\n", function->target->name,
                function->pointer_count, function->scalar_count, function->threads, function->resident_blocks);
    finish_scope(function, function->root, text);
}
