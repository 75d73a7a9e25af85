/* Takes the place of internal_fault in a libFuzzer program, which keeps the input only if the process aborts. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

_Noreturn void abort_on_fault(const char *format, ...) __asm__("__wrap_internal_fault");

void abort_on_fault(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}
