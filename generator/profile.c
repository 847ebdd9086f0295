#include "generator/profile.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "scheme/scheme.h"
#include "scheme/text.h"

#define MAGIC "qloom-profile"
#define VERSION "1"

enum { LONGEST_LINE = 256, ID_DIGITS = 16, MOST_KERNELS = 100000, SLOTS = 2 * MOST_KERNELS };

uint64_t ql_scheme_id(const qloom_scheme *scheme) {
    char key[QLOOM_MAX_SCHEME_TEXT];
    ql_scheme_key(ql_scheme_of(scheme), key, sizeof key);
    return ql_hash_text(QL_HASH_START, key);
}

/* The slot that has the kernel, or else the empty one that would get it. */
static uint32_t *slot_for(const ql_profile *profile, ql_kernel_id kernel) {
    for (uint64_t probe = ql_hash(QL_HASH_START, &kernel.scheme, sizeof kernel.scheme);; probe++) {
        uint32_t *slot = &profile->slots[probe % SLOTS];
        if (!*slot) return slot;
        const ql_kernel_id *own = &profile->lines[*slot - 1].kernel;
        if (own->op == kernel.op && own->type == kernel.type && own->scheme == kernel.scheme)
            return slot;
    }
}

/* What AMX adds to AVX-512 has no knobs. */
static const char *tuned_as(const char *isa) {
    return strcmp(isa, "amx") == 0 ? "avx512" : isa;
}

bool ql_profile_suits(const ql_profile *profile, const char *isa) {
    return strcmp(tuned_as(profile->isa), tuned_as(isa)) == 0;
}

const ql_profile_line *ql_profile_find(const ql_profile *profile, ql_kernel_id kernel) {
    const size_t place = profile->count ? *slot_for(profile, kernel) : 0;
    return place ? &profile->lines[place - 1] : NULL;
}

static bool make_room(ql_profile *profile) {
    if (!profile->slots) profile->slots = calloc(SLOTS, sizeof *profile->slots);
    if (!profile->slots) return false;
    /* The capacity is the least power of two that holds the count. */
    const size_t count = profile->count;
    if (count & (count - 1)) return true;
    ql_profile_line *lines = realloc(profile->lines, (count ? 2 * count : 1) * sizeof *lines);
    if (lines) profile->lines = lines;
    return lines != NULL;
}

qloom_status ql_profile_add(ql_profile *profile, const ql_profile_line *line, qloom_error *error) {
    if (profile->count == MOST_KERNELS)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the profile is over the limit of %d kernels",
                       MOST_KERNELS);
    if (!make_room(profile)) return ql_fail(error, QLOOM_BAD_ARGUMENT, "out of memory");
    profile->lines[profile->count++] = *line;
    *slot_for(profile, line->kernel) = (uint32_t)profile->count;
    return QLOOM_OK;
}

void ql_profile_free(ql_profile *profile) {
    free(profile->lines);
    free(profile->slots);
    *profile = (ql_profile){0};
}

/* ---- Writing ---- */

static void print_line(const ql_profile_line *line, char text[LONGEST_LINE]) {
    ql_writer out = ql_writer_on(text, LONGEST_LINE);
    ql_print(&out, "%s %s %016" PRIx64, qloom_op_name(line->kernel.op),
             qloom_type_name(line->kernel.type), line->kernel.scheme);
    for (int k = 0; k < QL_KNOBS; k++)
        if (line->value[k]) ql_print(&out, " %s=%d", ql_knobs[k].name, line->value[k]);
}

/* Of what the profile means, so comments, spacing and line endings count for nothing. */
static uint64_t checksum_of(const ql_profile *profile) {
    uint64_t checksum = ql_hash_text(QL_HASH_START, profile->isa);
    for (size_t i = 0; i < profile->count; i++) {
        char text[LONGEST_LINE];
        print_line(&profile->lines[i], text);
        checksum = ql_hash_text(checksum, text);
    }
    return checksum;
}

void ql_profile_write(const ql_profile *profile, FILE *stream) {
    fprintf(stream, MAGIC " " VERSION "\nisa %s\n\n", profile->isa);
    fputs("# Operation, float type, scheme, and the knobs that beat their defaults.\n", stream);
    for (size_t i = 0; i < profile->count; i++) {
        char text[LONGEST_LINE];
        print_line(&profile->lines[i], text);
        fprintf(stream, "%-60s # %s\n", text, profile->lines[i].note);
    }
    fprintf(stream, "\n# After editing by hand, delete the checksum.\nend %016" PRIx64 "\n",
            checksum_of(profile));
}

/* ---- Reading ---- */

typedef struct profile_reader {
    ql_span rest;
    int number;
    char line[LONGEST_LINE]; /* without its comment */
    char *next;              /* in `line` */
    qloom_error reason;
} profile_reader;

#define REFUSE(in, ...) ql_fail(&(in)->reason, QLOOM_BAD_ARGUMENT, __VA_ARGS__)
#define BLANKS " \t\r"

/* Moves to the next line that has words, or to an empty one at the end. */
static qloom_status take_line(profile_reader *in) {
    do {
        size_t length = 0;
        bool in_comment = false;
        in->number += in->rest.at != in->rest.end;
        for (char c = 0; in->rest.at != in->rest.end && (c = *in->rest.at++) != '\n';) {
            in_comment |= c == '#';
            if (in_comment) continue;
            if ((c < ' ' || c > '~') && c != '\t' && c != '\r')
                return REFUSE(in, "byte 0x%02X is not text", (unsigned char)c);
            if (length + 1 == sizeof in->line) return REFUSE(in, "the line is too long");
            in->line[length++] = c;
        }
        in->line[length] = '\0';
        in->next = in->line + strspn(in->line, BLANKS);
    } while (!*in->next && in->rest.at != in->rest.end);
    return QLOOM_OK;
}

