#include "lib/codecs/pickle.h"

#include <string.h>

#include "lib/base/map.h"

/* A tensor takes about 35 operations, and an operation keeps up to about 150 bytes. */
enum { MAXIMUM_PICKLE_BYTES = 64 << 20, MAXIMUM_OPERATIONS = 4000000, MAXIMUM_NAME_BYTES = 64 };

/* The opcodes that protocols 2 to 5 write, under Python's names. */
typedef enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    LONG4 = 0x8b,
    SHORT_BINUNICODE = 0x8c,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    NEWOBJ_EX = 0x92,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96,
} Opcode;

/* The first problem sticks, and reads then give zeros and placeholders. */
typedef struct {
    Arena *arena;
    Bytes rest;
    PickledList stack;
    IntList marks;
    Map memo;
    const char *problem;
} Unpickler;

static Pickled *make(Unpickler *unpickler, Pickled object)
{
    return COPY_ARRAY(unpickler->arena, Pickled, &object, 1);
}

static Pickled *fail(Unpickler *unpickler, const char *problem)
{
    if (!unpickler->problem)
        unpickler->problem = problem;
    return make(unpickler, (Pickled){PICKLED_OTHER, ""});
}

static Bytes take(Unpickler *unpickler, uint64_t length)
{
    if (length > unpickler->rest.length) {
        fail(unpickler, "it ends too early");
        length = 0;
    }
    Bytes taken = {unpickler->rest.bytes, length};
    unpickler->rest = (Bytes){taken.bytes + length, unpickler->rest.length - length};
    return taken;
}

static uint64_t take_unsigned(Unpickler *unpickler, size_t length)
{
    Bytes bytes = take(unpickler, length);
    uint64_t value = 0;
    memcpy(&value, bytes.bytes, bytes.length);
    return value;
}

static Pickled *top(Unpickler *unpickler)
{
    return unpickler->stack.count ? LAST(unpickler->stack) : fail(unpickler, "its stack is empty");
}

static Pickled *pop(Unpickler *unpickler)
{
    Pickled *object = top(unpickler);
    unpickler->stack.count -= unpickler->stack.count > 0;
    return object;
}

static PickledList pop_several(Unpickler *unpickler, int count)
{
    if (count < 0 || count > unpickler->stack.count)
        return fail(unpickler, "its stack is empty")->items;
    if (!count)
        return (PickledList){0};
    unpickler->stack.count -= count;
    Pickled **items = unpickler->stack.items + unpickler->stack.count;
    return (PickledList){COPY_ARRAY(unpickler->arena, Pickled *, items, count), count, count};
}

static PickledList pop_to_mark(Unpickler *unpickler)
{
    IntList *marks = &unpickler->marks;
    return pop_several(unpickler, marks->count ? unpickler->stack.count - marks->items[--marks->count] : -1);
}

static Pickled *other(Unpickler *unpickler, const char *type)
{
    return make(unpickler, (Pickled){PICKLED_OTHER, type});
}

static Pickled *skipped(Unpickler *unpickler, uint64_t length, const char *type)
{
    take(unpickler, length);
    return other(unpickler, type);
}

static Pickled *integer(Unpickler *unpickler, int64_t value)
{
    return make(unpickler, (Pickled){PICKLED_INTEGER, "int", value});
}

static Pickled *signed_integer(Unpickler *unpickler, uint64_t length)
{
    if (length > sizeof(int64_t))
        return skipped(unpickler, length, "int");
    uint64_t bits = take_unsigned(unpickler, length), sign = length ? UINT64_C(1) << (8 * length - 1) : 0;
    return integer(unpickler, (int64_t)((bits ^ sign) - sign));
}

/* One with a zero byte would pass for a shorter one. */
static Pickled *string(Unpickler *unpickler, uint64_t length)
{
    Bytes bytes = take(unpickler, length);
    if (memchr(bytes.bytes, 0, bytes.length))
        return other(unpickler, "str");
    const char *text = arena_substring(unpickler->arena, (const char *)bytes.bytes, bytes.length);
    return make(unpickler, (Pickled){PICKLED_STRING, text});
}

