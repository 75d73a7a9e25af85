/* Output files that replace the old ones together or not at all, also when two processes write them at once. */
#ifndef FXC_LIB_BASE_OUTPUT_SET_H
#define FXC_LIB_BASE_OUTPUT_SET_H

#include "lib/base/file.h"

/* The last file of a set is its main one, and the last to appear, so that Make never sees it newer than the rest. */
typedef enum {
    MAIN_STANDS_ALONE, /* its name always holds a whole file */
    MAIN_READS_OTHERS, /* it would be wrong beside another set's files, so it is absent while they are replaced */
} MainFile;

/* Until output_set_end, output_commit on this thread only finishes a file. Its arena must last until then. */
void output_set_begin(Arena *arena);
/* Puts the files in place if they were all `written`. Returns whether it did. */
bool output_set_end(bool written, MainFile main_file, Diagnostics *diagnostics);

/* For output_commit: whether a set is open, and has taken the file. */
bool output_set_take(OutputFile *file);

#endif
