/* One launch of chained matmuls in the making. attention.c makes its loops and products. */
#ifndef FXC_CODEGEN_CPU_GEMM_ATTENTION_H
#define FXC_CODEGEN_CPU_GEMM_ATTENTION_H

#include "codegen/cpu/gemm/gemm.h"

enum { GRANULE = 32 }; /* keys that go through exp at once; a row of scores is padded to that */

typedef struct {
    Tiling tiling;
    KirValue panels; /* of its b in the scratch, if it packs */
    Sym panel_elements;
    KirVariable packed; /* how much of those is there: strips for a chained matmul, and otherwise keys */
    KirValue sums;      /* of a matmul that the epilogue reads, in rows of `sums_stride` */
    Sym sums_stride;
} Product;

typedef struct {
    Lowering *lowering;
    const Expression *softmax; /* NULL if the scores are the weights */
    Product products[2 * MOST_CHAINED];
    int chained, count; /* the first so many of them are chained */
    Sym row_axis, key_axis;
    int lanes, block_rows;
    int block_keys, key_unit; /* a block of keys starts at a multiple of the unit, where all the strips do */
    int stride;               /* of the scores' rows */
    bool has_one_block;
    Sym keeps_panels; /* a head has several tasks; otherwise only the panels in use are kept */

    /* In the scratch. The k-th chained matmul's results make way for the weights of the k-th later one. */
    KirValue scores[MOST_CHAINED];
    KirValue peaks, earlier_peaks; /* one for each row: up to this block of keys, and before it */
    KirValue totals;               /* a vector for each row */
    KirValue scales;               /* one for each row, if the weights are to be normalised */

    KirVariable moderate_keys; /* of the head: where the search for one that is not has got to */

    Point *batch;
    Sym first_row, rows; /* of the task */
    Sym first_key, keys; /* of the block */
    KirValue follows;    /* whether a block came before; NULL if there is only one */
    KirValue normalises; /* a softmax's second walk, with the peaks and totals of the first */
    KirValue drops;      /* whether the backward's negligible weights may go; NULL in other kernels */
} Attention;

static inline KirValue row_in(const Attention *attention, KirValue matrix, Sym stride, Sym row)
{
    return kir_offset(matrix, lower_sym(attention->lowering, sym_multiply(row, stride)));
}

static inline KirValue row_of_scores(const Attention *attention, int which, Sym row)
{
    return row_in(attention, attention->scores[which], sym_constant(row->table, attention->stride), row);
}

/* The keys of a task (key_range.c). */

typedef struct {
    KirValue begin, end;
} KeyRange;

static inline KirValue whole_granules(KirValue keys)
{
    return kir_binary_int(OP_AND, kir_add_int(keys, GRANULE - 1), -GRANULE);
}

Span attention_granule(const Attention *attention, KirValue first);
/* A count or a position of keys as an index variable. */
Sym attention_keys(const Attention *attention, KirValue count);
bool attention_scans_mask(const Kernel *kernel);
/* From the matmul's k_end: the end of all the keys, or of a granule. */
KirValue attention_key_end(const Attention *attention);
/* A multiple of the unit, and not past the end, which a mask in memory may lower. */
Sym attention_first_key(const Attention *attention, Sym *end);

/* How large the operands and the sums are (magnitudes.c). */

/* Whether terms of these keys, outside `kept`, may go if their weights are negligible. Both begin at granules. */
KirValue attention_may_omit(const Attention *attention, KeyRange keys, KeyRange kept);
KirValue attention_sums_are_finite(const Attention *attention);

/* Between the products, and after them (weights.c). */

/* At a row of the task. */
Point *attention_row(const Attention *attention, Sym row);
void attention_start_rows(const Attention *attention);
/* Turns a block's products into the weights of the later matmuls, and brings a softmax's sums to its new peaks. */
void attention_weigh(const Attention *attention);
KirValue attention_has_peak_below(const Attention *attention, double least);
/* For a walk that normalises. */
void attention_keep_scales(const Attention *attention);
/* Runs the kernel's stores. */
void attention_finish_rows(const Attention *attention);

#endif
