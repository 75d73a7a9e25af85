#include "ir/formats/common/size_parser.h"
#include "test/unit/formats_fixture.h"

static Sym resolve_n(SizeParser *parser, const SizePath *path)
{
    return strcmp(path->name, "n") ? NULL : parser->context;
}

static SizeParser parser_with_n(void)
{
    SymTable *table = sym_table_create(arena);
    return (SizeParser){table, resolve_n, (void *)sym_symbol(table, (Symbol){"n", {1, 1000}, 7})};
}

DEFINE_TEST(values_follow_python_and_survive_printing)
{
    static const struct {
        const char *text;
        int64_t at_seven;
    } cases[] = {
        {"-n // 2", -4},
        {"n % -2", -1},
        {"-n**2", -49},
        {"2**3**2 - n - 1", 504},
        {"n // 2 * 3", 9},
        {"9 > n > 5", 1},
        {"not n == 7 or n < 3 and n > 1", 0},
        {"n % 7 or n - 2 or 9", 5},
        {"n and n + 1 and n + 2", 9},
        {"(n > 9 and 4) + (n > 1 or 4)", 1},
        {"3 if n % 7 or n % 2 else 4", 3},
        {"1 << 2 + 1", 8},
        {"n & 3", 3},
        {"1 if n < 3 else n + 1", 8},
        {"math.trunc(1.5*n)", 10},
        {"ceil(n / 2)", 4},
        {"abs(3 - n)", 4},
        {"Add(Mul(Integer(2), Symbol('n', positive=True)), Integer(-1))", 13},
        {"LessThan(n, 7)", 1},
        {"TruncToInt(Mul(Float('0.5', precision=53), ToFloat(n)))", 3},
        {"Max(1, n, 5)", 7},
        {"n / 2 > 3.4", 1},
        {"(0.1 + torch.sym_float(n)) / 4.0 == 1.775", 1},
        {"math.trunc(float(n) ** 0.5) + int(math.sqrt(n + 2))", 5},
        {"CeilToInt(FloatTrueDiv(Float('0.999', precision=53), IntTrueDiv(Integer(1), n)))", 7},
        {"round(n * 0.5) + round(n / 2 - 1)", 6},
        {"math.floor(-0.3 * n) + math.ceil(n * 0.3)", 0},
        {"int(n // 0.1) + int(-n % 2.5 * 2)", 70},
        {"2 ** math.ceil(OpaqueUnaryFn_log2(ToFloat(n)))", 8},
        {"PowByNatural(2, n) + (3 << n) + (512 >> n)", 516},
        {"int(n ** -1 * 14.5)", 2},
        {"(n ^ 5) + (n | 8) + (n & 5)", 22},
        {"n - 1 <= 9223372036854775808 - n", 1},
        {"2**63 - n == 9223372036854775801", 1},
        {"n - 2**64 > -9223372036854775808", 0},
        {"min(n + 9223372036854775807, 2**63 + 2000) - 2**63", 6},
        {"(9223372036854775807 + n) // 2 - 2**62", 3},
    };
    SizeParser parser = parser_with_n();
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Sym size = size_parse(&parser, cases[k].text);
        if (!size || sym_typical(size) != cases[k].at_seven)
            fail_msg("%s: %s", cases[k].text, size ? sym_string(size) : parser.problem);
        assert_ptr_equal(size_parse(&parser, sym_string(size)), size);
    }
}

static uint64_t draw(uint64_t *state, uint64_t count)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 33) % count;
}

/* A positive float, as text and as its value at `n`. */
static const char *random_real(uint64_t *state, int depth, int64_t n, double *value)
{
    double x, y;
    if (!depth) {
        bool is_size = draw(state, 2);
        *value = is_size ? (double)n : (double)(draw(state, 40) + 1) / 10;
        return is_size ? "float(n)" : arena_format(arena, "%.1f", *value);
    }
    const char *a = random_real(state, depth - 1, n, &x), *b = random_real(state, (int)draw(state, depth), n, &y);
    switch (draw(state, 7)) {
    case 0: *value = x + y; return arena_format(arena, "(%s + %s)", a, b);
    case 1: *value = x * y; return arena_format(arena, "(%s * %s)", a, b);
    case 2: *value = x / y; return arena_format(arena, "(%s / %s)", a, b);
    case 3: *value = sqrt(x); return arena_format(arena, "math.sqrt(%s)", a);
    case 4: *value = pow(x, 0.3); return arena_format(arena, "(%s ** 0.3)", a);
    case 5: *value = fmax(x - y, 0.5); return arena_format(arena, "max(%s - %s, 0.5)", a, b);
    default: *value = ceil(x); return arena_format(arena, "math.ceil(%s)", a);
    }
}

static int64_t given_value(Sym variable, void *value)
{
    (void)variable;
    return *(const int64_t *)value;
}

DEFINE_TEST(floats_round_as_in_double_within_their_ranges_and_survive_printing)
{
    uint64_t seed = 1;
    SizeParser parser = parser_with_n();
    for (int k = 0; k < 2000; k++) {
        int64_t n = (int64_t)draw(&seed, 100) + 1;
        double value;
        const char *text = arena_format(arena, "math.floor(%s)", random_real(&seed, 1 + k % 3, n, &value));
        Sym size = size_parse(&parser, text), again = size ? size_parse(&parser, sym_whole_string(size)) : NULL;
        int64_t expected = (int64_t)value;
        if (!again || sym_evaluate(size, given_value, &n) != expected || size->range.minimum > expected ||
            size->range.maximum < expected || sym_evaluate(again, given_value, &n) != expected)
            fail_msg("%s at %d: %s", text, (int)n, again ? sym_string(size) : parser.problem);
    }
}

DEFINE_TEST(a_guard_tests_the_operands_of_and_and_or)
{
    SizeParser parser = parser_with_n();
    assert_ptr_equal(condition_parse(&parser, "n % 3 or n % 5"), condition_parse(&parser, "n % 3 != 0 or n % 5 != 0"));
    assert_null(parser.problem);
}

DEFINE_TEST(what_cannot_be_exact_is_refused)
{
    static const char *const cases[][2] = {
        {"n / 2", "not an integer"},
        {"n / 2 & 1", "only an integer"},
        {"n // 0", "by zero"},
        {"n**65", "exponent"},
        {"cbrt(n)", "'cbrt'"},
        {"int(n / 3 / 0.0)", "by zero"},
        {"int(math.sqrt(n, 2))", "number of arguments"},
        {"n + 2**63", "64 bits"},
        {"n +", "at the end"},
        {"min(n)", "number of arguments"},
        {"n n", "an operator"},
        {"(n + n // 2 + n // 3)**40", "too many terms"},
        {"99999999999999999999", "64 bits"},
        {"2**62 * 4", "64 bits"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        SizeParser parser = parser_with_n();
        assert_null(size_parse(&parser, cases[k][0]));
        assert_holds(parser.problem, cases[k][1]);
    }
    SizeParser parser = parser_with_n();
    assert_null(size_parse(&parser, memset(NEW_ARRAY(arena, char, 100001), '(', 100000)));
    assert_holds(parser.problem, "more than 200 levels deep");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(values_follow_python_and_survive_printing),
                                       TEST(floats_round_as_in_double_within_their_ranges_and_survive_printing),
                                       TEST(a_guard_tests_the_operands_of_and_and_or),
                                       TEST(what_cannot_be_exact_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
