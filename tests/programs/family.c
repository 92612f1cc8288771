// Does things that a ptrace tracer could disturb, and fails if any result differs from an untraced
// run. Each task marks the trace by closing descriptor 1000.
#include "fact.h"
#include "sandbox.h"

static volatile long *progress;
static volatile int values, traps;

static void *count(void *unused) {
    for (;; usleep(1000)) ++*progress;
    return unused;
}

static void by_vfork(void) {
    int status;
    pid_t child = vfork();
    if (child == 0) {
        close(1000);
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    must(waitpid(child, &status, 0) == child && status == 0);
    fact("vforked", child);
}

// A group stop holds every thread until SIGCONT, and the parent is notified of both events.
static void group_stop(void) {
    progress = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status;
    pthread_t thread;
    pid_t child = fork();
    if (child == 0) {
        close(1000);
        must(pthread_create(&thread, NULL, count, NULL) == 0);
        for (;;) pause();
    }
    while (!*progress) usleep(1000);
    kill(child, SIGSTOP);
    must(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    long stopped_at = *progress;
    usleep(200000);
    must(*progress == stopped_at);
    kill(child, SIGCONT);
    must(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    while (*progress == stopped_at) usleep(1000);
    kill(child, SIGKILL);
    must(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
    fact("stopped", child);
}

static void note(int number, siginfo_t *info, void *context __attribute__((unused))) {
    if (number == SIGTRAP) traps++;
    else values += info->si_value.sival_int;
}

// ptrace reports its own stops with SIGTRAP, so check that a real SIGTRAP still arrives.
static void signals(void) {
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO};
    must(sigaction(SIGTRAP, &action, NULL) == 0 && sigaction(SIGRTMIN, &action, NULL) == 0);
    raise(SIGTRAP);
    for (int value = 1; value <= 10; value++) sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = value});
    must(traps == 1 && values == 55);
}

int main(void) {
    by_vfork();
    group_stop();
    signals();
    // SECCOMP_RET_TRACE gives ENOSYS unless a tracer has asked for seccomp stops.
    sandbox(SYS_getpgid, SECCOMP_RET_TRACE, SECCOMP_RET_ALLOW);
    must(getpgid(0) == -1 && errno == ENOSYS);
}
