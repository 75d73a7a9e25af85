/* Ops that see a tensor's memory as PyTorch lays it out. Of an input's or a weight's storage, there is only the part
 * that the tensor itself covers. */
#include "passes/decompose/control/region.h"
#include "passes/decompose/decomposer.h"

/* The storage as a tensor. */
static Tensor whole_storage(Builder *b, const Tensor *tensor)
{
    Storage *storage = tensor->storage;
    rely_on_layout(b, tensor);
    return (Tensor){storage,
                    tensor->dtype,
                    storage->value->shape,
                    .strides = storage->strides,
                    .doubt = tensor->doubt,
                    .fork = tensor->fork,
                    .is_negated = tensor->is_negated};
}

/* The storage as a vector, in the order of its memory. */
static Tensor *memory_of(Builder *b, const Tensor *tensor)
{
    Tensor whole = whole_storage(b, tensor);
    Sym elements = shape_elements(b->table, whole.shape);
    if (sym_is(elements, 0))
        return tensor_reshape(b, &whole, ir_shape(b, &elements, 1), NULL);
    int order[MAXIMUM_RANK];
    if (!shape_dense_order(whole.shape, tensor_strides(b, &whole), order))
        fail(b, "needs the memory of a tensor that was stored with gaps or overlaps; clone it first");
    return tensor_reshape(b, tensor_permute(b, &whole, order, whole.shape.rank), ir_shape(b, &elements, 1), NULL);
}

static Sym storage_offset(Builder *b, const Tensor *tensor)
{
    rely_on_layout(b, tensor);
    return tensor_offset(b, tensor);
}

/* The number of elements of memory that such a view spans. */
static Sym memory_span(Builder *b, Shape shape, const Sym *strides)
{
    Sym span = ir_size(b, 1);
    for (int d = 0; d < shape.rank; d++)
        span = sym_add(span, sym_multiply(sym_add_int(shape.sizes[d], -1), strides[d]));
    return sym_select(sym_equal(shape_elements(b->table, shape), ir_size(b, 0)), ir_size(b, 0), span);
}

static Tensor *strided_view(Builder *b, const Tensor *memory, Shape shape, const Sym *strides, Sym offset)
{
    Sym zero = ir_size(b, 0), span = memory_span(b, shape, strides), first = tensor_offset(b, memory);
    Sym position = sym_subtract(offset, first), end = sym_add(first, memory->shape.sizes[0]);
    ir_require(b, sym_less_equal(zero, offset), "the storage offset is negative");
    ir_require(
        b, sym_or(sym_equal(span, zero), sym_less_equal(first, offset)),
        "the view starts at element %s of a storage that is known only from element %s on; clone the tensor first",
        sym_string(offset), sym_string(first));
    ir_require(b, sym_or(sym_equal(span, zero), sym_less_equal(sym_add(offset, span), end)),
               "the view ends at element %s of a storage of %s", sym_string(sym_add(offset, span)), sym_string(end));
    for (int d = 0; d < shape.rank; d++)
        position = sym_add(position, sym_multiply(sym_index(d, shape.sizes[d]), strides[d]));
    Tensor *view = tensor_view(b, memory, shape, &position);
    view->strides = strides;
    view->overlaps = !tensor_has_strides(b, view, NULL) && may_overlap(b, shape, strides);
    return view;
}

static const Sym *arg_strides(const Call *call, Shape shape)
{
    Shape strides = arg_shape(call, "stride");
    if (strides.rank != shape.rank)
        fail(call->b, "has %d strides for %d dimensions", strides.rank, shape.rank);
    return strides.sizes;
}

static Datum as_strided(Builder *b, const Call *call)
{
    const Tensor *self = call->arguments[0].tensor;
    Shape shape = arg_shape(call, "size");
    Sym offset = has_arg(call, "storage_offset") ? arg_sym(call, "storage_offset") : storage_offset(b, self);
    return of_tensor(b, strided_view(b, memory_of(b, self), shape, arg_strides(call, shape), offset));
}

