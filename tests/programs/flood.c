// flood CALLS [THREADS [SECONDS]]: each thread makes CALLS calls of getppid, and with SECONDS goes
// on in rounds of CALLS for that long. SIGTERM ends it after the current round.
#include "fact.h"

static long calls, total;
static long long deadline;
static pthread_barrier_t everyone;

static void stop(int signal) {
    (void)signal;
    __atomic_store_n(&deadline, 0, __ATOMIC_RELAXED);
}

static void *flood(void *unused) {
    pthread_barrier_wait(&everyone);
    do {
        for (long i = 0; i < calls; i++)
            syscall(SYS_getppid);
        __atomic_add_fetch(&total, calls, __ATOMIC_RELAXED);
    } while (nanos(CLOCK_MONOTONIC) < __atomic_load_n(&deadline, __ATOMIC_RELAXED));
    return unused;
}

int main(int argc, char **argv) {
    must(argc > 1);
    calls = atol(argv[1]);
    int threads = argc > 2 ? atoi(argv[2]) : 1;
    pthread_t others[threads];
    must(pthread_barrier_init(&everyone, NULL, threads) == 0);
    signal(SIGTERM, stop);
    deadline = nanos(CLOCK_MONOTONIC) + (argc > 3 ? atol(argv[3]) * 1000000000 : 0);
    fact("pid", getpid());

    long long start = nanos(CLOCK_MONOTONIC);
    for (int i = 1; i < threads; i++)
        must(pthread_create(&others[i], NULL, flood, NULL) == 0);
    flood(NULL);
    for (int i = 1; i < threads; i++)
        pthread_join(others[i], NULL);
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
    fact("calls", total);
}
