/* Finds an op's complex rule. */
#include "passes/decompose/complex/rules.h"

#include <string.h>

#include "passes/decompose/decomposer.h"

bool involves_complex(const Datum *items, int count)
{
    for (int k = 0; k < count; k++)
        if (items[k].kind == DATUM_LIST ? involves_complex(items[k].items, items[k].count) : datum_is_complex(items[k]))
            return true;
    return false;
}

bool lists_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *found = words; length && (found = strstr(found, word)); found += length)
        if ((found == words || found[-1] == ' ') && (!found[length] || found[length] == ' '))
            return true;
    return false;
}

void refuse_complex(Builder *b)
{
    fail(b, "is not supported for complex numbers\n"
            "  hint: compute with the real and imaginary parts, which view_as_real gives");
}

/* "aten.add.Tensor" gives "add", "prims.add" gives "prims::add", and "cond" gives "::cond". */
static const char *spelled_as_in_rows(Arena *arena, const char *target)
{
    const char *dot = strchr(target, '.');
    if (!dot)
        return arena_format(arena, "::%s", target);
    const char *name = arena_substring(arena, dot + 1, strcspn(dot + 1, "."));
    return after_prefix(target, "aten.") ? name : arena_format(arena, "%.*s::%s", (int)(dot - target), target, name);
}

static const ComplexRule *find_rule(Arena *arena, const char *target)
{
    static const ComplexRule *const tables[] = {structural_rules, linear_rules, elementwise_rules, reduction_rules,
                                                matrix_rules};
    const char *op = spelled_as_in_rows(arena, target);
    for (int k = 0; k < COUNT_OF(tables); k++)
        for (const ComplexRule *rule = tables[k]; rule->ops; rule++)
            if (lists_word(rule->ops, op))
                return rule;
    return NULL;
}

Datum decompose_complex(const Call *call, const char *target)
{
    const ComplexRule *rule = find_rule(call->b->arena, target);
    if (rule)
        return rule->apply(call, rule);
    if (!lists_word("complex fourier functorch queries split", call->schema->family))
        refuse_complex(call->b);
    return call->schema->row->decompose(call->b, call);
}

Datum decompose_real(const Call *call, const Datum *arguments)
{
    if (involves_complex(arguments, call->count))
        refuse_complex(call->b);
    Call real = *call;
    real.arguments = arguments;
    return call->schema->row->decompose(call->b, &real);
}

Complex datum_parts(Builder *b, Datum datum, DType dtype)
{
    return parts_of(b, datum_as(b, datum, dtype));
}

Datum fresh_complex(Builder *b, Complex z, const Sym *strides)
{
    return of_tensor(b, tensor_create_as(b, pairs_of(b, z), dtype_complex_of(z.re->dtype), strides));
}

Datum pointwise_complex(const Call *call, Complex z)
{
    Builder *b = call->b;
    z.re = ir_broadcast(b, z.re, ir_broadcast_shape(b, z.re->shape, z.im->shape));
    return fresh_complex(b, z, pointwise(call, z.re).tensor->strides);
}

Datum stand_in(Builder *b, Value value, Datum like)
{
    return of_tensor(b, tensor_create(b, value, like.kind == DATUM_TENSOR ? like.tensor->strides : NULL));
}
