/* A tile is one block of each of several rows, with a row in each lane, so that every inner loop vectorises. */
#include "passes/quantize/blocks.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "lib/base/tasks.h"

enum { BLOCK = QUANTIZATION_BLOCK, LANES = 16, STRIP_ELEMENTS = 1 << 17 };

typedef float Lanes[LANES];

typedef struct {
    BlockRequest request;
    Blocks *blocks;
    int64_t rows, columns, blocks_in_row;
    float least_code, most_code;
    float largest; /* that the weight's type holds */
} Job;

/* The rows of one task. */
typedef struct {
    const Job *job;
    int64_t first, end;
    double squared_error, squared_norm;
    bool is_finite, scales_fit;
} Strip;

typedef struct {
    Lanes x[BLOCK]; /* over the extreme, so that no sum overflows */
    Lanes extreme;  /* the element of the largest magnitude */
} Tile;

static float from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* scalar_from_bits and scalar_to_bits would take most of the time. The factor is between the two exponents' biases. */
static float widened(uint16_t half, DType dtype)
{
    if (dtype == DTYPE_BF16)
        return from_bits((uint32_t)half << 16);
    uint32_t magnitude = half & 0x7fffU;
    float value = magnitude < 0x400    ? (float)magnitude * 0x1p-24F
                  : magnitude < 0x7c00 ? from_bits(magnitude << 13) * 0x1p112F
                                       : INFINITY;
    return from_bits(to_bits(value) | (half & 0x8000U) << 16);
}

/* To the nearest, and never to zero from anything else. The value is within the type's range. */
static uint16_t narrowed(float value, DType dtype)
{
    float size = fabsf(value);
    uint32_t magnitude = dtype == DTYPE_BF16 ? (to_bits(size) + 0x8000) >> 16
                         : size < 0x1p-14F   ? (uint32_t)(size * 0x1p24F + 0.5F)
                                             : (to_bits(size * 0x1p-112F) + 0x1000) >> 13;
    return (uint16_t)((magnitude ? magnitude : value != 0) | (to_bits(value) >> 16 & 0x8000));
}

static float element_at(const char *place, DType dtype)
{
    uint16_t half;
    float single;
    if (dtype == DTYPE_F32) {
        memcpy(&single, place, sizeof single);
        return single;
    }
    memcpy(&half, place, sizeof half);
    return widened(half, dtype);
}

static const char *row_start(const Job *job, int64_t row)
{
    const SourceWeight *weight = job->request.weight;
    int64_t offset = 0;
    for (int d = weight->shape.rank - 1; d >= 0; d--) {
        int64_t size = d == job->request.k_axis ? 1 : weight->shape.sizes[d]->value;
        offset += row % size * weight->strides[d];
        row /= size;
    }
    return (const char *)weight->data + offset * dtype_bytes(weight->dtype);
}

/* False if an element is not finite. */
static bool load_tile(const Job *job, const char *const *rows, int64_t block, Tile *tile)
{
    const SourceWeight *weight = job->request.weight;
    int64_t step = weight->strides[job->request.k_axis] * dtype_bytes(weight->dtype), first = block * BLOCK;
    int count = job->columns - first < BLOCK ? (int)(job->columns - first) : BLOCK;
    DType dtype = weight->dtype;
    for (int k = 0; k < count; k++)
        for (int lane = 0; lane < LANES; lane++)
            tile->x[k][lane] = element_at(rows[lane] + (first + k) * step, dtype);
    memset(tile->x + count, 0, (size_t)(BLOCK - count) * sizeof(Lanes));

    Lanes extreme = {0}, zeros = {0};
    for (int k = 0; k < BLOCK; k++)
        for (int lane = 0; lane < LANES; lane++) {
            float x = tile->x[k][lane];
            extreme[lane] = fabsf(x) > fabsf(extreme[lane]) ? x : extreme[lane];
            zeros[lane] += x * 0;
        }
    Lanes divisor;
    for (int lane = 0; lane < LANES; lane++) {
        if (zeros[lane] != 0)
            return false;
        tile->extreme[lane] = extreme[lane];
        divisor[lane] = extreme[lane] == 0 ? 1 : extreme[lane];
    }
    for (int k = 0; k < BLOCK; k++)
        for (int lane = 0; lane < LANES; lane++)
            tile->x[k][lane] /= divisor[lane];
    return true;
}

