/* Small jobs on the words that a user types. */
#ifndef FXC_LIB_BASE_WORDS_H
#define FXC_LIB_BASE_WORDS_H

#include "lib/base/diagnostics.h"
#include "lib/base/list.h"

/* Keeps empty pieces, so there is always at least one. */
StringList words_split(Arena *arena, const char *text, char separator);
const char *words_join(Arena *arena, StringList words, const char *separator);
/* "a, b, c, d and 7 more" */
const char *words_abridge(Arena *arena, StringList words);
bool words_contain(StringList words, const char *word);

/* The candidate that `word` is most likely a misspelling of; NULL when none is close. */
const char *words_nearest(Arena *arena, StringList candidates, const char *word);

#endif
