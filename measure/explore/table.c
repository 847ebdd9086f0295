/* The results, for a terminal. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "measure/explore/explore.h"

static const char INDENT[] = "  ";

typedef struct table {
    const ql_exploration *exploration;
    int name_width;
} table;

/* In characters, since printf pads by bytes. */
static int width_of(const char *name) {
    const ql_label label = ql_printable(name);
    int width = 0;
    for (const char *c = label.text; *c; c++) width += (*c & 0xC0) != 0x80;
    return width;
}

static void make_room_for(table *t, const char *indent, const char *name) {
    const int width = (int)strlen(indent) + width_of(name);
    if (width > t->name_width) t->name_width = width;
}

static void print_name(const table *t, const char *indent, const char *name) {
    const int padding = t->name_width - (int)strlen(indent) - width_of(name);
    printf("%s%s%*s", indent, ql_printable(name).text, padding, "");
}

static void print_heading(const table *t) {
    char batch[32];
    snprintf(batch, sizeof batch, "M=%" PRId64, t->exploration->batch);
    print_name(t, "", "");
    printf(" %6s %9s %9s %6s %9s %8s %7s %7s\n", "bits/", "", "", "SQNR", "largest", "quantize",
           "M=1", batch);
    print_name(t, "", "scheme");
    printf(" %6s %9s %9s %6s %9s %8s %7s %7s  %-5s  %s\n", "weight", "size", "RMSE", "dB", "error",
           "Gelem/s", "GOP/s", "GOP/s", "path", "Pareto front");
}

static void print_score(const table *t, const ql_score *score) {
    static const struct {
        int width, decimals;
    } rates[] = {[QL_QUANTIZING] = {8, 2}, [QL_ONE_ROW] = {7, 1}, [QL_BATCH] = {7, 1}};
    printf(" %6.3f %9s %9.3e %6.2f %9.3e", ql_bits_per_weight(score),
           ql_size_label(score->bytes).text, ql_rmse(score), ql_sqnr(score), score->largest);
    for (ql_speed speed = 0; speed < QL_SPEEDS; speed++) {
        const double rate = ql_rate(t->exploration, score, speed);
        if (isnan(rate))
            printf(" %*s", rates[speed].width, "-");
        else
            printf(" %*.*f", rates[speed].width, rates[speed].decimals, rate);
    }
}

static void print_verdict(const table *t, const ql_candidate *candidate) {
    static const char *const fronts[2][2] = {{NULL, "speed"}, {"size", "size, speed"}};
    const char *path = candidate->path ? candidate->path : "-";
    const char *front =
        fronts[candidate->on_front[QL_SIZE_FRONT]][candidate->on_front[QL_SPEED_FRONT]];
    if (!ql_is_comparable(t->exploration, candidate))
        printf("  %-5s  (fits %" PRId64 " of %zu tensors)", path, candidate->total.matrices,
               t->exploration->matrix_count);
    else if (front)
        printf("  %-5s  * %s", path, front);
    else
        printf("  %s", path);
}

static void print_total(const table *t, const ql_candidate *candidate) {
    print_name(t, "", candidate->name);
    if (candidate->total.matrices > 0) {
        print_score(t, &candidate->total);
        print_verdict(t, candidate);
    } else {
        fputs("  fits no tensor", stdout);
    }
    putchar('\n');
}

static void print_cell(const table *t, const ql_matrix *matrix, const ql_attempt *cell) {
    print_name(t, INDENT, matrix->weight->name);
    if (cell->misfit)
        printf("  does not fit: %s", cell->misfit);
    else
        print_score(t, &cell->score);
    putchar('\n');
}

void ql_print_table(const ql_exploration *exploration, bool per_tensor) {
    const size_t listed = per_tensor ? exploration->matrix_count : 0;
    table t = {exploration, .name_width = width_of("scheme")};
    for (size_t i = 0; i < exploration->candidate_count; i++)
        make_room_for(&t, "", exploration->candidates[i].name);
    for (size_t m = 0; m < listed; m++)
        make_room_for(&t, INDENT, exploration->matrices[m].weight->name);

    print_heading(&t);
    for (size_t i = 0; i < exploration->candidate_count; i++) {
        const ql_candidate *candidate = &exploration->candidates[i];
        print_total(&t, candidate);
        for (size_t m = 0; m < listed; m++)
            print_cell(&t, &exploration->matrices[m], &candidate->cells[m]);
    }
}
