/* Loads, stores, atomics and asynchronous copies. */
#include <math.h>

#include "test/tools/ptxsim/machine/races.h"
#include "test/tools/ptxsim/ops/float_format.h"
#include "test/tools/ptxsim/ptx/parser.h"

static uint32_t access_size(const Instruction *instruction)
{
    return (uint32_t)(instruction->count * instruction->type->bits / 8);
}

INLINE uint64_t load_value(const uint8_t *bytes, int bits)
{
    uint64_t value = 0;
    if (bits == 8)
        value = *bytes;
    else if (bits == 16)
        memcpy(&value, bytes, 2);
    else if (bits == 32)
        memcpy(&value, bytes, 4);
    else
        memcpy(&value, bytes, 8);
    return value;
}

static void run_load(Warp *warp, const Instruction *instruction, Mask mask)
{
    Request request;
    request_begin(&request, warp, instruction, mask, ACCESS_READ, access_size(instruction));
    request_perform(&request);
    const Type *type = instruction->type;
    for (size_t i = 0; i < instruction->count; i++) {
        uint64_t values[LANES];
        if (type->bits == 32 && instruction->operands[i].bits == 32) {
            uint32_t *slot = slot_of(warp, instruction->operands[i]);
            EACH_LANE (lane, mask)
                memcpy(&slot[lane], request.pointers[lane] + 4 * i, 4);
            continue;
        }
        EACH_LANE (lane, mask)
            values[lane] = extend(load_value(request.pointers[lane] + i * (size_t)type->bits / 8, type->bits), type);
        write_lanes(warp, instruction->operands[i], values, mask);
    }
}

/* Four words a lane, the load that tiles are made of. */
static void run_load_four_words(Warp *warp, const Instruction *instruction, Mask mask)
{
    Request request;
    request_begin(&request, warp, instruction, mask, ACCESS_READ, 16);
    request_perform(&request);
    const Operand *operands = instruction->operands;
    uint32_t *x = slot_of(warp, operands[0]), *y = slot_of(warp, operands[1]);
    uint32_t *z = slot_of(warp, operands[2]), *w = slot_of(warp, operands[3]);
    EACH_LANE (lane, mask) {
        const uint32_t *words = (const uint32_t *)request.pointers[lane];
        x[lane] = words[0];
        y[lane] = words[1];
        z[lane] = words[2];
        w[lane] = words[3];
    }
}

/* A kernel parameter at a fixed place, whose bounds and alignment the decoder checked. */
static void run_load_parameter(Warp *warp, const Instruction *instruction, Mask mask)
{
    const uint8_t *bytes = warp->machine->launch->parameters + instruction->displacement;
    uint64_t values[LANES], value = extend(load_value(bytes, instruction->type->bits), instruction->type);
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = value;
    write_lanes(warp, instruction->operands[0], values, mask);
}

static void run_store(Warp *warp, const Instruction *instruction, Mask mask)
{
    /* Elements go in as whole words in rising order, so each overwrites the excess of the one before. */
    uint8_t bytes[LANES][WIDEST_ACCESS];
    size_t step = (size_t)instruction->type->bits / 8;
    for (size_t i = 0; i < instruction->count; i++) {
        const uint8_t *slot = slot_of(warp, instruction->operands[i]);
        size_t stride = instruction->operands[i].bits == 64 ? 8 : 4;
        for (size_t lane = 0; lane < LANES; lane++)
            if (step == 8)
                memcpy(bytes[lane] + i * step, slot + lane * stride, 8);
            else
                memcpy(bytes[lane] + i * step, slot + lane * stride, 4);
    }
    Request request;
    request_begin(&request, warp, instruction, mask, ACCESS_WRITE, access_size(instruction));
    request.values = bytes;
    request_perform(&request);
}

typedef enum { ADD, AND, OR, XOR, EXCHANGE, SWAP_IF_EQUAL, INCREMENT, DECREMENT, MINIMUM, MAXIMUM } Update;

