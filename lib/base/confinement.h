/* Keeps the paths that a file names to the folders that the user named. */
#ifndef FXC_LIB_BASE_CONFINEMENT_H
#define FXC_LIB_BASE_CONFINEMENT_H

#include "lib/base/file.h"

#define ALLOW_READ_HINT "hint: if you trust the graph, give that file's folder to --allow-read or FXC_ALLOW_READ"

/* The current folder is always open. */
typedef struct {
    const char *named_file; /* one that the user named, whose folder is open; may be NULL */
    StringList granted;     /* by --allow-read */
} Confinement;

/* Whether the path leads to `folder` or below it, once links and `..` are followed. It need not exist. */
bool path_is_below(Arena *arena, const char *path, const char *folder);

/* Refuses a path that leaves the open folders, or that is a pipe or a device in one that was not granted. */
bool confinement_check(Confinement confinement, const char *path, Location named_at, Diagnostics *diagnostics);

#endif
