#include "models/containers/span.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/counts.h"
#include "models/memory.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tensors are moved as they are stored, which needs a little-endian machine"
#endif

/* One task's share, which stays in its cache through every step. */
enum { CHUNK_BYTES = 256 * 1024, TILE_ROWS = 1024 };

typedef struct transfer {
    const ql_tensor_span *span;
    char *memory;
    atomic_bool failed;
    qloom_error *error;
} transfer;

static void for_each(const qloom_parallel *parallel, int64_t count, qloom_task *task, void *state) {
    if (parallel && count > 1)
        parallel->run(parallel->context, task, state, (size_t)count);
    else
        for (size_t i = 0; i < (size_t)count; i++) task(state, i, 0);
}

static void report(transfer *job, const qloom_error *fault) {
    if (!atomic_exchange(&job->failed, true) && job->error) *job->error = *fault;
}

/* ---- Conversions ---- */

#define SWAP_ALL(bits)                                                                             \
    for (uint##bits##_t *at = values, *end = at + bytes / sizeof *at; at < end; at++) {            \
        *at = __builtin_bswap##bits(*at);                                                          \
    }

static void swap_bytes(void *values, size_t bytes, const ql_dtype *dtype) {
    switch (dtype->npy_kind == 'c' ? dtype->item_bytes / 2 : dtype->item_bytes) {
    case 2: SWAP_ALL(16); break;
    case 4: SWAP_ALL(32); break;
    case 8: SWAP_ALL(64); break;
    default: break;
    }
}

static void narrow(const double *restrict in, float *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = (float)in[i];
}

static void widen(const float *restrict in, double *restrict out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = in[i];
}

/* Reads stored bytes, `at` into the tensor, as memory holds them. */
static bool fetch(transfer *job, int64_t at, int64_t bytes, void *out) {
    const ql_tensor_span *span = job->span;
    const ql_tensor *tensor = span->tensor;
    void *stored = span->f64_as_f32 ? ql_allocate((size_t)bytes) : out;
    qloom_error fault;
    const bool ok = ql_disk_read(tensor->home, tensor->offset + at, stored, (size_t)bytes, &fault);
    if (!ok) report(job, &fault);
    if (ok && tensor->big_endian) swap_bytes(stored, (size_t)bytes, tensor->dtype);
    if (ok && span->f64_as_f32) narrow(stored, out, (size_t)bytes / sizeof(double));
    if (stored != out) free(stored);
    return ok;
}

/* ---- Row-major tensors, a chunk at a time ---- */

static void read_chunk(void *state, size_t index, size_t worker) {
    (void)worker;
    transfer *job = state;
    const int64_t at = (int64_t)index * CHUNK_BYTES;
    fetch(job, job->span->first + at, ql_min(CHUNK_BYTES, job->span->bytes - at),
          job->memory + (job->span->f64_as_f32 ? at / 2 : at));
}

static void write_widened_chunk(void *state, size_t index, size_t worker) {
    (void)worker;
    transfer *job = state;
    const ql_tensor_span *span = job->span;
    const int64_t at = (int64_t)index * CHUNK_BYTES;
    const size_t bytes = (size_t)ql_min(CHUNK_BYTES, span->bytes - at);
    double *stored = ql_allocate(bytes);
    widen((const void *)(job->memory + at / 2), stored, bytes / sizeof(double));
    qloom_error fault;
    if (!ql_disk_write(span->tensor->home, span->tensor->offset + span->first + at, stored, bytes,
                       &fault))
        report(job, &fault);
    free(stored);
}

/* ---- Column-major tensors, a tile at a time ----
 *
 * The file holds one column for each index on the last axis. A tile takes a run of neighbouring
 * columns, so that it writes whole cache lines. */

typedef struct tiling {
    transfer *job;
    int64_t rows, columns; /* of the tensor */
    int64_t first, count;  /* the rows of the span */
    int64_t height, width; /* of a tile */
} tiling;

