#include "measure/tune/tune.h"

#include <string.h>

#include "api/kernel.h"
#include "measure/tune/search.h"
#include "measure/tune/track.h"
#include "scheme/text.h"

enum { LONGEST_NAME = 72 };

typedef struct tuner {
    const ql_tune_request *request;
    ql_profile *profile;
    double start;
    size_t found, sped_up, unreached;
} tuner;

/* Turns one knob at a time, and notes each one's gain. */
static qloom_status turn_knobs(const ql_tune_request *request, const ql_kernel *kernel,
                               const qloom_scheme *scheme, ql_profile_line *line, ql_writer *note,
                               qloom_error *error) {
    ql_codelets codelets = *kernel->codelets;
    codelets.tuning = (ql_tuning){0};
    for (int k = 0; k < QL_KNOBS; k++) {
        const ql_knob *knob = &ql_knobs[k];
        if (knob->op != kernel->op || knob->course == QL_UNTIMED) continue;
        ql_track track = {scheme, kernel->type, request->isa,
                          knob,   &codelets,    .stopwatch = request->stopwatch};
        double speedup = 0;
        qloom_status status = ql_track_open(&track, error);
        if (!status)
            line->value[k] = ql_best_value(knob->values, ql_track_seconds, &track, &speedup);
        if (!status && !ql_track_agrees(&track, line->value[k]))
            status = ql_fail(error, QLOOM_WRONG_RESULT, "%s=%d gives other bits than the default",
                             knob->name, line->value[k]);
        ql_track_close(&track);
        QL_TRY(status);
        if (line->value[k]) ql_print(note, " %.2fx by %s=%d", speedup, knob->name, line->value[k]);
    }
    return QLOOM_OK;
}

static qloom_status tune_kernel(tuner *t, const ql_named_scheme *named, qloom_op op,
                                qloom_type type, qloom_error *error) {
    const ql_tune_request *request = t->request;
    const qloom_lookup_options options = {.size = sizeof options, .isa = request->isa};
    ql_profile_line line = {.kernel = {op, type, ql_scheme_id(named->scheme)}};
    ql_kernel kernel;
    if (ql_find_kernel(&kernel, ql_scheme_of(named->scheme), op, type, &options, NULL) ||
        !kernel.codelets || strcmp(kernel.isa, request->isa) != 0 ||
        ql_profile_find(t->profile, line.kernel))
        return QLOOM_OK;
    t->found++;
    if (request->now() - t->start >= request->budget) {
        t->unreached++;
        return QLOOM_OK;
    }

    /* A name may hold formulas that run over several lines. */
    ql_writer note = ql_writer_on(line.note, sizeof line.note);
    for (const char *c = named->name; *c && c < named->name + LONGEST_NAME; c++)
        ql_print(&note, "%c", *c < ' ' || *c > '~' ? ' ' : *c);
    ql_print(&note, ":");
    const size_t name_length = strlen(line.note);

    qloom_error reason;
    const qloom_status status = turn_knobs(request, &kernel, named->scheme, &line, &note, &reason);
    if (status == QLOOM_WRONG_RESULT)
        return ql_fail(error, status, "%s of %s %s", qloom_op_name(op), line.note, reason.message);
    const bool gains = !status && line.note[name_length];
    t->sped_up += gains;
    if (!gains) ql_print(&note, status ? " skipped, as " : " nothing beats the default");
    fprintf(request->progress, "%3.0f s  %s %s %s%s\n", request->now() - t->start,
            qloom_op_name(op), qloom_type_name(type), line.note, status ? reason.message : "");
    return status ? QLOOM_OK : ql_profile_add(t->profile, &line, error);
}

qloom_status ql_tune(const ql_tune_request *request, ql_profile *profile, qloom_error *error) {
    /* What matters most comes first, in case the budget runs out. */
    static const qloom_op ops[] = {QLOOM_MATMUL, QLOOM_QUANTIZE, QLOOM_DEQUANTIZE};
    tuner t = {.request = request, .profile = profile, .start = request->now()};
    snprintf(profile->isa, sizeof profile->isa, "%s", request->isa);
    for (const qloom_op *op = ops; op < ops + QL_COUNT(ops); op++) {
        const unsigned types = *op == QLOOM_MATMUL ? 1U << QLOOM_F32 : request->types;
        for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++)
            for (size_t i = 0; request->ops >> *op & types >> type & 1 && i < request->count; i++)
                QL_TRY(tune_kernel(&t, &request->schemes[i], *op, type, error));
    }
    if (!t.found)
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "there is no kernel to tune: this CPU does not run %s, or no scheme has "
                       "those operations on it",
                       request->isa);
    fprintf(request->progress, "timed %zu kernels on %s in %.0f s, and sped up %zu\n",
            profile->count, request->isa, request->now() - t.start, t.sped_up);
    if (t.unreached)
        fprintf(request->progress, "the budget ran out: %zu more keep their defaults\n",
                t.unreached);
    return QLOOM_OK;
}
