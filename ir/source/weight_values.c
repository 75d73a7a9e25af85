#include "ir/source/weight_values.h"

#include <stdlib.h>
#include <string.h>

static int64_t size_at(const SourceWeight *weight, int dimension)
{
    return weight->shape.sizes[dimension]->value;
}

uint64_t weight_bytes(const SourceWeight *weight)
{
    uint64_t bytes = (uint64_t)dtype_bytes(weight->dtype);
    for (int d = 0; d < weight->shape.rank; d++)
        bytes *= (uint64_t)size_at(weight, d);
    return bytes;
}

bool weights_have_one_type(const SourceWeight *a, const SourceWeight *b)
{
    bool same = a->dtype == b->dtype && a->shape.rank == b->shape.rank;
    for (int d = 0; same && d < a->shape.rank; d++)
        same = size_at(a, d) == size_at(b, d);
    return same;
}

uintptr_t weight_end(const SourceWeight *weight)
{
    int64_t elements = 1;
    for (int d = 0; d < weight->shape.rank; d++) {
        if (!size_at(weight, d))
            return (uintptr_t)weight->data;
        elements += (size_at(weight, d) - 1) * weight->strides[d];
    }
    return (uintptr_t)weight->data + (uintptr_t)(elements * dtype_bytes(weight->dtype));
}

/* Visits each run of bytes, by its offset from the weight's first, until `visit` gives true. */
typedef bool (*RunVisitor)(size_t offset, size_t length, void *context);

static int find_run(const SourceWeight *weight, size_t *bytes);

static bool visit_runs(const SourceWeight *weight, int dimension, size_t offset, RunVisitor visit, void *context)
{
    size_t length;
    if (dimension == find_run(weight, &length))
        return visit(offset, length, context);
    size_t step = (size_t)(weight->strides[dimension] * dtype_bytes(weight->dtype));
    for (int64_t i = 0; i < (step ? size_at(weight, dimension) : 1); i++)
        if (visit_runs(weight, dimension + 1, offset + (size_t)i * step, visit, context))
            return true;
    return false;
}

/* A bit for each byte in [start, end). */
typedef struct {
    uintptr_t data, start, end;
    unsigned char *bits;
    bool marks;
} Footprint;

static bool meets_footprint(size_t offset, size_t length, void *context)
{
    const Footprint *print = context;
    uintptr_t first = print->data + offset, end = first + length < print->end ? first + length : print->end;
    for (uintptr_t at = first > print->start ? first : print->start; at < end; at++) {
        unsigned char *byte = &print->bits[(at - print->start) / 8], bit = (unsigned char)(1U << at % 8);
        if (print->marks)
            *byte |= bit;
        else if (*byte & bit)
            return true;
    }
    return false;
}

bool weights_overlap(const SourceWeight *a, const SourceWeight *b)
{
    Footprint print = {(uintptr_t)a->data,
                       (uintptr_t)a->data > (uintptr_t)b->data ? (uintptr_t)a->data : (uintptr_t)b->data,
                       weight_end(a) < weight_end(b) ? weight_end(a) : weight_end(b), .marks = true};
    if (print.start >= print.end)
        return false;
    print.bits = a->data == b->data ? NULL : calloc((print.end - print.start) / 8 + 1, 1);
    if (!print.bits)
        return true;
    visit_runs(a, 0, 0, meets_footprint, &print);
    print.data = (uintptr_t)b->data;
    print.marks = false;
    bool meets = visit_runs(b, 0, 0, meets_footprint, &print);
    free(print.bits);
    return meets;
}

typedef struct {
    const unsigned char *from;
    unsigned char *to;
} Transfer;

static bool copy_run(size_t offset, size_t length, void *context)
{
    const Transfer *transfer = context;
    memcpy(transfer->to + offset, transfer->from + offset, length);
    return false;
}

void weight_copy_in_place(const SourceWeight *weight, void *first)
{
    if (weight_bytes(weight))
        visit_runs(weight, 0, 0, copy_run, &(Transfer){weight->data, first});
}

void **weight_tie_slot(Arena *arena, Map *ties, const SourceWeight *weight)
{
    int64_t key[2 + 2 * MAXIMUM_RANK] = {(int64_t)(intptr_t)weight->data, weight->dtype};
    int count = 2;
    for (int d = 0; d < weight->shape.rank; d++) {
        key[count++] = size_at(weight, d);
        key[count++] = weight->strides[d];
    }
    return map_slot(arena, ties, key, (size_t)count * sizeof *key);
}

/* ---- In row-major order ---- */

/* Gathers short runs, for which a call each would be slow. */
typedef struct {
    void (*take)(Bytes piece, void *context);
    void *context;
    int outer_rank; /* the dimensions from this one on are one run in memory, */
    size_t run_bytes;
    size_t length;
    unsigned char *bytes;
} Batch;

enum { BATCH_BYTES = 1 << 16 };

/* Returns the number of dimensions outside the run. */
static int find_run(const SourceWeight *weight, size_t *bytes)
{
    int outer_rank = weight->shape.rank;
    int64_t run = 1;
    for (; outer_rank > 0; outer_rank--) {
        int64_t size = size_at(weight, outer_rank - 1);
        if (size != 1 && weight->strides[outer_rank - 1] != run)
            break;
        run *= size;
    }
    *bytes = (size_t)(run * dtype_bytes(weight->dtype));
    return outer_rank;
}

