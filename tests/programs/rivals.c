// Waits once for a CPU while child processes take turns on it, as the argument says. Each of the
// letters a to c is a turn of that child, and with an m the child a moves the waiter to another CPU.
// Real-time priorities keep the machine's other work out of the way. The children print their pids.
#include "fact.h"
#include <sched.h>
#include <sys/prctl.h>

static void set_priority(int priority) {
    struct sched_param param = {.sched_priority = priority};
    must(sched_setscheduler(0, SCHED_FIFO, &param) == 0);
}

static void pin(pid_t pid, int cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    must(sched_setaffinity(pid, sizeof one, &one) == 0);
}

static void take_turns(char letter, const char *turns) {
    char name[] = "rival-?";
    name[6] = letter;
    prctl(PR_SET_NAME, name);
    fact(name, getpid());
    for (; *turns; turns++, sched_yield()) {
        if (*turns == 'm' && letter == 'a')
            pin(getppid(), 1);
        long long until = nanos(CLOCK_MONOTONIC) + 20000000;
        while (*turns == letter && nanos(CLOCK_MONOTONIC) < until) {
        }
    }
    _exit(0);
}

int main(int argc, char **argv) {
    must(argc == 2);
    fact("waiter", getpid());
    pin(0, 0);
    set_priority(2);
    for (char letter = 'a'; letter <= 'c'; letter++)
        if (fork() == 0)
            take_turns(letter, argv[1]);
    close(1000);
    set_priority(1);
    close(1001);
    while (wait(NULL) > 0) {
    }
}
