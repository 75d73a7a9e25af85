/* The steps behind model_read. Each fills in or changes a model that already has its path and table. */
#ifndef FXC_IR_FORMATS_COMMON_READERS_H
#define FXC_IR_FORMATS_COMMON_READERS_H

#include "ir/formats/model.h"
#include "lib/base/file.h"

/* For a symbol with no example to go by. */
enum { DEFAULT_TYPICAL_SIZE = 64 };

bool pt2_read(SourceModel *model, Bytes file, const ReadOptions *options, Diagnostics *diagnostics);
/* The same for the named models, or for all. Each gets a table of its own. */
bool pt2_read_several(Arena *arena, const char *path, Bytes file, StringList names, int threads, ModelList *models,
                      Diagnostics *diagnostics);
bool graph_file_read(SourceModel *model, Bytes text, Confinement confinement, Diagnostics *diagnostics);
bool is_printed_graph(Bytes text);
bool printed_graph_read(SourceModel *model, Bytes text, Diagnostics *diagnostics);

const char *model_digest(Arena *arena, const SourceModel *model);

/* Replaces the symbols that the options name by narrower ones, or by constants. */
bool apply_size_overrides(ModelList models, const ReadOptions *options, Diagnostics *diagnostics);

/* With its path and table, which is a new one if that is NULL. */
SourceModel *model_create(Arena *arena, const char *path, SymTable *table);

/* Adds a symbol to the model, with its typical value moved into its range. */
Sym model_add_symbol(SourceModel *model, const char *name, SymRange range, int64_t typical);

#endif
