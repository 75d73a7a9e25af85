/* The parts of a tiled matmul, which matmuls and attention share: operands copied to shared memory through a
 * pipeline, sums in registers, and an epilogue that goes back through shared memory to make its stores wide. */
#ifndef FXC_CODEGEN_CUDA_GEMM_TILE_H
#define FXC_CODEGEN_CUDA_GEMM_TILE_H

#include "codegen/cuda/cuda.h"

/* Shared memory (shared.c). */

/* How the 16-byte chunks of a line are permuted, so that the accesses to it meet no bank twice. */
typedef enum {
    SWIZZLE_NONE,
    SWIZZLE_LINES,  /* for reading the same chunk of eight lines */
    SWIZZLE_SUMS,   /* for writing two chunks of four lines, and reading every other chunk of one */
    SWIZZLE_PAIRS,  /* the same, where the four are every other line */
    SWIZZLE_PANELS, /* as SWIZZLE_LINES, in panels of eight chunks that each have all the lines: for TMA and wgmma */
} Swizzle;

/* Lines of elements, at `start` bytes into the block's dynamic memory. */
typedef struct {
    DType dtype;
    int lines, length;
    Swizzle swizzle;
    int start;
} SharedTile;

static inline int chunk_elements(DType dtype)
{
    return CHUNK_BYTES / dtype_bytes(dtype);
}

int tile_bytes(const SharedTile *tile);
/* Gives the tile its start, and moves `end` past it. */
void tile_place(SharedTile *tile, int *end);
/* `stage` is a further offset in bytes, or NULL. */
KirValue tile_address(Lowering *lowering, const SharedTile *tile, Sym line, Sym element, KirValue stage);

/* Steps [first, end) of `extent`. While one is used, the next stages - 1 are on their way. */
typedef struct {
    Sym first, end, extent;
    int stages, stage_bytes;
    void (*fetch)(void *context, Sym step, KirValue stage);
    void (*use)(void *context, Sym step, KirValue stage);
    void *context;
} Pipeline;

/* Also waits for the copies that were started before it. Afterwards shared memory is free. */
void pipeline_run(Lowering *lowering, const Pipeline *pipeline);

/* Operands (operand.c). */

typedef struct {
    const Expression *value;
    const Expression *load; /* that it is, under at most a cast; NULL if it is computed */
    SymList breadth, k;     /* the axes of its rows or columns, and those that are summed over */
    bool transposed;        /* memory, and so a line of the tile, runs along the breadth */
    Vectors vectors;        /* of one copy */
    bool tensor_cores;      /* bytes, the half types, and f32 as TF32 if the schedule then sets it */
    SharedTile tile;
    bool feeds_wgmma;
    const struct TensorLayout *layout; /* NULL unless TMA copies it */
    const Kernel *kernel;
} Operand;

Sym at_position(Sym value, Sym axis, Sym position);
const TileFamily *tile_family(const CudaParameters *parameters, const Operand *operand);

/* `proved` is as in choose_vectors. The tile is left for operand_shape. */
Operand operand_for(const Kernel *kernel, SymTable *table, const Expression *value, SymList breadth, SymList k,
                    bool proved);
void operand_shape(Operand *operand, int breadth, int k);
/* That a thread needs for elements which are too small for cp.async. */
int passing_registers(Grid grid, const Operand *operand);
/* Starts to copy the tile at these first positions, with zeros past the ends. `batch` binds the other axes. */
void operand_fetch(Grid grid, const Operand *operand, Point *batch, Sym breadth, Sym k, KirValue stage);

/* Accumulators (multiply.c). */

/* Which rows, or columns, of a tile a thread has: `count` of them, in runs that alternate among `threads` threads. */
typedef struct {
    Sym first, thread; /* of the warp's share; and which of those threads this is */
    int threads, run, count;
} Share;

Sym share_position(const Share *share, int e);

typedef struct {
    Grid grid;
    DType dtype;
    int tile_rows, tile_columns;
    Share rows, columns;  /* threads that differ in their columns are neighbours in the warp */
    KirVariable *entries; /* row by row */
} Accumulator;

/* Zeros, shared out to suit the operands. */
Accumulator accumulator_create(Grid grid, TileShape shape, const Operand *a, const Operand *b);
/* Asks for no more blocks on a multiprocessor than leave each thread registers for its sums and `others`. Left to
 * itself, ptxas spills to fit one more. */
