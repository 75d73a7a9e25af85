/* A loaded model: one variant, with its weights prepared. It does not change until it is destroyed. */
#ifndef FXC_RUNTIME_MODEL_H
#define FXC_RUNTIME_MODEL_H

#include <stdatomic.h>

#include "executor.h"

#pragma GCC visibility push(hidden)

struct FxcModel {
    _Atomic int32_t references; /* the caller's, and one for each instance */
    const PlanLibrary *library;
    int32_t variant; /* its place in each entry point's list */
    FxcDevice device;
    Cuda *cuda;
    int32_t threads;
    bool checking;
    Weights weights;
    Executor preparation; /* afterwards, it holds the addresses of the weights and of what was prepared */
    Block *prepared;      /* by entry point */
};

/* Runs the prepare steps of every entry point. */
FxcStatus fxc_model_prepare(FxcModel *model, FxcError *error);

/* Copies a caller's options, which may come from an older or a newer header, over zeroed `options`. */
FxcStatus fxc_read_options(void *options, size_t bytes, const void *given, FxcError *error);
FxcStatus fxc_check_threads(int64_t threads, const char *source, FxcError *error);

#pragma GCC visibility pop

#endif
