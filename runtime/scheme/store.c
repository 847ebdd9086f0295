/* The key store: the records that codes are kept in, and where that leaves the zero points. */
#include "scheme/settings.h"

static void set_dense(ql_format *format, int unit_bytes) {
    format->unit_bytes = unit_bytes;
    format->record_codes = 1;
    while (format->record_codes * format->bits % (8 * unit_bytes) != 0) format->record_codes++;
    format->record_bytes = format->record_codes * format->bits / 8;
}

static void set_native(ql_scheme *scheme) {
    ql_format *format = &scheme->format;
    scheme->store = QL_STORE_NATIVE;
    format->record_codes = 1;
    format->record_bytes = format->unit_bytes = (int)ql_type_size(format->code_type);
}

/* A dense stream padded to whole blocks is an explicit store of one piece. */
static bool set_whole_blocks(const ql_settings *settings, ql_scheme *scheme) {
    const int bits = scheme->format.bits, block = scheme->format.block;
    if (scheme->format.blocking != QL_BLOCK_RUN || block > QL_MAX_RECORD_CODES)
        return ql_bad_value(settings, QL_KEY_STORE,
                            "it needs block=N, with N up to %d; for other blocks use store=u8",
                            QL_MAX_RECORD_CODES);
    char text[sizeof "bytes=512;codes=16@0(256:16)"];
    ql_writer out = ql_writer_on(text, sizeof text);
    ql_print(&out, "bytes=%d;codes=%d@0(%d:%d)", (block * bits + 7) / 8, bits, block, bits);
    return ql_read_slices(ql_span_of(text), scheme, settings->error);
}

/* With a grid, a block's entries and then its signs are such a store. */
static bool set_entries_and_signs(const ql_settings *settings, ql_scheme *scheme) {
    const ql_vectors *v = &scheme->format.vectors;
    const int entries = scheme->format.block / v->length, runs = scheme->format.block / v->run;
    const int end = entries * v->entry_bits;
    char text[sizeof "bytes=64;entries=16@0(16:16);signs=8@32.0(8:8)"];
    ql_writer out = ql_writer_on(text, sizeof text);
    ql_print(&out, "bytes=%d;entries=%d@0(%d:%d);signs=%d@%d.%d(%d:%d)",
             (end + runs * v->sign_bits + 7) / 8, v->entry_bits, entries, v->entry_bits,
             v->sign_bits, end / 8, end % 8, runs, v->sign_bits);
    return ql_read_slices(ql_span_of(text), scheme, settings->error);
}

static bool read_grid_store(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const forms[] = {"u8", "block", "(bytes=N;entries=...;signs=...)", NULL};
    const ql_span store = settings->value[QL_KEY_STORE];
    ql_span slices;
    if (!store.at || ql_is(store, "u8") || ql_is(store, "block"))
        return set_entries_and_signs(settings, scheme);
    if (!ql_unwrap(store, "", &slices)) return ql_bad_form(settings, QL_KEY_STORE, forms);
    return ql_read_slices(slices, scheme, settings->error);
}

static bool read_explicit(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const forms[] = {"u8", "u32", "native", "block", "(bytes=N;codes=...)",
                                        NULL};
    const ql_span store = settings->value[QL_KEY_STORE];
    ql_span slices;
    if (ql_is(store, "block")) return set_whole_blocks(settings, scheme);
    if (!ql_unwrap(store, "", &slices)) return ql_bad_form(settings, QL_KEY_STORE, forms);
    return ql_read_slices(slices, scheme, settings->error);
}

static void place_plain_zero(ql_scheme *scheme) {
    ql_format *format = &scheme->format;
    ql_field_format *zero = &format->field[QLOOM_ZERO];
    const int type_bits = 8 * (int)ql_type_size(format->code_type);
    if (zero->placement == QL_INLINE) return;
    if (scheme->store == QL_STORE_NATIVE || (format->bits == type_bits && format->unit_bytes == 1))
        *zero =
            (ql_field_format){.placement = QL_ARRAY, .type = format->code_type, .bits = type_bits};
}

bool ql_read_store(const ql_settings *settings, ql_scheme *scheme) {
    const ql_span store = settings->value[QL_KEY_STORE];
    ql_format *format = &scheme->format;
    const bool plain_zero = scheme->zero == QL_ZERO_INT && !scheme->zero_is_typed;
    if (plain_zero)
        format->field[QLOOM_ZERO] = (ql_field_format){
            .placement = QL_PACKED, .type = format->code_type, .bits = format->bits};

    if (scheme->grid) {
        if (!read_grid_store(settings, scheme)) return false;
    } else if (!store.at || ql_is(store, "u8")) {
        set_dense(format, 1);
    } else if (ql_is(store, "u32")) {
        set_dense(format, 4);
    } else if (ql_is(store, "native")) {
        set_native(scheme);
    } else if (!read_explicit(settings, scheme)) {
        return false;
    }

    if (plain_zero) place_plain_zero(scheme);
    return ql_read_zero_layout(settings, format);
}

void ql_print_store(ql_writer *out, const ql_scheme *scheme) {
    if (ql_has_slices(scheme)) {
        ql_print(out, ",store=(");
        ql_print_slices(out, scheme);
        ql_print(out, ")");
    } else if (scheme->store == QL_STORE_NATIVE) {
        ql_print(out, ",store=native");
    } else if (scheme->format.unit_bytes == 4) {
        ql_print(out, ",store=u32");
    }
}
