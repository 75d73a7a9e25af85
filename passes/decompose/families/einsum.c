/* Sums of products over labelled dimensions, and the products that are short ways to write them. */
#include "passes/decompose/aten.h"

#include <string.h>

/* A letter is its own label, which also sorts an implicit result. The dimensions of "..." follow the letters. */
enum { FIRST_UNNAMED = 128, LABEL_COUNT = FIRST_UNNAMED + MAXIMUM_RANK };

typedef struct {
    int count;
    int items[MAXIMUM_RANK];
} Labels;

/* Each label appears once, and none is broadcast. */
typedef struct {
    Value value;
    Labels labels;
} Term;

typedef struct {
    Builder *b;
    Sym sizes[LABEL_COUNT];
    LIST(Term) terms;
    Labels result;
} Equation;

static bool has_label(const Labels *labels, int label)
{
    for (int k = 0; k < labels->count; k++)
        if (labels->items[k] == label)
            return true;
    return false;
}

static void add_label(Builder *b, Labels *labels, int label)
{
    if (labels->count == MAXIMUM_RANK)
        fail(b, "needs more than %d dimensions", MAXIMUM_RANK);
    labels->items[labels->count++] = label;
}

static Labels joined(Builder *b, Labels first, const Labels *second)
{
    for (int k = 0; k < second->count; k++)
        add_label(b, &first, second->items[k]);
    return first;
}

static Shape shape_of(const Equation *equation, const Labels *labels)
{
    Sym sizes[MAXIMUM_RANK];
    for (int k = 0; k < labels->count; k++)
        sizes[k] = equation->sizes[labels->items[k]];
    return ir_shape(equation->b, sizes, labels->count);
}

/* The term with these dimensions: transposed, broadcast, or a diagonal where it has a label twice. */
static Value arranged(const Equation *equation, const Term *term, const Labels *labels)
{
    Sym at[MAXIMUM_RANK];
    for (int d = 0; d < term->labels.count; d++) {
        at[d] = ir_size(equation->b, 0);
        for (int k = 0; k < labels->count; k++)
            if (labels->items[k] == term->labels.items[d])
                at[d] = sym_index(k, equation->sizes[labels->items[k]]);
    }
    return ir_view(equation->b, term->value, shape_of(equation, labels), at);
}

static void add_term(Equation *equation, Value x, Labels given)
{
    Builder *b = equation->b;
    Labels kept = {0};
    for (int d = 0; d < given.count; d++) {
        Sym size = x->shape.sizes[d], *known = &equation->sizes[given.items[d]];
        for (int k = 0; k < d; k++)
            if (given.items[k] == given.items[d])
                require_equal(b, x->shape.sizes[k], size, "the sizes of a repeated subscript");
        if (!*known || sym_is(*known, 1))
            *known = size;
        if (sym_is(size, 1))
            continue;
        require_equal(b, *known, size, "the sizes of one subscript");
        if (!has_label(&kept, given.items[d]))
            add_label(b, &kept, given.items[d]);
    }
    PUSH(b->arena, equation->terms, (Term){arranged(equation, &(Term){x, given}, &kept), kept});
}

static bool is_needed(const Equation *equation, int label)
{
    bool needed = has_label(&equation->result, label);
    FOR_EACH (term, equation->terms)
        needed |= has_label(&term->labels, label);
    return needed;
}

/* Sums over the labels that neither `partner` nor the rest of the equation has. */
static Term without_unneeded(const Equation *equation, Term term, const Labels *partner)
{
    Builder *b = equation->b;
    Labels kept = {0};
    Axes axes = 0;
    for (int d = 0; d < term.labels.count; d++) {
        int label = term.labels.items[d];
        if (has_label(partner, label) || is_needed(equation, label))
            add_label(b, &kept, label);
        else
            axes |= only_axis(d);
    }
    return (Term){axes ? summed(b, term.value, axes, false) : term.value, kept};
}

