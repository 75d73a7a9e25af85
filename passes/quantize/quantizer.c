#include "passes/quantize/quantizer.h"

#include <fnmatch.h>
#include <string.h>

#include "ir/source/weight_values.h"
#include "lib/base/quoting.h"
#include "lib/base/words.h"
#include "passes/quantize/uses.h"

/* An attention's value projection gains the most from 8 bits. It gets them where that costs little, as when heads share
 * their values: if all of them together are at most one in this many elements. */
enum { VALUES_SHARE = 20 };

/* One tensor, under whatever names the entry points have for it. */
typedef struct {
    Quantized quantized;
    MatrixRole role; /* the most demanding */
    bool is_read, is_kept;
} Matrix;

struct Quantizer {
    Arena *arena;
    QuantizeOptions options;
    Map by_key, by_memory;
    LIST(Matrix *) read;
    StringList keys;
    bool *matched; /* by pattern */
};

Quantizer *quantizer_create(Arena *arena, QuantizeOptions options)
{
    Quantizer quantizer = {arena, options, .matched = NEW_ARRAY(arena, bool, options.kept_float.count)};
    return COPY_ARRAY(arena, Quantizer, &quantizer, 1);
}

/* An archive may hold a copy of one weight for each of its models. */
static Matrix *matrix_of(Quantizer *quantizer, const SourceWeight *weight)
{
    Matrix **tied = (Matrix **)weight_tie_slot(quantizer->arena, &quantizer->by_memory, weight);
    Matrix **named = (Matrix **)map_slot_string(quantizer->arena, &quantizer->by_key, weight->key);
    if (!*tied && *named && weights_are_equal((*named)->quantized.request.weight, weight))
        *tied = *named;
    if (!*tied)
        *tied = COPY_ARRAY(quantizer->arena, Matrix, &(Matrix){.quantized.request.weight = weight}, 1);
    *named = *named ? *named : *tied;
    return *tied;
}

static Matrix *add_weight(Quantizer *quantizer, const SourceWeight *weight)
{
    Matrix *matrix = matrix_of(quantizer, weight);
    StringList patterns = quantizer->options.kept_float;
    /* A name may hold brackets, and then still matches itself. */
    for (int k = 0; k < patterns.count; k++)
        if (!strcmp(patterns.items[k], weight->key) || !fnmatch(patterns.items[k], weight->key, 0))
            matrix->is_kept = quantizer->matched[k] = true;
    return matrix;
}

void quantizer_add(Quantizer *quantizer, const SourceModel *model, const Graph *graph)
{
    FOR_EACH (weight, model->weights) {
        add_weight(quantizer, weight);
        PUSH(quantizer->arena, quantizer->keys, weight->key);
    }
    MatrixUseList uses = find_matrix_uses(graph);
    FOR_EACH (use, uses) { /* the body of a custom op has weights of its own */
        Matrix *matrix = add_weight(quantizer, graph->weights.items[use->weight->position].source);
        if (!matrix->is_read) {
            PUSH(quantizer->arena, quantizer->read, matrix);
            matrix->quantized.request.k_axis = use->k_axis;
        }
        matrix->is_read = true;
        matrix->role = use->role > matrix->role ? use->role : matrix->role;
    }
}

static bool refuse_pattern(const Quantizer *quantizer, const char *pattern, Location where, Diagnostics *diagnostics)
{
    refuse(diagnostics, where, "--keep-float: '%s' matches no weight", pattern);
    const char *nearest = words_nearest(quantizer->arena, quantizer->keys, pattern);
    FOR_EACH (key, quantizer->keys)
        nearest = nearest || !strstr(*key, pattern) ? nearest : *key;
    if (nearest)
        explain(diagnostics, "hint: a pattern must match a whole name, such as '%s'", nearest);
    else if (quantizer->keys.count)
        explain(diagnostics, "hint: the weights are %s", words_abridge(quantizer->arena, quantizer->keys));
    return false;
}

bool quantizer_plan(Quantizer *quantizer, Location where, Diagnostics *diagnostics)
{
    for (int k = 0; k < quantizer->options.kept_float.count; k++)
        if (!quantizer->matched[k])
            return refuse_pattern(quantizer, quantizer->options.kept_float.items[k], where, diagnostics);
    if (!quantizer->read.count)
        print_plainly(stderr, "%s: note: --quantize finds no large float matrix among the weights\n", where.file);
    double elements[ROLE_EMBEDDING + 1] = {0};
    FOR_EACH (matrix, quantizer->read) {
        const SourceWeight *weight = (*matrix)->quantized.request.weight;
        elements[(*matrix)->role] += likely_product(weight->shape.sizes, weight->shape.rank);
    }
    bool values_are_few = elements[ROLE_VALUES] * VALUES_SHARE <= elements[ROLE_VALUES] + elements[ROLE_MATRIX];
    FOR_EACH (matrix, quantizer->read) {
        bool is_sensitive = (*matrix)->role == ROLE_VALUES ? values_are_few : (*matrix)->role != ROLE_MATRIX;
        (*matrix)->quantized.request.bits = is_sensitive ? 8 : quantizer->options.bits;
    }
    return true;
}

const Quantized *quantizer_get(Quantizer *quantizer, const SourceWeight *weight, Diagnostics *diagnostics)
{
    Matrix *matrix = matrix_of(quantizer, weight);
    Quantized *quantized = &matrix->quantized;
    if (matrix->is_kept)
        return NULL;
    if (quantized->blocks.codes ||
        quantize_blocks(quantizer->arena, quantized->request, quantizer->options.threads, &quantized->blocks))
        return quantized;
    refuse(diagnostics, weight->location, "cannot quantize '%s': it holds an infinity or a NaN", weight->key);
    explain(diagnostics, "hint: if that is meant, name it in --keep-float");
    return NULL;
}
