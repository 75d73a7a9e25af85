/* Flash attention with wgmma. A consumer starts the scores of one step and the weighted sum of the step before, and
 * computes the softmax of the first while the second runs. */
#include "codegen/cuda/gemm/attention.h"

#include "codegen/cuda/hopper/hopper.h"

enum {
    LEAST_ROWS = WGMMA_ROWS,
    LEAST_KEYS = 32,
    PRODUCER_REGISTERS = 24,
    THREAD_ROWS = 2,
    VERDICT_BYTE = FIRST_TILE_BYTE / 2, /* past the mbarriers */
};

typedef struct {
    Attention *a;
    Roles roles;
    Ring keys, values;
    KirValue key_map, value_map;
    KirValue queries_ready, verdict_ready; /* mbarriers; the second is NULL unless hidden keys may be needed */
    KirValue visible, end, all;            /* steps, as i32: so many before `end` are visible, and at least one */
    Sym steps;
    int epilogue_start;

    /* Each role has its own of these. */
    Cursor key, value;
    KirVariable *weights; /* of the step before, as held_words */
} Flash;

typedef void TakeStep(const Flash *f, Sym first_key, bool may_hide);

static Lowering *lowering_of(const Flash *f)
{
    return f->roles.block.lowering;
}

static KirValue integer(const Flash *f, int value)
{
    return kir_integer(lowering_of(f)->function, DTYPE_I32, value);
}

/* The order of the steps. The visible ones go backwards, so that those which a mask cuts come first. */

static Sym first_key_at(const Flash *f, KirValue position)
{
    KirValue step = kir_subtract(kir_add_int(f->end, -1), position);
    if (f->verdict_ready)
        step = kir_select(kir_less(position, f->visible), step, position);
    return sym_multiply_int(lower_index(lowering_of(f), step, f->steps), f->a->shape.n);
}

static void take_steps(const Flash *f, KirValue begin, KirValue end, TakeStep *take, bool may_hide)
{
    take(f, first_key_at(f, kir_for(begin, end, integer(f, 1))), may_hide);
    kir_end(lowering_of(f)->function);
}

static KirValue verdict_word(const Flash *f)
{
    return kir_offset_int(kir_dynamic_shared(lowering_of(f)->function, DTYPE_I32), VERDICT_BYTE / 4);
}

/* Where hidden scores are finite, a row that is hidden altogether weighs all the keys. The consumers vote on that
 * between two rounds of one loop. */
static void take_steps_until_verdict(const Flash *f, TakeStep *take, bool votes)
{
    KirFunction *function = lowering_of(f)->function;
    KirValue is_second = kir_cast(kir_for(integer(f, 0), integer(f, 2), integer(f, 1)), DTYPE_BOOL);
    KirVariable end = kir_variable(f->visible);
    kir_if(kir_and(is_second, kir_less(f->visible, f->all)));
    if (votes) {
        kir_store(verdict_word(f), integer(f, 1), 0, has_low_peak(f->a));
        kir_mbarrier_arrive(f->verdict_ready, 0);
    }
    kir_mbarrier_wait(f->verdict_ready, integer(f, 0), false);
    kir_set(end, kir_select(kir_cast(kir_load(verdict_word(f), 1, 0, NULL), DTYPE_BOOL), f->all, f->visible));
    kir_end(function);
    take_steps(f, kir_select(is_second, f->visible, integer(f, 1)), kir_get(end), take, true);
    kir_end(function);
}

/* The producer. */

static void fetch_step(const Flash *f, Sym first_key, bool may_hide)
{
    (void)may_hide;
    const Attention *a = f->a;
    Sym zero = sym_constant(first_key->table, 0);
    Stage key = next_empty(&f->key);
    kir_mbarrier_arrive(key.full, f->keys.stage_bytes);
    tensor_map_fetch(f->key_map, &a->key, lowering_of(f), a->place.batch, first_key, zero, key.offset, key.full);
    Stage value = next_empty(&f->value);
    kir_mbarrier_arrive(value.full, f->values.stage_bytes);
    tensor_map_fetch(f->value_map, &a->value, lowering_of(f), a->place.batch, zero, first_key, value.offset,
                     value.full);
}

static void enter_rings(Flash *f)
{
    f->key = cursor_create(lowering_of(f)->function, &f->keys);
    f->value = cursor_create(lowering_of(f)->function, &f->values);
}

static void produce(Flash *f)
{
    begin_one_thread(f->roles.producer);
    enter_rings(f);
    take_steps(f, integer(f, 0), f->verdict_ready ? integer(f, 1) : f->visible, fetch_step, false);
    if (f->verdict_ready)
        take_steps_until_verdict(f, fetch_step, false);
    end_one_thread(f->roles.producer);
}

