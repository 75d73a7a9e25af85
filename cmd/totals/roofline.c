#include "cmd/totals/roofline.h"

#include <math.h>
#include <string.h>

#include "cmd/totals/probes.h"
#include "cmd/totals/table.h"
#include "lib/base/words.h"
#include "runtime/cuda_driver.h"
#include "runtime/host.h"

/* Of the buffers that are read. The first is for each thread, and is past its first cache. */
enum { SMALLEST_BUFFER = 1 << 17, LARGEST_BUFFER = 1 << 28 };
enum { ATTRIBUTE_CLOCK_KHZ = 13, ATTRIBUTE_MEMORY_CLOCK_KHZ = 36, ATTRIBUTE_MEMORY_BUS_BITS = 37 };

typedef struct {
    const char *type;
    double rate;
} Peak;

typedef struct {
    double bytes, rate;
} Bandwidth;

struct Roofline {
    Arena *arena;
    const Target *target;
    int threads;
    int capability, multiprocessors; /* of a GPU, like the next two */
    double clock, memory_rate;
    LIST(Peak) peaks;
    LIST(Bandwidth) bandwidths; /* the smallest first */
};

/* NVIDIA's dense multiply-adds in a cycle of one multiprocessor. The tensor cores of the other capabilities differ from
 * card to card in ways that no attribute shows. */
static const struct {
    int capability, f32, f64, half;
} gpu_rates[] = {{80, 64, 32, 1024},  {86, 128, 2}, {87, 128}, {89, 128, 2},
                 {90, 128, 64, 2048}, {100, 128},   {120, 128}};

static bool is_half(const char *type)
{
    return !strcmp(type, "f16") || !strcmp(type, "bf16");
}

/* The rate of the tensor cores against that for halves; 0 for a type that fxc multiplies without them. */
static double tensor_core_factor(const char *type)
{
    return is_half(type) ? 1 : !strcmp(type, "i8") ? 2 : !strcmp(type, "tf32") ? 0.5 : 0;
}

static double gpu_peak(const Roofline *roofline, const char *type)
{
    for (int k = 0; k < COUNT_OF(gpu_rates); k++) {
        if (gpu_rates[k].capability != roofline->capability)
            continue;
        double lanes = !strcmp(type, "f32")   ? gpu_rates[k].f32
                       : !strcmp(type, "f64") ? gpu_rates[k].f64
                                              : gpu_rates[k].half * tensor_core_factor(type);
        return 2 * lanes * roofline->multiprocessors * roofline->clock;
    }
    return 0;
}

static bool read_gpu(Roofline *roofline)
{
    Cuda *cuda;
    FxcError error;
    if (fxc_cuda_open(0, &cuda, &error) != FXC_OK)
        return false;
    int clock = 0, memory_clock = 0, bus = 0;
    const Target *target = roofline->target;
    bool is_known = (target->has_wgmma ? cuda->capability == target->rank : cuda->capability >= target->rank) &&
                    fxc_cuda_multiprocessors(cuda, &roofline->multiprocessors, &error) == FXC_OK &&
                    !cuda->cuDeviceGetAttribute(&clock, ATTRIBUTE_CLOCK_KHZ, cuda->device) &&
                    !cuda->cuDeviceGetAttribute(&memory_clock, ATTRIBUTE_MEMORY_CLOCK_KHZ, cuda->device) &&
                    !cuda->cuDeviceGetAttribute(&bus, ATTRIBUTE_MEMORY_BUS_BITS, cuda->device);
    roofline->capability = cuda->capability;
    roofline->clock = clock * 1e3;
    roofline->memory_rate = 2 * (memory_clock * 1e3) * bus / 8; /* two transfers in a cycle */
    fxc_cuda_close(cuda);
    return is_known;
}

static bool is_gpu(const Roofline *roofline)
{
    return roofline->target->backend->device == DEVICE_CUDA;
}

Roofline *roofline_create(Arena *arena, const Target *target, int threads)
{
    int processors = fxc_host_processors();
    Roofline roofline = {arena, target, threads && threads < processors ? threads : processors};
    bool runs = is_gpu(&roofline) ? read_gpu(&roofline) : !fxc_host_lacks(target->name);
    return runs ? COPY_ARRAY(arena, Roofline, &roofline, 1) : NULL;
}

