// Makes a thousand numbered calls, and then causes the event that its argument names. 50 other
// threads sleep meanwhile.
#include "fact.h"

static void *sleep_for_ever(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void mark(int first) {
    for (int number = first; number < first + 1000; number++)
        close(number);
}

static void ignore(int signal) { (void)signal; }

int main(int argc, char **argv) {
    must(argc == 2);
    pthread_t thread;
    for (int index = 0; index < 50; index++)
        must(!pthread_create(&thread, NULL, sleep_for_ever, NULL));
    signal(SIGUSR1, ignore);
    fact("pid", getpid());
    mark(1000);
    if (!strcmp(argv[1], "crash"))
        *(volatile int *)8 = 0;
    if (!strcmp(argv[1], "signal"))
        raise(SIGUSR1);
    if (!strcmp(argv[1], "errno"))
        must(chdir("/dev/null"));
    if (!strcmp(argv[1], "sleep"))
        usleep(300000);
    if (!strcmp(argv[1], "wait")) {
        fact("waiting", 1);
        await_test();
    }
    mark(2000);
    return 0;
}
