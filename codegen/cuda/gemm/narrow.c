/* Operands that are computed from narrower values, as a quantized weight is from its codes and scales. A thread takes a
 * run along K. It reads what the run needs of each load in one access, holds that as it is while it does other work,
 * and then evaluates the operand's own expression. */
#include "codegen/cuda/gemm/tile.h"
#include "codegen/lower/grouped.h"

enum {
    MOST_HELD_RUNS = 4, /* of one operand, by one thread */
    BANK_LINES = 8,     /* whose same chunk lies in different banks */
};

/* Runs. */

/* False unless the lanes read a short stretch, the same in every run, and are masked all alike. */
static bool study_load(RunLoad *own, SymList k, int lanes)
{
    const Expression *load = own->load;
    Sym axis = LAST(k), first = sym_multiply_int(sym_fresh_index(sym_add_int(sym_extent(axis), 1)), lanes);
    for (int lane = 0; lane < lanes; lane++) {
        Sym position = sym_add_int(first, lane);
        Sym offset = sym_subtract(at_position(load->index, axis, position), at_position(load->index, axis, first));
        if (!sym_is_constant(offset) || offset->value < 0 || offset->value >= lanes ||
            (load->valid && at_position(load->valid, axis, position) != at_position(load->valid, axis, first)))
            return false;
        own->picks[lane] = (int)offset->value;
        own->span = (int)larger(own->span, offset->value + 1);
    }
    FOR_EACH (each, k)
        own->moves |= expression_depends_on(load, *each);
    return true;
}

static bool study_loads(Arena *arena, NarrowRun *run, const Expression *value, const Operand *operand)
{
    if (value->kind == EXPRESSION_LOAD) {
        PUSH(arena, run->loads, (RunLoad){value});
        RunLoad *own = &LAST(run->loads);
        bool suits = is_addressed_by_axes(operand->kernel, value) && study_load(own, operand->k, run->lanes);
        run->bytes = (int)larger(run->bytes, own->span * dtype_bytes(value->dtype));
        return suits;
    }
    bool suits =
        value->kind == EXPRESSION_CONSTANT || value->kind == EXPRESSION_INDEX || value->kind == EXPRESSION_OPERATION;
    for (int i = 0; i < value->count; i++)
        suits = suits && study_loads(arena, run, value->operands[i], operand);
    return suits;
}

/* A run is one chunk of its widest load, or two where it then shares a block's scale. */
NarrowRun narrow_run(Arena *arena, const Operand *operand, int most_lanes)
{
    const Expression *value = operand->value;
    bool may_be = dtype_is_float(value->dtype) && value != operand->load && !operand->transposed && operand->k.count &&
                  !sym_is_constant(LAST(operand->k));
    for (int lanes = (int)smaller(most_lanes, LONGEST_RUN); may_be && lanes >= chunk_elements(value->dtype);
         lanes /= 2) {
        NarrowRun run = {value, lanes};
        if (!sym_is(multiple_condition(sym_extent(LAST(operand->k)), lanes), 1) ||
            !study_loads(arena, &run, value, operand))
            continue;
        int moving = 0;
        FOR_EACH (own, run.loads)
            moving += own->moves;
        if (moving && run.bytes < lanes * dtype_bytes(value->dtype) && run.bytes <= smaller(moving, 2) * CHUNK_BYTES)
            return run;
    }
    return (NarrowRun){0};
}

/* Narrow lanes would otherwise take a register each. */
static KirValue in_words(KirValue value)
{
    bool packs = kir_dtype(value) != DTYPE_BOOL && kir_lanes(value) * dtype_bytes(kir_dtype(value)) % 4 == 0;
    return packs ? kir_bitcast(value, DTYPE_U32) : value;
}

const KirValue *narrow_load(Lowering *lowering, const NarrowRun *run, Point *point, const KirValue *earlier)
{
    KirValue *held = NEW_ARRAY(lowering->arena, KirValue, run->loads.count);
    for (int i = 0; i < run->loads.count; i++) {
        const RunLoad *own = &run->loads.items[i];
        if (earlier && !own->moves) {
            held[i] = earlier[i];
            continue;
        }
        Point *stretch = point_at_lane(point, 0);
        Sym index = sym_add(own->load->index, point_add_lanes(stretch, own->span));
        held[i] = in_words(lower_read(stretch, own->load->pointer, index, own->load->valid));
    }
    return held;
}

/* Tiles. */

static int runs_per_thread(const NarrowRun *run, TileShape shape)
{
    return (int)divide_up(shape.n * shape.k / run->lanes, shape.row_warps * shape.column_warps * WARP_THREADS);
}

NarrowRun narrow_run_in_tile(Arena *arena, const Operand *operand, TileShape shape)
{
    NarrowRun run = narrow_run(arena, operand, shape.k);
    return run.lanes && runs_per_thread(&run, shape) <= MOST_HELD_RUNS ? run : (NarrowRun){0};
}

