#include "batch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "generator/disk.h"
#include "generator/on_demand.h"

static size_t report(const ql_batch *batch, size_t index, const qloom_error *error) {
    const ql_check_request *request = &batch->request;
    fprintf(stderr, "FAILED QLOOM_CFLAGS=%s qloom check '%s' --isa %s --type %s --seed %" PRIu64,
            batch->optimization, batch->texts[index], batch->isa, qloom_type_name(request->type),
            request->seed + index);
    const char *before = " --op ";
    for (qloom_op op = 0; qloom_op_name(op); op++) {
        if (!(request->ops >> op & 1)) continue;
        fprintf(stderr, "%s%s", before, qloom_op_name(op));
        before = ",";
    }
    fprintf(stderr, "\n    %s\n", error->message);
    return 1;
}

static size_t check_one(const ql_batch *batch, size_t index) {
    ql_check_request request = batch->request;
    request.scheme = &batch->schemes[index];
    request.name = "it";
    request.isas = &batch->isa;
    request.isa_count = 1;
    request.seed += index;
    qloom_error error;
    return ql_check(&request, NULL, &error) == QLOOM_OK ? 0 : report(batch, index, &error);
}

/* The one stated reason for which a valid scheme may have no kernels. */
static bool is_past_limits(const qloom_error *error) {
    if (!strstr(error->message, "for each block, and at most")) return false;
    fprintf(stderr, "SKIPPED a scheme: %.*s\n", (int)strcspn(error->message, "\n"), error->message);
    return true;
}

/* A scheme that does not compile spoils its pack, so halving finds it. */
static size_t run_range(const ql_batch *batch, size_t first, size_t count) {
    qloom_error error;
    if (ql_ensure_kernels(batch->schemes + first, count, batch->request.ops,
                          1U << batch->request.type, batch->isa, &error) != QL_ENSURED) {
        if (count == 1) return is_past_limits(&error) ? 0 : report(batch, first, &error);
        const size_t half = count / 2, failures = run_range(batch, first, half);
        return failures + run_range(batch, first + half, count - half);
    }
    size_t failures = 0;
    for (size_t i = first; i < first + count; i++) failures += check_one(batch, i);
    return failures;
}

/* The user's own flags, such as a sanitizer's, come last. */
static void set_flags(const char *optimization) {
    static char *users;
    if (!users) users = strdup(getenv("QLOOM_CFLAGS") ? getenv("QLOOM_CFLAGS") : "");
    char flags[1024];
    snprintf(flags, sizeof flags, "%s %s", optimization, users);
    setenv("QLOOM_CFLAGS", flags, true);
}

size_t ql_run_batch(const ql_batch *batch) {
    ql_path cache;
    const char *temporary = getenv("TMPDIR");
    if (!ql_format_path(&cache, NULL, "%s/qloom-batch-XXXXXX", temporary ? temporary : "/tmp") ||
        !mkdtemp(cache.text)) {
        perror(cache.text);
        return QL_BATCH_SCHEMES;
    }
    setenv("QLOOM_CACHE", cache.text, true);
    set_flags(batch->optimization);
    const size_t failures = run_range(batch, 0, QL_BATCH_SCHEMES);
    ql_remove_directory(cache.text);
    return failures;
}
