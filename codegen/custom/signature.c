/* Reads the signature of an elementwise function with libclang, which is opened only now: linking with it would slow
 * every start of fxc. */
#include <clang-c/Index.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/custom/custom.h"
#include "lib/base/quoting.h"

#define HEADER_FOLDER "/fxc/include"

/* clang-format off */
#define FUNCTIONS(X)                                                                                                   \
    X(createIndex) X(disposeIndex) X(toggleCrashRecovery) X(parseTranslationUnit) X(disposeTranslationUnit)            \
    X(getNumDiagnostics) X(getDiagnostic) X(disposeDiagnostic) X(getDiagnosticSeverity) X(getDiagnosticSpelling)       \
    X(getDiagnosticLocation) X(getPresumedLocation) X(getCString) X(disposeString) X(getTranslationUnitCursor)         \
    X(visitChildren) X(getCursorSpelling) X(getCursorLocation) X(isCursorDefinition) X(getCursorResultType)            \
    X(getCursorType) X(Cursor_getNumArguments) X(Cursor_getArgument) X(Cursor_isVariadic) X(getCanonicalType)          \
    X(getTypeSpelling) X(Type_getSizeOf) X(getInclusions) X(getFileName) X(getFileContents)
/* clang-format on */

typedef struct {
#define MEMBER(name) __typeof__(clang_##name) *name; /* NOLINT(bugprone-macro-parentheses): it is a member's name */
    FUNCTIONS(MEMBER)
#undef MEMBER
    Arena *arena;
    Diagnostics *diagnostics;
    CustomOp *op;
    CXTranslationUnit unit;
    CXCursor function;
    bool found;
} Parser;

static bool open_libclang(Parser *parser)
{
    const char *setting = getenv("FXC_LIBCLANG");
    void *library = dlopen(setting && *setting ? setting : "libclang-22.so.22", RTLD_LAZY | RTLD_LOCAL);
    bool whole = library;
#define FIND(name) whole = whole && (*(void **)&parser->name = dlsym(library, "clang_" #name));
    FUNCTIONS(FIND)
#undef FIND
    if (whole)
        return true;
    refuse(parser->diagnostics, parser->op->location, "%s is written in C, which needs Clang 22 and its libclang: %s",
           parser->op->name, dlerror());
    explain(parser->diagnostics,
            "hint: install clang-22 and libclang1-22, or set FXC_CLANG and FXC_LIBCLANG to their paths");
    return false;
}

static const char *take_string(const Parser *parser, CXString string)
{
    const char *text = parser->getCString(string), *copy = arena_string(parser->arena, text ? text : "");
    parser->disposeString(string);
    return copy;
}

static Location location_of(const Parser *parser, CXSourceLocation place)
{
    CXString file;
    unsigned line;
    parser->getPresumedLocation(place, &file, &line, NULL);
    const char *name = take_string(parser, file);
    return *name ? (Location){name, (int)line} : (Location){parser->op->files.items[0]};
}

static bool pass_on_diagnostics(const Parser *parser)
{
    bool clean = true;
    for (unsigned k = 0; k < parser->getNumDiagnostics(parser->unit); k++) {
        CXDiagnostic diagnostic = parser->getDiagnostic(parser->unit, k);
        Location where = location_of(parser, parser->getDiagnosticLocation(diagnostic));
        const char *message = take_string(parser, parser->getDiagnosticSpelling(diagnostic));
        enum CXDiagnosticSeverity severity = parser->getDiagnosticSeverity(diagnostic);
        if (severity >= CXDiagnostic_Error)
            clean = refuse(parser->diagnostics, where, "%s", message);
        else if (severity == CXDiagnostic_Warning)
            print_plainly(stderr, "%s:%d: warning: %s\n", where.file, where.line, message);
        if (severity == CXDiagnostic_Fatal && strstr(message, "not found"))
            explain(parser->diagnostics, "hint: the function also runs on GPUs, so of the C library it has only "
                                         "<math.h>, and freestanding headers such as <stdint.h>");
        parser->disposeDiagnostic(diagnostic);
    }
    return clean;
}

static enum CXChildVisitResult find_function(CXCursor cursor, CXCursor parent, CXClientData context)
{
    (void)parent;
    Parser *parser = context;
    if (cursor.kind != CXCursor_FunctionDecl || !parser->isCursorDefinition(cursor) ||
        strcmp(take_string(parser, parser->getCursorSpelling(cursor)), parser->op->function) != 0)
        return CXChildVisit_Continue;
    parser->function = cursor;
    parser->found = true;
    return CXChildVisit_Break;
}

