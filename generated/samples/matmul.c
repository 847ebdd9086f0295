/* One codelet of `qloom gen ggml.q4_0 --op matmul --isa avx512 --type f32 --pack`.
 * Its macros are in templates/emit/prelude.lua. To write it again: ./dev samples */

/* 1 x 32 rows, groups of 32, 32 in 576 bytes, planes 4 ^ 0, in chains of 32 columns. */
CODELET void ql_avx512_multiply_bytes_1x32_7fd4850351(const ql_strip *strip) {
    const char *const first_codes = strip->codes;
    const char *const token0 = strip->token[0];
    const ptrdiff_t panel_stride = strip->panel_stride;
    const ptrdiff_t ahead = strip->ahead;
    const size_t units = strip->units;
    const size_t panels = strip->panels;
    const bool into_l1 = strip->into_l1;
    char *const first_totals = (char *)strip->totals;
    if (panels == 1) {
        f32x16 held0 = LOAD(f32x16, first_totals);
        f32x16 held1 = LOAD(f32x16, first_totals + 64);
        ROLLED for (size_t unit = 0; 1;) {
            const ptrdiff_t fields_offset = 0;
            const size_t at = unit * 64;
            const char *const codes = first_codes + fields_offset + unit * 576;
            if (into_l1) {
                PREFETCH(1, codes, ahead);
                PREFETCH(1, codes + 64, ahead);
                PREFETCH(1, codes + 128, ahead);
                PREFETCH(1, codes + 192, ahead);
                PREFETCH(1, codes + 256, ahead);
                PREFETCH(1, codes + 320, ahead);
                PREFETCH(1, codes + 384, ahead);
                PREFETCH(1, codes + 448, ahead);
                PREFETCH(1, codes + 512, ahead);
            }
            else {
                PREFETCH(2, codes, ahead);
                PREFETCH(2, codes + 64, ahead);
                PREFETCH(2, codes + 128, ahead);
                PREFETCH(2, codes + 192, ahead);
                PREFETCH(2, codes + 256, ahead);
                PREFETCH(2, codes + 320, ahead);
                PREFETCH(2, codes + 384, ahead);
                PREFETCH(2, codes + 448, ahead);
                PREFETCH(2, codes + 512, ahead);
            }
            const i32x16 start0 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 60)) >> 4;
            i32x16 sum0 = start0;
            i32x16 sum1 = start0;
            u8x64 held2 = LOAD(u8x64, codes);
            UNFUSED(held2);
            u8x64 held3 = LOAD(u8x64, codes + 64);
            UNFUSED(held3);
            const u8x64 w0 = held2 & 0xF;
            const u8x64 w1 = held3 & 0xF;
            const i32x16 x0 = SPLAT(i32x16, SCALAR(int32_t, token0 + at));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w0, (__m512i)x0);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w1, (__m512i)x0);
            PIN(sum1);
            u8x64 held4 = LOAD(u8x64, codes + 128);
            UNFUSED(held4);
            u8x64 held5 = LOAD(u8x64, codes + 64 + 128);
            UNFUSED(held5);
            const u8x64 w2 = held4 & 0xF;
            const u8x64 w3 = held5 & 0xF;
            const i32x16 x1 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 4));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w2, (__m512i)x1);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w3, (__m512i)x1);
            PIN(sum1);
            u8x64 held6 = LOAD(u8x64, codes + 256);
            UNFUSED(held6);
            u8x64 held7 = LOAD(u8x64, codes + 64 + 256);
            UNFUSED(held7);
            const u8x64 w4 = held6 & 0xF;
            const u8x64 w5 = held7 & 0xF;
            const i32x16 x2 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 8));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w4, (__m512i)x2);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w5, (__m512i)x2);
            PIN(sum1);
            u8x64 held8 = LOAD(u8x64, codes + 384);
            UNFUSED(held8);
            u8x64 held9 = LOAD(u8x64, codes + 64 + 384);
            UNFUSED(held9);
            const u8x64 w6 = held8 & 0xF;
            const u8x64 w7 = held9 & 0xF;
            const i32x16 x3 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 12));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w6, (__m512i)x3);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w7, (__m512i)x3);
            PIN(sum1);
            const u8x64 w8 = (u8x64)((u16x32)held2 >> 4) & 0xF;
            const u8x64 w9 = (u8x64)((u16x32)held3 >> 4) & 0xF;
            const i32x16 x4 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 32));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w8, (__m512i)x4);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w9, (__m512i)x4);
            PIN(sum1);
            const u8x64 w10 = (u8x64)((u16x32)held4 >> 4) & 0xF;
            const u8x64 w11 = (u8x64)((u16x32)held5 >> 4) & 0xF;
            const i32x16 x5 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 36));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w10, (__m512i)x5);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w11, (__m512i)x5);
            PIN(sum1);
            const u8x64 w12 = (u8x64)((u16x32)held6 >> 4) & 0xF;
            const u8x64 w13 = (u8x64)((u16x32)held7 >> 4) & 0xF;
            const i32x16 x6 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 40));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w12, (__m512i)x6);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w13, (__m512i)x6);
            PIN(sum1);
            const u8x64 w14 = (u8x64)((u16x32)held8 >> 4) & 0xF;
            const u8x64 w15 = (u8x64)((u16x32)held9 >> 4) & 0xF;
            const i32x16 x7 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 44));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w14, (__m512i)x7);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w15, (__m512i)x7);
            PIN(sum1);
            f32x16 widened0 = _mm512_cvtph_ps((__m256i)LOAD(u16x16, codes + 512));
            UNFUSED(widened0);
            held0 = _mm512_fmadd_ps(CONVERT(sum0, f32x16) * SPLAT(f32x16, SCALAR(float, token0 + at + 16)), widened0, held0);
            f32x16 widened1 = _mm512_cvtph_ps((__m256i)LOAD(u16x16, codes + 512 + 32));
            UNFUSED(widened1);
            held1 = _mm512_fmadd_ps(CONVERT(sum1, f32x16) * SPLAT(f32x16, SCALAR(float, token0 + at + 16)), widened1, held1);
            if (++unit >= units) break;
        }
        STORE(f32x16, first_totals, held0);
        STORE(f32x16, first_totals + 64, held1);
    }
    else {
        ROLLED for (size_t unit = 0; 1;) {
            ROLLED for (size_t stream = 0; 1;) {
                const ptrdiff_t fields_offset = (ptrdiff_t)stream * panel_stride;
                const size_t at = unit * 64;
                const char *const codes = first_codes + fields_offset + unit * 576;
                if (into_l1) {
                    PREFETCH(1, codes, ahead);
                    PREFETCH(1, codes + 64, ahead);
                    PREFETCH(1, codes + 128, ahead);
                    PREFETCH(1, codes + 192, ahead);
                    PREFETCH(1, codes + 256, ahead);
                    PREFETCH(1, codes + 320, ahead);
                    PREFETCH(1, codes + 384, ahead);
                    PREFETCH(1, codes + 448, ahead);
                    PREFETCH(1, codes + 512, ahead);
                }
                else {
                    PREFETCH(2, codes, ahead);
                    PREFETCH(2, codes + 64, ahead);
                    PREFETCH(2, codes + 128, ahead);
                    PREFETCH(2, codes + 192, ahead);
                    PREFETCH(2, codes + 256, ahead);
                    PREFETCH(2, codes + 320, ahead);
                    PREFETCH(2, codes + 384, ahead);
                    PREFETCH(2, codes + 448, ahead);
                    PREFETCH(2, codes + 512, ahead);
                }
                char *const totals = first_totals + 128 * stream;
                const i32x16 start1 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 60)) >> 4;
                i32x16 sum2 = start1;
                i32x16 sum3 = start1;
                u8x64 held10 = LOAD(u8x64, codes);
                UNFUSED(held10);
                u8x64 held11 = LOAD(u8x64, codes + 64);
                UNFUSED(held11);
                const u8x64 w16 = held10 & 0xF;
                const u8x64 w17 = held11 & 0xF;
                const i32x16 x8 = SPLAT(i32x16, SCALAR(int32_t, token0 + at));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w16, (__m512i)x8);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w17, (__m512i)x8);
                PIN(sum3);
                u8x64 held12 = LOAD(u8x64, codes + 128);
                UNFUSED(held12);
                u8x64 held13 = LOAD(u8x64, codes + 64 + 128);
                UNFUSED(held13);
                const u8x64 w18 = held12 & 0xF;
                const u8x64 w19 = held13 & 0xF;
                const i32x16 x9 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 4));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w18, (__m512i)x9);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w19, (__m512i)x9);
                PIN(sum3);
                u8x64 held14 = LOAD(u8x64, codes + 256);
                UNFUSED(held14);
                u8x64 held15 = LOAD(u8x64, codes + 64 + 256);
                UNFUSED(held15);
                const u8x64 w20 = held14 & 0xF;
                const u8x64 w21 = held15 & 0xF;
                const i32x16 x10 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 8));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w20, (__m512i)x10);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w21, (__m512i)x10);
                PIN(sum3);
                u8x64 held16 = LOAD(u8x64, codes + 384);
                UNFUSED(held16);
                u8x64 held17 = LOAD(u8x64, codes + 64 + 384);
                UNFUSED(held17);
                const u8x64 w22 = held16 & 0xF;
                const u8x64 w23 = held17 & 0xF;
                const i32x16 x11 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 12));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w22, (__m512i)x11);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w23, (__m512i)x11);
                PIN(sum3);
                const u8x64 w24 = (u8x64)((u16x32)held10 >> 4) & 0xF;
                const u8x64 w25 = (u8x64)((u16x32)held11 >> 4) & 0xF;
                const i32x16 x12 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 32));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w24, (__m512i)x12);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w25, (__m512i)x12);
                PIN(sum3);
                const u8x64 w26 = (u8x64)((u16x32)held12 >> 4) & 0xF;
                const u8x64 w27 = (u8x64)((u16x32)held13 >> 4) & 0xF;
                const i32x16 x13 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 36));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w26, (__m512i)x13);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w27, (__m512i)x13);
                PIN(sum3);
                const u8x64 w28 = (u8x64)((u16x32)held14 >> 4) & 0xF;
                const u8x64 w29 = (u8x64)((u16x32)held15 >> 4) & 0xF;
                const i32x16 x14 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 40));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w28, (__m512i)x14);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w29, (__m512i)x14);
                PIN(sum3);
                const u8x64 w30 = (u8x64)((u16x32)held16 >> 4) & 0xF;
                const u8x64 w31 = (u8x64)((u16x32)held17 >> 4) & 0xF;
                const i32x16 x15 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 44));
                sum2 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum2, (__m512i)w30, (__m512i)x15);
                PIN(sum2);
                sum3 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum3, (__m512i)w31, (__m512i)x15);
                PIN(sum3);
                f32x16 widened2 = _mm512_cvtph_ps((__m256i)LOAD(u16x16, codes + 512));
                UNFUSED(widened2);
                STORE(f32x16, totals, _mm512_fmadd_ps(CONVERT(sum2, f32x16) * SPLAT(f32x16, SCALAR(float, token0 + at + 16)), widened2, LOAD(f32x16, totals)));
                f32x16 widened3 = _mm512_cvtph_ps((__m256i)LOAD(u16x16, codes + 512 + 32));
                UNFUSED(widened3);
                STORE(f32x16, totals + 64, _mm512_fmadd_ps(CONVERT(sum3, f32x16) * SPLAT(f32x16, SCALAR(float, token0 + at + 16)), widened3, LOAD(f32x16, totals + 64)));
                if (++stream >= panels) break;
            }
            if (++unit >= units) break;
        }
    }
}
