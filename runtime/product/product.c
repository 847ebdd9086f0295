/* Multiplies one tile of C, in an order that keeps what is used again in the cache. */
#include <string.h>

#include "base/cpu.h"
#include "product/multiplication.h"

enum { TOKEN_KIB_IN_CACHE = 384 }; /* that stay in the L2 cache while the weights stream past */

static bool is_stacked(const ql_tile_product *m) {
    return QL_WITH_STACKS && m->stacking;
}

/* How many of `left` tokens the next codelet takes. */
static size_t choose_tokens(ql_multiplier *const *by_tokens, size_t most, size_t left) {
    while (!by_tokens[most]) most--;
    /* Two even shares run better than a full one and a scrap. */
    const bool shares =
        left > most && left < 2 * most && left % 2 == 0 && by_tokens[left / 2] && most > 4;
    size_t count = shares ? left / 2 : left < most ? left : most;
    while (!by_tokens[count]) count++;
    return count;
}

static void multiply_some(const ql_tile_product *m, ql_multiplier *codelet, size_t count,
                          ql_strip *restrict strip, const char *const *token) {
    const size_t at = strip->first * m->token_unit;
    for (size_t t = 0; t < QL_MOST_TOKENS; t++) strip->token[t] = token[t] + at;
    codelet(strip);
    strip->totals += count * (size_t)m->panels->rows;
}

/* Only the first arithmetic of integers is tuned, and has codelets for every count. */
static size_t most_tokens(const ql_tile_product *m) {
    const bool is_tuned = m->job->product->arithmetic == 0 && !m->decodes;
    return (size_t)ql_tuned(is_tuned ? m->tuning->matmul_tokens : 0, QL_MOST_TOKENS);
}

QL_INTERNAL void ql_multiply_tokens(const ql_tile_product *m, ql_multiplier *const *by_tokens,
                                    ql_strip *strip, const char *const *token, size_t count) {
    for (size_t first = 0, some = 0; first < count; first += some) {
        some = choose_tokens(by_tokens, most_tokens(m), count - first);
        multiply_some(m, by_tokens[some], some, strip, token + first);
    }
}

/* Multiplies a strip by every token in the cache. */
static void multiply_strip(const ql_tile_product *m, ql_strip strip) {
    const ql_expanded *expanded = &m->arithmetic->expanded;
    if (!m->expands) {
        ql_multiply_tokens(m, m->arithmetic->by_tokens, &strip, m->token, m->tokens);
        return;
    }
    const size_t first = (size_t)expanded->tokens;
    strip.expanded = m->space.expanded;
    multiply_some(m, expanded->expand, first, &strip, m->token);
    const int64_t columns = (int64_t)strip.units * m->panels->unit;
    strip.ahead = ql_next_strip(m, &strip);
    strip.codes = m->space.expanded;
    strip.units = (size_t)ql_div(columns, expanded->unit);
    const int64_t fetched = columns * m->panels->rows / QL_CODES_A_BYTE_FETCHED;
    for (size_t done = first, some = 0; done < m->tokens; done += some) {
        if (!some || m->tokens - done < 2 * some)
            some = choose_tokens(expanded->by_tokens, most_tokens(m), m->tokens - done);
        multiply_some(m, expanded->by_tokens[some], some, &strip, m->token + done);
        strip.ahead += fetched;
    }
}

/* Panels that were multiplied together are written together, since C's rows are far apart. */
static void finish_panels(const ql_tile_product *m, int64_t begin, int64_t end,
                          const float *totals) {
    const qloom_matmul_call *call = m->job->call;
    const size_t size = ql_type_size(call->c_type);
    const bool is_ragged = end * m->panels->rows > m->job->n;
    int64_t column = begin * m->panels->rows;
    ql_finisher *const finish = m->panels->finish[call->c_type];
    ql_panel_totals output = {totals,
                              m->tokens,
                              (size_t)(end - begin - is_ragged),
                              m->space.panel_totals,
                              m->c_row,
                              (size_t)column * size,
                              call->bias ? (const char *)call->bias + column * 4 : NULL,
                              call->accumulate != 0,
                              call->clamp != 0,
                              call->clamp_min,
                              call->clamp_max};
    finish(&output);
    if (!is_ragged) return;

    column = (end - 1) * m->panels->rows;
    output.totals += output.panels * output.apart;
    const size_t real = (size_t)(m->job->n - column);
    float bias[QL_MOST_PANEL_ROWS] = {0};
    char padded[QL_MOST_PANEL_ROWS * sizeof(float)] = {0};
    char *const row = padded;
    if (output.bias) output.bias = memcpy(bias, (const char *)call->bias + column * 4, real * 4);
    output.tokens = output.panels = 1;
    output.rows = &row;
    output.offset = 0;
    for (size_t t = 0; t < m->tokens; t++, output.totals += m->panels->rows) {
        if (output.accumulate) memcpy(padded, m->c_row[t] + (size_t)column * size, real * size);
        finish(&output);
        memcpy(m->c_row[t] + (size_t)column * size, padded, real * size);
    }
}

