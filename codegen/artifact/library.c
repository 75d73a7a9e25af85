/* Links a model's library. For a shared one, the linker never sees the weights, which would cost it seconds and
 * gigabytes: it gives a placeholder the last segment, and that segment is then pointed at the weights, written once at
 * the end of the file. The plan is compiled, and large weights are written, while LLVM is still at work on the kernels.
 */
#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codegen/artifact/artifact.h"
#include "codegen/artifact/embedded.h"
#include "codegen/artifact/object.h"
#include "lib/base/words.h"

#define LINKER_HINT "hint: embedded weights need GNU ld or LLD; with another linker, use --weights external"
/* In the plan's object, if its compiler is one for glibc and not, say, for musl. */
#define GLIBC_MARK "fxc_linked_with_glibc"

struct Linking {
    Package *package;
    Workspace *workspace;
    RuntimeObject *runtime;
    OutputList outputs;
    bool embeds;
    FILE *early_weights; /* where a task writes them; NULL if none does */
    uint64_t room;       /* what that task leaves before embedded weights, for the linker's output */
    int write_problem;   /* its errno value */
};

static bool write_literal(Workspace *workspace, const char *name, const char *text)
{
    return workspace_write(workspace, name, (Bytes){(const unsigned char *)text, strlen(text)});
}

/* The folder has to be flat, so the two headers become one. */
static bool write_plan_header(Package *package, Workspace *workspace)
{
    Text text = {package->arena};
    static const char *const names[] = {"include/fxc.h", "plan.h"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Bytes contents = embedded_source(names[i]);
        text_append_bytes(&text, contents.bytes, contents.length);
    }
    text_append(&text, "#ifdef __GLIBC__\n__attribute__((used)) static const char " GLIBC_MARK " = 1;\n#endif\n");
    return workspace_write(workspace, "plan.h", text_bytes(&text));
}

/* Generous, since too little costs a second writing of the weights, and too much only a hole in the file. */
static uint64_t estimate_linked_bytes(const Package *package, const Source *source)
{
    enum { LARGEST_PAGE = 65536 };
    uint64_t bytes = embedded_object.contents.length + source->text.length + 3 * LARGEST_PAGE;
    FOR_EACH (file, source->included)
        bytes += file->contents.length;
    for (int i = 0; i < package->artifact->variant_count; i++) {
        const Program *program = package->artifact->variants[i].program;
        FOR_EACH (code, program->codes)
            bytes += (uint64_t)(*code)->instructions * (uint64_t)program->target->backend->code->bytes_per_instruction;
    }
    return bytes / LARGEST_PAGE * LARGEST_PAGE;
}

static bool write_inputs(Linking *linking, Arena *scratch)
{
    Package *package = linking->package;
    Workspace *workspace = linking->workspace;
    Source source = {{scratch}, .ptx_apart = !package->artifact->cubins};
    WeightsPlace embedded = package->is_static ? WEIGHTS_APART : WEIGHTS_PLACEHOLDER;
    if (!source_write(package, "plan.h", linking->embeds ? embedded : WEIGHTS_EXTERNAL, &source))
        return false;
    linking->room = linking->embeds && !package->is_static ? estimate_linked_bytes(package, &source) : 0;
    FOR_EACH (file, source.included)
        if (!workspace_write(workspace, file->name, file->contents))
            return false;
    Text exports = {scratch};
    text_format(&exports, "{ global: fxc_entry; %s; local: *; };\n", words_join(scratch, entry_symbols(package), "; "));
    return workspace_write(workspace, "model.c", text_bytes(&source.text)) && write_plan_header(package, workspace) &&
           write_literal(workspace, "exports.map", text_string(&exports)) &&
           write_literal(workspace, "weights.ld",
                         "SECTIONS { " WEIGHTS_SECTION " 0x10000000 : { *(" WEIGHTS_SECTION
                         ") } } INSERT AFTER .bss;\n");
}

static bool write_ptx(const Linking *linking, StringList *arguments)
{
    const Package *package = linking->package;
    Text text = {package->arena};
    for (int i = 0; i < package->artifact->variant_count; i++) {
        const Variant *variant = &package->artifact->variants[i];
        if (!variant->program->target->backend->code->is_one_module || package->artifact->cubins)
            continue;
        const char *file = arena_format(package->arena, "variant_%d.ptx", i);
        if (!workspace_write(linking->workspace, file, variant->text))
            return false;
        text_format(&text, ".section .rodata\n.globl variant_%d_ptx\n.hidden variant_%d_ptx\n", i, i);
        text_format(&text, ".balign 64\nvariant_%d_ptx:\n.incbin \"%s\"\n.byte 0\n", i, file);
    }
    if (!text.length)
        return true;
    text_append(&text, ".section .note.GNU-stack, \"\", %progbits\n");
    PUSH(package->arena, *arguments, "ptx.s");
    return workspace_write(linking->workspace, "ptx.s", text_bytes(&text));
}

