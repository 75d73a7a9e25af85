/* Each value counts once for each point that it varies over. */
#include "codegen/report/kernel_cost.h"

/* Subtracting the maximum, the exponential, and the sum. */
enum { SOFTMAX_OPERATIONS = 3 };

static Sym operations(SymTable *table, const Kernel *kernel, const Expression *expression)
{
    SymList summed = {0};
    int each = 1;
    switch (expression->kind) {
    case EXPRESSION_OPERATION: each = expression->op != OP_CAST && expression->op != OP_BITCAST; break;
    case EXPRESSION_SCAN: break;
    case EXPRESSION_FOLD: summed = expression->axes; break;
    case EXPRESSION_REDUCE: summed = kernel->inner; break;
    case EXPRESSION_MATMUL:
        summed = expression->axes;
        each = 2;
        break;
    case EXPRESSION_SOFTMAX: each = SOFTMAX_OPERATIONS; break;
    default: each = 0;
    }
    if (!each)
        return sym_constant(table, 0);
    return sym_multiply_int(sym_multiply(axes_size(table, expression->variables), axes_size(table, summed)), each);
}

/* An element that is touched twice still moves once, so the whole buffer is the most. */
static Sym bytes_of(const Pointer *pointer, Sym elements)
{
    if (sym_is(elements, 0))
        return elements;
    return sym_multiply_int(sym_minimum(elements, pointer->buffer->elements), dtype_bytes(pointer->buffer->dtype));
}

static void add_traffic(KernelCost *cost, SymTable *table, const Kernel *kernel, const Pointer *pointer)
{
    Sym loaded = sym_constant(table, 0), stored = loaded;
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_LOAD && (*expression)->pointer == pointer)
            loaded = sym_add(loaded, axes_size(table, (*expression)->variables));
    FOR_EACH (store, kernel->stores) {
        if (store->pointer != pointer)
            continue;
        bool lacks_n = kernel->form == FORM_TILE && store->per_row;
        Sym count = axes_size(table, (SymList){kernel->outer.items, kernel->outer.count - lacks_n});
        if (kernel->form != FORM_TILE && !store->per_row)
            count = sym_multiply(count, axes_size(table, kernel->inner));
        stored = sym_add(stored, count);
        if (store->combine != OP_NONE)
            loaded = sym_add(loaded, count);
        if (store->combine != OP_NONE && dtype_is_float(store->value->dtype))
            cost->other_flops = sym_add(cost->other_flops, count);
    }
    Sym read = bytes_of(pointer, loaded);
    cost->bytes_read = sym_add(cost->bytes_read, read);
    cost->bytes_written = sym_add(cost->bytes_written, bytes_of(pointer, stored));
    if (pointer->buffer->kind == BUFFER_WEIGHT || pointer->buffer->kind == BUFFER_PREPARED)
        cost->weight_bytes = sym_add(cost->weight_bytes, read);
}

static void describe_products(KernelCost *cost, const Kernel *kernel, bool uses_tf32)
{
    FOR_EACH (matmul, kernel->matmuls) {
        DType a = matmul->result->operands[0]->dtype, b = matmul->result->operands[1]->dtype;
        DType wider = dtype_bytes(b) > dtype_bytes(a) ? b : a;
        bool is_tf32 = uses_tf32 && !kernel->keeps_f32 && wider == DTYPE_F32 && !chained_matmul(kernel);
        cost->product_type = is_tf32 ? "tf32" : dtype_name(wider == DTYPE_U8 ? DTYPE_I8 : wider);
        cost->has_integer_products = !dtype_is_float(wider);
        cost->skips_keys |= matmul->k_begin || matmul->k_end;
    }
}

const KernelCost *kernel_cost(const Program *program, Kernel *kernel, bool uses_tf32)
{
    SymTable *table = program->graph->table;
    uint64_t overflows = sym_overflow_count(table);
    Sym zero = sym_constant(table, 0);
    KernelCost cost = {zero, zero, zero, zero, zero};
    describe_products(&cost, kernel, uses_tf32);
    for (; kernel; kernel = kernel->guest) {
        kernel_find_variables(*program->bodies, kernel);
        FOR_EACH (item, kernel->expressions) {
            if ((*item)->kind == EXPRESSION_MATMUL)
                cost.products = sym_add(cost.products, operations(table, kernel, *item));
            else if (dtype_is_float((*item)->dtype))
                cost.other_flops = sym_add(cost.other_flops, operations(table, kernel, *item));
        }
        FOR_EACH (pointer, kernel->pointers)
            add_traffic(&cost, table, kernel, *pointer);
    }
    /* A report is no reason to refuse a model. */
    if (!sym_attempt_fits(table, overflows))
        cost.bytes_read = cost.bytes_written = cost.weight_bytes = cost.products = cost.other_flops =
            sym_constant(table, INT64_MAX);
    return COPY_ARRAY(program->arena, KernelCost, &cost, 1);
}
