/* The directory is read here; libdeflate inflates, and its checksum is far quicker than zlib's. Weights are mapped, so
 * a library must tell where an entry lies: libzip does not, and the minizip of Debian 12 misreads entries past 4 GiB.
 */
#include "lib/codecs/zip.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/map.h"
#include "lib/base/tasks.h"

enum {
    MAXIMUM_ENTRIES = 1000000,
    MAXIMUM_INFLATION = 1032, /* deflate cannot do better */
    MAXIMUM_DOCUMENT_BYTES = 1 << 30,
    /* A parsed document takes many times its size, so one that is not small may not be packed as tightly as zeros. */
    SMALL_DOCUMENT_BYTES = 1 << 20,
    MAXIMUM_DOCUMENT_INFLATION = 256,
};

#define DAMAGED_DIRECTORY "the archive is cut short or damaged: its directory cannot be read"
#define WRONG_CHECKSUM "is damaged: its checksum is wrong"
#define HOW_TO_STORE "unpack it, and zip it again without compression (zip -0 -r)"

/* The places of fields in the format's records, each followed by the record's length without its names and extras. */
enum { END_DIRECTORY_BYTES = 12, END_DIRECTORY_START = 16, END_BYTES = 22 };
enum { LOCATOR_END64_START = 8, LOCATOR_BYTES = 20 };
enum { END64_DIRECTORY_BYTES = 40, END64_DIRECTORY_START = 48, END64_BYTES = 56 };
enum { LOCAL_NAME_BYTES = 26, LOCAL_EXTRA_BYTES = 28, LOCAL_BYTES = 30 };
enum {
    CENTRAL_FLAGS = 8,
    CENTRAL_METHOD = 10,
    CENTRAL_CHECKSUM = 16,
    CENTRAL_PACKED_BYTES = 20,
    CENTRAL_UNPACKED_BYTES = 24,
    CENTRAL_NAME_BYTES = 28,
    CENTRAL_EXTRA_BYTES = 30,
    CENTRAL_COMMENT_BYTES = 32,
    CENTRAL_LOCAL_START = 42,
    CENTRAL_BYTES = 46,
};
enum { EXTRA_KIND = 0, EXTRA_DATA_BYTES = 2, EXTRA_BYTES = 4 };

enum { FLAG_ENCRYPTED = 1, METHOD_STORED = 0, METHOD_DEFLATED = 8, EXTRA_ZIP64 = 1 };

typedef struct {
    Bytes name; /* as it is written */
    uint64_t flags, method, checksum, packed_bytes, unpacked_bytes, start;
    Bytes contents; /* once it is read */
} Entry;

/* A payload whose checksum is left for zip_verify. */
typedef struct {
    const char *name;
    const Entry *entry;
    bool is_sound;
} Payload;

struct Zip {
    Arena *arena;
    Zip *outer; /* NULL unless it is an entry of another, which then lists its payloads */
    LIST(Payload) payloads;
    Bytes file;
    uint64_t spare_bytes; /* how much more the entries may claim to inflate to */
    StringList names;
    Map entries;
};

/* Has NULL for its bytes when it does not lie within the whole. */
static Bytes part(Bytes whole, uint64_t start, uint64_t length)
{
    bool inside = whole.bytes && start <= whole.length && length <= whole.length - start;
    return inside ? (Bytes){whole.bytes + start, length} : (Bytes){0};
}

/* NULL unless a whole record with that signature starts there. */
static const unsigned char *record_at(Bytes file, uint64_t start, const char *signature, size_t length)
{
    const unsigned char *record = part(file, start, length).bytes;
    return record && !memcmp(record, signature, strlen(signature)) ? record : NULL;
}

static uint64_t field(const unsigned char *record, size_t place, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, record + place, width);
    return value;
}

/* ---- The directory ---- */

