/* The C API of a library that fxc compiled.
 *
 *     const FxcApi *api = fxc_entry(FXC_API_VERSION);
 *     api->load_model(NULL, &model, &error);
 *     api->create_instance(model, NULL, &instance, &error);
 *     api->run(instance, inputs, input_count, outputs, output_count, NULL, &error);
 *
 * A library has a table of functions for each of its entry points. A model and an instance serve all of them.
 * A model is read-only, and threads may share it. An instance serves one thread at a time, but for `cancel`.
 * Later versions only append: members to the structs that start with `struct_size`, and values to the enums. */
#ifndef FXC_H
#define FXC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FXC_API_VERSION 1

/* ---- Errors ---- */

typedef enum FxcStatus {
    FXC_OK = 0,
    FXC_ERROR_INPUT = 1,       /* the tensors were refused: a guard, an assertion or an index check failed */
    FXC_ERROR_USAGE = 2,       /* a null pointer, a wrong count, a bad option, or calls in the wrong order */
    FXC_ERROR_FAULT = 3,       /* the driver or the system failed, or checking mode found a fault in a kernel */
    FXC_ERROR_UNAVAILABLE = 4, /* no variant of the library runs on the requested device of this machine */
    FXC_ERROR_WEIGHTS = 5,     /* the weights file is missing or damaged, or belongs to another model */
    FXC_ERROR_MEMORY = 6,      /* host or device memory ran out */
    FXC_ERROR_CANCELLED = 7    /* `cancel` or `should_cancel` stopped the run */
} FxcStatus;

/* Written only when a call fails. Every `error` parameter may be NULL. */
typedef struct FxcError {
    char message[1024];
} FxcError;

/* ---- Tensors: the layout and the codes are DLPack's, so a pointer to a DLTensor may be cast ---- */

enum { FXC_DEVICE_AUTO = 0, FXC_DEVICE_CPU = 1, FXC_DEVICE_CUDA = 2 };
enum {
    FXC_TYPE_INT = 0,
    FXC_TYPE_UINT = 1,
    FXC_TYPE_FLOAT = 2,
    FXC_TYPE_BFLOAT = 4,
    FXC_TYPE_COMPLEX = 5, /* the real part and then the imaginary one; the bits count both */
    FXC_TYPE_BOOL = 6,
    FXC_TYPE_FLOAT8_E4M3FN = 10, /* these four have 8 bits */
    FXC_TYPE_FLOAT8_E4M3FNUZ = 11,
    FXC_TYPE_FLOAT8_E5M2 = 12,
    FXC_TYPE_FLOAT8_E5M2FNUZ = 13
};

typedef struct FxcDevice {
    int32_t device_type; /* FXC_DEVICE_CPU or FXC_DEVICE_CUDA */
    int32_t device_id;
} FxcDevice;

/* f32 is {FXC_TYPE_FLOAT, 32, 1}; bool is {FXC_TYPE_BOOL, 8, 1}. */
typedef struct FxcDataType {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} FxcDataType;

/* A tensor that is strided or misaligned is copied, and copied back if it is written. */
typedef struct FxcTensor {
    void *data;
    FxcDevice device;
    int32_t ndim;
    FxcDataType dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
} FxcTensor;

/* ---- What a library says of itself ---- */

typedef enum FxcRole { FXC_INPUT = 0, FXC_OUTPUT = 1, FXC_STATE = 2 } FxcRole;

enum {
    FXC_TENSOR_MUTATED = 1,   /* a run writes this input; state has it too */
    FXC_TENSOR_SCALAR = 2,    /* an integer argument: a 0-d i64 tensor, always in host memory */
    FXC_TENSOR_LATE_SIZES = 4 /* an output whose sizes depend on data, which the instance must provide */
};

typedef struct FxcTensorInfo {
    size_t struct_size;
    const char *name;
    FxcDataType dtype;
    int32_t ndim;
    const int64_t *shape;          /* -1 for a size that is not constant */
    const int64_t *typical_shape;  /* with every symbol at its typical value */
    const char *const *shape_text; /* each size as an expression, such as "768" or "2*batch" */
    int64_t typical_value;         /* of an FXC_TENSOR_SCALAR */
    uint32_t flags;
    /* What the module calls an output, such as "logits", where `name` is "output_0"; or NULL. The `struct_size` of a
     * first-release library ends before this. */
    const char *label;
} FxcTensorInfo;

