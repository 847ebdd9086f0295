/* Attaches qloom to ggml's CPU device, by wrapping four of its methods. A device of its own would
 * need its own threads, and ggml would split the graph around every product. */
#include "generator/on_demand.h"
#include "operations.h"
#include "weights.h"

enum { MOST_BUFFER_TYPES = 16 };

static struct ggml_backend_device stock;
static struct ggml_backend_reg_i stock_registry;
static ggml_backend_buffer_type_t buffer_types[MOST_BUFFER_TYPES + 1];

/* ---- Back ends ---- */

/* It shares the context of ggml's, so that threads and callbacks are set as ever. */
typedef struct wrapper {
    struct ggml_backend backend;
    ggml_backend_t cpu;
    qg_schedule *schedule;
} wrapper;

static enum ggml_status graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    wrapper *self = (wrapper *)backend;
    return qg_compute(self->schedule, self->cpu, graph);
}

static void graph_optimize(ggml_backend_t backend, struct ggml_cgraph *graph,
                           struct ggml_backend_graph_optimize_params *params) {
    (void)backend, (void)params;
    qg_gather_products(graph);
}

static void free_backend(ggml_backend_t backend) {
    wrapper *self = (wrapper *)backend;
    if (self->cpu) self->cpu->iface.free(self->cpu);
    if (self->schedule) qg_free_schedule(self->schedule);
    free(self);
}

static ggml_backend_t init_backend(ggml_backend_dev_t device, const char *params) {
    wrapper *self = malloc(sizeof *self);
    if (!self) return NULL;
    self->cpu = stock.iface.init_backend(device, params);
    self->schedule = qg_new_schedule();
    if (!self->cpu || !self->schedule) {
        free_backend(&self->backend);
        return NULL;
    }
    self->backend = *self->cpu;
    self->backend.iface = (struct ggml_backend_i){.get_name = self->cpu->iface.get_name,
                                                  .free = free_backend,
                                                  .graph_compute = graph_compute,
                                                  .graph_optimize = graph_optimize};
    return &self->backend;
}

/* ---- The device ---- */

/* Whether a loader is asking where to put it. Once it is placed, any operation can read it. */
static bool is_on_offer(const struct ggml_tensor *weight) {
    return qg_is_repacked(weight) && !weight->data &&
           weight->buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *node) {
    for (int i = 0; i < GGML_MAX_SRC && !ggml_op_is_empty(node->op); i++)
        if (is_on_offer(node->src[i])) return qg_is_product(node) || qg_is_embedding(node);
    return stock.iface.supports_op(device, node);
}

static bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type == &qg_buffer_type || stock.iface.supports_buft(device, type);
}

/* A model's loader gives each weight to the first of these that supports its operation. */
static ggml_backend_buffer_type_t *get_extra_bufts(ggml_backend_dev_t device) {
    (void)device;
    return buffer_types;
}

static const char EXTRA_BUFTS[] = "ggml_backend_dev_get_extra_bufts";

static void *get_proc_address(ggml_backend_reg_t registry, const char *name) {
    if (strcmp(name, EXTRA_BUFTS) == 0) return (void *)get_extra_bufts;
    return stock_registry.get_proc_address(registry, name);
}

/* Runs when the library is loaded, since few tools read GGML_BACKEND_PATH in every build. */
__attribute__((constructor)) static void attach(void) {
    ggml_backend_dev_t cpu = qg_find_cpu();
    if (!cpu) return;
    const char *isa = ql_usable_isa(0);
    if (!isa || strcmp(isa, "portable") == 0) {
        qg_say("off: it has only portable kernels for this CPU, and ggml's are faster");
        return;
    }
    stock = *cpu;
    stock_registry = cpu->reg->iface;

    const ggml_backend_dev_get_extra_bufts_t get_theirs =
        (ggml_backend_dev_get_extra_bufts_t)stock_registry.get_proc_address(cpu->reg, EXTRA_BUFTS);
    ggml_backend_buffer_type_t *theirs = get_theirs(cpu);
    qg_buffer_type.device = cpu;
    buffer_types[0] = &qg_buffer_type;
    for (int i = 1; i < MOST_BUFFER_TYPES && *theirs; i++) buffer_types[i] = *theirs++;

    cpu->iface.init_backend = init_backend;
    cpu->iface.supports_op = supports_op;
    cpu->iface.supports_buft = supports_buft;
    cpu->reg->iface.get_proc_address = get_proc_address;
}

/* ---- For GGML_BACKEND_PATH: a registry with no device ---- */

static const char *get_name(ggml_backend_reg_t registry) {
    (void)registry;
    return "qloom";
}

static size_t get_device_count(ggml_backend_reg_t registry) {
    (void)registry;
    return 0;
}

__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {
        GGML_BACKEND_API_VERSION,
        .iface = {.get_name = get_name, .get_device_count = get_device_count}};
    return qg_buffer_type.device ? &registry : NULL;
}
