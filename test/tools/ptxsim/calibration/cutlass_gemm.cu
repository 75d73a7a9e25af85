// CUTLASS's warp-specialised, persistent GEMM for sm_90a: D = A B, with f16 operands stored by rows.
// As a program, it prints what a launch needs, since CUTLASS's own host code lays out the kernel's one parameter.
#include <cstdio>
#include <cstring>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/device_kernel.h>

using namespace cute;
using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Block = Shape<_128, _32, _64>;
using Cluster = Shape<_1, _1, _1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Block, Cluster, cutlass::epilogue::collective::EpilogueTileAuto,
    float, float, void, Rows, 8, Half, Rows, 8, cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Half, Rows, 8, Half, Rows, 8, float, Block, Cluster,
    cutlass::gemm::collective::StageCount<3>, cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Gemm = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;

#ifndef DESCRIBE
extern "C" __global__ __launch_bounds__(Gemm::MaxThreadsPerBlock, 1) void gemm(__grid_constant__ const Gemm::Params params)
{
    extern __shared__ char shared[];
    Gemm()(params, shared);
}
#else
extern "C" CUresult cuDriverGetVersion(int *version)
{
    *version = 99999; // one that needs no patch to its maps
    return CUDA_SUCCESS;
}

// Stands in for the driver: it prints the call, and marks the map so that its place in the parameter can be found.
extern "C" CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                           const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                           const cuuint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                           CUtensorMapL2promotion, CUtensorMapFloatOOBfill)
{
    int tensor = (int)((size_t)address >> 12);
    memset(map, 0, sizeof *map);
    snprintf((char *)map, sizeof *map, "tensor %d", tensor);
    printf("/* map %d %d %d", tensor, type, swizzle);
    for (cuuint32_t i = 0; i < rank; i++)
        printf(" %lu %lu %u", sizes[i], i ? strides[i - 1] : 0, box[i]);
    puts(" */");
    return CUDA_SUCCESS;
}

int main()
{
    const int m = 200, n = 88, k = 296;
    Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                              {m, n, k, 1},
                              {(Half *)0x1000, {k, _1(), 0}, (Half *)0x2000, {_1(), n, 0}},
                              {{1, 0}, nullptr, {n, _1(), 0}, (Half *)0x3000, {n, _1(), 0}}};
    arguments.hw_info.sm_count = 2; // so that each block takes several tiles
    static Gemm::Params params = Gemm::to_underlying_arguments(arguments, nullptr);
    dim3 grid = Gemm::get_grid_shape(params);
    printf("/* grid %u %u %u */\n/* dynamic shared bytes: %d */\n/* parameter ", grid.x, grid.y, grid.z,
           (int)Gemm::SharedStorageSize);
    for (size_t i = 0; i < sizeof params; i++)
        printf("%02x", ((unsigned char *)&params)[i]);
    puts(" */");
}
#endif
