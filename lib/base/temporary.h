/* Paths that must not outlive the process, even when a signal or an internal fault ends it. */
#ifndef FXC_LIB_BASE_TEMPORARY_H
#define FXC_LIB_BASE_TEMPORARY_H

#include "lib/base/diagnostics.h"

/* A new, private folder under TMPDIR, which is removed with the arena. NULL after an error. */
const char *scratch_folder(Arena *arena, Diagnostics *diagnostics);

/* Makes a new file and remembers it. Returns its descriptor, or -1 with errno set. The path is not copied, so it must
 * stay valid until it is forgotten. */
int temporary_create(const char *path);
/* Takes the pointer that was remembered. */
void temporary_forget(const char *path);
/* Removes it now, and forgets it. */
void temporary_remove(const char *path);

/* Remembers a file, or a folder of files, until the arena ends, and then removes it. */
void temporary_adopt(Arena *arena, char *path);

/* Between these two, temporary_remove_all waits, and the process's end with it. Nothing between them may allocate. */
void temporary_hold_ending(void);
void temporary_allow_ending(void);

/* For a process that is ending: removes every remembered path, and gives Make its tokens back. Safe in a signal
 * handler. */
void temporary_remove_all(void);

#endif
