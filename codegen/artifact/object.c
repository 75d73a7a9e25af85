#include "codegen/artifact/object.h"

#include <string.h>

static bool read_at(Bytes file, uint64_t offset, void *item, size_t size)
{
    return file_has_range(file, offset, size) && memcpy(item, file.bytes + offset, size);
}

int object_machine(Bytes object)
{
    Elf64_Ehdr header;
    bool is_elf = read_at(object, 0, &header, sizeof header) && !memcmp(header.e_ident, ELFMAG, SELFMAG);
    return is_elf && header.e_ident[EI_CLASS] == ELFCLASS64 ? header.e_machine : EM_NONE;
}

uint32_t strings_add(Text *strings, const char *string)
{
    if (!strings->length)
        text_append_bytes(strings, "", 1);
    uint32_t offset = (uint32_t)strings->length;
    text_append_bytes(strings, string, strlen(string) + 1);
    return offset;
}

/* ---- Renaming ---- */

typedef struct {
    Bytes file;
    uint64_t offset, count;
} SectionTable;

static SectionTable section_table(Bytes object)
{
    Elf64_Ehdr header;
    Elf64_Shdr first; /* holds a count that is too large for the header */
    if (!object_machine(object) || !read_at(object, 0, &header, sizeof header) ||
        !read_at(object, header.e_shoff, &first, sizeof first))
        return (SectionTable){0};
    uint64_t count = header.e_shnum ? header.e_shnum : first.sh_size;
    return (SectionTable){object, header.e_shoff, count <= (object.length - header.e_shoff) / sizeof first ? count : 0};
}

/* Of type SHT_NULL unless it lies within the file. */
static Elf64_Shdr section_at(SectionTable table, uint64_t index)
{
    Elf64_Shdr section;
    bool found =
        index < table.count && read_at(table.file, table.offset + index * sizeof section, &section, sizeof section);
    return found && file_has_range(table.file, section.sh_offset, section.sh_size) ? section : (Elf64_Shdr){0};
}

/* Relocations name symbols by number, so a longer string table at the end of the file is all that it takes. */
Bytes object_rename(Arena *arena, Bytes object, Renamer *renamer, void *context)
{
    SectionTable table = section_table(object);
    Elf64_Shdr symbols = {0};
    for (uint64_t i = 0; i < table.count && symbols.sh_type != SHT_SYMTAB; i++)
        symbols = section_at(table, i);
    Elf64_Shdr strings = section_at(table, symbols.sh_link);
    if (symbols.sh_type != SHT_SYMTAB || strings.sh_type != SHT_STRTAB || !strings.sh_size ||
        object.bytes[strings.sh_offset + strings.sh_size - 1])
        return object;
    const char *names = (const char *)object.bytes + strings.sh_offset;
    Text copy = {arena};
    for (uint64_t i = 0; i < symbols.sh_size / sizeof(Elf64_Sym); i++) {
        Elf64_Sym symbol;
        uint64_t at = symbols.sh_offset + i * sizeof symbol;
        memcpy(&symbol, object.bytes + at, sizeof symbol);
        /* Of the groups that have one name, as C++ makes them, the linker keeps only the first. */
        bool is_seen =
            ELF64_ST_BIND(symbol.st_info) != STB_LOCAL || section_at(table, symbol.st_shndx).sh_type == SHT_GROUP;
        if (!is_seen || !symbol.st_name || symbol.st_name >= strings.sh_size)
            continue;
        const char *name = renamer(context, names + symbol.st_name, symbol.st_shndx != SHN_UNDEF);
        if (!name)
            continue;
        if (!copy.length) {
            text_append_bytes(&copy, object.bytes, object.length);
            text_append_bytes(&copy, names, strings.sh_size);
        }
        symbol.st_name = strings_add(&copy, name) - (uint32_t)object.length;
        memcpy(copy.bytes + at, &symbol, sizeof symbol);
    }
    if (!copy.length)
        return object;
    strings.sh_offset = object.length;
    strings.sh_size = copy.length - object.length;
    memcpy(copy.bytes + table.offset + symbols.sh_link * sizeof strings, &strings, sizeof strings);
    return text_bytes(&copy);
}

/* ---- Writing ---- */

static void place(Text *file, Elf64_Shdr *header, Bytes contents)
{
    while (file->length % 8)
        text_append_bytes(file, "", 1);
    header->sh_offset = file->length;
    header->sh_size = contents.length;
    if (contents.bytes)
        text_append_bytes(file, contents.bytes, contents.length);
}

Bytes object_write(Arena *arena, int type, int machine, const Section *sections, int count)
{
    Elf64_Ehdr header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         .e_type = (uint16_t)type,
                         .e_machine = (uint16_t)machine,
                         .e_version = EV_CURRENT,
                         .e_shoff = sizeof header,
                         .e_ehsize = sizeof header,
                         .e_shentsize = sizeof(Elf64_Shdr),
                         .e_shnum = (uint16_t)(count + 2),
                         .e_shstrndx = (uint16_t)(count + 1)};
    Elf64_Shdr *headers = NEW_ARRAY(arena, Elf64_Shdr, header.e_shnum);
    Text file = {arena}, names = {arena};
    for (int i = 0; i < count; i++) {
        headers[i + 1] = sections[i].header;
        headers[i + 1].sh_name = strings_add(&names, sections[i].name);
    }
    headers[count + 1] = (Elf64_Shdr){strings_add(&names, ".shstrtab"), SHT_STRTAB};
    text_append_bytes(&file, &header, sizeof header);
    text_append_bytes(&file, headers, header.e_shnum * sizeof *headers);
    place(&file, &headers[count + 1], text_bytes(&names));
    for (int i = 0; i < count; i++)
        place(&file, &headers[i + 1], sections[i].contents);
    memcpy(file.bytes + sizeof header, headers, header.e_shnum * sizeof *headers);
    return text_bytes(&file);
}
