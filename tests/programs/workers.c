// A master with a worker, which has a worker of its own. At each byte of input the innermost burns
// 50 ms of CPU in `serve`, and calls getpriority. All end when the input does.
#include "fact.h"
#include <sys/resource.h>

__attribute__((noinline)) static void serve(void) {
    long long until = nanos(CLOCK_PROCESS_CPUTIME_ID) + 50000000;
    while (nanos(CLOCK_PROCESS_CPUTIME_ID) < until)
        for (volatile int round = 0; round < 100000; round++) {
        }
}

int main(void) {
    if (fork() != 0)
        return wait(NULL) < 0;
    fact("middle", getpid());
    if (fork() != 0)
        return wait(NULL) < 0;
    serve();
    fact("before", nanos(CLOCK_PROCESS_CPUTIME_ID));
    fact("worker", getpid());
    while (await_test()) {
        serve();
        getpriority(PRIO_PROCESS, 0);
        fact("served", nanos(CLOCK_PROCESS_CPUTIME_ID));
    }
}
