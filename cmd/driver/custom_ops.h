/* The custom ops of a command line. */
#ifndef FXC_CMD_DRIVER_CUSTOM_OPS_H
#define FXC_CMD_DRIVER_CUSTOM_OPS_H

#include "cmd/options/options.h"
#include "ir/source/custom.h"

/* With no definitions yet. */
CustomOps *custom_ops_create(SymTable *table);

/* Gives the model the definitions from --op, then from --ops, then from its own file. The first of these sources that
 * defines an op hides the others. */
bool custom_ops_attach(SourceModel *model, const Options *options, Diagnostics *diagnostics);

/* Refuses an output that is one of the files of the definitions. */
bool output_spares_custom_ops(const char *output, const CustomOps *ops, Diagnostics *diagnostics);

typedef enum { KEEP_ALL_BODIES, KEEP_LISTED_BODIES /* those of the model's own `op_bodies` */ } KeptBodies;

/* Writes the bodies beside the .graph file at `path`, and lists them in the model for the writer. */
bool custom_ops_keep_bodies(SourceModel *model, KeptBodies kept, const char *path, Diagnostics *diagnostics);

#endif