/* The consumers. */

static int weight_words(const Flash *f)
{
    return f->a->shape.n / 4;
}

static Stage start_scores(const Flash *f, Accumulator *scores)
{
    const Attention *a = f->a;
    *scores = accumulator_create(f->roles.consumers, a->shape, &a->query, &a->key);
    Stage key = next_full(&f->key);
    start_product(&f->roles, scores, &a->query, NULL, &a->key, key.offset, a->k, false);
    return key;
}

static Stage start_weighted_sum(const Flash *f)
{
    Stage value = next_full(&f->value);
    KirValue *words = NEW_ARRAY(lowering_of(f)->arena, KirValue, weight_words(f));
    for (int e = 0; e < weight_words(f); e++)
        words[e] = kir_get(f->weights[e]);
    start_held_product(&f->a->accumulator, words, &f->a->value, value.offset);
    return value;
}

static void finish_product(const Flash *f, Stage stage, int later_products)
{
    kir_wait_wgmma(lowering_of(f)->function, later_products);
    release_stage(f->roles.consumers, stage.empty);
}

static const KirValue *as_words(const Flash *f, const KirValue *weights)
{
    return held_words(lowering_of(f)->arena, weights, 2 * weight_words(f), f->a->value.tile.dtype);
}

static void attend_first(Flash *f)
{
    Accumulator scores;
    KirValue shrinks[THREAD_ROWS];
    finish_product(f, start_scores(f, &scores), 0);
    const KirValue *words = as_words(f, weigh_keys(f->a, &scores, first_key_at(f, integer(f, 0)), true, shrinks));
    f->weights = NEW_ARRAY(lowering_of(f)->arena, KirVariable, weight_words(f));
    for (int e = 0; e < weight_words(f); e++)
        f->weights[e] = kir_variable(words[e]);
}

static void attend(const Flash *f, Sym first_key, bool may_hide)
{
    Accumulator scores;
    KirValue shrinks[THREAD_ROWS];
    Stage key = start_scores(f, &scores), value = start_weighted_sum(f);
    finish_product(f, key, 1);
    const KirValue *weights = weigh_keys(f->a, &scores, first_key, may_hide, shrinks);
    /* This passes at once. But ptxas moves nothing across it, and would otherwise wait before the exponentials. */
    kir_mbarrier_wait(value.full, value.parity, true);
    finish_product(f, value, 0);
    for (int row = 0; row < THREAD_ROWS; row++)
        scale_row(&f->a->accumulator, row, shrinks[row]);
    const KirValue *words = as_words(f, weights);
    for (int e = 0; e < weight_words(f); e++)
        kir_set(f->weights[e], words[e]);
}

/* The steps that every row sees whole get a loop of their own, unless a score has much more to do anyway. */
static void attend_to_rest(const Flash *f)
{
    const Attention *a = f->a;
    KirValue one = integer(f, 1);
    if (f->verdict_ready) {
        take_steps_until_verdict(f, attend, true);
    } else if (!has_rising_limit(a) || a->score != a->first->result) {
        take_steps(f, one, f->visible, attend, has_rising_limit(a));
    } else {
        Sym seen = sym_maximum(limit_at(a, a->place.row), sym_constant(f->steps->table, 0));
        KirValue whole = kir_cast(lower_sym(lowering_of(f), sym_divide_int(seen, a->shape.n)), DTYPE_I32);
        KirValue cut = kir_binary(OP_MAXIMUM, kir_subtract(f->end, whole), one);
        cut = kir_binary(OP_MINIMUM, cut, f->visible);
        take_steps(f, one, cut, attend, true);
        take_steps(f, cut, f->visible, attend, false);
    }
}

static void consume(Flash *f)
{
    Attention *a = f->a;
    KirFunction *function = lowering_of(f)->function;
    start_rows(a, f->roles.consumers);
    kir_commit_copies(function);
    kir_wait_copies(function, 0);
    kir_proxy_fence(function);
    kir_mbarrier_arrive(f->queries_ready, 0);
    kir_mbarrier_wait(f->queries_ready, integer(f, 0), false);
    enter_rings(f);
    attend_first(f);
    attend_to_rest(f);
    start_weighted_sum(f);
    kir_wait_wgmma(function, 0);
    finish_rows(a);
    output_store_by_warps(&a->output, &a->accumulator, 1, &a->place, f->epilogue_start);
}

/* The launch. */

static Ring ring_for(Flash *f, Operand *operand, int *end)
{
    Ring ring = ring_create(&f->roles, f->a->shape.stages, tile_bytes(&operand->tile), 1);
    operand->tile.start = *end;
    *end += ring.stages * ring.stage_bytes;
    return ring;
}