static void flush(Batch *batch)
{
    if (batch->length)
        batch->take((Bytes){batch->bytes, batch->length}, batch->context);
    batch->length = 0;
}

static void add_runs(Batch *batch, const SourceWeight *weight, const unsigned char *data, int dimension)
{
    if (dimension < batch->outer_rank) {
        int64_t step = weight->strides[dimension] * dtype_bytes(weight->dtype);
        for (int64_t i = 0; i < size_at(weight, dimension); i++)
            add_runs(batch, weight, data + i * step, dimension + 1);
        return;
    }
    /* Pieces end at the same places for any strides, so equal weights have equal digests. */
    for (size_t left = batch->run_bytes, part; left; left -= part, data += part) {
        part = left < BATCH_BYTES - batch->length ? left : BATCH_BYTES - batch->length;
        memcpy(batch->bytes + batch->length, data, part);
        batch->length += part;
        if (batch->length == BATCH_BYTES)
            flush(batch);
    }
}

void weight_stream(const SourceWeight *weight, void (*take)(Bytes piece, void *context), void *context)
{
    if (!weight_bytes(weight))
        return;
    unsigned char bytes[BATCH_BYTES];
    Batch batch = {take, context, .bytes = bytes};
    batch.outer_rank = find_run(weight, &batch.run_bytes);
    if (batch.outer_rank)
        add_runs(&batch, weight, weight->data, 0);
    else
        take((Bytes){weight->data, batch.run_bytes}, context);
    flush(&batch);
}

/* ---- Comparing ---- */

static void check_zeros(Bytes piece, void *context)
{
    bool *is_zeros = context;
    *is_zeros = *is_zeros && !piece.bytes[0] && !memcmp(piece.bytes, piece.bytes + 1, piece.length - 1);
}

bool weight_is_zeros(const SourceWeight *weight)
{
    bool is_zeros = true;
    weight_stream(weight, check_zeros, &is_zeros);
    return is_zeros;
}

typedef struct {
    DType dtype;
    double lowest, highest;
    bool holds;
} RangeCheck;

static bool bits_are_within(const RangeCheck *check, uint64_t bits)
{
    double value = scalar_cast(scalar_from_bits(bits, check->dtype), check->dtype, DTYPE_F64).real;
    return check->lowest <= value && value <= check->highest;
}

/* Large weights are bytes, so each of their values is looked at once. */
static void check_range(Bytes piece, void *context)
{
    RangeCheck *check = context;
    size_t width = (size_t)dtype_bytes(check->dtype);
    bool seen[UINT8_MAX + 1] = {0};
    for (size_t at = 0; check->holds && at < piece.length; at += width) {
        if (width == 1 && seen[piece.bytes[at]])
            continue;
        seen[piece.bytes[at]] = true;
        uint64_t bits = 0;
        memcpy(&bits, piece.bytes + at, width);
        check->holds = bits_are_within(check, bits);
    }
}

bool weight_lies_within(const SourceWeight *weight, double lowest, double highest)
{
    RangeCheck check = {weight->dtype, lowest, highest, true};
    weight_stream(weight, check_range, &check);
    return check.holds;
}

/* A dense weight comes in one piece, which is cut here as any other's are. */
static void add_to_digest(Bytes piece, void *context)
{
    Digest *digest = context;
    for (size_t at = 0; at < piece.length; at += BATCH_BYTES) {
        size_t left = piece.length - at;
        *digest = digest_bytes(*digest, (Bytes){piece.bytes + at, left < BATCH_BYTES ? left : BATCH_BYTES});
    }
}

static Digest digest_of(const SourceWeight *weight)
{
    Digest digest = {0};
    weight_stream(weight, add_to_digest, &digest);
    return digest;
}

bool weights_are_equal(const SourceWeight *a, const SourceWeight *b)
{
    size_t bytes;
    if (!weights_have_one_type(a, b) || !weight_bytes(a))
        return weights_have_one_type(a, b);
    if (!find_run(a, &bytes) && !find_run(b, &bytes))
        return a->data == b->data || !memcmp(a->data, b->data, bytes);
    return !memcmp(digest_of(a).bytes, digest_of(b).bytes, sizeof(Digest));
}

/* The type, and a few elements from all over. */
static void describe_roughly(Text *key, const SourceWeight *weight)
{
    enum { SAMPLES = 16 };
    int64_t width = dtype_bytes(weight->dtype), count = (int64_t)weight_bytes(weight) / width;
    text_append(key, type_string(key->arena, weight->dtype, weight->shape));
    for (int64_t k = 0; count && k < SAMPLES; k++) {
        int64_t place = (count / SAMPLES * k + k) % count, offset = 0;
        for (int d = weight->shape.rank - 1; d >= 0; place /= size_at(weight, d--))
            offset += place % size_at(weight, d) * weight->strides[d];
        text_append_bytes(key, (const char *)weight->data + offset * width, (size_t)width);
    }
}

/* Most weights are told apart without being read. */
const SourceWeight *weight_first_equal(Arena *arena, Map *seen, const SourceWeight *weight)
{
    Text key = {arena};
    describe_roughly(&key, weight);
    void **slot = map_slot(arena, seen, key.bytes, key.length);
    if (*slot && !weights_are_equal(*slot, weight)) {
        text_append_bytes(&key, digest_of(weight).bytes, sizeof(Digest));
        slot = map_slot(arena, seen, key.bytes, key.length);
    }
    *slot = *slot ? *slot : (void *)weight;
    return *slot;
}