static Term multiplied(const Equation *equation, Term left, Term right)
{
    Builder *b = equation->b;
    left = without_unneeded(equation, left, &right.labels);
    right = without_unneeded(equation, right, &left.labels);
    Labels batch = {0}, rows = {0}, columns = {0}, depth = {0};
    for (int d = 0; d < left.labels.count; d++) {
        int label = left.labels.items[d];
        add_label(b, !has_label(&right.labels, label) ? &rows : is_needed(equation, label) ? &batch : &depth, label);
    }
    for (int d = 0; d < right.labels.count; d++)
        if (!has_label(&left.labels, right.labels.items[d]))
            add_label(b, &columns, right.labels.items[d]);

    Labels all = joined(b, joined(b, batch, &rows), &columns);
    if (!depth.count) {
        Value x = arranged(equation, &left, &all);
        return (Term){ir_binary(b, op_for_dtype(OP_MULTIPLY, x->dtype), x, arranged(equation, &right, &all)), all};
    }
    Labels x_labels = joined(b, joined(b, batch, &rows), &depth);
    Labels y_labels = joined(b, joined(b, batch, &columns), &depth);
    Value x = arranged(equation, &left, &x_labels), y = arranged(equation, &right, &y_labels);
    x = rows.count ? x : unsqueezed(b, x, batch.count);
    Domain merged = {0};
    domain_add_range(b, &merged, y->shape, 0, batch.count, NULL);
    domain_add(b, &merged, shape_elements(b->table, shape_of(equation, &columns)));
    domain_add_range(b, &merged, y->shape, batch.count + columns.count, y->shape.rank, NULL);
    Value product = ir_matmul(b, x, ir_reshape(b, y, domain_shape(b, &merged)), batch.count, depth.count);
    return (Term){ir_reshape(b, ir_cast(b, product, x->dtype), shape_of(equation, &all)), all};
}

static Term take_term(Equation *equation, int64_t position)
{
    Term term = equation->terms.items[position];
    for (int64_t k = position + 1; k < equation->terms.count; k++)
        equation->terms.items[k - 1] = equation->terms.items[k];
    equation->terms.count--;
    return term;
}

