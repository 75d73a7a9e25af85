/* What every entry point goes through: the lock, failures on request, and the words for a failure. */
#include <stdarg.h>
#include <stdio.h>

#include "test/tools/ptxsim/driver/driver.h"

Driver driver;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
    driver.is_inherited = driver.is_initialized;
    release_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, release_lock, enter_child);
}

void explain(const char *format, ...)
{
    char cause[700];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ptxsim: error: %s: %s\n", driver.call, cause);
    driver.totals.errors++;
}

static int fail_on_request(void)
{
    int status = (int)setting("PTXSIM_FAIL_STATUS", CUDA_ERROR_UNKNOWN);
    if (status == CUDA_ERROR_ILLEGAL_ADDRESS || status == CUDA_ERROR_LAUNCH_FAILED)
        driver.sticky_status = status;
    return broken_rule(status, "failing as PTXSIM_FAIL_CALL asks");
}

int enter_driver(const char *call, Needs needs)
{
    take_lock();
    driver.call = call;
    REQUIRE(!driver.is_inherited, CUDA_ERROR_NOT_INITIALIZED, "the driver was initialised before this process forked");
    if (++driver.totals.driver_calls == setting("PTXSIM_FAIL_CALL", 0))
        return fail_on_request();
    REQUIRE(needs < NEEDS_INIT || driver.is_initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    return needs < NEEDS_CONTEXT ? CUDA_SUCCESS : check_current_context();
}

void leave_driver(const int *entered)
{
    (void)entered;
    release_lock();
}

static int describe(int status, bool wants_name, const char **out_text)
{
#define STATUS_ROW(name, code, text) {code, #name, text},
    static const struct {
        int status;
        const char *name, *text;
    } rows[] = {CUDA_STATUSES(STATUS_ROW)};
#undef STATUS_ROW
    if (!out_text)
        return CUDA_ERROR_INVALID_VALUE;
    *out_text = NULL;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].status == status)
            *out_text = wants_name ? rows[i].name : rows[i].text;
    return *out_text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuGetErrorName(int status, const char **name)
{
    return describe(status, true, name);
}

int cuGetErrorString(int status, const char **text)
{
    return describe(status, false, text);
}
