/* The pickle of a torch.save file, whose storages "0", "1", ... have 24 bytes each. */
#include "ir/formats/weights/checkpoint.h"
#include "test/fuzz/pt2_checks.h"

enum { STORAGES = 4, STORAGE_BYTES = 24 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_entry(Arena *arena, const Checkpoint *checkpoint, const Pickled *entry, SymTable *table)
{
    StorageView view = {0};
    SourceWeight weight = {0};
    if (checkpoint_view(checkpoint, entry, &view))
        return;
    view.storage.bytes = arena_copy(arena, view.storage.bytes, view.storage.length, 1); /* for ASan to guard */
    if (!weight_from_view(table, &view, &weight))
        touch_weight(&weight);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char storage[STORAGE_BYTES];
    Arena *arena = arena_create();
    const char *problem;
    const Pickled *root = pickle_parse(arena, (Bytes){data, size}, &problem);
    REQUIRE(!root != !problem);
    if (root) {
        ZipBuilder builder = {{arena}, {arena}};
        zip_builder_add(&builder, "archive/data.pkl", data, size);
        for (int k = 0; k < STORAGES; k++)
            zip_builder_add(&builder, arena_format(arena, "archive/data/%d", k), storage, sizeof storage);
        Checkpoint checkpoint;
        SymTable *table = sym_table_create(arena);
        Zip *zip = zip_open(arena, zip_builder_finish(&builder), &problem);
        if (!checkpoint_open(arena, zip, &checkpoint))
            FOR_EACH (item, root->items)
                check_entry(arena, &checkpoint, *item, table);
        PickledSubclass subclass = checkpoint_subclass(root);
        const Pickled *codes = subclass_attribute(subclass, "qdata");
        if (codes && !checkpoint_open_object(arena, zip, &checkpoint))
            check_entry(arena, &checkpoint, codes, table);
    }
    arena_destroy(arena);
    return 0;
}
