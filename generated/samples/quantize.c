/* One codelet of `qloom gen ggml.q4_0 --op quantize --isa avx2 --type f32 --pack`.
 * Its macros are in templates/emit/prelude.lua. To write it again: ./dev samples */

/* f32 to records of 32 codes in 18 bytes. */
CODELET void ql_avx2_encode_4bit_records_2eda1b2e50(UNUSED ql_blocks *blocks, const ql_tile *tile) {
    const char *const in_rows = tile->in;
    char *const out_rows = tile->out;
    const ptrdiff_t in_stride = tile->in_stride;
    const ptrdiff_t out_stride = tile->out_stride;
    const ptrdiff_t ahead = tile->ahead;
    const size_t rows = tile->rows;
    const size_t cols = tile->cols;
    const size_t first = tile->first;
    const size_t pitch = tile->pitch;
    char *const coef0 = (char *)blocks->coef[0];
    char *const field0 = (char *)blocks->field[0];
    ROLLED for (size_t row = 0; row < rows; row++) {
        const char *in = ROW(in_rows, in_stride, row);
        char *data = ROW(out_rows, out_stride, row);
        size_t block = first + row * pitch;
        ROLLED for (size_t done = 0; done < cols; done += 64) {
            char codes[64];
            char *const out = codes;
            const size_t col = 0;
            PREFETCH(1, in + 4 * col, ahead);
            PREFETCH(1, in + 4 * col + 64, ahead);
            const f32x8 r0 = SPLAT(f32x8, SCALAR(float, coef0 + 4 * block));
            const f32x8 element0 = LOAD(f32x8, in + 4 * col);
            f32x8 mul0 = element0 * r0;
            UNFUSED(mul0);
            const f32x8 add0 = mul0 + 8.5f;
            const f32x8 element1 = LOAD(f32x8, in + 4 * col + 32);
            f32x8 mul1 = element1 * r0;
            UNFUSED(mul1);
            const f32x8 add1 = mul1 + 8.5f;
            const f32x8 element2 = LOAD(f32x8, in + 4 * col + 64);
            f32x8 mul2 = element2 * r0;
            UNFUSED(mul2);
            const f32x8 add2 = mul2 + 8.5f;
            const f32x8 element3 = LOAD(f32x8, in + 4 * col + 96);
            f32x8 mul3 = element3 * r0;
            UNFUSED(mul3);
            const f32x8 add3 = mul3 + 8.5f;
            const i32x8 whole0 = (i32x8)_mm256_cvttps_epi32(add0);
            const i32x8 whole1 = (i32x8)_mm256_cvttps_epi32(add1);
            const i32x8 whole2 = (i32x8)_mm256_cvttps_epi32(add2);
            const i32x8 whole3 = (i32x8)_mm256_cvttps_epi32(add3);
            const i16x16 packed0 = (i16x16)_mm256_packs_epi32((__m256i)whole0, (__m256i)whole1);
            const i16x16 packed1 = (i16x16)_mm256_packs_epi32((__m256i)whole2, (__m256i)whole3);
            const u8x32 packed2 = (u8x32)_mm256_packus_epi16((__m256i)packed0, (__m256i)packed1);
            STORE(u8x32, out + col, (u8x32)_mm256_permutevar8x32_epi32(_mm256_min_epu8((__m256i)SPLAT(u8x32, 0xF), (__m256i)packed2), (__m256i)((i32x8){0, 4, 1, 5, 2, 6, 3, 7})));
            if (RARELY(_mm256_movemask_epi8((__m256i)((i16x16)((i16x16)_mm256_min_epi16((__m256i)packed1, (__m256i)packed0) == -32768))))) {
                const i32x8 q0 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add0, (f32x8)(add0 == add0))));
                const i32x8 q1 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add1, (f32x8)(add1 == add1))));
                const i32x8 q2 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add2, (f32x8)(add2 == add2))));
                const i32x8 q3 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add3, (f32x8)(add3 == add3))));
                const i16x16 packed3 = (i16x16)_mm256_packs_epi32((__m256i)q0, (__m256i)q1);
                const i16x16 packed4 = (i16x16)_mm256_packs_epi32((__m256i)q2, (__m256i)q3);
                const u8x32 packed5 = (u8x32)_mm256_packus_epi16((__m256i)packed3, (__m256i)packed4);
                STORE(u8x32, out + col, (u8x32)_mm256_permutevar8x32_epi32((__m256i)packed5, (__m256i)((i32x8){0, 4, 1, 5, 2, 6, 3, 7})));
            }
            PREFETCH(1, in + 4 * (col + 32), ahead);
            PREFETCH(1, in + 4 * (col + 32) + 64, ahead);
            const f32x8 r1 = SPLAT(f32x8, SCALAR(float, coef0 + 4 * (block + 1)));
            const f32x8 element4 = LOAD(f32x8, in + 4 * (col + 32));
            f32x8 mul4 = element4 * r1;
            UNFUSED(mul4);
            const f32x8 add4 = mul4 + 8.5f;
            const f32x8 element5 = LOAD(f32x8, in + 4 * (col + 32) + 32);
            f32x8 mul5 = element5 * r1;
            UNFUSED(mul5);
            const f32x8 add5 = mul5 + 8.5f;
            const f32x8 element6 = LOAD(f32x8, in + 4 * (col + 32) + 64);
            f32x8 mul6 = element6 * r1;
            UNFUSED(mul6);
            const f32x8 add6 = mul6 + 8.5f;
            const f32x8 element7 = LOAD(f32x8, in + 4 * (col + 32) + 96);
            f32x8 mul7 = element7 * r1;
            UNFUSED(mul7);
            const f32x8 add7 = mul7 + 8.5f;
            const i32x8 whole4 = (i32x8)_mm256_cvttps_epi32(add4);
            const i32x8 whole5 = (i32x8)_mm256_cvttps_epi32(add5);
            const i32x8 whole6 = (i32x8)_mm256_cvttps_epi32(add6);
            const i32x8 whole7 = (i32x8)_mm256_cvttps_epi32(add7);
            const i16x16 packed6 = (i16x16)_mm256_packs_epi32((__m256i)whole4, (__m256i)whole5);
            const i16x16 packed7 = (i16x16)_mm256_packs_epi32((__m256i)whole6, (__m256i)whole7);
            const u8x32 packed8 = (u8x32)_mm256_packus_epi16((__m256i)packed6, (__m256i)packed7);
            STORE(u8x32, out + col + 32, (u8x32)_mm256_permutevar8x32_epi32(_mm256_min_epu8((__m256i)SPLAT(u8x32, 0xF), (__m256i)packed8), (__m256i)((i32x8){0, 4, 1, 5, 2, 6, 3, 7})));
            if (RARELY(_mm256_movemask_epi8((__m256i)((i16x16)((i16x16)_mm256_min_epi16((__m256i)packed7, (__m256i)packed6) == -32768))))) {
                const i32x8 q4 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add4, (f32x8)(add4 == add4))));
                const i32x8 q5 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add5, (f32x8)(add5 == add5))));
                const i32x8 q6 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add6, (f32x8)(add6 == add6))));
                const i32x8 q7 = (i32x8)_mm256_cvttps_epi32(_mm256_min_ps(SPLAT(f32x8, 15.0f), _mm256_blendv_ps(SPLAT(f32x8, 8.0f), add7, (f32x8)(add7 == add7))));
                const i16x16 packed9 = (i16x16)_mm256_packs_epi32((__m256i)q4, (__m256i)q5);
                const i16x16 packed10 = (i16x16)_mm256_packs_epi32((__m256i)q6, (__m256i)q7);
                const u8x32 packed11 = (u8x32)_mm256_packus_epi16((__m256i)packed9, (__m256i)packed10);
                STORE(u8x32, out + col + 32, (u8x32)_mm256_permutevar8x32_epi32((__m256i)packed11, (__m256i)((i32x8){0, 4, 1, 5, 2, 6, 3, 7})));
            }
            in += 256;
            COPY(data, field0 + 2 * block, 2);
            const u8x16 bytes0 = LOAD(u8x16, codes);
            const u8x16 bytes1 = LOAD(u8x16, codes + 16);
            STORE(u8x16, data + 2, (bytes0 & 0xF) | ((u8x16)((u16x8)bytes1 << 4) & 0xF0));
            COPY(data + 18, field0 + 2 * (block + 1), 2);
            const u8x16 bytes2 = LOAD(u8x16, codes + 32);
            const u8x16 bytes3 = LOAD(u8x16, codes + 48);
            STORE(u8x16, data + 20, (bytes2 & 0xF) | ((u8x16)((u16x8)bytes3 << 4) & 0xF0));
            data += 36;
            block += 2;
        }
    }
}
