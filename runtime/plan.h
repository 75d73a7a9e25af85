/* The tables that the compiler writes and the runtime executes. They refer to each other by index. Those that grow with
 * a model hold no pointers, so that they can be linked as plain data and need no relocations.
 *
 * This is no public interface: a library carries the runtime that it was built with. The version only stops a stub from
 * being built against another release's runtime. */
#ifndef FXC_RUNTIME_PLAN_H
#define FXC_RUNTIME_PLAN_H

#include <stdbool.h>

#ifndef FXC_H /* fxc compiles a plan against one file that holds both headers */
#include "include/fxc.h"
#endif

#define FXC_PLAN_VERSION 5

#pragma GCC visibility push(hidden)

enum { PLAN_NONE = -1, PLAN_MAXIMUM_RANK = 32 };

typedef struct {
    int32_t first, count;
} PlanRange;

/* ---- Integers. A "value" below is the index of an expression; operands come before their users. ---- */

typedef enum {
    PLAN_GIVEN,    /* an input's size or a scalar input, in the order of `input_sizes`; or a late symbol */
    PLAN_CONSTANT, /* `left` itself */
    PLAN_ADD,
    PLAN_MULTIPLY,
    PLAN_DIVIDE, /* floors; zero for a divisor of zero */
    PLAN_MODULO,
    PLAN_MINIMUM,
    PLAN_MAXIMUM,
    PLAN_AT_LEAST,
    PLAN_EQUAL,
    PLAN_SCALE,    /* trunc(left * right), where right holds the bits of a double */
    PLAN_FUNCTION, /* plus a SizeFunction of size_functions.h */
} PlanOperation;

typedef struct {
    int32_t operation; /* a PlanOperation */
    int64_t left, right;
} PlanExpression;

/* A value, with what a message needs to explain it. */
typedef struct {
    int32_t value;
    const char *text;
    PlanRange symbols; /* in `indices` */
} PlanFormula;

typedef struct {
    const char *name;
    PlanFormula formula; /* its text is NULL unless the symbol has a definition */
    int64_t minimum, maximum;
    int32_t input, dimension; /* the size that it is solved from, or PLAN_NONE; a scalar has no dimension */
    bool late;
    PlanRange dependents; /* of a late symbol, in `indices`: the expressions to evaluate again when it is set */
} PlanSymbol;

/* ---- Memory ---- */

typedef enum {
    PLAN_BUFFER_NULL,       /* the first buffer; with its address of zero, a scalar argument is one more offset */
    PLAN_BUFFER_ERROR_WORD, /* the second, which is null instead when no kernel uses it */
    PLAN_BUFFER_INPUT,      /* place: its position among the entry point's tensors of that role */
    PLAN_BUFFER_OUTPUT,
    PLAN_BUFFER_STATE,
    PLAN_BUFFER_WEIGHT,          /* place: its index in the library's weights */
    PLAN_BUFFER_PREPARED,        /* has no place, since only loading tells which ones need memory */
    PLAN_BUFFER_WHILE_PREPARING, /* place: the value that is its offset in the arena of that kind */
    PLAN_BUFFER_TEMPORARY,       /* likewise */
    PLAN_BUFFER_LATE,            /* a temporary that PLAN_STEP_ALLOCATE gives memory */
} PlanBufferKind;

enum { PLAN_SCALAR, PLAN_ERROR_WORD };
/* On a GPU so many i32 follow the error word, for blocks to count on. Each launch leaves them at 0. */
enum { PLAN_COUNTERS = 1023 };

/* Added to the error word by a check that keeps its run from writing any state or input. */
enum { PLAN_FAILED_BEFORE_WRITING = 1 << 30 };

typedef struct {
    PlanBufferKind kind;
    int32_t place;
    int32_t bytes; /* a value */
    int32_t name;  /* in `buffer_names` */
} PlanBuffer;

/* How a weight's buffer or a prepared one is made. Two with one number are equal if their weights are, in turn. */
typedef struct {
    int32_t buffer, number;
    PlanRange weights; /* in `indices`; each is an index in the library's weights */
} PlanRecipe;

