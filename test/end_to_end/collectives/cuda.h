/* The few driver names that the NCCL adapter uses, over the simulator's declarations. */
#ifndef FXC_TEST_CUDA_H
#define FXC_TEST_CUDA_H

#include "test/tools/ptxsim/driver/api.h"

typedef int CUresult;
typedef Stream *CUstream;
typedef Event *CUevent;

enum { CU_STREAM_NON_BLOCKING = 1, CU_EVENT_DISABLE_TIMING = 2 };

#define cuEventDestroy cuEventDestroy_v2
#define cuStreamDestroy cuStreamDestroy_v2

#endif
