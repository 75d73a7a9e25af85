/* A scratch folder and an arena for each test of the file formats. Tests run from the repository's root. */
#ifndef FXC_TEST_FORMATS_FIXTURE_H
#define FXC_TEST_FORMATS_FIXTURE_H

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "ir/formats/model.h"
#include "lib/base/file.h"

static Arena *arena;
static Diagnostics diagnostics;
static char *folder;

static inline int set_up(void **state)
{
    (void)state;
    arena = arena_create();
    diagnostics = (Diagnostics){{arena}};
    folder = arena_format(arena, "%s/fxc-formats-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return !mkdtemp(folder);
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline int tear_down(void **state)
{
    (void)state;
    int status = nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    arena_destroy(arena);
    return status;
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define DEFINE_TEST(name) static void name(void **state __attribute__((unused)))

static inline const char *scratch_path(const char *name)
{
    return arena_format(arena, "%s/%s", folder, name);
}

static inline const char *scratch_file(const char *name, const void *bytes, size_t length)
{
    assert_true(file_write(arena, scratch_path(name), bytes, length, &diagnostics));
    return scratch_path(name);
}

static inline Bytes contents_of(const char *path)
{
    Bytes file;
    assert_true(file_map(arena, path, &file, &diagnostics));
    return (Bytes){(unsigned char *)arena_substring(arena, (const char *)file.bytes, file.length), file.length};
}

static inline void assert_holds(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("'%s' is not in:\n%s", part, text);
}

/* `size` is the text of one --size, or NULL. */
static inline SourceModel *try_read(const char *path, const char *size)
{
    ReadOptions options = {0};
    diagnostics = (Diagnostics){{arena}};
    if (size && !read_options_add_size(arena, &options, size, &diagnostics))
        return NULL;
    return model_read(arena, path, &options, &diagnostics);
}

static inline void assert_refused(const char *path, const char *size, const char *words)
{
    assert_null(try_read(path, size));
    assert_holds(text_string(&diagnostics.text), words);
}

/* The model as .graph text, which must also read back to the same text. */
static inline const char *converted(const char *path, const char *size)
{
    const char *texts[2];
    for (int k = 0; k < 2; k++) {
        const SourceModel *model = try_read(k ? scratch_path("out.graph") : path, k ? NULL : size);
        assert_string_equal(text_string(&diagnostics.text), "");
        assert_true(graph_file_write(arena, model, scratch_path("out.graph"), &diagnostics));
        texts[k] = (const char *)contents_of(scratch_path("out.graph")).bytes;
    }
    assert_string_equal(texts[0], texts[1]);
    return texts[0];
}

/* Either a model or a refusal; returns which. */
static inline bool survives(const char *model_path, const char *damaged_path, const void *bytes, size_t length)
{
    Arena *own = arena_create();
    Diagnostics errors = {{own}};
    remove(damaged_path);
    assert_true(file_write(own, damaged_path, bytes, length, &errors));
    bool read = model_read(own, model_path, NULL, &errors);
    assert_int_equal(errors.status, read ? STATUS_DONE : STATUS_REFUSED);
    arena_destroy(own);
    return read;
}

/* Cuts the file short, which must be refused, and then changes single bytes of it. */
static inline void damage(const char *model_path, const char *damaged_path, Bytes file, int trials)
{
    static const char replacements[] = "0129-[]{}\",:*&x(\n\t\xff";
    unsigned char *bytes = COPY_ARRAY(arena, unsigned char, file.bytes, file.length);
    unsigned seed = 1;
    for (int k = 0; k < trials; k++) {
        if (k % 4 == 0)
            assert_false(survives(model_path, damaged_path, bytes, (file.length - 2) * (size_t)k / (size_t)trials));
        size_t place = (size_t)rand_r(&seed) % file.length;
        bytes[place] = (unsigned char)replacements[(size_t)rand_r(&seed) % sizeof replacements];
        survives(model_path, damaged_path, bytes, file.length);
        bytes[place] = file.bytes[place];
    }
    assert_true(survives(model_path, damaged_path, bytes, file.length));
}

#endif