static ql_strip repacked_strip(const ql_tile_product *m, int64_t panel, int64_t first,
                               int64_t units) {
    const char *base = ql_panel_at(m->job->product, &m->map, m->job->panels, panel);
    ql_strip strip = ql_strip_of(m->job->product, &m->map, base + first * m->panels->unit_bytes,
                                 base + m->map.codes_size, first, units);
    strip.panel_size = (ptrdiff_t)m->map.size;
    strip.ahead = m->in_parts ? strip.panel_size : m->fetching.ahead_alone;
    strip.into_l1 = m->fetching.into_l1 && !m->in_parts;
    strip.book = m->book;
    return strip;
}

/* `place` is the panel's among those that are multiplied together. */
static ql_strip stored_strip(const ql_tile_product *m, int64_t panel, int64_t place, int64_t first,
                             int64_t units) {
    const ql_panels *panels = m->panels;
    const int64_t row = panel * panels->rows;
    const ql_panel_source source = {
        .product = m->job->product,
        .stored = m->job->stored,
        .map = &m->map,
        .row = row,
        .rows = ql_min(panels->rows, m->job->n - row),
        .begin = first * panels->unit,
        .end = ql_round_up((first + units) * panels->unit, panels->tile),
        .units = m->space.codes,
        .fields = m->space.fields + (uint64_t)place * (m->map.size - m->map.codes_size),
    };
    ql_spread(&source);
    ql_strip strip =
        ql_strip_of(source.product, &m->map, source.units, source.fields, first, units);
    strip.ahead = ql_ahead_of(&source, source.units);
    strip.book = m->book;
    return strip;
}

static void multiply_panels(const ql_tile_product *m, int64_t begin, int64_t end) {
    /* With those that a codelet multiplies again, to fill itself. */
    const size_t tokens = is_stacked(m)
                              ? (size_t)ql_round_up((int64_t)m->tokens, m->stacking->tokens)
                              : m->tokens + QL_MOST_TOKENS;
    for (int64_t first = 0; first < m->map.units; first += m->chunk) {
        const int64_t units = ql_min(m->chunk, m->map.units - first);
        if (is_stacked(m) && m->in_parts) ql_stack_tokens(m, first, units);
        for (int64_t panel = begin; panel < end; panel++) {
            ql_strip strip = ql_is_given_panels(m->job->product)
                                 ? repacked_strip(m, panel, first, units)
                                 : stored_strip(m, panel, panel - begin, first, units);
            strip.totals = m->space.totals + (size_t)(panel - begin) * m->space.panel_totals;
            if (first == 0)
                memset(strip.totals, 0, tokens * (size_t)m->panels->rows * sizeof(float));
            (is_stacked(m) ? ql_multiply_stacks : multiply_strip)(m, strip);
            if (m->rests) ql_multiply_rests(m, &strip, panel - begin);
        }
    }
    finish_panels(m, begin, end, m->space.totals);
}

/* A codelet's prefetches know nothing of a panel's padding, and so pass over as many lines of the
 * next. Each would stall it for a tenth of a panel's time. The addresses need not exist. */
static void prefetch_passed_over(const ql_tile_product *m, const ql_strip *strip) {
    for (int64_t i = 0; i < (int64_t)strip->panels; i++) {
        const uintptr_t next =
            (uintptr_t)strip->codes +
            (uintptr_t)(i * strip->panel_stride + strip->panel_size + strip->ahead);
        for (uintptr_t line = (uintptr_t)m->panels->field_count + 1; line > 0; line--)
            __builtin_prefetch(
                (const void *)(next - line * QL_CACHE_LINE)); // NOLINT(performance-no-int-to-ptr)
    }
}

