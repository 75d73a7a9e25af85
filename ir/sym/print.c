/* Expressions in Python's syntax. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "ir/sym/internal.h"

typedef enum { BINDS_OR, BINDS_AND, BINDS_COMPARISON, BINDS_SUM, BINDS_PRODUCT, BINDS_ATOM } Binding;

static void print(Text *text, Sym a, Binding needed);

static bool is_inequality(Sym a)
{
    return a->kind == SYM_SUM && a->count == 1 && a->value == 1 && a->coefficients[0] == -1 &&
           a->operands[0]->kind == SYM_IS_ZERO;
}

static Binding binding_of(Sym a)
{
    switch (a->kind) {
    case SYM_CONSTANT: return a->value < 0 ? BINDS_SUM : BINDS_ATOM;
    case SYM_SUM:
        if (is_inequality(a))
            return BINDS_COMPARISON;
        return a->count == 1 && a->value == 0 && a->coefficients[0] > 0 ? BINDS_PRODUCT : BINDS_SUM;
    case SYM_PRODUCT:
    case SYM_DIVIDE:
    case SYM_MODULO: return BINDS_PRODUCT;
    case SYM_MINIMUM: return sym_is_logical(a) ? BINDS_AND : BINDS_ATOM;
    case SYM_MAXIMUM: return sym_is_logical(a) ? BINDS_OR : BINDS_ATOM;
    case SYM_NONNEGATIVE:
    case SYM_IS_ZERO: return BINDS_COMPARISON;
    case SYM_FUNCTION: /* an operator is enclosed wherever it is an operand */
        return isalpha((unsigned char)*sym_function_spelling((SizeFunction)a->value)) ? BINDS_ATOM : BINDS_OR;
    default: return BINDS_ATOM;
    }
}

static void print_operands(Text *text, Sym a, const char *separator, Binding needed)
{
    for (int k = 0; k < a->count; k++) {
        text_append(text, k ? separator : "");
        print(text, a->operands[k], needed);
    }
}

static uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* Without the term's sign, unless that is a leading minus. */
static void print_term(Text *text, Term term, const char *before)
{
    text_append(text, before);
    uint64_t size = magnitude(term.coefficient);
    if (sym_is_constant(term.monomial)) {
        text_format(text, "%" PRIu64, size);
        return;
    }
    if (size != 1)
        text_format(text, "%" PRIu64 "*", size);
    bool bare = term.monomial->kind == SYM_PRODUCT || (size == 1 && before[0] != '-');
    print(text, term.monomial, bare ? BINDS_PRODUCT : BINDS_ATOM);
}

/* Prints the terms of one sign, joined by the separator. Returns how many. */
static int print_terms(Text *text, Sym a, int end, bool negative, const char *first, const char *separator)
{
    int printed = 0;
    for (int k = 0; k < end; k++) {
        Term term = polynomial_term(a, k);
        if (term.coefficient && (term.coefficient < 0) == negative)
            print_term(text, term, printed++ ? separator : first);
    }
    return printed;
}

static void print_sum(Text *text, Sym a)
{
    bool started = print_terms(text, a, a->count, false, "", " + ");
    bool constant_leads = !started && a->value > 0;
    if (constant_leads)
        print_term(text, polynomial_term(a, a->count), "");
    print_terms(text, a, a->count, true, started || constant_leads ? " - " : "-", " - ");
    if (a->value && !constant_leads)
        print_term(text, polynomial_term(a, a->count), a->value < 0 ? " - " : " + ");
}

static void print_side(Text *text, Sym a, int end, bool negative)
{
    if (!print_terms(text, a, end, negative, "", " + "))
        text_append(text, "0");
}

/* `a` against 0, with each term on the side where it is positive. */
static void print_comparison(Text *text, Sym a, const char *relation, const char *mirrored)
{
    int count = polynomial_count(a), positive = 0;
    for (int k = 0; k < count; k++)
        positive += polynomial_term(a, k).coefficient > 0;
    bool ordered = mirrored != NULL, flip = ordered && positive < count;
    bool strict = flip && positive && polynomial_constant(a) == -1;
    print_side(text, a, count + !strict, flip);
    text_format(text, " %s ", strict ? "<" : (flip ? mirrored : relation));
    print_side(text, a, count + !strict, !flip);
}

