/* Guard text. Each line is one guard of a program with nested arguments, or, after a '#', the key of a range. */
#include "lib/codecs/tree.h"
#include "test/fuzz/pt2_checks.h"

#define JSON(...) #__VA_ARGS__

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* clang-format off */
/* forward(named: {"a b": Tensor, 3: Tensor}, scale = 3, *rest: [int], mask: Tensor) */
static const char arguments[] = JSON(
    [1, {"type": "tuple", "children_spec": [
        {"type": "tuple", "children_spec": [
            {"type": "dict", "context": "[\"a b\", 3]", "children_spec": [{"children_spec": []}, {"children_spec": []}]},
            {"children_spec": []},
            {"children_spec": []}]},
        {"type": "dict", "context": "[\"mask\"]", "children_spec": [{"children_spec": []}]}]}]);

/* Takes the arguments, the ranges and the guards. */
static const char program[] = JSON(
    {"schema_version": {"major": 8},
     "graph_module": {
        "graph": {
            "nodes": [], "outputs": [],
            "tensor_values": {
                "a": {"dtype": 7, "layout": 7, "sizes": [{"as_expr": {"expr_str": "s0"}}, {"as_expr": {"expr_str": "2*s1"}}]},
                "b": {"dtype": 7, "layout": 7, "sizes": [{"as_int": 4}]},
                "mask": {"dtype": 12, "layout": 7, "sizes": [{"as_expr": {"expr_str": "s2"}}]}},
            "sym_int_values": {"rest_0": {"as_expr": {"expr_str": "s3"}}}},
        "signature": {
            "output_specs": [],
            "input_specs": [
                {"user_input": {"arg": {"as_tensor": {"name": "a"}}}},
                {"user_input": {"arg": {"as_tensor": {"name": "b"}}}},
                {"constant_input": {"name": "scale", "value": {"as_int": 3}}},
                {"user_input": {"arg": {"as_sym_int": {"as_name": "rest_0"}}}},
                {"user_input": {"arg": {"as_tensor": {"name": "mask"}}}}]},
        "module_call_graph": [{"signature": {"in_spec": %s, "forward_arg_names": ["named", "scale", "rest_0"]}}]},
     "range_constraints": {%s "s1": {"min_val": 2, "max_val": 100}},
     "guards_code": [%s "True"]});
/* clang-format on */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Arena *arena = arena_create();
    Text quoted_arguments = {arena}, ranges = {arena}, guards = {arena};
    text_append_quoted(&quoted_arguments, arguments);
    char *rest = arena_substring(arena, (const char *)data, size);
    for (const char *line; (line = strtok_r(rest, "\n", &rest));) {
        bool is_range = *line == '#';
        text_append_quoted(is_range ? &ranges : &guards, line + is_range);
        text_append(is_range ? &ranges : &guards, is_range ? ": {\"min_val\": 4, \"max_val\": 20}," : ",");
    }
    const char *json =
        arena_format(arena, program, text_string(&quoted_arguments), text_string(&ranges), text_string(&guards));
    ZipBuilder builder = {{arena}, {arena}};
    zip_builder_add(&builder, "archive_format", "pt2", 3);
    zip_builder_add(&builder, "models/model.json", json, strlen(json));
    check_archive(arena, zip_builder_finish(&builder), NULL);
    arena_destroy(arena);
    return 0;
}
