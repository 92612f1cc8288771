// Computes for two seconds, while another thread on the same CPU wakes from short sleeps.
#include "fact.h"
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

static void *nap(void *unused) {
    fact("napper", gettid());
    for (;;)
        usleep(30000);
    return unused;
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(0, &one);
    sched_setaffinity(0, sizeof one, &one);
    fact("pid", getpid());
    pthread_t napper;
    pthread_create(&napper, NULL, nap, NULL);
    struct timespec began, now;
    clock_gettime(CLOCK_MONOTONIC, &began);
    do {
        for (volatile int i = 0; i < 100000; i++) {
        }
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while (now.tv_sec - began.tv_sec + (now.tv_nsec - began.tv_nsec) / 1e9 < 2);
}
