#include "lib/base/diagnostics.h"

#include <stdio.h>
#include <stdlib.h>

#include "lib/base/temporary.h"

static _Thread_local const char *activity;

static void record(Diagnostics *diagnostics, Status status, Location where, const char *message)
{
    if (!failed(diagnostics))
        diagnostics->status = status;
    text_append(&diagnostics->text, where.file ? where.file : "fxc");
    if (where.line > 0)
        text_format(&diagnostics->text, ":%d", where.line);
    text_format(&diagnostics->text, ": error: %s\n", message);
}

bool refuse(Diagnostics *diagnostics, Location where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(diagnostics, STATUS_REFUSED, where, arena_format_list(diagnostics->text.arena, format, arguments));
    va_end(arguments);
    return false;
}

bool report(Diagnostics *diagnostics, Status status, Location where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(diagnostics, status, where, arena_format_list(diagnostics->text.arena, format, arguments));
    va_end(arguments);
    return false;
}

void explain(Diagnostics *diagnostics, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_format(&diagnostics->text, "  %s\n", arena_format_list(diagnostics->text.arena, format, arguments));
    va_end(arguments);
}

void set_activity(const char *name)
{
    activity = name;
}

void internal_fault(const char *format, ...)
{
    fprintf(stderr, "fxc: internal error%s%s: ", activity ? " in " : "", activity ? activity : "");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    temporary_remove_all();
    _Exit(STATUS_FAULT);
}

void diagnostics_add(Diagnostics *diagnostics, const Diagnostics *more)
{
    text_append(&diagnostics->text, text_string(&more->text));
    diagnostics->status = failed(diagnostics) ? diagnostics->status : more->status;
}
