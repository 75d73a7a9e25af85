/* Numbers the values of the prepare steps. A buffer's digest covers every launch that led to it, and says of a weight
 * only where it was used: the runtime compares the weights themselves, since a file can replace them. */
#include "codegen/artifact/recipes.h"

#include <inttypes.h>

#include "lib/base/map.h"

/* A longer list, which a deep computation could make exponentially long, leaves its buffer unshared. */
enum { MOST_WEIGHTS = 256 };

/* What a buffer holds after the steps so far. */
typedef struct {
    Digest digest;
    IntList weights;
    bool is_known, is_too_long;
    bool was_read;
    bool is_entangled; /* skipping the steps that write it would change another buffer */
} Contents;

typedef struct {
    const Buffer *buffer;
    unsigned access;
} Touch;

typedef struct {
    Arena *arena, *scratch;
    const Package *package;
    Map numbers; /* by digest */
    Map held;    /* numbers with the places of their weights in the file, and the first entry point to have each */
    const Entry *entry;
    Contents *contents;  /* by the buffer's id */
    LIST(Touch) touches; /* of one step */
} Finder;

static int64_t bytes_of(const Buffer *buffer)
{
    return sym_typical(sym_multiply_int(buffer->elements, dtype_bytes(buffer->dtype)));
}

static Contents *contents_of(const Finder *finder, const Buffer *buffer)
{
    Contents *contents = &finder->contents[buffer->id];
    if (contents->is_known)
        return contents;
    int owner =
        buffer->kind == BUFFER_WEIGHT ? entry_weight(finder->package, finder->entry, buffer->position)->owner : -1;
    const char *text = arena_format(finder->scratch, "%s %" PRId64, owner >= 0 ? "weight" : "new", bytes_of(buffer));
    contents->digest = digest_string(contents->digest, text);
    contents->is_known = true;
    if (owner >= 0)
        PUSH(finder->arena, contents->weights, owner);
    return contents;
}

/* Returns the buffer's place among the step's. */
static int touch(Finder *finder, const Buffer *buffer, unsigned access)
{
    int place = 0;
    while (place < finder->touches.count && finder->touches.items[place].buffer != buffer)
        place++;
    if (place == finder->touches.count)
        PUSH(finder->scratch, finder->touches, (Touch){buffer});
    finder->touches.items[place].access |= access;
    return place;
}

static void note_touch(Buffer *buffer, unsigned access, void *finder)
{
    touch(finder, buffer, access);
}

static void describe_size(Text *text, Sym size)
{
    text_format(text, " %s", size ? sym_string(size) : "-");
}

static void describe_launch(Finder *finder, Text *text, const Launch *launch)
{
    text_format(text, "\n%s", launch->code->name);
    FOR_EACH (pointer, launch->pointers) {
        text_format(text, " @%d", pointer->buffer ? touch(finder, pointer->buffer, 0) : -1);
        describe_size(text, pointer->offset);
    }
    FOR_EACH (scalar, launch->scalars)
        describe_size(text, *scalar);
    for (int axis = 0; axis < 3; axis++)
        describe_size(text, launch->grid[axis]);
    describe_size(text, launch->condition);
}

/* Of all that the step reads and does. */
static Contents combine(Finder *finder, const Step *step)
{
    Text text = {finder->scratch};
    finder->touches.count = 0;
    step_buffers(step, note_touch, finder);
    text_format(&text, "%d", step->kind);
    FOR_EACH (launch, step->launches)
        describe_launch(finder, &text, launch);
    Contents result = {0};
    result.digest = digest_bytes(result.digest, text_bytes(&text));
    FOR_EACH (touched, finder->touches) {
        const Contents *operand = contents_of(finder, touched->buffer);
        result.digest = digest_bytes(result.digest, (Bytes){operand->digest.bytes, sizeof(Digest)});
        result.is_too_long |= operand->is_too_long || result.weights.count + operand->weights.count > MOST_WEIGHTS;
        for (int k = 0; !result.is_too_long && k < operand->weights.count; k++)
            PUSH(finder->arena, result.weights, operand->weights.items[k]);
    }
    return result;
}

