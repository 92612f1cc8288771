// Two threads take two locks in opposite order, beside a pool that has no work and a thread in
// epoll. As in Python, a lock is a semaphore; with an argument, waits time out and are tried again,
// as in Java.
#include "fact.h"
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

static sem_t locks[2], jobs[20];
static pthread_barrier_t both;
static int retries;

static void take(sem_t *lock) {
    struct timespec until;
    do {
        long long then = nanos(CLOCK_REALTIME) + 200000000;
        until = (struct timespec){then / 1000000000, then % 1000000000};
    } while (retries ? sem_timedwait(lock, &until) : sem_wait(lock));
}

static void *cross(void *second) {
    take(&locks[!second]);
    pthread_barrier_wait(&both);
    fact("stuck", gettid());
    take(&locks[!!second]);
    return NULL;
}

static void *work(void *job) {
    prctl(PR_SET_NAME, "pool");
    sem_wait(job);
    return NULL;
}

static void *serve(void *unused) {
    fact("server", gettid());
    epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    retries = argc > 1;
    pthread_barrier_init(&both, NULL, 2);
    for (int index = 0; index < 20; index++)
        must(!sem_init(&jobs[index], 0, 0) && !pthread_create(&thread, NULL, work, &jobs[index]));
    must(!sem_init(&locks[0], 0, 1) && !sem_init(&locks[1], 0, 1));
    must(!pthread_create(&thread, NULL, cross, NULL) && !pthread_create(&thread, NULL, cross, argv));
    must(!pthread_create(&thread, NULL, serve, NULL));
    await_test();
    return 0;
}
