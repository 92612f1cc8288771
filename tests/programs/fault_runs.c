// fault_runs [stay]: three threads at once touch fresh pages of two mappings by turns, with no
// syscall between. With `stay`, the threads then wait for ever.
#include "fact.h"
#include <pthread.h>

enum { THREADS = 3, PAGES = 400 };
static pthread_barrier_t ready;

__attribute__((noipa)) static void scribble(volatile char *at) { *at = 1; }
__attribute__((noipa)) static char glance(volatile char *at) { return *at; }

static char *fresh(long size) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED);
    madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

static void *work(void *stays) {
    long page = getpagesize();
    char *written = fresh(PAGES * page), *read = fresh(PAGES * page);
    pthread_barrier_wait(&ready);
    for (int i = 0; i < PAGES; i++) {
        scribble(written + i * page);
        glance(read + i * page);
    }
    while (stays)
        pause();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&ready, NULL, THREADS);
    fact("pid", getpid());
    fact("threads", THREADS);
    fact("pages", PAGES);
    for (int i = 0; i < THREADS; i++)
        must(pthread_create(&threads[i], NULL, work, argc > 1 ? argv[1] : NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