/* Has NULL for its bytes when there is none. */
static Bytes find_directory(Bytes file)
{
    uint64_t place = file.length - END_BYTES;
    const unsigned char *end;
    for (int comment_bytes = 0; !(end = record_at(file, place, "PK\5\6", END_BYTES)); place--)
        if (comment_bytes++ == UINT16_MAX)
            return (Bytes){0};
    uint64_t start = field(end, END_DIRECTORY_START, 4), length = field(end, END_DIRECTORY_BYTES, 4);
    const unsigned char *locator = record_at(file, place - LOCATOR_BYTES, "PK\6\7", LOCATOR_BYTES);
    if (locator) {
        place = field(locator, LOCATOR_END64_START, 8);
        if (!(end = record_at(file, place, "PK\6\6", END64_BYTES)))
            return (Bytes){0};
        start = field(end, END64_DIRECTORY_START, 8);
        length = field(end, END64_DIRECTORY_BYTES, 8);
    }
    /* In a file that is cut short, the last end record may be that of an archive stored inside it. */
    return start + length == place ? part(file, start, length) : (Bytes){0};
}

/* A number that does not fit its field has all bits set there, and stands in the zip64 extra. */
static bool read_wide_numbers(Entry *entry, Bytes extras)
{
    Bytes wide = {0};
    for (uint64_t place = 0; !wide.bytes && place + EXTRA_BYTES <= extras.length;) {
        uint64_t length = field(extras.bytes, place + EXTRA_DATA_BYTES, 2);
        if (field(extras.bytes, place + EXTRA_KIND, 2) == EXTRA_ZIP64)
            wide = part(extras, place + EXTRA_BYTES, length);
        place += EXTRA_BYTES + length;
    }
    uint64_t *numbers[] = {&entry->unpacked_bytes, &entry->packed_bytes, &entry->start}, place = 0;
    for (int k = 0; k < COUNT_OF(numbers); k++) {
        if (*numbers[k] != UINT32_MAX)
            continue;
        Bytes number = part(wide, place, 8);
        if (!number.bytes)
            return false;
        *numbers[k] = field(number.bytes, 0, 8);
        place += 8;
    }
    return true;
}

/* Reads the record at `place`, and moves past it. */
static bool read_record(Bytes directory, uint64_t *place, Entry *entry)
{
    const unsigned char *record = record_at(directory, *place, "PK\1\2", CENTRAL_BYTES);
    if (!record)
        return false;
    *entry = (Entry){
        .name = part(directory, *place + CENTRAL_BYTES, field(record, CENTRAL_NAME_BYTES, 2)),
        .flags = field(record, CENTRAL_FLAGS, 2),
        .method = field(record, CENTRAL_METHOD, 2),
        .checksum = field(record, CENTRAL_CHECKSUM, 4),
        .packed_bytes = field(record, CENTRAL_PACKED_BYTES, 4),
        .unpacked_bytes = field(record, CENTRAL_UNPACKED_BYTES, 4),
        .start = field(record, CENTRAL_LOCAL_START, 4),
    };
    *place += CENTRAL_BYTES + entry->name.length;
    Bytes extras = part(directory, *place, field(record, CENTRAL_EXTRA_BYTES, 2));
    *place += extras.length + field(record, CENTRAL_COMMENT_BYTES, 2);
    return entry->name.bytes && !memchr(entry->name.bytes, 0, entry->name.length) && extras.bytes &&
           read_wide_numbers(entry, extras);
}

/* This and the next return what is wrong, or NULL. */
static const char *list_entry(Zip *zip, Entry *entry)
{
    char *name = arena_substring(zip->arena, (const char *)entry->name.bytes, entry->name.length);
    for (char *separator = name; (separator = strchr(separator, '\\'));) /* from some Windows tools */
        *separator = '/';
    if (!*path_base_name(name) || after_prefix(name, "__MACOSX/"))
        return NULL;
    void **slot = map_slot_string(zip->arena, &zip->entries, name);
    if (*slot)
        return arena_format(zip->arena, "the archive holds '%s' twice", name);
    *slot = entry;
    PUSH(zip->arena, zip->names, name);
    if (entry->method == METHOD_DEFLATED &&
        __builtin_sub_overflow(zip->spare_bytes, entry->unpacked_bytes, &zip->spare_bytes))
        return arena_format(zip->arena, "with its entry '%s', the archive inflates to more than %s", name,
                            "this machine's memory or its own size allows; if it is sound, " HOW_TO_STORE);
    return NULL;
}

