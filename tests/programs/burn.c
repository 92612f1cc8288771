// Spends half a second of CPU time in one function, and prints that function's address range.
#include "fact.h"

extern char __start_hot[], __stop_hot[];

__attribute__((section("hot"), noinline)) static void burn(void) {
    for (volatile int i = 0; i < 2000000; i++)
        ;
}

int main(void) {
    long long start = nanos(CLOCK_MONOTONIC), used = nanos(CLOCK_THREAD_CPUTIME_ID);
    while (nanos(CLOCK_THREAD_CPUTIME_ID) < used + 500000000)
        burn();
    fact("nanos", nanos(CLOCK_MONOTONIC) - start);
    fact("pid", getpid());
    fact("from", (long)__start_hot);
    fact("to", (long)__stop_hot);
}
