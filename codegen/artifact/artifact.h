/* The parts that a library and a stub are both made of. */
#ifndef FXC_CODEGEN_ARTIFACT_ARTIFACT_H
#define FXC_CODEGEN_ARTIFACT_ARTIFACT_H

#include "codegen/artifact/write.h"
#include "lib/base/map.h"
#include "runtime/plan.h"

typedef struct {
    const char *name;
    const SourceWeight *source;
    int rank_of_use; /* in the order of the entry points, and of each one's weights */
    int owner;       /* the one in this list that is stored for all that are tied to it; -1 if no variant uses any */
    int equal;       /* the owner whose bytes in the file serve for this one too; otherwise its own place */
    bool is_used, is_state;
    bool is_zeros;  /* and has no bytes in the file */
    bool is_common; /* its bytes serve for others too */
    uint64_t bytes;
    const int64_t *sizes;
    bool is_spare;    /* no graph reads it by this name, which is listed since a checkpoint has it */
    int tie;          /* as in PlanWeight */
    bool is_constant; /* and so are all that are tied to it */
    uint64_t offset;  /* of its bytes in the payload, if it is stored */
} NamedWeight;

/* A safetensors file, before its payload is written. */
typedef struct {
    LIST(NamedWeight) sorted; /* by name */
    int *by_use;              /* from a `rank_of_use` to a place in that list */
    IntList stored, omitted;  /* the owners with bytes, in the file's order; and those that metadata stands for */
    bool is_quantized;        /* --quantize made some of them */
    const char *identity;
    const char *name;          /* of the file */
    const char *graph, *build; /* digests of the graph, and of it with the values; NULL if only ever embedded */
    const char *owner_suffix;  /* what the output's name has in place of ".weights" */
    Bytes header;
    uint64_t payload_bytes;
} WeightsFile;

typedef struct {
    const ArtifactEntry *given;
    int index;
    const Graph *graph;       /* its first variant's; all agree on inputs, outputs and weights */
    const char *identifier;   /* the package's if it is alone, and otherwise "my_model_decode" */
    const char **weight_keys; /* by position in the graph's weights: a name that is unique there */
    int *weight_index;        /* from a position in the graph's weights to one in the file's `sorted` */
} Entry;

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    const Artifact *artifact;
    const char *stem;       /* "my-model" for "out/my-model.so" */
    const char *identifier; /* "my_model" */
    LIST(Entry) entries;
    WeightsFile weights;
    bool is_static; /* a static library */
} Package;

static inline const Architecture *architecture_of(const Artifact *artifact)
{
    return artifact->cross ? artifact->cross->architecture : host_architecture();
}

static inline const NamedWeight *entry_weight(const Package *package, const Entry *entry, int position)
{
    return &package->weights.sorted.items[entry->weight_index[position]];
}

typedef struct {
    const char *name;
    Bytes contents;
} NamedFile;

/* ---- package.c ---- */

Package *package_create(Arena *arena, const Artifact *artifact, bool is_stub, Diagnostics *diagnostics);
/* The name of a file that goes with the main one: "my-model.h" for ".h". */
const char *companion_name(const Package *package, const char *suffix);
/* fxc_entry_NAME, of the library and of each of several entry points. */
StringList entry_symbols(const Package *package);

/* Files that are all written before any of them replaces an old one. */
typedef LIST(OutputFile *) OutputList;
/* Each returns NULL or false after an error. */
FILE *outputs_add(Package *package, OutputList *outputs, const char *path);
bool outputs_add_bytes(Package *package, OutputList *outputs, const char *name, Bytes contents);
bool outputs_add_header(Package *package, OutputList *outputs);
bool outputs_add_weights(Package *package, OutputList *outputs);
/* The same, but leaves the writing to the caller. There must be weights. */
FILE *outputs_open_weights(Package *package, OutputList *outputs);
bool outputs_commit(Package *package, OutputList outputs);

/* ---- weight_names.c ---- */

/* Fills in the file's `sorted`, and each entry point's `weight_keys` and `weight_index`. */
void weights_name(Package *package);
/* Appends to that list while it is not sorted yet, and returns the new count. */
int weights_add(Package *package, const char *name, const SourceWeight *source);

/* ---- weight_ties.c ---- */

/* Adds the spare weights, unless `taken` has their names. Sets each `is_constant`, and `tie` as a `rank_of_use`. */
void weights_tie(Package *package, const Map *taken);

/* ---- weights.c ---- */

/* Every weights file that fxc writes has this, right after the length of its header. */
#define WEIGHTS_MARK "{\"__metadata__\":{\"fxc_weights\":"
#define OWNER_KEY "fxc_owner"

/* `is_written` says whether the weights get a file of their own. */
void weights_plan(Package *package, bool is_written);
/* 0 when no variant uses a weight, so that there is no file. */
uint64_t weights_file_bytes(const WeightsFile *weights);
void weights_write(const WeightsFile *weights, FILE *stream);

/* ---- header.c ---- */

/* Every header that fxc writes starts with this. */
#define HEADER_MARK "/* Written by fxc"

Text header_text(const Package *package);

