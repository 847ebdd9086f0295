/* qloom quantize: decides which scheme, if any, each weight of a file gets. */
#include <stdlib.h>
#include <string.h>

#include "cli/rewrite.h"
#include "models/containers/gguf.h"
#include "models/memory.h"

/* The first rule is --scheme, and the others are --tensor. The last that matches wins. */
typedef struct rule {
    char *glob;
    char *scheme; /* canonical, so that it needs no catalog */
} rule;

typedef struct rulebook {
    rule *rules;
    size_t count;
} rulebook;

static int add_rule(rulebook *book, const ql_catalog *catalog, const char *glob, size_t length,
                    const char *text) {
    qloom_scheme scheme;
    qloom_error error;
    if (ql_catalog_parse(catalog, text, &scheme, &error) != QLOOM_OK) {
        if (book->count == 0) return ql_complain("%s", error.message);
        return ql_complain("--tensor %s: %s", ql_printable(glob).text, error.message);
    }
    book->rules = ql_grow(book->rules, book->count, sizeof(rule));
    book->rules[book->count++] =
        (rule){ql_format_text("%.*s", (int)length, glob), ql_canonical_text(&scheme)};
    return QL_EXIT_OK;
}

static int read_rules(const ql_arguments *arguments, const ql_catalog *catalog, rulebook *book) {
    const char *value = ql_value(arguments, "scheme", NULL);
    if (!value) return ql_bad_usage(arguments, "name a scheme with -s, as in -s bits=4,block=32");
    int status = add_rule(book, catalog, "*", 1, value);
    for (int i = 0; status == QL_EXIT_OK && (value = ql_nth_value(arguments, "tensor", i)); i++) {
        const char *equals = strchr(value, '=');
        if (!equals || equals == value)
            return ql_bad_usage(arguments, "--tensor takes GLOB=SCHEME, as in '*.mlp.*=bits=8'");
        status = add_rule(book, catalog, value, (size_t)(equals - value), equals + 1);
    }
    return status;
}

static const rule *rule_for(const rulebook *book, const char *name) {
    size_t index = book->count - 1;
    while (index > 0 && !ql_glob_matches(book->rules[index].glob, name)) index--;
    return &book->rules[index];
}

/* Or NULL, if it is to be quantized. */
static const char *reason_to_copy(const ql_rewrite *rewrite, const ql_weight *weight) {
    const ql_arguments *arguments = rewrite->arguments;
    if (weight->scheme) return "already quantized";
    if (!ql_is_float(weight->dtype)) return "not f32, f16, bf16 or f64";
    if (weight->shape.rank < 2) return "rank below 2";
    if (weight->part[QL_DATA]->elements == 0) return "empty";
    if (ql_option_matches(arguments, "exclude", weight->name)) return "left out by --exclude";
    if (ql_flag(arguments, "include") && !ql_option_matches(arguments, "include", weight->name))
        return "left out by --include";
    if (rewrite->output.file.container == QL_GGUF &&
        ql_gguf_needs_float(&rewrite->output.file, weight->name, &weight->shape))
        return "llama.cpp needs it in float";
    return NULL;
}

/* The first type along the chain of fallbacks whose blocks fill the weight's rows; or NULL. */
static const ql_dtype *fitting_type(const ql_dtype *dtype, const qloom_shape *shape) {
    while (dtype && shape->extent[shape->rank - 1] % dtype->item_elements != 0)
        dtype = ql_ggml_fallback(dtype);
    return dtype;
}

static bool plan_type(ql_rewrite *rewrite, const ql_weight *weight, const ql_dtype *dtype,
                      const char *why) {
    const ql_file_scheme *scheme =
        ql_model_scheme(&rewrite->output, dtype->preset, weight, &rewrite->error);
    return scheme && ql_rewrite_add(rewrite, weight, weight->dtype, scheme, why);
}

static bool plan_fallback(ql_rewrite *rewrite, const ql_weight *weight, const ql_dtype *wanted) {
    const ql_dtype *dtype = fitting_type(wanted, &weight->shape);
    ql_warn("tensor '%s': the rows of %s are not whole %s blocks of %d; using %s",
            ql_printable(weight->name).text, ql_shape_label(&weight->shape).text, wanted->name,
            wanted->item_elements, (dtype ? dtype : weight->dtype)->name);
    if (!dtype)
        return ql_rewrite_add(rewrite, weight, weight->dtype, NULL, "no type fits its rows");
    return plan_type(rewrite, weight, dtype, "as a fallback type");
}

static bool plan_weight(ql_rewrite *rewrite, const rulebook *book, const ql_weight *weight) {
    const char *reason = reason_to_copy(rewrite, weight);
    if (reason && !weight->scheme)
        return ql_rewrite_add(rewrite, weight, weight->dtype, NULL, reason);

    const rule *chosen = rule_for(book, weight->name);
    const char *text = weight->scheme ? weight->scheme->text : chosen->scheme;
    const ql_file_scheme *scheme = ql_model_scheme(&rewrite->output, text, weight, &rewrite->error);
    if (!scheme) return false;
    const ql_dtype *dtype = scheme->ggml;
    if (dtype && !weight->scheme && chosen == book->rules &&
        rewrite->output.file.container == QL_GGUF)
        dtype = ql_gguf_type_for(&rewrite->input.file, weight->name, dtype);
    if (fitting_type(dtype, &weight->shape) != dtype) return plan_fallback(rewrite, weight, dtype);
    if (dtype != scheme->ggml)
        return plan_type(rewrite, weight, dtype,
                         "as the output projection, unless --tensor names it");
    return ql_rewrite_add(rewrite, weight, weight->dtype, scheme, reason);
}