/* The strides are the exporter's, for a reshape that it found to need no copy. */
static Datum reshape_alias(Builder *b, const Call *call)
{
    (void)b;
    return ATEN(call, "view.default", arg(call, "self"), arg(call, "size"));
}

static Datum empty_strided(Builder *b, const Call *call)
{
    Shape shape = arg_shape(call, "size");
    const Sym *strides = arg_strides(call, shape);
    DType dtype = arg_dtype(call, "dtype", has_arg(call, "self") ? arg_tensor(call, "self")->dtype : default_float(b));
    int order[MAXIMUM_RANK];
    if (shape_dense_order(shape, strides, order))
        return of_tensor(b, tensor_create(b, zeros_of(b, dtype, shape), strides));
    Sym span = memory_span(b, shape, strides);
    Tensor *memory = tensor_create(b, zeros_of(b, dtype, ir_shape(b, &span, 1)), NULL);
    return of_tensor(b, strided_view(b, memory, shape, strides, ir_size(b, 0)));
}

static Datum empty_permuted(Builder *b, const Call *call)
{
    Shape shape = arg_shape(call, "size");
    SymList layout = arg_syms(call, "physical_layout");
    if (layout.count != shape.rank)
        fail(b, "'physical_layout' has %d entries for %d dimensions", layout.count, shape.rank);
    arg_axes(call, "physical_layout", shape.rank);
    int order[MAXIMUM_RANK];
    for (int d = 0; d < shape.rank; d++)
        order[d] = wrap_axis(b, layout.items[d], shape.rank);
    Value zeros = zeros_of(b, arg_dtype(call, "dtype", default_float(b)), shape);
    return of_tensor(b, tensor_create(b, zeros, dense_strides(b, shape, order)));
}

/* A second storage for memory that PyTorch shares. It stays right as long as neither is written. */
static Tensor *duplicate_of(Builder *b, const Tensor *original, Value value, const char *cause)
{
    Tensor *duplicate = tensor_create(b, value, NULL);
    if (!shape_is_empty(original->storage->value->shape))
        duplicate->storage->duplicated_by = original->storage->duplicated_by =
            original_storage(original->storage)->duplicated_by = cause;
    return duplicate;
}

enum { COPIES, IN_PLACE };

/* Memory that is added holds zeros. */
static Datum resize(Builder *b, const Call *call)
{
    Tensor *self = arg_tensor(call, "self");
    Tensor model = {.shape = has_arg(call, "size") ? arg_shape(call, "size") : arg_tensor(call, "the_template")->shape};
    if (call->variant == COPIES)
        self = tensor_create(b, tensor_read(b, self), strides_like(b, self->shape, (const Tensor *[]){self}, 1));
    if (shape_equal(self->shape, model.shape) && !has_arg(call, "memory_format"))
        return of_tensor(b, self);
    model.strides = arg_format_strides(call, &model);
    const Tensor *memory = memory_of(b, self);
    Sym offset = storage_offset(b, self), none = ir_size(b, 0);
    Sym first = tensor_offset(b, memory), end = sym_add(first, memory->shape.sizes[0]);
    Sym missing = sym_subtract(sym_add(offset, shape_elements(b->table, model.shape)), end);
    if (!sym_proves(sym_less_equal(missing, none))) {
        Value old = tensor_read(b, memory), grown = ir_pad(b, old, &none, &missing, ir_integer(b, old->dtype, 0));
        memory = call->variant == COPIES ? tensor_create(b, grown, NULL)
                                         : duplicate_of(b, self, grown, "a resize_ that grows");
        memory->storage->offset = first;
    }
    tensor_replace(b, self, strided_view(b, memory, model.shape, tensor_strides(b, &model), offset));
    return of_tensor(b, self);
}

static Storage **weight_slot(Decomposer *decomposer, const Storage *storage)
{
    FOR_EACH (slot, decomposer->weight_storages)
        if (*slot == storage)
            return slot;
    return NULL;
}

