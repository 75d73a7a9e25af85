/* The static libstdc++ and libgcc call two functions that glibc gained in 2.35 and 2.36. The standalone compiler is
 * linked with these instead, so that it also starts on Ubuntu 22.04 and RHEL 9. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

/* For std::random_device. */
uint32_t random_word(void) __asm__("__wrap_arc4random");

uint32_t random_word(void)
{
    uint32_t word;
    while (getrandom(&word, sizeof word, 0) != sizeof word)
        if (errno != EINTR)
            abort();
    return word;
}

#if __GLIBC_PREREQ(2, 35)

typedef struct {
    uintptr_t address;
    void *unwind_table;
} Search;

static int search_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    Search *search = context;
    int holds_address = 0;
    search->unwind_table = NULL;
    for (int k = 0; k < object->dlpi_phnum; k++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[k];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD)
            holds_address |= search->address - start < segment->p_memsz;
        else if (segment->p_type == PT_GNU_EH_FRAME)
            search->unwind_table = (void *)start;
    }
    return holds_address;
}

/* For the unwinder, which reads only dlfo_eh_frame on x86-64 and AArch64. */
int find_object(void *address, struct dl_find_object *result) __asm__("__wrap__dl_find_object");

int find_object(void *address, struct dl_find_object *result)
{
    Search search = {.address = (uintptr_t)address};
    if (!dl_iterate_phdr(search_object, &search))
        return -1;
    *result = (struct dl_find_object){.dlfo_eh_frame = search.unwind_table};
    return 0;
}

#endif
