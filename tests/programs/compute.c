// compute ROUNDS: a fixed amount of arithmetic, some twenty frames deep.
// cc: -fno-optimize-sibling-calls -fno-omit-frame-pointer
#include "fact.h"

__attribute__((noinline)) static long fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

int main(int argc, char **argv) {
    must(argc == 2);
    volatile int depth = 20;
    long long start = nanos(CLOCK_MONOTONIC);
    for (long rounds = atol(argv[1]); rounds > 0; rounds--)
        must(fibonacci(depth) == 6765);
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
}
