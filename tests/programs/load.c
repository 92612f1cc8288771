// load MODE N: waits for a byte or the end of its input, puts the tracer under load, and prints its
// counts. Its numbered calls are lseeks, which it makes for no other purpose. Their offset rises in
// each thread.
#include "fact.h"
#include <poll.h>

static struct {
    long calls, tasks, signals;
} *counts;
static pthread_barrier_t everyone;

#define count(what) __atomic_fetch_add(&counts->what, 1, __ATOMIC_RELAXED)

static void call(long times) {
    while (times--)
        must(syscall(SYS_lseek, -1, count(calls), 0) == -1 && errno == EBADF);
}

static pid_t spawn(void) {
    pid_t child = fork();
    must(child >= 0);
    if (child)
        count(tasks);
    return child;
}

static void reap(void) {
    int status;
    while (wait(&status) > 0)
        must(status == 0);
}

static void *one_of_many(void *times) {
    pthread_barrier_wait(&everyone);
    call((long)times);
    return NULL;
}

// N threads, all alive at once, each of which makes `times` calls.
static void threads(long n, long times) {
    pthread_t thread[n];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_barrier_init(&everyone, NULL, n);
    for (long i = 0; i < n; i++, count(tasks))
        must(pthread_create(&thread[i], &small, one_of_many, (void *)times) == 0);
    for (long i = 0; i < n; i++)
        pthread_join(thread[i], NULL);
}

// N short processes, from four parents.
static void processes(long n) {
    for (int parents = 0; parents < 4; parents++) {
        if (spawn())
            continue;
        for (long i = 0; i < n / 4; i++, reap())
            if (!spawn())
                call(2), _exit(0);
        _exit(0);
    }
    reap();
}

// One child after another, each with one call, until the input ends.
static void chain(void) {
    for (; poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) == 0; reap())
        if (!spawn())
            call(1), _exit(0);
}

static void handle(int signal) {
    (void)signal;
    count(signals);
}

// Sends N real-time signals, which are queued and never merged, to a process that is busy with
// calls.
static void signals(long n) {
    signal(SIGRTMIN, handle);
    pid_t receiver = spawn();
    if (!receiver) {
        while (__atomic_load_n(&counts->signals, __ATOMIC_RELAXED) < n)
            call(1);
        _exit(0);
    }
    for (long sent = 0; sent < n;)
        if (sent - __atomic_load_n(&counts->signals, __ATOMIC_RELAXED) < 8)
            sent += sigqueue(receiver, SIGRTMIN, (union sigval){0}) == 0;
        else
            usleep(1);
    reap();
}

static void *exec_true(void *unused) {
    call(1);
    execl("/bin/true", "true", NULL);
    must(0);
    return unused;
}

// N processes, in each of which a second thread execs.
static void execs(long n) {
    pthread_t thread;
    for (long i = 0; i < n; i++, reap())
        if (!spawn()) {
            count(tasks);
            must(pthread_create(&thread, NULL, exec_true, NULL) == 0);
            pause();
        }
}

// Calls without a pause for N seconds.
static void flood(long n) {
    for (long long end = nanos(CLOCK_MONOTONIC) + n * 1000000000; nanos(CLOCK_MONOTONIC) < end;)
        call(1000);
}

int main(int argc, char **argv) {
    must(argc == 3);
    counts = mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    fact("pid", getpid());
    await_test();
    long n = atol(argv[2]);
    if (!strcmp(argv[1], "threads"))
        threads(n, 200);
    else if (!strcmp(argv[1], "rivals"))
        threads(8, n);
    else if (!strcmp(argv[1], "processes"))
        processes(n);
    else if (!strcmp(argv[1], "chain"))
        chain();
    else if (!strcmp(argv[1], "signals"))
        signals(n);
    else if (!strcmp(argv[1], "execs"))
        execs(n);
    else if (!strcmp(argv[1], "flood"))
        flood(n);
    else
        must(!"a known mode");
    fact("calls", counts->calls);
    fact("tasks", counts->tasks);
    fact("signals", counts->signals);
}
