/* The kernel IR: one function of structured control flow over typed scalars and vectors, built by a schedule.
 *
 * Instructions run in the order in which they are made. Pure ones are folded, shared, moved out of every loop that
 * their operands allow, and dropped when unused, so recomputing an index costs nothing. A value may be used only
 * while the scope that it was made in is open: carry it out of a loop or a branch in a variable. Wherever operands
 * must have equal lanes, a scalar is splatted. A misuse is an internal fault. */
#ifndef FXC_IR_KIR_KIR_H
#define FXC_IR_KIR_KIR_H

#include "ir/core/op.h"
#include "ir/core/target.h"
#include "lib/base/list.h"
#include "lib/base/text.h"

struct CustomOp;
typedef struct KirFunction KirFunction;
typedef struct KirInstruction *KirValue;
typedef struct KirVariable *KirVariable;

enum { KIR_MAXIMUM_LANES = 128 };

/* What the builders ask of a back end. */
typedef struct KirRules {
    /* A GPU thread has no vector registers, so there vectors are built lane by lane, where they fold better. */
    bool has_simd;
    bool converts_bf16;
    /* A float op that is no instruction, on operands with equal lanes. NULL if it must come from the maths library. */
    KirValue (*expand_math)(Op op, const KirValue *operands);
} KirRules;

/* Functions. All of a function's memory is in `arena`. */

KirFunction *kir_create(Arena *arena, const Target *target);
/* CUDA: the block's size, and how many blocks must fit on a multiprocessor (0 leaves that open). */
void kir_set_launch_bounds(KirFunction *function, int threads, int resident_blocks);
/* CUDA: says that all the function's results are rounded to half types, so its exponentials need only 16 good
 * bits. */
void kir_set_half_results(KirFunction *function);
/* Drops what is unused. The others here take only a finished function. */
void kir_finish(KirFunction *function);
void kir_print(Text *text, const KirFunction *function);
/* A tenth of its size in memory, and canonical: equal bytes compile to equal code. Decoding needs the ops that it
 * applies. */
void kir_encode(Text *text, const KirFunction *function);
KirFunction *kir_decode(Arena *arena, Bytes encoded, const Target *target, const struct CustomOp *const *applied);

/* Each call adds a parameter. Schedules get theirs from lower.h, which also records the launch's argument.
 * Loads through a pointer that is not `written` are shared, and on CUDA use the read-only cache. */
KirValue kir_pointer_parameter(KirFunction *function, DType dtype, bool written);
KirValue kir_scalar_parameter(KirFunction *function); /* i64 */

/* Values. A bool is one bit in a register and one byte in memory. A pointer's dtype is that of its elements. */

KirFunction *kir_function(KirValue value);
DType kir_dtype(KirValue value);
int kir_lanes(KirValue value); /* 1 for a scalar */
/* Whether the value is an integer or bool constant, the same in every lane. `integer` may be NULL. */
bool kir_is_integer(KirValue value, int64_t *integer);
/* Whether the scope that holds the value is still open. */
bool kir_is_visible(KirValue value);
/* How many loops lie around the value. Adding terms in this order lets the most of a sum leave the loops. */
int kir_loop_depth(KirValue value);

KirValue kir_constant(KirFunction *function, DType dtype, Scalar value);
KirValue kir_integer(KirFunction *function, DType dtype, int64_t value); /* converted to any dtype */
KirValue kir_real(KirFunction *function, DType dtype, double value);     /* rounded to a float dtype */

/* Elementwise ops, with exactly the meaning in ir/core/ops.def. Half types are computed in f32 and rounded back. */

KirValue kir_apply(Op op, const KirValue *operands); /* any but OP_CAST, OP_BITCAST and OP_CHECK */
KirValue kir_unary(Op op, KirValue a);
KirValue kir_binary(Op op, KirValue a, KirValue b);
KirValue kir_binary_int(Op op, KirValue a, int64_t b); /* b takes a's dtype */
KirValue kir_cast(KirValue value, DType dtype);
/* Keeps the bits, so the lanes change with the width: 8 x f16 is 4 x u32, lane 0 in the low bits. Not for bool. */
KirValue kir_bitcast(KirValue value, DType dtype);
KirValue kir_select(KirValue condition, KirValue when_true, KirValue when_false); /* also of pointers */
/* The only way to a fused multiply-add: a separate multiply and add each round. */
KirValue kir_multiply_add(KirValue a, KirValue b, KirValue c);