/* ---- source.c ---- */

typedef enum {
    WEIGHTS_EXTERNAL,
    WEIGHTS_INCLUDED,    /* the assembler reads the file */
    WEIGHTS_PLACEHOLDER, /* one byte in the section WEIGHTS_SECTION, which grows after the link */
    WEIGHTS_APART,       /* another object defines WEIGHTS_SYMBOL */
} WeightsPlace;

#define WEIGHTS_SYMBOL "embedded_weights"
#define WEIGHTS_SECTION ".fxc_weights"

typedef struct {
    Text text;
    LIST(NamedFile) included; /* what the assembler reads from the same folder, but for the weights */
    bool ptx_apart;           /* the symbols variant_N_ptx are left for another file to define */
    bool is_readable;         /* every table is C with remarks; otherwise the large ones are included as bytes */
} Source;

/* Appends the plan as C, which includes `plan_header`. All of it lives in the arena of the text. */
bool source_write(Package *package, const char *plan_header, WeightsPlace weights, Source *source);

/* ---- weight_tables.c ---- */

/* Appends the tables of the weights to the source, and their members of the PlanLibrary to `library`. */
void weight_tables_define(const Package *package, WeightsPlace place, Source *source, Text *library);

/* ---- description.c ---- */

typedef struct {
    int64_t prepared, temporary; /* bytes at typical sizes */
    int64_t shared;              /* of the first, those that an earlier entry point holds */
} ArenaSizes;

/* The JSON that FxcApi.describe returns, from that of each variant. */
Bytes variant_description(Arena *arena, const Program *program, ArenaSizes arenas);
Bytes description_json(Arena *arena, const Package *package, const Entry *entry, const Bytes *variants);

/* ---- link.c ---- */

/* A private folder in which the C compiler runs. It is removed with the arena. */
typedef struct Workspace Workspace;

Workspace *workspace_create(Package *package);
bool workspace_write(Workspace *workspace, const char *name, Bytes contents);
/* Writes the objects of every CPU variant, as by rename_calls, and adds their names. */
bool workspace_write_kernels(Workspace *workspace, Map calls, StringList *arguments);
/* Adds a task that runs `cc -c WORDS -o OBJECT`. The next workspace_compile may use the object. */
void workspace_add_object(Workspace *workspace, const char *words, const char *object, TaskList *tasks);
/* Maps such an object, once the tasks have run. */
bool workspace_read_object(Workspace *workspace, const char *name, Bytes *object);
/* Runs `cc ARGUMENTS -o FILE`, and maps that file. */
bool workspace_compile(Workspace *workspace, StringList arguments, Bytes *result);
/* The same for a whole command whose failure is the user's to mend, and so a refusal: "'cc' cannot JOB". */
bool workspace_run_for_user(Workspace *workspace, StringList command, const char *job, Bytes *result);
/* `cross` may be NULL. */
StringList compiler_command(Arena *arena, const CrossCompiler *cross);
/* Runs ptxas on a CUDA variant, in a workspace of its own. */
bool assemble_cubin(Package *package, const Variant *variant, Bytes *cubin);
/* Adds each word of the text. */
void arguments_add(Arena *arena, StringList *arguments, const char *words);

/* ---- runtime_object.c ---- */

typedef struct RuntimeObject RuntimeObject;

/* May add tasks, which must run before the end. NULL after an error. */
RuntimeObject *runtime_object_begin(Package *package, TaskList *tasks);
bool runtime_object_end(RuntimeObject *runtime, Bytes *object);

/* ---- old_glibc.c ---- */

/* From a function's name to what stands for it: the runtime's own, or an old version such as "exp@GLIBC_2.17". */
Map old_glibc_calls(Arena *arena, const Architecture *architecture, bool with_versions);
/* The object, calling what the map has for a name. */
Bytes rename_calls(Arena *arena, Bytes object, Map calls);
/* From 2.38 on, headers send strtol and its like to new forms, which also read "0b1". The runtime never needs that. */
Bytes without_c23_calls(Arena *arena, Bytes object);
/* Names each call for which a linked library needs a newer glibc all the same, such as one in a custom op. */
void note_new_calls(Package *package, Bytes library);
/* Writes what the linker is to take for libpthread and libdl, and adds the names. */
bool write_stand_ins(Package *package, Workspace *workspace, StringList *arguments);

/* ---- archive.c ---- */

/* Refuses weights that are too large. */
bool archive_can_embed(const Package *package);
/* `object` has everything but the weights. */
void archive_write(const Package *package, Bytes object, bool embeds, FILE *stream);

/* ---- escape.c: a model's names and messages stay text ---- */

const char *c_string(Arena *arena, const char *text); /* a literal with its quotes, or NULL as a word */
const char *c_comment(Arena *arena, const char *text);
const char *c_identifier(Arena *arena, const char *text);
const char *c_capitals(Arena *arena, const char *identifier);
const char *c_integer(Arena *arena, int64_t value);
FxcDataType plan_data_type(DType dtype);
const char *c_data_type(Arena *arena, FxcDataType type); /* its initializer */

#endif
