/* Rewrites PTX that ptxas, and so the driver's JIT, assembles wrongly. It works on the text because LLVM makes
 * negations, minima and maxima of its own as late as instruction selection.
 *
 * 1. From sm_90 on, two signed minima, or maxima, of 16 or 32 bits become one VIMNMX3, which loses the sign of a
 * negated operand. ptxas also finds negations itself: `i - x` and `i * x` become one when it unrolls the loop over i.
 * 2. A 16-bit negation or magnitude is computed in 32 bits and not wrapped, so -32768 widens to +32768.
 *
 * Every architecture gets the rewrites, since PTX for one is also compiled for all later ones. */
#include <string.h>

#include "codegen/cuda/ptx/ptx.h"

enum { MOST_OPERANDS = 4 };

/* A line of PTX. The opcode is "" unless the line is one unguarded instruction, and so is an absent operand. */
typedef struct {
    const char *text, *opcode;
    const char *operands[MOST_OPERANDS]; /* the destination first; each register of a vector counts as one */
    int count;
} Line;

typedef LIST(Line) LineList;

static Line parse_line(Arena *arena, const char *text)
{
    Line line = {text, "", {"", "", "", ""}};
    const char *end = strchr(text, ';');
    if (!end || end[1] || text[0] != '\t' || text[1] < 'a' || text[1] > 'z')
        return line;
    char *rest;
    line.opcode = strtok_r(arena_string(arena, text), " \t", &rest);
    for (char *word; line.count < MOST_OPERANDS && (word = strtok_r(NULL, " \t,;{}", &rest));)
        line.operands[line.count++] = word;
    return line;
}

static bool is(const Line *line, const char *prefix)
{
    return !strncmp(line->opcode, prefix, strlen(prefix));
}

static bool is_signed_extreme(const Line *line)
{
    return is(line, "min.s16") || is(line, "max.s16") || is(line, "min.s32") || is(line, "max.s32");
}

static bool is_natural_constant(const char *operand)
{
    return *operand >= '0' && *operand <= '9';
}

/* ---- Values that ptxas may reduce to a negation ---- */

static bool has_negative_term(const Line *line)
{
    if (is(line, "mul.") || is(line, "mad."))
        return !is_natural_constant(line->operands[2]);
    return is(line, "sub.") || is(line, "neg.s64") || is(line, "ld.local"); /* ptxas keeps local memory in registers */
}

/* Whether some values of the other operands make the result one of them. */
static bool may_fold(const Line *line)
{
    static const char *const prefixes[] = {"mov.", "cvt.", "selp.", "add.", "neg.",  "mul.", "mad.",
                                           "div.", "rem.", "and.",  "or.",  "xor.",  "not.", "shl.",
                                           "shr.", "shf.", "bfe.",  "bfi.", "min.u", "max.u"};
    for (int i = 0; i < COUNT_OF(prefixes); i++)
        if (is(line, prefixes[i]))
            return true;
    return false;
}

static bool is_suspect(const Map *suspects, const Line *line)
{
    if (strstr(line->opcode, ".f") || strstr(line->opcode, ".bf"))
        return false;
    if (has_negative_term(line))
        return true;
    for (int i = 1; i < line->count; i++)
        if (map_find_string(suspects, line->operands[i]) && may_fold(line))
            return true;
    return false;
}

/* A set of registers. Loops take more than one round. */
static Map find_suspects(Arena *arena, LineList lines)
{
    Map suspects = {0};
    for (size_t before = SIZE_MAX; before != suspects.count;) {
        before = suspects.count;
        FOR_EACH (line, lines) {
            if (!is_suspect(&suspects, line))
                continue;
            bool has_vector_result = strstr(line->text, "\t{");
            for (int i = 0; i < (has_vector_result ? line->count : 1); i++)
                if (line->operands[i][0] == '%')
                    *map_slot_string(arena, &suspects, line->operands[i]) = line;
        }
    }
    return suspects;
}

/* ---- Rewrites ---- */

/* A permutation that changes nothing, but that ptxas does not see through. */
static void write_opaque_copy(Text *text, const char *to, const char *from, bool narrow)
{
    if (narrow)
        text_format(
            text,
            "\tcvt.u32.u16 \t%%wide, %s;\n\tprmt.b32 \t%%wide, %%wide, %%wide, 0x3254;\n\tcvt.u16.u32 \t%s, %%wide;\n",
            from, to);
    else
        text_format(text, "\tprmt.b32 \t%s, %s, %s, 0x3254;\n", to, from, from);
}

static void write_extreme(Text *text, const Line *line, const Map *suspects)
{
    bool narrow = !strcmp(line->opcode + strlen("min."), "s16");
    const char *sources[] = {line->operands[1], line->operands[2]}, *copies[] = {"%left", "%right"};
    text_format(text, "\t{ .reg .b%d %%left, %%right;%s\n", narrow ? 16 : 32, narrow ? " .reg .b32 %wide;" : "");
    for (int i = 0; i < COUNT_OF(sources); i++)
        if (map_find_string(suspects, sources[i])) {
            write_opaque_copy(text, copies[i], sources[i], narrow);
            sources[i] = copies[i];
        }
    text_format(text, "\t%s \t%s, %s, %s;\n\t}\n", line->opcode, line->operands[0], sources[0], sources[1]);
}

static void write_line(Text *text, const Line *line, const Map *suspects)
{
    const char *result = line->operands[0], *a = line->operands[1], *b = line->operands[2];
    if (is(line, "neg.s16") || is(line, "neg.s32")) { /* -a = ~a + 1 */
        const char *bits = line->opcode + strlen("neg.s");
        text_format(text, "\tnot.b%s \t%s, %s;\n\tadd.s%s \t%s, %s, 1;\n", bits, result, a, bits, result, result);
    } else if (!strcmp(line->opcode, "sub.s16")) { /* a - b = a + ~b + 1, since a may turn out to be 0 */
        text_format(text, "\t{ .reg .b16 %%sum;\n\tnot.b16 \t%%sum, %s;\n\tadd.s16 \t%%sum, %%sum, %s;\n", b, a);
        text_format(text, "\tadd.s16 \t%s, %%sum, 1;\n\t}\n", result);
    } else if (is(line, "abs.s16")) {
        text_format(text, "\t{ .reg .b32 %%wide;\n\tcvt.s32.s16 \t%%wide, %s;\n\tabs.s32 \t%%wide, %%wide;\n", a);
        text_format(text, "\tcvt.u16.u32 \t%s, %%wide;\n\t}\n", result);
    } else if (is_signed_extreme(line) && (map_find_string(suspects, a) || map_find_string(suspects, b))) {
        write_extreme(text, line, suspects);
    } else {
        text_append(text, line->text);
        text_append(text, "\n");
    }
}

Bytes avoid_ptxas_faults(Arena *arena, Bytes ptx)
{
    LineList lines = {0};
    bool has_extremes = false;
    for (char *rest = arena_substring(arena, (const char *)ptx.bytes, ptx.length); rest && *rest;) {
        PUSH(arena, lines, parse_line(arena, strsep(&rest, "\n")));
        has_extremes |= is_signed_extreme(&LAST(lines));
    }
    Map suspects = has_extremes ? find_suspects(arena, lines) : (Map){0};
    Text text = {arena};
    FOR_EACH (line, lines)
        write_line(&text, line, &suspects);
    return text_bytes(&text);
}