/* Says so if every weight is copied, and declares the type of a GGUF where some are not. */
static bool finish_plan(ql_rewrite *rewrite, const rulebook *book) {
    ql_model *output = &rewrite->output;
    const ql_weight *quantized = NULL;
    for (size_t i = 0; i < output->count && !quantized; i++)
        if (output->weights[i].scheme && !rewrite->steps[i].source->scheme)
            quantized = &output->weights[i];
    if (!quantized && rewrite->input.scheme_count > 0 &&
        rewrite->input.file.container == output->file.container)
        return QL_FILE_FAULT(&rewrite->error, rewrite->input.file.path,
                             "is already quantized; start from the original, or from what "
                             "`qloom dequantize` makes of it");
    if (!quantized) ql_warn("nothing is quantized: every tensor is copied");
    if (!quantized || output->file.container != QL_GGUF) return true;

    const ql_file_scheme *chief = ql_model_scheme(output, book->rules->scheme, quantized, NULL);
    const ql_dtype *declared = chief && chief->ggml ? chief->ggml : quantized->scheme->ggml;
    if (declared->file_type == QL_NO_ID)
        ql_warn("%s is ggml's format for activations; llama.cpp cannot run such weights",
                declared->name);
    ql_gguf_declare_type(&output->file, declared);
    return true;
}

/* Finds what is wrong with --importance before anything is written. */
static bool plan_importance(ql_rewrite *rewrite) {
    const char *path = ql_value(rewrite->arguments, "importance", NULL);
    if (!path) return true;
    if (!ql_file_open(&rewrite->importance, path, &rewrite->error)) return false;
    if (ql_disk_is(rewrite->importance.disk, rewrite->output.file.path))
        return QL_FILE_FAULT(&rewrite->error, path, "is the output too; choose another");
    bool is_used = false;
    for (size_t i = 0; i < rewrite->output.count; i++) {
        const ql_weight *weight = &rewrite->output.weights[i];
        const ql_tensor *vector = NULL;
        if (!weight->scheme || rewrite->steps[i].source->scheme) continue;
        if (!ql_find_importance(&rewrite->importance, weight, &vector, &rewrite->error))
            return false;
        if (!vector && !rewrite->steps[i].note) rewrite->steps[i].note = "without importance";
        is_used |= vector != NULL;
    }
    return is_used || QL_FILE_FAULT(&rewrite->error, path,
                                    "weighs no tensor; name its vectors as the tensors, and use a "
                                    "scheme with search=N");
}

static bool plan(ql_rewrite *rewrite, void *context) {
    const rulebook *book = context;
    if (rewrite->output.file.container == QL_NPY)
        return QL_FILE_FAULT(&rewrite->error, rewrite->output.file.path,
                             ".npy cannot hold a scheme and its parameters; write .safetensors");
    rewrite->output.is_versioned = rewrite->output.file.container == QL_SAFETENSORS;
    ql_check_globs(rewrite, "include");
    ql_check_globs(rewrite, "exclude");
    for (size_t i = 1; i < book->count; i++) ql_check_glob(rewrite, "tensor", book->rules[i].glob);
    for (size_t i = 0; i < rewrite->input.count; i++)
        if (!plan_weight(rewrite, book, &rewrite->input.weights[i])) return false;
    return plan_importance(rewrite) && finish_plan(rewrite, book);
}

static int run(const ql_arguments *arguments) {
    ql_catalog catalog = {0};
    rulebook book = {0};
    int status = ql_read_catalogs(arguments, &catalog);
    if (status == QL_EXIT_OK) status = read_rules(arguments, &catalog, &book);
    ql_catalog_free(&catalog);
    if (status == QL_EXIT_OK) status = ql_run_rewrite(arguments, QLOOM_QUANTIZE, plan, &book);
    for (size_t i = 0; i < book.count; i++) {
        free(book.rules[i].glob);
        free(book.rules[i].scheme);
    }
    free(book.rules);
    return status;
}

static const ql_option options[] = {
    {"scheme", 's', "SCHEME", "the scheme for every tensor that no --tensor names"},
    {"output", 'o', "FILE", "the .safetensors to write; from a .gguf, also a .gguf"},
    {"tensor", 0, "GLOB=SCHEME", "another scheme for these tensors; the last match wins"},
    {"include", 0, "GLOB", "quantize only these tensors; may be repeated"},
    {"exclude", 0, "GLOB", "copy these tensors as they are; may be repeated"},
    {"catalog", 'c', "FILE", "read presets from FILE; may be repeated"},
    {"importance", 0, "FILE", "weigh scale searches by the vectors in FILE"},
    {"allow-nonfinite", 0, NULL, "quantize tensors that hold NaN or Inf"},
    QL_REWRITE_OPTIONS,
    {0},
};

const ql_command ql_quantize_command = {
    .name = "quantize",
    .synopsis = "IN -s SCHEME -o OUT.safetensors [OPTION...]",
    .summary = "quantize the tensors of a file",
    .description =
        "Quantizes each float tensor of rank 2 or more, and copies the rest, saying why.\n"
        "IN is a .safetensors file, a .safetensors.index.json, a .npy or a .gguf.\n"
        "A scheme that was not built in is compiled once and cached.\n\n"
        "  qloom quantize w.npy -s bits=3,block=48,scale=f16 -o w.safetensors\n"
        "  qloom quantize gpt2.safetensors -s bits=4,block=32 -o gpt2-4bit.safetensors \\\n"
        "      --exclude '*.attn.bias' --tensor '*.c_*.weight=bits=4,block=32,axis=0'\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
