/* Writes a static library: one object with the plan, the runtime and the kernels, and one with any embedded weights.
 * As for a shared library, no tool ever reads the weights. */
#include <ar.h>
#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#include "codegen/artifact/artifact.h"
#include "codegen/artifact/object.h"
#include "lib/base/words.h"

#define SHF_X86_64_LARGE_SECTION 0x10000000

typedef struct {
    const Package *package;
    StringList entries;
} Exports;

/* Every model has a runtime of its own, and the names of kernels repeat. No name in C has a dot. */
static const char *private_name(const Package *package, const char *name)
{
    return arena_format(package->arena, "%s.fxc.%s", name, package->identifier);
}

static const char *rename_private(void *context, const char *name, bool is_defined)
{
    const Exports *exports = context;
    bool is_ours = is_defined || !strcmp(name, WEIGHTS_SYMBOL);
    return is_ours && !words_contain(exports->entries, name) ? private_name(exports->package, name) : NULL;
}

/* All of the object but the weights themselves. On x86-64 a large section goes after all that code has to reach. */
static Bytes weights_object(const Package *package, uint64_t bytes)
{
    enum { STRINGS = 2, WEIGHTS = 4 };
    Arena *arena = package->arena;
    int machine = architecture_of(package->artifact)->machine;
    uint64_t flags = SHF_ALLOC | (machine == EM_X86_64 ? SHF_X86_64_LARGE_SECTION : 0);
    Text strings = {arena};
    Elf64_Sym symbols[] = {
        {0},
        {strings_add(&strings, private_name(package, WEIGHTS_SYMBOL)), ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
         STV_HIDDEN, WEIGHTS, 0, bytes},
    };
    Section sections[] = {
        {".note.GNU-stack", {.sh_type = SHT_PROGBITS}},
        {".strtab", {.sh_type = SHT_STRTAB}, text_bytes(&strings)},
        {".symtab",
         {.sh_type = SHT_SYMTAB, .sh_link = STRINGS, .sh_info = 1, .sh_entsize = sizeof *symbols},
         {(const unsigned char *)symbols, sizeof symbols}},
        {".lrodata", {.sh_type = SHT_PROGBITS, .sh_flags = flags, .sh_addralign = 4096}, {NULL, bytes}},
    };
    return object_write(arena, ET_REL, machine, sections, COUNT_OF(sections));
}

static size_t member_bytes(size_t length)
{
    return sizeof(struct ar_hdr) + length + length % 2;
}

/* Without a date or an owner, so that equal builds give equal files. */
static void begin_member(FILE *stream, const char *name, Bytes start, uint64_t rest)
{
    fprintf(stream, "%-16s%-12d%-6d%-6d%-8d%-10" PRIu64 ARFMAG, name, 0, 0, 0, 644, start.length + rest);
    fwrite(start.bytes, 1, start.length, stream);
}

static void end_member(FILE *stream, uint64_t length)
{
    if (length % 2)
        fputc('\n', stream);
}

static void write_member(FILE *stream, const char *name, Bytes contents)
{
    begin_member(stream, name, contents, 0);
    end_member(stream, contents.length);
}

static void append_big_endian(Text *text, size_t number)
{
    text_append_bytes(text, &(uint32_t){htonl((uint32_t)number)}, sizeof(uint32_t));
}

/* What ranlib writes: for each symbol where its member starts, and then the names. */
static Bytes archive_index(const Package *package, StringList entries, size_t code_bytes, bool has_weights)
{
    Text index = {package->arena}, names = {package->arena};
    FOR_EACH (entry, entries)
        text_format(&names, "%s%c", *entry, 0);
    if (has_weights)
        text_format(&names, "%s%c", private_name(package, WEIGHTS_SYMBOL), 0);
    size_t count = (size_t)entries.count + has_weights;
    size_t code = SARMAG + member_bytes((1 + count) * sizeof(uint32_t) + names.length);
    append_big_endian(&index, count);
    for (int i = 0; i < entries.count; i++)
        append_big_endian(&index, code);
    if (has_weights)
        append_big_endian(&index, code + member_bytes(code_bytes));
    text_append_bytes(&index, names.bytes, names.length);
    return text_bytes(&index);
}

bool archive_can_embed(const Package *package)
{
    const Architecture *architecture = architecture_of(package->artifact);
    uint64_t bytes = weights_file_bytes(&package->weights);
    if (bytes <= architecture->most_archived_bytes)
        return true;
    refuse(package->diagnostics, (Location){package->artifact->path},
           "the weights take %" PRIu64 " bytes, and a static library for %s holds at most %" PRIu64, bytes,
           architecture->name, architecture->most_archived_bytes);
    explain(package->diagnostics, "hint: use --weights external, or build a shared library");
    return false;
}

void archive_write(const Package *package, Bytes object, bool embeds, FILE *stream)
{
    Exports exports = {package, entry_symbols(package)};
    Bytes code = object_rename(package->arena, object, rename_private, &exports);
    fputs(ARMAG, stream);
    write_member(stream, "/", archive_index(package, exports.entries, code.length, embeds));
    write_member(stream, "model.o/", code);
    if (!embeds)
        return;
    uint64_t bytes = weights_file_bytes(&package->weights);
    Bytes start = weights_object(package, bytes);
    begin_member(stream, "weights.o/", start, bytes);
    weights_write(&package->weights, stream);
    end_member(stream, start.length + bytes);
}
