#include "host.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

enum { BASIC_ECX, STRUCTURED_EBX, STRUCTURED_ECX, EXTENDED_ECX, SAVED_STATE, REGISTER_COUNT };

/* The levels of the x86-64 psABI, and one more. Vector registers count only if the system saves them. */
static const struct {
    int level, source;
    unsigned bits;
    const char *name;
} features[] = {
    {2, BASIC_ECX, bit_SSE3, "SSE3"},
    {2, BASIC_ECX, bit_SSSE3, "SSSE3"},
    {2, BASIC_ECX, bit_SSE4_1, "SSE4.1"},
    {2, BASIC_ECX, bit_SSE4_2, "SSE4.2"},
    {2, BASIC_ECX, bit_POPCNT, "POPCNT"},
    {2, BASIC_ECX, bit_CMPXCHG16B, "CMPXCHG16B"},
    {2, EXTENDED_ECX, bit_LAHF_LM, "LAHF"},
    {3, BASIC_ECX, bit_AVX, "AVX"},
    {3, STRUCTURED_EBX, bit_AVX2, "AVX2"},
    {3, BASIC_ECX, bit_FMA, "FMA"},
    {3, BASIC_ECX, bit_F16C, "F16C"},
    {3, BASIC_ECX, bit_MOVBE, "MOVBE"},
    {3, STRUCTURED_EBX, bit_BMI | bit_BMI2, "BMI2"},
    {3, EXTENDED_ECX, bit_LZCNT, "LZCNT"},
    {3, SAVED_STATE, 0x06, "system support for AVX"},
    {4, STRUCTURED_EBX, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL, "AVX-512"},
    {4, SAVED_STATE, 0xe0, "system support for AVX-512"},
    {5, STRUCTURED_ECX, bit_AVX512VNNI, "AVX-512 VNNI"},
};

const char *fxc_host_lacks(const char *level)
{
    static const char *const levels[] = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4-vnni"};
    int number = sizeof levels / sizeof *levels;
    while (number > 0 && strcmp(level, levels[number - 1]) != 0)
        number--;
    if (number == 0)
        return "that instruction set";

    unsigned registers[REGISTER_COUNT] = {0}, unused[3];
    __get_cpuid(1, &unused[0], &unused[1], &registers[BASIC_ECX], &unused[2]);
    __get_cpuid_count(7, 0, &unused[0], &registers[STRUCTURED_EBX], &registers[STRUCTURED_ECX], &unused[2]);
    __get_cpuid(0x80000001, &unused[0], &unused[1], &registers[EXTENDED_ECX], &unused[2]);
    if (registers[BASIC_ECX] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(registers[SAVED_STATE]), "=d"(unused[0]) : "c"(0));
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (features[i].level <= number && (registers[features[i].source] & features[i].bits) != features[i].bits)
            return features[i].name;
    return NULL;
}
#else
const char *fxc_host_lacks(const char *level)
{
#ifdef __aarch64__
    enum { HAS_DOTPROD = 1 << 20, HAS_I8MM = 1 << 13 }; /* which older headers lack */
    const char *lacks_dotprod = getauxval(AT_HWCAP) & HAS_DOTPROD ? NULL : "the dot product extension";
    if (!strcmp(level, "armv8-a"))
        return NULL;
    if (!strcmp(level, "armv8-a-dotprod"))
        return lacks_dotprod;
    if (!strcmp(level, "armv8-a-i8mm"))
        return getauxval(AT_HWCAP2) & HAS_I8MM ? lacks_dotprod : "the i8mm extension";
#endif
    (void)level;
    return "that instruction set";
}
#endif

/* Reads up to two numbers; one that is absent, or is "max", gives 0. */
static void read_numbers(const char *root, const char *group, const char *name, long long *first, long long *second)
{
    char path[PATH_MAX], line[64] = "", *rest;
    FILE *file = snprintf(path, sizeof path, "%s%s/%s", root, group, name) < PATH_MAX ? fopen(path, "re") : NULL;
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    *first = strtoll(line, &rest, 10);
    if (second)
        *second = strtoll(rest, NULL, 10);
}

/* Any group on the way to the root may set a quota. In a container, only the root itself may be visible. */
static int32_t limit_by_quotas(int32_t count, char *group, bool unified)
{
    for (;;) {
        long long quota, period;
        if (unified) {
            read_numbers("/sys/fs/cgroup", group, "cpu.max", &quota, &period);
        } else {
            read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", &quota, NULL);
            read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", &period, NULL);
        }
        if (quota > 0 && period > 0 && (quota - 1) / period + 1 < count)
            count = (int32_t)((quota - 1) / period + 1);
        char *slash = strrchr(group, '/');
        if (!slash)
            return count;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (!strcmp(name, "cpu"))
            return true;
    return false;
}

int32_t fxc_host_processors(void)
{
    cpu_set_t allowed;
    long online = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    int32_t count = online > 1 ? (int32_t)online : 1;

    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return count;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) { /* "number:controllers:group" */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group)
            continue;
        bool unified = !*controllers;
        if (unified || lists_cpu(controllers))
            count = limit_by_quotas(count, group, unified);
    }
    fclose(groups);
    return count;
}

int64_t fxc_host_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

uint64_t fxc_host_entropy(void)
{
    uint64_t bits = 0;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits)
        return bits;
    /* A sandbox may forbid that call, and just after boot it has nothing to give. */
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    const uint64_t parts[] = {(uint64_t)now.tv_sec, (uint64_t)now.tv_nsec, (uint64_t)getpid(), (uintptr_t)&now};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        bits = (bits + parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
        bits ^= bits >> 32;
    }
    return bits;
}

uint32_t fxc_host_forks;

static void count_fork(void)
{
    fxc_host_forks++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}
