/* Appends counters, as JSON lines, to the file that PTXSIM_REPORT names. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/tools/ptxsim/driver/driver.h"

enum { REPORT_VERSION = 1 };

bool report_is_wanted(void)
{
    const char *path = getenv("PTXSIM_REPORT");
    return path && *path;
}

/* The file is opened for each line, so that processes can share it and a crash loses nothing. */
static FILE *begin_line(const char *event)
{
    const char *path = getenv("PTXSIM_REPORT");
    if (!path || !*path)
        return NULL;
    FILE *file = fopen(path, "a");
    if (file)
        fprintf(file, "{\"version\": %d, \"event\": \"%s\"", REPORT_VERSION, event);
    else
        fprintf(stderr, "ptxsim: warning: cannot write the report '%s': %s\n", path, strerror(errno));
    return file;
}

static void end_line(FILE *file)
{
    fputs("}\n", file);
    if (fclose(file) != 0)
        fprintf(stderr, "ptxsim: warning: cannot write the report: %s\n", strerror(errno));
}

#define PRINT_COUNTER(name) fprintf(file, ", \"" #name "\": %" PRIu64, counters->name);

void report_launch(const Launch *launch, const Counters *counters)
{
    FILE *file = begin_line("launch");
    if (!file)
        return;
    fprintf(file, ", \"kernel\": \"%s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared_bytes\": %u",
            launch->kernel->name, launch->grid[0], launch->grid[1], launch->grid[2], launch->block[0], launch->block[1],
            launch->block[2], launch->kernel->shared_bytes + launch->dynamic_shared_bytes);
    KERNEL_COUNTERS(PRINT_COUNTER)
    end_line(file);
}

__attribute__((destructor)) static void report_totals(void)
{
    const Totals *counters = &driver.totals;
    driver.totals.leaks += count_live_objects() + (uint64_t)driver.retain_count + (driver.pushed_contexts > 0);
    FILE *file = driver.is_initialized && !driver.is_inherited ? begin_line("totals") : NULL;
    if (!file)
        return;
    DRIVER_COUNTERS(PRINT_COUNTER)
    end_line(file);
}
