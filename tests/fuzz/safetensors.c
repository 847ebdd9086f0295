/* A line of JSON and then data is given its length, which mutation would seldom keep right. All
 * else goes in as it is: damaged lengths, and indexes of the two shards below. */
#include <string.h>

#include "fuzz.h"
#include "models/containers/containers.h"

static void save_framed(const char *name, const char *text, size_t size) {
    const size_t length = (size_t)((const char *)memchr(text, '\n', size) + 1 - text);
    FILE *file = start_file(name);
    ql_put_integer(file, length, 8);
    REQUIRE(fwrite(text, 1, size, file) == size && fclose(file) == 0);
}

static void save_shard(const char *name, const char *text) {
    save_framed(name, text, strlen(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool has_shards;
    if (!has_shards) {
        save_shard("1", "{\"a\":{\"dtype\":\"F16\",\"shape\":[2],\"data_offsets\":[0,4]}}\nabcd");
        save_shard("2", "{\"b\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}}\ne");
        has_shards = true;
    }
    if (memchr(data, '\n', size) && data[0] == '{')
        save_framed("input", (const char *)data, size);
    else
        save_file("input", data, size);
    try_model("input", "copy.safetensors");
    return 0;
}
