/* A graph on its way to a program. Some values are *roots*, which are computed once; every other is inlined into its
 * readers. Each root has a place in the domain of a *group*, which becomes one kernel. */
#ifndef FXC_IR_GROUPS_GROUPS_H
#define FXC_IR_GROUPS_GROUPS_H

#include "ir/program/program.h"

typedef struct Group Group;
typedef LIST(Group *) GroupList;

/* One read of a root or a leaf, with coordinates in the canonical indices of a domain. */
typedef struct {
    Value node;
    const Sym *coordinates;
    bool covers;  /* one to one between the domain and the node's elements */
    bool per_row; /* the domain is the rows of a FORM_ROW group */
    Sym valid;    /* the part of the domain in which it is made; NULL for all */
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
    int inner_rank;     /* the last of them are inner; a matmul's K is not among them */
    ValueList members;  /* a region's are its results */
    AccessList anchors; /* the members at their places, and what they read from outside */
    int cost;
    bool has_readers, has_folds, has_slices;
    const char *boundary;

    Scope *regions[2];
    LIST(Storage *) results;
    MoveList final_moves[2]; /* copies that end each region */
};

typedef struct {
    bool frozen;
    bool is_root;
    bool fold;    /* a reduction that is a short serial loop within a pointwise root */
    bool in_tile; /* depends on a chained matmul, so exists only inside its tile kernel */
    bool pinned;  /* stored, row-major, whoever reads it */
    int uses;     /* counted through views */
    int cost;     /* of its inlined tree */

    Scope *scope;
    Group *group;
    const Sym *place; /* the indices of its domain, from the group's */
    bool per_row;
    Sym valid; /* as in Access */
    Group *last_reader;

    bool stored;
    int last_use;
    Storage *storage;
} Placement;

/* A back end's answers to the questions of fusion. */
typedef struct FusionRules {
    /* Whether a tile kernel would beat separate ones on matmul(f(matmul(query, key)), value). */
    bool (*chains_matmuls)(Value query, Value value);
    /* The same for a recomputed matmul, which several kernels would compute; NULL for always. */
    bool (*recomputes)(Value query, Value key);
    bool computes_queries; /* a tile kernel reads them once, so it may as well compute them */
    bool splits_axes;      /* an epilogue may store where the digits of a row's number say, as for grouped heads */
    int least_transposing_store; /* an epilogue does not store neighbours along N this far apart; 0 for no limit */
    bool stops_after_failure;    /* a run can end at the kernel in which a check failed */
    int64_t most_paired_columns; /* of two matmuls that share a tile kernel to share their chained ones */
    /* Of a core's own cache, what a band of several kernels may fill. NULL if the device has no parallel loops. */
    int64_t (*band_bytes)(const Target *target);
} FusionRules;

typedef struct Partition {
    Graph *graph;
    Arena *arena, **owner; /* it ends with bufferization */
    const FusionRules *rules;
    SymTable *table;
    Program *program;
    bool fuse;
    Placement *placements; /* by node id */
    const Value *gate_partners;
    Scope *prepare, *run;
    int clock;
    MoveList final_moves;
    Map messages;
} Partition;

static inline Placement *placement_of(const Partition *p, Value node)
{
    return &p->placements[node->id];
}

/* Whether readers load the value, or find it in their own group, rather than inline it. */
static inline bool is_source(const Partition *p, Value node)
{
    return placement_of(p, node)->is_root || (value_class(node) == CLASS_LEAF && node->op != OP_UNDEFINED);
}

/* With its group and its place there, beside each root. */
void partition_print(Text *text, const Partition *p);
/* Reports the first broken rule with STATUS_FAULT. */
bool partition_verify(const Partition *p, Diagnostics *diagnostics);

/* access.c */

/* The shape that a root iterates over: a row reduction's operand, a scatter's values, otherwise its own. */
Shape root_domain(const Partition *p, Value root);
const Sym *canonical_indices(Arena *arena, Shape shape);
/* `expressions` of the canonical indices of `domain`, at the point `at`. */
const Sym *evaluate_at(Arena *arena, const Sym *expressions, int count, Shape domain, const Sym *at);
/* The same for an index map, whose `data_count` index operands are the variables in `data`. */
IndexMap map_at(Arena *arena, const IndexMap *map, int rank, Shape domain, const Sym *at, const Sym *data,
                int data_count);
/* `at`, and after it a fresh index for each further dimension of `shape`. */
const Sym *extend_point(Arena *arena, const Sym *at, int rank, Shape shape);
/* Where a matmul reads its second operand, given where it reads the first and where its result goes. */
const Sym *column_point(Arena *arena, Value matmul, const Sym *at, const Sym *row_point);
/* If the coordinates map `domain` one to one onto `source`: the domain's indices, from the source's. Else NULL. */
const Sym *invert_coordinates(Partition *p, Shape domain, const Sym *coordinates, Shape source);
/* Where a range of the last dimension starts, if that is all that the coordinates take of `source`; otherwise NULL. */
Sym slice_start(Shape domain, const Sym *coordinates, Shape source);
/* All that a root reads, but for a scatter's base. */
AccessList find_accesses(Partition *p, Value root);

#endif
