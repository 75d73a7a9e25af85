/* The record of a build is one more entry of the cache, with a line for each fact:
 * "fxc DIGEST", "target NAME", "option --NAME=VALUE" and "kernel DIGEST". It is only ever used to explain. */
#include "cmd/driver/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/report/kernel_report.h"
#include "lib/base/map.h"
#include "lib/base/quoting.h"
#include "lib/base/secret.h"
#include "lib/base/words.h"

typedef struct {
    Arena *arena;
    StringList lines, earlier_lines;
    Map earlier;
    const char *compiler;
} Record;

static const char *users_folder(Arena *arena)
{
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && *caches == '/')
        return arena_format(arena, "%s/fxc", caches);
    return home && *home ? arena_format(arena, "%s/.cache/fxc", home) : NULL;
}

const char *reuse_folder(Arena *arena, const Options *options)
{
    return options->cache_folder ? options->cache_folder : users_folder(arena);
}

/* A cache that a file names may have come with that file, so only this user's entries count there. Unpacked files
 * belong to whoever unpacks them, which leaves a signature as the only proof. */
Cache *reuse_open(Arena *arena, const Options *options)
{
    CacheOptions cache = {reuse_folder(arena, options), (uint64_t)options->cache_size << 20,
                          .only_own = options->sources[OPTION_ROW_cache_folder] == SOURCE_FILE};
    if (options->no_cache || !cache.limit_bytes || !cache.folder)
        return NULL;
    const char *own = users_folder(arena), *secret = own ? arena_format(arena, "%s/secret", own) : "";
    errno = ENOENT;
    if (!cache.only_own) {
        secret_read(secret, &cache.secret);
    } else if (!own || !secret_provide(arena, secret, &cache.secret)) {
        if (options->verbose)
            print_plainly(stderr, "fxc: cannot use the cache in %s without the secret in %s: %s\n", cache.folder,
                          own ? secret : "~/.cache/fxc", strerror(errno));
        return NULL;
    }
    Cache *opened = cache_open(arena, cache);
    if (!opened && options->verbose)
        print_plainly(stderr, "fxc: cannot use the cache in %s: %s\n", cache.folder, strerror(errno));
    return opened;
}

static const char *kernel_line(Arena *arena, const CodeHistory *history)
{
    return arena_format(arena, "kernel %s", digest_text(history->key).text);
}

static void describe_build(Record *record, const Options *options, const Variant *variants, int count)
{
    Arena *arena = record->arena;
    record->compiler = arena_format(arena, "fxc %s", digest_text(digest_of_compiler()).text);
    PUSH(arena, record->lines, record->compiler);
    StringList flags = options_for_code(arena, options);
    FOR_EACH (flag, flags)
        PUSH(arena, record->lines, arena_format(arena, "option %s", *flag));
    for (const Variant *variant = variants; variant < variants + count; variant++) {
        PUSH(arena, record->lines, arena_format(arena, "target %s", variant->program->target->name));
        for (int k = 0; k < variant->program->codes.count; k++)
            PUSH(arena, record->lines, kernel_line(arena, &variant->history[k]));
    }
}

static void add_missing_options(Arena *arena, StringList lines, StringList others, const char *verb,
                                StringList *changes)
{
    FOR_EACH (line, lines)
        if (!strncmp(*line, "option ", strlen("option ")) && !words_contain(others, *line))
            PUSH(arena, *changes, arena_format(arena, "%s %s", verb, *line + strlen("option ")));
}

/* What holds for every kernel of the variant that the earlier build did not have. */
static const char *reason_for_variant(const Record *record, const Target *target)
{
    Arena *arena = record->arena;
    if (!record->earlier_lines.count)
        return "the cache knows no earlier build of this output";
    if (!map_find_string(&record->earlier, record->compiler))
        return "fxc or its LLVM is another build";
    if (!map_find_string(&record->earlier, arena_format(arena, "target %s", target->name)))
        return "the target is new";
    StringList changes = {0};
    add_missing_options(arena, record->lines, record->earlier_lines, "with", &changes);
    add_missing_options(arena, record->earlier_lines, record->lines, "without", &changes);
    return changes.count ? arena_format(arena, "its code changed, now %s", words_join(arena, changes, ", "))
                         : "its nodes, their sizes or an op's body changed";
}

