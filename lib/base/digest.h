/* BLAKE3, for naming things by their contents. */
#ifndef FXC_LIB_BASE_DIGEST_H
#define FXC_LIB_BASE_DIGEST_H

#include "lib/base/file.h"

typedef struct {
    unsigned char bytes[32];
} Digest;

typedef struct {
    char text[2 * sizeof(Digest) + 1];
} DigestText;

/* A digest of `before` and then the bytes. Start a chain from `(Digest){0}`. */
Digest digest_bytes(Digest before, Bytes bytes);
Digest digest_string(Digest before, const char *string);

/* Of this very build of the running program, and of the LLVM that it has loaded. */
Digest digest_of_compiler(void);

DigestText digest_text(Digest digest);

#endif
