/* Finds CUDA's maths library, and links what a kernel uses of it. */
#include <glob.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/cuda/ptx/ptx.h"

#define WITHIN_TOOLKIT "/nvvm/libdevice/libdevice.10.bc"

static const char *search(Arena *arena)
{
    static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"};
    static const char *const patterns[] = {"/usr/local/cuda" WITHIN_TOOLKIT, "/usr/local/cuda-*" WITHIN_TOOLKIT,
                                           "/opt/cuda" WITHIN_TOOLKIT, "/usr/lib/cuda" WITHIN_TOOLKIT,
                                           "/usr/lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"};
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *toolkit = getenv(variables[i]);
        const char *path = toolkit ? arena_format(arena, "%s" WITHIN_TOOLKIT, toolkit) : NULL;
        if (path && !access(path, R_OK))
            return path;
    }
    for (int i = 0; i < COUNT_OF(patterns); i++) {
        glob_t found = {0};
        const char *path =
            glob(patterns[i], 0, NULL, &found) ? NULL : arena_string(arena, found.gl_pathv[found.gl_pathc - 1]);
        globfree(&found);
        if (path)
            return path;
    }
    return NULL;
}

bool find_libdevice(Arena *arena, Bytes *bitcode, Diagnostics *diagnostics)
{
    const char *path = getenv("FXC_LIBDEVICE");
    if (!path || !*path)
        path = search(arena);
    return path && !access(path, F_OK) && file_map(arena, path, bitcode, diagnostics);
}

static void make_private(Arena *arena, LLVMValueRef global, const char *kernel_name, int *count)
{
    size_t length;
    if (LLVMIsDeclaration(global) || !strcmp(LLVMGetValueName2(global, &length), kernel_name))
        return;
    const char *name = arena_format(arena, "%s_local_%d", kernel_name, (*count)++);
    LLVMSetValueName2(global, name, strlen(name));
    LLVMSetLinkage(global, LLVMInternalLinkage);
}

void make_globals_private(Arena *arena, LLVMModuleRef module, const char *kernel_name)
{
    int count = 0;
    for (LLVMValueRef global = LLVMGetFirstGlobal(module); global; global = LLVMGetNextGlobal(global))
        make_private(arena, global, kernel_name, &count);
    for (LLVMValueRef function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function))
        make_private(arena, function, kernel_name, &count);
}

bool link_libdevice(Arena *arena, LLVMModuleRef module, Bytes bitcode, const char *kernel_name)
{
    /* Read lazily, and with every definition optional, so that only what is called is ever parsed. */
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange((const char *)bitcode.bytes, bitcode.length, "libdevice", false);
    LLVMModuleRef library;
    if (LLVMGetBitcodeModuleInContext2(LLVMGetModuleContext(module), buffer, &library)) {
        LLVMDisposeMemoryBuffer(buffer);
        return false;
    }
    LLVMSetTarget(library, LLVMGetTarget(module));
    LLVMSetDataLayout(library, LLVMGetDataLayoutStr(module));
    for (LLVMValueRef function = LLVMGetFirstFunction(library); function; function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function) && LLVMGetLinkage(function) == LLVMExternalLinkage)
            LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
    if (LLVMLinkModules2(module, library))
        return false;

    for (LLVMValueRef function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
        size_t length;
        if (LLVMIsDeclaration(function) && !strncmp(LLVMGetValueName2(function, &length), "__nv_", strlen("__nv_")))
            return false;
    }
    make_globals_private(arena, module, kernel_name);
    return true;
}
