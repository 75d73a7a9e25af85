/* A model as the readers deliver it: FX nodes with ATen targets, before any op is understood. */
#ifndef FXC_IR_SOURCE_SOURCE_H
#define FXC_IR_SOURCE_SOURCE_H

#include "ir/core/shape.h"
#include "lib/base/diagnostics.h"
#include "lib/base/map.h"

/* How PyTorch laid a tensor out. With neither an order nor strides, that was not recorded. */
typedef struct {
    const int *order;   /* of a tensor without gaps or overlaps: its dimensions from the outermost in */
    const Sym *strides; /* of any other, in elements; NULL for one that depends on data */
    Sym offset;         /* of its first element in its storage; NULL for 0 */
} SourceLayout;

static inline bool layout_is_recorded(SourceLayout layout)
{
    return layout.order || layout.strides;
}

/* What PyTorch recorded of a node's result. A size that is NULL is not checked. */
typedef struct {
    DType dtype;
    Shape shape;
    SourceLayout layout;
} SourceType;

typedef struct Argument Argument;
typedef struct SourceGraph SourceGraph;
typedef LIST(Argument) ArgumentList;

typedef enum {
    ARGUMENT_NONE,
    ARGUMENT_BOOL,    /* integer */
    ARGUMENT_INTEGER, /* integer */
    ARGUMENT_REAL,    /* real */
    ARGUMENT_COMPLEX, /* real, imaginary */
    ARGUMENT_STRING,  /* text; also a device ("cpu"), a layout ("strided") or a memory format ("channels_last") */
    ARGUMENT_DTYPE,   /* dtype */
    ARGUMENT_NAME,    /* text: a value in scope, or else a symbol */
    ARGUMENT_WORD,    /* text: a name, unless the op's schema wants a string or a dtype there */
    ARGUMENT_SIZE,    /* size: an expression over the model's symbols */
    ARGUMENT_LIST,    /* list */
} ArgumentKind;

struct Argument {
    ArgumentKind kind;
    const char *keyword; /* NULL when passed by position */
    union {
        int64_t integer;
        struct {
            double real, imaginary;
        };
        const char *text;
        DType dtype;
        Sym size;
        ArgumentList list;
    };
};

typedef struct {
    const char *role; /* "then", "else", "body" or "test" */
    SourceGraph *graph;
} SourceRegion;

typedef struct {
    /* "aten.add.Tensor" or "aten.add", "prims.add", "operator.mul", "math.trunc", "torch.sym_max", "divmod",
     * "demo.fast_norm.default"; a higher-order op has its bare name, such as "cond". */
    const char *target;
    ArgumentList arguments; /* those by position come first */
    LIST(SourceRegion) regions;
    StringList names; /* of the results; NULL for one that is unused */
    bool unpacks;     /* the names take the items of a tuple or list; otherwise one name takes the whole result */
    Location location;
    const char *origin; /* "model.py:41, in forward", or NULL */
    /* One for the result, or for each item of a list or tuple; NULL for what is no tensor. Empty without a record. */
    LIST(const SourceType *) results;
} SourceNode;

/* Its first name, or its target if it has none. */
static inline const char *source_node_name(const SourceNode *node)
{
    FOR_EACH (name, node->names)
        if (*name)
            return *name;
    return node->target;
}

/* An integer argument that moves by a fixed step from trip to trip. */
typedef struct {
    Argument *argument; /* in the body; its `integer` is the first trip's */
    int64_t step;
} Progression;

/* A loop that tracing unrolled: `trips` runs of `period` nodes, from the node `first` on.
 *
 * The body's inputs are the carried values, then one for each of `rows`. Its outputs are the next carried values,
 * then those whose last is read after the run, then those of which more are. */
