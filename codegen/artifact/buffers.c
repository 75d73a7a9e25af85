/* The buffers that steps use, and their offsets in the arenas, which are expressions like any other size. */
#include "codegen/artifact/variant.h"

enum { FIXED_BUFFERS = 2 };

static int weight_owner(const Tables *tables, int position)
{
    return entry_weight(tables->package, tables->entry, position)->owner;
}

static int place_of(const Tables *tables, const Buffer *buffer)
{
    if (buffer->kind == BUFFER_WEIGHT)
        return weight_owner(tables, buffer->position);
    if (buffer->kind != BUFFER_STATE)
        return buffer->kind == BUFFER_INPUT || buffer->kind == BUFFER_OUTPUT ? buffer->position : 0;
    int index = 0;
    for (int k = 0; k < buffer->position; k++)
        index += tables->program->graph->weights.items[k].update != NULL;
    return index;
}

static TableBuffer **entry_slot(Tables *tables, const Buffer *buffer)
{
    if (!tables->entry_of_id) {
        tables->entry_of_id = NEW_ARRAY(tables->arena, TableBuffer *, tables->program->buffers.count);
        tables->entry_of_weight = NEW_ARRAY(tables->arena, TableBuffer *, tables->package->weights.sorted.count);
    }
    if (buffer->kind == BUFFER_WEIGHT)
        return &tables->entry_of_weight[weight_owner(tables, buffer->position)];
    if (buffer->kind == BUFFER_TEMPORARY || buffer->kind == BUFFER_PREPARED)
        return &tables->entry_of_id[buffer->id];
    int key[] = {buffer->kind, buffer->position};
    return (TableBuffer **)map_slot(tables->arena, &tables->entry_of_position, key, sizeof key);
}

TableBuffer *use_buffer(Tables *tables, const Buffer *buffer)
{
    TableBuffer **slot = entry_slot(tables, buffer);
    if (!*slot) {
        TableBuffer entry = {buffer, FIXED_BUFFERS + tables->buffers.count, tables->phase, place_of(tables, buffer)};
        *slot = COPY_ARRAY(tables->arena, TableBuffer, &entry, 1);
        PUSH(tables->arena, tables->buffers, *slot);
    }
    return *slot;
}

static Sym bytes_of(const Buffer *buffer)
{
    return sym_multiply_int(buffer->elements, dtype_bytes(buffer->dtype));
}

static PlanBufferKind kind_of(const TableBuffer *entry)
{
    switch (entry->buffer->kind) {
    case BUFFER_INPUT: return PLAN_BUFFER_INPUT;
    case BUFFER_OUTPUT: return PLAN_BUFFER_OUTPUT;
    case BUFFER_WEIGHT: return PLAN_BUFFER_WEIGHT;
    case BUFFER_STATE: return PLAN_BUFFER_STATE;
    case BUFFER_PREPARED: return PLAN_BUFFER_PREPARED;
    default: break;
    }
    if (entry->buffer->elements->late)
        return PLAN_BUFFER_LATE;
    return entry->phase == PHASE_PREPARE ? PLAN_BUFFER_WHILE_PREPARING : PLAN_BUFFER_TEMPORARY;
}

typedef struct {
    LIST(TableBuffer *) buffers;
    SymList symbolic_bytes;
    int64_t constant_bytes, typical_bytes; /* the largest of each sort */
} Slot;
typedef LIST(Slot *) SlotList;

/* Sums of sizes below this cannot overflow here; larger ones are left to the runtime, which checks. */
static const int64_t MODEST_BYTES = INT64_C(1) << 40;

static void add_to_slot(Arena *arena, Slot *slot, TableBuffer *entry)
{
    Sym bytes = bytes_of(entry->buffer);
    PUSH(arena, slot->buffers, entry);
    if (!sym_is_constant(bytes) || bytes->value > MODEST_BYTES)
        PUSH(arena, slot->symbolic_bytes, bytes);
    else if (bytes->value > slot->constant_bytes)
        slot->constant_bytes = bytes->value;
    int64_t typical = sym_typical(bytes);
    if (typical > slot->typical_bytes)
        slot->typical_bytes = typical < MODEST_BYTES ? typical : MODEST_BYTES;
}

static SlotList find_slots(Tables *tables, PlanBufferKind kind)
{
    SlotList slots = {0};
    Map slot_of_number = {0};
    FOR_EACH (entry, tables->buffers) {
        if (kind_of(*entry) != kind)
            continue;
        const Buffer *buffer = (*entry)->buffer;
        void *own = NULL;
        void **slot =
            buffer->slot >= 0 ? map_slot(tables->arena, &slot_of_number, &buffer->slot, sizeof buffer->slot) : &own;
        if (!*slot) {
            *slot = NEW(tables->arena, Slot);
            PUSH(tables->arena, slots, *slot);
        }
        add_to_slot(tables->arena, *slot, *entry);
    }
    return slots;
}

