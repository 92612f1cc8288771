// A read is interrupted by a handler with SA_RESTART, and then succeeds.
#include "fact.h"

static int ends[2];

static void handle(int signal) {
    (void)signal;
    must(write(ends[1], "x", 1) == 1);
}

int main(void) {
    must(pipe(ends) == 0 && dup2(ends[0], 50) == 50);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART}, NULL);
    signal(SIGCHLD, SIG_IGN);
    pid_t reader = getpid();
    fact("reader", reader);
    if (fork() == 0) {
        fact("sender", getpid());
        await_call(reader, SYS_read);
        return kill(reader, SIGUSR1);
    }
    char byte;
    must(read(50, &byte, 1) == 1);
    wait(NULL);
}
