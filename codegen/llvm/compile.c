/* Runs LLVM on a program's kernels: one module and one task for each. */
#include <llvm-c/Analysis.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/llvm/compile.h"
#include "codegen/llvm/emitter.h"

typedef struct {
    Compilation *compilation;
    const KernelCode *code;
    CodeHistory *history;
    Bytes result; /* from malloc, unless it is the code's own; NULL where the maths library could not be linked */
} Job;

struct Compilation {
    const Program *program;
    const LlvmRules *rules;
    CodeForm form;
    Bytes library;
    Digest library_digest;
    Map applied; /* AppliedCode, by the number of its op */
    Cache *cache;
    Job *jobs;
    CodeHistory *history;
    LLVMTargetMachineRef machines[MAXIMUM_WORKERS][2]; /* the second for cold code */
};

static void on_fatal_error(const char *reason)
{
    internal_fault("LLVM: %s", reason);
}

static void on_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *linking)
{
    if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError && !*(const bool *)linking)
        on_fatal_error(LLVMGetDiagInfoDescription(diagnostic));
}

#define INITIALISE_TARGET(name)                                                                                        \
    (LLVMInitialize##name##TargetInfo(), LLVMInitialize##name##Target(), LLVMInitialize##name##TargetMC(),             \
     LLVMInitialize##name##AsmPrinter())

static void initialise_llvm(void)
{
    INITIALISE_TARGET(X86);
    INITIALISE_TARGET(AArch64);
    INITIALISE_TARGET(NVPTX);
    LLVMInstallFatalErrorHandler(on_fatal_error);
    /* Addresses in shared memory then take one register, not two. The three passes run for NVPTX alone; they take a
     * third of its time, to redo what the kernel IR has done. x86's second scheduler takes a twentieth of its time, and
     * processors that run out of order gain nothing from it. */
    const char *const options[] = {"fxc", "-nvptx-short-ptr", "-post-RA-scheduler=false",
                                   "-opt-disable=slsr,nary-reassociate,load-store-vectorizer"};
    LLVMParseCommandLineOptions(COUNT_OF(options), options, NULL);
}

static LLVMTargetMachineRef create_machine(const Target *target, bool is_cold)
{
    LLVMTargetRef back_end;
    char *error;
    if (LLVMGetTargetFromTriple(target->triple, &back_end, &error))
        on_fatal_error(error);
    return LLVMCreateTargetMachine(back_end, target->triple, target->processor, target->features,
                                   is_cold ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault,
                                   target->backend->llvm->relocation, LLVMCodeModelDefault);
}

void run_passes(LLVMModuleRef module, LLVMTargetMachineRef machine, const char *passes)
{
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(module, passes, machine, options);
    if (error)
        on_fatal_error(LLVMGetErrorMessage(error));
    LLVMDisposePassBuilderOptions(options);
}

static Bytes on_heap(Bytes bytes)
{
    unsigned char *copy = malloc(bytes.length + 1);
    if (!copy)
        internal_fault("out of memory");
    return (Bytes){memcpy(copy, bytes.bytes, bytes.length), bytes.length};
}

static Bytes write_module(Arena *arena, const Compilation *compilation, LLVMModuleRef module,
                          LLVMTargetMachineRef machine)
{
    char *text;
    if (compilation->form == CODE_LLVM) {
        Bytes result = on_heap(string_bytes(text = LLVMPrintModuleToString(module)));
        LLVMDisposeMessage(text);
        return result;
    }
    bool is_text = compilation->program->target->backend->code->is_one_module;
    LLVMMemoryBufferRef buffer;
    if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, is_text ? LLVMAssemblyFile : LLVMObjectFile, &text,
                                            &buffer))
        on_fatal_error(text);
    Bytes result = {(const unsigned char *)LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
    result = on_heap(compilation->rules->amend_text ? compilation->rules->amend_text(arena, result) : result);
    LLVMDisposeMemoryBuffer(buffer);
    return result;
}

static const AppliedCode *applied_code(const Compilation *compilation, const CustomOp *op)
{
    return map_find(&compilation->applied, &op->number, sizeof op->number);
}

