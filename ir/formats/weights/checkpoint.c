#include "ir/formats/weights/checkpoint.h"

#include <inttypes.h>
#include <string.h>

#include "ir/formats/common/spelling.h"

#define MALFORMED "its pickled form is malformed"

/* The arguments of _rebuild_tensor_v2. Version 3 adds the dtype, and either may end in a dictionary of flags. */
enum { TENSOR_STORAGE, TENSOR_OFFSET, TENSOR_SIZES, TENSOR_STRIDES, TENSOR_DTYPE = 6 };
/* The persistent id of a storage. */
enum { STORAGE_CLASS = 1, STORAGE_KEY, STORAGE_DEVICE, STORAGE_ELEMENTS, STORAGE_FIELDS };

const char *check_byte_order(Arena *arena, Zip *zip, const char *folder)
{
    const char *name = arena_format(arena, "%sbyteorder", folder);
    if (!zip_has(zip, name))
        return NULL;
    Bytes order;
    const char *problem = zip_read(zip, name, ZIP_DOCUMENT, &order);
    if (!problem && (order.length < strlen("little") || memcmp(order.bytes, "little", strlen("little")) != 0))
        return "the archive was written on a big-endian machine, which is not supported";
    return problem;
}

static const char *index_entries(Checkpoint *checkpoint, const Pickled *dictionary)
{
    if (dictionary->kind != PICKLED_DICTIONARY)
        return "the pickle holds no dictionary";
    for (int k = 0; k < dictionary->items.count; k += 2) {
        const Pickled *key = dictionary->items.items[k];
        if (key->kind != PICKLED_STRING)
            continue;
        void **slot = map_slot_string(checkpoint->scratch, &checkpoint->entries, key->text);
        if (*slot)
            return arena_format(checkpoint->scratch, "the pickle holds the key '%.200s' twice", key->text);
        *slot = dictionary->items.items[k + 1];
    }
    return NULL;
}

const char *checkpoint_open_object(Arena *scratch, Zip *zip, Checkpoint *checkpoint)
{
    const char *folder = zip_folder_of(zip, "data.pkl");
    if (!folder)
        return "it was not written by torch.save";
    *checkpoint = (Checkpoint){scratch, zip, folder};
    Bytes pickle;
    const char *problem = check_byte_order(scratch, zip, folder);
    problem = problem ? problem : zip_read(zip, arena_format(scratch, "%sdata.pkl", folder), ZIP_DOCUMENT, &pickle);
    checkpoint->root = problem ? NULL : pickle_parse(scratch, pickle, &problem);
    return problem;
}

const char *checkpoint_open(Arena *scratch, Zip *zip, Checkpoint *checkpoint)
{
    const char *problem = checkpoint_open_object(scratch, zip, checkpoint);
    return problem ? problem : index_entries(checkpoint, checkpoint->root);
}

static bool is_named(const Pickled *object, PickledKind kind, const char *name)
{
    return object->kind == kind && !strcmp(object->text, name);
}

static const Pickled *without_parameter(const Pickled *object)
{
    bool wraps = is_named(object, PICKLED_CALL, "torch._utils._rebuild_parameter") ||
                 is_named(object, PICKLED_CALL, "torch._utils._rebuild_parameter_with_state");
    return wraps && object->items.count ? object->items.items[0] : object;
}

PickledSubclass checkpoint_subclass(const Pickled *entry)
{
    enum { FUNCTION, TYPE, ARGUMENTS, STATE, FIELDS, MOST_ATTRIBUTES = 256 };
    const Pickled *object = without_parameter(entry);
    Pickled *const *fields = object->items.items;
    if (!is_named(object, PICKLED_CALL, "torch._tensor._rebuild_from_type_v2") || object->items.count != FIELDS ||
        !is_named(fields[FUNCTION], PICKLED_GLOBAL, "torch._utils._rebuild_wrapper_subclass") ||
        fields[TYPE]->kind != PICKLED_GLOBAL || fields[STATE]->kind != PICKLED_DICTIONARY ||
        fields[STATE]->items.count > 2 * MOST_ATTRIBUTES)
        return (PickledSubclass){0};
    return (PickledSubclass){fields[TYPE]->text, fields[STATE]->items};
}

/* As in a dictionary, the last of two values wins. */
const Pickled *subclass_attribute(PickledSubclass subclass, const char *name)
{
    for (int k = subclass.attributes.count - 2; k >= 0; k -= 2)
        if (is_named(subclass.attributes.items[k], PICKLED_STRING, name))
            return subclass.attributes.items[k + 1];
    return NULL;
}

/* A parameter wraps its tensor, and so does a tensor with Python attributes, such as a torch.nn.Buffer. Attributes
 * change no values, but a subclass may, so that stays as an object of its type. */
static Pickled unwrap(const Pickled *object)
{
    object = without_parameter(object);
    if (!is_named(object, PICKLED_CALL, "torch._tensor._rebuild_from_type_v2") || object->items.count < 3)
        return *object;
    const Pickled *function = object->items.items[0], *type = object->items.items[1];
    const Pickled *arguments = object->items.items[2];
    if (!is_named(type, PICKLED_GLOBAL, "torch.Tensor") || function->kind != PICKLED_GLOBAL ||
        arguments->kind != PICKLED_TUPLE)
        return (Pickled){PICKLED_OTHER, type->text};
    return (Pickled){PICKLED_CALL, function->text, .items = arguments->items};
}

