/* A safetensors file. An input that starts with '{' is a header, a zero byte and the data: it gets its length here,
 * so that a mutation may change that. */
#include <string.h>

#include "ir/formats/weights/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static Bytes with_length(Arena *arena, const uint8_t *data, size_t size)
{
    uint64_t length = strnlen((const char *)data, size);
    size_t skipped = length < size ? length + 1 : size;
    Text file = {arena};
    text_append_bytes(&file, &length, sizeof length);
    text_append_bytes(&file, data, length);
    text_append_bytes(&file, data + skipped, size - skipped);
    return (Bytes){arena_copy(arena, file.bytes, file.length, 1), file.length};
}

/* Each tensor has the bytes that its shape needs, inside the file, and shares none. */
static void check_tensors(const StoredTensorList *tensors, Bytes file)
{
    FOR_EACH (tensor, *tensors) {
        const unsigned char *start = tensor->data;
        size_t bytes = (size_t)dtype_bytes(tensor->dtype);
        for (int d = 0; d < tensor->rank; d++)
            bytes *= (size_t)tensor->sizes[d];
        REQUIRE(bytes == tensor->bytes && start > file.bytes && start + bytes <= file.bytes + file.length);
        REQUIRE(safetensors_find(tensors, tensor->name) == tensor);
        for (const StoredTensor *other = tensors->items; other < tensor; other++) {
            const unsigned char *other_start = other->data;
            REQUIRE(other_start + other->bytes <= start || start + bytes <= other_start);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Arena *arena = arena_create();
    Diagnostics diagnostics = {{arena}};
    Bytes file = size && *data == '{' ? with_length(arena, data, size) : (Bytes){data, size};
    StoredTensorList tensors;
    bool read = safetensors_parse(arena, file, "weights", &tensors, &diagnostics);
    REQUIRE(diagnostics.status == (read ? STATUS_DONE : STATUS_REFUSED));
    if (read)
        check_tensors(&tensors, file);
    arena_destroy(arena);
    return 0;
}
