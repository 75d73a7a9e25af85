/* Copies between a strided tensor and row-major order in device memory. The driver's own copies take few layouts, so
 * this is a kernel, which an instance compiles when it first needs it. */
#include "cuda_driver.h"

#include "tensor.h"

enum { KERNEL_RANK = 4, BLOCK_THREADS = 256, WIDEST_UNIT = 8 };

/* clang-format off */
#define PARAMETERS(d) ", .param .u64 size" #d ", .param .u64 step" #d
#define ADD_OFFSET(d)                                                                                                  \
    "ld.param.u64 %size, [size" #d "];\n"                                                                              \
    "ld.param.u64 %step, [step" #d "];\n"                                                                              \
    "div.u64 %outer, %rest, %size;\n"                                                                                  \
    "mul.lo.u64 %size, %outer, %size;\n"                                                                               \
    "sub.u64 %rest, %rest, %size;\n"                                                                                   \
    "mad.lo.s64 %strided, %rest, %step, %strided;\n"                                                                   \
    "mov.u64 %rest, %outer;\n"                                                                                         \
    "setp.eq.u64 %p, %rest, 0;\n"                                                                                      \
    "@%p bra FOUND;\n"
#define MOVE(bytes, type, value)                                                                                       \
    "setp.eq.u64 %p, %width, " #bytes ";\n"                                                                            \
    "@%p ld.global." type " " value ", [%from];\n"                                                                     \
    "@%p st.global." type " [%to], " value ";\n"

/* A thread moves one unit of `width` bytes. The axes go from the innermost out, with their steps in bytes. */
static const char ptx[] =
    ".version 7.0\n.target sm_80\n.address_size 64\n"
    ".visible .entry fxc_strided_copy(.param .u64 strided, .param .u64 packed, .param .u64 count, .param .u64 width, "
    ".param .u64 packing" PARAMETERS(0) PARAMETERS(1) PARAMETERS(2) PARAMETERS(3) ")\n"
    "{\n"
    ".reg .pred %p;\n"
    ".reg .b16 %short;\n"
    ".reg .b32 %block, %threads, %thread, %word;\n"
    ".reg .b64 %strided, %packed, %width, %rest, %outer, %size, %step, %from, %to, %long;\n"
    "mov.u32 %block, %ctaid.x;\n"
    "mov.u32 %threads, %ntid.x;\n"
    "mov.u32 %thread, %tid.x;\n"
    "cvt.u64.u32 %rest, %thread;\n"
    "mad.wide.u32 %rest, %block, %threads, %rest;\n"
    "ld.param.u64 %size, [count];\n"
    "setp.ge.u64 %p, %rest, %size;\n"
    "@%p bra DONE;\n"
    "ld.param.u64 %strided, [strided];\n"
    "ld.param.u64 %packed, [packed];\n"
    "ld.param.u64 %width, [width];\n"
    "mad.lo.u64 %packed, %rest, %width, %packed;\n"
    ADD_OFFSET(0) ADD_OFFSET(1) ADD_OFFSET(2) ADD_OFFSET(3)
    "FOUND:\n"
    "ld.param.u64 %long, [packing];\n"
    "setp.ne.u64 %p, %long, 0;\n"
    "selp.b64 %from, %strided, %packed, %p;\n"
    "selp.b64 %to, %packed, %strided, %p;\n"
    MOVE(1, "u8", "%short") MOVE(2, "u16", "%short") MOVE(4, "u32", "%word") MOVE(8, "u64", "%long")
    "DONE:\n"
    "ret;\n"
    "}\n";
/* clang-format on */

typedef struct {
    int64_t size, step; /* the step is in bytes */
} Axis;

typedef struct {
    Axis axes[PLAN_MAXIMUM_RANK + 1]; /* from the innermost out; the first is within an element */
    int32_t rank;
    int64_t width;
    bool packing;
    void *function, *stream;
} Copy;

static FxcStatus load(Cuda *cuda, CudaCopier *copier, FxcError *error)
{
    void *module = copier->module, *function = NULL;
    if (!module)
        TRY(CALL(cuModuleLoadDataEx, &module, ptx, 0, NULL, NULL));
    copier->module = module;
    TRY(CALL(cuModuleGetFunction, &function, module, "fxc_strided_copy"));
    copier->function = function;
    return FXC_OK;
}

