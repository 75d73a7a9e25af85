#include "cmd/bench/profile.h"

#include <math.h>
#include <stdlib.h>

#include "cmd/driver/process.h"
#include "cmd/library/description.h"
#include "cmd/totals/totals.h"
#include "codegen/cpu/backend.h"
#include "codegen/cuda/backend.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"
#include "lib/codecs/json_writer.h"

enum { TRACED_RUNS = 10, MOST_KERNEL_ROWS = 16 };

/* Kernels that have the same code and nodes stay apart, as the steps of the model do. */
typedef struct {
    const char *code, *label;
    const char *origin; /* of its last node, for the trace */
    StringList nodes, targets;
    KernelReport report;
    const char *source; /* of its main node */
    struct Usage {
        double seconds;
        int64_t launches, executions;
        Work work; /* of all the executions */
    } usage;
} Account;

/* Kernels that are alike. */
typedef struct {
    const Account *first;
    int count;
    double seconds;
    int64_t launches;
} Row;
typedef LIST(Row *) RowList;

typedef struct {
    const Account *account; /* NULL for a whole run */
    double start, end;      /* in seconds */
} Span;

struct Profile {
    Arena *arena;
    const Library *library;
    const Options *options;
    bool counts_work;       /* a first-release library does not */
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
    const char *source = kernel.nodes.count ? kernel.nodes.items[kernel.main_node].origin : NULL;
    account.source = source ? as_printable(arena, source) : "";
    account.report = kernel;
    return account;
}

Profile *profile_create(Arena *arena, const Library *library, const Options *options, Diagnostics *diagnostics)
{
    if (library->api->struct_size <= offsetof(FxcApi, observe_launches)) {
        refuse(diagnostics, (Location){library->path}, "the library cannot be profiled; compile it again");
        return NULL;
    }
    const Tree *description = library_description(arena, library, diagnostics);
    Profile *profile = COPY_ARRAY(arena, Profile, &((Profile){arena, library, options}), 1);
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
    struct Usage *usage = &profile->accounts.items[event->kernel].usage;
    usage->seconds += (double)(event->end_ns - event->start_ns) * 1e-9;
    usage->launches++;
    profile->counts_work = event->struct_size > offsetof(FxcLaunchEvent, other_flops);
    if (profile->counts_work && event->bytes_read >= 0) {
        usage->executions++;
        usage->work.bytes += (double)event->bytes_read + (double)event->bytes_written;
        usage->work.weight_bytes += (double)event->weight_bytes;
        usage->work.products += (double)event->products;
        usage->work.other_flops += (double)event->other_flops;
    }
    if (profile->tracing)
        PUSH(profile->arena, profile->spans, span);
}

static Tally tally_of(const Account *account, int runs)
{
    double count = fmax((double)account->usage.executions, 1);
    Work sum = account->usage.work;
    Work each = {sum.bytes / count, sum.weight_bytes / count, sum.products / count, sum.other_flops / count};
    return (Tally){&account->report, account->source, each, (double)account->usage.executions / runs,
                   account->usage.seconds / runs};
}

/* Measured after the runs, since it flushes the caches. NULL if there is none. */
static Roofline *roofline_of(const Profile *profile)
{
    const FxcApi *api = profile->library->api;
    const FxcModel *model = profile->library->model;
    Diagnostics ignored = {{profile->arena}}; /* a later release may have other variants */
    const Target *target = (api->model_device(model).device_type == FXC_DEVICE_CUDA ? cuda_target : cpu_target)(
        api->model_variant(model), &ignored);
    return target && profile->counts_work ? roofline_create(profile->arena, target, profile->options->threads) : NULL;
}

static void print_totals(const Profile *profile, int runs, Text *table)
{
    TallyList tallies = {0};
    FOR_EACH (account, profile->accounts)
        if (account->usage.launches)
            PUSH(profile->arena, tallies, tally_of(account, runs));
    if (!tallies.count)
        return;
    Roofline *roofline = roofline_of(profile);
    text_append(table, "\n");
    totals_print(table, tallies, (TotalsOptions){.is_timed = true, profile->options->lists_all, roofline});
    if (!roofline)
        text_format(table, "  no limits: %s\n",
                    profile->counts_work ? "this device's are unknown"
                                         : "the library does not count its work; compile it again");
    text_append(table, "\n");
}

static int slowest_first(const void *left, const void *right)
{
    double a = (*(const Row *const *)left)->seconds, b = (*(const Row *const *)right)->seconds;
    return (a < b) - (a > b);
}

static RowList kernel_rows(const Profile *profile, int runs)
{
    Arena *arena = profile->arena;
    RowList rows = {0};
    Map alike = {0};
    FOR_EACH (account, profile->accounts) {
        if (!account->usage.launches)
            continue;
        Tally tally = tally_of(account, runs);
        Row **row = (Row **)map_slot_string(arena, &alike, tally_likeness(arena, &tally));
        if (!*row || profile->options->lists_all) {
            *row = COPY_ARRAY(arena, Row, &(Row){account}, 1);
            PUSH(arena, rows, *row);
        }
        (*row)->count++;
        (*row)->seconds += account->usage.seconds;
        (*row)->launches += account->usage.launches;
    }
    if (rows.count)
        qsort((void *)rows.items, (size_t)rows.count, sizeof(Row *), slowest_first);
    return rows;
}

static void print_kernels(const Profile *profile, int runs, Text *table)
{
    RowList rows = kernel_rows(profile, runs);
    int shown = profile->options->lists_all ? rows.count : MOST_KERNEL_ROWS, kernels = 0;
    double total = 0;
    Row rest = {0};
    FOR_EACH (row, rows)
        total += (*row)->seconds;
    text_format(table, "  kernels take %.4f ms of a run, as a mean over %d runs:\n", total * 1e3 / runs, runs);
    text_format(table, "  %10s %6s %8s  %-30s %s\n", "ms", "share", "launches", "kernel", "nodes");
    for (int k = 0; k < rows.count; k++) {
        const Row *row = rows.items[k];
        const Account *account = row->first;
        kernels += row->count;
        if (k >= shown) {
            rest.count += row->count;
            rest.seconds += row->seconds;
            continue;
        }
        text_format(table, "  %10.4f %5.1f%% %8.4g  %-30s %s%s%s", row->seconds * 1e3 / runs,
                    100 * row->seconds / fmax(total, 1e-12), (double)row->launches / runs, account->code,
                    account->label, *account->source ? " from " : "", account->source);
        if (row->count > 1)
            text_format(table, " (%d alike)", row->count);
        text_append(table, "\n");
    }
    if (rest.count)
        text_format(table, "  %10.4f %5.1f%% %8s  (%d more)\n", rest.seconds * 1e3 / runs,
                    100 * rest.seconds / fmax(total, 1e-12), "", rest.count);
    if (rest.count || kernels > rows.count)
        text_format(table, "  --all lists each of the %d kernels\n", kernels);
}

bool profile_runs(Profile *profile, const Invocation *invocation, int runs, Text *table, Diagnostics *diagnostics)
{
    const Library *library = profile->library;
    FOR_EACH (account, profile->accounts)
        account->usage = (struct Usage){0};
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
    if (done) {
        print_totals(profile, runs, table);
        print_kernels(profile, runs, table);
    }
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
