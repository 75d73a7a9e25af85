/* The text form of a program, for --dump-after and goldens. */
#include <inttypes.h>

#include <math.h>

#include "ir/program/program.h"

typedef struct {
    Text *text;
    const Program *program;
    bool bodies;
    int indent;
    SymList variables, names; /* the present kernel's index variables, and the same numbered from 0 */
} Printer;

static const char *const kind_names[] = {"input", "output", "weight", "state", "prepared", "temporary"};

static void start_line(Printer *p)
{
    text_format(p->text, "%*s", 2 * p->indent, "");
}

static const char *index_string(Printer *p, Sym index)
{
    Arena *arena = sym_table_arena(index->table);
    sym_collect_indices(index, &p->variables);
    while (p->names.count < p->variables.count)
        PUSH(arena, p->names, sym_index(p->names.count, sym_extent(p->variables.items[p->names.count])));
    return sym_string(sym_substitute(index, p->variables.items, p->names.items, p->names.count));
}

static void print_axes(Printer *p, SymList axes)
{
    text_append(p->text, "(");
    FOR_EACH (axis, axes) {
        const char *name = index_string(p, *axis);
        text_format(p->text, "%s%s < %s", axis == axes.items ? "" : ", ", name, sym_string(sym_extent(*axis)));
    }
    text_append(p->text, ")");
}

static void print_place(Printer *p, const Pointer *pointer, Sym index)
{
    text_format(p->text, "b%d[%s]", pointer->buffer->id, index_string(p, sym_add(pointer->base, index)));
}

static void print_expression(Printer *p, const Kernel *kernel, const Expression *e)
{
    start_line(p);
    text_format(p->text, "e%d: %s = ", e->id, dtype_name(e->dtype));
    switch (e->kind) {
    case EXPRESSION_CONSTANT:
        if (dtype_is_float(e->dtype))
            text_format(p->text, "%.9g", e->constant.real);
        else
            text_format(p->text, "%" PRId64, e->constant.integer);
        break;
    case EXPRESSION_INDEX: text_append(p->text, index_string(p, e->index)); break;
    case EXPRESSION_LOAD: print_place(p, e->pointer, e->index); break;
    case EXPRESSION_OPERATION: text_append(p->text, e->applied ? e->applied->name : op_table[e->op].text); break;
    case EXPRESSION_CHECK: text_append(p->text, "check"); break;
    case EXPRESSION_FOLD:
        text_format(p->text, "fold %s ", op_table[e->op].text);
        print_axes(p, e->axes);
        break;
    case EXPRESSION_REDUCE: text_format(p->text, "reduce %s", op_table[e->op].text); break;
    case EXPRESSION_SCAN: text_format(p->text, "scan %s", op_table[e->op].text); break;
    case EXPRESSION_SORT: text_append(p->text, "sort"); break;
    case EXPRESSION_MATMUL:
        text_append(p->text, "matmul ");
        print_axes(p, e->axes);
        break;
    case EXPRESSION_SOFTMAX: text_append(p->text, "softmax"); break;
    case EXPRESSION_LOG_SUM_EXP: text_append(p->text, "log_sum_exp"); break;
    }
    for (int k = 0; k < e->count; k++)
        text_format(p->text, "%s e%d", k ? "," : "", e->operands[k]->id);
    if (e->valid && !sym_is(e->valid, 1))
        text_format(p->text, " if %s", index_string(p, e->valid));
    FOR_EACH (matmul, kernel->matmuls) {
        if (matmul->result == e && matmul->mask)
            text_format(p->text, " masked by e%d", matmul->mask->id);
        if (matmul->result == e && matmul->k_begin)
            text_format(p->text, " from %s", index_string(p, matmul->k_begin));
        if (matmul->result != e || !matmul->k_end)
            continue;
        text_format(p->text, " until %s", index_string(p, matmul->k_end));
        if (isfinite(matmul->least_peak))
            text_format(p->text, " if the peak reaches %g", matmul->least_peak);
    }
    text_append(p->text, "\n");
}

static void print_body(Printer *p, const Kernel *kernel)
{
    FOR_EACH (expression, kernel->expressions) {
        print_expression(p, kernel, *expression);
        FOR_EACH (lookup, kernel->lookups) {
            if (lookup->value != *expression)
                continue;
            start_line(p);
            text_format(p->text, "%s = e%d\n", index_string(p, lookup->variable), lookup->value->id);
        }
    }
    FOR_EACH (store, kernel->stores) {
        start_line(p);
        print_place(p, store->pointer, store->index);
        text_format(p->text, " %s= e%d", store->combine ? op_table[store->combine].text : "", store->value->id);
        if (store->valid)
            text_format(p->text, " if %s", index_string(p, store->valid));
        text_append(p->text, store->pointer->gated ? " unless a check has failed\n" : "\n");
    }
}

