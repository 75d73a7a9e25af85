/* The text form of the kernel IR, for --dump-after and goldens. */
#include <inttypes.h>

#include "ir/kir/instruction.h"

static void print_constant(Text *text, KirValue constant)
{
    Scalar value = kir_constant_value(constant);
    if (dtype_is_float(constant->dtype))
        text_format(text, " %.9g", value.real);
    else
        text_format(text, " %" PRId64, value.integer);
}

static void print_instruction(Text *text, KirValue value)
{
    static const char *const spaces[] = {"", " read_only*", " global*", " shared*", " local*"};
    if (value->lanes) {
        text_format(text, "%%%d: %s", value->number, dtype_name(value->dtype));
        if (value->lanes > 1)
            text_format(text, "x%d", value->lanes);
        text_format(text, "%s = ", spaces[value->space]);
    }
    if (value->kind != KIR_OPERATION)
        text_append(text, kir_kinds[value->kind].text);
    if (value->op != OP_NONE)
        text_format(text, "%s%s", value->kind == KIR_OPERATION ? "" : ".", op_table[value->op].text);
    for (int i = 0; i < value->count; i++)
        text_format(text, " %%%d", value->operands[i]->number);
    if (value->kind == KIR_CONSTANT)
        print_constant(text, value);
    else if (value->applied)
        text_format(text, " %s", value->applied->name);
    else if (value->immediate || value->kind == KIR_POINTER_PARAMETER || value->kind == KIR_SCALAR_PARAMETER)
        text_format(text, " %" PRId64, value->immediate);
    for (int i = 0; value->picks && i < value->lanes; i++)
        text_format(text, " %d", value->picks[i]);
    text_append(text, "\n");
}

static void print_scope(Text *text, const KirScope *scope, int indent)
{
    FOR_EACH (item, scope->instructions) {
        KirValue value = *item;
        text_format(text, "%*s", indent, "");
        print_instruction(text, value);
        if (value->body)
            print_scope(text, value->body, indent + 2);
        if (value->alternative) {
            text_format(text, "%*selse\n", indent, "");
            print_scope(text, value->alternative, indent + 2);
        }
    }
}

void kir_print(Text *text, const KirFunction *function)
{
    print_scope(text, function->root, 2);
}
