/* What the libFuzzer targets share. Beyond not crashing, each holds its parser to two rules: what
 * it refuses gets a printable message, and what it accepts can be written and read back the same.
 */
#ifndef QL_FUZZ_H
#define QL_FUZZ_H

#include <stdbool.h>
#include <stdio.h>

#include "qloom.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
_Noreturn void broken(const char *condition, const char *file, int line);

void require_message(const qloom_error *error);

/* The canonical text must stand for this scheme, and be its own canonical text. */
void require_round_trip(const qloom_scheme *scheme);

/* A new, empty file in the working directory, which tests/fuzz/run provides. */
FILE *start_file(const char *name);
void save_file(const char *name, const void *data, size_t size);

/* Opens a file as the commands do, reads every tensor, and copies it to `output`. */
void try_model(const char *input, const char *output);

#endif