/* `path` has two positions for each product, whose result goes last. Without it, terms are taken from the left. */
static Value evaluate(Equation *equation, SymList path)
{
    Builder *b = equation->b;
    if (path.count && path.count != 2 * (equation->terms.count - 1) && equation->terms.count > 1)
        fail(b, "the path must have %d entries, got %d", 2 * (equation->terms.count - 1), path.count);
    for (int k = 0; equation->terms.count > 1; k += 2) {
        int count = equation->terms.count;
        int64_t i = path.count ? constant_of(b, path.items[k], "the path") : k ? count - 1 : 0;
        int64_t j = path.count ? constant_of(b, path.items[k + 1], "the path") : !k;
        if (i < 0 || j < 0 || i >= count || j >= count || i == j)
            fail(b, "step %d of the path does not name two of the %d operands that are left", k / 2, count);
        Term left = take_term(equation, i), right = take_term(equation, j - (j > i));
        PUSH(b->arena, equation->terms, multiplied(equation, left, right));
    }
    Term last = take_term(equation, 0);
    last = without_unneeded(equation, last, &equation->result);
    return arranged(equation, &last, &equation->result);
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Reads up to a comma, an arrow or the end. "..." stands for `unnamed` dimensions, which align at their right. */
static Labels parse_subscripts(Builder *b, const char **next, int unnamed)
{
    Labels labels = {0};
    for (bool has_dots = false; **next && **next != ',' && strncmp(*next, "->", 2) != 0; ++*next) {
        if (is_letter(**next)) {
            add_label(b, &labels, **next);
        } else if (!has_dots && !strncmp(*next, "...", 3)) {
            for (int k = unnamed; k > 0; k--)
                add_label(b, &labels, LABEL_COUNT - k);
            has_dots = true;
            *next += 2;
        } else if (**next != ' ') {
            fail(b, "cannot read the equation at '%s'", *next);
        }
    }
    return labels;
}

static void parse_result(Equation *equation, const char *next, const int *uses)
{
    Builder *b = equation->b;
    int unnamed = 0;
    while (unnamed < MAXIMUM_RANK && uses[LABEL_COUNT - 1 - unnamed])
        unnamed++;
    if (!*next) {
        equation->result = parse_subscripts(b, &(const char *){"..."}, unnamed);
        for (int label = 0; label < FIRST_UNNAMED; label++)
            if (uses[label] == 1)
                add_label(b, &equation->result, label);
        return;
    }
    next += 2;
    Labels given = parse_subscripts(b, &next, unnamed);
    if (*next)
        fail(b, "cannot read the equation at '%s'", next);
    for (int k = 0; k < given.count; k++) {
        if (!uses[given.items[k]] || has_label(&equation->result, given.items[k]))
            fail(b, "the result's subscript %c is repeated, or is in no operand", given.items[k]);
        add_label(b, &equation->result, given.items[k]);
    }
}

/* With one operand and nothing to sum, the result is a view. */
static Datum einsum_view(const Equation *equation, const Tensor *tensor, const Labels *labels)
{
    Sym at[MAXIMUM_RANK];
    for (int d = 0; d < labels->count; d++)
        for (int k = 0; k < equation->result.count; k++)
            if (equation->result.items[k] == labels->items[d])
                at[d] = sym_index(k, tensor->shape.sizes[d]);
    return of_tensor(equation->b, tensor_view(equation->b, tensor, shape_of(equation, &equation->result), at));
}

static Datum einsum(Builder *b, const Call *call)
{
    Datum tensors = arg_tensors(call);
    DType dtype = result_type(b, tensors.items, tensors.count);
    Equation equation = {b};
    const char *next = arg_string(call, "equation");
    int uses[LABEL_COUNT] = {0};
    Labels labels = {0};
    for (int i = 0; i < tensors.count; i++) {
        Value x = datum_as(b, tensors.items[i], dtype);
        int letters = parse_subscripts(b, &(const char *){next}, 0).count;
        labels = parse_subscripts(b, &next, x->shape.rank - letters);
        if (labels.count != x->shape.rank)
            fail(b, "operand %d has %d dimensions and %d subscripts", i, x->shape.rank, letters);
        if ((*next == ',') != (i + 1 < tensors.count))
            fail(b, "the equation does not have one list of subscripts for each of %d operands", tensors.count);
        next += *next == ',';
        for (int d = 0; d < labels.count; d++)
            uses[labels.items[d]]++;
        add_term(&equation, x, labels);
    }
    parse_result(&equation, next, uses);

    bool sums = false;
    for (int d = 0; d < labels.count; d++)
        sums |= !has_label(&equation.result, labels.items[d]);
    if (tensors.count == 1 && !sums)
        return einsum_view(&equation, tensors.items[0].tensor, &labels);
    if (tensors.count == 1 && !dtype_is_float(dtype))
        equation.terms.items[0].value = ir_cast(b, equation.terms.items[0].value, DTYPE_I64);
    return fresh(b, evaluate(&equation, arg_syms(call, "path")));
}

static Datum tensordot(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "other");
    SymList x_axes = arg_syms(call, "dims_self"), y_axes = arg_syms(call, "dims_other");
    require_same_type(b, x, y);
    if (x_axes.count != y_axes.count)
        fail(b, "pairs %d dimensions with %d", x_axes.count, y_axes.count);
    Axes x_summed = x_axes.count ? arg_axes(call, "dims_self", x->shape.rank) : 0;
    Axes y_summed = y_axes.count ? arg_axes(call, "dims_other", y->shape.rank) : 0;
    Equation equation = {b};
    Labels x_labels = {0}, y_labels = {0};
    for (int d = 0; d < x->shape.rank; d++) {
        add_label(b, &x_labels, d);
        if (!has_axis(x_summed, d))
            add_label(b, &equation.result, d);
    }
    for (int d = 0; d < y->shape.rank; d++) {
        add_label(b, &y_labels, MAXIMUM_RANK + d);
        if (!has_axis(y_summed, d))
            add_label(b, &equation.result, MAXIMUM_RANK + d);
    }
    for (int k = 0; k < x_axes.count; k++) {
        int label = wrap_axis(b, x_axes.items[k], x->shape.rank);
        y_labels.items[wrap_axis(b, y_axes.items[k], y->shape.rank)] = label;
    }
    add_term(&equation, x, x_labels);
    add_term(&equation, y, y_labels);
    return fresh(b, evaluate(&equation, (SymList){0}));
}

