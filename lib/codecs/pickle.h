/* Python's pickle format, read as data: nothing that a pickle names is imported or called. */
#ifndef FXC_LIB_CODECS_PICKLE_H
#define FXC_LIB_CODECS_PICKLE_H

#include "lib/base/file.h"
#include "lib/base/list.h"

typedef enum {
    PICKLED_OTHER,
    PICKLED_INTEGER, /* integer; also a bool */
    PICKLED_STRING,
    PICKLED_GLOBAL,     /* a class or function, as "module.name" */
    PICKLED_TUPLE,      /* items */
    PICKLED_DICTIONARY, /* items: keys and values in turn */
    PICKLED_CALL,       /* of a global; items: the arguments */
    PICKLED_PERSISTENT, /* an object kept outside the pickle; items: its id, if that is a tuple */
} PickledKind;

typedef struct Pickled Pickled;
typedef LIST(Pickled *) PickledList;

/* Objects may be shared, nest to any depth and hold themselves, so a walk over them needs a bound. */
struct Pickled {
    PickledKind kind;
    const char *text; /* a string, the name of a global or of the one called, or else the object's type */
    int64_t integer;
    PickledList items;
};

/* Returns NULL and sets `problem` when the bytes are no pickle of protocol 2 to 5. */
const Pickled *pickle_parse(Arena *arena, Bytes pickle, const char **problem);

#endif
