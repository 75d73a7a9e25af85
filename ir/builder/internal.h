/* What the files of the builder share. */
#ifndef FXC_IR_BUILDER_INTERNAL_H
#define FXC_IR_BUILDER_INTERNAL_H

#include "ir/builder/builder.h"

/* builder.c */

Value build_harmless_value(Builder *b);
/* Whether building may go on with this shape; otherwise an error has been reported. */
bool build_admit_shape(Builder *b, Shape shape);
/* "node 'NAME' (TARGET): MESSAGE" */
const char *build_message_with_origin(const Builder *b, const char *message);
/* Appends a copy of `node` to the current block, or finds an equal one in scope. All it points to may be temporary. */
Value build_add_node(Builder *b, Node node, const Value *operands, int count);

/* elementwise.c */

/* The size that stands for two, which are required to be equal. `x` and `y` are for the message. */
Sym build_agree_on_size(Builder *b, Sym first, Sym second, Shape x, Shape y);
Value build_add_check(Builder *b, Value x, Value ok, const char *message, bool at_load);

/* fold.c */

/* The elements of an i64 or bool generator; otherwise NULL. */
Sym build_value_expression(Builder *b, Value value);
/* A simpler value that equals the elementwise op exactly, or NULL. */
Value build_fold_elementwise(Builder *b, Op op, DType dtype, const Value *operands);

/* generators.c */

Value build_zeros(Builder *b, DType dtype, Shape shape);

/* host.c */

/* The value of a 0-d i64 that sizes and constants decide, also by way of f64; otherwise NULL. */
Sym build_host_expression(Builder *b, Value x);

/* movement.c */

/* `x` with a shape of the same rank whose sizes are required to equal its own. */
Value build_conform(Builder *b, Value x, Shape shape);
bool build_admit_axis(Builder *b, Value x, int axis);
Sym build_is_within(Builder *b, Sym coordinate, Sym size); /* 0 <= coordinate < size */

/* wide_scatter.c */

/* As ir_scatter, for a sum or a product into a half type. */
Value build_wide_scatter(Builder *b, Value base, Value values, IndexMap map, const Value *indices, int count,
                         Op combine, bool distinct);

/* A remembered node that equals this one and is in scope, or NULL. */
Value build_find_equal(const Builder *b, Value wanted);
Value build_remember(Builder *b, Value node);
/* Makes room to remember that many. */
void build_expect_nodes(Builder *b, size_t count);

#endif
