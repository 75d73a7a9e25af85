/* Short spellings for writing JSON with YAJL. */
#ifndef FXC_LIB_CODECS_JSON_WRITER_H
#define FXC_LIB_CODECS_JSON_WRITER_H

#include <string.h>
#include <yajl/yajl_gen.h>

#include "lib/base/text.h"

/* End with yajl_gen_free. */
yajl_gen json_write_to(Text *text);
/* A key, or a value; NULL is null. Bytes that are not UTF-8 are spelled as as_utf8 does. */
void json_put(yajl_gen json, const char *string);
/* A value that is JSON already. */
void json_put_verbatim(yajl_gen json, Bytes value);
void json_put_string(yajl_gen json, const char *key, const char *value);
void json_put_integer(yajl_gen json, const char *key, long long value);
void json_open_array(yajl_gen json, const char *key);

#endif
