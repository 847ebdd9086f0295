/* The results, for programs. A row of the CSV is a JSON object, flattened. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "measure/explore/explore.h"
#include "models/memory.h"

/* ---- JSON ---- */

/* JSON holds only UTF-8, and a file's names may not be. */
static json_t *text_value(const char *text) {
    if (!text) return json_null();
    json_t *value = json_string(text);
    return value ? value : json_string(ql_printable(text).text);
}

static void put_text(json_t *record, const char *key, const char *text) {
    json_object_set_new(record, key, text_value(text));
}

static void put_number(json_t *record, const char *key, double number) {
    json_object_set_new(record, key, isfinite(number) ? json_real(number) : json_null());
}

static void put_score(json_t *record, const ql_exploration *exploration, const ql_score *score) {
    static const char *const rates[] = {[QL_QUANTIZING] = "quantize_gelems",
                                        [QL_ONE_ROW] = "matmul_1_gops",
                                        [QL_BATCH] = "matmul_batch_gops"};
    json_object_set_new(record, "weights", json_integer(score->elements));
    json_object_set_new(record, "bytes", json_integer(score->bytes));
    put_number(record, "bits_per_weight", ql_bits_per_weight(score));
    put_number(record, "rmse", ql_rmse(score));
    put_number(record, "sqnr_db", ql_sqnr(score));
    put_number(record, "largest_error", score->matrices > 0 ? score->largest : NAN);
    for (ql_speed speed = 0; speed < QL_SPEEDS; speed++)
        put_number(record, rates[speed], ql_rate(exploration, score, speed));
}

static json_t *total_record(const ql_exploration *exploration, const ql_candidate *candidate) {
    json_t *record = ql_need(json_object());
    put_text(record, "scheme", candidate->name);
    json_object_set_new(record, "fits", json_integer(candidate->total.matrices));
    put_score(record, exploration, &candidate->total);
    put_text(record, "path", candidate->path);
    put_text(record, "isa", candidate->isa);
    json_object_set_new(record, "size_front", json_boolean(candidate->on_front[QL_SIZE_FRONT]));
    json_object_set_new(record, "speed_front", json_boolean(candidate->on_front[QL_SPEED_FRONT]));
    return record;
}

static json_t *cell_record(const ql_exploration *exploration, const ql_candidate *candidate,
                           size_t index) {
    const ql_matrix *matrix = &exploration->matrices[index];
    json_t *record = ql_need(json_object());
    put_text(record, "scheme", candidate->name);
    put_text(record, "tensor", matrix->weight->name);
    json_object_set_new(record, "n", json_integer(matrix->n));
    json_object_set_new(record, "k", json_integer(matrix->k));
    json_object_set_new(record, "transposed", json_boolean(matrix->transposed));
    put_score(record, exploration, &candidate->cells[index].score);
    put_text(record, "misfit", candidate->cells[index].misfit);
    return record;
}

static json_t *total_records(const ql_exploration *exploration) {
    json_t *records = ql_need(json_array());
    for (size_t i = 0; i < exploration->candidate_count; i++)
        json_array_append_new(records, total_record(exploration, &exploration->candidates[i]));
    return records;
}

static json_t *cell_records(const ql_exploration *exploration, bool only_misfits) {
    json_t *records = ql_need(json_array());
    for (size_t i = 0; i < exploration->candidate_count; i++) {
        const ql_candidate *candidate = &exploration->candidates[i];
        for (size_t m = 0; m < exploration->matrix_count; m++)
            if (!only_misfits || candidate->cells[m].misfit)
                json_array_append_new(records, cell_record(exploration, candidate, m));
    }
    return records;
}

json_t *ql_exploration_json(const ql_exploration *exploration, bool per_tensor) {
    return json_pack("{so sI sI sI so so so*}", "model", text_value(exploration->source), "tensors",
                     (json_int_t)exploration->matrix_count, "batch", (json_int_t)exploration->batch,
                     "threads", (json_int_t)exploration->parallel->workers, "schemes",
                     total_records(exploration), "misfits", cell_records(exploration, true),
                     "per_tensor", per_tensor ? cell_records(exploration, false) : NULL);
}

/* ---- CSV ---- */

static void print_text(const char *text) {
    char *escaped = ql_escaped(text);
    /* A spreadsheet would run these as formulas, quotes or not. */
    const char first = escaped[strspn(escaped, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", stdout);
    for (const char *c = escaped; *c; c++) {
        if (*c == '"') putchar('"');
        putchar(*c);
    }
    putchar('"');
    free(escaped);
}

static void print_row(json_t *record, bool as_heading) {
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach(record, key, value) {
        fputs(separator, stdout);
        separator = ",";
        if (as_heading)
            fputs(key, stdout);
        else if (json_is_string(value))
            print_text(json_string_value(value));
        else if (!json_is_null(value))
            json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    }
    putchar('\n');
}

void ql_print_csv(const ql_exploration *exploration, bool per_tensor) {
    json_t *records = per_tensor ? cell_records(exploration, false) : total_records(exploration);
    print_row(json_array_get(records, 0), true);
    for (size_t i = 0; i < json_array_size(records); i++)
        print_row(json_array_get(records, i), false);
    json_decref(records);
}
