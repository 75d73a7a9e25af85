/* .graph files, beside a file of weights that is called "weights". */
#include <stdlib.h>

#include "lib/base/temporary.h"
#include "lib/codecs/tree.h"
#include "test/fuzz/round_trip.h"
#include "test/fuzz/word_mutator.h"

int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static Arena *lasting;
static const char *graph_path;

static void remove_folder(void)
{
    arena_destroy(lasting);
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    static const float values[] = {0, 1, 2, 3, 4, 5};
    static const int64_t sizes[] = {2, 3};
    lasting = arena_create();
    Diagnostics diagnostics = {{lasting}};
    const char *folder = scratch_folder(lasting, &diagnostics);
    REQUIRE(folder && !atexit(remove_folder));
    graph_path = arena_format(lasting, "%s/model.graph", folder);
    StoredTensorList tensors = {0};
    PUSH(lasting, tensors, (StoredTensor){"b", DTYPE_U8, 1, sizes + 1, "abc", 3});
    PUSH(lasting, tensors, (StoredTensor){"w", DTYPE_F32, 2, sizes, values, sizeof values});
    REQUIRE(safetensors_write(lasting, path_beside(lasting, graph_path, "weights"), &tensors, &diagnostics));
    return 0;
}

/* A graph may name any file, and the fuzzer must open none but its own. */
static bool names_another_file(Arena *arena, Bytes file)
{
    const Tree *root = yaml_parse(arena, file, graph_path, &(Diagnostics){{arena}});
    const char *name = tree_text(tree_find(root, "weights_file"));
    return name && strcmp(name, "weights") != 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Arena *arena = arena_create();
    Diagnostics diagnostics = {{arena}};
    Bytes file = {bytes, length};
    ReadOptions options = {0};
    if (length % 4 == 0) /* so that --size is tried too */
        PUSH(arena, options.sizes, (SizeOverride){"n", 2, 2, length % 8 ? 2 : 8});
    if (!names_another_file(arena, file))
        check_round_trip(arena, model_parse(arena, graph_path, file, &options, &diagnostics), &diagnostics);
    arena_destroy(arena);
    return 0;
}
