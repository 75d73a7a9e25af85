/* Element types, and single values of them. */
#ifndef FXC_IR_CORE_DTYPE_H
#define FXC_IR_CORE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

/* A bool takes one byte in memory. The wide unsigned types serve hashing and index arithmetic. */
typedef enum {
    DTYPE_BOOL,
    DTYPE_U8,
    DTYPE_I8,
    DTYPE_U16,
    DTYPE_I16,
    DTYPE_U32,
    DTYPE_I32,
    DTYPE_U64,
    DTYPE_I64,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F32,
    DTYPE_F64,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_F8_E4M3_FNUZ,
    DTYPE_F8_E5M2_FNUZ,
    DTYPE_C64, /* complex: only sources and interfaces have these, and a graph's values never do */
    DTYPE_C128,
    DTYPE_COUNT
} DType;

/* `real` for a float type, already rounded to it; otherwise `integer`, already wrapped to it. */
typedef union {
    int64_t integer;
    double real;
} Scalar;

const char *dtype_name(DType dtype); /* "f32" */
int dtype_bytes(DType dtype);
bool dtype_is_float(DType dtype);
bool dtype_is_half(DType dtype); /* f16 and bf16 */
bool dtype_is_float8(DType dtype);
bool dtype_is_integer(DType dtype);      /* not bool */
bool dtype_is_byte(DType dtype);         /* u8 and i8 */
bool dtype_is_signed(DType dtype);       /* signed integers and floats */
DType dtype_widened(DType dtype);        /* f32 for floats of 8 and 16 bits, otherwise `dtype` */
bool dtype_is_narrow_float(DType dtype); /* those, which are stored but never computed in */
bool dtype_is_complex(DType dtype);      /* which is neither a float nor an integer */
DType dtype_part(DType dtype);           /* of a complex type's two parts; otherwise `dtype` */
DType dtype_complex_of(DType part);      /* c128 for f64, and otherwise c64 */

/* What becomes of a magnitude that is too large for a float type. */
typedef enum {
    OVERFLOW_TO_INFINITY,
    OVERFLOW_SATURATES, /* there is no infinity, and the magnitude of all ones is NaN */
    OVERFLOW_TO_NAN,    /* there is no infinity, and the bits of -0 are NaN */
} Overflow;

typedef struct {
    int fraction_bits, bias;
    Overflow overflow;
} FloatFormat;

FloatFormat dtype_format(DType dtype);
/* The bits of the largest finite value, and of a NaN. */
uint64_t dtype_largest_bits(DType dtype);
uint64_t dtype_nan_bits(DType dtype);
/* DLPack's code, which the C API shares. */
int dtype_api_code(DType dtype);

/* Takes "f32", "F32", "float32", "float" and "torch.float32". */
bool dtype_parse(const char *text, DType *dtype);

/* Converts as OP_CAST does. */
Scalar scalar_cast(Scalar value, DType from, DType to);
/* The value's bytes in memory, in the low bits; and back. */
uint64_t scalar_to_bits(Scalar value, DType dtype);
Scalar scalar_from_bits(uint64_t bits, DType dtype);
/* The ends of the type's range: infinities for the floats that have them. */
Scalar scalar_lowest(DType dtype);
Scalar scalar_highest(DType dtype);

#endif
