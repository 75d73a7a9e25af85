/* Tile kernels whose batches differ by data, as the blocks of a grouped matmul do: in the matrix that each looks up,
 * and in how many of its rows it uses. */
#ifndef FXC_CODEGEN_LOWER_GROUPED_H
#define FXC_CODEGEN_LOWER_GROUPED_H

#include "codegen/lower/lower.h"

/* `axes`, and the variables of the lookups that only the batch decides. A whole tile has one value for each. */
SymList with_batch_lookups(Arena *arena, const Kernel *kernel, SymList axes);
/* Whether the load's place follows from its axes and those lookups. */
bool is_addressed_by_axes(const Kernel *kernel, const Expression *load);
/* Evaluates those lookups now, so that the loops along K find them ready. */
void lower_batch_lookups(Point *batch);
/* Whether the epilogue discards the products of each batch's last rows. It must still run on those. */
bool has_unused_rows(const Kernel *kernel);
/* False if the epilogue discards the products of this row and of all later ones; NULL if it never does. */
KirValue lower_row_is_used(Point *batch, Sym row);

#endif
