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

#define FXC_PLAN_VERSION 2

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
    PLAN_SCALE, /* trunc(left * right), where right holds the bits of a double */
} PlanOperation;

typedef struct {
    PlanOperation operation;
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
    PLAN_BUFFER_ERROR_WORD, /* the second, which is null instead when no kernel has a check */
    PLAN_BUFFER_INPUT,      /* place: its position among the library's tensors of that role */
    PLAN_BUFFER_OUTPUT,
    PLAN_BUFFER_STATE,
    PLAN_BUFFER_WEIGHT,          /* place: its index in the library's weights */
    PLAN_BUFFER_PREPARED,        /* place: the value that is its offset in the arena of that kind */
    PLAN_BUFFER_WHILE_PREPARING, /* likewise */
    PLAN_BUFFER_TEMPORARY,       /* likewise */
    PLAN_BUFFER_LATE,            /* a temporary that PLAN_STEP_ALLOCATE gives memory */
} PlanBufferKind;

enum { PLAN_SCALAR, PLAN_ERROR_WORD };

/* Added to the error word by a check that keeps its run from writing any state or input. */
enum { PLAN_FAILED_BEFORE_WRITING = 1 << 30 };

typedef struct {
    PlanBufferKind kind;
    int32_t place;
    int32_t bytes; /* a value */
    int32_t name;  /* in `buffer_names` */
} PlanBuffer;

/* ---- Work ---- */

typedef void PlanFunction(void *const *pointers, const int64_t *scalars, int64_t first_task, int64_t end_task,
                          void *scratch);

typedef struct {
    const char *name;
    PlanFunction *function;        /* CPU */
    int32_t threads, shared_bytes; /* CUDA */
} PlanKernel;

/* The buffer's address plus the value. */
typedef struct {
    int32_t buffer, value;
} PlanArgument;

