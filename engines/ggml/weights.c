#include "weights.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fail.h"

enum { HUGE_PAGE = 2 << 20, MOST_HELPERS = 7 };

typedef struct stored_copy {
    struct stored_copy *next;
    const struct ggml_tensor *tensor;
    char *bytes;
} stored_copy;

typedef struct store {
    char *mapping;
    size_t mapped;
    int tensors, loaded;
    int by_type[GGML_TYPE_COUNT];
    stored_copy *copies;
} store;

static atomic_int stores;

bool qg_has_weights(void) {
    return stores > 0;
}

bool qg_can_repack(const struct ggml_tensor *tensor) {
    return !tensor->view_src && ggml_is_contiguous(tensor) && !ggml_is_empty(tensor) &&
           qg_matmul_of(tensor->type);
}

qloom_weights qg_first_matrix(const struct ggml_tensor *tensor) {
    const int64_t n = tensor->ne[1], k = tensor->ne[0];
    const size_t size = qloom_repacked_size(&qg_matmul_of(tensor->type)->kernel, n, k);
    return (qloom_weights){sizeof(qloom_weights), n, k, tensor->data,
                           .data_size = qg_whole_lines(size)};
}

/* ---- Loading ---- */

/* A model's file is mapped whole, and would stay resident beside its repacked copy. Pages that
 * the kernel says are a file's can be dropped with no loss: they come back when read. */
static void release_file_pages(int pagemap, const char *begin, const char *end) {
    enum { FILE_PAGE_BIT = 61 };
    uint64_t entries[512];
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (begin += -(uintptr_t)begin % page; begin + page <= end;) {
        const size_t pages = MIN((size_t)(end - begin) / page, sizeof entries / sizeof *entries);
        const off_t offset = (off_t)((uintptr_t)begin / page * sizeof *entries);
        const size_t size = pages * sizeof *entries;
        if (pread(pagemap, entries, size, offset) != (ssize_t)size) return;
        for (size_t i = 0; i < pages; i++)
            if (!(entries[i] >> FILE_PAGE_BIT & 1)) return;
        madvise((void *)begin, pages * page, MADV_DONTNEED);
        begin += pages * page;
    }
}

typedef struct upload {
    const struct ggml_tensor *tensor;
    const char *data;
    int pagemap;
    int64_t rows, pieces; /* of a piece; of a matrix */
    _Atomic int64_t next;
} upload;

static void *repack_pieces(void *argument) {
    upload *self = argument;
    const struct ggml_tensor *tensor = self->tensor;
    const qloom_matmul_kernel *kernel = &qg_matmul_of(tensor->type)->kernel;
    const size_t size = qg_first_matrix(tensor).data_size;
    const int64_t n = tensor->ne[1], row = (int64_t)tensor->nb[1];
    for (int64_t piece; (piece = self->next++) < self->pieces * tensor->ne[2] * tensor->ne[3];) {
        const int64_t matrix = piece / self->pieces, begin = piece % self->pieces * self->rows;
        const int64_t end = MIN(begin + self->rows, n);
        const char *data = self->data + matrix * n * row;
        const qloom_weights stored = {sizeof stored, n, tensor->ne[0], data,
                                      .data_size = (size_t)(n * row)};
        qloom_error error;
        if (qloom_repack(kernel, &stored, begin, end, (char *)tensor->data + matrix * size, size,
                         &error))
            GGML_ABORT("qloom: %s: %s", tensor->name, error.message);
        release_file_pages(self->pagemap, data + begin * row, data + end * row);
    }
    return NULL;
}

/* ggml has no threads yet. Most of the time goes to the first touch of each page. */
static void repack(const struct ggml_tensor *tensor, const char *data) {
    upload job = {tensor, data, open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC),
                  .rows = QG_GRANULE * qg_ceil_div(HUGE_PAGE, QG_GRANULE * (int64_t)tensor->nb[1])};
    job.pieces = qg_ceil_div(tensor->ne[1], job.rows);
    const int64_t threads =
        MIN(qg_ceil_div((int64_t)ggml_nbytes(tensor), HUGE_PAGE), sysconf(_SC_NPROCESSORS_ONLN));
    pthread_t helpers[MOST_HELPERS];
    int count = 0;
    while (count < MIN(threads - 1, MOST_HELPERS) &&
           !pthread_create(&helpers[count], NULL, repack_pieces, &job))
        count++;
    repack_pieces(&job);
    while (count) pthread_join(helpers[--count], NULL);
    if (job.pagemap >= 0) close(job.pagemap);
}

static void announce(const store *self, size_t bytes) {
    char types[GGML_TYPE_COUNT * 24] = "";
    const char *isa = NULL;
    for (int type = 0, length = 0; type < GGML_TYPE_COUNT; type++) {
        if (!self->by_type[type]) continue;
        length += sprintf(types + length, "%d %s, ", self->by_type[type], ggml_type_name(type));
        isa = qg_matmul_of(type)->info.isa;
    }
    qg_say("took %d weights (%s%.0f MiB) on %s", self->loaded, types, (double)bytes / (1 << 20),
           isa);
}

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    if (tensor->view_src) return GGML_STATUS_SUCCESS;
    ((store *)buffer->context)->tensors++;
    if (qg_can_repack(tensor)) return GGML_STATUS_SUCCESS;
    qg_say("cannot hold %s, of type %s", tensor->name, ggml_type_name(tensor->type));
    return GGML_STATUS_FAILED;
}

