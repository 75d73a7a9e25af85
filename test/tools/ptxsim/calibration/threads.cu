// Divergence, calls, local and constant memory, atomics and 16-bit arithmetic, compiled by nvcc.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

__constant__ int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};

struct Walk {
    int steps;
    long long peak;
};

__device__ __noinline__ Walk collatz(const int *start)
{
    Walk walk = {0, *start};
    for (long long value = *start; value != 1; walk.steps++) {
        value = value % 2 ? 3 * value + 1 : value / 2;
        walk.peak = max(walk.peak, value);
    }
    return walk;
}

// The call gets a generic pointer into global, shared or local memory, by lane.
extern "C" __global__ void walks(const int *starts, int *steps, long long *peaks, unsigned *ballots)
{
    __shared__ int shared[64];
    int t = threadIdx.x, local[8];
    for (int i = 0; i < 8; i++)
        local[i] = starts[t] * primes[i];
    shared[t] = starts[t] + 1;
    Walk walk = collatz(t % 3 == 0 ? &starts[t] : t % 3 == 1 ? &shared[t] : &local[t % 8]);
    steps[t] = __shfl_xor_sync(~0u, walk.steps, 1);
    peaks[t] = walk.peak;
    ballots[t] = __ballot_sync(~0u, walk.steps % 2) + __syncthreads_count(walk.steps > 50);
}

extern "C" __global__ void histogram(const unsigned char *values, unsigned *counts, float *sum, int *largest)
{
    __shared__ unsigned bins[16];
    if (threadIdx.x < 16)
        bins[threadIdx.x] = 0;
    __syncthreads();
    int value = values[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(&bins[value / 16], 1);
    atomicAdd(sum, (float)value);
    atomicMax(largest, -value);
    __syncthreads();
    if (threadIdx.x < 16)
        atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}

extern "C" __global__ void pairs(__half2 *x, const __half2 *y, __nv_bfloat162 *u, const __nv_bfloat162 *v)
{
    int t = threadIdx.x;
    x[t] = __hmax2(__hmul2_rn(x[t], y[t]), __hneg2(__hadd2_rn(x[t], __hlt2(x[t], y[t]))));
    u[t] = __hmin2(__hmul2_rn(u[t], v[t]), __habs2(__hsub2_rn(u[t], v[t])));
}

// Byte k of each result is byte (picks >> 4k) % 8 of the pair. Then 1024 + a byte, as halves, less 1024.
extern "C" __global__ void bytes(unsigned *x, unsigned *y, const unsigned *picks)
{
    int t = threadIdx.x;
    unsigned own = x[t], biased = __byte_perm(own, 0x64, 0x4340);
    x[t] = __byte_perm(own, y[t], picks[t]);
    ((__half2 *)y)[t] = __hsub2_rn(*(__half2 *)&biased, __float2half2_rn(1024));
}
