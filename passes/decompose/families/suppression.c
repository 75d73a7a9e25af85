/* Non-maximum suppression. The boxes go by in order of score, a word's bits at a time. Each block is compared with the
 * boxes kept so far, and then settled within itself by bit operations. So memory is linear in the boxes, and time is
 * their number times the number kept.
 *
 * The host reads that number only once for a round of blocks, since each read waits for a GPU. Within a round it takes
 * every box for kept, and the places that this counts too many hold NaN, which suppresses nothing. */
#include "passes/decompose/algorithms/iteration.h"
#include "passes/decompose/algorithms/places.h"
#include "passes/decompose/algorithms/rows.h"

enum { BLOCK = 64, ROUND = 16 /* blocks */ };
enum { LEFT, TOP, RIGHT, BOTTOM, AREA, FIELDS }; /* the first dimension of a tensor of boxes */
enum { KEPT_BOXES, KEPT_PLACES, KEPT_COUNT, CARRIED };

typedef struct {
    Sym count;
    double threshold;
    Value boxes;  /* [FIELDS, blocks, BLOCK] */
    Value places; /* [blocks, BLOCK]: where each was before the sort */
    Value spared; /* [blocks, BLOCK]: bits, which are 0 for the later boxes of its block that each suppresses */
} Candidates;

typedef struct {
    const Candidates *all;
    Sym first_block, kept_before;
} Round;

/* A NaN reaches the ratio through its box's area, so a select will do, which is cheaper than a maximum. */
static Value shared_length(Builder *b, const Value *first, const Value *second, int low, int high)
{
    Value start = ir_select(b, ir_binary(b, OP_LESS, first[low], second[low]), second[low], first[low]);
    Value end = ir_select(b, ir_binary(b, OP_LESS, second[high], first[high]), second[high], first[high]);
    return binary_real(b, OP_MAXIMUM, ir_subtract(b, end, start), 0);
}

/* In torchvision's own steps, since one rounding can decide a box. */
static Value suppresses(Builder *b, Value better, Value worse, double threshold)
{
    Value first[FIELDS], second[FIELDS];
    for (int field = 0; field < FIELDS; field++) {
        first[field] = selected(b, better, 0, ir_size(b, field));
        second[field] = selected(b, worse, 0, ir_size(b, field));
    }
    Value width = shared_length(b, first, second, LEFT, RIGHT);
    Value shared = ir_multiply(b, width, shared_length(b, first, second, TOP, BOTTOM));
    Value united = ir_subtract(b, ir_add(b, first[AREA], second[AREA]), shared);
    return is_above(b, ir_divide(b, shared, united), threshold);
}

/* The last dimension as the bits of a word. */
static Value as_bits(Builder *b, Value flags)
{
    Value bits = ir_cast(b, flags, DTYPE_I64);
    bits = ir_binary(b, OP_SHIFT_LEFT, bits, row_places(b, flags));
    return ir_reduce(b, OP_OR, bits, last_axis(flags), false);
}

static Value has_bit(Builder *b, Value word, Value bit)
{
    return ir_cast(b, binary_real(b, OP_AND, ir_binary(b, OP_SHIFT_RIGHT, word, bit), 1), DTYPE_BOOL);
}

static Value in_blocks(Builder *b, Value x)
{
    int last = x->shape.rank - 1;
    Sym blocks = sym_divide_up_int(last_size(x), BLOCK);
    Sym more = sym_subtract(sym_multiply_int(blocks, BLOCK), last_size(x));
    x = padded_along(b, x, last, ir_size(b, 0), more, ir_integer(b, x->dtype, 0));
    Shape shape = matrices_shape(b, (Shape){last, x->shape.sizes}, blocks, ir_size(b, BLOCK));
    return ir_copy(b, ir_reshape(b, x, shape));
}

static Candidates sort_candidates(Builder *b, Value boxes, Value scores, double threshold)
{
    Candidates all = {last_size(scores), threshold};
    Value places = ir_cast(b, sorted_places(b, scores, all.count, true), DTYPE_I64), fields[FIELDS];
    boxes = transposed(b, read_slices(b, boxes, 0, places));
    for (int field = 0; field < AREA; field++)
        fields[field] = sliced(b, boxes, 0, ir_size(b, field), ir_size(b, 1));
    Value width = ir_subtract(b, fields[RIGHT], fields[LEFT]);
    Value area = ir_multiply(b, width, ir_subtract(b, fields[BOTTOM], fields[TOP]));
    all.boxes = in_blocks(b, ir_concat(b, (Value[]){boxes, area}, 2, 0));
    all.places = in_blocks(b, places);

    Value better = with_trailing(b, all.boxes, 1), bit = counting(b, ir_size(b, BLOCK));
    Value hits = suppresses(b, better, unsqueezed(b, all.boxes, 2), threshold);
    hits = both(b, hits, ir_binary(b, OP_LESS, with_trailing(b, bit, 1), bit));
    all.spared = ir_copy(b, ir_unary(b, OP_NOT, as_bits(b, hits)));
    return all;
}

/* Export asserts that it is at least 2, and assertion.c can drop that only if the range has not already decided it. */
static Sym read_count(Builder *b, Value count, Sym boxes)
{
    SymRange range = {0, sym_maximum(boxes, ir_size(b, 2))->range.maximum};
    return ir_read(b, count, "kept", range, sym_typical(boxes));
}

