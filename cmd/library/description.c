#include "cmd/library/description.h"

const Tree *library_description(Arena *arena, const Library *library, Diagnostics *diagnostics)
{
    const char *text = library->api->describe(), *problem;
    const Tree *description = json_parse(arena, string_bytes(text), &problem);
    if (!description)
        refuse(diagnostics, (Location){library->path}, "the library's description is damaged: %s", problem);
    return description;
}
