/* One codelet of `qloom gen ggml.q4_0 --op matmul --isa avx512 --type f32 --pack`.
 * Its macros are in templates/emit/prelude.lua. To write it again: ./dev samples */

/* 1 x 32 rows, groups of 32, 32 in 576 bytes, planes 4 ^ 0, in chains of 32 columns. */
CODELET void ql_avx512_multiply_bytes_1x32_8cd039a810(const ql_strip *strip) {
    const char *const first_codes = strip->codes;
    const char *const token0 = strip->token[0];
    const ptrdiff_t panel_stride = strip->panel_stride;
    const ptrdiff_t ahead = strip->ahead;
    const size_t units = strip->units;
    const size_t panels = strip->panels;
    const bool into_l1 = strip->into_l1;
    char *const first_totals = (char *)strip->totals;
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
            const i32x16 start0 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 60)) >> 4;
            i32x16 sum0 = start0;
            i32x16 sum1 = start0;
            u8x64 held0 = LOAD(u8x64, codes);
            UNFUSED(held0);
            u8x64 held1 = LOAD(u8x64, codes + 64);
            UNFUSED(held1);
            const u8x64 w0 = held0 & 0xF;
            const u8x64 w1 = held1 & 0xF;
            const i32x16 x0 = SPLAT(i32x16, SCALAR(int32_t, token0 + at));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w0, (__m512i)x0);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w1, (__m512i)x0);
            PIN(sum1);
            u8x64 held2 = LOAD(u8x64, codes + 128);
            UNFUSED(held2);
            u8x64 held3 = LOAD(u8x64, codes + 64 + 128);
            UNFUSED(held3);
            const u8x64 w2 = held2 & 0xF;
            const u8x64 w3 = held3 & 0xF;
            const i32x16 x1 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 4));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w2, (__m512i)x1);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w3, (__m512i)x1);
            PIN(sum1);
            u8x64 held4 = LOAD(u8x64, codes + 256);
            UNFUSED(held4);
            u8x64 held5 = LOAD(u8x64, codes + 64 + 256);
            UNFUSED(held5);
            const u8x64 w4 = held4 & 0xF;
            const u8x64 w5 = held5 & 0xF;
            const i32x16 x2 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 8));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w4, (__m512i)x2);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w5, (__m512i)x2);
            PIN(sum1);
            u8x64 held6 = LOAD(u8x64, codes + 384);
            UNFUSED(held6);
            u8x64 held7 = LOAD(u8x64, codes + 64 + 384);
            UNFUSED(held7);
            const u8x64 w6 = held6 & 0xF;
            const u8x64 w7 = held7 & 0xF;
            const i32x16 x3 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 12));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w6, (__m512i)x3);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w7, (__m512i)x3);
            PIN(sum1);
            const u8x64 w8 = (u8x64)((u16x32)held0 >> 4) & 0xF;
            const u8x64 w9 = (u8x64)((u16x32)held1 >> 4) & 0xF;
            const i32x16 x4 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 32));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w8, (__m512i)x4);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w9, (__m512i)x4);
            PIN(sum1);
            const u8x64 w10 = (u8x64)((u16x32)held2 >> 4) & 0xF;
            const u8x64 w11 = (u8x64)((u16x32)held3 >> 4) & 0xF;
            const i32x16 x5 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 36));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w10, (__m512i)x5);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w11, (__m512i)x5);
            PIN(sum1);
            const u8x64 w12 = (u8x64)((u16x32)held4 >> 4) & 0xF;
            const u8x64 w13 = (u8x64)((u16x32)held5 >> 4) & 0xF;
            const i32x16 x6 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 40));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w12, (__m512i)x6);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w13, (__m512i)x6);
            PIN(sum1);
            const u8x64 w14 = (u8x64)((u16x32)held6 >> 4) & 0xF;
            const u8x64 w15 = (u8x64)((u16x32)held7 >> 4) & 0xF;
            const i32x16 x7 = SPLAT(i32x16, SCALAR(int32_t, token0 + at + 44));
            sum0 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum0, (__m512i)w14, (__m512i)x7);
            PIN(sum0);
            sum1 = (i32x16)_mm512_dpbusd_epi32((__m512i)sum1, (__m512i)w15, (__m512i)x7);
            PIN(sum1);
            f32x16 widened0 = _mm512_cvtph_ps((__m256i)LOAD(u16x16, codes + 512));
            UNFUSED(widened0);
            STORE(f32x16, totals, _mm512_fmadd_ps(CONVERT(sum0, f32x16) * SPLAT(f32x16, SCALAR(float, token0 + at + 16)), widened0, LOAD(f32x16, totals)));
            f32x16 widened1 = _mm512_cvtph_ps((__m256i)LOAD(u16x16, codes + 512 + 32));
            UNFUSED(widened1);
            STORE(f32x16, totals + 64, _mm512_fmadd_ps(CONVERT(sum1, f32x16) * SPLAT(f32x16, SCALAR(float, token0 + at + 16)), widened1, LOAD(f32x16, totals + 64)));
            if (++stream >= panels) break;
        }
        if (++unit >= units) break;
    }
}
