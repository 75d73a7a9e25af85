#include "ir/formats/common/size_parser.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/formats/common/size_algebra.h"
#include "ir/formats/common/spelling.h"

enum { MAXIMUM_EXPRESSION_DEPTH = 200 };

/* After a failure the cursor stands at the end and every rule gives a harmless value, so no rule checks. */
typedef struct {
    SizeParser *parser;
    Arena *arena;
    const char *next;
    const char *copied; /* `reworded` covers the text up to here */
    Text reworded;
    int depth;
} Cursor;

static Quantity parse_expression(Cursor *cursor);

static Quantity constant(const Cursor *cursor, int64_t value)
{
    return quantity_of(sym_constant(cursor->parser->table, value));
}

static Quantity fail(Cursor *cursor, const char *problem)
{
    if (!cursor->parser->problem)
        cursor->parser->problem = problem;
    cursor->next = "";
    return constant(cursor, 0);
}

static char peek(Cursor *cursor)
{
    while (isspace((unsigned char)*cursor->next))
        cursor->next++;
    return *cursor->next;
}

static Quantity fail_expecting(Cursor *cursor, const char *wanted)
{
    if (!peek(cursor))
        return fail(cursor, arena_format(cursor->arena, "expected %s at the end", wanted));
    return fail(cursor, arena_format(cursor->arena, "expected %s before '%.20s'", wanted, cursor->next));
}

static bool accept(Cursor *cursor, const char *token)
{
    peek(cursor);
    const char *rest = after_prefix(cursor->next, token);
    if (!rest || (isalpha((unsigned char)*token) && identifier_length(cursor->next) > strlen(token)))
        return false;
    cursor->next = rest;
    return true;
}

static void expect(Cursor *cursor, const char *token)
{
    if (!accept(cursor, token))
        fail_expecting(cursor, arena_format(cursor->arena, "'%s'", token));
}

static const char *take(Cursor *cursor, size_t length)
{
    cursor->next += length;
    return arena_substring(cursor->arena, cursor->next - length, length);
}

static const char *parse_name(Cursor *cursor)
{
    peek(cursor);
    if (!identifier_length(cursor->next))
        fail_expecting(cursor, "a name or a number");
    return take(cursor, identifier_length(cursor->next));
}

static const char *parse_string(Cursor *cursor)
{
    char quote = peek(cursor);
    if (quote != '\'' && quote != '"') {
        fail_expecting(cursor, "a quoted string");
        return "";
    }
    Text text = {cursor->arena};
    for (cursor->next++; *cursor->next && *cursor->next != quote; cursor->next++) {
        cursor->next += *cursor->next == '\\' && cursor->next[1];
        text_append_bytes(&text, cursor->next, 1);
    }
    expect(cursor, quote == '"' ? "\"" : "'");
    return text_string(&text);
}

static int64_t parse_index(Cursor *cursor)
{
    peek(cursor);
    char *end;
    errno = 0;
    int64_t value = strtoll(cursor->next, &end, 10);
    if (end == cursor->next || errno)
        fail_expecting(cursor, "an integer within 64 bits");
    else
        cursor->next = end;
    return value;
}

/* PyTorch's guards hold numbers just past 64 bits. */
static Quantity parse_whole_number(Cursor *cursor)
{
    Excess value = 0;
    const char *end = cursor->next;
    for (; isdigit((unsigned char)*end) && value <= LARGEST_EXCESS; end++)
        value = 10 * value + (*end - '0');
    if (value > LARGEST_EXCESS)
        return fail_expecting(cursor, "an integer within 64 bits");
    cursor->next = end;
    return quantity_of_literal(cursor->parser->table, value);
}

static Quantity parse_number(Cursor *cursor)
{
    char after_digits = cursor->next[strspn(cursor->next, "0123456789")];
    if (after_digits != '.' && tolower((unsigned char)after_digits) != 'e')
        return parse_whole_number(cursor);
    char *end;
    double value = strtod(cursor->next, &end);
    if (end == cursor->next || !isfinite(value))
        return fail_expecting(cursor, "a number");
    cursor->next = end;
    return (Quantity){QUANTITY_REAL, .factor = value, .complexity = 1};
}

static Quantity apply(Cursor *cursor, const char *name, const Quantity *operands, int count)
{
    Quantity result = size_function_apply(cursor->parser, name, operands, count);
    return cursor->parser->problem ? fail(cursor, NULL) : result;
}

