/* The offers for each tensor, and what the rest of a file takes. */
#include <stdlib.h>
#include <string.h>

#include "measure/budget/budget.h"
#include "models/containers/gguf.h"
#include "models/gguf_keys.h"
#include "models/memory.h"
#include "scheme/scheme.h"

/* At most: an entry of a safetensors header without its name, the keys that qloom adds to a file,
 * and those that importance adds to a scheme. */
enum { ENTRY_BYTES = 104, OWN_KEYS_BYTES = 192, SEARCH_KEYS_BYTES = 24 };

/* ---- Headers: never less than the truth, and hardly more ---- */

static int64_t header_bytes_of(const ql_model_plan *plan, const ql_planned *tensor) {
    const int64_t entry = ENTRY_BYTES + (int64_t)strlen(tensor->name);
    if (plan->to_gguf) return 0;
    if (tensor->is_quantized) return QL_PARTS * entry + QLOOM_MAX_SCHEME_TEXT;
    if (!tensor->scheme) return entry;
    const qloom_scheme *scheme = &tensor->scheme->scheme;
    int64_t entries = 3; /* its data, its placeholder and its line in the table */
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        const ql_placement placement = ql_scheme_of(scheme)->format.field[field].placement;
        entries += placement == QL_ARRAY || placement == QL_PACKED;
    }
    return entries * entry + (int64_t)qloom_scheme_text(scheme, NULL, 0) + SEARCH_KEYS_BYTES;
}

static int64_t common_bytes(const ql_model *model, bool to_gguf) {
    const ql_tensor_file *in = &model->file;
    int64_t bytes = OWN_KEYS_BYTES;
    if (to_gguf) {
        for (const ql_disk_file *disk = in->disk; disk; disk = disk->next) bytes += disk->size;
        for (size_t i = 0; i < in->count; i++)
            bytes += ql_gguf_alignment(in) - in->tensors[i]->bytes;
        return bytes;
    }
    ql_tensor_file out;
    ql_file_start(&out, "");
    json_object_update(out.metadata, in->metadata);
    json_object_update(out.gguf_keys, in->gguf_keys);
    ql_gguf_keep_arrays(&out);
    bytes += (int64_t)json_dumpb(out.metadata, NULL, 0, JSON_COMPACT);
    ql_file_close(&out);
    return bytes;
}

/* ---- Menus ---- */

static void add_offer(ql_menu *menu, const ql_model_plan *plan, const ql_planned *tensor,
                      bool counts_headers) {
    menu->offers = ql_grow(menu->offers, menu->count, sizeof *menu->offers);
    menu->offers[menu->count++] = (ql_menu_offer){
        *tensor,
        .bill.bytes = tensor->bytes + (counts_headers ? header_bytes_of(plan, tensor) : 0)};
}

void ql_list_offers(ql_budget *budget, const ql_model *model, ql_model_plan *plan,
                    const ql_plan_scheme *const *schemes, size_t scheme_count) {
    if (budget->counts_file) budget->rest.bytes = common_bytes(model, plan->to_gguf);
    for (size_t i = 0; i < plan->count; i++) {
        const ql_planned *tensor = &plan->tensors[i];
        if (!tensor->is_open) {
            if (budget->counts_file)
                budget->rest.bytes += tensor->bytes + header_bytes_of(plan, tensor);
            continue;
        }
        ql_menu menu = {.tensor = i};
        for (size_t s = 0; s <= scheme_count; s++) {
            ql_planned offered = *tensor;
            if (ql_offer_scheme(plan, &offered, s ? schemes[s - 1] : NULL))
                add_offer(&menu, plan, &offered, budget->counts_file);
        }
        budget->menus = ql_grow(budget->menus, budget->count, sizeof menu);
        budget->menus[budget->count++] = menu;
        budget->weights += model->weights[i].part[QL_DATA]->elements;
    }
}

void ql_free_budget(ql_budget *budget) {
    for (size_t i = 0; i < budget->count; i++) free(budget->menus[i].offers);
    free(budget->menus);
}
