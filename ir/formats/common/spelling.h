/* How names, literals and targets are spelled, in every format. */
#ifndef FXC_IR_FORMATS_COMMON_SPELLING_H
#define FXC_IR_FORMATS_COMMON_SPELLING_H

#include "ir/source/source.h"

/* Of the Python identifier that the text starts with; 0 when there is none. */
size_t identifier_length(const char *text);
bool is_identifier(const char *text);

/* An identifier in UTF-8 that is no literal, and no keyword of size expressions. */
bool can_name_symbol(const char *name);

/* Decimal, and the whole text. False beyond 64 bits. */
bool parse_integer(const char *text, int64_t *value);

/* None, a bool, an integer or a float, in Python's, YAML's or JSON's spelling. */
typedef enum { NOT_A_LITERAL, LITERAL, LITERAL_OUT_OF_RANGE } LiteralMatch;
LiteralMatch parse_literal(const char *text, Argument *literal);

/* The shortest text that parse_literal reads back as the same float. */
const char *format_real(Arena *arena, double value);

/* "torch.ops.aten.add.Tensor" and "aten::add.Tensor" give "aten.add.Tensor". */
const char *normal_target(Arena *arena, const char *target);

/* The role of the graph at `place` among those that a higher-order op takes; NULL when it takes fewer. */
const char *region_role(const char *target, int place);

/* "torch.channels_last" gives "channels_last"; NULL for what is no memory format or strided layout. */
const char *torch_constant(const char *text);

/* "f32[batch, 3]" */
const char *format_type(Arena *arena, DType dtype, Shape shape);

#endif