/* `count` panels, `apart` from each other, with one codelet that takes all the tokens. */
static void multiply_streams(const ql_tile_product *m, int64_t first, int64_t apart,
                             int64_t count) {
    const size_t totals = m->tokens * (size_t)m->panels->rows;
    ql_strip strip = repacked_strip(m, first, 0, m->map.units);
    strip.ahead = m->fetching.ahead;
    strip.panels = (size_t)count;
    strip.panel_stride = (ptrdiff_t)((uint64_t)apart * m->map.size);
    strip.totals = memset(m->space.totals, 0, (size_t)count * totals * sizeof(float));
    /* One stream is fastest read in order, and looks far enough ahead to wait its turn. */
    if (count > 1) prefetch_passed_over(m, &strip);
    multiply_strip(m, strip);
    if (count == 1) prefetch_passed_over(m, &strip);
    for (int64_t i = 0; i < count; i++, strip.totals += totals) {
        if (m->rests) {
            ql_strip own = repacked_strip(m, first + i * apart, 0, m->map.units);
            own.totals = strip.totals;
            ql_multiply_rests(m, &own, 0);
        }
        finish_panels(m, first + i * apart, first + i * apart + 1, strip.totals);
    }
}

/* Multiplies as many panels as can do without being spread, and returns the first that cannot. */
static int64_t multiply_records(const ql_tile_product *m, int64_t begin, int64_t end) {
    const ql_multiplication *job = m->job;
    if (ql_is_given_panels(job->product) || m->tokens > 1 || m->rests || !m->arithmetic->on_records)
        return begin;
    if (job->k % m->panels->tile || !ql_rows_are_records(job->product, job->stored)) return begin;
    const qloom_weights *weights = &job->stored->weights;
    const int64_t half = m->panels->rows / 2;
    ql_strip strip = {.units = (size_t)m->map.units,
                      .panel_stride = weights->stride,
                      .ahead = half * weights->stride,
                      .token = {m->token[0]}};
    for (end = ql_min(end, job->n / m->panels->rows); begin < end; begin++) {
        for (int64_t i = 0; i < 2; i++) {
            strip.codes = (const char *)weights->data + (2 * begin + i) * half * weights->stride;
            strip.totals = m->space.totals + i * half;
            m->arithmetic->on_records(&strip);
        }
        finish_panels(m, begin, begin + 1, m->space.totals);
    }
    return begin;
}

static void multiply_columns(const ql_tile_product *m, int64_t begin, int64_t end) {
    begin = multiply_records(m, begin, end);
    if (ql_is_given_panels(m->job->product) && !m->expands && m->tokens <= QL_FEW_TOKENS &&
        m->arithmetic->by_tokens[m->tokens]) {
        const int64_t streams = m->fetching.streams;
        int64_t apart = (end - begin) / streams;
        if (apart > 1 && apart % 2 == 0) apart--; /* to keep the streams staggered */
        for (int64_t i = 0; i < apart; i++) multiply_streams(m, begin + i, apart, streams);
        for (int64_t rest = begin + apart * streams; rest < end; rest += streams)
            multiply_streams(m, rest, 1, ql_min(streams, end - rest));
        return;
    }
    for (int64_t first = 0; is_stacked(m) && !m->in_parts && first < m->map.units;
         first += m->chunk)
        ql_stack_tokens(m, first, ql_min(m->chunk, m->map.units - first));
    const int64_t step = m->in_parts ? m->space.panels : 1;
    for (int64_t panel = begin; panel < end; panel += step)
        multiply_panels(m, panel, ql_min(panel + step, end));
}

static bool can_expand(const ql_tile_product *m) {
    const size_t tokens = (size_t)m->arithmetic->expanded.tokens;
    return tokens && tokens <= most_tokens(m);
}

/* Only if no plain codelet takes all the tokens, or the one that expands wastes far less. */
static bool is_worth_expanding(const ql_tile_product *m) {
    if (!can_expand(m) || m->tokens <= QL_FEW_TOKENS) return false;
    const size_t expanding = (size_t)m->arithmetic->expanded.tokens;
    const size_t plain = choose_tokens(m->arithmetic->by_tokens, most_tokens(m), m->tokens);
    return plain < m->tokens || (m->tokens <= expanding && 2 * expanding <= plain);
}

