#include "cmd/driver/custom_ops.h"

#include <string.h>

#include "codegen/custom/custom.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/model.h"
#include "ir/formats/op_library/op_library.h"
#include "lib/base/quoting.h"
#include "passes/decompose/calls/table.h"

/* A body that a graph lists opens no folder of its own, since the graph chose its path. */
static const SourceModel *read_body(const CustomOps *ops, const CustomOp *op, Diagnostics *diagnostics)
{
    ReadOptions reading = {.table = ops->table, .confinement = {op->listed_by, ops->readable}};
    if (!op->listed_by || confinement_check(reading.confinement, op->files.items[0], op->location, diagnostics))
        return model_read(sym_table_arena(ops->table), op->files.items[0], &reading, diagnostics);
    explain(diagnostics, ALLOW_READ_HINT);
    return NULL;
}

static bool load(const CustomOps *ops, CustomOp *op, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(ops->table);
    if (op->actual || op->kind == CUSTOM_EXTERNAL)
        return true;
    CustomSignature *signature;
    if (op->kind == CUSTOM_BODY) {
        op->body = read_body(ops, op, diagnostics);
        signature = op->body ? body_signature(op->body) : NULL;
        if (!signature)
            explain(diagnostics, "it is the body of %s", op->name);
    } else {
        signature = read_c_signature(arena, op, diagnostics);
        op->bitcode = NEW(arena, Map);
    }
    if (signature && (op->declared || apply_defaults(op, signature, diagnostics)))
        op->actual = signature;
    return op->actual;
}

CustomOps *custom_ops_create(SymTable *table)
{
    return COPY_ARRAY(sym_table_arena(table), CustomOps, &((CustomOps){table, .load = load}), 1);
}

static bool add_body_option(CustomOps *ops, const char *text, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(ops->table);
    const char *equals = strchr(text, '=');
    CustomOp *op = NULL;
    if (equals && equals[1])
        op = custom_op_add(ops, arena_substring(arena, text, (size_t)(equals - text)), CUSTOM_BODY,
                           (Location){equals + 1});
    if (!op)
        return refuse_usage(diagnostics, "--op %s: write NAMESPACE::NAME=FILE", text);
    PUSH(arena, op->files, equals + 1);
    return load(ops, op, diagnostics);
}

/* The earlier definition, among the first `count`, of the same op. */
static const CustomOp *find_earlier(const CustomOps *ops, int count, const CustomOp *op)
{
    for (int k = 0; k < count; k++)
        if (!strcmp(ops->definitions.items[k]->target, op->target))
            return ops->definitions.items[k];
    return NULL;
}

static void drop_hidden(CustomOps *ops, int first)
{
    int kept = first;
    for (int k = first; k < ops->definitions.count; k++) {
        CustomOp *op = ops->definitions.items[k];
        if (!find_earlier(ops, first, op))
            ops->definitions.items[op->number = kept++] = op;
    }
    ops->definitions.count = kept;
}

static bool add_libraries(CustomOps *ops, StringList paths, Diagnostics *diagnostics)
{
    int first = ops->definitions.count;
    FOR_EACH (path, paths) {
        int own = ops->definitions.count;
        if (!op_library_read(ops, *path, diagnostics))
            return false;
        drop_hidden(ops, first);
        for (int k = own; k < ops->definitions.count; k++) {
            const CustomOp *op = ops->definitions.items[k], *earlier = find_earlier(ops, own, op);
            if (earlier)
                return refuse(diagnostics, op->location, "%s is also defined in %s, on line %d", op->name,
                              earlier->location.file, earlier->location.line);
        }
    }
    return true;
}

static bool add_own_bodies(CustomOps *ops, const SourceModel *model, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(ops->table);
    int first = ops->definitions.count;
    FOR_EACH (body, model->bodies) {
        CustomOp *op = custom_op_add(ops, body->op, CUSTOM_BODY, body->location);
        if (!op)
            return refuse(diagnostics, body->location, "'%s' cannot name an op; write NAMESPACE::NAME", body->op);
        op->listed_by = model->path;
        PUSH(arena, op->files, path_beside(arena, model->path, body->file));
    }
    drop_hidden(ops, first);
    return true;
}

