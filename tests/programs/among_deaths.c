// Two threads call getppid in short bursts, and so wake often, while a third starts and ends
// thousands of threads.
#include "fact.h"

static _Atomic long calls, is_done;

static void *call(void *unused) {
    // A real-time priority lets this thread preempt kernel threads. The request is allowed to fail.
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){2});
    for (; !is_done; usleep(700))
        for (int each = 0; each < 2; each++, calls++)
            syscall(SYS_getppid);
    return unused;
}

static void *nothing(void *unused) {
    return unused;
}

int main(void) {
    pthread_t callers[2], brief;
    for (int each = 0; each < 2; each++)
        must(pthread_create(&callers[each], NULL, call, NULL) == 0);
    for (int each = 0; each < 2000; each++)
        must(pthread_create(&brief, NULL, nothing, NULL) == 0 && pthread_join(brief, NULL) == 0);
    is_done = 1;
    for (int each = 0; each < 2; each++)
        pthread_join(callers[each], NULL);
    fact("calls", calls);
}
