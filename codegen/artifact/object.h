/* As much of ELF as the link needs: renaming an object's symbols, and writing a small file from its sections. */
#ifndef FXC_CODEGEN_ARTIFACT_OBJECT_H
#define FXC_CODEGEN_ARTIFACT_OBJECT_H

#include <elf.h>
#include <stdbool.h>

#include "lib/base/text.h"

static inline bool file_has_range(Bytes file, uint64_t offset, uint64_t length)
{
    return offset <= file.length && length <= file.length - offset;
}

/* Such as EM_AARCH64. EM_NONE unless the bytes start as a 64-bit ELF file. */
int object_machine(Bytes object);

/* Gives a symbol's new name, or NULL to keep it. */
typedef const char *Renamer(void *context, const char *name, bool is_defined);
/* Asks about each name that other objects see. What is no sound object stays as it is, for the linker to refuse. */
Bytes object_rename(Arena *arena, Bytes object, Renamer *renamer, void *context);

typedef struct {
    const char *name;
    Elf64_Shdr header; /* but for its name, offset and size */
    Bytes contents;    /* the last section may have only a length, and its bytes then go right after the result */
} Section;

/* The sections are numbered from 1. */
Bytes object_write(Arena *arena, int type, int machine, const Section *sections, int count);
/* Appends to a string table, and gives the string's offset. */
uint32_t strings_add(Text *strings, const char *string);

#endif