/* Empty at the end of the line. */
static const char *take_word(profile_reader *in) {
    const char *word = in->next;
    in->next += strcspn(word, BLANKS);
    if (*in->next) *in->next++ = '\0';
    in->next += strspn(in->next, BLANKS);
    return word;
}

static bool read_id(const char *word, uint64_t *id) {
    *id = strtoull(word, NULL, 16);
    return strspn(word, "0123456789abcdef") == ID_DIGITS && !word[ID_DIGITS];
}

static qloom_status read_header(profile_reader *in, ql_profile *profile) {
    if (take_line(in) || strcmp(take_word(in), MAGIC) != 0)
        return REFUSE(in, "this is not a profile, which begins with '" MAGIC "'");
    const char *version = take_word(in);
    if (strcmp(version, VERSION) != 0)
        return REFUSE(in, "the profile's version is '%.16s', and this qloom reads " VERSION,
                      version);
    QL_TRY(take_line(in));
    const char *isa = strcmp(take_word(in), "isa") == 0 ? take_word(in) : "";
    if (!*isa || strlen(isa) >= sizeof profile->isa || *in->next)
        return REFUSE(in, "expected 'isa' and the name of one");
    memcpy(profile->isa, isa, strlen(isa) + 1);
    return QLOOM_OK;
}

static qloom_status read_knob(profile_reader *in, ql_profile_line *line) {
    const char *word = take_word(in);
    char known[LONGEST_LINE] = "";
    ql_writer out = ql_writer_on(known, sizeof known);
    for (int k = 0; k < QL_KNOBS; k++) {
        const ql_knob *knob = &ql_knobs[k];
        for (const int *value = knob->values; *value && knob->op == line->kernel.op; value++) {
            char setting[LONGEST_LINE];
            snprintf(setting, sizeof setting, "%s=%d", knob->name, *value);
            ql_print(&out, value == knob->values ? " %s" : "|%s",
                     value == knob->values ? setting : strchr(setting, '=') + 1);
            if (strcmp(word, setting) != 0) continue;
            if (line->value[k]) return REFUSE(in, "%s is set twice", knob->name);
            line->value[k] = *value;
            return QLOOM_OK;
        }
    }
    return REFUSE(in, "'%.40s' is no setting of %s, which has%s", word,
                  qloom_op_name(line->kernel.op), known);
}

static qloom_status read_kernel(profile_reader *in, const char *op, ql_kernel_id *kernel) {
    while (qloom_op_name(kernel->op) && strcmp(qloom_op_name(kernel->op), op) != 0) kernel->op++;
    if (!(QL_TUNED_OPS >> kernel->op & 1))
        return REFUSE(in, "expected quantize, dequantize, matmul or end, not '%.40s'", op);
    const char *type = take_word(in);
    const qloom_type last = kernel->op == QLOOM_MATMUL ? QLOOM_F32 : QLOOM_BF16;
    while (kernel->type <= last && strcmp(qloom_type_name(kernel->type), type) != 0) kernel->type++;
    if (kernel->type > last)
        return REFUSE(in, "expected %s, not '%.40s'",
                      last == QLOOM_F32 ? "f32" : "f32, f16 or bf16", type);
    if (read_id(take_word(in), &kernel->scheme)) return QLOOM_OK;
    return REFUSE(in, "expected a scheme's %d hexadecimal digits", ID_DIGITS);
}

static qloom_status read_end(profile_reader *in, const ql_profile *profile) {
    const char *word = take_word(in);
    uint64_t checksum = 0;
    if (*word && (!read_id(word, &checksum) || checksum != checksum_of(profile)))
        return REFUSE(in, "the checksum does not match: the profile is damaged, or was edited "
                          "without deleting the checksum");
    if (!*in->next) QL_TRY(take_line(in));
    return *in->next ? REFUSE(in, "there is more after the end") : QLOOM_OK;
}

static qloom_status read_profile(profile_reader *in, ql_profile *profile) {
    QL_TRY(read_header(in, profile));
    for (;;) {
        QL_TRY(take_line(in));
        const char *first = take_word(in);
        if (!*first) return REFUSE(in, "the profile is cut short: it has no 'end'");
        if (strcmp(first, "end") == 0) return read_end(in, profile);

        ql_profile_line line = {0};
        QL_TRY(read_kernel(in, first, &line.kernel));
        if (ql_profile_find(profile, line.kernel)) return REFUSE(in, "this kernel is listed twice");
        while (*in->next) QL_TRY(read_knob(in, &line));
        QL_TRY(ql_profile_add(profile, &line, &in->reason));
    }
}

qloom_status ql_profile_parse(ql_profile *profile, const char *text, size_t size, const char *path,
                              qloom_error *error) {
    profile_reader in = {.rest = {text, text + size}};
    const size_t mark = strlen(QL_BYTE_ORDER_MARK);
    if (size >= mark && memcmp(text, QL_BYTE_ORDER_MARK, mark) == 0) in.rest.at += mark;
    if (read_profile(&in, profile) == QLOOM_OK) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_ARGUMENT, "%s:%d: %s; `qloom tune` writes a new one", path,
                   in.number ? in.number : 1, in.reason.message);
}
