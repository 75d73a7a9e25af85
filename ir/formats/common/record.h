/* What PyTorch recorded of a tensor, as every format reads it and as a .graph file spells it:
 * "f32[n, ?] dim_order[1, 0]", "f32[n, 3] contiguous" or "f32[n, 3] strides[6, 2] offset[1]". */
#ifndef FXC_IR_FORMATS_COMMON_RECORD_H
#define FXC_IR_FORMATS_COMMON_RECORD_H

#include "ir/formats/common/size_parser.h"
#include "lib/base/map.h"

/* Resolves the names that `known` does not, which stand for sizes that depend on data, to late symbols. */
typedef struct {
    SizeParser parser, known;
    Map unknown;
} RecordParser;

void record_parser_start(RecordParser *record, SizeParser known);
/* The late symbol for a name, or for any other text that stands for a size. */
Sym record_unknown(RecordParser *record, const char *name);

/* `sizes`, `strides` and `offset` may hold late symbols. `strides` is NULL when they were not recorded. */
SourceType *record_create(SymTable *table, DType dtype, Shape sizes, const Sym *strides, Sym offset);

/* These give false or NULL after setting the parser's problem. An empty text is no layout. */
bool layout_parse(SizeParser *parser, const char *text, int rank, SourceLayout *layout);
SourceType *record_parse(RecordParser *record, const char *text);

/* With a space before it, unless it is empty. */
const char *layout_text(Arena *arena, SourceLayout layout, int rank);
const char *record_text(Arena *arena, const SourceType *type);

#endif
