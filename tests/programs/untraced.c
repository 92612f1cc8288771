// Makes children with CLONE_UNTRACED, by clone and by clone3. Each prints the errno of a chdir. The
// program fails if a parent or a child finds the flags changed.
#include "sleeper.h"

#include <linux/sched.h>

static void report(const char *name, long child, int is_intact) {
    must(child >= 0 && is_intact);
    if (child == 0) {
        fact(name, chdir("/") ? errno : 0);
        _exit(0);
    }
    int status;
    must(wait(&status) == child && status == 0);
}

int main(void) {
    report("clone", checked_call(SYS_clone, (long[4]){CLONE_UNTRACED | SIGCHLD}), 1);
    struct clone_args arguments = {.flags = CLONE_UNTRACED, .exit_signal = SIGCHLD};
    long child = syscall(SYS_clone3, &arguments, CLONE_ARGS_SIZE_VER0);
    report("clone3", child, arguments.flags == CLONE_UNTRACED);
    arguments.flags |= CLONE_THREAD;
    must(syscall(SYS_clone3, &arguments, CLONE_ARGS_SIZE_VER0) < 0 && arguments.flags == (CLONE_UNTRACED | CLONE_THREAD));
}
