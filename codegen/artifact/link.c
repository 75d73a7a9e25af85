/* Runs the C compiler and ptxas. Custom ops aside, they see only relative names that we chose, so neither a folder nor
 * a model's text can reach their command lines or their output. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codegen/artifact/artifact.h"
#include "lib/base/temporary.h"

#define RESULT_NAME "result"
#define LOG_NAME RESULT_NAME ".log"

/* One run of a tool. */
typedef struct {
    const Workspace *workspace;
    const struct Tool *tool;
    const char *log;
    StringList command;
    int problem, status; /* an errno value, or else how it ended */
} Call;

struct Workspace {
    Package *package;
    const char *folder;
    LIST(Call *) early;
};

Workspace *workspace_create(Package *package)
{
    const char *folder = scratch_folder(package->arena, package->diagnostics);
    if (!folder)
        return NULL;
    Workspace *workspace = NEW(package->arena, Workspace);
    *workspace = (Workspace){package, folder};
    return workspace;
}

static const char *path_in(const Workspace *workspace, const char *name)
{
    return arena_format(workspace->package->arena, "%s/%s", workspace->folder, name);
}

bool workspace_write(Workspace *workspace, const char *name, Bytes contents)
{
    const char *path = path_in(workspace, name);
    FILE *file = fopen(path, "we");
    bool done = file && (!contents.length || fwrite(contents.bytes, contents.length, 1, file));
    if (file && fclose(file))
        done = false;
    return done || report_unwritable(path, errno, workspace->package->diagnostics);
}

bool workspace_write_kernels(Workspace *workspace, Map calls, StringList *arguments)
{
    const Package *package = workspace->package;
    Text names = {package->arena};
    for (int i = 0, count = 0; i < package->artifact->variant_count; i++)
        FOR_EACH (object, package->artifact->variants[i].objects) {
            const char *name = arena_format(package->arena, "kernel_%d.o", count++);
            if (!workspace_write(workspace, name, rename_calls(package->arena, *object, calls)))
                return false;
            text_format(&names, "%s ", name);
        }
    arguments_add(package->arena, arguments, text_string(&names));
    return true;
}

void arguments_add(Arena *arena, StringList *arguments, const char *words)
{
    for (size_t length; (length = strcspn(words += strspn(words, " \t"), " \t")); words += length)
        PUSH(arena, *arguments, arena_substring(arena, words, length));
}

typedef struct Tool {
    const char *role, *variable, *program, *hint;
} Tool;

static const Tool c_compiler = {"the C compiler", "CC", "cc",
                                "fxc links with it; install one, such as gcc, or name one in CC"};
static const Tool assembler = {"the PTX assembler", "FXC_PTXAS", "ptxas",
                               "--cubin needs it; put the CUDA toolkit's bin folder on PATH, or name it in FXC_PTXAS"};

/* The variable may hold several words, as in "ccache gcc". */
static StringList tool_command(Arena *arena, const Tool *tool)
{
    StringList command = {0};
    const char *setting = getenv(tool->variable);
    arguments_add(arena, &command, setting ? setting : "");
    if (!command.count)
        PUSH(arena, command, tool->program);
    char here[PATH_MAX];
    const char *program = command.items[0];
    if (program[0] != '/' && strchr(program, '/') && getcwd(here, sizeof here))
        command.items[0] = arena_format(arena, "%s/%s", here, program);
    return command;
}

/* Returns an errno value, or 0. */
static int run(const Workspace *workspace, StringList command, const char *log, int *status)
{
    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem)
        return problem;
    pid_t child;
    if (!(problem = posix_spawn_file_actions_addchdir_np(&actions, workspace->folder)) &&
        !(problem =
              posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC, 0600)) &&
        !(problem = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO)))
        problem = posix_spawnp(&child, command.items[0], &actions, NULL, (char *const *)command.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    while (!problem && waitpid(child, status, 0) < 0)
        if (errno != EINTR)
            problem = errno;
    return problem;
}

static void quote_log(const Workspace *workspace, const char *name)
{
    enum { MOST_LINES = 20 };
    FILE *log = fopen(path_in(workspace, name), "re");
    if (!log)
        return;
    char line[512];
    for (int i = 0; i < MOST_LINES && fgets(line, sizeof line, log); i++)
        explain(workspace->package->diagnostics, "%.*s", (int)strcspn(line, "\n"), line);
    fclose(log);
}

