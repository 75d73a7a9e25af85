#include "cmd/options/passes.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "codegen/cpu/backend.h"
#include "codegen/cuda/backend.h"

static const Backend *const backends[] = {&cpu_backend, &cuda_backend};

static const Pass pipeline[] = {
#define PASS PASS_ROW
#define BACKEND(form) {.leaves = LEAVES_##form},
#include "passes/pipeline.def"
#undef BACKEND
#undef PASS
};

static void add_rows(Arena *arena, PassList *list, const Backend *backend, Form form)
{
    for (const Pass *pass = backend->passes; pass->name; pass++) {
        bool is_new = pass->leaves == form;
        FOR_EACH (known, *list)
            is_new &= strcmp((*known)->name, pass->name) != 0;
        if (is_new)
            PUSH(arena, *list, pass);
    }
}

PassList list_passes(Arena *arena, const Backend *backend)
{
    PassList list = {0};
    for (const Pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++) {
        if (pass->name)
            PUSH(arena, list, pass);
        for (int k = 0; !pass->name && k < COUNT_OF(backends); k++)
            if (!backend || backend == backends[k])
                add_rows(arena, &list, backends[k], pass->leaves);
    }
    return list;
}

static char choices[2][1024];

static void list_choices(void)
{
    Arena *arena = arena_create();
    Text dumped = {arena}, skipped = {arena};
    PassList passes = list_passes(arena, NULL);
    FOR_EACH (pass, passes) {
        if ((*pass)->leaves != LEAVES_NOTHING)
            text_format(&dumped, "%s|", (*pass)->name);
        if ((*pass)->need == PASS_OPTIONAL)
            text_format(&skipped, "%s%s", skipped.length ? "|" : "", (*pass)->name);
    }
    REQUIRE(snprintf(choices[0], sizeof choices[0], "%sall", text_string(&dumped)) < (int)sizeof choices[0]);
    snprintf(choices[1], sizeof choices[1], "%s", text_string(&skipped));
    arena_destroy(arena);
}

const char *pass_choices(bool to_skip)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_choices);
    return choices[to_skip];
}
