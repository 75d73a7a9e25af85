/* Runs neighbouring kernels a *band* at a time, so that what one leaves for the next stays in a core's cache.
 *
 * A band is a range along some of the last kernel's outer axes, such as a few rows of one image. Each kernel before it
 * computes just what that range needs, with a halo where it is read through windows, into a buffer of that size. The
 * bands are the trips of a parallel loop. Its kernels are ordinary ones, so every schedule serves them.
 *
 * chain.c finds where kernels can be cut, lengths.c chooses how, and cut.c does it. */
#ifndef FXC_PASSES_BANDS_BANDS_H
#define FXC_PASSES_BANDS_BANDS_H

#include "ir/program/program.h"

enum { MOST_STAGES = 6, MOST_CUTS = 3 };

/* One dimension of a buffer, as its only store lays it out: the coordinate along it is `axis + before`. */
typedef struct {
    Sym axis, stride, before;
    Sym size; /* with the border */
} Dimension;

/* An index into such a buffer. */
typedef struct {
    Step *step;
    Sym *index;
    Sym *coordinates;
} Reference;

/* A buffer that one kernel makes, apart from a constant border. */
typedef struct {
    Buffer *buffer;
    Step *producer, *border; /* the second may be NULL */
    LIST(Step *) readers;
    bool is_irregular; /* other steps write it, or do more than load it */
    bool is_analysed;
    LIST(Dimension) dimensions; /* from the outermost in; none if some access cannot be followed */
    LIST(Reference) references; /* the store, and then the loads */
} Link;

/* The positions along one axis that a band needs: with a parent, from scale * its first + low to scale * its last +
 * high. A window that would pass an end of the axis is moved back inside, so all bands have one length. */
typedef struct Window {
    struct Window *parent; /* NULL for the last kernel's */
    int64_t scale, low, high;
    Sym extent; /* of the axis */
    Sym start, length;
} Window;

/* A way to cut every stage along one of its axes. */
typedef struct {
    Sym axes[MOST_STAGES];
    Window *windows[MOST_STAGES];
    bool *varies[MOST_STAGES]; /* along it, by expression; choose_lengths finds this */
    bool has_halo;
    int64_t length; /* of the last stage's window, at most; 0 leaves the axis whole */
} Cut;

typedef struct {
    int count;
    Step *stages[MOST_STAGES];
    double cycles[MOST_STAGES]; /* of each one's arithmetic, as choose_lengths estimates it */
    LIST(Link *) links;         /* that one stage makes and another reads */
    int cut_count;
    Cut cuts[MOST_CUTS];
} Chain;

/* chain.c */

/* By buffer. */
Link *find_links(Arena *arena, const Program *program);
/* The link whose border the step fills, or NULL. */
Link *border_of(Link *links, const Step *step);
bool may_be_stage(const Step *step);
/* The chain that these steps make. False unless it can be cut. */
bool find_chain(Arena *arena, Link *links, StepList steps, Chain *chain);
/* -1 if it is none. */
int stage_number(const Chain *chain, const Step *step);
/* Whether nothing outside the chain sees the buffer. */
bool is_private(const Chain *chain, const Link *link);

/* lengths.c */

/* Sets the lengths of the cuts, and gives the cycles that they would save at the likely sizes. */
double choose_lengths(Arena *arena, Chain *chain, const Target *target, double room);

/* cut.c */

/* The loop that replaces the chain's steps. */
Step *cut_chain(Program *program, Chain *chain);

#endif
