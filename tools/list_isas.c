/* Prints the ISAs that this CPU runs, or with EVERY_ISA all of them. Meson compiles it while
 * configuring, as one file. */
#include <stdio.h>

#include "base/cpu.c" // NOLINT(bugprone-suspicious-include)

int main(void) {
    for (const ql_isa *isa = ql_isas; isa->name; isa++) {
#ifndef EVERY_ISA
        if (!ql_isa_runs(isa)) continue;
#endif
        puts(isa->name);
    }
    return 0;
}