static void lay_out_shared(Flash *f)
{
    Attention *a = f->a;
    int end = FIRST_TILE_BYTE;
    operand_shape(&a->query, a->shape.m, a->k);
    operand_shape(&a->key, a->shape.n, a->k);
    operand_shape(&a->value, a->columns, a->shape.n);
    tile_place(&a->query.tile, &end);
    f->keys = ring_for(f, &a->key, &end);
    f->values = ring_for(f, &a->value, &end);
    f->key_map = tensor_map_create(lowering_of(f), &a->key);
    f->value_map = tensor_map_create(lowering_of(f), &a->value);
    f->epilogue_start = end;
    lowering_of(f)->shared_bytes = end + a->shape.row_warps * WARP_EPILOGUE_BYTES;
    f->queries_ready = roles_add_mbarrier(&f->roles, f->roles.consumers.threads);
    if (a->second->k_end && a->second->least_peak != -INFINITY) {
        f->verdict_ready = roles_add_mbarrier(&f->roles, f->roles.consumers.threads);
        kir_store(verdict_word(f), integer(f, 0), 0, is_first_thread(f->roles.block));
    }
}

static void count_steps(Flash *f)
{
    Grid warp = f->roles.block;
    warp.thread = sym_modulo_int(warp.thread, WARP_THREADS);
    warp.threads = WARP_THREADS;
    f->steps = sym_divide_up_int(size_of(f->a, f->a->kernel->inner), f->a->shape.n);
    f->all = kir_cast(lower_sym(warp.lowering, f->steps), DTYPE_I32);
    Sym end = visible_steps(f->a, warp, f->steps);
    f->end = f->visible = kir_binary_int(OP_MAXIMUM, kir_cast(lower_sym(warp.lowering, end), DTYPE_I32), 1);
    if (f->verdict_ready)
        return;
    KirValue first = kir_cast(lower_sym(warp.lowering, first_step(f->a, end)), DTYPE_I32);
    f->visible = kir_binary_int(OP_MAXIMUM, kir_subtract(f->end, first), 1);
}

static void launch_flash(Attention *a, Sym condition)
{
    if (sym_is(condition, 0))
        return;
    Flash f = {a, roles_open(a->scheduler, a->kernel, condition, a->place.tiles, a->shape.m, PRODUCER_REGISTERS)};
    place_rows(a, f.roles.block);
    lay_out_shared(&f);
    count_steps(&f);
    roles_begin_producer(&f.roles);
    produce(&f);
    roles_begin_consumers(&f.roles);
    consume(&f);
    kir_end(lowering_of(&f)->function);
    grid_close(a->scheduler, a->step, f.roles.block, "attention_wgmma");
}

/* Otherwise most of a tile would be empty, or most of the device, which only a split of the keys can fill. */
static Sym is_large_enough(const Attention *a)
{
    const CudaParameters *parameters = parameters_of(a->scheduler);
    Sym rows = size_of(a, a->output.rows), keys = size_of(a, a->kernel->inner);
    Sym has_many_keys = sym_and(at_least(keys, parameters->split_depth), sym_less(rows, keys));
    Sym wants_split = sym_and(has_many_keys, sym_not(at_least(a->place.tiles, parameters->multiprocessors / 4)));
    return sym_and(sym_and(at_least(rows, LEAST_ROWS), at_least(keys, LEAST_KEYS)), sym_not(wants_split));
}

void launch_wgmma_attention(Attention a, Sym *rest)
{
    Arena *arena = a.scheduler->arena;
    DType dtype = a.key.tile.dtype;
    a.query.feeds_wgmma = a.key.feeds_wgmma = a.value.feeds_wgmma = true;
    if (!dtype_is_half(dtype) || !dtype_is_half(a.value.tile.dtype) || a.query.tile.dtype != dtype ||
        !operand_take_tensor_map(arena, &a.key, a.batch) || !operand_take_tensor_map(arena, &a.value, a.batch))
        return;
    const TileShape *shape = parameters_of(a.scheduler)->wgmma.attentions;
    while (shape->m && larger(a.k, a.columns) > shape->k)
        shape++;
    REQUIRE(shape->m);
    a.shape = *shape;
    a.place.tiles = sym_multiply(size_of(&a, a.batch), sym_divide_up_int(size_of(&a, a.output.rows), shape->m));
    a.place.parts = sym_constant(a.scheduler->table, 1);
    Sym aligned = sym_and(sym_and(a.query.vectors.condition, a.output.vectors.condition),
                          sym_and(a.key.vectors.condition, a.value.vectors.condition));
    launch_flash(&a, take_sizes(rest, with_narrow_indices(a.kernel, sym_and(aligned, is_large_enough(&a)))));
}
