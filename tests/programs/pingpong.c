// pingpong ROUNDS: two processes on one CPU pass a byte to and fro through pipes.
#include "fact.h"
#include <sched.h>

int main(int argc, char **argv) {
    must(argc == 2);
    long rounds = atol(argv[1]);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    int there[2], back[2];
    char byte = 0;
    must(sched_setaffinity(0, sizeof one, &one) == 0 && pipe(there) == 0 && pipe(back) == 0);
    if (fork() == 0) {
        for (long i = 0; i < rounds; i++)
            must(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1);
        return 0;
    }
    long long start = nanos(CLOCK_MONOTONIC);
    for (long i = 0; i < rounds; i++)
        must(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
    wait(NULL);
}
