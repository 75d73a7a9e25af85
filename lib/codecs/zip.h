/* Reading a zip archive that is already in memory. */
#ifndef FXC_LIB_CODECS_ZIP_H
#define FXC_LIB_CODECS_ZIP_H

#include "lib/base/file.h"
#include "lib/base/list.h"

typedef struct Zip Zip;

/* Inflated entries live as long as the arena. Returns NULL and sets `problem` when the archive cannot be read. */
Zip *zip_open(Arena *arena, Bytes file, const char **problem);
/* An archive that is an entry of another. The two share one limit on what they inflate to. */
Zip *zip_open_inner(Zip *outer, Bytes entry, const char **problem);

/* In the order of the archive, without folders and the shadow files that macOS adds. */
StringList zip_names(const Zip *zip);
bool zip_has(const Zip *zip, const char *name);

/* The shortest prefix, "" or ending in '/', under which `name` exists; NULL when there is none. */
const char *zip_folder_of(const Zip *zip, const char *name);

typedef enum {
    ZIP_DOCUMENT, /* will be parsed: its size and compression are limited */
    ZIP_PAYLOAD,  /* holds tensors: unless it is compressed, it is not copied; zip_verify checks it */
} ZipUse;

/* Returns what is wrong, or NULL. An entry has one address however often it is read. */
const char *zip_read(Zip *zip, const char *name, ZipUse use, Bytes *contents);
/* Checks the payloads that have been read, also from inner archives. Returns what is wrong, or NULL. */
const char *zip_verify(Zip *zip, int threads);

#endif
