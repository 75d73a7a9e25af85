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
    };
    SizeParser parser = parser_with_n();
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Sym size = size_parse(&parser, cases[k].text);
        if (!size || sym_typical(size) != cases[k].at_seven)
            fail_msg("%s: %s", cases[k].text, size ? sym_string(size) : parser.problem);
        assert_ptr_equal(size_parse(&parser, sym_string(size)), size);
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
        {"n / 2 > 1", "floating-point"},
        {"n // 0", "by zero"},
        {"2**n", "exponent"},
        {"sqrt(n)", "'sqrt'"},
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
                                       TEST(a_guard_tests_the_operands_of_and_and_or),
                                       TEST(what_cannot_be_exact_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
