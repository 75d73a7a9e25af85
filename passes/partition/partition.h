/* What the steps of partitioning share.
 *
 *   stages.c   picks the *stages*: values that are computed once. Every other value is inlined into its readers.
 *   groups.c   gives each stage a place in the domain of a *group*, which becomes one kernel.
 *   storage.c  decides which stored values share a buffer.
 *   outline.c  turns a group into a kernel, and axes.c orders and simplifies that kernel's axes.
 *   failures.c keeps a failed check from damaging state.
 *   steps.c    runs the others, and writes the program. */
#ifndef FXC_PASSES_PARTITION_PARTITION_H
#define FXC_PASSES_PARTITION_PARTITION_H

#include "lib/base/map.h"
#include "passes/passes.h"

typedef struct Group Group;
typedef LIST(Group *) GroupList;

/* One read of a stage or a leaf, with coordinates in the canonical indices of a domain. */
typedef struct {
    Value node;
    const Sym *coordinates;
    bool covers;  /* one to one between the domain and the node's elements */
    bool per_row; /* the domain is the rows of a FORM_ROW group */
} Access;
typedef LIST(Access) AccessList;

/* The groups of one block. Times order the whole program; a region's times enclose those of its blocks. */
typedef struct Scope {
    struct Scope *parent;
    Group *owner;
    Block *block;
    int depth;
    int barrier; /* nothing moves across this time, when a symbol was set or a condition checked */
    int end;     /* when the yields are handed over */
    GroupList groups;
} Scope;

/* Memory that one value after another lives in. */
typedef struct Storage {
    struct Storage *merged; /* what it became part of */
    Buffer *buffer;         /* given for the graph's own tensors, otherwise made at first use */
    Value first;            /* the first value in it */
    Group *writer;          /* of that value */
    int last_use;
    bool writable, prepared, allocated;
} Storage;

typedef struct {
    Storage *source, *destination;
} Move;
typedef LIST(Move) MoveList;

struct Group {
    Value control; /* a CLASS_CONTROL node; when NULL, the group is a kernel */
    Scope *scope;
    int time, end;
    MoveList moves; /* copies that come just before it */

    KernelForm form;
    Shape domain;       /* its axes are the canonical indices of this shape */
    int inner_rank;     /* the last of them are inner; a contraction's depth is not among them */
    ValueList members;  /* a region's are its results */
    AccessList anchors; /* the members at their places, and what they read from outside */
    int cost;
    bool has_readers, has_folds, has_twin;
    const char *boundary;

    Scope *regions[2];
    LIST(Storage *) results;
    MoveList final_moves[2]; /* copies that end each region */
};

typedef struct {
    bool frozen;
    bool stage;
    bool fold;   /* a reduction that is a short serial loop within a pointwise stage */
    bool pinned; /* stored, row-major, whoever reads it */
    int uses;    /* counted through views */
    int cost;    /* of its inlined tree */

    Scope *scope;
    Group *group;
    const Sym *place; /* the indices of its domain, from the group's */
    bool per_row;
    Group *last_reader;

    bool stored;
    int last_use;
    Storage *storage;
    const Sym *strides;
} Plan;

typedef struct {
    Graph *graph;
    Arena *arena;
    SymTable *table;
    Program *program;
    bool fuse;
    Plan *plans; /* by node id */
    Scope *prepare, *run;
    int clock;
    MoveList final_moves;
    Map messages;
} Partition;

static inline Plan *plan_of(const Partition *p, Value node)
{
    return &p->plans[node->id];
}

/* Whether readers load the value, or find it in their own group, rather than inline it. */
static inline bool is_source(const Partition *p, Value node)
{
    return plan_of(p, node)->stage ||
           (value_class(node) == CLASS_LEAF && node->op != OP_UNDEFINED && node->op != OP_SCORE);
}

/* The host prints a size without a kernel, and without waiting. */
static inline bool is_printed_size(Value reader, Value node)
{
    return reader->op == OP_PRINT && node->op == OP_INDEX && node->dtype == DTYPE_I64 && !node->shape.rank;
}

void choose_stages(Partition *p);
void form_groups(Partition *p);
void assign_storage(Partition *p);
Buffer *storage_buffer(Partition *p, Storage *storage);
Storage *storage_root(Storage *storage);
Kernel *outline_group(Partition *p, Group *group);
void guard_lasting_writes(Partition *p);

/* access.c */

/* The shape that a stage iterates over: a row reduction's operand, a scatter's values, otherwise its own. */
Shape stage_domain(const Partition *p, Value stage);
const Sym *canonical_indices(Arena *arena, Shape shape);
/* `expressions` of the canonical indices of `domain`, at the point `at`. */
const Sym *evaluate_at(Arena *arena, const Sym *expressions, int count, Shape domain, const Sym *at);
/* The same for an index map, whose `data_count` index operands are the variables in `data`. */
IndexMap map_at(Arena *arena, const IndexMap *map, int rank, Shape domain, const Sym *at, const Sym *data,
                int data_count);
/* `at`, and after it a fresh index for each further dimension of `shape`. */
const Sym *extend_point(Arena *arena, const Sym *at, int rank, Shape shape);
/* Where a contraction reads its second operand, given where it reads the first and where its result goes. */
const Sym *column_point(Arena *arena, Value contraction, const Sym *at, const Sym *row_point);
/* Where an attention reads each of its four operands, for the result at `at`. */
void attention_points(Arena *arena, Value attention, const Sym *at, const Sym *points[4]);
/* If the coordinates map `domain` one to one onto `source`: the domain's indices, from the source's. Else NULL. */
const Sym *invert_coordinates(Partition *p, Shape domain, const Sym *coordinates, Shape source);
/* All that a stage reads, but for a scatter's base. */
AccessList find_accesses(Partition *p, Value stage);

/* key_limit.c */

/* A key from which on the score is -inf, and that never falls as the row grows; or NULL. */
Sym find_key_limit(const Expression *score, Sym key, Sym row);

/* axes.c */

/* A store whose layout is still open. */
typedef struct {
    Value node;
    Sym *coordinates;
} OpenStore;

/* `open` has an entry for each store of the kernel. Those with a node get their strides and their index here. */
void settle_axes(Partition *p, Kernel *kernel, OpenStore *open);
const Sym *pinned_strides(Partition *p, Shape shape);
Sym strided_offset(Partition *p, const Sym *coordinates, const Sym *strides, int rank);

#endif
