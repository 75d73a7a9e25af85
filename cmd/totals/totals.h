/* A run's kernels, added up by kind and by source line, and held against the machine's limit. */
#ifndef FXC_CMD_TOTALS_TOTALS_H
#define FXC_CMD_TOTALS_TOTALS_H

#include "cmd/totals/roofline.h"
#include "codegen/report/kernel_report.h"

/* One kernel's part in a run. */
typedef struct {
    const KernelReport *report;
    const char *source; /* of its main node; printable, and "" if it is unknown */
    Work work;
    double executions; /* 0 if its work is unknown */
    double seconds;    /* of all of them, in a profile */
} Tally;
typedef LIST(Tally) TallyList;

typedef struct {
    bool is_timed;
    bool lists_all;     /* otherwise the lightest source lines share a row */
    Roofline *roofline; /* may be NULL */
} TotalsOptions;

void totals_print(Text *text, TallyList tallies, TotalsOptions options);

/* Equal for the kernels that do the same in repeated layers. */
const char *tally_likeness(Arena *arena, const Tally *tally);

#endif
