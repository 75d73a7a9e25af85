/* Runs LLVM on a program's kernels: one module and one task for each. */
#include <llvm-c/Analysis.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/codegen.h"
#include "codegen/llvm/emitter.h"

typedef struct {
    Compilation *compilation;
    const KernelCode *code;
    CodeHistory *history;
    LLVMMemoryBufferRef result; /* NULL where libdevice could not be linked */
} Job;

struct Compilation {
    const Program *program;
    CodeForm form;
    Bytes libdevice;
    Map applied; /* AppliedCode, by the number of its op */
    Cache *cache;
    Digest setting; /* of all that affects machine code and is not in a module */
    Job *jobs;
    CodeHistory *history;
    LLVMTargetMachineRef machines[MAXIMUM_WORKERS];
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

static LLVMTargetMachineRef create_machine(const Target *target)
{
    LLVMTargetRef back_end;
    char *error;
    if (LLVMGetTargetFromTriple(target->triple, &back_end, &error))
        on_fatal_error(error);
    return LLVMCreateTargetMachine(
        back_end, target->triple, target->processor, target->features, LLVMCodeGenLevelDefault,
        target->device == DEVICE_CPU ? LLVMRelocPIC : LLVMRelocDefault, LLVMCodeModelDefault);
}

void run_passes(LLVMModuleRef module, LLVMTargetMachineRef machine, const char *passes)
{
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(module, passes, machine, options);
    if (error)
        on_fatal_error(LLVMGetErrorMessage(error));
    LLVMDisposePassBuilderOptions(options);
}

static Bytes buffer_bytes(LLVMMemoryBufferRef buffer)
{
    return (Bytes){(const unsigned char *)LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

static LLVMMemoryBufferRef write_module(Arena *arena, LLVMModuleRef module, LLVMTargetMachineRef machine, CodeForm form,
                                        bool cuda)
{
    LLVMMemoryBufferRef result;
    char *text;
    if (form == CODE_LLVM) {
        text = LLVMPrintModuleToString(module);
        result = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
        LLVMDisposeMessage(text);
    } else if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, cuda ? LLVMAssemblyFile : LLVMObjectFile, &text,
                                                   &result)) {
        on_fatal_error(text);
    } else if (cuda) {
        Bytes ptx = avoid_ptxas_faults(arena, buffer_bytes(result));
        LLVMDisposeMemoryBuffer(result);
        result = LLVMCreateMemoryBufferWithMemoryRangeCopy((const char *)ptx.bytes, ptx.length, "");
    }
    return result;
}

static const AppliedCode *applied_code(const Compilation *compilation, const CustomOp *op)
{
    return map_find(&compilation->applied, &op->number, sizeof op->number);
}

/* What the function needs from libdevice, in words; NULL for nothing. */
static const char *library_need(Arena *arena, const Compilation *compilation, const KirFunction *function)
{
    KirValue call = function->library_call;
    if (call && kir_is_cuda(function))
        return arena_format(arena, "%s of %s", op_table[call->op].text, dtype_name(call->dtype));
    FOR_EACH (op, function->applied)
        if (applied_code(compilation, *op)->library_call)
            return arena_format(arena, "%s in %s", applied_code(compilation, *op)->library_call, (*op)->name);
    return NULL;
}

/* On the CPU the calls, one for each lane, become vectors again where they have no branches. */
static void inline_applied(Arena *arena, const Compilation *compilation, LLVMModuleRef module,
                           LLVMTargetMachineRef machine, const KirFunction *function, const char *name)
{
    FOR_EACH (op, function->applied)
        link_applied(arena, module, *op, applied_code(compilation, *op));
    run_passes(module, machine, "always-inline,globaldce,function(sroa)");
    if (kir_is_cuda(function))
        make_globals_private(arena, module, name);
    else
        run_passes(module, machine, "function(early-cse,slp-vectorizer,instsimplify,dce)");
}

/* The key is the very module that the back end would get, with whatever was linked into it, so no option, op body
 * or library can change the code without changing the key. */
static LLVMMemoryBufferRef find_or_write(Arena *arena, const Job *job, LLVMModuleRef module,
                                         LLVMTargetMachineRef machine)
{
    const Compilation *compilation = job->compilation;
    bool cuda = kir_is_cuda(job->code->function);
    if (!compilation->cache)
        return write_module(arena, module, machine, compilation->form, cuda);
    LLVMMemoryBufferRef bitcode = LLVMWriteBitcodeToMemoryBuffer(module);
    Digest key = digest_bytes(compilation->setting, buffer_bytes(bitcode));
    LLVMDisposeMemoryBuffer(bitcode);
    Bytes found;
    *job->history = (CodeHistory){key, cache_find(compilation->cache, arena, key, &found)};
    if (job->history->result == CACHE_FOUND)
        return LLVMCreateMemoryBufferWithMemoryRangeCopy((const char *)found.bytes, found.length, "");
    LLVMMemoryBufferRef result = write_module(arena, module, machine, compilation->form, cuda);
    cache_store(compilation->cache, key, buffer_bytes(result));
    return result;
}

/* The kernel IR is already folded, shared, hoisted and vectorised, so LLVM's optimiser would only take time. */
static LLVMMemoryBufferRef compile_code(const Job *job, LLVMTargetMachineRef machine)
{
    const Compilation *compilation = job->compilation;
    const KirFunction *function = job->code->function;
    const char *name = compilation->form == CODE_LLVM ? job->code->name : NEUTRAL_NAME;
    Arena *arena = arena_create();
    bool linking = false, linked = true;
    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(context, on_diagnostic, &linking);
    LLVMContextSetDiscardValueNames(context, true);
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext(name, context);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetTarget(module, function->target->triple);
    LLVMSetModuleDataLayout(module, layout);
    LLVMDisposeTargetData(layout);

    emit_kernel(arena, module, function, name);
    char *error;
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &error))
        on_fatal_error(error);
    LLVMDisposeMessage(error);
    if (function->uses_stack)
        run_passes(module, machine, "function(sroa)");
    if (function->applied.count)
        inline_applied(arena, compilation, module, machine, function, name);
    if (library_need(arena, compilation, function)) {
        linking = true;
        linked = link_libdevice(arena, module, compilation->libdevice, name);
        linking = false;
        if (linked)
            run_passes(module, machine, "nvvm-reflect,always-inline,function(sroa,instsimplify,simplifycfg),globaldce");
    }
    LLVMMemoryBufferRef result = linked ? find_or_write(arena, job, module, machine) : NULL;
    LLVMDisposeModule(module);
    LLVMContextDispose(context);
    arena_destroy(arena);
    return result;
}