/* `start` is where the path began in the text. */
static Quantity resolve(Cursor *cursor, const SizePath *path, const char *start)
{
    SizeParser *parser = cursor->parser;
    if (parser->problem)
        return fail(cursor, NULL);
    const char *end = cursor->next;
    while (isspace((unsigned char)end[-1]))
        end--;
    parser->spelling = NULL;
    Sym value = parser->resolve ? parser->resolve(parser, path) : NULL;
    if (!value)
        return fail(cursor, arena_format(cursor->arena, "'%.*s' is not a known size", (int)(end - start), start));
    if (parser->spelling) {
        text_append_bytes(&cursor->reworded, cursor->copied, (size_t)(start - cursor->copied));
        text_append(&cursor->reworded, parser->spelling);
        cursor->copied = end;
    }
    return quantity_of(value);
}

static void parse_dimension(Cursor *cursor, SizePath *path, const char *closing)
{
    path->has_dimension = true;
    path->dimension = parse_index(cursor);
    expect(cursor, closing);
}

static Quantity parse_path(Cursor *cursor, const char *name, const char *start)
{
    SizePath path = {name};
    while (!path.has_dimension && path.measure == OF_SIZE) {
        if (accept(cursor, ".size()[") || accept(cursor, ".shape[")) {
            parse_dimension(cursor, &path, "]");
        } else if (accept(cursor, ".size(")) {
            parse_dimension(cursor, &path, ")");
        } else if (cursor->parser->knows_layouts && accept(cursor, ".stride()[")) {
            path.measure = OF_STRIDE;
            parse_dimension(cursor, &path, "]");
        } else if (cursor->parser->knows_layouts && accept(cursor, ".storage_offset()")) {
            path.measure = OF_OFFSET;
        } else if (accept(cursor, ".")) {
            PUSH(cursor->arena, path.steps, (PathStep){parse_name(cursor)});
        } else if (accept(cursor, "[")) {
            bool quoted = peek(cursor) == '\'' || peek(cursor) == '"';
            PUSH(cursor->arena, path.steps,
                 quoted ? (PathStep){parse_string(cursor)} : (PathStep){NULL, parse_index(cursor)});
            expect(cursor, "]");
        } else {
            break;
        }
    }
    return resolve(cursor, &path, start);
}

/* The text of Symbol('s0', positive=True) or Float('1.5', precision=53). */
static const char *parse_sympy_leaf(Cursor *cursor)
{
    const char *text = parse_string(cursor);
    cursor->next += strcspn(cursor->next, ")");
    expect(cursor, ")");
    return text;
}

static Quantity parse_call(Cursor *cursor, const char *name, const char *start)
{
    if (!strcmp(name, "Symbol"))
        return resolve(cursor, &(SizePath){parse_sympy_leaf(cursor)}, start);
    if (!strcmp(name, "Float")) {
        double value = strtod(parse_sympy_leaf(cursor), NULL);
        return isfinite(value) ? (Quantity){QUANTITY_REAL, .factor = value} : fail(cursor, "a float is not finite");
    }
    if (!size_function_exists(name))
        return fail(cursor, arena_format(cursor->arena, "the function '%s' is not supported", name));
    LIST(Quantity) operands = {0};
    do
        PUSH(cursor->arena, operands, parse_expression(cursor));
    while (accept(cursor, ","));
    expect(cursor, ")");
    return apply(cursor, name, operands.items, operands.count);
}

static Quantity parse_primary(Cursor *cursor)
{
    if (accept(cursor, "(")) {
        Quantity inner = parse_expression(cursor);
        expect(cursor, ")");
        return inner;
    }
    if (isdigit((unsigned char)peek(cursor)) || peek(cursor) == '.')
        return parse_number(cursor);
    if (accept(cursor, "True") || accept(cursor, "true"))
        return constant(cursor, 1);
    if (accept(cursor, "False") || accept(cursor, "false"))
        return constant(cursor, 0);
    const char *start = cursor->next;
    if (accept(cursor, "?"))
        return resolve(cursor, &(SizePath){"?"}, start);
    const char *name = parse_name(cursor);
    bool is_module = !strcmp(name, "math") || !strcmp(name, "torch");
    if (is_module && accept(cursor, "."))
        name = arena_format(cursor->arena, "%s.%s", name, parse_name(cursor));
    return accept(cursor, "(") ? parse_call(cursor, name, start) : parse_path(cursor, name, start);
}

