// crowd: rounds in which many new threads wait in epoll, while a burst of children end and their
// SIGCHLD is ignored. It prints how often a wait failed.
#include "fact.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

enum { ROUNDS = 40, WAITERS = 16, CHILDREN = 24 };

static _Atomic int failures, waiting;

static void *wait_for_end(void *set) {
    for (waiting++; epoll_wait((long)set, &(struct epoll_event){0}, 1, -1) != 1;)
        failures++;
    return NULL;
}

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        long set = epoll_create1(0), end = eventfd(0, 0);
        must(epoll_ctl(set, EPOLL_CTL_ADD, end, &(struct epoll_event){.events = EPOLLIN}) == 0);
        pthread_t threads[WAITERS];
        for (int index = 0; index < WAITERS; index++)
            must(pthread_create(&threads[index], NULL, wait_for_end, (void *)set) == 0);
        while (waiting < (round + 1) * WAITERS)
            usleep(1000);
        // Some C libraries block all signals during fork(), and another thread would then receive
        // them.
        for (int child = 0; child < CHILDREN; child++)
            if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
                _exit(0);
        while (wait(NULL) > 0) {}
        must(eventfd_write(end, 1) == 0);
        for (int index = 0; index < WAITERS; index++)
            must(pthread_join(threads[index], NULL) == 0);
        close(set);
        close(end);
    }
    fact("failures", failures);
}
