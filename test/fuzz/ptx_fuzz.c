/* The rewrite of PTX, which meets any text in a custom op's inline assembly. What it has no rule for must not change.
 */
#include <string.h>

#include "codegen/cuda/ptx/ptx.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Arena *arena = arena_create();
    const char *text = arena_format(arena, "%s\n", arena_substring(arena, (const char *)bytes, length));
    Bytes rewritten = avoid_ptxas_faults(arena, string_bytes(text));
    if (!strstr(text, ".s16") && !strstr(text, ".s32"))
        REQUIRE(rewritten.length == strlen(text) && !memcmp(rewritten.bytes, text, rewritten.length));
    arena_destroy(arena);
    return 0;
}
