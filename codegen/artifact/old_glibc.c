/* Makes a library that is linked against a new glibc ask only for what glibc 2.28 has.
 *
 * A linker binds each call to the newest version of its function, and notes which library has that. For libm it is
 * enough to name the old version in the calling object. The loader of glibc 2.28 also insists on the library, and the
 * functions of libpthread and libdl have since moved, so the linker gets a stand-in for each of those two. */
#include <stdlib.h>
#include <string.h>

#include "codegen/artifact/artifact.h"
#include "codegen/artifact/object.h"
#include "lib/base/map.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"

typedef enum { LIBDL, LIBPTHREAD, LIBM } OldLibrary;

typedef struct {
    OldLibrary library;
    int minor, patch;
    const char *names;
} OldFunctions;

static const OldFunctions old_functions[] = {
#define OLD(library, minor, patch, names) {library, minor, patch, names},
#include "codegen/artifact/old_glibc.def"
#undef OLD
};

static const char *version_of(Arena *arena, const OldFunctions *row, const Architecture *architecture)
{
    if (row->minor < architecture->first_glibc)
        return arena_format(arena, "GLIBC_2.%d", architecture->first_glibc);
    return row->patch ? arena_format(arena, "GLIBC_2.%d.%d", row->minor, row->patch)
                      : arena_format(arena, "GLIBC_2.%d", row->minor);
}

/* ---- Calls ---- */

static const char *rename_call(void *calls, const char *name, bool is_defined)
{
    return is_defined ? NULL : map_find_string(calls, name);
}

Map old_glibc_calls(Arena *arena, const Architecture *architecture, bool with_versions)
{
    static const char *const stat_functions[] = {"stat", "fstat", "lstat", "fstatat"};
    Map calls = {0};
    for (int i = 0; i < COUNT_OF(stat_functions); i++) {
        char *ours = arena_format(arena, "fxc_system_%s", stat_functions[i]);
        *map_slot_string(arena, &calls, stat_functions[i]) = ours;
        *map_slot_string(arena, &calls, arena_format(arena, "%s64", stat_functions[i])) = ours;
    }
    for (const OldFunctions *row = old_functions; with_versions && row < old_functions + COUNT_OF(old_functions);
         row++) {
        StringList names = row->library == LIBM ? words_split(arena, row->names, ' ') : (StringList){0};
        FOR_EACH (name, names)
            *map_slot_string(arena, &calls, *name) =
                arena_format(arena, "%s@%s", *name, version_of(arena, row, architecture));
    }
    return calls;
}

Bytes rename_calls(Arena *arena, Bytes object, Map calls)
{
    return object_rename(arena, object, rename_call, &calls);
}

static const char *rename_c23_call(void *arena, const char *name, bool is_defined)
{
    const char *plain = is_defined ? NULL : after_prefix(name, "__isoc23_");
    return plain && strstr(plain, "scanf") ? arena_format(arena, "__isoc99_%s", plain) : plain;
}

Bytes without_c23_calls(Arena *arena, Bytes object)
{
    return object_rename(arena, object, rename_c23_call, arena);
}

static const char *note_new_call(void *context, const char *name, bool is_defined)
{
    enum { OLD_MINOR = 28 };
    const Package *package = context;
    const char *version = is_defined ? NULL : strstr(name, "@GLIBC_2.");
    long minor = version ? strtol(strchr(version, '.') + 1, NULL, 10) : 0;
    if (minor > OLD_MINOR)
        print_plainly(stderr, "%s: note: the call of %.*s needs glibc 2.%ld, where the rest needs only 2.%d\n",
                      package->artifact->path, (int)strcspn(name, "@"), name, minor, OLD_MINOR);
    return NULL;
}

/* GNU ld writes the versions into the symbols' names. */
void note_new_calls(Package *package, Bytes library)
{
    object_rename(package->arena, library, note_new_call, package);
}

/* ---- Stand-ins ---- */

