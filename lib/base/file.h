/* Reading whole files, and writing them so that a reader never sees half of one. */
#ifndef FXC_LIB_BASE_FILE_H
#define FXC_LIB_BASE_FILE_H

#include <stdio.h>

#include "lib/base/diagnostics.h"
#include "lib/base/list.h"

/* Maps a file, or reads a pipe, for as long as the arena lives. */
bool file_map(Arena *arena, const char *path, Bytes *contents, Diagnostics *diagnostics);

/* Until it is called with NULL, each regular file that this thread maps is added to `paths`, once. */
void file_log_reads(Arena *arena, StringList *paths);
/* Logs a file that something else has read. */
void file_note_read(const char *path);
/* Takes a temporary file, which was the latest to be read, out of the log. */
void file_forget_read(const char *path);

/* A file written under another name in the same folder, and renamed when it is whole. One that was never committed
 * is removed with the arena. A device or a pipe, and "-" for standard output, are written directly. */
typedef struct {
    const char *path, *temporary_path;
    FILE *stream;
} OutputFile;

OutputFile *output_open(Arena *arena, const char *path, Diagnostics *diagnostics);
/* Reports any earlier write error, so single writes to the stream need no check. */
bool output_commit(OutputFile *file, Diagnostics *diagnostics);
/* The last step of output_commit, which an output set takes later. Sets errno if it fails. */
bool output_rename(OutputFile *file);
/* Refuses with the errno value `problem`, and returns false. */
bool report_unwritable(const char *path, int problem, Diagnostics *diagnostics);

/* Announces a large write at the stream's position. With its blocks allocated beforehand the write is faster, and
 * ext4 does not make the rename wait for the disk. */
void output_reserve(FILE *stream, uint64_t bytes);

bool file_write(Arena *arena, const char *path, const void *bytes, size_t length, Diagnostics *diagnostics);

/* Refuses an output that is, by whatever path, the file `input`, which may be NULL. `role` is as in "the model". */
bool output_spares(const char *output, const char *input, const char *role, Diagnostics *diagnostics);

/* For a file that the user did not name: refuses one that is there as a pipe or a device, or as a link to one. */
bool output_is_plain(const char *output, Diagnostics *diagnostics);

/* Makes each folder that the path passes through. Sets errno if it fails. */
bool make_folders_for(Arena *arena, const char *path);

const char *path_base_name(const char *path);
/* `name` in the folder that holds `path`; `name` itself when that is absolute. */
const char *path_beside(Arena *arena, const char *path, const char *name);
/* ("out/model.so", ".h") gives "out/model.h". */
const char *path_with_extension(Arena *arena, const char *path, const char *extension);

#endif
