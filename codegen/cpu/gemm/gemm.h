/* How a matmul is cut into register tiles. tiling.c chooses, pack.c lays a strip of b out, microkernel.c computes one
 * tile with the products of dots.c, epilogue.c stores it, and gemm.c makes the loops around them. */
#ifndef FXC_CODEGEN_CPU_GEMM_GEMM_H
#define FXC_CODEGEN_CPU_GEMM_GEMM_H

#include "codegen/cpu/cpu.h"
#include "codegen/cpu/gemm/register_tile.h"

enum {
    LOW_TILE = 4,           /* rows that still keep the multiply-add units busy */
    SHARED_STRIP_TILES = 3, /* from so many, a strip's tiles prefetch the next strip between them */
};

/* Axes as nested loops, outermost first, with neighbours that run on in memory merged into one. */
typedef struct {
    SymList all;
    int count;                 /* at least 1 */
    Sym axes[MAXIMUM_RANK];    /* the last of each merged run, which steps for all of it */
    Sym extents[MAXIMUM_RANK]; /* of each run */
} Nest;

/* Neighbours merge where each of the indices runs on from one to the next. */
Nest nest_of(SymTable *table, SymList axes, SymList indices);
void nest_bind(Point *point, const Nest *nest, const Sym *positions);
void nest_bind_flat(Point *point, const Nest *nest, Sym position);

/* A position that moves through a nest by carries, which cost less than a division for each. */
typedef struct {
    const Nest *nest;
    KirVariable digits[MAXIMUM_RANK];
} NestCursor;

NestCursor cursor_at(Lowering *lowering, const Nest *nest, Sym position);
void cursor_read(Lowering *lowering, const NestCursor *cursor, Sym *positions);
/* After the last position comes the first. */
void cursor_advance(Lowering *lowering, const NestCursor *cursor);

/* A task is one tile. Tasks are in the order [batch, row block, column tile, tile in the block], and those that
 * differ in the last alone are a strip: they share their part of b. */
typedef struct {
    const Target *target;
    const Matmul *matmul;
    const Expression *b; /* the load under its second operand that moves the most bytes, or NULL */
    int panel;           /* in which all those loads lie, or 0 */
    DType dtype;         /* of the sums */
    SymList batch;
    bool rows_first; /* the row block comes before the batch, whose members lie side by side in each row of a */
    Nest rows, stored_rows, k; /* rows as the matmul sees them, and as the epilogue does */
    Sym column;
    int depth; /* of a dot instruction, or 0. Its axis is not in `k`, and its group is one 32-bit element. */
    Sym depth_axis;
    int block_loops; /* the outer K loops, which step from block to block */
    bool has_blocks;
    bool holds_totals;    /* of the blocks, in registers */
    bool has_narrow_sums; /* of two i16 each, for bytes times nibbles where no instruction sums quads */
    bool pairs_steps;     /* a matrix instruction takes two steps of K and two rows */
    Sym row_count, k_count;

    int lanes, vectors, width; /* width = lanes * vectors columns in a tile */
    int unit;                  /* columns of b that may be read together: a panel or one vector */
    bool masks_columns;
    bool packs; /* the kernel copies each strip of b into the scratch, as sums' elements in rows of `width` */

    /* The first `short_tiles` tiles have one row less than `height`, so that all end exactly at the last row. */
    int height;
    Sym row_blocks, block_tiles, short_tiles;
    /* If not 0, that holds for each *line* of so many rows, along which all accesses move evenly. Then a tile needs no
     * division for each of its rows, and the last block of tiles may be short. */
    int64_t line, line_tiles;
    bool has_short_code; /* otherwise short tiles compute a row that they drop */

    int unroll;
    bool prefetches;           /* so few rows use b that reading it is the whole cost */
    bool streams;              /* and its panels are long enough to read in several places at once */
    bool keeps_b;              /* all of it stays in the cache, while many rows pass by */
    int64_t row_prefetch_step; /* then, if not 0: bytes of a later tile's rows to prefetch in each trip */
    bool stores_sums;          /* the epilogue runs on the registers */
    Sym k_blocks;              /* along the outermost K loop */
    int64_t k_length;          /* of one; 0 when K is not blocked */
    int group_strips;          /* strips that go through the K blocks together */
} Tiling;

/* What a launch's condition says of the sizes. 0 stands for no limit. */
typedef struct {
    int rows, columns;
    int height; /* of a tile */
} TileLimits;