static uint32_t elf_hash(const char *name)
{
    uint32_t hash = 0;
    for (; *name; name++) {
        hash = (hash << 4) + (unsigned char)*name;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    return hash;
}

typedef struct {
    Text strings, symbols, symbol_versions, definitions;
    StringList versions;
} StandIn;

/* Gives the version's number. The first is the library's own name. */
static Elf64_Half define_version(StandIn *library, const char *name)
{
    enum { BYTES = sizeof(Elf64_Verdef) + sizeof(Elf64_Verdaux) };
    int count = library->versions.count;
    for (int i = 0; i < count; i++)
        if (!strcmp(library->versions.items[i], name))
            return (Elf64_Half)(i + 1);
    if (count)
        memcpy(library->definitions.bytes + library->definitions.length - BYTES + offsetof(Elf64_Verdef, vd_next),
               &(Elf64_Word){BYTES}, sizeof(Elf64_Word));
    PUSH(library->strings.arena, library->versions, name);
    Elf64_Verdef definition = {VER_DEF_CURRENT, count ? 0 : VER_FLG_BASE, (Elf64_Half)(count + 1), 1,
                               elf_hash(name),  sizeof definition};
    Elf64_Verdaux text = {strings_add(&library->strings, name)};
    text_append_bytes(&library->definitions, &definition, sizeof definition);
    text_append_bytes(&library->definitions, &text, sizeof text);
    return definition.vd_ndx;
}

static void add_symbol(StandIn *library, Elf64_Sym symbol, Elf64_Half version)
{
    text_append_bytes(&library->symbols, &symbol, sizeof symbol);
    text_append_bytes(&library->symbol_versions, &version, sizeof version);
}

/* Only a linker reads it, and so it has neither code nor segments. */
static Bytes stand_in(Arena *arena, OldLibrary which, const char *soname, const Architecture *architecture)
{
    enum { TEXT = 1, STRINGS, SYMBOLS };
    StandIn library = {{arena}, {arena}, {arena}, {arena}};
    define_version(&library, soname);
    add_symbol(&library, (Elf64_Sym){0}, VER_NDX_LOCAL);
    for (const OldFunctions *row = old_functions; row < old_functions + COUNT_OF(old_functions); row++) {
        if (row->library != which)
            continue;
        Elf64_Half version = define_version(&library, version_of(arena, row, architecture));
        StringList names = words_split(arena, row->names, ' ');
        FOR_EACH (name, names)
            add_symbol(&library,
                       (Elf64_Sym){strings_add(&library.strings, *name), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                                   STV_DEFAULT, TEXT},
                       version);
    }
    Elf64_Dyn dynamic[] = {{DT_SONAME, {strings_add(&library.strings, soname)}}, {DT_NULL}};
    Section sections[] = {
        {".text", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR}, string_bytes("none")},
        {".dynstr", {.sh_type = SHT_STRTAB}, text_bytes(&library.strings)},
        {".dynsym",
         {.sh_type = SHT_DYNSYM, .sh_link = STRINGS, .sh_info = 1, .sh_entsize = sizeof(Elf64_Sym)},
         text_bytes(&library.symbols)},
        {".gnu.version",
         {.sh_type = SHT_GNU_versym, .sh_link = SYMBOLS, .sh_entsize = sizeof(Elf64_Half)},
         text_bytes(&library.symbol_versions)},
        {".gnu.version_d",
         {.sh_type = SHT_GNU_verdef, .sh_link = STRINGS, .sh_info = (Elf64_Word)library.versions.count},
         text_bytes(&library.definitions)},
        {".dynamic",
         {.sh_type = SHT_DYNAMIC, .sh_link = STRINGS, .sh_entsize = sizeof *dynamic},
         {(const unsigned char *)dynamic, sizeof dynamic}},
    };
    return object_write(arena, ET_DYN, architecture->machine, sections, COUNT_OF(sections));
}

bool write_stand_ins(Package *package, Workspace *workspace, StringList *arguments)
{
    static const char *const sonames[] = {[LIBDL] = "libdl.so.2", [LIBPTHREAD] = "libpthread.so.0"};
    Arena *arena = package->arena;
    for (int i = 0; i < COUNT_OF(sonames); i++) {
        /* Under its own name, the compiler itself would load it wherever LD_LIBRARY_PATH has an empty entry. */
        const char *file = arena_format(arena, "old_%d.so", i);
        if (!workspace_write(workspace, file,
                             stand_in(arena, (OldLibrary)i, sonames[i], architecture_of(package->artifact))))
            return false;
        PUSH(arena, *arguments, file);
    }
    return true;
}
