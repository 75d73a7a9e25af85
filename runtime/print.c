/* The text of a print step. A tensor is written as nested lists, shortened as PyTorch shortens a large one. */
#include "executor.h"

#include <math.h>
#include <stdio.h>

enum { WHOLE_ELEMENTS = 1000, EDGE_ITEMS = 3, ITEM_BYTES = 32 };

typedef struct {
    Block *block;
    size_t length;
    bool out_of_memory;
} Line;

typedef struct {
    FxcDataType dtype;
    int32_t rank;
    int64_t shape[PLAN_MAXIMUM_RANK];
    bool shortened;
} Layout;

static bool make_room(Line *line, size_t bytes)
{
    if (bytes <= line->block->bytes)
        return true;
    Block larger = {0};
    if (fxc_block_reserve_host(&larger, 2 * bytes + 4096, NULL) != FXC_OK)
        return false;
    if (line->length)
        memcpy(larger.address, line->block->address, line->length);
    fxc_block_release(line->block);
    *line->block = larger;
    return true;
}

static void append(Line *line, const char *text)
{
    size_t length = strlen(text);
    if (!make_room(line, line->length + length + 1)) {
        line->out_of_memory = true;
        return;
    }
    memcpy(line->block->address + line->length, text, length + 1);
    line->length += length;
}

static double from_half(uint64_t bits)
{
    uint64_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = (double)(exponent ? (1024 + fraction) << (exponent - 1) : fraction) * 0x1p-24;
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static double from_bits(uint64_t bits, FxcDataType dtype)
{
    union {
        uint64_t wide_bits;
        uint32_t bits;
        double wide;
        float single;
    } value = {bits};
    if (dtype.bits == 64)
        return value.wide;
    if (dtype.code == FXC_TYPE_FLOAT && dtype.bits == 16)
        return from_half(bits);
    value.bits = (uint32_t)(dtype.code == FXC_TYPE_BFLOAT ? bits << 16 : bits);
    return value.single;
}

/* With the fewest digits that give the same f32 or f64 back. */
static void format_real(char text[ITEM_BYTES], double value, FxcDataType dtype)
{
    if (isnan(value)) {
        snprintf(text, ITEM_BYTES, "nan");
        return;
    }
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, ITEM_BYTES, "%.*g", digits, value);
        if (dtype.bits == 16 || (dtype.bits == 32 ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    size_t length = strlen(text);
    if (strspn(text, "-0123456789") == length)
        snprintf(text + length, ITEM_BYTES - length, ".0");
}

static void append_element(Line *line, FxcDataType dtype, const void *element)
{
    char text[ITEM_BYTES];
    uint64_t bits = 0, sign = UINT64_C(1) << (dtype.bits - 1);
    memcpy(&bits, element, dtype.bits / 8);
    switch (dtype.code) {
    case FXC_TYPE_BOOL: snprintf(text, sizeof text, "%s", bits ? "True" : "False"); break;
    case FXC_TYPE_UINT: snprintf(text, sizeof text, "%" PRIu64, bits); break;
    case FXC_TYPE_INT: snprintf(text, sizeof text, "%" PRId64, (int64_t)((bits ^ sign) - sign)); break;
    default: format_real(text, from_bits(bits, dtype), dtype);
    }
    append(line, text);
}

/* `position` counts the items of this depth that come before, in row-major order. */
static void append_items(Line *line, const Layout *layout, const char *elements, int32_t depth, int64_t position)
{
    if (depth == layout->rank) {
        append_element(line, layout->dtype, elements + position * (layout->dtype.bits / 8));
        return;
    }
    int64_t count = layout->shape[depth];
    append(line, "[");
    for (int64_t i = 0; i < count; i++) {
        append(line, i ? ", " : "");
        if (layout->shortened && i == EDGE_ITEMS && count - EDGE_ITEMS > EDGE_ITEMS) {
            append(line, "..., ");
            i = count - EDGE_ITEMS;
        }
        append_items(line, layout, elements, depth + 1, position * count + i);
    }
    append(line, "]");
}

static FxcStatus append_value(Executor *executor, Line *line, const PlanPiece *piece, FxcError *error)
{
    Layout layout = {piece->dtype, piece->shape.count, {0}, false};
    size_t count = 1;
    for (int32_t d = 0; d < layout.rank; d++) {
        TRY(fxc_sizes_get(&executor->frame->sizes, executor->frame->variant->indices[piece->shape.first + d],
                          &layout.shape[d], error));
        count *= (size_t)layout.shape[d];
    }
    if (piece->buffer == PLAN_SCALAR) {
        append_element(line, piece->dtype, &layout.shape[0]);
        return FXC_OK;
    }
    if (!count) {
        append(line, "[]");
        return FXC_OK;
    }
    const char *elements = executor->frame->addresses[piece->buffer];
    if (executor->queue.cuda) {
        Block *copy = &executor->printer.elements;
        size_t bytes = count * (piece->dtype.bits / 8);
        TRY(fxc_block_reserve_host(copy, bytes, error));
        TRY(fxc_queue_copy(&executor->queue, COPY_TO_HOST, copy->address, elements, bytes, error));
        TRY(fxc_executor_settle(executor, error));
        elements = copy->address;
    }
    layout.shortened = count > WHOLE_ELEMENTS;
    append_items(line, &layout, elements, 0, 0);
    return FXC_OK;
}

FxcStatus fxc_executor_print(Executor *executor, PlanRange pieces, FxcError *error)
{
    Printer *printer = &executor->printer;
    Line line = {.block = &printer->text};
    if (!executor->queue.cuda) /* values computed from a bad index are not shown */
        TRY(fxc_executor_settle(executor, error));
    append(&line, "");
    for (int32_t i = 0; i < pieces.count; i++) {
        const PlanPiece *piece = &executor->frame->variant->pieces[pieces.first + i];
        append(&line, piece->text);
        if (piece->buffer != PLAN_NONE)
            TRY(append_value(executor, &line, piece, error));
    }
    if (line.out_of_memory)
        return OUT_OF_MEMORY(error);
    if (printer->callback)
        printer->callback(printer->text.address, printer->context);
    else
        puts(printer->text.address);
    return FXC_OK;
}
