#include "cancel.h"

#include "host.h"

/* Python's function takes the GIL, which may mean a wait of 5 ms. */
enum { POLL_NANOSECONDS = 50000000 };

static bool poll_says_stop(Cancellation *cancellation)
{
    int64_t now = fxc_host_nanoseconds();
    if (now < cancellation->next_ns)
        return false;
    int answer = cancellation->next_ns ? cancellation->poll(cancellation->context) : 0;
    cancellation->next_ns = answer < 0 ? INT64_MAX : fxc_host_nanoseconds() + POLL_NANOSECONDS;
    return answer > 0;
}

FxcStatus fxc_cancel_decide(Cancellation *cancellation, FxcError *error)
{
    cancellation->cycles = 0;
    if ((cancellation->poll && poll_says_stop(cancellation)) || atomic_load(&cancellation->requested))
        return FAIL(error, FXC_ERROR_CANCELLED, "the run was cancelled");
    return FXC_OK;
}
