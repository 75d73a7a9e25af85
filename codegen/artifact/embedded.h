/* The runtime, as fxc carries it so that it needs no files of its own. */
#ifndef FXC_CODEGEN_ARTIFACT_EMBEDDED_H
#define FXC_CODEGEN_ARTIFACT_EMBEDDED_H

#include <string.h>

#include "codegen/artifact/artifact.h"

extern const NamedFile embedded_object;
extern const NamedFile embedded_sources[]; /* named as within runtime/; ends with a name of NULL */
extern const char embedded_link_flags[];   /* what the object needs beyond libc: sanitizers, or nothing */

static inline Bytes embedded_source(const char *name)
{
    const NamedFile *file = embedded_sources;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    REQUIRE(file->name);
    return file->contents;
}

#endif