/* The sum has no fraction, so this rounds without a call. */
static float nearest_code(float x, float least, float most)
{
    x = x > least ? x : least;
    x = x < most ? x : most;
    float shifted = x + 0x1.8p23F;
    return shifted - 0x1.8p23F;
}

/* Tries each of these for the extreme's code before rounding, fits a scale to the codes by least squares, and keeps
 * the best. A negative one lets the extreme use the code -8, which has no positive twin. */
static const float nibble_trials[] = {-8, -8.3F, -7.7F, -8.6F, -7.4F, -8.95F, -7.1F, -9.4F, -6.8F, 7, 7.4F, 6.6F};
static const float byte_trials[] = {127, 126, 125, 124, 123, 122};

/* Gives each scale over its extreme. */
static void search_scales(const Job *job, const Tile *tile, float *scales)
{
    bool is_nibbles = job->request.bits == 4;
    const float *trials = is_nibbles ? nibble_trials : byte_trials;
    int count = is_nibbles ? COUNT_OF(nibble_trials) : COUNT_OF(byte_trials);
    float least = job->least_code, most = job->most_code;
    Lanes best, best_scale = {0};
    for (int lane = 0; lane < LANES; lane++)
        best[lane] = INFINITY;
    for (int t = 0; t < count; t++) {
        /* Sums of the residuals, since the difference of two large sums would hide an error of 8 bits. */
        Lanes residuals = {0}, products = {0}, codes = {0};
        float trial = trials[t];
        for (int k = 0; k < BLOCK; k++)
            for (int lane = 0; lane < LANES; lane++) {
                float x = tile->x[k][lane] * trial, code = nearest_code(x, least, most), residual = x - code;
                residuals[lane] += residual * residual;
                products[lane] += code * residual;
                codes[lane] += code * code;
            }
        for (int lane = 0; lane < LANES; lane++) {
            float stretch = products[lane] / (codes[lane] + FLT_MIN);
            float error = (residuals[lane] - stretch * products[lane]) / (trial * trial);
            best_scale[lane] = error < best[lane] ? (1 + stretch) / trial : best_scale[lane];
            best[lane] = error < best[lane] ? error : best[lane];
        }
    }
    memcpy(scales, best_scale, sizeof best_scale);
}

/* Far down among its subnormal numbers, f16 has too few digits. */
static bool fits_f16(float scale)
{
    return scale == 0 || (fabsf(scale) >= 0x1p-21F && fabsf(scale) <= 65504);
}

/* Rounds by the scales as they are stored. Rows from `count` on are copies that fill the tile. */
static void store_tile(Strip *strip, const Tile *tile, const float *scales, int64_t place, int count)
{
    const Job *job = strip->job;
    Blocks *blocks = job->blocks;
    Lanes step, least, most, errors = {0}, norms = {0};
    for (int lane = 0; lane < LANES; lane++) {
        float wanted = scales[lane] * tile->extreme[lane];
        strip->scales_fit &= blocks->scale_type != DTYPE_F16 || fits_f16(wanted);
        uint16_t bits = narrowed(wanted, blocks->scale_type);
        float scale = widened(bits, blocks->scale_type);
        if (lane < count)
            blocks->scales[place + lane * job->blocks_in_row] = bits;
        step[lane] = scale == 0 ? 1 : scale / tile->extreme[lane];
        /* No code may round up to what the weight's type cannot hold. */
        float reach = fabsf(scale) > job->largest / 128 ? (float)floor((double)job->largest / fabsf(scale)) : 128;
        least[lane] = -reach > job->least_code ? -reach : job->least_code;
        most[lane] = reach < job->most_code ? reach : job->most_code;
    }
    int codes[BLOCK][LANES];
    for (int k = 0; k < BLOCK; k++)
        for (int lane = 0; lane < LANES; lane++) {
            float x = tile->x[k][lane], code = nearest_code(x / step[lane], least[lane], most[lane]);
            float error = x - code * step[lane];
            errors[lane] += error * error;
            norms[lane] += x * x;
            codes[k][lane] = (int)code;
        }
    int bits = job->request.bits;
    for (int lane = 0; lane < count; lane++) {
        double unit = (double)tile->extreme[lane] * tile->extreme[lane];
        strip->squared_error += unit * errors[lane];
        strip->squared_norm += unit * norms[lane];
        uint8_t *bytes = (uint8_t *)blocks->codes + (place + lane * job->blocks_in_row) * (BLOCK * bits / 8);
        for (int k = 0; bits == 8 && k < BLOCK; k++)
            bytes[k] = (uint8_t)codes[k][lane];
        for (int k = 0; bits == 4 && k < BLOCK; k += 2)
            bytes[k / 2] = (uint8_t)((codes[k][lane] + NIBBLE_ZERO) | (codes[k + 1][lane] + NIBBLE_ZERO) << 4);
    }
}

