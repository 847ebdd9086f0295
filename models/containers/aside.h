/* The output while it is being written: a hidden neighbour of its path, gone if the process is. */
#ifndef QL_ASIDE_H
#define QL_ASIDE_H

#include <stdbool.h>

/* Returns a descriptor of an empty file, or -1 with errno set. */
int ql_aside_open(const char *path);

/* Names a file or a directory that is being made for the output's sake. It is removed likewise,
 * unless the output gets its path. */
void ql_aside_claim(const char *path);

/* Gives the file its path, or fails with errno set. */
bool ql_aside_rename(void);

/* Removes the file if `descriptor` is its, and it has not been renamed. */
void ql_aside_discard(int descriptor);

#endif
