/* What the manual's C fragments take as given. */
#include <qloom_file.h>
#include <qloom_matmul.h>
#include <qloom_observer.h>
#include <stdio.h>
#include <stdlib.h>

enum { rows = 16, cols = 64, m = 3, n = rows, k = cols, block_bytes = n * k / 32 * 18 };

float floats[rows * cols] = {1, -2}, x[rows * cols] = {3, -4}, y[rows * cols];
char bytes[block_bytes], blocks[block_bytes], buffer[1 << 16];
qloom_error error;

static void in_turn(void *context, qloom_task *task, void *argument, size_t count) {
    (void)context;
    for (size_t i = 0; i < count; i++) task(argument, i, i % 2);
}
qloom_parallel threads = {.size = sizeof threads, .run = in_turn, .workers = 2};

/* Stands around each call that returns a status, since fragments may ignore it. */
static qloom_status checked(qloom_status status, const char *name) {
    if (status == QLOOM_OK) return status;
    fprintf(stderr, "%s returned %d\n", name, (int)status);
    exit(EXIT_FAILURE);
}
