/* Decoded PTX. Every operand, constants and special registers included, is a slot in a warp's register file,
 * and device functions are inlined, so the interpreter has one operand kind and no call stack. */
#ifndef PTXSIM_PROGRAM_H
#define PTXSIM_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define INLINE static inline __attribute__((always_inline))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum { LANES = 32, MAX_OPERANDS = 14, MAX_THREADS = 1024, PARAMETER_LIMIT = 4096, STATIC_SHARED_LIMIT = 48 * 1024 };

enum { SLOT_ALIGNMENT = 32, WIDEST_ACCESS = 32 };

/* Static shared variables lie apart below this address, with guards between them. Dynamic memory starts here,
 * unless it must be within reach of wgmma's descriptors. */
enum { DYNAMIC_SHARED_BASE = 128 * 1024, MAX_SHARED_VARIABLES = 128 };

typedef uint32_t Mask;
#define ALL_LANES 0xffffffffU

typedef enum { KIND_PREDICATE, KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT } Kind;

typedef struct {
    const char *name;
    Kind kind;
    int bits;          /* of the whole value */
    int elements;      /* 2 for packed pairs */
    int exponent_bits; /* of one float element */
    int fraction_bits;
} Type;

typedef enum { SPACE_GENERIC, SPACE_GLOBAL, SPACE_CONST, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAM } Space;
typedef enum { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;

typedef enum {
    FLOW_NEXT,
    FLOW_COLLECTIVE, /* waits for the lanes in `members` */
    FLOW_BARRIER,
    FLOW_WAIT,      /* waits until `is_ready`, or until the warp is told to give up */
    FLOW_WARPGROUP, /* runs once for four warps, when all have come and it `is_ready` */
    FLOW_BRANCH,
    FLOW_TABLE,
    FLOW_EXIT,
} Flow;

enum {
    FLAG_FTZ = 1 << 0,
    FLAG_SATURATE = 1 << 1,
    FLAG_APPROXIMATE = 1 << 2,
    FLAG_NAN = 1 << 3,
    FLAG_RELU = 1 << 4,
    FLAG_FINITE = 1 << 5,
    FLAG_INTEGRAL = 1 << 6,
    FLAG_HIGH = 1 << 7,
    FLAG_WIDE = 1 << 8,
    FLAG_CLAMP = 1 << 9,
    FLAG_STRONG = 1 << 10, /* atomic, volatile or scoped access */
    FLAG_RELEASE = 1 << 11,
    FLAG_NONCOHERENT = 1 << 12,
    FLAG_UNCHECKED = 1 << 13, /* a call's argument, whose padding may be unwritten */
    FLAG_ALIGNED = 1 << 14,
    FLAG_TRANSPOSE = 1 << 15,
    FLAG_CARRY_IN = 1 << 16,
    FLAG_CARRY_OUT = 1 << 17,
    FLAG_UNIFORM = 1 << 18,
    FLAG_LOAD = 1 << 19,
    FLAG_ARRIVES = 1 << 20, /* at a barrier, without waiting */
};

/* A slot holds one mask (1 bit), 32 zero-extended 32-bit lanes (8 to 32 bits), or 32 64-bit lanes. */
typedef struct {
    uint32_t offset;
    uint8_t bits; /* 0 when the operand is absent */
    bool negated;
} Operand;

typedef struct Warp Warp;
typedef struct Instruction Instruction;
typedef void Handler(Warp *warp, const Instruction *instruction, Mask mask);
typedef bool Readiness(Warp *warp, const Instruction *instruction, Mask mask);
typedef struct Product Product;
/* Computes one lane from its zero-extended source values. */
typedef uint64_t LaneFunction(const Instruction *instruction, const uint64_t *source);

struct Instruction {
    Handler *run;
    Operand guard;
    uint8_t flow;
    bool starts_block;
    uint8_t count;   /* sources of a lane function, or elements of a vector */
    uint8_t variant; /* meaning depends on the handler */
    uint32_t flags;
    uint32_t unused_bytes;          /* of a load that the compiler widened; they are exempt from checks */
    Operand operands[MAX_OPERANDS]; /* destinations first */
    Operand address, members;
    int64_t displacement;
    LaneFunction *lane;
    Readiness *is_ready;
    Handler *watched;       /* the real handler, if `run` first checks for registers in flight */
    const Product *product; /* of a wgmma */
    const Type *type, *source_type;
    Space space;
    Rounding rounding;
    uint32_t *targets;
    uint32_t target_count;
    uint32_t rank; /* diverged lanes run in this order */
    int line;
    const char *mnemonic;
};

typedef enum {
    SPECIAL_NONE,
    SPECIAL_THREAD,
    SPECIAL_BLOCK_SIZE,
    SPECIAL_BLOCK,
    SPECIAL_GRID_SIZE,
    SPECIAL_LANE,
    SPECIAL_WARP,
    SPECIAL_LANE_MASK,
    SPECIAL_DYNAMIC_SHARED,
    SPECIAL_UNWRITTEN, /* an ordinary register, whose poison must fit its width */
} Special;

/* A slot filled before the kernel starts: a constant, or the special register that `value` qualifies. */
typedef struct {
    Operand slot;
    Special special;
    uint64_t value;
} Preset;

typedef struct {
    uint32_t offset, size;
} Extent;

typedef struct Kernel {
    struct Kernel *next;
    const char *name;
    Instruction *code;
    Preset *presets;
    Extent *parameters;
    Extent shared[MAX_SHARED_VARIABLES];
    uint32_t code_count, preset_count, parameter_count, shared_count;
    uint32_t register_bytes, parameter_bytes, shared_bytes, local_bytes;
    uint32_t max_threads, required_threads[3];
    uint32_t dynamic_shared_base, dynamic_shared_limit;
    uint32_t register_limit; /* of a thread at launch, or 0 if the directives leave it open */
    bool has_roles;          /* parts of a block synchronise among themselves */
    bool has_products;
} Kernel;

typedef struct Variable {
    struct Variable *next;
    const char *name;
    uint64_t address, size;
} Variable;

typedef struct Module {
    struct Module *next;
    struct Chunk *chunks;
    Kernel *kernels;
    Variable *variables;
} Module;

/* Returns a CUDA status. On failure `message` says where and why. */
int module_load(const char *text, int architecture, Module **out_module, char *message, size_t message_size);
void module_free(Module *module);

/* Sets `starts_block` and `rank`. Returns false when memory runs out. */
bool rank_blocks(Kernel *kernel);

INLINE uint64_t low_bits(uint64_t value, int bits)
{
    return bits >= 64 ? value : value & ((1ULL << bits) - 1);
}

INLINE int64_t sign_extend(uint64_t value, int bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

/* Widens a value of `type` to 64 bits, as its signedness asks. */
INLINE uint64_t extend(uint64_t value, const Type *type)
{
    return type->kind == KIND_SIGNED ? (uint64_t)sign_extend(value, type->bits) : low_bits(value, type->bits);
}

INLINE uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}

INLINE uint64_t mix_bits(uint64_t value)
{
    value = (value ^ (value >> 32) ^ 0x5bd1e995) * 0x9e3779b97f4a7c15ULL;
    value = (value ^ (value >> 29)) * 0x9e3779b97f4a7c15ULL;
    return value ^ (value >> 32);
}

#endif