typedef struct {
    Arena *arena;
    Map kernels; /* from a code to the first step that launches it */
} Users;

static void note_user(Step *step, void *context)
{
    Users *users = context;
    FOR_EACH (launch, step->launches) {
        void **slot = map_slot(users->arena, &users->kernels, &launch->code, sizeof launch->code);
        *slot = *slot ? *slot : step;
    }
}

static const char *node_names(const Users *users, const KernelCode *code)
{
    const Step *step = map_find(&users->kernels, &code, sizeof code);
    KernelReport report = step ? kernel_report(users->arena, step, false) : (KernelReport){0};
    StringList names = kernel_report_node_names(users->arena, &report);
    return names.count ? arena_format(users->arena, " (%s)", words_abridge(users->arena, names)) : "";
}

static void report_variant(const Record *record, const Variant *variant)
{
    const Program *program = variant->program;
    Users users = {record->arena};
    steps_walk(program->run, note_user, &users);
    steps_walk(program->prepare, note_user, &users);
    const char *common_reason = reason_for_variant(record, program->target);
    int compiled = 0;
    for (int k = 0; k < program->codes.count; k++) {
        const CodeHistory *history = &variant->history[k];
        const char *reason = common_reason;
        if (history->result == CACHE_FOUND)
            continue;
        if (history->result == CACHE_DAMAGED)
            reason = "its entry in the cache was damaged";
        else if (history->result == CACHE_FOREIGN)
            reason = "its entry in the cache is not this user's";
        else if (map_find_string(&record->earlier, kernel_line(record->arena, history)))
            reason = "its entry has left the cache";
        print_plainly(stderr, "fxc: compiled %s%s: %s\n", program->codes.items[k]->name,
                      node_names(&users, program->codes.items[k]), reason);
        compiled++;
    }
    fprintf(stderr, "fxc: %s: %d kernels compiled, %d from the cache\n", program->target->name, compiled,
            program->codes.count - compiled);
}

static Digest record_key(const Options *options)
{
    char *here = get_current_dir_name();
    Digest key = digest_string(digest_string((Digest){0}, "record"), here && *options->output != '/' ? here : "");
    free(here);
    return digest_string(key, options->output);
}

void reuse_report(Arena *arena, const Options *options, Cache *cache, const Variant *variants, int count)
{
    for (int k = 0; !cache && options->verbose && k < count; k++)
        fprintf(stderr, "fxc: %s: %d kernels compiled, with no cache\n", variants[k].program->target->name,
                variants[k].program->codes.count);
    if (!cache || !count)
        return;
    Record record = {arena};
    describe_build(&record, options, variants, count);
    Digest key = record_key(options);
    Bytes stored;
    const char *earlier = "", *text = words_join(arena, record.lines, "\n");
    if (cache_find(cache, arena, key, &stored) == CACHE_FOUND) {
        earlier = arena_substring(arena, (const char *)stored.bytes, stored.length);
        record.earlier_lines = words_split(arena, earlier, '\n');
    }
    if (strcmp(text, earlier) != 0)
        cache_store(cache, key, string_bytes(text));
    if (!options->verbose)
        return;
    FOR_EACH (line, record.earlier_lines)
        *map_slot_string(arena, &record.earlier, *line) = &record;
    for (int k = 0; k < count; k++)
        report_variant(&record, &variants[k]);
    if (cache_problem(cache))
        print_plainly(stderr, "fxc: cannot add to the cache in %s: %s\n", reuse_folder(arena, options),
                      strerror(cache_problem(cache)));
}
