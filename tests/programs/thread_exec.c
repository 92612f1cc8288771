// A second thread execs `/bin/echo hi` while the first sleeps.
#include "fact.h"

static void *second(void *unused) {
    fact("second", gettid());
    await_call(getpid(), SYS_ppoll);
    execl("/bin/echo", "echo", "hi", NULL);
    must(0);
    return unused;
}

int main(void) {
    fact("leader", getpid());
    pthread_t thread;
    must(pthread_create(&thread, NULL, second, NULL) == 0);
    syscall(SYS_ppoll, NULL, 0L, NULL, NULL, 0L);
}
