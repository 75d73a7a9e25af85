#include "codegen/schedule/launches.h"

#include <string.h>

#include "codegen/variant.h"
#include "ir/kir/instruction.h"
#include "ir/sym/transfer.h"
#include "lib/base/stream.h"

Lowering *schedule_begin(Scheduler *scheduler, const Kernel *kernel)
{
    Lowering *lowering = lowering_create(scheduler->arena, scheduler->table, scheduler->target, kernel);
    lowering->is_cold = scheduler->is_cold;
    return lowering;
}

KernelCode *code_create(Arena *arena, KirFunction *function, const char *kind, int shared_bytes)
{
    Text text = {function->arena};
    kir_finish(function);
    kir_encode(&text, function);
    KernelCode *code = NEW(arena, KernelCode);
    *code = (KernelCode){kind,
                         .function = {arena_copy(arena, text.bytes, text.length, 1), text.length},
                         .instructions = function->live_count,
                         .threads = function->threads,
                         .shared_bytes = shared_bytes,
                         .tensor_maps = function->map_count};
    put_integer(&text, shared_bytes);
    FOR_EACH (op, function->applied) {
        PUSH(arena, code->applied, *op);
        put_integer(&text, (*op)->number);
    }
    code->digest = digest_bytes((Digest){0}, text_bytes(&text));
    KirValue call = function->library_call;
    if (call)
        code->library_call = arena_format(arena, "%s of %s", op_table[call->op].text, dtype_name(call->dtype));
    return code;
}

void schedule_finish(Scheduler *scheduler, Step *step, Lowering *lowering, const char *kind)
{
    Launch *launch = &lowering->launch;
    if (sym_is(launch->condition, 0))
        return;
    kir_set_launch_bounds(lowering->function, lowering->threads, lowering->resident_blocks);
    launch->code = code_create(scheduler->keeping, lowering->function, kind, lowering->shared_bytes);
    FOR_EACH (argument, lowering->map_arguments)
        PUSH(scheduler->arena, launch->scalars, *argument);
    if ((launch->code->is_persistent = lowering->is_persistent))
        launch->code->digest = digest_string(launch->code->digest, "persistent");
    if ((launch->code->is_cold = scheduler->is_cold))
        launch->code->digest = digest_string(launch->code->digest, "cold");
    PUSH(scheduler->arena, step->launches, *launch);
}

Buffer *schedule_temporary(Scheduler *scheduler, DType dtype, Sym elements)
{
    Buffer buffer = {BUFFER_TEMPORARY, scheduler->parts.buffers.count, .dtype = dtype, .elements = elements};
    PUSH(scheduler->arena, scheduler->parts.buffers, COPY_ARRAY(scheduler->arena, Buffer, &buffer, 1));
    return LAST(scheduler->parts.buffers);
}

enum { LAUNCH_SIZES = 6 };

static void list_sizes(Launch *launch, Sym *sizes[LAUNCH_SIZES])
{
    Sym *all[] = {launch->grid,       launch->grid + 1, launch->grid + 2,
                  &launch->condition, &launch->work,    &launch->scratch_bytes};
    for (int k = 0; k < LAUNCH_SIZES; k++)
        sizes[k] = all[k];
}

static void write_launch(SymWriter *writer, Launch *launch)
{
    put_integer(writer->text, launch->pointers.count);
    FOR_EACH (pointer, launch->pointers) {
        put_integer(writer->text, pointer->buffer ? pointer->buffer->id : -1);
        sym_write(writer, pointer->offset);
    }
    put_integer(writer->text, launch->scalars.count);
    FOR_EACH (scalar, launch->scalars)
        sym_write(writer, *scalar);
    Sym *sizes[LAUNCH_SIZES];
    list_sizes(launch, sizes);
    for (int k = 0; k < LAUNCH_SIZES; k++)
        sym_write(writer, *sizes[k]);
}

bool pattern_build(Scheduler scheduler, Bytes key, KeyArguments first, LaunchPattern *pattern)
{
    scheduler.arena = arena_create();
    scheduler.table = sym_table_create(scheduler.arena);
    scheduler.parts = (KeyArguments){.applied = first.applied};
    Step step = {STEP_KERNEL, kernel_from_key(&key, scheduler.table, &scheduler.parts)};
    int given = scheduler.parts.buffers.count;
    scheduler.target->backend->schedule->schedule(&scheduler, &step);

    Text text = {scheduler.arena};
    SymWriter writer = sym_writer(&text, scheduler.table, scheduler.parts.values);
    put_integer(&text, scheduler.parts.buffers.count - given);
    for (int k = given; k < scheduler.parts.buffers.count; k++) {
        put_integer(&text, scheduler.parts.buffers.items[k]->dtype);
        sym_write(&writer, scheduler.parts.buffers.items[k]->elements);
    }
    FOR_EACH (launch, step.launches) {
        write_launch(&writer, launch);
        PUSH(scheduler.keeping, pattern->codes, launch->code);
    }
    REQUIRE(!writer.arguments.count);
    pattern->encoded = (Bytes){arena_copy(scheduler.keeping, text.bytes, text.length, 1), text.length};
    bool fits = !sym_table_overflowed(scheduler.table);
    arena_destroy(scheduler.arena);
    return fits;
}

