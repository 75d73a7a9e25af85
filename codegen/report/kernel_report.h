/* A kernel and its nodes, as a library's description, `explain`, `inspect`, a profile and the cache's log show them. */
#ifndef FXC_CODEGEN_REPORT_KERNEL_REPORT_H
#define FXC_CODEGEN_REPORT_KERNEL_REPORT_H

#include "ir/program/program.h"
#include "lib/codecs/json_writer.h"
#include "lib/codecs/tree.h"

typedef struct {
    const char *name, *target; /* the name is "" for a node without results */
    const char *origin;        /* may be NULL */
    const SourceNode *source;  /* NULL in a report that was read */
} NodeReport;

typedef struct {
    const char *name; /* of the code that runs at the typical sizes; NULL without a launch of its own */
    const char *form;
    const char *boundary; /* may be NULL */
    bool at_load;
    int64_t launches; /* in one execution at the typical sizes; a description counts the trips of loops too */
    LIST(NodeReport) nodes;
    int main_node; /* the one that its time is put down to: its matmul, reduction, scan or scatter, or else the last */
    const char *product_type; /* these two are as in KernelCost */
    bool skips_keys;
} KernelReport;

/* Of a STEP_KERNEL. */
KernelReport kernel_report(Arena *arena, const Step *step, bool at_load);
/* Each node's name, or else its target. */
StringList kernel_report_node_names(Arena *arena, const KernelReport *report);

/* An item of "kernels" in a description; runtime/include/fxc.h gives the form. */
void kernel_report_write(yajl_gen json, const KernelReport *report);
/* A member that is absent reads as empty, so that libraries of other releases can still be read. */
KernelReport kernel_report_read(Arena *arena, const Tree *kernel);

#endif