/* Python's precedences, loosest first. */
enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARE,
    LEVEL_BIT_OR,
    LEVEL_BIT_XOR,
    LEVEL_BIT_AND,
    LEVEL_SHIFT,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_SIGN,
    LEVEL_POWER
};

typedef struct {
    const char *token;
    int level;
} Operator;

/* The operator under the cursor, if it binds at least as tightly as `level`. */
static const Operator *accept_operator(Cursor *cursor, int level)
{
    /* A token comes before any that it starts with. */
    static const Operator operators[] = {
        {"or", LEVEL_OR},      {"and", LEVEL_AND},    {"<<", LEVEL_SHIFT},   {">>", LEVEL_SHIFT},
        {"==", LEVEL_COMPARE}, {"!=", LEVEL_COMPARE}, {"<=", LEVEL_COMPARE}, {">=", LEVEL_COMPARE},
        {"<", LEVEL_COMPARE},  {">", LEVEL_COMPARE},  {"|", LEVEL_BIT_OR},   {"&", LEVEL_BIT_AND},
        {"+", LEVEL_SUM},      {"-", LEVEL_SUM},      {"**", LEVEL_POWER},   {"*", LEVEL_PRODUCT},
        {"//", LEVEL_PRODUCT}, {"/", LEVEL_PRODUCT},  {"%", LEVEL_PRODUCT},  {"^", LEVEL_BIT_XOR},
    };
    const char *start = cursor->next;
    for (int k = 0; k < COUNT_OF(operators); k++) {
        if (!accept(cursor, operators[k].token))
            continue;
        if (operators[k].level >= level)
            return &operators[k];
        break;
    }
    cursor->next = start;
    return NULL;
}

static Quantity parse_operators(Cursor *cursor, int level);

static Quantity parse_prefixed(Cursor *cursor, int level)
{
    if (level <= LEVEL_NOT && accept(cursor, "not"))
        return apply(cursor, "not", (Quantity[]){parse_operators(cursor, LEVEL_NOT)}, 1);
    if (accept(cursor, "-"))
        return apply(cursor, "negate", (Quantity[]){parse_operators(cursor, LEVEL_SIGN)}, 1);
    return accept(cursor, "+") ? parse_operators(cursor, LEVEL_SIGN) : parse_primary(cursor);
}

/* The rest of `a + b - c`, `a and b and c` or `a or b or c`, which is taken as one call. */
static Quantity parse_chain(Cursor *cursor, Quantity first, const Operator *found)
{
    const char *name = found->level == LEVEL_SUM ? "+" : found->token;
    LIST(Quantity) operands = {0};
    PUSH(cursor->arena, operands, first);
    for (; found; found = accept_operator(cursor, found->level)) {
        Quantity operand = parse_operators(cursor, found->level + 1);
        PUSH(cursor->arena, operands, *found->token == '-' ? apply(cursor, "negate", &operand, 1) : operand);
    }
    return apply(cursor, name, operands.items, operands.count);
}

static Quantity parse_operators(Cursor *cursor, int level)
{
    if (cursor->depth >= MAXIMUM_EXPRESSION_DEPTH)
        return fail(cursor,
                    arena_format(cursor->arena, "it is nested more than %d levels deep", MAXIMUM_EXPRESSION_DEPTH));
    cursor->depth++;
    Quantity left = parse_prefixed(cursor, level), right = left;
    bool after_comparison = false;
    for (const Operator *found; (found = accept_operator(cursor, level));) {
        if (found->level == LEVEL_SUM || found->level <= LEVEL_AND) {
            left = parse_chain(cursor, left, found);
            continue;
        }
        /* a < b < c means a < b and b < c. */
        bool chained = after_comparison && found->level == LEVEL_COMPARE;
        Quantity first = chained ? right : left;
        right = parse_operators(cursor, found->level == LEVEL_POWER ? LEVEL_SIGN : found->level + 1);
        Quantity result = apply(cursor, found->token, (Quantity[]){first, right}, 2);
        left = chained ? apply(cursor, "and", (Quantity[]){left, result}, 2) : result;
        after_comparison = found->level == LEVEL_COMPARE;
    }
    cursor->depth--;
    return left;
}

