#include "cmd/bench/profile.h"

#include <math.h>
#include <stdlib.h>

#include "cmd/driver/process.h"
#include "cmd/library/description.h"
#include "codegen/report/kernel_report.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"
#include "lib/codecs/json_writer.h"

enum { TRACED_RUNS = 10 };

/* Kernels that have the same code and nodes stay apart, as the steps of the model do. */
typedef struct {
    const char *code, *label, *origin;
    StringList nodes, targets;
    double seconds;
    int64_t launches;
} Account;

typedef struct {
    const Account *account; /* NULL for a whole run */
    double start, end;      /* in seconds */
} Span;

struct Profile {
    Arena *arena;
    const Library *library;
    LIST(Account) accounts; /* as the kernels of the variant's description */
    LIST(Span) spans;
    bool tracing;
};

static Account open_account(Arena *arena, KernelReport kernel)
{
    Account account = {as_printable(arena, kernel.name), .origin = "", kernel_report_node_names(arena, &kernel)};
    FOR_EACH (name, account.nodes)
        *name = as_printable(arena, *name);
    FOR_EACH (node, kernel.nodes) {
        PUSH(arena, account.targets, as_printable(arena, node->target));
        if (node->origin)
            account.origin = as_printable(arena, node->origin);
    }
    account.label = kernel.nodes.count ? words_abridge(arena, account.nodes) : account.code;
    return account;
}

Profile *profile_create(Arena *arena, const Library *library, Diagnostics *diagnostics)
{
    if (library->api->struct_size <= offsetof(FxcApi, observe_launches)) {
        refuse(diagnostics, (Location){library->path}, "the library cannot be profiled; compile it again");
        return NULL;
    }
    const Tree *description = library_description(arena, library, diagnostics);
    Profile *profile = COPY_ARRAY(arena, Profile, &((Profile){arena, library}), 1);
    TreeList variants = array_member(description, "variants");
    FOR_EACH (variant, variants) {
        if (strcmp(string_member(variant, "name"), library->api->model_variant(library->model)) != 0)
            continue;
        TreeList kernels = array_member(variant, "kernels");
        FOR_EACH (kernel, kernels)
            PUSH(arena, profile->accounts, open_account(arena, kernel_report_read(arena, kernel)));
    }
    return description ? profile : NULL;
}

static void on_launch(const FxcLaunchEvent *event, void *context)
{
    Profile *profile = context;
    REQUIRE(event->kernel >= 0 && event->kernel < profile->accounts.count);
    Span span = {&profile->accounts.items[event->kernel], (double)event->start_ns * 1e-9, (double)event->end_ns * 1e-9};
    profile->accounts.items[event->kernel].seconds += (double)(event->end_ns - event->start_ns) * 1e-9;
    profile->accounts.items[event->kernel].launches++;
    if (profile->tracing)
        PUSH(profile->arena, profile->spans, span);
}

static int slowest_first(const void *left, const void *right)
{
    double a = ((const Account *)left)->seconds, b = ((const Account *)right)->seconds;
    return (a < b) - (a > b);
}

static void print_table(const Profile *profile, int runs, Text *table)
{
    int count = profile->accounts.count;
    Account *sorted = COPY_ARRAY(profile->arena, Account, profile->accounts.items, count);
    qsort(sorted, (size_t)count, sizeof *sorted, slowest_first);
    double total = 0;
    for (int k = 0; k < count; k++)
        total += sorted[k].seconds;
    text_format(table, "  kernels take %.4f ms of a run, as a mean over %d runs:\n", total * 1e3 / runs, runs);
    text_format(table, "  %10s %6s %8s  %-30s %s\n", "ms", "share", "launches", "kernel", "nodes");
    for (const Account *account = sorted; account < sorted + count; account++)
        if (account->launches)
            text_format(table, "  %10.4f %5.1f%% %8.4g  %-30s %s%s%s\n", account->seconds * 1e3 / runs,
                        100 * account->seconds / fmax(total, 1e-12), (double)account->launches / runs, account->code,
                        account->label, *account->origin ? " from " : "", account->origin);
}

bool profile_runs(Profile *profile, const Invocation *invocation, int runs, Text *table, Diagnostics *diagnostics)
{
    const Library *library = profile->library;
    FOR_EACH (account, profile->accounts)
        account->seconds = (double)(account->launches = 0);
    FxcError error;
    FxcStatus status = library->api->observe_launches(library->instance, on_launch, profile, &error);
    bool done = library_succeeded(status, &error, library->path, diagnostics);
    for (int k = 0; done && k < runs; k++) {
        profile->tracing = k < TRACED_RUNS;
        double start = seconds_now();
        done = invocation_run(invocation, diagnostics);
        if (profile->tracing)
            PUSH(profile->arena, profile->spans, (Span){NULL, start, seconds_now()});
    }
    library->api->observe_launches(library->instance, NULL, NULL, NULL);
    if (done)
        print_table(profile, runs, table);
    return done;
}

static void put_microseconds(Arena *arena, yajl_gen json, const char *key, double seconds)
{
    const char *number = arena_format(arena, "%.3f", seconds * 1e6);
    json_put(json, key);
    yajl_gen_number(json, number, strlen(number));
}

static void put_span(Arena *arena, yajl_gen json, const Span *span, double origin)
{
    const Account *account = span->account;
    yajl_gen_map_open(json);
    json_put_string(json, "name", account ? account->label : "run");
    json_put_string(json, "cat", account ? "kernel" : "run");
    json_put_string(json, "ph", "X");
    json_put_integer(json, "pid", 1);
    json_put_integer(json, "tid", 1);
    put_microseconds(arena, json, "ts", span->start - origin);
    put_microseconds(arena, json, "dur", span->end - span->start);
    json_put(json, "args");
    yajl_gen_map_open(json);
    if (account) {
        json_put_string(json, "kernel", account->code);
        json_put_string(json, "nodes", words_join(arena, account->nodes, ", "));
        json_put_string(json, "targets", words_join(arena, account->targets, ", "));
        json_put_string(json, "source", account->origin);
    }
    yajl_gen_map_close(json);
    yajl_gen_map_close(json);
}

bool profile_write_trace(const Profile *profile, const char *path, Diagnostics *diagnostics)
{
    double origin = INFINITY;
    FOR_EACH (span, profile->spans)
        origin = fmin(origin, span->start);
    Text text = {profile->arena};
    yajl_gen json = json_write_to(&text);
    yajl_gen_map_open(json);
    json_open_array(json, "traceEvents");
    FOR_EACH (span, profile->spans)
        put_span(profile->arena, json, span, origin);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
    return file_write(profile->arena, path, text.bytes, text.length, diagnostics);
}
