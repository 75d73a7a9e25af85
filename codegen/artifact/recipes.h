/* Which prepared buffers of different entry points are made alike, so that a model may hold one for all. */
#ifndef FXC_CODEGEN_ARTIFACT_RECIPES_H
#define FXC_CODEGEN_ARTIFACT_RECIPES_H

#include "codegen/artifact/artifact.h"

/* As PlanRecipe. */
typedef struct {
    int number; /* 0 for a buffer that is not shared */
    IntList weights;
} Recipe;

/* Of one program. All zero in a library with one entry point. */
typedef struct {
    Recipe *of_buffer;    /* by id */
    const Buffer **made;  /* by prepare step: the buffer with a recipe that is all that it writes, or NULL */
    int64_t shared_bytes; /* that are borrowed, with the library's own weights */
} Recipes;

/* By entry point, for one of the artifact's variants. */
Recipes *recipes_find(Arena *arena, const Package *package, int variant);

#endif
