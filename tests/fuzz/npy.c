#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    save_file("array.input", data, size);
    try_model("array.input", "array.npy");
    return 0;
}