static void read_launch(SymReader *reader, KeyArguments arguments, Arena *arena, Launch *launch)
{
    launch->pointers.count = take_int(reader->rest);
    launch->pointers.items = NEW_ARRAY(arena, PointerArgument, launch->pointers.count);
    FOR_EACH (pointer, launch->pointers) {
        int buffer = take_int(reader->rest);
        REQUIRE(buffer < arguments.buffers.count);
        *pointer = (PointerArgument){buffer < 0 ? NULL : arguments.buffers.items[buffer], sym_read(reader)};
    }
    launch->scalars.count = take_int(reader->rest);
    launch->scalars.items = NEW_ARRAY(arena, Sym, launch->scalars.count);
    FOR_EACH (scalar, launch->scalars)
        *scalar = sym_read(reader);
    Sym *sizes[LAUNCH_SIZES];
    list_sizes(launch, sizes);
    for (int k = 0; k < LAUNCH_SIZES; k++)
        *sizes[k] = sym_read(reader);
}

void pattern_apply(const LaunchPattern *pattern, KeyArguments arguments, Program *program, Step *step)
{
    Arena *scratch = arena_create();
    Bytes rest = pattern->encoded;
    SymReader reader = sym_reader(scratch, &rest, program->graph->table, arguments.values);
    arguments.buffers.capacity = arguments.buffers.count;
    for (int count = take_int(&rest); count > 0; count--) {
        DType dtype = (DType)take_int(&rest);
        Buffer *temporary = program_add_buffer(program, BUFFER_TEMPORARY, dtype, sym_read(&reader), "partials");
        PUSH(program->arena, step->temporaries, temporary);
        PUSH(scratch, arguments.buffers, temporary);
    }
    step->launches.items = NEW_ARRAY(program->arena, Launch, pattern->codes.count);
    FOR_EACH (code, pattern->codes) {
        Launch *launch = &step->launches.items[step->launches.count];
        *launch = (Launch){*code};
        read_launch(&reader, arguments, program->arena, launch);
        step->launches.count += !sym_is(launch->condition, 0);
    }
    arena_destroy(scratch);
}

/* What is linked into a function is known only later. */
static bool stands_alone(const LaunchPattern *pattern)
{
    FOR_EACH (code, pattern->codes)
        if ((*code)->applied.count || (*code)->library_call)
            return false;
    return true;
}

void pattern_store(Cache *cache, const Target *target, Digest key, const LaunchPattern *pattern)
{
    if (!stands_alone(pattern))
        return;
    Text text = {arena_create()};
    put_bytes(&text, pattern->encoded);
    FOR_EACH (item, pattern->codes) {
        const KernelCode *code = *item;
        put_bytes(&text, string_bytes(code->kind));
        put_bytes(&text, (Bytes){code->digest.bytes, sizeof code->digest});
        put_integer(&text, code->instructions);
        put_integer(&text, code->threads);
        put_integer(&text, code->shared_bytes);
        put_integer(&text, code->tensor_maps);
        put_integer(&text, code->is_persistent);
    }
    cache_store(cache, cache_key(target, key), text_bytes(&text));
    arena_destroy(text.arena);
}

bool pattern_find(Arena *arena, Cache *cache, const Target *target, Digest key, LaunchPattern *found)
{
    Bytes rest;
    if (cache_find(cache, arena, cache_key(target, key), &rest) != CACHE_FOUND)
        return false;
    LaunchPattern pattern = {take_bytes(&rest)};
    while (rest.length) {
        KernelCode *code = NEW(arena, KernelCode);
        Bytes kind = take_bytes(&rest), digest = take_bytes(&rest);
        REQUIRE(digest.length == sizeof code->digest);
        code->kind = arena_substring(arena, (const char *)kind.bytes, kind.length);
        memcpy(code->digest.bytes, digest.bytes, digest.length);
        code->instructions = take_int(&rest);
        code->threads = take_int(&rest);
        code->shared_bytes = take_int(&rest);
        code->tensor_maps = take_int(&rest);
        code->is_persistent = take_int(&rest);
        if (cache_find(cache, arena, cache_key(target, code->digest), &code->compiled) != CACHE_FOUND)
            return false;
        PUSH(arena, pattern.codes, code);
    }
    *found = pattern;
    return true;
}
