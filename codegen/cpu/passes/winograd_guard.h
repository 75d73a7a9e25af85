/* Keeps Winograd's result to the tiles where it is about as accurate as the direct sum. */
#ifndef FXC_CODEGEN_CPU_PASSES_WINOGRAD_GUARD_H
#define FXC_CODEGEN_CPU_PASSES_WINOGRAD_GUARD_H

#include "ir/builder/builder.h"

enum { TAPS = 3 }; /* of a filter, along each side */

typedef struct {
    Value levels; /* [images, tile rows, side, tile columns, side]: of each output's largest term */
    Value slots;  /* [images, tile rows, tile columns]: 0, or the tile's number among the unsafe ones, from 1 */
    Value direct; /* [unsafe tiles, side, side, filters]: their direct sums */
} WinogradGuard;

/* The image is [images, rows, columns, channels], padded to whole tiles of `side` outputs a side, and the filters are
 * [filters, TAPS, TAPS, channels]. This reads a count from the data, so nothing fuses across it. */
WinogradGuard guard_tiles(Builder *b, Value image, Value filters, const Sym *tiles, int side);

/* Winograd's [images, tile rows, side, tile columns, side, filters], with the direct sums in the unsafe tiles. */
Value guarded_outputs(Builder *b, const WinogradGuard *guard, Value outputs);

#endif
