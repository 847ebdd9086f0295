/* What quantize and dequantize say while they work, and when they are done. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/rewrite.h"
#include "models/containers/containers.h"

static const char *action_of(const ql_rewrite *rewrite, size_t index) {
    const ql_step *step = &rewrite->steps[index];
    if (step->outcome.isa && rewrite->output.weights[index].scheme) return "quantized";
    return step->outcome.isa || step->source->part[QL_DATA]->decoder ? "dequantized" : "copied";
}

/* Or NaN, if none was measured. */
static double error_of(const ql_step *step) {
    const ql_conversion *outcome = &step->outcome;
    return outcome->damage.count && !outcome->read_nonfinite ? ql_relative_error(&outcome->damage)
                                                             : NAN;
}

void ql_clear_progress(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

void ql_show_progress(const ql_rewrite *rewrite, size_t index, double fraction) {
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r[%zu/%zu] %3.0f%%", index + 1, rewrite->output.count, 100 * fraction);
}

void ql_show_step(const ql_rewrite *rewrite, size_t index) {
    const ql_step *step = &rewrite->steps[index];
    const ql_weight *weight = &rewrite->output.weights[index];
    const qloom_shape shape = ql_turned_shape(weight->shape, weight->transposed);
    char detail[128] = "";
    int64_t elements = 0;
    ql_count_elements(&shape, &elements);
    if (step->outcome.isa && weight->scheme)
        snprintf(detail, sizeof detail, " to %.2f bits a weight on %s, error %.2g%s%s",
                 8 * (double)ql_stored_bytes(weight) / (double)elements, step->outcome.isa,
                 error_of(step), weight->transposed ? ", transposed" : "",
                 step->is_fed_back ? ", fed back" : "");
    else if (step->outcome.isa)
        snprintf(detail, sizeof detail, " on %s", step->outcome.isa);
    fprintf(stderr, "[%zu/%zu] %s %s %s: %s%s%s%s\n", index + 1, rewrite->output.count,
            ql_printable(weight->name).text, weight->dtype->name, ql_shape_label(&shape).text,
            action_of(rewrite, index), detail, step->note ? ", " : "",
            step->note ? step->note : "");
}

static int64_t size_on_disk(const ql_model *model) {
    int64_t bytes = 0;
    for (const ql_disk_file *disk = model->file.disk; disk; disk = disk->next) bytes += disk->size;
    return bytes;
}

/* An object: for each ISA that served, its number of tensors. */
static json_t *count_kernels(const ql_rewrite *rewrite) {
    json_t *counts = json_object();
    for (size_t i = 0; i < rewrite->output.count; i++) {
        const char *isa = rewrite->steps[i].outcome.isa;
        if (!isa) continue;
        const json_int_t before = json_integer_value(json_object_get(counts, isa));
        json_object_set_new(counts, isa, json_integer(before + 1));
    }
    return counts;
}

void ql_show_summary(const ql_rewrite *rewrite, double seconds) {
    fprintf(stderr, "wrote %s: %s from %s in %.2f s; ", ql_printable(rewrite->path).text,
            ql_size_label(size_on_disk(&rewrite->output)).text,
            ql_size_label(size_on_disk(&rewrite->input)).text, seconds);
    json_t *counts = count_kernels(rewrite), *count;
    json_int_t copied = (json_int_t)rewrite->output.count;
    const char *isa;
    json_object_foreach(counts, isa, count) {
        fprintf(stderr, "%lld %sd on %s, ", json_integer_value(count), qloom_op_name(rewrite->op),
                isa);
        copied -= json_integer_value(count);
    }
    fprintf(stderr, "%lld copied\n", copied);
    json_decref(counts);
}

static json_t *report_step(const ql_rewrite *rewrite, size_t index) {
    const ql_step *step = &rewrite->steps[index];
    const ql_weight *weight = &rewrite->output.weights[index];
    const ql_file_scheme *scheme = weight->scheme ? weight->scheme : step->source->scheme;
    const qloom_shape shape = ql_turned_shape(weight->shape, weight->transposed);
    const double error = error_of(step); /* JSON has no NaN, so these two are then null */
    const double largest = isnan(error) ? NAN : step->outcome.damage.largest_error;
    return json_pack("{s:s, s:o, s:s, s:s, s:s?, s:s?, s:b, s:s?, s:I, s:I, s:o?, s:o?, s:b}",
                     "name", weight->name, "shape", ql_shape_to_json(&shape), "dtype",
                     weight->dtype->name, "action", action_of(rewrite, index), "note", step->note,
                     "scheme", scheme ? scheme->text : NULL, "transposed", weight->transposed,
                     "kernel", step->outcome.isa, "input_bytes",
                     (json_int_t)ql_stored_bytes(step->source), "output_bytes",
                     (json_int_t)ql_stored_bytes(weight), "relative_error", json_real(error),
                     "largest_error", json_real(largest), "fed_back", step->is_fed_back);
}

json_t *ql_rewrite_report(const ql_rewrite *rewrite, double seconds) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < rewrite->output.count; i++)
        json_array_append_new(tensors, report_step(rewrite, i));
    /* A path that is not UTF-8 has no JSON string, and is reported as null. */
    return json_pack("{s:o?, s:o?, s:I, s:I, s:f, s:o, s:O, s:o}", "input",
                     json_string(rewrite->arguments->operands[0]), "output",
                     json_string(rewrite->path), "input_bytes",
                     (json_int_t)size_on_disk(&rewrite->input), "output_bytes",
                     (json_int_t)size_on_disk(&rewrite->output), "seconds", seconds, "kernels",
                     count_kernels(rewrite), "unmatched", rewrite->unmatched, "tensors", tensors);
}
