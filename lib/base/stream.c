#include "lib/base/stream.h"

#include "lib/base/diagnostics.h"

/* Seven bits a byte, with the sign in the lowest. */
void put_integer(Text *text, int64_t value)
{
    unsigned char bytes[10];
    size_t length = 0;
    uint64_t bits = (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
    for (; bits > 0x7f; bits >>= 7)
        bytes[length++] = (unsigned char)(bits | 0x80);
    bytes[length++] = (unsigned char)bits;
    text_append_bytes(text, bytes, length);
}

void put_bytes(Text *text, Bytes bytes)
{
    put_integer(text, (int64_t)bytes.length);
    if (bytes.length)
        text_append_bytes(text, bytes.bytes, bytes.length);
}

int64_t take_integer(Bytes *rest)
{
    uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
        REQUIRE(rest->length && shift < 64);
        unsigned char byte = *rest->bytes++;
        rest->length--;
        bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return (int64_t)(bits >> 1 ^ (0 - (bits & 1)));
    }
}

Bytes take_bytes(Bytes *rest)
{
    Bytes taken = {NULL, (size_t)take_integer(rest)};
    REQUIRE(taken.length <= rest->length);
    taken.bytes = rest->bytes;
    *rest = (Bytes){rest->bytes + taken.length, rest->length - taken.length};
    return taken;
}
