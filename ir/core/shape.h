/* The sizes of a tensor. */
#ifndef FXC_IR_CORE_SHAPE_H
#define FXC_IR_CORE_SHAPE_H

#include "ir/core/dtype.h"
#include "ir/sym/sym.h"

enum { MAXIMUM_RANK = 32 };

typedef struct {
    int rank;
    const Sym *sizes;
} Shape;

Shape shape_create(Arena *arena, const Sym *sizes, int rank);
Shape shape_with_size(Arena *arena, Shape shape, int axis, Sym size);
bool shape_equal(Shape a, Shape b);
bool shape_is_empty(Shape shape); /* a size is the constant 0 */
Sym shape_elements(SymTable *table, Shape shape);
/* The product of the sizes' likely values. */
double likely_product(const Sym *sizes, int count);
/* sym_index(d, size) for each dimension. */
void shape_indices(Shape shape, Sym *indices);
/* Whether `position`, an expression of those indices, numbers the elements row-major for some order of the dimensions,
 * which then goes to `order`, the slowest first. */
bool shape_order_of_position(Shape shape, Sym position, int *order);
/* Whether some order of the dimensions, which then goes to `order`, gives these strides without gaps or overlaps. */
typedef enum { NOT_DENSE, DENSE_BUT_FOR_ONES, DENSE } Density;
Density shape_dense_order(Shape shape, const Sym *strides, int *order);
bool order_is_identity(const int *order, int rank);
const char *shape_string(Arena *arena, Shape shape);             /* "[batch, 768]" */
const char *type_string(Arena *arena, DType dtype, Shape shape); /* "f32[batch, 768]" */

#endif
