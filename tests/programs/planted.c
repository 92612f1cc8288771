// Is slow for the one reason that its first argument names, and prints its own timings.
#include "fact.h"
#include <arpa/inet.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define ROUNDS 5
#define DELAY_US 60000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t turn;

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    must(!pthread_create(&thread, NULL, body, NULL));
    return thread;
}

static void *idle(void *unused) {
    static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    prctl(PR_SET_NAME, "pool");
    pthread_mutex_lock(&guard);
    for (;;)
        pthread_cond_wait(&work, &guard);
    return unused;
}

static void *hold(void *unused) {
    fact("holder", gettid());
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&lock);
        pthread_barrier_wait(&turn);
        usleep(DELAY_US);
        pthread_mutex_unlock(&lock);
        pthread_barrier_wait(&turn);
    }
    return unused;
}

static void contend(void) {
    pthread_barrier_init(&turn, NULL, 2);
    pthread_t holder = start(hold);
    long long waited = 0;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&turn);
        waited -= nanos(CLOCK_MONOTONIC);
        pthread_mutex_lock(&lock);
        waited += nanos(CLOCK_MONOTONIC);
        pthread_mutex_unlock(&lock);
        pthread_barrier_wait(&turn);
    }
    pthread_join(holder, NULL);
    fact("lock", (long long)&lock);
    fact("waited", waited);
}

static void ask_slow_peer(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    must(!bind(listener, (void *)&address, length) && !listen(listener, 1));
    must(!getsockname(listener, (void *)&address, &length) && !connect(client, (void *)&address, length));
    char byte = 0;
    if (!fork()) {
        int server = accept(listener, NULL, NULL);
        for (int round = 0; round < ROUNDS; round++)
            must(read(server, &byte, 1) == 1 && !usleep(DELAY_US) && write(server, &byte, 1) == 1);
        _exit(0);
    }
    for (int round = 0; round < ROUNDS; round++)
        must(write(client, &byte, 1) == 1 && read(client, &byte, 1) == 1);
    wait(NULL);
    fact("port", ntohs(address.sin_port));
}

static void sync_often(const char *path) {
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    for (int round = 0; round < 100; round++)
        must(write(file, "x", 1) == 1 && !fsync(file));
}

static void touch_cold(const char *path) {
    int file = open(path, O_RDONLY);
    long size = lseek(file, 0, SEEK_END);
    must(!fsync(file) && !posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
    volatile char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    must(bytes != MAP_FAILED && !madvise((void *)bytes, size, MADV_RANDOM));
    for (long at = 0; at < size; at += 4096)
        (void)bytes[at];
}

static void *spin(void *unused) {
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < 60000000)
        for (volatile int turn = 0; turn < 200000; turn++) {}
    return unused;
}

static void crowd_one_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    must(!sched_setaffinity(0, sizeof one, &one));
    pthread_t others[5];
    for (int index = 0; index < 5; index++)
        others[index] = start(spin);
    spin(NULL);
    for (int index = 0; index < 5; index++)
        pthread_join(others[index], NULL);
}

int main(int argc, char **argv) {
    must(argc > 1);
    long long began = nanos(CLOCK_MONOTONIC);
    if (!strcmp(argv[1], "pool"))
        for (int index = 0; index < 40; index++)
            start(idle);
    if (!strcmp(argv[1], "pool"))
        usleep(1000000);
    if (!strcmp(argv[1], "lock") || !strcmp(argv[1], "pool"))
        contend();
    if (!strcmp(argv[1], "peer"))
        ask_slow_peer();
    if (!strcmp(argv[1], "fsync"))
        sync_often(argv[2]);
    if (!strcmp(argv[1], "cold"))
        touch_cold(argv[2]);
    if (!strcmp(argv[1], "crowd"))
        crowd_one_cpu();
    // The scheduler's own figures: time on a CPU, then time waiting for one.
    long long cpu = 0, runnable = 0;
    FILE *account = fopen("/proc/thread-self/schedstat", "r");
    if (account && fscanf(account, "%lld %lld", &cpu, &runnable) == 2)
        fact("runnable", runnable);
    fact("pid", getpid());
    fact("wall", nanos(CLOCK_MONOTONIC) - began);
    return 0;
}