static bool read_type(const Parser *parser, CXType type, CXCursor owner, const char *role, DType *dtype)
{
    static const DType integers[2][9] = {{[1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64},
                                         {[1] = DTYPE_I8, [2] = DTYPE_I16, [4] = DTYPE_I32, [8] = DTYPE_I64}};
    CXType plain = parser->getCanonicalType(type);
    bool is_signed = true;
    switch (plain.kind) {
    case CXType_Bool: *dtype = DTYPE_BOOL; return true;
    case CXType_Float: *dtype = DTYPE_F32; return true;
    case CXType_Double: *dtype = DTYPE_F64; return true;
    case CXType_UChar:
    case CXType_UShort:
    case CXType_UInt:
    case CXType_ULong:
    case CXType_ULongLong: is_signed = false; __attribute__((fallthrough));
    case CXType_SChar:
    case CXType_Short:
    case CXType_Int:
    case CXType_Long:
    case CXType_LongLong: *dtype = integers[is_signed][parser->Type_getSizeOf(plain)]; return true;
    default: break;
    }
    refuse(parser->diagnostics, location_of(parser, parser->getCursorLocation(owner)),
           "%s of '%s' has the type '%s', which is no element of a tensor", role, parser->op->function,
           take_string(parser, parser->getTypeSpelling(type)));
    explain(parser->diagnostics, "hint: use float, double, bool or an integer type such as int32_t; float also serves "
                                 "f16 and bf16");
    return false;
}

static CustomSignature *read_function(Parser *parser)
{
    const CustomOp *op = parser->op;
    parser->visitChildren(parser->getTranslationUnitCursor(parser->unit), find_function, parser);
    if (!parser->found) {
        refuse(parser->diagnostics, op->location, "%s: %s defines no function '%s'", op->name, op->files.items[0],
               op->function);
        return NULL;
    }
    int count = parser->Cursor_getNumArguments(parser->function);
    if (count < 1 || count > MAXIMUM_ELEMENT_ARGUMENTS || parser->Cursor_isVariadic(parser->function)) {
        refuse(parser->diagnostics, location_of(parser, parser->getCursorLocation(parser->function)),
               "'%s' must have a fixed number of parameters, from 1 to %d", op->function, MAXIMUM_ELEMENT_ARGUMENTS);
        return NULL;
    }
    CustomSignature *signature = NEW(parser->arena, CustomSignature);
    CustomType result = {0};
    bool good =
        read_type(parser, parser->getCursorResultType(parser->function), parser->function, "the result", &result.dtype);
    PUSH(parser->arena, signature->outputs, result);
    for (int k = 0; k < count; k++) {
        CXCursor cursor = parser->Cursor_getArgument(parser->function, (unsigned)k);
        CustomParameter parameter = {take_string(parser, parser->getCursorSpelling(cursor)), TAKES_ELEMENT};
        const char *role = arena_format(parser->arena, "the parameter '%s'", parameter.name);
        good &= read_type(parser, parser->getCursorType(cursor), cursor, role, &parameter.type.dtype);
        PUSH(parser->arena, signature->parameters, parameter);
    }
    return good ? signature : NULL;
}

static void note_source(CXFile file, CXSourceLocation *stack, unsigned depth, CXClientData context)
{
    (void)stack, (void)depth;
    Parser *parser = context;
    file_note_read(take_string(parser, parser->getFileName(file)));
    size_t length = 0;
    const char *contents = parser->getFileContents(parser->unit, file, &length);
    uint64_t both[] = {parser->op->fingerprint, contents ? hash_bytes(contents, length) : 0};
    parser->op->fingerprint = hash_bytes(both, sizeof both);
}

CustomSignature *read_c_signature(Arena *arena, CustomOp *op, Diagnostics *diagnostics)
{
    static const char *const flags[] = {
        "-x",       "c",           "-std=gnu17", "-ffreestanding",       "-nostdlibinc",
        "-isystem", HEADER_FOLDER, "-Wall",      "-Wno-unused-function", "-Werror=return-type"};
    Parser parser = {.arena = arena, .diagnostics = diagnostics, .op = op};
    const char *path = op->files.items[0], *header = elementwise_math_header(arena);
    if (!file_map(arena, path, &(Bytes){0}, diagnostics) || !open_libclang(&parser))
        return NULL;
    CXIndex index = parser.createIndex(0, 0);
    parser.toggleCrashRecovery(0); /* gives fxc its signal handlers back */
    struct CXUnsavedFile math = {HEADER_FOLDER "/math.h", header, strlen(header)};
    parser.unit = parser.parseTranslationUnit(index, as_operand(arena, path), flags, COUNT_OF(flags), &math, 1, 0);
    CustomSignature *signature = NULL;
    if (!parser.unit)
        refuse(diagnostics, (Location){path}, "libclang cannot parse the file");
    else if (pass_on_diagnostics(&parser))
        signature = read_function(&parser);
    if (signature) {
        op->fingerprint = hash_bytes(op->function, strlen(op->function));
        parser.getInclusions(parser.unit, note_source, &parser);
    }
    parser.disposeTranslationUnit(parser.unit);
    parser.disposeIndex(index);
    return signature;
}
