/* Prints what is said in each WAV file. One library holds the encoder and the decoder, which meet in shared state. */
#include "transcribe.h"

#include <math.h>

#include "example.h"

enum { RATE = 16000, SECONDS = 30, CAPACITY = 448 };
enum {
    SPACE = 220,
    END_OF_TEXT = 50257,
    START_OF_TRANSCRIPT = 50258,
    FIRST_LANGUAGE = 50259,
    LANGUAGES = 99,
    TRANSCRIBE = 50359,
    NO_TIMESTAMPS = 50363,
};

/* As they lie in the file, on a little-endian machine. */
typedef struct {
    char name[4];
    uint32_t bytes;
} Chunk;

typedef struct {
    uint16_t encoding, channels;
    uint32_t rate, bytes_per_second;
    uint16_t bytes_per_frame, bits;
} Format;

/* Returns the length that the samples claim, which is too long in a file that was written to a pipe. */
static uint32_t skip_to_samples(FILE *file, const char *path)
{
    char start[12];
    Chunk chunk;
    Format format = {0};
    if (!fread(start, sizeof start, 1, file) || memcmp(start, "RIFF", 4) != 0 || memcmp(start + 8, "WAVE", 4) != 0)
        fail("%s is not a WAV file", path);
    for (;;) {
        if (!fread(&chunk, sizeof chunk, 1, file))
            fail("%s ends before its samples", path);
        if (!memcmp(chunk.name, "data", 4))
            break;
        int64_t left = (int64_t)chunk.bytes + chunk.bytes % 2;
        if (!memcmp(chunk.name, "fmt ", 4) && chunk.bytes >= sizeof format)
            left -= (int64_t)fread(&format, 1, sizeof format, file);
        while (left > 0 && getc(file) != EOF)
            left--;
    }
    if (format.encoding != 1 || format.channels != 1 || format.rate != RATE || format.bits != 16)
        fail("%s must have one channel of 16-bit samples at 16 kHz; 'sox IN -r 16k -c 1 -b 16 OUT.wav' converts it",
             path);
    return chunk.bytes;
}

/* The model always hears 30 seconds, so silence follows the file's. */
static float *read_samples(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        fail("cannot open %s", path);
    float *samples = allocate((size_t)RATE * SECONDS, sizeof(float));
    int16_t sample;
    for (uint32_t k = 0, count = skip_to_samples(file, path) / 2; k < count && fread(&sample, sizeof sample, 1, file);
         k++) {
        if (k == RATE * SECONDS)
            fail("%s is longer than %d seconds", path, SECONDS);
        samples[k] = (float)sample / 32768;
    }
    fclose(file);
    return samples;
}

static void transcribe(FxcInstance *instance, const Words *vocabulary, float *samples)
{
    const FxcApi *listen = fxc_entry_transcribe_listen(FXC_API_VERSION);
    const FxcApi *predict = fxc_entry_transcribe_predict(FXC_API_VERSION);
    FxcError error;
    if (listen->run(instance, &(FxcTensor){samples, HOST, 1, F32, (int64_t[]){(int64_t)RATE * SECONDS}}, 1, NULL, 0,
                    NULL, &error))
        fail("%s", error.message);

    /* Starting again at position 0 hides the text of the file before, so the state needs no reset. */
    float *logits = allocate(vocabulary->count, sizeof(float));
    int64_t tokens[3] = {START_OF_TRANSCRIPT}, fresh = 1;
    for (int64_t cached = 0; cached + fresh < CAPACITY;) {
        int64_t positions[] = {cached, cached + 1, cached + 2};
        FxcTensor inputs[] = {{tokens, HOST, 1, I64, &fresh}, {positions, HOST, 1, I64, &fresh}};
        run(predict, instance, inputs, 2, logits, vocabulary->count);
        cached += fresh;
        if (tokens[0] == START_OF_TRANSCRIPT) { /* the model names the language, and is then told its task */
            tokens[0] = FIRST_LANGUAGE + largest(logits + FIRST_LANGUAGE, LANGUAGES);
            tokens[1] = TRANSCRIBE;
            tokens[2] = NO_TIMESTAMPS;
            fresh = 3;
            continue;
        }
        if (fresh > 1) /* a transcript does not start blank */
            logits[SPACE] = logits[END_OF_TEXT] = -INFINITY;
        tokens[0] = largest(logits, vocabulary->count);
        fresh = 1;
        if (tokens[0] == END_OF_TEXT)
            break;
        print_token(vocabulary, tokens[0]);
    }
    putchar('\n');
    free(logits);
}

int main(int count, char **words)
{
    if (count < 2)
        fail("usage: transcribe FILE.wav...");
    Words vocabulary = read_words("transcribe.vocabulary");
    const FxcApi *api = fxc_entry_transcribe(FXC_API_VERSION);
    FxcInstance *instance = start(api);
    for (int k = 1; k < count; k++) {
        float *samples = read_samples(words[k]);
        transcribe(instance, &vocabulary, samples);
        free(samples);
    }
    api->destroy_instance(instance);
}
