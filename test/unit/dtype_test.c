#include <math.h>

#include "ir/core/op.h"
#include "test/unit/unit.h"

static void half_types_round_trip(void **state)
{
    (void)state;
    for (DType dtype = DTYPE_F16; dtype <= DTYPE_BF16; dtype++) {
        for (uint64_t bits = 0; bits < 0x10000; bits++) {
            Scalar value = scalar_from_bits(bits, dtype);
            if (!isnan(value.real))
                assert_int_equal(scalar_to_bits(value, dtype), bits);
        }
    }
}

static Scalar from_real(double value, DType dtype)
{
    return scalar_cast((Scalar){.real = value}, DTYPE_F64, dtype);
}

static void casts_round_and_wrap(void **state)
{
    (void)state;
    assert_true(from_real(2049, DTYPE_F16).real == 2048 && from_real(2051, DTYPE_F16).real == 2052);
    assert_true(from_real(65519, DTYPE_F16).real == 65504 && isinf(from_real(65520, DTYPE_F16).real));
    assert_int_equal(scalar_to_bits(from_real(1, DTYPE_BF16), DTYPE_BF16), 0x3f80);
    assert_int_equal(from_real(-1.9, DTYPE_U8).integer, 255);
    assert_int_equal(from_real(NAN, DTYPE_I64).integer, INT64_MIN);
    assert_int_equal(from_real(NAN, DTYPE_BOOL).integer, 1);
    assert_int_equal(op_identity(OP_MAXIMUM, DTYPE_I8).integer, -128);
    assert_int_equal(op_identity(OP_MINIMUM, DTYPE_BOOL).integer, 1);
}

static void names_parse(void **state)
{
    (void)state;
    const char *names[] = {"f32", "F32", "float32", "float", "torch.float32"};
    for (size_t k = 0; k < sizeof names / sizeof *names; k++) {
        DType dtype = DTYPE_BOOL;
        assert_true(dtype_parse(names[k], &dtype) && dtype == DTYPE_F32);
    }
    assert_false(dtype_parse("complex32", &(DType){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(half_types_round_trip), cmocka_unit_test(casts_round_and_wrap),
                                       cmocka_unit_test(names_parse)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
