/* Runs compilers on the user's C. Each source is included into a file of ours, which may thus call a static function,
 * and has the compiler check its type. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/artifact/artifact.h"
#include "codegen/artifact/embedded.h"
#include "codegen/custom/custom.h"

/* Its errors name the op's definition. */
static Workspace *workspace_for(Arena *arena, const CustomOp *op, Diagnostics *diagnostics)
{
    Artifact *artifact = NEW(arena, Artifact);
    artifact->path = op->location.file;
    return workspace_create(COPY_ARRAY(arena, Package, &((Package){arena, diagnostics, artifact}), 1));
}

static Bytes string_bytes(const char *text)
{
    return (Bytes){(const unsigned char *)text, strlen(text)};
}

/* The compiler runs in another folder. NULL after an error. */
static const char *absolute_path(Arena *arena, const CustomOp *op, const char *path, Diagnostics *diagnostics)
{
    char *found = realpath(path, NULL);
    const char *copy = found ? arena_string(arena, found) : NULL;
    if (!found)
        refuse(diagnostics, op->location, "%s: cannot open %s: %s", op->name, path, strerror(errno));
    free(found);
    return copy;
}

/* Clang pastes the path after -include into a line of C, so a file whose path would end that line is copied. */
static bool include_source(Arena *arena, Workspace *workspace, const char *path, StringList *command,
                           Diagnostics *diagnostics)
{
    PUSH(arena, *command, "-include");
    if (!strpbrk(path, "\"\r\n")) {
        PUSH(arena, *command, path);
        return true;
    }
    arguments_add(arena, command, "fxc_source.c -iquote");
    PUSH(arena, *command, path_beside(arena, path, "."));
    Bytes contents;
    if (!file_map(arena, path, &contents, diagnostics))
        return false;
    Text copy = {arena};
    text_format(&copy, "#line 1 %s\n", c_string(arena, path));
    text_append_bytes(&copy, contents.bytes, contents.length);
    return workspace_write(workspace, "fxc_source.c", text_bytes(&copy));
}

/* ---- Elementwise functions ---- */

const char *applied_name(Arena *arena, const CustomOp *op)
{
    return arena_format(arena, "fxc_apply_%d", op->number);
}

static const char *c_type(Arena *arena, DType dtype)
{
    if (dtype_is_integer(dtype))
        return arena_format(arena, "__%sINT%d_TYPE__", dtype_is_signed(dtype) ? "" : "U", 8 * dtype_bytes(dtype));
    return dtype == DTYPE_BOOL ? "_Bool" : dtype == DTYPE_F32 ? "float" : "double";
}

static Text elementwise_entry(Arena *arena, const CustomOp *op)
{
    Text text = {arena}, arguments = {arena};
    text_format(&text, "%s %s(", c_type(arena, op->actual->outputs.items[0].dtype), applied_name(arena, op));
    for (int k = 0; k < op->actual->parameters.count; k++) {
        text_format(&text, "%s%s fxc_%d", k ? ", " : "", c_type(arena, op->actual->parameters.items[k].type.dtype), k);
        text_format(&arguments, "%sfxc_%d", k ? ", " : "", k);
    }
    text_format(&text, ") { return %s(%s); }\n", op->function, text_string(&arguments));
    return text;
}