static void quantize_strip(void *context, int worker)
{
    (void)worker;
    Strip *strip = context;
    const Job *job = strip->job;
    for (int64_t row = strip->first; row < strip->end; row += LANES) {
        int count = strip->end - row < LANES ? (int)(strip->end - row) : LANES;
        const char *rows[LANES];
        for (int lane = 0; lane < LANES; lane++)
            rows[lane] = row_start(job, lane < count ? row + lane : row);
        for (int64_t block = 0; block < job->blocks_in_row; block++) {
            Tile tile;
            Lanes scales;
            strip->is_finite = load_tile(job, rows, block, &tile);
            if (!strip->is_finite)
                return;
            search_scales(job, &tile, scales);
            store_tile(strip, &tile, scales, row * job->blocks_in_row + block, count);
        }
    }
}

/* Returns the strips taken together. */
static Strip run_job(const Job *job, int threads)
{
    Arena *scratch = arena_create();
    int64_t height = (STRIP_ELEMENTS / job->columns / LANES + 1) * LANES;
    TaskList tasks = {0};
    for (int64_t row = 0; row < job->rows; row += height) {
        Strip strip = {job, row, row + height < job->rows ? row + height : job->rows, .scales_fit = true};
        PUSH(scratch, tasks, (Task){quantize_strip, COPY_ARRAY(scratch, Strip, &strip, 1), -row});
    }
    tasks_run(tasks, threads, NULL);
    Strip whole = {.is_finite = true, .scales_fit = true};
    FOR_EACH (task, tasks) {
        const Strip *strip = task->context;
        whole.squared_error += strip->squared_error;
        whole.squared_norm += strip->squared_norm;
        whole.is_finite &= strip->is_finite;
        whole.scales_fit &= strip->scales_fit;
    }
    arena_destroy(scratch);
    return whole;
}

bool quantize_blocks(Arena *arena, BlockRequest request, int threads, Blocks *blocks)
{
    const SourceWeight *weight = request.weight;
    Job job = {request, blocks, 1, weight->shape.sizes[request.k_axis]->value};
    for (int d = 0; d < weight->shape.rank; d++)
        job.rows *= d == request.k_axis ? 1 : weight->shape.sizes[d]->value;
    job.blocks_in_row = (job.columns + BLOCK - 1) / BLOCK;
    job.least_code = request.bits == 4 ? -8 : -127;
    job.most_code = request.bits == 4 ? 7 : 127;
    job.largest = weight->dtype == DTYPE_F16 ? 65504 : weight->dtype == DTYPE_BF16 ? 0x1.fep127F : FLT_MAX;

    int64_t count = job.rows * job.blocks_in_row;
    *blocks = (Blocks){arena_allocate(arena, (size_t)count, (size_t)(BLOCK * request.bits / 8)),
                       NEW_ARRAY(arena, uint16_t, count), DTYPE_F16};
    Strip whole = run_job(&job, threads);
    if (whole.is_finite && !whole.scales_fit) {
        blocks->scale_type = DTYPE_BF16;
        whole = run_job(&job, threads);
    }
    blocks->error = whole.squared_norm > 0 ? sqrt(whole.squared_error / whole.squared_norm) : 0;
    return whole.is_finite;
}
