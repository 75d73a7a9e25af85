/* The inner workings of the pass. Families need only aten.h. */
#ifndef FXC_PASSES_DECOMPOSE_DECOMPOSER_H
#define FXC_PASSES_DECOMPOSE_DECOMPOSER_H

#include "ir/source/custom.h"
#include "passes/decompose/aten.h"
#include "passes/decompose/calls/table.h"
#include "passes/decompose/notes.h"
#include "passes/pass.h"

typedef enum {
    TYPE_ANY,
    TYPE_TENSOR,
    TYPE_OPERAND,
    TYPE_SCALAR,
    TYPE_INTEGER,
    TYPE_REAL,
    TYPE_BOOL,
    TYPE_STRING,
    TYPE_DTYPE,
} ParameterType;

typedef struct {
    const char *name;
    const char *fallback; /* the default as written; NULL when the argument is required */
    ParameterType type;
    bool optional, keyword_only, gathers;
    bool is_list, optional_items;
    int length; /* of "int[2]"; otherwise 0 */
} Parameter;

struct Schema {
    const AtenRow *row;
    const char *family;
    LIST(Parameter) parameters; /* parsed on first use */
    bool parsed;
};

typedef LIST(Schema *) SchemaList;

/* What a target stands for. */
typedef struct {
    SchemaList candidates; /* empty when it is not supported */
    bool in_place;
    bool has_destinations; /* it is an `out` form */
    const char *base;      /* the target, or the op that it is derived from */
    const char *element;   /* of a _foreach op: the op that it calls at each place */
} Resolution;

typedef struct {
    Arena *arena;
    Map schemas;             /* SchemaList, by "aten.add.Tensor" and by "aten.add" */
    Map resolutions;         /* by target */
    const CustomOps *custom; /* may be NULL */
} OpTable;

typedef struct Scope {
    const struct Scope *outer;
    Map names; /* Datum */
} Scope;

typedef struct {
    Storage *storage;
    Value before, after;
} Write;
typedef LIST(Write) WriteList;

/* A branch's side, or a loop's test or body. */
typedef struct Region {
    struct Region *outer;
    Block *block;
    int first_id;     /* late symbols from this one on mean nothing outside */
    WriteList writes; /* to storages from outside */
} Region;

/* For the CPU and for CUDA: whether autocast is on, and its half type. */
typedef struct {
    bool enabled[2];
    DType dtype[2];
    bool implied; /* by the recorded type of an earlier product, where no region says so */
} Autocast;

/* PyTorch's default float type, which an archive shows only through the types of some results. */
typedef struct {
    DType dtype, first_shown;
    bool guessed, shown;
    bool misled; /* an op took the default before a record showed it to be another */
} DefaultFloat;

/* How free sizes are squeezed; see control/squeeze.c. */
typedef struct {
    const struct SqueezeCase *cases; /* what the enclosing branches have decided */
    bool unrecorded;                 /* in one of those a size is 1, so the records do not hold */
    Sym *open;                       /* when not NULL, gets the first case that they have not */
    const SourceNode *current;       /* whose branch is being built */
    bool has_branched;
    LIST(const SourceNode *) guarded; /* an earlier translation found that these cannot branch, */
    bool only_guards;                 /* or that none should */
} Squeezes;

/* Sizes that an earlier translation's guards keep from being 0, with what stands for each. */
typedef struct {
    SymList symbols, replacements;
    LIST(Guard) guards;
} NonemptySizes;

struct Decomposer {
    Builder builder;
    Builder *b;
    const PassOptions *options;
    const SourceModel *model;
    OpTable *table;
    ShapeFacts facts;
    Scope *scope;
    Storage **input_storages;
    LIST(Storage *) weight_storages; /* one for each of the graph's weights */
    Storage *generator;              /* made by the first random op */
    ValueList initial_inputs;
    Autocast autocast;
    DefaultFloat default_float;
    int64_t time, changed_at; /* counts forks and writes; when a storage last changed */
    Doubt doubt_read;         /* of the tensors that the current node has read */
    uint64_t pinned_inputs;   /* as in Doubt: those whose layout the results depend on */
    Call blamed;              /* the current node's call, once its arguments are bound */
    Region *region;           /* the innermost branch or loop that is being built */
    int64_t copies;           /* of the current node that the unrolled loops around it make */
    bool rolls;               /* the graph's repetitions; otherwise they are translated as they stand */
    bool must_not_roll;       /* an op after a repetition would show that it was rolled up */
    LIST(Storage *) sealed;
    Squeezes squeezes;
    NonemptySizes nonempty;
    SymList kept_boxes; /* sizes from nms, which were traced as 2 or more and may be less */
    Map hosts;          /* of the weights that share elements with state, by their ties */

    struct Transform *transform; /* the innermost vmap or jvp that is open */
    uint64_t mapped_levels;      /* of those vmaps, the ones for one of whose examples the node is being translated */
    LIST(const struct Mark *) marks;

    struct CustomCall *custom_call; /* the innermost body that is being inlined */
    Map body_weights;
    bool meets_unsupported; /* translation runs up to the first unsupported op, to learn its arguments */
    const char *suggestion; /* how to define that op */
};

static inline Decomposer *decomposer_of(Builder *b)
{
    return (Decomposer *)b; /* its first member */
}

/* table.c */
OpTable *op_table_create(Arena *arena);
const Resolution *resolve_target(OpTable *table, const char *target);
/* "add.Tensor" gives "aten.add.Tensor", and "prims::add" gives "prims.add". */
const char *qualified_name(Arena *arena, const char *name);
UsedOpList find_used_ops(OpTable *table, const SourceModel *model);