static Call prepare_call(const Workspace *workspace, const Tool *tool, StringList arguments, const char *output)
{
    Arena *arena = workspace->package->arena;
    StringList command =
        tool == &c_compiler ? compiler_command(arena, workspace->package->artifact->cross) : tool_command(arena, tool);
    FOR_EACH (argument, arguments)
        PUSH(arena, command, *argument);
    PUSH(arena, command, "-o");
    PUSH(arena, command, output);
    PUSH(arena, command, NULL);
    return (Call){workspace, tool, arena_format(arena, "%s.log", output), command};
}

static bool call_succeeded(const Workspace *workspace, const Call *call)
{
    Package *package = workspace->package;
    Location where = {package->artifact->path};
    if (call->problem) {
        refuse(package->diagnostics, where, "cannot run %s '%s': %s", call->tool->role, call->command.items[0],
               strerror(call->problem));
        explain(package->diagnostics, "hint: %s", call->tool->hint);
    } else if (call->status) {
        report(package->diagnostics, STATUS_FAULT, where, "%s '%s' failed", call->tool->role, call->command.items[0]);
        quote_log(workspace, call->log);
    }
    return !call->problem && !call->status;
}

static void run_early(void *context, int worker)
{
    (void)worker;
    Call *call = context;
    call->problem = run(call->workspace, call->command, call->log, &call->status);
}

void workspace_add_object(Workspace *workspace, const char *words, const char *object, TaskList *tasks)
{
    Arena *arena = workspace->package->arena;
    StringList arguments = {0};
    arguments_add(arena, &arguments, "-c -fPIC -pipe -fno-lto"); /* we read and rename its symbols */
    arguments_add(arena, &arguments, words);
    Call call = prepare_call(workspace, &c_compiler, arguments, object);
    PUSH(arena, workspace->early, COPY_ARRAY(arena, Call, &call, 1));
    PUSH(arena, *tasks, (Task){run_early, LAST(workspace->early), INT32_MAX});
}

static bool early_calls_succeeded(const Workspace *workspace)
{
    FOR_EACH (call, workspace->early)
        if (!call_succeeded(workspace, *call))
            return false;
    return true;
}

bool workspace_read_object(Workspace *workspace, const char *name, Bytes *object)
{
    const Package *package = workspace->package;
    return early_calls_succeeded(workspace) &&
           file_map(package->arena, path_in(workspace, name), object, package->diagnostics);
}

static bool run_tool(Workspace *workspace, const Tool *tool, StringList arguments, Bytes *result)
{
    Package *package = workspace->package;
    Call call = prepare_call(workspace, tool, arguments, RESULT_NAME);
    call.problem = run(workspace, call.command, call.log, &call.status);
    return call_succeeded(workspace, &call) &&
           file_map(package->arena, path_in(workspace, RESULT_NAME), result, package->diagnostics);
}

bool workspace_compile(Workspace *workspace, StringList arguments, Bytes *result)
{
    return early_calls_succeeded(workspace) && run_tool(workspace, &c_compiler, arguments, result);
}

bool assemble_cubin(Package *package, const Variant *variant, Bytes *cubin)
{
    Arena *arena = package->arena;
    StringList arguments = {0};
    arguments_add(arena, &arguments, arena_format(arena, "-arch=%s kernels.ptx", variant->program->target->name));
    Workspace *workspace = workspace_create(package);
    return workspace && workspace_write(workspace, "kernels.ptx", variant->text) &&
           run_tool(workspace, &assembler, arguments, cubin);
}

StringList compiler_command(Arena *arena, const CrossCompiler *cross)
{
    if (!cross)
        return tool_command(arena, &c_compiler);
    StringList command = {0};
    FOR_EACH (word, cross->command)
        PUSH(arena, command, *word);
    return command;
}

bool workspace_run_for_user(Workspace *workspace, StringList command, const char *job, Bytes *result)
{
    Package *package = workspace->package;
    Location where = {package->artifact->path};
    arguments_add(package->arena, &command, "-o " RESULT_NAME);
    PUSH(package->arena, command, NULL);
    unlink(path_in(workspace, RESULT_NAME)); /* an earlier result may still be mapped */
    int status = 0, problem = run(workspace, command, LOG_NAME, &status);
    if (problem)
        return refuse(package->diagnostics, where, "cannot run '%s': %s", command.items[0], strerror(problem));
    if (!status) {
        const char *path = path_in(workspace, RESULT_NAME);
        bool done = file_map(package->arena, path, result, package->diagnostics);
        file_forget_read(path);
        return done;
    }
    refuse(package->diagnostics, where, "'%s' cannot %s", command.items[0], job);
    quote_log(workspace, LOG_NAME);
    return false;
}
