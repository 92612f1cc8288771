// One thread wakes another through a pipe, after a tenth of a second; then both compete for one CPU.
#include "fact.h"
#include <sched.h>
#include <sys/resource.h>

static int ends[2], done;

static long switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void *wake(void *unused) {
    fact("waker", gettid());
    await_call(getpid(), SYS_readv);
    long long start = nanos(CLOCK_MONOTONIC);
    usleep(100000);
    fact("at_least", nanos(CLOCK_MONOTONIC) - start);
    must(write(ends[1], "x", 1) == 1);
    while (!__atomic_load_n(&done, __ATOMIC_RELAXED))
        ;
    return unused;
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    must(sched_setaffinity(0, sizeof one, &one) == 0 && pipe(ends) == 0);
    fact("sleeper", gettid());
    pthread_t thread;
    must(pthread_create(&thread, NULL, wake, NULL) == 0);

    char byte;
    long long start = nanos(CLOCK_MONOTONIC);
    must(syscall(SYS_readv, ends[0], &(struct iovec){&byte, 1}, 1) == 1);
    fact("at_most", nanos(CLOCK_MONOTONIC) - start);

    // Context switches are counted both outside and inside the two closes, to bound the traced
    // number.
    long outer = switches();
    close(1000);
    long inner = switches();
    while (switches() < inner + 10)
        for (volatile int i = 0; i < 100000; i++)
            ;
    inner = switches() - inner;
    close(1001);
    outer = switches() - outer;
    fact("inner_switches", inner);
    fact("outer_switches", outer);
    __atomic_store_n(&done, 1, __ATOMIC_RELAXED);
    pthread_join(thread, NULL);
}
