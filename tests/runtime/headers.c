/* Built as strict C99 and as C++, and linked to the shared library as a user would. */
#include <qloom.h>
#include <qloom_matmul.h>
#include <qloom_observer.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    char version[16];
    snprintf(version, sizeof version, "%d.%d.", QLOOM_VERSION_MAJOR, QLOOM_VERSION_MINOR);
    return strncmp(qloom_version(), version, strlen(version)) != 0 ||
           qloom_repacked_size(NULL, 1, 1) != 0 || qloom_observer_floats(NULL) != 0;
}