static int slot_bytes(Tables *tables, const Slot *slot, int64_t alignment)
{
    int bytes = value_of_constant(tables, slot->constant_bytes);
    Map seen = {0};
    FOR_EACH (other, slot->symbolic_bytes) {
        void **known = map_slot(tables->arena, &seen, other, sizeof *other);
        if (!*known)
            bytes = value_of_operation(tables, PLAN_MAXIMUM, bytes, value_of(tables, *other));
        *known = tables;
    }
    bytes = value_of_operation(tables, PLAN_ADD, bytes, value_of_constant(tables, alignment - 1));
    bytes = value_of_operation(tables, PLAN_DIVIDE, bytes, value_of_constant(tables, alignment));
    return value_of_operation(tables, PLAN_MULTIPLY, bytes, value_of_constant(tables, alignment));
}

static void place_slot(const Slot *slot, int offset)
{
    FOR_EACH (entry, slot->buffers)
        (*entry)->place = offset;
}

/* Slots of constant size come first, so that their offsets are constant too. Returns the arena's size. */
static int lay_out(Tables *tables, PlanBufferKind kind, int64_t *typical_bytes)
{
    int64_t alignment = tables->program->target->backend->code->slot_alignment, constant_end = 0;
    SlotList slots = find_slots(tables, kind);
    FOR_EACH (item, slots) {
        *typical_bytes += ((*item)->typical_bytes + alignment - 1) / alignment * alignment;
        if (!(*item)->symbolic_bytes.count) {
            place_slot(*item, value_of_constant(tables, constant_end));
            constant_end += ((*item)->constant_bytes + alignment - 1) / alignment * alignment;
        }
    }
    int end = value_of_constant(tables, constant_end);
    FOR_EACH (item, slots)
        if ((*item)->symbolic_bytes.count) {
            place_slot(*item, end);
            end = value_of_operation(tables, PLAN_ADD, end, slot_bytes(tables, *item, alignment));
        }
    return end;
}

/* The runtime lays these out. */
static int64_t prepared_bytes(const Tables *tables)
{
    int64_t alignment = tables->program->target->backend->code->slot_alignment, total = 0;
    FOR_EACH (entry, tables->buffers) {
        int64_t bytes = kind_of(*entry) == PLAN_BUFFER_PREPARED ? sym_typical(bytes_of((*entry)->buffer)) : 0;
        total += ((bytes < MODEST_BYTES ? bytes : MODEST_BYTES) + alignment - 1) / alignment * alignment;
    }
    return total;
}

static void add_recipe_row(Tables *tables, const TableBuffer *entry)
{
    const Recipe *recipe = tables->recipes->of_buffer ? &tables->recipes->of_buffer[entry->buffer->id] : NULL;
    if (!recipe || !recipe->number)
        return;
    PlanRecipe row = {entry->index, recipe->number, add_indices(tables, recipe->weights, "a recipe's weights")};
    table_push(&tables->recipe_rows, &row);
    table_remark(&tables->recipe_rows, entry->buffer->name);
}

static void add_buffer_row(Tables *tables, PlanBufferKind kind, int place, int bytes, const char *name)
{
    PlanBuffer row = {kind, place, bytes, table_push_name(&tables->buffer_names, name ? name : "")};
    table_push(&tables->buffer_rows, &row);
    table_remark(&tables->buffer_rows, name);
}

void add_buffer_rows(Tables *tables, Arenas *arenas)
{
    int64_t while_preparing = 0;
    arenas->typical.prepared = prepared_bytes(tables);
    arenas->while_preparing = lay_out(tables, PLAN_BUFFER_WHILE_PREPARING, &while_preparing);
    arenas->temporary = lay_out(tables, PLAN_BUFFER_TEMPORARY, &arenas->typical.temporary);

    add_buffer_row(tables, PLAN_BUFFER_NULL, 0, 0, NULL);
    add_buffer_row(tables, tables->uses_error_word ? PLAN_BUFFER_ERROR_WORD : PLAN_BUFFER_NULL, 0,
                   value_of_constant(tables, sizeof(int32_t)), "error word");
    FOR_EACH (item, tables->buffers) {
        const TableBuffer *entry = *item;
        add_buffer_row(tables, kind_of(entry), entry->place, value_of(tables, bytes_of(entry->buffer)),
                       entry->buffer->name);
        add_recipe_row(tables, entry);
    }
}
