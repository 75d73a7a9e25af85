#include <stdlib.h>

#include "codegen/artifact/artifact.h"
#include "codegen/artifact/object.h"

/* An archive has ten digits for a member's size. AArch64 has no place for large data, so weights lie between code and
 * what it reaches with 32 bits. */
static const Architecture architectures[] = {
    {"x86-64", "x86_64-", "x86-64", "x86_64-linux-gnu-gcc", "gcc-x86-64-linux-gnu libc6-dev-amd64-cross", EM_X86_64, 2,
     9999000000},
    {"AArch64", "aarch64-", "armv8-a", "aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
     EM_AARCH64, 17, 2000000000},
};

const Architecture *architecture_with_machine(int machine)
{
    for (int i = 0; i < COUNT_OF(architectures); i++)
        if (architectures[i].machine == machine)
            return &architectures[i];
    return NULL;
}

const Architecture *host_architecture(void)
{
#ifdef __aarch64__
    return architecture_with_machine(EM_AARCH64);
#else
    return architecture_with_machine(EM_X86_64);
#endif
}

/* The object names the compiler's release by itself. */
static const char libc_probe[] = "#include <errno.h>\n"
                                 "#ifdef __GLIBC__\n"
                                 "int glibc = __GLIBC_MINOR__;\n"
                                 "#endif\n";

static const char *install_hint(Arena *arena, const Architecture *architecture)
{
    return arena_format(
        arena, "hint: install a cross compiler for %s (on Debian and Ubuntu: apt install %s), or name one in CC",
        architecture->name, architecture->packages);
}

/* False after an error; `object` is what the compiler made. */
static bool try_compiler(Arena *arena, const CrossCompiler *compiler, bool needs_libc, const char *path, Bytes *object,
                         Diagnostics *diagnostics)
{
    Artifact *artifact = COPY_ARRAY(arena, Artifact, &((Artifact){.path = path, .cross = compiler}), 1);
    Workspace *workspace = workspace_create(COPY_ARRAY(arena, Package, &((Package){arena, diagnostics, artifact}), 1));
    StringList command = compiler_command(arena, compiler);
    arguments_add(arena, &command, "-c -pipe probe.c");
    if (!workspace || !workspace_write(workspace, "probe.c", string_bytes(needs_libc ? libc_probe : "int probe;\n")))
        return false;
    if (workspace_run_for_user(workspace, command, arena_format(arena, "compile for %s", compiler->architecture->name),
                               object))
        return true;
    explain(diagnostics, "%s", install_hint(arena, compiler->architecture));
    return false;
}

const CrossCompiler *cross_compiler_find(Arena *arena, const char *triple, bool needs_libc, const char *path,
                                         Diagnostics *diagnostics)
{
    const Architecture *architecture = architectures;
    while (!after_prefix(triple, architecture->triple_start))
        REQUIRE(++architecture < architectures + COUNT_OF(architectures));
    /* Make and conda set CC for this machine, whatever else is being built. */
    StringList candidates[] = {compiler_command(arena, NULL), {0}};
    PUSH(arena, candidates[1], architecture->compiler);
    for (int i = getenv("CC") ? 0 : 1; i < COUNT_OF(candidates); i++) {
        CrossCompiler *compiler = COPY_ARRAY(arena, CrossCompiler, &((CrossCompiler){architecture, candidates[i]}), 1);
        Bytes object;
        if (!try_compiler(arena, compiler, needs_libc, path, &object, diagnostics))
            return NULL;
        if (object_machine(object) != architecture->machine)
            continue;
        compiler->digest = digest_bytes(compiler->digest, object);
        FOR_EACH (word, compiler->command)
            compiler->digest = digest_string(compiler->digest, *word);
        return compiler;
    }
    refuse(diagnostics, (Location){path}, "'%s' does not compile for %s", architecture->compiler, architecture->name);
    explain(diagnostics, "%s", install_hint(arena, architecture));
    return NULL;
}