void accumulator_reserve_registers(const Accumulator *accumulator, int others);
KirValue add_product(KirValue a, KirValue b, KirValue sum);
/* Adds the product of two tiles, over their whole K. */
void accumulate_tiles(const Accumulator *accumulator, const Operand *a, KirValue a_stage, const Operand *b,
                      KirValue b_stage);
/* The same for the half types, where `a` is in registers, as the sums of an earlier matmul with these rows lie. */
void accumulate_held(const Accumulator *accumulator, const KirValue *a, const Operand *b, KirValue b_stage);

/* Epilogues (epilogue.c). */

typedef struct {
    SymList rows, columns;
    bool transposed; /* the stores run along the rows */
    Vectors vectors;
} Output;

Output output_for(Scheduler *scheduler, const Kernel *kernel, bool proved);

/* Where a block's tile lies. */
typedef struct {
    Point *batch;
    Sym row, column;
    Sym tile, tiles; /* its number among all the launch's */
    Sym part, parts; /* of K */
    Sym used_parts;  /* the first so many take part, which data may decide */
} TilePlace;

/* Runs the kernel's stores on the accumulators of its last `count` matmuls. */
void output_store(const Output *output, const Accumulator *accumulator, int count, const TilePlace *place);
/* The same where each warp has 16 whole rows. It waits for no other warp, and uses only its own WARP_EPILOGUE_BYTES of
 * those from `start` on. */
enum { WARP_EPILOGUE_BYTES = 4096 };
void output_store_by_warps(const Output *output, const Accumulator *accumulator, int count, const TilePlace *place,
                           int start);

/* Operands that are computed from narrower loads (narrow.c). */

enum { LONGEST_RUN = 32 };

/* What a run reads of one load. */
typedef struct {
    const Expression *load;
    int span;               /* elements, from the first lane's on */
    int picks[LONGEST_RUN]; /* which of them each lane takes */
    bool moves;             /* along K */
} RunLoad;

typedef struct {
    const Expression *value;
    int lanes; /* along K, in whole chunks of the value; 0 if the operand has no such runs */
    int bytes; /* of the widest load */
    LIST(RunLoad) loads;
} NarrowRun;

NarrowRun narrow_run(Arena *arena, const Operand *operand, int most_lanes);
/* The same for a second operand, if a thread can hold its share of this tile. */
NarrowRun narrow_run_in_tile(Arena *arena, const Operand *operand, TileShape shape);
/* A value for each load, at a point that is one run. What does not move comes from `earlier`, unless that is NULL. */
const KirValue *narrow_load(Lowering *lowering, const NarrowRun *run, Point *point, const KirValue *earlier);
/* The operand from those values (unpack.c). It is arbitrary where the point is masked. */
KirValue unpack_run(const NarrowRun *run, Point *point, const KirValue *held);

/* A second operand on its way to its tile, with the next step's loads in registers. */
typedef struct {
    Grid grid;
    const Operand *operand;
    const TilePlace *place;
    NarrowRun run;
    int copies; /* runs of one thread; 0 if the operand is for operand_fetch */
    KirVariable *held;
    int registers; /* that those take */
} NarrowFetch;

NarrowFetch narrow_begin(Grid grid, const Operand *operand, TileShape shape, const TilePlace *place, Sym first_step);
/* For each step in turn, up to `end`. */
void narrow_fetch(const NarrowFetch *fetch, Sym step, Sym end, KirValue stage);

/* Split-K (split.c). */

/* Into how many parts a launch with this condition splits K: a host expression, which is 1 if it never does. */
Sym split_parts(Sym condition, Sym tiles, Sym k, int least_k, int blocks_wanted);

/* Into how many parts a matmul's K is split, given its tiles. */
Sym product_parts(const CudaParameters *parameters, Sym condition, Sym tiles, Sym k, int blocks_wanted);
/* Whether so many tiles, with K split, give at least half of the multiprocessors a block. */
bool fills_device(const CudaParameters *parameters, Sym tiles, Sym k);

/* What a thread has found in its block's part of K. */
typedef struct PartialSums {
    LIST(KirVariable) variables; /* of one type */
    Sym has_rows;                /* otherwise they are never used */
    /* Joins to the variables what they were in another part. */
    void (*merge)(const struct PartialSums *sums, const KirValue *others);
    const void *context;
} PartialSums;

void merge_by_adding(const PartialSums *sums, const KirValue *others);
void add_partial_sums(PartialSums *sums, const Accumulator *accumulator);
/* Whether this block is the one to finish the tile. Then its variables hold all of K. Shared memory must be free. */
KirValue split_join(Scheduler *scheduler, Grid grid, const TilePlace *place, const PartialSums *sums);

#endif
