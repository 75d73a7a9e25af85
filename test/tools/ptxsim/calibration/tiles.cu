// Shared-memory kernels, compiled by nvcc. CUB's own code supplies the block reduction and scan.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

// c = a * b in 64 x 64 tiles, 4 x 4 results a thread.
extern "C" __global__ void sgemm(const float *__restrict__ a, const float *__restrict__ b, float *c, int n, int k)
{
    __shared__ __align__(16) float left[8][64], right[8][64];
    int t = threadIdx.x, row = t / 16 * 4, column = t % 16 * 4;
    float sums[4][4] = {};
    for (int start = 0; start < k; start += 8) {
        for (int i = t; i < 512; i += 256) {
            left[i % 8][i / 8] = a[(blockIdx.y * 64 + i / 8) * k + start + i % 8];
            right[i / 64][i % 64] = b[(start + i / 64) * n + blockIdx.x * 64 + i % 64];
        }
        __syncthreads();
#pragma unroll 2
        for (int step = 0; step < 8; step++) {
            float4 x = *(float4 *)&left[step][row], y = *(float4 *)&right[step][column];
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++)
                    sums[i][j] += (&x.x)[i] * (&y.x)[j];
        }
        __syncthreads();
    }
    for (int i = 0; i < 4; i++)
        *(float4 *)&c[(blockIdx.y * 64 + row + i) * n + blockIdx.x * 64 + column] = *(float4 *)sums[i];
}

extern "C" __global__ void scan(int *values, int *totals)
{
    __shared__ cub::BlockScan<int, 128>::TempStorage scan_storage;
    __shared__ cub::BlockReduce<int, 128>::TempStorage reduce_storage;
    int &value = values[blockIdx.x * 128 + threadIdx.x];
    int total = cub::BlockReduce<int, 128>(reduce_storage).Sum(value);
    cub::BlockScan<int, 128>(scan_storage).InclusiveSum(value, value);
    if (threadIdx.x == 0)
        totals[blockIdx.x] = total;
}

// Whichever block finishes last adds up the others' results.
extern "C" __global__ void last_block_sums(int *parts, unsigned *finished, int *total)
{
    parts[blockIdx.x] = blockIdx.x * blockIdx.x;
    __threadfence();
    if (atomicInc(finished, gridDim.x - 1) != gridDim.x - 1)
        return;
#pragma unroll 1
    for (unsigned i = 0; i < gridDim.x; i++)
        *total += parts[i];
}
