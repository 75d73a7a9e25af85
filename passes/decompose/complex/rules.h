/* What an op does with complex arguments. Its row's function knows only real ones, so a call that involves a complex
 * tensor, number or type goes to a rule here, and is refused if the op has none. */
#ifndef FXC_PASSES_DECOMPOSE_COMPLEX_RULES_H
#define FXC_PASSES_DECOMPOSE_COMPLEX_RULES_H

#include "passes/decompose/aten.h"
#include "passes/decompose/tensors/pairs.h"

typedef struct ComplexRule {
    const char *ops; /* spelled as in a row, without overloads */
    Datum (*apply)(const Call *call, const struct ComplexRule *rule);
    int variant;
    const char *operands; /* what the function says, such as the parameters that hold data */
} ComplexRule;

/* Each ends with {0}. */
extern const ComplexRule structural_rules[], linear_rules[], elementwise_rules[], reduction_rules[], matrix_rules[];

bool involves_complex(const Datum *items, int count);
/* `target` is the op without its in-place mark. */
Datum decompose_complex(const Call *call, const char *target);

/* ---- For rules and rows ---- */

_Noreturn void refuse_complex(Builder *b);
/* A tensor or a number, converted to the complex type. */
Complex datum_parts(Builder *b, Datum datum, DType dtype);
/* A new tensor. `strides` may be NULL. */
Datum fresh_complex(Builder *b, Complex z, const Sym *strides);
Datum pointwise_complex(const Call *call, Complex z);
/* Whether the word is among those that spaces separate. */
bool lists_word(const char *words, const char *word);
/* The row's own function, on other arguments, which must all be real. */
Datum decompose_real(const Call *call, const Datum *arguments);
/* A real tensor with this value, which lies in memory as `like` does if that is a tensor. */
Datum stand_in(Builder *b, Value value, Datum like);

#endif
