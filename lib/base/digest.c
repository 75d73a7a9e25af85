#include "lib/base/digest.h"

#include <link.h>
#include <llvm-c/blake3.h>
#include <pthread.h>
#include <string.h>

Digest digest_bytes(Digest before, Bytes bytes)
{
    llvm_blake3_hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    llvm_blake3_hasher_update(&hasher, before.bytes, sizeof before.bytes);
    llvm_blake3_hasher_update(&hasher, bytes.bytes, bytes.length);
    Digest digest;
    llvm_blake3_hasher_finalize(&hasher, digest.bytes, sizeof digest.bytes);
    return digest;
}

Digest digest_string(Digest before, const char *string)
{
    return digest_bytes(before, string_bytes(string));
}

static Bytes segment_bytes(const struct dl_phdr_info *object, int index)
{
    const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
    return (Bytes){(const unsigned char *)(object->dlpi_addr + segment->p_vaddr), segment->p_filesz};
}

static Bytes find_build_id(const struct dl_phdr_info *object)
{
    for (int k = 0; k < object->dlpi_phnum; k++) {
        if (object->dlpi_phdr[k].p_type != PT_NOTE)
            continue;
        Bytes notes = segment_bytes(object, k);
        for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes.length;) {
            const ElfW(Nhdr) *note = (const void *)(notes.bytes + at);
            size_t contents = at + sizeof *note + (note->n_namesz + 3U) / 4 * 4;
            if (note->n_type == NT_GNU_BUILD_ID)
                return (Bytes){notes.bytes + contents, note->n_descsz};
            at = contents + (note->n_descsz + 3U) / 4 * 4;
        }
    }
    return (Bytes){0};
}

/* The linker's build ID is already a hash of the file. Without one, its code and constants are read. */
static int add_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    Digest *digest = context;
    if (*object->dlpi_name && !strstr(path_base_name(object->dlpi_name), "LLVM"))
        return 0;
    Bytes identifier = find_build_id(object);
    if (identifier.length)
        *digest = digest_bytes(*digest, identifier);
    for (int k = 0; !identifier.length && k < object->dlpi_phnum; k++)
        if (object->dlpi_phdr[k].p_type == PT_LOAD && (object->dlpi_phdr[k].p_flags & (PF_R | PF_W)) == PF_R)
            *digest = digest_bytes(*digest, segment_bytes(object, k));
    return 0;
}

static Digest compiler_digest;

static void find_compiler_digest(void)
{
    dl_iterate_phdr(add_object, &compiler_digest);
}

Digest digest_of_compiler(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_compiler_digest);
    return compiler_digest;
}

DigestText digest_text(Digest digest)
{
    DigestText result = {0};
    for (size_t k = 0; k < 2 * sizeof digest.bytes; k++)
        result.text[k] = "0123456789abcdef"[digest.bytes[k / 2] >> (k % 2 ? 0 : 4) & 15];
    return result;
}