static void run_job(void *context, int worker)
{
    Job *job = context;
    LLVMTargetMachineRef *machine = &job->compilation->machines[worker];
    if (!*machine)
        *machine = create_machine(job->compilation->program->target);
    set_activity(job->code->name);
    job->result = compile_code(job, *machine);
    set_activity("compile");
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
    steps_walk(program->prepare, find_use, &use);
    steps_walk(program->run, find_use, &use);
    refuse(diagnostics, use.location, "%s on the GPU needs CUDA's libdevice, %s",
           library_need(program->graph->arena, compilation, code->function), cause);
    explain(diagnostics, "hint: install the CUDA toolkit and set CUDA_HOME, set FXC_LIBDEVICE to the path of "
                         "libdevice.10.bc, or compile with --target cpu");
    return false;
}

static bool load_applied(Arena *arena, Compilation *compilation, Diagnostics *diagnostics)
{
    const Program *program = compilation->program;
    bool done = true;
    FOR_EACH (code, program->codes) {
        FOR_EACH (op, (*code)->function->applied) {
            void **slot = map_slot(arena, &compilation->applied, &(*op)->number, sizeof(*op)->number);
            if (*slot || !done)
                continue;
            LLVMTargetMachineRef machine = create_machine(program->target);
            *slot = NEW(arena, AppliedCode);
            done = prepare_applied(arena, *op, program->target, machine, *slot, diagnostics);
            LLVMDisposeTargetMachine(machine);
        }
    }
    return done;
}

