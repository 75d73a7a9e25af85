#include "passes/decompose/algorithms/generator.h"

#include "passes/decompose/decomposer.h"

/* The stream's position is state like any other. The runtime seeds it by this name. */
static Storage *position_storage(Builder *b)
{
    Decomposer *decomposer = decomposer_of(b);
    if (!decomposer->generator) {
        static const int64_t start = 0;
        static const SourceWeight weight = {"fxc.generator", "fxc.generator", DTYPE_I64, .data = &start,
                                            .is_constant = true};
        decomposer->generator = tensor_create(b, ir_weight(b, &weight), NULL)->storage;
        decomposer->generator->block = b->graph->body;
        PUSH(b->arena, decomposer->weight_storages, decomposer->generator);
    }
    return decomposer->generator;
}

void random_restart(Builder *b, Value position)
{
    decomposer_of(b)->generator = tensor_create(b, position, NULL)->storage;
}

/* One value in memory plus what the host can add up, or each draw would need a kernel. */
typedef struct {
    Value base;
    Sym drawn;
} Position;

static Position advance(Builder *b, Shape shape)
{
    Storage *storage = position_storage(b);
    Value base = storage->value, added = base->op == OP_ADD ? base->operands.items[1] : NULL;
    Sym drawn = ir_size(b, 0);
    if (added && (added->op == OP_INDEX || added->op == OP_CONSTANT)) {
        drawn = added->op == OP_INDEX ? added->expression : ir_size(b, added->constant.integer);
        base = base->operands.items[0];
    }
    storage_update(b, storage,
                   ir_add(b, base, ir_symbolic(b, DTYPE_I64, sym_add(drawn, shape_elements(b->table, shape)))));
    return (Position){base, drawn};
}

Value random_reserve(Builder *b, Shape shape)
{
    Position start = advance(b, shape);
    return ir_add(b, start.base, ir_symbolic(b, DTYPE_I64, start.drawn));
}

static Value positions_after(Builder *b, Position start, Shape shape)
{
    Sym indices[MAXIMUM_RANK];
    shape_indices(shape, indices);
    Sym offset = sym_add(sym_flatten(b->table, indices, shape.sizes, shape.rank), sym_add_int(start.drawn, 1));
    return ir_bitcast(b, ir_add(b, start.base, ir_index(b, DTYPE_I64, shape, offset)), DTYPE_U64);
}

static Value with_word(Builder *b, Op op, Value x, uint64_t word)
{
    return ir_binary(b, op, x, ir_integer(b, x->dtype, (int64_t)word));
}

/* The constants are those of SplitMix64 (Steele, Lea and Flood). */
static Value hashed(Builder *b, Value bits)
{
    static const uint64_t factors[] = {0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb};
    static const int shifts[] = {30, 27, 31};
    for (int round = 0; round < COUNT_OF(factors); round++) {
        bits = with_word(b, OP_MULTIPLY, bits, factors[round]);
        bits = ir_binary(b, OP_XOR, bits, with_word(b, OP_SHIFT_RIGHT, bits, (uint64_t)shifts[round]));
    }
    return bits;
}

Value random_bits(Builder *b, Shape shape)
{
    return hashed(b, positions_after(b, advance(b, shape), shape));
}

static Value as_uniform(Builder *b, DType dtype, Value bits)
{
    int precision = dtype == DTYPE_F64 ? 53 : dtype == DTYPE_F32 ? 24 : dtype == DTYPE_F16 ? 11 : 8;
    Value digits = with_word(b, OP_SHIFT_RIGHT, bits, (uint64_t)(64 - precision));
    digits = ir_cast(b, digits, dtype == DTYPE_F64 ? DTYPE_I64 : DTYPE_I32);
    return ir_cast(b, multiply_real(b, ir_cast(b, digits, dtype_widened(dtype)), ldexp(1, -precision)), dtype);
}

Value random_uniform(Builder *b, DType dtype, Shape shape)
{
    return as_uniform(b, dtype, random_bits(b, shape));
}

/* Box and Muller's transform. */
Value random_normal(Builder *b, DType dtype, Shape shape)
{
    Value above_zero = add_real(b, negated(b, random_uniform(b, dtype, shape)), 1);
    Value radius = ir_unary(b, OP_SQRT, multiply_real(b, logarithm(b, above_zero), -2));
    return ir_multiply(b, radius, ir_unary(b, OP_COS, multiply_real(b, random_uniform(b, dtype, shape), 2 * M_PI)));
}

Value random_trial(Builder *b, Value probability, Shape shape)
{
    probability = ir_broadcast(b, ir_widen(b, probability), shape);
    return ir_binary(b, OP_LESS, random_uniform(b, probability->dtype, shape), probability);
}

Value random_trial_at(Builder *b, Value reserved, double probability, Shape shape)
{
    Value bits = hashed(b, positions_after(b, (Position){reserved, ir_size(b, 0)}, shape));
    return is_below(b, as_uniform(b, DTYPE_F32, bits), probability);
}
