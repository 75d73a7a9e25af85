/* What the parts of the minifier share. Every build and run happens in a child process, since it may crash. */
#ifndef FXC_CMD_MINIFY_MINIFIER_H
#define FXC_CMD_MINIFY_MINIFIER_H

#include "cmd/driver/pipeline.h"
#include "cmd/driver/progress.h"
#include "ir/formats/weights/safetensors.h"

/* What becomes of a node of the outermost graph. A cut one's results turn into inputs; a bypassed one's users take
 * its operand of the same type instead. */
typedef enum { NODE_KEPT, NODE_CUT, NODE_BYPASSED } NodeFate;

/* A name of the outermost graph. */
typedef struct {
    const char *name;
    int number;             /* among the minifier's values */
    int node;               /* -1 for an input or a weight */
    const ResultNote *note; /* NULL while its type is unknown */
    const StoredTensor *contents;
    bool is_output, is_used_in_region;
} NamedValue;

typedef struct {
    SourceModel model;
    StoredTensorList inputs;
    StoredTensorList expected; /* the stored values of its outputs */
    StringList outputs;        /* the name behind each, or NULL */
} Candidate;

/* One way to build and run a candidate. */
typedef struct {
    const char *device; /* NULL for none */
    bool unoptimised;
} Setup;

typedef enum { FAILURE_NONE, FAILURE_COMPILE, FAILURE_RUN, FAILURE_ANSWER, FAILURE_TEST } FailureKind;

enum { STATUS_TIMED_OUT = -1 };

typedef struct {
    FailureKind kind;
    int status;               /* of the command that failed: 128 and more for a signal */
    const char *message;      /* all that it printed, or how the answer differs */
    const char *wrong_value;  /* the name behind the first wrong output, if there is one */
    StoredTensorList answers; /* the right ones */
} Verdict;

typedef struct {
    Arena *arena;
    const Options *options;
    Diagnostics *diagnostics;
    Progress *progress;
    const char *folder, *program;

    SourceModel *model;
    LIST(NamedValue *) values;
    Map value_of_name;
    IntList *uses; /* by node: the values that it reads */
    StoredTensorList given, stored;

    const char *targets; /* for --target */
    Setup subject, reference;
    bool only_stored; /* nothing but the stored values can say what is right */
    Verdict failure;  /* of the smallest graph so far */
    int trials;
} Minifier;

#define BOTH_TARGETS "cuda,cpu"

/* Whether the reference is the other variant of the library under test, which saves a link in each trial. */
static inline bool shares_library(const Minifier *minifier)
{
    return minifier->reference.device && !minifier->reference.unoptimised;
}

/* ---- candidate.c ---- */

void index_values(Minifier *minifier);
NamedValue *find_value(const Minifier *minifier, const char *name);
Candidate whole_candidate(const Minifier *minifier);
/* Keeps, in `fates` too, any node whose result cannot be done without. When `lean`, inputs that only give symbols
 * their values are left out. */
Candidate make_candidate(const Minifier *minifier, Arena *arena, NodeFate *fates, bool lean);

/* ---- values.c ---- */

/* The model's inputs, and any stored results. */
bool read_values(Minifier *minifier);
/* The types and contents of the results of the first `count` nodes, as far as they can be had. */
void learn_types(Minifier *minifier, int count);
void learn_contents(Minifier *minifier, int count);

/* ---- trial.c ---- */

bool open_folder(Minifier *minifier);
/* Writes the candidate for the functions below. */
bool write_candidate_files(Minifier *minifier, Arena *arena, const Candidate *candidate);
bool translation_ends(Minifier *minifier, Arena *arena);
/* Unless it fails, its `answers` are the results. With no `targets`, it runs the latest build. */
Verdict build_and_run(Minifier *minifier, Arena *arena, Setup setup, const char *targets);
Verdict judge(Minifier *minifier, Arena *arena, const Candidate *candidate);
Verdict compare_answers(const Minifier *minifier, Arena *arena, const Candidate *candidate, StoredTensorList got,
                        StoredTensorList right);
bool is_same_failure(Arena *arena, const Verdict *verdict, const Verdict *wanted);
/* The words after `fxc`. */
StringList compile_words(const Minifier *minifier, Arena *arena, const char *graph, const char *library,
                         const char *targets);

/* ---- reproducer.c ---- */

bool outputs_spare_inputs(const Minifier *minifier);
bool write_reproducer(const Minifier *minifier, const Candidate *candidate, Text *summary);

#endif