KirValue kir_add(KirValue a, KirValue b);
KirValue kir_subtract(KirValue a, KirValue b);
KirValue kir_multiply(KirValue a, KirValue b);
KirValue kir_less(KirValue a, KirValue b);
KirValue kir_equal(KirValue a, KirValue b);
KirValue kir_and(KirValue a, KirValue b);
KirValue kir_or(KirValue a, KirValue b);
KirValue kir_not(KirValue a);
KirValue kir_add_int(KirValue a, int64_t b);
KirValue kir_multiply_int(KirValue a, int64_t b);

/* Index arithmetic, which reads any integer type as unsigned. Accumulator, products, and shifts by constants are the
 * ops above, and cost one instruction. Dividing by zero does not trap, and gives any value. */

KirValue kir_divide_unsigned(KirValue a, KirValue b);
KirValue kir_remainder_unsigned(KirValue a, KirValue b);
KirValue kir_multiply_high(KirValue a, KirValue b);

/* Vectors. */

KirValue kir_splat(KirValue value, int lanes); /* a value that has those lanes already is returned */
KirValue kir_iota(KirFunction *function, DType dtype, int lanes);
KirValue kir_vector(const KirValue *scalars, int count);
KirValue kir_extract(KirValue vector, int lane); /* a scalar is every lane of itself */
/* Lane k is lane picks[k] of a followed by b, which have equal lanes; b may be NULL. */
KirValue kir_shuffle(KirValue a, KirValue b, const int *picks, int count);
KirValue kir_slice(KirValue vector, int first, int count);
/* Combines the lanes, by halves, with an op that COMBINES. */
KirValue kir_reduce(Op op, KirValue vector);
/* CPU: how many of two or more bools are true, as an i64. */
KirValue kir_count_lanes(KirValue mask);

/* Memory. Offsets count elements and are i32 (within 2^30 of zero) or i64. `alignment` is in bytes, with 0 for the
 * element's own. `mask` is NULL, a scalar bool or one for each lane: where it is false, memory is not touched and a
 * load gives zero. CUDA splits an access that has a vector mask or a small alignment into narrower ones. */

KirValue kir_offset(KirValue pointer, KirValue offset);
KirValue kir_offset_int(KirValue pointer, int64_t offset);
KirValue kir_pointer_cast(KirValue pointer, DType dtype);

KirValue kir_load(KirValue pointer, int lanes, int alignment, KirValue mask);
void kir_store(KirValue pointer, KirValue value, int alignment, KirValue mask);
/* pointer[offsets], lane by lane; both also take a scalar offset. Of lanes stored to one place, the last wins. */
KirValue kir_gather(KirValue pointer, KirValue offsets, KirValue mask);
void kir_scatter(KirValue pointer, KirValue offsets, KirValue value, KirValue mask);
/* Never faults. `locality` runs from 0 (used once) to 3 (wanted in the nearest cache). Nothing on CUDA. */
void kir_prefetch(KirValue pointer, int locality);
/* CPU: no vector register keeps its value past here. LLVM hoists the constants of a function's other loops, and may
 * then spill a register tile's sums rather than those. */
void kir_free_registers(KirFunction *function);
/* *pointer = op(*pointer, value) for a scalar of 32 or 64 bits, with relaxed order; gives the old value. The op is
 * OP_ADD or, for integers, OP_MAXIMUM, OP_MINIMUM, OP_AND or OP_OR. */
KirValue kir_atomic(Op op, KirValue pointer, KirValue value);
/* Reads a scalar that other threads may be changing in that way. */
KirValue kir_atomic_load(KirValue pointer);

/* An uninitialised array of the thread's own, aligned to 64 bytes on the CPU and 16 on CUDA. */
KirValue kir_local_array(KirFunction *function, DType dtype, int64_t elements);

/* Variables live in registers. One keeps the dtype and lanes of its first value, and may hold a pointer. */

KirVariable kir_variable(KirValue initial);
KirValue kir_get(KirVariable variable);
void kir_set(KirVariable variable, KirValue value);

