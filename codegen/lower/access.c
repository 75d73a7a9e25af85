/* Chooses how to load and store from the way an index moves along the lanes. */
#include "codegen/lower/state.h"

/* Beyond this, loading the gaps costs more than gathering. */
enum { LONGEST_SHUFFLED_STRIDE = 4 };

static KirValue address(Point *point, const Pointer *pointer, Sym index)
{
    KirValue start = lower_pointer(point->lowering, pointer);
    return kir_offset(start, evaluate_sym(point, index, index_dtype_for(point, index, 1)));
}

static Sym from_buffer_start(const Pointer *pointer, Sym index)
{
    return pointer->base ? sym_add(pointer->base, index) : index;
}

/* The most elements that one aligned access of the point's lanes can move. */
static int widest_access(const Point *point, const Pointer *pointer)
{
    int elements = BUFFER_ALIGNMENT / dtype_bytes(pointer->buffer->dtype);
    while (point->lanes % elements)
        elements /= 2;
    return elements;
}

static int alignment_at(Point *point, const Pointer *pointer, Sym first)
{
    if (!lowering_rules(point->lowering)->gains_by_alignment)
        return 0;
    int elements = widest_access(point, pointer);
    while (elements > 1 && !lower_proves_multiple(point->lowering, from_buffer_start(pointer, first), elements))
        elements /= 2;
    return elements * dtype_bytes(pointer->buffer->dtype);
}

static KirValue reversed(KirValue value)
{
    if (!value || value->lanes == 1)
        return value;
    int picks[KIR_MAXIMUM_LANES];
    for (int i = 0; i < value->lanes; i++)
        picks[i] = value->lanes - 1 - i;
    return kir_shuffle(value, NULL, picks, value->lanes);
}

static KirValue in_memory_order(KirValue value, int64_t stride)
{
    return stride < 0 ? reversed(value) : value;
}

static Sym lowest_index(const Point *point, Sym first, int64_t stride)
{
    return stride < 0 ? sym_add_int(first, stride * (point->lanes - 1)) : first;
}

static bool shuffles_pay(const Point *point, const Pointer *pointer, int64_t stride, LaneMask mask)
{
    const Target *target = point->lowering->target;
    bool has_masked_loads =
        target->vector_bytes >= 64 || (target->vector_bytes >= 32 && dtype_bytes(pointer->buffer->dtype) >= 4);
    return has_simd(point->lowering) && stride >= -LONGEST_SHUFFLED_STRIDE && stride <= LONGEST_SHUFFLED_STRIDE &&
           (!mask.vector || has_masked_loads);
}

/* Every `stride`th element, from whole vectors. The last one overlaps its neighbour, so that nothing beyond the last
 * lane's element is read. */
static KirValue load_strided(KirValue start, int lanes, int stride, KirValue mask)
{
    int span = stride * (lanes - 1) + 1, picks[KIR_MAXIMUM_LANES];
    KirValue result = NULL;
    for (int next = 0; next < span; next += lanes) {
        int offset = next + lanes <= span ? next : span - lanes;
        KirValue part_mask = mask;
        if (mask && mask->lanes > 1) {
            for (int i = 0; i < lanes; i++)
                picks[i] = (offset + i) % stride ? lanes : (offset + i) / stride;
            part_mask = kir_shuffle(mask, kir_integer(mask->function, DTYPE_BOOL, 0), picks, lanes);
        }
        KirValue part = kir_load(kir_offset_int(start, offset), lanes, 0, part_mask);
        for (int lane = 0; lane < lanes; lane++) {
            int place = lane * stride - offset;
            picks[lane] = place >= 0 && place < lanes ? lanes + place : lane;
        }
        result = kir_shuffle(result ? result : part, part, picks, lanes);
    }
    return result;
}

/* The terms that are the same in all lanes move the pointer; the others are the offsets. */
static KirValue scattered_address(Point *point, const Pointer *pointer, Sym index, KirValue *offsets)
{
    Sym uniform = sym_constant(index->table, 0);
    /* Without SIMD, a thread computes each lane's address apart, and shares what they have in common by itself. */
    if (index->kind == SYM_SUM && has_simd(point->lowering)) {
        uniform = sym_constant(index->table, index->value);
        for (int i = 0; i < index->count; i++)
            if (!sym_varies(point, index->operands[i]))
                uniform = sym_add(uniform, sym_multiply_int(index->operands[i], index->coefficients[i]));
    }
    Sym varying = sym_subtract(index, uniform);
    KirValue start = address(point, pointer, uniform);
    *offsets = evaluate_sym(point, varying, index_dtype_for(point, varying, point->lanes));
    return start;
}

static KirValue load_broadcast(Point *point, const Pointer *pointer, Sym index, Sym valid, LaneMask mask)
{
    KirValue value = kir_load(address(point, pointer, index), 1, 0, mask.any);
    if (!valid || !sym_varies(point, valid))
        return value;
    KirValue is_valid = evaluate_condition(point, valid);
    return kir_select(is_valid, value, kir_integer(value->function, value->dtype, 0));
}

