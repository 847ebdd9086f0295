#include "models/gguf_keys.h"

#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/containers/gguf.h"
#include "models/memory.h"

static void set_small_u32(ql_tensor_file *file, const char *key, int value) {
    const char bytes[8] = {QL_GGUF_U32, 0, 0, 0, (char)value};
    json_object_set_new(file->gguf_keys, key, json_stringn_nocheck(bytes, sizeof bytes));
}

void ql_gguf_declare_type(ql_tensor_file *file, int file_type) {
    json_object_del(file->metadata, "general.file_type");
    if (file_type != QL_NO_ID)
        set_small_u32(file, "general.file_type", file_type);
    else
        json_object_del(file->gguf_keys, "general.file_type");
}

void ql_gguf_declare_quantized(ql_tensor_file *file) {
    set_small_u32(file, "general.quantization_version", 2);
}

/* A string that is not UTF-8 is the list of its bytes. NaN and infinity are quoted. */
static void print_item(FILE *out, ql_gguf_type type, const char **value) {
    const char *start = *value;
    json_t *item = ql_gguf_take_text(type, value);
    if (!item) {
        item = json_array();
        for (const char *byte = start + 8; byte < *value; byte++)
            json_array_append_new(item, json_integer((unsigned char)*byte));
    }
    if (type == QL_GGUF_STRING || strchr(json_string_value(item), 'n'))
        json_dumpf(item, out, JSON_ENCODE_ANY | JSON_COMPACT);
    else
        fputs(json_string_value(item), out);
    json_decref(item);
}

static json_t *as_json_text(const char *value) {
    char *text;
    size_t size;
    FILE *out = ql_need(open_memstream(&text, &size));
    if (ql_get_integer(value, 4) == QL_GGUF_ARRAY) {
        const char *item = value + 16;
        fputc('[', out);
        for (uint64_t left = ql_get_integer(value + 8, 8); left > 0; left--) {
            print_item(out, (ql_gguf_type)ql_get_integer(value + 4, 4), &item);
            if (left > 1) fputc(',', out);
        }
        fputc(']', out);
    } else {
        print_item(out, QL_GGUF_STRING, &(const char *){value + 4});
    }
    if (ferror(out) | fclose(out)) ql_out_of_memory();
    json_t *string = json_stringn(text, size);
    free(text);
    return string;
}

void ql_gguf_keep_arrays(ql_tensor_file *file) {
    const char *key;
    json_t *value;
    json_object_foreach(file->gguf_keys, key, value) {
        if (!json_object_get(file->metadata, key))
            json_object_set_new(file->metadata, key, as_json_text(json_string_value(value)));
    }
}
