#include <math.h>

#include "ir/formats/weights/safetensors.h"
#include "test/unit/formats_fixture.h"

#define HEAD "fxc_graph: 1\ninputs:\n  x: f32[n, 4]\n"
#define WEIGHTS HEAD "weights_file: w.safetensors\nweights:\n"
#define END "\noutputs: []\n"

static const char *graph(const char *text)
{
    static const float values[] = {0, 1, 2, 3, 4, 5};
    static const int64_t sizes[] = {2, 3};
    StoredTensorList tensors = {0};
    PUSH(arena, tensors, (StoredTensor){"odd \"\n", DTYPE_U8, 1, sizes + 1, "abc", 3});
    PUSH(arena, tensors, (StoredTensor){"w", DTYPE_F32, 2, sizes, values, sizeof values});
    assert_true(safetensors_write(arena, scratch_path("w.safetensors"), &tensors, &diagnostics));
    return scratch_file("in.graph", text, strlen(text));
}

static const char everything[] =
    "fxc_graph: 1\nsymbols:\n  n: {min: 0, max: 9, typical: 4}\n  k: {min: 1, typical: 64}\n"
    "inputs:\n  \"a b\": f32[n, 2*n + 1]\n  k: int\nguards:\n  - n % 2 == 0\n"
    "weights_file: out.graph.safetensors\nweights:\n  w: f32[2, 3]\n"
    "  f32: {type: \"f32[2, 2]\", key: t.0, data: w, strides: [1, 3], offset: 1}\nnodes:\n"
    "  - {name: [\"None\", null], target: a.b, args: [{string: \"w\"}, \"\\u2028\\n\", {dtype: \"f32\"}, i64], "
    "kwargs: {on: -0.0}, origin: \"m.py:4, in f\"}\n"
    "  - name: y\n    target: repeat\n    args: [3, w]\n    body:\n      inputs: [i, w]\n      outputs: [w]\n"
    "updates:\n  w: y\noutputs: [\"None\", null, -9223372036854775808, 0.30000000000000004, 1.0e-05, -.inf]\n";

static const char *everything_file(void)
{
    converted(graph(WEIGHTS "  w: f32[2, 3]" END), NULL);
    return graph(everything);
}

DEFINE_TEST(converting_loses_nothing)
{
    assert_string_equal(converted(everything_file(), NULL), everything);
    const SourceWeight *weights = try_read(scratch_path("out.graph"), NULL)->weights.items;
    assert_ptr_equal(weights[1].data, (const float *)weights[0].data + 1);
    assert_true(((const float *)weights[1].data)[weights[1].strides[1]] == 4);
}

DEFINE_TEST(scalars_are_typed_by_their_look)
{
    const SourceModel *model = try_read(
        graph(HEAD "outputs: [None, True, 7, -inf, no, \"7\", \"x\", n * 2, torch.half, \"a b\", x.size(1)]"), NULL);
    const ArgumentKind kinds[] = {ARGUMENT_NONE,  ARGUMENT_BOOL,   ARGUMENT_INTEGER, ARGUMENT_REAL,
                                  ARGUMENT_WORD,  ARGUMENT_STRING, ARGUMENT_WORD,    ARGUMENT_SIZE,
                                  ARGUMENT_DTYPE, ARGUMENT_STRING, ARGUMENT_INTEGER};
    for (int k = 0; k < COUNT_OF(kinds); k++)
        assert_int_equal(model->graph.outputs.items[k].kind, kinds[k]);
    assert_true(model->graph.outputs.items[3].real == -INFINITY);
}

DEFINE_TEST(spellings_give_the_same_model)
{
    const char *clean =
        converted(graph(HEAD "nodes:\n- {name: y, target: aten.add, args: [x, n + 1]}\noutputs: [y]"), NULL);
    const char *const others[] = {
        "{\"outputs\":[\"y\"],\n\t\"fxc_graph\":1,\"inputs\":{\"x\":\"F32[n,4]\"},"
        "\"nodes\":[{\"name\":\"y\",\"target\":\"torch.ops.aten.add\",\"args\":[\"x\",\"n + 1\"]}]}",
        "\xef\xbb\xbf# note\r\n---\r\nfxc_graph: 1\r\ninputs: {x: 'torch.float32[n, 4]'}\r\n\r\nnodes:\r\n"
        "- <<: {target: 'aten::add', name: z}\r\n  name: &result y\r\n  args:\r\n  - x\r\n  - 1+n\r\noutputs: "
        "[*result]\r\n",
    };
    for (int k = 0; k < COUNT_OF(others); k++)
        assert_string_equal(converted(graph(others[k]), NULL), clean);
    for (int big_endian = 0; big_endian < 2; big_endian++) {
        Text wide = {arena};
        text_append(&wide, big_endian ? "\xfe\xff" : "\xff\xfe");
        for (const char *next = clean; *next; next++)
            text_append_bytes(&wide, (char[]){0, *next, 0} + !big_endian, 2);
        assert_string_equal(converted(scratch_file("wide", wide.bytes, wide.length), NULL), clean);
    }
}

