/* Bulk copies between global and shared memory (TMA): boxes of a tensor map, and plain runs of bytes. */
#include <inttypes.h>
#include <string.h>

#include "test/tools/ptxsim/machine/order.h"
#include "test/tools/ptxsim/machine/tensor_map.h"
#include "test/tools/ptxsim/ptx/parser.h"

/* The instruction's address is the shared one. Each other address is a register followed by its offset. */
enum { GLOBAL = 0, MBARRIER = 2, SIZE = 4, COORDINATES = 4 };
enum { BOX_ALIGNMENT = 128 };

/* One thread's copy. Pieces gather in a request's lanes, to be checked like any other global access. */
typedef struct {
    AsyncAccess shared;
    Mbarrier *mbarrier; /* of a load */
    Request global;
    uint32_t places[LANES], count, bytes;
    bool rounds_to_tf32;
} Transfer;

static uint64_t address_in(const Transfer *transfer, int operand)
{
    const AsyncAccess *access = &transfer->shared;
    const Operand *operands = access->instruction->operands + operand;
    return read_lane(access->warp, operands[0], access->lane) + read_lane(access->warp, operands[1], access->lane);
}

#define fault_transfer(transfer, ...)                                                                                  \
    fault((transfer)->shared.warp, (transfer)->shared.instruction, (transfer)->shared.lane, __VA_ARGS__)

/* To nearest even. That is assumed: NVIDIA says only that TMA rounds. */
static void round_to_tf32(uint8_t *piece)
{
    enum { DROPPED = 13, INFINITE = 0x7f800000 };
    uint32_t words[PIECE_BYTES / 4];
    memcpy(words, piece, sizeof words);
    for (size_t k = 0; k < COUNT_OF(words); k++) {
        uint32_t nudge = (1U << (DROPPED - 1)) - 1 + (words[k] >> DROPPED & 1);
        words[k] = ((words[k] & INT32_MAX) > INFINITE ? INT32_MAX : words[k] + nudge) >> DROPPED << DROPPED;
    }
    memcpy(piece, words, sizeof words);
}

static void flush(Transfer *transfer)
{
    Request *request = &transfer->global;
    uint8_t *shared = request->warp->machine->shared.data, values[LANES][WIDEST_ACCESS];
    if (!transfer->count)
        return;
    request->mask = (Mask)low_bits(ALL_LANES, (int)transfer->count);
    request->values = values;
    for (uint32_t i = 0; !transfer->mbarrier && i < transfer->count; i++)
        memcpy(values[i], shared + transfer->places[i], PIECE_BYTES);
    request_perform(request);
    for (uint32_t i = 0; transfer->mbarrier && i < transfer->count; i++) {
        memcpy(shared + transfer->places[i], request->pointers[i], request->size);
        if (transfer->rounds_to_tf32)
            round_to_tf32(shared + transfer->places[i]);
    }
    request->values = NULL;
    transfer->count = 0;
}

/* Moves the first `size` bytes of a piece. A load fills the rest with zeros. */
static void move_piece(Transfer *transfer, uint32_t place, uint64_t address, uint32_t size)
{
    Warp *warp = transfer->shared.warp;
    Piece *piece = access_piece(&transfer->shared, place);
    if (transfer->mbarrier) {
        memset(warp->machine->shared.data + place, 0, PIECE_BYTES);
        complete_with_phase(warp->machine, place, PIECE_BYTES, transfer->mbarrier);
    } else {
        piece->stored = warp->stores_issued;
        piece->storing_warp = (uint8_t)warp->index;
    }
    transfer->bytes += PIECE_BYTES;
    if (!size)
        return;
    if (size != transfer->global.size || transfer->count == LANES)
        flush(transfer);
    transfer->global.size = size;
    transfer->global.addresses[transfer->count] = address;
    transfer->places[transfer->count++] = place;
}

static void move_run(Transfer *transfer, uint32_t place)
{
    const AsyncAccess *access = &transfer->shared;
    uint32_t size = (uint32_t)read_lane(access->warp, access->instruction->operands[SIZE], access->lane);
    uint64_t address = address_in(transfer, GLOBAL);
    if ((place | size | address) % PIECE_BYTES)
        fault_transfer(transfer, CUDA_ERROR_MISALIGNED_ADDRESS,
                       "misaligned: the addresses 0x%x and 0x%" PRIx64 " and the size %u must be multiples of 16",
                       place, address, size);
    for (uint32_t at = 0; at < size; at += PIECE_BYTES)
        move_piece(transfer, place + at, address + at, PIECE_BYTES);
}

