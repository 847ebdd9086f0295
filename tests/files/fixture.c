#include "fixture.h"

#include <stdlib.h>
#include <unistd.h>

#include "models/containers/containers.h"
#include "models/containers/span.h"
#include "models/memory.h"

static ql_model models[2];

TCase *case_in_directory(Suite *suite, const char *name) {
    TCase *tests = ql_test_case(suite, name);
    ql_add_sandbox(tests);
    return tests;
}

void interpret(void) {
    setenv("QLOOM_ISA", "interpreter", 1);
}

int count_files(void) {
    return (int)(ql_count_paths("*") + ql_count_paths(".[!.]*") - ql_count_paths("cache"));
}

const char *messages_of(ql_outcome outcome, int status) {
    ql_expect(outcome, status, "");
    return outcome.err;
}

/* ---- Writing ---- */

static FILE *create(const char *path) {
    return ql_need(fopen(path, "wb"));
}

static void finish(FILE *file, const void *data, size_t bytes) {
    if (data) fwrite(data, 1, bytes, file);
    fflush(file);
    if (!data) ck_assert_int_eq(ftruncate(fileno(file), ftell(file) + (long)bytes), 0);
    ck_assert_int_eq(fclose(file), 0);
}

void put_file(const char *path, const void *bytes, size_t count) {
    finish(create(path), bytes, count);
}

void put_safetensors(const char *path, const char *json, const void *data, size_t bytes) {
    FILE *file = create(path);
    ql_put_integer(file, strlen(json), 8);
    for (; *json; json++) fputc(*json == '\'' ? '"' : *json, file);
    finish(file, data, bytes);
}

void put_npy(const char *path, int version, const char *dict, const void *data, size_t bytes) {
    FILE *file = create(path);
    fprintf(file, "\x93NUMPY%c%c", version, 0);
    ql_put_integer(file, strlen(dict) + 1, version == 1 ? 2 : 4);
    fprintf(file, "%s\n", dict);
    finish(file, data, bytes);
}

static void fill(const ql_tensor *tensor) {
    /* Random bytes. With these as its top byte, a value is near 1 in any float type. */
    unsigned char *bytes = ql_allocate((size_t)tensor->bytes);
    uint64_t state = (uint64_t)tensor->bytes;
    for (int64_t i = 0; i < tensor->bytes; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        bytes[i] = (unsigned char)(state >> 56);
        if ((i + 1) % tensor->dtype->item_bytes == 0) bytes[i] = (bytes[i] & 0x80) | 0x3F;
    }
    ck_assert(ql_write_span(&(ql_tensor_span){tensor, 0, tensor->bytes, false}, bytes, NULL, NULL));
    free(bytes);
}

void put_samples(const char *path, const sample *samples) {
    ql_tensor_file file;
    ql_file_start(&file, path);
    json_object_set_new(file.metadata, "format", json_string("pt"));
    for (; samples->name; samples++)
        ck_assert(ql_file_add(&file, samples->name, ql_dtype_named(samples->dtype), &samples->shape,
                              NULL));
    ck_assert(ql_file_create(&file, NULL));
    for (size_t i = 0; i < file.count; i++) fill(file.tensors[i]);
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);
}

/* ---- Reading ---- */

char *get_file(const char *path, size_t *count) {
    ql_disk_file *disk = ql_disk_open(path, NULL);
    ck_assert_msg(disk, "there is no %s", path);
    *count = (size_t)disk->size;
    char *bytes = ql_disk_read_header(disk, 0, *count, NULL);
    ql_disk_close(disk);
    return bytes;
}

static void *get_span(const ql_tensor *tensor, bool f64_as_f32) {
    void *bytes = ql_allocate((size_t)tensor->bytes);
    ck_assert(
        ql_read_span(&(ql_tensor_span){tensor, 0, tensor->bytes, f64_as_f32}, bytes, NULL, NULL));
    return bytes;
}

void *get_tensor(const ql_tensor *tensor) {
    return get_span(tensor, false);
}

const ql_model *open_model(const char *path) {
    static unsigned turn;
    ql_model *model = &models[turn++ % 2];
    ql_model_close(model);
    qloom_error error;
    ck_assert_msg(ql_model_open(model, path, &error), "%s", error.message);
    return model;
}