/* ---- Collectives: fxc_mpi.h and fxc_nccl.h provide them ---- */

typedef enum FxcCollectiveKind {
    FXC_ALL_REDUCE = 0,
    FXC_ALL_GATHER = 1,
    FXC_REDUCE_SCATTER = 2,
    FXC_BROADCAST = 3
} FxcCollectiveKind;
typedef enum FxcReduction {
    FXC_SUM = 0,
    FXC_AVERAGE = 1,
    FXC_PRODUCT = 2,
    FXC_MINIMUM = 3,
    FXC_MAXIMUM = 4
} FxcReduction;

typedef struct FxcProgress {
    /* Moves started collectives along, without waiting. Returns 0 once all have ended; `wait` reports a failure. */
    int (*advance)(void *context);
    void *context; /* not the table's, since a `start` may hand its collective on to another table */
} FxcProgress;
#define FXC_HAS_PROGRESS 1

typedef struct FxcCollective {
    size_t struct_size;
    FxcCollectiveKind kind;
    FxcReduction reduction; /* only floats are averaged */
    const char *group;      /* as the graph names it */
    int32_t group_size;     /* the number of ranks that an all-gather or a reduce-scatter needs; otherwise 0 */
    int32_t root;           /* of a broadcast */
    FxcDataType dtype;
    FxcDevice device;
    const void *source; /* the same as the destination in an all-reduce and a broadcast */
    void *destination;
    int64_t count; /* of elements; where the ranks have shares, in one share */
    void *stream;  /* on a GPU, the CUstream whose work so far makes the source */
    /* If `start` fills this in, a run on the CPU calls `advance` on the caller's thread, between pieces of its
     * kernels, until it returns 0 or the run waits. An older library's `struct_size` ends before this. */
    FxcProgress *progress;
} FxcCollective;

/* Each function returns FXC_OK, or else writes the error. */
typedef struct FxcCollectives {
    size_t struct_size;
    void *context;
    /* May return before the collective ends. The memory lasts until `wait`, and the description does not. */
    int (*start)(void *context, const FxcCollective *collective, FxcError *error);
    /* Completes all that were started; on a GPU, for the stream's later work. */
    int (*wait)(void *context, void *stream, FxcError *error);
} FxcCollectives;

/* ---- Options: start from {sizeof options}, since zero is every default; a null pointer gives the same ---- */

typedef struct FxcModelOptions {
    size_t struct_size;
    int32_t device_type; /* AUTO takes a GPU that works, else the CPU; any other value never falls back */
    int32_t device_id;   /* which GPU */
    const char *variant; /* such as "x86-64-v3"; by default the best one that this machine runs */
    /* A safetensors file, the .json index of several, or a folder with model.safetensors or its index. By default the
     * embedded weights, or else NAME.weights beside the library. */
    const char *weights_path;
    int32_t threads;  /* for preparing the weights, and the default of the model's instances */
    int32_t checking; /* not 0, or FXC_CHECK=1, puts the model and all its instances in checking mode */
} FxcModelOptions;

typedef struct FxcPool FxcPool;

/* A positive answer cancels the run, and 0 lets it go on. After a negative one, that run asks no more. */
typedef int FxcCancelPoll(void *context);

typedef struct FxcInstanceOptions {
    size_t struct_size;
    int32_t threads;  /* by default the model's, else FXC_THREADS, else what affinity and cgroup limits allow */
    int32_t checking; /* each buffer gets a poisoned allocation of its own that ends at a guard page */
    /* Gets the text of each print, without a final newline. By default it goes to standard output, with one. */
    void (*print)(const char *text, void *context);
    void *print_context;
    const FxcCollectives *collectives; /* copied; only a model that has collectives needs it */

    /* A library whose table ends before `create_pool` refuses these. */
    FxcPool *pool; /* threads to share with other instances; `threads` must then be 0 */
    /* A long run calls it on the caller's thread about every 50 ms. It must not use the instance. */
    FxcCancelPoll *should_cancel;
    void *cancel_context;
} FxcInstanceOptions;