static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    store *self = buffer->context;
    if (tensor->view_src || offset != 0 || size != ggml_nbytes(tensor))
        GGML_ABORT("qloom: %s must be set whole", tensor->name);
    repack(tensor, data);
    for (const stored_copy *copy = self->copies; copy; copy = copy->next)
        if (copy->tensor == tensor) memcpy(copy->bytes, data, size);
    if (qg_is_verbose()) qg_say("repacked %s (%s)", tensor->name, ggml_type_name(tensor->type));
    self->by_type[tensor->type]++;
    if (++self->loaded == self->tensors) announce(self, buffer->size);
}

/* ---- Reading back ---- */

static void *allocate(size_t size) {
    void *bytes = malloc(size + 1);
    if (!bytes) GGML_ABORT("qloom: out of memory");
    return bytes;
}

static qloom_status restore_matrix(enum ggml_type type, const qloom_weights *repacked, void *out,
                                   qloom_error *error) {
    qloom_call call = {sizeof call, {2, {repacked->n, repacked->k}}, .out = out};
    qloom_sizes sizes = {.size = sizeof sizes};
    qloom_kernel packer;
    QL_TRY(qloom_get_sizes(qg_scheme_of(type), QLOOM_F32, &call.shape, 0, &sizes, error));
    QL_TRY(qloom_lookup(&packer, qg_scheme_of(type), QLOOM_PACK, QLOOM_F32, NULL, error));
    char *codes = allocate(sizes.codes.bytes);
    call.in = codes;
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (sizes.field[f].present) call.field[f] = allocate(sizes.field[f].bytes);
    qloom_status status =
        qloom_unpack_repacked(&qg_matmul_of(type)->kernel, repacked, codes, call.field, error);
    if (!status) status = qloom_run(&packer, &call, NULL, error);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++) free(call.field[f]);
    free(codes);
    return status;
}

static char *restore(const struct ggml_tensor *tensor) {
    if (qg_is_verbose()) qg_say("holds %s as stored too", tensor->name);
    char *bytes = allocate(ggml_nbytes(tensor));
    qloom_weights matrix = qg_first_matrix(tensor);
    qloom_error error;
    for (size_t at = 0; at < ggml_nbytes(tensor); at += tensor->nb[2]) {
        if (restore_matrix(tensor->type, &matrix, bytes + at, &error))
            GGML_ABORT("qloom: %s: %s", tensor->name, error.message);
        matrix.data = (const char *)matrix.data + matrix.data_size;
    }
    return bytes;
}

char *qg_stored_bytes(const struct ggml_tensor *tensor) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (tensor->view_src) return qg_stored_bytes(tensor->view_src) + tensor->view_offs;
    store *self = tensor->buffer->context;
    pthread_mutex_lock(&lock);
    stored_copy *copy = self->copies;
    while (copy && copy->tensor != tensor) copy = copy->next;
    if (!copy) {
        copy = allocate(sizeof *copy);
        *copy = (stored_copy){self->copies, tensor, restore(tensor)};
        self->copies = copy;
    }
    pthread_mutex_unlock(&lock);
    return copy->bytes;
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    memcpy(data, qg_stored_bytes(tensor) + offset, size);
}

/* ---- Memory ---- */

static void *get_base(ggml_backend_buffer_t buffer) {
    char *mapping = ((store *)buffer->context)->mapping;
    return mapping + -(uintptr_t)mapping % HUGE_PAGE;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    memset(get_base(buffer), value, buffer->size);
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    store *self = buffer->context;
    munmap(self->mapping, self->mapped);
    for (stored_copy *copy = self->copies; copy; copy = self->copies) {
        self->copies = copy->next;
        free(copy->bytes);
        free(copy);
    }
    free(self);
    stores--;
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    static const struct ggml_backend_buffer_i methods = {.free_buffer = free_buffer,
                                                         .get_base = get_base,
                                                         .init_tensor = init_tensor,
                                                         .set_tensor = set_tensor,
                                                         .get_tensor = get_tensor,
                                                         .clear = clear};
    store *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->mapped = size + HUGE_PAGE;
    self->mapping =
        mmap(NULL, self->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (self->mapping == MAP_FAILED) {
        free(self);
        return NULL;
    }
    stores++;
    ggml_backend_buffer_t buffer = ggml_backend_buffer_init(type, methods, self, size);
    /* Each token reads all the weights, and would miss the TLB on every small page. */
    madvise(get_base(buffer), size, MADV_HUGEPAGE);
    return buffer;
}

static size_t get_alloc_size(ggml_backend_buffer_type_t type, const struct ggml_tensor *tensor) {
    (void)type;
    if (!qg_can_repack(tensor)) return ggml_nbytes(tensor);
    const size_t matrices = (size_t)(tensor->ne[2] * tensor->ne[3]);
    return MAX(matrices * qg_first_matrix(tensor).data_size, ggml_nbytes(tensor));
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return qg_whole_lines(1);
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    (void)type;
    return "CPU_QLOOM";
}

struct ggml_backend_buffer_type qg_buffer_type = {.iface = {.get_name = get_name,
                                                            .alloc_buffer = alloc_buffer,
                                                            .get_alignment = get_alignment,
                                                            .get_alloc_size = get_alloc_size}};