const ql_weight *weight_named(const ql_model *model, const char *name) {
    for (size_t i = 0; i < model->count; i++)
        if (strcmp(model->weights[i].name, name) == 0) return &model->weights[i];
    ck_abort_msg("%s has no weight '%s'", model->file.path, name);
    return NULL;
}

/* ---- Comparing ---- */

void assert_same_bytes(const ql_tensor *tensor, const void *expected, size_t bytes) {
    ck_assert_int_eq(tensor->bytes, (int64_t)bytes);
    void *actual = get_tensor(tensor);
    ck_assert_msg(memcmp(actual, expected, bytes) == 0, "'%s' has other bytes", tensor->name);
    free(actual);
}

void assert_same_tensors(const ql_tensor *left, const ql_tensor *right) {
    ck_assert_str_eq(left->dtype->name, right->dtype->name);
    ck_assert(strcmp(ql_shape_label(&left->shape).text, ql_shape_label(&right->shape).text) == 0);
    void *bytes = get_tensor(left);
    assert_same_bytes(right, bytes, (size_t)left->bytes);
    free(bytes);
}

void assert_refused(const char *path, const char *cause) {
    ql_model model;
    qloom_error error;
    ck_assert_msg(!ql_model_open(&model, path, &error), "accepted, despite: %s", cause);
    ql_model_close(&model);
    ql_assert_contains(error.message, cause);
}

/* The plain tensor's floats, as they lie when they are quantized. */
static void *get_floats(const ql_tensor *plain, bool transposed) {
    char *stored = get_span(plain, plain->dtype->type == QLOOM_F64);
    if (!transposed) return stored;
    const int64_t item = ql_dtype_of(ql_working_type(plain->dtype))->item_bytes;
    const int64_t *last_two = plain->shape.extent + plain->shape.rank - 2;
    char *turned = ql_allocate((size_t)plain->bytes);
    for (int64_t i = 0; i < plain->elements; i++) {
        const int64_t within = i % (last_two[0] * last_two[1]);
        const int64_t to = i - within + within % last_two[1] * last_two[0] + within / last_two[1];
        memcpy(turned + to * item, stored + i * item, (size_t)item);
    }
    free(stored);
    return turned;
}

void assert_converted(const ql_weight *from, const ql_weight *to) {
    ck_assert(!from->scheme != !to->scheme);
    const ql_weight *quantized = to->scheme ? to : from;
    const ql_tensor *plain = (to->scheme ? from : to)->part[QL_DATA];
    const bool is_f64 = plain->dtype->type == QLOOM_F64;
    void *floats = get_floats(plain, quantized->transposed), *part[QL_PARTS] = {0};
    for (int i = 0; i < QL_PARTS; i++)
        if (quantized->part[i]) part[i] = get_tensor(quantized->part[i]);

    /* The call overwrites what the output file holds, which must change nothing. */
    qloom_call call = {.size = sizeof call,
                       .shape = quantized->shape,
                       .in = to->scheme ? floats : part[QL_DATA],
                       .out = to->scheme ? part[QL_DATA] : floats};
    memcpy(call.field, part, sizeof call.field);
    qloom_kernel kernel;
    const qloom_lookup_options options = {sizeof options, "interpreter", 0};
    ck_assert(qloom_lookup(&kernel, &quantized->scheme->scheme,
                           to->scheme ? QLOOM_QUANTIZE : QLOOM_DEQUANTIZE,
                           ql_working_type(plain->dtype), &options, NULL) == QLOOM_OK);
    ck_assert(qloom_run(&kernel, &call, NULL, NULL) == QLOOM_OK);

    void *stored = get_floats(plain, quantized->transposed);
    ck_assert_msg(memcmp(stored, floats, (size_t)plain->bytes / (is_f64 ? 2 : 1)) == 0,
                  "'%s' has other floats", plain->name);
    for (int i = 0; i < QL_PARTS; i++) {
        if (part[i])
            assert_same_bytes(quantized->part[i], part[i], (size_t)quantized->part[i]->bytes);
        free(part[i]);
    }
    free(stored);
    free(floats);
}
