/* first_result LIBRARY: runs a model once on zeros of the typical sizes. Prints the milliseconds from dlopen until
 * that result, and the process's peak resident bytes. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/include/fxc.h"

enum { MOST_INPUTS = 64 };

static double milliseconds_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

/* getrusage would count what the parent held when it started this process. */
static long long peak_resident_bytes(void)
{
    static const char label[] = "VmHWM:";
    long long kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return 0;
    for (char line[256]; !kilobytes && fgets(line, sizeof line, status);)
        if (!strncmp(line, label, strlen(label)))
            kilobytes = strtoll(line + strlen(label), NULL, 10);
    fclose(status);
    return kilobytes * 1024;
}

static FxcTensor zeros(const FxcTensorInfo *info)
{
    size_t count = 1;
    for (int d = 0; d < info->ndim; d++)
        count *= (size_t)info->typical_shape[d];
    return (FxcTensor){calloc(count, info->dtype.bits / 8),
                       {FXC_DEVICE_CPU, 0},
                       info->ndim,
                       info->dtype,
                       (int64_t *)info->typical_shape};
}

static int fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int count, char **words)
{
    static FxcTensor inputs[MOST_INPUTS];
    if (count != 2)
        return fail("usage: first_result LIBRARY");
    double start = milliseconds_now();
    void *library = dlopen(words[1], RTLD_NOW);
    FxcEntry *entry = library ? (FxcEntry *)dlsym(library, FXC_ENTRY_NAME) : NULL;
    if (!entry)
        return fail(dlerror());
    const FxcApi *api = entry(FXC_API_VERSION);
    int input_count = api->tensor_count(FXC_INPUT);
    if (input_count > MOST_INPUTS)
        return fail("too many inputs");

    FxcModelOptions options = {sizeof options, FXC_DEVICE_CPU};
    FxcModel *model;
    FxcInstance *instance;
    FxcError error;
    if (api->load_model(&options, &model, &error) || api->create_instance(model, NULL, &instance, &error))
        return fail(error.message);
    for (int k = 0; k < input_count; k++)
        inputs[k] = zeros(api->tensor_info(FXC_INPUT, k));
    if (api->run(instance, inputs, input_count, NULL, 0, NULL, &error))
        return fail(error.message);
    double elapsed = milliseconds_now() - start;
    printf("%.1f %lld\n", elapsed, peak_resident_bytes());
    return 0;
}
