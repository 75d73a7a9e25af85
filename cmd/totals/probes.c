/* The multiply-adds are in assembly, so that their rate does not depend on how fxc was built. */
#include "cmd/totals/probes.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "cmd/driver/process.h"
#include "lib/base/list.h"

enum { CHAINS = 12, TRIPS = 1 << 18, LINE_BYTES = 64, STREAMS = 4, BYTES_IN_A_ROUND = 1 << 25, FEWEST_ROUNDS = 3 };
enum { MOST_TEAMS = 5 };
static const double probe_seconds = 0.02;

/* ---- Multiply-adds ---- */

/* `step` serves each of the independent chains, whose register is \k. All registers hold zeros. */
#define EACH_CHAIN(step) ".irp k,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n.endr\n"
#define EACH_REGISTER(step) EACH_CHAIN(step) ".irp k,12,13\n" step "\n.endr\n"
#define REGISTERS(r)                                                                                                   \
    r "0", r "1", r "2", r "3", r "4", r "5", r "6", r "7", r "8", r "9", r "10", r "11", r "12", r "13"

typedef struct {
    const char *type;
    int vector_bytes;
    unsigned dots;  /* what the target must have */
    int operations; /* in one step */
    void (*run)(void);
} Probe;

#if defined(__x86_64__)

#define LOOP(name, clear, step, end)                                                                                   \
    static void name(void)                                                                                             \
    {                                                                                                                  \
        long trips = TRIPS;                                                                                            \
        __asm__ volatile(EACH_REGISTER(clear) "1:\n" EACH_CHAIN(step) "dec %0\njnz 1b\n" end                           \
                         : "+r"(trips)                                                                                 \
                         :                                                                                             \
                         : "cc", REGISTERS("xmm"));                                                                    \
    }
#define SSE(name, multiply, add)                                                                                       \
    LOOP(name, "pxor %%xmm\\k, %%xmm\\k",                                                                              \
         "movaps %%xmm12, %%xmm13\n" multiply " %%xmm12, %%xmm13\n" add " %%xmm13, %%xmm\\k", "")
#define AVX(name, step) LOOP(name, "vpxor %%xmm\\k, %%xmm\\k, %%xmm\\k", step, "vzeroupper")
#define FUSED(name, r, op) AVX(name, op " %%" r "12, %%" r "13, %%" r "\\k")
#define UNFUSED(name, r, multiply, add)                                                                                \
    AVX(name, multiply " %%" r "12, %%" r "12, %%" r "13\n" add " %%" r "13, %%" r "\\k, %%" r "\\k")

SSE(f32_16, "mulps", "addps")
SSE(f64_16, "mulpd", "addpd")
SSE(i16_16, "pmaddwd", "paddd")
SSE(i8_16, "pmaddubsw", "paddw")
FUSED(f32_32, "ymm", "vfmadd231ps")
FUSED(f64_32, "ymm", "vfmadd231pd")
UNFUSED(i16_32, "ymm", "vpmaddwd", "vpaddd")
UNFUSED(i8_32, "ymm", "vpmaddubsw", "vpaddw")
FUSED(f32_64, "zmm", "vfmadd231ps")
FUSED(f64_64, "zmm", "vfmadd231pd")
UNFUSED(i16_64, "zmm", "vpmaddwd", "vpaddd")
UNFUSED(i8_64, "zmm", "vpmaddubsw", "vpaddw")
FUSED(i16_vnni, "zmm", "vpdpwssd")
FUSED(i8_vnni, "zmm", "vpdpbusd")

/* The first that suits is taken. */
static const Probe probes[] = {
    {"i8", 64, DOTS_MIXED_QUADS, 128, i8_vnni},
    {"i16", 64, DOTS_MIXED_QUADS, 64, i16_vnni},
    {"f32", 64, 0, 32, f32_64},
    {"f64", 64, 0, 16, f64_64},
    {"i16", 64, 0, 64, i16_64},
    {"i8", 64, 0, 128, i8_64},
    {"f32", 32, 0, 16, f32_32},
    {"f64", 32, 0, 8, f64_32},
    {"i16", 32, 0, 32, i16_32},
    {"i8", 32, 0, 64, i8_32},
    {"f32", 16, 0, 8, f32_16},
    {"f64", 16, 0, 4, f64_16},
    {"i16", 16, 0, 16, i16_16},
    {"i8", 16, DOTS_BYTE_PAIRS, 32, i8_16},
};

#else

#define LOOP(name, step)                                                                                               \
    static void name(void)                                                                                             \
    {                                                                                                                  \
        long trips = TRIPS;                                                                                            \
        __asm__ volatile(EACH_REGISTER("movi v\\k\\().16b, #0") "1:\n" EACH_CHAIN(step) "subs %0, %0, #1\nb.ne 1b"     \
                         : "+r"(trips)                                                                                 \
                         :                                                                                             \
                         : "cc", REGISTERS("v"));                                                                      \
    }

LOOP(f32_16, "fmla v\\k\\().4s, v12.4s, v13.4s")
LOOP(f64_16, "fmla v\\k\\().2d, v12.2d, v13.2d")
LOOP(i16_16, "smlal v\\k\\().4s, v12.4h, v13.4h")
/* Encoded, since GNU as takes these only if the whole file is for Armv8.2. */
LOOP(i8_dot, ".inst 0x4e8d9580 + \\k")    /* sdot vk.4s, v12.16b, v13.16b */
LOOP(i8_matrix, ".inst 0x4e8da580 + \\k") /* smmla, likewise */