/* Control flow. Each of kir_for, kir_loop and kir_if opens a scope that kir_end closes. Nothing is unrolled. */

/* for (counter = begin; counter < end; counter += step), signed, with a positive step; gives the counter. */
KirValue kir_for(KirValue begin, KirValue end, KirValue step);
/* Repeats until a kir_while directly inside it finds its condition false. */
void kir_loop(KirFunction *function);
void kir_while(KirValue condition);
void kir_if(KirValue condition);
void kir_else(KirFunction *function);
void kir_end(KirFunction *function);

/* The CPU. */

KirValue kir_first_task(KirFunction *function); /* i64 */
KirValue kir_end_task(KirFunction *function);
KirValue kir_scratch(KirFunction *function, DType dtype); /* Launch.scratch_bytes, aligned to 64 */
/* Adds the products of neighbouring lanes of a and b to each lane of `sums`. All three fill a register. The types are
 * those of an instruction in the target's `dots`: into i32, pairs of i16, quads of u8 and i8, or quads of i8; into i16,
 * pairs of u8 and i8, whose sum must fit. */
KirValue kir_dot(KirValue sums, KirValue a, KirValue b);
/* DOTS_MATRICES: adds a * transposed(b) to 2 x 2 i32, where each has two rows of eight i8. */
KirValue kir_dot_matrices(KirValue sums, KirValue a, KirValue b);

/* CUDA. Blocks are one-dimensional; ids and counts are i32. */

KirValue kir_thread_id(KirFunction *function);
KirValue kir_block_id(KirFunction *function, int dimension);
KirValue kir_block_count(KirFunction *function, int dimension);

/* A new static array, 48 KB in all at most; and the start of the dynamic memory. Both are aligned to 128 bytes. */
KirValue kir_shared_array(KirFunction *function, DType dtype, int64_t elements);
KirValue kir_dynamic_shared(KirFunction *function, DType dtype);

void kir_barrier(KirFunction *function);
void kir_warp_barrier(KirFunction *function);
/* Other blocks see the accesses before it ahead of those after it, given an atomic that they both use. */
void kir_fence(KirFunction *function);

/* Another thread's value, of any dtype and lanes. All 32 threads of the warp take part. `source` is an i32. With
 * UP and DOWN, a thread whose source is outside the warp keeps its own value. */
typedef enum { WARP_XOR, WARP_UP, WARP_DOWN, WARP_INDEX } WarpShuffle;
KirValue kir_warp_shuffle(WarpShuffle mode, KirValue value, KirValue source);

/* ldmatrix: 1, 2 or 4 matrices of 8 x 8 16-bit elements, as that many lanes of u32. */
KirValue kir_load_matrices(KirValue shared_row, int count, bool transpose);

/* cp.async of 4, 8 or 16 aligned bytes. Where the scalar `mask` (or NULL) is false, it writes zeros and reads
 * nothing. */
void kir_copy_async(KirValue shared, KirValue global, int bytes, KirValue mask);
void kir_commit_copies(KirFunction *function);
void kir_wait_copies(KirFunction *function, int pending_groups);

/* mma.sync, row by column: a * b + c. The elements are both f16 or both bf16 for m16n8k16, f32 for tf32's m16n8k8,
 * and each u8 or i8 for m16n8k32. The fragments a and b hold them in 16 and 8 bytes of any dtype; c and the result are
 * 4 x f32, or 4 x i32 for bytes. */
KirValue kir_mma(DType a_dtype, DType b_dtype, KirValue a, KirValue b, KirValue c);
/* Rounds f32 lanes to the nearest tf32, still as f32. */
KirValue kir_round_tf32(KirValue value);

/* prmt: byte k of the result is byte picks[k] of the u32 a followed by the u32 b. */
KirValue kir_permute_bytes(KirValue a, KirValue b, const int picks[4]);
/* Adds, subtracts or multiplies an even number of lanes of a half type, two in an instruction. */
KirValue kir_on_pairs(Op op, KirValue a, KirValue b);

/* The hardware's approximations, of f32 lanes: within 2 ULP and 1 ULP, with subnormals flushed to zero. */
KirValue kir_approximate_exp2(KirValue a);
KirValue kir_approximate_inverse(KirValue a);

#endif
