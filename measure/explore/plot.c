/* The results as an SVG: error against size, and under it error against speed. */
#include <math.h>
#include <stdlib.h>

#include "measure/explore/explore.h"
#include "models/memory.h"

/* In pixels. The labels of a front stand in a column to the right, where they hide no point. */
enum { LEFT = 64, PLOT_WIDTH = 540, LEAST_HEIGHT = 320, ABOVE = 44, BELOW = 52, BANNER = 28 };
enum { GUTTER = 36, LINE = 16, CHARACTER_WIDTH = 8 };

static const char STYLE[] = "text{font:13px sans-serif;fill:#222}"
                            ".title{font-size:15px;font-weight:bold}"
                            ".grid{stroke:#e8e8e8}.frame{fill:none;stroke:#888}"
                            ".leader{fill:none;stroke:#0b62a4;stroke-opacity:.3}"
                            ".ridge{fill:none;stroke:#0b62a4;stroke-width:1.5}"
                            ".front{fill:#0b62a4}.beaten{fill:#fff;stroke:#777}";

static const struct {
    const char *title, *axis;
} CAPTIONS[] = {
    [QL_SIZE_FRONT] = {"Error against size: best at the top left", "bits per weight"},
    [QL_SPEED_FRONT] = {"Error against speed: best at the top right", "matmul at M=1 (GOP/s)"},
};

static void put_text(FILE *svg, const char *text) {
    const ql_label label = ql_printable(text);
    for (const char *c = label.text; *c; c++) {
        if (*c == '<' || *c == '>' || *c == '&')
            fprintf(svg, "&#%d;", *c);
        else
            fputc(*c, svg);
    }
}

/* ---- Scales ---- */

/* Runs from first * step to last * step. */
typedef struct scale {
    double step;
    long first, last;
} scale;

/* A few round steps that hold the values, with a margin. */
static scale scale_over(double least, double most) {
    if (!(least <= most)) least = most = 1;
    const double margin = fmax(0.02 * (most - least), 0.01 * fmax(fabs(most), 1));
    const double rough = (most - least + 2 * margin) / 8;
    const double power = pow(10, floor(log10(rough)));
    const double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    return (scale){step, lround(floor((least - margin) / step)),
                   lround(ceil((most + margin) / step))};
}

/* From 0 to 1. A scheme that loses nothing sits on the edge. */
static double fraction_of(scale s, double value) {
    return fmin(fmax((value / s.step - (double)s.first) / (double)(s.last - s.first), 0), 1);
}

/* ---- Laying out a panel ---- */

typedef struct point {
    const ql_candidate *candidate;
    double trade_off, sqnr;
    double x, y, label_y;
} point;

typedef struct panel {
    ql_front front;
    point *points; /* those on the front first, from the top down */
    size_t count, labelled;
    scale across, up;
    int height, label_width;
} panel;

static int by_sqnr(const void *left, const void *right) {
    const double a = ((const point *)left)->sqnr, b = ((const point *)right)->sqnr;
    return (a < b) - (a > b);
}

static void gather(panel *p, const ql_exploration *exploration, bool on_front) {
    for (size_t i = 0; i < exploration->candidate_count; i++) {
        const ql_candidate *c = &exploration->candidates[i];
        const double trade_off = ql_trade_off(exploration, &c->total, p->front);
        if (c->on_front[p->front] == on_front && isfinite(trade_off) &&
            ql_is_comparable(exploration, c))
            p->points[p->count++] = (point){c, trade_off, .sqnr = ql_sqnr(&c->total)};
    }
}

static void place_points(panel *p) {
    double left = INFINITY, right = -INFINITY, low = INFINITY, high = -INFINITY;
    for (const point *at = p->points; at < p->points + p->count; at++) {
        left = fmin(left, at->trade_off);
        right = fmax(right, at->trade_off);
        if (!isfinite(at->sqnr)) continue;
        low = fmin(low, at->sqnr);
        high = fmax(high, at->sqnr);
    }
    p->across = scale_over(left, right);
    p->up = scale_over(low, high);
    for (point *at = p->points; at < p->points + p->count; at++) {
        at->x = PLOT_WIDTH * fraction_of(p->across, at->trade_off);
        at->y = p->height * (1 - fraction_of(p->up, at->sqnr));
    }
}

/* Each label is level with its point, unless the one above or the bottom edge is in the way. */
static void place_labels(panel *p) {
    for (size_t i = 0; i < p->labelled; i++) {
        point *at = &p->points[i];
        const double highest = i > 0 ? at[-1].label_y + LINE : 0;
        const double lowest = p->height - LINE * (double)(p->labelled - 1 - i);
        at->label_y = fmin(fmax(at->y, highest), lowest);
        const int length = snprintf(NULL, 0, "%s", ql_printable(at->candidate->name).text);
        if (CHARACTER_WIDTH * length > p->label_width) p->label_width = CHARACTER_WIDTH * length;
    }
}

