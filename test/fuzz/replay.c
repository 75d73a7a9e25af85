/* Runs a fuzz target once on each file that is named, without libFuzzer. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/file.h"

int LLVMFuzzerInitialize(int *count, char ***words) __attribute__((weak));
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static void replay(Bytes file)
{
    /* A block of the exact size, so that ASan sees a read past its end. */
    uint8_t *copy = malloc(file.length ? file.length : 1);
    REQUIRE(copy);
    LLVMFuzzerTestOneInput(memcpy(copy, file.bytes, file.length), file.length);
    free(copy);
}

int main(int count, char **words)
{
    if (LLVMFuzzerInitialize)
        LLVMFuzzerInitialize(&count, &words);
    Arena *arena = arena_create();
    Diagnostics diagnostics = {{arena}};
    Bytes file;
    for (int k = 1; k < count && file_map(arena, words[k], &file, &diagnostics); k++) {
        set_activity(words[k]);
        replay(file);
    }
    if (failed(&diagnostics))
        fputs(text_string(&diagnostics.text), stderr);
    else
        printf("%s: %d seeds pass\n", words[0], count - 1);
    arena_destroy(arena);
    return diagnostics.status;
}
