/* Loads and prepares the weights of each entry point in turn. One borrows what an earlier one has made by the same
 * recipe from the same bytes. That is decided here, since weights that were equal may differ in another file. */
#include "model.h"

typedef struct {
    const Frame *frame;
    const PlanRecipe *recipe; /* NULL in a free place */
} Made;

/* A hash table that is never more than half full. */
typedef struct {
    const Weights *weights;
    Made *places;
    size_t capacity;
} Stock;

static const char *ingredient(const Stock *stock, Made made, int32_t k)
{
    return stock->weights->data[made.frame->variant->indices[made.recipe->weights.first + k]];
}

static bool are_equal(const Stock *stock, Made a, Made b)
{
    bool equal = a.recipe->number == b.recipe->number;
    for (int32_t k = 0; equal && k < a.recipe->weights.count; k++)
        equal = ingredient(stock, a, k) == ingredient(stock, b, k);
    return equal;
}

/* The place of what is equal, or else a free one. */
static Made *find(const Stock *stock, Made wanted)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = (uint64_t)wanted.recipe->number * odd;
    for (int32_t k = 0; k < wanted.recipe->weights.count; k++)
        hash = (hash + (uintptr_t)ingredient(stock, wanted, k)) * odd;
    size_t at = (size_t)(hash >> 32) % stock->capacity;
    while (stock->places[at].recipe && !are_equal(stock, stock->places[at], wanted))
        at = (at + 1) % stock->capacity;
    return &stock->places[at];
}

static void borrow(const Stock *stock, Frame *frame)
{
    for (int32_t i = 0; i < frame->variant->recipe_count; i++) {
        const PlanRecipe *recipe = &frame->variant->recipes[i];
        const Made *made = find(stock, (Made){frame, recipe});
        if (made->recipe) {
            frame->addresses[recipe->buffer] = made->frame->addresses[made->recipe->buffer];
            frame->borrowed[recipe->buffer] = true;
        }
    }
}

/* A weight that was only packed has no address by now. */
static void lend(const Stock *stock, const Frame *frame)
{
    for (int32_t i = 0; i < frame->variant->recipe_count; i++) {
        Made made = {frame, &frame->variant->recipes[i]};
        if (frame->addresses[made.recipe->buffer])
            *find(stock, made) = made;
    }
}

/* Adds up the prepared buffers that need memory and, once there is a `start`, gives them their addresses. */
static FxcStatus lay_out(Executor *executor, char *start, size_t *end, FxcError *error)
{
    Frame *frame = executor->frame;
    *end = 0;
    for (int32_t i = 0; i < frame->variant->buffer_count; i++) {
        size_t bytes;
        if (frame->variant->buffers[i].kind != PLAN_BUFFER_PREPARED || frame->borrowed[i])
            continue;
        if (executor->queue.checking) {
            TRY(fxc_executor_allocate(executor, i, KERNEL_ALIGNMENT, error));
            continue;
        }
        TRY(fxc_sizes_get_bytes(&frame->sizes, frame->variant->buffers[i].bytes, &bytes, error));
        frame->addresses[i] = start ? start + *end : NULL;
        if (__builtin_add_overflow(*end, round_up(bytes, (size_t)frame->variant->alignment), end) || *end > INT64_MAX)
            return fxc_sizes_too_large(error);
    }
    return FXC_OK;
}

static FxcStatus prepare_frame(Executor *executor, Block *prepared, Block *arena, FxcError *error)
{
    const PlanVariant *variant = executor->frame->variant;
    size_t bytes;
    TRY(lay_out(executor, NULL, &bytes, error));
    if (bytes) {
        TRY(fxc_block_reserve(prepared, &executor->queue, bytes, KERNEL_ALIGNMENT, error));
        TRY(lay_out(executor, prepared->address, &bytes, error));
    }
    TRY(fxc_executor_place(executor, PLAN_BUFFER_WHILE_PREPARING, variant->while_preparing_bytes, arena, error));
    FxcStatus status = fxc_executor_run(executor, variant->prepare, error);
    status = status == FXC_OK ? fxc_executor_settle(executor, error) : status;
    TRY(status == FXC_ERROR_INPUT ? FXC_ERROR_WEIGHTS : status); /* these steps' checks read nothing else */
    TRY(fxc_executor_verify(executor, error));
    for (int32_t i = 0; i < variant->buffer_count; i++)
        if (variant->buffers[i].kind == PLAN_BUFFER_WHILE_PREPARING)
            fxc_block_release(&executor->frame->blocks[i]);
    return FXC_OK;
}

static FxcStatus prepare_frames(FxcModel *model, Stock *stock, Block *arena, FxcError *error)
{
    Executor *executor = &model->preparation;
    TRY(fxc_queue_refuse_capture(&executor->queue, error));
    executor->pool = fxc_pool_create(model->threads);
    TRY(fxc_executor_create(executor, model->library, model->variant, &model->weights, error));
    for (int32_t i = 0; i < executor->frame_count; i++)
        stock->capacity += 2 * (size_t)executor->frames[i].variant->recipe_count;
    stock->places = ALLOCATE(Made, stock->capacity);
    model->prepared = ALLOCATE(Block, executor->frame_count);
    if (!stock->places || !model->prepared)
        return OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < executor->frame_count; i++) {
        executor->frame = &executor->frames[i];
        borrow(stock, executor->frame);
        TRY(prepare_frame(executor, &model->prepared[i], arena, error));
        lend(stock, executor->frame);
    }
    fxc_block_release(&executor->scratch);
    fxc_release_pool(executor->pool);
    executor->pool = NULL;
    return FXC_OK;
}

FxcStatus fxc_model_prepare(FxcModel *model, FxcError *error)
{
    model->preparation.queue = (Queue){.cuda = model->cuda, .checking = model->checking};
    Stock stock = {&model->weights, .capacity = 1};
    Block arena = {0};
    int mode;
    TRY(fxc_cuda_enter(model->cuda, &mode, error));
    FxcStatus status = prepare_frames(model, &stock, &arena, error);
    fxc_queue_wait(&model->preparation.queue, NULL);
    fxc_cuda_leave(model->cuda, mode);
    fxc_block_release(&arena);
    free(stock.places);
    return status;
}