/* Merges axes where it can, and picks the widest unit that every access is aligned to. */
static void find_axes(const FxcTensor *tensor, const char *packed, Copy *copy)
{
    int64_t bytes = tensor->dtype.bits / 8;
    uint64_t low_bits = WIDEST_UNIT | (uintptr_t)fxc_tensor_address(tensor) | (uintptr_t)packed;
    Axis *axis = copy->axes;
    *axis = (Axis){bytes, 1};
    for (int32_t d = tensor->ndim - 1; d >= 0; d--) {
        if (tensor->shape[d] == 1)
            continue;
        int64_t step = tensor->strides[d] * bytes, extent;
        if (!__builtin_mul_overflow(axis->size, axis->step, &extent) && step == extent) {
            axis->size *= tensor->shape[d];
        } else {
            *++axis = (Axis){tensor->shape[d], step};
            low_bits |= (uint64_t)step;
        }
    }
    copy->rank = (int32_t)(axis - copy->axes) + 1;
    copy->width = INT64_C(1) << __builtin_ctzll(low_bits | (uint64_t)copy->axes[0].size);
    copy->axes[0] = (Axis){copy->axes[0].size / copy->width, copy->width};
    if (copy->axes[0].size == 1)
        memmove(copy->axes, copy->axes + 1, (size_t)--copy->rank * sizeof(Axis));
}

/* Axes beyond the kernel's take a launch for each index. Advances `*packed`. */
static FxcStatus launch(Cuda *cuda, Copy *copy, int32_t rank, char *strided, char **packed, FxcError *error)
{
    if (rank > KERNEL_RANK) {
        for (int64_t i = 0; i < copy->axes[rank - 1].size; i++)
            TRY(launch(cuda, copy, rank - 1, strided + i * copy->axes[rank - 1].step, packed, error));
        return FXC_OK;
    }
    enum { FIRST_AXIS = 5 };
    int64_t count = 1, packing = copy->packing;
    void *parameters[FIRST_AXIS + 2 * KERNEL_RANK] = {(void *)&strided, (void *)packed, &count, &copy->width, &packing};
    for (int32_t d = 0; d < KERNEL_RANK; d++) { /* no thread gets as far as an axis past the rank */
        count *= d < rank ? copy->axes[d].size : 1;
        parameters[FIRST_AXIS + 2 * d] = &copy->axes[d].size;
        parameters[FIRST_AXIS + 2 * d + 1] = &copy->axes[d].step;
    }
    int64_t blocks = (count - 1) / BLOCK_THREADS + 1;
    if (blocks > INT32_MAX)
        return FAIL(error, FXC_ERROR_INPUT, "a strided tensor has more elements than a GPU copies in one launch");
    TRY(CALL(cuLaunchKernel, copy->function, (unsigned)blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, copy->stream, parameters,
             NULL));
    *packed += count * copy->width;
    return FXC_OK;
}

FxcStatus fxc_cuda_copy_strided(Cuda *cuda, CudaCopier *copier, const FxcTensor *tensor, char *packed, bool packing,
                                void *stream, FxcError *error)
{
    FxcStatus status = copier->function ? FXC_OK : load(cuda, copier, error);
    if (status != FXC_OK) {
        fxc_error_append(error, " (the kernel that copies strided tensors)");
        return status;
    }
    Copy copy = {.packing = packing, .function = copier->function, .stream = stream};
    find_axes(tensor, packed, &copy);
    return launch(cuda, &copy, copy.rank, fxc_tensor_address(tensor), &packed, error);
}

void fxc_cuda_copier_destroy(Cuda *cuda, CudaCopier *copier)
{
    int mode;
    if (copier->module && fxc_cuda_enter(cuda, &mode, NULL) == FXC_OK) {
        cuda->cuModuleUnload(copier->module);
        fxc_cuda_leave(cuda, mode);
    }
    *copier = (CudaCopier){0};
}