static Pickled *line(Unpickler *unpickler)
{
    const unsigned char *end = memchr(unpickler->rest.bytes, '\n', unpickler->rest.length);
    Pickled *text = string(unpickler, end ? (uint64_t)(end - unpickler->rest.bytes) : UINT64_MAX);
    take(unpickler, 1);
    return text;
}

static Pickled *tuple(Unpickler *unpickler, PickledList items)
{
    return make(unpickler, (Pickled){PICKLED_TUPLE, "tuple", .items = items});
}

static Pickled *global(Unpickler *unpickler, const Pickled *module, const Pickled *name)
{
    if (module->kind != PICKLED_STRING || name->kind != PICKLED_STRING)
        return fail(unpickler, "the name of a class or function is malformed");
    const char *text =
        arena_format(unpickler->arena, "%.*s.%.*s", MAXIMUM_NAME_BYTES, module->text, MAXIMUM_NAME_BYTES, name->text);
    return make(unpickler, (Pickled){PICKLED_GLOBAL, text});
}

static Pickled *call(Unpickler *unpickler)
{
    const Pickled *arguments = pop(unpickler), *function = pop(unpickler);
    if (function->kind != PICKLED_GLOBAL || arguments->kind != PICKLED_TUPLE)
        return other(unpickler, "object");
    if (!strcmp(function->text, "collections.OrderedDict") && !arguments->items.count)
        return make(unpickler, (Pickled){PICKLED_DICTIONARY, function->text});
    return make(unpickler, (Pickled){PICKLED_CALL, function->text, .items = arguments->items});
}

static Pickled *persistent_id(Unpickler *unpickler)
{
    const Pickled *id = pop(unpickler);
    PickledList items = id->kind == PICKLED_TUPLE ? id->items : (PickledList){0};
    return make(unpickler, (Pickled){PICKLED_PERSISTENT, "persistent id", .items = items});
}

static void set_items(Unpickler *unpickler, PickledList items)
{
    Pickled *dictionary = top(unpickler);
    if (items.count % 2)
        fail(unpickler, "a key has no value");
    else if (dictionary->kind == PICKLED_DICTIONARY)
        FOR_EACH (item, items)
            PUSH(unpickler->arena, dictionary->items, *item);
}

/* An object's own code decides what its state means, so its call no longer describes it. A dictionary's state is
 * only attributes beside its items. */
static void set_state(Unpickler *unpickler)
{
    pop(unpickler);
    Pickled *object = top(unpickler);
    if (object->kind == PICKLED_CALL)
        *object = (Pickled){PICKLED_OTHER, object->text};
}

static void remember(Unpickler *unpickler, uint64_t place)
{
    *map_slot(unpickler->arena, &unpickler->memo, &place, sizeof place) = top(unpickler);
}

static Pickled *recall(Unpickler *unpickler, uint64_t place)
{
    Pickled *object = map_find(&unpickler->memo, &place, sizeof place);
    return object ? object : fail(unpickler, "it refers to an object that it never stored");
}

/* Opcodes that push nothing. False for any other. The items of lists and sets are dropped. */
static bool run_effect(Unpickler *unpickler, int opcode)
{
    switch (opcode) {
    case PROTO: take(unpickler, 1); break;
    case FRAME: take(unpickler, 8); break;
    case MARK: PUSH(unpickler->arena, unpickler->marks, unpickler->stack.count); break;
    case BINPUT: remember(unpickler, take_unsigned(unpickler, 1)); break;
    case LONG_BINPUT: remember(unpickler, take_unsigned(unpickler, 4)); break;
    case MEMOIZE: remember(unpickler, unpickler->memo.count); break;
    case SETITEM: set_items(unpickler, pop_several(unpickler, 2)); break;
    case SETITEMS: set_items(unpickler, pop_to_mark(unpickler)); break;
    case BUILD: set_state(unpickler); break;
    case POP:
    case APPEND: pop(unpickler); break;
    case POP_MARK:
    case APPENDS:
    case ADDITEMS: pop_to_mark(unpickler); break;
    default: return false;
    }
    return true;
}