typedef struct {
    int32_t kernel;
    PlanRange arguments; /* pointers, then scalars */
    int32_t pointer_count;
    int32_t condition, grid[3], work, scratch_bytes; /* values */
    int32_t described;                               /* as FxcLaunchEvent.kernel */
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
    PLAN_STEP_PRINT,        /* `items`, in `pieces` */
    PLAN_STEP_FETCH,        /* makes weights readable on the device: the buffers that are `items`, in `indices` */
    PLAN_STEP_RELEASE,      /* nothing reads such a list of weights again */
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

typedef struct {
    const char *name;
    int32_t device_type, compute_capability;
    const char *ptx;
    const char *cubin; /* the PTX as ptxas assembled it, or NULL */

    const PlanExpression *expressions;
    const PlanSymbol *symbols;
    const PlanFormula *input_sizes; /* what each dimension of each input must be; a scalar input has one entry */
    const PlanFormula *guards;
    const int32_t *output_sizes; /* a value for each dimension of each output; its complement if it is late */
    const int32_t *indices;
    const PlanBuffer *buffers;
    const char *buffer_names;
    const PlanKernel *kernels;
    const PlanArgument *arguments;
    const PlanLaunch *launches;
    const PlanPiece *pieces;
    const PlanStep *steps;
    const char *const *messages; /* by the error word, less one */
    int32_t expression_count, symbol_count, guard_count, buffer_count, kernel_count, argument_count, launch_count;
    int32_t message_count;

    int32_t prepared_bytes, while_preparing_bytes, temporary_bytes; /* values: the sizes of the arenas */
    PlanRange prepare, run;                                         /* in `steps` */
} PlanVariant;

typedef struct {
    int32_t name; /* in `weight_names` */
    FxcDataType dtype;
    PlanRange shape; /* in `weight_sizes` */
    int32_t owner;   /* the weight that buffers name for all that are tied to this one; PLAN_NONE if none is used */
} PlanWeight;

typedef struct {
    const FxcTensorInfo *tensors[3]; /* by FxcRole */
    int32_t tensor_counts[3];
    const int32_t *state_weights; /* the weight that each state starts as */
    /* For an input on whose strides the results depend, its example's dimensions from the outermost in, with ~d for
     * one that may have a gap or repeat its elements. May be NULL, and so may each entry. */
    const int32_t *const *input_orders;

    const PlanWeight *weights; /* sorted by name */
    const char *weight_names;
    const int64_t *weight_sizes;
    int32_t weight_count;
    const char *identity;          /* as in the metadata of the model's own weights file */
    const unsigned char *embedded; /* a safetensors file; NULL if the weights are external or there are none */
    uint64_t embedded_bytes;
    const char *weights_file;  /* its name when the library was built; NULL unless the weights are external */
    const char *graph, *build; /* as in that file's metadata */

    const PlanVariant *const *variants; /* in order of preference within a device */
    int32_t variant_count;
    const char *description;
} PlanLibrary;

/* ---- The functions behind FxcApi ---- */

const FxcTensorInfo *fxc_tensor_info(const PlanLibrary *library, FxcRole role, int32_t index);
FxcStatus fxc_load_model(const PlanLibrary *library, const FxcModelOptions *options, FxcModel **result,
                         FxcError *error);
void fxc_release_model(FxcModel *model);
FxcDevice fxc_model_device(const FxcModel *model);
const char *fxc_model_variant(const FxcModel *model);
FxcStatus fxc_create_instance(FxcModel *model, const FxcInstanceOptions *options, FxcInstance **result,
                              FxcError *error);
void fxc_destroy_instance(FxcInstance *instance);
FxcStatus fxc_infer_outputs(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count, FxcTensor *outputs,
                            int32_t output_count, FxcError *error);
FxcStatus fxc_run(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count, const FxcTensor *outputs,
                  int32_t output_count, void *stream, FxcError *error);
FxcStatus fxc_synchronize(FxcInstance *instance, FxcError *error);
FxcStatus fxc_get_output(FxcInstance *instance, int32_t index, FxcTensor *output, FxcError *error);
FxcStatus fxc_copy_output(FxcInstance *instance, int32_t index, const FxcTensor *destination, FxcError *error);
FxcStatus fxc_get_state(FxcInstance *instance, int32_t index, const FxcTensor *destination, FxcError *error);
FxcStatus fxc_set_state(FxcInstance *instance, int32_t index, const FxcTensor *source, FxcError *error);
FxcStatus fxc_reset_state(FxcInstance *instance, FxcError *error);
FxcStatus fxc_seed(FxcInstance *instance, uint64_t seed, FxcError *error);
FxcStatus fxc_observe_launches(FxcInstance *instance, FxcLaunchObserver *observer, void *context, FxcError *error);

#pragma GCC visibility pop

/* Defines `entry`, an FxcEntry for the PlanLibrary `library`. */
#define PLAN_DEFINE_ENTRY(entry, library)                                                                              \
    static int32_t entry##_tensor_count(FxcRole role)                                                                  \
    {                                                                                                                  \
        return (unsigned)role <= FXC_STATE ? (library).tensor_counts[role] : 0;                                        \
    }                                                                                                                  \
    static const FxcTensorInfo *entry##_tensor_info(FxcRole role, int32_t index)                                       \
    {                                                                                                                  \
        return fxc_tensor_info(&(library), role, index);                                                               \
    }                                                                                                                  \
    static const char *entry##_describe(void)                                                                          \
    {                                                                                                                  \
        return (library).description;                                                                                  \
    }                                                                                                                  \
    static FxcStatus entry##_load_model(const FxcModelOptions *options, FxcModel **model, FxcError *error)             \
    {                                                                                                                  \
        return fxc_load_model(&(library), options, model, error);                                                      \
    }                                                                                                                  \
    __attribute__((visibility("default"))) const FxcApi *entry(uint32_t version)                                       \
    {                                                                                                                  \
        static const FxcApi api = {sizeof api,                                                                         \
                                   FXC_API_VERSION,                                                                    \
                                   entry##_tensor_count,                                                               \
                                   entry##_tensor_info,                                                                \
                                   entry##_describe,                                                                   \
                                   entry##_load_model,                                                                 \
                                   fxc_release_model,                                                                  \
                                   fxc_model_device,                                                                   \
                                   fxc_model_variant,                                                                  \
                                   fxc_create_instance,                                                                \
                                   fxc_destroy_instance,                                                               \
                                   fxc_infer_outputs,                                                                  \
                                   fxc_run,                                                                            \
                                   fxc_synchronize,                                                                    \
                                   fxc_get_output,                                                                     \
                                   fxc_copy_output,                                                                    \
                                   fxc_get_state,                                                                      \
                                   fxc_set_state,                                                                      \
                                   fxc_reset_state,                                                                    \
                                   fxc_seed,                                                                           \
                                   fxc_observe_launches};                                                              \
        return version <= FXC_API_VERSION ? &api : NULL;                                                               \
    }

#endif