/* ---- Work ---- */

typedef void PlanFunction(void *const *pointers, const int64_t *scalars, int64_t first_task, int64_t end_task,
                          void *scratch);

typedef struct {
    const char *name;
    PlanFunction *function;        /* CPU */
    int32_t threads, shared_bytes; /* CUDA, like the rest */
    int32_t tensor_maps;           /* its first parameters, which the last of a launch's arguments describe */
    bool is_persistent; /* its blocks share the work however many they are, and each fills a multiprocessor */
} PlanKernel;

enum { PLAN_MAP_RANK = 5 };

/* The scalar arguments that describe one tensor map, with the innermost dimension first. */
typedef struct {
    int64_t address; /* which of the launch's pointers */
    int64_t type;    /* CUtensorMapDataType */
    int64_t rank, sizes[PLAN_MAP_RANK], box[PLAN_MAP_RANK];
    int64_t strides[PLAN_MAP_RANK]; /* in bytes */
} PlanTensorMap;

enum { PLAN_MAP_ARGUMENTS = sizeof(PlanTensorMap) / sizeof(int64_t), PLAN_MOST_MAPS = 3 };

/* The buffer's address plus the value. */
typedef struct {
    int32_t buffer, value;
} PlanArgument;

typedef struct {
    int32_t kernel;
    PlanRange arguments; /* pointers, then scalars */
    int32_t pointer_count;
    int32_t condition, grid[3], work, scratch_bytes;                        /* values */
    int32_t described;                                                      /* as FxcLaunchEvent.kernel */
    int32_t bytes_read, bytes_written, weight_bytes, products, other_flops; /* values, for an FxcLaunchEvent */
} PlanLaunch;

/* Text, and then a tensor, a scalar or nothing. */
typedef struct {
    const char *text;
    int32_t buffer; /* PLAN_SCALAR for the one value in `shape`; PLAN_NONE */
    FxcDataType dtype;
    PlanRange shape; /* values, in `indices` */
} PlanPiece;

struct FxcOpCall;
typedef int PlanExternal(const struct FxcOpCall *call);

typedef struct {
    const char *name;
    PlanExternal *function;
    int32_t input_count;
    PlanRange integers; /* values, in `indices` */
    const double *reals;
    int32_t real_count;
} PlanCall;

typedef struct {
    FxcCollectiveKind kind;
    FxcReduction reduction;
    const char *group;
    int32_t group_size, root;
    int32_t count; /* a value */
    bool starts, waits;
} PlanCollective;

typedef enum {
    PLAN_STEP_LAUNCH,       /* `items`, in `launches` */
    PLAN_STEP_COPY,         /* source to buffer */
    PLAN_STEP_ALLOCATE,     /* buffer gets memory for its present size */
    PLAN_STEP_READ,         /* waits, then symbol = source[0] */
    PLAN_STEP_ASSERT,       /* fails with the condition's text unless it holds */
    PLAN_STEP_IF,           /* condition ? body : alternative */
    PLAN_STEP_LOOP,         /* for (symbol = 0; symbol < trips; symbol++) { test; if (!condition) break; body; } */
    PLAN_STEP_PARALLEL,     /* such a loop of launches, in any order; `items`, in `indices`, are each trip's buffers */
    PLAN_STEP_PRINT,        /* `items`, in `pieces` */
    PLAN_STEP_FETCH,        /* makes weights readable on the device: the buffers that are `items`, in `indices` */
    PLAN_STEP_RELEASE,      /* nothing reads such a list of weights again */
    PLAN_STEP_MAKE,         /* body, unless buffer is borrowed from an earlier entry point */
    PLAN_STEP_CALL,         /* `call`; its inputs and then its outputs are `items`, in `pieces` */
    PLAN_STEP_COLLECTIVE,   /* `collective`, over `items`, in `pieces` */
    PLAN_STEP_BEGIN_WRITES, /* later steps may write state or an input */
    PLAN_STEP_SETTLE,       /* waits, and fails if the error word is set */
} PlanStepKind;