static bool load_libdevice(Arena *arena, Compilation *compilation, Diagnostics *diagnostics)
{
    const Program *program = compilation->program;
    FOR_EACH (code, program->codes)
        if (library_need(arena, compilation, (*code)->function))
            return find_libdevice(arena, &compilation->libdevice, diagnostics) ||
                   refuse_library_call(compilation, *code, "which was not found", diagnostics);
    return true;
}

static void append_ptx_header(Text *text, const Target *target)
{
    long version = strtol(target->features + strlen("+ptx"), NULL, 10);
    text_format(text, ".version %ld.%ld\n.target %s\n.address_size 64\n", version / 10, version % 10, target->name);
}

static void append_ptx_body(Text *text, Bytes module)
{
    static const char header_end[] = ".address_size 64\n";
    const unsigned char *body = memmem(module.bytes, module.length, header_end, strlen(header_end));
    REQUIRE(body);
    body += strlen(header_end);
    text_append_bytes(text, body, (size_t)(module.bytes + module.length - body));
}

bool compilation_end(const Compilation *compilation, Variant *variant, Diagnostics *diagnostics)
{
    const Program *program = compilation->program;
    Arena *arena = program->graph->arena;
    *variant = (Variant){program, .history = compilation->history};
    bool ptx = compilation->form == CODE_MACHINE && program->target->device == DEVICE_CUDA, whole = true;
    Text text = {arena};
    if (ptx)
        append_ptx_header(&text, program->target);
    for (int i = 0; i < program->codes.count; i++) {
        LLVMMemoryBufferRef buffer = compilation->jobs[i].result;
        if (!buffer) {
            whole = whole && refuse_library_call(compilation, program->codes.items[i],
                                                 "and the file that was found is not that", diagnostics);
            continue;
        }
        Bytes result = buffer_bytes(buffer);
        if (compilation->form == CODE_MACHINE)
            result = name_code(arena, result, !ptx, program->codes.items[i]->name);
        if (ptx)
            append_ptx_body(&text, result);
        else if (compilation->form == CODE_LLVM)
            text_append_bytes(&text, result.bytes, result.length);
        else
            PUSH(arena, variant->objects, result);
    }
    variant->text = (Bytes){(const unsigned char *)text_string(&text), text.length};
    return whole;
}

static void release(void *resource)
{
    const Compilation *compilation = resource;
    for (int i = 0; i < MAXIMUM_WORKERS; i++)
        if (compilation->machines[i])
            LLVMDisposeTargetMachine(compilation->machines[i]);
    for (int i = 0; i < compilation->program->codes.count; i++)
        if (compilation->jobs[i].result)
            LLVMDisposeMemoryBuffer(compilation->jobs[i].result);
}

Compilation *compilation_begin(const Program *program, CodeForm form, Cache *cache, TaskList *tasks,
                               Diagnostics *diagnostics)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise_llvm);
    Arena *arena = program->graph->arena;
    const Target *target = program->target;
    Compilation *compilation = NEW(arena, Compilation);
    *compilation = (Compilation){program, form, .cache = form == CODE_MACHINE ? cache : NULL,
                                 .jobs = NEW_ARRAY(arena, Job, program->codes.count),
                                 .history = NEW_ARRAY(arena, CodeHistory, program->codes.count)};
    if (!load_applied(arena, compilation, diagnostics) || !load_libdevice(arena, compilation, diagnostics))
        return NULL;
    arena_defer(arena, release, compilation);
    if (compilation->cache)
        compilation->setting = digest_string(
            digest_of_compiler(), arena_format(arena, "%s %s %s", target->triple, target->processor, target->features));
    for (int i = 0; i < program->codes.count; i++) {
        Job *job = &compilation->jobs[i];
        *job = (Job){compilation, program->codes.items[i], &compilation->history[i]};
        PUSH(arena, *tasks, (Task){run_job, job, job->code->function->live_count});
    }
    return compilation;
}

bool compile_program(const Program *program, CodeForm form, int jobs, Variant *variant, Diagnostics *diagnostics)
{
    TaskList tasks = {0};
    const Compilation *compilation = compilation_begin(program, form, NULL, &tasks, diagnostics);
    tasks_run(tasks, jobs, NULL);
    return compilation && compilation_end(compilation, variant, diagnostics);
}