/* A weight that is given other memory is state with that value. Its earlier views keep the old one. */
static const Tensor *rebound_weight(Builder *b, const Tensor *weight, const Tensor *source)
{
    Decomposer *decomposer = decomposer_of(b);
    Storage **slot = weight_slot(decomposer, weight->storage);
    int names = 0;
    FOR_EACH (other, decomposer->model->weights)
        names += lookup_name(decomposer, other->name).tensor->storage == weight->storage;
    if (!slot || names > 1 || weight->coordinates || weight_slot(decomposer, original_storage(source->storage)))
        fail(b, "a weight that shares memory with another cannot be given new memory; use copy_");
    if (source->dtype != weight->dtype || !shape_equal(source->shape, weight->shape))
        fail(b, "a weight cannot change its type or shape");
    Tensor *rebound = duplicate_of(b, source, tensor_read(b, source), "a set_ of a weight");
    rebound->doubt.sizes = tensor_has_strides(b, source, NULL) ? NULL : ir_size(b, 1);
    *slot = rebound->storage;
    return rebound;
}

static bool is_named(Decomposer *decomposer, const char *name, const Tensor *tensor)
{
    Datum named;
    return find_name(decomposer, name, &named) && named.kind == DATUM_TENSOR && named.tensor == tensor;
}

/* The tensor becomes a view of the source's memory, or an empty one. Its other views stay as they are. */
static Datum set_memory(Builder *b, const Call *call)
{
    Decomposer *decomposer = call->decomposer;
    Tensor *self = arg_tensor(call, "self");
    const Tensor *source = has_arg(call, "source")
                               ? arg_tensor(call, "source")
                               : tensor_create(b, ir_cast(b, counting(b, ir_size(b, 0)), self->dtype), NULL);
    if (source->dtype != self->dtype)
        fail(b, "cannot set a tensor of type %s to one of %s", dtype_name(self->dtype), dtype_name(source->dtype));
    if (has_arg(call, "size")) {
        Shape shape = arg_shape(call, "size");
        const Sym *strides = arg_syms(call, "stride").count ? arg_strides(call, shape) : dense_strides(b, shape, NULL);
        Sym offset = sym_add(storage_offset(b, source), arg_sym(call, "storage_offset"));
        source = strided_view(b, memory_of(b, source), shape, strides, offset);
    }
    if (call->variant == COPIES)
        return fresh_like(b, tensor_read(b, source), source);
    FOR_EACH (input, decomposer->model->inputs)
        if (is_named(decomposer, input->name, self))
            fail(b, "an input cannot be given other memory; use copy_");
    FOR_EACH (weight, decomposer->model->weights)
        if (is_named(decomposer, weight->name, self))
            source = rebound_weight(b, self, source);
    tensor_replace(b, self, source);
    return of_tensor(b, self);
}

