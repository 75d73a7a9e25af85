/* Modules, kernels and launches. */
#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "test/tools/ptxsim/driver/driver.h"

enum { JIT_INFO_LOG = 3, JIT_ERROR_LOG = 5 }; /* each is followed by the option for its size */
enum { EXTRA_END, EXTRA_BUFFER, EXTRA_BUFFER_SIZE };
enum { FUNCTION_MAX_THREADS, FUNCTION_SHARED, FUNCTION_LOCAL = 3, FUNCTION_DYNAMIC_SHARED = 8, FUNCTION_CARVEOUT };

static void write_log(int option, const char *text, unsigned count, const int *options, void **values)
{
    char *buffer = NULL;
    void **size = NULL;
    for (unsigned i = 0; i < count; i++) {
        buffer = options[i] == option ? values[i] : buffer;
        size = options[i] == option + 1 ? &values[i] : size;
    }
    if (buffer && size && (unsigned)(uintptr_t)*size) {
        snprintf(buffer, (unsigned)(uintptr_t)*size, "%s", text);
        uintptr_t length = strlen(buffer);
        memcpy((void *)size, &length, sizeof length);
    }
}

/* Machine code is not simulated, so a program that goes on to its PTX is tested as on a driver that is too old. */
static int refuse_cubin(const char *image)
{
    enum { FIRST_ABI_WITH_SHIFTED_FLAGS = 8 };
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    REQUIRE(header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE,
            "the image is an ELF file, but not a cubin");
    bool is_shifted = header.e_ident[EI_ABIVERSION] >= FIRST_ABI_WITH_SHIFTED_FLAGS;
    int architecture = (int)(header.e_flags >> (is_shifted ? 8 : 0) & 0xff);
    REQUIRE(architecture / 10 == driver.architecture / 10 && architecture <= driver.architecture,
            CUDA_ERROR_NO_BINARY_FOR_GPU, "a cubin for sm_%d does not run on sm_%d", architecture, driver.architecture);
    driver.totals.cubins++;
    return CUDA_ERROR_NOT_SUPPORTED;
}

static int load(Module **module, const char *image, unsigned option_count, const int *options, void **values)
{
    REQUIRE_POINTER(module);
    REQUIRE_POINTER(image);
    REQUIRE(!option_count || (options && values), CUDA_ERROR_INVALID_VALUE, "the options are null");
    TRY(check_unsafe_call());
    if (!strncmp(image, ELFMAG, SELFMAG))
        return refuse_cubin(image);
    REQUIRE(!setting("CUDA_DISABLE_PTX_JIT", 0), CUDA_ERROR_JIT_COMPILATION_DISABLED, "CUDA_DISABLE_PTX_JIT is set");
    char message[640] = "";
    int status = module_load(image, driver.architecture, module, message, sizeof message);
    write_log(JIT_INFO_LOG, "", option_count, options, values);
    write_log(JIT_ERROR_LOG, message, option_count, options, values);
    REQUIRE(!status, status, "%s", message);
    (*module)->next = driver.modules;
    driver.modules = *module;
    driver.totals.modules++;
    return CUDA_SUCCESS;
}

int cuModuleLoadData(Module **module, const void *image)
{
    ENTER(NEEDS_CONTEXT);
    return load(module, image, 0, NULL, NULL);
}

int cuModuleLoadDataEx(Module **module, const void *image, unsigned option_count, const int *options, void **values)
{
    ENTER(NEEDS_CONTEXT);
    return load(module, image, option_count, options, values);
}

static int check_module(const Module *module)
{
    for (const Module *live = driver.modules; live; live = live->next)
        if (live == module)
            return CUDA_SUCCESS;
    return broken_rule(CUDA_ERROR_INVALID_HANDLE, "%p is not a loaded module", (const void *)module);
}

static int check_kernel(const Kernel *kernel)
{
    for (const Module *module = driver.modules; module; module = module->next)
        for (const Kernel *live = module->kernels; live; live = live->next)
            if (live == kernel)
                return CUDA_SUCCESS;
    return broken_rule(CUDA_ERROR_INVALID_HANDLE, "%p is not a kernel of a loaded module", (const void *)kernel);
}

int cuModuleUnload(Module *module)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_module(module));
    TRY(check_unsafe_call());
    Module **link = &driver.modules;
    while (*link != module)
        link = &(*link)->next;
    *link = module->next;
    module_free(module);
    return CUDA_SUCCESS;
}

int cuModuleGetFunction(Kernel **kernel, Module *module, const char *name)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(kernel);
    REQUIRE_POINTER(name);
    TRY(check_module(module));
    for (*kernel = module->kernels; *kernel; *kernel = (*kernel)->next)
        if (!strcmp((*kernel)->name, name))
            return CUDA_SUCCESS;
    return broken_rule(CUDA_ERROR_NOT_FOUND, "the module has no kernel '%s'", name);
}

int cuModuleGetGlobal_v2(DevicePointer *address, size_t *size, Module *module, const char *name)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(name);
    TRY(check_module(module));
    const Variable *variable = module->variables;
    while (variable && strcmp(variable->name, name) != 0)
        variable = variable->next;
    REQUIRE(variable, CUDA_ERROR_NOT_FOUND, "the module has no variable '%s'", name);
    if (address)
        *address = variable->address;
    if (size)
        *size = variable->size;
    return CUDA_SUCCESS;
}