DEFINE_TEST(mistakes_name_their_line_and_cause)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {HEAD "  y: f32[4,\xc2\xa0n]" END, "no-break space"},
        {"```yaml\n" HEAD END "```", "Markdown"},
        {"// note\n{\"fxc_graph\": 1}", "a comment starts with '#'"},
        {"fxc_graph: 2" END, ":1: error: the file has format version 2"},
        {HEAD, "no 'outputs'"},
        {HEAD "  x: f32[1]" END, ":4: error: the key 'x' is repeated"},
        {HEAD "\ty: f32[1]" END, ":4: error: the line is indented with a tab"},
        {HEAD "  y: c32[1]" END, "'c32' is not a supported element type"},
        {HEAD "  y: f32[-1]" END, "a size is negative"},
        {HEAD "  y: f32[4294967296, 4294967296]" END, "64 bits"},
        {HEAD "node: []" END, ":4: error: unknown key 'node'"},
        {HEAD "nodes: [{name: x, target: f}]" END, "the name 'x' is repeated; it is also defined on line 3"},
        {HEAD "nodes: [{name: inf, target: f}]" END, "reads as a literal"},
        {HEAD "symbols: {m: {}}" END, "'m' is in no input"},
        {HEAD "guards: [m > 1]" END, "'m' is not a known size"},
        {HEAD "guards: [n < 1]" END, "no input can meet"},
        {HEAD "outputs: [x * 2]", "computes with the value 'x'"},
        {HEAD "outputs: [9223372036854775808]", "64 bits"},
        {HEAD END "---\na: 1", "second YAML document"},
        {WEIGHTS "  v: f32[2]" END, ":6: error: weight 'v'"},
        {WEIGHTS "  w: f32[3, 2]" END, "is f32[2, 3]"},
        {WEIGHTS "  w: {type: 'f32[6]', offset: 1}" END, "needs 28 bytes"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"\x08\x09\x12\x07pytorch", "ONNX"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_refused(graph(cases[k][0]), NULL, cases[k][1]);
    assert_refused(scratch_path("w.safetensors"), NULL, "holds no graph");
}

DEFINE_TEST(what_would_not_read_back_is_not_written)
{
    static const char *const cases[][2] = {
        {HEAD "  y: f32[m - m]" END, "the symbol 'm' cancels out"},
        {HEAD "nodes: [{target: 'a::b::c'}]" END, "names no op"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const SourceModel *model = try_read(graph(cases[k][0]), NULL);
        assert_non_null(model);
        assert_false(graph_file_write(arena, model, scratch_path("out.graph"), &diagnostics));
        assert_holds(text_string(&diagnostics.text), cases[k][1]);
    }
}

DEFINE_TEST(a_fixed_size_becomes_a_constant_unless_hidden)
{
    const char *path = graph(HEAD "nodes:\n- {target: f, args: [n, n + 1]}\n- {name: n, target: g}\noutputs: [n]");
    assert_holds(converted(path, "x.0=5"), "f32[5, 4]\nnodes:\n  - {target: f, args: [5, 6]}");
    assert_holds(converted(path, "n=5"), "outputs: [n]");
    assert_holds(converted(path, "n=2:3:8"), "n: {min: 2, max: 8, typical: 3}");
    assert_refused(path, "x.1=5", "allows only 4, not 5");
    assert_refused(path, "m=5", "no such symbol");
    assert_refused(path, "n=1:2", "NAME=MIN:TYPICAL:MAX");
}

DEFINE_TEST(printed_graphs_are_read_with_their_log_prefixes)
{
    const char *path =
        graph("V01 a.py:1] [__aot_graphs] class GraphModule(torch.nn.Module):\r\n"
              "V01 a.py:1] [__aot_graphs]     def forward(self, n: \"Sym(s0)\", x: f16[s0, 8][8, 1]cuda:0):\r\n"
              "V02 a.py:1] [__aot_graphs]         # File: m.py:3 in forward, code: y = f(x)\r\n"
              "V02 a.py:1] [__aot_graphs]         mul: \"Sym(2*s0)\" = n * 2\r\n"
              "V02 a.py:1] [__aot_graphs] \r\n"
              "V02 a.py:1] [__aot_graphs]         t = torch.ops.aten.f.g(x, [mul, -1], -inf, 1e-05, 'a#', dtype = "
              "torch.float32, "
              "device = device(type='cuda', index=0));  x = mul = None\r\n"
              "V03 a.py:1] [__aot_graphs]         y: f32[s0] = t[0]\r\n"
              "V03 a.py:1] [__aot_graphs]         return (y, None)\r\n");
    assert_holds(converted(path, NULL),
                 "  n: int = s0\n  x: f16[s0, 8]\nnodes:\n  - {name: mul, target: operator.mul, args: [n, 2]}\n"
                 "  - {name: t, target: aten.f.g, args: [x, [mul, -1], -.inf, 1.0e-05, \"a#\"], "
                 "kwargs: {dtype: f32, device: \"cuda\"}}\n"
                 "  - {name: y, target: operator.getitem, args: [t, 0], type: \"f32[s0]\"}\noutputs: [y, null]\n");
    damage(path, path, contents_of(path), 800);
    assert_holds(converted(graph("def forward(self, input: f32[2]):\n  input_1 = input\n  return input_1"), NULL),
                 "outputs: [input]");
}

DEFINE_TEST(damage_never_crashes)
{
    const char *path = everything_file(), *weights = scratch_path("out.graph.safetensors");
    damage(path, path, contents_of(path), 1500);
    damage(path, weights, contents_of(weights), 400);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(converting_loses_nothing),
        TEST(scalars_are_typed_by_their_look),
        TEST(spellings_give_the_same_model),
        TEST(mistakes_name_their_line_and_cause),
        TEST(what_would_not_read_back_is_not_written),
        TEST(a_fixed_size_becomes_a_constant_unless_hidden),
        TEST(damage_never_crashes),
        TEST(printed_graphs_are_read_with_their_log_prefixes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