static Value survivors(Builder *b, const Candidates *all, Sym block, Value kept)
{
    Value boxes = with_trailing(b, selected(b, all->boxes, 1, block), 1), bit = counting(b, ir_size(b, BLOCK));
    Value hits = suppresses(b, unsqueezed(b, kept, 1), boxes, all->threshold);
    Value is_free = ir_unary(b, OP_NOT, ir_reduce(b, OP_OR, hits, last_axis(hits), false));
    Value left = ir_symbolic(b, DTYPE_I64, sym_subtract(all->count, sym_multiply_int(block, BLOCK)));
    Value alive = as_bits(b, both(b, is_free, ir_binary(b, OP_LESS, bit, left)));
    Value spared = selected(b, all->spared, 0, block);
    for (int k = 0; k + 1 < BLOCK; k++) {
        Value fewer = ir_binary(b, OP_AND, alive, selected(b, spared, 0, ir_size(b, k)));
        alive = ir_select(b, has_bit(b, alive, ir_integer(b, DTYPE_I64, k)), fewer, alive);
    }
    return has_bit(b, alive, bit);
}

/* All of the block is appended, the survivors first, so that no two writes meet. The next block overwrites the rest. */
static void take_block(Builder *b, const void *context, Sym trip, Value *state)
{
    const Round *round = context;
    const Candidates *all = round->all;
    Sym block = sym_add(round->first_block, trip), most = sym_add(round->kept_before, sym_multiply_int(trip, BLOCK));
    Value stays = survivors(b, all, block, sliced(b, state[KEPT_BOXES], 1, ir_size(b, 0), most));
    Value seen = ir_scan(b, OP_ADD, ir_cast(b, stays, DTYPE_I64), 0);
    Value from_end = add_real(b, ir_subtract(b, seen, row_places(b, seen)), BLOCK);
    Value place = ir_add(b, add_real(b, ir_select(b, stays, seen, from_end), -1), state[KEPT_COUNT]);
    Value boxes = only_where(b, selected(b, all->boxes, 1, block), stays, NAN);
    Value appended[] = {[KEPT_BOXES] = boxes, [KEPT_PLACES] = selected(b, all->places, 0, block)};
    for (int k = KEPT_BOXES; k <= KEPT_PLACES; k++) {
        Places places = slice_places(b, state[k]->shape, state[k]->shape.rank - 1, place);
        places.distinct = true;
        state[k] = write_places(b, state[k], places, appended[k], OP_NONE);
    }
    state[KEPT_COUNT] = ir_add(b, state[KEPT_COUNT], selected(b, seen, 0, ir_size(b, BLOCK - 1)));
}

static void take_round(Builder *b, const void *context, Sym number, Value *state)
{
    const Candidates *all = context;
    Round round = {all, sym_multiply_int(number, ROUND), read_count(b, state[KEPT_COUNT], all->count)};
    Sym blocks = sym_minimum(sym_subtract(row_count(all->places), round.first_block), ir_size(b, ROUND));
    iterate(b, (Iteration){take_block, &round, blocks, CARRIED}, state);
}

/* torchvision compares an f32 ratio with the threshold as a double. */
static double threshold_in(DType dtype, double threshold)
{
    float rounded = (float)threshold;
    return dtype == DTYPE_F64 ? threshold : rounded > threshold ? nextafterf(rounded, -INFINITY) : rounded;
}

static Datum nms(Builder *b, const Call *call)
{
    Value boxes = arg_wide(call, "dets"), scores = arg_float(call, "scores");
    require_rank(b, boxes, "dets", 2, 2);
    require_rank(b, scores, "scores", 1, 1);
    require_equal(b, last_size(boxes), ir_size(b, AREA), "a box's coordinates and 4");
    require_equal(b, row_count(boxes), last_size(scores), "the numbers of boxes and of scores");
    if (shape_is_empty(scores->shape))
        return fresh(b, counting(b, read_count(b, ir_copy(b, ir_integer(b, DTYPE_I64, 0)), last_size(scores))));
    Candidates all = sort_candidates(b, boxes, scores, threshold_in(boxes->dtype, arg_real(call, "iou_threshold")));
    Sym blocks = row_count(all.places), sizes[] = {ir_size(b, FIELDS), sym_multiply_int(blocks, BLOCK)};
    Value state[CARRIED];
    state[KEPT_BOXES] = ir_broadcast(b, ir_real(b, boxes->dtype, NAN), ir_shape(b, sizes, 2));
    state[KEPT_PLACES] = ir_undefined(b, DTYPE_I64, ir_shape(b, sizes + 1, 1));
    state[KEPT_COUNT] = ir_integer(b, DTYPE_I64, 0);
    Sym rounds = sym_divide_up_int(blocks, ROUND);
    if (sym_proves(sym_less_equal(rounds, ir_size(b, 1))))
        take_round(b, &all, ir_size(b, 0), state);
    else
        iterate(b, (Iteration){take_round, &all, rounds, CARRIED}, state);
    Sym count = read_count(b, state[KEPT_COUNT], all.count);
    return fresh(b, sliced(b, state[KEPT_PLACES], 0, ir_size(b, 0), count));
}

const AtenRow suppression_rows[] = {
    {"torchvision::nms.default(Tensor dets, Tensor scores, float iou_threshold)", nms},
    {0},
};
