// timed COMMAND...: runs a command, and says how long it took from its fork to its exit.
#include "fact.h"

int main(int argc, char **argv) {
    must(argc >= 2);
    long long start = nanos(CLOCK_MONOTONIC);
    pid_t child = fork();
    if (child == 0)
        must(execvp(argv[1], argv + 1) == 0);
    int status;
    must(waitpid(child, &status, 0) == child && status == 0);
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
}
