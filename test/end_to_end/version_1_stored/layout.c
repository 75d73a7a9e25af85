/* The names, types and places of version 1's headers. It compiles only while they all hold. */
#include "runtime/include/fxc_op.h"

#define VALUE(name, value) _Static_assert((name) == (value), #name)
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define MEMBER(type, name, offset, ...)                                                                                \
    _Static_assert(offsetof(type, name) == (offset) && _Generic(((type *)0)->name, __VA_ARGS__: 1, default: 0), #name)
/* NOLINTEND(bugprone-macro-parentheses) */

VALUE(FXC_OK, 0);
VALUE(FXC_ERROR_INPUT, 1);
VALUE(FXC_ERROR_USAGE, 2);
VALUE(FXC_ERROR_FAULT, 3);
VALUE(FXC_ERROR_UNAVAILABLE, 4);
VALUE(FXC_ERROR_WEIGHTS, 5);
VALUE(FXC_ERROR_MEMORY, 6);
VALUE(FXC_DEVICE_AUTO, 0);
VALUE(FXC_DEVICE_CPU, 1);
VALUE(FXC_DEVICE_CUDA, 2);
VALUE(FXC_TYPE_INT, 0);
VALUE(FXC_TYPE_UINT, 1);
VALUE(FXC_TYPE_FLOAT, 2);
VALUE(FXC_TYPE_BFLOAT, 4);
VALUE(FXC_TYPE_BOOL, 6);
VALUE(FXC_INPUT, 0);
VALUE(FXC_OUTPUT, 1);
VALUE(FXC_STATE, 2);
VALUE(FXC_TENSOR_MUTATED, 1);
VALUE(FXC_TENSOR_SCALAR, 2);
VALUE(FXC_TENSOR_LATE_SIZES, 4);
VALUE(FXC_ALL_REDUCE, 0);
VALUE(FXC_ALL_GATHER, 1);
VALUE(FXC_REDUCE_SCATTER, 2);
VALUE(FXC_BROADCAST, 3);
VALUE(FXC_SUM, 0);
VALUE(FXC_AVERAGE, 1);
VALUE(FXC_PRODUCT, 2);
VALUE(FXC_MINIMUM, 3);
VALUE(FXC_MAXIMUM, 4);

MEMBER(FxcError, message, 0, char *);
VALUE(sizeof(FxcError), 1024);

MEMBER(FxcDevice, device_type, 0, int32_t);
MEMBER(FxcDevice, device_id, 4, int32_t);
VALUE(sizeof(FxcDevice), 8);

MEMBER(FxcDataType, code, 0, uint8_t);
MEMBER(FxcDataType, bits, 1, uint8_t);
MEMBER(FxcDataType, lanes, 2, uint16_t);
VALUE(sizeof(FxcDataType), 4);

MEMBER(FxcTensor, data, 0, void *);
MEMBER(FxcTensor, device, 8, FxcDevice);
MEMBER(FxcTensor, ndim, 16, int32_t);
MEMBER(FxcTensor, dtype, 20, FxcDataType);
MEMBER(FxcTensor, shape, 24, int64_t *);
MEMBER(FxcTensor, strides, 32, int64_t *);
MEMBER(FxcTensor, byte_offset, 40, uint64_t);
VALUE(sizeof(FxcTensor), 48);

MEMBER(FxcTensorInfo, struct_size, 0, size_t);
MEMBER(FxcTensorInfo, name, 8, const char *);
MEMBER(FxcTensorInfo, dtype, 16, FxcDataType);
MEMBER(FxcTensorInfo, ndim, 20, int32_t);
MEMBER(FxcTensorInfo, shape, 24, const int64_t *);
MEMBER(FxcTensorInfo, typical_shape, 32, const int64_t *);
MEMBER(FxcTensorInfo, shape_text, 40, const char *const *);
MEMBER(FxcTensorInfo, typical_value, 48, int64_t);
MEMBER(FxcTensorInfo, flags, 56, uint32_t);

MEMBER(FxcCollective, struct_size, 0, size_t);
MEMBER(FxcCollective, kind, 8, FxcCollectiveKind);
MEMBER(FxcCollective, reduction, 12, FxcReduction);
MEMBER(FxcCollective, group, 16, const char *);
MEMBER(FxcCollective, group_size, 24, int32_t);
MEMBER(FxcCollective, root, 28, int32_t);
MEMBER(FxcCollective, dtype, 32, FxcDataType);
MEMBER(FxcCollective, device, 36, FxcDevice);
MEMBER(FxcCollective, source, 48, const void *);
MEMBER(FxcCollective, destination, 56, void *);
MEMBER(FxcCollective, count, 64, int64_t);
MEMBER(FxcCollective, stream, 72, void *);

MEMBER(FxcCollectives, struct_size, 0, size_t);
MEMBER(FxcCollectives, context, 8, void *);
MEMBER(FxcCollectives, start, 16, int (*)(void *, const FxcCollective *, FxcError *));
MEMBER(FxcCollectives, wait, 24, int (*)(void *, void *, FxcError *));

MEMBER(FxcModelOptions, struct_size, 0, size_t);
MEMBER(FxcModelOptions, device_type, 8, int32_t);
MEMBER(FxcModelOptions, device_id, 12, int32_t);
MEMBER(FxcModelOptions, variant, 16, const char *);
MEMBER(FxcModelOptions, weights_path, 24, const char *);
MEMBER(FxcModelOptions, threads, 32, int32_t);
MEMBER(FxcModelOptions, checking, 36, int32_t);

MEMBER(FxcInstanceOptions, struct_size, 0, size_t);
MEMBER(FxcInstanceOptions, threads, 8, int32_t);
MEMBER(FxcInstanceOptions, checking, 12, int32_t);
MEMBER(FxcInstanceOptions, print, 16, void (*)(const char *, void *));
MEMBER(FxcInstanceOptions, print_context, 24, void *);
MEMBER(FxcInstanceOptions, collectives, 32, const FxcCollectives *);

MEMBER(FxcLaunchEvent, struct_size, 0, size_t);
MEMBER(FxcLaunchEvent, name, 8, const char *);
MEMBER(FxcLaunchEvent, kernel, 16, int32_t);
MEMBER(FxcLaunchEvent, start_ns, 24, int64_t);
MEMBER(FxcLaunchEvent, end_ns, 32, int64_t);

MEMBER(FxcApi, struct_size, 0, size_t);
MEMBER(FxcApi, version, 8, uint32_t);
MEMBER(FxcApi, tensor_count, 16, int32_t (*)(FxcRole));
MEMBER(FxcApi, tensor_info, 24, const FxcTensorInfo *(*)(FxcRole, int32_t));
MEMBER(FxcApi, describe, 32, const char *(*)(void));
MEMBER(FxcApi, load_model, 40, FxcStatus (*)(const FxcModelOptions *, FxcModel **, FxcError *));
MEMBER(FxcApi, release_model, 48, void (*)(FxcModel *));
MEMBER(FxcApi, model_device, 56, FxcDevice (*)(const FxcModel *));
MEMBER(FxcApi, model_variant, 64, const char *(*)(const FxcModel *));
MEMBER(FxcApi, create_instance, 72, FxcStatus (*)(FxcModel *, const FxcInstanceOptions *, FxcInstance **, FxcError *));
MEMBER(FxcApi, destroy_instance, 80, void (*)(FxcInstance *));
MEMBER(FxcApi, infer_outputs, 88,
       FxcStatus (*)(FxcInstance *, const FxcTensor *, int32_t, FxcTensor *, int32_t, FxcError *));
MEMBER(FxcApi, run, 96,
       FxcStatus (*)(FxcInstance *, const FxcTensor *, int32_t, const FxcTensor *, int32_t, void *, FxcError *));
MEMBER(FxcApi, synchronize, 104, FxcStatus (*)(FxcInstance *, FxcError *));
MEMBER(FxcApi, get_output, 112, FxcStatus (*)(FxcInstance *, int32_t, FxcTensor *, FxcError *));
MEMBER(FxcApi, copy_output, 120, FxcStatus (*)(FxcInstance *, int32_t, const FxcTensor *, FxcError *));
MEMBER(FxcApi, get_state, 128, FxcStatus (*)(FxcInstance *, int32_t, const FxcTensor *, FxcError *));
MEMBER(FxcApi, set_state, 136, FxcStatus (*)(FxcInstance *, int32_t, const FxcTensor *, FxcError *));
MEMBER(FxcApi, reset_state, 144, FxcStatus (*)(FxcInstance *, FxcError *));
MEMBER(FxcApi, seed, 152, FxcStatus (*)(FxcInstance *, uint64_t, FxcError *));
MEMBER(FxcApi, observe_launches, 160, FxcStatus (*)(FxcInstance *, FxcLaunchObserver *, void *, FxcError *));

MEMBER(FxcOpCall, struct_size, 0, size_t);
MEMBER(FxcOpCall, name, 8, const char *);
MEMBER(FxcOpCall, inputs, 16, const FxcTensor *);
MEMBER(FxcOpCall, integers, 24, const int64_t *);
MEMBER(FxcOpCall, reals, 32, const double *);
MEMBER(FxcOpCall, outputs, 40, const FxcTensor *);
MEMBER(FxcOpCall, input_count, 48, int32_t);
MEMBER(FxcOpCall, integer_count, 52, int32_t);
MEMBER(FxcOpCall, real_count, 56, int32_t);
MEMBER(FxcOpCall, output_count, 60, int32_t);
MEMBER(FxcOpCall, device, 64, FxcDevice);
MEMBER(FxcOpCall, stream, 72, void *);
MEMBER(FxcOpCall, error, 80, FxcError *);
