/* Every number that steers a CUDA schedule. None affects the answer beyond the order of sums. */
#ifndef FXC_CODEGEN_CUDA_PARAMETERS_H
#define FXC_CODEGEN_CUDA_PARAMETERS_H

/* What a block computes of a matmul, and how much K each stage of its pipeline holds. All but `stages` are
 * powers of two, except that wgmma takes any multiple of 16 for `n`. A warp's share is at least 16 x 16 on tensor
 * cores, and 4 x 8 off them. */
typedef struct {
    int m, n, k;
    int row_warps, column_warps;
    int stages;
} TileShape;

enum { MOST_TILE_SHAPES = 12 };

/* The shapes for one kind of arithmetic. A list ends at a shape with no rows. */
typedef struct {
    int operand_cost; /* of fetching an element of an operand, in multiply-adds */
    TileShape products[MOST_TILE_SHAPES];
    TileShape few_rows; /* times a narrow weight */
    /* Here `n` counts keys, `k` is the largest head that the shape takes, and one warp has a whole row. */
    TileShape attentions[MOST_TILE_SHAPES];
} TileFamily;

typedef struct CudaParameters {
    int multiprocessors;
    int blocks_wanted; /* in a launch that is split to fill the device */

    int threads;        /* in a block of a kernel that streams through memory */
    int loads_per_trip; /* that a thread has in flight in a loop */
    int unrolled_cost;  /* instructions that the copies of a fused body may add up to */

    int resident_elements; /* of a row, in one thread's registers */
    int resident_threads;  /* that may share such a row */
    int resident_length;   /* that is planned for when a row's length is free and likely to be less */
    int sharing_rows;      /* in a block that keeps what they all load in shared memory */
    int split_trips;       /* a loop over a row must have this many before it is split, */
    int part_trips;        /* and each part gets at least this many */
    int summed_trips;      /* after which a running sum is set aside, to bound its rounding error */

    int transpose_side;
    int scatter_owners;

    int spare_registers; /* that a thread of a matmul may need beside its sums */
    int grouped_rows;    /* of tiles, that run together so as to share operands in the L2 cache */
    int split_depth;     /* a matmul must be this deep before it is split, */
    int part_depth;      /* and each part gets at least this much */
    int part_keys;       /* likewise for attention */

    TileFamily tensor_cores, multiply_adds, wgmma;
} CudaParameters;

/* What a tuning starts from. */
extern const CudaParameters built_in_cuda_parameters;

#endif
