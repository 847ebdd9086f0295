/* A contender that times itself in a process of its own, and prints a JSON object. */
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "matmul/matmul.h"

extern char **environ;

static json_t *run_program(const char *path) {
    FILE *output = tmpfile();
    posix_spawn_file_actions_t actions;
    if (!output || posix_spawn_file_actions_init(&actions) != 0) ql_die("cannot run %s", path);
    posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);

    pid_t child = 0;
    int status = posix_spawn(&child, path, &actions, NULL, (char *[]){(char *)path, NULL}, environ);
    if (status != 0) ql_die("cannot run %s: %s", path, strerror(status));
    if (waitpid(child, &status, 0) != child || status != 0) ql_die("%s failed", path);
    posix_spawn_file_actions_destroy(&actions);

    rewind(output);
    json_t *figures = json_loadf(output, 0, NULL);
    fclose(output);
    if (!json_is_object(figures)) ql_die("%s did not print a JSON object", path);
    return figures;
}

void ql_enter_program(ql_race *race, const char *name, const char *path, const char *key) {
    json_t *figures = run_program(path);
    const double rate = json_number_value(json_object_get(figures, key));
    if (rate > 0) ql_enter(race, (ql_timed){.seconds = 1e-9}, rate, "GOP/s", "program %s", name);
    json_decref(figures);
}
