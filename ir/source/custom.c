#include "ir/source/custom.h"

#include <string.h>

bool target_matches(const char *pattern, const char *target)
{
    size_t length = strlen(pattern);
    if (!strncmp(pattern, target, length))
        return !target[length] || target[length] == '.';
    length = strlen(target);
    return !strncmp(pattern, target, length) && !strcmp(pattern + length, ".default");
}

const char *custom_type_string(Arena *arena, CustomType type)
{
    const char *batch = !type.batched ? "" : type.shape.rank ? "..., " : "...";
    return arena_format(arena, "%s[%s%s", dtype_name(type.dtype), batch, shape_string(arena, type.shape) + 1);
}

const char *external_name(Arena *arena, const CustomOp *op)
{
    return arena_format(arena, "fxc_op_%d", op->number);
}

int external_output_count(const CustomOp *op)
{
    return op->declared->outputs.count + (op->declared->found.count > 0);
}