/* ---- Profiling ---- */

typedef struct FxcLaunchEvent {
    size_t struct_size;
    const char *name;
    int32_t kernel;           /* its place among the "kernels" of the variant's description */
    int64_t start_ns, end_ns; /* by CLOCK_MONOTONIC */
    /* The kernel's work at the sizes of this run, counted as by `fxc explain`. Of a kernel's several launches, the
     * first has all of it and the others -1. In a first-release library, `struct_size` ends before these. */
    int64_t bytes_read, bytes_written;
    int64_t weight_bytes;          /* of those read, the ones in weights */
    int64_t products, other_flops; /* operations in its matmuls, two for a multiply-add, and outside them */
} FxcLaunchEvent;

typedef void FxcLaunchObserver(const FxcLaunchEvent *event, void *context);

/* ---- Functions ---- */

typedef struct FxcModel FxcModel;
typedef struct FxcInstance FxcInstance;

/* One entry point. Its own are the tensors, the description, and the functions that take tensors. The others do the
 * same in each table of a library. */
typedef struct FxcApi {
    size_t struct_size;
    uint32_t version; /* the FXC_API_VERSION that the library was built with */

    /* These three need no weights and no device, and their results last until the library is unloaded. */
    int32_t (*tensor_count)(FxcRole role);
    const FxcTensorInfo *(*tensor_info)(FxcRole role, int32_t index); /* NULL when there is no such tensor */
    /* A JSON object for tools. Bytes and launches are counted with every symbol at its typical value.
     *   {"fxc_description": 1, "name": "model", "entry": "decode", "weights": "embedded" or "external",
     *    "weight_bytes" (of the whole library), "state_bytes",
     *    "outputs": [{"name", "label" (or null)}],
     *    "quantized" (only if --quantize changed a weight): [{"name", "type" (before), "bits", "block",
     *                                                         "scales" (their type), "error" (relative)}],
     *    "symbols": [{"name", "minimum", "maximum" (each null for none), "typical", "definition" (or null)}],
     *    "guards": ["batch % 4 == 0"], "python_call" (only if fxc.export recorded a nested call),
     *    "variants": [{"name": "sm_80", "device": "cuda" or "cpu", "arena_bytes", "waits",
     *                  "prepared_bytes", "shared_bytes" (of those, the ones that an earlier entry point holds),
     *                  "launches", "prepare_launches", "distinct_kernels", "has_checks" (in a run's kernels),
     *                  "kernels": [{"name", "form", "phase": "run" or "prepare", "launches", "boundary" (or null),
     *                               "product_type" (of a matmul's factors), "skips_keys" (only if a mask lets it),
     *                               "main_node" (its place in "nodes", unless it is the last),
     *                               "nodes": [{"name", "target", "origin" (if known)}]}]}]} */
    const char *(*describe)(void);

    /* Picks a variant, maps or uploads the weights that it needs, and prepares them. */
    FxcStatus (*load_model)(const FxcModelOptions *options, FxcModel **model, FxcError *error);
    /* Takes NULL. The model lives on until its last instance is destroyed. */
    void (*release_model)(FxcModel *model);
    FxcDevice (*model_device)(const FxcModel *model);
    const char *(*model_variant)(const FxcModel *model);

    FxcStatus (*create_instance)(FxcModel *model, const FxcInstanceOptions *options, FxcInstance **instance,
                                 FxcError *error);
    void (*destroy_instance)(FxcInstance *instance); /* takes NULL */

    /* Checks the guards, and fills in each output but for its `data`, which is NULL. Only the inputs' types and sizes
     * are read, and the values of scalars. A size that depends on data is -1. The shapes belong to the instance, and
     * last until this function is called on it again. */
    FxcStatus (*infer_outputs)(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count, FxcTensor *outputs,
                               int32_t output_count, FxcError *error);

    /* The instance provides each output whose `data` is NULL, and all of them when `outputs` is NULL and
     * `output_count` is 0. A tensor that is written must not overlap another. A call that a guard refuses changes
     * nothing. If a later failure may have changed state or an input, the message says so; such state is refused by
     * `run` and `get_state` until it is set or reset.
     *
     * On the CPU the work is done when the call returns, and `stream` is ignored. On a GPU it is queued on `stream`
     * (a CUstream; NULL is the default stream). Tensors in host memory are then copied, and the call waits. */
    FxcStatus (*run)(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count, const FxcTensor *outputs,
                     int32_t output_count, void *stream, FxcError *error);
    /* Waits for the instance's queued work, and reports a check that failed in it. */
    FxcStatus (*synchronize)(FxcInstance *instance, FxcError *error);

    /* An output that the instance provided in the entry point's latest run. It is on the model's device, and lasts
     * until its next. get_output does not wait; copy_output does, and takes a destination on the host or on the device.
     */
    FxcStatus (*get_output)(FxcInstance *instance, int32_t index, FxcTensor *output, FxcError *error);
    FxcStatus (*copy_output)(FxcInstance *instance, int32_t index, const FxcTensor *destination, FxcError *error);

    /* Each instance has its own state, which starts as in the weights. These copy, and wait. reset_state is for the
     * state of all entry points. */
    FxcStatus (*get_state)(FxcInstance *instance, int32_t index, const FxcTensor *destination, FxcError *error);
    FxcStatus (*set_state)(FxcInstance *instance, int32_t index, const FxcTensor *source, FxcError *error);
    FxcStatus (*reset_state)(FxcInstance *instance, FxcError *error);
    /* Restarts the random numbers, whose position is the state "fxc.generator"; reset_state then returns to this seed.
     * Until then an instance has the seed in FXC_SEED, or else takes fresh entropy when it is created, reset or
     * inherited by a forked child. Does nothing for a model that draws none. */
    FxcStatus (*seed)(FxcInstance *instance, uint64_t seed, FxcError *error);

    /* Until it is called with NULL, a run calls `observer` after each launch, on the caller's thread. The observer must
     * not use the instance. On a GPU the run then waits around every launch, so a time includes one launch and wait. */
    FxcStatus (*observe_launches)(FxcInstance *instance, FxcLaunchObserver *observer, void *context, FxcError *error);

    /* A first-release library has one entry point, and its `struct_size` ends before these. They need no model. */
    const char *(*entry_name)(void);
    const struct FxcApi *(*entry_at)(int32_t index); /* NULL past the last, like the next for an unknown name */
    const struct FxcApi *(*find_entry)(const char *name);

    /* An older library's `struct_size` ends before these too.
     *
     * A pool of `threads`, counting the caller of a run; 0 takes FXC_THREADS, else what affinity and cgroup limits
     * allow. Instances of any library may share it, from any threads. It runs this library's code, so keep that loaded.
     */
    FxcStatus (*create_pool)(int32_t threads, FxcPool **pool, FxcError *error);
    /* Takes NULL. The pool lives on until its last instance is destroyed. */
    void (*release_pool)(FxcPool *pool);
    /* Asks the instance's run to stop with FXC_ERROR_CANCELLED, and returns at once. Any thread may call it, and so may
     * a signal handler. It does nothing between runs, or for NULL. State is then as after any failure of `run`. */
    void (*cancel)(FxcInstance *instance);

    /* And before these. The first gives the bytes of temporaries in a run on such inputs, which it reads as
     * infer_outputs does. */
    FxcStatus (*workspace_bytes)(FxcInstance *instance, const FxcTensor *inputs, int32_t input_count, size_t *bytes,
                                 FxcError *error);
    /* Until it is called with NULL, runs keep their temporaries here, and fail if those do not fit. The memory is on
     * the model's device, aligned to 16 bytes at least, and apart from the run's tensors. It holds nothing between
     * runs, so instances that never run at once may share it. */
    FxcStatus (*lend_workspace)(FxcInstance *instance, void *memory, size_t bytes, FxcError *error);
} FxcApi;

/* Every library exports this function as fxc_entry, for dlsym, and as fxc_entry_NAME, which its own header declares,
 * for programs that link with several. It returns the first entry point, or NULL when the library is older than
 * `version`. */
typedef const FxcApi *FxcEntry(uint32_t version);
#define FXC_ENTRY_NAME "fxc_entry"
FxcEntry fxc_entry;

#ifdef __cplusplus
}
#endif

#endif
