/* limits THREADS MEGABYTES: prints this machine's f32 multiply-add peak in GFLOP/s, and in GB/s how fast the threads
 * read a buffer of that size. Each is the best of several tries. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __AVX512F__
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, STREAMS = 4, ROUNDS = 4000000, TRIES = 7, MOST_THREADS = 1024, BYTES_A_TRY = 1 << 29 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

typedef struct {
    pthread_t thread;
    Vector *data;
    size_t count, passes;
    volatile float sink;
} Share;

static void *multiply_add(void *argument)
{
    Share *share = argument;
    Vector sums[CHAINS], factor = (Vector){0} + share->sink * 0 + 0.5F;
    for (int k = 0; k < CHAINS; k++)
        sums[k] = factor + (float)k;
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 12
        for (int k = 0; k < CHAINS; k++)
            sums[k] = sums[k] * factor + factor;
    }
    for (int k = 0; k < CHAINS; k++)
        share->sink += sums[k][0];
    return NULL;
}

static void *read_all(void *argument)
{
    Share *share = argument;
    size_t length = share->count / STREAMS;
    for (size_t pass = 0; pass < share->passes; pass++) {
        Vector sums[STREAMS] = {0};
        for (size_t i = 0; i < length; i++) {
#pragma GCC unroll 4
            for (size_t k = 0; k < STREAMS; k++)
                sums[k] += share->data[k * length + i];
        }
        for (int k = 0; k < STREAMS; k++)
            share->sink += sums[k][0];
    }
    return NULL;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double best_seconds(void *(*work)(void *), Share *shares, long threads)
{
    double best = 1e9;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        double start = now();
        for (long t = 0; t < threads; t++)
            if (pthread_create(&shares[t].thread, NULL, work, &shares[t]))
                abort();
        for (long t = 0; t < threads; t++)
            pthread_join(shares[t].thread, NULL);
        double seconds = now() - start;
        best = seconds < best ? seconds : best;
    }
    return best;
}

int main(int count, char **words)
{
    static Share shares[MOST_THREADS];
    long threads = count == 3 ? strtol(words[1], NULL, 10) : 0;
    if (threads < 1 || threads > MOST_THREADS)
        return 2;
    size_t vectors = (size_t)(strtod(words[2], NULL) * 1e6) / sizeof(Vector) / (size_t)threads + STREAMS;
    size_t bytes = vectors * sizeof(Vector), passes = BYTES_A_TRY / bytes + 1;
    for (long t = 0; t < threads; t++) {
        shares[t] = (Share){.data = aligned_alloc(sizeof(Vector), bytes), .count = vectors, .passes = passes};
        if (!shares[t].data)
            return 1;
        memset(shares[t].data, 0x30, bytes);
    }
    double operations = 2.0 * LANES * CHAINS * ROUNDS * (double)threads,
           read = (double)(bytes * passes) * (double)threads;
    double arithmetic = operations / best_seconds(multiply_add, shares, threads);
    printf("%.1f %.1f\n", arithmetic / 1e9, read / best_seconds(read_all, shares, threads) / 1e9);
    return 0;
}