static uint64_t add_floats(const Instruction *instruction, uint64_t a, uint64_t b)
{
    const Type *type = instruction->type;
    return float_result(instruction, float_operand(instruction, a, type) + float_operand(instruction, b, type));
}

static uint64_t updated(const Instruction *instruction, uint64_t old, uint64_t b, uint64_t c)
{
    const Type *type = instruction->type;
    bool is_less = type->kind == KIND_SIGNED ? (int64_t)extend(old, type) < (int64_t)extend(b, type) : old < b;
    switch ((Update)instruction->variant) {
    case AND: return old & b;
    case OR: return old | b;
    case XOR: return old ^ b;
    case EXCHANGE: return b;
    case SWAP_IF_EQUAL: return old == b ? c : old;
    case INCREMENT: return old >= b ? 0 : old + 1;
    case DECREMENT: return old == 0 || old > b ? b : old - 1;
    case MINIMUM: return is_less ? old : b;
    case MAXIMUM: return is_less ? b : old;
    case ADD: break;
    }
    if (type->kind != KIND_FLOAT)
        return old + b;
    return add_floats(instruction, old, b) |
           (type->elements == 2 ? add_floats(instruction, old >> 16, b >> 16) << 16 : 0);
}

static void run_atomic(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint64_t old[LANES], b[LANES], c[LANES];
    read_lanes(warp, instruction->operands[1], b);
    read_lanes(warp, instruction->operands[instruction->variant == SWAP_IF_EQUAL ? 2 : 1], c);
    Request request;
    request_begin(&request, warp, instruction, mask, ACCESS_UPDATE, access_size(instruction));
    request_perform(&request);
    EACH_LANE (lane, mask) {
        old[lane] = load_value(request.pointers[lane], instruction->type->bits);
        uint64_t value = updated(instruction, old[lane], b[lane], c[lane]);
        memcpy(request.pointers[lane], &value, request.size);
    }
    if (instruction->operands[0].bits)
        write_lanes(warp, instruction->operands[0], old, mask);
}

static void read_copy_source(Warp *warp, const Instruction *instruction, Mask mask, uint8_t (*bytes)[WIDEST_ACCESS])
{
    Instruction load = *instruction;
    load.space = SPACE_GLOBAL;
    load.address = instruction->operands[0];
    uint64_t offsets[LANES], sizes[LANES];
    read_lanes(warp, instruction->operands[1], offsets);
    read_lanes(warp, instruction->operands[2], sizes);
    load.displacement = (int64_t)offsets[0];
    Mask lanes_of_size[17] = {0};
    EACH_LANE (lane, mask) {
        uint64_t size = instruction->operands[2].bits > 1 ? sizes[lane] : sizes[lane] ? 0 : instruction->count;
        if (size > instruction->count)
            fault(warp, instruction, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the source size exceeds the copy's size");
        lanes_of_size[size] |= 1U << lane;
        memset(bytes[lane], 0, 16);
    }
    for (uint32_t size = 1; size <= instruction->count; size++) {
        if (!lanes_of_size[size])
            continue;
        Request request;
        request_begin(&request, warp, &load, lanes_of_size[size], ACCESS_READ, size);
        EACH_LANE (lane, request.mask)
            if (request.addresses[lane] & (instruction->count - 1U))
                fault_access(&request, lane, NULL, CUDA_ERROR_MISALIGNED_ADDRESS, "the address is misaligned");
        request_perform(&request);
        EACH_LANE (lane, request.mask)
            memcpy(bytes[lane], request.pointers[lane], size);
    }
}

/* The bytes move at once, but nothing may touch them until the thread has waited for the copy. */
static void run_copy(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint8_t bytes[LANES][WIDEST_ACCESS];
    read_copy_source(warp, instruction, mask, bytes);
    Request request;
    request_begin(&request, warp, instruction, mask, ACCESS_WRITE, instruction->count);
    request.is_asynchronous = true;
    request.values = bytes;
    request_perform(&request);
    warp->copies =
        make_room(warp, instruction, warp->copies, warp->copy_count, &warp->copy_capacity, sizeof(AsyncCopy));
    AsyncCopy *copy = &warp->copies[warp->copy_count++];
    copy->mask = mask;
    copy->size = request.size;
    for (int lane = 0; lane < LANES; lane++) {
        copy->offsets[lane] = (uint32_t)request.addresses[lane];
        copy->groups[lane] = warp->committed_groups[lane];
    }
}

static void run_commit(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)instruction;
    EACH_LANE (lane, mask)
        warp->committed_groups[lane]++;
}

