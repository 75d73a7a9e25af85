/* Compiles the C functions that a plan calls between kernels. */
#include <string.h>

#include "codegen/artifact/embedded.h"
#include "codegen/artifact/object.h"
#include "codegen/custom/custom.h"
#include "codegen/custom/sources.h"

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    const CrossCompiler *cross;
    Workspace *workspace;
    LIST(const CustomOp *) ops;
    StringList inputs; /* of the linker */
    Map seen;          /* sources, by path */
} Externals;

static bool add_object(Externals *externals, StringList command)
{
    Bytes object;
    const char *name = arena_format(externals->arena, "op_%d.o", externals->inputs.count);
    PUSH(externals->arena, externals->inputs, name);
    return workspace_run_for_user(externals->workspace, command, OPS_JOB, &object) &&
           workspace_write(externals->workspace, name, object);
}

static StringList c_compiler(const Externals *externals, const char *words)
{
    StringList command = compiler_command(externals->arena, externals->cross);
    arguments_add(externals->arena, &command, words);
    return command;
}

/* An archive is judged by its first object. */
static bool check_architecture(const Externals *externals, const CustomOp *op, const char *file)
{
    Bytes contents;
    if (!file_map(externals->arena, file, &contents, externals->diagnostics))
        return false;
    const unsigned char *start = contents.length ? memmem(contents.bytes, contents.length, ELFMAG, SELFMAG) : NULL;
    int machine = start ? object_machine((Bytes){start, contents.length - (size_t)(start - contents.bytes)}) : EM_NONE;
    const Architecture *found = architecture_with_machine(machine);
    const Architecture *wanted = externals->cross ? externals->cross->architecture : host_architecture();
    return !found || found == wanted ||
           refuse(externals->diagnostics, op->location, "%s: %s was compiled for %s, but the library is for %s",
                  op->name, file, found->name, wanted->name);
}

static bool add_file(Externals *externals, const CustomOp *op, const char *file)
{
    Arena *arena = externals->arena;
    const char *path = op_file_path(arena, op, file, externals->diagnostics), *extension = strrchr(file, '.');
    if (!path || map_find_string(&externals->seen, path))
        return path;
    *map_slot_string(arena, &externals->seen, path) = externals;
    file_note_read(file);
    if (extension && (!strcmp(extension, ".o") || !strcmp(extension, ".a"))) {
        PUSH(arena, externals->inputs, path);
        return check_architecture(externals, op, file);
    }
    if (!extension || strcmp(extension, ".c") != 0)
        return refuse(externals->diagnostics, op->location, "%s: %s is not a .c, .o or .a file", op->name, file);
    StringList command = c_compiler(externals, "-O2 -fPIC -I. -c signatures.c");
    return include_source(arena, externals->workspace, path, &command, externals->diagnostics) &&
           add_object(externals, command);
}

/* The plan calls each function through an entry whose name clashes with nothing of its own. */
static bool add_entries(Externals *externals)
{
    Arena *arena = externals->arena;
    Workspace *workspace = externals->workspace;
    Text signatures = {arena}, entries = {arena};
    text_append(&signatures, "#include \"fxc_op.h\"\n");
    text_append(&entries, "#include \"signatures.c\"\n");
    FOR_EACH (op, externals->ops) {
        text_format(&signatures, "int %s(const FxcOpCall *call);\n", (*op)->function);
        text_format(
            &entries,
            "__attribute__((visibility(\"hidden\"))) int %s(const FxcOpCall *fxc_call) { return %s(fxc_call); }\n",
            external_name(arena, *op), (*op)->function);
    }
    return workspace_write(workspace, "fxc.h", embedded_source("include/fxc.h")) &&
           workspace_write(workspace, "fxc_op.h", embedded_source("include/fxc_op.h")) &&
           workspace_write(workspace, "signatures.c", text_bytes(&signatures)) &&
           workspace_write(workspace, "entries.c", text_bytes(&entries)) &&
           add_object(externals, c_compiler(externals, "-O2 -fPIC -c entries.c"));
}

/* A trial link first, so that a missing symbol is refused as the user's mistake and not reported as a fault. */
static bool link_externals(Externals *externals, StringList libraries, Bytes *object)
{
    Arena *arena = externals->arena;
    StringList merge = c_compiler(externals, "-r -nostdlib"), trial = c_compiler(externals, "-shared -Wl,-z,defs");
    FOR_EACH (input, externals->inputs) {
        PUSH(arena, merge, *input);
        PUSH(arena, trial, *input);
    }
    FOR_EACH (library, libraries)
        PUSH(arena, trial, *library);
    arguments_add(arena, &trial, "-lm -ldl -pthread");
    return workspace_run_for_user(externals->workspace, trial, OPS_JOB, object) &&
           workspace_run_for_user(externals->workspace, merge, OPS_JOB, object);
}

static bool find_externals(Externals *externals, const Program *program)
{
    const Backend *backend = program->target->backend;
    FOR_EACH (item, program->externals) {
        const CustomOp *op = *item;
        const char *name = backend->name;
        if (!op->runs_on[backend->device]) {
            refuse(externals->diagnostics, op->location, "%s is not declared to run on %s", op->name, name);
            explain(externals->diagnostics, "hint: leave %s out of --target, or add it to the op's 'devices'", name);
            return false;
        }
        bool known = false;
        FOR_EACH (other, externals->ops)
            known |= *other == op;
        if (!known)
            PUSH(externals->arena, externals->ops, op);
    }
    return true;
}

bool compile_externals(Arena *arena, Variant *variants, int count, const CrossCompiler *cross, StringList *libraries,
                       Diagnostics *diagnostics)
{
    Externals externals = {arena, diagnostics, cross};
    for (int k = 0; k < count; k++)
        if (!find_externals(&externals, variants[k].program))
            return false;
    if (!externals.ops.count)
        return true;
    externals.workspace = op_workspace(arena, externals.ops.items[0], diagnostics);
    if (!externals.workspace || !add_entries(&externals))
        return false;
    FOR_EACH (op, externals.ops) {
        FOR_EACH (file, (*op)->files)
            if (!add_file(&externals, *op, *file))
                return false;
        FOR_EACH (library, (*op)->libraries)
            PUSH(arena, *libraries, arena_format(arena, "-l%s", *library));
    }
    Bytes object;
    if (!link_externals(&externals, *libraries, &object))
        return false;
    PUSH(arena, variants[0].objects, object);
    return true;
}