static double peak(Roofline *roofline, const char *type)
{
    FOR_EACH (known, roofline->peaks)
        if (!strcmp(known->type, type))
            return known->rate;
    double rate = is_gpu(roofline) ? gpu_peak(roofline, type)
                  : is_half(type)  ? peak(roofline, "f32")
                                   : probe_products(roofline->target, type, roofline->threads);
    PUSH(roofline->arena, roofline->peaks, (Peak){type, rate});
    return rate;
}

static double bandwidth(Roofline *roofline, double bytes)
{
    if (is_gpu(roofline))
        return roofline->memory_rate;
    bytes = fmin(fmax(bytes, (double)SMALLEST_BUFFER * roofline->threads), LARGEST_BUFFER);
    FOR_EACH (known, roofline->bandwidths)
        if (known->bytes == bytes)
            return known->rate;
    Bandwidth measured = {bytes, probe_reading((size_t)bytes, roofline->threads)};
    PUSH(roofline->arena, roofline->bandwidths, measured);
    Bandwidth *place = &LAST(roofline->bandwidths);
    for (; place > roofline->bandwidths.items && place[-1].bytes > bytes; place--)
        *place = place[-1];
    *place = measured;
    return measured.rate;
}

static double seconds_at(double amount, double rate)
{
    return rate > 0 ? amount / rate : 0;
}

Floor roofline_floor(Roofline *roofline, Work work, const char *product_type, double all_weights)
{
    Floor least = {0};
    if (work.other_flops > 0)
        least.arithmetic = seconds_at(work.other_flops, peak(roofline, "f32"));
    if (work.products > 0 && product_type)
        least.arithmetic = fmax(least.arithmetic, seconds_at(work.products, peak(roofline, product_type)));
    /* A whole run passes between two reads of a weight, while other data may still be in the smallest cache that holds
     * them. Rounding down to a power of four leaves few sizes to measure. */
    if (work.weight_bytes > 0)
        least.memory = seconds_at(work.weight_bytes, bandwidth(roofline, all_weights));
    double others = work.bytes - work.weight_bytes;
    if (others >= 1)
        least.memory += seconds_at(others, bandwidth(roofline, ldexp(1, ilogb(others) & ~1)));
    return least;
}

static const char *peak_text(const Roofline *roofline, const Peak *known)
{
    if (known->rate <= 0)
        return arena_format(roofline->arena, "%s unknown, so only its bytes count", known->type);
    const char *remark = is_gpu(roofline)       ? (tensor_core_factor(known->type) > 0 ? " on tensor cores" : "")
                         : is_half(known->type) ? " as f32"
                                                : "";
    return arena_format(roofline->arena, "%s %s%s", known->type, quantity_text(roofline->arena, known->rate, "OP/s"),
                        remark);
}

void roofline_print(Text *text, const Roofline *roofline)
{
    Arena *arena = text->arena;
    StringList peaks = {0}, rates = {0};
    if (is_gpu(roofline)) {
        text_format(text, "  limits, derived from the attributes of GPU 0 (sm_%d, %d multiprocessors at %s):\n",
                    roofline->capability, roofline->multiprocessors, quantity_text(arena, roofline->clock, "Hz"));
        PUSH(arena, rates, quantity_text(arena, roofline->memory_rate, "B/s"));
    } else {
        text_format(text, "  limits, measured just now on %d thread%s with the instructions of %s:\n",
                    roofline->threads, roofline->threads == 1 ? "" : "s", roofline->target->name);
    }
    FOR_EACH (known, roofline->peaks)
        PUSH(arena, peaks, peak_text(roofline, known));
    FOR_EACH (known, roofline->bandwidths)
        PUSH(arena, rates,
             arena_format(arena, "%s from %s", known->rate > 0 ? quantity_text(arena, known->rate, "B/s") : "unknown",
                          quantity_text(arena, known->bytes, "B")));
    if (peaks.count)
        text_format(text, "    arithmetic: %s\n", words_join(arena, peaks, "; "));
    if (rates.count)
        text_format(text, "    memory: %s\n", words_join(arena, rates, "; "));
}
