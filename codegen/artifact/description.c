/* What a library says of itself to tools; runtime/include/fxc.h gives the form. */
#include "codegen/artifact/artifact.h"
#include "lib/codecs/json_writer.h"

typedef struct {
    yajl_gen json;
    const char *phase;
    bool waits, has_checks;
} Walk;

static int64_t times(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static int64_t plus(int64_t a, int64_t b)
{
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

static int typical_launches(const Step *step)
{
    int count = 0;
    FOR_EACH (launch, step->launches) {
        bool runs = !launch->condition || sym_typical(launch->condition);
        for (int axis = 0; axis < 3; axis++)
            runs &= !launch->grid[axis] || sym_typical(launch->grid[axis]) > 0;
        count += runs;
    }
    return count;
}

static void put_node(yajl_gen json, const SourceNode *node)
{
    const char *name = "";
    FOR_EACH (candidate, node->names)
        if (*candidate && !*name)
            name = *candidate;
    yajl_gen_map_open(json);
    json_put_string(json, "name", name);
    json_put_string(json, "target", node->target);
    if (node->origin)
        json_put_string(json, "origin", node->origin);
    yajl_gen_map_close(json);
}

static void put_kernel(const Walk *walk, const Step *step, int64_t launches)
{
    const Kernel *kernel = step->kernel;
    const Launch *typical = step->launches.items;
    while (typical < &LAST(step->launches) && typical->condition && !sym_typical(typical->condition))
        typical++;
    yajl_gen json = walk->json;
    yajl_gen_map_open(json);
    json_put_string(json, "name", typical->code->name);
    json_put_string(json, "form", kernel_form_name(kernel->form));
    json_put_string(json, "phase", walk->phase);
    json_put_integer(json, "launches", launches);
    json_put_string(json, "boundary", kernel->boundary);
    json_open_array(json, "nodes");
    FOR_EACH (origin, kernel->origins)
        if (*origin)
            put_node(json, *origin);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

/* Returns the launches of a run: a branch counts as its longer side, and a loop with no limit as one trip. */
static int64_t put_kernels(Walk *walk, StepList steps, int64_t repeats)
{
    int64_t total = 0;
    FOR_EACH (item, steps) {
        const Step *step = *item;
        walk->waits |= step->kind == STEP_READ;
        FOR_EACH (value, step->values)
            walk->waits |= value->buffer != NULL;
        FOR_EACH (launch, step->launches)
            FOR_EACH (pointer, launch->pointers)
                walk->has_checks |= !pointer->buffer; /* the error word */
        if (step->launches.count) {
            int64_t launches = times(repeats, typical_launches(step));
            put_kernel(walk, step, launches);
            total = plus(total, launches);
        }
        int64_t trips = step->kind == STEP_LOOP && step->trips ? sym_typical(step->trips) : 1;
        int64_t inner = times(repeats, trips > 0 ? trips : 0);
        total = plus(total, put_kernels(walk, step->test, inner));
        int64_t body = put_kernels(walk, step->body, inner), alternative = put_kernels(walk, step->alternative, inner);
        total = plus(total, body > alternative ? body : alternative);
    }
    return total;
}

static void put_variant(yajl_gen json, const Program *program, ArenaSizes arenas)
{
    yajl_gen_map_open(json);
    json_put_string(json, "name", program->target->name);
    json_put_string(json, "device", program->target->device == DEVICE_CUDA ? "cuda" : "cpu");
    json_put_integer(json, "prepared_bytes", arenas.prepared);
    json_put_integer(json, "arena_bytes", arenas.temporary);
    json_put_integer(json, "distinct_kernels", program->codes.count);
    json_open_array(json, "kernels");
    Walk prepare = {json, "prepare", false}, run = {json, "run", false};
    int64_t prepare_launches = put_kernels(&prepare, program->prepare, 1);
    int64_t launches = put_kernels(&run, program->run, 1);
    yajl_gen_array_close(json);
    json_put_integer(json, "prepare_launches", prepare_launches);
    json_put_integer(json, "launches", launches);
    json_put(json, "waits");
    yajl_gen_bool(json, run.waits);
    json_put(json, "has_checks");
    yajl_gen_bool(json, run.has_checks);
    yajl_gen_map_close(json);
}

static void put_bound(yajl_gen json, const char *key, int64_t bound)
{
    if (bound == INT64_MIN || bound == INT64_MAX)
        json_put_string(json, key, NULL);
    else
        json_put_integer(json, key, bound);
}

static void put_symbol(yajl_gen json, Sym sym)
{
    const Symbol *symbol = sym->symbol;
    yajl_gen_map_open(json);
    json_put_string(json, "name", symbol->name);
    put_bound(json, "minimum", symbol->range.minimum);
    put_bound(json, "maximum", symbol->range.maximum);
    json_put_integer(json, "typical", sym_typical(sym));
    json_put_string(json, "definition", symbol->definition ? sym_string(symbol->definition) : NULL);
    yajl_gen_map_close(json);
}

static int64_t state_bytes(const Package *package)
{
    uint64_t bytes = 0;
    FOR_EACH (weight, package->weights.sorted)
        if (package->graph->weights.items[weight->position].update)
            bytes += weight->bytes;
    return (int64_t)bytes;
}

Text description_json(const Package *package, const ArenaSizes *arenas_by_variant)
{
    const Artifact *artifact = package->artifact;
    Text text = {package->arena};
    yajl_gen json = json_write_to(&text);
    yajl_gen_map_open(json);
    json_put_integer(json, "fxc_description", 1);
    json_put_string(json, "name", package->identifier);
    json_put_string(json, "weights", artifact->external_weights ? "external" : "embedded");
    json_put_integer(json, "weight_bytes", (int64_t)package->weights.payload_bytes);
    json_put_integer(json, "state_bytes", state_bytes(package));
    if (artifact->python_call)
        json_put_string(json, "python_call", artifact->python_call);
    json_open_array(json, "symbols");
    FOR_EACH (symbol, package->graph->symbols)
        put_symbol(json, *symbol);
    yajl_gen_array_close(json);
    json_open_array(json, "guards");
    FOR_EACH (guard, package->graph->guards)
        json_put(json, guard->text ? guard->text : sym_string(guard->condition));
    yajl_gen_array_close(json);
    json_open_array(json, "variants");
    for (int i = 0; i < artifact->variant_count; i++)
        put_variant(json, artifact->variants[i].program, arenas_by_variant[i]);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
    return text;
}
