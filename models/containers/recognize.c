/* Tells files apart by their first bytes, and names the ones that get passed by mistake. */
#include <string.h>

#include "models/containers/containers.h"

enum { SAMPLE_BYTES = 32 };

static const struct {
    const char *magic, *advice;
} mistakes[] = {
    {"version https://git-lfs",
     "is a Git LFS pointer, not the weights; fetch them with `git lfs pull`"},
    {"PK\x03\x04", "is a zip archive, as PyTorch checkpoints and .npz files are; save the "
                   "tensors as safetensors, or unzip an .npz and name one .npy"},
    {"\x80\x02", "is a Python pickle, which qloom never loads; save the tensors as safetensors"},
    {"\x1F\x8B", "is compressed with gzip; decompress it first"},
    {"\x89HDF", "is an HDF5 file; save the tensors as safetensors"},
    {"<", "is HTML or XML, as a failed download leaves; download the weights again"},
};

static bool starts_with(const char *sample, const char *magic) {
    return strncmp(sample, magic, strlen(magic)) == 0;
}

static bool opens_object(const char *text) {
    return text[strspn(text, " \t\r\n")] == '{';
}

static const char *advice_for(char *sample) {
    /* Pickles of protocols 2 to 5 differ only in their second byte. */
    if (sample[0] == '\x80' && sample[1] >= 2 && sample[1] <= 5) sample[1] = 2;
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++)
        if (starts_with(sample, mistakes[i].magic)) return mistakes[i].advice;
    return NULL;
}

ql_header_reader *ql_recognize(const ql_disk_file *disk, ql_container *container,
                               qloom_error *error) {
    char sample[SAMPLE_BYTES + 1] = {0};
    const size_t count = disk->size < SAMPLE_BYTES ? (size_t)disk->size : SAMPLE_BYTES;
    if (!ql_disk_read(disk, 0, sample, count, error)) return NULL;

    if (starts_with(sample, QL_NPY_MAGIC)) {
        *container = QL_NPY;
        return ql_read_npy;
    }
    if (starts_with(sample, QL_GGUF_MAGIC)) {
        *container = QL_GGUF;
        return ql_read_gguf;
    }
    /* Safetensors has no magic but a length, whose first bytes may look like anything else. Text
     * has no NUL in it, and a length has several. */
    *container = QL_SAFETENSORS;
    const bool is_text = strlen(sample) == count;
    if (!is_text && ql_get_integer(sample, 8) <= UINT32_MAX && opens_object(sample + 8))
        return ql_read_safetensors;
    if (is_text && opens_object(sample)) return ql_read_shards;

    const char *advice = advice_for(sample);
    if (!advice && !is_text && opens_object(sample + 8)) return ql_read_safetensors;
    if (!advice && count <= 8) advice = count ? "is truncated: too short for a header" : "is empty";
    ql_describe_fault(error, disk->path, NULL, "%s",
                      advice ? advice : "is not safetensors, an index of shards, .npy or GGUF");
    return NULL;
}