static TensorMap read_map(const Transfer *transfer)
{
    uint64_t address = address_in(transfer, GLOBAL), window = address >> 32 << 32;
    if (window == LOCAL_WINDOW || window == SHARED_WINDOW)
        fault_transfer(transfer, CUDA_ERROR_ILLEGAL_ADDRESS,
                       "a tensor map must be a grid-constant parameter, or lie in global or constant memory");
    if (address % TENSOR_MAP_ALIGNMENT)
        fault_transfer(transfer, CUDA_ERROR_MISALIGNED_ADDRESS, "the tensor map is misaligned: it needs 64 bytes");
    Request request = transfer->global;
    request.space = SPACE_GENERIC;
    request.access = ACCESS_READ;
    request.mask = (1U << TENSOR_MAP_BYTES / PIECE_BYTES) - 1;
    EACH_LANE (lane, request.mask)
        request.addresses[lane] = address + (uint64_t)lane * PIECE_BYTES;
    request_perform(&request);
    TensorMap map;
    memcpy(&map, request.pointers[0], sizeof map);
    if (map.magic != TENSOR_MAP_MAGIC)
        fault_transfer(transfer, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the tensor map has not been encoded");
    if (map.rank != transfer->shared.instruction->count)
        fault_transfer(transfer, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the tensor map has rank %d", map.rank);
    return map;
}

static void move_box(Transfer *transfer, uint32_t place)
{
    const AsyncAccess *access = &transfer->shared;
    TensorMap map = read_map(transfer);
    int64_t corner[MAX_RANK] = {0}, element = (int64_t)map.strides[0];
    uint32_t rows = 1;
    transfer->rounds_to_tf32 = map.rounds_to_tf32;
    for (int axis = 0; axis < map.rank; axis++) {
        corner[axis] =
            (int32_t)read_lane(access->warp, access->instruction->operands[COORDINATES + axis], access->lane);
        rows *= axis ? map.box[axis] : 1;
        if (corner[axis] < 0 && !transfer->mbarrier)
            fault_transfer(transfer, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a stored box cannot start at a negative index");
    }
    int64_t start = corner[0] * element, end = start + map.box[0] * element, limit = (int64_t)map.sizes[0] * element;
    if (place % BOX_ALIGNMENT)
        fault_transfer(transfer, CUDA_ERROR_MISALIGNED_ADDRESS,
                       "the box is misaligned: its shared address 0x%x must be a multiple of 128", place);
    if (start % PIECE_BYTES)
        fault_transfer(transfer, CUDA_ERROR_MISALIGNED_ADDRESS,
                       "the box is misaligned: it starts %" PRId64 " bytes into a row, not a multiple of 16", start);
    for (uint32_t row = 0; row < rows; row++) {
        uint64_t address = map.address;
        bool is_inside = true;
        for (uint32_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
            uint64_t index = (uint64_t)corner[axis] + (uint64_t)(rest % map.box[axis]) * map.steps[axis];
            is_inside &= index < map.sizes[axis];
            address += index * map.strides[axis];
        }
        for (int64_t at = start; at < end; at += PIECE_BYTES, place += PIECE_BYTES) {
            int64_t left = is_inside && at >= 0 && at < limit ? limit - at : 0;
            move_piece(transfer, swizzled(place, map.swizzle_bytes), address + (uint64_t)at,
                       left < PIECE_BYTES ? (uint32_t)left : PIECE_BYTES);
        }
    }
}

static void note_store(Warp *warp, const Instruction *instruction, unsigned lane)
{
    warp->stores =
        make_room(warp, instruction, warp->stores, warp->store_count, &warp->store_capacity, sizeof(BulkStore));
    warp->stores[warp->store_count++] = (BulkStore){lane, warp->bulk_groups[lane], ++warp->stores_issued};
}

/* `count` is the rank, or 0 without a map. The bytes move at once; see order.h. */
static void run_copy(Warp *warp, const Instruction *instruction, Mask mask)
{
    bool is_load = instruction->operands[MBARRIER].bits;
    EACH_LANE (lane, mask) {
        Transfer transfer = {{warp, instruction, lane, &warp->known, is_load ? ACCESS_WRITE : ACCESS_READ}};
        transfer.global = (Request){warp,
                                    instruction,
                                    SPACE_GLOBAL,
                                    is_load ? ACCESS_READ : ACCESS_WRITE,
                                    .size = PIECE_BYTES,
                                    .is_collective = true,
                                    .issuer = 1U << lane};
        if (is_load)
            transfer.mbarrier = find_mbarrier(warp, instruction, lane, (uint32_t)address_in(&transfer, MBARRIER));
        else
            note_store(warp, instruction, lane);
        uint64_t place = read_lane(warp, instruction->address, lane) + (uint64_t)instruction->displacement;
        (instruction->count ? move_box : move_run)(&transfer, (uint32_t)place);
        flush(&transfer);
        if (is_load) {
            release_to(warp, &transfer.mbarrier->gathered); /* its reads of global memory carry the warp's stamp */
            transfer.mbarrier->loaded = transfer.mbarrier->time + 1;
            update_mbarrier(warp, instruction, lane, transfer.mbarrier, 0, -(int64_t)transfer.bytes);
        }
    }
}

static void run_commit(Warp *warp, const Instruction *instruction, Mask mask)
{
    (void)instruction;
    EACH_LANE (lane, mask)
        warp->bulk_groups[lane]++;
}

static void run_wait(Warp *warp, const Instruction *instruction, Mask mask)
{
    uint32_t kept = 0;
    for (const BulkStore *store = warp->stores; store < warp->stores + warp->store_count; store++)
        if (!(mask >> store->lane & 1) || warp->bulk_groups[store->lane] - store->group <= instruction->displacement)
            warp->stores[kept++] = *store;
    warp->store_count = kept;
    warp->known.times[AGENT_STORES + warp->index] = kept ? warp->stores[0].time - 1 : warp->stores_issued;
}

static void decode_other_address(Parser *parser, Instruction *instruction, int operand, int index, Space space)
{
    Instruction access = {.space = space};
    decode_address(parser, &access, index);
    uint64_t window = space == SPACE_GENERIC ? window_of(access.space) : 0; /* a variable, named directly */
    instruction->operands[operand] = access.address;
    instruction->operands[operand + 1] = constant_slot(parser, window + (uint64_t)access.displacement, 64);
}

static void decode_box(Parser *parser, Instruction *instruction, int index)
{
    Argument *argument = &parser->arguments[index];
    instruction->count = (uint8_t)(1 + require_choice(parser, "1d 2d 3d 4d 5d"));
    take(parser, "tile");
    if (argument->kind != ARGUMENT_TENSOR || argument->count != 1 + instruction->count)
        refuse(parser, "operand %d of 'cp' must be a tensor map with %d coordinates", index + 1, instruction->count);
    for (int i = 0; i < instruction->count; i++)
        instruction->operands[COORDINATES + i] = term_source(parser, &argument->terms[1 + i], type_named("s32"), false);
    argument->kind = ARGUMENT_ADDRESS;
}

static void decode_copy(Parser *parser, Instruction *instruction)
{
    if (take(parser, "im2col im2col_no_offs multicast::cluster"))
        refuse(parser, "im2col and multicast are not simulated");
    bool has_map = take(parser, "tensor"), is_load = require_choice(parser, "global shared::cluster shared::cta") > 0;
    require_choice(parser, is_load ? "global" : "shared::cta");
    require_choice(parser, is_load ? "mbarrier::complete_tx::bytes" : "bulk_group");
    expect_arguments(parser, 2 + !has_map + is_load + take(parser, "L2::cache_hint"));
    if (has_map)
        decode_box(parser, instruction, is_load);
    else
        instruction->operands[SIZE] = source(parser, 2, type_named("u32"));
    decode_other_address(parser, instruction, GLOBAL, is_load, has_map ? SPACE_GENERIC : SPACE_GLOBAL);
    if (is_load)
        decode_other_address(parser, instruction, MBARRIER, 2 + !has_map, SPACE_SHARED);
    instruction->space = SPACE_SHARED;
    decode_address(parser, instruction, !is_load);
    instruction->run = run_copy;
}

bool decode_bulk(Parser *parser, Instruction *instruction)
{
    if (strcmp(parser->opcode, "cp") != 0 || !take(parser, "bulk"))
        return false;
    require_choice(parser, "async");
    require_target(parser, 90);
    parser->kernel->has_roles = true;
    if (take(parser, "commit_group")) {
        expect_arguments(parser, 0);
        instruction->run = run_commit;
    } else if (take(parser, "wait_group")) {
        take(parser, "read");
        expect_arguments(parser, 1);
        instruction->displacement = (uint32_t)literal_argument(parser, 0);
        instruction->run = run_wait;
    } else {
        decode_copy(parser, instruction);
    }
    return true;
}