/* Or else the linker would speak of "relocations in generic ELF". */
static bool check_architecture(const Package *package, Bytes plan)
{
    const Architecture *wanted = architecture_of(package->artifact),
                       *found = architecture_with_machine(object_machine(plan));
    if (!found || found == wanted)
        return true;
    refuse(package->diagnostics, (Location){package->artifact->path},
           "the C compiler '%s' compiles for %s, but the library is for %s",
           compiler_command(package->arena, package->artifact->cross).items[0], found->name, wanted->name);
    explain(package->diagnostics, "hint: give --cpu %s, or name another compiler in CC", found->level);
    return false;
}

static bool write_objects(const Linking *linking, bool has_sanitizers, StringList *arguments)
{
    Package *package = linking->package;
    Arena *arena = package->arena;
    Workspace *workspace = linking->workspace;
    Bytes plan, runtime;
    if (!workspace_read_object(workspace, "model.o", &plan) || !check_architecture(package, plan) ||
        !runtime_object_end(linking->runtime, &runtime))
        return false;
    /* A static library gets its versions from the program's link, and sanitizers have to come before libpthread. */
    bool is_for_old_glibc =
        !package->is_static && !has_sanitizers && memmem(plan.bytes, plan.length, GLIBC_MARK, strlen(GLIBC_MARK));
    Map calls = old_glibc_calls(arena, architecture_of(package->artifact), is_for_old_glibc);
    arguments_add(arena, arguments, "-pipe plan.o runtime.o");
    return workspace_write(workspace, "plan.o", rename_calls(arena, plan, calls)) &&
           workspace_write(workspace, "runtime.o", rename_calls(arena, runtime, calls)) &&
           write_ptx(linking, arguments) && workspace_write_kernels(workspace, calls, arguments) &&
           (!is_for_old_glibc || write_stand_ins(package, workspace, arguments));
}

static bool link_archive(const Linking *linking, FILE *stream)
{
    StringList arguments = {0};
    Bytes object;
    arguments_add(linking->package->arena, &arguments, "-r -nostdlib -Wl,--build-id=none");
    if (!write_objects(linking, false, &arguments) || !workspace_compile(linking->workspace, arguments, &object))
        return false;
    archive_write(linking->package, object, linking->embeds, stream);
    return true;
}

static bool link_library(const Linking *linking, Bytes *linked)
{
    Package *package = linking->package;
    Arena *arena = package->arena;
    Workspace *workspace = linking->workspace;
    bool embeds = linking->embeds, has_sanitizers = *embedded_link_flags && !package->artifact->cross;
    StringList arguments = {0};
    arguments_add(arena, &arguments, "-shared -fPIC");
    if (!write_objects(linking, has_sanitizers, &arguments))
        return false;
    arguments_add(arena, &arguments, "-Wl,--version-script,exports.map,-z,noexecstack,--build-id=none");
    if (embeds)
        arguments_add(arena, &arguments, "-Wl,-T,weights.ld");
    /* Clang leaves the sanitizers' symbols for the program to define. */
    arguments_add(arena, &arguments, has_sanitizers ? embedded_link_flags : "-Wl,-z,defs");
    FOR_EACH (library, package->artifact->libraries)
        PUSH(arena, arguments, *library);
    arguments_add(arena, &arguments, "-Wl,--as-needed -lm -ldl -pthread");
    bool done = workspace_compile(workspace, arguments, linked);
    if (!done && embeds && package->diagnostics->status == STATUS_FAULT)
        explain(package->diagnostics, LINKER_HINT);
    if (done && !has_sanitizers)
        note_new_calls(package, *linked);
    return done;
}

/* NULL unless the table lies within the file. */
static void *table_at(unsigned char *image, size_t length, uint64_t offset, size_t count, size_t size)
{
    return offset <= length && offset % 8 == 0 && count * size <= length - offset ? image + offset : NULL;
}

static Elf64_Shdr *find_placeholder(unsigned char *image, size_t length, const Elf64_Ehdr *header)
{
    Elf64_Shdr *sections = table_at(image, length, header->e_shoff, header->e_shnum, sizeof *sections);
    for (int i = 0; sections && header->e_shstrndx < header->e_shnum && i < header->e_shnum; i++) {
        uint64_t name = sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
        if (name < length && !strncmp((const char *)image + name, WEIGHTS_SECTION, length - name))
            return &sections[i];
    }
    return NULL;
}

/* Returns where in the file the weights must go, which is `room` if that fits; 0 if the placeholder is not alone in the
 * last segment. */
static uint64_t patch_placeholder(unsigned char *image, size_t length, uint64_t room, uint64_t bytes)
{
    const Elf64_Ehdr *header = table_at(image, length, 0, 1, sizeof *header);
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64)
        return 0;
    Elf64_Shdr *section = find_placeholder(image, length, header);
    Elf64_Phdr *segments = table_at(image, length, header->e_phoff, header->e_phnum, sizeof *segments), *last = NULL;
    for (int i = 0; segments && i < header->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD)
            last = &segments[i];
    if (!section || !last || last->p_vaddr != section->sh_addr || last->p_memsz != section->sh_size || !last->p_align)
        return 0;
    uint64_t offset = ((length > room ? length : room) + last->p_align - 1) / last->p_align * last->p_align;
    section->sh_offset = last->p_offset = offset;
    section->sh_size = last->p_filesz = last->p_memsz = bytes;
    return offset;
}