KirValue lower_read(Point *point, const Pointer *pointer, Sym index, Sym valid)
{
    index = point_substitute(point, index);
    valid = valid ? point_substitute(point, valid) : NULL;
    LaneMask mask = lane_mask(point, valid);
    Sym first;
    int64_t stride;
    bool linear = split_lanes(point, index, &first, &stride);
    if (linear && stride == 0)
        return load_broadcast(point, pointer, first, valid, mask);

    KirValue wanted = both_masks(mask.scalar, mask.vector), offsets;
    bool contiguous = linear && (stride == 1 || stride == -1);
    if (!contiguous && !(linear && shuffles_pay(point, pointer, stride, mask))) {
        KirValue start = scattered_address(point, pointer, index, &offsets);
        return kir_gather(start, offsets, wanted);
    }
    Sym lowest = lowest_index(point, first, stride);
    KirValue start = address(point, pointer, lowest);
    wanted = in_memory_order(wanted, stride);
    KirValue value = contiguous ? kir_load(start, point->lanes, alignment_at(point, pointer, lowest), wanted)
                                : load_strided(start, point->lanes, (int)(stride < 0 ? -stride : stride), wanted);
    return in_memory_order(value, stride);
}

static KirValue combined(Point *point, const Pointer *pointer, Sym index, KirValue value, Op combine)
{
    DType wide = dtype_widened(pointer->buffer->dtype);
    KirValue old = kir_cast(lower_read(point, pointer, index, NULL), wide);
    return kir_binary(combine, old, kir_cast(value, wide));
}

void lower_write(Point *point, const Pointer *pointer, Sym index, KirValue value, Op combine)
{
    Sym place = point_substitute(point, index), first;
    int64_t stride;
    bool linear = split_lanes(point, place, &first, &stride);
    REQUIRE(value->lanes == 1 || value->lanes == point->lanes);
    if (combine != OP_NONE && point->lane && !(linear && stride)) {
        for (int lane = 0; lane < point->lanes; lane++) {
            Point *one = point_at_lane(point, lane);
            Sym constant = sym_constant(index->table, lane);
            lower_write(one, pointer, sym_substitute(index, &point->lane, &constant, 1), kir_extract(value, lane),
                        combine);
        }
        return;
    }
    if (combine != OP_NONE)
        value = combined(point, pointer, index, value, combine);
    value = kir_cast(value, pointer->buffer->dtype);

    LaneMask mask = lane_mask(point, NULL);
    KirValue gate = lower_gate(point->lowering, pointer);
    mask.scalar = both_masks(mask.scalar, gate);
    mask.any = both_masks(mask.any, gate);
    KirValue wanted = both_masks(mask.scalar, mask.vector), offsets;
    if (linear && stride == 0 && value->lanes == 1) {
        kir_store(address(point, pointer, first), value, 0, mask.any);
    } else if (linear && (stride == 1 || stride == -1)) {
        Sym lowest = lowest_index(point, first, stride);
        KirValue start = address(point, pointer, lowest);
        value = kir_splat(in_memory_order(value, stride), point->lanes);
        kir_store(start, value, alignment_at(point, pointer, lowest), in_memory_order(wanted, stride));
    } else {
        KirValue start = scattered_address(point, pointer, place, &offsets);
        kir_scatter(start, offsets, value, wanted);
    }
}

KirValue lower_address(Point *point, const Expression *load)
{
    REQUIRE(load->kind == EXPRESSION_LOAD);
    Sym index = point_substitute(point, load->index), zero = sym_constant(index->table, 0);
    if (point->lane)
        index = sym_substitute(index, &point->lane, &zero, 1);
    KirValue start = lower_pointer(point->lowering, load->pointer);
    return kir_offset(start, kir_extract(evaluate_sym(point, index, index_dtype_for(point, index, 1)), 0));
}

static bool is_unbound_axis(const Point *point, SymList axes, Sym variable)
{
    bool listed = false, bound = false;
    FOR_EACH (axis, axes)
        listed |= *axis == variable;
    FOR_EACH (axis, point->axes)
        bound |= *axis == variable;
    return listed && !bound;
}

static Sym with_alignment(Point *point, Sym condition, const Pointer *pointer, Sym index)
{
    const Kernel *kernel = point->lowering->kernel;
    SymList variables = {0};
    sym_collect_indices(index, &variables);
    FOR_EACH (variable, variables)
        if (is_unbound_axis(point, kernel->outer, *variable) || is_unbound_axis(point, kernel->inner, *variable))
            return condition;
    Sym stride, first;
    if (!sym_split_linear(point_substitute(point, index), point->lane, &stride, &first) ||
        !(sym_is(stride, 1) || sym_is(stride, -1)))
        return condition;
    Sym lowest = from_buffer_start(pointer, lowest_index(point, first, stride->value));
    Sym stricter = sym_and(condition, multiple_condition(lowest, widest_access(point, pointer)));
    return sym_is(stricter, 0) ? condition : stricter;
}

Sym point_alignment_condition(Point *point)
{
    const Kernel *kernel = point->lowering->kernel;
    Sym condition = sym_constant(point->lowering->table, 1);
    if (!point->lane)
        return condition;
    FOR_EACH (store, kernel->stores)
        condition = with_alignment(point, condition, store->pointer, store->index);
    FOR_EACH (expression, kernel->expressions)
        if ((*expression)->kind == EXPRESSION_LOAD)
            condition = with_alignment(point, condition, (*expression)->pointer, (*expression)->index);
    return condition;
}
