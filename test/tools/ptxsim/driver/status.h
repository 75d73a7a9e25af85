/* The driver API's result codes that the simulator can return. */
#ifndef PTXSIM_STATUS_H
#define PTXSIM_STATUS_H

#define CUDA_STATUSES(STATUS)                                                                                          \
    STATUS(CUDA_SUCCESS, 0, "no error")                                                                                \
    STATUS(CUDA_ERROR_INVALID_VALUE, 1, "invalid argument")                                                            \
    STATUS(CUDA_ERROR_OUT_OF_MEMORY, 2, "out of memory")                                                               \
    STATUS(CUDA_ERROR_NOT_INITIALIZED, 3, "the driver is not initialised")                                             \
    STATUS(CUDA_ERROR_DEVICE_UNAVAILABLE, 46, "the device is busy or unavailable")                                     \
    STATUS(CUDA_ERROR_NO_DEVICE, 100, "no CUDA device")                                                                \
    STATUS(CUDA_ERROR_INVALID_DEVICE, 101, "invalid device ordinal")                                                   \
    STATUS(CUDA_ERROR_INVALID_IMAGE, 200, "invalid device kernel image")                                               \
    STATUS(CUDA_ERROR_INVALID_CONTEXT, 201, "invalid device context")                                                  \
    STATUS(CUDA_ERROR_NO_BINARY_FOR_GPU, 209, "no kernel image for this device")                                       \
    STATUS(CUDA_ERROR_INVALID_PTX, 218, "the PTX did not compile")                                                     \
    STATUS(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222, "the PTX is newer than the driver")                                \
    STATUS(CUDA_ERROR_JIT_COMPILATION_DISABLED, 223, "compiling PTX is disabled")                                      \
    STATUS(CUDA_ERROR_INVALID_HANDLE, 400, "invalid resource handle")                                                  \
    STATUS(CUDA_ERROR_ILLEGAL_STATE, 401, "the operation is not valid in this state")                                  \
    STATUS(CUDA_ERROR_NOT_FOUND, 500, "named symbol not found")                                                        \
    STATUS(CUDA_ERROR_NOT_READY, 600, "device not ready")                                                              \
    STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, 700, "illegal memory access")                                                   \
    STATUS(CUDA_ERROR_LAUNCH_TIMEOUT, 702, "the launch timed out")                                                     \
    STATUS(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715, "illegal instruction")                                                 \
    STATUS(CUDA_ERROR_MISALIGNED_ADDRESS, 716, "misaligned address")                                                   \
    STATUS(CUDA_ERROR_LAUNCH_FAILED, 719, "launch failure")                                                            \
    STATUS(CUDA_ERROR_NOT_SUPPORTED, 801, "operation not supported")                                                   \
    STATUS(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "operation not permitted during stream capture")                \
    STATUS(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901, "an earlier error invalidated the capture")                     \
    STATUS(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905, "a dependency would cross the capture's boundary")                \
    STATUS(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would depend on a capturing stream")            \
    STATUS(CUDA_ERROR_CAPTURED_EVENT, 907, "the event was last recorded in a capturing stream")                        \
    STATUS(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908, "the capture began on another thread")                         \
    STATUS(CUDA_ERROR_UNKNOWN, 999, "unknown error")

#define STATUS_ENUMERATOR(name, code, text) name = (code),
enum { CUDA_STATUSES(STATUS_ENUMERATOR) };
#undef STATUS_ENUMERATOR

#endif
