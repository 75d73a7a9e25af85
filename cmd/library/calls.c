#include "cmd/library/calls.h"

#include "lib/base/file.h"

/* A file on the command line, with the latest --entry before it; NULL if there is none. */
typedef struct {
    const char *path, *entry;
} Placed;
typedef LIST(Placed) PlacedList;

typedef struct {
    const FxcApi *api;
    const char *input, *partner; /* the first may be NULL */
} Call;
typedef LIST(Call) CallList;

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    PlacedList inputs, partners;
    const char *partner_flag;
    bool writes; /* the partners */
} Files;

static bool place_files(Files *files, const Options *options, int partner_row)
{
    StringList partners = option_values(files->arena, options, &option_table[partner_row]);
    const char *entry = NULL;
    int entries = 0;
    bool is_used = true;
    FOR_EACH (row, options->repeated_rows) {
        if (*row == OPTION_ROW_entries && !is_used)
            break;
        if (*row == OPTION_ROW_entries)
            entry = options->entries.items[entries++];
        else if (*row == OPTION_ROW_inputs)
            PUSH(files->arena, files->inputs, (Placed){options->inputs.items[files->inputs.count], entry});
        else
            PUSH(files->arena, files->partners, (Placed){partners.items[files->partners.count], entry});
        is_used = *row != OPTION_ROW_entries;
    }
    return is_used || refuse_usage(files->diagnostics, "--entry %s must come before its --input and %s", entry,
                                   files->partner_flag);
}

static bool refuse_counts(const Files *files)
{
    return refuse_usage(files->diagnostics,
                        "each --input needs one %s, but there are %d of the first and %d of the second",
                        files->partner_flag, files->inputs.count, files->partners.count);
}

/* In a list of pairs only an input says whose a call is, so an --entry without one would be passed over. */
static bool check_pairs(const Files *files, StringList entries)
{
    int next = 0;
    FOR_EACH (input, files->inputs)
        next += next < entries.count && input->entry == entries.items[next];
    return next == entries.count ||
           refuse_usage(files->diagnostics, "--entry %s has no --input, and those of the others take every %s",
                        entries.items[next], files->partner_flag);
}

/* With as many inputs as partners, they pair up wherever the partners stand. Otherwise some calls have no input, and
 * the place of each partner says whose it is. */
static bool list_calls(const Files *files, const Library *library, CallList *calls)
{
    bool are_pairs = files->inputs.count == files->partners.count;
    int next = 0;
    FOR_EACH (partner, files->partners) {
        const Placed *input = next < files->inputs.count ? &files->inputs.items[next] : NULL;
        Call call = {library_find_entry(files->arena, library, are_pairs && input ? input->entry : partner->entry,
                                        files->diagnostics),
                     .partner = partner->path};
        if (!call.api)
            return false;
        if (input && (are_pairs || input->entry == partner->entry))
            call.input = files->inputs.items[next++].path;
        else if (call.api->tensor_count(FXC_INPUT))
            return refuse_usage(files->diagnostics, "the model has inputs, so each %s needs an --input",
                                files->partner_flag);
        if (files->writes && !output_spares(call.partner, call.input, "the input", files->diagnostics))
            return false;
        PUSH(files->arena, *calls, call);
    }
    return next == files->inputs.count || refuse_counts(files);
}

bool run_input_files(Arena *arena, const Options *options, int partner_row, ResultHandler *handle,
                     Diagnostics *diagnostics)
{
    Files files = {arena, diagnostics, .partner_flag = option_flag(arena, &option_table[partner_row]),
                   .writes = partner_row == OPTION_ROW_results};
    if (!place_files(&files, options, partner_row))
        return false;
    if (options->entries.count < 2 && files.inputs.count && files.inputs.count != files.partners.count)
        return refuse_counts(&files);
    if (files.inputs.count == files.partners.count && !check_pairs(&files, options->entries))
        return false;
    Library *library = library_open(arena, options->operand, diagnostics);
    CallList calls = {0};
    bool done = library && list_calls(&files, library, &calls) && library_load(library, options, diagnostics);
    for (int k = 0; done && k < calls.count; k++) {
        const Call *call = &calls.items[k];
        Arena *scratch = arena_create();
        Invocation invocation;
        StoredTensorList results = {0};
        library->api = call->api;
        done = invocation_read(scratch, library, call->input, &invocation, diagnostics) &&
               invocation_run(&invocation, diagnostics) &&
               invocation_results(scratch, &invocation, &results, diagnostics) &&
               handle(scratch, options, call->api, &results, call->partner, diagnostics);
        arena_destroy(scratch);
    }
    return done;
}