static const char *read_directory(Zip *zip)
{
    Bytes directory = find_directory(zip->file);
    const char *problem = directory.bytes ? NULL : DAMAGED_DIRECTORY;
    uint64_t unclaimed_bytes = zip->file.length;
    for (uint64_t place = 0, count = 0; !problem && place < directory.length; count++) {
        if (count == MAXIMUM_ENTRIES)
            return arena_format(zip->arena, "the archive has more than %d entries", MAXIMUM_ENTRIES);
        Entry *entry = NEW(zip->arena, Entry);
        if (!read_record(directory, &place, entry))
            return DAMAGED_DIRECTORY;
        /* Entries that overlap would each be read in full. */
        if (__builtin_sub_overflow(unclaimed_bytes, entry->packed_bytes, &unclaimed_bytes))
            return "the archive is damaged: its entries claim more bytes than it has";
        problem = list_entry(zip, entry);
    }
    return problem;
}

static Zip *open_archive(Arena *arena, Bytes file, uint64_t spare_bytes, const char **problem)
{
    Zip *zip = NEW(arena, Zip);
    *zip = (Zip){arena, .file = file, .spare_bytes = spare_bytes};
    *problem = read_directory(zip);
    return *problem ? NULL : zip;
}

Zip *zip_open(Arena *arena, Bytes file, const char **problem)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    bool is_small = file.length < memory / MAXIMUM_INFLATION;
    return open_archive(arena, file, is_small ? file.length * MAXIMUM_INFLATION : memory, problem);
}

Zip *zip_open_inner(Zip *outer, Bytes entry, const char **problem)
{
    Zip *zip = open_archive(outer->arena, entry, outer->spare_bytes, problem);
    if (zip) {
        zip->outer = outer;
        outer->spare_bytes = zip->spare_bytes;
    }
    return zip;
}

StringList zip_names(const Zip *zip)
{
    return zip->names;
}

bool zip_has(const Zip *zip, const char *name)
{
    return map_find_string(&zip->entries, name);
}

const char *zip_folder_of(const Zip *zip, const char *name)
{
    const char *best = NULL;
    FOR_EACH (entry, zip->names)
        if (!strcmp(path_base_name(*entry), name) && (!best || strlen(*entry) < strlen(best)))
            best = *entry;
    return best ? path_beside(zip->arena, best, "") : NULL;
}

/* ---- Entries. What is wrong is worded to follow the entry's name. ---- */

static bool inflate_exactly(Bytes packed, unsigned char *output, size_t length)
{
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    if (!inflater)
        internal_fault("out of memory");
    enum libdeflate_result result =
        libdeflate_deflate_decompress(inflater, packed.bytes, packed.length, output, length, NULL);
    libdeflate_free_decompressor(inflater);
    return result == LIBDEFLATE_SUCCESS;
}

static const char *inflate_entry(Zip *zip, uint64_t length, Bytes *contents)
{
    /* Not from the arena, for which a lack of memory is a fault. */
    unsigned char *bytes = malloc(length ? length : 1);
    if (!bytes)
        return arena_format(zip->arena, "inflates to %" PRIu64 " bytes, for which there is no memory; %s", length,
                            "if the archive is sound, " HOW_TO_STORE);
    arena_defer(zip->arena, free, bytes);
    if (!inflate_exactly(*contents, bytes, length))
        return "is damaged: it cannot be inflated";
    *contents = (Bytes){bytes, length};
    return NULL;
}