/* Returns the buffer that the step writes, if there is just one beside its own temporaries. */
static const Buffer *follow_step(Finder *finder, const Step *step)
{
    Contents result = combine(finder, step);
    FOR_EACH (temporary, step->temporaries)
        finder->touches.items[touch(finder, *temporary, 0)].access = 0;
    const Buffer *written = NULL;
    int written_count = 0;
    FOR_EACH (touched, finder->touches)
        written_count += (touched->access & ACCESS_WRITE) != 0;
    FOR_EACH (touched, finder->touches) {
        Contents *contents = contents_of(finder, touched->buffer);
        if (!(touched->access & ACCESS_WRITE)) {
            contents->was_read = true;
            continue;
        }
        written = touched->buffer;
        result.digest = digest_string(result.digest, "next result");
        contents->digest = result.digest;
        contents->weights = result.weights;
        contents->is_too_long = result.is_too_long;
        contents->is_entangled |= contents->was_read || written_count > 1;
    }
    return written_count == 1 ? written : NULL;
}

static int number_of(Finder *finder, Digest digest)
{
    void **slot = map_slot(finder->scratch, &finder->numbers, &digest, sizeof digest);
    if (!*slot)
        *slot = COPY_ARRAY(finder->scratch, int, &(int){(int)finder->numbers.count}, 1);
    return *(const int *)*slot;
}

static bool is_held_earlier(Finder *finder, const Recipe *recipe)
{
    int key[1 + MOST_WEIGHTS] = {recipe->number};
    for (int k = 0; k < recipe->weights.count; k++)
        key[1 + k] = finder->package->weights.sorted.items[recipe->weights.items[k]].equal;
    void **holder = map_slot(finder->scratch, &finder->held, key, (size_t)(1 + recipe->weights.count) * sizeof *key);
    *holder = *holder ? *holder : (void *)finder->entry;
    return *holder != finder->entry;
}

static Recipes find_in(Finder *finder, const Program *program)
{
    Recipes recipes = {NEW_ARRAY(finder->arena, Recipe, program->buffers.count),
                       NEW_ARRAY(finder->arena, const Buffer *, program->prepare.count)};
    finder->contents = NEW_ARRAY(finder->scratch, Contents, program->buffers.count);
    for (int i = 0; i < program->prepare.count; i++)
        recipes.made[i] = follow_step(finder, program->prepare.items[i]);
    FOR_EACH (item, program->buffers) {
        const Buffer *buffer = *item;
        bool is_prepared = buffer->kind == BUFFER_PREPARED && finder->contents[buffer->id].is_known;
        const Contents *contents = is_prepared || buffer->kind == BUFFER_WEIGHT ? contents_of(finder, buffer) : NULL;
        if (!contents || contents->is_too_long || contents->is_entangled)
            continue;
        Recipe *recipe = &recipes.of_buffer[buffer->id];
        *recipe = (Recipe){number_of(finder, contents->digest), contents->weights};
        if (is_prepared && is_held_earlier(finder, recipe))
            recipes.shared_bytes += bytes_of(buffer);
    }
    for (int i = 0; i < program->prepare.count; i++)
        if (recipes.made[i] && !recipes.of_buffer[recipes.made[i]->id].number)
            recipes.made[i] = NULL;
    return recipes;
}

Recipes *recipes_find(Arena *arena, const Package *package, int variant)
{
    Recipes *recipes = NEW_ARRAY(arena, Recipes, package->entries.count);
    Finder finder = {arena, arena_create(), package};
    for (int i = 0; package->entries.count > 1 && i < package->entries.count; i++) {
        finder.entry = &package->entries.items[i];
        recipes[i] = find_in(&finder, finder.entry->given->programs[variant]);
    }
    arena_destroy(finder.scratch);
    return recipes;
}
