/* Preloaded into Python, this adds up the CPU time that worker threads spend without the GIL. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <time.h>

atomic_llong parallel_nanoseconds;
static _Thread_local int is_caller;
static _Thread_local long long released_at;
static void *(*release)(void);
static void (*acquire)(void *);

__attribute__((constructor)) static void begin(void) {
    is_caller = 1;
    release = dlsym(RTLD_NEXT, "PyEval_SaveThread");
    acquire = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
}

static long long thread_nanoseconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return 1000000000LL * used.tv_sec + used.tv_nsec;
}

void *PyEval_SaveThread(void) {
    released_at = is_caller ? 0 : thread_nanoseconds();
    return release();
}

void PyEval_RestoreThread(void *thread) {
    acquire(thread);
    if (released_at) parallel_nanoseconds += thread_nanoseconds() - released_at;
    released_at = 0;
}
