/* Most changes to single bytes only break the syntax. So every other change swaps a whole word, or repeats a line. */
#ifndef FXC_TEST_FUZZ_WORD_MUTATOR_H
#define FXC_TEST_FUZZ_WORD_MUTATOR_H

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/file.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t room) __attribute__((weak)); /* absent in a replay */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned seed);

static int is_in_word(int character)
{
    return isalnum(character) || character == '_';
}

static int is_in_line(int character)
{
    return character != '\n';
}

static Bytes random_run(Bytes text, int (*belongs)(int), unsigned *seed)
{
    size_t start = (size_t)rand_r(seed) % text.length, end = start;
    while (start && belongs(text.bytes[start - 1]))
        start--;
    while (end < text.length && belongs(text.bytes[end]))
        end++;
    return (Bytes){text.bytes + start, end - start};
}

static Bytes random_word(Bytes text, unsigned *seed)
{
    static const char *const words[] = {"0",
                                        "-1",
                                        "4294967296",
                                        "9223372036854775807",
                                        "1e400",
                                        "inf",
                                        "None",
                                        "true",
                                        "f32",
                                        "half",
                                        "if",
                                        "math",
                                        "torch.strided",
                                        "a::b",
                                        "builtins.",
                                        "\"\"",
                                        "\"None\"",
                                        "[]",
                                        "n - n",
                                        "n * m",
                                        "n // 2",
                                        "(n > 1)",
                                        "n or m",
                                        "x.size(0)",
                                        "2 - n",
                                        "n**31 * m",
                                        "1 // n"};
    const char *word = words[rand_r(seed) % COUNT_OF(words)];
    return rand_r(seed) % 2 ? random_run(text, is_in_word, seed) : (Bytes){(const uint8_t *)word, strlen(word)};
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned seed)
{
    if (!length || rand_r(&seed) % 2)
        return LLVMFuzzerMutate(bytes, length, room);
    Bytes text = {bytes, length};
    bool of_lines = rand_r(&seed) % 4 == 0;
    Bytes old = random_run(text, of_lines ? is_in_line : is_in_word, &seed);
    Bytes fresh = of_lines ? random_run(text, is_in_line, &seed) : random_word(text, &seed);
    uint8_t piece[256];
    size_t removed = of_lines ? 0 : old.length, added = fresh.length + of_lines, place = (size_t)(old.bytes - bytes);
    if (fresh.length >= sizeof piece || length - removed + added > room)
        return LLVMFuzzerMutate(bytes, length, room);
    memcpy(piece, fresh.bytes, fresh.length);
    piece[fresh.length] = '\n';
    memmove(bytes + place + added, bytes + place + removed, length - place - removed);
    memcpy(bytes + place, piece, added);
    return length - removed + added;
}

#endif
