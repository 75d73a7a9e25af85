/* The text of print_readable() and of PyTorch's graph logs. */
#include "ir/formats/common/readers.h"
#include "lib/codecs/encoding.h"
#include "test/fuzz/round_trip.h"
#include "test/fuzz/word_mutator.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Arena *arena = arena_create();
    Diagnostics diagnostics = {{arena}};
    Bytes file = {bytes, length}, text;
    if (decode_text(arena, file, "printed", &text, &diagnostics) && is_printed_graph(text))
        check_round_trip(arena, model_parse(arena, "printed", file, NULL, &diagnostics), &diagnostics);
    arena_destroy(arena);
    return 0;
}
