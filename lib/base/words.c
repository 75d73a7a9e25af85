#include "lib/base/words.h"

#include <string.h>

StringList words_split(Arena *arena, const char *text, char separator)
{
    StringList words = {0};
    for (;;) {
        const char *end = strchrnul(text, separator);
        PUSH(arena, words, arena_substring(arena, text, (size_t)(end - text)));
        if (!*end)
            return words;
        text = end + 1;
    }
}

const char *words_join(Arena *arena, StringList words, const char *separator)
{
    Text text = {arena};
    for (int k = 0; k < words.count; k++)
        text_format(&text, "%s%s", k ? separator : "", words.items[k]);
    return text_string(&text);
}

const char *words_abridge(Arena *arena, StringList words)
{
    enum { MOST_WORDS = 4 };
    if (words.count <= MOST_WORDS)
        return words_join(arena, words, ", ");
    const char *first = words_join(arena, (StringList){words.items, MOST_WORDS}, ", ");
    return arena_format(arena, "%s and %d more", first, words.count - MOST_WORDS);
}

bool words_contain(StringList words, const char *word)
{
    FOR_EACH (item, words)
        if (!strcmp(*item, word))
            return true;
    return false;
}

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, substitutions and swaps of neighbours each cost one. */
static int edit_distance(Arena *arena, const char *a, int a_length, const char *b, int b_length)
{
    int width = b_length + 1;
    int *costs = NEW_ARRAY(arena, int, (a_length + 1) * width);
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int at = i * width + j;
            costs[at] = i + j;
            if (i && j)
                costs[at] = smaller(smaller(costs[at - width], costs[at - 1]) + 1,
                                    costs[at - width - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                costs[at] = smaller(costs[at], costs[at - 2 * width - 2] + 1);
        }
    }
    return costs[a_length * width + b_length];
}

const char *words_nearest(Arena *arena, StringList candidates, const char *word)
{
    enum { LONGEST = 64, SHORTEST_PREFIX = 3 };
    int length = (int)strnlen(word, LONGEST);
    int best = length / 3 + 2;
    const char *nearest = NULL;
    FOR_EACH (candidate, candidates) {
        int candidate_length = (int)strnlen(*candidate, LONGEST);
        int common = smaller(length, candidate_length);
        int distance = edit_distance(arena, word, length, *candidate, candidate_length);
        if (common >= SHORTEST_PREFIX && !strncmp(word, *candidate, (size_t)common))
            distance = smaller(distance, 2);
        if (distance < best && distance < length) {
            best = distance;
            nearest = *candidate;
        }
    }
    return nearest;
}
