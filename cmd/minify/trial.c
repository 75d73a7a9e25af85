/* Builds and runs one candidate, and says whether and how it fails. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/driver/custom_ops.h"
#include "cmd/driver/process.h"
#include "cmd/library/compare.h"
#include "cmd/minify/minifier.h"
#include "ir/formats/model.h"
#include "lib/base/cache.h"
#include "lib/base/temporary.h"
#include "lib/base/words.h"

static const char *path_of(const Minifier *minifier, Arena *arena, const char *name)
{
    return arena_format(arena, "%s/%s", minifier->folder, name);
}

#define GRAPH "trial.graph"
#define INPUTS "inputs.safetensors"

/* Trials have a cache of their own: they share most kernels, and the user has no use for them. */
bool open_folder(Minifier *minifier)
{
    char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return refuse(minifier->diagnostics, (Location){"/proc/self/exe"}, "cannot set up the trials: %s",
                      strerror(errno));
    arena_defer(minifier->arena, free, program);
    minifier->program = program;
    minifier->folder = scratch_folder(minifier->arena, minifier->diagnostics);
    if (!minifier->folder)
        return false;
    temporary_adopt(minifier->arena, arena_format(minifier->arena, "%s/" CACHE_FORMAT_FOLDER, minifier->folder));
    return custom_ops_keep_bodies(minifier->model, KEEP_LISTED_BODIES, path_of(minifier, minifier->arena, GRAPH),
                                  minifier->diagnostics);
}

bool write_candidate_files(Minifier *minifier, Arena *arena, const Candidate *candidate)
{
    /* Replacing a file by a rename would make ext4 write it to the disk. */
    unlink(path_of(minifier, arena, GRAPH ".safetensors"));
    unlink(path_of(minifier, arena, INPUTS));
    return graph_file_write(arena, &candidate->model, path_of(minifier, arena, GRAPH), minifier->diagnostics) &&
           safetensors_write(arena, path_of(minifier, arena, INPUTS), &candidate->inputs, minifier->diagnostics);
}

