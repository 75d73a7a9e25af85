/* The runtime's readers of a checkpoint. An input is an index, a zero byte and the header of its shard "a"; or a header
 * alone. */
#include "runtime/weights.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { WEIGHT_BYTES = 8, PAYLOAD_BYTES = 32 };

/* "b" and "c" are tied, "k" is a constant, and nothing reads "u". */
#define PAIR {FXC_TYPE_FLOAT, 32, 1}, {0, 1}
static const PlanWeight rows[] = {
    {0, PAIR, 0, 0, PLAN_NONE}, {2, PAIR, 0, 0, PLAN_NONE}, {4, PAIR, 2, 2, 0}, {6, PAIR, PLAN_NONE, 3, PLAN_NONE}};
static const char constants[WEIGHT_BYTES];
static const PlanLibrary library = {.weights = rows,
                                    .weight_names = "b\0c\0k\0u",
                                    .weight_sizes = (const int64_t[]){2},
                                    .weight_count = 4,
                                    .identity = "1",
                                    .constants = constants};

static void require(bool condition)
{
    if (!condition)
        abort();
}

static FxcStatus load(Weights *weights, Mapping index, char *names, Mapping file, FxcError *error)
{
    TRY(fxc_weights_begin(weights, &library, error));
    if (index.length)
        TRY(fxc_weights_list_shards(weights, &library, index, names, error));
    TRY(fxc_weights_index(weights, &library, file, index.length ? "a" : NULL, error));
    return fxc_weights_resolve(weights, &library, error);
}

static bool lies_in(const char *data, Mapping file)
{
    return (uintptr_t)data - (uintptr_t)file.bytes <= file.length - WEIGHT_BYTES;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *zero = size ? memchr(data, 0, size) : NULL, *header = zero ? zero + 1 : data;
    Mapping index = {(const char *)data, zero ? (size_t)(zero - data) : 0};
    uint64_t length = size - (size_t)(header - data);
    size_t file_bytes = sizeof length + length + PAYLOAD_BYTES;
    char *bytes = calloc(file_bytes, 1), *names = ALLOCATE(char, index.length);
    require(bytes && names);
    memcpy(bytes, &length, sizeof length);
    if (length)
        memcpy(bytes + sizeof length, header, length);
    Mapping file = {bytes, file_bytes};

    Weights weights = {0};
    FxcError error = {""};
    FxcStatus status = load(&weights, index, names, file, &error);
    require(status == FXC_OK || (status == FXC_ERROR_WEIGHTS && *error.message));
    for (int i = 0; status == FXC_OK && i < library.weight_count; i++) {
        const char *values = weights.data[i];
        bool is_given = values && (lies_in(values, file) || values == weights.zeros);
        require(rows[i].owner != i || is_given || (rows[i].kept == 0 && values == constants));
    }
    fxc_weights_close(&weights);
    free(bytes);
    free(names);
    return 0;
}