static void print_real(Text *text, double real)
{
    const char *digits = arena_format(text->arena, "%.15g", real);
    if (strtod(digits, NULL) != real)
        digits = arena_format(text->arena, "%.17g", real);
    char *end;
    (void)strtoll(digits, &end, 10);
    text_format(text, "%s%s", digits, *end ? "" : ".0");
}

const char *sym_function_spelling(SizeFunction function)
{
    static const char *const spellings[FUNCTION_COUNT] = {
        "**",        "&",         "|",         "^",         "float",     "int",      "math.floor",
        "math.ceil", "round",     "<",         "<=",        "==",        "+",        "-",
        "*",         "/",         "//",        "%",         "**",        "min",      "max",
        "math.sqrt", "math.log2", "math.log",  "math.exp",  "math.sin",  "math.cos", "math.tan",
        "math.asin", "math.acos", "math.atan", "math.sinh", "math.cosh", "math.tanh"};
    return spellings[function];
}

static void print_function(Text *text, Sym a)
{
    SizeFunction function = (SizeFunction)a->value;
    const char *spelling = sym_function_spelling(function);
    bool is_call = isalpha((unsigned char)*spelling);
    if (is_call)
        text_format(text, "%s(", spelling);
    for (int k = 0; k < a->count; k++) {
        Sym operand = a->operands[k];
        if (k)
            text_format(text, is_call ? "%.0s, " : " %s ", spelling);
        if (sym_function_takes_reals(function) && sym_is_constant(operand)) {
            text_append(text, operand->value < 0 ? "(" : "");
            print_real(text, real_of_bits(operand->value));
            text_append(text, operand->value < 0 ? ")" : "");
        } else {
            print(text, operand, is_call ? BINDS_OR : BINDS_ATOM);
        }
    }
    text_append(text, is_call ? ")" : "");
}

static void print_scale(Text *text, Sym a)
{
    text_append(text, "int(");
    print(text, a->operands[0], BINDS_ATOM);
    text_append(text, " * ");
    print_real(text, sym_scale_factor(a));
    text_append(text, ")");
}

static void print_bare(Text *text, Sym a)
{
    switch (a->kind) {
    case SYM_CONSTANT: text_format(text, "%" PRId64, a->value); break;
    case SYM_SYMBOL: text_append(text, a->symbol->name); break;
    case SYM_INDEX: text_format(text, "i%" PRId64, a->value); break;
    case SYM_SUM:
        if (is_inequality(a))
            print_comparison(text, a->operands[0]->operands[0], "!=", NULL);
        else
            print_sum(text, a);
        break;
    case SYM_PRODUCT: print_operands(text, a, "*", BINDS_ATOM); break;
    case SYM_DIVIDE: print_operands(text, a, " // ", BINDS_ATOM); break;
    case SYM_MODULO: print_operands(text, a, " % ", BINDS_ATOM); break;
    case SYM_MINIMUM:
    case SYM_MAXIMUM:
        if (sym_is_logical(a)) {
            print_operands(text, a, a->kind == SYM_MINIMUM ? " and " : " or ", BINDS_COMPARISON);
            break;
        }
        text_append(text, a->kind == SYM_MINIMUM ? "min(" : "max(");
        print_operands(text, a, ", ", BINDS_OR);
        text_append(text, ")");
        break;
    case SYM_NONNEGATIVE: print_comparison(text, a->operands[0], ">=", "<="); break;
    case SYM_IS_ZERO: print_comparison(text, a->operands[0], "==", NULL); break;
    case SYM_SCALE: print_scale(text, a); break;
    case SYM_FUNCTION: print_function(text, a); break;
    }
}

static void print(Text *text, Sym a, Binding needed)
{
    bool enclosed = binding_of(a) < needed;
    text_append(text, enclosed ? "(" : "");
    print_bare(text, a);
    text_append(text, enclosed ? ")" : "");
}

void sym_print(Text *text, Sym expression)
{
    if (sym_is_vast(expression))
        text_append(text, "(too long to print)");
    else
        print_bare(text, expression);
}

const char *sym_whole_string(Sym expression)
{
    Text text = {expression->table->arena};
    print_bare(&text, expression);
    return text_string(&text);
}

const char *sym_string(Sym expression)
{
    Text text = {expression->table->arena};
    sym_print(&text, expression);
    return text_string(&text);
}
