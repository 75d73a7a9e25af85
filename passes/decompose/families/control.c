/* Higher-order ops: branches, loops, and wrappers whose graph is simply inlined. */
#include "passes/decompose/control/region.h"

static Datum inline_body(Builder *b, const Call *call)
{
    Datum operands = arg(call, "operands");
    return as_node_result(b, run_region(call, call_region(call, "body"), operands.items, operands.count));
}

/* The hints are for a back end of PyTorch's. */
static Datum inline_hinted(Builder *b, const Call *call)
{
    if (arg(call, "keywords").count)
        fail(b, "passes values to its graph by keyword, which is not supported");
    return inline_body(b, call);
}

static Datum cond(Builder *b, const Call *call)
{
    Datum operands = arg(call, "operands");
    const SourceGraph *when_true = call_region(call, "then"), *when_false = call_region(call, "else");
    Sym condition = truth_of(b, arg(call, "predicate"));
    return as_node_result(b, run_branch(call, condition, when_true, when_false, operands.items, operands.count));
}

/* Runs a nested graph on the carried values, then the trip's row of each of `xs`, then `extra`. */
static Datum run_with_rows(const Loop *loop, const char *role, Sym counter, const Datum *carried)
{
    const Call *call = loop->context;
    Builder *b = call->b;
    LIST(Datum) inputs = {0};
    for (int k = 0; k < loop->carried_count; k++)
        PUSH(b->arena, inputs, carried[k]);
    Datum xs = has_arg(call, "xs") ? arg(call, "xs") : of_list(b, NULL, 0), extra = arg(call, "extra");
    for (int k = 0; k < xs.count; k++)
        PUSH(b->arena, inputs, of_tensor(b, tensor_select(b, xs.items[k].tensor, 0, counter)));
    for (int k = 0; k < extra.count; k++)
        PUSH(b->arena, inputs, extra.items[k]);
    return run_region(call, call_region(call, role), inputs.items, inputs.count);
}

static Datum scan_body(const Loop *loop, Sym counter, const Datum *carried)
{
    return run_with_rows(loop, "body", counter, carried);
}

static Datum carrying_only(const Loop *loop, Datum outputs)
{
    if (outputs.count != loop->carried_count)
        fail(((const Call *)loop->context)->b, "the loop carries %d values, but its body gives %d", loop->carried_count,
             outputs.count);
    return outputs;
}

static Datum while_body(const Loop *loop, Sym counter, const Datum *carried)
{
    return carrying_only(loop, scan_body(loop, counter, carried));
}

static Datum while_test(const Loop *loop, const Datum *carried)
{
    Datum outputs = run_with_rows(loop, "test", NULL, carried);
    if (outputs.count != 1)
        fail(((const Call *)loop->context)->b, "a loop's test must give one value, not %d", outputs.count);
    return outputs.items[0];
}

static Datum while_loop(Builder *b, const Call *call)
{
    Datum initial = arg(call, "carried");
    Loop loop = {.initial = initial.items,
                 .carried_count = initial.count,
                 .body = while_body,
                 .test = while_test,
                 .context = call};
    return as_node_result(b, run_loop(b, &loop));
}

static Datum run_counted(Builder *b, const Call *call, Loop loop)
{
    loop.context = call;
    loop.nodes = source_node_count(call_region(call, "body"));
    loop.nodes += !loop.nodes;
    return as_node_result(b, run_loop(b, &loop));
}

static Datum scan(Builder *b, const Call *call)
{
    Datum xs = arg(call, "xs"), initial = has_arg(call, "carried") ? arg(call, "carried") : of_list(b, NULL, 0);
    if (!xs.count)
        fail(b, "needs at least one tensor to run along");
    Sym trips = NULL;
    for (int k = 0; k < xs.count; k++) {
        Value x = datum_value(b, xs.items[k]);
        require_rank(b, x, "xs", 1, MAXIMUM_RANK);
        trips = trips ? trips : x->shape.sizes[0];
        require_equal(b, trips, x->shape.sizes[0], "the lengths of the tensors to run along");
    }
    return run_counted(b, call,
                       (Loop){trips, .initial = initial.items, .carried_count = initial.count, .body = scan_body});
}

static Datum repeat_body(const Loop *loop, Sym counter, const Datum *carried)
{
    const Call *call = loop->context;
    Datum *inputs = NEW_ARRAY(call->b->arena, Datum, loop->carried_count + 1);
    for (int k = 0; k <= loop->carried_count; k++)
        inputs[k] = k ? carried[k - 1] : of_sym(call->b, counter);
    return run_region(call, call_region(call, "body"), inputs, loop->carried_count + 1);
}

static Datum repeat(Builder *b, const Call *call)
{
    Datum initial = arg(call, "carried");
    Sym trips = sym_maximum(arg_sym(call, "count"), ir_size(b, 0));
    return run_counted(b, call,
                       (Loop){trips, .initial = initial.items, .carried_count = initial.count, .body = repeat_body});
}

const AtenRow control_rows[] = {
    {"::wrap_with_set_grad_enabled(bool enabled, Any... operands)", inline_body},
    {"::invoke_subgraph(str? identifier, Any... operands)", inline_body},
    {"::hints_wrapper(Any[] operands, Any[] keywords=[], Any? hints=None)", inline_hinted},
    {"::cond(Operand predicate, Any... operands)", cond},
    {"::while_loop(Operand[] carried, Operand[] extra=[])", while_loop},
    {"::scan(Operand[] carried, Tensor[] xs, Operand[] extra=[])", scan},
    {"::map(Tensor[] xs, Operand[] extra=[])", scan},
    {"::repeat(SymInt count, Any... carried)", repeat},
    {0},
};
