#include "lib/codecs/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>

bool bytes_start_with(Bytes file, const char *signature)
{
    return file.length >= strlen(signature) && !memcmp(file.bytes, signature, strlen(signature));
}

int line_of_offset(Bytes text, size_t offset)
{
    int line = 1;
    for (size_t k = 0; k < offset && k < text.length; k++)
        line += text.bytes[k] == '\n';
    return line;
}

static bool from_utf16(Arena *arena, Bytes *file, const char *path, Diagnostics *diagnostics)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return refuse(diagnostics, (Location){path}, "iconv cannot read UTF-16 here: %s", strerror(errno));
    size_t left = file->length, room = left / 2 * 3;
    char *from = (char *)file->bytes, *start = NEW_ARRAY(arena, char, room), *to = start;
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    *file = (Bytes){(const unsigned char *)start, (size_t)(to - start)};
    return !left || refuse(diagnostics, (Location){path, line_of_offset(*file, file->length)},
                           "the file is marked as UTF-16, but holds half a character");
}

bool decode_text(Arena *arena, Bytes file, const char *path, Bytes *text, Diagnostics *diagnostics)
{
    bool is_utf16 = bytes_start_with(file, "\xff\xfe") || bytes_start_with(file, "\xfe\xff");
    if (is_utf16 && file.length / 2 <= MAXIMUM_TEXT_BYTES && !from_utf16(arena, &file, path, diagnostics))
        return false;
    if (file.length > MAXIMUM_TEXT_BYTES)
        return refuse(diagnostics, (Location){path}, "the file is larger than 1 GiB, the limit for text");
    while (bytes_start_with(file, "\xef\xbb\xbf"))
        file = (Bytes){file.bytes + 3, file.length - 3};
    *text = file;
    return true;
}