/* Where one of a thread's runs lies in the tile. */
typedef struct {
    Sym line, run, exists;
} RunPlace;

/* Neighbouring threads take neighbouring lines, so that their stores meet no bank twice however long a run is. */
static RunPlace place_run(const NarrowFetch *fetch, int copy)
{
    const SharedTile *tile = &fetch->operand->tile;
    Sym number = sym_add_int(fetch->grid.thread, copy * fetch->grid.lowering->threads), band;
    RunPlace place;
    sym_divmod(sym_divide_int(number, BANK_LINES), sym_constant(number->table, tile->length / fetch->run.lanes), &band,
               &place.run);
    place.line = sym_add(sym_multiply_int(band, BANK_LINES), sym_modulo_int(number, BANK_LINES));
    place.exists = sym_less(band, sym_constant(number->table, tile->lines / BANK_LINES));
    return place;
}

static Point *point_of_run(const NarrowFetch *fetch, RunPlace place, Sym step)
{
    Lowering *lowering = fetch->grid.lowering;
    int lanes = fetch->run.lanes;
    Point *point = point_child(fetch->place->batch);
    point_require(point, place.exists);
    bind_run(lowering, point, fetch->operand->breadth, sym_add(fetch->place->column, place.line), 1);
    Sym first = sym_multiply_int(step, fetch->operand->tile.length / lanes);
    bind_run(lowering, point, fetch->operand->k, sym_add(first, place.run), lanes);
    return point;
}

NarrowFetch narrow_begin(Grid grid, const Operand *operand, TileShape shape, const TilePlace *place, Sym first_step)
{
    Lowering *lowering = grid.lowering;
    NarrowFetch fetch = {grid, operand, place, narrow_run_in_tile(lowering->arena, operand, shape)};
    fetch.copies = fetch.run.lanes ? runs_per_thread(&fetch.run, shape) : 0;
    int count = fetch.run.loads.count;
    fetch.held = NEW_ARRAY(lowering->arena, KirVariable, fetch.copies * count);
    for (int copy = 0; copy < fetch.copies; copy++) {
        Point *point = point_of_run(&fetch, place_run(&fetch, copy), first_step);
        const KirValue *held = narrow_load(lowering, &fetch.run, point, NULL);
        for (int i = 0; i < count; i++) {
            fetch.held[copy * count + i] = kir_variable(held[i]);
            fetch.registers += kir_lanes(held[i]);
        }
    }
    return fetch;
}

static void store_run(const NarrowFetch *fetch, int copy, Sym step, const KirValue *held, KirValue stage)
{
    Lowering *lowering = fetch->grid.lowering;
    const SharedTile *tile = &fetch->operand->tile;
    RunPlace place = place_run(fetch, copy);
    int chunk = chunk_elements(tile->dtype);
    kir_if(lower_condition(lowering, place.exists));
    Point *point = point_of_run(fetch, place, step);
    KirValue words = kir_bitcast(unpack_run(&fetch->run, point, held), DTYPE_U32), inside = point_mask(point);
    if (inside)
        words = kir_select(inside, words, kir_integer(lowering->function, DTYPE_U32, 0));
    for (int first = 0; first < fetch->run.lanes; first += chunk) {
        Sym element = sym_add_int(sym_multiply_int(place.run, fetch->run.lanes), first);
        KirValue address = kir_pointer_cast(tile_address(lowering, tile, place.line, element, stage), DTYPE_U32);
        kir_store(address, kir_slice(words, first / chunk * 4, 4), CHUNK_BYTES, NULL);
    }
    kir_end(lowering->function);
}

void narrow_fetch(const NarrowFetch *fetch, Sym step, Sym end, KirValue stage)
{
    Lowering *lowering = fetch->grid.lowering;
    int count = fetch->run.loads.count;
    KirValue *held = NEW_ARRAY(lowering->arena, KirValue, fetch->copies * count);
    for (int e = 0; e < fetch->copies * count; e++)
        held[e] = kir_get(fetch->held[e]);
    Sym next = sym_add_int(step, 1);
    kir_if(lower_condition(lowering, sym_less(next, end)));
    for (int copy = 0; copy < fetch->copies; copy++) {
        Point *point = point_of_run(fetch, place_run(fetch, copy), next);
        const KirValue *loaded = narrow_load(lowering, &fetch->run, point, &held[copy * count]);
        for (int i = 0; i < count; i++)
            kir_set(fetch->held[copy * count + i], loaded[i]);
    }
    kir_end(lowering->function);
    for (int copy = 0; copy < fetch->copies; copy++)
        store_run(fetch, copy, step, &held[copy * count], stage);
}
