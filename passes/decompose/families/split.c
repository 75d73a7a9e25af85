/* Ops that cut a tensor into a list of views. */
#include "passes/decompose/aten.h"

/* Each piece costs memory here, so a count that no real graph has is refused. */
static Datum *allocate_pieces(Builder *b, Sym count)
{
    enum { MOST_PIECES = 1 << 20 };
    if (constant_of(b, count, "the number of pieces") > MOST_PIECES)
        fail(b, "gives %s pieces, and at most %d are supported", sym_string(count), MOST_PIECES);
    return NEW_ARRAY(b->arena, Datum, count->value);
}

static Datum unbind(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Sym count = self->shape.sizes[axis];
    Datum *pieces = allocate_pieces(b, count);
    for (int i = 0; i < count->value; i++)
        pieces[i] = of_tensor(b, tensor_select(b, self, axis, ir_size(b, i)));
    return of_list(b, pieces, (int)count->value);
}

/* The number of pieces cannot vary between runs, so the typical one is required. */
static Datum split_evenly(Builder *b, const Tensor *self, int axis, Sym length, Sym count)
{
    Sym size = self->shape.sizes[axis], fixed = ir_size(b, sym_typical(count));
    require_equal(b, count, fixed, "the number of pieces and the number that was compiled");
    Datum *pieces = allocate_pieces(b, fixed);
    for (int i = 0; i < fixed->value; i++) {
        Sym start = sym_multiply_int(length, i), taken = i + 1 < fixed->value ? length : sym_subtract(size, start);
        pieces[i] = of_tensor(b, tensor_slice(b, self, axis, start, taken, ir_size(b, 1)));
    }
    return of_list(b, pieces, (int)fixed->value);
}

static Datum split(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Sym size = self->shape.sizes[axis], length = arg_sym(call, "split_size"), one = ir_size(b, 1);
    if (sym_is(size, 0))
        return TUPLE(b, tensor_alias(b, self));
    ir_require(b, sym_less_equal(one, length), "split_size must be positive");
    return split_evenly(b, self, axis, length, sym_maximum(sym_divide_up(size, length), one));
}

static Datum chunk(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Sym size = self->shape.sizes[axis], chunks = arg_sym(call, "chunks");
    ir_require(b, sym_less(ir_size(b, 0), chunks), "the number of chunks must be positive");
    Sym length = sym_divide_up(size, chunks);
    return split_evenly(b, self, axis, length, sym_is(size, 0) ? chunks : sym_divide_up(size, length));
}

static Datum split_with_sizes(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    int axis = arg_axis(call, "dim", self->shape.rank);
    Datum lengths = call->arguments[1], *pieces = NEW_ARRAY(b->arena, Datum, lengths.count);
    Sym start = ir_size(b, 0);
    for (int i = 0; i < lengths.count; i++) {
        Sym length = lengths.items[i].integer;
        require_size(b, length);
        pieces[i] = of_tensor(b, tensor_slice(b, self, axis, start, length, ir_size(b, 1)));
        start = sym_add(start, length);
    }
    require_equal(b, start, self->shape.sizes[axis], "the sum of the pieces and the size");
    return of_list(b, pieces, lengths.count);
}

/* The first `size % sections` pieces are longer by one. */
static Datum split_sections(Builder *b, const Tensor *self, int axis, Sym sections)
{
    ir_require(b, sym_less(ir_size(b, 0), sections), "the number of sections must be positive");
    Datum *pieces = allocate_pieces(b, sections);
    Sym shorter, longer_count, start = ir_size(b, 0);
    sym_divmod(self->shape.sizes[axis], sections, &shorter, &longer_count);
    for (int i = 0; i < sections->value; i++) {
        Sym length = sym_add(shorter, sym_less(ir_size(b, i), longer_count));
        pieces[i] = of_tensor(b, tensor_slice(b, self, axis, start, length, ir_size(b, 1)));
        start = sym_add(start, length);
    }
    return of_list(b, pieces, (int)sections->value);
}

/* `cuts` is a number of sections, a list of positions, or a vector of positions. */
static Datum split_at(const Call *call, int axis, Datum cuts)
{
    Builder *b = call->b;
    if (cuts.kind == DATUM_TENSOR && !cuts.tensor->shape.rank)
        cuts = ATEN(call, "item", cuts);
    if (cuts.kind == DATUM_INTEGER)
        return split_sections(b, arg_tensor(call, "self"), axis, cuts.integer);
    if (cuts.kind != DATUM_LIST)
        cuts = ATEN(call, "unbind", cuts);
    Datum *pieces = NEW_ARRAY(b->arena, Datum, cuts.count + 1), start = NONE;
    for (int i = 0; i <= cuts.count; i++) {
        Datum end = i < cuts.count ? cuts.items[i] : NONE;
        end = end.kind == DATUM_TENSOR ? ATEN(call, "item", end) : end;
        pieces[i] = ATEN(call, "slice", arg(call, "self"), axis, start, end);
        start = end;
    }
    return of_list(b, pieces, cuts.count + 1);
}

static Datum tensor_split(Builder *b, const Call *call)
{
    (void)b;
    return split_at(call, arg_axis(call, "dim", arg_tensor(call, "self")->shape.rank), call->arguments[1]);
}

/* The variant is the axis; hsplit also takes a vector. */
static Datum split_numpy(Builder *b, const Call *call)
{
    Value x = zeros_of(b, DTYPE_BOOL, arg_tensor(call, "self")->shape);
    int axis = call->variant == 1 && x->shape.rank == 1 ? 0 : call->variant;
    require_rank(b, x, "self", call->variant ? axis + 1 : 2, MAXIMUM_RANK);
    if (has_arg(call, "sections"))
        ir_require(b, sym_equal(sym_modulo(x->shape.sizes[axis], arg_sym(call, "sections")), ir_size(b, 0)),
                   "the number of sections must divide the size, %s", sym_string(x->shape.sizes[axis]));
    return split_at(call, axis, call->arguments[1]);
}

const AtenRow split_rows[] = {
    {"unbind.int(Tensor self, int dim=0)", unbind},
    {"split.Tensor unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0)", split},
    {"split.sizes(Tensor self, SymInt[] split_size, int dim=0)", split_with_sizes},
    {"split_with_sizes unsafe_split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0)", split_with_sizes},
    {"chunk unsafe_chunk(Tensor self, int chunks, int dim=0)", chunk},
    {"tensor_split.sections(Tensor self, SymInt sections, int dim=0)", tensor_split},
    {"tensor_split.indices(Tensor self, SymInt[] indices, int dim=0)", tensor_split},
    {"tensor_split.tensor_indices_or_sections(Tensor self, Tensor tensor_indices_or_sections, int dim=0)",
     tensor_split},
    {"vsplit.int(Tensor self, int sections)", split_numpy, 0},
    {"vsplit.array(Tensor self, int[] indices)", split_numpy, 0},
    {"hsplit.int(Tensor self, int sections)", split_numpy, 1},
    {"hsplit.array(Tensor self, int[] indices)", split_numpy, 1},
    {"dsplit.int(Tensor self, int sections)", split_numpy, 2},
    {"dsplit.array(Tensor self, int[] indices)", split_numpy, 2},
    {0},
};
