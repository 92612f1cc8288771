// allocate ROUNDS: calls a function that allocates a small block and frees it.
#include "fact.h"

static void *volatile kept;

__attribute__((noipa)) long borrow(long size) {
    kept = malloc(size);
    free(kept);
    return size;
}

int main(int argc, char **argv) {
    must(argc == 2);
    long long start = nanos(CLOCK_MONOTONIC);
    for (long rounds = atol(argv[1]); rounds > 0; rounds--)
        borrow(16 + rounds % 128);
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
}
