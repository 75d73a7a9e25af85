/* Op libraries. One that is taken has every part that the compiler goes on to use. */
#include "ir/formats/op_library/op_library.h"
#include "test/fuzz/word_mutator.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static void check_shape(Shape shape)
{
    REQUIRE(shape.rank >= 0 && shape.rank <= MAXIMUM_RANK);
    for (int d = 0; d < shape.rank; d++)
        REQUIRE(*sym_string(shape.sizes[d]));
}

static void check_declaration(const CustomSignature *signature)
{
    FOR_EACH (parameter, signature->parameters) {
        REQUIRE(*parameter->name && (parameter->kind != TAKES_INTEGER || parameter->scalar));
        check_shape(parameter->type.shape);
    }
    FOR_EACH (output, signature->outputs)
        check_shape(output->shape);
    FOR_EACH (size, signature->found)
        REQUIRE(size->most && !sym_depends_on(size->most, size->symbol));
    FOR_EACH (guard, signature->guards)
        REQUIRE(guard->text && sym_is_condition(guard->condition));
}

static void check_definition(const CustomOp *op)
{
    REQUIRE(*op->target && op->files.count >= 1 && op->location.line > 0);
    REQUIRE(op->kind == CUSTOM_BODY || *op->function);
    REQUIRE(op->kind != CUSTOM_EXTERNAL || op->declared);
    if (op->declared)
        check_declaration(op->declared);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Arena *arena = arena_create();
    Diagnostics diagnostics = {{arena}};
    CustomOps ops = {.table = sym_table_create(arena)};
    bool taken = op_library_parse(&ops, "folder/ops.yaml", (Bytes){bytes, length}, &diagnostics);
    REQUIRE(diagnostics.status == (taken ? STATUS_DONE : STATUS_REFUSED) && taken == !diagnostics.text.length);
    if (taken)
        FOR_EACH (op, ops.definitions)
            check_definition(*op);
    arena_destroy(arena);
    return 0;
}
