/* The engine's own threads, in the form that qloom takes. */
#ifndef POOL_H
#define POOL_H

#include <qloom.h>

enum { WORKERS = 4 };

/* The calling thread is worker 0. There is one pool at a time. */
qloom_parallel start_pool(void);
void stop_pool(void);

#endif