static void run_wait(Warp *warp, const Instruction *instruction, Mask mask)
{
    complete_copies(warp, mask, (uint32_t)instruction->displacement);
}

static void run_wait_all(Warp *warp, const Instruction *instruction, Mask mask)
{
    run_commit(warp, instruction, mask);
    complete_copies(warp, mask, 0);
}

void decode_address(Parser *parser, Instruction *instruction, int index)
{
    const Term *term = parser->arguments[index].terms;
    if (index >= parser->argument_count || parser->arguments[index].kind != ARGUMENT_ADDRESS)
        refuse(parser, "operand %d of '%s' must be an address", index + 1, parser->opcode);
    instruction->displacement = (int64_t)term->value;
    if (term->kind == TERM_REGISTER) {
        if (term->slot.bits < (instruction->space > SPACE_GLOBAL ? 32 : 64))
            refuse(parser, "the address register is too narrow");
        instruction->address = term->slot;
        return;
    }
    instruction->address = constant_slot(parser, 0, 64);
    if (term->kind != TERM_SYMBOL)
        return;
    instruction->displacement = (int64_t)(term->value + symbol_address(parser, term->symbol));
    Space space = term->symbol->space;
    if (space == SPACE_LOCAL && instruction->space == SPACE_PARAM)
        instruction->flags |= FLAG_UNCHECKED;
    else if (instruction->space != SPACE_GENERIC && instruction->space != space)
        refuse(parser, "'%s' lies in another state space", term->symbol->name);
    instruction->space = space;
}

static void decode_access_modifiers(Parser *parser, Instruction *instruction)
{
    static const Space spaces[] = {SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_PARAM, SPACE_LOCAL,
                                   SPACE_CONST,   SPACE_SHARED, SPACE_PARAM,  SPACE_PARAM};
    instruction->space =
        spaces[1 + take_choice(parser, "global shared param local const shared::cta param::entry param::func")];
    int semantics = take_choice(parser, "weak volatile relaxed acquire release acq_rel");
    instruction->flags |= (semantics > 0 ? FLAG_STRONG : 0) | (semantics > 3 ? FLAG_RELEASE : 0);
    take_choice(parser, "cta gpu sys");
    instruction->type = take_type(parser);
    if (instruction->type->kind == KIND_PREDICATE)
        refuse(parser, "a predicate cannot lie in memory");
}

static void take_cache_hints(Parser *parser)
{
    while (take(parser, "ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last "
                        "L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B"))
        continue;
}

static void decode_load_store(Parser *parser, Instruction *instruction, bool is_store)
{
    decode_access_modifiers(parser, instruction);
    take_cache_hints(parser);
    if (!is_store && instruction->space == SPACE_GLOBAL && take(parser, "nc"))
        instruction->flags |= FLAG_NONCOHERENT;
    instruction->flags |= is_store ? 0 : FLAG_LOAD;
    int count = 1 << (1 + take_choice(parser, "v2 v4 v8"));
    instruction->count = (uint8_t)count;
    uint32_t size = access_size(instruction);
    if (size > WIDEST_ACCESS)
        refuse(parser, "the vector is too wide");
    if (size > 16)
        require_target(parser, 100);
    expect_arguments(parser, 2);
    decode_address(parser, instruction, !is_store);
    const Term *terms = vector_terms(parser, is_store, count);
    bool all_words = true;
    for (int i = 0; i < count; i++) {
        instruction->operands[i] =
            (is_store ? term_source : term_destination)(parser, &terms[i], instruction->type, true);
        all_words &= instruction->operands[i].bits == 32;
    }
    uint64_t offset = (uint64_t)instruction->displacement;
    if (is_store)
        instruction->run = run_store;
    else if (instruction->space == SPACE_PARAM && parser->arguments[1].terms[0].kind == TERM_SYMBOL && count == 1 &&
             offset < parser->kernel->parameter_bytes && offset + size <= parser->kernel->parameter_bytes &&
             !(offset % size))
        instruction->run = run_load_parameter;
    else
        instruction->run = all_words && count == 4 && size == 16 ? run_load_four_words : run_load;
}

