/* The entries of a .pt2 archive: their layout, and which of them are models. */
#include <string.h>

#include "ir/formats/common/foreign.h"
#include "ir/formats/common/spelling.h"
#include "ir/formats/pt2/reader.h"
#include "ir/formats/weights/checkpoint.h"
#include "lib/base/words.h"

#define FLAT_MODEL "serialized_exported_program.json"
#define FORMAT_MARKER "archive_format"

static const char *entry_name(Pt2Reader *reader, const char *name)
{
    return arena_format(reader->scratch, "%s%s", reader->folder, name);
}

bool pt2_has_entry(Pt2Reader *reader, const char *name)
{
    return zip_has(reader->zip, entry_name(reader, name));
}

bool pt2_read_entry(Pt2Reader *reader, const char *name, ZipUse use, Bytes *contents)
{
    return !reader->failed && pt2_check(reader, zip_read(reader->zip, entry_name(reader, name), use, contents));
}

static void refuse_other_archive(Pt2Reader *reader)
{
    if (zip_folder_of(reader->zip, "constants.pkl"))
        pt2_refuse(reader, "this is a TorchScript file; export the original module with " HOW_TO_EXPORT);
    else if (zip_folder_of(reader->zip, "data.pkl"))
        pt2_refuse(reader, "this is a torch.save checkpoint, which holds no graph; load it and call " HOW_TO_EXPORT);
    else
        pt2_refuse(reader, "this zip archive was not written by torch.export.save; if the model is inside, unpack it");
}

static void refuse_no_model(Pt2Reader *reader)
{
    FOR_EACH (name, zip_names(reader->zip))
        if (strstr(*name, "data/aotinductor/"))
            pt2_refuse(reader, "this is an AOTInductor package, which holds compiled code and no graph; "
                               "save the exported program with torch.export.save instead");
    pt2_refuse(reader, "the archive holds no model, which happens when torch.export.save fails; export it again");
}

static void list_models(Pt2Reader *reader)
{
    const char *prefix = entry_name(reader, "models/");
    FOR_EACH (entry, zip_names(reader->zip)) {
        const char *file = after_prefix(*entry, prefix), *dot = file ? strrchr(file, '.') : NULL;
        if (dot && !strcmp(dot, ".json"))
            PUSH(reader->arena, reader->model_names, arena_substring(reader->arena, file, (size_t)(dot - file)));
    }
    if (!reader->model_names.count)
        refuse_no_model(reader);
}

bool pt2_check_model_name(Pt2Reader *reader, const char *name)
{
    if (name ? words_contain(reader->model_names, name) : reader->model_names.count == 1)
        return true;
    const char *choices = words_join(reader->scratch, reader->model_names, "', '");
    if (name)
        return pt2_refuse(reader, "the archive has no model '%s'; it holds '%s'", name, choices);
    return pt2_refuse(reader, "the archive holds several models; pick one with --model: '%s'", choices);
}

static void check_archive_version(Pt2Reader *reader)
{
    Bytes text;
    if (!pt2_has_entry(reader, "archive_version") || !pt2_read_entry(reader, "archive_version", ZIP_DOCUMENT, &text))
        return;
    const char *version = arena_substring(reader->scratch, (const char *)text.bytes, text.length);
    int length = (int)strcspn(version, "\r\n");
    if (length != 1 || *version != '0')
        pt2_refuse(reader, "it has archive version '%.*s', and this fxc reads version 0", length < 20 ? length : 20,
                   version);
}

static void read_python_call(Pt2Reader *reader)
{
    const char *name = arena_format(reader->scratch, "extra/fxc_python_call/%s.json", reader->model_name);
    if (reader->model_names.count == 1 && !pt2_has_entry(reader, name))
        name = "extra/fxc_python_call.json";
    Bytes text;
    if (pt2_has_entry(reader, name) && pt2_read_json(reader, name) && pt2_read_entry(reader, name, ZIP_DOCUMENT, &text))
        reader->model->python_call = arena_substring(reader->arena, (const char *)text.bytes, text.length);
}

/* fxc.export notes it, since a comparison of integers with a float depends on it and leaves no trace. */
static void read_default_dtype(Pt2Reader *reader)
{
    const char *name = "extra/fxc_default_dtype";
    Bytes text;
    if (!pt2_has_entry(reader, name) || !pt2_read_entry(reader, name, ZIP_DOCUMENT, &text))
        return;
    DType *dtype = &reader->model->default_dtype;
    if (!dtype_parse(arena_substring(reader->scratch, (const char *)text.bytes, text.length), dtype) ||
        dtype_is_float8(*dtype) || !dtype_is_float(*dtype))
        pt2_refuse(reader, "the archive is malformed: '%s' names no float type", name);
}

/* Sets the top folder, by the entry that marks each layout. A marker further in is one of the user's extra files. */
static void find_export(Pt2Reader *reader)
{
    const char *flat = zip_folder_of(reader->zip, FLAT_MODEL), *nested = zip_folder_of(reader->zip, FORMAT_MARKER);
    bool is_flat = flat && (!nested || strlen(flat) <= strlen(nested));
    reader->layout = is_flat ? ARCHIVE_FLAT : ARCHIVE_RAW;
    reader->folder = is_flat ? flat : nested;
    if (!reader->folder) {
        refuse_other_archive(reader);
        return;
    }
    FOR_EACH (name, zip_names(reader->zip)) {
        const char *base = path_base_name(*name);
        if ((!strcmp(base, FLAT_MODEL) || !strcmp(base, FORMAT_MARKER)) && !after_prefix(*name, reader->folder))
            pt2_refuse(reader, "the archive holds several exports, in '%s' and '%.*s'; zip each folder by itself",
                       reader->folder, (int)(base - *name), *name);
    }
}

bool pt2_open(Pt2Reader *reader, Bytes file)
{
    const char *problem;
    reader->zip = zip_open(reader->arena, file, &problem);
    if (pt2_check(reader, problem))
        find_export(reader);
    if (reader->failed)
        return false;
    if (reader->layout == ARCHIVE_FLAT) {
        PUSH(reader->arena, reader->model_names, "model");
        return true;
    }
    list_models(reader);
    check_archive_version(reader);
    return pt2_check(reader, check_byte_order(reader->scratch, reader->zip, reader->folder)) && !reader->failed;
}

const Tree *pt2_open_model(Pt2Reader *reader)
{
    if (reader->layout == ARCHIVE_FLAT)
        return pt2_read_json(reader, FLAT_MODEL);
    read_python_call(reader);
    read_default_dtype(reader);
    if (reader->failed)
        return NULL;
    if (pt2_has_entry(reader, arena_format(reader->scratch, "data/weights/%s.pt", reader->model_name)))
        reader->layout = ARCHIVE_PICKLED;
    return pt2_read_json(reader, arena_format(reader->scratch, "models/%s.json", reader->model_name));
}
