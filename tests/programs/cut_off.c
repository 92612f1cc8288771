// cut_off ROUNDS: in each round a process exits or execs, while its other threads are creating
// threads and processes. Prints the milliseconds until every process of the round had ended.
#include "fact.h"

static void *nothing(void *unused) { return unused; }

static void *make_threads(void *unused) {
    for (pthread_t thread;;)
        if (pthread_create(&thread, NULL, nothing, NULL) == 0)
            pthread_join(thread, NULL);
    return unused;
}

static void *make_processes(void *unused) {
    for (;; wait(NULL))
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
            _exit(0);
    return unused;
}

int main(int count, char **arguments) {
    for (int round = 0; count > 1 && round < atoi(arguments[1]); round++) {
        int ends[2];
        must(pipe(ends) == 0);
        long long began = nanos(CLOCK_MONOTONIC);
        if (fork() == 0) {
            pthread_t thread;
            for (int index = 0; index < 3; index++)
                pthread_create(&thread, NULL, round % 4 < 2 ? make_threads : make_processes, NULL);
            usleep(500 + 17 * round);
            if (round % 2)
                execl(arguments[0], arguments[0], NULL);
            _exit(0);
        }
        // The pipe reaches end of file when the last process of the round has exited.
        must(close(ends[1]) == 0 && read(ends[0], &(char){0}, 1) == 0 && close(ends[0]) == 0 && wait(NULL) > 0);
        fact("millis", (nanos(CLOCK_MONOTONIC) - began) / 1000000);
    }
}
