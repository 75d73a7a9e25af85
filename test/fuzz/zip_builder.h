/* Writes a stored zip archive without checksums, so that whatever is in its entries reaches the parsers. */
#ifndef FXC_TEST_ZIP_BUILDER_H
#define FXC_TEST_ZIP_BUILDER_H

#include <string.h>

#include "lib/base/file.h"

/* Start from `ZipBuilder builder = {{arena}, {arena}}`. */
typedef struct {
    Text file, directory;
    size_t count;
} ZipBuilder;

static inline void put_number(Text *text, uint64_t value, size_t bytes)
{
    text_append_bytes(text, &value, bytes);
}

/* What an entry's own header and its record in the directory have in common. */
static inline void put_description(Text *text, size_t name_length, size_t length)
{
    put_number(text, 0, 8); /* version, flags, method and time */
    put_number(text, 0, 6); /* date and checksum */
    put_number(text, length, 4);
    put_number(text, length, 4);
    put_number(text, name_length, 2);
    put_number(text, 0, 2); /* extra fields */
}

static inline void zip_builder_add(ZipBuilder *builder, const char *name, const void *bytes, size_t length)
{
    text_append_bytes(&builder->directory, "PK\1\2\0\0", 6);
    put_description(&builder->directory, strlen(name), length);
    put_number(&builder->directory, 0, 6); /* comment, disk and internal attributes */
    put_number(&builder->directory, 0, 4); /* external attributes */
    put_number(&builder->directory, builder->file.length, 4);
    text_append(&builder->directory, name);

    text_append(&builder->file, "PK\3\4");
    put_description(&builder->file, strlen(name), length);
    text_append(&builder->file, name);
    text_append_bytes(&builder->file, bytes, length);
    builder->count++;
}

/* The result has no spare bytes after it, so that ASan sees a read past its end. */
static inline Bytes zip_builder_finish(ZipBuilder *builder)
{
    Text *file = &builder->file;
    size_t start = file->length;
    text_append_bytes(file, text_string(&builder->directory), builder->directory.length);
    text_append_bytes(file, "PK\5\6\0\0\0\0", 8);
    put_number(file, builder->count, 2);
    put_number(file, builder->count, 2);
    put_number(file, builder->directory.length, 4);
    put_number(file, start, 4);
    put_number(file, 0, 2); /* comment */
    return (Bytes){arena_copy(file->arena, file->bytes, file->length, 1), file->length};
}

#endif