typedef struct {
    PlanStepKind kind;
    PlanRange items;
    int32_t source, buffer, symbol, trips;
    PlanFormula condition;
    PlanRange test, body, alternative; /* in `steps` */
    const PlanCall *call;
    const PlanCollective *collective;
} PlanStep;

/* ---- A library ---- */

/* The state that is the position in the random numbers. All entry points share it. */
#define PLAN_GENERATOR "fxc.generator"

/* One entry point on one target. The variants for a target have the same code and `kernels`. */
typedef struct {
    const char *name;
    int32_t device_type, compute_capability;
    bool has_wgmma; /* and tensor maps, so it needs just that capability */
    const char *ptx;
    const char *cubin; /* the PTX as ptxas assembled it, or NULL */

    /* That of size_functions.h, or NULL. The plan brings it, so that only a model which uses it needs libm. */
    bool (*size_function)(int32_t function, int64_t a, int64_t b, int64_t *result);
    const PlanExpression *expressions;
    const PlanSymbol *symbols;
    const PlanFormula *input_sizes; /* what each dimension of each input must be; a scalar input has one entry */
    const PlanFormula *guards;
    const int32_t *output_sizes; /* a value for each dimension of each output; its complement if it is late */
    const int32_t *indices;
    const PlanBuffer *buffers;
    const char *buffer_names;
    const PlanRecipe *recipes; /* only in a library with several entry points */
    const PlanKernel *kernels;
    const PlanArgument *arguments;
    const PlanLaunch *launches;
    const PlanPiece *pieces;
    const PlanStep *steps;
    const char *const *messages; /* by the error word, less one */
    int32_t expression_count, symbol_count, guard_count, buffer_count, kernel_count, argument_count, launch_count;
    int32_t message_count, recipe_count;

    int32_t while_preparing_bytes, temporary_bytes; /* values: the sizes of the arenas */
    int32_t alignment;                              /* of a buffer in one */
    PlanRange prepare, run;                         /* in `steps` */
} PlanVariant;

/* In the metadata of a weights file, each of these and a weight's name stand for a tensor that is left out. The value
 * of the first names a common tensor. */
#define PLAN_EQUAL_PREFIX "fxc_equal:"
#define PLAN_ZEROS_PREFIX "fxc_zeros:"
/* This and the name of one of some equal weights name the tensor that they have in common. Under that weight's own
 * name, an edit to it would change the others. */
#define PLAN_COMMON_PREFIX "fxc_common:"

/* A folder's checkpoint has this name, or its index has this one and the suffix. */
#define PLAN_CHECKPOINT "model.safetensors"
#define PLAN_INDEX_SUFFIX ".index.json"

/* A library with external weights holds at most so much of its constants. */
enum { PLAN_MOST_KEPT_BYTES = 16 << 20 };
enum { PLAN_KEPT_AS_ZEROS = -2, PLAN_TOO_LARGE_TO_KEEP = -3 };

typedef struct {
    int32_t name; /* in `weight_names` */
    FxcDataType dtype;
    PlanRange shape; /* in `weight_sizes` */
    int32_t owner;   /* the weight that buffers name for all that are tied to this one; PLAN_NONE if none is used */
    int32_t tie;     /* one weight for all that any entry point ties to this one, so that a file gives them one value */
    /* Of an owner that a file may lack: the offset of its values in `constants`, or else in `embedded`; or one of the
     * two codes above. PLAN_NONE for any other. */
    int64_t kept;
} PlanWeight;

typedef struct {
    const char *name;
    int32_t index; /* among the library's */
    const FxcApi *api;
    const FxcTensorInfo *tensors[3]; /* by FxcRole */
    int32_t tensor_counts[3];
    const int32_t *states; /* for each of its state tensors, which one of the library's it is */
    /* For an input on whose strides the results depend, its example's dimensions from the outermost in, with ~d for
     * one that may have a gap or repeat its elements. May be NULL, and so may each entry. */
    const int32_t *const *input_orders;
    const PlanVariant *const *variants; /* in order of preference within a device, and alike for all entry points */
    const char *description;
} PlanEntry;