static DType unsigned_like(DType dtype)
{
    static const DType by_bytes[] = {[1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
    return by_bytes[dtype_bytes(dtype)];
}

/* The low bits come first in memory. */
static Value split_bits(Builder *b, Value bits, DType narrow)
{
    int last = bits->shape.rank - 1, parts = dtype_bytes(bits->dtype) / dtype_bytes(narrow);
    Shape shape = shape_with_size(b->arena, bits->shape, last, sym_multiply_int(bits->shape.sizes[last], parts));
    Sym at[MAXIMUM_RANK], part;
    shape_indices(shape, at);
    sym_divmod(at[last], ir_size(b, parts), &at[last], &part);
    Value shift = ir_index(b, DTYPE_I64, shape, sym_multiply_int(part, INT64_C(8) * dtype_bytes(narrow)));
    shift = ir_cast(b, shift, bits->dtype);
    return ir_cast(b, ir_binary(b, OP_SHIFT_RIGHT, ir_view(b, bits, shape, at), shift), narrow);
}

static Value join_bits(Builder *b, Value bits, DType wide)
{
    int last = bits->shape.rank - 1, parts = dtype_bytes(wide) / dtype_bytes(bits->dtype);
    Sym count, rest;
    sym_divmod(bits->shape.sizes[last], ir_size(b, parts), &count, &rest);
    ir_require(b, sym_equal(rest, ir_size(b, 0)), "the last size must be a multiple of %d", parts);
    Value joined = ir_integer(b, wide, 0);
    for (int k = 0; k < parts; k++) {
        Value part = ir_cast(b, ir_slice(b, bits, last, ir_size(b, k), count, ir_size(b, parts)), wide);
        joined = ir_binary(b, OP_OR, joined, binary_real(b, OP_SHIFT_LEFT, part, 8 * k * dtype_bytes(bits->dtype)));
    }
    return joined;
}

static Datum view_bits(Builder *b, const Call *call)
{
    Tensor *view = tensor_alias(b, call->arguments[0].tensor);
    DType dtype = arg_dtype(call, "dtype", view->dtype);
    if (dtype_bytes(dtype) == dtype_bytes(view->dtype)) {
        view->dtype = dtype;
        return of_tensor(b, view);
    }
    Value bits = ir_bitcast(b, tensor_read(b, view), unsigned_like(view->dtype));
    require_rank(b, bits, "self", 1, MAXIMUM_RANK);
    bits = (dtype_bytes(dtype) < dtype_bytes(view->dtype) ? split_bits : join_bits)(b, bits, unsigned_like(dtype));
    return of_tensor(b, duplicate_of(b, view, ir_bitcast(b, bits, dtype), "a view as a type of another size"));
}

static Datum stride_of(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    rely_on_layout(b, self);
    Shape strides = {self->shape.rank, tensor_strides(b, self)};
    Datum all = of_shape(b, strides);
    if (!has_arg(call, "dim"))
        return all;
    return all.items[arg_axis(call, "dim", strides.rank)];
}

static Datum offset_of(Builder *b, const Call *call)
{
    return of_sym(b, storage_offset(b, arg_tensor(call, "self")));
}

static Datum is_contiguous(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    rely_on_layout(b, self);
    int format = arg_choice(call, "memory_format", "contiguous_format|channels_last|channels_last_3d");
    if (format && self->shape.rank != 3 + format)
        return of_bool(b, false);
    return of_condition(b, strides_match(b, self, arg_format_strides(call, self)));
}

const AtenRow storage_rows[] = {
    {"as_strided(Tensor self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)", as_strided},
    {"prims::as_strided(Tensor a, SymInt[] size, SymInt[] stride, SymInt storage_offset)", as_strided},
    {"_reshape_alias(Tensor self, SymInt[] size, SymInt[] stride)", reshape_alias},
    {"view.dtype(Tensor self, ScalarType dtype)", view_bits},
    {"prims::view_of_dtype(Tensor a, ScalarType dtype)", view_bits},
    {"empty_strided(SymInt[] size, SymInt[] stride, *, " TENSOR_OPTIONS ")", empty_strided},
    {"new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, " TENSOR_OPTIONS ")", empty_strided},
    {"empty_permuted(SymInt[] size, int[] physical_layout, *, " TENSOR_OPTIONS ")", empty_permuted},
    {"resize(Tensor self, SymInt[] size, *, " MEMORY_FORMAT ")", resize, COPIES},
    {"resize_(Tensor self, SymInt[] size, *, " MEMORY_FORMAT ")", resize, IN_PLACE},
    {"resize_as(Tensor self, Tensor the_template, *, " MEMORY_FORMAT ")", resize, COPIES},
    {"resize_as_(Tensor self, Tensor the_template, *, " MEMORY_FORMAT ")", resize, IN_PLACE},
    {"set.default|source_Tensor(Tensor self, Tensor? source=None)", set_memory, COPIES},
    {"set_.default|source_Tensor(Tensor self, Tensor? source=None)", set_memory, IN_PLACE},
    {"set_.source_Tensor_storage_offset(Tensor self, Tensor source, SymInt storage_offset, SymInt[] size, "
     "SymInt[] stride=[])",
     set_memory, IN_PLACE},
    {"sym_stride.int|default stride.int|default(Tensor self, int? dim=None)", stride_of},
    {"sym_storage_offset storage_offset(Tensor self)", offset_of},
    {"sym_is_contiguous is_contiguous.default|memory_format(Tensor self, MemoryFormat memory_format=contiguous_format)",
     is_contiguous},
    {0},
};