static Pickled *run_value(Unpickler *unpickler, int opcode)
{
    switch (opcode) {
    case NONE: return other(unpickler, "None");
    case EMPTY_LIST: return other(unpickler, "list");
    case EMPTY_SET: return other(unpickler, "set");
    case FROZENSET: pop_to_mark(unpickler); return other(unpickler, "frozenset");
    case BINFLOAT: return skipped(unpickler, 8, "float");
    case SHORT_BINBYTES: return skipped(unpickler, take_unsigned(unpickler, 1), "bytes");
    case BINBYTES: return skipped(unpickler, take_unsigned(unpickler, 4), "bytes");
    case BYTEARRAY8: return skipped(unpickler, take_unsigned(unpickler, 8), "bytearray");
    case EMPTY_DICT: return make(unpickler, (Pickled){PICKLED_DICTIONARY, "dict"});
    case NEWTRUE:
    case NEWFALSE: return integer(unpickler, opcode == NEWTRUE);
    case BININT1: return integer(unpickler, (int64_t)take_unsigned(unpickler, 1));
    case BININT2: return integer(unpickler, (int64_t)take_unsigned(unpickler, 2));
    case BININT: return signed_integer(unpickler, 4);
    case LONG1: return signed_integer(unpickler, take_unsigned(unpickler, 1));
    case LONG4: return signed_integer(unpickler, take_unsigned(unpickler, 4));
    case SHORT_BINUNICODE: return string(unpickler, take_unsigned(unpickler, 1));
    case BINUNICODE: return string(unpickler, take_unsigned(unpickler, 4));
    case EMPTY_TUPLE: return tuple(unpickler, (PickledList){0});
    case TUPLE: return tuple(unpickler, pop_to_mark(unpickler));
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return tuple(unpickler, pop_several(unpickler, opcode - TUPLE1 + 1));
    case BINGET: return recall(unpickler, take_unsigned(unpickler, 1));
    case LONG_BINGET: return recall(unpickler, take_unsigned(unpickler, 4));
    case BINPERSID: return persistent_id(unpickler);
    case NEWOBJ_EX: pop(unpickler); return call(unpickler);
    case NEWOBJ:
    case REDUCE: return call(unpickler);
    case GLOBAL: {
        const Pickled *module = line(unpickler);
        return global(unpickler, module, line(unpickler));
    }
    case STACK_GLOBAL: {
        const Pickled *name = pop(unpickler);
        return global(unpickler, pop(unpickler), name);
    }
    default: return fail(unpickler, arena_format(unpickler->arena, "opcode 0x%02x is not supported", opcode));
    }
}

const Pickled *pickle_parse(Arena *arena, Bytes pickle, const char **problem)
{
    Unpickler unpickler = {arena, pickle};
    if (pickle.length > MAXIMUM_PICKLE_BYTES)
        fail(&unpickler, "it is larger than 64 MiB");
    size_t place = 0;
    for (int operations = 0; !unpickler.problem; operations++) {
        place = pickle.length - unpickler.rest.length;
        int opcode = (int)take_unsigned(&unpickler, 1);
        if (opcode == STOP)
            break;
        if (operations == MAXIMUM_OPERATIONS)
            fail(&unpickler, arena_format(arena, "it has more than %d operations", MAXIMUM_OPERATIONS));
        else if (!run_effect(&unpickler, opcode))
            PUSH(arena, unpickler.stack, run_value(&unpickler, opcode));
    }
    const Pickled *result = top(&unpickler);
    *problem = unpickler.problem ? arena_format(arena, "at byte %zu, %s", place, unpickler.problem) : NULL;
    return *problem ? NULL : result;
}