/* Where the row that the file holds at `position` of each column belongs. */
static int64_t row_major_row(const qloom_shape *shape, int64_t position) {
    if (shape->rank == 2) return position;
    int64_t row = 0;
    for (int axis = 0; axis + 1 < shape->rank; axis++) {
        row = row * shape->extent[axis] + position % shape->extent[axis];
        position /= shape->extent[axis];
    }
    return row;
}

#define GATHER_ALL(size)                                                                           \
    for (int64_t i = 0; i < count; i++) memcpy(out + i * (size), in + i * stride, size)

static void gather(char *out, const char *in, int64_t stride, int64_t count, int64_t item) {
    switch (item) {
    case 1: GATHER_ALL(1); break;
    case 2: GATHER_ALL(2); break;
    case 4: GATHER_ALL(4); break;
    default: GATHER_ALL(8); break;
    }
}

void ql_exchange_axes(void *out, const void *in, const qloom_shape *shape, size_t item_bytes) {
    enum { STRIP = 32 }; /* rows at a time, so that the writes fill cache lines */
    const int64_t rows = shape->extent[shape->rank - 2], columns = shape->extent[shape->rank - 1];
    const int64_t item = (int64_t)item_bytes;
    int64_t count = 0;
    ql_count_elements(shape, &count);
    for (int64_t first = 0; first < count; first += rows * columns)
        for (int64_t top = 0; top < rows; top += STRIP)
            for (int64_t column = 0; column < columns; column++)
                gather((char *)out + (first + column * rows + top) * item,
                       (const char *)in + (first + top * columns + column) * item, columns * item,
                       ql_min(STRIP, rows - top), item);
}

static void read_tile(void *state, size_t index, size_t worker) {
    (void)worker;
    const tiling *grid = state;
    const ql_tensor_span *span = grid->job->span;
    const int64_t down = ql_ceil_div(grid->count, grid->height);
    const int64_t top = (int64_t)index % down * grid->height;
    const int64_t left = (int64_t)index / down * grid->width;
    const int64_t height = ql_min(grid->height, grid->count - top);
    const int64_t width = ql_min(grid->width, grid->columns - left);
    const int64_t stored = span->tensor->dtype->item_bytes;
    const int64_t item = span->f64_as_f32 ? stored / 2 : stored;

    /* Whole columns are one read. Parts of them are spaced to fall in different cache sets. */
    const int64_t columns_a_read = height == grid->rows ? width : 1;
    const int64_t stride = height * item + (height == grid->rows ? 0 : 64);
    char *tile = ql_allocate((size_t)(width * stride));
    bool ok = true;
    for (int64_t column = 0; ok && column < width; column += columns_a_read)
        ok = fetch(grid->job, ((left + column) * grid->rows + grid->first + top) * stored,
                   columns_a_read * height * stored, tile + column * stride);
    for (int64_t row = 0; ok && row < height; row++) {
        const int64_t first = row_major_row(&span->tensor->shape, top + row) * grid->columns + left;
        gather(grid->job->memory + first * item, tile + row * item, stride, width, item);
    }
    free(tile);
}

static void read_column_major(transfer *job, const qloom_parallel *parallel) {
    const ql_tensor *tensor = job->span->tensor;
    tiling grid = {.job = job, .columns = tensor->shape.extent[tensor->shape.rank - 1]};
    grid.rows = tensor->elements / grid.columns;
    const int64_t row_bytes = tensor->bytes / grid.rows;
    grid.first = job->span->first / row_bytes;
    grid.count = job->span->bytes / row_bytes;
    grid.height = ql_min(grid.count, TILE_ROWS);
    grid.width = CHUNK_BYTES / (grid.height * tensor->dtype->item_bytes);
    for_each(parallel, ql_ceil_div(grid.count, grid.height) * ql_ceil_div(grid.columns, grid.width),
             read_tile, &grid);
}

int64_t ql_least_span(const ql_tensor *tensor) {
    if (tensor->decoder) return tensor->decoder->least_elements * tensor->dtype->item_bytes;
    if (!tensor->column_major || tensor->bytes == 0) return tensor->dtype->item_bytes;
    const int64_t rows = tensor->shape.extent[0];
    return tensor->shape.rank == 2 ? tensor->bytes / rows * ql_min(rows, TILE_ROWS) : tensor->bytes;
}

