#include "codegen/artifact/table.h"

#include <inttypes.h>
#include <string.h>

/* ---- How each type of row reads in C ---- */

const char *range_text(Arena *arena, PlanRange range)
{
    return arena_format(arena, "{%d, %d}", range.count ? range.first : 0, range.count);
}

static void print_int32(Text *text, const void *row)
{
    text_format(text, "%d", *(const int32_t *)row);
}

static void print_int64(Text *text, const void *row)
{
    text_append(text, c_integer(text->arena, *(const int64_t *)row));
}

static void print_expression(Text *text, const void *row)
{
    static const char *const names[] = {"GIVEN",   "CONSTANT", "ADD",      "MULTIPLY", "DIVIDE", "MODULO",
                                        "MINIMUM", "MAXIMUM",  "AT_LEAST", "EQUAL",    "SCALE"};
    _Static_assert(COUNT_OF(names) == PLAN_FUNCTION, "one name for each PlanOperation");
    const PlanExpression *expression = row;
    if (expression->operation >= PLAN_FUNCTION)
        text_format(text, "{PLAN_FUNCTION + %d", expression->operation - PLAN_FUNCTION);
    else
        text_format(text, "{PLAN_%s", names[expression->operation]);
    if (expression->operation != PLAN_GIVEN)
        text_format(text, ", %s", c_integer(text->arena, expression->left));
    if (expression->operation != PLAN_GIVEN && expression->operation != PLAN_CONSTANT)
        text_format(text, ", %s", c_integer(text->arena, expression->right));
    text_append(text, "}");
}

static void print_buffer(Text *text, const void *row)
{
    static const char *const kinds[] = {"NULL",   "ERROR_WORD", "INPUT",           "OUTPUT",    "STATE",
                                        "WEIGHT", "PREPARED",   "WHILE_PREPARING", "TEMPORARY", "LATE"};
    _Static_assert(COUNT_OF(kinds) == PLAN_BUFFER_LATE + 1, "one name for each PlanBufferKind");
    const PlanBuffer *buffer = row;
    text_format(text, "{PLAN_BUFFER_%s, %d, %d, %d}", kinds[buffer->kind], buffer->place, buffer->bytes, buffer->name);
}

static void print_argument(Text *text, const void *row)
{
    const PlanArgument *argument = row;
    if (argument->buffer > PLAN_ERROR_WORD)
        text_format(text, "{%d, %d}", argument->buffer, argument->value);
    else
        text_format(text, "{PLAN_%s, %d}", argument->buffer == PLAN_SCALAR ? "SCALAR" : "ERROR_WORD", argument->value);
}

static void print_launch(Text *text, const void *row)
{
    const PlanLaunch *launch = row;
    text_format(text, "{%d, %s, %d, %d, {%d, %d, %d}, %d, %d, %d, %d, %d, %d, %d, %d}", launch->kernel,
                range_text(text->arena, launch->arguments), launch->pointer_count, launch->condition, launch->grid[0],
                launch->grid[1], launch->grid[2], launch->work, launch->scratch_bytes, launch->described,
                launch->bytes_read, launch->bytes_written, launch->weight_bytes, launch->products, launch->other_flops);
}

static void print_recipe(Text *text, const void *row)
{
    const PlanRecipe *recipe = row;
    text_format(text, "{%d, %d, %s}", recipe->buffer, recipe->number, range_text(text->arena, recipe->weights));
}

static void print_weight(Text *text, const void *row)
{
    const PlanWeight *weight = row;
    text_format(text, "{%d, %s, %s, %d, %d, %" PRId64 "}", weight->name, c_data_type(text->arena, weight->dtype),
                range_text(text->arena, weight->shape), weight->owner, weight->tie, weight->kept);
}

