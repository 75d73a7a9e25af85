/* Operands that TMA copies: those whose index is a sum of coordinates times strides. It fills in zeros past the ends.
 */
#include "codegen/cuda/hopper/hopper.h"

/* CUtensorMapDataType. The last has TMA round each f32 to nearest, where wgmma would truncate it. */
enum { MAP_U8 = 0, MAP_U16 = 1, MAP_TF32 = 11 };

/* Takes the axes off the index as one dimension, if each runs on from the next. */
static bool take_dimension(TensorLayout *layout, Sym *index, SymList axes)
{
    Sym size = sym_constant((*index)->table, 1), first = NULL;
    for (int d = axes.count - 1; d >= 0; d--) {
        Sym stride;
        if (!sym_split_linear(*index, axes.items[d], &stride, index) || stride->indices)
            return false;
        first = first ? first : stride;
        if (stride != sym_multiply(first, size))
            return false;
        size = sym_multiply(size, sym_extent(axes.items[d]));
    }
    layout->sizes[layout->rank] = size;
    layout->strides[layout->rank++] = first;
    return first;
}

/* A coordinate may be any expression of the batch, such as the head that several others share. */
static bool take_term(TensorLayout *layout, int64_t coefficient, Sym term, SymList batch)
{
    Sym coordinate = sym_constant(term->table, 1), stride = sym_constant(term->table, coefficient);
    bool is_product = term->kind == SYM_PRODUCT;
    for (int k = 0; k < (is_product ? term->count : 1); k++) {
        Sym factor = is_product ? term->operands[k] : term, *part = factor->indices ? &coordinate : &stride;
        *part = sym_multiply(*part, factor);
    }
    for (int d = 2; d < layout->rank; d++)
        if (layout->coordinates[d] == coordinate) {
            layout->strides[d] = sym_add(layout->strides[d], stride);
            return true;
        }
    Sym last = sym_upper_bound(coordinate);
    if (layout->rank == PLAN_MAP_RANK || !last || !holds_only(coordinate, batch) || !sym_proves_nonnegative(coordinate))
        return false;
    layout->coordinates[layout->rank] = coordinate;
    layout->sizes[layout->rank] = sym_add_int(last, 1);
    layout->strides[layout->rank++] = stride;
    return true;
}

static bool find_layout(TensorLayout *layout, const Operand *operand, SymList batch)
{
    Sym index = operand->load->index;
    if (!take_dimension(layout, &index, operand->transposed ? operand->breadth : operand->k) ||
        !take_dimension(layout, &index, operand->transposed ? operand->k : operand->breadth) ||
        !sym_is(layout->strides[0], 1))
        return false;
    layout->offset = sym_host_part(index);
    index = sym_subtract(index, layout->offset);
    if (operand->load->pointer->base)
        layout->offset = sym_add(layout->offset, operand->load->pointer->base);
    if (index->kind != SYM_SUM)
        return !index->indices || take_term(layout, 1, index, batch);
    for (int k = 0; k < index->count; k++)
        if (!take_term(layout, index->coefficients[k], index->operands[k], batch))
            return false;
    return true;
}

static Sym is_within(Sym value, int64_t most)
{
    return sym_and(sym_less(sym_constant(value->table, 0), value),
                   sym_less_equal(value, sym_constant(value->table, most)));
}

/* The driver's rules. Coordinates are i32, and go a tile past the end. */
static Sym layout_condition(const TensorLayout *layout, DType dtype)
{
    Sym condition = multiple_condition(layout->offset, chunk_elements(dtype));
    for (int d = 0; d < layout->rank; d++)
        condition = sym_and(condition, is_within(layout->sizes[d], SMALL_INDEX_LIMIT));
    for (int d = 1; d < layout->rank; d++) {
        condition = sym_and(condition, is_within(layout->strides[d], (INT64_C(1) << 40) / dtype_bytes(dtype) - 1));
        condition = sym_and(condition, multiple_condition(layout->strides[d], chunk_elements(dtype)));
    }
    return condition;
}

bool operand_take_tensor_map(Arena *arena, Operand *operand, SymList batch)
{
    const Expression *load = operand->load;
    TensorLayout *layout = NEW(arena, TensorLayout);
    if (!load || (load->valid && !sym_is(load->valid, 1)) || load->dtype != operand->tile.dtype ||
        !find_layout(layout, operand, batch))
        return false;
    Sym condition = layout_condition(layout, load->dtype);
    if (sym_is(condition, 0))
        return false;
    operand->layout = layout;
    operand->vectors = (Vectors){chunk_elements(load->dtype), condition};
    return true;
}

static int panel_elements(const SharedTile *tile)
{
    return SWIZZLE_BYTES / dtype_bytes(tile->dtype);
}

static void describe(Lowering *lowering, Sym argument)
{
    PUSH(lowering->arena, lowering->map_arguments, argument);
}

/* The arguments are in the order of PlanTensorMap. */
KirValue tensor_map_create(Lowering *lowering, const Operand *operand)
{
    const TensorLayout *layout = operand->layout;
    SymTable *table = lowering->table;
    Sym zero = sym_constant(table, 0);
    int bytes = dtype_bytes(operand->tile.dtype);
    Pointer first = {operand->load->pointer->buffer, layout->offset};
    describe(lowering, sym_constant(table, lower_pointer_position(lowering, &first)));
    describe(lowering, sym_constant(table, bytes == 1 ? MAP_U8 : bytes == 2 ? MAP_U16 : MAP_TF32));
    describe(lowering, sym_constant(table, layout->rank));
    for (int d = 0; d < PLAN_MAP_RANK; d++)
        describe(lowering, d < layout->rank ? layout->sizes[d] : zero);
    for (int d = 0; d < PLAN_MAP_RANK; d++)
        describe(lowering, sym_constant(table, d == 0   ? panel_elements(&operand->tile)
                                               : d == 1 ? operand->tile.lines
                                                        : 1));
    for (int d = 0; d < PLAN_MAP_RANK; d++)
        describe(lowering, d < layout->rank ? sym_multiply_int(layout->strides[d], bytes) : zero);
    REQUIRE(lowering->map_arguments.count % PLAN_MAP_ARGUMENTS == 0 &&
            lowering->map_arguments.count <= PLAN_MOST_MAPS * PLAN_MAP_ARGUMENTS);
    return kir_tensor_map_parameter(lowering->function);
}

void tensor_map_fetch(KirValue map, const Operand *operand, Lowering *lowering, Point *batch, Sym breadth, Sym k,
                      KirValue stage, KirValue mbarrier)
{
    const TensorLayout *layout = operand->layout;
    const SharedTile *tile = &operand->tile;
    KirValue along = kir_cast(lower_sym(lowering, operand->transposed ? breadth : k), DTYPE_I32);
    KirValue coordinates[PLAN_MAP_RANK] = {NULL,
                                           kir_cast(lower_sym(lowering, operand->transposed ? k : breadth), DTYPE_I32)};
    for (int d = 2; d < layout->rank; d++)
        coordinates[d] = kir_cast(point_sym(batch, layout->coordinates[d]), DTYPE_I32);
    KirValue panel = kir_add(shared_address(lowering->function, tile->start), stage);
    for (int first = 0; first < tile->length; first += panel_elements(tile)) {
        coordinates[0] = kir_add_int(along, first);
        kir_copy_tensor(panel, map, coordinates, layout->rank, mbarrier);
        panel = kir_add_int(panel, tile->lines * SWIZZLE_BYTES);
    }
}
