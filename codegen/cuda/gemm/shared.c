/* Tiles in shared memory, and the pipeline that fills them. */
#include "codegen/cuda/gemm/tile.h"

enum { BANK_CHUNKS = 8 }; /* that cover every bank once */

static int line_chunks(const SharedTile *tile)
{
    int64_t chunks = divide_up(tile->length, chunk_elements(tile->dtype));
    if (chunks < BANK_CHUNKS && (tile->swizzle == SWIZZLE_NONE || tile->swizzle == SWIZZLE_LINES))
        return (int)next_power_of_two(chunks);
    return (int)divide_up(chunks, BANK_CHUNKS) * BANK_CHUNKS;
}

int tile_bytes(const SharedTile *tile)
{
    return tile->lines * line_chunks(tile) * CHUNK_BYTES;
}

void tile_place(SharedTile *tile, int *end)
{
    tile->start = *end;
    *end += tile_bytes(tile);
}

/* What a chunk's number is XORed with. It is below `period`. */
static Sym swizzle_key(const SharedTile *tile, Sym line, Sym chunk, int period)
{
    if (tile->swizzle == SWIZZLE_LINES || tile->swizzle == SWIZZLE_PANELS)
        return sym_modulo_int(sym_divide_int(line, BANK_CHUNKS / period), period);
    Sym pass = line_chunks(tile) == BANK_CHUNKS ? line : sym_divide_int(chunk, BANK_CHUNKS);
    Sym written = tile->swizzle == SWIZZLE_PAIRS ? sym_divide_int(line, 2) : line;
    Sym pair = sym_multiply_int(sym_modulo_int(written, BANK_CHUNKS / 2), 2);
    return sym_add(pair, sym_modulo_int(pass, 2));
}

static KirValue narrow_index(Lowering *lowering, Sym value)
{
    return kir_cast(lower_sym(lowering, value), DTYPE_I32);
}

/* What depends on the thread comes first, so that it leaves the loops, and the constant comes last, where the
 * instruction adds it. */
KirValue tile_address(Lowering *lowering, const SharedTile *tile, Sym line, Sym element, KirValue stage)
{
    bool has_panels = tile->swizzle == SWIZZLE_PANELS;
    int chunks = has_panels ? BANK_CHUNKS : line_chunks(tile), period = (int)smaller(chunks, BANK_CHUNKS);
    int period_bytes = period * CHUNK_BYTES * (has_panels ? tile->lines : 1);
    Sym bytes = sym_multiply_int(element, dtype_bytes(tile->dtype));
    KirValue moved = kir_integer(lowering->function, DTYPE_I32, 0);
    if (tile->swizzle != SWIZZLE_NONE) {
        Sym chunk = sym_divide_int(element, chunk_elements(tile->dtype));
        Sym within = sym_multiply_int(sym_modulo_int(element, chunk_elements(tile->dtype)), dtype_bytes(tile->dtype));
        bytes = sym_add(sym_multiply_int(sym_divide_int(chunk, period), period_bytes), within);
        KirValue key = narrow_index(lowering, swizzle_key(tile, line, chunk, period));
        KirValue swizzled = kir_binary(OP_XOR, key, narrow_index(lowering, sym_modulo_int(chunk, period)));
        moved = kir_multiply_int(swizzled, CHUNK_BYTES);
    }
    bytes = sym_add(bytes, sym_multiply_int(line, chunks * CHUNK_BYTES));
    int64_t constant = sym_host_part(bytes)->value;
    KirValue offset = kir_add(narrow_index(lowering, sym_add_int(bytes, -constant)), moved);
    KirValue address = kir_offset(kir_dynamic_shared(lowering->function, DTYPE_U8), offset);
    if (stage)
        address = kir_offset(address, stage);
    return kir_pointer_cast(kir_offset_int(address, tile->start + constant), tile->dtype);
}

/* Every step commits a group of copies, even an empty one, so that a fixed number of groups is always in flight. */
static void fetch_step(Lowering *lowering, const Pipeline *pipeline, KirValue step, KirValue stage)
{
    kir_if(kir_less(step, lower_sym(lowering, pipeline->end)));
    pipeline->fetch(pipeline->context, lower_index(lowering, step, pipeline->extent), stage);
    kir_end(lowering->function);
    kir_commit_copies(lowering->function);
}

void pipeline_run(Lowering *lowering, const Pipeline *pipeline)
{
    KirFunction *function = lowering->function;
    int ahead = pipeline->stages - 1, last_stage = ahead * pipeline->stage_bytes;
    KirValue first = lower_sym(lowering, pipeline->first), end = lower_sym(lowering, pipeline->end);
    KirValue zero = kir_integer(function, DTYPE_I32, 0);

    KirValue early =
        kir_cast(lower_sym(lowering, lower_for(lowering, sym_constant(lowering->table, ahead))), DTYPE_I32);
    KirValue early_step = kir_add(first, kir_cast(early, kir_dtype(first)));
    fetch_step(lowering, pipeline, early_step, kir_multiply_int(early, pipeline->stage_bytes));
    kir_end(function);

    KirVariable used = kir_variable(zero), free = kir_variable(kir_integer(function, DTYPE_I32, last_stage));
    KirValue step = kir_for(first, end, kir_integer(function, kir_dtype(first), 1));
    /* The barrier shows everyone's copies of this step, and says that everyone has left the stage of the last. */
    kir_wait_copies(function, ahead - 1);
    kir_barrier(function);
    KirValue stage = kir_get(used), free_stage = kir_get(free);
    fetch_step(lowering, pipeline, kir_add_int(step, ahead), free_stage);
    pipeline->use(pipeline->context, lower_index(lowering, step, pipeline->extent), stage);
    kir_set(free, stage);
    KirValue wraps = kir_binary_int(OP_EQUAL, stage, last_stage);
    kir_set(used, kir_select(wraps, zero, kir_add_int(stage, pipeline->stage_bytes)));
    kir_end(function);

    kir_wait_copies(function, 0);
    kir_barrier(function);
}