/* Finds the entry's bytes as they lie in the file. Its own header has other extras than its record in the directory. */
static const char *locate_entry(Bytes file, const Entry *entry, Bytes *packed)
{
    if (entry->flags & FLAG_ENCRYPTED)
        return "is encrypted";
    if (entry->method != METHOD_STORED && entry->method != METHOD_DEFLATED)
        return "is compressed with a method other than deflate; " HOW_TO_STORE;
    const unsigned char *header = record_at(file, entry->start, "PK\3\4", LOCAL_BYTES + entry->name.length);
    if (!header || field(header, LOCAL_NAME_BYTES, 2) != entry->name.length ||
        memcmp(header + LOCAL_BYTES, entry->name.bytes, entry->name.length) != 0 ||
        (entry->method == METHOD_STORED && entry->packed_bytes != entry->unpacked_bytes))
        return "has a damaged header";
    uint64_t start = entry->start + LOCAL_BYTES + entry->name.length + field(header, LOCAL_EXTRA_BYTES, 2);
    *packed = part(file, start, entry->packed_bytes);
    return packed->bytes ? NULL : "runs past the end of the file";
}

static const char *check_document_size(Arena *arena, const Entry *entry)
{
    if (entry->unpacked_bytes > MAXIMUM_DOCUMENT_BYTES)
        return "is larger than 1 GiB";
    if (entry->unpacked_bytes > SMALL_DOCUMENT_BYTES &&
        entry->unpacked_bytes / MAXIMUM_DOCUMENT_INFLATION > entry->packed_bytes)
        return arena_format(arena, "inflates to more than %d times its size; if the archive is sound, " HOW_TO_STORE,
                            MAXIMUM_DOCUMENT_INFLATION);
    return NULL;
}

static bool has_checksum(const Entry *entry, Bytes contents)
{
    /* PyTorch can be told to write no checksums, and then leaves zero. */
    return !entry->checksum || libdeflate_crc32(0, contents.bytes, contents.length) == entry->checksum;
}

static const char *load_entry(Zip *zip, const char *name, Entry *entry, ZipUse use)
{
    const char *problem = use == ZIP_DOCUMENT ? check_document_size(zip->arena, entry) : NULL;
    if (problem || entry->contents.bytes)
        return problem;
    Bytes contents;
    problem = locate_entry(zip->file, entry, &contents);
    if (!problem && entry->method == METHOD_DEFLATED)
        problem = inflate_entry(zip, entry->unpacked_bytes, &contents);
    if (problem)
        return problem;
    if (use == ZIP_PAYLOAD) {
        Zip *top = zip->outer ? zip->outer : zip;
        PUSH(zip->arena, top->payloads, (Payload){arena_string(zip->arena, name), entry});
    } else if (!has_checksum(entry, contents)) {
        return WRONG_CHECKSUM;
    }
    entry->contents = contents;
    return NULL;
}

const char *zip_read(Zip *zip, const char *name, ZipUse use, Bytes *contents)
{
    Entry *entry = map_find_string(&zip->entries, name);
    const char *problem = entry ? load_entry(zip, name, entry, use) : "is missing";
    if (problem)
        return arena_format(zip->arena, "the archive's entry '%s' %s", name, problem);
    *contents = entry->contents;
    return NULL;
}

static void verify_payload(void *context, int worker)
{
    (void)worker;
    Payload *payload = context;
    payload->is_sound = has_checksum(payload->entry, payload->entry->contents);
}

const char *zip_verify(Zip *zip, int threads)
{
    TaskList tasks = {0};
    FOR_EACH (payload, zip->payloads)
        PUSH(zip->arena, tasks, (Task){verify_payload, payload, (int64_t)payload->entry->contents.length});
    tasks_run(tasks, threads, NULL);
    FOR_EACH (payload, zip->payloads)
        if (!payload->is_sound)
            return arena_format(zip->arena, "the archive's entry '%s' " WRONG_CHECKSUM, payload->name);
    return NULL;
}
