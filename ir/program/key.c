#include "ir/program/key.h"

#include "ir/sym/transfer.h"
#include "lib/base/stream.h"

/* One walk both writes and reads, so the two cannot disagree. */
typedef struct {
    Arena *arena;
    Text *text; /* NULL when reading */
    Bytes *rest;
    SymWriter writer;
    SymReader reader;
    KeyArguments *arguments;
} Coder;

static int64_t code_integer(Coder *c, int64_t value)
{
    if (!c->text)
        return take_integer(c->rest);
    put_integer(c->text, value);
    return value;
}

#define CODE(c, field) ((field) = (__typeof__(field))code_integer(c, (int64_t)(field)))
#define CODE_COUNT(c, list)                                                                                            \
    (CODE(c, (list).count),                                                                                            \
     (list).items = (c)->text ? (list).items : arena_allocate((c)->arena, (size_t)(list).count, sizeof *(list).items))

static void code_sym(Coder *c, Sym *value)
{
    if (c->text)
        sym_write(&c->writer, *value);
    else
        *value = sym_read(&c->reader);
}

static void code_syms(Coder *c, SymList *list)
{
    CODE_COUNT(c, *list);
    FOR_EACH (item, *list)
        code_sym(c, item);
}

/* Of a constant, a schedule needs to know only the remainder. */
static void code_argument(Coder *c, Sym *value, int64_t multiple)
{
    if (c->text && *value && sym_is_constant(*value) && (*value)->value >= 0)
        sym_write_as_argument(&c->writer, *value, multiple);
    else
        code_sym(c, value);
}

static void code_pointer(Coder *c, Pointer **place)
{
    if (!c->text) {
        *place = NEW(c->arena, Pointer);
        (*place)->buffer = NEW(c->arena, Buffer);
        (*place)->buffer->id = c->arguments->buffers.count;
    }
    Pointer *pointer = *place;
    PUSH(c->arena, c->arguments->buffers, pointer->buffer);
    CODE(c, pointer->buffer->dtype);
    CODE(c, pointer->buffer->panel);
    code_sym(c, &pointer->buffer->elements);
    code_argument(c, &pointer->base, BUFFER_ALIGNMENT);
    CODE(c, pointer->read);
    CODE(c, pointer->written);
    CODE(c, pointer->gated);
}

static void refer_to_pointer(Coder *c, const Kernel *kernel, Pointer **pointer)
{
    int place = 0;
    while (c->text && kernel->pointers.items[place] != *pointer)
        place++;
    *pointer = kernel->pointers.items[code_integer(c, place)];
}

static void refer_to_expression(Coder *c, const Kernel *kernel, Expression **expression)
{
    *expression = kernel->expressions.items[code_integer(c, c->text ? (*expression)->id : 0)];
}

static void refer_to_applied(Coder *c, const CustomOp **op)
{
    int64_t number = code_integer(c, c->text ? (*op)->number : 0);
    if (c->text)
        PUSH(c->arena, c->arguments->applied, *op);
    FOR_EACH (known, c->arguments->applied)
        *op = (*known)->number == number ? *known : *op;
}

static void code_expression(Coder *c, const Kernel *kernel, Expression *e)
{
    CODE(c, e->kind);
    CODE(c, e->dtype);
    CODE(c, e->op);
    CODE(c, e->count);
    e->operands = c->text ? e->operands : NEW_ARRAY(c->arena, Expression *, e->count);
    for (int k = 0; k < e->count; k++)
        refer_to_expression(c, kernel, &e->operands[k]);
    if (e->kind == EXPRESSION_LOAD)
        refer_to_pointer(c, kernel, &e->pointer);
    if (e->op == OP_APPLY)
        refer_to_applied(c, &e->applied);
    CODE(c, e->constant.integer);
    CODE(c, e->fused);
    code_syms(c, &e->axes);
    code_sym(c, &e->index);
    code_sym(c, &e->valid);
    code_argument(c, &e->message, 1);
}

static void code_kernel(Coder *c, Kernel *kernel)
{
    CODE(c, kernel->form);
    CODE(c, kernel->role);
    CODE(c, kernel->batch_rank);
    CODE(c, kernel->keeps_f32);
    code_syms(c, &kernel->outer);
    code_syms(c, &kernel->inner);
    code_sym(c, &kernel->fails_before_writing);
    CODE_COUNT(c, kernel->pointers);
    FOR_EACH (pointer, kernel->pointers)
        code_pointer(c, pointer);
    CODE_COUNT(c, kernel->expressions);
    for (int id = 0; id < kernel->expressions.count; id++) {
        if (!c->text)
            kernel->expressions.items[id] = COPY_ARRAY(c->arena, Expression, &(Expression){.id = id}, 1);
        code_expression(c, kernel, kernel->expressions.items[id]);
    }
    CODE_COUNT(c, kernel->lookups);
    FOR_EACH (lookup, kernel->lookups) {
        code_sym(c, &lookup->variable);
        refer_to_expression(c, kernel, &lookup->value);
    }
    CODE_COUNT(c, kernel->stores);
    FOR_EACH (store, kernel->stores) {
        refer_to_pointer(c, kernel, &store->pointer);
        refer_to_expression(c, kernel, &store->value);
        code_sym(c, &store->index);
        code_sym(c, &store->valid);
        CODE(c, store->combine);
        CODE(c, store->per_row);
    }
    CODE_COUNT(c, kernel->matmuls);
    FOR_EACH (matmul, kernel->matmuls) {
        refer_to_expression(c, kernel, &matmul->result);
        code_sym(c, &matmul->n);
        code_sym(c, &matmul->k_begin);
        code_sym(c, &matmul->k_end);
        CODE(c, matmul->k_end_grows);
        if (code_integer(c, matmul->mask != NULL))
            refer_to_expression(c, kernel, &matmul->mask);
        CODE(c, matmul->hiding.integer);
        CODE(c, matmul->is_recomputed);
        CODE(c, matmul->depth);
        Scalar peak = {.real = matmul->least_peak};
        CODE(c, peak.integer);
        matmul->least_peak = peak.real;
    }
    if (!c->text)
        kernel_find_variables(c->arena, kernel);
    if (code_integer(c, kernel->guest != NULL))
        code_kernel(c, kernel->guest = c->text ? kernel->guest : NEW(c->arena, Kernel));
}

KeyArguments kernel_write_key(Text *key, SymTable *table, const Kernel *kernel)
{
    KeyArguments arguments = {0};
    Coder coder = {key->arena, key, .writer = sym_writer(key, table, (SymList){0}), .arguments = &arguments};
    code_kernel(&coder, (Kernel *)kernel);
    arguments.values = coder.writer.arguments;
    return arguments;
}

Kernel *kernel_from_key(Bytes *key, SymTable *table, KeyArguments *own)
{
    Arena *arena = sym_table_arena(table);
    Coder coder = {arena, .rest = key, .reader = sym_reader(arena, key, table, (SymList){0}), .arguments = own};
    Kernel *kernel = NEW(arena, Kernel);
    code_kernel(&coder, kernel);
    own->values = coder.reader.symbols;
    return kernel;
}
