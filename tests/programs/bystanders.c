// bystanders [ROUNDS]: two threads wait in epoll for an event that never comes, while the main
// thread makes children whose SIGCHLD is ignored. It makes ROUNDS children, or goes on until stdin
// closes. Prints how often a wait failed.
#include "fact.h"

#include <poll.h>
#include <sys/epoll.h>

static _Atomic int failures;

static void *wait_for_nothing(void *millis) {
    for (int set = epoll_create1(0);;)
        failures += epoll_wait(set, &(struct epoll_event){0}, 1, (long)millis) != 0;
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    must(pthread_create(&thread, NULL, wait_for_nothing, (void *)-1L) == 0);
    must(pthread_create(&thread, NULL, wait_for_nothing, (void *)900000L) == 0);
    fact("ready", 1);
    for (int round = 0; count > 1 ? round < atoi(arguments[1]) : poll(&(struct pollfd){0, POLLIN, 0}, 1, 1) == 0; round++) {
        // Some C libraries block all signals during fork(), and another thread would then receive
        // them.
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
            _exit(0);
        getppid();
        must(wait(NULL) > 0);
    }
    fact("failures", failures);
}