static Datum inner(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "other");
    if (!x->shape.rank || !y->shape.rank)
        return ATEN(call, "mul", x, y);
    require_equal(b, last_size(x), last_size(y), "the last sizes");
    return ATEN(call, "tensordot", x, y, TUPLE(b, -1), TUPLE(b, -1));
}

static Datum vector_dot(Builder *b, const Call *call)
{
    Value x = arg_float(call, "x"), y = arg_float(call, "y");
    require_same_type(b, x, y);
    if (x->shape.rank == 1 && y->shape.rank == 1 && shape_equal(x->shape, y->shape))
        return ATEN(call, "dot", x, y);
    return ATEN(call, "sum", ir_multiply(b, x, y), arg(call, "dim"));
}

static Datum kronecker(Builder *b, const Call *call)
{
    DType dtype = result_type(b, call->arguments, 2);
    Value x = arg_value(call, "self"), y = arg_value(call, "other");
    if (x->shape.rank || y->shape.rank)
        dtype = promote_types(x->dtype, y->dtype);
    x = at_least_rank(b, x, y->shape.rank);
    y = at_least_rank(b, y, x->shape.rank);
    Domain domain = {0};
    Sym block[MAXIMUM_RANK], within[MAXIMUM_RANK];
    for (int d = 0; d < x->shape.rank; d++) {
        Sym index = domain_add(b, &domain, sym_multiply(x->shape.sizes[d], y->shape.sizes[d]));
        sym_divmod(index, y->shape.sizes[d], &block[d], &within[d]);
    }
    x = ir_view(b, ir_cast(b, x, dtype), domain_shape(b, &domain), block);
    return ATEN(call, "mul", x, ir_view(b, ir_cast(b, y, dtype), x->shape, within));
}

/* Without a dimension, the first of size 3. */
static Datum cross(Builder *b, const Call *call)
{
    Value x = arg_value(call, "self"), y = arg_value(call, "other");
    require_same_type(b, x, y);
    require_rank(b, y, "other", x->shape.rank, x->shape.rank);
    int axis = has_arg(call, "dim") ? arg_axis(call, "dim", x->shape.rank) : 0;
    while (!has_arg(call, "dim") && axis < x->shape.rank && !sym_is(x->shape.sizes[axis], 3)) {
        ir_require(b, sym_not(sym_equal(x->shape.sizes[axis], ir_size(b, 3))), "dimension %d is 3, so give 'dim'",
                   axis);
        axis++;
    }
    if (axis == x->shape.rank)
        fail(b, "no dimension has the size 3");
    require_equal(b, x->shape.sizes[axis], ir_size(b, 3), "the size of a vector and that of space");
    require_equal(b, y->shape.sizes[axis], ir_size(b, 3), "the size of a vector and that of space");
    Value products[2];
    for (int k = 0; k < 2; k++) {
        Value from_x = ATEN_VALUE(call, "roll", x, -1 - k, axis);
        products[k] = ir_multiply(b, from_x, ATEN_VALUE(call, "roll", y, k - 2, axis));
    }
    return fresh(b, ir_subtract(b, products[0], products[1]));
}

const AtenRow einsum_rows[] = {
    {"einsum(str equation, Tensor[] tensors, *, int[]? path=None)", einsum},
    {"tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)", tensordot},
    {"inner(Tensor self, Tensor other)", inner},
    {"linalg_vecdot(Tensor x, Tensor y, *, int dim=-1)", vector_dot},
    {"kron(Tensor self, Tensor other)", kronecker},
    {"cross(Tensor self, Tensor other, int? dim=None)", cross},
    {"linalg_cross(Tensor self, Tensor other, *, int dim=-1)", cross},
    {0},
};
