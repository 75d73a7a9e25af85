/* The calls that torch.func's vmap and jvp leave in an export, and the associative scan, which maps its graph. */
#include "passes/decompose/control/region.h"
#include "passes/decompose/tensors/pairs.h"
#include "passes/decompose/transforms/transform.h"

static Datum nothing(Builder *b, const Call *call)
{
    (void)b;
    (void)call;
    return NONE;
}

enum { VMAP, JVP, DUAL_LEVEL };

static Datum open_level(Builder *b, const Call *call)
{
    Transform *transform = open_transform(b, call->variant != DUAL_LEVEL);
    if (call->variant == VMAP) {
        transform->size = arg_size(call, "batch_size");
        transform->draws_apart = arg_choice(call, "randomness", "different|error|same") == 0;
    }
    return NONE;
}

static Datum close_level(Builder *b, const Call *call)
{
    Transform *transform = call->decomposer->transform;
    if (!transform || (transform->size != NULL) != (call->variant == VMAP) || transform->block != b->block)
        fail(b, "closes a level that is not the innermost open one");
    call->decomposer->transform = transform->outer;
    return NONE;
}

static const Transform *arg_vmap(const Call *call)
{
    int64_t level = arg_int(call, "level");
    for (const Transform *vmap = call->decomposer->transform; vmap; vmap = vmap->outer)
        if (vmap->size && vmap->level == level)
            return vmap;
    fail(call->b, "no vmap of level %s is open", sym_string(arg_sym(call, "level")));
}

static Datum add_batch(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    return of_tensor(b, with_batch_level(b, self, arg_vmap(call), arg_axis(call, "batch_dim", example_rank(self))));
}

static Datum remove_batch(Builder *b, const Call *call)
{
    const Tensor *self = arg_tensor(call, "self");
    const Transform *vmap = arg_vmap(call);
    require_equal(b, arg_sym(call, "batch_size"), vmap->size, "batch_size and the size of the vmap");
    return of_tensor(b, without_batch_level(b, self, vmap, arg_axis(call, "out_dim", example_rank(self) + 1)));
}

/* ---- Duals ---- */

static Transform *innermost_jvp(const Call *call)
{
    Transform *jvp = call->decomposer->transform;
    while (jvp && jvp->size)
        jvp = jvp->outer;
    return jvp;
}

static Transform *own_jvp(const Call *call)
{
    Transform *jvp = innermost_jvp(call);
    if (!jvp)
        fail(call->b, "no jvp or dual level is open");
    if (jvp->block != call->b->block)
        fail(call->b, "is inside a vmap, a branch or a loop that its jvp is outside of, which is not supported");
    return jvp;
}

static Datum new_like(Builder *b, Value value, const Tensor *like)
{
    return of_tensor(b, tensor_create_as(b, value, like->dtype, strides_like(b, like->shape, &like, 1)));
}

static bool has_tangents(DType dtype)
{
    return dtype_is_float(dtype) || dtype_is_complex(dtype);
}

/* PyTorch gives an alias. This is a copy, so neither may be written while the difference would show. */
static Datum marked_alias(Builder *b, Tensor *tensor, Mark mark, const char *what)
{
    Datum copy = new_like(b, marked(b, tensor_read(b, tensor), mark), tensor);
    copy.tensor->storage->duplicated_by = tensor->storage->duplicated_by = what;
    return copy;
}

static Datum make_dual(Builder *b, const Call *call)
{
    Tensor *primal = arg_tensor(call, "primal");
    Value x = tensor_read(b, primal), tangent = datum_as(b, arg(call, "tangent"), primal->dtype);
    require_float(b, x->dtype);
    require_rank(b, tangent, "tangent", x->shape.rank, x->shape.rank);
    for (int d = 0; d < x->shape.rank; d++)
        require_equal(b, x->shape.sizes[d], tangent->shape.sizes[d], "the sizes of the primal and the tangent");
    Mark mark = {own_jvp(call), ir_broadcast(b, tangent, x->shape)};
    return marked_alias(b, primal, mark, "making a dual tensor of it");
}

static Datum unpack_dual(Builder *b, const Call *call)
{
    Transform *jvp = own_jvp(call);
    Tensor *dual = arg_tensor(call, "dual");
    Value x = tensor_read(b, dual), tangent = tangent_of(b, jvp, x);
    Datum primal = new_like(b, marked(b, x, (Mark){jvp}), dual);
    if (b->origin->results.count == 2 && !b->origin->results.items[1])
        return TUPLE(b, primal, NONE);
    return TUPLE(b, primal, new_like(b, tangent ? tangent : zeros_of(b, x->dtype, x->shape), dual));
}

static Datum alias(Builder *b, const Call *call)
{
    return of_tensor(b, tensor_alias(b, arg_tensor(call, "self")));
}

enum { AS_ALIAS, IN_PLACE };

static Datum detach(Builder *b, const Call *call)
{
    Tensor *self = arg_tensor(call, "self");
    bool may_be_dual = innermost_jvp(call) && has_tangents(self->dtype);
    if (call->variant == AS_ALIAS)
        return may_be_dual ? marked_alias(b, self, (Mark){0}, "detaching it inside jvp") : alias(b, call);
    if (may_be_dual)
        tensor_write(b, self, marked(b, tensor_read(b, self), (Mark){0}));
    return arg(call, "self");
}

/* ---- Associative scans ---- */

