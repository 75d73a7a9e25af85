/* Objects, which a custom op may bring, and what renaming their symbols makes of them. */
#include "codegen/artifact/object.h"
#include "lib/base/diagnostics.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static const char *lengthen(void *arena, const char *name, bool is_defined)
{
    return is_defined ? arena_format(arena, "%.64s.new", name) : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Arena *arena = arena_create();
    Bytes renamed = object_rename(arena, (Bytes){bytes, length}, lengthen, arena);
    REQUIRE(renamed.bytes == bytes || renamed.length > length);
    object_rename(arena, renamed, lengthen, arena);
    arena_destroy(arena);
    return 0;
}