static panel lay_out(const ql_exploration *exploration, ql_front front) {
    panel p = {front, .points = ql_allocate(exploration->candidate_count * sizeof(point))};
    gather(&p, exploration, true);
    p.labelled = p.count;
    qsort(p.points, p.labelled, sizeof(point), by_sqnr);
    gather(&p, exploration, false);
    p.height = (int)fmax(LEAST_HEIGHT, LINE * (double)p.labelled);
    place_points(&p);
    place_labels(&p);
    return p;
}

/* ---- Drawing ---- */

static void draw_axes(FILE *svg, const panel *p) {
    for (long tick = p->across.first; tick <= p->across.last; tick++) {
        const double value = (double)tick * p->across.step;
        const double x = PLOT_WIDTH * fraction_of(p->across, value);
        fprintf(svg, "<path class='grid' d='M%.1f 0V%d'/>", x, p->height);
        fprintf(svg, "<text x='%.1f' y='%d' text-anchor='middle'>%g</text>\n", x, p->height + 18,
                value);
    }
    for (long tick = p->up.first; tick <= p->up.last; tick++) {
        const double value = (double)tick * p->up.step;
        const double y = p->height * (1 - fraction_of(p->up, value));
        fprintf(svg, "<path class='grid' d='M0 %.1fH%d'/>", y, PLOT_WIDTH);
        fprintf(svg, "<text x='-8' y='%.1f' text-anchor='end'>%g</text>\n", y + 4, value);
    }
    fprintf(svg,
            "<rect class='frame' width='%d' height='%d'/>\n"
            "<text class='title' y='-12'>%s</text>\n"
            "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n"
            "<text transform='rotate(-90)' x='%d' y='-44' text-anchor='middle'>"
            "signal over error, SQNR (dB)</text>\n",
            PLOT_WIDTH, p->height, CAPTIONS[p->front].title, PLOT_WIDTH / 2, p->height + 40,
            CAPTIONS[p->front].axis, -p->height / 2);
}

static void draw_front(FILE *svg, const panel *p) {
    const point *end = p->points + p->labelled;
    fputs("<polyline class='ridge' points='", svg);
    for (const point *at = p->points; at < end; at++) fprintf(svg, "%.1f,%.1f ", at->x, at->y);
    fputs("'/>\n", svg);
    for (const point *at = p->points; at < end; at++) {
        fprintf(svg, "<path class='leader' d='M%.1f %.1fH%dL%d %.1f'/>", at->x, at->y, PLOT_WIDTH,
                PLOT_WIDTH + GUTTER - 4, at->label_y);
        fprintf(svg, "<text x='%d' y='%.1f'>", PLOT_WIDTH + GUTTER, at->label_y + 4);
        put_text(svg, at->candidate->name);
        fputs("</text>\n", svg);
    }
}

static const char *worst_tensor(const ql_exploration *exploration, const ql_attempt *cells) {
    size_t worst = 0;
    for (size_t m = 1; m < exploration->matrix_count; m++)
        if (cells[worst].misfit || ql_sqnr(&cells[m].score) < ql_sqnr(&cells[worst].score))
            worst = m;
    return exploration->matrices[worst].weight->name;
}

/* From the last, so that the front ends up on top. A point's title shows under the pointer. */
static void draw_points(FILE *svg, const ql_exploration *exploration, const panel *p) {
    for (size_t i = p->count; i-- > 0;) {
        const point *at = &p->points[i];
        fprintf(svg, "<circle class='%s' cx='%.1f' cy='%.1f' r='4'><title>",
                i < p->labelled ? "front" : "beaten", at->x, at->y);
        put_text(svg, at->candidate->name);
        fprintf(svg, ": %.2f dB, lowest in ", at->sqnr);
        put_text(svg, worst_tensor(exploration, at->candidate->cells));
        fputs("</title></circle>\n", svg);
    }
}

void ql_draw_plot(const ql_exploration *exploration, FILE *svg) {
    panel panels[QL_FRONTS];
    int width = 0, height = BANNER;
    for (ql_front front = 0; front < QL_FRONTS; front++) {
        panels[front] = lay_out(exploration, front);
        width = (int)fmax(width, LEFT + PLOT_WIDTH + GUTTER + panels[front].label_width + LINE);
        height += ABOVE + panels[front].height + BELOW;
    }
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'>\n"
            "<style>%s</style>\n<rect width='100%%' height='100%%' fill='#fff'/>\n"
            "<text x='%d' y='%d'>Filled points are on the Pareto front. %zu tensors of ",
            width, height, width, height, STYLE, LEFT, BANNER - 4, exploration->matrix_count);
    put_text(svg, exploration->source);
    fputs("</text>\n", svg);

    int top = BANNER;
    for (const panel *p = panels; p < panels + QL_FRONTS; p++) {
        fprintf(svg, "<g transform='translate(%d %d)'>\n", LEFT, top + ABOVE);
        draw_axes(svg, p);
        draw_front(svg, p);
        draw_points(svg, exploration, p);
        fputs("</g>\n", svg);
        top += ABOVE + p->height + BELOW;
        free(p->points);
    }
    fputs("</svg>\n", svg);
}
