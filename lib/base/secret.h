/* Random bytes that only this user can read. */
#ifndef FXC_LIB_BASE_SECRET_H
#define FXC_LIB_BASE_SECRET_H

#include "lib/base/digest.h"

/* Each returns false with errno set. A file that others own or may read holds no secret. */
bool secret_read(const char *path, Digest *secret);
/* Makes the file, and its folder, unless it is there. */
bool secret_provide(Arena *arena, const char *path, Digest *secret);

#endif
