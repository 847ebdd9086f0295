/* One codelet of `qloom gen ggml.q4_0 --op dequantize --isa avx2 --type f32 --pack`.
 * Its macros are in templates/emit/prelude.lua. To write it again: ./dev samples */

/* Records of 32 codes in 18 bytes, to f32. */
CODELET void ql_avx2_decode_4bit_records_53ba8064b2(UNUSED ql_blocks *blocks, const ql_tile *tile) {
    const char *const in_rows = tile->in;
    char *const out_rows = tile->out;
    const ptrdiff_t in_stride = tile->in_stride;
    const ptrdiff_t out_stride = tile->out_stride;
    const size_t rows = tile->rows;
    const size_t cols = tile->cols;
    ROLLED for (size_t row = 0; row < rows; row++) {
        ROLLED for (size_t done = 0; done < cols / 64; done += 8) {
            const size_t count = cols / 64 - done < 8 ? cols / 64 - done : 8;
            const char *const records = ROW(in_rows, in_stride, row) + 36 * done;
            char *const out = ROW(out_rows, out_stride, row) + 256 * done;
            _Alignas(64) char buffer[512];
            ROLLED for (size_t i = 0; i < count; i++) {
                const char *const data = records + 36 * i;
                char *const codes = buffer + 64 * i;
                const u8x32 packed0 = SHUFFLE(LOAD(u8x16, data + 2), LOAD(u8x16, data + 2), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
                const u8x32 bits0 = (u8x32)((u32x8)packed0 >> ((u32x8){0, 0, 0, 0, 4, 4, 4, 4})) & 0xF;
                STORE(u8x32, codes, bits0);
                const u8x32 packed1 = SHUFFLE(LOAD(u8x16, data + 20), LOAD(u8x16, data + 20), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
                const u8x32 bits1 = (u8x32)((u32x8)packed1 >> ((u32x8){0, 0, 0, 0, 4, 4, 4, 4})) & 0xF;
                STORE(u8x32, codes + 32, bits1);
                const u8x32 codes0 = LOAD(u8x32, codes);
                STORE(u8x32, codes, codes0 - 8);
                const u8x32 codes1 = LOAD(u8x32, codes + 32);
                STORE(u8x32, codes + 32, codes1 - 8);
            }
            ESCAPE(buffer);
            ROLLED for (size_t i = 0; i < count; i++) {
                const char *const data = records + 36 * i;
                char *const codes = buffer + 64 * i;
                char *const floats = out + 256 * i;
                const f32x8 level0 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes))[0]})), f32x8);
                f32x8 widened0 = _mm256_cvtph_ps((__m128i)SPLAT(u16x8, SCALAR(uint16_t, data)));
                UNFUSED(widened0);
                f32x8 mul0 = level0 * widened0;
                UNFUSED(mul0);
                STORE(f32x8, floats, mul0);
                const f32x8 level1 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 8))[0]})), f32x8);
                f32x8 mul1 = level1 * widened0;
                UNFUSED(mul1);
                STORE(f32x8, floats + 32, mul1);
                const f32x8 level2 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 16))[0]})), f32x8);
                f32x8 mul2 = level2 * widened0;
                UNFUSED(mul2);
                STORE(f32x8, floats + 64, mul2);
                const f32x8 level3 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 24))[0]})), f32x8);
                f32x8 mul3 = level3 * widened0;
                UNFUSED(mul3);
                STORE(f32x8, floats + 96, mul3);
                const f32x8 level4 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 32))[0]})), f32x8);
                f32x8 widened1 = _mm256_cvtph_ps((__m128i)SPLAT(u16x8, SCALAR(uint16_t, data + 18)));
                UNFUSED(widened1);
                f32x8 mul4 = level4 * widened1;
                UNFUSED(mul4);
                STORE(f32x8, floats + 128, mul4);
                const f32x8 level5 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 40))[0]})), f32x8);
                f32x8 mul5 = level5 * widened1;
                UNFUSED(mul5);
                STORE(f32x8, floats + 160, mul5);
                const f32x8 level6 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 48))[0]})), f32x8);
                f32x8 mul6 = level6 * widened1;
                UNFUSED(mul6);
                STORE(f32x8, floats + 192, mul6);
                const f32x8 level7 = CONVERT((i32x8)_mm256_cvtepi8_epi32((__m128i)((u64x2){((u64x1)LOAD(i8x8, codes + 56))[0]})), f32x8);
                f32x8 mul7 = level7 * widened1;
                UNFUSED(mul7);
                STORE(f32x8, floats + 224, mul7);
            }
        }
    }
}