typedef struct {
    const PlanEntry *const *entries;
    int32_t entry_count, variant_count;
    const int32_t *state_weights; /* the weight that each state starts as */
    int32_t state_count;

    const PlanWeight *weights; /* sorted by name */
    const char *weight_names;
    const int64_t *weight_sizes;
    int32_t weight_count;
    const char *identity;          /* as in the metadata of the model's own weights file */
    const unsigned char *embedded; /* a safetensors file; NULL if the weights are external or there are none */
    uint64_t embedded_bytes;
    const void *constants;     /* NULL unless the weights are external */
    const char *weights_file;  /* its name when the library was built; NULL unless the weights are external */
    const char *graph, *build; /* as in that file's metadata */
    int32_t is_quantized;      /* by --quantize, so that no float checkpoint fits */
    int32_t is_static;         /* so the file that it is in has another name than its weights */
} PlanLibrary;

/* ---- The functions behind FxcApi ---- */

const FxcTensorInfo *fxc_tensor_info(const PlanEntry *entry, FxcRole role, int32_t index);
const FxcApi *fxc_nth_entry(const PlanLibrary *library, int32_t index);
const FxcApi *fxc_find_entry(const PlanLibrary *library, const char *name);
FxcStatus fxc_load_model(const PlanLibrary *library, const FxcModelOptions *options, FxcModel **result,
                         FxcError *error);
void fxc_release_model(FxcModel *model);
FxcDevice fxc_model_device(const FxcModel *model);
const char *fxc_model_variant(const FxcModel *model);
FxcStatus fxc_create_instance(FxcModel *model, const FxcInstanceOptions *options, FxcInstance **result,
                              FxcError *error);
void fxc_destroy_instance(FxcInstance *instance);
FxcStatus fxc_infer_outputs(const PlanEntry *entry, FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,
                            FxcTensor *outputs, int32_t output_count, FxcError *error);
FxcStatus fxc_run(const PlanEntry *entry, FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,
                  const FxcTensor *outputs, int32_t output_count, void *stream, FxcError *error);
FxcStatus fxc_synchronize(FxcInstance *instance, FxcError *error);
FxcStatus fxc_get_output(const PlanEntry *entry, FxcInstance *instance, int32_t index, FxcTensor *output,
                         FxcError *error);
FxcStatus fxc_copy_output(const PlanEntry *entry, FxcInstance *instance, int32_t index, const FxcTensor *destination,
                          FxcError *error);
FxcStatus fxc_get_state(const PlanEntry *entry, FxcInstance *instance, int32_t index, const FxcTensor *destination,
                        FxcError *error);
FxcStatus fxc_set_state(const PlanEntry *entry, FxcInstance *instance, int32_t index, const FxcTensor *source,
                        FxcError *error);
FxcStatus fxc_reset_state(FxcInstance *instance, FxcError *error);
FxcStatus fxc_seed(FxcInstance *instance, uint64_t seed, FxcError *error);
FxcStatus fxc_observe_launches(FxcInstance *instance, FxcLaunchObserver *observer, void *context, FxcError *error);
FxcStatus fxc_create_pool(int32_t threads, FxcPool **result, FxcError *error);
void fxc_release_pool(FxcPool *pool);
void fxc_cancel(FxcInstance *instance);
FxcStatus fxc_workspace_bytes(const PlanEntry *entry, FxcInstance *instance, const FxcTensor *inputs,
                              int32_t input_count, size_t *bytes, FxcError *error);
FxcStatus fxc_lend_workspace(FxcInstance *instance, void *memory, size_t bytes, FxcError *error);

#pragma GCC visibility pop

/* Defines `function` as a member of FxcApi that takes a tensor of an entry point by its index. */
#define PLAN_DEFINE_ACCESS(entry, function, Tensor)                                                                    \
    static FxcStatus entry##_##function(FxcInstance *instance, int32_t index, Tensor tensor, FxcError *error)          \
    {                                                                                                                  \
        return fxc_##function(&(entry), instance, index, tensor, error);                                               \
    }

