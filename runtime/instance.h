/* One user of a model: its arena, its state, and the tensors of each entry point's latest call. */
#ifndef FXC_RUNTIME_INSTANCE_H
#define FXC_RUNTIME_INSTANCE_H

#include "model.h"
#include "tensor.h"

#pragma GCC visibility push(hidden)

/* A tensor that outlives runs. Several entry points may have a port on it. */
typedef struct {
    Block *block;   /* in the frame of the first of those */
    bool undefined; /* a call left it partly written */
} State;

/* An input, output or state tensor of an entry point. */
typedef struct {
    FxcRole role;
    const FxcTensorInfo *info;
    int32_t buffer;       /* PLAN_NONE for an input that no step uses */
    const int32_t *sizes; /* of an output: the values that are its shape */

    const FxcTensor *tensor; /* the caller's, during a run; NULL for an output that the instance provides */
    Footprint footprint;
    bool staged;   /* kernels use the buffer's own block in place of the caller's memory */
    bool provided; /* the buffer's block holds this output of the latest run */
    State *state;  /* NULL in the other roles */
    int64_t shape[PLAN_MAXIMUM_RANK], inferred_shape[PLAN_MAXIMUM_RANK];
} Port;

typedef struct {
    const PlanEntry *plan;
    Port *ports[3];           /* by FxcRole; one array, in that order */
    uint64_t placed_revision; /* of the sizes that its temporaries are laid out for, */
    const char *placed_in;    /* when the arena had this address */
    size_t placed_bytes;      /* and this size */
    bool known_apart;         /* the ports' footprints passed the check for overlap */
    bool unsettled;           /* a run of it may yet turn out to have failed */
} Entry;

typedef struct {
    State *state;          /* holds the position; NULL if the model draws no numbers */
    const PlanEntry *user; /* an entry point that has it, */
    int32_t index;         /* as this one of its state tensors */
    bool seeded;
    uint64_t seed;
    uint64_t start;      /* the source of a queued copy */
    bool from_entropy;   /* nobody chose the position, which was drawn */
    uint32_t generation; /* in the process that has this fxc_host_generation */
} Generator;

struct FxcInstance {
    FxcModel *model;
    Executor executor;
    Entry *entries, *entry; /* as the executor's frames */
    State *states;          /* as the library's */
    Generator generator;
    Block arena;             /* for the temporaries of whichever entry point runs */
    Block workspace;         /* the caller's, which takes the arena's place unless it has no address */
    Block packed;            /* a strided host tensor on its way to or from a GPU */
    int32_t undefined_count; /* of its state tensors */
    bool running;            /* a thread is inside `run`, */
    uint32_t generation;     /* in the process that has this fxc_host_generation */
};

/* ---- instance.c ---- */

/* Every call starts with this. It refuses NULL, and adapts an instance that came through a fork. */
FxcStatus fxc_instance_admit(FxcInstance *instance, FxcError *error);
/* The same for a call on an entry point, which becomes the one at work. */
FxcStatus fxc_instance_select(FxcInstance *instance, const PlanEntry *entry, FxcError *error);
/* Enters the GPU's context for a call that waits, and maybe `copies`, unless that would spoil a caller's capture. */
FxcStatus fxc_instance_enter_to_wait(FxcInstance *instance, bool copies, FxcError *error);
/* Waits, and returns `status` or else a failure of the queued work. One that came amid writes spoils the state. */
FxcStatus fxc_instance_settle(FxcInstance *instance, FxcStatus status, FxcError *error);
/* Leaves the context. It settles if asked to, and after a failure, so that nothing still reads the caller's memory. */
FxcStatus fxc_instance_leave(FxcInstance *instance, FxcStatus status, bool wait, FxcError *error);

/* ---- exchange.c ---- */

/* Each copies between a caller's tensor and the model's device. Wait before the caller gets its memory back. */
FxcStatus fxc_instance_copy_in(FxcInstance *instance, char *address, const FxcTensor *tensor,
                               const Footprint *footprint, FxcError *error);
FxcStatus fxc_instance_copy_out(FxcInstance *instance, const FxcTensor *tensor, const Footprint *footprint,
                                char *address, FxcError *error);

/* A whole call that copies an output or a piece of state out, or the latter in. */
FxcStatus fxc_instance_exchange(const PlanEntry *entry, FxcInstance *instance, FxcRole role, int32_t index,
                                const FxcTensor *tensor, bool outwards, FxcError *error);

/* An output on the model's device, without its data. */
FxcTensor fxc_instance_output(const FxcInstance *instance, const Port *port, int64_t *shape);

/* ---- generator.c ---- */

/* Finds its state, and reads FXC_SEED. */
FxcStatus fxc_generator_create(FxcInstance *instance, FxcError *error);
/* The position to copy to its state: the seed's, or else a fresh one. */
const void *fxc_generator_restart(Generator *generator);
/* In the child of a fork, leaves the parent's numbers unless the caller chose them. */
void fxc_generator_follow_fork(FxcInstance *instance);

/* ---- state.c ---- */

void fxc_state_mark(FxcInstance *instance, State *state, bool defined);
/* Refuses a port that is undefined. */
FxcStatus fxc_state_check(const Port *port, FxcError *error);
/* After a run that stopped amid its writes: marks the state as undefined, and appends what may have changed. */
void fxc_state_spoil(FxcInstance *instance, FxcError *error);

#pragma GCC visibility pop

#endif
