/* Waits for some of its children, and not for another. */
#include "fact.h"
#include <sched.h>

static void ignore(int signal) {
    (void)signal;
}

int main(void) {
    pid_t root = getpid(), child;
    fact("root", root);

    if ((child = fork()) == 0) {
        /* CLONE_PARENT makes a sibling, for which only the root can wait. */
        long sibling = syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
        if (sibling == 0) {
            usleep(200000);
            await_call(root, SYS_wait4);
            fact("sibling", getpid());
        }
        _exit(0);
    }
    while (wait(NULL) > 0) {}

    if ((child = fork()) == 0) {
        await_call(root, SYS_wait4);
        _exit(0);
    }
    fact("awaited", child);
    waitpid(child, NULL, 0);
    usleep(100000);

    /* This child's SIGCHLD wakes the root, which goes back to sleep. */
    signal(SIGCHLD, ignore);
    if ((child = fork()) == 0)
        _exit(0);
    fact("background", child);
    siginfo_t ended = {0};
    while (waitid(P_PID, child, &ended, WEXITED | WNOHANG) == 0 && ended.si_pid == 0)
        usleep(50000);
    usleep(200000);
    return 0;
}
