/* Built as strict C99 and as C++, and linked to the shared library as a user would. */
#include <qloom.h>
#include <qloom_observer.h>
#include <string.h>

int main(void) {
    return strcmp(qloom_op_name(QLOOM_FAKE_QUANT), "fake-quant") != 0 ||
           qloom_observer_floats(NULL) != 0;
}