int cuFuncGetAttribute(int *value, int attribute, Kernel *kernel)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(value);
    TRY(check_kernel(kernel));
    switch (attribute) {
    case FUNCTION_MAX_THREADS: *value = (int)kernel->max_threads; return CUDA_SUCCESS;
    case FUNCTION_SHARED: *value = (int)kernel->shared_bytes; return CUDA_SUCCESS;
    case FUNCTION_LOCAL: *value = (int)kernel->local_bytes; return CUDA_SUCCESS;
    case FUNCTION_DYNAMIC_SHARED: *value = (int)kernel->dynamic_shared_limit; return CUDA_SUCCESS;
    default: return broken_rule(CUDA_ERROR_INVALID_VALUE, "function attribute %d is not simulated", attribute);
    }
}

int cuFuncSetAttribute(Kernel *kernel, int attribute, int value)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_kernel(kernel));
    if (attribute == FUNCTION_CARVEOUT && value >= -1 && value <= 100)
        return CUDA_SUCCESS;
    REQUIRE(attribute == FUNCTION_DYNAMIC_SHARED, CUDA_ERROR_INVALID_VALUE, "attribute %d cannot be set to %d",
            attribute, value);
    REQUIRE(value >= 0 && (uint32_t)value + kernel->shared_bytes <= shared_memory_limit(), CUDA_ERROR_INVALID_VALUE,
            "kernel '%s' asks for %d + %u bytes of shared memory, but sm_%d has %u", kernel->name, value,
            kernel->shared_bytes, driver.architecture, shared_memory_limit());
    kernel->dynamic_shared_limit = (uint32_t)value;
    return CUDA_SUCCESS;
}

static int check_geometry(const Launch *launch)
{
    const Kernel *kernel = launch->kernel;
    const uint32_t *grid = launch->grid, *block = launch->block, *required = kernel->required_threads;
    REQUIRE(grid[0] - 1 < INT32_MAX && grid[1] - 1 < 65535 && grid[2] - 1 < 65535, CUDA_ERROR_INVALID_VALUE,
            "kernel '%s': the grid %u x %u x %u is empty or too large", kernel->name, grid[0], grid[1], grid[2]);
    REQUIRE(block[0] - 1 < MAX_THREADS && block[1] - 1 < MAX_THREADS && block[2] - 1 < 64 &&
                block[0] * block[1] * block[2] <= kernel->max_threads,
            CUDA_ERROR_INVALID_VALUE, "kernel '%s': the block %u x %u x %u is empty or exceeds %u threads",
            kernel->name, block[0], block[1], block[2], kernel->max_threads);
    REQUIRE(!required[0] || !memcmp(required, block, sizeof launch->block), CUDA_ERROR_INVALID_VALUE,
            "kernel '%s' requires a block of %u x %u x %u", kernel->name, required[0], required[1], required[2]);
    REQUIRE(launch->dynamic_shared_bytes <= kernel->dynamic_shared_limit, CUDA_ERROR_INVALID_VALUE,
            "kernel '%s': %u bytes of dynamic shared memory exceed its limit of %u; cuFuncSetAttribute raises it",
            kernel->name, launch->dynamic_shared_bytes, kernel->dynamic_shared_limit);
    return CUDA_SUCCESS;
}

static int gather_parameters(const Kernel *kernel, void **parameters, void **extra, uint8_t *bytes)
{
    REQUIRE(!parameters || !extra, CUDA_ERROR_INVALID_VALUE, "the parameters are given in two ways");
    if (!kernel->parameter_bytes)
        return CUDA_SUCCESS;
    for (uint32_t i = 0; parameters && i < kernel->parameter_count; i++) {
        REQUIRE(parameters[i], CUDA_ERROR_INVALID_VALUE, "kernel '%s': parameter %u is null", kernel->name, i);
        memcpy(bytes + kernel->parameters[i].offset, parameters[i], kernel->parameters[i].size);
    }
    if (parameters)
        return CUDA_SUCCESS;
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra && (uintptr_t)extra[0] != EXTRA_END; extra += 2) {
        buffer = (uintptr_t)extra[0] == EXTRA_BUFFER ? extra[1] : buffer;
        size = (uintptr_t)extra[0] == EXTRA_BUFFER_SIZE ? extra[1] : size;
    }
    REQUIRE(buffer && size && *size == kernel->parameter_bytes, CUDA_ERROR_INVALID_VALUE,
            "kernel '%s' takes %u bytes of parameters", kernel->name, kernel->parameter_bytes);
    memcpy(bytes, buffer, *size);
    return CUDA_SUCCESS;
}

int describe_launch(const KernelNodeParameters *request, Work *work, uint8_t *bytes)
{
    REQUIRE_POINTER(request);
    Kernel *kernel = request->kernel;
    const unsigned *grid = request->grid, *block = request->block;
    TRY(check_kernel(kernel));
    *work = (Work){.kind = WORK_LAUNCH, .byte_count = kernel->parameter_bytes};
    work->launch = (Launch){kernel, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, request->shared_bytes};
    TRY(check_geometry(&work->launch));
    return gather_parameters(kernel, request->parameters, request->extra, bytes);
}

int cuLaunchKernel(Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream *stream, void **parameters,
                   void **extra)
{
    ENTER(NEEDS_CONTEXT);
    KernelNodeParameters request = {
        kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra};
    Work work;
    uint8_t bytes[PARAMETER_LIMIT] = {0};
    TRY(describe_launch(&request, &work, bytes));
    return submit(stream, &work, bytes);
}

int perform_launch(const Work *work)
{
    TRY(check_kernel(work->launch.kernel)); /* a graph can outlive its module */
    Launch launch = work->launch;
    launch.parameters = (uint8_t *)work->bytes;
    Counters counters = {0};
    int status = run_launch(&launch, report_is_wanted(), &counters);
    driver.totals.launches++;
    driver.totals.errors += status != CUDA_SUCCESS;
    report_launch(&launch, &counters);
    return status;
}