typedef struct {
    int first, period, trips;
    SourceGraph *body;
    StringList initial;
    LIST(StringList) rows; /* values from before the run, another on each trip */
    LIST(Progression) progressions;
    int final_count;
    LIST(StringList) names; /* for each output, what the graph calls it on each trip */
} Repetition;
typedef LIST(Repetition) RepetitionList;

/* A nested graph sees the names around it, and its own hide them. */
struct SourceGraph {
    StringList inputs; /* of a nested graph; the outermost sees the model's inputs and weights */
    LIST(SourceNode *) nodes;
    ArgumentList outputs;
    Location outputs_location;
    RepetitionList repetitions; /* to roll up, in order; one within another serves if that one fails */
};

typedef struct {
    const char *name;
    DType dtype;
    Shape shape;
    Sym scalar; /* not NULL for an integer argument, which the caller passes as a 0-d i64 tensor in host memory */
    Location location;
    SourceLayout layout; /* of the example, which decides what aliases; contiguous unless recorded */
} SourceInput;

/* How --quantize made a weight of codes. */
typedef struct {
    const struct SourceWeight *original;
    int bits, block;
    DType scale_type;
    double error; /* the norm of the difference, over the original's */
} Quantization;

/* Tied weights have the same data, sizes and strides. */
typedef struct SourceWeight {
    const char *name; /* in the graph */
    const char *key;  /* in the checkpoint, such as "layer1.0.conv1.weight": what the API calls it */
    DType dtype;
    Shape shape;            /* constant sizes */
    const int64_t *strides; /* in elements */
    const void *data;       /* the first element, mapped and bounds-checked; may be unaligned */
    Location location;
    int64_t storage_offset; /* of its first element in PyTorch's storage, from whose start as_strided counts */
    const Quantization *quantization; /* NULL for any other */
    bool is_constant;                 /* no state_dict has it: a lifted constant or a non-persistent buffer */
    bool is_made_up;                  /* as the memory of state that overlaps */
} SourceWeight;

typedef struct {
    Sym condition;
    const char *text; /* as the user would write it */
} Guard;

/* Within the graph, symbols.items[i] is written as replacements.items[i]. */
typedef struct {
    SymList symbols, replacements;
} ShapeFacts;

/* In a functional graph: the input or weight `target` takes this value when the graph ends. */
typedef struct {
    const char *target, *value;
} SourceUpdate;

/* An argument that export baked into the graph. */
typedef struct {
    const char *name;
    int position; /* how many inputs come before it */
    Argument value;
} SourceConstant;

/* A file, beside the model's own, that defines an op. */
typedef struct {
    const char *op, *file;
    Location location;
} SourceBody;

typedef struct {
    const char *path;
    SymTable *table;
    const char *name; /* in its archive; "model" in a file that names none */
    SymList symbols;
    LIST(SourceInput) inputs;
    LIST(SourceWeight) weights;
    LIST(Guard) guards;
    ShapeFacts facts;         /* that the guards make true */
    int64_t max_unroll_nodes; /* that the copies of a counted loop's body may add up to */
    LIST(SourceUpdate) updates;
    Map known_state; /* the weights that an earlier translation found to be state, by address */
    SourceGraph graph;
    StringList output_labels; /* none, or what the module calls each flattened output, such as "logits" or "" */
    const char *weights_path; /* NULL unless the weights came from another file */
    LIST(SourceConstant) constants;
    LIST(SourceBody) bodies;
    struct CustomOps *custom; /* the user's definitions of ops; may be NULL */
    const char *python_call;  /* how fxc.load nests inputs and outputs; opaque here, and NULL for a flat call */
    const char *digest;       /* of its nodes as they were read, before any --size */
    DType default_dtype;      /* PyTorch's default float type while tracing; no float type when that is not known */
} SourceModel;

Sym apply_shape_facts(const ShapeFacts *facts, Sym size);
/* With those of its nested graphs. */
int64_t source_node_count(const SourceGraph *graph);
/* One line for each node, for people. */
void source_print(Text *text, const SourceModel *model);

#endif
