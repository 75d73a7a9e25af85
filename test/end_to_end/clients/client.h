/* What the C clients share. Their model is COUNTER in test_c_api.py:
 * calls += 1; return relu(x @ w.T) @ w.T + calls. Its values are small integers, so results are exact. */
#ifndef FXC_TEST_CLIENT_H
#define FXC_TEST_CLIENT_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fxc.h"

enum { WIDTH = 32, MOST_ROWS = 256, PERIOD = 5 /* the input's rows repeat after so many */ };

#define EXPECT(condition)                                                                                              \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

/* For a call whose last argument is `&error`. */
#define SUCCEEDS(call)                                                                                                 \
    do {                                                                                                               \
        FxcError error;                                                                                                \
        if ((call) != FXC_OK) {                                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, error.message);                                         \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

typedef struct {
    int64_t shape[2];
    float x[MOST_ROWS][WIDTH], y[MOST_ROWS][WIDTH];
    FxcTensor input, output;
} Call;

static inline void call_prepare(Call *call, int rows, int seed)
{
    call->shape[0] = rows;
    call->shape[1] = WIDTH;
    for (int row = 0; row < rows; row++)
        for (int k = 0; k < WIDTH; k++)
            call->x[row][k] = (float)((seed + row * 7 + k * k) % PERIOD - 2);
    memset(call->y, 0, sizeof call->y);
    call->input = (FxcTensor){call->x, {FXC_DEVICE_CPU, 0}, 2, {FXC_TYPE_FLOAT, 32, 1}, call->shape, NULL, 0};
    call->output = call->input;
    call->output.data = call->y;
}

static inline void multiply_by_weights(const float *in, float *out)
{
    for (int i = 0; i < WIDTH; i++) {
        out[i] = 0;
        for (int k = 0; k < WIDTH; k++)
            out[i] += in[k] * (float)((i * k + i) % 7 - 3);
    }
}

static inline bool call_is_right(const Call *call, int calls)
{
    float hidden[WIDTH], expected[PERIOD][WIDTH];
    for (int row = 0; row < call->shape[0]; row++) {
        if (row < PERIOD) {
            multiply_by_weights(call->x[row], hidden);
            for (int k = 0; k < WIDTH; k++)
                hidden[k] = hidden[k] > 0 ? hidden[k] : 0;
            multiply_by_weights(hidden, expected[row]);
        }
        for (int k = 0; k < WIDTH; k++)
            if (call->y[row][k] != expected[row % PERIOD][k] + (float)calls)
                return false;
    }
    return true;
}

static inline FxcStatus call_run(const FxcApi *api, FxcInstance *instance, Call *call, FxcError *error)
{
    return api->run(instance, &call->input, 1, &call->output, 1, NULL, error);
}

static inline void run_and_check(const FxcApi *api, FxcInstance *instance, Call *call, int rows, int calls)
{
    call_prepare(call, rows, calls);
    SUCCEEDS(call_run(api, instance, call, &error));
    EXPECT(call_is_right(call, calls));
}

/* Describes `calls` as the model's one piece of state. */
static inline FxcTensor state_at(float *calls)
{
    static int64_t shape[] = {1};
    return (FxcTensor){calls, {FXC_DEVICE_CPU, 0}, 1, {FXC_TYPE_FLOAT, 32, 1}, shape, NULL, 0};
}

static inline FxcModelOptions options_for(const char *device)
{
    return (FxcModelOptions){.struct_size = sizeof(FxcModelOptions),
                             .device_type = strcmp(device, "cpu") ? FXC_DEVICE_CUDA : FXC_DEVICE_CPU,
                             .threads = 2};
}

#endif