/* It also serves the other matmuls that have this one's N. */
Tiling choose_tiling(Arena *arena, const Target *target, const Kernel *kernel, const Matmul *matmul, TileLimits limits);
Tiling tiling_for(Arena *arena, Tiling tiling, const Kernel *kernel, const Matmul *matmul);
/* By id: the expressions that one is made from, with itself. */
const bool *find_parts(Arena *arena, const Kernel *kernel, const Expression *whole);

/* Of b, for one step of K. */
static inline int64_t step_bytes(const Tiling *tiling)
{
    if (!tiling->b)
        return (int64_t)tiling->width * dtype_bytes(tiling->dtype);
    Sym last = tiling->k.axes[tiling->k.count - 1];
    bool shares_bytes = sym_is(sym_extent(last), 2) && !expression_depends_on(tiling->b, last);
    return tiling->width * larger(tiling->depth, 1) * dtype_bytes(tiling->b->dtype) / (1 + shares_bytes);
}

typedef struct {
    Point *batch; /* binds the batch axes */
    Sym column_tile, first_row;
    int rows;
    bool may_pass_end;      /* of the rows */
    Sym k_begin, k_steps;   /* of the outermost K loop */
    KirValue upcoming;      /* bytes to prefetch meanwhile, or NULL... */
    KirValue upcoming_step; /* ...and how far to move along them in each trip of the innermost loop */
    int upcoming_lines;     /* prefetches in each trip */
    int upcoming_cache;
    KirValue drops_last_row; /* with stores_sums: whether this is a short tile; NULL for never */
    KirValue a_rows; /* if not NULL, a is read from here, in rows of `a_stride`, from the tile's first and k_begin */
    Sym a_stride;
    KirValue b_panel; /* if not NULL, b is read from here, where pack_strip has put it */
    KirValue results; /* where the result goes, in rows of `results_stride` that are aligned as vectors */
    Sym results_stride;
    KirValue adds; /* whether the result is added to what is there; NULL for never */
} Tile;

/* The position, or the last one if it is past the end: what a tile computes there is dropped. */
Sym clamped(Lowering *lowering, Sym position, Sym extent);
/* One vector of the tile's columns. */
Point *tile_columns(Lowering *lowering, const Tiling *tiling, const Tile *tile, int vector);
/* The operand at a point of those, or of a row, as a vector of the sums' type. */
KirValue operand_vector(const Tiling *tiling, Point *point, int which);
/* Where a vector of the tile's panel is, at these positions in the K loops. */
KirValue panel_address(Lowering *lowering, const Tiling *tiling, const Tile *tile, const Sym *k, Sym vector);
/* Of a panel with that many steps of the outermost K loop. */
Sym panel_elements(const Tiling *tiling, Sym k_steps);
void pack_strip(Lowering *lowering, const Tiling *tiling, const Tile *tile);

/* Narrow sums start from these, and take their start when they are finished as i32. */
KirValue narrow_zeros(const Lowering *lowering, const Tiling *tiling);
KirValue dot_finish(const Tiling *tiling, KirValue sums, KirValue start);
KirValue dot_add(const Tiling *tiling, KirValue sums, KirValue a, KirValue b);
/* Two rows' sums as two 2 x 2 matrices, and back. */
void dot_exchange(KirVariable upper, KirVariable lower);
/* a[row][step] and b[step], into such matrices. */
void dot_add_matrices(KirVariable upper, KirVariable lower, KirValue a[2][2], const KirValue *b);

void multiply_tile(Lowering *lowering, const Tiling *tiling, const Tile *tile);
/* Runs the kernel's stores on the tile's first `rows` rows, with the results of its last `count` matmuls
 * one tile after another. */
void run_epilogue(Lowering *lowering, const Tiling *tiling, const Tile *tile, Sym rows, int count);
/* Fetches what that will read, so that the wait for memory passes while the tile is multiplied. */
void prefetch_epilogue(Lowering *lowering, const Tiling *tiling, const Tile *tile, Sym rows);
/* Whether a tile takes so little time that a copy of the epilogue for each register pays. */
bool stores_sums(const Tiling *tiling, const Kernel *kernel);
void store_sums(Lowering *lowering, const Tiling *tiling, const Tile *tile, KirVariable sums[][MOST_TILE_VECTORS]);

#endif