static Quantity parse_expression(Cursor *cursor)
{
    Quantity when_true = parse_operators(cursor, LEVEL_OR);
    if (!accept(cursor, "if"))
        return when_true;
    Quantity condition = parse_operators(cursor, LEVEL_OR);
    expect(cursor, "else");
    cursor->depth++;
    Quantity when_false = parse_expression(cursor);
    cursor->depth--;
    return apply(cursor, "if", (Quantity[]){condition, when_true, when_false}, 3);
}

static Sym parse_size(Cursor *cursor, bool is_tested)
{
    Quantity size = quantity_settled(cursor->parser, parse_expression(cursor));
    if (cursor->parser->problem)
        size = fail(cursor, NULL);
    if (size.kind != QUANTITY_INTEGER)
        size = fail(cursor, "it is not an integer ('//' divides integers)");
    if (sym_table_overflowed(cursor->parser->table))
        size = fail(cursor, "a number in it does not fit in 64 bits, or it has too many terms or factors");
    return is_tested ? quantity_as_test(size).value : size.value;
}

static Cursor start_parsing(SizeParser *parser, const char *text)
{
    Arena *arena = sym_table_arena(parser->table);
    parser->problem = NULL;
    return (Cursor){parser, arena, text, text, {arena}};
}

static Sym parse_whole_text(SizeParser *parser, const char *text, bool is_tested)
{
    Cursor cursor = start_parsing(parser, text);
    Sym size = parse_size(&cursor, is_tested);
    if (peek(&cursor))
        fail_expecting(&cursor, "an operator");
    if (parser->problem)
        return NULL;
    text_append(&cursor.reworded, cursor.copied);
    parser->reworded = text_string(&cursor.reworded);
    return size;
}

Sym size_parse(SizeParser *parser, const char *text)
{
    return parse_whole_text(parser, text, false);
}

Sym size_try(SizeParser *parser, const char *text, bool *overflowed)
{
    uint64_t overflows = sym_overflow_count(parser->table);
    Sym size = size_parse(parser, text);
    *overflowed = !sym_attempt_fits(parser->table, overflows);
    return size;
}

Sym condition_parse(SizeParser *parser, const char *text)
{
    Sym condition = parse_whole_text(parser, text, true);
    if (!condition || sym_is_condition(condition))
        return condition;
    parser->problem = "it is a number, not a condition";
    return NULL;
}

static Shape parse_shape(Cursor *cursor)
{
    SymList sizes = {0};
    expect(cursor, "[");
    while (peek(cursor) && peek(cursor) != ']') {
        PUSH(cursor->arena, sizes, parse_size(cursor, false));
        if (LAST(sizes)->range.maximum < 0)
            fail(cursor, "a size is negative (give a free size a name, such as 'batch')");
        if (sizes.count > MAXIMUM_RANK)
            fail(cursor, arena_format(cursor->arena, "it has more than %d dimensions", MAXIMUM_RANK));
        if (!accept(cursor, ","))
            break;
    }
    expect(cursor, "]");
    return (Shape){sizes.count, sizes.items};
}

bool shape_parse(SizeParser *parser, const char *text, Shape *shape, const char **rest)
{
    Cursor cursor = start_parsing(parser, text);
    *shape = parse_shape(&cursor);
    *rest = cursor.next;
    return !parser->problem;
}

bool type_parse(SizeParser *parser, const char *text, DType *dtype, Shape *shape, const char **rest)
{
    Cursor cursor = start_parsing(parser, text);
    peek(&cursor);
    const char *name = take(&cursor, strcspn(cursor.next, "[ "));
    if (!strcmp(name, "b8")) /* as PyTorch prints it */
        *dtype = DTYPE_BOOL;
    else if (!dtype_parse(name, dtype))
        fail(&cursor, arena_format(cursor.arena, "'%s' is not a supported element type", name));
    *shape = parse_shape(&cursor);
    if (rest)
        *rest = cursor.next;
    else if (peek(&cursor))
        fail_expecting(&cursor, "nothing more");
    return !parser->problem;
}

Sym input_size(SizeParser *parser, const SourceInput *input, const SizePath *path)
{
    if (!path->has_dimension)
        return input->scalar;
    int64_t rank = input->shape.rank, dimension = path->dimension;
    if (dimension >= -rank && dimension < rank)
        return input->shape.sizes[dimension < 0 ? dimension + rank : dimension];
    parser->problem =
        arena_format(sym_table_arena(parser->table), "input '%s' has no dimension %" PRId64, input->name, dimension);
    return NULL;
}