/* What the code needs from the back end's bitcode library, in words; NULL for nothing. */
static const char *library_need(Arena *arena, const Compilation *compilation, const KernelCode *code)
{
    if (code->library_call && compilation->rules->library)
        return code->library_call;
    FOR_EACH (op, code->applied)
        if (applied_code(compilation, *op)->library_call)
            return arena_format(arena, "%s in %s", applied_code(compilation, *op)->library_call, (*op)->name);
    return NULL;
}

/* With whatever is linked into the function, so that no op's source or library can change the code under one key. */
static Digest key_of(Arena *arena, const Compilation *compilation, const KernelCode *code)
{
    Digest digest = code->digest;
    FOR_EACH (op, code->applied)
        digest = digest_bytes(digest, applied_code(compilation, *op)->bitcode);
    if (library_need(arena, compilation, code))
        digest = digest_bytes(digest, (Bytes){compilation->library_digest.bytes, sizeof(Digest)});
    return cache_key(compilation->program->target, digest);
}

/* The kernel IR is already folded, shared, hoisted and vectorised, so LLVM's optimiser would only take time. */
static Bytes compile_code(Arena *arena, const Job *job, LLVMTargetMachineRef machine)
{
    const Compilation *compilation = job->compilation;
    const KernelCode *code = job->code;
    const Target *target = compilation->program->target;
    const KirFunction *function = kir_decode(arena, code->function, target, code->applied.items);
    const char *name = compilation->form == CODE_LLVM ? code->name : NEUTRAL_NAME;
    bool linking = false, linked = true;
    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(context, on_diagnostic, &linking);
    LLVMContextSetDiscardValueNames(context, true);
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext(name, context);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetTarget(module, target->triple);
    LLVMSetModuleDataLayout(module, layout);
    LLVMDisposeTargetData(layout);

    emit_kernel(arena, module, function, name);
    char *error;
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &error))
        on_fatal_error(error);
    LLVMDisposeMessage(error);
    if (function->uses_stack)
        run_passes(module, machine, "function(sroa)");
    FOR_EACH (op, code->applied)
        link_applied(arena, module, *op, applied_code(compilation, *op));
    if (code->applied.count) {
        run_passes(module, machine, "always-inline,globaldce,function(sroa)");
        compilation->rules->tidy_applied(arena, module, machine, name);
    }
    if (library_need(arena, compilation, code)) {
        linking = true;
        linked = compilation->rules->library->link(arena, module, compilation->library, name);
        linking = false;
        if (linked)
            run_passes(module, machine, compilation->rules->library->passes);
    }
    Bytes result = linked ? write_module(arena, compilation, module, machine) : (Bytes){0};
    LLVMDisposeModule(module);
    LLVMContextDispose(context);
    return result;
}

static void run_job(void *context, int worker)
{
    Job *job = context;
    Compilation *compilation = job->compilation;
    Arena *arena = arena_create();
    Bytes found;
    if (compilation->cache) {
        Digest key = key_of(arena, compilation, job->code);
        *job->history = (CodeHistory){key, cache_find(compilation->cache, arena, key, &found)};
    }
    if (compilation->cache && job->history->result == CACHE_FOUND) {
        job->result = on_heap(found);
    } else {
        LLVMTargetMachineRef *machine = &compilation->machines[worker][job->code->is_cold];
        *machine = *machine ? *machine : create_machine(compilation->program->target, job->code->is_cold);
        set_activity(job->code->name);
        job->result = compile_code(arena, job, *machine);
        set_activity("compile");
        if (compilation->cache && job->result.bytes)
            cache_store(compilation->cache, job->history->key, job->result);
    }
    arena_destroy(arena);
}

typedef struct {
    const KernelCode *code;
    Location location;
} Use;

static void find_use(Step *step, void *context)
{
    Use *use = context;
    FOR_EACH (launch, step->launches)
        if (launch->code == use->code && !use->location.file && step->kernel && step->kernel->origins.count)
            use->location = LAST(step->kernel->origins)->location;
}

static bool refuse_library_call(const Compilation *compilation, const KernelCode *code, const char *cause,
                                Diagnostics *diagnostics)
{
    const Program *program = compilation->program;
    Use use = {code};
    const BitcodeLibrary *library = compilation->rules->library;
    program_walk(program, find_use, &use);
    refuse(diagnostics, use.location, "%s %s, %s", library_need(program->arena, compilation, code), library->need,
           cause);
    explain(diagnostics, "hint: %s", library->hint);
    return false;
}