bool compile_elementwise(Arena *arena, const CustomOp *op, const Target *target, Bytes *bitcode,
                         Diagnostics *diagnostics)
{
    void **slot = map_slot_string(arena, op->bitcode, target->triple);
    if (*slot) {
        *bitcode = *(const Bytes *)*slot;
        return true;
    }
    const char *source = absolute_path(arena, op, op->files.items[0], diagnostics), *setting = getenv("FXC_CLANG");
    Workspace *workspace = source ? workspace_for(arena, op, diagnostics) : NULL;
    Text entry = elementwise_entry(arena, op);
    if (!workspace || !workspace_write(workspace, "math.h", string_bytes(elementwise_math_header(arena))) ||
        !workspace_write(workspace, "entry.c", text_bytes(&entry)))
        return false;
    StringList command = {0};
    PUSH(arena, command, setting && *setting ? setting : "clang-22");
    PUSH(arena, command, arena_format(arena, "--target=%s", target->triple));
    arguments_add(arena, &command, target->device == DEVICE_CUDA ? "-march=sm_75 -nogpulib" : "-fPIC");
    /* No contraction, so that every target rounds alike. libclang has given the warnings. */
    arguments_add(arena, &command,
                  "-std=gnu17 -ffreestanding -nostdlibinc -isystem . -w -O2 -ffp-contract=off -fno-math-errno "
                  "-fno-vectorize -fno-slp-vectorize -fno-jump-tables -fno-stack-protector -fno-ident -emit-llvm "
                  "-c entry.c");
    if (!include_source(arena, workspace, source, &command, diagnostics))
        return false;
    if (!workspace_run_for_user(workspace, command, bitcode)) {
        explain(diagnostics, "hint: %s is written in C, which needs clang-22 on PATH or in FXC_CLANG", op->name);
        return false;
    }
    *slot = COPY_ARRAY(arena, Bytes, bitcode, 1);
    return true;
}

/* ---- External functions ---- */

const char *external_name(Arena *arena, const CustomOp *op)
{
    return arena_format(arena, "fxc_op_%d", op->number);
}

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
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
    return workspace_run_for_user(externals->workspace, command, &object) &&
           workspace_write(externals->workspace, name, object);
}

static StringList c_compiler(Arena *arena, const char *words)
{
    StringList command = compiler_command(arena);
    arguments_add(arena, &command, words);
    return command;
}

static bool add_file(Externals *externals, const CustomOp *op, const char *file)
{
    Arena *arena = externals->arena;
    const char *path = absolute_path(arena, op, file, externals->diagnostics), *extension = strrchr(file, '.');
    if (!path || map_find_string(&externals->seen, path))
        return path;
    *map_slot_string(arena, &externals->seen, path) = externals;
    file_note_read(file);
    if (extension && (!strcmp(extension, ".o") || !strcmp(extension, ".a"))) {
        PUSH(arena, externals->inputs, path);
        return true;
    }
    if (!extension || strcmp(extension, ".c") != 0)
        return refuse(externals->diagnostics, op->location, "%s: %s is not a .c, .o or .a file", op->name, file);
    StringList command = c_compiler(arena, "-O2 -fPIC -I. -c signatures.c");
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
           add_object(externals, c_compiler(arena, "-O2 -fPIC -c entries.c"));
}

/* A trial link first, so that a missing symbol is refused as the user's mistake and not reported as a fault. */
static bool link_externals(Externals *externals, StringList libraries, Bytes *object)
{
    Arena *arena = externals->arena;
    StringList merge = c_compiler(arena, "-r -nostdlib"), trial = c_compiler(arena, "-shared -Wl,-z,defs");
    FOR_EACH (input, externals->inputs) {
        PUSH(arena, merge, *input);
        PUSH(arena, trial, *input);
    }
    FOR_EACH (library, libraries)
        PUSH(arena, trial, *library);
    arguments_add(arena, &trial, "-lm -ldl -pthread");
    return workspace_run_for_user(externals->workspace, trial, object) &&
           workspace_run_for_user(externals->workspace, merge, object);
}

static bool find_externals(Externals *externals, const Program *program)
{
    Device device = program->target->device;
    FOR_EACH (item, program->externals) {
        const CustomOp *op = *item;
        const char *name = device == DEVICE_CUDA ? "cuda" : "cpu";
        if (!op->runs_on[device]) {
            refuse(externals->diagnostics, op->location, "%s is not declared to run on %s", op->name, name);
            explain(externals->diagnostics, "hint: compile with --target %s, or add %s to its 'devices'",
                    device == DEVICE_CUDA ? "cpu" : "cuda", name);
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

bool compile_externals(Arena *arena, Variant *variants, int count, StringList *libraries, Diagnostics *diagnostics)
{
    Externals externals = {arena, diagnostics};
    for (int k = 0; k < count; k++)
        if (!find_externals(&externals, variants[k].program))
            return false;
    if (!externals.ops.count)
        return true;
    externals.workspace = workspace_for(arena, externals.ops.items[0], diagnostics);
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
