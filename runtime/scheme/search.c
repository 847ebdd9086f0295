/* What a scale search is written in: trial(), best(), sum() and w; and the key search. */
#include "scheme/formula.h"

enum { MOST_TRIALS = 255, WIDEST_SEARCHED = 8 };

static bool has_short_blocks(const ql_format *format) {
    return format->blocking == QL_BLOCK_RUN && format->block <= QL_LONGEST_SEARCHED;
}

static bool read_fit(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const fits[] = {"least", "unbiased", NULL};
    int fit = 0;
    if (!ql_read_word(settings, QL_KEY_SEARCH_FIT, fits, &fit)) return false;
    scheme->is_unbiased = fit == 1;
    if (!fit || (scheme->search && scheme->zero != QL_ZERO_BIAS && scheme->format.bits > 1))
        return true;
    return ql_bad_value(settings, QL_KEY_SEARCH_FIT,
                        "it needs search=N, codes of 2 bits or more, and no bias");
}

bool ql_read_search(const ql_settings *settings, ql_scheme *scheme) {
    if (!ql_read_int(settings, QL_KEY_SEARCH, 0, MOST_TRIALS, &scheme->search) ||
        !read_fit(settings, scheme))
        return false;
    /* Beyond that width, the f32 sums cannot tell one candidate's error from another's. */
    if (!scheme->search ||
        (has_short_blocks(&scheme->format) && scheme->format.bits <= WIDEST_SEARCHED))
        return true;
    return ql_bad_value(settings, QL_KEY_SEARCH,
                        "it needs block=N with N at most %d, and codes of at most %d bits",
                        QL_LONGEST_SEARCHED, WIDEST_SEARCHED);
}

int ql_trial(ql_compiler *compiler, int count) {
    ql_graph *graph = &compiler->graph;
    const double trials = ql_is_constant(graph, count) ? graph->node[count].value : 0;
    if (!(trials >= 1 && trials <= MOST_TRIALS && graph->facts[count].is_integral))
        return ql_mistake(compiler, "trial() takes a constant whole number from 1 to %d",
                          MOST_TRIALS);
    return ql_add_node(graph, QL_OP_TRIAL, QL_VALUE_F32, 0, ql_convert(graph, count, QL_VALUE_F32),
                       QL_NO_NODE, QL_NO_NODE);
}

static int add_search(ql_compiler *compiler, ql_operator op, int a, int b) {
    if (!has_short_blocks(&compiler->format))
        return ql_mistake(compiler, "sum() and best() need block=N, with N at most %d",
                          QL_LONGEST_SEARCHED);
    return ql_add_stage(compiler, op, QL_VALUE_F32, a, b);
}

int ql_sum(ql_compiler *compiler, int term) {
    const ql_graph *graph = &compiler->graph;
    if (graph->node[term].scope != QL_SCOPE_ELEMENT || graph->facts[term].uses_gradient)
        return ql_mistake(compiler, "sum() needs a value that depends on x or w, and not on g");
    return add_search(compiler, QL_OP_SUM, term, QL_NO_NODE);
}

int ql_best(ql_compiler *compiler, int error, int value) {
    ql_graph *graph = &compiler->graph;
    if (graph->node[error].scope == QL_SCOPE_ELEMENT ||
        graph->node[value].scope == QL_SCOPE_ELEMENT)
        return ql_mistake(compiler, "best() compares whole blocks; put sum() around the error");
    const int trials = ql_common_trials(graph->facts[error].trials, graph->facts[value].trials);
    if (trials == QL_MIXED_TRIALS)
        return ql_mistake(compiler, "best() runs over one trial(N); this one depends on several");
    if (trials == 0) return value;
    error = ql_convert(graph, error, QL_VALUE_F32);
    return add_search(compiler, QL_OP_BEST, error, ql_convert(graph, value, QL_VALUE_F32));
}

bool ql_is_settled(ql_compiler *compiler, int value) {
    const ql_facts *facts = &compiler->graph.facts[value];
    if (facts->trials)
        ql_mistake(compiler, "it depends on trial(); choose with best(error, value)");
    if (facts->uses_weight) ql_mistake(compiler, "w may be used only inside sum()");
    return !facts->trials && !facts->uses_weight;
}

bool ql_check_encodings(const ql_compiler *compiler, const ql_program *program) {
    enum { OF_Q = 1, OF_OTHER = 2 };
    uint8_t encodings[1 + QL_MAX_NODES] = {0}; /* that an element's value waits for */
    uint8_t *const of = encodings + 1;         /* so QL_NO_NODE has none */
    int misplaced = 0;
    for (int i = 0; compiler->scheme->grid && i < program->count; i++) {
        const ql_node *node = &program->node[i];
        const int read = of[node->a] | of[node->b] | of[node->c];
        if (node->op == QL_OP_ENCODE)
            of[i] = i == program->code ? OF_Q : OF_OTHER;
        else if (node->scope == QL_SCOPE_ELEMENT)
            of[i] = (uint8_t)read;
        if (node->op == QL_OP_ENCODE || (node->scope != QL_SCOPE_ELEMENT && node->op != QL_OP_SUM))
            misplaced |= read;
    }
    for (int op = 0; op < QL_OPERATION_COUNT; op++) misplaced |= of[program->result[op]] & OF_OTHER;
    if (!(misplaced | of[program->min_grad] | of[program->max_grad])) return true;
    return ql_refuse(compiler->settings->error,
                     "recipe: a grid's codes may be read only inside sum(), and as q by y and dx");
}
