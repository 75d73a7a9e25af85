/* Tests the ops of a library against their declarations, by compiling and running small models that call them. */
#ifndef FXC_CMD_OPCHECK_OPCHECK_H
#define FXC_CMD_OPCHECK_OPCHECK_H

#include "cmd/options/options.h"
#include "ir/formats/weights/safetensors.h"
#include "ir/source/custom.h"

/* Prints a line for each op that passes, and reports each that fails. */
void opcheck(Arena *arena, const Options *options, Diagnostics *diagnostics);

/* One made-up call. Its model gives what each input holds afterwards, and then the op's results. */
typedef struct {
    const char *graph;       /* the text of that model */
    const char *description; /* "(x: f32[3], alpha: 0.75)" */
    StoredTensorList inputs;
    LIST(const CustomParameter *) parameters; /* of those inputs */
    bool is_empty;                            /* a size is 0 */
} SampleCall;

/* The same for the same `trial`: the first has the smallest sizes, and an external op's last has empty tensors
 * if they are allowed. `reference` may be NULL. */
bool make_sample_call(Arena *arena, const Options *options, const CustomOp *op, const CustomSignature *reference,
                      int trial, SampleCall *call, Diagnostics *diagnostics);

#endif