bool ql_read_span(const ql_tensor_span *span, void *memory, const qloom_parallel *parallel,
                  qloom_error *error) {
    if (span->tensor->decoder) return span->tensor->decoder->read(span, memory, parallel, error);
    transfer job = {span, memory, false, error};
    if (span->tensor->column_major && span->bytes > 0)
        read_column_major(&job, parallel);
    else
        for_each(parallel, ql_ceil_div(span->bytes, CHUNK_BYTES), read_chunk, &job);
    return !job.failed;
}

void *ql_read_bytes(const ql_tensor *tensor, int64_t first, int64_t bytes,
                    const qloom_parallel *parallel, qloom_error *error) {
    void *memory = ql_allocate((size_t)bytes);
    if (ql_read_span(&(ql_tensor_span){tensor, first, bytes, false}, memory, parallel, error))
        return memory;
    free(memory);
    return NULL;
}

bool ql_write_span(const ql_tensor_span *span, const void *memory, const qloom_parallel *parallel,
                   qloom_error *error) {
    /* File systems take one writer at a time, so threads help only where there is arithmetic. */
    if (!span->f64_as_f32)
        return ql_disk_write(span->tensor->home, span->tensor->offset + span->first, memory,
                             (size_t)span->bytes, error);
    transfer job = {span, (char *)memory, false, error};
    for_each(parallel, ql_ceil_div(span->bytes, CHUNK_BYTES), write_widened_chunk, &job);
    return !job.failed;
}

/* ---- NaN and infinity: the floats whose exponent bits are all set ---- */

typedef struct scan {
    const char *floats;
    int64_t bytes, item;
    uint64_t exponents, ones; /* of each float in a word: the exponent's bits, and its lowest */
    _Atomic int64_t first;    /* the least byte at which one was found */
} scan;

/* Adding one to a full exponent carries into the sign, for a word of floats at once. */
static bool any_nonfinite(const scan *job, int64_t at, int64_t bytes) {
    const uint64_t exponents = job->exponents, ones = job->ones;
    const char *floats = job->floats + at;
    uint64_t sums = 0, rest = 0;
    for (int64_t i = 0; i < bytes / 8; i++) {
        uint64_t word;
        memcpy(&word, floats + 8 * i, sizeof word);
        sums |= (word & exponents) + ones;
    }
    memcpy(&rest, floats + bytes / 8 * 8, (size_t)(bytes % 8));
    return (sums | ((rest & exponents) + ones)) & (exponents + ones);
}

static void scan_chunk(void *state, size_t index, size_t worker) {
    (void)worker;
    scan *job = state;
    int64_t at = (int64_t)index * CHUNK_BYTES;
    if (!any_nonfinite(job, at, ql_min(CHUNK_BYTES, job->bytes - at))) return;
    while (!any_nonfinite(job, at, job->item)) at += job->item;
    int64_t known = job->first;
    while (at < known && !atomic_compare_exchange_weak(&job->first, &known, at)) {
    }
}

int64_t ql_find_nonfinite(const void *floats, qloom_type type, int64_t count,
                          const qloom_parallel *parallel) {
    static const uint64_t exponents[] = {[QLOOM_F32] = 0x7F8000007F800000,
                                         [QLOOM_F16] = 0x7C007C007C007C00,
                                         [QLOOM_BF16] = 0x7F807F807F807F80,
                                         [QLOOM_F64] = 0x7FF0000000000000};
    const int64_t item = ql_dtype_of(type)->item_bytes, bytes = count * item;
    const uint64_t mask = exponents[type];
    scan job = {floats, bytes, item, mask, mask & ~(mask << 1), bytes};
    for_each(parallel, ql_ceil_div(bytes, CHUNK_BYTES), scan_chunk, &job);
    return job.first < bytes ? job.first / item : -1;
}