static bool load_applied(Arena *arena, Compilation *compilation, Diagnostics *diagnostics)
{
    const Program *program = compilation->program;
    bool done = true;
    FOR_EACH (code, program->codes) {
        FOR_EACH (op, (*code)->applied) {
            void **slot = map_slot(arena, &compilation->applied, &(*op)->number, sizeof(*op)->number);
            if (*slot || !done)
                continue;
            LLVMTargetMachineRef machine = create_machine(program->target, false);
            *slot = NEW(arena, AppliedCode);
            done = prepare_applied(arena, *op, program->target, machine, *slot, diagnostics);
            LLVMDisposeTargetMachine(machine);
        }
    }
    return done;
}

static bool load_library(Arena *arena, Compilation *compilation, Diagnostics *diagnostics)
{
    FOR_EACH (code, compilation->program->codes) {
        if (!library_need(arena, compilation, *code))
            continue;
        if (!compilation->rules->library->find(arena, &compilation->library, diagnostics))
            return refuse_library_call(compilation, *code, "which was not found", diagnostics);
        compilation->library_digest = digest_bytes((Digest){0}, compilation->library);
        break;
    }
    return true;
}

static void release_result(Job *job)
{
    if (job->result.bytes != job->code->compiled.bytes)
        free((void *)job->result.bytes);
    job->result = job->code->compiled;
}

bool compilation_end(const Compilation *compilation, Variant *variant, Diagnostics *diagnostics)
{
    const Program *program = compilation->program;
    Arena *arena = program->arena;
    *variant = (Variant){program, .history = compilation->history};
    bool joins = compilation->form == CODE_MACHINE && program->target->backend->code->is_one_module;
    Text text = {arena};
    if (joins)
        compilation->rules->join_module(&text, program->target, (Bytes){0});
    for (int i = 0; i < program->codes.count; i++) {
        Job *job = &compilation->jobs[i];
        if (!job->result.bytes)
            return refuse_library_call(compilation, job->code, "and the file that was found is not that", diagnostics);
        if (compilation->form == CODE_LLVM) {
            text_append_bytes(&text, job->result.bytes, job->result.length);
        } else if (joins) {
            Arena *scratch = arena_create();
            compilation->rules->join_module(&text, program->target,
                                            name_code(scratch, job->result, false, job->code->name));
            arena_destroy(scratch);
        } else {
            PUSH(arena, variant->objects, name_code(arena, job->result, true, job->code->name));
        }
        release_result(job);
    }
    variant->text = (Bytes){(const unsigned char *)text_string(&text), text.length};
    return true;
}

static void release(void *resource)
{
    const Compilation *compilation = resource;
    for (int i = 0; i < 2 * MAXIMUM_WORKERS; i++)
        if (compilation->machines[i / 2][i % 2])
            LLVMDisposeTargetMachine(compilation->machines[i / 2][i % 2]);
    for (int i = 0; i < compilation->program->codes.count; i++)
        release_result(&compilation->jobs[i]);
}

Compilation *compilation_begin(const Program *program, CodeForm form, Cache *cache, TaskList *tasks,
                               Diagnostics *diagnostics)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise_llvm);
    Arena *arena = program->arena;
    Compilation *compilation = NEW(arena, Compilation);
    *compilation = (Compilation){program,
                                 program->target->backend->llvm,
                                 form,
                                 .cache = form == CODE_MACHINE ? cache : NULL,
                                 .jobs = NEW_ARRAY(arena, Job, program->codes.count),
                                 .history = NEW_ARRAY(arena, CodeHistory, program->codes.count)};
    if (!load_applied(arena, compilation, diagnostics) || !load_library(arena, compilation, diagnostics))
        return NULL;
    for (int i = 0; i < program->codes.count; i++) {
        const KernelCode *code = program->codes.items[i];
        Job *job = &compilation->jobs[i];
        *job = (Job){compilation, code, &compilation->history[i], code->compiled};
        if (code->compiled.bytes)
            *job->history = (CodeHistory){key_of(arena, compilation, code), CACHE_FOUND};
        else
            PUSH(arena, *tasks, (Task){run_job, job, code->instructions});
    }
    arena_defer(arena, release, compilation);
    return compilation;
}
