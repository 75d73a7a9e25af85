#include "test/unit/formats_fixture.h"

#define FIXTURES "test/fixtures/pt2/"

/* A stored archive without checksums, so that edits reach the parsers behind them. */
static Bytes unchecked(const char *path)
{
    Bytes file = contents_of(path);
    for (size_t k = 0; k + 20 < file.length; k++) {
        bool local = !memcmp(file.bytes + k, "PK\3\4", 4), central = !memcmp(file.bytes + k, "PK\1\2", 4);
        if (local || central)
            memset((unsigned char *)file.bytes + k + (local ? 14 : 16), 0, 4);
    }
    return file;
}

/* Replaces every `old` by a text of the same length. */
static const char *edited(Bytes file, const char *old, const char *replacement)
{
    assert_int_equal(strlen(old), strlen(replacement));
    for (void *place; (place = memmem(file.bytes, file.length, old, strlen(old)));)
        memcpy(place, replacement, strlen(old));
    return scratch_file("edited.pt2", file.bytes, file.length);
}

static void assert_weights(const char *path)
{
    const SourceModel *model = try_read(path, NULL);
    assert_non_null(model);
    assert_in_range(model->weights.count, 3, 4); /* before PyTorch 2.8, tied weights are one input */
    const SourceWeight *total = &LAST(model->weights), *turned = total - 1, *tied = total - 2;
    assert_ptr_equal(model->weights.items[0].data, tied->data);
    assert_string_equal(turned->key, "turned");
    float values[6];
    memcpy(values, turned->data, sizeof values);
    assert_true(values[0] == 12 && values[turned->strides[0]] == 13 && values[2 * turned->strides[1]] == 16);
    assert_int_equal(total->dtype, DTYPE_F16);
}

DEFINE_TEST(weights_keep_their_ties_and_strides)
{
    const char *const paths[] = {FIXTURES "in_place.pt2", FIXTURES "functional.pt2", FIXTURES "release_2_6.pt2",
                                 FIXTURES "release_2_7.pt2", FIXTURES "release_2_8.pt2"};
    for (int k = 0; k < COUNT_OF(paths); k++) {
        assert_weights(paths[k]);
        assert_holds(converted(paths[k], NULL), ".inf");
        assert_weights(scratch_path("out.graph"));
    }
}

DEFINE_TEST(both_forms_of_mutation_are_read)
{
    const char *text = converted(FIXTURES "in_place.pt2", NULL);
    assert_holds(text, "x_0: {min: 3, max: 64, typical: 5}");
    assert_holds(
        text, "target: aten.add_.Tensor, args: [b_total, 1], type: \"f16[3] contiguous\", origin: \"make_fixtures.py:");
    assert_holds(text, "9223372036854775807");
    text = converted(FIXTURES "functional.pt2", NULL);
    assert_holds(text, "updates:\n  b_total: add");
    assert_holds(text, "- {target: aten._print.default, args: [{string: \"x\"}]");
    assert_null(strstr(text, "token"));
}

DEFINE_TEST(guards_follow_their_paths_to_the_inputs)
{
    const char *path = FIXTURES "guarded.pt2", *text = converted(path, NULL);
    assert_holds(text, "(named_a_b.size(0) % 4) == 0");
    assert_holds(text, "rest_0.size(0) > steps");
    assert_holds(text, "  steps: int\n");
    assert_holds(text, "rest_0_0: {min: 1, typical: 7}");
    assert_holds(text, "    then:\n      inputs: [");
    assert_holds(text, "  scale: {constant: 3}\n");
    assert_holds(converted(path, "named_a_b.1=8"), "f32[named_a_b_0, 8]");
    assert_refused(path, "named_a_b.1=7", "is never 7");
    assert_refused(path, "named_a_b.0=6", "break the model's guard");
    assert_refused(edited(unchecked(path), ".size()[0] % 4", ".sise()[0] % 4"), NULL, "cannot understand the guard");
}

DEFINE_TEST(one_of_several_models_is_picked_by_name)
{
    assert_refused(FIXTURES "several.pt2", NULL, "pick one with --model");
    const SourceModel *model =
        model_read(arena, FIXTURES "several.pt2", &(ReadOptions){.model_name = "guarded"}, &diagnostics);
    assert_int_equal(model->inputs.count, 3);
}

DEFINE_TEST(what_is_unsupported_is_named)
{
    static const char *const cases[][3] = {
        {"\"dtype\": 6", "\"dtype\": 9", "weight 'total': the element type complex32"},
        {"\"layout\": 7", "\"layout\": 1", "input 'x': the sparse_coo layout"},
        {"\"use_pickle\": false", "\"use_pickle\": true ", "pickled tensor subclass"},
        {"\"major\": 8", "\"major\": 9", "schema 9"},
        {"/models/", "/madels/", "holds no model"},
        {"\"storage_offset\": {\"as_int\": 2}", "\"storage_offset\": {\"as_int\": 9}", "needs 60 bytes"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_refused(edited(unchecked(FIXTURES "in_place.pt2"), cases[k][0], cases[k][1]), NULL, cases[k][2]);
    assert_refused(edited(contents_of(FIXTURES "in_place.pt2"), "aten.mul", "aten.div"), NULL, "checksum");
}

DEFINE_TEST(damage_never_crashes)
{
    const char *path = scratch_path("damaged.pt2");
    damage(path, path, unchecked(FIXTURES "in_place.pt2"), 600);
    damage(path, path, unchecked(FIXTURES "guarded.pt2"), 600);
    damage(path, path, unchecked(FIXTURES "release_2_6.pt2"), 600);
    damage(path, path, contents_of(FIXTURES "functional.pt2"), 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(weights_keep_their_ties_and_strides),
        TEST(both_forms_of_mutation_are_read),
        TEST(guards_follow_their_paths_to_the_inputs),
        TEST(one_of_several_models_is_picked_by_name),
        TEST(what_is_unsupported_is_named),
        TEST(damage_never_crashes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