static int wait_for(pid_t child, double seconds)
{
    int status = 0;
    for (double end = seconds_now() + seconds; !waitpid(child, &status, seconds > 0 ? WNOHANG : 0); usleep(2000)) {
        if (seconds_now() > end) {
            kill(child, SIGTERM);
            usleep(100000); /* time to remove its temporary files */
            kill(child, SIGKILL);
            waitpid(child, &status, 0);
            return STATUS_TIMED_OUT;
        }
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* A verdict of the kind `failure` unless the program ends with 0. */
static Verdict execute(Minifier *minifier, Arena *arena, const char *program, StringList arguments, FailureKind failure)
{
    StringList words = {0};
    PUSH(arena, words, program);
    FOR_EACH (argument, arguments)
        PUSH(arena, words, *argument);
    PUSH(arena, words, NULL);
    const char *log = path_of(minifier, arena, "log");
    unlink(log);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    int problem = posix_spawn(&child, program, &actions, NULL, (char *const *)words.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (problem)
        internal_fault("cannot run %s: %s", program, strerror(problem));
    int status = wait_for(child, minifier->options->time_limit);
    Bytes printed = {0};
    if (!status || !file_map(arena, log, &printed, minifier->diagnostics))
        return (Verdict){FAILURE_NONE};
    return (Verdict){failure, status, arena_substring(arena, (const char *)printed.bytes, printed.length)};
}

static void add_words(Arena *arena, StringList *words, const char *const *more)
{
    for (; *more; more++)
        PUSH(arena, *words, *more);
}

#define ADD_WORDS(arena, words, ...) add_words(arena, words, (const char *const[]){__VA_ARGS__, NULL})

StringList compile_words(const Minifier *minifier, Arena *arena, const char *graph, const char *library,
                         const char *targets)
{
    StringList words = {0}, flags = options_for_code(arena, minifier->options);
    ADD_WORDS(arena, &words, "compile", graph, "-o", library, "--target", targets);
    FOR_EACH (flag, flags)
        PUSH(arena, words, *flag);
    if (minifier->options->configuration)
        ADD_WORDS(arena, &words, "--config", minifier->options->configuration);
    return words;
}

bool translation_ends(Minifier *minifier, Arena *arena)
{
    StringList words = compile_words(minifier, arena, path_of(minifier, arena, GRAPH), "/dev/null", "cpu");
    ADD_WORDS(arena, &words, "--emit", "ir");
    int status = execute(minifier, arena, minifier->program, words, FAILURE_COMPILE).status;
    return status == STATUS_DONE || status == STATUS_REFUSED;
}

static Verdict build(Minifier *minifier, Arena *arena, Setup setup, const char *targets)
{
    const char *library = path_of(minifier, arena, "trial.so");
    StringList words = compile_words(minifier, arena, path_of(minifier, arena, GRAPH), library, targets);
    ADD_WORDS(arena, &words, "--cache-dir", minifier->folder, setup.unoptimised ? "--no-fuse" : NULL);
    unlink(library);
    return execute(minifier, arena, minifier->program, words, FAILURE_COMPILE);
}

Verdict build_and_run(Minifier *minifier, Arena *arena, Setup setup, const char *targets)
{
    Verdict verdict = targets ? build(minifier, arena, setup, targets) : (Verdict){FAILURE_NONE};
    if (verdict.kind || minifier->failure.kind == FAILURE_COMPILE)
        return verdict;
    const char *results = path_of(minifier, arena, "results.safetensors");
    StringList words = {0};
    ADD_WORDS(arena, &words, "run", path_of(minifier, arena, "trial.so"), "--device", setup.device, "--input",
              path_of(minifier, arena, INPUTS), "--output", results,
              arena_format(arena, "--threads=%d", minifier->options->threads),
              arena_format(arena, "--seed=%d", minifier->options->seed),
              minifier->options->checking ? "--checking" : NULL);
    unlink(results);
    verdict = execute(minifier, arena, minifier->program, words, FAILURE_RUN);
    if (!verdict.kind)
        safetensors_read(arena, results, &verdict.answers, minifier->diagnostics);
    return verdict;
}

Verdict compare_answers(const Minifier *minifier, Arena *arena, const Candidate *candidate, StoredTensorList got,
                        StoredTensorList right)
{
    FOR_EACH (result, got) {
        const StoredTensor *wanted = safetensors_find(&right, result->name);
        Text summary = {arena};
        if (!wanted || is_left_out(minifier->options, result, wanted) ||
            tensors_agree(result, wanted, options_tolerance(arena, minifier->options, wanted->dtype), &summary))
            continue;
        Verdict verdict = {FAILURE_ANSWER, STATUS_REFUSED,
                           arena_format(arena, "%s %s", result->name, text_string(&summary)), .answers = right};
        for (int k = 0; k < candidate->outputs.count; k++)
            if (!strcmp(result->name, arena_format(arena, "output_%d", k)))
                verdict.wrong_value = candidate->outputs.items[k];
        return verdict;
    }
    return (Verdict){FAILURE_NONE, .answers = got};
}

static Verdict run_test(Minifier *minifier, Arena *arena)
{
    StringList words = {0};
    ADD_WORDS(arena, &words, "-c", arena_format(arena, "%s \"$@\"", minifier->options->test_command), "sh",
              path_of(minifier, arena, GRAPH), path_of(minifier, arena, INPUTS));
    return execute(minifier, arena, "/bin/sh", words, FAILURE_TEST);
}

/* When the reference itself fails, the verdict is no failure, with that message. */
Verdict judge(Minifier *minifier, Arena *arena, const Candidate *candidate)
{
    minifier->trials++;
    if (!write_candidate_files(minifier, arena, candidate))
        return (Verdict){FAILURE_NONE};
    if (minifier->options->test_command)
        return run_test(minifier, arena);
    Verdict verdict = build_and_run(minifier, arena, minifier->subject, minifier->targets);
    FailureKind wanted = minifier->failure.kind;
    if (verdict.kind || wanted == FAILURE_COMPILE || wanted == FAILURE_RUN)
        return verdict;
    if (!minifier->reference.device)
        return compare_answers(minifier, arena, candidate, verdict.answers, candidate->expected);
    Verdict reference = build_and_run(minifier, arena, minifier->reference,
                                      shares_library(minifier) ? NULL : minifier->reference.device);
    if (reference.kind)
        return (Verdict){FAILURE_NONE, reference.status, reference.message};
    return compare_answers(minifier, arena, candidate, verdict.answers, reference.answers);
}

/* An error's words, without the place, the names, the numbers and the asides, which all change as a graph shrinks.
 * NULL for a line that is no error. */
static const char *gist(Arena *arena, const char *line)
{
    const char *at = strstr(line, "error");
    Text text = {arena};
    for (char closing = 0; at && *at; at++) {
        if (closing)
            closing = (char)(*at == closing ? 0 : closing);
        else if (*at == '\'' || *at == '[' || (*at == '(' && isdigit((unsigned char)at[1])))
            closing = (char)(*at == '(' ? ')' : *at == '[' ? ']' : '\'');
        else if (isalpha((unsigned char)*at))
            text_append_bytes(&text, at, 1);
    }
    return at ? text_string(&text) : NULL;
}

static StringList gists(Arena *arena, const char *message)
{
    StringList lines = words_split(arena, message, '\n'), result = {0};
    FOR_EACH (line, lines)
        if (gist(arena, *line))
            PUSH(arena, result, gist(arena, *line));
    return result;
}

bool is_same_failure(Arena *arena, const Verdict *verdict, const Verdict *wanted)
{
    if (verdict->kind != wanted->kind || verdict->status != wanted->status)
        return false;
    if (wanted->kind == FAILURE_ANSWER || wanted->kind == FAILURE_TEST)
        return true;
    StringList errors = gists(arena, wanted->message);
    return !errors.count || words_contain(gists(arena, verdict->message), errors.items[0]);
}
