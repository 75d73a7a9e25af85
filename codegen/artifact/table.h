/* An array in the plan's C file. */
#ifndef FXC_CODEGEN_ARTIFACT_TABLE_H
#define FXC_CODEGEN_ARTIFACT_TABLE_H

#include "codegen/artifact/artifact.h"

/* A type of runtime/plan.h that holds no pointers. The compiler's layout of it is the runtime's on every target. */
typedef struct {
    const char *name;
    size_t size;
    int per_line;
    void (*print)(Text *text, const void *row); /* as an initializer; NULL for the characters of names */
} RowType;

extern const RowType int32_type, int64_type, names_type, expression_type, buffer_type, argument_type, launch_type,
    recipe_type, weight_type;

/* Ends the line that holds the row. */
typedef struct {
    int row;
    const char *text;
} Remark;

typedef struct {
    Text rows; /* the structs themselves if there is a type, and otherwise an initializer's text */
    const RowType *type;
    bool is_readable;
    int count;
    LIST(Remark) remarks;
} Table;

/* `type` is NULL for rows that hold pointers, which only the C compiler can lay out. */
Table table_create(const Source *source, const RowType *type);

/* Each returns the index of the first row that it adds. A remark may be NULL, and may hold any text. */
int table_add(Table *table, const char *remark, const char *format, ...) __attribute__((format(printf, 3, 4)));
int table_push(Table *table, const void *row);
int table_push_name(Table *names, const char *name);
/* After the latest row that was pushed. The text must last as long as the table. */
void table_remark(Table *table, const char *remark);

/* Defines the array, and returns its name; or "NULL" for an empty one, which C does not allow. `type` is that of rows
 * that were added as text. */
const char *table_define(Source *source, const Table *table, const char *type, const char *name);

/* Defines an array by a line of assembly. The label stays local to the object. */
void define_data(Text *text, const char *type, const char *name, const char *section, const char *contents);
const char *include_directive(Arena *arena, const char *file);
/* The assembler takes bulk data far faster than the compiler does. A zero byte follows it. */
void define_included(Source *source, const char *type, const char *name, NamedFile file);

const char *range_text(Arena *arena, PlanRange range);

#endif