static void decode_atomic(Parser *parser, Instruction *instruction, bool has_result)
{
    decode_access_modifiers(parser, instruction);
    const Type *type = instruction->type;
    const char *updates = type->kind == KIND_FLOAT ? "add" : "add and or xor exch cas inc dec min max";
    instruction->variant = (uint8_t)require_choice(parser, updates);
    if (type->kind == KIND_FLOAT && element_bits(type) == 16)
        require_choice(parser, "noftz");
    instruction->count = 1;
    instruction->run = run_atomic;
    expect_arguments(parser, 2 + has_result + (instruction->variant == SWAP_IF_EQUAL));
    decode_address(parser, instruction, has_result);
    instruction->flags |=
        FLAG_STRONG | (type->fraction_bits == 23 && instruction->space != SPACE_SHARED ? FLAG_FTZ : 0);
    if (has_result)
        instruction->operands[0] = destination(parser, 0, type);
    for (int i = 1; has_result + i < parser->argument_count; i++)
        instruction->operands[i] = source(parser, has_result + i, type);
}

/* Operands: the source's register and offset, then its size or the predicate that says to ignore it. */
static void decode_copy(Parser *parser, Instruction *instruction)
{
    bool any_size = require_choice(parser, "cg ca");
    require_choice(parser, "shared shared::cta");
    require_choice(parser, "global");
    take_cache_hints(parser);
    uint64_t size = literal_argument(parser, 2);
    if (size != 16 && !(any_size && (size == 4 || size == 8)))
        refuse(parser, "this cp.async cannot copy %llu bytes", (unsigned long long)size);
    instruction->count = (uint8_t)size;
    instruction->space = SPACE_GLOBAL;
    decode_address(parser, instruction, 1);
    instruction->operands[0] = instruction->address;
    instruction->operands[1] = constant_slot(parser, (uint64_t)instruction->displacement, 64);
    instruction->operands[2] = constant_slot(parser, size, 32);
    if (parser->argument_count != 3) {
        expect_arguments(parser, 4);
        instruction->operands[2] =
            source(parser, 3, type_named(plain_term(parser, 3)->slot.bits == 1 ? "pred" : "u32"));
    }
    instruction->space = SPACE_SHARED;
    decode_address(parser, instruction, 0);
    instruction->run = run_copy;
}

static bool decode_asynchronous(Parser *parser, Instruction *instruction)
{
    static Handler *const handlers[] = {run_wait, run_commit, run_wait_all};
    if (!take(parser, "async"))
        return false;
    require_target(parser, 80);
    int index = take_choice(parser, "wait_group commit_group wait_all");
    if (index < 0) {
        decode_copy(parser, instruction);
        return true;
    }
    instruction->run = handlers[index];
    expect_arguments(parser, index == 0);
    instruction->displacement = index == 0 ? (int64_t)literal_argument(parser, 0) : 0;
    return true;
}

bool decode_memory(Parser *parser, Instruction *instruction)
{
    enum { LD, ST, LDU, ATOM, RED, CP };
    int index = word_index("ld st ldu atom red cp", parser->opcode);
    switch (index) {
    case LD:
    case ST:
    case LDU: decode_load_store(parser, instruction, index == ST); return true;
    case ATOM:
    case RED: decode_atomic(parser, instruction, index == ATOM); return true;
    case CP: return decode_asynchronous(parser, instruction);
    default: return false;
    }
}
