// Takes signals from a child that has exited and been reaped by the time that they are delivered.
#include "fact.h"
#include <sys/prctl.h>

static void handle(int signal) { (void)signal; }

int main(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    signal(SIGUSR1, handle);
    signal(SIGCHLD, handle);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_NAME, "short-lived");
        _exit(kill(getppid(), SIGUSR1));
    }
    must(wait(NULL) == child);
    fact("sender", child);
    sigprocmask(SIG_UNBLOCK, &all, NULL);
    signal(SIGALRM, handle);
    ualarm(1000, 1000);
    pause();
}
