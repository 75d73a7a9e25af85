/* Whether a plan may run on the given inputs, and if not, why. */
#include "sizes.h"
#include "tensor.h"

static const FxcTensorInfo *input_info(const Sizes *sizes, int32_t input)
{
    return &sizes->entry->tensors[FXC_INPUT][input];
}

static int32_t given_count(const FxcTensorInfo *info)
{
    return info->flags & FXC_TENSOR_SCALAR ? 1 : info->ndim;
}

void fxc_guards_explain(const Sizes *sizes, const PlanFormula *formula, FxcError *error)
{
    const PlanVariant *variant = sizes->variant;
    for (int32_t i = 0; i < formula->symbols.count; i++) {
        const PlanSymbol *symbol = &variant->symbols[variant->indices[formula->symbols.first + i]];
        fxc_error_append(error, "%s %s = %" PRId64, i ? " and" : ", where", symbol->name,
                         sizes->values[symbol->formula.value]);
        if (symbol->formula.text)
            fxc_error_append(error, " (%s)", symbol->formula.text);
        else if (symbol->dimension != PLAN_NONE)
            fxc_error_append(error, " (input '%s', dimension %d)", input_info(sizes, symbol->input)->name,
                             symbol->dimension);
        else if (symbol->input != PLAN_NONE)
            fxc_error_append(error, " (input '%s')", input_info(sizes, symbol->input)->name);
    }
}

void fxc_guards_explain_range(const PlanSymbol *symbol, int64_t value, FxcError *error)
{
    bool low = value < symbol->minimum;
    fxc_error_append(error, "at %s %" PRId64 ", got %" PRId64, low ? "least" : "most",
                     low ? symbol->minimum : symbol->maximum, value);
}

static void begin_mismatch(const FxcTensorInfo *info, int32_t dimension, FxcError *error)
{
    if (info->flags & FXC_TENSOR_SCALAR)
        fxc_error_set(error, "input '%s': value mismatch: ", info->name);
    else
        fxc_error_set(error, "input '%s': size mismatch at dimension %d: ", info->name, dimension);
}

/* Constant sizes are checked in a round of their own, first: a wrong one explains more than what follows from it. */
static FxcStatus check_sizes(const Sizes *sizes, bool constant, FxcError *error)
{
    for (int32_t input = 0, given = 0; input < sizes->entry->tensor_counts[FXC_INPUT]; input++) {
        const FxcTensorInfo *info = input_info(sizes, input);
        for (int32_t dimension = 0; dimension < given_count(info); dimension++, given++) {
            const PlanFormula *formula = &sizes->variant->input_sizes[given];
            if ((formula->symbols.count == 0) != constant)
                continue;
            int64_t expected;
            TRY(fxc_sizes_get(sizes, formula->value, &expected, error));
            if (sizes->values[given] == expected)
                continue;
            begin_mismatch(info, dimension, error);
            fxc_error_append(error, "expected %s%s%" PRId64 ", got %" PRId64, constant ? "" : formula->text,
                             constant ? "" : " = ", expected, sizes->values[given]);
            fxc_guards_explain(sizes, formula, error);
            return FXC_ERROR_INPUT;
        }
    }
    return FXC_OK;
}

static FxcStatus refuse_range(const Sizes *sizes, const PlanSymbol *symbol, int64_t value, FxcError *error)
{
    if (symbol->input == PLAN_NONE) {
        fxc_error_set(error, "the size %s must be ", symbol->formula.text ? symbol->formula.text : symbol->name);
    } else {
        int32_t given = symbol->dimension == PLAN_NONE ? 0 : symbol->dimension;
        for (int32_t input = 0; input < symbol->input; input++)
            given += given_count(input_info(sizes, input));
        begin_mismatch(input_info(sizes, symbol->input), symbol->dimension, error);
        if (given == symbol->formula.value)
            fxc_error_append(error, "expected ");
        else
            fxc_error_append(error, "%" PRId64 " stands for %s, whose %s must be ", sizes->values[given],
                             sizes->variant->input_sizes[given].text, symbol->name);
    }
    fxc_guards_explain_range(symbol, value, error);
    fxc_guards_explain(sizes, &symbol->formula, error);
    return FXC_ERROR_INPUT;
}

static FxcStatus check_values(const Sizes *sizes, FxcError *error)
{
    const PlanVariant *variant = sizes->variant;
    int64_t value;
    TRY(check_sizes(sizes, true, error));
    for (int32_t i = 0; i < variant->symbol_count; i++) {
        const PlanSymbol *symbol = &variant->symbols[i];
        if (symbol->late || (symbol->minimum == INT64_MIN && symbol->maximum == INT64_MAX))
            continue;
        TRY(fxc_sizes_get(sizes, symbol->formula.value, &value, error));
        if (value < symbol->minimum || value > symbol->maximum)
            return refuse_range(sizes, symbol, value, error);
    }
    TRY(check_sizes(sizes, false, error));
    for (int32_t i = 0; i < variant->guard_count; i++) {
        const PlanFormula *guard = &variant->guards[i];
        TRY(fxc_sizes_get(sizes, guard->value, &value, error));
        if (!value) {
            fxc_error_set(error, "guard failed: %s", guard->text);
            fxc_guards_explain(sizes, guard, error);
            return FXC_ERROR_INPUT;
        }
    }
    return FXC_OK;
}

static void give(Sizes *sizes, int32_t index, int64_t value)
{
    if (sizes->values[index] != value)
        sizes->accepted = false;
    sizes->values[index] = value;
}

static FxcStatus read_scalar(const FxcTensor *tensor, const char *name, int64_t *value, FxcError *error)
{
    if (!fxc_tensor_on_host(tensor) || !tensor->data)
        return FAIL(error, FXC_ERROR_INPUT, "input '%s': an integer argument must be in host memory", name);
    memcpy(value, fxc_tensor_address(tensor), sizeof *value);
    return FXC_OK;
}

FxcStatus fxc_guards_check(Sizes *sizes, const FxcTensor *inputs, FxcError *error)
{
    for (int32_t input = 0, given = 0; input < sizes->entry->tensor_counts[FXC_INPUT]; input++) {
        const FxcTensorInfo *info = input_info(sizes, input);
        const FxcTensor *tensor = &inputs[input];
        TRY(fxc_tensor_check_type(tensor, FXC_INPUT, info, error));
        if (sizes->entry->input_orders && sizes->entry->input_orders[input])
            TRY(fxc_tensor_check_order(tensor, info, sizes->entry->input_orders[input], error));
        for (int32_t dimension = 0; dimension < info->ndim; dimension++)
            give(sizes, given++, tensor->shape[dimension]);
        if (info->flags & FXC_TENSOR_SCALAR) {
            int64_t value;
            TRY(read_scalar(tensor, info->name, &value, error));
            give(sizes, given++, value);
        }
    }
    if (!sizes->accepted) {
        fxc_sizes_evaluate(sizes);
        TRY(check_values(sizes, error));
        sizes->accepted = true;
    }
    return FXC_OK;
}