static bool keep_whole(CustomOps *ops, const char *name, Diagnostics *diagnostics)
{
    Arena *arena = sym_table_arena(ops->table);
    const char *target = normal_target(arena, name);
    if (!strchr(target, '.'))
        target = arena_format(arena, "aten.%s", target);
    PUSH(arena, ops->kept_whole, target);
    FOR_EACH (op, ops->definitions)
        if (target_matches(target, (*op)->target) || target_matches((*op)->target, target))
            return true;
    return refuse_usage(diagnostics, "--no-decompose %s: no --op or --ops defines %s", name, target);
}

/* A note and not an error, since a later release may learn an op that the user had to define. */
static void note_unused(const CustomOps *ops)
{
    SupportedOpList supported = supported_ops(sym_table_arena(ops->table));
    FOR_EACH (op, ops->definitions) {
        bool is_own = false;
        FOR_EACH (own, supported)
            is_own |= target_matches((*op)->target, own->target);
        FOR_EACH (kept, ops->kept_whole)
            is_own &= !target_matches(*kept, (*op)->target) && !target_matches((*op)->target, *kept);
        if (is_own)
            print_plainly(stderr, "%s: note: fxc has its own %s, and uses this one only with --no-decompose %s\n",
                          (*op)->location.file, (*op)->target, (*op)->target);
    }
}

bool custom_ops_attach(SourceModel *model, const Options *options, Diagnostics *diagnostics)
{
    CustomOps *ops = model->custom = custom_ops_create(model->table);
    ops->only_compliant = options->only_compliant_ops;
    ops->readable = options->readable;
    FOR_EACH (text, options->op_bodies)
        if (!add_body_option(ops, *text, diagnostics))
            return false;
    if (!add_libraries(ops, options->op_libraries, diagnostics) || !add_own_bodies(ops, model, diagnostics))
        return false;
    FOR_EACH (name, options->kept_whole)
        if (!keep_whole(ops, *name, diagnostics))
            return false;
    if (ops->definitions.count && options->command == COMMAND_COMPILE)
        note_unused(ops);
    return true;
}

bool output_spares_custom_ops(const char *output, const CustomOps *ops, Diagnostics *diagnostics)
{
    FOR_EACH (item, ops->definitions) {
        const CustomOp *op = *item;
        const char *role = arena_format(sym_table_arena(ops->table), "the definition of %s", op->name);
        if (!output_spares(output, op->location.file, role, diagnostics) ||
            !output_spares(output, op->body ? op->body->weights_path : NULL, role, diagnostics))
            return false;
        FOR_EACH (file, op->files)
            if (!output_spares(output, *file, role, diagnostics))
                return false;
    }
    return true;
}

/* As a .graph, since an archive also holds its example inputs and whatever lies around its weights. */
static const char *copy_body(Arena *arena, const CustomOp *op, const char *stem, Diagnostics *diagnostics)
{
    const char *path = arena_format(arena, "%s.graph", stem);
    SourceModel body = *op->body;
    body.bodies.count = 0; /* only the model's own list counts */
    bool done = output_is_plain(path, diagnostics) && graph_file_write(arena, &body, path, diagnostics);
    return done ? path_base_name(path) : NULL;
}

bool custom_ops_keep_bodies(SourceModel *model, KeptBodies kept, const char *path, Diagnostics *diagnostics)
{
    const CustomOps *ops = model->custom;
    Arena *arena = sym_table_arena(model->table);
    if (ops->definitions.count && !strcmp(path, "-"))
        return refuse(diagnostics, (Location){path}, "the bodies of ops go beside the graph, so name a file");
    model->bodies = (__typeof__(model->bodies)){0};
    FOR_EACH (item, ops->definitions) {
        CustomOp *op = *item;
        if (kept == KEEP_LISTED_BODIES && !op->listed_by)
            continue;
        const char *stem = arena_format(arena, "%s.%s", path, op->target);
        if (find_earlier(ops, op->number, op))
            stem = arena_format(arena, "%s.%d", stem, op->number);
        const char *file = load(ops, op, diagnostics) ? copy_body(arena, op, stem, diagnostics) : NULL;
        if (!file)
            return false;
        PUSH(arena, model->bodies, (SourceBody){op->target, file});
    }
    return true;
}
