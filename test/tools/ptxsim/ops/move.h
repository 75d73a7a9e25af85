/* What `variant` holds for the moves and comparisons that also have fast paths. */
#ifndef PTXSIM_MOVE_H
#define PTXSIM_MOVE_H

#include "test/tools/ptxsim/machine/machine.h"

/* A comparison is the set of relations that satisfy it. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { MOVE_WHOLE, MOVE_PACK, MOVE_UNPACK };

#endif
