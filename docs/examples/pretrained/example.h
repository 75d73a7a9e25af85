/* What the programs share. Include it after the model's header. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const FxcDevice HOST = {FXC_DEVICE_CPU, 0};
static const FxcDataType F32 = {FXC_TYPE_FLOAT, 32, 1}, I64 = {FXC_TYPE_INT, 64, 1}, U8 = {FXC_TYPE_UINT, 8, 1};

static inline _Noreturn void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

static inline void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

/* ---- The model ---- */

static inline FxcInstance *start(const FxcApi *api)
{
    FxcModel *model;
    FxcInstance *instance;
    FxcError error;
    if (api->load_model(NULL, &model, &error) || api->create_instance(model, NULL, &instance, &error))
        fail("%s", error.message);
    api->release_model(model);
    return instance;
}

/* For an entry point whose one result is a vector. */
static inline void run(const FxcApi *api, FxcInstance *instance, const FxcTensor *inputs, int input_count,
                       float *result, int64_t length)
{
    FxcTensor output = {result, HOST, 1, F32, &length};
    FxcError error;
    if (api->run(instance, inputs, input_count, &output, 1, NULL, &error))
        fail("%s", error.message);
}

static inline int largest(const float *values, int count)
{
    int best = 0;
    for (int k = 1; k < count; k++)
        if (values[k] > values[best])
            best = k;
    return best;
}

/* ---- Labels and vocabularies: one word a line ---- */

typedef struct {
    const char *text;
    int line;
} Word;

typedef struct {
    char **lines;
    Word *sorted;
    int count;
} Words;

static inline int compare_words(const void *a, const void *b)
{
    return strcmp(((const Word *)a)->text, ((const Word *)b)->text);
}

static inline Words read_words(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        fail("cannot open %s, which the export script writes", path);
    Words words = {0};
    for (int character; (character = getc(file)) != EOF;)
        words.count += character == '\n';
    rewind(file);
    words.lines = allocate(words.count, sizeof *words.lines);
    words.sorted = allocate(words.count, sizeof *words.sorted);
    for (int k = 0; k < words.count; k++) {
        size_t capacity = 0;
        if (getline(&words.lines[k], &capacity, file) < 0)
            fail("cannot read %s", path);
        words.lines[k][strcspn(words.lines[k], "\n")] = 0;
        words.sorted[k] = (Word){words.lines[k], k};
    }
    fclose(file);
    qsort(words.sorted, words.count, sizeof(Word), compare_words);
    return words;
}

/* Its line, or -1. */
static inline int find_word(const Words *words, const char *text)
{
    const Word *found = bsearch(&(Word){text}, words->sorted, words->count, sizeof(Word), compare_words);
    return found ? found->line : -1;
}

/* For a vocabulary that spells each token's bytes in hexadecimal. */
static inline void print_token(const Words *vocabulary, int64_t id)
{
    unsigned char byte;
    for (const char *digits = vocabulary->lines[id]; sscanf(digits, "%2hhx", &byte) == 1; digits += 2)
        putchar(byte);
    fflush(stdout);
}

static inline void require_ascii(const char *text)
{
    for (const char *place = text; *place; place++)
        if ((*place < ' ' || *place > '~') && !strchr("\t\n\r", *place))
            fail("byte %d of the text is not printable ASCII, which is all that this tokeniser knows",
                 (int)(place - text) + 1);
}
