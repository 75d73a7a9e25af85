/* A graph after bufferization: the steps that order its kernels, and their launches. */
#ifndef FXC_IR_PROGRAM_PROGRAM_H
#define FXC_IR_PROGRAM_PROGRAM_H

#include "ir/core/target.h"
#include "ir/program/kernel.h"
#include "lib/base/digest.h"

/* One compiled function, which many launches may share. */
typedef struct KernelCode {
    const char *kind; /* of schedule, such as "rows" */
    const char *name; /* a C identifier, unique in the library; NULL until equal functions are merged */
    Digest digest;    /* equal for functions that compile to the same */
    Bytes function;   /* from kir_encode; empty if the cache had `compiled` */
    Bytes compiled;
    int instructions;
    int threads;      /* on a GPU: in a block, along x */
    int shared_bytes; /* on a GPU: dynamic shared memory */
    int tensor_maps;  /* on a GPU, and as in PlanKernel, like the next */
    bool is_persistent;
    bool is_cold; /* it does too little work to repay LLVM's optimiser */
    LIST(const CustomOp *) applied;
    const char *library_call; /* the first that it makes to the maths library, as "sin of f64"; or NULL */
} KernelCode;

typedef struct {
    Buffer *buffer; /* NULL for the error word, an i32 that is 0 until a check fails */
    Sym offset;     /* in bytes */
} PointerArgument;

/* A CUDA kernel takes its tensor maps, the pointers, and as 64-bit integers the scalars that come before those which
 * describe the maps. A CPU kernel is
 *     void kernel(void *const *pointers, const int64_t *scalars, int64_t first_task, int64_t end_task, void *scratch)
 * and threads share the tasks below grid[0]. A launch with an empty grid is skipped. */
typedef struct {
    KernelCode *code;
    LIST(PointerArgument) pointers;
    SymList scalars;
    Sym grid[3];
    Sym condition;     /* the launch is skipped unless this holds: how a kernel has variants */
    Sym work;          /* CPU: about how many cycles all the tasks take on one core */
    Sym scratch_bytes; /* CPU: for each thread, aligned to 64 */
} Launch;

/* The work that one execution of a kernel stands for, whatever its schedule. */
typedef struct {
    Sym bytes_read, bytes_written;
    Sym weight_bytes;         /* of those read, the ones in weights and in what is prepared from them */
    Sym products;             /* two for each multiply-add of its matmuls */
    Sym other_flops;          /* outside its matmuls */
    const char *product_type; /* of the factors: a type's name or "tf32"; NULL without a matmul */
    bool has_integer_products;
    bool skips_keys; /* a mask lets it skip a part of this work */
} KernelCost;

typedef struct Step Step;
typedef LIST(Step *) StepList;

typedef enum {
    STEP_KERNEL,   /* kernel; scheduling fills in its launches and its cost */
    STEP_COPY,     /* all of source to destination */
    STEP_ALLOCATE, /* destination gets memory for its present size */
    STEP_READ,     /* waits, then symbol = source[0], an i64; the run fails if that is outside the symbol's range */
    STEP_ASSERT,   /* the run fails with `message` unless condition */
    STEP_IF,       /* condition ? body : alternative */
    STEP_LOOP,     /* for (symbol = 0; symbol < trips; symbol++) { test; if (!condition) break; body; } */
    STEP_PRINT,    /* prints pieces and values, in turn */
    STEP_CALL,     /* `call`, whose inputs and then outputs are in `values` */
} StepKind;

typedef struct {
    Buffer *buffer; /* row-major; NULL for `scalar` */
    Shape shape;
    Sym scalar;
} StepValue;

struct Step {
    StepKind kind;
    Kernel *kernel;
    LIST(Launch) launches;
    const KernelCost *cost;
    LIST(Buffer *) temporaries; /* that only its launches use */
    Buffer *source, *destination;
    Sym symbol, condition, trips; /* a loop may lack the condition or the trips */
    const char *message;
    StepList test, body, alternative;
    const char *const *pieces;
    LIST(StepValue) values;
    const ExternalCall *call;
    /* CPU: a loop of kernels whose trips may run at once, if each has its own copy of these buffers. */
    bool is_parallel;
    LIST(Buffer *) private_buffers;
    bool begins_writes;    /* the first in its list that may write state or an input */
    bool stops_at_failure; /* CPU: the run ends after it if the error word is set */
};

/* One variant of a library. */
typedef struct {
    const Target *target;
    Arena *arena;
    Arena **bodies; /* holds the kernels' expressions and stores */
    Graph *graph;   /* its interface alone */
    LIST(Buffer *) buffers;
    StepList prepare; /* run once at load; kernels and copies only, over constant sizes */
    StepList run;
    StringList messages;
    LIST(KernelCode *) codes;
    LIST(const CustomOp *) externals; /* those that its steps call */
} Program;

Buffer *program_add_buffer(Program *program, BufferKind kind, DType dtype, Sym elements, const char *name);

/* Once they have their launches, kernels need only their forms, pointers and origins. */
void program_release_bodies(Program *program);

/* Calls `visit` for each step in order, and for a region before the steps inside it. */
void steps_walk(StepList steps, void (*visit)(Step *step, void *context), void *context);

/* The same for the prepare steps, and then those of a run. */
void program_walk(const Program *program, void (*visit)(Step *step, void *context), void *context);

typedef enum { ACCESS_READ = 1, ACCESS_WRITE = 2 } AccessKind;
/* Calls `visit` for each buffer that the step itself touches, with what it may do to it, and perhaps more than once. */
void step_buffers(const Step *step, void (*visit)(Buffer *buffer, unsigned access, void *context), void *context);

/* Reports the first broken rule with STATUS_FAULT. */
bool program_verify(const Program *program, Diagnostics *diagnostics);
/* Without `bodies`, kernels show only their launches. */
void program_print(Text *text, const Program *program, bool bodies);

#endif