/* The first that suits is taken. */
static const Probe probes[] = {
    {"i8", 16, DOTS_MATRICES, 64, i8_matrix},
    {"i8", 16, DOTS_SIGNED_QUADS, 32, i8_dot},
    {"f32", 16, 0, 8, f32_16},
    {"f64", 16, 0, 4, f64_16},
    {"i16", 16, 0, 8, i16_16},
};

#endif

/* ---- Rounds, which all threads start together ---- */

typedef struct Member Member;

typedef struct {
    const Probe *probe;   /* NULL to read */
    size_t bytes, passes; /* for each thread */
    pthread_mutex_t gate; /* held until the threads are counted */
    pthread_barrier_t barrier;
    Member *members;
    int count, rounds;
    double start, least;
    bool is_over;
    bool was_spread; /* in the best round, each thread had a processor of its own */
} Team;

struct Member {
    Team *team;
    pthread_t thread;
    char *buffer;
    double start, end;
    int processor;
};

/* One load moves a whole cache line. Several streams keep the prefetchers busy. */
static void read_lines(const volatile char *buffer, size_t bytes, size_t passes)
{
    size_t length = bytes / STREAMS;
    while (passes--)
        for (const volatile char *line = buffer; line < buffer + length; line += LINE_BYTES) {
            (void)line[0];
            (void)line[length];
            (void)line[2 * length];
            (void)line[3 * length];
        }
}

static void end_round(Team *team)
{
    double start = INFINITY, end = 0;
    cpu_set_t used = {0};
    for (int k = 0; k < team->count; k++) {
        start = fmin(start, team->members[k].start);
        end = fmax(end, team->members[k].end);
        CPU_SET((size_t)team->members[k].processor, &used);
    }
    if (end - start < team->least)
        team->was_spread = CPU_COUNT(&used) == team->count;
    team->least = fmin(team->least, end - start);
    if (!team->rounds++)
        team->start = start;
    team->is_over = team->rounds >= FEWEST_ROUNDS && end - team->start >= probe_seconds;
}

static void *take_part(void *context)
{
    Member *member = context;
    Team *team = member->team;
    pthread_mutex_lock(&team->gate);
    pthread_mutex_unlock(&team->gate);
    if (member->buffer)
        memset(member->buffer, 1, team->bytes); /* so that its pages are real, and near this thread */
    for (pthread_barrier_wait(&team->barrier); !team->is_over; pthread_barrier_wait(&team->barrier)) {
        member->start = seconds_now();
        if (member->buffer)
            read_lines(member->buffer, team->bytes, team->passes);
        else
            team->probe->run();
        member->end = seconds_now();
        member->processor = sched_getcpu();
        pthread_barrier_wait(&team->barrier);
        if (member == team->members)
            end_round(team);
    }
    return NULL;
}

/* The rounds that the threads together finish in a second. */
static double team_rate(Team *team, int threads, char *buffer)
{
    Arena *arena = arena_create();
    team->members = NEW_ARRAY(arena, Member, threads);
    team->least = INFINITY;
    for (int k = 0; k < threads; k++)
        team->members[k] = (Member){team, .buffer = buffer ? buffer + (size_t)k * team->bytes : NULL};
    pthread_mutex_init(&team->gate, NULL);
    pthread_mutex_lock(&team->gate);
    for (team->count = 1; team->count < threads; team->count++)
        if (pthread_create(&team->members[team->count].thread, NULL, take_part, &team->members[team->count]))
            break;
    pthread_barrier_init(&team->barrier, NULL, (unsigned)team->count);
    pthread_mutex_unlock(&team->gate);
    take_part(team->members);
    for (int k = 1; k < team->count; k++)
        pthread_join(team->members[k].thread, NULL);
    pthread_barrier_destroy(&team->barrier);
    pthread_mutex_destroy(&team->gate);
    arena_destroy(arena);
    return team->count == threads && team->least > 0 ? threads / team->least : 0;
}

/* Soon after a model has run, the system may put new threads on one core and leave them there. */
static double best_rate(Team job, int threads, char *buffer)
{
    double rate = 0;
    Team team = job;
    for (int k = 0; k < MOST_TEAMS && !team.was_spread; k++) {
        team = job;
        rate = fmax(rate, team_rate(&team, threads, buffer));
    }
    return rate;
}

double probe_products(const Target *target, const char *type, int threads)
{
    for (const Probe *probe = probes; probe < probes + COUNT_OF(probes); probe++)
        if (!strcmp(probe->type, type) && probe->vector_bytes == target->vector_bytes && !(probe->dots & ~target->dots))
            return best_rate((Team){probe}, threads, NULL) * TRIPS * CHAINS * probe->operations;
    return 0;
}

double probe_reading(size_t bytes, int threads)
{
    /* An odd number of lines keeps the streams out of each other's cache sets. */
    size_t unit = (size_t)STREAMS * LINE_BYTES, each = (bytes / (size_t)threads / unit | 1) * unit;
    Team team = {.bytes = each, .passes = BYTES_IN_A_ROUND / each + 1};
    char *buffer = aligned_alloc(LINE_BYTES, each * (size_t)threads);
    double rate = buffer ? best_rate(team, threads, buffer) * (double)(each * team.passes) : 0;
    free(buffer);
    return rate;
}
