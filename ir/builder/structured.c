/* Reductions, scans, sorts and matmuls. */
#include "ir/builder/internal.h"

static bool admit_combine(Builder *b, Op *combine, Value x)
{
    if (builder_failed(b))
        return false;
    REQUIRE(op_table[*combine].properties & COMBINES);
    *combine = op_for_dtype(*combine, x->dtype);
    if (!op_accepts(*combine, x->dtype))
        ir_error(b, "'%s' does not take %s", op_table[*combine].text, dtype_name(x->dtype));
    return !builder_failed(b);
}

Value ir_reduce(Builder *b, Op combine, Value x, Axes axes, bool keep_dimensions)
{
    if (!admit_combine(b, &combine, x))
        return build_harmless_value(b);
    int rank = x->shape.rank;
    if (axes >> rank)
        return ir_error(b, "a dimension to reduce is out of range for %s", type_string(b->arena, x->dtype, x->shape));

    /* The kept dimensions come first, then the reduced ones that are longer than 1. */
    Sym sizes[MAXIMUM_RANK] = {0}, coordinates[MAXIMUM_RANK], kept_sizes[MAXIMUM_RANK];
    int kept = rank - __builtin_popcountll(axes), next_kept = 0, end = kept;
    for (int d = 0; d < rank; d++) {
        Sym size = x->shape.sizes[d];
        bool reduced = axes >> d & 1;
        kept_sizes[d] = reduced ? ir_size(b, 1) : size;
        coordinates[d] = ir_size(b, 0);
        if (reduced && sym_is(size, 1))
            continue;
        int place = reduced ? end++ : next_kept++;
        sizes[place] = size;
        coordinates[d] = sym_index(place, size);
    }
    Shape shape = keep_dimensions ? (Shape){rank, kept_sizes} : (Shape){kept, sizes};
    if (shape_is_empty(x->shape))
        return ir_constant(b, x->dtype, shape, op_identity(combine, x->dtype));
    if (end == kept)
        return ir_reshape(b, x, shape);

    Value operand = ir_view(b, ir_widen(b, x), (Shape){end, sizes}, coordinates);
    Node reduce = {OP_REDUCE, .dtype = operand->dtype, .shape = {kept, sizes}, .reduction = {combine, end - kept}};
    Value result = ir_cast(b, build_add_node(b, reduce, &operand, 1), x->dtype);
    if (!keep_dimensions)
        return result;
    for (int d = 0, place = 0; d < rank; d++)
        if (!(axes >> d & 1))
            coordinates[place++] = sym_index(d, kept_sizes[d]);
    return ir_view(b, result, shape, coordinates);
}

Value ir_scan(Builder *b, Op combine, Value x, int axis)
{
    if (!admit_combine(b, &combine, x) || !build_admit_axis(b, x, axis))
        return build_harmless_value(b);
    if (sym_is(x->shape.sizes[axis], 1))
        return x;
    int last = x->shape.rank - 1, order[MAXIMUM_RANK] = {0}, back[MAXIMUM_RANK] = {0};
    for (int d = 0; d <= last; d++) {
        order[d] = d == last ? axis : d + (d >= axis);
        back[order[d]] = d;
    }
    Value operand = ir_permute(b, ir_widen(b, x), order);
    Node scan = {OP_SCAN, .dtype = operand->dtype, .shape = operand->shape, .reduction = {combine, 1}};
    return ir_permute(b, ir_cast(b, build_add_node(b, scan, &operand, 1), x->dtype), back);
}

Value ir_sort(Builder *b, Value x, Value is_sorted)
{
    if (builder_failed(b))
        return build_harmless_value(b);
    Sym length = x->shape.sizes[x->shape.rank - 1];
    ir_require(b, sym_less_equal(length, ir_size(b, INT64_C(1) << SORT_LENGTH_BITS)),
               "cannot sort along a dimension of more than 2^%d elements", SORT_LENGTH_BITS);
    if (length->range.maximum <= 1)
        return x;
    Node sort = {OP_SORT, .dtype = x->dtype, .shape = x->shape};
    return build_add_node(b, sort, (Value[]){x, is_sorted}, is_sorted ? 2 : 1);
}

Value ir_matmul(Builder *b, Value x, Value y, int batch_rank, int k_rank)
{
    if (dtype_is_float8(x->dtype) && dtype_is_float8(y->dtype)) {
        x = ir_widen(b, x);
        y = ir_widen(b, y);
    }
    return ir_matmul_as(b, x, y, (MatmulForm){batch_rank, k_rank}, dtype_widened(x->dtype));
}

Value ir_matmul_as(Builder *b, Value x, Value y, MatmulForm form, DType accumulator)
{
    int batch_rank = form.batch_rank, k_rank = form.k_rank;
    if (builder_failed(b))
        return build_harmless_value(b);
    int kept = x->shape.rank - k_rank;
    if (!matmul_accumulates(x->dtype, y->dtype, accumulator) || batch_rank < 0 || k_rank < 0 || kept < batch_rank ||
        y->shape.rank != batch_rank + 1 + k_rank)
        return ir_error(b, "cannot multiply %s by %s", type_string(b->arena, x->dtype, x->shape),
                        type_string(b->arena, y->dtype, y->shape));

    Sym x_sizes[MAXIMUM_RANK], y_sizes[MAXIMUM_RANK], sizes[MAXIMUM_RANK + 1];
    for (int d = 0; d < x->shape.rank; d++) {
        x_sizes[d] = x->shape.sizes[d];
        int other = d < batch_rank ? d : d - kept + batch_rank + 1;
        if (d < batch_rank || d >= kept)
            x_sizes[d] = y_sizes[other] = build_agree_on_size(b, x_sizes[d], y->shape.sizes[other], x->shape, y->shape);
        sizes[d] = x_sizes[d];
    }
    sizes[kept] = y_sizes[batch_rank] = y->shape.sizes[batch_rank];
    Value operands[2];
    operands[0] = build_conform(b, x, (Shape){x->shape.rank, x_sizes});
    operands[1] = build_conform(b, y, (Shape){y->shape.rank, y_sizes});
    Node matmul = {OP_MATMUL, .dtype = accumulator, .shape = {kept + 1, sizes}, .matmul = form};
    if (shape_is_empty(operands[0]->shape))
        return build_zeros(b, matmul.dtype, matmul.shape);
    return build_add_node(b, matmul, operands, 2);
}

Value ir_block_matmul(Builder *b, const Value *operands, MatmulForm form)
{
    int kept = operands[0]->shape.rank - form.k_rank;
    Sym sizes[MAXIMUM_RANK];
    for (int d = 0; d <= kept; d++)
        sizes[d] = d < kept ? operands[0]->shape.sizes[d] : operands[1]->shape.sizes[form.batch_rank];
    Node matmul = {OP_MATMUL, .dtype = DTYPE_F32, .shape = {kept + 1, sizes}, .matmul = form};
    return build_add_node(b, matmul, operands, BLOCK_OPERANDS);
}
