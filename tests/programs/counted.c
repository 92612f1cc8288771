// Does a known amount of work, for counters to find.
//
//   counted [wait] PAGES NAPS TURNS
//
// touches PAGES fresh pages, sleeps NAPS times and runs TURNS turns of a two-instruction loop, and
// then has a thread and a child process touch as many pages each. With "wait", the thread exists
// from the start, and the work waits for the test.
#include "fact.h"
#include <sys/resource.h>

static long pages;
static pthread_barrier_t turn;

static void touch_pages(void) {
    long size = sysconf(_SC_PAGESIZE);
    volatile char *memory =
        mmap(0, (pages + 1) * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED);
    madvise((void *)memory, (pages + 1) * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++)
        memory[page * size] = 1;
}

static void *second_thread(void *unused) {
    pthread_barrier_wait(&turn);
    touch_pages();
    return unused;
}

static void loop(long turns) {
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, 1; b.gt 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: dec %0; jg 1b" : "+r"(turns) : : "cc");
#endif
}

int main(int argc, char **argv) {
    must(argc == 4 || argc == 5);
    pages = atol(argv[argc - 3]);
    pthread_t thread;
    pthread_barrier_init(&turn, 0, 2);
    must(pthread_create(&thread, 0, second_thread, 0) == 0);
    if (argc == 5) {
        fact("ready", 1);
        await_test();
    }
    touch_pages();
    for (long nap = atol(argv[argc - 2]); nap > 0; nap--)
        usleep(1000);
    loop(atol(argv[argc - 1]));
    pthread_barrier_wait(&turn);
    pthread_join(thread, 0);
    if (fork() == 0) {
        touch_pages();
        _exit(0);
    }
    wait(0);

    struct rusage own, child;
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &child);
    fact("switches", own.ru_nvcsw + own.ru_nivcsw + child.ru_nvcsw + child.ru_nivcsw);
    fact("cpu_ns", nanos(CLOCK_PROCESS_CPUTIME_ID));
}