static bool storage_dtype(const char *class_name, DType *dtype)
{
    static const char *const names[DTYPE_COUNT] = {
        [DTYPE_BOOL] = "Bool", [DTYPE_U8] = "Byte",    [DTYPE_I8] = "Char",          [DTYPE_I16] = "Short",
        [DTYPE_I32] = "Int",   [DTYPE_I64] = "Long",   [DTYPE_F16] = "Half",         [DTYPE_BF16] = "BFloat16",
        [DTYPE_F32] = "Float", [DTYPE_F64] = "Double", [DTYPE_C64] = "ComplexFloat", [DTYPE_C128] = "ComplexDouble",
    };
    const char *name = after_prefix(class_name, "torch.");
    for (*dtype = 0; name && *dtype < DTYPE_COUNT; ++*dtype) {
        const char *rest = names[*dtype] ? after_prefix(name, names[*dtype]) : NULL;
        if (rest && !strcmp(rest, "Storage"))
            return true;
    }
    return false;
}

static bool read_integers(const Pickled *tuple, int count, int64_t *values)
{
    if (tuple->kind != PICKLED_TUPLE || tuple->items.count != count)
        return false;
    for (int k = 0; k < count; k++) {
        if (tuple->items.items[k]->kind != PICKLED_INTEGER)
            return false;
        values[k] = tuple->items.items[k]->integer;
    }
    return true;
}

static const char *read_layout(Arena *arena, Pickled *const *arguments, StorageView *view)
{
    view->offset = arguments[TENSOR_OFFSET]->integer;
    view->rank = arguments[TENSOR_SIZES]->items.count;
    if (view->rank > MAXIMUM_RANK)
        return arena_format(arena, "it has %d dimensions; the limit is %d", view->rank, MAXIMUM_RANK);
    bool sound = arguments[TENSOR_OFFSET]->kind == PICKLED_INTEGER &&
                 read_integers(arguments[TENSOR_SIZES], view->rank, view->sizes) &&
                 read_integers(arguments[TENSOR_STRIDES], view->rank, view->strides);
    return sound ? NULL : MALFORMED;
}

/* `dtype` is NULL when the storage has the tensor's type; otherwise the storage counts bytes. */
static const char *read_storage(const Checkpoint *checkpoint, const Pickled *storage, const Pickled *dtype,
                                StorageView *view)
{
    Arena *scratch = checkpoint->scratch;
    Pickled *const *id = storage->items.items;
    if (storage->kind != PICKLED_PERSISTENT || storage->items.count != STORAGE_FIELDS ||
        id[STORAGE_KEY]->kind != PICKLED_STRING || id[STORAGE_ELEMENTS]->kind != PICKLED_INTEGER)
        return MALFORMED;
    const char *type = (dtype ? dtype : id[STORAGE_CLASS])->text;
    if (dtype ? !dtype_parse(type, &view->dtype) : !storage_dtype(type, &view->dtype))
        return arena_format(scratch, "the element type %.200s is not supported", type);
    if (is_named(id[STORAGE_DEVICE], PICKLED_STRING, "meta"))
        return WEIGHT_WITHOUT_DATA;

    const char *name = arena_format(scratch, "%sdata/%.200s", checkpoint->folder, id[STORAGE_KEY]->text);
    const char *problem = zip_read(checkpoint->zip, name, ZIP_PAYLOAD, &view->storage);
    size_t width = dtype ? 1 : (size_t)dtype_bytes(view->dtype);
    int64_t elements = id[STORAGE_ELEMENTS]->integer;
    if (!problem && view->storage.length / width != (uint64_t)elements)
        return arena_format(scratch, "its storage should have %" PRId64 " elements, but '%s' has %zu", elements, name,
                            view->storage.length / width);
    return problem;
}

const char *checkpoint_view(const Checkpoint *checkpoint, const Pickled *entry, StorageView *view)
{
    Pickled tensor = unwrap(entry);
    if (is_named(&tensor, PICKLED_CALL, "torch._utils._rebuild_meta_tensor_no_storage") ||
        is_named(&tensor, PICKLED_CALL, "torch._export.serde.serialize._reconstruct_fake_tensor"))
        return WEIGHT_WITHOUT_DATA;
    bool has_dtype = is_named(&tensor, PICKLED_CALL, "torch._utils._rebuild_tensor_v3");
    if (!has_dtype && !is_named(&tensor, PICKLED_CALL, "torch._utils._rebuild_tensor_v2"))
        return arena_format(checkpoint->scratch,
                            "it is pickled as %.200s, not as a plain tensor; make it one before exporting",
                            tensor.text);
    Pickled *const *arguments = tensor.items.items;
    int required = TENSOR_DTYPE + has_dtype;
    if (tensor.items.count < required)
        return MALFORMED;
    if (tensor.items.count > required && arguments[required]->items.count)
        return "it is a negated or conjugated view, which is not supported; clone it before exporting";
    const char *problem = read_layout(checkpoint->scratch, arguments, view);
    return problem
               ? problem
               : read_storage(checkpoint, arguments[TENSOR_STORAGE], has_dtype ? arguments[TENSOR_DTYPE] : NULL, view);
}
