/* Numbers and bytes in a compact form that only the same build of fxc reads back. */
#ifndef FXC_LIB_BASE_STREAM_H
#define FXC_LIB_BASE_STREAM_H

#include <stdint.h>

#include "lib/base/text.h"

void put_integer(Text *text, int64_t value);
void put_bytes(Text *text, Bytes bytes);

/* Each takes from the front of `rest`. Running past its end is an internal fault. */
int64_t take_integer(Bytes *rest);
Bytes take_bytes(Bytes *rest);

static inline int take_int(Bytes *rest)
{
    return (int)take_integer(rest);
}

#endif
