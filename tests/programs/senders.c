// Sends two signals to each child. The child blocks one, and prints the sender that the kernel
// reports for it. The other is ignored, so the kernel keeps no sender for it.
#include "fact.h"
#include <sched.h>

static void put(pid_t pid, const char *file, const char *text) {
    char path[64];
    sprintf(path, "/proc/%d/%s", pid, file);
    must(write(open(path, O_WRONLY), text, strlen(text)) > 0);
}

static void signal_child(int namespaces, const char *users) {
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    pid_t child = syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0);
    must(child >= 0);
    if (child == 0) {
        must(sigwaitinfo(&set, &info) == SIGUSR1);
        fact("pid", info.si_pid);
        fact("uid", info.si_uid);
        _exit(0);
    }
    if (users)
        put(child, "uid_map", users);
    must(kill(child, SIGCONT) == 0 && kill(child, SIGUSR1) == 0 && wait(NULL) == child);
}

int main(void) {
    signal_child(0, NULL);
    signal_child(CLONE_NEWPID, NULL);
    signal_child(CLONE_NEWUSER, NULL);
    signal_child(CLONE_NEWUSER, "5 1000 1\n77 0 1\n");
    signal_child(CLONE_NEWUSER, "1 11 1\n2 12 1\n3 13 1\n4 14 1\n5 15 1\n6 16 1\n88 0 1\n");

    int ends[2];
    signal(SIGPIPE, SIG_IGN);
    must(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "", 1) == -1);
    fact("writer", getpid());
}
