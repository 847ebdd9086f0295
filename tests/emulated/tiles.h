/* Included before generated C, this runs its AMX intrinsics on a plain model of the tile unit, as
 * Intel's manual describes it. Whatever would fault on the CPU aborts. */
#include <immintrin.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every file of a pack has these, and they must share one unit. */
#define SHARED __attribute__((weak, noinline))

enum { TILES = 8, TILE_ROWS = 16, TILE_ROW_BYTES = 64 };

SHARED void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "the tile unit faults unless %s\n", what);
    abort();
}

__attribute__((weak)) _Thread_local struct {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes;
    uint8_t tile[TILES][TILE_ROWS][TILE_ROW_BYTES];
} tile_unit;

__attribute__((destructor)) static void check_release(void) {
    if (tile_unit.shapes.palette == 0) return;
    fputs("the tiles' configuration was not put back\n", stderr);
    abort();
}

SHARED void model_loadconfig(const void *shapes) {
    static const uint8_t zeros[sizeof tile_unit.shapes.reserved];
    memset(&tile_unit, 0, sizeof tile_unit);
    if (*(const uint8_t *)shapes == 0) return;
    memcpy(&tile_unit.shapes, shapes, sizeof tile_unit.shapes);
    require(tile_unit.shapes.palette == 1, "the palette is 0 or 1");
    require(memcmp(tile_unit.shapes.reserved, zeros, sizeof zeros) == 0, "reserved bytes are 0");
    for (int t = 0; t < 16; t++) {
        const int rows = tile_unit.shapes.rows[t], bytes = tile_unit.shapes.bytes[t];
        require(rows <= (t < TILES ? TILE_ROWS : 0) && bytes <= TILE_ROW_BYTES && !rows == !bytes,
                "every tile fits");
    }
}

SHARED int rows_of(int t) {
    require(t < TILES && tile_unit.shapes.rows[t] > 0 && tile_unit.shapes.bytes[t] % 4 == 0,
            "the tile is configured");
    return tile_unit.shapes.rows[t];
}

SHARED void model_zero(int t) {
    (void)rows_of(t);
    memset(tile_unit.tile[t], 0, sizeof tile_unit.tile[t]);
}

SHARED void model_load(int t, const char *from, ptrdiff_t stride) {
    for (int row = 0; row < rows_of(t); row++)
        memcpy(tile_unit.tile[t][row], from + row * stride, tile_unit.shapes.bytes[t]);
}

SHARED void model_store(int t, char *to, ptrdiff_t stride) {
    for (int row = 0; row < rows_of(t); row++)
        memcpy(to + row * stride, tile_unit.tile[t][row], tile_unit.shapes.bytes[t]);
}

/* Adds to four bytes of sums: a row of `a`, times a column of `b` that has `steps` rows. */
typedef void dot_product(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps);

static void dot_bytes(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps, int flip) {
    uint32_t total = 0;
    memcpy(&total, sum, 4);
    for (int k = 0; k < 4 * steps; k++)
        total += (uint32_t)((int8_t)a[k] * ((b[k / 4 * TILE_ROW_BYTES + k % 4] ^ flip) - flip));
    memcpy(sum, &total, 4);
}

SHARED void dot_signed(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps) {
    dot_bytes(sum, a, b, steps, 0x80);
}

SHARED void dot_unsigned(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps) {
    dot_bytes(sum, a, b, steps, 0);
}

static float flushed(float value) {
    return fabsf(value) < 0x1p-126F ? copysignf(0, value) : value;
}

static float bf16_at(const uint8_t *bytes) {
    const uint8_t wide[4] = {0, 0, bytes[0], bytes[1]};
    float value = 0;
    memcpy(&value, wide, 4);
    return flushed(value);
}

/* Even and odd columns are summed apart, and subnormals are zeros. */
SHARED void dot_bf16(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps) {
    float parts[2] = {0}, total = 0;
    for (int k = 0; k < 2 * steps; k++) {
        const float weight = bf16_at(b + k / 2 * TILE_ROW_BYTES + k % 2 * 2);
        parts[k % 2] = flushed(fmaf(bf16_at(a + 2 * k), weight, parts[k % 2]));
    }
    memcpy(&total, sum, 4);
    total = flushed(flushed(total) + flushed(parts[0] + parts[1]));
    memcpy(sum, &total, 4);
}

SHARED void model_multiply(dot_product *dot, int c, int a, int b) {
    const uint16_t *bytes = tile_unit.shapes.bytes;
    require(c != a && c != b && a != b, "a product's tiles differ");
    require(rows_of(c) == rows_of(a) && bytes[a] == 4 * rows_of(b) && bytes[c] == bytes[b],
            "a product's shapes agree");
    for (int row = 0; row < rows_of(c); row++)
        for (int at = 0; at < bytes[c]; at += 4)
            dot(&tile_unit.tile[c][row][at], tile_unit.tile[a][row], &tile_unit.tile[b][0][at],
                rows_of(b));
}

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbssd
#undef _tile_dpbsud
#undef _tile_dpbf16ps
#define _tile_loadconfig model_loadconfig
#define _tile_storeconfig(to) memcpy(to, &tile_unit.shapes, sizeof tile_unit.shapes)
#define _tile_zero model_zero
#define _tile_loadd model_load
#define _tile_stored model_store
#define _tile_dpbssd(c, a, b) model_multiply(dot_signed, c, a, b)
#define _tile_dpbsud(c, a, b) model_multiply(dot_unsigned, c, a, b)
#define _tile_dpbf16ps(c, a, b) model_multiply(dot_bf16, c, a, b)
