/* Prints the ISAs that this CPU runs. Meson compiles it while configuring, as one file. */
#include <stdio.h>

#include "cpu.c" // NOLINT(bugprone-suspicious-include)

int main(void) {
    for (size_t i = 0; qloom_isa_name(i); i++) puts(qloom_isa_name(i));
    return 0;
}