static void take_tokens(ql_tile_product *m, int64_t first, int64_t count) {
    const ql_multiplication *job = m->job;
    m->tokens = (size_t)count;
    for (int64_t t = 0; t < count; t++) {
        int32_t rows[2] = {0};
        if (job->call->a_rows)
            memcpy(&rows[0], (const char *)job->call->a_rows + 4 * (first + t), 4);
        if (job->call->c_rows)
            memcpy(&rows[1], (const char *)job->call->c_rows + 4 * (first + t), 4);
        m->token[t] = (const char *)job->tokens +
                      (size_t)(job->call->a_rows ? rows[0] : first + t) * job->token_stride;
        m->c_row[t] =
            (char *)job->call->c + (job->call->c_rows ? rows[1] : first + t) * job->c_stride;
    }
    ql_pad_tokens(m->token, m->tokens);
    ql_find_rests(m);
}

static void choose_strips(ql_tile_product *m) {
    m->stacking = QL_WITH_STACKS ? ql_choose_stacking(m) : NULL;
    m->expands = is_stacked(m) || m->decodes || is_worth_expanding(m);
    m->in_parts = is_stacked(m) ? !ql_stacks_fit(m) : m->expands && (int64_t)m->tokens > m->fitting;
    const int64_t columns = is_stacked(m) ? m->space.stacked_columns
                            : m->expands  ? m->space.expanded_columns
                                          : m->space.spread_columns;
    m->chunk = ql_is_given_panels(m->job->product) && !m->expands ? m->map.units
                                                                  : columns / m->panels->unit;
}

static ql_fetching fetching_of(const ql_panels *panels, const ql_tuning *tuning) {
    static const ql_fetching one_stream = {1, 6144, 8192, .into_l1 = true};
    ql_fetching best = ql_one_stream_is_fastest() ? one_stream : panels->fetching;
    best.streams = ql_tuned(tuning->matmul_streams, best.streams);
    best.ahead = ql_tuned(tuning->matmul_ahead, best.ahead);
    return best;
}

static void prepare_multiplication(ql_tile_product *m, const ql_multiplication *job,
                                   void *scratch) {
    const ql_product *product = job->product;
    const ql_panels *panels = m->panels = product->codelets->panels;
    m->job = job;
    m->tuning = &product->codelets->tuning;
    m->fetching = fetching_of(panels, m->tuning);
    m->arithmetic = ql_arithmetic_of(product);
    /* By the whole call's height, so that a tile sums in the same order as the whole. */
    m->decodes = product->operand == QL_OPERAND_FLOATS && job->call->m > QL_FEW_TOKENS;
    ql_map_panel(product, job->k, &m->map);
    ql_map_token(product, job->k, &m->token_map);
    m->token_unit = (size_t)ql_token_bytes(&m->arithmetic->tokens, panels->unit);
    const int64_t cache = (int64_t)ql_tuned(m->tuning->matmul_cache, TOKEN_KIB_IN_CACHE) * 1024;
    const int64_t fitting = cache / ql_max(1, (int64_t)m->token_unit * m->map.units);
    m->fitting = ql_min(QL_TOKENS_AT_ONCE, ql_max(16, fitting - fitting % 8));
    m->space = ql_workspace_in(scratch, product, &m->map);
}

QL_INTERNAL void ql_multiply(const ql_multiplication *job, int64_t m_begin, int64_t m_end,
                             int64_t n_begin, int64_t n_end, void *scratch) {
    ql_tile_product m;
    ql_table_codebook table;
    prepare_multiplication(&m, job, scratch);
    m.book = ql_book_of(
        job->product, job->stored ? job->stored->weights.field[QLOOM_TABLE] : job->panels, &table);

    const bool takes_many = m.space.stacked_columns || m.decodes || can_expand(&m);
    const int64_t most = takes_many ? QL_TOKENS_AT_ONCE : m.fitting;
    for (int64_t first = m_begin; first < m_end; first += most) {
        _Alignas(QL_CACHE_LINE) char saved[QL_CACHE_LINE];
        take_tokens(&m, first, ql_min(most, m_end - first));
        choose_strips(&m);
        const bool has_hooks = is_stacked(&m) && m.stacking->enter;
        if (has_hooks) m.stacking->enter(saved);
        multiply_columns(&m, n_begin / m.panels->rows, ql_ceil_div(n_end, m.panels->rows));
        if (has_hooks) m.stacking->leave(saved);
    }
}

QL_INTERNAL void ql_add_weighted_rows(const ql_codelets *codelets, const void *weights,
                                      const float *rows, size_t count, size_t cols, void *sums) {
    codelets->add_weighted_rows(NULL, &(ql_tile){.in = (const char *)rows,
                                                 .grad = weights,
                                                 .out = sums,
                                                 .in_stride = (ptrdiff_t)(cols * sizeof *rows),
                                                 .rows = count,
                                                 .cols = cols});
}