/* schema.c */
void schema_parse(Arena *arena, Schema *schema);
Datum parameter_default(Builder *b, const Parameter *parameter);

/* bind.c. Fills `bound`, which has room for each parameter. Returns NULL, or else why the arguments do not fit. */
const char *bind_arguments(Decomposer *decomposer, const Schema *schema, const Datum *arguments, int count,
                           Datum *bound);

/* dispatch.c. With `blame`, an error will describe this call's arguments. */
Datum dispatch(Decomposer *decomposer, const char *target, const Datum *arguments, int count, bool blame);

/* foreach.c. The first gives NULL for what is no _foreach op. */
const char *foreach_element(Arena *arena, const char *op);
Datum dispatch_foreach(Decomposer *decomposer, const char *element, const Datum *arguments, int count);

/* transforms/. The first has `run` translate the node for one example of each batch in its arguments. */
typedef Datum (*NodeRunner)(Decomposer *decomposer, const SourceNode *node, Datum arguments);
Datum run_batched(Decomposer *decomposer, const SourceNode *node, Datum arguments, NodeRunner run);
bool in_vmap(const Decomposer *decomposer);
/* The finished graph, without what jvp has marked its values with. */
Graph *without_marks(const Decomposer *decomposer);

/* families/autocast.c. Converts the arguments of a graph's call to `target` as the enclosing autocast regions ask. */
void apply_autocast(Call *call, const char *target);

/* walk.c */
void define_name(Decomposer *decomposer, const char *name, Datum datum);
bool find_name(const Decomposer *decomposer, const char *name, Datum *datum);
Datum lookup_name(Decomposer *decomposer, const char *name);
Datum literal_datum(Decomposer *decomposer, const Argument *argument);
void inherit_doubt(const Decomposer *decomposer, Datum result);
/* Translates the graph's node `first`, and perhaps more of those before `limit`. Returns how many. */
int run_from(Decomposer *decomposer, const SourceGraph *graph, int first, int limit);
/* In the current scope. Returns a list: the graph's outputs. */
Datum run_graph(Decomposer *decomposer, const SourceGraph *graph);

/* record.c */
void hold_to_record(Decomposer *decomposer, const SourceNode *node, Datum result);
/* Gives a tensor that has no alias this layout. */
void lay_out(Decomposer *decomposer, Tensor *tensor, SourceLayout layout);
bool tensor_has_layout(Decomposer *decomposer, const Tensor *tensor, SourceLayout layout);
/* The current node's first result, if it is recorded as a float tensor; otherwise NULL. */
const SourceType *recorded_float(const Builder *b);

/* tensors/unrecorded.c. For the result of the current call. */
void doubt_inferred_layouts(Decomposer *decomposer, const SourceNode *node, Datum result);

/* custom/ */
bool has_definition(const CustomOps *ops, const char *target);
bool is_kept_whole(const Decomposer *decomposer, const char *target);
/* `schema` is NULL unless the op is one that fxc has. */
Datum call_custom(Decomposer *decomposer, const char *target, const Schema *schema, const Datum *arguments, int count);
void explain_custom_calls(const Decomposer *decomposer);
const char *suggest_definition(Decomposer *decomposer, const char *target, const Datum *arguments, int count);

/* region.c, for branch.c and loop.c */
Region *open_region(Builder *b);
/* Undoes the region's writes. Its yields are given later, by yield_from. */
void leave_region(Builder *b, Region *region);
void yield_from(Builder *b, Region *region, ValueList yields);
const Write *find_write(WriteList writes, const Storage *storage);
/* Whether the size depends on the counter, which may be NULL, or on a value that is read inside the region. */
bool is_local(const Region *region, Sym counter, Sym size);
/* Refuses what cannot leave the region. */
Value escaping_value(Builder *b, const Region *region, Sym counter, Datum datum);
/* `value` as the kind of Python value that `like` is. */
Datum datum_like(Builder *b, Datum like, Value value);
void require_same_kind(Builder *b, Datum x, Datum y, int position, const char *what);

/* notes.c */
struct Loop;
void note_results(const Decomposer *decomposer, const SourceNode *node);
void note_kept_loop(const Decomposer *decomposer, const struct Loop *loop);

/* reroll.c */
/* False, with nothing done, if the trips are not alike enough. */
bool run_repetition(Decomposer *decomposer, const Repetition *repetition);

/* control/squeeze.c. The first is as run_from, but gives 0 for any node that needs no branch. The second has the next
 * translation do without the branch that this one failed in, and gives false if there was none. */
int run_squeeze_cases(Decomposer *decomposer, const SourceGraph *graph, int first, int limit);
bool guard_failed_squeeze(Arena *arena, Squeezes *next, const Squeezes *failed);

/* nonempty.c. The first gives whether it has found any, which it does only once. */
bool find_nonempty_sizes(const Graph *graph, NonemptySizes *sizes);
void assume_nonempty_sizes(Decomposer *decomposer);

/* shared_memory.c. Once the graph is finished: whether it has found state that needs a host. */
bool find_hosts(Decomposer *decomposer, Map *hosts);
Tensor *weight_in_host(Decomposer *decomposer, const SourceWeight *weight, Map *tied); /* NULL if it has none */

/* boundary.c */
Tensor *weight_tensor(Decomposer *decomposer, const SourceWeight *weight, Map *tied);
void define_inputs_and_weights(Decomposer *decomposer);
/* Tied weights share one tensor, found in `tied` by everything that places their elements. */
void define_weight(Decomposer *decomposer, const SourceWeight *weight, Map *tied);
void apply_updates(Decomposer *decomposer, const SourceModel *model);
void define_results(Decomposer *decomposer, Datum outputs);

#endif