static void print_launch(Printer *p, const Launch *launch)
{
    Text *text = p->text;
    const char *separator = "";
    start_line(p);
    text_format(text, "launch %s(", launch->code->name ? launch->code->name : launch->code->kind);
    FOR_EACH (pointer, launch->pointers) {
        if (pointer->buffer)
            text_format(text, "%sb%d", separator, pointer->buffer->id);
        else
            text_format(text, "%serror", separator);
        if (!sym_is(pointer->offset, 0))
            text_format(text, " + %s", sym_string(pointer->offset));
        separator = ", ";
    }
    FOR_EACH (scalar, launch->scalars)
        text_format(text, ", %s", sym_string(*scalar));
    text_format(text, ") grid (%s", sym_string(launch->grid[0]));
    for (int d = 1; d < 3 && !sym_is(launch->grid[d], 1); d++)
        text_format(text, ", %s", sym_string(launch->grid[d]));
    text_append(text, ")");
    if (!sym_is(launch->condition, 1))
        text_format(text, " if %s", sym_string(launch->condition));
    text_append(text, "\n");
}

static void print_domain(Printer *p, const Kernel *kernel)
{
    p->variables = p->names = (SymList){0};
    text_format(p->text, "%s ", kernel_kind(kernel));
    print_axes(p, kernel->outer);
    if (kernel->form != FORM_POINTWISE) {
        text_append(p->text, " over ");
        print_axes(p, kernel->inner);
    }
}

static void introduce_guest(Printer *p, const Kernel *guest)
{
    static const char *const roles[] = {[GUEST_ONCE] = "once", [GUEST_SIBLING] = "then ", [GUEST_PRODUCER] = "first "};
    text_format(p->text, "%*sand %s", 2 * p->indent, "", roles[guest->role]);
    if (guest->role != GUEST_ONCE)
        print_domain(p, guest);
    text_append(p->text, ":\n");
}

static void print_kernel(Printer *p, const Step *step)
{
    const Kernel *kernel = step->kernel;
    print_domain(p, kernel);
    text_format(p->text, "  # %s\n", kernel->boundary);
    p->indent++;
    for (; kernel && p->bodies; kernel = kernel->guest) {
        if (kernel != step->kernel)
            introduce_guest(p, kernel);
        print_body(p, kernel);
    }
    FOR_EACH (launch, step->launches)
        print_launch(p, launch);
    p->indent--;
}

static void print_steps(Printer *p, const char *title, StepList steps);

static void print_step(Printer *p, const Step *step)
{
    start_line(p);
    switch (step->kind) {
    case STEP_KERNEL: print_kernel(p, step); break;
    case STEP_COPY: text_format(p->text, "copy b%d to b%d\n", step->source->id, step->destination->id); break;
    case STEP_ALLOCATE: text_format(p->text, "allocate b%d\n", step->destination->id); break;
    case STEP_READ: text_format(p->text, "read %s from b%d\n", sym_string(step->symbol), step->source->id); break;
    case STEP_ASSERT: text_format(p->text, "assert %s\n", sym_string(step->condition)); break;
    case STEP_CALL:
        text_format(p->text, "call %s", call_name(p->text->arena, step->call));
        FOR_EACH (tensor, step->values)
            text_format(p->text, " b%d", tensor->buffer->id);
        text_append(p->text, "\n");
        break;
    case STEP_PRINT: text_append(p->text, "print\n"); break;
    case STEP_IF: text_format(p->text, "if %s\n", sym_string(step->condition)); break;
    case STEP_LOOP:
        text_format(p->text, "%sloop %s", step->is_parallel ? "parallel " : "", sym_string(step->symbol));
        if (step->trips)
            text_format(p->text, " < %s", sym_string(step->trips));
        if (step->condition)
            text_format(p->text, " while %s", sym_string(step->condition));
        text_append(p->text, "\n");
        break;
    }
    print_steps(p, "test", step->test);
    print_steps(p, "do", step->body);
    print_steps(p, "else", step->alternative);
}

static void print_steps(Printer *p, const char *title, StepList steps)
{
    if (!steps.count)
        return;
    start_line(p);
    text_format(p->text, "%s:\n", title);
    p->indent++;
    FOR_EACH (step, steps)
        print_step(p, *step);
    p->indent--;
}

void program_print(Text *text, const Program *program, bool bodies)
{
    FOR_EACH (item, program->buffers) {
        const Buffer *buffer = *item;
        text_format(text, "b%d: %s[%s] %s %s", buffer->id, dtype_name(buffer->dtype), sym_string(buffer->elements),
                    kind_names[buffer->kind], buffer->name);
        if (buffer->panel)
            text_format(text, " in panels of %d", buffer->panel);
        if (buffer->slot >= 0)
            text_format(text, " in slot %d", buffer->slot);
        text_append(text, "\n");
    }
    Printer printer = {text, program, bodies};
    print_steps(&printer, "prepare", program->prepare);
    print_steps(&printer, "run", program->run);
}
