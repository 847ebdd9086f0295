#include <string.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 4 || memcmp(data, "GGUF", 4) != 0) return 0;
    save_file("input", data, size);
    try_model("input", "copy.gguf");
    try_model("input", "copy.safetensors");
    return 0;
}
