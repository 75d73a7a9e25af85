#include "codegen/variant.h"

Digest cache_key(const Target *target, Digest made_from)
{
    const char *const settings[] = {target->name, target->triple, target->processor, target->features,
                                    target->tuning ? target->tuning : ""};
    Digest key = digest_bytes(digest_of_compiler(), (Bytes){made_from.bytes, sizeof made_from});
    for (int k = 0; k < COUNT_OF(settings); k++)
        key = digest_string(key, settings[k]);
    return key;
}
