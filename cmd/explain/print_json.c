/* docs/reference/explain.md gives the form. */
#include "cmd/explain/explanation.h"
#include "lib/codecs/json_writer.h"

static void put_optional(yajl_gen json, const char *key, const char *text)
{
    json_put_string(json, key, text && *text ? text : NULL);
}

static void put_count(yajl_gen json, const char *key, double count)
{
    json_put_integer(json, key, count < 0x1p63 ? (long long)count : INT64_MAX);
}

static void put_strings(yajl_gen json, const char *key, StringList strings)
{
    json_open_array(json, key);
    FOR_EACH (string, strings)
        json_put(json, *string);
    yajl_gen_array_close(json);
}

static void open_node(yajl_gen json, const NodeRow *node)
{
    yajl_gen_map_open(json);
    json_put_string(json, "name", node->name);
    json_put_string(json, "target", node->target);
    put_optional(json, "source", node->source);
}

static void put_kernel(yajl_gen json, const KernelRow *kernel)
{
    yajl_gen_map_open(json);
    json_put_string(json, "name", kernel->report.name);
    json_put_string(json, "form", kernel->report.form);
    json_put_string(json, "phase", kernel->report.at_load ? "prepare" : "run");
    json_put_integer(json, "depth", kernel->depth);
    put_count(json, "bytes_read", kernel->cost.bytes_read);
    put_count(json, "bytes_written", kernel->cost.bytes_written);
    put_count(json, "flops", kernel->cost.flops);
    put_count(json, "integer_operations", kernel->cost.integer_operations);
    json_put_string(json, "product_type", kernel->report.product_type);
    json_put_string(json, "boundary", kernel->report.boundary);
    json_open_array(json, "producers");
    FOR_EACH (producer, kernel->producers)
        yajl_gen_integer(json, *producer);
    yajl_gen_array_close(json);
    json_open_array(json, "nodes");
    FOR_EACH (node, kernel->nodes) {
        open_node(json, node);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

static void put_variant(yajl_gen json, const VariantRows *variant)
{
    yajl_gen_map_open(json);
    json_put_string(json, "name", variant->target->name);
    json_put_string(json, "device", variant->target->backend->name);
    json_open_array(json, "kernels");
    FOR_EACH (kernel, variant->kernels)
        put_kernel(json, kernel);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

void explanation_print_json(Text *text, const Explanation *explanation)
{
    yajl_gen json = json_write_to(text);
    yajl_gen_config(json, yajl_gen_beautify, 1);
    yajl_gen_map_open(json);
    json_put_integer(json, "fxc_explanation", 1);
    json_put_string(json, "model", explanation->model);
    json_open_array(json, "nodes");
    FOR_EACH (node, explanation->nodes) {
        open_node(json, node);
        json_put_string(json, "opcode", node->opcode);
        json_put_string(json, "args", node->arguments);
        json_put_string(json, "kwargs", node->keywords);
        put_optional(json, "type", node->type);
        put_optional(json, "within", node->within);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    put_strings(json, "guards", explanation->guards);
    json_open_array(json, "loops");
    FOR_EACH (loop, explanation->loops) {
        open_node(json, &loop->node);
        json_put_string(json, "trips", loop->trips);
        json_put_string(json, "reason", loop->reason);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    json_open_array(json, "variants");
    FOR_EACH (variant, explanation->variants)
        put_variant(json, variant);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
}