const RowType int32_type = {"int32_t", sizeof(int32_t), 16, print_int32};
const RowType int64_type = {"int64_t", sizeof(int64_t), 16, print_int64};
const RowType names_type = {"char", 1};
const RowType expression_type = {"PlanExpression", sizeof(PlanExpression), 1, print_expression};
const RowType buffer_type = {"PlanBuffer", sizeof(PlanBuffer), 1, print_buffer};
const RowType argument_type = {"PlanArgument", sizeof(PlanArgument), 16, print_argument};
const RowType launch_type = {"PlanLaunch", sizeof(PlanLaunch), 1, print_launch};
const RowType recipe_type = {"PlanRecipe", sizeof(PlanRecipe), 1, print_recipe};
const RowType weight_type = {"PlanWeight", sizeof(PlanWeight), 1, print_weight};

/* ---- Adding rows ---- */

Table table_create(const Source *source, const RowType *type)
{
    return (Table){{source->text.arena}, type, source->is_readable};
}

static void end_line(Text *text, const char *remark)
{
    if (remark)
        text_format(text, " /* %s */", c_comment(text->arena, remark));
    text_append(text, "\n");
}

int table_add(Table *table, const char *remark, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *row = arena_format_list(table->rows.arena, format, arguments);
    va_end(arguments);
    text_format(&table->rows, "    /* %d */ %s,", table->count, row);
    end_line(&table->rows, table->is_readable ? remark : NULL);
    return table->count++;
}

int table_push(Table *table, const void *row)
{
    text_append_bytes(&table->rows, row, table->type->size);
    return table->count++;
}

int table_push_name(Table *names, const char *name)
{
    int first = names->count;
    text_append_bytes(&names->rows, name, strlen(name) + 1);
    REQUIRE(names->rows.length <= INT32_MAX);
    names->count = (int)names->rows.length;
    return first;
}

void table_remark(Table *table, const char *remark)
{
    if (table->is_readable && table->count && (!table->remarks.count || LAST(table->remarks).row < table->count - 1))
        PUSH(table->rows.arena, table->remarks, (Remark){table->count - 1, remark});
}

/* ---- Defining the array ---- */

void define_data(Text *text, const char *type, const char *name, const char *section, const char *contents)
{
    text_format(text, "HIDDEN extern const %s %s[];\n", type, name);
    text_format(text, "__asm__(\".pushsection %s\\n.balign 64\\n%s:\\n\"\n", section, name);
    text_format(text, "        %s\n        \"\\n.byte 0\\n.popsection\");\n\n", c_string(text->arena, contents));
}

const char *include_directive(Arena *arena, const char *file)
{
    return arena_format(arena, ".incbin %s", c_string(arena, file));
}

void define_included(Source *source, const char *type, const char *name, NamedFile file)
{
    Arena *arena = source->text.arena;
    PUSH(arena, source->included, file);
    define_data(&source->text, type, name, ".rodata", include_directive(arena, file.name));
}

static void print_rows(Text *text, const Table *table)
{
    for (int row = 0, on_line = 0, next = 0; row < table->count; row++) {
        if (!on_line++)
            text_format(text, "    /* %d */", row);
        text_append(text, " ");
        table->type->print(text, table->rows.bytes + (size_t)row * table->type->size);
        text_append(text, ",");
        bool has_remark = next < table->remarks.count && table->remarks.items[next].row == row;
        if (has_remark || on_line == table->type->per_line || row == table->count - 1) {
            end_line(text, has_remark ? table->remarks.items[next++].text : NULL);
            on_line = 0;
        }
    }
}

static void print_names(Text *text, const Table *table)
{
    const char *names = table->rows.bytes;
    for (int at = 0; at < table->count; at += (int)strlen(names + at) + 1)
        text_format(text, "    /* %d */ %s \"\\0\"\n", at, c_string(text->arena, names + at));
}

const char *table_define(Source *source, const Table *table, const char *type, const char *name)
{
    Text *text = &source->text;
    if (!table->count)
        return "NULL";
    type = table->type ? table->type->name : type;
    if (table->type && !table->is_readable) {
        define_included(source, type, name, (NamedFile){name, text_bytes(&table->rows)});
        return name;
    }
    text_format(text, "static %s const %s[] = {\n", type, name);
    if (!table->type)
        text_append(text, text_string(&table->rows));
    else if (table->type->print)
        print_rows(text, table);
    else
        print_names(text, table);
    text_append(text, "};\n\n");
    return name;
}
