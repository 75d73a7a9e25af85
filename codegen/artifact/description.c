/* What a library says of itself to tools; runtime/include/fxc.h gives the form. */
#include "codegen/artifact/artifact.h"
#include "codegen/report/kernel_report.h"

typedef struct {
    Arena *arena;
    yajl_gen json;
    bool at_load;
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
            KernelReport report = kernel_report(walk->arena, step, walk->at_load);
            report.launches = times(repeats, report.launches);
            kernel_report_write(walk->json, &report);
            total = plus(total, report.launches);
        }
        int64_t trips = step->kind == STEP_LOOP && step->trips ? sym_typical(step->trips) : 1;
        int64_t inner = times(repeats, trips > 0 ? trips : 0);
        total = plus(total, put_kernels(walk, step->test, inner));
        int64_t body = put_kernels(walk, step->body, inner), alternative = put_kernels(walk, step->alternative, inner);
        total = plus(total, body > alternative ? body : alternative);
    }
    return total;
}

Bytes variant_description(Arena *arena, const Program *program, ArenaSizes arenas)
{
    Text text = {arena};
    yajl_gen json = json_write_to(&text);
    yajl_gen_map_open(json);
    json_put_string(json, "name", program->target->name);
    json_put_string(json, "device", program->target->backend->name);
    json_put_integer(json, "prepared_bytes", arenas.prepared);
    json_put_integer(json, "shared_bytes", arenas.shared);
    json_put_integer(json, "arena_bytes", arenas.temporary);
    json_put_integer(json, "distinct_kernels", program->codes.count);
    json_open_array(json, "kernels");
    Walk prepare = {arena, json, true}, run = {arena, json, false};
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
    yajl_gen_free(json);
    return text_bytes(&text);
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

static int64_t state_bytes(const Package *package, const Entry *entry)
{
    uint64_t bytes = 0;
    for (int k = 0; k < entry->graph->weights.count; k++)
        if (entry->graph->weights.items[k].update)
            bytes += entry_weight(package, entry, k)->bytes;
    return (int64_t)bytes;
}

static void put_quantization(Arena *arena, yajl_gen json, const Quantization *quantization)
{
    const SourceWeight *weight = quantization->original;
    const char *error = arena_format(arena, "%.3e", quantization->error);
    yajl_gen_map_open(json);
    json_put_string(json, "name", weight->key);
    json_put_string(json, "type", type_string(arena, weight->dtype, weight->shape));
    json_put_integer(json, "bits", quantization->bits);
    json_put_integer(json, "block", quantization->block);
    json_put_string(json, "scales", dtype_name(quantization->scale_type));
    json_put(json, "error");
    yajl_gen_number(json, error, strlen(error));
    yajl_gen_map_close(json);
}

Bytes description_json(Arena *arena, const Package *package, const Entry *entry, const Bytes *variants)
{
    const Artifact *artifact = package->artifact;
    size_t capacity = 1 << 16; /* so that growing does not copy the variants again */
    for (int i = 0; i < artifact->variant_count; i++)
        capacity += variants[i].length;
    Text text = {arena, NEW_ARRAY(arena, char, capacity), 0, capacity};
    yajl_gen json = json_write_to(&text);
    yajl_gen_map_open(json);
    json_put_integer(json, "fxc_description", 1);
    json_put_string(json, "name", package->identifier);
    json_put_string(json, "entry", entry->given->name);
    json_put_string(json, "weights", artifact->external_weights ? "external" : "embedded");
    json_put_integer(json, "weight_bytes", (int64_t)package->weights.payload_bytes);
    json_put_integer(json, "state_bytes", state_bytes(package, entry));
    json_open_array(json, "outputs");
    FOR_EACH (output, entry->graph->outputs) {
        yajl_gen_map_open(json);
        json_put_string(json, "name", output->name);
        json_put_string(json, "label", output->label);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    if (entry->given->python_call)
        json_put_string(json, "python_call", entry->given->python_call);
    if (package->weights.is_quantized) {
        json_open_array(json, "quantized");
        FOR_EACH (weight, entry->graph->weights)
            if (weight->source->quantization)
                put_quantization(arena, json, weight->source->quantization);
        yajl_gen_array_close(json);
    }
    json_open_array(json, "symbols");
    Map named = {0}; /* a size that a guard keeps from 0 has a second symbol, which is the compiler's own */
    FOR_EACH (symbol, entry->graph->symbols) {
        void **slot = map_slot_string(arena, &named, (*symbol)->symbol->name);
        if (!*slot)
            put_symbol(json, *symbol);
        *slot = (void *)*symbol;
    }
    yajl_gen_array_close(json);
    json_open_array(json, "guards");
    StringList guards = graph_guard_texts(arena, entry->graph);
    FOR_EACH (guard, guards)
        json_put(json, *guard);
    yajl_gen_array_close(json);
    json_open_array(json, "variants");
    for (int i = 0; i < artifact->variant_count; i++)
        json_put_verbatim(json, variants[i]);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
    return text_bytes(&text);
}
