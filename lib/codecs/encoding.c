#include "lib/codecs/encoding.h"

#include <string.h>

bool bytes_start_with(Bytes file, const char *signature)
{
    return file.length >= strlen(signature) && !memcmp(file.bytes, signature, strlen(signature));
}

static void append_utf8(Text *text, unsigned point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int extra = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    unsigned char bytes[4];
    for (int k = extra; k > 0; k--, point >>= 6)
        bytes[k] = 0x80 | (point & 0x3f);
    bytes[0] = leads[extra] | point;
    text_append_bytes(text, bytes, (size_t)extra + 1);
}

static unsigned utf16_unit(Bytes file, size_t place, bool big_endian)
{
    return file.bytes[place + big_endian] | (unsigned)file.bytes[place + !big_endian] << 8;
}

/* A lone surrogate or half a unit comes out as invalid UTF-8, which the parser then refuses with its line. */
static Bytes from_utf16(Arena *arena, Bytes file, bool big_endian)
{
    Text text = {arena};
    for (size_t place = 0; place + 1 < file.length; place += 2) {
        unsigned point = utf16_unit(file, place, big_endian);
        unsigned next = place + 3 < file.length ? utf16_unit(file, place + 2, big_endian) : 0;
        if ((point & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00) {
            point = 0x10000 + ((point & 0x3ff) << 10 | (next & 0x3ff));
            place += 2;
        }
        append_utf8(&text, point);
    }
    text_append(&text, file.length % 2 ? "\xff" : "");
    return (Bytes){(const unsigned char *)text_string(&text), text.length};
}

bool decode_text(Arena *arena, Bytes file, const char *path, Bytes *text, Diagnostics *diagnostics)
{
    bool one_zero = file.length >= 4 && !file.bytes[0] != !file.bytes[1] && !file.bytes[2] != !file.bytes[3];
    bool is_wide = bytes_start_with(file, "\xff\xfe") || bytes_start_with(file, "\xfe\xff") || one_zero;
    if (is_wide && file.length / 2 <= MAXIMUM_TEXT_BYTES)
        file = from_utf16(arena, file, file.bytes[0] == 0xfe || !file.bytes[0]);
    if (file.length > MAXIMUM_TEXT_BYTES)
        return refuse(diagnostics, (Location){path}, "the file is larger than 1 GiB, the limit for text");
    while (bytes_start_with(file, "\xef\xbb\xbf"))
        file = (Bytes){file.bytes + 3, file.length - 3};
    *text = file;
    return true;
}
