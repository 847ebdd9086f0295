/* Prints the ISAs that this CPU runs. Meson compiles it while configuring, as one file. */
#include <stdio.h>

#include "base/cpu.c" // NOLINT(bugprone-suspicious-include)

int main(void) {
    for (size_t i = 0; qloom_cpu_isa(i); i++) puts(qloom_cpu_isa(i));
    return 0;
}