/* Defines `entry`_api, the FxcApi of a PlanEntry of the PlanLibrary `library`, and `symbol`, its FxcEntry. */
#define PLAN_DEFINE_ENTRY(symbol, entry, library)                                                                      \
    static int32_t entry##_tensor_count(FxcRole role)                                                                  \
    {                                                                                                                  \
        return (unsigned)role <= FXC_STATE ? (entry).tensor_counts[role] : 0;                                          \
    }                                                                                                                  \
    static const FxcTensorInfo *entry##_tensor_info(FxcRole role, int32_t index)                                       \
    {                                                                                                                  \
        return fxc_tensor_info(&(entry), role, index);                                                                 \
    }                                                                                                                  \
    static const char *entry##_describe(void)                                                                          \
    {                                                                                                                  \
        return (entry).description;                                                                                    \
    }                                                                                                                  \
    static FxcStatus entry##_load_model(const FxcModelOptions *options, FxcModel **model, FxcError *error)             \
    {                                                                                                                  \
        return fxc_load_model(&(library), options, model, error);                                                      \
    }                                                                                                                  \
    static FxcStatus entry##_infer_outputs(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,        \
                                           FxcTensor *outputs, int32_t output_count, FxcError *error)                  \
    {                                                                                                                  \
        return fxc_infer_outputs(&(entry), instance, inputs, input_count, outputs, output_count, error);               \
    }                                                                                                                  \
    static FxcStatus entry##_run(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,                  \
                                 const FxcTensor *outputs, int32_t output_count, void *stream, FxcError *error)        \
    {                                                                                                                  \
        return fxc_run(&(entry), instance, inputs, input_count, outputs, output_count, stream, error);                 \
    }                                                                                                                  \
    static FxcStatus entry##_workspace_bytes(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count,      \
                                             size_t *bytes, FxcError *error)                                           \
    {                                                                                                                  \
        return fxc_workspace_bytes(&(entry), instance, inputs, input_count, bytes, error);                             \
    }                                                                                                                  \
    PLAN_DEFINE_ACCESS(entry, get_output, FxcTensor *)                                                                 \
    PLAN_DEFINE_ACCESS(entry, copy_output, const FxcTensor *)                                                          \
    PLAN_DEFINE_ACCESS(entry, get_state, const FxcTensor *)                                                            \
    PLAN_DEFINE_ACCESS(entry, set_state, const FxcTensor *)                                                            \
    static const char *entry##_entry_name(void)                                                                        \
    {                                                                                                                  \
        return (entry).name;                                                                                           \
    }                                                                                                                  \
    static const FxcApi *entry##_entry_at(int32_t index)                                                               \
    {                                                                                                                  \
        return fxc_nth_entry(&(library), index);                                                                       \
    }                                                                                                                  \
    static const FxcApi *entry##_find_entry(const char *name)                                                          \
    {                                                                                                                  \
        return fxc_find_entry(&(library), name);                                                                       \
    }                                                                                                                  \
    static const FxcApi entry##_api = {                                                                                \
        sizeof(FxcApi),       FXC_API_VERSION,     entry##_tensor_count, entry##_tensor_info,                          \
        entry##_describe,     entry##_load_model,  fxc_release_model,    fxc_model_device,                             \
        fxc_model_variant,    fxc_create_instance, fxc_destroy_instance, entry##_infer_outputs,                        \
        entry##_run,          fxc_synchronize,     entry##_get_output,   entry##_copy_output,                          \
        entry##_get_state,    entry##_set_state,   fxc_reset_state,      fxc_seed,                                     \
        fxc_observe_launches, entry##_entry_name,  entry##_entry_at,     entry##_find_entry,                           \
        fxc_create_pool,      fxc_release_pool,    fxc_cancel,           entry##_workspace_bytes,                      \
        fxc_lend_workspace};                                                                                           \
    __attribute__((visibility("default"))) const FxcApi *symbol(uint32_t version)                                      \
    {                                                                                                                  \
        return version <= FXC_API_VERSION ? &entry##_api : NULL;                                                       \
    }

#endif
