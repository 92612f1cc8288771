// Two threads, `left` and `right`. For each byte of input, each thread spends 100 ms of CPU time in
// a function of the same name and faults pages in, `right` twice as many. Both exit when the input
// ends.
#include "fact.h"
#include <sys/prctl.h>

enum { PAGES = 500 };

static pthread_barrier_t step;
static volatile int is_over;

#define SPIN(name)                                                        \
    __attribute__((noinline)) void name(void) {                           \
        long long end = nanos(CLOCK_THREAD_CPUTIME_ID) + 100000000;       \
        while (nanos(CLOCK_THREAD_CPUTIME_ID) < end)                      \
            for (volatile int turn = 0; turn < 200000; turn++) {          \
            }                                                             \
    }
SPIN(left)
SPIN(right)

static void touch(long pages) {
    long page = getpagesize();
    volatile char *memory = mmap(0, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED);
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    while (pages--)
        memory[pages * page] = 1;
}

static void *work(void *is_right) {
    prctl(PR_SET_NAME, is_right ? "right" : "left");
    fact(is_right ? "right" : "left", gettid());
    while (pthread_barrier_wait(&step), !is_over) {
        is_right ? right() : left();
        touch(is_right ? 2 * PAGES : PAGES);
        pthread_barrier_wait(&step);
    }
    return 0;
}

int main(void) {
    pthread_t threads[2];
    pthread_barrier_init(&step, 0, 3);
    fact("pages", PAGES);
    for (long index = 0; index < 2; index++)
        must(pthread_create(&threads[index], 0, work, (void *)index) == 0);
    while (await_test()) {
        pthread_barrier_wait(&step);
        pthread_barrier_wait(&step);
        fact("done", 1);
    }
    is_over = 1;
    pthread_barrier_wait(&step);
    for (int index = 0; index < 2; index++)
        pthread_join(threads[index], 0);
}