/* The graph on each row of the first `mapped` inputs. */
static Datum run_on_rows(const Call *call, Datum *inputs, int count, int mapped)
{
    Builder *b = call->b;
    Transform *vmap = open_transform(b, true);
    vmap->size = inputs[0].tensor->shape.sizes[0];
    for (int k = 0; k < mapped; k++)
        inputs[k] = of_tensor(b, with_batch_level(b, inputs[k].tensor, vmap, 0));
    Datum outputs = run_region(call, call_region(call, "body"), inputs, count);
    Datum *rows = NEW_ARRAY(b->arena, Datum, outputs.count);
    for (int k = 0; k < outputs.count; k++) {
        if (outputs.items[k].kind != DATUM_TENSOR)
            fail(b, "its graph must give tensors, not %s", datum_string(b->arena, outputs.items[k]));
        rows[k] = of_tensor(b, without_batch_level(b, outputs.items[k].tensor, vmap, 0));
    }
    call->decomposer->transform = vmap->outer;
    return of_list(b, rows, outputs.count);
}

/* Hillis and Steele's scan: trip k combines each row with the one 2^k before it. */
static Datum scan_step(const Loop *loop, Sym counter, const Datum *carried)
{
    const Call *call = loop->context;
    Builder *b = call->b;
    Datum extra = arg(call, "extra");
    int count = loop->carried_count;
    Sym reach = sym_power(ir_size(b, 2), counter), length = carried[0].tensor->shape.sizes[0];
    Sym earlier = sym_subtract(sym_index(0, length), reach), at[MAXIMUM_RANK];
    Datum *inputs = NEW_ARRAY(b->arena, Datum, 2 * count + extra.count), *next = NEW_ARRAY(b->arena, Datum, count);
    for (int k = 0; k < count; k++) {
        Value x = datum_value(b, carried[k]);
        shape_indices(x->shape, at);
        at[0] = sym_maximum(sym_subtract(at[0], reach), ir_size(b, 0));
        inputs[k] = fresh_as(b, ir_view(b, x, x->shape, at), carried[k].tensor->dtype);
        inputs[count + k] = fresh_as(b, x, carried[k].tensor->dtype);
    }
    for (int k = 0; k < extra.count; k++)
        inputs[2 * count + k] = extra.items[k];
    Datum combined = run_on_rows(call, inputs, 2 * count + extra.count, 2 * count);
    if (combined.count != count)
        fail(b, "scans %d tensors, but its graph gives %d", count, combined.count);
    Value has_earlier = ir_index(b, DTYPE_BOOL, ir_shape(b, &length, 1), sym_less_equal(ir_size(b, 0), earlier));
    for (int k = 0; k < count; k++) {
        require_same_kind(b, carried[k], combined.items[k], k, "the scanned tensors and the results of the graph");
        Value x = datum_value(b, carried[k]), y = ir_broadcast(b, datum_value(b, combined.items[k]), x->shape);
        Value changes = ir_broadcast(b, with_trailing(b, has_earlier, x->shape.rank - 1), x->shape);
        next[k] = fresh_as(b, ir_select(b, changes, y, x), carried[k].tensor->dtype);
    }
    return of_list(b, next, count);
}

static Datum associative_scan(Builder *b, const Call *call)
{
    Datum xs = arg(call, "xs");
    if (!xs.count)
        fail(b, "needs at least one tensor to run along");
    for (int k = 0; k < xs.count; k++)
        require_rank(b, datum_value(b, xs.items[k]), "xs", 1, MAXIMUM_RANK);
    Sym length = sym_maximum(xs.items[0].tensor->shape.sizes[0], ir_size(b, 1));
    Sym bits = sym_function(FUNCTION_LOG2, sym_function(FUNCTION_TO_REAL, length, NULL), NULL);
    Sym trips = sym_minimum(sym_function(FUNCTION_CEILING, bits, NULL), ir_size(b, 62));
    Loop loop = {trips, .initial = xs.items, .carried_count = xs.count, .body = scan_step, .context = call};
    loop.nodes = source_node_count(call_region(call, "body")) + 1;
    return as_node_result(b, run_loop(b, &loop));
}

const AtenRow functorch_rows[] = {
    {"functorch::lazy_load_decompositions()", nothing},
    {"functorch::_vmap_increment_nesting(SymInt batch_size, str randomness='error')", open_level, VMAP},
    {"functorch::_vmap_decrement_nesting()", close_level, VMAP},
    {"functorch::_add_batch_dim(Tensor self, int batch_dim, int level)", add_batch},
    {"functorch::_remove_batch_dim(Tensor self, int level, SymInt batch_size, int out_dim)", remove_batch},
    {"functorch::_jvp_increment_nesting()", open_level, JVP},
    {"functorch::_jvp_decrement_nesting()", close_level, JVP},
    {"functorch::_enter_dual_level()", open_level, DUAL_LEVEL},
    {"functorch::_exit_dual_level(int? level=None)", close_level, DUAL_LEVEL},
    {"functorch::_make_dual _make_dual(Tensor primal, Tensor tangent, int level=0)", make_dual},
    {"functorch::_unpack_dual _unpack_dual(Tensor dual, int level=0)", unpack_dual},
    {"functorch::_unwrap_for_grad(Tensor self, int level)", alias},
    {"detach(Tensor self)", detach, AS_ALIAS},
    {"detach_(Tensor self)", detach, IN_PLACE},
    {"::associative_scan(Tensor[] xs, Operand[] extra=[])", associative_scan},
    {0},
};
