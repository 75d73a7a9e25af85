/* Runs a model once for each folder that is named, and prints the variant. A folder has a file for each input, and gets
 * NAME.out for each output and written input. A file holds the type's code and bits, the rank and the sizes, each in
 * 64 bits, and then the elements. */
#include "client.h"

static size_t bytes_of(const FxcTensor *tensor)
{
    size_t bytes = tensor->dtype.bits / 8;
    for (int d = 0; d < tensor->ndim; d++)
        bytes *= (size_t)tensor->shape[d];
    return bytes;
}

static FILE *open_in(const char *folder, const char *name, const char *suffix, const char *mode)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", folder, name, suffix);
    FILE *file = fopen(path, mode);
    EXPECT(file);
    return file;
}

static FxcTensor read_tensor(const char *folder, const char *name)
{
    FILE *file = open_in(folder, name, "", "rb");
    int64_t head[3];
    EXPECT(fread(head, sizeof head, 1, file) == 1 && head[2] >= 0 && head[2] <= 32);
    size_t rank = (size_t)head[2];
    FxcTensor tensor = {
        .device = {FXC_DEVICE_CPU, 0}, .ndim = (int32_t)rank, .dtype = {(uint8_t)head[0], (uint8_t)head[1], 1}};
    tensor.shape = calloc(rank + 1, sizeof(int64_t));
    EXPECT(tensor.shape && fread(tensor.shape, sizeof(int64_t), rank, file) == rank);
    size_t bytes = bytes_of(&tensor);
    tensor.data = malloc(bytes + 1);
    EXPECT(tensor.data && fread(tensor.data, 1, bytes, file) == bytes && !fclose(file));
    return tensor;
}

static void write_tensor(const char *folder, const char *name, const FxcTensor *tensor)
{
    FILE *file = open_in(folder, name, ".out", "wb");
    int64_t head[] = {tensor->dtype.code, tensor->dtype.bits, tensor->ndim};
    size_t rank = (size_t)tensor->ndim, bytes = bytes_of(tensor);
    EXPECT(fwrite(head, sizeof head, 1, file) == 1 && fwrite(tensor->shape, sizeof(int64_t), rank, file) == rank);
    EXPECT(fwrite(tensor->data, 1, bytes, file) == bytes && !fclose(file));
}

static void run_in(const char *folder, const FxcApi *api, FxcInstance *instance)
{
    int count = api->tensor_count(FXC_INPUT);
    FxcTensor *inputs = calloc((size_t)count + 1, sizeof *inputs);
    EXPECT(inputs);
    for (int k = 0; k < count; k++)
        inputs[k] = read_tensor(folder, api->tensor_info(FXC_INPUT, k)->name);
    SUCCEEDS(api->run(instance, inputs, count, NULL, 0, NULL, &error));
    for (int k = 0; k < api->tensor_count(FXC_OUTPUT); k++) {
        FxcTensor output;
        SUCCEEDS(api->get_output(instance, k, &output, &error));
        write_tensor(folder, api->tensor_info(FXC_OUTPUT, k)->name, &output);
    }
    for (int k = 0; k < count; k++) {
        const FxcTensorInfo *info = api->tensor_info(FXC_INPUT, k);
        if (info->flags & FXC_TENSOR_MUTATED)
            write_tensor(folder, info->name, &inputs[k]);
        free(inputs[k].data);
        free(inputs[k].shape);
    }
    free(inputs);
}

int main(int count, char **folders)
{
    const FxcApi *api = fxc_entry(FXC_API_VERSION);
    FxcModelOptions options = options_for("cpu");
    FxcModel *model;
    FxcInstance *instance;
    SUCCEEDS(api->load_model(&options, &model, &error));
    SUCCEEDS(api->create_instance(model, NULL, &instance, &error));
    puts(api->model_variant(model));
    for (int k = 1; k < count; k++)
        run_in(folders[k], api, instance);
    api->destroy_instance(instance);
    api->release_model(model);
    return 0;
}
