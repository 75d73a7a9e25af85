/* Answers each line of standard input, a token at a time. The model keeps the keys and values of the conversation so
 * far as state, so a call brings only new tokens. */
#include "chat.h"

#include <locale.h>
#include <unistd.h>
#include <wchar.h>

#include "example.h"

enum { CAPACITY = 2048, LONGEST_TOKEN = 256, START_OF_TURN = 1, END_OF_TURN = 2 };

typedef struct {
    Words vocabulary, merges;
    const char *classes; /* by code point: L for a letter, N for a number, S for white space, and O */
    int64_t tokens[CAPACITY], positions[CAPACITY];
    int count, cached;
} Chat;

static void add_token(Chat *chat, int64_t token)
{
    if (chat->count == CAPACITY - 1)
        fail("the conversation has filled the model's cache of %d tokens", CAPACITY);
    chat->positions[chat->count] = chat->count;
    chat->tokens[chat->count++] = token;
}

/* ---- The tokeniser ---- */

/* Both tables spell bytes in hexadecimal, and a merge has a space where its halves meet. `cut` is NULL for a token. */
static int find_bytes(const Words *table, const char *begin, const char *cut, const char *end)
{
    char digits[2 * LONGEST_TOKEN + 2], *next = digits;
    if (end - begin > LONGEST_TOKEN)
        return -1;
    for (const char *byte = begin; byte < end; byte++)
        next += snprintf(next, 4, byte == cut ? " %02x" : "%02x", (unsigned char)*byte);
    return find_word(table, digits);
}

/* Byte-pair encoding: of the neighbours that can merge, those whose merge was learnt first do. */
static void add_word(Chat *chat, const char *word, size_t length)
{
    const char **cuts = allocate(length + 1, sizeof *cuts);
    size_t pieces = length;
    for (size_t k = 0; k <= length; k++)
        cuts[k] = word + k;
    for (;; pieces--) {
        size_t place = 0;
        for (int k = 1, first = chat->merges.count; k < (int)pieces; k++) {
            int rank = find_bytes(&chat->merges, cuts[k - 1], cuts[k], cuts[k + 1]);
            if (rank >= 0 && rank < first) {
                first = rank;
                place = k;
            }
        }
        if (!place)
            break;
        memmove(cuts + place, cuts + place + 1, (pieces - place) * sizeof *cuts);
    }
    for (size_t k = 0; k < pieces; k++) {
        int token = find_bytes(&chat->vocabulary, cuts[k], NULL, cuts[k + 1]);
        if (token < 0)
            fail("the model has no token for the byte 0x%02x", (unsigned char)*cuts[k]);
        add_token(chat, token);
    }
    free(cuts);
}

/* Of the first character, whose length goes to `bytes`; 0 at the end of the text. */
static char class_at(const Chat *chat, const char *text, size_t *bytes)
{
    wchar_t character;
    *bytes = mbrtowc(&character, text, MB_CUR_MAX, &(mbstate_t){0});
    if (*bytes > MB_CUR_MAX || character > 0x10ffff)
        fail("the text is not UTF-8");
    return *bytes ? chat->classes[character] : 0;
}

/* A word is an English ending, one digit, or a run of one class. Letters and signs take one space before them. */
static size_t word_length(const Chat *chat, const char *text)
{
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", NULL};
    for (const char *const *ending = endings; *ending; ending++)
        if (!strncmp(text, *ending, strlen(*ending)))
            return strlen(*ending);
    size_t bytes, last = 0;
    char next = *text == ' ' ? class_at(chat, text + 1, &bytes) : 0;
    size_t length = next == 'L' || next == 'O';
    char class = class_at(chat, text + length, &bytes);
    if (class == 'N')
        return bytes;
    for (; (next = class_at(chat, text + length, &bytes)) == class; length += bytes)
        last = length;
    return class == 'S' && last && (next == 'L' || next == 'O') ? last : length;
}

static void add_text(Chat *chat, const char *text)
{
    for (size_t length; *text; text += length) {
        length = word_length(chat, text);
        add_word(chat, text, length);
    }
}

/* ---- The conversation ---- */

static void begin_turn(Chat *chat, const char *role, const char *text)
{
    size_t length = strlen(role) + strlen(text) + 2;
    char *whole = allocate(length, 1);
    snprintf(whole, length, "%s\n%s", role, text);
    add_token(chat, START_OF_TURN);
    add_text(chat, whole);
    free(whole);
}

static void end_turn(Chat *chat)
{
    add_token(chat, END_OF_TURN);
    add_text(chat, "\n");
}

static void answer(Chat *chat, const FxcApi *api, FxcInstance *instance, long most_tokens)
{
    float *logits = allocate(chat->vocabulary.count, sizeof(float));
    begin_turn(chat, "assistant", "");
    for (long k = 0; k < most_tokens; k++) {
        int64_t fresh = chat->count - chat->cached;
        FxcTensor inputs[] = {{chat->tokens + chat->cached, HOST, 1, I64, &fresh},
                              {chat->positions + chat->cached, HOST, 1, I64, &fresh}};
        run(api, instance, inputs, 2, logits, chat->vocabulary.count);
        chat->cached = chat->count;
        int next = largest(logits, chat->vocabulary.count);
        if (next == END_OF_TURN)
            break;
        print_token(&chat->vocabulary, next);
        add_token(chat, next);
    }
    putchar('\n');
    end_turn(chat);
    free(logits);
}

static char *read_line(char **line, size_t *capacity)
{
    fflush(stdout);
    if (isatty(STDIN_FILENO))
        fputs("> ", stderr);
    if (getline(line, capacity, stdin) < 0)
        return NULL;
    size_t length = strlen(*line);
    while (length && strchr("\r\n", (*line)[length - 1]))
        (*line)[--length] = 0;
    return *line;
}

int main(int count, char **words)
{
    long most_tokens = count == 2 ? strtol(words[1], NULL, 10) : 256;
    if (count > 2 || most_tokens < 1)
        fail("usage: chat [MOST TOKENS IN AN ANSWER]");
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        fail("this system lacks the locale C.UTF-8");
    static Chat chat;
    chat.vocabulary = read_words("chat.vocabulary");
    chat.merges = read_words("chat.merges");
    chat.classes = read_words("chat.classes").lines[0];
    const FxcApi *api = fxc_entry_chat(FXC_API_VERSION);
    FxcInstance *instance = start(api);

    begin_turn(&chat, "system", "You are a helpful AI assistant named SmolLM, trained by Hugging Face");
    end_turn(&chat);
    char *line = NULL;
    for (size_t capacity = 0; read_line(&line, &capacity);) {
        begin_turn(&chat, "user", line);
        end_turn(&chat);
        answer(&chat, api, instance, most_tokens);
    }
    free(line);
    api->destroy_instance(instance);
}
