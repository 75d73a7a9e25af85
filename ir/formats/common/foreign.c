#include "ir/formats/common/foreign.h"

#include <string.h>

#include "lib/base/list.h"

#define SIGNATURE(offset, bytes) offset, bytes, sizeof(bytes) - 1

static const struct {
    size_t offset;
    const char *bytes;
    size_t length;
    const char *description;
} kinds[] = {
    {SIGNATURE(0, "version https://git-lfs"), "a Git LFS pointer; fetch the file itself with `git lfs pull`"},
    {SIGNATURE(0, "\177ELF"), "a compiled library or program; give the .pt2 or .graph file that it was built from"},
    {SIGNATURE(0, "\x1f\x8b"), "compressed with gzip; unpack it first"},
    {SIGNATURE(0, "\x28\xb5\x2f\xfd"), "compressed with zstd; unpack it first"},
    {SIGNATURE(0, "\3757zXZ"), "compressed with xz; unpack it first"},
    {SIGNATURE(0, "PK\3\4"), "a zip archive, as torch.save writes; save tensors with safetensors.torch.save_file"},
    {SIGNATURE(0, "\x93NUMPY"), "a NumPy array; save tensors with safetensors.numpy.save_file"},
    {SIGNATURE(0, "GGUF"), "a GGUF file, which holds no graph; export the PyTorch model with " HOW_TO_EXPORT},
    {SIGNATURE(4, "TFL3"), "a TensorFlow Lite model; export the PyTorch model with " HOW_TO_EXPORT},
    {SIGNATURE(4, "ET1"), "an ExecuTorch program; save the exported program with torch.export.save instead"},
    {SIGNATURE(0, "<!DOCTYPE"), "a web page; download the file itself"},
    {SIGNATURE(0, "<!doctype"), "a web page; download the file itself"},
    {SIGNATURE(5, "\0\0\0{"), "a safetensors file, which holds no graph; give the .graph file that names it"},
};

const char *describe_foreign_file(Bytes file)
{
    for (int k = 0; k < COUNT_OF(kinds); k++)
        if (file.length >= kinds[k].offset + kinds[k].length &&
            !memcmp(file.bytes + kinds[k].offset, kinds[k].bytes, kinds[k].length))
            return kinds[k].description;
    if (file.length < 3)
        return NULL;
    if (file.bytes[0] == 0x80 && file.bytes[1] >= 2 && file.bytes[1] <= 5)
        return "a pickle, such as an old torch.save checkpoint; load the model in PyTorch and call " HOW_TO_EXPORT;
    /* A protocol buffer that starts with a small ir_version, followed by another field. */
    if (file.bytes[0] == 0x08 && file.bytes[1] < 0x20 && ((file.bytes[2] & 7) == 2 || file.bytes[2] == 0x28))
        return "an ONNX model; export the PyTorch model with " HOW_TO_EXPORT;
    return NULL;
}
