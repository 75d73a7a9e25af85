/* Keeps a model's words and a user's paths from being acted on by whatever reads them next. */
#ifndef FXC_LIB_BASE_QUOTING_H
#define FXC_LIB_BASE_QUOTING_H

#include <stdbool.h>
#include <stdio.h>

#include "lib/base/text.h"

bool is_utf8(const char *text);
/* With bytes that are not UTF-8 written as \xNN. */
const char *as_utf8(Arena *arena, const char *text);
/* The same, and control characters too. */
const char *as_printable(Arena *arena, const char *text);
/* The same, but line ends and tabs stay. */
const char *as_printable_lines(Arena *arena, const char *text);
/* For a terminal: prints it as as_printable_lines gives it. */
void print_plainly(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* One word of a POSIX shell, in printable ASCII. A newline at its very end is lost. */
const char *as_shell_word(Arena *arena, const char *word);
/* A path that no program takes for an option or for a file of options. */
const char *as_operand(Arena *arena, const char *path);

#endif