static bool cannot_write(const Linking *linking, int problem)
{
    const OutputFile *file = linking->embeds ? linking->outputs.items[0] : LAST(linking->outputs);
    return report_unwritable(file->path, problem, linking->package->diagnostics);
}

static bool write_with_weights(const Linking *linking, Bytes linked, FILE *stream)
{
    Package *package = linking->package;
    unsigned char *image = COPY_ARRAY(package->arena, unsigned char, linked.bytes, linked.length);
    uint64_t offset = patch_placeholder(image, linked.length, linking->room, weights_file_bytes(&package->weights));
    if (!offset) {
        report(package->diagnostics, STATUS_FAULT, (Location){package->artifact->path},
               "the linker did not give the weights a segment of their own");
        explain(package->diagnostics, LINKER_HINT);
        return false;
    }
    bool misplaced = linking->room && offset != linking->room;
    if (linking->room && (fseeko(stream, 0, SEEK_SET) || (misplaced && ftruncate(fileno(stream), 0))))
        return cannot_write(linking, errno);
    if (linking->room)
        output_reserve(stream, linked.length);
    fwrite(image, 1, linked.length, stream);
    if (offset == linking->room)
        return true;
    for (uint64_t i = linked.length; i < offset; i++)
        fputc(0, stream);
    weights_write(&package->weights, stream);
    return true;
}

/* As a linker leaves it; ldd warns otherwise. */
static void make_executable(FILE *stream)
{
    struct stat status;
    if (!fstat(fileno(stream), &status))
        fchmod(fileno(stream), status.st_mode | (status.st_mode & 0444) >> 2);
}

static void write_weights_early(void *context, int worker)
{
    (void)worker;
    Linking *linking = context;
    FILE *stream = linking->early_weights;
    bool placed = !linking->room || !fseeko(stream, (off_t)linking->room, SEEK_SET);
    if (placed)
        weights_write(&linking->package->weights, stream);
    if (!placed || fflush(stream) || ferror(stream))
        linking->write_problem = errno;
}

static bool add_weights_task(Linking *linking, TaskList *tasks)
{
    enum { LEAST_WEIGHTS_PER_ROOM = 32 };
    Package *package = linking->package;
    const OutputFile *library = linking->outputs.items[0];
    uint64_t bytes = weights_file_bytes(&package->weights);
    if (!library->temporary_path || bytes / LEAST_WEIGHTS_PER_ROOM < linking->room)
        linking->room = 0;
    if (!bytes || (linking->embeds && !linking->room))
        return true;
    linking->early_weights = linking->embeds ? library->stream : outputs_open_weights(package, &linking->outputs);
    if (linking->early_weights)
        PUSH(package->arena, *tasks, (Task){write_weights_early, linking, INT64_MAX});
    return linking->early_weights;
}

Linking *linking_begin(Arena *arena, const Artifact *artifact, TaskList *tasks, Diagnostics *diagnostics)
{
    Linking *linking = NEW(arena, Linking);
    Package *package = linking->package = package_create(arena, artifact, false, diagnostics);
    FILE *stream = outputs_add(package, &linking->outputs, artifact->path);
    if (!stream)
        return NULL;
    if (linking->outputs.items[0]->temporary_path) { /* nothing goes beside a pipe or a device */
        if (!package->is_static)
            make_executable(stream);
        if (!outputs_add_header(package, &linking->outputs))
            return NULL;
    }
    linking->embeds = !artifact->external_weights && weights_file_bytes(&package->weights);
    if (linking->embeds && package->is_static && !archive_can_embed(package))
        return NULL;
    linking->workspace = workspace_create(package);
    Arena *scratch = arena_create();
    bool written = linking->workspace && write_inputs(linking, scratch);
    arena_destroy(scratch);
    if (!written || !add_weights_task(linking, tasks))
        return NULL;
    workspace_add_object(linking->workspace, "model.c", "model.o", tasks);
    linking->runtime = runtime_object_begin(package, tasks);
    return linking->runtime ? linking : NULL;
}

bool linking_end(Linking *linking)
{
    FILE *stream = linking->outputs.items[0]->stream;
    Bytes linked;
    if (linking->write_problem)
        return cannot_write(linking, linking->write_problem);
    if (linking->package->is_static)
        return link_archive(linking, stream) && outputs_commit(linking->package, linking->outputs);
    if (!link_library(linking, &linked))
        return false;
    if (!linking->embeds)
        fwrite(linked.bytes, 1, linked.length, stream);
    return (!linking->embeds || write_with_weights(linking, linked, stream)) &&
           outputs_commit(linking->package, linking->outputs);
}

bool write_library(Arena *arena, const Artifact *artifact, Diagnostics *diagnostics)
{
    TaskList tasks = {0};
    Linking *linking = linking_begin(arena, artifact, &tasks, diagnostics);
    tasks_run(tasks, artifact->threads, NULL);
    return linking && linking_end(linking);
}
