#include "measure/tune/tune.h"

#include <math.h>
#include <stdlib.h>

#include "measure/tune/track.h"
#include "scheme/text.h"

enum { LONGEST_NAME = 72 };

typedef struct task {
    const char *name;
    ql_original original;
    ql_finding finding;
    bool was_timed;
} task;

typedef struct tuner {
    const ql_tune_request *request;
    ql_profile *profile;
    task *tasks;
    size_t count, unreached;
    double start;
} tuner;

static void add_tasks(tuner *s, qloom_op op, qloom_type type) {
    const ql_tune_request *request = s->request;
    for (size_t i = 0; i < request->count; i++) {
        task *next = &s->tasks[s->count];
        next->name = request->schemes[i].name;
        next->original = (ql_original){request->schemes[i].scheme, op, type, request->isa, NULL};
        s->count += ql_find_original(&next->original);
    }
}

/* What matters most comes first, in case the budget runs out. */
static void list_tasks(tuner *s) {
    static const qloom_op tensor_ops[] = {QLOOM_QUANTIZE, QLOOM_DEQUANTIZE};
    const ql_tune_request *request = s->request;
    if (request->ops >> QLOOM_MATMUL & 1) add_tasks(s, QLOOM_MATMUL, QLOOM_F32);
    for (int i = 0; i < QL_COUNT(tensor_ops); i++)
        for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++)
            if (request->ops >> tensor_ops[i] & request->types >> type & 1)
                add_tasks(s, tensor_ops[i], type);
}

/* A name may hold formulas that run over several lines. */
static void print_name(ql_writer *out, const char *name) {
    for (int i = 0; name[i] && i < LONGEST_NAME; i++)
        ql_print(out, "%c", name[i] < ' ' || name[i] > '~' ? ' ' : name[i]);
}

static void print_gains(ql_writer *out, const ql_finding *finding) {
    const char *separator = ":";
    if (!finding->beats_default) ql_print(out, ": nothing beats the default");
    for (ql_case which = 0; which < QL_CASES; which++) {
        if (finding->speedup[which] == 0) continue;
        ql_print(out, "%s %.2fx %s", separator, finding->speedup[which], ql_case_name(which));
        separator = ",";
    }
}

static void report(const tuner *s, const task *done, const char *note, const char *more) {
    fprintf(s->request->progress, "[%zu/%zu] %3.0f s  %s %s %s%s\n", (size_t)(done - s->tasks) + 1,
            s->count, s->request->now() - s->start, qloom_op_name(done->original.op),
            qloom_type_name(done->original.type), note, more);
}

static const task *find_twin(const tuner *s, const task *next) {
    for (const task *earlier = s->tasks; earlier < next; earlier++)
        if (earlier->was_timed && ql_run_alike(&earlier->original, &next->original)) return earlier;
    return NULL;
}

static qloom_status time_task(const tuner *s, task *next, qloom_error *error) {
    ql_track track = {.original = next->original, .stopwatch = s->request->stopwatch};
    qloom_status status = ql_track_open(&track, error);
    if (!status) status = ql_search_tuning(&track.subject, &next->finding, error);
    ql_track_close(&track);
    next->was_timed = status == QLOOM_OK;
    return status;
}

static qloom_status do_task(tuner *s, task *next, qloom_error *error) {
    const ql_original *original = &next->original;
    ql_profile_line line = {
        .kernel = {original->op, original->type, ql_scheme_id(original->scheme)}};
    ql_writer note = ql_writer_on(line.note, sizeof line.note);
    if (ql_profile_find(s->profile, line.kernel)) return QLOOM_OK;
    print_name(&note, next->name);

    const task *twin = find_twin(s, next);
    if (!twin && s->request->now() - s->start >= s->request->budget) {
        s->unreached++;
        return QLOOM_OK;
    }
    qloom_error reason;
    const qloom_status status = twin ? QLOOM_OK : time_task(s, next, &reason);
    if (status == QLOOM_WRONG_RESULT)
        return ql_fail(error, status, "%s of %s: %s", qloom_op_name(original->op), line.note,
                       reason.message);
    if (status) {
        ql_print(&note, ": skipped, as ");
        report(s, next, line.note, reason.message);
        return QLOOM_OK;
    }

    const ql_finding *finding = twin ? &twin->finding : &next->finding;
    char knobs[sizeof line.note] = "";
    ql_writer more = ql_writer_on(knobs, sizeof knobs);
    line.tuning = finding->tuning;
    print_gains(&note, finding);
    if (finding->beats_default) ql_print(&more, ", with");
    ql_print_knobs(&more, &line.tuning);
    if (twin) ql_print(&more, " (shares the codelets of [%zu])", (size_t)(twin - s->tasks) + 1);
    report(s, next, line.note, knobs);
    return ql_profile_add(s->profile, &line, error);
}

/* A kernel that keeps its default counts as a speedup of 1. */
static void summarize_case(const tuner *s, qloom_op op, ql_case which) {
    size_t timed = 0;
    size_t tuned = 0;
    double logs = 0;
    double best = 0;
    for (const task *done = s->tasks; done < s->tasks + s->count; done++) {
        if (!done->was_timed || done->original.op != op) continue;
        const double speedup = done->finding.speedup[which];
        timed++;
        tuned += done->finding.beats_default;
        logs += speedup > 0 ? log(speedup) : 0;
        best = fmax(best, speedup);
    }
    if (best == 0) return;
    fprintf(s->request->progress, "%s %s: %.2fx on average, %.2fx at best; %zu of %zu tuned\n",
            qloom_op_name(op), ql_case_name(which), exp(logs / (double)timed), best, tuned, timed);
}

static void summarize(const tuner *s) {
    size_t timed = 0;
    size_t tuned = 0;
    for (qloom_op op = 0; qloom_op_name(op); op++)
        for (ql_case which = 0; which < QL_CASES; which++) summarize_case(s, op, which);
    for (size_t i = 0; i < s->count; i++) {
        timed += s->tasks[i].was_timed;
        tuned += s->tasks[i].finding.beats_default;
    }
    fprintf(s->request->progress, "timed %zu kernels on %s in %.0f s, and sped up %zu\n", timed,
            s->request->isa, s->request->now() - s->start, tuned);
    if (s->unreached)
        fprintf(s->request->progress, "the budget ran out: %zu more keep their defaults\n",
                s->unreached);
}

qloom_status ql_tune(const ql_tune_request *request, ql_profile *profile, qloom_error *error) {
    enum { TASKS_OF_A_SCHEME = 1 + 2 * (QLOOM_BF16 + 1) };
    tuner s = {.request = request, .profile = profile, .start = request->now()};
    snprintf(profile->isa, sizeof profile->isa, "%s", request->isa);
    s.tasks = calloc(request->count * TASKS_OF_A_SCHEME + 1, sizeof *s.tasks);
    if (!s.tasks) return ql_fail(error, QLOOM_BAD_ARGUMENT, "out of memory");
    list_tasks(&s);
    qloom_status status = QLOOM_OK;
    if (s.count == 0)
        status = ql_fail(error, QLOOM_NO_KERNEL,
                         "there is no kernel to tune: this CPU does not run %s, or no scheme has "
                         "those operations on it",
                         request->isa);
    for (size_t i = 0; !status && i < s.count; i++) status = do_task(&s, &s.tasks[i], error);
    if (!status) summarize(&s);
    free(s.tasks);
    return status;
}
