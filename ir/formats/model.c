#include "ir/formats/model.h"

#include <string.h>

#include "ir/formats/common/foreign.h"
#include "ir/formats/common/readers.h"
#include "lib/codecs/encoding.h"

static bool is_zip(Bytes file)
{
    return bytes_start_with(file, "PK\3\4") || bytes_start_with(file, "PK\5\6");
}

static bool read_contents(Arena *arena, SourceModel *model, Bytes file, const ReadOptions *options,
                          Diagnostics *diagnostics)
{
    const char *model_name = options->model_name;
    Location where = {model->path};
    if (is_zip(file))
        return pt2_read(model, file, options, diagnostics);
    const char *kind = describe_foreign_file(file);
    if (kind)
        return refuse(diagnostics, where, "not a model that fxc reads: it is %s", kind);
    Bytes text;
    if (!decode_text(arena, file, model->path, &text, diagnostics))
        return false;
    if (memchr(text.bytes, 0, text.length)) {
        refuse(diagnostics, where, "neither a .pt2 archive nor the text of a .graph file");
        explain(diagnostics, "it holds a zero byte; text must be " ENCODINGS);
        return false;
    }
    if (model_name)
        return refuse(diagnostics, where, "there is no model '%s' to pick: only a .pt2 archive holds several",
                      model_name);
    Confinement confinement = options->confinement;
    if (!confinement.named_file)
        confinement.named_file = model->path;
    if (!is_printed_graph(text))
        return graph_file_read(model, text, confinement, diagnostics);
    if (options->table)
        return refuse(diagnostics, where, "a printed graph does not say which arguments export baked into it");
    return printed_graph_read(model, text, diagnostics);
}

Sym model_add_symbol(SourceModel *model, const char *name, SymRange range, int64_t typical)
{
    typical = typical < range.minimum ? range.minimum : typical > range.maximum ? range.maximum : typical;
    Sym symbol = sym_symbol(model->table, (Symbol){name, range, typical});
    PUSH(sym_table_arena(model->table), model->symbols, symbol);
    return symbol;
}

static bool check_inputs(const SourceModel *model, Diagnostics *diagnostics)
{
    FOR_EACH (input, model->inputs) {
        int64_t bytes = dtype_bytes(input->dtype);
        for (int d = 0; d < input->shape.rank; d++) {
            SymRange range = input->shape.sizes[d]->range;
            if (range.maximum < 0 || __builtin_mul_overflow(bytes, range.minimum > 1 ? range.minimum : 1, &bytes))
                return refuse(diagnostics, input->location,
                              "input '%s': its size is negative or does not fit in 64 bits", input->name);
        }
    }
    return !sym_table_overflowed(model->table) ||
           refuse(diagnostics, (Location){model->path}, "a size does not fit in 64 bits");
}

SourceModel *model_create(Arena *arena, const char *path, SymTable *table)
{
    SourceModel model = {arena_string(arena, path), table ? table : sym_table_create(arena), "model"};
    return COPY_ARRAY(arena, SourceModel, &model, 1);
}

static bool finish_models(Arena *arena, ModelList models, const ReadOptions *options, Diagnostics *diagnostics)
{
    FOR_EACH (model, models)
        (*model)->digest = model_digest(arena, *model);
    if (!apply_size_overrides(models, options, diagnostics))
        return false;
    FOR_EACH (model, models)
        if (!check_inputs(*model, diagnostics))
            return explain_model(models, *model, diagnostics);
    return true;
}

SourceModel *model_parse(Arena *arena, const char *path, Bytes file, const ReadOptions *options,
                         Diagnostics *diagnostics)
{
    static const ReadOptions defaults;
    options = options ? options : &defaults;
    SourceModel *model = model_create(arena, path, options->table);
    bool done = read_contents(arena, model, file, options, diagnostics) &&
                finish_models(arena, (ModelList){&model, 1}, options, diagnostics);
    return done ? model : NULL;
}

SourceModel *model_read(Arena *arena, const char *path, const ReadOptions *options, Diagnostics *diagnostics)
{
    Bytes file;
    return file_map(arena, path, &file, diagnostics) ? model_parse(arena, path, file, options, diagnostics) : NULL;
}

ModelList models_read(Arena *arena, const char *path, StringList names, const ReadOptions *options,
                      Diagnostics *diagnostics)
{
    ModelList models = {0};
    Bytes file;
    bool done = file_map(arena, path, &file, diagnostics);
    if (done && is_zip(file)) {
        done = pt2_read_several(arena, path, file, names, options->threads, &models, diagnostics);
    } else if (done) {
        ReadOptions one = *options;
        one.model_name = names.count ? names.items[0] : NULL;
        PUSH(arena, models, model_create(arena, path, NULL));
        done = read_contents(arena, models.items[0], file, &one, diagnostics);
    }
    return done && finish_models(arena, models, options, diagnostics) ? models : (ModelList){0};
}

bool explain_model(ModelList models, const SourceModel *model, Diagnostics *diagnostics)
{
    if (models.count > 1)
        explain(diagnostics, "in the model '%s'", model->name);
    return false;
}
