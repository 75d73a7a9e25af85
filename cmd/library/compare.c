#include "cmd/library/compare.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cmd/library/tensors.h"

/* 1e-4, or two units in the last place where the type has fewer digits than that. */
static double default_relative_tolerance(DType dtype)
{
    return dtype_is_narrow_float(dtype) ? ldexp(2, -dtype_format(dtype).fraction_bits) : 1e-4;
}

Tolerance options_tolerance(Arena *arena, const Options *options, DType dtype)
{
    bool given = OPTION_GIVEN(options, relative_tolerance);
    Tolerance tolerance = {given ? options->relative_tolerance : default_relative_tolerance(dtype),
                           options->absolute_tolerance};
    tolerance.text = arena_format(arena, "rtol %g%s, atol %g%s", tolerance.relative,
                                  option_origin(arena, options, OPTION_ROW_relative_tolerance), tolerance.absolute,
                                  option_origin(arena, options, OPTION_ROW_absolute_tolerance));
    return tolerance;
}

const char *tolerance_remark(Arena *arena, const Options *options)
{
    static const int rows[] = {OPTION_ROW_relative_tolerance, OPTION_ROW_absolute_tolerance,
                               OPTION_ROW_ignore_non_float};
    const double values[] = {options->relative_tolerance, options->absolute_tolerance, options->ignore_non_float};
    Text text = {arena};
    for (int k = 0; k < COUNT_OF(rows); k++) {
        const char *origin = option_origin(arena, options, rows[k]);
        if (*origin)
            text_format(&text, "%s%s %g%s", text.length ? ", " : " with ", option_table[rows[k]].name, values[k],
                        origin);
    }
    return text_string(&text);
}

bool is_left_out(const Options *options, const StoredTensor *got, const StoredTensor *expected)
{
    return options->ignore_non_float && !dtype_is_float(dtype_part(got->dtype)) &&
           !dtype_is_float(dtype_part(expected->dtype));
}

typedef struct {
    double error, allowed;
} Distance;

static Distance distance_between(Scalar got, Scalar expected, DType dtype, Tolerance tolerance)
{
    if (!dtype_is_float(dtype)) {
        uint64_t a = (uint64_t)got.integer, b = (uint64_t)expected.integer;
        bool is_less = dtype_is_signed(dtype) ? got.integer < expected.integer : a < b;
        return (Distance){(double)(is_less ? b - a : a - b), 0};
    }
    if (got.real == expected.real || (isnan(got.real) && isnan(expected.real)))
        return (Distance){0, 0};
    if (!isfinite(got.real) || !isfinite(expected.real))
        return (Distance){INFINITY, 0};
    return (Distance){fabs(got.real - expected.real), tolerance.absolute + tolerance.relative * fabs(expected.real)};
}

/* A complex number's error is the length of its parts' errors, and is held against its magnitude. */
static Distance distance_at(const StoredTensor *got, const StoredTensor *expected, size_t position, Tolerance tolerance)
{
    DType dtype = dtype_part(got->dtype);
    if (dtype == got->dtype)
        return distance_between(tensor_get(got, position), tensor_get(expected, position), dtype, tolerance);
    double error = 0, magnitude = 0;
    for (size_t k = 2 * position; k < 2 * position + 2; k++) {
        Scalar part = tensor_get(expected, k);
        error = hypot(error, distance_between(tensor_get(got, k), part, dtype, tolerance).error);
        magnitude = hypot(magnitude, isfinite(part.real) ? part.real : 0);
    }
    return (Distance){error, tolerance.absolute + tolerance.relative * magnitude};
}

static void print_element(Text *text, const StoredTensor *tensor, size_t position)
{
    if (dtype_is_complex(tensor->dtype)) {
        int digits = tensor->dtype == DTYPE_C128 ? 17 : 9;
        text_format(text, "%.*g%+.*gj", digits, tensor_get(tensor, 2 * position).real, digits,
                    tensor_get(tensor, 2 * position + 1).real);
        return;
    }
    Scalar value = tensor_get(tensor, position);
    if (dtype_is_float(tensor->dtype))
        text_format(text, "%.*g", tensor->dtype == DTYPE_F64 ? 17 : 9, value.real);
    else if (dtype_is_signed(tensor->dtype))
        text_format(text, "%" PRId64, value.integer);
    else
        text_format(text, "%" PRIu64, (uint64_t)value.integer);
}

static const char *coordinates_text(Arena *arena, const StoredTensor *tensor, size_t position)
{
    int64_t *coordinates = NEW_ARRAY(arena, int64_t, tensor->rank);
    for (int d = tensor->rank - 1; d >= 0; d--) {
        coordinates[d] = (int64_t)position % tensor->sizes[d];
        position /= (size_t)tensor->sizes[d];
    }
    return sizes_text(arena, coordinates, tensor->rank);
}

bool tensors_agree(const StoredTensor *got, const StoredTensor *expected, Tolerance tolerance, Text *summary)
{
    const char *type = tensor_type_text(summary->arena, got);
    const char *expected_type = tensor_type_text(summary->arena, expected);
    if (strcmp(type, expected_type) != 0) {
        text_format(summary, "is %s, expected %s", type, expected_type);
        return false;
    }
    size_t count = got->bytes / (size_t)dtype_bytes(got->dtype), wrong = 0, worst = 0;
    double largest_error = 0, largest_excess = 0;
    for (size_t k = 0; k < count; k++) {
        Distance distance = distance_at(got, expected, k, tolerance);
        double excess = distance.error - distance.allowed;
        largest_error = fmax(largest_error, distance.error);
        wrong += excess > 0;
        if (excess > largest_excess) {
            largest_excess = excess;
            worst = k;
        }
    }
    if (!wrong) {
        text_format(summary, "matches: %s, largest error %.3g", type, largest_error);
        if (dtype_is_float(dtype_part(got->dtype)))
            text_format(summary, " (%s)", tolerance.text);
        return true;
    }
    text_format(summary, "differs in %zu of %zu elements, most at %s: got ", wrong, count,
                coordinates_text(summary->arena, got, worst));
    print_element(summary, got, worst);
    text_append(summary, ", expected ");
    print_element(summary, expected, worst);
    if (dtype_is_float(dtype_part(got->dtype)))
        text_format(summary, " (%s)", tolerance.text);
    return false;
}
